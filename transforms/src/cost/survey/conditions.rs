//! Tells the conditions that loop variables and known sizes decide from those that the data does.

use super::Context;
use crate::cost::domain::{non_negative, varies};
use crate::cost::formula::Poly;
use crate::cost::work::Work;
use offlow_core::Expr;
use offlow_core::expr::{BinaryOp, UnaryOp};

/// Disjoint sets of bounds.
type Cases = Vec<Vec<Poly>>;

const MOST_CASES: usize = 32;

/// Where a condition holds, and where it fails.
pub(super) struct Decided([Cases; 2]);

fn both(a: &Cases, b: &Cases) -> Cases {
    a.iter().flat_map(|a| b.iter().map(move |b| [&a[..], b].concat())).collect()
}

impl Context<'_> {
    /// `None` if the data has a say, or a symbol alone whose value is not known.
    pub(super) fn decide(&self, condition: &Expr) -> Option<Decided> {
        self.cases(condition, false).map(Decided)
    }

    /// Beside a condition on a loop variable, one on symbols alone is a guard against empty ranges.
    fn cases(&self, condition: &Expr, is_guard: bool) -> Option<[Cases; 2]> {
        use BinaryOp::{And, Eq, Ge, Gt, Le, Lt, Ne, Or};
        let swapped = |[holds, fails]: [Cases; 2]| [fails, holds];
        let all = |[a, not_a]: [Cases; 2], [b, not_b]: [Cases; 2]| [both(&a, &b), [not_a, both(&a, &not_b)].concat()];
        let at_most = |a: &Expr, b: &Expr| {
            let slack = (self.value(b)? - self.value(a)?).simplified();
            let sides = [non_negative(&slack), non_negative(&(Expr::Int(-1) - slack.clone()))];
            let is_linear = |bound: &Poly| {
                bound.terms().flat_map(|(atoms, _)| atoms).all(|it| it.as_name().is_some() || !varies(it))
            };
            match slack.as_int() {
                Some(0..) => Some([vec![vec![]], vec![]]),
                Some(_) => Some([vec![], vec![vec![]]]),
                None if (is_guard || varies(&slack)) && sides.iter().flatten().all(is_linear) => {
                    Some(sides.map(|it| vec![it]))
                }
                None => None,
            }
        };
        let cases = match condition {
            Expr::Bool(truth) => at_most(&1.into(), &i64::from(*truth).into())?,
            Expr::Unary(UnaryOp::Not, a) => swapped(self.cases(a, is_guard)?),
            Expr::Binary(And, a, b) => {
                let is_guard =
                    is_guard || condition.names().iter().any(|name| self.values.get(*name).is_some_and(varies));
                all(self.cases(a, is_guard)?, self.cases(b, is_guard)?)
            }
            Expr::Binary(Or, a, b) => swapped(all(swapped(self.cases(a, false)?), swapped(self.cases(b, false)?))),
            Expr::Binary(Le, a, b) | Expr::Binary(Ge, b, a) => at_most(a, b)?,
            Expr::Binary(Gt, a, b) | Expr::Binary(Lt, b, a) => swapped(at_most(a, b)?),
            Expr::Binary(Eq, a, b) => all(at_most(a, b)?, at_most(b, a)?),
            Expr::Binary(Ne, a, b) => swapped(all(at_most(a, b)?, at_most(b, a)?)),
            _ => swapped(all(at_most(condition, &0.into())?, at_most(&0.into(), condition)?)),
        };
        cases.iter().all(|cases| cases.len() <= MOST_CASES).then_some(cases)
    }
}

pub(super) fn choice(decided: Option<Decided>, then: Work, otherwise: Work) -> Work {
    match decided {
        _ if then.is_nothing() && otherwise.is_nothing() => Work::NOTHING,
        Some(Decided([holds, fails])) => Work::Cases(vec![(holds, then), (fails, otherwise)]),
        None => Work::Either(vec![then, otherwise]),
    }
}
