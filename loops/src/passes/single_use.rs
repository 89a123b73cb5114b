//! Moves a value that is used once into the statement that uses it, and turns a branch between two values into a choice.
//!
//! ```text
//! s = 2 * x[i]    =>    y[i] = 2 * x[i] + 1
//! y[i] = s + 1
//! ```
//!
//! Guarantees whole expressions for passes that match them, and code that reads like the user's.

use crate::Pass;
use crate::analysis::{Effects, Memory, Uses, size};
use crate::edit::on_body;
use crate::ir::{Element, Expr, Program, Side, Stmt, Target, Var};
use std::slice::from_ref;

/// A longer expression is easier to read in parts.
const MOST_OPERATORS: usize = 40;
/// Values that wait for their use. It keeps the pass linear.
const MOST_WAITING: usize = 48;

pub const PASS: Pass = Pass {
    name: "inline-values",
    run: |program, _| on_body(program, |program, body| inline_single_uses(program, body)),
};

pub fn inline_single_uses(program: &Program, body: &mut Vec<Stmt>) {
    let uses = Uses::of(program, body);
    inline(program, &uses, body);
}

fn inline(program: &Program, uses: &Uses, list: &mut Vec<Stmt>) {
    let mut done: Vec<Option<Stmt>> = vec![];
    // Assignments whose value would still be the same here, by their position.
    let mut waiting: Vec<(Var, usize)> = vec![];
    for mut stmt in std::mem::take(list) {
        stmt.bodies_mut().into_iter().for_each(|inner| inline(program, uses, inner));
        if let Some(choice) = as_choice(&stmt) {
            stmt = choice;
        }
        if !matches!(stmt, Stmt::While(..)) {
            let is_on_device = matches!(&stmt, Stmt::Map(map) if map.side == Side::Device);
            // A later pass may move the bounds of a device map into its kernel.
            let is_out_of_reach = |at: &Element| is_on_device && program[at.buffer].side == Side::Host;
            for expr in stmt.exprs_mut() {
                substitute(expr, false, &mut |var, is_lazy| {
                    let slot = &mut done[waiting.iter().find(|(own, _)| *own == var)?.1];
                    // A load under a condition would become a branch.
                    let must_stay = |part: &Expr| matches!(part, Expr::Load(at) if is_lazy || is_out_of_reach(at));
                    let is_free = |stmt: &mut Stmt| !stmt.exprs()[0].any(&must_stay);
                    if let Stmt::Assign(_, value) = slot.take_if(is_free)? { Some(value) } else { None }
                });
            }
        }
        let effects = Effects::of_one(program, &stmt);
        let holds = |at: usize| done[at].as_ref().is_some_and(|stmt| effects.keeps(program, stmt.exprs()[0]));
        waiting.drain(..waiting.len().saturating_sub(MOST_WAITING));
        waiting.retain(|(_, at)| !effects.jumps && holds(*at));
        if let Stmt::Assign(Target::Var(var), value) = &stmt
            && uses.counts(Memory::Var(*var)) == (1, 1)
            && !value.uses(*var)
            && size(from_ref(&stmt)) <= MOST_OPERATORS
        {
            waiting.push((*var, done.len()));
        }
        done.push(Some(stmt));
    }
    list.extend(done.into_iter().flatten());
}

fn substitute(expr: &mut Expr, is_lazy: bool, value_of: &mut impl FnMut(Var, bool) -> Option<Expr>) {
    if let Expr::Var(var) = expr {
        if let Some(value) = value_of(*var, is_lazy) {
            *expr = value;
        }
        return;
    }
    let is_conditional = expr.is_conditional();
    for (position, child) in expr.children_mut().into_iter().enumerate() {
        substitute(child, is_lazy || (is_conditional && position > 0), value_of);
    }
}

fn as_choice(stmt: &Stmt) -> Option<Stmt> {
    let Stmt::If(condition, then, otherwise) = stmt else { return None };
    let ([Stmt::Assign(to, a)], [Stmt::Assign(same, b)]) = (then.as_slice(), otherwise.as_slice()) else { return None };
    (to == same && a.ty().scalar().is_some())
        .then(|| Stmt::Assign(to.clone(), Expr::select(condition.clone(), a.clone(), b.clone())))
}
