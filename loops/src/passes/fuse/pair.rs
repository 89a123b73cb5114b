//! Whether fusing two maps is right, and whether it pays.

use super::summary::Summary;
use super::{Depth, MOST_SIZE};
use crate::analysis::{Cost, Memory, Mode, has_map};
use crate::edit::Site;
use crate::ir::{Axis, BufferKind, Expr, Map, Program, Side};
use crate::reduction::kept_and_reduced;

/// The partial sums of this many columns, in double precision, fit in the 64 kB of a block that gathers them.
const MOST_COLUMNS: i64 = 7900;

pub struct Pair<'a> {
    program: &'a Program,
    site: &'a Site,
    /// The earlier one first.
    maps: [&'a Map; 2],
    summaries: [&'a Summary; 2],
}

impl<'a> Pair<'a> {
    pub fn new(program: &'a Program, site: &'a Site, maps: [&'a Map; 2], summaries: [&'a Summary; 2]) -> Self {
        Self { program, site, maps, summaries }
    }

    /// How many leading axes the maps should share, if any.
    pub fn shared_axes(&self, depth: Depth) -> Option<usize> {
        let ([a, b], [first, second]) = (self.maps, self.summaries);
        let alike = a.axes.iter().zip(&b.axes).take_while(|(x, y)| x.extent() == y.extent()).count();
        let rank = a.axes.len().max(b.axes.len());
        let has_shape = alike == rank || (depth == Depth::Rows && alike > 0);
        // Each search for an extremum gets a layout of its own.
        let both_search = first.has_custom_update && second.has_custom_update;
        let are_compatible = a.side == b.side && a.block_size == b.block_size && !both_search;
        if !has_shape || !are_compatible || first.size + second.size > MOST_SIZE || !self.have_fixed_bounds() {
            return None;
        }

        let common = first.common(second);
        let dependences: Vec<_> = common.iter().copied().filter(|memory| self.is_dependence(*memory)).collect();
        let keeps_to_its_trip =
            |(x, y): &(&Axis, &Axis)| dependences.iter().all(|memory| self.meet_in_step(*memory, x, y));
        let shared = a.axes.iter().zip(&b.axes).take(alike).take_while(keeps_to_its_trip).count();
        let is_array = |memory: &Memory| matches!(memory, Memory::Buffer(id) if !self.program[*id].shape.is_empty());
        let shares_array = common.iter().any(is_array);
        let pays = match depth {
            Depth::Results => shared == rank && common.iter().any(|memory| self.may_spare_store(*memory)),
            _ if shared == rank => !dependences.is_empty() || shares_array || self.site.in_map || self.are_small(),
            Depth::Rows => shared > 0 && shares_array && self.pays_by_rows(shared),
            Depth::Whole => false,
        };
        pays.then_some(shared)
    }

    fn have_fixed_bounds(&self) -> bool {
        let mut bounds = self.maps.iter().flat_map(|map| &map.axes).flat_map(|axis| [&axis.start, &axis.end]);
        bounds.all(|bound| !bound.has_load() && self.summaries.iter().all(|own| own.effects.keeps(self.program, bound)))
    }

    /// Two maps that only reduce into one variable, in one way, may do so in any order.
    fn is_dependence(&self, memory: Memory) -> bool {
        let [first, second] = self.summaries.map(|summary| summary.patterns[&memory].mode);
        let is_reduction = matches!((memory, first), (Memory::Var(_), Some(Mode::Update(Some(_))))) && first == second;
        !is_reduction && self.summaries.iter().any(|summary| summary.effects.writes.contains(&memory))
    }

    /// Whether the two axes walk over the same elements, trip for trip, and no two trips share one.
    fn meet_in_step(&self, memory: Memory, x: &Axis, y: &Axis) -> bool {
        let theirs = self.summaries[1].partitions(self.program, memory, y.var);
        self.summaries[0].partitions(self.program, memory, x.var).into_iter().any(|(dimension, scale, offset)| {
            let in_step = (offset + (x.start.clone() - y.start.clone()) * scale).simplified();
            theirs.contains(&(dimension, scale, in_step))
        })
    }

    fn may_spare_store(&self, memory: Memory) -> bool {
        let is_temporary = matches!(memory, Memory::Buffer(id) if self.program[id].kind == BufferKind::Temporary);
        let [first, second] = self.summaries.map(|summary| summary.effects.writes.contains(&memory));
        first && (is_temporary || second)
    }

    /// Whether each takes much less time than its launch.
    fn are_small(&self) -> bool {
        let scope = &self.site.scope;
        let work =
            |map: &&Map| scope.count(&map.axes) * Cost::of(self.program, &scope.about(&map.axes), &map.body).total();
        self.maps.iter().all(|map| work(map) < self.program.machine.launch() / 2.0)
    }

    fn pays_by_rows(&self, shared: usize) -> bool {
        let works_by_rows = |map: &&Map| {
            has_map(&map.body)
                || kept_and_reduced(self.program, map).is_some_and(|(kept, _)| kept == map.axes[..shared])
        };
        let has_enough_rows = self.site.scope.count(&self.maps[0].axes[..shared]) >= self.program.machine.times(2);
        // Rows with several unknown extents are too large to stay near a block, and there may be only a few of them.
        let is_open_ended =
            |map: &&Map| map.side == Side::Device && self.site.scope.unknown_sizes(&map.axes[shared..]).len() > 1;
        self.maps.iter().any(works_by_rows)
            && !self.maps.iter().any(is_open_ended)
            && (has_enough_rows || self.are_small())
            && self.maps.iter().all(|map| self.suits_rows(map, shared))
    }

    /// A reduction down the columns costs an atomic update for each element once it runs row by row, unless its result
    /// fits in a block's shared memory.
    fn suits_rows(&self, map: &Map, shared: usize) -> bool {
        let Some((kept, reduced)) = kept_and_reduced(self.program, map) else { return true };
        let columns = Expr::product(kept.iter().map(Axis::extent)).as_int();
        !reduced.iter().any(|axis| map.axes[..shared].contains(axis))
            || kept.is_empty()
            || (map.side == Side::Device && columns.is_some_and(|columns| columns <= MOST_COLUMNS))
    }
}
