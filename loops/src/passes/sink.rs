//! Moves a loop inside the map that is its body, where each iteration of the map needs only its own earlier results.
//! A column sweep then costs one launch, and keeps its column near at hand.

use super::Context;
use crate::analysis::{Cost, Footprint, axes_by_stride, has_map};
use crate::edit::{Site, each_list};
use crate::ir::{Axis, For, Map, Program, Side, Stmt};

pub fn sink_loops(program: &mut Program, context: &mut Context) {
    each_list(program, &mut |program, site, list| {
        for stmt in std::mem::take(list) {
            let Stmt::For(mut repeated) = stmt else {
                list.push(stmt);
                continue;
            };
            let Some(outer) = axes_to_lift(program, site, &repeated) else {
                list.push(Stmt::For(repeated));
                continue;
            };
            let Some(Stmt::Map(mut map)) = repeated.body.pop() else { continue };
            list.append(&mut repeated.body);
            context.notes.push(format!("loop {} runs inside map {}", repeated.origin.label(), map.origin.label()));
            context.has_changed = true;
            map.axes.retain(|axis| !outer.contains(axis));
            let mut lifted = map.with(outer, vec![]);
            repeated.body = if map.axes.is_empty() { map.body } else { vec![Stmt::Map(map)] };
            lifted.body.push(Stmt::For(repeated));
            list.push(Stmt::Map(lifted));
        }
    });
}

fn axes_to_lift(program: &Program, site: &Site, repeated: &For) -> Option<Vec<Axis>> {
    let (Stmt::Map(map), declarations) = repeated.body.split_last()? else { return None };
    let all_axes = [std::slice::from_ref(&repeated.axis), &map.axes].concat();
    let footprint = Footprint::of_body(program, &all_axes, &map.body);
    let is_steady = |expr: &crate::ir::Expr| footprint.effects.keeps(program, expr) && !expr.has_load();
    let is_box = |axis: &Axis| is_steady(&axis.start) && is_steady(&axis.end);
    let can_go_first = |stmt: &Stmt| {
        stmt.declared().is_some_and(|buffer| program[buffer].shape.iter().chain([&program[buffer].len]).all(is_steady))
    };
    if !declarations.iter().all(can_go_first)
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
        outer.len() == map.axes.len() || site.scope.count(&outer) >= Cost::MULTIPROCESSORS || map.side == Side::Host;
    (!outer.is_empty() && is_enough && crate::edit::reduced_vars(&map.body).is_empty()).then_some(outer)
}

/// Whether the map's last axis makes a better innermost loop on a CPU than the loop does.
fn vectorises_better(program: &Program, site: &Site, all_axes: &[Axis], map: &Map) -> bool {
    let penalties = axes_by_stride(program, &site.scope, all_axes, &map.body);
    !has_map(&map.body) && penalties.last().is_some_and(|last| *last <= penalties[0] + 0.5)
}
