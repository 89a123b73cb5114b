//! Loop nests that are already typed and in order: what the kernel language and loopy's kernels are lowered to.
//!
//! Steps outside any [`Launch`] become control flow around one tasklet each, in which the graph passes can find
//! parallelism. A launch keeps the layout that it was given.

mod graph;
mod serial;
mod tasklet;

use indexmap::IndexMap;
use offlow_core::data::Constant;
use offlow_core::expr::update::{self, Folded};
use offlow_core::expr::{BinaryOp, Function, Reduction, UnaryOp};
use offlow_core::{Container, Diagnostic, Expr, Name, Range, Result, Scalar};
use std::collections::BTreeSet;

#[derive(Clone, Debug, Default)]
pub struct Nest {
    pub name: Name,
    /// Symbols and variables, in the order of a call.
    pub arguments: Vec<Name>,
    pub symbols: IndexMap<Name, Scalar>,
    pub variables: IndexMap<Name, Variable>,
    /// Arrays of one axis whose values are compiled in.
    pub tables: IndexMap<Name, (Scalar, Vec<Expr>)>,
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug)]
pub struct Variable {
    pub kind: Kind,
    pub dtype: Scalar,
    /// Empty for a single value, which is used without subscripts.
    pub shape: Vec<Expr>,
    /// In elements. `None` is row-major.
    pub strides: Option<Vec<Expr>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// An argument that is passed by value.
    Value,
    Array,
    Temporary(Home),
}

/// Who shares a temporary. Only a global one passes values into or out of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Home {
    Thread,
    Block,
    Global,
}

/// Expressions are a tasklet's, in symbols, variables, tables and the indices of the loops and the launch around them.
#[derive(Clone, Debug)]
pub enum Step {
    /// With a reduction, the value is combined into the target atomically.
    Assign {
        target: Expr,
        reduction: Option<Reduction>,
        value: Expr,
    },
    /// `last` is inclusive.
    Loop {
        index: Name,
        first: Expr,
        last: Expr,
        is_unrolled: bool,
        body: Vec<Step>,
    },
    If {
        condition: Expr,
        then: Vec<Step>,
        otherwise: Vec<Step>,
    },
    /// The threads of a block wait for each other, so the loops and conditions around it must be alike for them all.
    Barrier,
    Launch(Launch),
}

#[derive(Clone, Debug)]
pub struct Launch {
    /// The axes of the grid, x last.
    pub blocks: Vec<(Name, Range)>,
    /// The axes of a block, x last.
    pub threads: Vec<(Name, Range)>,
    pub block_size: [u32; 3],
    pub body: Vec<Step>,
}

impl Variable {
    fn home(&self) -> Home {
        if let Kind::Temporary(home) = self.kind { home } else { Home::Global }
    }

    fn container(&self) -> Container {
        let mut container = match self.kind {
            Kind::Value => Container::scalar(self.dtype),
            _ if self.shape.is_empty() => Container::array(self.dtype, vec![1.into()]),
            _ => Container::array(self.dtype, self.shape.clone()),
        };
        if let Some(strides) = self.strides.as_ref().filter(|it| !it.is_empty() && **it != container.strides) {
            let reach = |(extent, stride): (&Expr, &Expr)| (extent.clone() - 1.into()) * stride.clone();
            container.total_size =
                self.shape.iter().zip(strides).map(reach).fold(1.into(), |a: Expr, b| a + b).simplified();
            container.strides = strides.clone();
        }
        Container { transient: matches!(self.kind, Kind::Temporary(_)), ..container }
    }
}

impl Nest {
    fn constants(&self) -> IndexMap<Name, Constant> {
        let constant = |(dtype, values): &(Scalar, Vec<Expr>)| Constant {
            container: Container::array(*dtype, vec![(values.len() as i64).into()]),
            values: values.clone(),
        };
        self.tables.iter().map(|(name, table)| (name.clone(), constant(table))).collect()
    }

    /// The variables that some steps read or write.
    fn used(&self, steps: &[Step]) -> BTreeSet<Name> {
        let names = steps.iter().flat_map(Step::exprs).flat_map(Expr::names);
        names.filter(|name| self.variables.contains_key(*name)).cloned().collect()
    }

    /// The variable or table that an expression is, or is an element of, with the subscripts.
    fn access<'e>(&self, expr: &'e Expr) -> Option<(&'e Name, &'e [Expr])> {
        as_element(expr).filter(|(name, _)| self.variables.contains_key(*name) || self.tables.contains_key(*name))
    }
}

fn as_element(expr: &Expr) -> Option<(&Name, &[Expr])> {
    match expr {
        Expr::Index(base, subscripts) => Some((base.as_name()?, subscripts)),
        other => Some((other.as_name()?, &[])),
    }
}

impl Step {
    pub fn assign(target: Expr, value: Expr) -> Self {
        Self::Assign { target, reduction: None, value }
    }

    /// `target = value` in one indivisible step. The value must fold terms into the target, as `t + a - b` does.
    pub fn atomic(target: Expr, value: &Expr) -> Result<Self> {
        let refusal = || {
            Diagnostic::unsupported(format!("`{target} = {value}` cannot be atomic"))
                .help("an atomic update adds or multiplies into its target, takes an extremum, or combines bits")
        };
        let (reduction, value) = operand_of_update(&target, value).ok_or_else(refusal)?;
        Ok(Self::Assign { target, reduction: Some(reduction), value })
    }

    /// The steps, if all the conditions hold.
    pub fn only_if(conditions: impl IntoIterator<Item = Expr>, then: Vec<Self>) -> Vec<Self> {
        match conditions.into_iter().reduce(|a, b| Expr::binary(BinaryOp::And, a, b)) {
            Some(condition) if !then.is_empty() => vec![Self::If { condition, then, otherwise: vec![] }],
            _ => then,
        }
    }

    fn children(&self) -> impl Iterator<Item = &Self> {
        let bodies: [&[Self]; 2] = match self {
            Self::Loop { body, .. } | Self::Launch(Launch { body, .. }) => [body, &[]],
            Self::If { then, otherwise, .. } => [then, otherwise],
            Self::Assign { .. } | Self::Barrier => [&[], &[]],
        };
        bodies.into_iter().flatten()
    }

    /// This step and all those inside it.
    fn all(&self) -> Vec<&Self> {
        [self].into_iter().chain(self.children().flat_map(Self::all)).collect()
    }

    fn own_exprs(&self) -> Vec<&Expr> {
        match self {
            Self::Assign { target, value, .. } => vec![target, value],
            Self::Loop { first, last, .. } => vec![first, last],
            Self::If { condition, .. } => vec![condition],
            Self::Barrier | Self::Launch(_) => vec![],
        }
    }

    fn exprs(&self) -> impl Iterator<Item = &Expr> {
        self.all().into_iter().flat_map(Self::own_exprs)
    }

    fn mentions(&self, name: &Name) -> bool {
        self.exprs().any(|expr| expr.names().contains(name))
    }

    fn holds_barrier(&self) -> bool {
        matches!(self, Self::Barrier) || self.children().any(Self::holds_barrier)
    }
}

struct Updated<'a>(&'a Expr);

impl update::Target<Expr> for Updated<'_> {
    fn is(&self, value: &Expr) -> bool {
        value == self.0
    }

    /// An atomic update has no order, and so promises nothing about a NaN.
    fn can_be_nan(&self) -> bool {
        false
    }

    fn operation<'a>(&self, value: &'a Expr) -> Option<(BinaryOp, &'a Expr, &'a Expr)> {
        match value {
            Expr::Binary(op, a, b) => Some((*op, a, b)),
            Expr::Call(Function::Fmin, both) => Some((BinaryOp::Min, both.first()?, both.get(1)?)),
            Expr::Call(Function::Fmax, both) => Some((BinaryOp::Max, both.first()?, both.get(1)?)),
            _ => None,
        }
    }
}

/// The reduction, and the one value that it combines into the target.
pub(crate) fn operand_of_update(target: &Expr, value: &Expr) -> Option<(Reduction, Expr)> {
    let Folded { reduction, terms } = update::folded(value, &Updated(target))?;
    let mut reads_target = false;
    terms.iter().for_each(|(_, term)| term.walk(&mut |part| reads_target |= part == target));
    let signed = |(op, term): (BinaryOp, &Expr)| match op {
        BinaryOp::Sub => Expr::unary(UnaryOp::Neg, term.clone()),
        _ => term.clone(),
    };
    let operand = terms.into_iter().map(signed).reduce(|a, b| Expr::binary(reduction.operator(), a, b))?;
    (!reads_target).then_some((reduction, operand))
}
