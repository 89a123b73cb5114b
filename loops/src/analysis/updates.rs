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
