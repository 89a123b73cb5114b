//! The loops and maps around a statement: what they prove about indices, and how many times they are likely to run.

use super::{Effects, any};
use crate::ir::{Axis, BinaryOp, Expr, Program, Stmt, Var};
use offlow_core::affine::Constraints;

/// What a size that is not known until the program runs is taken to be.
const UNKNOWN_SIZE: f64 = 2048.0;

#[derive(Clone, Debug, Default)]
pub struct Scope {
    /// Outermost first, each with whether its bounds still have their values inside it.
    axes: Vec<(Axis, bool)>,
}

impl Scope {
    /// What a number of iterations that the data decide is taken to be.
    pub const UNKNOWN_TRIPS: f64 = 32.0;

    /// The scope of a body that runs over these axes.
    #[must_use]
    pub fn inside(&self, program: &Program, axes: &[Axis], body: &[Stmt]) -> Self {
        let mut inner = self.clone();
        let is_literal = |axis: &Axis| axis.start.as_int().is_some() && axis.end.as_int().is_some();
        let effects = if axes.iter().all(is_literal) { Effects::default() } else { Effects::of(program, body) };
        for axis in axes {
            inner.axes.push((axis.clone(), effects.keeps(program, &axis.start) && effects.keeps(program, &axis.end)));
        }
        inner
    }

    /// The scope of a statement's bodies.
    #[must_use]
    pub fn within(&self, program: &Program, stmt: &Stmt) -> Self {
        self.inside(program, stmt.axes(), stmt.bodies().first().map_or(&[], |body| body))
    }

    /// The same, for estimates alone: it proves nothing about the new axes, and costs less to make.
    #[must_use]
    pub fn about(&self, axes: &[Axis]) -> Self {
        Self { axes: self.axes.iter().cloned().chain(axes.iter().map(|axis| (axis.clone(), false))).collect() }
    }

    pub fn axes(&self) -> impl DoubleEndedIterator<Item = &Axis> {
        self.axes.iter().map(|(axis, _)| axis)
    }

    pub fn axis(&self, var: Var) -> Option<&Axis> {
        self.axes().rev().find(|axis| axis.var == var)
    }

    pub fn proves_at_most(&self, a: &Expr, b: &Expr) -> bool {
        if let Some(distance) = b.distance_from(a) {
            return distance >= 0;
        }
        let mut constraints = Constraints::default();
        for (axis, _) in self.axes.iter().filter(|(_, is_steady)| *is_steady) {
            let var = Expr::Var(axis.var).polynomial();
            operands(&axis.start, BinaryOp::Max)
                .iter()
                .for_each(|start| constraints.at_most(&start.polynomial(), &var));
            operands(&axis.end, BinaryOp::Min).iter().for_each(|end| constraints.less(&var, &end.polynomial()));
        }
        constraints.proves_at_most(&a.polynomial(), &b.polynomial())
    }

    /// Whether `start <= index < end`.
    pub fn proves_within(&self, index: &Expr, start: &Expr, end: &Expr) -> bool {
        self.proves_at_most(start, index) && self.proves_at_most(&(index.clone() + 1), end)
    }

    /// A typical value, or `None` if it depends on something that is not known yet.
    pub fn typical(&self, expr: &Expr) -> Option<f64> {
        self.evaluate(expr, None)
    }

    /// A typical value, with a guess for each unknown size.
    pub fn guess(&self, expr: &Expr) -> f64 {
        self.evaluate(expr, Some(UNKNOWN_SIZE)).unwrap_or(UNKNOWN_SIZE)
    }

    /// The typical number of iterations of an axis, at least 1.
    pub fn trips(&self, axis: &Axis) -> f64 {
        let extent = axis.extent();
        match self.evaluate(&extent, Some(UNKNOWN_SIZE)) {
            // Two unknowns that cancel, as in `last - first`, say nothing.
            Some(trips) if trips <= 1.0 && self.typical(&extent).is_none() => UNKNOWN_SIZE,
            Some(trips) => trips.max(1.0),
            None => Self::UNKNOWN_TRIPS,
        }
    }

    pub fn count(&self, axes: &[Axis]) -> f64 {
        axes.iter().map(|axis| self.trips(axis)).product()
    }

    /// Whether the sizes of these statements' maps are known, so that estimates can be trusted.
    pub fn knows_sizes(&self, body: &[Stmt]) -> bool {
        body.iter().all(|stmt| {
            let is_known = stmt.axes().iter().all(|axis| self.typical(&axis.extent()).is_some());
            let matters = any(std::slice::from_ref(stmt), |inner| matches!(inner, Stmt::Map(_)));
            !matters
                || ((is_known || !matches!(stmt, Stmt::Map(_)))
                    && stmt.bodies().into_iter().all(|inner| self.about(stmt.axes()).knows_sizes(inner)))
        })
    }

    fn evaluate(&self, expr: &Expr, unknown: Option<f64>) -> Option<f64> {
        let value = |expr| self.evaluate(expr, unknown);
        match expr {
            Expr::Int(value, _) => Some(*value as f64),
            Expr::Var(var) => match self.axis(*var) {
                Some(axis) => Some((value(&axis.start)? + value(&axis.end)? - 1.0) / 2.0),
                None => unknown,
            },
            Expr::Cast(_, operand) => value(operand),
            Expr::Select(_, a, b) => Some(value(a)?.max(value(b)?)),
            Expr::Unary(_, operand) => Some(-value(operand)?),
            Expr::Binary(op, a, b) => {
                let (a, b) = (value(a)?, value(b)?);
                match op {
                    BinaryOp::Add => Some(a + b),
                    BinaryOp::Sub => Some(a - b),
                    BinaryOp::Mul => Some(a * b),
                    BinaryOp::Div | BinaryOp::FloorDiv if b != 0.0 => Some((a / b).floor()),
                    BinaryOp::Rem | BinaryOp::Mod => Some(b / 2.0),
                    BinaryOp::Min => Some(a.min(b)),
                    BinaryOp::Max => Some(a.max(b)),
                    _ => None,
                }
            }
            _ => None,
        }
    }
}

fn operands(expr: &Expr, op: BinaryOp) -> Vec<&Expr> {
    match expr {
        Expr::Binary(own, a, b) if *own == op => [operands(a, op), operands(b, op)].concat(),
        _ => vec![expr],
    }
}
