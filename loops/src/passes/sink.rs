//! Moves a loop inside the map that is its body, where each iteration of the map needs only its own earlier results.
//!
//! ```text
//! for k                                        map i
//!     map i: A[k, i] = f(A[k - 1, i])    =>        for k: A[k, i] = f(A[k - 1, i])
//! ```
//!
//! A column sweep then costs one launch, and keeps its column near at hand.

use crate::analysis::{Effects, Footprint, Memory, Uses, axes_by_stride, expr_accesses, has_map};
use crate::edit::{Site, each_list};
use crate::ir::{Axis, For, Map, Program, Side, Stmt, Target};
use crate::{Context, Pass, Rewrite};

pub const PASS: Pass = Pass { name: "sink", run: sink_loops };

fn sink_loops(program: &mut Program, context: &mut Context) {
    let uses = Uses::of(program, &program.body);
    each_list(program, &mut |program, site, list| {
        for stmt in std::mem::take(list) {
            let Stmt::For(mut repeated) = stmt else {
                list.push(stmt);
                continue;
            };
            let Some(outer) = axes_to_lift(program, site, &uses, &repeated) else {
                list.push(Stmt::For(repeated));
                continue;
            };
            let Some(Stmt::Map(mut map)) = repeated.body.pop() else { continue };
            list.extend(repeated.body.extract_if(.., |stmt| stmt.declared().is_some()));
            context.remark(&repeated.origin, Rewrite::Sunk(map.origin.clone()));
            context.note_progress(true);
            map.axes.retain(|axis| !outer.contains(axis));
            let mut lifted = map.with(outer, vec![]);
            repeated.body.extend(if map.axes.is_empty() { map.body } else { vec![Stmt::Map(map)] });
            lifted.body.push(Stmt::For(repeated));
            list.push(Stmt::Map(lifted));
        }
    });
}

fn axes_to_lift(program: &Program, site: &Site, uses: &Uses, repeated: &For) -> Option<Vec<Axis>> {
    let (Stmt::Map(map), declarations) = repeated.body.split_last()? else { return None };
    let all_axes = [std::slice::from_ref(&repeated.axis), &map.axes].concat();
    let mut footprint = Footprint::of_body(program, &all_axes, &map.body);
    // On the host or in a kernel, each iteration may as well work out for itself a value that only this loop uses.
    let can_be_repeated = |stmt: &Stmt| match stmt {
        Stmt::Assign(Target::Var(var), value) if map.side == Side::Host || site.in_map => {
            let mut is_apart = true;
            expr_accesses(program, value, &mut |read| {
                let is_written = footprint.effects.writes.contains(&read.memory);
                is_apart &= read.memory == Memory::Var(repeated.axis.var) || !is_written;
            });
            let is_only_write = uses.counts(Memory::Var(*var)).1 == 1;
            let is_carried = declarations.iter().any(|other| other.exprs().iter().any(|expr| expr.uses(*var)));
            is_apart
                && is_only_write
                && !is_carried
                && uses.are_all_in(&Uses::of(program, &repeated.body), Memory::Var(*var))
        }
        _ => false,
    };
    let (values, declarations): (Vec<_>, Vec<_>) = declarations.iter().partition(|stmt| can_be_repeated(stmt));
    values.into_iter().for_each(|stmt| footprint.effects.add(&Effects::of_one(program, stmt)));
    let is_steady = |expr: &crate::ir::Expr| footprint.effects.is_steady(program, expr);
    let is_box = |axis: &Axis| is_steady(&axis.start) && is_steady(&axis.end);
    let can_go_first = |stmt: &Stmt| {
        stmt.declared().is_some_and(|buffer| program[buffer].shape.iter().chain([&program[buffer].len]).all(is_steady))
    };
    if !declarations.into_iter().all(can_go_first)
        || !is_box(&repeated.axis)
        || map.axes.iter().any(|axis| axis.extent().has_load())
    {
        return None;
    }
    let is_independent = |axis: &&Axis| {
        is_box(axis) && footprint.shared_writes().all(|memory| !footprint.partitions(memory, axis.var).is_empty())
    };
    let mut outer: Vec<_> = map.axes.iter().filter(is_independent).cloned().collect();
    if map.side == Side::Host && outer.last() == map.axes.last() && vectorises_better(program, site, &all_axes, map) {
        outer.pop();
    }
    let is_enough =
        outer.len() == map.axes.len() || site.scope.count(&outer) >= program.machine.times(1) || map.side == Side::Host;
    (!outer.is_empty() && is_enough && crate::edit::reduced_vars(&map.body).is_empty()).then_some(outer)
}

/// Whether the map's last axis makes a better innermost loop on a CPU than the loop does.
fn vectorises_better(program: &Program, site: &Site, all_axes: &[Axis], map: &Map) -> bool {
    let penalties = axes_by_stride(program, &site.scope, all_axes, &map.body);
    !has_map(&map.body) && penalties.last().is_some_and(|last| *last <= penalties[0] + 0.5)
}
