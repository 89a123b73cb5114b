//! Tests once whether a column is within a range, where its loops test that again and again.
//!
//! ```text
//! map i                                 map i
//!     for k                                 if first <= i < last
//!         if first <= i < last: s = a    =>     for k: s = a; b = s
//!         if first <= i < last: b = s       else
//!                                               for k: what is left
//! ```
//!
//! To a compiler, a variable that is set under such a test keeps its value from the trip before, so each would hold a
//! register throughout. Tests that an array's bounds make true go as well.

use crate::Pass;
use crate::analysis::{Effects, escapes, size, walk};
use crate::edit::{each_list, instance, reduced_vars};
use crate::ir::{BinaryOp, BufferKind, Element, Expr, Map, Program, Side, Stmt, Target, Var};
use crate::schedule::bound_on;
use std::collections::{BTreeMap, BTreeSet};

/// A smaller body has registers to spare.
const LEAST_SIZE: usize = 24;
const FEWEST_TESTS: usize = 3;
/// What is left for the other columns is a second copy, so it may be only this share of the body.
const MOST_LEFT: f64 = 0.5;

/// That an axis is at most, or at least, this value.
type Limit = (BinaryOp, Expr);

pub const PASS: Pass = Pass { name: "unswitch", run: |program, _| unswitch_ranges(program) };

fn unswitch_ranges(program: &mut Program) {
    each_list(program, &mut |program, site, list| {
        for stmt in list.iter_mut().filter(|_| !site.in_map) {
            let Stmt::Map(map @ Map { side: Side::Device, block_size: None, .. }) = stmt else { continue };
            let is_plain = size(&map.body) >= LEAST_SIZE && reduced_vars(&map.body).is_empty();
            if let Some(body) = map.axes.last().filter(|_| is_plain).and_then(|axis| unswitched(program, map, axis.var))
            {
                map.body = body;
            }
        }
    });
}

fn unswitched(program: &mut Program, map: &Map, var: Var) -> Option<Vec<Stmt>> {
    let effects = Effects::of(program, &map.body);
    if effects.jumps {
        return None;
    }
    let limits_of = |program: &Program, condition: &Expr| -> BTreeSet<_> {
        let steady = condition.conjuncts().into_iter().filter(|part| effects.is_steady(program, part));
        steady.filter_map(|part| limit(part, var)).collect()
    };
    let mut tests = BTreeMap::<_, usize>::new();
    walk(&map.body, &mut |stmt| {
        if let Stmt::If(condition, ..) = stmt {
            *tests.entry(limits_of(program, condition)).or_default() += 1;
        }
    });
    let candidates = tests.into_iter().filter(|(range, count)| !range.is_empty() && *count >= FEWEST_TESTS);
    let (range, _) = candidates.max_by_key(|(_, count)| *count)?;

    let mut outside = map.body.clone();
    crate::edit::walk_mut(&mut outside, &mut |stmt| match stmt {
        Stmt::If(condition, then, _) if limits_of(program, condition).is_superset(&range) => {
            (*condition, *then) = (Expr::bool(false), vec![])
        }
        _ => {}
    });
    // What is read without having been set was never used for these columns.
    walk(&map.body, &mut |stmt| stmt.assigned().into_iter().for_each(|own| program.allow_unset(own)));
    let mut outside = instance(program, &outside, []);
    super::tidy_body(program, &mut outside);
    (size(&outside) as f64 <= MOST_LEFT * size(&map.body) as f64).then_some(())?;
    let mut inside = map.body.clone();
    drop_tests(program, &mut inside, var, &range);
    let is_inside = range.into_iter().map(|(op, value)| Expr::binary(op, var.into(), value)).reduce(Expr::and)?;
    Some(vec![Stmt::If(is_inside, inside, outside)])
}

fn limit(comparison: &Expr, var: Var) -> Option<Limit> {
    let (op @ (BinaryOp::Le | BinaryOp::Ge), 1, value) = bound_on(comparison, var)? else { return None };
    Some((op, value))
}

/// Drops the tests that the `known` limits settle, or the accesses that the list is sure to make.
fn drop_tests(program: &Program, list: &mut Vec<Stmt>, var: Var, known: &BTreeSet<Limit>) {
    let mut known = known.clone();
    while without_settled(list, var, &known) {}
    if !list.iter().any(escapes) {
        known.extend(list.iter().flat_map(certain_elements).flat_map(|element| limits_of_array(program, element, var)));
        while without_settled(list, var, &known) {}
    }
    list.iter_mut().flat_map(Stmt::bodies_mut).for_each(|body| drop_tests(program, body, var, &known));
}

/// Returns whether a branch was opened, which may have brought others into the list.
fn without_settled(list: &mut Vec<Stmt>, var: Var, known: &BTreeSet<Limit>) -> bool {
    let mut has_opened = false;
    for stmt in std::mem::take(list) {
        let Stmt::If(condition, then, otherwise) = stmt else {
            list.push(stmt);
            continue;
        };
        let open = condition
            .conjuncts()
            .into_iter()
            .filter(|part| limit(part, var).is_none_or(|limit| !follows(&limit, known)));
        let open = open.cloned().reduce(Expr::and);
        has_opened |= open.is_none();
        match open {
            Some(condition) => list.push(Stmt::If(condition, then, otherwise)),
            None => list.extend(then),
        }
    }
    has_opened
}

fn follows((op, value): &Limit, known: &BTreeSet<Limit>) -> bool {
    let widest = if *op == BinaryOp::Le { BinaryOp::Max } else { BinaryOp::Min };
    value.operands(widest).into_iter().chain([value]).any(|tighter| known.contains(&(*op, tighter.clone())))
}

fn certain_elements(stmt: &Stmt) -> Vec<&Element> {
    fn loads(expr: &Expr) -> Vec<&Element> {
        let certain = expr.children().into_iter().take(if expr.is_conditional() { 1 } else { usize::MAX });
        if let Expr::Load(element) = expr { vec![element] } else { certain.flat_map(loads).collect() }
    }
    let stored = if let Stmt::Assign(Target::Element(to), _) = stmt { Some(to) } else { None };
    stmt.exprs().into_iter().flat_map(loads).chain(stored).collect()
}

/// What must hold of the axis for this element of an argument to exist.
fn limits_of_array(program: &Program, element: &Element, var: Var) -> Vec<Limit> {
    let buffer = &program[element.buffer];
    let dimensions = element.indices.iter().zip(&buffer.shape);
    let walked = dimensions.filter(|(index, _)| {
        index.distance_from(&var.into()).is_some() && buffer.kind == BufferKind::Argument { may_alias: false }
    });
    let tests = walked
        .flat_map(|(index, extent)| [Expr::index(0).less_or_equal(index.clone()), index.clone().less(extent.clone())]);
    tests.filter_map(|test| limit(&test, var)).collect()
}
