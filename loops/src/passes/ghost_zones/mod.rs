//! Takes several steps of a stencil on a small grid between two barriers across the card.
//!
//! ```text
//! for t                                          for pass
//!     map i: v[i] = u[i - 1] + u[i + 1]              a block for each tile, with a *halo* around it, in shared memory
//!     map i: u[i] = v[i]                   =>            for t in pass: both maps, as far as the halo allows
//!                                                        the tile goes to the other copy of u
//! ```
//!
//! Needs every access to a written array to lie at a short, fixed distance from the others of its statement. Values go
//! stale from the edge of the halo inwards, and [`reach`] says how fast. The halo keeps that from the tile.

mod reach;

use super::flat_step::FlatStep;
use super::resident::is_bound_by_launches;
use crate::analysis::{Cost, Scope};
use crate::edit::{each_list, edit_elements, over_elements};
use crate::ir::{Axis, Buffer, BufferId, Element, Expr, For, Origin, Program, Side, Stmt};
use crate::schedule::{guarded, split};
use crate::tile::{Tile, block_size, fill, on_blocks, sweep};
use crate::{Context, Pass, Rewrite};
use reach::{Halo, Stencil};
use std::collections::BTreeMap;

/// Microseconds for a pass to start, and to load and store its tiles.
const PASS_MICROSECONDS: f64 = 3.0;
/// Of a stage in shared memory, however few its points.
const STAGE_MICROSECONDS: f64 = 0.06;
/// The share of its estimated cost that work takes there, given that the stale part of the halo is skipped.
const SHARE_OF_COST: f64 = 0.35;
/// More make the barriers slower.
const MOST_THREADS: u64 = 512;
/// Small enough for a test to have many tiles.
const FORCED_SIDE: i64 = 5;
const MOST_STEPS: i64 = 32;
/// One block takes a grid of fewer points whole.
const FEWEST_POINTS: f64 = 1024.0;

pub const PASS: Pass = Pass { name: "ghost-zones", run: tile_small_grids };

fn tile_small_grids(program: &mut Program, context: &mut Context) {
    let forced = context.strategy.ghosts.map(i64::from);
    let is_free = context.strategy.steps.is_none() && context.strategy.resident.is_none();
    each_list(program, &mut |program, site, list| {
        for stmt in std::mem::take(list) {
            if let Stmt::For(time) = &stmt
                && !site.in_map
                && forced
                    .map_or_else(|| is_free && is_bound_by_launches(program, &site.scope, &stmt), |steps| steps > 0)
                && let Some(step) = FlatStep::of(program, time)
                && let Some(stencil) = Stencil::of(program, &step)
                && let Some(plan) = Plan::best(program, &site.scope, &stencil, time, forced)
            {
                context.remark(&time.origin, Rewrite::GhostZones(plan.steps));
                list.extend(in_passes(program, &site.scope, &stencil, &plan, time));
            } else {
                list.push(stmt);
            }
        }
    });
}

struct Plan {
    /// In a pass.
    steps: i64,
    halo: Halo,
    /// The extents of a tile, without its halo.
    core: Vec<i64>,
}

impl Plan {
    fn best(program: &Program, scope: &Scope, stencil: &Stencil<'_>, time: &For, forced: Option<i64>) -> Option<Self> {
        let extents: Vec<_> = stencil.extents.iter().map(|extent| scope.guess(extent).max(1.0)).collect();
        let with_side = |steps: i64, mut halo: Halo, side: i64| {
            let core: Vec<_> =
                extents.iter().map(|extent| (extent / (extent / side as f64).ceil()).ceil() as i64).collect();
            for (dimension, (widths, side)) in halo.widths.iter_mut().zip(&core).enumerate() {
                widths.iter_mut().zip(stencil.slack(dimension, *side)).for_each(|(width, slack)| *width += slack);
            }
            Self { steps, halo, core }
        };
        let bytes: usize = stencil.step.written.iter().map(|array| array.ty.bytes()).sum();
        let fits = |plan: &Self| program.machine.has_room_for(plan.points() * bytes as i64);
        if let Some(steps) = forced {
            return Some(with_side(steps, stencil.halo(steps), FORCED_SIDE)).filter(fits);
        }
        let (machine, stages) = (&program.machine, &stencil.step.stages);
        let full = stages.iter().filter(|stage| stage.axes.len() == extents.len());
        let point = full.map(|stage| Cost::of(program, scope, &stage.body).total()).sum::<f64>()
            / machine.operations_per_microsecond;
        let step_microseconds = |plan: &Self| {
            let tiles: f64 =
                extents.iter().zip(&plan.core).map(|(extent, side)| (extent / *side as f64).ceil()).product();
            let step = stages.len() as f64 * STAGE_MICROSECONDS + SHARE_OF_COST * point * plan.points() as f64;
            (tiles / machine.times(1)).ceil() * (step + PASS_MICROSECONDS / plan.steps as f64)
        };
        let sides = std::iter::successors(Some(4), |side| Some(side + 1 + side / 16)).take_while(|side| *side <= 2048);
        let all_steps = (2..=MOST_STEPS).take_while(|steps| (4 * steps) as f64 <= scope.trips(&time.axis));
        let plans = all_steps.flat_map(|steps| {
            let halo = stencil.halo(steps);
            sides.clone().map(move |side| with_side(steps, halo.clone(), side)).take_while(fits)
        });
        let best = plans.min_by(|a, b| step_microseconds(a).total_cmp(&step_microseconds(b)))?;
        // The other way is one sweep and one barrier across the grid for each step.
        let points: f64 = extents.iter().product();
        let plain = 1.5 * machine.grid_barrier_microseconds + point * points / machine.times(1);
        (points >= FEWEST_POINTS && step_microseconds(&best) < plain).then_some(best)
    }

    /// Of a tile with its halo.
    fn extents(&self) -> Vec<i64> {
        self.core.iter().zip(&self.halo.widths).map(|(core, [below, above])| below + core + above).collect()
    }

    fn points(&self) -> i64 {
        self.extents().iter().product()
    }
}

/// Each array that carries values has two copies, which the passes write in turn.
fn in_passes(program: &mut Program, scope: &Scope, stencil: &Stencil<'_>, plan: &Plan, time: &For) -> Vec<Stmt> {
    let (passes, extents) = (split(program, &time.axis, plan.steps), plan.extents());
    let of_dimension = |(extent, side): (&Expr, &i64)| {
        Axis::upto(program.add_index("tile"), extent.clone().at_least(0).ceil_div(*side))
    };
    let blocks: Vec<_> = stencil.extents.iter().zip(&plan.core).map(of_dimension).collect();
    let corner: Vec<_> = (blocks.iter().zip(&plan.core).zip(&plan.halo.widths))
        .map(|((block, side), [below, _])| (Expr::from(block.var) * *side - *below).simplified())
        .collect();

    let (mut before, mut after, mut stores, mut tiles) = (vec![], vec![], vec![], BTreeMap::new());
    for &array in &stencil.step.written {
        let mut tile = Tile::of_box(program, array, &corner, &extents, 0);
        if let Expr::Load(Element { indices, .. }) = tile.value.clone()
            && !stencil.step.locals.contains(&array)
        {
            let Buffer { name, shape, .. } = program[array].clone();
            let layout = Buffer::temporary(name, [vec![2.into()], shape].concat(), Side::Device);
            let copies = program.add_buffer(array.ty, layout);
            before.extend([Stmt::Declare(copies), copy(program, array, copies, None, &time.origin)]);
            after.push(copy(program, array, copies, Some(passes.tiles.end.clone() % 2), &time.origin));
            let in_copy = |pass: Expr| Expr::load(copies, [vec![(pass % 2).simplified()], indices.clone()].concat());
            let core = (tile.axes.iter().zip(&plan.core).zip(&plan.halo.widths)).map(|((axis, side), [below, _])| {
                Axis { var: axis.var, start: (*below).into(), end: (below + side).into() }
            });
            let result =
                Tile { buffer: tile.buffer, axes: core.collect(), value: in_copy(Expr::from(passes.tiles.var) + 1) };
            stores.extend(result.store(program, Expr::bool(true), Expr::Load(tile.own())));
            tile.value = in_copy(passes.tiles.var.into());
        }
        tiles.insert(array, tile);
    }
    let age = (Expr::from(time.axis.var) - passes.first.clone()).simplified();
    let mut step = stencil.in_window(program, &plan.halo, (&corner, &extents), &age);
    edit_elements(&mut step, &mut |element| {
        if let Some(tile) = tiles.get(&element.buffer) {
            *element = tile.at(element.indices.iter().zip(&corner).map(|(index, first)| index.clone() - first.clone()));
        }
    });
    let loaded = tiles.iter().filter(|(array, _)| !stencil.step.locals.contains(array)).map(|(_, tile)| tile);
    let points = plan.points() as u64;
    let threads = block_size(program, points.div_ceil(points.div_ceil(MOST_THREADS)) as i64);
    let body = [
        fill(program, scope, threads, loaded),
        vec![sweep(program, &passes.points(), plan.steps, step, &time.origin)],
        stores,
    ];
    let pass = on_blocks(blocks, threads, tiles.values(), body.concat(), &time.origin);
    let all =
        [before, vec![Stmt::For(For::new(passes.tiles.clone(), vec![pass], time.origin.clone()))], after].concat();
    guarded(Expr::index(0).less(passes.tiles.end), all)
}

/// From the array to its first copy, or back from the `last`.
fn copy(program: &mut Program, array: BufferId, copies: BufferId, last: Option<Expr>, origin: &Origin) -> Stmt {
    over_elements(program, array, origin, |own| {
        let at =
            |copy: Expr| Element { buffer: copies, indices: [vec![copy.simplified()], own.indices.clone()].concat() };
        match last {
            None => Stmt::store(at(0.into()), Expr::Load(own.clone())),
            Some(last) => Stmt::store(own.clone(), Expr::Load(at(last))),
        }
    })
}
