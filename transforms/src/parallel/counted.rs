//! Loops whose variable steps evenly towards a bound.

use super::facts::{at_most, linear_in};
use crate::simplify::formula::is_index_arithmetic;
use crate::simplify::steps::{Escapes, Step, chain, edit_steps, from_steps, mentions};
use offlow_core::expr::{BinaryOp, UnaryOp};
use offlow_core::graph::{Block, BlockKind, Loop, LoopTest};
use offlow_core::{Expr, Name, Range, Scalar, Sdfg};

#[derive(Clone, Debug)]
pub struct Counted {
    pub variable: Name,
    /// The variable itself if the loop does not set it first.
    pub start: Expr,
    /// The furthest value that passes the test.
    pub limit: Expr,
    /// The size of a step, whichever way it goes.
    pub stride: Expr,
    pub descending: bool,
}

pub fn is_integer(expr: &Expr, sdfg: &Sdfg) -> bool {
    sdfg.type_of(expr, &sdfg.symbols).map_or_else(|| is_index_arithmetic(expr, sdfg), |ty| ty.is_integer())
}

impl Counted {
    /// Reads the loop's statements. Whether the body changes what they read is for the caller to check.
    pub fn of(repeated: &Loop, sdfg: &Sdfg) -> Option<Self> {
        let [(variable, next)] = repeated.update.as_slice() else { return None };
        let start = match repeated.init.as_slice() {
            [] => Expr::Name(variable.clone()),
            [(name, start)] if name == variable && is_integer(start, sdfg) => start.clone(),
            [(name, start)] if name == variable => start.clone().cast(Scalar::I64),
            _ => return None,
        };
        let (slack, sides) = slack(&repeated.condition, true)?;
        let own = Expr::Name(variable.clone());
        if repeated.test != LoopTest::First
            || !sides.into_iter().chain([&own, &start, next]).all(|e| is_integer(e, sdfg))
        {
            return None;
        }
        let ((direction, rest), (1, step)) = (linear_in(&slack, variable)?, linear_in(next, variable)?) else {
            return None;
        };
        let oriented = |value: Expr| (value * Expr::Int(-direction)).simplified();
        let stride = oriented(step);
        let moves_on = direction.abs() == 1 && stride.as_int().is_none_or(|stride| stride > 0);
        moves_on.then(|| Self {
            variable: variable.clone(),
            start,
            limit: oriented(rest),
            stride,
            descending: direction > 0,
        })
    }

    pub fn upwards(variable: Name, start: Expr, limit: Expr) -> Self {
        Self { variable, start, limit, stride: Expr::Int(1), descending: false }
    }

    /// The names that must keep their values while the loop runs.
    pub fn bound_names(&self) -> impl Iterator<Item = &Name> {
        self.limit.names().into_iter().chain(self.stride.names())
    }

    pub fn is_unit_upwards(&self) -> bool {
        self.stride == Expr::Int(1) && !self.descending
    }

    /// `value`, negated if the loop descends, so that it grows from one trip to the next.
    pub fn oriented(&self, value: Expr) -> Expr {
        if self.descending { Expr::unary(UnaryOp::Neg, value) } else { value }
    }

    /// Zero or negative if the loop does not run.
    pub fn trips(&self) -> Expr {
        (self.oriented(self.limit.clone() - self.start.clone()).floor_div(self.stride.clone()) + Expr::Int(1))
            .simplified()
    }

    pub fn runs(&self) -> Expr {
        let (start, limit) = (self.start.clone(), self.limit.clone());
        if self.descending { at_most(limit, start) } else { at_most(start, limit) }
    }

    fn after(&self, trips: Expr) -> Expr {
        (self.start.clone() + self.oriented(trips * self.stride.clone())).simplified()
    }

    /// The variable on the last trip.
    pub fn last(&self) -> Expr {
        self.after(self.trips() - Expr::Int(1))
    }

    /// The variable once the loop has ended.
    pub fn final_value(&self) -> Expr {
        self.after(Expr::binary(BinaryOp::Max, Expr::Int(0), self.trips()))
    }

    /// The same values, upwards.
    pub fn range(&self) -> Range {
        let (start, end) = if self.descending { (self.last(), &self.start) } else { (self.start.clone(), &self.limit) };
        Range { step: self.stride.clone(), ..Range::inclusive(start.simplified(), end.simplified()) }
    }

    pub fn into_step(self, label: Name, body: Vec<Step>) -> Step {
        let own = Expr::Name(self.variable.clone());
        let test = if self.descending { BinaryOp::Ge } else { BinaryOp::Le };
        let repeated = Loop {
            variable: Some(self.variable.clone()),
            update: vec![(self.variable.clone(), (own.clone() + self.oriented(self.stride.clone())).simplified())],
            init: vec![(self.variable, self.start)],
            condition: Expr::binary(test, own, self.limit),
            test: LoopTest::First,
            body: from_steps(body),
        };
        Step::Run(Block::new(label, BlockKind::Loop(Box::new(repeated))))
    }
}

/// What is non-negative exactly when a comparison of integers has this truth, and the two sides compared.
fn slack(condition: &Expr, truth: bool) -> Option<(Expr, [&Expr; 2])> {
    use BinaryOp::{Ge, Gt, Le, Lt};
    let (op, a, b) = match condition {
        Expr::Unary(UnaryOp::Not, inner) => return slack(inner, !truth),
        Expr::Binary(op @ (Lt | Le | Gt | Ge), a, b) => (*op, &**a, &**b),
        _ => return None,
    };
    let (low, high) = if matches!(op, Lt | Le) == truth { (a, b) } else { (b, a) };
    let strict = matches!(op, Lt | Gt) == truth;
    Some((high.clone() - low.clone() - Expr::Int(strict.into()), [a, b]))
}

/// Gives a `while` loop the assignment that ends its body as its update, if that is what steers it.
pub fn adopt_update(repeated: &mut Loop) {
    let is_while = repeated.update.is_empty() && repeated.test == LoopTest::First;
    if !is_while || chain(&repeated.body).is_none() || Escapes::of(&repeated.body).continues {
        return;
    }
    edit_steps(&mut repeated.body, |mut steps| {
        steps.retain(|step| !step.is_empty_state());
        let steers = |step: &mut Step| matches!(step, Step::Set(name, value) if mentions(&repeated.condition, name) && mentions(value, name));
        if let Some(Step::Set(name, value)) = steps.pop_if(steers) {
            repeated.variable = Some(name.clone());
            repeated.update.push((name, value));
        }
        steps
    });
}
