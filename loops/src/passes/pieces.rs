//! Fills a temporary in one map where several each fill a box of it, as a concatenation does.
//!
//! ```text
//! map i in 1..N: t[i] = a[i - 1]          map i in 0..N
//! map: t[0] = b                     =>        value = 0
//!                                             if 1 <= i: value = a[i - 1]
//!                                             if i == 0: value = b
//!                                             t[i] = value
//! ```
//!
//! Needs inputs that stay as they are until the last of those maps. The temporary can then be
//! computed where it is read, with its boundaries inside the interior's kernel.

use super::dead_code::remove_dead_code;
use crate::analysis::{Effects, Memory, Placement, Scope, Uses, any, is_short_map, size};
use crate::edit::{each_list, instance, reduced_vars};
use crate::ir::{Axis, BufferId, BufferKind, Element, Expr, Map, Program, Side, Stmt, Target};
use crate::schedule::guarded;
use crate::{Context, Pass};

const MOST_SIZE: usize = 400;

pub const PASS: Pass = Pass { name: "join-pieces", run: join_pieces };

fn join_pieces(program: &mut Program, context: &mut Context) {
    let uses = Uses::of(program, &program.body);
    each_list(program, &mut |program, site, list| {
        // The steps of a loop are fused by passes that want their boxes.
        let declared: Vec<_> = list
            .iter()
            .filter_map(Stmt::declared)
            .filter(|_| site.scope.axes().next().is_none() && !site.in_map)
            .collect();
        for buffer in declared {
            // One of the writes is the declaration.
            let pieces = uses.counts(Memory::Buffer(buffer)).1.saturating_sub(1);
            if pieces > 1 && program[buffer].kind == BufferKind::Temporary {
                context.note_progress(join(program, &site.scope, list, buffer, pieces).is_some());
            }
        }
    });
}

struct Piece {
    position: usize,
    /// Its part of the map that stands there, without the store.
    map: Map,
    effects: Effects,
    /// What else that map does.
    rest: Option<Stmt>,
    value: Expr,
    placement: Placement,
}

fn join(program: &mut Program, scope: &Scope, list: &mut Vec<Stmt>, buffer: BufferId, count: usize) -> Option<()> {
    let pieces: Vec<_> =
        list.iter().enumerate().filter_map(|(position, stmt)| piece(program, buffer, position, stmt)).collect();
    let (first, last) = (pieces.first()?, pieces.last()?);
    let points: f64 = pieces.iter().map(|piece| scope.count(&piece.map.axes)).sum();
    let is_worth_it = 2.0 * points >= scope.guess(&program[buffer].len)
        && pieces.iter().map(|piece| size(&piece.map.body)).sum::<usize>() <= MOST_SIZE;
    (pieces.len() == count && is_worth_it).then_some(())?;
    let can_wait = |piece: &Piece| {
        let remaining = |at: usize| {
            pieces.iter().find(|other| other.position == at).map_or(Some(&list[at]), |other| other.rest.as_ref())
        };
        let others = (piece.position..=last.position).filter_map(remaining).map(|stmt| Effects::of_one(program, stmt));
        others.into_iter().all(|other| !other.jumps && !other.conflicts(&piece.effects))
    };
    pieces.iter().all(can_wait).then_some(())?;

    let (shape, ty) = (program[buffer].shape.clone(), buffer.ty.scalar()?);
    let axes: Vec<_> =
        shape.into_iter().map(|len| Axis::upto(program.add_index("x"), len.as_count().clone())).collect();
    let (inside, value) = (scope.inside(program, &axes, &[]), program.add_var(program[buffer].name.clone(), ty));
    let indices: Vec<Expr> = axes.iter().map(|axis| axis.var.into()).collect();
    let mut whole = first.map.with(axes.clone(), vec![Stmt::set(value, Expr::number(0, ty))]);
    for Piece { map, value: own, placement, .. } in &pieces {
        let within = placement.dimensions.iter().zip(&axes).map(|(extent, axis)| {
            Axis { var: axis.var, start: extent.start.clone(), end: extent.end.clone() }.holds(axis.var)
        });
        let body = [map.body.clone(), vec![Stmt::set(value, own.clone())]].concat();
        let body = instance(program, &body, placement.axes_at(&indices).into_iter().chain([(value, value.into())]));
        whole.body.extend(guarded(inside.settled(within.fold(Expr::bool(true), Expr::and)), body));
        whole.origin.add(&map.origin);
    }
    whole.body.push(Stmt::store(Element { buffer, indices }, value));
    list.insert(last.position + 1, Stmt::Map(whole));
    pieces.into_iter().rev().for_each(|piece| _ = list.splice(piece.position..=piece.position, piece.rest));
    Some(())
}

fn piece(program: &mut Program, buffer: BufferId, position: usize, stmt: &Stmt) -> Option<Piece> {
    let Stmt::Map(map @ Map { side: Side::Device, block_size: None, .. }) = stmt else { return None };
    let store =
        map.body.iter().position(|stmt| matches!(stmt, Stmt::Assign(Target::Element(to), _) if to.buffer == buffer))?;
    let (mut own, mut rest) = (map.body[..=store].to_vec(), map.body.clone());
    rest.remove(store);
    let is_store =
        |stmt: &Stmt| Effects::of_one(program, stmt).writes.iter().any(|memory| !matches!(memory, Memory::Var(_)));
    own = own
        .into_iter()
        .enumerate()
        .filter(|(at, stmt)| *at == store || !is_store(stmt))
        .map(|(_, stmt)| stmt)
        .collect();
    // A statement that has been left out must not have assigned anything either.
    let is_plain = |stmt: &Stmt| !is_store(stmt) || matches!(stmt, Stmt::Assign(..) | Stmt::Update(_));
    let is_pure = map.body[..store].iter().all(is_plain)
        && !any(&own, |stmt| matches!(stmt, Stmt::Map(_) | Stmt::Label(_)) && !is_short_map(stmt))
        && reduced_vars(&own).is_empty();
    (is_pure && stmt.exprs().iter().all(|bound| !bound.has_load())).then_some(())?;
    [&mut own, &mut rest].into_iter().for_each(|body| remove_dead_code(program, body));

    let own = Stmt::Map(map.with(map.axes.clone(), own));
    let effects = Effects::of_one(program, &own);
    let rest = (!rest.is_empty())
        .then(|| instance(program, &[Stmt::Map(map.with(map.axes.clone(), rest))], []).pop())
        .flatten();
    let [head @ .., Stmt::Assign(Target::Element(to), value)] = &own.bodies()[0][..] else { return None };
    let placement =
        Placement::of(program, &effects, &map.axes, to).filter(|_| !effects.reads.contains(&Memory::Buffer(buffer)))?;
    Some(Piece {
        position,
        map: map.with(map.axes.clone(), head.to_vec()),
        effects,
        rest,
        value: value.clone(),
        placement,
    })
}
