//! Gives each column its own part of a temporary, with only the levels that its sweep still needs.

use super::group::MOST_SPECIES;
use super::reach::Reach;
use crate::analysis::{Footprint, Memory, Uses, escapes};
use crate::edit::{edit_elements, nest_of_loops};
use crate::ir::{Axis, Buffer, BufferId, Element, Expr, Map, Origin, Program, Stmt};
use std::collections::{BTreeMap, BTreeSet};
use std::slice::from_ref;

/// A window of more levels costs more registers than the loads that it saves.
const MOST_LEVELS: i64 = 4;

/// What a column keeps of a temporary.
struct Part {
    buffer: BufferId,
    /// The dimensions that remain whole.
    species: Vec<usize>,
    window: Option<Window>,
}

struct Window {
    /// Of the loop, in the kernel's body.
    position: usize,
    reach: Reach,
    /// The number of its first level, in the direction of the sweep.
    first: Expr,
}

/// Returns those of the `confined` temporaries that it has replaced. `None` unless one of them had levels.
pub fn shrink(program: &mut Program, kernel: &mut Map, confined: &BTreeSet<Memory>) -> Option<BTreeSet<Memory>> {
    let (footprint, uses) = (Footprint::of(program, kernel), Uses::of(program, &kernel.body));
    let mut windows = BTreeMap::new();
    for (position, stmt) in kernel.body.iter().enumerate() {
        let Stmt::For(levels) = stmt else { continue };
        let (own, inside) =
            (Footprint::of_body(program, from_ref(&levels.axis), &levels.body), Uses::of(program, &levels.body));
        for &memory in
            confined.iter().filter(|memory| uses.are_all_in(&inside, **memory) && !levels.body.iter().any(escapes))
        {
            let window =
                |reach: Reach| Window { position, first: Expr::from(levels.axis.var) + reach.least.clone(), reach };
            windows.extend(Reach::of(program, &own, levels.axis.var, memory).map(|reach| (memory, window(reach))));
        }
    }
    let layout = |memory: &Memory| {
        let Memory::Buffer(buffer) = *memory else { return None };
        footprint.accesses.get(memory)?.iter().all(|access| access.element.is_some()).then_some(())?;
        let of_columns: Vec<_> =
            kernel.axes.iter().filter_map(|axis| Some(footprint.partitions(*memory, axis.var).first()?.0)).collect();
        let window = windows.remove(memory).filter(|window| !of_columns.contains(&window.reach.dimension));
        let is_kept =
            |at: &usize| !of_columns.contains(at) && window.as_ref().is_none_or(|window| window.reach.dimension != *at);
        let species: Vec<_> = (0..program[buffer].shape.len()).filter(is_kept).collect();
        let levels =
            window.as_ref().map(|Window { reach, .. }| (reach.most.clone() - reach.least.clone() + 1).simplified());
        let shape: Vec<_> =
            levels.iter().chain(species.iter().map(|at| &program[buffer].shape[*at])).cloned().collect();
        let is_small = Expr::product(shape.clone()).as_int()? <= MOST_SPECIES
            && levels.is_none_or(|levels| levels.as_int() <= Some(MOST_LEVELS));
        is_small.then(|| {
            (Buffer::temporary(program[buffer].name.clone(), shape, kernel.side), Part { buffer, species, window })
        })
    };
    let parts: Vec<_> = confined.iter().filter_map(layout).collect();
    parts.iter().any(|(_, part)| part.window.is_some()).then_some(())?;

    let own = |(layout, part): (Buffer, Part)| {
        (part.buffer, Part { buffer: program.add_buffer(part.buffer.ty, layout), ..part })
    };
    let parts: BTreeMap<_, _> = parts.into_iter().map(own).collect();
    edit_elements(&mut kernel.body, &mut |element| {
        let Some(Part { buffer, species, window }) = parts.get(&element.buffer) else { return };
        let level = window.iter().map(|Window { reach, first, .. }| {
            (element.indices[reach.dimension].clone() * reach.direction - first.clone()).simplified()
        });
        *element = Element {
            buffer: *buffer,
            indices: level.chain(species.iter().map(|at| element.indices[*at].clone())).collect(),
        };
    });
    for Part { buffer, window, .. } in parts.values() {
        if let Some(Window { position, .. }) = window {
            kernel.body[*position].bodies_mut()[0].extend(slide(program, *buffer));
        }
    }
    kernel.body.splice(0..0, parts.values().map(|part| Stmt::Declare(part.buffer)));
    Some(parts.into_keys().map(Memory::Buffer).collect())
}

/// Moves each level of a window to the place of the one before it.
fn slide(program: &mut Program, buffer: BufferId) -> Vec<Stmt> {
    let mut shape = program[buffer].shape.clone();
    shape[0] = (shape[0].clone() - 1).simplified();
    let axes: Vec<_> = shape.into_iter().map(|extent| Axis::upto(program.add_index("n"), extent)).collect();
    let to: Vec<Expr> = axes.iter().map(|axis| axis.var.into()).collect();
    let from = [&[to[0].clone() + 1], &to[1..]].concat();
    nest_of_loops(
        axes,
        vec![Stmt::store(Element { buffer, indices: to }, Expr::load(buffer, from))],
        &Origin::default(),
    )
}
