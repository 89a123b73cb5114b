//! Gives a loop around kernels of unknown sizes a second version, for sizes at which launches would take all its time.
//!
//! ```text
//! for t                                   if N <= 256
//!     map i, j in 0..N: ...        =>         for t: map i, j in 0..N: ...
//!                                         else
//!                                             for t: map i, j in 0..N: ...
//! ```
//!
//! The two are alike. Later passes and the planner read the condition, and so make different things of them.

use super::migration::Migration;
use super::resident::is_bound_by_launches;
use crate::Pass;
use crate::analysis::{Effects, Memory, Scope, Uses, size};
use crate::edit::{instance, on_body};
use crate::ir::{Expr, Program, Stmt};
use std::collections::BTreeSet;
use std::slice::from_ref;

/// Limits on each size, for grids of two dimensions and of three.
const LIMITS: [i64; 2] = [256, 48];
/// The budget for the code of all second versions together.
const MOST_SIZE: usize = 1200;

pub const PASS: Pass =
    Pass { name: "small-grids", run: |program, _| on_body(program, |program, body| add_versions(program, body)) };

fn add_versions(program: &mut Program, body: &mut [Stmt]) {
    let (uses, mut budget) = (Uses::of(program, body), MOST_SIZE);
    for stmt in body.iter_mut().filter(|stmt| matches!(stmt, Stmt::For(_) | Stmt::While(..))) {
        let Some((left, is_small)) = budget.checked_sub(size(from_ref(stmt))).zip(condition(program, stmt)) else {
            continue;
        };
        // Only what never leaves the loop, and is never brought into it, can be the copy's own.
        let (inside, incoming) =
            (Uses::of(program, from_ref(stmt)), crate::analysis::incoming_variables(program, from_ref(stmt)));
        let shared = Effects::of_one(program, stmt).writes.into_iter().filter_map(|memory| match memory {
            Memory::Var(var) if !uses.are_all_in(&inside, memory) || incoming.contains(&var) => Some((var, var.into())),
            _ => None,
        });
        *stmt = Stmt::If(is_small, instance(program, from_ref(stmt), shared), vec![stmt.clone()]);
        budget = left;
    }
}

fn condition(program: &Program, stmt: &Stmt) -> Option<Expr> {
    let (scope, mut sizes) = (Scope::default(), BTreeSet::new());
    stmt.walk(&mut |inner| {
        sizes.extend(matches!(inner, Stmt::Map(_)).then(|| scope.unknown_sizes(inner.axes())).into_iter().flatten())
    });
    let effects = Effects::of_one(program, stmt);
    sizes.retain(|size| !effects.writes.contains(&Memory::Var(*size)));
    (Migration::is_possible(program, stmt) && !is_bound_by_launches(program, &scope, stmt)).then_some(())?;
    let limit = LIMITS
        .into_iter()
        .find(|limit| is_bound_by_launches(program, &scope.expecting(sizes.clone(), *limit), stmt))?;
    sizes.into_iter().map(|size| Expr::from(size).less_or_equal(limit)).reduce(Expr::and)
}
