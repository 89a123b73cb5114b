//! Runs a map's iterations side by side, where the loops inside them cannot run in vectors themselves.
//!
//! The map's last axis is cut into runs. The loops that every iteration goes through alike move outwards, and the code
//! between them becomes loops over a run. What an iteration keeps from one of these to the next becomes an array.

use super::Scheduler;
use super::vectors::{is_leaf, is_short};
use offlow_loops::analysis::{
    Cost, Effects, Memory, Scope, accesses, any, axes_by_stride, escapes, incoming_variables, walk,
};
use offlow_loops::edit::{edit_elements, nest_of_loops, reduced_vars};
use offlow_loops::ir::{Buffer, BufferId, Element, Expr, Map, Origin, Side, Stmt, Target, Update, Var};
use offlow_loops::schedule::{split, stage_in_elements};
use std::collections::{BTreeMap, BTreeSet};

/// Runs are this short where neighbouring iterations are far apart in memory: enough to hide the latency of a chain.
const NARROWEST: i64 = 8;
const WIDEST: i64 = 512;
/// What the iterations of a run keep should stay in the nearest cache.
const KEPT_BYTES: i64 = 16 << 10;

/// What differs from one iteration to the next.
struct Variation {
    effects: Effects,
    /// Variables that one statement alone gives a value.
    single: BTreeSet<Var>,
}

impl Scheduler<'_> {
    /// The length of a run, if running the last axis in lanes is possible and should pay.
    pub(super) fn lane_plan(&self, map: &Map, scope: &Scope) -> Option<i64> {
        let axis = map.axes.last().filter(|axis| !is_short(axis))?;
        let is_obstacle = |stmt: &Stmt| match stmt {
            Stmt::Declare(buffer) => self.program[*buffer].len.as_int().is_none(),
            _ => matches!(stmt, Stmt::Raw(_) | Stmt::Aim(..) | Stmt::Label(_) | Stmt::While(..)),
        };
        if is_leaf(&map.body) || any(&map.body, is_obstacle) || !reduced_vars(&map.body).is_empty() {
            return None;
        }
        let (inner, body, around) = self.busiest_loop(&map.body, &scope.about(&map.axes))?;
        let mut variation = self.variation(map);
        let mut is_reached = false;
        self.spread(map.body.clone(), &mut variation, &mut |part| {
            is_reached |=
                !any(&part, |stmt| stmt.axes().contains(&inner.axes()[0])) && any(body, |stmt| part.contains(stmt));
            part
        });
        let costs = axes_by_stride(self.program, &around, &[inner.axes(), std::slice::from_ref(axis)].concat(), body);
        let (own, others) = costs.split_last().filter(|_| is_reached)?;
        let best = others.iter().copied().fold(f64::INFINITY, f64::min);
        let waits = matches!(inner, Stmt::For(_)) && self.is_chain(body);
        if *own + 1.0 < best || (waits && *own < best + 0.5) {
            let mut kept = 16;
            walk(&map.body, &mut |stmt| match stmt {
                Stmt::Declare(buffer) => {
                    kept += self.program[*buffer].len.as_int().unwrap_or(0) * buffer.ty.bytes() as i64
                }
                _ => kept += i64::from(matches!(stmt, Stmt::Assign(..))),
            });
            let for_threads = if map.axes.len() == 1 { scope.trips(axis) as i64 / 16 } else { WIDEST };
            Some(((KEPT_BYTES / kept).min(for_threads) / NARROWEST * NARROWEST).clamp(2 * NARROWEST, WIDEST))
        } else {
            waits.then_some(NARROWEST)
        }
    }

    /// The costliest innermost loop, with its body and the scope around it.
    fn busiest_loop<'s>(&self, list: &'s [Stmt], scope: &Scope) -> Option<(&'s Stmt, &'s [Stmt], Scope)> {
        let cost = |stmt: &&Stmt| Cost::of(self.program, scope, std::slice::from_ref(*stmt)).total() as u64;
        let stmt = list.iter().filter(|stmt| !is_leaf(std::slice::from_ref(*stmt))).max_by_key(cost)?;
        let inner = scope.about(stmt.axes());
        let deeper = stmt.bodies().into_iter().find_map(|body| self.busiest_loop(body, &inner));
        deeper.or_else(|| {
            Some((stmt, stmt.bodies().first()?.as_slice(), scope.clone())).filter(|_| !stmt.axes().is_empty())
        })
    }

    /// Whether a trip of a loop with this body may wait for the one before it.
    fn is_chain(&self, body: &[Stmt]) -> bool {
        let (mut written, mut read_first) = (BTreeSet::new(), BTreeSet::new());
        for access in accesses(self.program, body) {
            if access.reads() && (access.is_addressed() || !written.contains(&access.memory)) {
                read_first.insert(access.memory);
            }
            if access.writes() {
                written.insert(access.memory);
            }
        }
        !written.is_disjoint(&read_first)
    }

    fn variation(&self, map: &Map) -> Variation {
        let mut effects = Effects::of(self.program, &map.body);
        effects.writes.extend(map.axes.last().map(|axis| Memory::Var(axis.var)));
        let mut counts: BTreeMap<Var, usize> = BTreeMap::new();
        for access in accesses(self.program, &map.body) {
            if let Memory::Var(var) = access.memory {
                // A read that comes first counts too: the value is then carried from an earlier trip.
                let count = counts.entry(var).or_default();
                *count += usize::from(access.writes() || *count == 0);
            }
        }
        Variation { effects, single: counts.into_iter().filter(|(_, count)| *count == 1).map(|(var, _)| var).collect() }
    }

    /// Replaces the last axis by one over its runs.
    pub(super) fn in_lanes(&mut self, map: &mut Map, width: i64) {
        let mut variation = self.variation(map);
        let Some(axis) = map.axes.last_mut() else { return };
        let runs = split(self.program, axis, width);
        let run = runs.points();
        *axis = runs.tiles;
        let lane = (Expr::Var(run.var) - run.start.clone()).simplified();
        let mut parts = vec![];
        let outline = self.spread(std::mem::take(&mut map.body), &mut variation, &mut |part| {
            parts.push(part);
            vec![Stmt::Break]
        });
        let mut widened = BTreeSet::new();
        walk(&outline, &mut |stmt| widened.extend(if let Stmt::Declare(buffer) = stmt { Some(*buffer) } else { None }));
        for &id in &widened {
            let buffer = &mut self.program[id];
            buffer
                .strides
                .iter_mut()
                .chain([&mut buffer.len])
                .for_each(|size| *size = Expr::product([size.clone(), width.into()]));
            buffer.shape.push(width.into());
            buffer.strides.push(1.into());
        }
        let kept: BTreeMap<Var, BufferId> = (self.kept_variables(&parts).into_iter())
            .map(|var| {
                let buffer = Buffer::temporary(self.program.var_name(var).clone(), vec![width.into()], Side::Host);
                (var, self.program.add_buffer(var.ty, buffer))
            })
            .collect();
        let element = |var: Var| kept.get(&var).map(|&buffer| Element { buffer, indices: vec![lane.clone()] });
        let mut loops = vec![];
        for mut part in parts {
            edit_elements(&mut part, &mut |element| {
                element.indices.extend(widened.contains(&element.buffer).then(|| lane.clone()))
            });
            stage_in_elements(&mut part, &element);
            let part = self.vectorised(part, &Scope::default());
            loops.push(self.innermost(run.clone(), part, Origin::default()));
        }
        map.body = kept.values().map(|buffer| Stmt::Declare(*buffer)).collect();
        map.body.extend(filled(outline, &mut loops.into_iter()));
    }

    /// The statements that all iterations run alike, with what `between` makes of each part of the others.
    fn spread(
        &self,
        list: Vec<Stmt>,
        variation: &mut Variation,
        between: &mut dyn FnMut(Vec<Stmt>) -> Vec<Stmt>,
    ) -> Vec<Stmt> {
        let (mut outline, mut pending) = (vec![], vec![]);
        for mut stmt in list {
            let is_alike = stmt.exprs().into_iter().all(|expr| variation.effects.keeps(self.program, expr));
            let jumps = stmt.bodies().into_iter().flatten().any(escapes);
            match &stmt {
                Stmt::Declare(_) => outline.push(stmt),
                Stmt::Assign(Target::Var(var), _) if is_alike && variation.single.contains(var) => {
                    variation.effects.writes.remove(&Memory::Var(*var));
                    outline.push(stmt);
                }
                _ if is_alike && !jumps && !is_leaf(std::slice::from_ref(&stmt)) => {
                    if !pending.is_empty() {
                        outline.extend(between(std::mem::take(&mut pending)));
                    }
                    stmt.axes().iter().for_each(|axis| _ = variation.effects.writes.remove(&Memory::Var(axis.var)));
                    stmt.bodies_mut()
                        .into_iter()
                        .for_each(|body| *body = self.spread(std::mem::take(body), variation, between));
                    match stmt {
                        Stmt::Map(map) => outline.extend(nest_of_loops(map.axes, map.body, &map.origin)),
                        _ => outline.push(stmt),
                    }
                }
                _ => pending.push(stmt),
            }
        }
        if !pending.is_empty() {
            outline.extend(between(pending));
        }
        outline
    }

    /// The variables that these parts give values to, bar those that live within one.
    fn kept_variables(&self, parts: &[Vec<Stmt>]) -> BTreeSet<Var> {
        let (mut written, mut incoming) = (BTreeSet::new(), BTreeSet::new());
        for part in parts {
            incoming.extend(incoming_variables(self.program, part));
            walk(part, &mut |stmt| {
                if let Stmt::Assign(Target::Var(var), _) | Stmt::Update(Update { to: Target::Var(var), .. }) = stmt {
                    written.insert(*var);
                }
            });
        }
        &written & &incoming
    }
}

/// The outline, with the next of `loops` in place of each `Break` that marks one.
fn filled(outline: Vec<Stmt>, loops: &mut dyn Iterator<Item = Vec<Stmt>>) -> Vec<Stmt> {
    let mut list = vec![];
    for mut stmt in outline {
        if stmt == Stmt::Break {
            list.extend(loops.next().unwrap_or_default());
        } else {
            stmt.bodies_mut().into_iter().for_each(|body| *body = filled(std::mem::take(body), loops));
            list.push(stmt);
        }
    }
    list
}
