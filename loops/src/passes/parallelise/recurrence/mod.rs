//! A loop whose state passes through steps that compose, as a scan.
//!
//! ```text
//! for i                               map tile: summary[tile] = the steps of the tile, composed
//!     s = a[i] * s + b[i]       =>    for tile, in a tree: start[tile] = s; s = summary[tile](s)
//!     y[i] = s                        map tile, run: s = the state at this run
//!                                         for i in run: s = a[i] * s + b[i]; y[i] = s
//! ```
//!
//! The last map runs the original body, so that may do anything else that is parallel. If it does nothing else, only
//! the final state is worked out: a reduction over tuples.

mod algebra;
mod best;
mod counters;
mod monoid;
mod tree;

use super::independent::with_atomics;
use super::nest::Nest;
use super::{Place, slice, staging};
use crate::Rewrite;
use crate::analysis::{Dependences, Footprint};
use crate::ir::{Program, Stmt};
use monoid::Monoid;
use tree::Scan;

#[derive(Clone, Copy)]
pub struct Settings {
    pub strict_fp: bool,
    /// Tiles hold only a few trips.
    pub is_tiny: bool,
}

pub fn as_scan(program: &mut Program, at: &Place, nest: &Nest, settings: Settings) -> Option<(Vec<Stmt>, Rewrite)> {
    let mut nest = Nest { before: vec![], after: vec![], ..nest.clone() };
    staging::rotate(program, &mut nest);
    let states = nest.states(program);
    // A plain reduction is a map.
    (!states.iter().all(|var| nest.reduces(program, *var, settings.strict_fp))).then_some(())?;
    let step = slice::without_stores(program, &nest.body, &states, &|_| None)?;
    let monoid = Monoid::of(program, &step, &states, settings.strict_fp)?;

    let dependences = Dependences::of(program, &nest.axes, &nest.body);
    let is_apart = |memory| states.iter().any(|counter| counters::keeps_apart(program, &nest, *counter, memory));
    dependences.carried(&nest.vars(), settings.strict_fp).all(is_apart).then_some(())?;
    let (body, _) = with_atomics(program, &nest, &dependences);
    let has_effects = Footprint::of_body(program, &nest.axes, &body).shared_writes().next().is_some();

    states.iter().for_each(|var| program.allow_unset(*var));
    let scan = Scan { nest: &nest, side: at.side, monoid, step, body: has_effects.then_some(body) };
    let code = scan.code(program, at, settings.is_tiny);
    Some(([nest.before.clone(), code].concat(), if has_effects { Rewrite::Scan } else { Rewrite::TupleReduction }))
}
