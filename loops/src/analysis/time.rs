//! How long statements take from start to end, where [`Cost`] says how much work they are.
//!
//! It is right to within a small factor, which tells a chain of a million steps from one of a thousand.

use super::{Cost, Scope};
use crate::ir::{Program, Side, Stmt};
use std::slice::from_ref;

/// Of one simple operation on one core.
const HOST_MICROSECONDS: f64 = 1e-4;
/// Fewer than most hosts have, since they share the way to memory.
const HOST_CORES: f64 = 8.0;
/// Of waking a team of the host's threads and waiting for it.
const FORK_MICROSECONDS: f64 = 3.0;
/// Of a copy between pageable memory and the device, with the wait for it.
const TRANSFER_MICROSECONDS: f64 = 10.0;
const TRANSFER_BYTES_PER_MICROSECOND: f64 = 20e3;
/// No block has more threads, so a wider map waits at a barrier of the grid.
const WIDEST_BLOCK: f64 = 1024.0;
/// An atomic update, against a plain one.
const ATOMIC_WEIGHT: f64 = 2.0;

pub fn transfer_microseconds(bytes: f64) -> f64 {
    TRANSFER_MICROSECONDS + bytes / TRANSFER_BYTES_PER_MICROSECOND
}

#[derive(Clone, Copy)]
pub struct Clock<'a> {
    pub program: &'a Program,
    pub side: Side,
    /// How many threads run the statements at once.
    pub threads: f64,
}

impl Clock<'_> {
    pub fn microseconds(self, scope: &Scope, body: &[Stmt]) -> f64 {
        let parts = body.chunk_by(|a, b| a.bodies().is_empty() && b.bodies().is_empty());
        parts.map(|part| self.part(scope, part)).sum()
    }

    /// What they would take if nothing ever waited.
    pub fn floor(self, scope: &Scope, body: &[Stmt]) -> f64 {
        let operation = match self.side {
            Side::Host => HOST_MICROSECONDS / HOST_CORES,
            Side::Device => 1.0 / self.program.machine.microsecond(),
        };
        Cost::of(self.program, scope, body).total() * self.threads * operation
    }

    fn part(self, scope: &Scope, part: &[Stmt]) -> f64 {
        let inner = |stmt: &Stmt, clock: Self| {
            let scope = scope.about(stmt.axes());
            stmt.bodies().into_iter().map(|body| clock.microseconds(&scope, body)).fold(0.0, f64::max)
        };
        match &part[0] {
            stmt @ Stmt::Map(map) => {
                let count = scope.count(&map.axes);
                let shared = inner(stmt, Self { threads: self.threads * count, ..self });
                match self.side {
                    Side::Host if self.threads > 1.0 => shared,
                    Side::Host => (FORK_MICROSECONDS + shared).min(HOST_CORES * self.floor(scope, from_ref(stmt))),
                    Side::Device if self.threads <= 1.0 && count > WIDEST_BLOCK => {
                        self.program.machine.grid_barrier_microseconds + shared
                    }
                    Side::Device => self.program.machine.block_barrier_microseconds + shared,
                }
            }
            stmt @ Stmt::For(repeated) => scope.trips(&repeated.axis) * (self.operation() + inner(stmt, self)),
            stmt @ Stmt::While(..) => Scope::UNKNOWN_TRIPS * inner(stmt, self),
            stmt @ Stmt::If(..) => Cost::ACCESS * self.operation() + inner(stmt, self),
            _ => {
                let atomics = part.iter().filter(|stmt| matches!(stmt, Stmt::Update(update) if update.atomic)).count();
                let cost = Cost::of(self.program, scope, part).total() + atomics as f64 * ATOMIC_WEIGHT * Cost::ACCESS;
                cost * self.operation()
            }
        }
    }

    fn operation(self) -> f64 {
        let machine = &self.program.machine;
        match self.side {
            Side::Host => HOST_MICROSECONDS * (self.threads / HOST_CORES).max(1.0),
            Side::Device => machine.thread_microseconds.max(self.threads / machine.microsecond()),
        }
    }
}
