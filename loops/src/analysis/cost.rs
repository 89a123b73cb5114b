//! Rough costs, for choosing between ways to run the same work.
//!
//! The unit is the time of one simple operation when the whole processor is busy. [`Machine`](crate::Machine) gives the
//! other prices in it. A CPU's ratios are much like an H100's.

use super::{Scope, offset_from, own_accesses};
use crate::Machine;
use crate::ir::{Axis, BinaryOp, BufferId, Element, Expr, Function, Program, Stmt, Type};
use rustc_hash::FxHashSet;
use std::collections::BTreeMap;

/// The cost of running some statements once.
#[derive(Clone, Debug, Default)]
pub struct Cost {
    pub operations: f64,
    /// Loads and stores. Those that repeat within a list count once.
    pub accesses: f64,
}

impl Cost {
    /// Of an access that hits the nearest cache.
    pub const ACCESS: f64 = 6.0;

    pub fn of(program: &Program, scope: &Scope, body: &[Stmt]) -> Self {
        let mut cost = Self::default();
        let mut seen = FxHashSet::default();
        for stmt in body {
            stmt.exprs().into_iter().for_each(|expr| cost.operations += operations(expr, &program.machine));
            own_accesses(program, stmt, &mut |access| {
                let element = access.element.filter(|element| !element.indices.is_empty());
                cost.accesses += f64::from(element.is_some_and(|element| seen.insert((element, access.writes()))));
            });
            let times = match stmt {
                Stmt::While(..) => Scope::UNKNOWN_TRIPS,
                _ => scope.count(stmt.axes()),
            };
            cost.operations += f64::from(u8::from(matches!(stmt, Stmt::Update(_)))) + raw_cost(stmt);
            let share = if let Stmt::If(condition, ..) = stmt { scope.share(condition) } else { 1.0 };
            for (inner, times) in stmt.bodies().into_iter().zip([times * share, times]) {
                let inner = Self::of(program, &scope.about(stmt.axes()), inner);
                cost.operations += times * inner.operations;
                cost.accesses += times * inner.accesses;
            }
        }
        cost
    }

    /// With every access in the cache.
    pub fn total(&self) -> f64 {
        self.operations + Self::ACCESS * self.accesses
    }

    /// Of moving one element of the buffer to or from main memory. Faster memory than an H100's does not lower it: the
    /// fusions that pay on that card still pay on an H200, since much of their arithmetic hides behind their loads.
    pub fn traffic(program: &Program, buffer: BufferId) -> f64 {
        program.machine.byte().max(Machine::H100.byte()) * buffer.ty.bytes() as f64
    }
}

fn raw_cost(stmt: &Stmt) -> f64 {
    if let Stmt::Raw(raw) = stmt { 10.0 + raw.code.len() as f64 / 8.0 } else { 0.0 }
}

fn operations(expr: &Expr, machine: &Machine) -> f64 {
    let own = match expr {
        // Subscripts mostly fold into the access.
        Expr::Load(_) | Expr::Address(_) => return 0.0,
        Expr::Var(_) | Expr::Int(..) | Expr::Float(..) => 0.0,
        Expr::Binary(BinaryOp::Div | BinaryOp::FloorDiv | BinaryOp::Rem | BinaryOp::Mod, ..) => 12.0,
        Expr::Binary(BinaryOp::Pow, _, exponent) if exponent.is_number(2) => 1.0,
        Expr::Binary(BinaryOp::Pow, ..) => 100.0,
        Expr::Call(Function::Abs | Function::Real | Function::Imag | Function::Fmin | Function::Fmax, _) => 1.0,
        Expr::Call(Function::Sqrt, _) => 12.0,
        Expr::Call(..) => 30.0,
        _ => 1.0,
    };
    let is_narrow = expr.ty() == Type::INDEX || expr.ty().bytes() < 8;
    let weight = if is_narrow {
        0.5
    } else if expr.ty().is_inexact() {
        machine.double_precision_cost
    } else {
        1.0
    };
    own * weight + expr.children().into_iter().map(|child| operations(child, machine)).sum::<f64>()
}

/// The number of statements, operators and loads, which is what a compiler's time grows with. Arithmetic in subscripts
/// does not count: nearly all of it is shared or folded.
pub fn size(body: &[Stmt]) -> usize {
    fn nodes(expr: &Expr, in_subscript: bool) -> usize {
        let (is_load, children) = (matches!(expr, Expr::Load(_)), expr.children().into_iter());
        let below = children.map(|child| nodes(child, in_subscript || is_load)).reduce(|a, b| a + b);
        below.map_or(0, |below| below + usize::from(is_load || !in_subscript))
    }
    let mut size = 0;
    super::walk(body, &mut |stmt| size += 1 + stmt.exprs().into_iter().map(|expr| nodes(expr, false)).sum::<usize>());
    size
}

/// For each axis, the cost of making neighbouring threads differ in it: 0 if all accesses then share cache lines.
pub fn axes_by_stride(program: &Program, scope: &Scope, axes: &[Axis], body: &[Stmt]) -> Vec<f64> {
    let mut weights = BTreeMap::new();
    weigh(program, &scope.about(axes), body, 1.0, &mut weights);
    let penalty = |axis: &Axis, element: &Element| {
        let buffer = &program[element.buffer];
        let step = |(index, stride): (&Expr, &Expr)| match offset_from(index, axis.var) {
            Some((scale, _)) => scale.abs() as f64 * scope.guess(stride).abs(),
            // A clamped or looked-up subscript is taken to move as the axis does.
            None if index.uses(axis.var) => scope.guess(stride).abs(),
            None => 0.0,
        };
        let elements: f64 = element.indices.iter().zip(&buffer.strides).map(step).sum();
        // The small term breaks ties in favour of the shorter stride, and of an axis that moves at all.
        if elements == 0.0 { 0.01 } else { elements.min(8.0) - 1.0 + 1e-3 * elements.ln() }
    };
    // Other things being equal, the axis that a sum runs along goes inside.
    let is_kept = |axis: &Axis| {
        super::any(
            body,
            |stmt| matches!(stmt, Stmt::Update(update) if update.to.indices().iter().any(|index| index.uses(axis.var))),
        )
    };
    let total = |axis: &Axis| weights.iter().map(|(element, weight)| weight * penalty(axis, element)).sum::<f64>();
    // Neighbours that start their loops at different places are far apart in whatever those loops read.
    let moves_loops = |axis: &Axis| super::any(body, |stmt| stmt.axes().iter().any(|inner| inner.start.uses(axis.var)));
    axes.iter().map(|axis| total(axis) + 0.3 * f64::from(is_kept(axis)) + f64::from(moves_loops(axis))).collect()
}

fn weigh<'a>(program: &Program, scope: &Scope, body: &'a [Stmt], times: f64, weights: &mut BTreeMap<&'a Element, f64>) {
    for stmt in body {
        own_accesses(program, stmt, &mut |access| {
            if let Some(element) = access.element {
                let weight = weights.entry(element).or_default();
                *weight = weight.max(if access.writes() { 1.5 * times } else { times });
            }
        });
        for inner in stmt.bodies() {
            weigh(program, &scope.about(stmt.axes()), inner, times * scope.count(stmt.axes()), weights);
        }
    }
}
