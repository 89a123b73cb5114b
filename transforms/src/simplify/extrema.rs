//! Rewrites `if x > m: m = x` as `m = max(m, x)`, and likewise for a minimum, so that it shows as a reduction.
//!
//! Needs joined statements. The two forms agree on NaN too, since `max(m, x)` is `m < x ? x : m`.

use super::formula::{Formula, as_dataflow};
use super::steps::{Step, chain, edit_chains, mentions};
use offlow_core::expr::BinaryOp;
use offlow_core::graph::{Arm, Block, BlockKind};
use offlow_core::{Expr, Name, Sdfg};
use std::mem::take;

/// How many steps before a branch are searched for the parts of its condition.
const LOOK_BACK: usize = 4;

pub fn recognise(sdfg: &mut Sdfg) -> bool {
    let mut body = take(&mut sdfg.body);
    let changed = edit_chains(&mut body, &mut |steps| {
        let (mut done, mut changed) = (vec![], false);
        for step in steps.into_iter().filter(|step| !step.is_empty_state()) {
            let found = match &step {
                Step::Run(Block { kind: BlockKind::Branch(arms), .. }) => extremum(arms, &done, sdfg),
                _ => None,
            };
            changed |= found.is_some();
            done.push(found.unwrap_or(step));
        }
        (done, changed)
    });
    sdfg.body = body;
    changed
}

fn extremum(arms: &[Arm], before: &[Step], sdfg: &Sdfg) -> Option<Step> {
    let [Arm { condition: Some(condition), body, .. }] = arms else { return None };
    let mut assignments = vec![];
    for (id, jump) in chain(body).filter(|order| order.len() <= 2)? {
        assignments.extend(Formula::of_state(body.blocks[id].state()?, sdfg)?.into_iter().map(Assignment::Element));
        let sets = jump.into_iter().flat_map(|jump| jump.assignments.clone());
        assignments.extend(sets.map(|(name, value)| Assignment::Symbol(name, value)));
    }
    let (target, value) = match assignments.as_slice() {
        [Assignment::Element(formula)] if formula.wcr.is_none() => (formula.target(), formula.value.clone()),
        [Assignment::Symbol(name, value)] => (Expr::Name(name.clone()), as_dataflow(value, sdfg)?),
        _ => return None,
    };
    let [own, offered, condition] =
        [&target, &value, &as_dataflow(condition, sdfg)?].map(|expr| traced(expr, before, sdfg));
    let (low, high) = match without_truth_test(&condition) {
        Expr::Binary(BinaryOp::Lt, a, b) | Expr::Binary(BinaryOp::Gt, b, a) => (&**a, &**b),
        _ => return None,
    };
    let op = [(BinaryOp::Max, (&own, &offered)), (BinaryOp::Min, (&offered, &own))]
        .into_iter()
        .find(|(_, sides)| *sides == (low, high))?
        .0;
    sdfg.type_of(&target, &sdfg.symbols).filter(|dtype| Some(*dtype) == sdfg.type_of(&value, &sdfg.symbols))?;
    Some(match assignments.pop()? {
        Assignment::Element(formula) => Formula { value: Expr::binary(op, target, value), ..formula }.into_step(sdfg),
        Assignment::Symbol(name, value) => Step::Set(name, Expr::binary(op, target, value)),
    })
}

enum Assignment {
    Element(Formula),
    Symbol(Name, Expr),
}

/// Fortran front ends test `condition == 1`.
fn without_truth_test(condition: &Expr) -> &Expr {
    match condition {
        Expr::Binary(BinaryOp::Eq, inner, one) if **one == Expr::Int(1) => inner,
        other => other,
    }
}

/// An expression in terms of what there was a few steps ago. The trace stops at a step that it cannot see through.
fn traced(expr: &Expr, before: &[Step], sdfg: &Sdfg) -> Expr {
    let mut expr = expr.clone();
    for step in before.iter().rev().take(LOOK_BACK) {
        let Some(definitions) = definitions(step, sdfg) else { break };
        for (target, value) in definitions.iter().rev() {
            expr.rewrite(&mut |part| {
                if part == target {
                    *part = value.clone();
                }
            });
        }
    }
    expr
}

/// What a step sets, if that is only symbols and scalars of its own, each to a value of its type.
fn definitions(step: &Step, sdfg: &Sdfg) -> Option<Vec<(Expr, Expr)>> {
    let is_scalar = |formula: &Formula| {
        let container = &sdfg.containers[&formula.data];
        container.transient
            && container.total_size == Expr::Int(1)
            && formula.indices == [Expr::Int(0)]
            && formula.wcr.is_none()
    };
    let found = match step {
        Step::Set(name, value) if !mentions(value, name) => vec![(Expr::Name(name.clone()), as_dataflow(value, sdfg)?)],
        Step::Set(..) => return None,
        Step::Run(block) => {
            let formulas = Formula::of_state(block.state()?, sdfg).filter(|formulas| formulas.iter().all(is_scalar))?;
            formulas.into_iter().map(|formula| (formula.target(), formula.value)).collect()
        }
    };
    let is_exact = |(target, value): &(Expr, Expr)| {
        let is_test = matches!(value, Expr::Binary(op, ..) if op.is_comparison());
        is_test || sdfg.type_of(target, &sdfg.symbols) == sdfg.type_of(value, &sdfg.symbols)
    };
    found.iter().all(is_exact).then_some(found)
}
