//! A best value, with whatever is noted beside it.
//!
//! ```text
//! if gap > best: best = gap; at = i
//! ```
//!
//! The summary of some trips is the best that they offer, if any. Ties go to the trip that the comparison favours.

use super::monoid::{Group, Monoid, reads_any};
use crate::analysis::walk;
use crate::edit::substitute;
use crate::ir::{BinaryOp, Expr, Program, Stmt, Target, Type, UnaryOp, Var};
use std::collections::HashMap;

pub fn monoid(program: &mut Program, step: &[Stmt], group: &Group) -> Option<Monoid> {
    let Group { states, .. } = group;
    let mut contests = vec![];
    walk(step, &mut |stmt| {
        contests.extend(reads_any(program, stmt, &group.followers).then(|| Contest::of(stmt, group)))
    });
    let contests: Vec<_> = contests.into_iter().collect::<Option<_>>()?;
    let Contest { best, is_better, .. } = *contests.first()?;
    contests.iter().all(|other| (other.best, other.is_better) == (best, is_better)).then_some(())?;

    let mut copies = || states.iter().map(|state| program.add_var_like(*state)).collect::<Vec<_>>();
    let (mut running, mut given, results) = (copies(), copies(), copies());
    let [has_running, has_given] = ["found"; 2].map(|name| program.add_var(name, Type::BOOL));
    let own = |vars: &[Var]| states.iter().position(|state| *state == best).map(|at| vars[at]);
    let take =
        |to: &[Var], from: &[Var]| to.iter().zip(from).map(|(to, from)| Stmt::set(*to, *from)).collect::<Vec<_>>();
    let offer = |to: &[Var]| {
        let wins = Expr::from(has_given).and(Expr::binary(is_better, own(&given)?.into(), own(to)?.into()));
        Some(Stmt::when(wins, take(to, &given)))
    };
    let apply_given = [take(&results, states), vec![offer(&results)?]].concat();
    let renamed: HashMap<_, _> = states.iter().zip(&running).map(|(state, part)| (*state, Expr::from(*part))).collect();
    let [mut add_step, mut add_given] = [step.to_vec(), vec![offer(states)?]];
    for list in [&mut add_step, &mut add_given] {
        open_contests(list, group, has_running)?;
        substitute(program, list, &renamed);
    }
    let zeros = states.iter().map(|state| Some(Expr::number(0, state.ty.scalar()?)));
    let identity = zeros.chain([Some(Expr::bool(false))]).collect::<Option<_>>()?;
    running.push(has_running);
    given.push(has_given);
    Some(Monoid {
        running,
        identity,
        given,
        add_step,
        add_given,
        states: states.clone(),
        apply_given,
        results,
        is_tame: vec![],
    })
}

/// A branch that sets all the states, if a value beats one of them.
#[derive(Clone, Copy)]
struct Contest<'a> {
    best: Var,
    /// With the value first.
    is_better: BinaryOp,
    value: &'a Expr,
    comparison: &'a Expr,
}

impl<'a> Contest<'a> {
    fn of(stmt: &'a Stmt, group: &Group) -> Option<Self> {
        use BinaryOp::{Ge, Gt, Le, Lt};
        let Stmt::If(condition, then, otherwise) = stmt else { return None };
        let follows = |expr: &Expr| group.followers.iter().any(|var| expr.uses(*var));
        let [comparison @ Expr::Binary(op, a, b)] =
            condition.conjuncts().into_iter().filter(|part| follows(part)).collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let mirrored = [(Lt, Gt), (Le, Ge), (Gt, Lt), (Ge, Le)].into_iter().find(|(own, _)| own == op)?.1;
        let (is_better, value, best) = match (&**a, &**b) {
            (value, Expr::Var(best)) if !follows(value) => (*op, value, *best),
            (Expr::Var(best), value) if !follows(value) => (mirrored, value, *best),
            _ => return None,
        };
        let sets = |state: &Var| then.iter().any(|stmt| stmt.assigned() == [*state]);
        let is_plain =
            |stmt: &Stmt| matches!(stmt, Stmt::Assign(Target::Var(var), new) if *var != best || new == value);
        (otherwise.is_empty()
            && group.states.contains(&best)
            && group.states.iter().all(sets)
            && then.iter().all(is_plain))
        .then_some(Self { best, is_better, value, comparison })
    }
}

/// Lets the first offer win, unless it is a NaN, which never does. Fails if a state is set outside a contest.
fn open_contests(list: &mut [Stmt], group: &Group, found: Var) -> Option<()> {
    for stmt in list {
        let Some(Contest { value, comparison, .. }) = Contest::of(stmt, group) else {
            stmt.assigned().iter().all(|var| !group.followers.contains(var)).then_some(())?;
            stmt.bodies_mut().into_iter().try_for_each(|body| open_contests(body, group, found))?;
            continue;
        };
        let is_first = Expr::unary(UnaryOp::Not, found.into()).and(value.clone().equals(value.clone()));
        let (opened, comparison) = (Expr::from(found).and(comparison.clone()).or(is_first), comparison.clone());
        let Stmt::If(condition, then, _) = stmt else { continue };
        let parts = condition.conjuncts().into_iter().map(|part| if *part == comparison { &opened } else { part });
        *condition = parts.cloned().reduce(Expr::and)?;
        then.push(Stmt::set(found, Expr::bool(true)));
    }
    Some(())
}
