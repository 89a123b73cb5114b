//! Merges a map with the one that is its whole body, and orders each map's axes from the longest stride to the shortest.
//!
//! ```text
//! map j                              map i, j
//!     map i                    =>        B[i, j] = A[i, j]
//!         B[i, j] = A[i, j]
//! ```

use crate::Pass;
use crate::analysis::{Effects, Memory};
use crate::edit::each_list;
use crate::ir::{Expr, Map, Program, Stmt};
use crate::schedule::reorder;

pub const PASS: Pass = Pass { name: "collapse", run: |program, _| collapse_maps(program) };

fn collapse_maps(program: &mut Program) {
    each_list(program, &mut |program, site, list| {
        for stmt in list {
            let Stmt::Map(map) = stmt else { continue };
            if let Some(inner) = take_box(program, map) {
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

/// The inner map, if its bounds are the same in every iteration and are known outside.
fn take_box(program: &Program, map: &mut Map) -> Option<Map> {
    let [Stmt::Map(inner)] = map.body.as_slice() else { return None };
    let mut effects = Effects::of(program, &map.body);
    effects.writes.extend(map.axes.iter().map(|axis| Memory::Var(axis.var)));
    let is_known = |bound: &&Expr| effects.keeps(program, bound) && !bound.has_load();
    let is_box = inner.axes.iter().flat_map(|axis| [&axis.start, &axis.end]).all(|bound| is_known(&bound));
    // A block size says how the graph wants these two levels laid out.
    if !is_box || inner.side != map.side || map.block_size.is_some() {
        return None;
    }
    if let Stmt::Map(inner) = map.body.pop()? { Some(inner) } else { None }
}
