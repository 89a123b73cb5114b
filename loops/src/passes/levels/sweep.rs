//! Makes one loop of a column's loops over levels. Each runs as many trips behind the others as its dependences ask.

use super::Settings;
use super::reach::Reach;
use crate::analysis::{Effects, Footprint, Memory, escapes, incoming_variables, size};
use crate::ir::{Axis, Expr, For, Origin, Program, Stmt, Var};
use crate::schedule::{guarded, trip};
use std::collections::BTreeSet;
use std::slice::from_ref;

/// Loops that are further apart than this would need windows as wide.
const MOST_LAG: i64 = 4;

pub fn fuse(program: &mut Program, settings: Settings, body: Vec<Stmt>, reversible: &BTreeSet<Var>) -> Vec<Stmt> {
    let (mut code, mut sweep) = (vec![], Sweep::default());
    for stmt in body {
        let effects = Effects::of_one(program, &stmt);
        let may_go_up = !effects.conflicts(&Effects::of(program, &sweep.after));
        match stmt {
            Stmt::For(levels) if settings.is_of_levels(&levels.axis) && is_regular(program, &effects, &levels) => {
                let backwards = reversible.contains(&levels.axis.var).then(|| reversed(program, &levels));
                let mut ways = [Some(levels.clone()), backwards].into_iter().flatten().filter(|_| may_go_up);
                let joined = ways.find_map(|way| sweep.lags_of(program, &way).map(|lags| (way, lags))).or_else(|| {
                    let turned = sweep.turned(program, reversible).filter(|_| may_go_up)?;
                    let lags = turned.lags_of(program, &levels)?;
                    sweep.stages = turned.stages;
                    Some((levels.clone(), lags))
                });
                let (levels, lags) = joined.unwrap_or_else(|| {
                    code.extend(std::mem::take(&mut sweep).into_code(program));
                    (levels, vec![])
                });
                sweep.effects.add(&effects);
                sweep.stages.push(Stage { levels, lags });
            }
            _ if may_go_up && !effects.conflicts(&sweep.effects) => code.push(stmt),
            _ => sweep.after.push(stmt),
        }
    }
    [code, sweep.into_code(program)].concat()
}

#[derive(Default)]
struct Sweep {
    stages: Vec<Stage>,
    effects: Effects,
    /// What came after a stage, and must follow the whole loop.
    after: Vec<Stmt>,
}

struct Stage {
    levels: For,
    /// For each earlier stage that it depends on, the fewest trips that it must stay behind.
    lags: Vec<Option<i64>>,
}

fn is_regular(program: &Program, effects: &Effects, For { axis, body, .. }: &For) -> bool {
    effects.is_steady(program, &axis.start) && effects.is_steady(program, &axis.end) && !body.iter().any(escapes)
}

fn reversed(program: &mut Program, For { axis, body, origin, .. }: &For) -> For {
    let mirrored = axis.start.clone() + axis.end.clone() - 1 - axis.var;
    For::new(axis.clone(), trip(program, body, axis.var, mirrored), origin.clone())
}

impl Sweep {
    /// `None` if the loop cannot run along with the stages.
    fn lags_of(&self, program: &Program, later: &For) -> Option<Vec<Option<i64>>> {
        [&later.axis.start, &later.axis.end].iter().all(|bound| self.effects.keeps(program, bound)).then_some(())?;
        let second = Footprint::of_body(program, from_ref(&later.axis), &later.body);
        let lag_behind = |Stage { levels: earlier, .. }: &Stage| {
            let first = Footprint::of_body(program, from_ref(&earlier.axis), &earlier.body);
            [&earlier.axis.start, &earlier.axis.end]
                .iter()
                .all(|bound| second.effects.keeps(program, bound))
                .then_some(())?;
            let is_written =
                |memory: &&Memory| first.effects.writes.contains(memory) || second.effects.writes.contains(memory);
            let mut lag = None;
            for &memory in
                second.accesses.keys().filter(|memory| first.accesses.contains_key(memory)).filter(is_written)
            {
                if let Memory::Var(var) = memory {
                    // A variable that each only uses within a trip ties them in nothing but its last value.
                    let is_local = |levels: &For| !incoming_variables(program, &levels.body).contains(&var);
                    let ends_last = earlier.axis == Axis { var: earlier.axis.var, ..later.axis.clone() }
                        && later.body.iter().any(|stmt| stmt.assigned() == [var]);
                    (is_local(earlier) && is_local(later) && ends_last).then_some(())?;
                    lag = lag.max(Some(0));
                    continue;
                }
                let (own, other) = (
                    Reach::of(program, &second, later.axis.var, memory)?,
                    Reach::of(program, &first, earlier.axis.var, memory)?,
                );
                ((own.dimension, own.direction) == (other.dimension, other.direction)).then_some(())?;
                lag = lag.max(Some(own.most.distance_from(&other.least).filter(|lag| lag.abs() <= MOST_LAG)?));
            }
            Some(lag)
        };
        self.stages.iter().map(lag_behind).collect()
    }

    /// The same stages in the other direction, if they were all maps.
    fn turned(&self, program: &mut Program, reversible: &BTreeSet<Var>) -> Option<Self> {
        let mut turned = Self::default();
        for Stage { levels, .. } in &self.stages {
            let levels = reversible.contains(&levels.axis.var).then(|| reversed(program, levels))?;
            let lags = turned.lags_of(program, &levels)?;
            turned.stages.push(Stage { levels, lags });
        }
        Some(Self { effects: self.effects.clone(), ..turned })
    }

    /// By how many trips each stage is held back. Those before the largest run as late as they can and the rest as
    /// early, so that values wait the least.
    fn delays(&self) -> Vec<i64> {
        let (stages, mut delays) = (&self.stages, vec![0; self.stages.len()]);
        let main = (0..stages.len()).max_by_key(|at| size(&stages[*at].levels.body)).unwrap_or(0);
        for at in (0..main).rev() {
            delays[at] =
                (at + 1..=main).filter_map(|later| Some(delays[later] - stages[later].lags[at]?)).min().unwrap_or(0);
        }
        for at in main + 1..stages.len() {
            delays[at] =
                stages[at].lags.iter().zip(&delays).filter_map(|(lag, delay)| Some(delay + (*lag)?)).max().unwrap_or(0);
        }
        delays
    }

    fn into_code(self, program: &mut Program) -> Vec<Stmt> {
        let (var, mut origin) = (program.add_index("level"), Origin::default());
        let times = |(stage, delay): (&Stage, &i64)| {
            let [start, end] =
                [&stage.levels.axis.start, &stage.levels.axis.end].map(|bound| (bound.clone() + *delay).simplified());
            Axis { var, start, end }
        };
        let delays = self.delays();
        let own: Vec<_> = self.stages.iter().zip(&delays).map(times).collect();
        let wider = |a: Axis, b: Axis| Axis {
            var,
            start: a.start.at_most(b.start).simplified(),
            end: a.end.at_least(b.end).simplified(),
        };
        let Some(all) = own.iter().cloned().reduce(wider) else { return self.after };
        let mut body = vec![];
        for ((Stage { levels, .. }, delay), own) in self.stages.iter().zip(delays).zip(own) {
            let runs = own.limits_within(&all).into_iter().fold(Expr::bool(true), Expr::and);
            body.extend(guarded(runs, trip(program, &levels.body, levels.axis.var, Expr::from(var) - delay)));
            origin.add(&levels.origin);
        }
        [vec![Stmt::For(For::new(all, body, origin))], self.after].concat()
    }
}
