//! Lays a map's iterations over the threads: the last axis of the result is the one that neighbours differ in.

use super::reuse::reuse;
use crate::builder::Builder;
use crate::plan::Choice;
use offlow_loops::Team;
use offlow_loops::analysis::Scope;
use offlow_loops::ir::{Axis, Expr, Map, Stmt};
use offlow_loops::schedule::{reorder, split};

impl Builder<'_> {
    pub fn arranged(&mut self, scope: &Scope, mut map: Map, team: Team) -> Map {
        if team == Team::Thread && map.ends_in_its_block() {
            return map;
        }
        reorder(self.program, scope, &mut map);
        if team == Team::Thread {
            self.walk_in_runs(scope, &mut map);
            // Its shared memory has decided the size of its blocks, and its runs load ahead by themselves.
            if self.draft.plan.choices.iter().any(|choice| matches!(choice, Choice::NearColumns(_))) {
                return Map { block_size: None, ..map };
            }
            self.load_ahead(scope, &mut map);
        }
        if let Some(block) = map.block_size {
            if team != Team::Thread || map.axes.len() <= 1 {
                return map;
            }
            // The graph says how large a block is, and not how many iterations a thread has.
            let shares_loads = (0..map.axes.len() - 1)
                .any(|axis| scope.trips(&map.axes[axis]) >= 16.0 && reuse(self.program, &map, axis) > 0.0);
            let map = if shares_loads { self.with_rows(scope, map, team).0 } else { map };
            return self.tiled(map, &block);
        }
        let fills_patch =
            matches!(&map.axes[..], [_, .., second, last] if scope.trips(second) >= 6.0 && scope.trips(last) >= 24.0);
        let shares_along_second = fills_patch && reuse(self.program, &map, map.axes.len() - 2) > 0.0;
        let (map, rows_axis) = self.with_rows(scope, map, team);
        // A third axis with reuse gets it from the cache, if the block is a patch and not a line.
        let wants_tile = shares_along_second && rows_axis != Some(map.axes.len() - 2);
        let width = self.settings.strategy.tile.unwrap_or(if wants_tile { self.program.machine.warp } else { 0 });
        let threads = self.threads();
        if team != Team::Thread
            || map.axes.len() < 2
            || width == 0
            || width >= threads
            || !threads.is_multiple_of(width)
        {
            return map;
        }
        self.note(Choice::Tile(width, threads / width));
        self.tiled(map, &[width, threads / width])
    }

    /// Cuts the last axes into tiles of these sizes, the fastest first.
    fn tiled(&mut self, mut map: Map, sizes: &[u32]) -> Map {
        let (mut within, mut coordinates, mut inside) = (vec![], vec![], Expr::bool(true));
        for (axis, &size) in map.axes.iter_mut().rev().zip(sizes).filter(|(_, size)| **size > 1) {
            let (tiles, offset) = (split(self.program, axis, size.into()), self.program.add_index("offset"));
            coordinates.push(Stmt::set(axis.var, (tiles.first.clone() + offset).simplified()));
            inside = inside.and(tiles.holds(axis.var)).simplified();
            *axis = tiles.tiles;
            within.insert(0, Axis::upto(offset, i64::from(size)));
        }
        let body = if inside.as_int().is_some() { map.body } else { vec![Stmt::when(inside, map.body)] };
        Map { axes: [map.axes, within].concat(), body: [coordinates, body].concat(), ..map }
    }
}
