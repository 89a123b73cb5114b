//! How host maps use threads and vector units.
//!
//! It needs an optimised program, whose maps have their longest stride first, and no axis along which sums must keep
//! their order. Afterwards a map either has a [`Role`], or has one axis whose iterations may run in the lanes of a vector. All
//! other maps have become loops, and an update is `atomic` only if another thread may make it too.

mod lanes;
mod order;
mod sweeps;
mod team;
mod unroll;
mod vectors;
mod work;

use crate::HostOptions;
use offlow_loops::analysis::{Scope, any};
use offlow_loops::edit::{nest_of_loops, walk_mut};
use offlow_loops::ir::{Axis, Expr, Map, Origin, Program, Side, Stmt, Var};
use offlow_loops::reduction::{accumulate, accumulated};
use std::collections::HashMap;

pub use vectors::reductions;

#[derive(Clone)]
pub enum Role {
    /// Each thread runs the body once, or only one thread if the condition fails.
    Team(Expr),
    /// The threads of the team divide the iterations among them, the same way each time.
    Shared {
        /// They take turns in short runs, because iterations differ in cost.
        interleaved: bool,
        vectorised: bool,
        /// No thread goes on until all have finished.
        waits: bool,
    },
    /// Each thread of the team runs the body once, in order.
    InTurn,
}

/// By the variable of a map's first axis.
pub type Roles = HashMap<Var, Role>;

pub fn schedule(program: &mut Program, options: &HostOptions) -> Roles {
    let body = std::mem::take(&mut program.body);
    let mut scheduler = Scheduler { program, options, roles: Roles::new() };
    let mut body = scheduler.main_thread(body, &Scope::default());
    order::keep_order(scheduler.program, &mut body);
    scheduler.program.body = body;
    scheduler.roles
}

struct Scheduler<'a> {
    program: &'a mut Program,
    options: &'a HostOptions,
    roles: Roles,
}

impl Scheduler<'_> {
    fn main_thread(&mut self, list: Vec<Stmt>, scope: &Scope) -> Vec<Stmt> {
        let mut scheduled = vec![];
        let mut pending = list.into_iter();
        loop {
            if let Some((length, sweep)) = self.longest_sweep(pending.as_slice(), scope) {
                scheduled.extend(self.sweep(pending.by_ref().take(length).collect(), &sweep, None, scope));
                continue;
            }
            let Some(stmt) = pending.next() else { break };
            match stmt {
                Stmt::For(repeated)
                    if let Some(sweep) = self.plan_sweep(&repeated.body, Some(&repeated.axis), scope) =>
                {
                    scheduled.extend(self.sweep_trips(repeated, &sweep, scope));
                }
                Stmt::Map(mut map) if map.side == Side::Host => {
                    scheduled.extend(self.read_bounds(&mut map));
                    scheduled.extend(self.outermost(map, scope));
                }
                Stmt::Scan(scan) if scan.side == Side::Host => scheduled.extend(self.scan(scan, scope)),
                mut stmt => {
                    let inner = scope.within(self.program, &stmt);
                    for body in stmt.bodies_mut() {
                        *body = self.main_thread(std::mem::take(body), &inner);
                    }
                    clear_atomic(&mut stmt);
                    scheduled.push(stmt);
                }
            }
        }
        scheduled
    }

    fn outermost(&mut self, mut map: Map, scope: &Scope) -> Vec<Stmt> {
        if map.axes.is_empty() || self.is_better_divided_inside(&map, scope) {
            let body = self.main_thread(map.body, &scope.about(&map.axes));
            return nest_of_loops(map.axes, body, &map.origin);
        }
        self.straighten(&mut map.body);
        let condition = self.worth_threads(&map.axes, &map.body, scope);
        // An exception cannot leave a thread.
        let throws = any(&map.body, |stmt| matches!(stmt, Stmt::Raw(raw) if raw.code.contains("throw")));
        if condition.as_int() != Some(0) && !throws {
            let totals = accumulated(self.program, &map.axes, &map.body, &[]);
            if totals.is_empty() {
                return vec![self.team(map, condition, scope)];
            }
            let with_totals = accumulate(self.program, Stmt::Map(map), totals);
            return self.main_thread(with_totals, scope);
        }
        let mut scheduled = self.one_thread(map, scope);
        walk_mut(&mut scheduled, &mut clear_atomic);
        scheduled
    }

    /// Statements that read the bounds that are in memory, which the map may write. It then uses their variables.
    fn read_bounds(&mut self, map: &mut Map) -> Vec<Stmt> {
        let bounds = map.axes.iter_mut().flat_map(|axis| [("first", &mut axis.start), ("end", &mut axis.end)]);
        let read = |(name, bound): (&str, &mut Expr)| {
            let var = self.program.add_index(name);
            Stmt::set(var, std::mem::replace(bound, var.into()))
        };
        bounds.filter(|(_, bound)| bound.has_load()).map(read).collect()
    }

    /// A map with this role, and one iteration for each thread.
    fn for_each_thread(&mut self, role: Role, body: Vec<Stmt>, origin: Origin) -> Stmt {
        let var = self.program.add_index("thread");
        self.roles.insert(var, role);
        host_map(vec![Axis { var, start: 0.into(), end: 1.into() }], body, origin)
    }

    /// An axis over runs of `size` iterations, and the given axis narrowed to one run.
    fn tiled(&mut self, axis: &Axis, size: i64) -> (Axis, Axis) {
        let var = self.program.add_index(format!("{}_tile", self.program.var_name(axis.var)));
        let start = (axis.start.clone() + Expr::index(size) * var).simplified();
        let is_even = axis.extent().as_int().is_some_and(|extent| extent % size == 0);
        let end = if is_even { start.clone() + size } else { (start.clone() + size).at_most(axis.end.clone()) };
        let tiles = Axis { var, start: 0.into(), end: ((axis.extent() + (size - 1)) / size).simplified() };
        (tiles, Axis { var: axis.var, start, end: end.simplified() })
    }
}

fn host_map(axes: Vec<Axis>, body: Vec<Stmt>, origin: Origin) -> Stmt {
    Stmt::Map(Map { axes, body, side: Side::Host, origin, block_size: None })
}

fn clear_atomic(stmt: &mut Stmt) {
    if let Stmt::Update(update) = stmt {
        update.atomic = false;
    }
}
