//! Recognises loops whose variable steps evenly towards a bound.
//!
//! ```text
//! for (i = n; not (i < 2); i = i - k)   =>   from n down to 2, in strides of k
//! ```
//!
//! It reads only the loop's header. Whether those values are integers, and whether the body leaves them alone, is for
//! the caller to check, which knows the types and the writes around the loop.

use crate::expr::{BinaryOp, UnaryOp};
use crate::graph::{Loop, LoopTest};
use crate::{Expr, Name};

/// How a loop counts.
#[derive(Clone, Debug)]
pub struct Counting<'a> {
    pub variable: &'a Name,
    /// `None` unless setting the variable is all that the loop does first.
    pub start: Option<&'a Expr>,
    /// The variable's value on the next trip, as written.
    pub next: &'a Expr,
    /// The loop goes on while the first is below the second, or unless `is_strict`, equal to it.
    pub compared: [&'a Expr; 2],
    pub is_strict: bool,
    /// The furthest value that passes the test.
    pub limit: Expr,
    /// The size of a step, whichever way it goes. If it is a number, it is positive.
    pub stride: Expr,
    pub descending: bool,
}

impl Loop {
    pub fn counting(&self) -> Option<Counting<'_>> {
        self.counting_by(&self.condition)
    }

    /// As if `test` were the loop's condition.
    pub fn counting_by<'a>(&'a self, test: &'a Expr) -> Option<Counting<'a>> {
        let ([(variable, next)], LoopTest::First) = (self.update.as_slice(), self.test) else { return None };
        let (compared @ [low, high], is_strict) = ordering(test, true)?;
        // It is not negative while the loop goes on, so the variable must move it towards zero.
        let slack = high.clone() - low.clone() - Expr::Int(is_strict.into());
        let ((factor @ (1 | -1), rest), (1, step)) = (slack.linear_in(variable)?, next.linear_in(variable)?) else {
            return None;
        };
        let [limit, stride] = [rest, step].map(|value| (value * Expr::Int(-factor)).simplified());
        let start = match self.init.as_slice() {
            [(name, start)] if name == variable => Some(start),
            _ => None,
        };
        let moves_on = stride.as_int().is_none_or(|stride| stride > 0);
        moves_on.then_some(Counting {
            variable,
            start,
            next,
            compared,
            is_strict,
            limit,
            stride,
            descending: factor > 0,
        })
    }
}

impl<'a> Counting<'a> {
    /// What the variable is compared with, if it stands alone on its side. Unlike `limit`, it keeps the types of the text.
    pub fn bound(&self) -> Option<&'a Expr> {
        let [low, high] = self.compared;
        let (own, other) = if self.descending { (high, low) } else { (low, high) };
        (own.as_name() == Some(self.variable) && !other.names().contains(self.variable)).then_some(other)
    }
}

/// The lower and the higher side of a comparison that has this truth, and whether they must differ.
fn ordering(condition: &Expr, truth: bool) -> Option<([&Expr; 2], bool)> {
    use BinaryOp::{Ge, Gt, Le, Lt};
    match condition {
        Expr::Unary(UnaryOp::Not, inner) => ordering(inner, !truth),
        Expr::Binary(op @ (Lt | Le | Gt | Ge), a, b) => {
            Some((if matches!(op, Lt | Le) == truth { [a, b] } else { [b, a] }, matches!(op, Lt | Gt) == truth))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::parse::expression;

    /// The limit, the stride with its direction, and the bound as written.
    fn counted(condition: &str, next: &str) -> Option<String> {
        let [condition, next] = [condition, next].map(|text| expression(text).unwrap());
        let (init, update, body) = (vec![], vec![("i".into(), next)], Default::default());
        let repeated = Loop { variable: None, init, condition, update, test: LoopTest::First, body };
        let counting = repeated.counting()?;
        let direction = if counting.descending { "down" } else { "up" };
        let bound = counting.bound().map_or("none".into(), Expr::to_string);
        Some(format!("{direction} to {} by {}, bound {bound}", counting.limit, counting.stride))
    }

    #[test]
    fn spellings_of_a_count_meet_in_one_form() {
        for condition in ["i < n", "n > i", "not i >= n"] {
            assert_eq!(counted(condition, "1 + i").unwrap(), "up to n - 1 by 1, bound n");
        }
        assert_eq!(counted("i + 1 <= n", "i + 2").unwrap(), "up to n - 1 by 2, bound none");
        assert_eq!(counted("not i < 2", "i - k").unwrap(), "down to 2 by k, bound 2");
    }

    #[test]
    fn other_loops_are_not_counted() {
        for (condition, next) in [("i < n", "i - 1"), ("i < n", "2 * i"), ("2 * i < n", "i + 1"), ("i != n", "i + 1")] {
            assert_eq!(counted(condition, next), None, "{condition}; {next}");
        }
    }
}
