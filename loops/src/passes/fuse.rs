//! Fuses maps whose iterations depend only on the matching iteration of the other.
//!
//! Needs axes ordered by stride. Maps that match in all their axes become one. With [`Depth::Rows`], so do maps that
//! match in their leading axes when one reduces along the others; those others stay as maps inside.

use super::Context;
use crate::analysis::{Cost, Effects, Footprint, Memory, Mode, any, has_map, size};
use crate::edit::{Site, each_list, substitute};
use crate::ir::{Axis, BufferKind, Combine, Expr, Map, Program, Side, Stmt, Update};
use crate::reduction::kept_and_reduced;
use std::collections::{HashMap, VecDeque};

/// Statements that a map looks back over for a partner.
const REACH: usize = 24;
/// A compiler's time grows faster than a function's size, so fusion stops here.
pub const MOST_SIZE: usize = 5000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    /// Only where that may spare a store of the first map, which saves the most.
    Results,
    Whole,
    Rows,
}

pub fn fuse_maps(program: &mut Program, context: &mut Context, depth: Depth) {
    each_list(program, &mut |program, site, list| fuse_list(program, context, site, list, depth));
}

fn fuse_list(program: &mut Program, context: &mut Context, site: &Site, list: &mut Vec<Stmt>, depth: Depth) {
    if list.iter().filter(|stmt| matches!(stmt, Stmt::Map(_))).count() < 2 {
        return;
    }
    let mut pending: VecDeque<_> = list.drain(..).map(|stmt| (Effects::of_one(program, &stmt), stmt)).collect();
    let mut done: Vec<(Effects, Stmt)> = vec![];
    while let Some((mut effects, stmt)) = pending.pop_front() {
        let Some(partner) = find_partner(program, site, &done, (&effects, &stmt), depth) else {
            done.push((effects, stmt));
            continue;
        };
        let between = done.split_off(partner.position + 1);
        let (Some((first_effects, Stmt::Map(first))), Stmt::Map(second)) = (done.pop(), stmt) else { continue };
        for (offset, entry) in between.into_iter().enumerate().rev().collect::<Vec<_>>() {
            if partner.needed.contains(&(partner.position + 1 + offset)) {
                done.insert(partner.position, entry);
            } else {
                pending.push_front(entry);
            }
        }
        let mut map = fused(program, first, second, partner.shared_axes);
        let inside = Site { scope: site.scope.about(&map.axes), in_map: true, ..Site::default() };
        fuse_list(program, context, &inside, &mut map.body, depth);
        context.has_changed = true;
        effects.add(&first_effects);
        pending.push_front((effects, Stmt::Map(map)));
    }
    list.extend(done.into_iter().map(|(_, stmt)| stmt));
}

struct Partner {
    position: usize,
    shared_axes: usize,
    /// The statements between the two that the later map depends on. They go before the fused map, the rest after it.
    needed: Vec<usize>,
}

fn find_partner(
    program: &Program,
    site: &Site,
    done: &[(Effects, Stmt)],
    (own_effects, stmt): (&Effects, &Stmt),
    depth: Depth,
) -> Option<Partner> {
    let Stmt::Map(second) = stmt else { return None };
    let (mut needed, mut needed_effects) = (vec![], Effects::default());
    let mut reach = REACH;
    for (position, (effects, earlier)) in done.iter().enumerate().rev() {
        reach -= usize::from(!matches!(earlier, Stmt::Declare(_)));
        if effects.jumps || reach == 0 {
            break;
        }
        let is_tied = effects.conflicts(&needed_effects);
        if let Stmt::Map(first) = earlier
            && !is_tied
            && let Some(shared_axes) = shared_axes(program, site, first, second, depth)
        {
            return Some(Partner { position, shared_axes, needed });
        }
        if is_tied || effects.conflicts(own_effects) {
            needed.push(position);
            needed_effects.add(effects);
        }
    }
    None
}

/// How many leading axes the maps can share, if fusing them is right and pays.
fn shared_axes(program: &Program, site: &Site, a: &Map, b: &Map, depth: Depth) -> Option<usize> {
    let same_extent = |(x, y): &(&Axis, &Axis)| x.extent() == y.extent();
    let alike = a.axes.iter().zip(&b.axes).take_while(same_extent).count();
    let rank = a.axes.len().max(b.axes.len());
    if a.side != b.side || a.block_size != b.block_size || (alike < rank && (depth != Depth::Rows || alike == 0)) {
        return None;
    }
    // Each search for an extremum gets a layout of its own.
    let has_own_combiner =
        |map: &Map| any(&map.body, |stmt| matches!(stmt, Stmt::Update(Update { combine: Combine::Custom { .. }, .. })));
    if has_own_combiner(a) && has_own_combiner(b) {
        return None;
    }
    let (first, second) = (Footprint::of(program, a), Footprint::of(program, b));
    let common: Vec<_> = first.accesses.keys().copied().filter(|memory| second.effects.touches(*memory)).collect();
    let is_written = |memory: &Memory| first.effects.writes.contains(memory) || second.effects.writes.contains(memory);
    let is_reduced_alike = |memory: &Memory| {
        let mut modes = first.accesses[memory].iter().chain(&second.accesses[memory]).map(|access| access.mode);
        let mode = modes.next();
        matches!((memory, mode), (Memory::Var(_), Some(Mode::Update(Some(_)))))
            && modes.all(|other| Some(other) == mode)
    };
    let conflicts: Vec<_> = common.iter().filter(|memory| is_written(memory) && !is_reduced_alike(memory)).collect();
    let matches = |(x, y): &(&Axis, &Axis)| {
        conflicts.iter().all(|memory| {
            let theirs = second.partitions(**memory, y.var);
            first.partitions(**memory, x.var).into_iter().any(|(dimension, scale, offset)| {
                let expected = (offset + (x.start.clone() - y.start.clone()) * scale).simplified();
                theirs.contains(&(dimension, scale, expected))
            })
        })
    };
    let shared = a.axes.iter().zip(&b.axes).take(alike).take_while(matches).count();
    let bounds = || a.axes.iter().chain(&b.axes).flat_map(|axis| [&axis.start, &axis.end]);
    let is_steady =
        |bound: &Expr| !bound.has_load() && first.effects.keeps(program, bound) && second.effects.keeps(program, bound);
    if !bounds().all(is_steady) || size(&a.body) + size(&b.body) > MOST_SIZE {
        return None;
    }
    let work =
        |map: &Map| site.scope.count(&map.axes) * Cost::of(program, &site.scope.about(&map.axes), &map.body).total();
    let is_small = || work(a).max(work(b)) < 2.0 * Cost::MICROSECOND;
    let shares_array =
        common.iter().any(|memory| matches!(memory, Memory::Buffer(id) if !program[*id].shape.is_empty()));
    if depth == Depth::Results {
        let is_spared = |memory: &Memory| {
            let is_temporary = matches!(memory, Memory::Buffer(id) if program[*id].kind == BufferKind::Temporary);
            first.effects.writes.contains(memory) && (is_temporary || second.effects.writes.contains(memory))
        };
        return (shared == rank && common.iter().any(is_spared)).then_some(rank);
    } else if shared == rank {
        return (!conflicts.is_empty() || shares_array || site.in_map || is_small()).then_some(rank);
    }
    let has_enough_rows = || site.scope.count(&a.axes[..shared]) >= 2.0 * Cost::MULTIPROCESSORS || is_small();
    let works_by_rows = |map: &Map| {
        has_map(&map.body) || kept_and_reduced(program, map).is_some_and(|(kept, _)| kept == map.axes[..shared])
    };
    let pays = || shares_array && (works_by_rows(a) || works_by_rows(b)) && has_enough_rows();
    let suits = |map: &Map| suits_rows(program, map, shared);
    (depth == Depth::Rows && shared > 0 && pays() && suits(a) && suits(b)).then_some(shared)
}

/// A reduction down the columns costs an atomic update for each element once it runs row by row, unless its result
/// fits in a block's shared memory.
fn suits_rows(program: &Program, map: &Map, shared: usize) -> bool {
    let Some((kept, reduced)) = kept_and_reduced(program, map) else { return true };
    let columns = Expr::product(kept.iter().map(Axis::extent)).as_int();
    !reduced.iter().any(|axis| map.axes[..shared].contains(axis))
        || kept.is_empty()
        || (map.side == Side::Device && columns.is_some_and(|columns| columns <= 7900))
}

fn fused(program: &mut Program, mut first: Map, mut second: Map, shared: usize) -> Map {
    let rename = |(x, y): (&Axis, &Axis)| (y.var, (Expr::from(x.var) - x.start.clone() + y.start.clone()).simplified());
    let values: HashMap<_, _> = first.axes.iter().zip(&second.axes).take(shared).map(rename).collect();
    substitute(program, &mut second.body, &values);
    let row = |map: &mut Map| {
        let (axes, body) = (map.axes.split_off(shared), std::mem::take(&mut map.body));
        if axes.is_empty() { body } else { vec![Stmt::Map(map.with(axes, body))] }
    };
    first.body = row(&mut first).into_iter().chain(row(&mut second)).collect();
    first.origin.add(&second.origin);
    first
}
