//! Keeps in shared memory the part of each array that the steps of a panel touch.

use super::{Panel, Window};
use crate::analysis::{Scope, offset_from, own_accesses};
use crate::edit::edit_elements;
use crate::ir::{Axis, Buffer, BufferId, Element, Expr, Map, Program, Side, Stmt};
use std::collections::BTreeMap;

/// Of all the tiles together: what every card gives a block, less the room for its reductions.
const MOST_BYTES: i64 = 46 << 10;

/// Whether an axis stays in the window, or has no more points than that.
pub fn is_short(scope: &Scope, window: &Window, axis: &Axis) -> bool {
    axis.extent().as_int().is_some_and(|extent| extent <= window.len) || is_inside(scope, window, axis)
}

fn is_inside(scope: &Scope, window: &Window, axis: &Axis) -> bool {
    let within = scope.bounded_by(axis);
    within.proves_within(&axis.var.into(), &window.first, &window.end())
}

/// The body of the panel's block. `None` if a step has long work left, which one block would be slow at.
pub fn in_shared_memory(program: &mut Program, panel: &Panel, window: &Window, steps: Stmt) -> Option<Vec<Stmt>> {
    let own = Window { first: panel.steps.start.clone(), len: panel.width };
    let mut survey = Survey { program, panel, window, spans: vec![(panel.steps.var, &own)], tiles: BTreeMap::new() };
    let scope = panel.scope.bounded_by(&panel.steps);
    steps.bodies()[0].iter().try_for_each(|stmt| survey.statement(&scope, stmt))?;

    let (mut code, mut after, mut room, mut body) = (vec![], vec![], MOST_BYTES, vec![steps]);
    for (array, Tile { windows, is_written }) in
        survey.tiles.into_iter().filter_map(|(array, tile)| Some((array, tile?)))
    {
        // Rows of an odd length start in different banks.
        let shape: Vec<_> = windows.iter().map(|window| window.len | 1).collect();
        let bytes = shape.iter().product::<i64>() * array.ty.bytes() as i64;
        if bytes > room || program[array].side != Side::Device {
            continue;
        }
        room -= bytes;
        let layout =
            Buffer::temporary(program[array].name.clone(), shape.into_iter().map(Expr::index).collect(), Side::Device);
        let tile = program.add_buffer(array.ty, layout);
        edit_elements(&mut body, &mut |element| {
            if element.buffer == array {
                let offsets = element
                    .indices
                    .iter()
                    .zip(&windows)
                    .map(|(index, window)| (index.clone() - window.first.clone()).simplified());
                *element = Element { buffer: tile, indices: offsets.collect() };
            }
        });
        code.extend([Stmt::Declare(tile), copy(program, array, tile, &windows, true)]);
        after.extend(is_written.then(|| copy(program, array, tile, &windows, false)));
    }
    Some([code, body, after].concat())
}

/// A tile may stick out of its array. Loads are clamped there, since a test would keep them from being made together.
fn copy(program: &mut Program, array: BufferId, tile: BufferId, windows: &[Window], is_load: bool) -> Stmt {
    let axes: Vec<_> = windows.iter().map(|window| Axis::upto(program.add_index("offset"), window.len)).collect();
    let inside = Element { buffer: tile, indices: axes.iter().map(|axis| axis.var.into()).collect() };
    let indices: Vec<_> =
        axes.iter().zip(windows).map(|(axis, window)| (window.first.clone() + axis.var).simplified()).collect();
    let (buffer, over_tile) =
        (&program[array], |stmt| Stmt::Map(Map::new(axes, vec![stmt], Side::Device, Default::default())));
    if !is_load {
        return over_tile(Stmt::when(
            buffer.holds(&indices),
            vec![Stmt::store(Element { buffer: array, indices }, Expr::Load(inside))],
        ));
    }
    let clamped = indices
        .into_iter()
        .zip(&buffer.shape)
        .map(|(index, len)| index.at_most(len.clone() - 1).at_least(0).simplified());
    let has_elements = buffer.holds(&vec![0.into(); windows.len()]);
    Stmt::when(has_elements, vec![over_tile(Stmt::store(inside, Expr::load(array, clamped.collect())))])
}

struct Tile {
    /// One for each dimension.
    windows: Vec<Window>,
    is_written: bool,
}

struct Survey<'a> {
    program: &'a Program,
    panel: &'a Panel,
    window: &'a Window,
    /// The values that some of the axes stay within.
    spans: Vec<(crate::ir::Var, &'a Window)>,
    /// `None` for an array that has no small tile.
    tiles: BTreeMap<BufferId, Option<Tile>>,
}

impl Survey<'_> {
    fn statement(&mut self, scope: &Scope, stmt: &Stmt) -> Option<()> {
        let mut accesses = vec![];
        own_accesses(self.program, stmt, &mut |access| accesses.extend(access.is_addressed().then_some(access)));
        for access in accesses {
            let element = access.element?;
            let windows: Option<Vec<_>> = element.indices.iter().map(|index| self.values_of(index)).collect();
            let own = windows.map(|windows| Tile { windows, is_written: access.writes() });
            let joined = match self.tiles.remove(&element.buffer) {
                Some(known) => known.zip(own).and_then(|(known, own)| self.joined(known, own)),
                None => own,
            };
            self.tiles.insert(element.buffer, joined);
        }
        let mut inside = scope.clone();
        for axis in stmt.axes() {
            is_short(scope, self.window, axis).then_some(())?;
            self.spans.extend(is_inside(scope, self.window, axis).then_some((axis.var, self.window)));
            inside = inside.bounded_by(axis);
        }
        stmt.bodies().into_iter().flatten().try_for_each(|inner| self.statement(&inside, inner))
    }

    fn values_of(&self, index: &Expr) -> Option<Window> {
        let moving = self.spans.iter().find_map(|(var, span)| Some((offset_from(index, *var)?, span)));
        let (first, len) = match moving {
            None => (index.clone(), 1),
            Some(((1, rest), span)) => (rest + span.first.clone(), span.len),
            Some(((-1, rest), span)) => (rest - span.end() + 1, span.len),
            Some(_) => return None,
        };
        (!first.has_load() && self.panel.effects.keeps(self.program, &first))
            .then(|| Window { first: first.simplified(), len })
    }

    fn joined(&self, a: Tile, b: Tile) -> Option<Tile> {
        let cover = |(a, b): (Window, Window)| {
            let gap = b.first.distance_from(&a.first).filter(|gap| gap.abs() <= 2 * self.window.len)?;
            Some(Window { len: a.len.max(gap + b.len) - gap.min(0), first: if gap < 0 { b.first } else { a.first } })
        };
        let windows = a.windows.into_iter().zip(b.windows).map(cover).collect::<Option<_>>()?;
        Some(Tile { windows, is_written: a.is_written || b.is_written })
    }
}
