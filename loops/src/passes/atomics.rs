//! Clears `atomic` on each update that no other iteration of any map around it can meet.
//!
//! ```text
//! map i                            map i
//!     atomic y[i] += x[i]    =>        y[i] += x[i]
//! ```

use crate::Pass;
use crate::analysis::{Dependences, Effects, Footprint, Memory, any, size};
use crate::edit::on_body;
use crate::ir::{Axis, Program, Stmt, Target, Update};
use std::collections::BTreeSet;

/// The dependence tests grow with the square of the body.
const LARGEST_TESTED: usize = 100;

pub const PASS: Pass =
    Pass { name: "clear-atomics", run: |program, _| on_body(program, |program, body| clear_needless(program, body)) };

/// For host code.
pub fn clear_needless(program: &Program, list: &mut [Stmt]) {
    clear(program, list, &BTreeSet::new());
}

/// `contended` is the memory in which iterations of the maps around the list may meet.
fn clear(program: &Program, list: &mut [Stmt], contended: &BTreeSet<Memory>) {
    for stmt in list {
        match stmt {
            Stmt::Update(_) => {
                let is_contended = !Effects::of_one(program, stmt).writes.is_disjoint(contended);
                if let Stmt::Update(update) = stmt {
                    update.atomic &= is_contended;
                }
            }
            Stmt::Map(_) => {
                let contended = contended | &meeting_places(program, stmt.axes(), stmt.bodies()[0]);
                clear(program, stmt.bodies_mut()[0], &contended);
            }
            _ => stmt.bodies_mut().into_iter().for_each(|inner| clear(program, inner, contended)),
        }
    }
}

/// The memory in which the iterations of a map may meet.
fn meeting_places(program: &Program, axes: &[Axis], body: &[Stmt]) -> BTreeSet<Memory> {
    let footprint = Footprint::of_body(program, axes, body);
    let mut places: BTreeSet<_> =
        footprint.shared_writes().filter(|memory| !footprint.is_partitioned(*memory, axes)).collect();
    // An update of the trailing columns that reads the pivot's is not partitioned, and yet meets no other.
    let is_doubtful = |stmt: &Stmt| match stmt {
        Stmt::Update(Update { to: Target::Element(to), atomic: true, .. }) => {
            places.contains(&Memory::Buffer(to.buffer)) && axes.iter().all(|axis| to.indices.contains(&axis.var.into()))
        }
        _ => false,
    };
    if any(body, is_doubtful) && size(body) <= LARGEST_TESTED {
        let vars: Vec<_> = axes.iter().map(|axis| axis.var).collect();
        let met: BTreeSet<_> = Dependences::of(program, axes, body).contended(&vars).collect();
        places.retain(|memory| !matches!(memory, Memory::Buffer(_)) || met.contains(memory));
    }
    places
}
