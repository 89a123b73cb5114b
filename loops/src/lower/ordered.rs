//! Keeps the order of maps that DaCe runs in sequence, along each axis where it could show.
//!
//! ```text
//! map i, j, in order                 map i
//!     s[i] = s[i] + a[i, j]    =>        for j
//!                                            s[i] = s[i] + a[i, j]
//! ```

use crate::analysis::Dependences;
use crate::edit::{each_list, nest_of_loops};
use crate::ir::{Map, Program, Side, Stmt, Var};
use std::collections::HashSet;

/// `ordered` holds the variables of such maps.
pub(super) fn keep_order(program: &mut Program, ordered: &HashSet<Var>) {
    each_list(program, &mut |program, site, list| {
        for stmt in std::mem::take(list) {
            match stmt {
                Stmt::Map(map) if map.axes.iter().any(|axis| ordered.contains(&axis.var)) => {
                    list.extend(in_order(program, map, site.side.unwrap_or(Side::Host)));
                }
                other => list.push(other),
            }
        }
    });
}

fn in_order(program: &mut Program, mut map: Map, around: Side) -> Vec<Stmt> {
    // Subscripts often reach their accesses through variables and scalars.
    let mut body = map.body.clone();
    crate::passes::forward_values(program, &mut body);
    let dependences = Dependences::of(program, &map.axes, &body);
    let (free, kept) = map.axes.iter().cloned().partition(|axis| !dependences.orders(axis.var));
    map.axes = free;
    map.body = nest_of_loops(kept, map.body, &map.origin);
    // A map without axes is still needed to start a kernel.
    if map.axes.is_empty() && map.side == around { map.body } else { vec![Stmt::Map(map)] }
}
