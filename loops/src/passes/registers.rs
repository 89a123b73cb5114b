//! Keeps in a variable an element that a loop inside a map assigns in every iteration, and stores it once at the end.
//!
//! ```text
//! map i                                            map i
//!     for k: y[i] = y[i] * y[i] + A[i, k]    =>        y_value = y[i]
//!                                                      for k: y_value = y_value * y_value + A[i, k]
//!                                                      y[i] = y_value
//! ```
//!
//! Needs needless atomics cleared.

use crate::Pass;
use crate::analysis::{Footprint, Memory, as_update, escapes, has_map};
use crate::edit::{on_body, walk_mut};
use crate::ir::{BinaryOp, Element, Expr, Program, Reduction, Stmt, Target, Update, Var};
use crate::schedule::stage_in_variables;
use std::slice::from_ref;

pub const PASS: Pass = Pass {
    name: "registers",
    run: |program, _| on_body(program, |program, body| keep_in_registers(program, body, false)),
};

fn keep_in_registers(program: &mut Program, list: &mut Vec<Stmt>, in_map: bool) {
    for mut stmt in std::mem::take(list) {
        let (elements, runs) = if in_map { carried(program, &stmt) } else { (vec![], Expr::bool(true)) };
        let (mut loads, mut stores) = (vec![], vec![]);
        for element in elements {
            let var = program.add_var(format!("{}_value", program[element.buffer].name), element.buffer.ty);
            replace(&mut stmt, &element, var);
            loads.push(Stmt::set(var, Expr::Load(element.clone())));
            stores.push(Stmt::store(element, var));
        }
        let in_map = in_map || matches!(stmt, Stmt::Map(_));
        stmt.bodies_mut().into_iter().for_each(|inner| keep_in_registers(program, inner, in_map));
        let is_plain = loads.is_empty() || runs.is_number(1);
        let whole = [loads, vec![stmt], stores].concat();
        if is_plain { list.extend(whole) } else { list.push(Stmt::when(runs, whole)) }
    }
}

/// The elements that a nest of loops carries, and the condition that its innermost body runs at all.
fn carried(program: &Program, stmt: &Stmt) -> (Vec<Element>, Expr) {
    let (mut body, mut runs) = (from_ref(stmt), Expr::bool(true));
    if !matches!(stmt, Stmt::For(_)) || has_map(body) {
        return (vec![], runs);
    }
    let footprint = Footprint::of_body(program, &[], body);
    while let [Stmt::For(inner)] = body {
        let has_points = inner.axis.start.clone().less(inner.axis.end.clone());
        if !footprint.effects.keeps(program, &has_points) || inner.body.iter().any(escapes) {
            return (vec![], runs);
        }
        (body, runs) = (&inner.body, runs.and(has_points).simplified());
    }
    let is_contended = |element: &Element| {
        stmt.any(&|inner| matches!(inner, Stmt::Update(Update { to: Target::Element(to), atomic: true, .. }) if to == element))
    };
    // Other iterations of the map may be storing the same value there, and no trip needs the one before.
    let is_only_set =
        |element: &Element| footprint.accesses[&Memory::Buffer(element.buffer)].iter().all(|one| !one.reads());
    let mut elements = vec![];
    for inner in body {
        if let Stmt::Assign(Target::Element(to), _) | Stmt::Update(Update { to: Target::Element(to), .. }) = inner
            && footprint
                .accesses
                .get(&Memory::Buffer(to.buffer))
                .is_some_and(|all| all.iter().all(|one| one.element == Some(to)))
            && footprint.is_fixed_by(&to.indices, &[])
            && !footprint.private.contains(&to.buffer)
            && !is_contended(to)
            && !is_only_set(to)
            && !elements.contains(to)
        {
            elements.push(to.clone());
        }
    }
    (elements, runs)
}

fn replace(stmt: &mut Stmt, element: &Element, var: Var) {
    let body = std::slice::from_mut(stmt);
    stage_in_variables(body, &mut |other, _| (other == element).then_some(var));
    // As an update, a sum shows the planners that its trips may change places.
    walk_mut(body, &mut |stmt| {
        if let (Stmt::Assign(..), Some((to, Reduction::Sum, term))) = (&*stmt, as_update(stmt))
            && *to == Target::Var(var)
            && matches!(stmt.exprs()[0], Expr::Binary(BinaryOp::Add, before, _) if **before == var.into())
            && !term.uses(var)
        {
            *stmt = Stmt::update(Target::Var(var), Reduction::Sum, term, false);
        }
    });
}
