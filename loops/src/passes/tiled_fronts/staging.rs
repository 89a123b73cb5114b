//! Keeps in shared memory the box of each array that a tile touches.
//!
//! A store goes to the array too. Tiles on one wave may have overlapping boxes, so none can write its box back whole.

use crate::analysis::{Access, Memory, Mode, Scope, accesses, offset_from};
use crate::edit::{edit_elements, walk_mut};
use crate::ir::{Axis, BinaryOp, BufferId, Element, Expr, Program, Reduction, Side, Stmt, Target, UnaryOp, Update};
use crate::tile::{Tile, fill};
use std::collections::{BTreeMap, BTreeSet};

/// Of all the boxes together. Several blocks then share a multiprocessor.
const MOST_BYTES: i64 = 46 << 10;
/// Between two accesses that are worth one box.
const MOST_GAP: i64 = 8;

pub struct Staged {
    pub tiles: Vec<Tile>,
    pub before: Vec<Stmt>,
    pub after: Vec<Stmt>,
}

/// The body runs at each point of `axes`, which are the threads', and of `last`. A thread is `lag` fronts behind the first.
/// `None` if an array that passes values from front to front has no small box.
pub fn stage(
    program: &mut Program,
    scope: &Scope,
    (axes, threads): (&[Axis], i64),
    last: &Axis,
    lag: &Expr,
    body: &mut Vec<Stmt>,
) -> Option<Staged> {
    align_boundaries(program, body, last);
    let original = body.clone();
    let mut by_array = BTreeMap::<BufferId, Vec<Access<'_>>>::new();
    let mut assigned = crate::analysis::Effects::of(program, &original);
    assigned.writes.retain(|memory| matches!(memory, Memory::Var(_)));
    for access in accesses(program, &original).into_iter().filter(Access::is_addressed) {
        by_array.entry(access.element?.buffer).or_default().push(access);
    }
    let mut arrays: Vec<_> = by_array.into_iter().collect();
    arrays.sort_by_key(|(_, accesses)| !accesses.iter().any(Access::writes));

    let all = [axes, std::slice::from_ref(last)].concat();
    let (mut staged, mut room, mut loaded) =
        (Staged { tiles: vec![], before: vec![], after: vec![] }, MOST_BYTES, vec![]);
    for (array, accesses) in arrays {
        let elements: Vec<_> = accesses.iter().filter_map(|access| access.element).collect();
        let is_affine = |index: &Expr| assigned.is_steady(program, index);
        let is_regular =
            program[array].side == Side::Device && elements.iter().flat_map(|element| &element.indices).all(is_affine);
        if let Mode::Update(Some(reduction)) = accesses[0].mode
            && accesses.iter().all(|access| access.mode == accesses[0].mode)
            && is_regular
            && elements
                .iter()
                .all(|element| *element == elements[0] && !element.indices.iter().any(|index| index.uses(last.var)))
        {
            gather_updates(program, axes, (elements[0], reduction), body, &mut staged)?;
            continue;
        }
        let is_read = accesses.iter().any(|access| access.mode == Mode::Read);
        let is_contended = crate::analysis::any(
            body,
            |stmt| matches!(stmt, Stmt::Update(Update { to: Target::Element(to), atomic: true, .. }) if to.buffer == array),
        );
        let bytes = |lens: &[i64]| lens.iter().product::<i64>() * array.ty.bytes() as i64;
        let fitting = (is_regular && is_read && !is_contended).then(|| bounding_box(&elements, &all)).flatten();
        let Some((corner, lens)) = fitting.filter(|(_, lens)| !lens.is_empty() && bytes(lens) <= room) else {
            (!is_read || !accesses.iter().any(Access::writes)).then_some(())?;
            continue;
        };
        let tile = Tile::of_box(program, array, &corner, &lens, padding(elements[0], &lens, axes.last()?, last, lag));
        room -= tile.bytes(program);
        redirect(program, body, array, &|element| {
            tile.at(element.indices.iter().zip(&corner).map(|(index, first)| index.clone() - first.clone()))
        });
        loaded.push(tile);
    }
    staged.before.extend(fill(program, scope, threads, &loaded));
    staged.tiles.extend(loaded);
    Some(staged)
}

/// A boundary condition names a fixed row, on the front that has reached it. With the test of that front added to them,
/// its subscripts move as the others do.
fn align_boundaries(program: &Program, body: &mut [Stmt], last: &Axis) {
    let usual: BTreeSet<_> = accesses(program, body).into_iter().filter_map(|access| access.element.cloned()).collect();
    walk_mut(body, &mut |stmt| {
        let Stmt::If(condition, then, _) = stmt else { return };
        for part in condition.conjuncts() {
            let Expr::Binary(BinaryOp::Eq, a, b) = part else { continue };
            let zero = (**a).clone() - (**b).clone();
            edit_elements(
                if zero.is_exact() && !zero.has_load() && zero.uses(last.var) { then } else { &mut [] },
                &mut |element| {
                    let others = || usual.iter().filter(|other| other.buffer == element.buffer);
                    for (dimension, index) in
                        element.indices.iter_mut().enumerate().filter(|(_, index)| !index.uses(last.var))
                    {
                        let is_usual = |moved: &Expr| {
                            others().any(|other| other.indices[dimension].distance_from(moved).is_some())
                        };
                        let moved = [1, -1]
                            .map(|sign| (index.clone() + zero.clone() * sign).simplified())
                            .into_iter()
                            .find(is_usual);
                        *index = moved.unwrap_or(index.clone());
                    }
                },
            );
        }
    });
}

/// The first corner and the extents.
fn bounding_box(elements: &[&Element], axes: &[Axis]) -> Option<(Vec<Expr>, Vec<i64>)> {
    let along = |dimension: usize| {
        let bounds = |element: &&Element| {
            let index = &element.indices[dimension];
            let at = Axis { var: axes[0].var, start: index.clone(), end: index.clone() + 1 };
            crate::schedule::hull(&at, axes)
        };
        let ranges: Vec<_> = elements.iter().map(bounds).collect::<Option<_>>()?;
        let base = &ranges[0].start;
        let starts: Vec<_> = ranges
            .iter()
            .map(|range| range.start.distance_from(base).filter(|gap| gap.abs() <= MOST_GAP))
            .collect::<Option<_>>()?;
        let ends: Vec<_> = ranges.iter().map(|range| range.end.distance_from(base)).collect::<Option<_>>()?;
        let (start, end) = (starts.into_iter().min()?, ends.into_iter().max()?);
        Some(((base.clone() + start).simplified(), end - start))
    };
    (0..elements[0].indices.len()).map(along).collect()
}

/// Neighbouring lanes find their elements in different banks if those lie an odd distance apart.
fn padding(element: &Element, lens: &[i64], lanes: &Axis, last: &Axis, lag: &Expr) -> i64 {
    let slope = |index: &Expr, axis: &Axis| offset_from(index, axis.var).map_or(0, |(scale, _)| scale);
    let step = |index: &Expr| slope(index, lanes) - slope(lag, lanes) * slope(index, last);
    let distance = |padding: i64| {
        let padded = lens
            .iter()
            .enumerate()
            .map(|(dimension, len)| if dimension + 1 == lens.len() { len + padding } else { *len });
        element.indices.iter().zip(padded).fold(0, |distance, (index, len)| distance * len + step(index))
    };
    i64::from(distance(0) % 2 == 0)
}

fn redirect(program: &mut Program, list: &mut Vec<Stmt>, array: BufferId, home: &impl Fn(&Element) -> Element) {
    for mut stmt in std::mem::take(list) {
        stmt.bodies_mut().into_iter().for_each(|body| redirect(program, body, array, home));
        for expr in stmt.exprs_mut() {
            expr.rewrite(&mut |part| match part {
                Expr::Load(element) if element.buffer == array => *element = home(element),
                _ => {}
            });
        }
        let (to, value) = match stmt {
            Stmt::Assign(Target::Element(to), value) if to.buffer == array => (to, value),
            Stmt::Update(Update { to: Target::Element(to), combine, value, .. }) if to.buffer == array => {
                let value = combine.apply(Expr::Load(home(&to)), value);
                (to, value)
            }
            _ => {
                list.push(stmt);
                continue;
            }
        };
        let var = program.add_var(format!("{}_value", program[array].name), array.ty);
        list.extend([Stmt::set(var, value), Stmt::store(home(&to), var), Stmt::store(to, var)]);
    }
}

/// Each thread adds up its own terms, and updates the element once.
fn gather_updates(
    program: &mut Program,
    axes: &[Axis],
    (element, reduction): (&Element, Reduction),
    body: &mut [Stmt],
    staged: &mut Staged,
) -> Option<()> {
    let identity = Expr::identity(reduction, element.buffer.ty.scalar()?);
    let parts =
        Tile::new(program, format!("{}_part", program[element.buffer].name).into(), axes.to_vec(), 0, identity.clone());
    walk_mut(body, &mut |stmt| match stmt {
        Stmt::Update(Update { to: Target::Element(to), atomic, .. }) if to == element => *atomic = false,
        _ => {}
    });
    edit_elements(body, &mut |other| {
        if other == element {
            *other = parts.own();
        }
    });
    let part = Expr::Load(parts.own());
    let is_used = Expr::unary(UnaryOp::Not, part.clone().equals(identity.clone()));
    let update = Stmt::update(Target::Element(element.clone()), reduction, part, true);
    staged.before.extend(parts.each(program, vec![Stmt::store(parts.own(), identity)]));
    staged.after.extend(parts.each(program, vec![Stmt::when(is_used, vec![update])]));
    staged.tiles.push(parts);
    Some(())
}
