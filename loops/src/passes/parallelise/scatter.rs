//! A loop whose trips meet only to overwrite each other. The last trip to write an element is found first.
//!
//! ```text
//! for i: y[at[i]] = x[i]    =>    map i: atomic owner[at[i]] max= i + 1
//!                                 map i: if owner[at[i]] == i + 1: y[at[i]] = x[i]
//! ```

use super::independent::with_atomics;
use super::nest::Nest;
use super::{Place, slice};
use crate::analysis::{Dependences, Memory, Mode};
use crate::edit::numbered;
use crate::ir::{Axis, Buffer, BufferId, Element, Expr, Map, Program, Reduction, Side, Stmt, Target};
use offlow_core::Scalar;
use std::collections::{BTreeMap, BTreeSet};

pub fn last_wins(program: &mut Program, at: &Place, nest: &Nest, strict_fp: bool) -> Option<Vec<Stmt>> {
    // One core stores faster than several can settle who may.
    (at.side == Side::Device && at.is_alone()).then_some(())?;
    let reduced = nest.states(program);
    reduced.iter().all(|var| nest.reduces(program, *var, strict_fp)).then_some(())?;
    let dependences = Dependences::of(program, &nest.axes, &nest.body);
    let only_overwritten = |memory| {
        let Memory::Buffer(buffer) = memory else { return None };
        let is_store = |site: &crate::analysis::Site<'_>| {
            site.mode == Mode::Write && site.element.is_some_and(|to| to.buffer == buffer)
        };
        dependences.sites[&memory].iter().all(is_store).then_some(buffer)
    };
    let targets: Vec<_> = dependences.carried(&nest.vars(), strict_fp).map(only_overwritten).collect::<Option<_>>()?;
    let (mut body, _) = with_atomics(program, nest, &dependences);
    targets.first()?;

    let trip = program.add_index("trip");
    let (count, coordinates) = numbered(&nest.axes, &trip.into());
    let ty = if count.as_int().is_some_and(|count| count < u32::MAX.into()) { Scalar::U32 } else { Scalar::U64 };
    let ticket = (Expr::from(trip) + 1).cast(ty);
    let (mut code, mut owners) = (vec![], BTreeMap::new());
    for target in targets {
        let shape = program[target].shape.clone();
        let owner = program.add_buffer(ty, Buffer::temporary("owner", shape, at.side));
        code.extend([Stmt::Declare(owner), cleared(program, owner, ty, nest)]);
        owners.insert(target, owner);
    }
    let owner_of = |to: &Element| Some(Element { buffer: *owners.get(&to.buffer)?, indices: to.indices.clone() });
    let claim = |to: &Element| Some(Stmt::update(Target::Element(owner_of(to)?), Reduction::Max, ticket.clone(), true));
    let mut claims = slice::without_stores(program, &body, &BTreeSet::new(), &claim)?;
    drop_updates_of(&mut claims, &reduced);
    only_by_owners(&mut body, &|to| Some(Expr::Load(owner_of(to)?).equals(ticket.clone())));
    for part in [claims, body] {
        let own = program.add_var_like(trip);
        let part = Nest::copy(program, &[coordinates.clone(), part].concat(), &reduced, [(trip, own.into())]);
        code.push(Stmt::Map(Map::new(vec![Axis::upto(own, count.clone())], part, at.side, nest.origin.clone())));
    }
    Some(code)
}

fn cleared(program: &mut Program, buffer: BufferId, ty: Scalar, nest: &Nest) -> Stmt {
    let shape = program[buffer].shape.clone();
    let axes: Vec<_> = shape.into_iter().map(|extent| Axis::upto(program.add_index("i"), extent)).collect();
    let element = Element { buffer, indices: axes.iter().map(|axis| axis.var.into()).collect() };
    Stmt::Map(Map::new(axes, vec![Stmt::store(element, Expr::number(0, ty))], Side::Device, nest.origin.clone()))
}

fn drop_updates_of(list: &mut Vec<Stmt>, vars: &BTreeSet<crate::ir::Var>) {
    list.retain(
        |stmt| !matches!(stmt, Stmt::Update(update) if matches!(update.to, Target::Var(var) if vars.contains(&var))),
    );
    list.iter_mut().flat_map(Stmt::bodies_mut).for_each(|body| drop_updates_of(body, vars));
}

fn only_by_owners(list: &mut [Stmt], is_owner: &impl Fn(&Element) -> Option<Expr>) {
    for stmt in list {
        stmt.bodies_mut().into_iter().for_each(|body| only_by_owners(body, is_owner));
        if let Stmt::Assign(Target::Element(to), _) = &*stmt
            && let Some(is_owner) = is_owner(to)
        {
            *stmt = Stmt::when(is_owner, vec![stmt.clone()]);
        }
    }
}
