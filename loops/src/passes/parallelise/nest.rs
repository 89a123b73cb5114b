//! A loop as the methods see it: with its scalars in variables, and its sums and extrema written as updates.

use super::Version;
use crate::analysis::{Dependences, Effects, Live, Memory, Mode, accesses, escapes, incoming_variables, walk};
use crate::edit::instance;
use crate::ir::{Axis, Combine, Expr, For, Origin, Program, Reduction, Stmt, Target, Update, Var};
use offlow_core::Name;
use std::collections::BTreeSet;

#[derive(Clone)]
pub struct Nest {
    /// One, or those of a perfect nest, outermost first. Their bounds read no memory, and nothing in the body changes them.
    pub axes: Vec<Axis>,
    pub body: Vec<Stmt>,
    pub origin: Origin,
    /// After the loop.
    pub live: Live,
    /// What fills and empties the variables that stand for memory.
    pub before: Vec<Stmt>,
    pub after: Vec<Stmt>,
}

impl Nest {
    pub fn vars(&self) -> Vec<Var> {
        self.axes.iter().map(|axis| axis.var).collect()
    }

    pub fn around(&self, version: Version) -> Version {
        Version { code: [self.before.clone(), version.code, self.after.clone()].concat(), ..version }
    }

    /// The variables that the body changes, and whose values pass from trip to trip or outlive the loop.
    pub fn states(&self, program: &Program) -> BTreeSet<Var> {
        let incoming = incoming_variables(program, &self.body);
        let mut changed = BTreeSet::new();
        walk(&self.body, &mut |stmt| match stmt {
            Stmt::Assign(Target::Var(var), _) | Stmt::Update(Update { to: Target::Var(var), .. }) => {
                _ = changed.insert(*var)
            }
            _ => {}
        });
        changed.retain(|var| incoming.contains(var) || self.live.has(*var));
        changed
    }

    /// Whether the body only updates the variable, in one way, and in any order.
    pub fn reduces(&self, program: &Program, var: Var, strict_fp: bool) -> bool {
        let modes: Vec<_> =
            accesses(program, &self.body).into_iter().filter(|access| access.memory == Memory::Var(var)).collect();
        let is_uniform = modes.iter().all(|access| access.mode == modes[0].mode);
        matches!(modes.first(), Some(first) if matches!(first.mode, Mode::Update(Some(how)) if may_reorder(how, &var.into(), strict_fp)))
            && is_uniform
    }

    /// A copy of some of the body, with variables of its own but for these.
    pub fn copy(
        program: &mut Program,
        body: &[Stmt],
        kept: &BTreeSet<Var>,
        values: impl IntoIterator<Item = (Var, Expr)>,
    ) -> Vec<Stmt> {
        instance(program, body, kept.iter().map(|var| (*var, (*var).into())).chain(values))
    }

    /// The nest itself, and the same with each further loop of a perfect, rectangular nest among its axes.
    pub fn flattenings(&self, program: &Program) -> Vec<Self> {
        let mut effects = Effects::of(program, &self.body);
        effects.writes.extend(self.vars().into_iter().map(Memory::Var));
        let deeper = |outer: &Self| {
            let [Stmt::For(For { axis, body, .. })] = outer.body.as_slice() else { return None };
            let is_box = [&axis.start, &axis.end].iter().all(|bound| effects.is_steady(program, bound));
            (is_box && !body.iter().any(escapes)).then(|| Self {
                axes: [&outer.axes[..], std::slice::from_ref(axis)].concat(),
                body: body.clone(),
                ..outer.clone()
            })
        };
        std::iter::successors(Some(self.clone()), deeper).collect()
    }

    /// A variable or an array through which trips depend on each other.
    pub fn obstacle(&self, program: &Program, strict_fp: bool) -> Option<Name> {
        let state = self.states(program).into_iter().find(|var| !self.reduces(program, *var, strict_fp));
        state.map(|var| program.var_name(var).clone()).or_else(|| {
            match Dependences::of(program, &self.axes, &self.body).carried(&self.vars(), strict_fp).next()? {
                Memory::Buffer(buffer) => Some(program[buffer].name.clone()),
                _ => None,
            }
        })
    }
}

pub fn may_reorder(reduction: Reduction, value: &Expr, strict_fp: bool) -> bool {
    let rounds = reduction == Reduction::Product || (reduction == Reduction::Sum && strict_fp);
    value.ty().scalar().is_some() && !(rounds && value.ty().is_inexact())
}

/// The plain assignment that does what an update does, on one thread.
pub fn as_assignment(Update { to, combine, value, .. }: &Update) -> Stmt {
    let next = match (combine, value) {
        (Combine::Known(Reduction::Sum), Expr::Unary(crate::ir::UnaryOp::Neg, term)) => to.value() - (**term).clone(),
        _ => combine.apply(to.value(), value.clone()),
    };
    Stmt::Assign(to.clone(), next)
}
