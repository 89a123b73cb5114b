//! Merges a map with the one that is its whole body, and orders each map's axes from the longest stride to the shortest.
//!
//! ```text
//! map j                              map i, j
//!     map i                    =>        B[i, j] = A[i, j]
//!         B[i, j] = A[i, j]
//! ```

use crate::Pass;
use crate::analysis::{Effects, Memory, any};
use crate::edit::{Site, each_list};
use crate::ir::{Axis, Expr, Map, Program, Side, Stmt};
use crate::schedule::{guarded, hull, reorder};

/// Iterations for each multiprocessor, below which a block for each leaves most of them idle.
const FEW: f64 = 0.5;
/// A triangle fills half of its hull.
const MOST_WASTE: f64 = 2.5;

pub const PASS: Pass = Pass { name: "collapse", run: |program, _| collapse_maps(program) };

fn collapse_maps(program: &mut Program) {
    each_list(program, &mut |program, site, list| {
        for stmt in list {
            let Stmt::Map(map) = stmt else { continue };
            if let Some(inner) = take_box(program, site, map) {
                map.axes.extend(inner.axes);
                map.origin.add(&inner.origin);
                map.body = inner.body;
            }
            if !map.ends_in_its_block() {
                reorder(program, &site.scope, map);
            }
        }
    });
}

/// The inner map, if its bounds are the same in every iteration and are known outside. Where the outer map alone would
/// leave a GPU idle, bounds that move with it become a test within their hull.
fn take_box(program: &Program, site: &Site, map: &mut Map) -> Option<Map> {
    // A block size says how the graph wants these two levels laid out.
    let ([Stmt::Map(inner)], None) = (map.body.as_slice(), map.block_size) else { return None };
    let mut effects = Effects::of(program, &map.body);
    effects.writes.extend(map.axes.iter().map(|axis| Memory::Var(axis.var)));
    let is_known = |axis: &Axis| [&axis.start, &axis.end].iter().all(|bound| effects.is_steady(program, bound));
    // A test would hide a sum from the search for products.
    let is_flat = !any(&inner.body, |stmt| matches!(stmt, Stmt::Update(_) | Stmt::Map(_)));
    let may_be_narrow = site.iterations() * site.scope.count(&map.axes) < program.machine.times(FEW)
        || (!site.in_map && !site.scope.unknown_sizes(&map.axes).is_empty());
    let is_narrow = map.side == Side::Device && is_flat && may_be_narrow;
    let boxed = |axis: &Axis| match is_known(axis) {
        true => Some(axis.clone()),
        false => hull(axis, &map.axes).filter(|hull| is_narrow && is_known(hull)),
    };
    let axes: Vec<_> = inner.axes.iter().map(boxed).collect::<Option<_>>()?;
    let is_dense = site.scope.count(&axes) <= MOST_WASTE * site.scope.about(&map.axes).count(&inner.axes);
    (is_dense && inner.side == map.side).then_some(())?;
    let Stmt::Map(inner) = map.body.pop()? else { return None };
    let limits = inner.axes.iter().zip(&axes).flat_map(|(own, hull)| own.limits_within(hull));
    let body = guarded(limits.fold(Expr::bool(true), Expr::and), inner.body);
    Some(Map { axes, body, ..inner })
}
