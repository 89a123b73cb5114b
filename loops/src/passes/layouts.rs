//! Lays out a temporary so that neighbouring threads find their elements side by side.
//!
//! ```text
//! declare t[N, K]                  =>    the same, with the stride of 1 along N
//! map i: for k: t[i, k] = f(k)
//! ```
//!
//! Needs every use to name its element. The other arrays of a kernel decide which axis its neighbours differ in.

use crate::Pass;
use crate::analysis::{Memory, Scope, axes_by_stride, own_accesses, walk};
use crate::edit::on_body;
use crate::ir::{Axis, Buffer, BufferId, BufferKind, Expr, Program, Side, Stmt, Var};
use std::collections::{BTreeMap, BTreeSet};
use std::slice::from_ref;

/// A dimension takes the place of the fastest if this many times the accesses walk along it.
const MAJORITY: f64 = 1.5;
/// Of the penalties of two axes, below which nothing speaks for either.
const LEAST_DIFFERENCE: f64 = 0.5;

pub const PASS: Pass =
    Pass { name: "lay-out", run: |program, _| on_body(program, |program, body| lay_out(program, body)) };

fn lay_out(program: &mut Program, body: &[Stmt]) {
    let free = free_buffers(program, body);
    // With no strides, they have no say in the order of axes.
    let given: Vec<_> = free.iter().map(|buffer| program[*buffer].strides.clone()).collect();
    free.iter().for_each(|buffer| program[*buffer].strides.fill(0.into()));
    let mut votes: BTreeMap<_, _> =
        free.iter().map(|buffer| (*buffer, vec![0.0; program[*buffer].shape.len()])).collect();
    if !free.is_empty() {
        count_votes(program, &Scope::default(), body, None, 1.0, &mut votes);
    }
    for ((buffer, votes), strides) in votes.into_iter().zip(given) {
        let present = strides.iter().position(|stride| stride.is_number(1)).map_or(0.0, |dimension| votes[dimension]);
        program[buffer].strides = strides;
        let best = (0..votes.len()).max_by(|a, b| votes[*a].total_cmp(&votes[*b]));
        if let Some(fastest) = best.filter(|best| votes[*best] > MAJORITY * present) {
            program[buffer].make_fastest(fastest);
        }
    }
}

/// The temporaries of several dimensions on the device that the host declares, and whose layout nothing relies on.
fn free_buffers(program: &Program, body: &[Stmt]) -> BTreeSet<BufferId> {
    let (mut free, mut bound) = (BTreeSet::new(), BTreeSet::new());
    walk(body, &mut |stmt| match stmt {
        Stmt::Declare(buffer) => _ = free.insert(*buffer),
        Stmt::Map(map) => walk(&map.body, &mut |inner| bound.extend(inner.declared().map(Memory::Buffer))),
        _ => {}
    });
    walk(body, &mut |stmt| {
        own_accesses(program, stmt, &mut |access| {
            bound.extend((access.element.is_none() && stmt.declared().is_none()).then_some(access.memory))
        });
    });
    free.retain(|id| {
        let Buffer { kind, side, shape, .. } = &program[*id];
        *kind == BufferKind::Temporary
            && *side == Side::Device
            && shape.len() > 1
            && !bound.contains(&Memory::Buffer(*id))
    });
    free
}

fn count_votes(
    program: &Program,
    scope: &Scope,
    list: &[Stmt],
    neighbours: Option<Var>,
    times: f64,
    votes: &mut BTreeMap<BufferId, Vec<f64>>,
) {
    for stmt in list {
        own_accesses(program, stmt, &mut |access| {
            let Some((element, axis)) = access.element.zip(neighbours) else { return };
            let walked = element.indices.iter().zip(votes.get_mut(&element.buffer).into_iter().flatten());
            walked.filter(|(index, _)| index.uses(axis)).for_each(|(_, vote)| *vote += times);
        });
        let neighbours = match stmt {
            Stmt::Map(_) if neighbours.is_none() => fastest_axis(program, scope, stmt),
            _ => neighbours,
        };
        for body in stmt.bodies() {
            count_votes(program, &scope.about(stmt.axes()), body, neighbours, times * scope.count(stmt.axes()), votes);
        }
    }
}

/// The axis of a kernel that its neighbouring threads will differ in, if that is clear.
fn fastest_axis(program: &Program, scope: &Scope, kernel: &Stmt) -> Option<Var> {
    let mut axes: Vec<Axis> = vec![];
    kernel.walk(&mut |stmt| axes.extend(stmt.axes().iter().filter(|_| matches!(stmt, Stmt::Map(_))).cloned()));
    axes.retain(|axis| Expr::as_int(&axis.extent()).is_none_or(|extent| extent >= program.machine.warp.into()));
    let penalties = axes_by_stride(program, scope, &axes, from_ref(kernel));
    let least = penalties.iter().copied().reduce(f64::min)?;
    let best: Vec<_> = axes.iter().zip(penalties).filter(|(_, penalty)| *penalty < least + LEAST_DIFFERENCE).collect();
    let is_used = |axis: &Axis| kernel.axes().contains(axis);
    if let [(only, _)] = best[..] { is_used(only).then_some(only.var) } else { None }
}
