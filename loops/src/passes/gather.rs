//! Puts neighbouring device maps in one kernel when each is little enough for a single block.
//!
//! ```text
//! map i: t[i] = x[i]                  map
//! map i: y[i] = t[N - 1 - i]    =>        map i: t[i] = x[i]
//!                                         map i: y[i] = t[N - 1 - i]
//! ```
//!
//! A barrier within a block costs a twentieth of a launch, and the scalars between the maps stay in registers.

use super::fuse::MOST_SIZE;
use crate::analysis::{Cost, size};
use crate::edit::{Site, each_list};
use crate::ir::{Map, Program, Side, Stmt};
use crate::reduction::is_shareable;
use crate::{Context, Pass};
use std::slice::from_ref;

pub const PASS: Pass = Pass { name: "gather", run: gather_small_maps };

fn gather_small_maps(program: &mut Program, context: &mut Context) {
    let forced = context.strategy.gather;
    each_list(program, &mut |program, site, list| {
        if site.in_map {
            return;
        }
        let mut run: Vec<Map> = vec![];
        let mut run_size = 0;
        for stmt in std::mem::take(list) {
            let fits = can_join(&stmt) && forced.unwrap_or_else(|| is_small(program, site, &stmt));
            run_size += size(from_ref(&stmt));
            if !(fits || stmt.declared().is_some()) || run_size > MOST_SIZE {
                list.extend(joined(std::mem::take(&mut run)));
                run_size = 0;
            }
            match stmt {
                Stmt::Map(map) if fits => run.push(map),
                // A declaration depends on nothing that the device computes, so it can go ahead of the run.
                _ => list.push(stmt),
            }
        }
        list.extend(joined(run));
    });
}

fn can_join(stmt: &Stmt) -> bool {
    let Stmt::Map(map) = stmt else { return false };
    map.side == Side::Device
        && map.block_size.is_none()
        && stmt.exprs().iter().all(|bound| !bound.has_load())
        && (!map.axes.is_empty() || is_shareable(&map.body))
}

/// Whether one multiprocessor does it in the time of a launch.
fn is_small(program: &Program, site: &Site, stmt: &Stmt) -> bool {
    site.scope.knows_sizes(from_ref(stmt))
        && Cost::of(program, &site.scope, from_ref(stmt)).total() <= program.machine.launch() / program.machine.times(1)
}

fn joined(mut run: Vec<Map>) -> Option<Stmt> {
    if run.len() < 2 {
        return run.pop().map(Stmt::Map);
    }
    let mut whole = run[0].with(vec![], vec![]);
    run.iter().for_each(|map| whole.origin.add(&map.origin));
    whole.body = run.into_iter().map(Stmt::Map).collect();
    Some(Stmt::Map(whole))
}
