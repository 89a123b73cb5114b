//! Brings the spellings of a loop's state to one: variables, and updates where the order does not matter.
//!
//! ```text
//! for i                                  s = total[0]
//!     total[0] = total[0] + x[i]   =>    for i: s += x[i]; y[i] = s
//!     y[i] = total[0]                    total[0] = s
//! ```

use super::Place;
use super::nest::{Nest, may_reorder};
use crate::analysis::{
    Effects, Footprint, Memory, Mode, Uses, accesses, any, as_extremum, as_update, incoming_variables, offset_from,
};
use crate::edit::walk_mut;
use crate::ir::{BufferKind, Element, Expr, For, Program, Reduction, Stmt, Target, Update, Var};
use crate::schedule::{guarded, stage_in_variables};
use std::collections::BTreeSet;

/// A recurrence of a higher order has too many coefficients to compose.
const HIGHEST_ORDER: i64 = 4;

pub fn in_variables(program: &mut Program, uses: &Uses, at: &Place, repeated: For, strict_fp: bool) -> Nest {
    let For { mut axis, body, origin, .. } = repeated;
    let (effects, mut before) = (Effects::of(program, &body), vec![]);
    for bound in [&mut axis.start, &mut axis.end] {
        if !effects.is_steady(program, bound) {
            let var = program.add_index("bound");
            before.push(Stmt::set(var, std::mem::replace(bound, var.into())));
        }
    }
    let mut nest = Nest { axes: vec![axis], body, origin, live: at.live.clone(), before, after: vec![] };
    let inside = Uses::of(program, &nest.body);
    walk_mut(&mut nest.body, &mut |stmt| respell(stmt, strict_fp));
    for element in fixed_elements(program, at, &nest) {
        let (reads, writes) = inside.counts(Memory::Buffer(element.buffer));
        // The one other write is its declaration.
        let is_confined = program[element.buffer].kind == BufferKind::Temporary
            && uses.counts(Memory::Buffer(element.buffer)) == (reads, writes + 1);
        stage(program, &mut nest, &element, is_confined);
    }
    walk_mut(&mut nest.body, &mut |stmt| respell(stmt, strict_fp));
    nest
}

/// The elements that the loop writes, and that are all that it touches of their buffers.
fn fixed_elements(program: &Program, at: &Place, nest: &Nest) -> Vec<Element> {
    let footprint = Footprint::of_body(program, &nest.axes, &nest.body);
    let fixed = |memory: Memory| {
        let all = &footprint.accesses[&memory];
        let element = all[0].element.filter(|first| all.iter().all(|access| access.element == Some(first)))?;
        // A planner can share out a sum in memory in more ways than one in a variable.
        let is_sum =
            all.iter().all(|access| access.mode == all[0].mode) && all[0].mode == Mode::Update(Some(Reduction::Sum));
        let is_plain = element.buffer.ty.scalar().is_some()
            && (!is_sum || at.is_alone())
            && footprint.is_fixed_by(&element.indices, &[])
            && !element.indices.iter().any(Expr::has_load)
            && !any(&nest.body, |stmt| matches!(stmt, Stmt::Map(map) if !suits_variable(program, &map.body, memory)));
        // Another thread may use the element, unless this one is sure to write it.
        let is_target = |stmt: &Stmt| matches!(stmt, Stmt::Assign(Target::Element(to), _) if to == element);
        let is_contended = any(
            &nest.body,
            |stmt| matches!(stmt, Stmt::Update(update) if update.atomic && update.to.value() == Expr::Load(element.clone())),
        );
        (is_plain && (at.is_alone() || (nest.body.iter().any(is_target) && !is_contended))).then(|| element.clone())
    };
    footprint.shared_writes().filter_map(fixed).collect()
}

/// A map may read a variable from outside or reduce into it, but not both.
fn suits_variable(program: &Program, body: &[Stmt], memory: Memory) -> bool {
    let modes: Vec<_> =
        accesses(program, body).iter().filter(|access| access.memory == memory).map(|access| access.mode).collect();
    modes.iter().all(|mode| *mode == modes[0] && matches!(mode, Mode::Read | Mode::Update(Some(_))))
}

fn stage(program: &mut Program, nest: &mut Nest, element: &Element, is_confined: bool) {
    let var = program.add_var(program[element.buffer].name.clone(), element.buffer.ty);
    stage_in_variables(&mut nest.body, &mut |other, _| (other == element).then_some(var));
    walk_mut(&mut nest.body, &mut |stmt| match stmt {
        Stmt::Update(update) if update.to == Target::Var(var) => update.atomic = false,
        _ => {}
    });
    if is_confined && !incoming_variables(program, &nest.body).contains(&var) {
        return;
    }
    let runs = nest.axes[0].start.clone().less(nest.axes[0].end.clone());
    nest.before.push(Stmt::set(var, load_if_there(program, element.clone(), runs.clone())));
    let is_there = runs.and(program[element.buffer].holds(&element.indices));
    nest.after.extend(guarded(is_there, vec![Stmt::store(element.clone(), var)]));
    nest.live.add(var);
}

/// The program itself may read the element only under a condition, and it may not exist otherwise.
fn load_if_there(program: &Program, element: Element, condition: Expr) -> Expr {
    let is_there = condition.and(program[element.buffer].holds(&element.indices));
    let zero = element.buffer.ty.scalar().map_or(Expr::index(0), |ty| Expr::number(0, ty));
    Expr::select(is_there, Expr::Load(element), zero).simplified()
}

fn respell(stmt: &mut Stmt, strict_fp: bool) {
    if let Stmt::If(condition, then, otherwise) = &*stmt
        && let ([Stmt::Assign(Target::Var(var), value)], []) = (then.as_slice(), otherwise.as_slice())
        && let Some(extremum) = as_extremum(condition, value, &(*var).into())
    {
        *stmt = Stmt::set(*var, extremum);
    }
    if let Stmt::Assign(_, value) = stmt {
        value.rewrite(&mut |part| {
            if let Expr::Select(condition, a, b) = part
                && let Some(extremum) = as_extremum(condition, a, b)
            {
                *part = extremum;
            }
        });
    }
    if matches!(stmt, Stmt::Assign(..))
        && let Some((to, reduction, term)) = as_update(stmt)
        && may_reorder(reduction, &term, strict_fp)
        && !term.any(&|part| *part == to.value())
    {
        *stmt = Stmt::update(to.clone(), reduction, term, false);
    }
}

/// Keeps in variables what a trip reads of an array that the trips just before it wrote.
///
/// ```text
///                                          last = y[0]
/// for i in 1..N: y[i] = f(y[i - 1])   =>   for i in 1..N: next = f(last); y[i] = next; last = next
/// ```
pub fn rotate(program: &mut Program, nest: &mut Nest) {
    let [axis] = nest.axes.as_slice() else { return };
    let (axis, footprint) = (axis.clone(), Footprint::of_body(program, &nest.axes, &nest.body));
    let is_shared = |memory| {
        any(&nest.body, |stmt| match stmt {
            Stmt::Map(_) | Stmt::Update(Update { atomic: true, .. }) => {
                Effects::of_one(program, stmt).writes.contains(&memory)
            }
            _ => false,
        })
    };
    let own = footprint.shared_writes().filter(|memory| !is_shared(*memory));
    let windows: Vec<_> = own.filter_map(|memory| window(program, &footprint, axis.var, memory)).collect();
    for window in windows {
        let ty = window[0].buffer.ty;
        let vars: Vec<_> =
            window.iter().map(|element| program.add_var(program[element.buffer].name.clone(), ty)).collect();
        let runs = axis.start.clone().less(axis.end.clone());
        for (element, var) in window.iter().zip(&vars).skip(1) {
            let first = at_trip(element, axis.var, &axis.start);
            nest.before.push(Stmt::set(*var, load_if_there(program, first, runs.clone())));
        }
        stage_in_variables(&mut nest.body, &mut |element, _| Some(vars[window.iter().position(|own| own == element)?]));
        store_after_each_write(&mut nest.body, vars[0], &window[0]);
        nest.body.insert(0, Stmt::set(vars[0], load_if_there(program, window[0].clone(), Expr::bool(true))));
        nest.body.extend(vars.windows(2).rev().map(|pair| Stmt::set(pair[1], pair[0])));
    }
}

/// The element that a trip writes, followed by those of the trips before it, as far back as it reads.
fn window(program: &Program, footprint: &Footprint<'_>, var: Var, memory: Memory) -> Option<Vec<Element>> {
    let all = &footprint.accesses[&memory];
    let own = all.iter().find(|access| access.writes())?.element.filter(|own| own.buffer.ty.scalar().is_some())?;
    let is_fixed = |rest: &Expr| footprint.effects.is_steady(program, rest);
    let is_linear = |index: &Expr| is_fixed(index) || offset_from(index, var).is_some_and(|(_, rest)| is_fixed(&rest));
    (own.indices.iter().all(is_linear) && !own.indices.iter().all(is_fixed)).then_some(())?;
    let mut window: Vec<_> = (0..=HIGHEST_ORDER).map(|back| at_trip(own, var, &(Expr::from(var) - back))).collect();
    let distances = all.iter().map(|access| {
        window.iter().position(|element| Some(element) == access.element).filter(|back| *back == 0 || !access.writes())
    });
    let order = distances.collect::<Option<BTreeSet<_>>>()?.pop_last().filter(|order| *order > 0)?;
    window.truncate(order + 1);
    Some(window)
}

fn at_trip(element: &Element, var: Var, trip: &Expr) -> Element {
    let mut moved = element.clone();
    for index in &mut moved.indices {
        index.substitute(&|other| (other == var).then(|| trip.clone()));
        index.simplify();
    }
    moved
}

fn store_after_each_write(list: &mut Vec<Stmt>, var: Var, element: &Element) {
    for mut stmt in std::mem::take(list) {
        let writes = matches!(&stmt, Stmt::Assign(to, _) | Stmt::Update(Update { to, .. }) if *to == Target::Var(var));
        stmt.bodies_mut().into_iter().for_each(|body| store_after_each_write(body, var, element));
        list.push(stmt);
        list.extend(writes.then(|| Stmt::store(element.clone(), var)));
    }
}
