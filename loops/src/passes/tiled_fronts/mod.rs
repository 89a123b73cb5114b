//! Runs a loop of fronts as fronts of tiles. A block takes a tile through its own fronts, in shared memory.
//!
//! ```text
//! for front                                      for wave
//!     map i                                          a block for each tile on the wave
//!         A[i, front - i] = ...            =>            for front in the tile
//!                                                            map i in the tile: A[i, front - i] = ...
//! ```
//!
//! Needs a host loop around one device map of straight code, and a [`band`] of coordinates along none of which a
//! dependence leads backwards. A barrier across the grid then serves a whole tile's width of fronts.

mod band;
mod staging;

use crate::analysis::{Cost, Scope, is_straight, size};
use crate::edit::{each_list, instance, reduced_vars, substitute};
use crate::ir::{Axis, BinaryOp, Expr, For, Map, Origin, Program, Side, Stmt};
use crate::schedule::{boxed, extreme, guarded, hull, plain_comparisons};
use crate::tile::{Tile, block_size, on_blocks, sweep};
use crate::{Context, Pass, Rewrite};
use band::Coordinate;
use std::collections::HashMap;
use std::slice::from_ref;

/// The side of a tile, for fronts that are lines and planes.
const SIDES: [i64; 2] = [32, 8];
/// Points that a tile takes of an axis that does not move with the fronts, such as that of repeated sweeps.
const DEPTH: i64 = 4;
/// Fewer take too long to load a tile.
const FEWEST_THREADS: i64 = 128;
const LARGEST_BODY: usize = 300;
/// Microseconds for a wave to start and to load its tiles, and for one front in a tile.
const WAVE_MICROSECONDS: f64 = 3.5;
const FRONT_MICROSECONDS: f64 = 0.1;
/// Blocks that a multiprocessor runs at once without slowing them much.
const BLOCKS_AT_ONCE: f64 = 4.0;

pub const PASS: Pass = Pass { name: "tiled-fronts", run: tile_fronts };

fn tile_fronts(program: &mut Program, context: &mut Context) {
    let forced = context.strategy.wave.map(i64::from);
    each_list(program, &mut |program, site, list| {
        for stmt in list.iter_mut().filter(|_| !site.in_map && forced != Some(0)) {
            if let Stmt::For(fronts) = stmt
                && let Some(map) = only_map(fronts)
                && let Some(tiling) = Tiling::of(program, &site.scope, &fronts.axis, &map, forced)
                && let Some(waves) = tiling.waves(program, &site.scope, fronts, forced.is_some())
            {
                context.remark(&fronts.origin, Rewrite::TiledFronts);
                *fronts = waves;
            }
        }
    });
}

fn only_map(fronts: &For) -> Option<Map> {
    let [Stmt::Map(outer)] = &fronts.body[..] else { return None };
    let mut map = outer.clone();
    // The fronts of a box are no boxes.
    if let [Stmt::Map(inner)] = &outer.body[..] {
        let (axes, guard) = boxed(&inner.axes, &outer.axes, Expr::bool(true))?;
        map.body = guarded(guard, inner.body.clone());
        map.axes.extend(axes);
    }
    let is_regular = map.side == Side::Device
        && map.block_size.is_none()
        && (1..=3).contains(&map.axes.len())
        && !map.axes.iter().chain([&fronts.axis]).any(|axis| axis.start.has_load() || axis.end.has_load());
    (is_regular
        && size(&map.body) <= LARGEST_BODY
        && map.body.iter().all(is_straight)
        && reduced_vars(&map.body).is_empty())
    .then_some(map)
}

struct Tiling<'a> {
    map: &'a Map,
    /// One for each axis of the map, with the tile's extent along it.
    coordinates: Vec<(Coordinate, i64)>,
    /// The extent along the last coordinate, which is the front less all those that move with it.
    side: i64,
}

impl<'a> Tiling<'a> {
    fn of(program: &Program, scope: &Scope, fronts: &Axis, map: &'a Map, forced: Option<i64>) -> Option<Self> {
        (forced.is_some() || scope.trips(fronts) >= 4.0 * SIDES[0] as f64).then_some(())?;
        let band = band::band(program, scope, fronts, map)?;
        let side =
            forced.or(SIDES.get(band.iter().filter(|coordinate| coordinate.moves).count().max(1) - 1).copied())?;
        let is_alone = band.len() == 1;
        let sized = |(coordinate, axis): (Coordinate, &Axis)| {
            let depth = axis.extent().as_int().unwrap_or(DEPTH).clamp(1, DEPTH);
            let extent = if coordinate.moves || is_alone { side } else { depth };
            (coordinate, extent)
        };
        Some(Self { map, coordinates: band.into_iter().zip(&map.axes).map(sized).collect(), side })
    }

    fn moving(&self) -> i64 {
        self.coordinates.iter().filter(|(coordinate, _)| coordinate.moves).count() as i64
    }

    fn threads(&self, program: &Program) -> i64 {
        block_size(program, self.coordinates.iter().map(|(_, extent)| extent).product::<i64>().max(FEWEST_THREADS))
    }

    fn fronts_in_a_tile(&self) -> i64 {
        (self.moving() + 1) * (self.side - 1) + 1
    }

    /// The numbers of the tiles along each coordinate that have points on these fronts.
    fn tiles(&self, program: &mut Program, scope: &Scope, fronts: &Axis) -> Option<Vec<Axis>> {
        let points: Vec<_> = self.map.axes.iter().map(|axis| hull(axis, from_ref(fronts))).collect::<Option<_>>()?;
        let along = |(coordinate, extent): &(Coordinate, i64)| {
            let at =
                Axis { var: program.add_index("tile"), start: coordinate.value.clone(), end: coordinate.value.clone() };
            let Axis { var, start, end } = scope.settled_axis(hull(&at, &points)?);
            Some(Axis {
                var,
                start: start.floor_div(*extent).simplified(),
                end: (end.floor_div(*extent) + 1).simplified(),
            })
        };
        self.coordinates.iter().map(along).collect()
    }

    /// A tile's wave is the sum of its numbers, so every dependence between tiles leads to a later wave.
    fn waves(
        &self,
        program: &mut Program,
        scope: &Scope,
        For { axis: fronts, origin, .. }: &For,
        is_forced: bool,
    ) -> Option<For> {
        let everywhere = self.tiles(program, scope, fronts)?;
        let still = || everywhere.iter().zip(&self.coordinates).filter(|(_, (coordinate, _))| !coordinate.moves);
        let least = still().fold(Expr::index(0), |sum, (tiles, _)| sum + tiles.start.clone());
        let most = still().fold(Expr::index(0), |sum, (tiles, _)| sum + tiles.end.clone() - 1);
        let waves = Axis {
            var: program.add_index("wave"),
            start: (fronts.start.clone().floor_div(self.side) - self.moving() + least.clone()).simplified(),
            end: ((fronts.end.clone() - 1).floor_div(self.side) + 1 + most.clone()).simplified(),
        };
        let from = |sum: Expr| ((Expr::from(waves.var) - sum) * self.side).simplified();
        let on_wave =
            Axis { var: fronts.var, start: from(most), end: (from(least) + self.fronts_in_a_tile()).simplified() };
        let blocks = self.tiles(program, scope, &on_wave)?;
        (is_forced || self.pays(program, scope, fronts, &waves, &blocks)).then_some(())?;

        let still = blocks.iter().zip(&self.coordinates).filter(|(_, (coordinate, _))| !coordinate.moves);
        let first = from(still.fold(Expr::index(0), |sum, (tiles, _)| sum + tiles.var));
        let (tiles, body) = self.tile(program, scope, fronts, &blocks, first, origin)?;
        let wave = on_blocks(blocks, self.threads(program), &tiles, body, origin);
        Some(For::new(waves, vec![wave], origin.clone()))
    }

    fn pays(&self, program: &Program, scope: &Scope, fronts: &Axis, waves: &Axis, blocks: &[Axis]) -> bool {
        // Guesses at several sizes multiply up to nothing useful. Tiles that move with the fronts seldom lose.
        if !scope.about(from_ref(fronts)).knows_sizes(&[Stmt::Map(self.map.clone())]) {
            return self.moving() > 0;
        }
        let machine = &program.machine;
        let work = Cost::of(program, &scope.about(from_ref(fronts)), &[Stmt::Map(self.map.clone())]);
        // Neighbours on a front seldom share a cache line.
        let sectors = work.accesses * 32.0 * machine.byte() / 4.0;
        let plain = scope.trips(fronts) * (machine.grid_barrier() + work.total() + sectors) / machine.microsecond();
        let rounds = (scope.about(from_ref(waves)).count(blocks) / machine.times(BLOCKS_AT_ONCE)).max(1.0);
        scope.trips(waves) * rounds * (WAVE_MICROSECONDS + self.fronts_in_a_tile() as f64 * FRONT_MICROSECONDS) < plain
    }

    /// The code of the tile that starts on the front `first`, and what it keeps in shared memory.
    fn tile(
        &self,
        program: &mut Program,
        scope: &Scope,
        fronts: &Axis,
        blocks: &[Axis],
        first: Expr,
        origin: &Origin,
    ) -> Option<(Vec<Tile>, Vec<Stmt>)> {
        let mut axes: Vec<_> =
            self.coordinates.iter().map(|(_, extent)| Axis::upto(program.add_index("offset"), *extent)).collect();
        let last = Axis::upto(program.add_index("offset"), self.side);
        let moving = axes.iter().zip(&self.coordinates).filter(|(_, (coordinate, _))| coordinate.moves);
        let lag = moving.fold(Expr::index(0), |sum, (axis, _)| sum + axis.var);
        let values = blocks.iter().zip(&axes).map(|(block, axis)| Expr::from(block.var) * axis.end.clone() + axis.var);
        let mut points = band::axes_at(self.coordinates.iter().map(|(coordinate, _)| coordinate).zip(values));
        points.insert(fronts.var, first.clone() + lag.clone() + last.var);
        let exists = self.map.axes.iter().map(|axis| axis.holds(axis.var)).fold(Expr::bool(true), Expr::and);
        let mut body = instance(program, &guarded(exists, self.map.body.clone()), points);

        let has_points = may_run(&body, &[&axes[..], from_ref(&last)].concat());
        // The lanes of a warp go along the longest axis.
        axes.sort_by_key(|axis| axis.end.as_int());
        let staged = staging::stage(program, scope, (&axes, self.threads(program)), &last, &lag, &mut body)?;
        let front = Axis {
            var: program.add_index("front"),
            start: (fronts.start.clone() - first.clone()).at_least(0).simplified(),
            end: (fronts.end.clone() - first).at_most(self.fronts_in_a_tile()).simplified(),
        };
        let mut body = guarded(last.holds(last.var), body);
        substitute(program, &mut body, &HashMap::from([(last.var, Expr::from(front.var) - lag)]));
        let sweep = sweep(program, &front, self.fronts_in_a_tile(), vec![Stmt::Map(self.map.with(axes, body))], origin);
        Some((staged.tiles, guarded(has_points, [staged.before, vec![sweep], staged.after].concat())))
    }
}

/// A condition without which the guards around the body fail at every point of the axes. Many tiles lie beside the nest.
fn may_run(body: &[Stmt], axes: &[Axis]) -> Expr {
    let [Stmt::If(guard, then, otherwise)] = body else { return Expr::bool(true) };
    let somewhere = |comparison: Expr| {
        let Expr::Binary(op @ (BinaryOp::Le | BinaryOp::Lt), low, high) = comparison else { return None };
        let slack = Some(*high - *low).filter(|slack| slack.is_exact() && !slack.has_load() && otherwise.is_empty())?;
        let most = axes.iter().try_fold(slack, |slack, axis| extreme(&slack, axis, true))?;
        Some(Expr::binary(op, 0.into(), most))
    };
    let inner = if otherwise.is_empty() { may_run(then, axes) } else { Expr::bool(true) };
    guard.conjuncts().into_iter().flat_map(plain_comparisons).filter_map(somewhere).fold(inner, Expr::and)
}
