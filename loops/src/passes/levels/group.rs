//! Gathers the maps around a sweep that keep to its columns, as the work on one column.

use super::Settings;
use crate::analysis::{Effects, Footprint, Memory, Scope, any, axes_by_stride, offset_from, size, walk};
use crate::edit::{instance, on_one_thread, reduced_vars};
use crate::ir::{Axis, Expr, For, Map, Program, Side, Stmt, Var};
use crate::passes::accumulate::ENOUGH_THREADS;
use crate::passes::oversized::BUDGET;
use crate::schedule::guarded;
use std::collections::BTreeSet;

/// Maps on either side of the sweep that are looked at. It keeps the pass linear.
const REACH: usize = 48;
/// Points of the axes that are neither columns nor levels, such as pairs of species.
pub const MOST_SPECIES: i64 = 64;

pub struct Group {
    /// Positions in the list, in order.
    pub members: Vec<usize>,
    /// That of the sweep, which may be the first arm of a branch.
    anchor: usize,
    /// Does the work of all the members.
    pub kernel: Map,
    /// Small arrays that one thread fills for all the columns. Each column can as well fill its own.
    pub tables: BTreeSet<Memory>,
    /// The variables of loops that were maps, and so may run backwards.
    pub reversible: BTreeSet<Var>,
    /// For each statement of the kernel, the columns that it is for. A table is for all.
    ranges: Vec<Vec<Axis>>,
    effects: Effects,
    settings: Settings,
}

impl Group {
    pub fn around(
        program: &mut Program,
        scope: &Scope,
        settings: Settings,
        list: &[Stmt],
        anchor: usize,
        takes_tables: bool,
    ) -> Option<Self> {
        let sweep = match &list[anchor] {
            Stmt::If(condition, then, _) if let [Stmt::Map(sweep)] = then.as_slice() => {
                Some(sweep).filter(|_| !condition.has_load())?
            }
            Stmt::Map(sweep) => sweep,
            _ => return None,
        };
        let has_levels =
            sweep.body.iter().any(|stmt| matches!(stmt, Stmt::For(levels) if settings.is_of_levels(&levels.axis)));
        let columns = scope.count(&sweep.axes);
        let are_many = columns >= program.machine.times(ENOUGH_THREADS) || !scope.unknown_sizes(&sweep.axes).is_empty();
        let is_narrow = || scope.width(&Stmt::Map(sweep.clone())) <= columns * MOST_SPECIES as f64;
        (has_levels && !sweep.axes.is_empty() && (settings.is_forced || (are_many && is_narrow()))).then_some(())?;

        let axes = sweep.axes.iter().map(|axis| Axis { var: program.add_var_like(axis.var), ..axis.clone() }).collect();
        let (members, tables, reversible, ranges, effects) = Default::default();
        let mut group =
            Self { members, anchor, kernel: sweep.with(axes, vec![]), tables, reversible, ranges, effects, settings };
        group.add_columns(program, scope, sweep, false)?;
        group.note(program, list, anchor);
        (!group.effects.jumps).then_some(())?;
        group.grow(program, scope, list, takes_tables);
        group.widen(program);
        let bounds =
            list[anchor].exprs().into_iter().chain(group.kernel.axes.iter().flat_map(|axis| [&axis.start, &axis.end]));
        bounds.into_iter().all(|value| group.effects.is_steady(program, value)).then_some(())?;
        group.members.sort_unstable();
        Some(group)
    }

    /// Whatever lies between the members and does not join them will stand ahead of them all.
    fn grow(&mut self, program: &mut Program, scope: &Scope, list: &[Stmt], takes_tables: bool) {
        let is_work = |(_, stmt): &(usize, &Stmt)| !matches!(stmt, Stmt::Declare(_) | Stmt::Assign(..));
        let first = list
            .iter()
            .enumerate()
            .take(self.anchor)
            .rev()
            .filter(is_work)
            .take(REACH)
            .last()
            .map_or(self.anchor, |(at, _)| at);
        let mut ahead = Effects::default();
        for position in (first..self.anchor).rev() {
            let own = Effects::of_one(program, &list[position]);
            let may_join = own.conflicts(&self.effects) && !own.conflicts(&ahead);
            if may_join && self.add(program, scope, &list[position], true, takes_tables).is_some() {
                self.note(program, list, position);
            } else {
                ahead.add(&own);
            }
        }
        for (position, stmt) in list.iter().enumerate().skip(self.anchor + 1).take(REACH) {
            if Effects::of_one(program, stmt).conflicts(&self.effects) {
                let Some(()) = self.add(program, scope, stmt, false, false) else { break };
                self.note(program, list, position);
            }
        }
    }

    fn note(&mut self, program: &Program, list: &[Stmt], position: usize) {
        self.members.push(position);
        self.effects.add(&Effects::of_one(program, &list[position]));
    }

    fn add(
        &mut self,
        program: &mut Program,
        scope: &Scope,
        stmt: &Stmt,
        goes_first: bool,
        takes_tables: bool,
    ) -> Option<()> {
        let Stmt::Map(map) = stmt else { return None };
        (size(&self.kernel.body) + size(&map.body) <= BUDGET).then_some(())?;
        if map.axes.is_empty() && takes_tables {
            self.add_table(program, map)
        } else {
            self.add_columns(program, scope, map, goes_first)
        }
    }

    fn add_table(&mut self, program: &mut Program, map: &Map) -> Option<()> {
        let is_small = |memory| matches!(memory, Memory::Buffer(table) if program[table].len.as_int().is_some_and(|len| len <= MOST_SPECIES));
        let tables: Vec<_> = Footprint::of(program, map).shared_writes().collect();
        let by_columns = Effects::of(program, &self.kernel.body);
        let is_free =
            |table: &Memory| is_small(*table) && (self.tables.contains(table) || !by_columns.writes.contains(table));
        let is_long = |axis: &Axis| axis.extent().as_int().is_none_or(|trips| trips > MOST_SPECIES);
        let is_short = !any(&map.body, |stmt| matches!(stmt, Stmt::While(..)) || stmt.axes().iter().any(is_long));
        // Its inputs must be the same for every column.
        let is_input = |memory: &Memory| !self.effects.writes.contains(memory) || self.tables.contains(memory);
        let has_inputs = Effects::of(program, &map.body).reads.iter().all(is_input);
        (is_plain(program, map) && is_short && has_inputs && tables.iter().all(is_free)).then_some(())?;
        self.tables.extend(tables);
        let own = instance(program, &map.body, []);
        let code = self.in_sequence(own);
        self.ranges.splice(0..0, vec![vec![]; code.len()]);
        self.kernel.body.splice(0..0, code);
        Some(())
    }

    fn add_columns(&mut self, program: &mut Program, scope: &Scope, map: &Map, goes_first: bool) -> Option<()> {
        let effects = Effects::of(program, &map.body);
        let has_plain_bounds = map.axes.iter().all(|axis| !axis.start.has_load() && !axis.end.has_load());
        (is_plain(program, map) && has_plain_bounds && effects.writes.is_disjoint(&self.tables)).then_some(())?;
        let matched = self.matched_axes(program, map)?;
        let penalties = axes_by_stride(program, scope, &map.axes, &map.body);
        let along_columns = penalties[matched.last()?.0];
        let others = (0..map.axes.len()).filter(|at| matched.iter().all(|(own, _)| own != at));
        let (levels, species): (Vec<_>, Vec<_>) = others.partition(|at| self.settings.is_of_levels(&map.axes[*at]));
        // Threads that lay along its levels, and read side by side there, would no longer do so.
        let loses_order = levels.iter().any(|at| penalties[*at] + 1.0 < along_columns);
        (self.settings.is_forced || (levels.len() <= 1 && !loses_order)).then_some(())?;

        let (mut values, mut range) = (vec![], vec![]);
        for (column, (at, shift)) in self.kernel.axes.iter().zip(matched) {
            let [start, end] =
                [&map.axes[at].start, &map.axes[at].end].map(|bound| (bound.clone() - shift.clone()).simplified());
            values.push((map.axes[at].var, (shift + column.var).simplified()));
            range.push(Axis { var: column.var, start, end });
        }
        let loops = levels.into_iter().chain(species).map(|at| map.axes[at].clone()).collect();
        let own = instance(program, &[Stmt::Map(map.with(loops, map.body.clone()))], values);
        let (own, mut body) = (self.in_sequence(own), self.kernel.body.clone());
        let (at, count) = (if goes_first { 0 } else { body.len() }, own.len());
        body.splice(at..at, own);
        let footprint = Footprint::of_body(program, &self.kernel.axes, &body);
        let keeps_to_columns =
            |memory| self.tables.contains(&memory) || footprint.is_partitioned(memory, &self.kernel.axes);
        footprint.shared_writes().all(keeps_to_columns).then_some(())?;
        self.kernel.body = body;
        self.kernel.origin.add(&map.origin);
        self.ranges.splice(at..at, vec![range; count]);
        Some(())
    }

    /// For each axis of the columns, the position of the map's axis that walks the same dimension of an array, and by
    /// how much that is ahead of it.
    fn matched_axes(&self, program: &Program, map: &Map) -> Option<Vec<(usize, Expr)>> {
        if self.members.is_empty() {
            return Some((0..map.axes.len()).map(|at| (at, 0.into())).collect());
        }
        let (known, own) = (Footprint::of(program, &self.kernel), Footprint::of(program, map));
        let matched = |column: &Axis| {
            let mut common = known.shared_writes().chain(own.shared_writes());
            common.find_map(|memory| {
                let (dimension, 1, offset) = known.partitions(memory, column.var).into_iter().next()? else {
                    return None;
                };
                let index = own.common_index(memory, dimension)?;
                let (at, (1, rest)) =
                    map.axes.iter().enumerate().find_map(|(at, axis)| Some((at, offset_from(index, axis.var)?)))?
                else {
                    return None;
                };
                own.effects.is_steady(program, &rest).then(|| (at, (offset - rest).simplified()))
            })
        };
        let all: Vec<_> = self.kernel.axes.iter().map(matched).collect::<Option<_>>()?;
        (all.iter().map(|(at, _)| at).collect::<BTreeSet<_>>().len() == all.len()).then_some(all)
    }

    /// Gives the kernel the columns of all its members, and keeps each of those to its own.
    fn widen(&mut self, program: &Program) {
        for (at, axis) in self.kernel.axes.iter_mut().enumerate() {
            let own = || self.ranges.iter().filter_map(|range| range.get(at));
            let starts: BTreeSet<_> = own().map(|own| own.start.clone()).collect();
            let ends: BTreeSet<_> = own().map(|own| own.end.clone()).collect();
            axis.start = starts.into_iter().reduce(|a, b| a.at_most(b).simplified()).unwrap_or(axis.start.clone());
            axis.end = ends.into_iter().reduce(|a, b| a.at_least(b).simplified()).unwrap_or(axis.end.clone());
        }
        let effects = Effects::of(program, &self.kernel.body);
        for (mut stmt, range) in std::mem::take(&mut self.kernel.body).into_iter().zip(&self.ranges) {
            let is_narrower = |(own, all): &(&Axis, &Axis)| own != all;
            let limits = range.iter().zip(&self.kernel.axes).filter(is_narrower).map(|(own, _)| own.holds(own.var));
            let is_own = limits.fold(Expr::bool(true), Expr::and);
            match &mut stmt {
                // The test goes inside a loop, which can then still be fused.
                Stmt::For(For { axis, body, .. })
                    if [&axis.start, &axis.end].iter().all(|bound| {
                        effects.is_steady(program, bound) && !range.iter().any(|column| bound.uses(column.var))
                    }) =>
                {
                    *body = guarded(is_own, std::mem::take(body));
                    self.kernel.body.push(stmt);
                }
                Stmt::Declare(_) => self.kernel.body.push(stmt),
                _ => self.kernel.body.extend(guarded(is_own, vec![stmt])),
            }
        }
    }

    fn in_sequence(&mut self, list: Vec<Stmt>) -> Vec<Stmt> {
        let mut note = |stmt: &Stmt| {
            self.reversible.extend(stmt.axes().iter().filter(|_| matches!(stmt, Stmt::Map(_))).map(|axis| axis.var))
        };
        walk(&list, &mut note);
        on_one_thread(list)
    }

    /// Puts the kernel in the place of the members, and returns its position. Only the other arm of a branch still
    /// needs the `replaced` temporaries.
    pub fn replace(&self, list: &mut Vec<Stmt>, kernel: Stmt, replaced: &BTreeSet<Memory>) -> usize {
        let last = self.members.last().copied().unwrap_or(self.anchor);
        let after = list.split_off(last + 1);
        let (mut condition, mut otherwise) = (None, vec![]);
        for (position, stmt) in std::mem::take(list).into_iter().enumerate() {
            match stmt {
                Stmt::Declare(buffer) if replaced.contains(&Memory::Buffer(buffer)) => otherwise.push(stmt),
                _ if !self.members.contains(&position) => list.push(stmt),
                Stmt::If(test, _, other) => {
                    condition = Some(test);
                    otherwise.extend(other);
                }
                _ => otherwise.push(stmt),
            }
        }
        list.push(match condition {
            Some(condition) => Stmt::If(condition, vec![kernel], otherwise),
            None => kernel,
        });
        let position = list.len() - 1;
        list.extend(after);
        position
    }
}

fn is_plain(program: &Program, map: &Map) -> bool {
    let is_foreign = |stmt: &Stmt| match stmt {
        Stmt::Declare(buffer) => program[*buffer].len.as_int().is_none(),
        _ => matches!(stmt, Stmt::Raw(_) | Stmt::Aim(..) | Stmt::Label(_)),
    };
    map.side == Side::Device
        && map.block_size.is_none()
        && reduced_vars(&map.body).is_empty()
        && !any(&map.body, is_foreign)
}
