//! The values that the variable of a counted loop takes.

use crate::simplify::formula::is_index_arithmetic;
use crate::simplify::steps::{Escapes, Step, chain, edit_steps, from_steps, mentions};
use offlow_core::counted::Counting;
use offlow_core::dependence::at_most;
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
        let counting = repeated.counting()?;
        let start = match counting.start {
            Some(start) if is_integer(start, sdfg) => start.clone(),
            Some(start) => start.clone().cast(Scalar::I64),
            None if repeated.init.is_empty() => Expr::Name(counting.variable.clone()),
            None => return None,
        };
        Some(Self { start, ..Self::of_integers(counting, sdfg)? })
    }

    /// From the variable's present value. `None` if the loop counts in other numbers.
    pub fn of_integers(counting: Counting<'_>, sdfg: &Sdfg) -> Option<Self> {
        let Counting { variable, next, compared, limit, stride, descending, .. } = counting;
        let start = Expr::Name(variable.clone());
        let are_integers = compared.into_iter().chain([&start, next]).all(|value| is_integer(value, sdfg));
        are_integers.then(|| Self { variable: variable.clone(), start, limit, stride, descending })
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
