//! Assignments that are updates in all but name, such as `s = s + x`.

use crate::ir::{BinaryOp, Combine, Expr, Function, Reduction, Stmt, Target, UnaryOp, Update};
use offlow_core::expr::update;

/// The statement as a target, a reduction and a term. The term may read the target too.
pub fn as_update(stmt: &Stmt) -> Option<(&Target, Reduction, Expr)> {
    match stmt {
        Stmt::Update(Update { to, combine: Combine::Known(reduction), value, .. }) => {
            Some((to, *reduction, value.clone()))
        }
        Stmt::Assign(to, value) => folded_into(&to.value(), value).map(|(reduction, term)| (to, reduction, term)),
        _ => None,
    }
}

/// The reduction and the term, if the value folds one into `before`.
pub fn folded_into(before: &Expr, value: &Expr) -> Option<(Reduction, Expr)> {
    let update::Folded { reduction, terms } = update::folded(value, &Before(before))?;
    let join = |sum: Option<Expr>, (op, term): (BinaryOp, &Expr)| {
        Some(match (sum, op) {
            (None, BinaryOp::Sub) => Expr::unary(UnaryOp::Neg, term.clone()),
            (None, _) => term.clone(),
            // As the fold does, these pass over a NaN.
            (Some(sum), BinaryOp::Min) if value.ty().is_inexact() => {
                Expr::Call(Function::Fmin, vec![sum, term.clone()])
            }
            (Some(sum), BinaryOp::Max) if value.ty().is_inexact() => {
                Expr::Call(Function::Fmax, vec![sum, term.clone()])
            }
            (Some(sum), op) => Expr::binary(op, sum, term.clone()),
        })
    };
    Some((reduction, terms.into_iter().fold(None, join)?))
}

/// `if a < b then b else a`, in any of its spellings, as the minimum or maximum that treats a NaN the same way.
pub fn as_extremum(condition: &Expr, then: &Expr, otherwise: &Expr) -> Option<Expr> {
    let (low, high) = match condition {
        Expr::Binary(BinaryOp::Lt | BinaryOp::Le, a, b) => (&**a, &**b),
        Expr::Binary(BinaryOp::Gt | BinaryOp::Ge, a, b) => (&**b, &**a),
        _ => return None,
    };
    // Only of two zeros can it matter which of two equal values is taken.
    let is_strict = matches!(condition, Expr::Binary(BinaryOp::Lt | BinaryOp::Gt, ..));
    let op = [(BinaryOp::Max, high, low), (BinaryOp::Min, low, high)]
        .into_iter()
        .find(|(_, a, b)| (*a, *b) == (then, otherwise))?
        .0;
    (is_strict || !then.ty().is_inexact()).then(|| Expr::binary(op, otherwise.clone(), then.clone()))
}

struct Before<'a>(&'a Expr);

impl update::Target<Expr> for Before<'_> {
    fn is(&self, value: &Expr) -> bool {
        value == self.0
    }

    fn can_be_nan(&self) -> bool {
        self.0.ty().is_inexact()
    }

    fn operation<'a>(&self, value: &'a Expr) -> Option<(BinaryOp, &'a Expr, &'a Expr)> {
        if let Expr::Binary(op, a, b) = value { Some((*op, a, b)) } else { None }
    }
}
