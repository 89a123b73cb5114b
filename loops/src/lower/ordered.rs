//! Keeps the order of maps that DaCe runs in sequence, along each axis where it could show.
//!
//! ```text
//! map i, j, in order                 map i
//!     s[i] = s[i] + a[i, j]    =>        for j
//!                                            s[i] = s[i] + a[i, j]
//! ```

use crate::analysis::Dependences;
use crate::edit::{each_list, nest_of_loops};
use crate::ir::{Program, Stmt, Var};
use std::collections::HashSet;

/// `ordered` holds the variables of such maps.
pub(super) fn keep_order(program: &mut Program, ordered: &HashSet<Var>) {
    each_list(program, &mut |program, _, list| {
        for stmt in list {
            let Stmt::Map(map) = stmt else { continue };
            if !map.axes.iter().any(|axis| ordered.contains(&axis.var)) {
                continue;
            }
            // Subscripts often reach their accesses through variables and scalars.
            let mut body = map.body.clone();
            crate::passes::forward_values(program, &mut body);
            let dependences = Dependences::of(program, &map.axes, &body);
            let (free, kept) = map.axes.iter().cloned().partition(|axis| dependences.carried_by(axis.var).is_none());
            map.axes = free;
            map.body = nest_of_loops(kept, std::mem::take(&mut map.body), &map.origin);
        }
    });
}
