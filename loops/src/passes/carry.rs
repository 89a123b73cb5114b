//! Hands a value from one trip of a thread's loop to the next in a variable, and not through memory.
//!
//! ```text
//! for k in 1..N                      last = x[0]
//!     x[k] = f(x[k - 1])       =>    for k in 1..N
//!                                        last = f(last)
//!                                        x[k] = last
//! ```
//!
//! Needs straight code with no other store to that buffer. A temporary that nothing else reads is then dead. Unless
//! rounding is strict, the host works out first all that does not depend on the variable.

use crate::Pass;
use crate::analysis::{Effects, Memory, Uses, is_straight, offset_from};
use crate::edit::{each_list, rewrite};
use crate::ir::{BinaryOp, Element, Expr, For, Program, Side, Stmt, Target, Var};

pub const PASS: Pass = Pass { name: "carry", run: |program, context| carry_in_variables(program, context.strict_fp) };

fn carry_in_variables(program: &mut Program, strict_fp: bool) {
    each_list(program, &mut |program, site, list| {
        for mut stmt in std::mem::take(list) {
            // The host runs the loops inside its maps side by side in vectors, for which it needs their subscripts.
            if let Stmt::For(trips) = &mut stmt
                && site.side != Some(Side::Host)
                && trips.body.iter().all(is_straight)
            {
                list.extend(
                    carried(program, trips)
                        .into_iter()
                        .filter_map(|to| carry(program, trips, to, !strict_fp && !site.in_map)),
                );
            }
            list.push(stmt);
        }
    });
}

/// The elements that each trip stores, and that the next is sure to read.
fn carried(program: &Program, For { axis, body, .. }: &For) -> Vec<Element> {
    let (effects, uses) = (Effects::of(program, body), Uses::of(program, body));
    let is_steady = |index: &Expr| effects.is_steady(program, index);
    let is_carried = |to: &&Element| {
        let before = Expr::Load(to.at(axis.var, &(Expr::from(axis.var) - 1)));
        uses.counts(Memory::Buffer(to.buffer)).1 == 1
            && program[to.buffer].is_distinct()
            && to.indices.iter().chain([&axis.start, &axis.end]).all(is_steady)
            && to.indices.iter().any(|index| offset_from(index, axis.var).is_some())
            && body.iter().flat_map(Stmt::exprs).any(|expr| surely_evaluates(expr, &before))
    };
    let stored =
        body.iter().filter_map(|stmt| if let Stmt::Assign(Target::Element(to), _) = stmt { Some(to) } else { None });
    stored.filter(is_carried).cloned().collect()
}

/// Returns the statement that must come before the loop.
fn carry(program: &mut Program, For { axis, body, .. }: &mut For, to: Element, may_regroup: bool) -> Option<Stmt> {
    let (ty, name) = (to.buffer.ty.scalar()?, program[to.buffer].name.clone());
    let position = body.iter().position(|stmt| matches!(stmt, Stmt::Assign(Target::Element(own), _) if *own == to))?;
    let [last, next] = ["last", "value"].map(|role| program.add_var(format!("{name}_{role}"), ty));
    if let Stmt::Assign(target, _) = &mut body[position] {
        *target = Target::Var(next);
    }
    body.insert(position + 1, Stmt::store(to.clone(), next));
    let before = Expr::Load(to.at(axis.var, &(Expr::from(axis.var) - 1)));
    rewrite(body, &mut |part| {
        if *part == before {
            *part = last.into();
        }
    });
    // A core waits for each trip's chain of operations, so that should be one multiply-add.
    for value in body
        .iter_mut()
        .filter(|stmt| may_regroup && matches!(stmt, Stmt::Assign(Target::Var(_), _)))
        .flat_map(Stmt::exprs_mut)
    {
        if let Some((factors, Some(rest))) = as_linear(value, last).filter(|_| steps_from(value, last) > 2) {
            *value = factors.into_iter().chain([last.into()]).reduce(|a, b| a * b)? + rest;
        }
    }
    body.push(Stmt::set(last, next));
    let (runs, first) = (axis.start.clone().less(axis.end.clone()), to.at(axis.var, &(axis.start.clone() - 1)));
    Some(Stmt::set(last, Expr::select(runs, Expr::Load(first), Expr::number(0, ty)).simplified()))
}

/// The value as `factor × last + rest`, if `last` is in it once and only one of its factors is no literal.
fn as_linear(value: &Expr, last: Var) -> Option<(Vec<Expr>, Option<Expr>)> {
    let ty = value.ty().scalar().filter(|ty| ty.is_float())?;
    let Expr::Binary(op, a, b) = value else { return (*value == last.into()).then_some((vec![], None)) };
    let is_left = a.uses(last);
    let (inner, other) = if is_left { (a, b) } else { (b, a) };
    let (mut factors, rest) = as_linear(inner, last).filter(|_| !other.uses(last))?;
    let joined = |rest: Expr| {
        if is_left { Expr::binary(*op, rest, (**other).clone()) } else { Expr::binary(*op, (**other).clone(), rest) }
    };
    let rest = match op {
        BinaryOp::Mul => rest.map(joined),
        BinaryOp::Add | BinaryOp::Sub => Some(joined(rest.unwrap_or(Expr::number(0, ty)))),
        _ => return None,
    };
    factors.extend(match op {
        BinaryOp::Mul => Some((**other).clone()),
        _ => (*op == BinaryOp::Sub && !is_left).then(|| Expr::number(-1, ty)),
    });
    (factors.iter().filter(|factor| !is_moderate(factor)).count() <= 1).then_some((factors, rest))
}

/// How many operations lie between the variable and the value.
fn steps_from(value: &Expr, var: Var) -> usize {
    value
        .children()
        .into_iter()
        .filter(|child| child.uses(var))
        .map(|child| 1 + steps_from(child, var))
        .max()
        .unwrap_or(0)
}

fn is_moderate(factor: &Expr) -> bool {
    matches!(factor, Expr::Float(value, _) if (1e-3..=1e3).contains(&value.get().abs()))
}

fn surely_evaluates(expr: &Expr, part: &Expr) -> bool {
    let eager = if expr.is_conditional() { 1 } else { usize::MAX };
    expr == part || expr.children().into_iter().take(eager).any(|child| surely_evaluates(child, part))
}
