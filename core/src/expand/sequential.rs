//! Operations whose steps depend on one another. Each becomes one tasklet with loops.

use super::builder::{Axis, Builder, Operand, flat, input};
use crate::expr::{Reduction, Statement};
use crate::graph::Memlet;
use crate::{Diagnostic, Expr, Name, Result, Scalar, parse};

/// Row by row, into the lower triangle of `__l`.
const CHOLESKY: &str = "
for __r in range(ORDER):
    for __c in range(__r + 1):
        __s = __a[__r * ORDER + __c]
        for __k in range(__c):
            __s = __s - __l[__r * ORDER + __k] * CONJ(__l[__c * ORDER + __k])
        __l[__r * ORDER + __c] = sqrt(__s) if __r == __c else __s / __l[__c * ORDER + __c]
    for __c in range(__r + 1, ORDER):
        __l[__r * ORDER + __c] = 0
";

/// Gauss-Jordan elimination with row pivoting, on rows that hold the matrix and then the right-hand sides.
const ELIMINATION: &str = "
for __k in range(ORDER * WIDTH):
    __l[__k] = __a[__k]
for __c in range(ORDER):
    __p = dace.int64(__c)
    for __r in range(__c + 1, ORDER):
        if abs(__l[__r * WIDTH + __c]) > abs(__l[__p * WIDTH + __c]):
            __p = __r
    __pivot = __l[__p * WIDTH + __c]
    for __k in range(__c, WIDTH):
        __s = __l[__p * WIDTH + __k] / __pivot
        __l[__p * WIDTH + __k] = __l[__c * WIDTH + __k]
        __l[__c * WIDTH + __k] = __s
    for __r in range(ORDER):
        if __r != __c:
            __f = __l[__r * WIDTH + __c]
            for __k in range(__c, WIDTH):
                __l[__r * WIDTH + __k] = __l[__r * WIDTH + __k] - __f * __l[__c * WIDTH + __k]
";

const SCAN: &str = "
if ORDER > 0:
    __l[0] = __a[0]
    for __k in range(1, ORDER):
        __l[__k] = NEXT
";

impl Builder<'_> {
    /// Runs `code` once, with `__a` pointing at the source and `__l` at the target.
    fn run(&mut self, code: &str, values: &[(&str, &Expr)], source: &Operand, target: &Operand) -> Result<()> {
        let mut body = parse::statements(code)?;
        let value_of = |name: &Name| values.iter().find(|(known, _)| name == known).map(|(_, value)| (*value).clone());
        body.iter_mut().flat_map(Statement::exprs_mut).for_each(|expr| expr.substitute(&value_of));
        let whole = |name: &str, operand: &Operand| {
            vec![(name.into(), Memlet::new(operand.data.clone(), operand.subset.clone()))]
        };
        self.mapped("steps", &[], whole("__a", source), body, whole("__l", target));
        Ok(())
    }

    /// Room for a matrix in row-major order. A spare element keeps even the smallest an array.
    fn workspace(&mut self, axes: &[Axis]) -> Operand {
        self.temporary(self.result.dtype.clone(), vec![(flat(axes).size + 1.into()).simplified()])
    }

    pub(super) fn scan(&mut self, reduction: Reduction) -> Result<()> {
        let (source, result) = (self.only_operand()?, self.result.clone());
        let length = source.subset.volume();
        if length == Expr::Int(1) {
            return self.copy();
        }
        let next =
            Expr::binary(reduction.operator(), parse::expression("__l[__k - 1]")?, parse::expression("__a[__k]")?);
        self.run(SCAN, &[("ORDER", &length), ("NEXT", &next)], &source, &result)
    }

    pub(super) fn cholesky(&mut self, lower: bool) -> Result<()> {
        let source = self.only_operand()?;
        let axes = self.axes(square(&source)?);
        // The upper factor is the transpose of the lower factor of the transpose.
        let seen = if lower { axes.clone() } else { axes.iter().rev().cloned().collect() };
        let (given, factor) = (self.workspace(&axes), self.workspace(&axes));
        self.map("gather", &axes, vec![source.at(&seen)], input(0), cell(&given, &axes));
        let conjugate = if source.dtype.scalar().is_some_and(Scalar::is_complex) { "conj" } else { "" };
        self.run(&CHOLESKY.replace("CONJ", conjugate), &[("ORDER", &axes[0].size)], &given, &factor)?;
        self.map("scatter", &axes, vec![cell(&factor, &axes)], input(0), self.result.at(&seen));
        Ok(())
    }

    /// With no right-hand side, it solves for the identity matrix.
    pub(super) fn solve(&mut self) -> Result<()> {
        let matrix = self.operand("_ain")?;
        let axes = self.axes(square(&matrix)?);
        let (row, order) = (axes[0].clone(), axes[0].size.clone());
        let side = self.axis(self.result.subset.volume().floor_div(order.clone()).simplified());
        let side = Axis { size: self.result.squeezed().get(1).cloned().unwrap_or(side.size), ..side };
        let width = (order.clone() + side.size.clone()).simplified();
        let column = |index: Expr| [row.clone(), Axis { index, size: width.clone() }];
        let (left, right) = (column(axes[1].index.clone()), column(order.clone() + side.index.clone()));
        let (given, solved, sides) = (self.workspace(&left), self.workspace(&left), [row.clone(), side.clone()]);
        self.map("gather", &axes, vec![matrix.at(&axes)], input(0), cell(&given, &left));
        let (reads, value) = match self.inputs.get("_bin") {
            Some(known) => (vec![known.at(&sides)], input(0)),
            None => (
                vec![],
                Expr::select(Expr::binary(crate::expr::BinaryOp::Eq, row.index, side.index), 1.into(), 0.into()),
            ),
        };
        self.map("gather_sides", &sides, reads, value, cell(&given, &right));
        self.run(ELIMINATION, &[("ORDER", &order), ("WIDTH", &width)], &given, &solved)?;
        self.map("scatter", &sides, vec![cell(&solved, &right)], input(0), self.result.at(&sides));
        Ok(())
    }
}

fn square(matrix: &Operand) -> Result<Vec<Expr>> {
    let shape = matrix.shape(2)?;
    match (shape[0].clone() - shape[1].clone()).simplified() {
        Expr::Int(gap) if gap != 0 => {
            Err(Diagnostic::invalid(format!("a {} by {} matrix is not square", shape[0], shape[1])))
        }
        _ => Ok(shape),
    }
}

fn cell(workspace: &Operand, axes: &[Axis]) -> Memlet {
    Memlet::new(workspace.data.clone(), crate::Subset::point([flat(axes).index]))
}
