//! Runs in panels a loop whose steps each rework all the later *lines* of a matrix, with sums along each line. Gram-Schmidt
//! and Householder's QR are such loops. A line then passes through main memory once in a panel, and not once in a step.
//!
//! ```text
//! for k                                    for panel
//!     pivot(k)                                 for k in panel
//!     map j in k + 1..N               =>           pivot(k)
//!         map i: s += q[i] * A[j, i]               map j in k + 1..the panel's end: as before
//!         map i: A[j, i] -= s * q[i]           map j in the panel's end..N, each with its line in shared memory
//!                                                  for k in panel: as before
//! ```
//!
//! The lines of the panel are *near*, and the rest *far*. Needs far lines that nothing else in the panel depends on, of a
//! known length. Each line goes through the same operations in the same order. A vector that the steps overwrite, as `q`
//! may be, is recorded for each step.

use super::respelt;
use crate::analysis::{Dependences, Effects, Footprint, Memory, Scope, Site, has_map, size, walk};
use crate::edit::{edit_elements, instance, over_elements, reduced_vars, walk_mut};
use crate::ir::{Axis, Buffer, BufferId, Element, Expr, For, Map, Origin, Program, Side, Stmt, Var};
use crate::passes::pivots::replace_long_loops;
use crate::schedule::{guarded, split, unroll_jam};
use crate::tile::{Tile, block_size, fill, on_blocks};
use crate::{Context, Pass, Rewrite};
use std::collections::{BTreeMap, HashMap};
use std::slice::from_ref;

/// Steps in a panel. Each near line has a multiprocessor to itself.
const WIDTH: i64 = 60;
/// Far lines in a block, by preference. They share the loads of each pivot, which would otherwise saturate the cache.
const TOGETHER: [i64; 4] = [4, 3, 2, 1];
/// Each of those numbers divides this one.
const COMMON_MULTIPLE: i64 = 12;
/// Of a block's lines, for each of its threads.
const ELEMENTS: i64 = 16;
/// A matrix that takes less than this share of the cache stays there from step to step.
const SHARE_OF_CACHE: f64 = 0.25;

pub const PASS: Pass = Pass { name: "lines", run: |program, context| replace_long_loops(program, context, in_panels) };

fn is_over_lines(map: &Map) -> bool {
    map.side == Side::Device
        && map.block_size.is_none()
        && map.axes.len() == 1
        && has_map(&map.body)
        && reduced_vars(&map.body).is_empty()
}

fn end_of_lines(step: &[Stmt]) -> Option<Expr> {
    step.iter().find_map(|stmt| match stmt {
        Stmt::Map(map) if is_over_lines(map) => Some(map.axes[0].end.clone()),
        Stmt::If(_, then, _) => end_of_lines(then),
        _ => None,
    })
}

fn in_panels(program: &mut Program, context: &mut Context, scope: &Scope, repeated: &For) -> Option<For> {
    (size(&repeated.body) <= super::LARGEST_STEP && end_of_lines(&repeated.body).is_some()).then_some(())?;
    let For { axis, body, origin, .. } = respelt::with_narrow_maps(program, repeated);
    let effects = Effects::of(program, &body);
    let has_fixed_steps = [&axis.start, &axis.end].iter().all(|bound| effects.is_steady(program, bound));
    (has_fixed_steps && !effects.jumps && !effects.touches(Memory::World)).then_some(())?;
    let width = context.strategy.panel.map_or(WIDTH, i64::from);
    let panels = split(program, &axis, width);
    let (steps, line) = (panels.points(), program.add_index("line"));
    let end = end_of_lines(&body).filter(|end| !end.uses(axis.var))?;
    // A step may end with the next one's pivot. A few more near lines leave whole groups of far ones.
    let spare = end.distance_from(&axis.start).map_or(0, |count| (count - 1).rem_euclid(COMMON_MULTIPLE));
    let lines = Axis { var: line, start: (panels.first.clone() + width + 1 + spare).simplified(), end };
    let mut cut = Cut { program, effects, steps: &steps, width, lines: &lines, records: vec![] };
    let (Parts { near, far, both }, records) = (cut.list(body)?, cut.records);

    let mut far = vec![Stmt::For(For { unroll: Some(1), ..For::new(steps.clone(), far, origin.clone()) })];
    let tiles = in_shared_memory(program, &lines, steps.var, &mut far)?;
    let bytes: i64 = tiles.iter().map(|tile| tile.bytes(program)).sum();
    let outgrows_cache = scope.guess(&lines.end) * bytes as f64 > SHARE_OF_CACHE * program.machine.cache_bytes as f64;
    let pays = outgrows_cache || context.strategy.panel.is_some();
    let leaves_none = |count: i64| count == 1 || (width % count == 0 && lines.end.distance_from(&axis.start).is_some());
    let together =
        TOGETHER.into_iter().find(|count| leaves_none(*count) && program.machine.has_room_for(count * bytes))?;
    (pays && far_lines_can_wait(program, &steps, line, &both)).then_some(())?;

    let inside = scope.bounded_by(&panels.tiles).bounded_by(&lines).bounded_by(&steps);
    walk_mut(&mut far, &mut |stmt| {
        if let Stmt::If(condition, ..) = stmt {
            *condition = inside.settled(condition.clone());
        }
    });
    let longest = tiles.iter().filter_map(|tile| tile.axes[0].end.as_int()).max()?;
    let threads = block_size(program, together * longest / ELEMENTS);
    let declarations = tiles.iter().map(|tile| Stmt::Declare(tile.buffer)).collect();
    let one_line = [declarations, fill(program, &scope.bounded_by(&lines), threads, &tiles), far].concat();
    let groups = split(program, &lines, together);
    let group = unroll_jam(program, &one_line, line, (0..together).map(|at| (groups.first.clone() + at).simplified()));
    let far = on_blocks(vec![groups.tiles], threads, [], group, &origin);
    let near = Stmt::For(For::new(steps, near, origin.clone()));
    context.remark(&origin, Rewrite::Panels(width));
    Some(For::new(panels.tiles, records.into_iter().map(Stmt::Declare).chain([near, far]).collect(), origin))
}

/// Of one step.
#[derive(Default)]
struct Parts {
    /// All but the far lines.
    near: Vec<Stmt>,
    /// What one far line goes through.
    far: Vec<Stmt>,
    /// The two in their old order, for the dependence test.
    both: Vec<Stmt>,
}

struct Cut<'a> {
    program: &'a mut Program,
    /// Of a step.
    effects: Effects,
    steps: &'a Axis,
    width: i64,
    /// The far ones. All maps over lines must end where they do.
    lines: &'a Axis,
    records: Vec<BufferId>,
}

impl Cut<'_> {
    fn list(&mut self, list: Vec<Stmt>) -> Option<Parts> {
        let mut parts = Parts::default();
        for stmt in list {
            let own = match stmt {
                Stmt::Map(map) if is_over_lines(&map) => self.lines(map)?,
                Stmt::If(condition, then, none)
                    if none.is_empty() && self.effects.is_steady(self.program, &condition) =>
                {
                    let Parts { near, far, both } = self.list(then)?;
                    let [near, far, both] = [near, far, both].map(|part| guarded(condition.clone(), part));
                    Parts { near, far, both }
                }
                _ => Parts { near: vec![stmt.clone()], far: vec![], both: vec![stmt] },
            };
            parts.near.extend(own.near);
            parts.far.extend(own.far);
            parts.both.extend(own.both);
        }
        Some(parts)
    }

    fn lines(&mut self, map: Map) -> Option<Parts> {
        let Axis { var, start, end } = map.axes[0].clone();
        let is_box = [&start, &end].iter().all(|bound| self.effects.is_steady(self.program, bound));
        (is_box && end == self.lines.end).then_some(())?;
        let body = instance(self.program, &map.body, [(var, self.lines.var.into())]);
        let mut far = guarded(start.clone().less_or_equal(self.lines.var), body);
        let mut near = self.record_vectors(&map.origin, &mut far)?;
        let near_lines = Axis { var, start, end: end.at_most(self.lines.start.clone()).simplified() };
        near.push(Stmt::Map(map.with(vec![near_lines], map.body.clone())));
        let both = [near.clone(), vec![Stmt::Map(map.with(vec![self.lines.clone()], far.clone()))]].concat();
        Some(Parts { near, far, both })
    }

    /// Has `far` read from records the vectors and scalars that the steps write, and gives the work that fills those.
    /// `None` if it reads a variable of the step.
    fn record_vectors(&mut self, origin: &Origin, far: &mut [Stmt]) -> Option<Vec<Stmt>> {
        let (own, mut work) = (Footprint::of_body(self.program, &[], far), vec![]);
        let inputs = own.effects.reads.iter().filter(|memory| !own.effects.writes.contains(memory));
        let changing = inputs.filter(|memory| self.effects.writes.contains(memory));
        let is_named = |memory| own.accesses[memory].iter().all(|access| access.element.is_some());
        let arrays = changing
            .map(|memory| if let Memory::Buffer(array) = memory { is_named(memory).then_some(*array) } else { None });
        for array in arrays.collect::<Option<Vec<_>>>()? {
            let Buffer { name, shape, len, side, .. } = self.program[array].clone();
            if shape.len() > 1 || side != Side::Device || len.as_int().is_none() {
                continue;
            }
            let layout = Buffer::temporary(format!("{name}_by_step"), [vec![self.width.into()], shape].concat(), side);
            let record = self.program.add_buffer(array.ty, layout);
            let step = (Expr::from(self.steps.var) - self.steps.start.clone()).simplified();
            let recorded = |indices: &[Expr]| Element { buffer: record, indices: [from_ref(&step), indices].concat() };
            let copy = |own: Element| Stmt::store(recorded(&own.indices), Expr::Load(own));
            work.push(over_elements(self.program, array, origin, copy));
            edit_elements(far, &mut |element| {
                if element.buffer == array {
                    *element = recorded(&element.indices);
                }
            });
            self.records.push(record);
        }
        Some(work)
    }
}

/// Whether the far work of a step can move behind all the near work that follows it in the panel.
fn far_lines_can_wait(program: &Program, steps: &Axis, line: Var, step: &[Stmt]) -> bool {
    let mut step = step.to_vec();
    // The dependence test takes a transfer to touch whole buffers.
    walk_mut(&mut step, &mut |stmt| match stmt {
        Stmt::Transfer(from, to) if from.axes.is_empty() => {
            *stmt = Stmt::store(to.origin.clone(), Expr::Load(from.origin.clone()))
        }
        _ => {}
    });
    let (mut order, mut far, mut locals) = (HashMap::new(), vec![], vec![]);
    walk(&step, &mut |stmt| {
        order.insert(std::ptr::from_ref(stmt), order.len());
        if stmt.axes().iter().any(|axis| axis.var == line) {
            stmt.walk(&mut |inner| far.push(inner));
        }
    });
    let is_far = |stmt: &Stmt| far.iter().any(|other| std::ptr::eq(*other, stmt));
    walk(&step, &mut |stmt| locals.extend(stmt.declared().filter(|_| !is_far(stmt)).map(Memory::Buffer)));
    // A buffer that a step declares would be gone by then.
    let uses_a_local = |stmt: &&Stmt| locals.iter().any(|local| Effects::of_one(program, stmt).touches(*local));

    let (dependences, axes) = (Dependences::of(program, from_ref(steps), &step), [steps.var]);
    let position = |site: &Site<'_>| order[&std::ptr::from_ref(site.stmt)];
    let is_overtaken = |(_, far, near): (Memory, &Site<'_>, &Site<'_>)| {
        is_far(far.stmt)
            && !is_far(near.stmt)
            && (dependences.across(far, near, &axes).next().is_some()
                || (position(far) < position(near) && dependences.within(far, near, &axes).is_some()))
    };
    !far.iter().any(uses_a_local) && !dependences.pairs().any(is_overtaken)
}

/// Has the body work on a tile for each line that it writes, and store those at its end. `None` if the lines are not independent.
fn in_shared_memory(program: &mut Program, lines: &Axis, step: Var, body: &mut Vec<Stmt>) -> Option<Vec<Tile>> {
    let footprint = Footprint::of_body(program, from_ref(lines), body);
    let line_of = |memory: Memory| {
        let element = footprint.accesses[&memory].iter().find(|access| access.writes())?.element?;
        let across = element.indices.iter().position(|index| *index == lines.var.into())?;
        let along = 1_usize.checked_sub(across).filter(|_| element.indices.len() == 2)?;
        let len = program[element.buffer].shape[along].as_int().filter(|_| !element.indices[along].uses(step))?;
        let is_named = footprint.accesses[&memory].iter().all(|access| access.element.is_some());
        (is_named && element.buffer.ty.scalar().is_some()).then_some((element.buffer, (along, len)))
    };
    let found: BTreeMap<_, _> = footprint.shared_writes().filter_map(line_of).collect();
    let (mut tiles, mut stores) = (vec![], vec![]);
    for (&array, &(along, len)) in &found {
        let axis = Axis::upto(program.add_index("x"), len);
        let mut indices = vec![Expr::from(lines.var); 2];
        indices[along] = axis.var.into();
        let home = Element { buffer: array, indices };
        let tile = Tile::new(program, program[array].name.clone(), vec![axis], 0, Expr::Load(home));
        edit_elements(body, &mut |element| {
            if element.buffer == array && element.indices[1 - along] == lines.var.into() {
                *element = tile.at([element.indices[along].clone()]);
            }
        });
        stores.extend(tile.store(program, Expr::bool(true), Expr::Load(tile.own())));
        tiles.push(tile);
    }
    body.extend(stores);
    let whole: Vec<_> = tiles.iter().map(|tile| Stmt::Declare(tile.buffer)).chain(body.clone()).collect();
    let dependences = Dependences::of(program, from_ref(lines), &whole);
    // What is left in main memory must be no part of any line.
    let misses_its_tile = |(memory, first, second): (Memory, &Site<'_>, &Site<'_>)| {
        matches!(memory, Memory::Buffer(array) if found.contains_key(&array))
            && !std::ptr::eq(first, second)
            && dependences.meeting(first, second).may_happen()
    };
    let are_independent = dependences.contended(&[lines.var]).next().is_none();
    (are_independent && !dependences.pairs().any(misses_its_tile)).then_some(tiles)
}
