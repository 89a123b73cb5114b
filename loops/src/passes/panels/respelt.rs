//! Other spellings of a loop that does the same. A factorisation by rows reaches this pass as fronts, whose maps test
//! which statement each row has got to, and which end with the next column's pivot.
//!
//! ```text
//! for f                                   for f
//!     map i                                   if f > first: pivot(f)
//!         if f < i: update(i, f)      =>      if f < last: map i in f + 1..N: update(i, f)
//!         if f == i - 1: pivot(i)
//! ```

use crate::analysis::runs;
use crate::edit::{instance, reduced_vars};
use crate::ir::{Axis, Expr, For, Map, Program, Stmt};
use crate::schedule::{narrow, trip};
use std::collections::BTreeSet;

/// With a map for each guarded statement, whose bounds do the work of its guard.
pub fn with_narrow_maps(program: &mut Program, repeated: &For) -> For {
    let of_statement = |stmt: &Stmt| {
        let Stmt::Map(map @ Map { axes, block_size: None, .. }) = stmt else { return vec![stmt.clone()] };
        let ([axis], true) = (&axes[..], reduced_vars(&map.body).is_empty()) else { return vec![stmt.clone()] };
        let mut maps = vec![];
        for part in runs(program, &map.body, &BTreeSet::new()) {
            let narrowed = narrow(program, For::new(axis.clone(), part.to_vec(), map.origin.clone()));
            let narrowed = as_maps(map, axis, narrowed);
            maps.extend(instance(program, &narrowed, []));
        }
        maps
    };
    For { body: repeated.body.iter().flat_map(of_statement).collect(), ..repeated.clone() }
}

/// What [`narrow`] gave for one of the map's statements, as work for the host to launch.
fn as_maps(map: &Map, axis: &Axis, narrowed: Vec<Stmt>) -> Vec<Stmt> {
    match &narrowed[..] {
        [Stmt::For(For { axis: own, body, .. })] if own.var == axis.var => {
            vec![Stmt::Map(map.with(vec![own.clone()], body.clone()))]
        }
        [Stmt::If(condition, then, none)] if none.is_empty() && !condition.has_load() => {
            vec![Stmt::when(condition.clone(), as_maps(map, axis, then.clone()))]
        }
        _ => vec![Stmt::Map(map.with(vec![], narrowed))],
    }
}

/// With the last statement of each step at the start of the next.
pub fn rotated(program: &mut Program, For { axis, body, origin, .. }: &For) -> Option<For> {
    let (last, rest) =
        body.split_last().filter(|(_, rest)| !rest.is_empty() && rest.iter().all(|stmt| stmt.declared().is_none()))?;
    let before = Expr::from(axis.var) - 1;
    let late = Stmt::when(
        axis.holds(before.clone()).simplified(),
        trip(program, std::slice::from_ref(last), axis.var, before),
    );
    let own = Stmt::when(Expr::from(axis.var).less(axis.end.clone()), rest.to_vec());
    Some(For::new(Axis { end: (axis.end.clone() + 1).simplified(), ..axis.clone() }, vec![late, own], origin.clone()))
}
