//! The kernel language: a domain of loop indices ("inames"), and instructions that run once for each point of the inames
//! that they use.
//!
//! A [`Kernel`] is a value. Each transformation returns a new one, and [`Kernel::to_sdfg`] gives its graph.

mod accesses;
mod bounds;
mod call;
mod collectives;
mod display;
mod graph;
mod hardware;
mod infer;
mod parse;
mod prefetch;
mod races;
mod reductions;
mod schedule;
mod shapes;
mod tag;
mod text;
mod transform;
mod types;

pub use hardware::Grid;
pub use tag::Tag;

use crate::nest::Home;
use bounds::Bound;
use indexmap::IndexMap;
use offlow_core::{Expr, Name, Result, Scalar};
use std::collections::{BTreeMap, BTreeSet};
use text::Span;

type Names = BTreeSet<Name>;

#[derive(Clone, Debug)]
pub struct Kernel {
    name: Name,
    inames: IndexMap<Name, Iname>,
    domain: Vec<Bound>,
    assumptions: Vec<Bound>,
    instructions: Vec<Instruction>,
    variables: BTreeMap<Name, Variable>,
    /// Serial loops, outermost first.
    priorities: Vec<Name>,
    /// The hardware axes that a reduction runs along.
    reduced_axes: BTreeSet<Tag>,
    schedule: Option<Vec<schedule::Step>>,
}

#[derive(Clone, Debug)]
struct Iname {
    tag: Tag,
    /// How many of its first and of its last values get code of their own.
    slabs: [u32; 2],
    /// Where it, or the iname that it was split from, is declared.
    span: Span,
}

#[derive(Clone, Debug)]
struct Instruction {
    id: Name,
    action: Action,
    /// It runs only where all of them hold.
    conditions: Vec<Expr>,
    /// Without those that its reductions run over.
    inames: Names,
    dependencies: Names,
    /// The user promises that threads write different elements.
    is_unique: bool,
    /// It is an update that threads may make at the same time.
    is_atomic: bool,
    span: Span,
}

#[derive(Clone, Debug, PartialEq)]
enum Action {
    Assign {
        target: Expr,
        value: Expr,
    },
    /// Ends one launch and begins the next.
    Barrier,
    Nothing,
}

#[derive(Clone, Debug)]
struct Variable {
    role: Role,
    dtype: Option<Scalar>,
    /// Its precision comes from no data, so it takes that of what it meets: see [`types`].
    is_weak: bool,
    /// Empty for a single value.
    shape: Vec<Expr>,
    span: Span,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Role {
    /// An integer argument that bounds, shapes and subscripts may use.
    Parameter,
    Value,
    Array,
    /// `None` leaves its home to the way that it is written.
    Temporary(Option<Home>),
}

/// What a caller passes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Argument {
    pub name: Name,
    pub dtype: Option<Scalar>,
    /// `None` for a number that is passed by value.
    pub shape: Option<Vec<Expr>>,
    pub is_input: bool,
    pub is_output: bool,
}

/// The text of a kernel. Any part may also hold the statements of the others, so a file is all `instructions`.
#[derive(Clone, Copy, Debug, Default)]
pub struct KernelText<'a> {
    /// By default `kernel`.
    pub name: Option<&'a str>,
    pub domain: &'a str,
    pub instructions: &'a str,
    /// Lines such as `x: float64[m]`, for what cannot be inferred.
    pub declarations: &'a str,
    pub assumptions: &'a str,
    /// What errors call the instructions, such as the name of their file.
    pub origin: Option<&'a str>,
}

/// Parses a kernel, and infers its arguments and their shapes.
pub fn make_kernel(domain: &str, instructions: &str) -> Result<Kernel> {
    Kernel::new(KernelText { domain, instructions, ..KernelText::default() })
}

impl Kernel {
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Sorted by name.
    pub fn arguments(&self) -> Vec<Argument> {
        let accesses: Vec<_> = self.instructions.iter().flat_map(|instruction| self.accesses(instruction)).collect();
        let argument = |(name, variable): (&Name, &Variable)| {
            let is_used = |is_write| accesses.iter().any(|it| it.variable == *name && it.is_write == is_write);
            let (shape, is_output) = ((variable.role == Role::Array).then(|| variable.shape.clone()), is_used(true));
            Argument {
                name: name.clone(),
                dtype: variable.dtype,
                shape,
                is_input: is_used(false) || !is_output,
                is_output,
            }
        };
        self.variables.iter().filter(|(_, variable)| !variable.is_temporary()).map(argument).collect()
    }

    /// Each with its tag.
    pub fn inames(&self) -> impl Iterator<Item = (&str, Tag)> {
        self.inames.iter().map(|(name, iname)| (name.as_str(), iname.tag))
    }

    /// A copy to edit, whose schedule no longer holds.
    fn edited(&self) -> Self {
        Self { schedule: None, ..self.clone() }
    }

    /// `base`, with a number if an iname, a variable or an instruction has that name.
    fn fresh_name(&self, base: &str) -> Name {
        let is_free = |name: &Name| {
            let is_id = self.instructions.iter().any(|instruction| instruction.id == *name);
            !is_id && !self.inames.contains_key(name) && !self.variables.contains_key(name)
        };
        let numbered = (0..).map(|number| format!("{base}_{number}").into());
        std::iter::once(base.into()).chain(numbered).find(is_free).unwrap_or_default()
    }

    fn inames_in<'a>(&self, exprs: impl IntoIterator<Item = &'a Expr>) -> Names {
        exprs.into_iter().flat_map(Expr::names).filter(|name| self.inames.contains_key(*name)).cloned().collect()
    }
}

impl Iname {
    fn serial(span: &Span) -> Self {
        Self { tag: Tag::Serial, slabs: [0; 2], span: span.clone() }
    }
}

impl Variable {
    fn is_temporary(&self) -> bool {
        matches!(self.role, Role::Temporary(_))
    }
}

impl Instruction {
    fn assignment(&self) -> Option<(&Expr, &Expr)> {
        if let Action::Assign { target, value } = &self.action { Some((target, value)) } else { None }
    }

    fn written(&self) -> Option<&Name> {
        match self.assignment()?.0 {
            Expr::Index(base, _) => base.as_name(),
            target => target.as_name(),
        }
    }

    fn exprs(&self) -> impl Iterator<Item = &Expr> {
        self.assignment().into_iter().flat_map(<[_; 2]>::from).chain(&self.conditions)
    }

    fn exprs_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        let sides = if let Action::Assign { target, value } = &mut self.action { Some([target, value]) } else { None };
        sides.into_iter().flatten().chain(&mut self.conditions)
    }
}
