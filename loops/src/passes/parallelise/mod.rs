//! Finds the parallelism in sequential loops, wherever they keep most of a processor idle.
//!
//! ```text
//! for i                                        for k
//!     for k in 0..i                      =>        map i in k + 1..N
//!         map j: A[i, j] -= f(A[k, j])                 map j: A[i, j] -= f(A[k, j])
//! ```
//!
//! Needs tidy code. Each method in this folder rewrites one loop, and the loops that it leaves are searched in turn. Of
//! all the versions of a nest, the one with the least estimated time is kept. Results change only by rounding.

mod fission;
mod forecast;
mod fronts;
mod independent;
mod launches;
mod nest;
mod recurrence;
mod scatter;
mod slice;
mod staging;

pub use forecast::{Forecast, Forecaster};

use super::migration::Migration;
use super::tidy::tidy_expressions;
use crate::analysis::{Clock, Effects, Live, Memory, Scope, Uses, any, escapes, has_map, size};
use crate::edit::on_body;
use crate::ir::{For, Map, Origin, Program, Side, Stmt};
use crate::{Context, Pass, Remark, Rewrite};
use nest::Nest;
use std::slice::from_ref;

/// A shorter loop is unrolled, and needs no help.
const FEWEST_TRIPS: i64 = 17;
/// The search grows faster than a nest does.
const LARGEST_NEST: usize = 3000;
/// A nest that takes no more than this many times its floor is as parallel as it needs to be.
const NEAR_FLOOR: f64 = 3.0;
/// Estimates are rough, so a nest is changed only if it then takes at most this share of its time.
const WORTHWHILE: f64 = 0.6;
/// A shorter wait is not worth a remark.
const NOTABLE_MICROSECONDS: f64 = 50.0;

pub const PASS: Pass = Pass { name: "parallelise", run: parallelise_loops };

fn parallelise_loops(program: &mut Program, context: &mut Context) {
    if context.strategy.parallel == Some(false) {
        return;
    }
    let (strict_fp, is_forced) = (context.strict_fp, context.strategy.parallel.is_some());
    on_body(program, |program, body| {
        let mut search = Search { uses: Uses::of(program, body), program, strict_fp, is_forced };
        let found = search.list(&Place::default(), std::mem::take(body));
        context.note_progress(found.is_changed());
        found.remarks.into_iter().for_each(|Remark { subject, rewrite }| context.remark(&subject, rewrite));
        *body = found.code;
    });
}

struct Search<'a> {
    program: &'a mut Program,
    /// Of the whole program, as it was before the search.
    uses: Uses,
    strict_fp: bool,
    /// Any parallel version wins, and scans have tiles that small tests can fill.
    is_forced: bool,
}

/// Where a statement stands.
#[derive(Clone)]
pub struct Place {
    scope: Scope,
    side: Side,
    in_map: bool,
    /// The iterations of the maps around it.
    threads: f64,
    /// That number is a guess, and may be far higher.
    is_guess: bool,
    /// After it.
    live: Live,
    /// It is a part of a loop that has been split as far as it can be.
    is_fissioned: bool,
    in_front: bool,
    /// It may run again, and then need what it left the time before.
    is_repeated: bool,
}

impl Default for Place {
    fn default() -> Self {
        let (scope, live) = Default::default();
        let [in_map, is_guess, is_fissioned, in_front, is_repeated] = [false; 5];
        Self { scope, side: Side::Host, in_map, threads: 1.0, is_guess, live, is_fissioned, in_front, is_repeated }
    }
}

impl Place {
    fn is_alone(&self) -> bool {
        self.threads <= 1.0 && !self.is_guess
    }

    fn inside(&self, program: &Program, stmt: &Stmt) -> Self {
        let (scope, live) = (self.scope.about(stmt.axes()), self.live.inside(program, stmt));
        let is_repeated = self.is_repeated || !matches!(stmt, Stmt::If(..));
        let inner = Self { scope, live, is_fissioned: false, is_repeated, ..self.clone() };
        let Stmt::Map(map) = stmt else { return inner };
        let is_guess = self.is_guess || map.axes.iter().any(|axis| self.scope.typical(&axis.extent()).is_none());
        Self { side: map.side, in_map: true, threads: self.threads * self.scope.count(&map.axes), is_guess, ..inner }
    }
}

/// One way to write some statements.
#[derive(Default)]
struct Version {
    code: Vec<Stmt>,
    remarks: Vec<Remark>,
}

impl Version {
    fn of(code: Vec<Stmt>) -> Self {
        Self { code, remarks: vec![] }
    }

    fn noting(mut self, subject: &Origin, rewrite: Rewrite) -> Self {
        self.remarks.insert(0, Remark { subject: subject.clone(), rewrite });
        self
    }

    fn is_changed(&self) -> bool {
        self.remarks.iter().any(|remark| !matches!(remark.rewrite, Rewrite::Sequential(_)))
    }
}

impl Search<'_> {
    fn list(&mut self, at: &Place, mut list: Vec<Stmt>) -> Version {
        let Some(first) = list.iter().position(has_long_loop) else { return Version::of(list) };
        let (mut here, mut parts) = (at.clone(), vec![]);
        here.is_repeated |= list.iter().any(|stmt| matches!(stmt, Stmt::Label(_)));
        for stmt in list.split_off(first).into_iter().rev() {
            let mut before = here.live.clone();
            before.step_back(self.program, &stmt, &at.live);
            parts.push(self.statement(&here, stmt));
            here.live = before;
        }
        let mut whole = Version::of(list);
        for part in parts.into_iter().rev() {
            whole.code.extend(part.code);
            whole.remarks.extend(part.remarks);
        }
        whole
    }

    fn statement(&mut self, at: &Place, stmt: Stmt) -> Version {
        match stmt {
            _ if !has_long_loop(&stmt) => Version::of(vec![stmt]),
            Stmt::Map(map) if !at.in_map && map.side == Side::Device => self.kernel(at, map),
            Stmt::Map(_) if at.side == Side::Host => Version::of(vec![stmt]),
            Stmt::For(_) if at.side == Side::Host && stmt.any(&is_for_the_device) => self.launching_loop(at, stmt),
            Stmt::For(repeated) if (is_long(&repeated) || at.is_alone()) && is_searchable(self.program, &repeated) => {
                self.nest(at, repeated)
            }
            _ => self.inside(at, stmt),
        }
    }

    /// Searches the bodies of a statement, and leaves the statement itself as it is.
    fn inside(&mut self, at: &Place, mut stmt: Stmt) -> Version {
        let (inner, mut remarks) = (at.inside(self.program, &stmt), vec![]);
        for body in stmt.bodies_mut() {
            let version = self.list(&inner, std::mem::take(body));
            *body = version.code;
            remarks.extend(version.remarks);
        }
        Version { code: vec![stmt], remarks }
    }

    fn kernel(&mut self, at: &Place, map: Map) -> Version {
        let is_laid_out = map.block_size.is_some();
        let stmt = Stmt::Map(map);
        if is_laid_out || at.inside(self.program, &stmt).is_guess {
            return Version::of(vec![stmt]);
        }
        let mut version = self.inside(at, stmt);
        if let (true, [Stmt::Map(map)]) = (version.is_changed(), version.code.as_slice()) {
            version.code = launches::apart(self.program, map.clone());
        }
        version
    }

    /// A loop of the host around kernels is searched as if it were one kernel.
    fn launching_loop(&mut self, at: &Place, stmt: Stmt) -> Version {
        let on_device = Place { side: Side::Device, ..at.clone() };
        let is_possible = matches!(&stmt, Stmt::For(repeated) if is_long(repeated) && size(&repeated.body) <= LARGEST_NEST)
            && Migration::is_possible(self.program, &stmt)
            && !self.is_near_floor(&on_device, from_ref(&stmt));
        let inside = Uses::of(self.program, from_ref(&stmt));
        let is_needed = |memory| match memory {
            Memory::Var(var) => at.live.has(var),
            _ => at.is_repeated || self.uses.counts(memory).0 > inside.counts(memory).0,
        };
        let moved = is_possible.then(|| Migration::of(self.program, &self.uses, stmt.clone(), &is_needed));
        let kept = self.inside(at, stmt);
        let Some(Migration { before, mut kernel, after }) = moved else { return kept };
        tidy_expressions(self.program, &mut kernel.body);
        let mut version = self.kernel(at, kernel);
        if !version.is_changed() || !self.beats(&on_device, &version, &kept) {
            return kept;
        }
        version.code = [before, version.code, after].concat();
        version
    }

    fn nest(&mut self, at: &Place, repeated: For) -> Version {
        let (origin, stmt) = (repeated.origin.clone(), Stmt::For(repeated.clone()));
        if self.is_near_floor(at, from_ref(&stmt)) {
            return Version::of(vec![stmt]);
        }
        let nest = staging::in_variables(self.program, &self.uses, at, repeated, self.strict_fp);
        let parallel = self.as_map(at, &nest);
        if !self.is_forced && parallel.as_ref().is_some_and(|(_, has_contention)| !has_contention) {
            let kept = Version::of(vec![stmt]);
            return parallel
                .map(|(version, _)| version)
                .filter(|version| self.beats(at, version, &kept))
                .unwrap_or(kept);
        }
        let kept = self.inside(at, stmt);
        let mut versions: Vec<_> = parallel.into_iter().map(|(version, _)| version).collect();
        let is_settled = |version: &Version| self.is_near_floor(at, &version.code);
        if !at.is_guess && !is_settled(&kept) && !versions.iter().any(is_settled) {
            versions.extend(self.rearranged(at, &nest));
        }
        let best = versions.into_iter().min_by(|a, b| self.time(at, &a.code).total_cmp(&self.time(at, &b.code)));
        match best.filter(|best| self.beats(at, best, &kept)) {
            Some(best) => best,
            None if self.time(at, &kept.code) < NOTABLE_MICROSECONDS || has_map(&kept.code) => kept,
            None => {
                let culprit = nest.obstacle(self.program, self.strict_fp);
                kept.noting(&origin, Rewrite::Sequential(culprit))
            }
        }
    }

    /// Also says whether its iterations update the same elements.
    fn as_map(&mut self, at: &Place, nest: &Nest) -> Option<(Version, bool)> {
        let (code, has_contention) = independent::as_map(self.program, at.side, nest, self.strict_fp)?;
        let version = self.list(&Place { live: nest.live.clone(), ..at.clone() }, code);
        let rewrite = if has_contention { Rewrite::Reduction } else { Rewrite::Parallel };
        Some((nest.around(version).noting(&nest.origin, rewrite), has_contention))
    }

    /// What the methods make of a loop whose trips depend on each other.
    fn rearranged(&mut self, at: &Place, nest: &Nest) -> Vec<Version> {
        let at = &Place { live: nest.live.clone(), ..at.clone() };
        let mut versions = vec![];
        for flat in nest.flattenings(self.program) {
            let settings = recurrence::Settings { strict_fp: self.strict_fp, is_tiny: self.is_forced };
            let found = recurrence::as_scan(self.program, at, &flat, settings)
                .or_else(|| Some((scatter::last_wins(self.program, at, &flat, self.strict_fp)?, Rewrite::LastWriter)));
            versions.extend(found.map(|(code, rewrite)| Version::of(code).noting(&nest.origin, rewrite)));
        }
        if !at.in_front {
            for repeated in fronts::skewed(self.program, at, nest, self.strict_fp) {
                let version = self.inside_last(&Place { in_front: true, ..at.clone() }, repeated);
                versions.extend(version.is_changed().then(|| version.noting(&nest.origin, Rewrite::Fronts)));
            }
        }
        if let Some(parts) =
            (!at.is_fissioned).then(|| fission::split(self.program, at.side, nest, self.strict_fp)).flatten()
        {
            let count = parts.iter().filter(|part| part.declared().is_none()).count();
            let version = self.list(&Place { is_fissioned: true, ..at.clone() }, parts);
            versions.extend(version.is_changed().then(|| version.noting(&nest.origin, Rewrite::Fissioned(count))));
        }
        versions.into_iter().map(|version| nest.around(version)).collect()
    }

    fn inside_last(&mut self, at: &Place, mut list: Vec<Stmt>) -> Version {
        let mut version = list.pop().map(|last| self.inside(at, last)).unwrap_or_default();
        version.code.splice(0..0, list);
        version
    }

    fn clock(&self, at: &Place) -> Clock<'_> {
        Clock { program: self.program, side: at.side, threads: at.threads }
    }

    fn time(&self, at: &Place, code: &[Stmt]) -> f64 {
        self.clock(at).microseconds(&at.scope, code)
    }

    fn is_near_floor(&self, at: &Place, code: &[Stmt]) -> bool {
        !self.is_forced && self.time(at, code) <= NEAR_FLOOR * self.clock(at).floor(&at.scope, code)
    }

    fn beats(&self, at: &Place, new: &Version, old: &Version) -> bool {
        self.is_forced || self.time(at, &new.code) < WORTHWHILE * self.time(at, &old.code)
    }
}

fn is_long(repeated: &For) -> bool {
    !repeated.axis.var.is_rare() && repeated.axis.extent().as_int().is_none_or(|trips| trips >= FEWEST_TRIPS)
}

fn has_long_loop(stmt: &Stmt) -> bool {
    stmt.any(&|inner| matches!(inner, Stmt::For(repeated) if is_long(repeated)))
}

fn is_for_the_device(stmt: &Stmt) -> bool {
    match stmt {
        Stmt::Map(map) => map.side == Side::Device,
        Stmt::Call(call) => call.side == Side::Device,
        _ => matches!(stmt, Stmt::Transfer(..)),
    }
}

/// Whether all that the loop does is to known memory, and all its trips run to their ends.
fn is_searchable(program: &Program, repeated: &For) -> bool {
    let is_foreign = |stmt: &Stmt| match stmt {
        Stmt::Map(map) => map.block_size.is_some(),
        Stmt::Declare(buffer) => program[*buffer].kind != crate::ir::BufferKind::Temporary,
        _ => matches!(stmt, Stmt::Raw(_) | Stmt::Call(_) | Stmt::Aim(..) | Stmt::Label(_)),
    };
    size(&repeated.body) <= LARGEST_NEST
        && !repeated.body.iter().any(escapes)
        && !any(&repeated.body, is_foreign)
        && !Effects::of(program, &repeated.body).touches(Memory::World)
}
