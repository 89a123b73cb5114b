//! Runs neighbouring maps over large arrays row by row, each a few rows behind the one before, so that it finds its
//! data in the cache. If they are the whole body of a loop, several of its trips follow each other in the same way.
//!
//! Threads take short rows in [`bands`], and share each long one in [`lockstep`].

mod bands;
mod lockstep;

use super::Scheduler;
use offlow_loops::analysis::{Effects, Memory, Scope, accesses, any};
use offlow_loops::edit::reduced_vars;
use offlow_loops::ir::{Axis, BufferId, Expr, Map, Origin, Role, Side, Stmt, Target, Update, Var};
use std::collections::{BTreeMap, BTreeSet};

/// Less data than this stays in the caches anyway.
const LEAST_BYTES: f64 = 8e6;
/// From this size, over all arrays, a few rows overflow one core's cache, and one row is worth a barrier.
const LONG_ROW_BYTES: f64 = 3e5;
const MOST_STAGES: usize = 16;
const MOST_TRIPS: i64 = 4;
const LONGEST_REACH: i64 = 4;

/// Which rows a statement works on.
enum Rows {
    /// One for each point of its first axis.
    Along,
    Only(Expr),
}

/// Statements that can be swept together.
pub(super) struct Sweep {
    /// One for each statement that is not a declaration.
    stages: Vec<Rows>,
    /// Two stages touch the same element only from rows that are at most this far apart.
    reach: i64,
    bytes_in_a_row: f64,
}

/// The statements of a sweep, each as a map whose first axis is its rows.
struct Stages {
    maps: Vec<Map>,
    /// The first row of any stage, and the end of the last.
    top: Expr,
    bottom: Expr,
    /// The axis of a loop around them.
    trips: Option<Axis>,
}

impl Stages {
    /// An axis over the passes through the arrays, and one over the trips that follow each other in one pass.
    fn passes(&self, pass: Var, together: Var) -> (Option<Axis>, Option<Axis>) {
        let split = |axis: &Axis| {
            let start = axis.start.clone() + Expr::from(pass) * together;
            let trips = Axis { var: axis.var, end: (start.clone() + together).at_most(axis.end.clone()), start };
            (Axis::upto(pass, axis.extent().at_least(0).ceil_div(together)), trips)
        };
        self.trips.as_ref().map(split).unzip()
    }
}

/// How many of a pass's trips come before the current one.
fn earlier(trips: Option<&Axis>) -> Expr {
    trips.map_or(0.into(), |axis| Expr::Var(axis.var) - axis.start.clone())
}

impl Scheduler<'_> {
    /// How many statements at the front of the list should be swept together.
    pub(super) fn longest_sweep(&self, list: &[Stmt], scope: &Scope) -> Option<(usize, Sweep)> {
        list.first().filter(|first| matches!(first, Stmt::Map(map) if map.axes.len() > 1))?;
        let lengths = (2..=list.len().min(MOST_STAGES)).filter(|&length| list[length - 1].declared().is_none());
        lengths.map_while(|length| Some((length, self.plan_sweep(&list[..length], None, scope)?))).last()
    }

    /// `trips` is the axis of a loop that has these statements as its body.
    pub(super) fn plan_sweep(&self, list: &[Stmt], trips: Option<&Axis>, scope: &Scope) -> Option<Sweep> {
        let is_stage = |stmt: &Stmt| match stmt {
            Stmt::Map(map) => map.side == Side::Host && reduced_vars(&map.body).is_empty(),
            Stmt::Assign(to, _) | Stmt::Update(Update { to, .. }) => matches!(to, Target::Element(_)),
            _ => matches!(stmt, Stmt::Declare(buffer) if self.program[*buffer].side == Side::Host),
        };
        let is_obstacle = |stmt: &Stmt| matches!(stmt, Stmt::Raw(_) | Stmt::Update(Update { atomic: true, .. }));
        if list.len() > MOST_STAGES || !list.iter().all(is_stage) || any(list, is_obstacle) {
            return None;
        }
        let mut effects = Effects::of(self.program, list);
        effects.writes.extend(trips.map(|axis| Memory::Var(axis.var)));
        let is_steady = |expr: &Expr| effects.is_steady(self.program, expr);
        let sizes = list.iter().filter_map(Stmt::declared).map(|buffer| &self.program[buffer].len);
        if !sizes.chain(trips.into_iter().flat_map(|axis| [&axis.start, &axis.end])).all(is_steady) {
            return None;
        }
        // For each buffer that is written, the least and the most by which a subscript exceeds its stage's row.
        let mut offsets: BTreeMap<BufferId, (i64, i64)> = BTreeMap::new();
        let (mut stages, mut touched, mut wide_stages) = (vec![], BTreeSet::new(), 0);
        for stmt in list.iter().filter(|stmt| stmt.declared().is_none()) {
            let mut private = BTreeSet::new();
            stmt.walk(&mut |inner| private.extend(inner.declared().map(Memory::Buffer)));
            let mut rows = vec![];
            for access in accesses(self.program, std::slice::from_ref(stmt)) {
                if access.is_addressed() && !private.contains(&access.memory) {
                    touched.extend(access.element.map(|element| element.buffer));
                    if effects.writes.contains(&access.memory) {
                        let element = access.element?;
                        rows.push((element.buffer, &element.indices[self.slowest_dimension(element.buffer, scope)?]));
                    }
                }
            }
            let along = stmt.axes().first().filter(|axis| rows.iter().any(|(_, index)| index.uses(axis.var)));
            let row = along.map(|axis| axis.var.into()).or_else(|| Some(rows.first()?.1.clone()))?;
            along.map_or(is_steady(&row), |axis| is_steady(&axis.start) && is_steady(&axis.end)).then_some(())?;
            for (buffer, index) in rows {
                let offset = index.distance_from(&row)?;
                let (least, most) = offsets.entry(buffer).or_insert((offset, offset));
                (*least, *most) = (offset.min(*least), offset.max(*most));
            }
            wide_stages += usize::from(along.is_some() && stmt.axes().len() > 1);
            stages.push(if along.is_some() { Rows::Along } else { Rows::Only(row) });
        }
        let (mut bytes, mut bytes_in_a_row) = (0.0, 0.0);
        for buffer in touched.into_iter().filter(|buffer| self.program[*buffer].shape.len() > 1) {
            let layout = &self.program[buffer];
            let size = scope.guess(&layout.len) * buffer.ty.bytes() as f64;
            bytes += size;
            bytes_in_a_row += size / scope.guess(&layout.shape[self.slowest_dimension(buffer, scope)?]).max(1.0);
        }
        let reach = offsets.values().map(|(least, most)| most.saturating_sub(*least)).max()?;
        let has_rows = list.iter().all(|stmt| stmt.axes().len() < 2 || scope.trips(&stmt.axes()[0]) >= 64.0);
        let pays = self.options.always_threads || (bytes >= LEAST_BYTES && has_rows);
        (pays && wide_stages > 0 && reach <= LONGEST_REACH).then_some(Sweep { stages, reach, bytes_in_a_row })
    }

    fn slowest_dimension(&self, buffer: BufferId, scope: &Scope) -> Option<usize> {
        let strides = self.program[buffer].strides.iter().map(|stride| scope.guess(stride).abs()).enumerate();
        strides.min_by(|(_, a), (_, b)| b.total_cmp(a)).map(|(dimension, _)| dimension)
    }

    /// `trips` is the axis of a loop around the list.
    pub(super) fn sweep(&mut self, list: Vec<Stmt>, sweep: &Sweep, trips: Option<Axis>, scope: &Scope) -> Vec<Stmt> {
        let scope = &scope.about(trips.as_slice());
        let (mut scheduled, stages): (Vec<_>, Vec<_>) = list.into_iter().partition(|stmt| stmt.declared().is_some());
        let condition = self.worth_threads(trips.as_slice(), &stages, scope);
        let maps: Vec<_> = stages.into_iter().zip(&sweep.stages).map(|(stmt, rows)| self.by_rows(stmt, rows)).collect();
        let bound = |of: fn(&Axis) -> Expr, join: fn(Expr, Expr) -> Expr| {
            let bounds: BTreeSet<_> = maps.iter().map(|stage| of(&stage.axes[0])).collect();
            bounds.into_iter().reduce(|a, b| join(a, b).simplified()).unwrap_or(0.into())
        };
        let (top, bottom) =
            (bound(|axis| axis.start.clone(), Expr::at_most), bound(|axis| axis.end.clone(), Expr::at_least));
        let has_planes = maps.iter().any(|stage| stage.axes.len() > 2);
        let stages = Stages { maps, top, bottom, trips };
        let team = if has_planes && (self.options.always_threads || sweep.bytes_in_a_row >= LONG_ROW_BYTES) {
            self.in_lockstep(stages, sweep, scope)
        } else {
            self.in_bands(stages, sweep, scope)
        };
        scheduled.push(self.for_each_thread(Role::Team(condition), team, Origin::default()));
        scheduled
    }

    /// The statement as a map whose first axis is its rows.
    fn by_rows(&mut self, stmt: Stmt, rows: &Rows) -> Map {
        let mut map = match stmt {
            Stmt::Map(map) => map,
            _ => Map::new(vec![], vec![stmt], Side::Host, Origin::default()),
        };
        if let Rows::Only(row) = rows {
            let var = self.program.add_index("row");
            map.axes.insert(0, Axis { var, start: row.clone(), end: (row.clone() + 1).simplified() });
        }
        map
    }
}
