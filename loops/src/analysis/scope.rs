//! The loops and maps around a statement: what they prove about indices, and how many times they are likely to run.

use super::{Effects, any};
use crate::ir::{Axis, BinaryOp, Expr, Program, Stmt, Type, Var};
use offlow_core::affine::Constraints;
use std::collections::BTreeSet;

/// What a size that is not known until the program runs is taken to be.
const UNKNOWN_SIZE: f64 = 2048.0;

#[derive(Clone, Debug)]
pub struct Scope {
    /// Outermost first, each with whether its bounds still have their values inside it.
    axes: Vec<(Axis, bool)>,
    /// What some unknown sizes are expected to be, and what the rest are taken to be.
    expected: Vec<(Var, i64)>,
    unknown_size: f64,
}

impl Default for Scope {
    fn default() -> Self {
        Self::guessing(UNKNOWN_SIZE)
    }
}

impl Scope {
    /// What a number of iterations that the data decide is taken to be.
    pub const UNKNOWN_TRIPS: f64 = 32.0;

    /// The outermost scope, in which each unknown size is taken to be this.
    pub fn guessing(unknown_size: f64) -> Self {
        Self { axes: vec![], expected: vec![], unknown_size }
    }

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

    /// The same, for an axis whose bounds nothing inside it changes.
    #[must_use]
    pub fn bounded_by(&self, axis: &Axis) -> Self {
        let mut inner = self.clone();
        inner.axes.push((axis.clone(), true));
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
        let axes = self.axes.iter().cloned().chain(axes.iter().map(|axis| (axis.clone(), false))).collect();
        Self { axes, expected: self.expected.clone(), unknown_size: self.unknown_size }
    }

    /// The same, with each of these sizes expected to be about `size`.
    #[must_use]
    pub fn expecting(&self, sizes: impl IntoIterator<Item = Var>, size: i64) -> Self {
        let expected = self.expected.iter().copied().chain(sizes.into_iter().map(|var| (var, size))).collect();
        Self { expected, ..self.clone() }
    }

    /// The same, for figures that are reported.
    #[must_use]
    pub fn without_expectations(&self) -> Self {
        Self { expected: vec![], ..self.clone() }
    }

    /// The scope in which a statement's first body runs, for estimates. An unknown size that its condition keeps below a
    /// number is expected to be somewhat less than that.
    #[must_use]
    pub fn given(&self, stmt: &Stmt) -> Self {
        let Stmt::If(condition, ..) = stmt else { return self.clone() };
        condition.conjuncts().into_iter().fold(self.clone(), |scope, limit| match limit {
            Expr::Binary(BinaryOp::Le, size, most) => match (&**size, most.as_int()) {
                (Expr::Var(size), Some(most @ 2..)) if self.axis(*size).is_none() => {
                    scope.expecting([*size], most - most / 2)
                }
                _ => scope,
            },
            _ => scope,
        })
    }

    /// The variables that decide the extents of these axes, and of which nothing is known.
    pub fn unknown_sizes(&self, axes: &[Axis]) -> BTreeSet<Var> {
        let mut sizes = BTreeSet::new();
        for extent in axes.iter().map(Axis::extent) {
            extent.walk(&mut |part| match part {
                Expr::Var(var)
                    if var.ty == Type::INDEX && self.axis(*var).is_none() && self.typical(part).is_none() =>
                {
                    _ = sizes.insert(*var)
                }
                _ => {}
            });
        }
        sizes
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
            axis.start.operands(BinaryOp::Max).iter().for_each(|start| constraints.at_most(&start.polynomial(), &var));
            axis.end.operands(BinaryOp::Min).iter().for_each(|end| constraints.less(&var, &end.polynomial()));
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
        self.evaluate(expr, Some(self.unknown_size)).unwrap_or(self.unknown_size)
    }

    /// The typical number of iterations of an axis, at least 1.
    pub fn trips(&self, axis: &Axis) -> f64 {
        let extent = axis.extent();
        let grows = || self.evaluate(&extent, Some(f64::from(u32::MAX))).is_some_and(|trips| trips > 1.0);
        match self.evaluate(&extent, Some(self.unknown_size)) {
            _ if axis.var.is_rare() => 1.0,
            // Two unknowns that cancel, as in `last - first`, say nothing.
            Some(trips) if trips <= 1.0 && self.typical(&extent).is_none() && !grows() => self.unknown_size,
            Some(trips) => trips.max(1.0),
            None => Self::UNKNOWN_TRIPS,
        }
    }

    pub fn count(&self, axes: &[Axis]) -> f64 {
        axes.iter().map(|axis| self.trips(axis)).product()
    }

    /// The most iterations of a statement's maps that may run at once.
    pub fn width(&self, stmt: &Stmt) -> f64 {
        let own = if matches!(stmt, Stmt::Map(_)) { self.count(stmt.axes()) } else { 1.0 };
        let inside = self.about(stmt.axes());
        let nested = stmt.bodies().into_iter().flatten().filter(|inner| !inner.bodies().is_empty());
        own * nested.map(|inner| inside.width(inner)).fold(1.0, f64::max)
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
                None => self.expected.iter().rfind(|(own, _)| own == var).map(|(_, size)| *size as f64).or(unknown),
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
