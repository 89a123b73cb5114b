//! Splits a device map that may have few iterations, and has big maps inside, into one map for each of those.
//!
//! ```text
//! map b                                      map b
//!     map i: t[i] = A[b, i]            =>        map i: t[b, i] = A[b, i]
//!     map i: B[b, i] = t[N - 1 - i]          map b
//!                                                map i: B[b, i] = t[b, N - 1 - i]
//! ```
//!
//! Collapsing then gives each kernel all the axes. The outer map's own buffers gain its axes as dimensions.

use crate::analysis::{Cost, Effects, Memory, accesses, has_map};
use crate::edit::{Site, each_list, edit_elements, instance, reduced_vars};
use crate::ir::{Axis, Buffer, BufferId, BufferKind, Expr, Map, Program, Side, Stmt};
use crate::{Context, Pass, Rewrite};
use std::slice::from_ref;

/// With fewer blocks than this for each multiprocessor, the last to finish leave much of the card idle.
const FEW_BLOCKS: f64 = 4.0;

pub const PASS: Pass = Pass { name: "distribute", run: distribute_maps };

fn distribute_maps(program: &mut Program, context: &mut Context) {
    let is_forced = context.strategy.split;
    each_list(program, &mut |program, site, list| {
        for stmt in std::mem::take(list) {
            match stmt {
                Stmt::Map(map)
                    if is_ours_to_split(site, &map)
                        && (is_forced || pays(program, site, &map))
                        && is_possible(program, &map) =>
                {
                    context.remark(&map.origin, Rewrite::Distributed);
                    distribute(program, map, list);
                }
                _ => list.push(stmt),
            }
        }
    });
}

pub(super) fn is_ours_to_split(site: &Site, map: &Map) -> bool {
    !site.in_map && map.side == Side::Device && map.block_size.is_none() && !map.axes.is_empty() && has_map(&map.body)
}

fn pays(program: &Program, site: &Site, map: &Map) -> bool {
    let inside = site.scope.about(&map.axes);
    let is_wide = |stmt: &Stmt| {
        let is_box =
            stmt.exprs().iter().all(|bound| !bound.has_load() && !map.axes.iter().any(|axis| bound.uses(axis.var)));
        matches!(stmt, Stmt::Map(_)) && is_box && inside.count(stmt.axes()) >= program.machine.warp.into()
    };
    let is_known = map.axes.iter().all(|axis| site.scope.typical(&axis.extent()).is_some());
    let may_be_few = !is_known || site.scope.count(&map.axes) < program.machine.times(FEW_BLOCKS);
    let is_worth_launches =
        Cost::of(program, &inside, &map.body).total() > program.machine.launch() / program.machine.times(1);
    may_be_few && is_worth_launches && map.body.iter().any(is_wide)
}

/// Each map is a part, and so is each run of other statements.
fn parts(body: &[Stmt]) -> impl Iterator<Item = &[Stmt]> {
    body.chunk_by(|a, b| !matches!(a, Stmt::Map(_)) && !matches!(b, Stmt::Map(_)))
}

/// No variable may pass from one part to another.
pub(super) fn is_possible(program: &Program, map: &Map) -> bool {
    let whole = Effects::of_one(program, &Stmt::Map(map.clone()));
    let is_steady = |expr: &Expr| whole.is_steady(program, expr);
    let all: Vec<_> = parts(&map.body).map(|part| Effects::of(program, part)).collect();
    let is_closed = |(position, part): (usize, &Effects)| {
        let mut others = all.iter().enumerate().filter(|(other, _)| *other != position);
        let own = || part.writes.iter().filter(|memory| matches!(memory, Memory::Var(_) | Memory::Aim(_)));
        !part.jumps && others.all(|(_, other)| own().all(|memory| !other.touches(*memory)))
    };
    let can_grow = |buffer| {
        let body: Vec<_> = map.body.iter().filter(|stmt| stmt.declared() != Some(buffer)).cloned().collect();
        let is_direct = accesses(program, &body)
            .iter()
            .all(|access| access.memory != Memory::Buffer(buffer) || access.element.is_some());
        program[buffer].kind == BufferKind::Temporary
            && program[buffer].shape.iter().chain([&program[buffer].len]).all(is_steady)
            && is_direct
    };
    map.body.iter().all(|stmt| matches!(stmt, Stmt::Map(_)) || !has_map(from_ref(stmt)))
        && all.iter().enumerate().all(is_closed)
        && map.axes.iter().all(|axis| is_steady(&axis.extent()))
        && map.body.iter().filter_map(Stmt::declared).all(can_grow)
        && reduced_vars(&map.body).is_empty()
}

pub(super) fn distribute(program: &mut Program, mut map: Map, list: &mut Vec<Stmt>) {
    let declared: Vec<_> = map.body.extract_if(.., |stmt| stmt.declared().is_some()).collect();
    for buffer in declared.iter().filter_map(Stmt::declared) {
        widen(program, buffer, &map.axes, &mut map.body);
        program[buffer].side = map.side;
    }
    list.extend(declared);
    list.extend(parts(&map.body).map(|part| repeated_over(program, &map, part)));
}

/// Gives a buffer room for every point of the axes, as new first dimensions.
pub(super) fn widen(program: &mut Program, buffer: BufferId, axes: &[Axis], body: &mut [Stmt]) {
    let positions: Vec<_> = axes.iter().map(|axis| (Expr::from(axis.var) - axis.start.clone()).simplified()).collect();
    let one = program[buffer].clone();
    let copies =
        Buffer::temporary("", axes.iter().map(|axis| axis.extent().at_least(0).simplified()).collect(), one.side);
    let scaled = |expr: &Expr| (expr.clone() * one.len.clone()).simplified();
    program[buffer] = Buffer {
        strides: copies.strides.iter().map(scaled).chain(one.strides.clone()).collect(),
        len: scaled(&copies.len),
        shape: [copies.shape, one.shape].concat(),
        ..one
    };
    edit_elements(body, &mut |element| {
        if element.buffer == buffer {
            element.indices.splice(0..0, positions.clone());
        }
    });
}

/// A map like this one, with variables of its own, around a part of its body.
pub(super) fn repeated_over(program: &mut Program, map: &Map, part: &[Stmt]) -> Stmt {
    let axes: Vec<_> =
        map.axes.iter().map(|axis| Axis { var: program.add_var_like(axis.var), ..axis.clone() }).collect();
    let body = instance(program, part, map.axes.iter().zip(&axes).map(|(old, new)| (old.var, new.var.into())));
    Stmt::Map(map.with(axes, body))
}
