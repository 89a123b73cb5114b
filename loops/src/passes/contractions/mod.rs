//! Hands sums of products to the matrix library, however the maps around them are written.
//!
//! ```text
//! map i, j                                   product = Gemm of A, B
//!     map k: s += A[i, k] * B[k, j]    =>    map i, j
//!     C[i, j] += s                               C[i, j] += product[i, j]
//! ```
//!
//! Needs the sum in a variable. Each axis is a row, a column, a batch or summed, by the factors that use it, and each
//! such group may have several. A triangle is widened to its box, with zeros for the terms that the sum leaves out.

mod operands;

use crate::analysis::{Effects, Memory, Scope};
use crate::edit::{each_list, instance, nest_of_loops};
use crate::ir::{Axis, BinaryOp, Call, CallKind, Combine, Expr, Map, Program, Reduction, Stmt, Update};
use crate::schedule::hull;
use crate::{Context, Pass, Rewrite};
use offlow_core::Scalar;
use operands::Operands;

/// Below this extent a product is no work for a library.
const LEAST_EXTENT: f64 = 16.0;
/// A library is faster than a plain kernel by more than this, so a box may hold that many times the terms of its sum.
const MOST_WASTE: f64 = 8.0;

pub const PASS: Pass = Pass { name: "find-products", run: recognise_contractions };

fn recognise_contractions(program: &mut Program, context: &mut Context) {
    each_list(program, &mut |program, site, list| {
        for mut stmt in std::mem::take(list) {
            let effects = (!site.in_map && matches!(stmt, Stmt::Map(_))).then(|| Effects::of_one(program, &stmt));
            if let (Stmt::Map(map), Some(effects)) = (&mut stmt, effects) {
                let before = list.len();
                Search { program, effects, outside: &site.scope, products: list }.within(map, &[]);
                if list.len() > before {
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

/// The axes of a product. None has a bound that another moves.
struct Groups {
    batch: Vec<Axis>,
    rows: Vec<Axis>,
    columns: Vec<Axis>,
    depth: Vec<Axis>,
}

impl Search<'_> {
    fn within(&mut self, map: &mut Map, around: &[Axis]) {
        let around = [around, &map.axes].concat();
        for mut stmt in std::mem::take(&mut map.body) {
            if let Stmt::Map(inner) = &mut stmt {
                if let Some(update) = self.update(inner, &around) {
                    map.body.extend(update);
                    continue;
                }
                self.within(inner, &around);
            }
            map.body.push(stmt);
        }
    }

    /// An update by elements of products that does the same as this map.
    fn update(&mut self, sum: &Map, around: &[Axis]) -> Option<Vec<Stmt>> {
        let [Stmt::Update(update)] = sum.body.as_slice() else { return None };
        let is_one_sum = update.combine == Combine::Known(Reduction::Sum)
            && !update.to.indices().iter().any(|index| uses_any(index, &sum.axes));
        let before = self.products.len();
        let Some(value) = is_one_sum.then(|| self.product(sum, &update.value, around)).flatten() else {
            self.products.truncate(before);
            return None;
        };
        if sum.axes.iter().all(|axis| self.is_steady(axis)) {
            return Some(vec![Stmt::Update(Update { value, ..update.clone() })]);
        }
        // A zero that stands for a missing term makes a NaN of an infinity. Such an element is summed as written.
        let total = self.program.add_var("product", value.ty());
        let axes: Vec<_> =
            sum.axes.iter().map(|axis| Axis { var: self.program.add_rare_index("term"), ..axis.clone() }).collect();
        let terms =
            instance(self.program, &sum.body, sum.axes.iter().zip(&axes).map(|(old, new)| (old.var, new.var.into())));
        let at_once = vec![Stmt::Update(Update { value: total.into(), ..update.clone() })];
        let is_number = Expr::from(total).equals(total);
        Some(vec![Stmt::set(total, value), Stmt::If(is_number, at_once, nest_of_loops(axes, terms, &sum.origin))])
    }

    /// The sum of `value` over the map's axes, with a product for each of its terms.
    fn product(&mut self, sum: &Map, value: &Expr, around: &[Axis]) -> Option<Expr> {
        if let Expr::Binary(op @ (BinaryOp::Add | BinaryOp::Sub), a, b) = value {
            return Some(Expr::binary(*op, self.product(sum, a, around)?, self.product(sum, b, around)?));
        } else if let Expr::Unary(op @ crate::ir::UnaryOp::Neg, term) = value {
            return Some(Expr::unary(*op, self.product(sum, term, around)?));
        }
        let ty = value.ty().scalar().filter(|ty| *ty >= Scalar::F32)?;
        // Factors are not regrouped, since another partial product could overflow.
        let Expr::Binary(BinaryOp::Mul, a, b) = value else { return None };
        let mut factors = [(**a).clone(), (**b).clone()];
        if let Some(outer) = factors.iter().position(|factor| self.effects.keeps(self.program, factor)) {
            return Some(factors[outer].clone() * self.product(sum, &factors[1 - outer], around)?);
        }
        let (used, unused): (Vec<_>, Vec<_>) = around.iter().cloned().partition(|axis| value.uses(axis.var));
        // The fastest axis of the result is a column.
        let fastest = used.iter().rfind(|axis| !factors.iter().all(|factor| factor.uses(axis.var)))?;
        if factors[0].uses(fastest.var) {
            factors.reverse();
        }
        let groups =
            self.groups(&used, &sum.axes, &factors).filter(|_| unused.iter().all(|axis| self.is_steady(axis)))?;
        let Groups { batch, rows, columns, depth } = &groups;
        for limit in sum.axes.iter().zip(depth).flat_map(|(own, hull)| own.limits_within(hull)) {
            let factor = &mut factors[[columns, rows].iter().position(|other| !uses_any(&limit, other))?];
            *factor = Expr::select(limit, factor.clone(), Expr::number(0, ty));
        }

        let [left, right] = factors;
        let mut operands = Operands { program: self.program, scope: self.outside, code: self.products, like: sum };
        let inputs = vec![
            operands.input("left", [batch, rows, depth], left)?,
            operands.input("right", [batch, depth, columns], right)?,
        ];
        let (output, element) = operands.temporary("product", ty, [batch, rows, columns], false)?;
        let kind = CallKind::Gemm { alpha: Expr::number(1, ty), beta: Expr::number(0, ty) };
        self.products.push(Stmt::Call(Call { kind, inputs, output, side: sum.side, origin: sum.origin.clone() }));
        Some(Expr::Load(element))
    }

    /// `None` unless the product is large, and can be worked out ahead of the map.
    fn groups(&self, used: &[Axis], summed: &[Axis], [left, right]: &[Expr; 2]) -> Option<Groups> {
        let original = [used, summed].concat();
        let boxed = |axis: &Axis| {
            if self.is_steady(axis) { Some(axis.clone()) } else { hull(axis, used).filter(|hull| self.is_steady(hull)) }
        };
        let all: Vec<_> = original.iter().map(boxed).collect::<Option<_>>()?;
        let (kept, depth) = all.split_at(used.len());
        let group =
            |sides| kept.iter().filter(|axis| (left.uses(axis.var), right.uses(axis.var)) == sides).cloned().collect();
        let groups = Groups {
            batch: group((true, true)),
            rows: group((true, false)),
            columns: group((false, true)),
            depth: depth.to_vec(),
        };
        let is_large = [&groups.rows, &groups.columns, &groups.depth]
            .iter()
            .all(|group| self.outside.count(group) >= LEAST_EXTENT);
        let is_dense = self.outside.count(&all) <= MOST_WASTE * self.outside.about(used).count(&original);
        (is_large && is_dense && [left, right].iter().all(|factor| self.is_safe(factor, &all, all == original)))
            .then_some(groups)
    }

    fn is_steady(&self, axis: &Axis) -> bool {
        [&axis.start, &axis.end].iter().all(|bound| self.effects.is_steady(self.program, bound))
    }

    /// Whether the value can be computed ahead of the map, at every point of the box.
    fn is_safe(&self, value: &Expr, axes: &[Axis], is_original: bool) -> bool {
        let (mut others, scope) = (self.effects.clone(), self.outside.inside(self.program, axes, &[]));
        axes.iter().for_each(|axis| _ = others.writes.remove(&Memory::Var(axis.var)));
        let may_stray = |part: &Expr| {
            let Expr::Load(element) = part else { return false };
            let mut dimensions = element.indices.iter().zip(&self.program[element.buffer].shape);
            !dimensions.all(|(index, extent)| scope.proves_within(index, &0.into(), extent))
        };
        others.keeps(self.program, value) && (is_original || !value.any(&may_stray))
    }
}

fn uses_any(expr: &Expr, axes: &[Axis]) -> bool {
    axes.iter().any(|axis| expr.uses(axis.var))
}
