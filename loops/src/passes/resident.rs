//! Takes a host loop that only steers small kernels into one kernel, with the scalars that it steers by.
//!
//! ```text
//! for t                                          map
//!     map i: v[i] = u[i - 1] * u[i + 1]    =>        for t
//!     map i: u[i] = v[i]                                 map i: v[i] = u[i - 1] * u[i + 1]
//!                                                        map i: u[i] = v[i]
//! ```
//!
//! The host's scalars become variables of the kernel. Those that are needed afterwards come back once, at the end.

use super::migration::Migration;
use crate::analysis::{Cost, Scope, Uses, size};
use crate::ir::{Program, Stmt};
use crate::{Context, Pass, Rewrite};
use std::slice::from_ref;

/// Above this much work in an average map, launches no longer matter, and kernels of their own are laid out better.
const MOST_MICROSECONDS: f64 = 5.0;
/// By how much the work in a wavefront of unknown size may be overestimated.
const DOUBT: f64 = 16.0;
/// Within one kernel a row has only a warp. One that takes it more rounds than this is better off with a launch and a block.
const MOST_ROUNDS: f64 = 36.0;
/// Fewer launches cost less than bringing the scalars back.
const FEWEST_LAUNCHES: f64 = 8.0;

pub const PASS: Pass = Pass { name: "keep-resident", run: keep_loops_on_device };

fn keep_loops_on_device(program: &mut Program, context: &mut Context) {
    let mut body = std::mem::take(&mut program.body);
    let uses = Uses::of(program, &body);
    Resident { program, context, uses }.list(&Scope::default(), &mut body, false);
    program.body = body;
}

struct Resident<'a> {
    program: &'a mut Program,
    context: &'a mut Context,
    uses: Uses,
}

impl Resident<'_> {
    /// If the list `is_repeated`, a loop in it may need what it left the time before.
    fn list(&mut self, scope: &Scope, list: &mut Vec<Stmt>, is_repeated: bool) {
        let is_repeated = is_repeated || list.iter().any(|stmt| matches!(stmt, Stmt::Label(_)));
        for mut stmt in std::mem::take(list) {
            if matches!(stmt, Stmt::For(_) | Stmt::While(..))
                && Migration::is_possible(self.program, &stmt)
                && self.pays(scope, &stmt)
            {
                let inside = Uses::of(self.program, from_ref(&stmt));
                let is_needed = |memory| is_repeated || self.uses.counts(memory).0 > inside.counts(memory).0;
                let Migration { before, kernel, after } = Migration::of(self.program, &self.uses, stmt, &is_needed);
                self.context.remark(&kernel.origin, Rewrite::Resident);
                list.extend([before, vec![Stmt::Map(kernel)], after].concat());
                continue;
            } else if !matches!(stmt, Stmt::Map(_)) {
                let scopes = [scope.about(stmt.axes()).given(&stmt), scope.clone()];
                let is_repeated = is_repeated || !matches!(stmt, Stmt::If(..));
                stmt.bodies_mut()
                    .into_iter()
                    .zip(scopes)
                    .for_each(|(inner, scope)| self.list(&scope, inner, is_repeated));
            }
            list.push(stmt);
        }
    }

    fn pays(&self, scope: &Scope, stmt: &Stmt) -> bool {
        launches(scope, stmt) > 0.0
            && self.context.strategy.resident.unwrap_or_else(|| is_bound_by_launches(self.program, scope, stmt))
    }
}

pub(super) fn is_bound_by_launches(program: &Program, scope: &Scope, stmt: &Stmt) -> bool {
    let (launches, work) = (launches(scope, stmt), Cost::of(program, scope, from_ref(stmt)).total());
    // A guess at its sizes says little of a map that grows and shrinks from trip to trip.
    let moves = |inner: &Stmt| matches!(inner, Stmt::Map(map) if map.axes.iter().any(|axis| stmt.axes().iter().any(|time| axis.extent().uses(time.var))));
    let doubt = if stmt.any(&moves) && !scope.knows_sizes(from_ref(stmt)) { DOUBT } else { 1.0 };
    launches >= FEWEST_LAUNCHES
        && work <= launches * doubt * MOST_MICROSECONDS * program.machine.microsecond()
        && longest_row(program, scope, stmt) <= MOST_ROUNDS * f64::from(program.machine.warp)
        && size(from_ref(stmt)) <= super::oversized::BUDGET
}

/// How many maps the host would launch for the statement.
fn launches(scope: &Scope, stmt: &Stmt) -> f64 {
    if matches!(stmt, Stmt::Map(_)) {
        return 1.0;
    }
    let times = if matches!(stmt, Stmt::While(..)) { Scope::UNKNOWN_TRIPS } else { scope.count(stmt.axes()) };
    let inside = scope.about(stmt.axes());
    times * stmt.bodies().into_iter().flatten().map(|inner| launches(&inside, inner)).sum::<f64>()
}

/// The most points that one iteration of those maps shares out, where they are too many to have a block each.
fn longest_row(program: &Program, scope: &Scope, stmt: &Stmt) -> f64 {
    let (inside, inner) = (scope.about(stmt.axes()), stmt.bodies().into_iter().flatten());
    match stmt {
        Stmt::Map(map) if scope.count(&map.axes) <= program.machine.times(1) => 0.0,
        Stmt::Map(_) => inner.filter(|row| matches!(row, Stmt::Map(_))).map(|row| inside.count(row.axes())).sum(),
        _ => inner.map(|stmt| longest_row(program, &inside, stmt)).fold(0.0, f64::max),
    }
}
