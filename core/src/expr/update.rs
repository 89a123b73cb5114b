//! The one recogniser of updates: values such as `s + x - y`, which fold terms into `s` and so may run in any order.

use super::{BinaryOp, Reduction};

/// A value, seen as a target into which terms are folded.
pub struct Folded<'a, E> {
    pub reduction: Reduction,
    /// In the order written, each with the operator before it: the reduction's own, or a subtraction in a sum.
    pub terms: Vec<(BinaryOp, &'a E)>,
}

/// What the recogniser needs to know of one kind of expression.
pub trait Target<E> {
    fn is(&self, value: &E) -> bool;
    fn can_be_nan(&self) -> bool;
    /// The outermost operator of a value, with its operands.
    fn operation<'a>(&self, value: &'a E) -> Option<(BinaryOp, &'a E, &'a E)>;
}

/// Whether the terms mention the target again is for the caller to check.
pub fn folded<'a, E>(value: &'a E, target: &impl Target<E>) -> Option<Folded<'a, E>> {
    let (op, a, b) = target.operation(value)?;
    let reduction = if op == BinaryOp::Sub { Reduction::Sum } else { Reduction::of(op)? };
    // `max(m, x)` passes over a NaN in `x`, but `max(x, m)` takes it and then forgets `m`.
    let picks_float = matches!(reduction, Reduction::Min | Reduction::Max) && target.can_be_nan();
    let commutes = op != BinaryOp::Sub && !picks_float;
    [(a, b)].into_iter().chain(commutes.then_some((b, a))).find_map(|(carried, term)| {
        let mut update = match target.is(carried) {
            true => Folded { reduction, terms: vec![] },
            false => folded(carried, target).filter(|inner| inner.reduction == reduction)?,
        };
        update.terms.push((op, term));
        Some(update)
    })
}
