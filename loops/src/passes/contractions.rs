//! Hands sums of products to the matrix library, however the maps around them are written.
//!
//! ```text
//! map i, j                                   product = Gemm of A, B
//!     map k: s += A[i, k] * B[k, j]    =>    map i, j
//!     C[i, j] += s                               C[i, j] += product[i, j]
//! ```
//!
//! Needs the sum in a variable, and each factor to use the row or the column but not both. The two sides are gathered
//! in temporaries, which [`matrix_products`](super::matrix_products) removes again where they are plain copies.

use crate::analysis::{Effects, Scope, offset_from};
use crate::edit::each_list;
use crate::ir::{
    Axis, BinaryOp, Buffer, Call, CallKind, Combine, Element, Expr, Map, Program, Reduction, Slab, SlabAxis, Stmt,
    Update,
};
use crate::{Context, Pass, Rewrite};
use offlow_core::Scalar;

/// Below this extent a product is no work for a library.
const LEAST_EXTENT: f64 = 16.0;

pub const PASS: Pass = Pass { name: "find-products", run: recognise_contractions };

fn recognise_contractions(program: &mut Program, context: &mut Context) {
    each_list(program, &mut |program, site, list| {
        for mut stmt in std::mem::take(list) {
            if !site.in_map && matches!(stmt, Stmt::Map(_)) {
                let effects = Effects::of_one(program, &stmt);
                let before = list.len();
                Search { program, effects, outside: &site.scope, products: list }.within(&mut stmt, &[]);
                if let (Stmt::Map(map), true) = (&stmt, list.len() > before) {
                    context.remark(&map.origin, Rewrite::Contraction);
                }
            }
            list.push(stmt);
        }
    });
}

struct Search<'a> {
    program: &'a mut Program,
    /// Of the outermost map.
    effects: Effects,
    outside: &'a Scope,
    products: &'a mut Vec<Stmt>,
}

impl Search<'_> {
    fn within(&mut self, stmt: &mut Stmt, around: &[Axis]) {
        let Stmt::Map(map) = stmt else { return };
        if let Some(update) = self.update(map, around) {
            *stmt = Stmt::Update(update);
        } else {
            let around = [around, &map.axes].concat();
            map.body.iter_mut().for_each(|inner| self.within(inner, &around));
        }
    }

    /// An update by elements of products that does the same as this map.
    fn update(&mut self, sum: &Map, around: &[Axis]) -> Option<Update> {
        let ([depth], [Stmt::Update(update)]) = (sum.axes.as_slice(), sum.body.as_slice()) else { return None };
        let is_one_sum = update.combine == Combine::Known(Reduction::Sum)
            && !update.to.indices().iter().any(|index| index.uses(depth.var));
        let before = self.products.len();
        let value = is_one_sum.then(|| self.product(sum, &update.value, around)).flatten();
        if value.is_none() {
            self.products.truncate(before);
        }
        Some(Update { value: value?, ..update.clone() })
    }

    /// The sum of `value` over the map's axis, with a product for each of its terms.
    fn product(&mut self, sum: &Map, value: &Expr, around: &[Axis]) -> Option<Expr> {
        if let Expr::Binary(op @ (BinaryOp::Add | BinaryOp::Sub), a, b) = value {
            return Some(Expr::binary(*op, self.product(sum, a, around)?, self.product(sum, b, around)?));
        }
        let ty = value.ty().scalar().filter(|ty| value.ty().is_inexact() && !ty.is_narrow_float())?;
        // Factors are not regrouped, since another partial product could overflow.
        let (depth, Expr::Binary(BinaryOp::Mul, a, b)) = (sum.axes.first()?, value) else { return None };
        let factors = [&**a, &**b];
        if let Some(outer) =
            factors.iter().position(|factor| !factor.uses(depth.var) && self.effects.keeps(self.program, factor))
        {
            return Some(factors[outer].clone() * self.product(sum, factors[1 - outer], around)?);
        }
        let used: Vec<_> = around.iter().filter(|axis| value.uses(axis.var)).collect();
        let is_apart = |a: &Axis, b: &Axis| !factors.iter().any(|factor| factor.uses(a.var) && factor.uses(b.var));
        let (batch, row, column) = match used[..] {
            [row, column] => (None, row, column),
            [batch, row, column] => (Some(batch), row, column),
            _ => return None,
        };
        if !is_apart(row, column) || around.iter().any(|axis| !used.contains(&axis) && !self.is_steady(axis)) {
            return None;
        }
        let columns = self.hull(column, row)?;
        let boxed: Vec<_> = batch.into_iter().chain([row, &columns, depth]).cloned().collect();
        let scope = self.outside.inside(self.program, &boxed, &[]);
        let is_large = [row, &columns, depth].iter().all(|axis| self.outside.trips(axis) >= LEAST_EXTENT);
        if !is_large
            || !boxed.iter().all(|axis| self.is_steady(axis))
            || !self.is_safe(value, &scope, &boxed, columns == *column)
        {
            return None;
        }
        let (right, left): (Vec<_>, Vec<_>) = factors.into_iter().cloned().partition(|factor| factor.uses(column.var));
        let left = self.operand(sum, "left", batch, [row, depth], left.into_iter().reduce(|a, b| a * b)?);
        let right = self.operand(sum, "right", batch, [depth, &columns], right.into_iter().reduce(|a, b| a * b)?);
        let (output, element) = self.matrices(sum, "product", ty, batch, &[row, &columns], false);
        let kind = CallKind::Gemm { alpha: Expr::number(1, ty), beta: Expr::number(0, ty) };
        self.products.push(Stmt::Call(Call {
            kind,
            inputs: vec![left, right],
            output,
            side: sum.side,
            origin: sum.origin.clone(),
        }));
        Some(Expr::Load(element))
    }

    fn is_steady(&self, axis: &Axis) -> bool {
        [&axis.start, &axis.end].iter().all(|bound| self.effects.keeps(self.program, bound) && !bound.has_load())
    }

    /// All the columns that any row has, if at most one bound moves with the row.
    fn hull(&self, column: &Axis, row: &Axis) -> Option<Axis> {
        let extreme = |bound: &Expr, is_upper: bool| {
            let Some((scale, rest)) = offset_from(bound, row.var) else { return bound.clone() };
            let at = if (scale > 0) == is_upper { row.end.clone() - 1 } else { row.start.clone() };
            (at * scale + rest).simplified()
        };
        (!(column.start.uses(row.var) && column.end.uses(row.var))).then(|| Axis {
            var: column.var,
            start: extreme(&column.start, false),
            end: extreme(&column.end, true),
        })
    }

    /// Whether the value can be computed ahead of the map, at every point of the box.
    fn is_safe(&self, value: &Expr, scope: &Scope, axes: &[Axis], is_box: bool) -> bool {
        let mut others = self.effects.clone();
        axes.iter().for_each(|axis| _ = others.writes.remove(&crate::analysis::Memory::Var(axis.var)));
        let may_stray = |part: &Expr| {
            let Expr::Load(element) = part else { return false };
            let mut dimensions = element.indices.iter().zip(&self.program[element.buffer].shape);
            !dimensions.all(|(index, extent)| scope.proves_within(index, &0.into(), extent))
        };
        others.keeps(self.program, value) && (is_box || !value.any(&may_stray))
    }

    fn operand(&mut self, sum: &Map, name: &str, batch: Option<&Axis>, matrix: [&Axis; 2], value: Expr) -> Slab {
        // The temporary is laid out as its source is, so that filling it reads and writes side by side.
        let ends_in_first = |part: &Expr| matches!(part, Expr::Load(at) if at.indices.len() > 1 && at.indices.last().is_some_and(|index| index.uses(matrix[0].var)));
        let ty = value.ty().scalar().unwrap_or(Scalar::F64);
        let (slab, element) = self.matrices(sum, name, ty, batch, &matrix, value.any(&ends_in_first));
        let old: Vec<_> = batch.into_iter().chain(matrix).collect();
        let axes: Vec<_> =
            old.iter().map(|&axis| Axis { var: self.program.add_var_like(axis.var), ..axis.clone() }).collect();
        let values = old.iter().zip(&axes).map(|(old, new)| (old.var, new.var.into()));
        let body = crate::edit::instance(self.program, &[Stmt::store(element, value)], values);
        self.products.push(Stmt::Map(sum.with(axes, body)));
        slab
    }

    /// Declares a batch of matrices, and gives them as a slab and as the element at the axes' variables.
    fn matrices(
        &mut self,
        sum: &Map,
        name: &str,
        ty: Scalar,
        batch: Option<&Axis>,
        matrix: &[&Axis; 2],
        by_columns: bool,
    ) -> (Slab, Element) {
        let extent = |axis: &Axis| axis.extent().at_least(0).simplified();
        let order = if by_columns { [1, 0] } else { [0, 1] };
        let stored: Vec<_> = batch.into_iter().chain(order.map(|which| matrix[which])).collect();
        let shape = stored.iter().map(|axis| extent(axis)).collect();
        let buffer = self.program.add_buffer(ty, Buffer::temporary(name, shape, sum.side));
        self.products.push(Stmt::Declare(buffer));
        let along = |axis: &Axis| {
            let dimension = stored.iter().position(|stored| stored.var == axis.var).unwrap_or(0);
            SlabAxis { dimension, step: 1.into(), extent: extent(axis) }
        };
        let single = SlabAxis { dimension: 0, step: 0.into(), extent: 1.into() };
        let axes = vec![batch.map_or(single, along), along(matrix[0]), along(matrix[1])];
        let indices = stored.iter().map(|axis| (Expr::from(axis.var) - axis.start.clone()).simplified()).collect();
        (Slab { origin: Element { buffer, indices: vec![0.into(); stored.len()] }, axes }, Element { buffer, indices })
    }
}
