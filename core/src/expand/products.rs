//! Sums of products: one map sets the result, and one adds every term to it.

use super::builder::{Axis, Builder, Operand, input, is_zero, scaled};
use super::elementwise::picked;
use crate::expr::{BinaryOp, Combiner, Float, Function, Reduction};
use crate::graph::{Memlet, Product};
use crate::{Diagnostic, Expr, Result, Scalar};
use indexmap::IndexMap;

const ONE: Expr = Expr::Int(1);

impl Builder<'_> {
    /// `result = beta × previous + Σ term`, where `kept` index the result and the sum runs over `summed`.
    fn contract(
        &mut self,
        kept: &[Axis],
        summed: &[Axis],
        reads: Vec<Memlet>,
        term: Expr,
        beta: &Expr,
        previous: Memlet,
    ) {
        let write = self.result.at(kept);
        if is_zero(beta) {
            self.map("init", kept, vec![], Expr::Int(0), write.clone());
        } else if scaled(beta, &self.result, input(0)) != input(0) || previous != write {
            self.map("init", kept, vec![previous], scaled(beta, &self.result, input(0)), write.clone());
        }
        let add = Memlet { wcr: Some(Combiner::Known(Reduction::Sum)), ..write };
        self.map("sum", &[kept, summed].concat(), reads, term, add);
    }

    /// NumPy's `@`.
    pub(super) fn matrix_product(&mut self, [a, b, c]: [&str; 3], product: &Product) -> Result<()> {
        let (a, b) = (self.operand(a)?, self.operand(b)?);
        let (left, right) = self.product_shapes(&a, &b, product)?;
        let inner = self.axis(left[left.len() - 1].clone());
        let row = self.axes(left.iter().rev().skip(1).take(1).cloned().collect());
        let column = self.axes(right.last().filter(|_| right.len() > 1).cloned().into_iter().collect());
        let batch = self.axes(batch_shape(&left, &right));
        let element = |operand: &Operand, shape: &[Expr], mut matrix: Vec<Axis>, transposed: bool| {
            if transposed {
                matrix.reverse();
            }
            let leading = &shape[..shape.len() - matrix.len()];
            let own = leading.iter().zip(&batch[batch.len() - leading.len()..]).filter(|(size, _)| **size != ONE);
            operand.at(&own.map(|(_, axis)| axis.clone()).chain(matrix).collect::<Vec<_>>())
        };
        let summed = vec![inner];
        let reads = vec![
            element(&a, &left, [&row[..], &summed].concat(), product.transpose_a),
            element(&b, &right, [&summed[..], &column].concat(), product.transpose_b),
        ];
        let kept = [batch, row, column].concat();
        let previous = match self.inputs.get(c).unwrap_or(&self.target) {
            same if same.subset.volume() == self.target.subset.volume() => same.at(&kept),
            smaller => smaller.stretched(&kept)?,
        };
        let term = scaled(&product.alpha, &self.result, input(0) * input(1));
        self.contract(&kept, &summed, reads, term, &product.beta, previous);
        Ok(())
    }

    /// The shapes of the two factors, once transposed. Dimensions of size 1 count only where the sizes need them.
    fn product_shapes(&self, a: &Operand, b: &Operand, product: &Product) -> Result<(Vec<Expr>, Vec<Expr>)> {
        let readings = |operand: &Operand, transposed: bool| {
            let mut all = vec![operand.squeezed(), operand.subset.sizes()];
            all.extend(operand.shape(2).into_iter().chain(operand.shape(1)));
            all.retain(|shape| !shape.is_empty());
            for shape in all.iter_mut().filter(|shape| transposed && shape.len() > 1) {
                let last = shape.len() - 1;
                shape.swap(last - 1, last);
            }
            all
        };
        let (lefts, rights) = (readings(a, product.transpose_a), readings(b, product.transpose_b));
        let pairs = lefts.iter().flat_map(|left| rights.iter().map(move |right| (left, right)));
        let misfits = |(left, right): &(&Vec<Expr>, &Vec<Expr>)| {
            let (rows, columns) = (left.iter().rev().skip(1).take(1), right.last().filter(|_| right.len() > 1));
            let mut shape: Vec<_> = batch_shape(left, right).into_iter().chain(rows.chain(columns).cloned()).collect();
            shape.retain(|size| *size != ONE);
            let (ends, begins, wanted) =
                (&left[left.len() - 1], &right[right.len().saturating_sub(2)], self.target.squeezed());
            ((*ends == ONE) != (*begins == ONE), shape.len() != wanted.len(), ends != begins, shape != wanted)
        };
        let (left, right) = pairs.min_by_key(misfits).ok_or_else(|| Diagnostic::invalid("a factor has no shape"))?;
        Ok((left.clone(), right.clone()))
    }

    pub(super) fn dot(&mut self, conjugate: bool) -> Result<()> {
        let (x, y) = (self.operand("_x")?, self.operand("_y")?);
        let axes = self.axes(x.squeezed());
        let is_complex = x.dtype.scalar().is_some_and(Scalar::is_complex);
        let left = if conjugate && is_complex { Expr::Call(Function::Conj, vec![input(0)]) } else { input(0) };
        self.contract(&[], &axes, vec![x.at(&axes), y.at(&axes)], left * input(1), &0.into(), self.target.at(&[]));
        Ok(())
    }

    pub(super) fn einsum(&mut self, subscripts: &str, alpha: &Expr, beta: &Expr) -> Result<()> {
        let malformed = |why: &str| Diagnostic::invalid(format!("the subscripts `{subscripts}` {why}"));
        let text = subscripts.replace(' ', "");
        let (given, result) = text.split_once("->").map_or((&*text, None), |(given, result)| (given, Some(result)));
        let mut operands = self.inputs.clone();
        operands.sort_keys();
        if given.split(',').count() != operands.len() || given.contains('.') {
            return Err(malformed("do not give each operand one letter for each dimension"));
        }
        let (mut axes, mut reads) = (IndexMap::<char, Axis>::new(), vec![]);
        for (letters, operand) in given.split(',').zip(operands.values()) {
            let shape = operand.shape(letters.chars().count())?;
            let axis = |(letter, size)| axes.entry(letter).or_insert_with(|| self.axis(size)).clone();
            reads.push(operand.at(&letters.chars().zip(shape).map(axis).collect::<Vec<_>>()));
        }
        let mut alone: Vec<char> = axes.keys().copied().filter(|&letter| given.matches(letter).count() == 1).collect();
        alone.sort_unstable();
        let letters = result.map_or(alone, |result| result.chars().collect());
        let kept: Option<Vec<_>> = letters.iter().map(|letter| axes.shift_remove(letter)).collect();
        let kept = kept.ok_or_else(|| malformed("give the result a letter that no operand has"))?;
        let term = scaled(alpha, &self.result, (0..reads.len()).map(input).reduce(|a, b| a * b).unwrap_or(ONE));
        self.contract(&kept, &axes.into_values().collect::<Vec<_>>(), reads, term, beta, self.target.at(&kept));
        Ok(())
    }

    pub(super) fn tensor_dot(&mut self, left: &[usize], right: &[usize], order: Option<&[usize]>) -> Result<()> {
        let (a, b) = (self.operand("_left_tensor")?, self.operand("_right_tensor")?);
        let (a_axes, mut b_axes) = (self.axes(a.subset.sizes()), self.axes(b.subset.sizes()));
        let summed = picked(&a_axes, left)?;
        if picked(&b_axes, right)?.len() != summed.len() {
            return Err(Diagnostic::invalid("the two operands name different numbers of axes to contract"));
        }
        right.iter().zip(&summed).for_each(|(&position, axis)| b_axes[position] = axis.clone());
        let free: Vec<_> = a_axes.iter().chain(&b_axes).filter(|axis| !summed.contains(axis)).cloned().collect();
        let kept = order.map_or_else(|| Ok(free.clone()), |order| picked(&free, order))?;
        let reads = vec![a.at(&a_axes), b.at(&b_axes)];
        self.contract(&kept, &summed, reads, input(0) * input(1), &0.into(), self.target.at(&kept));
        Ok(())
    }

    /// The discrete Fourier transform, by its definition.
    pub(super) fn fourier(&mut self, inverse: bool, factor: &Expr) -> Result<()> {
        let source = self.only_operand()?;
        let length = source.subset.volume();
        let (k, n) = (self.axes(vec![length.clone()]), self.axes(vec![length.clone()]));
        let turns =
            Expr::binary(BinaryOp::Mod, k[0].index.clone() * n[0].index.clone(), length.clone().cast(Scalar::I64));
        let circle = Expr::float(if inverse { 1.0 } else { -1.0 } * std::f64::consts::TAU);
        let angle = Expr::binary(BinaryOp::Div, circle * turns, length);
        let [cos, sin] = [Function::Cos, Function::Sin].map(|function| Expr::Call(function, vec![angle.clone()]));
        let twiddle = self.result.typed(&(cos + sin * Expr::Imaginary(Float::new(1.0))));
        let term = scaled(factor, &self.result, self.result.typed(&input(0)) * twiddle);
        self.contract(&k, &n, vec![source.at(&n)], term, &0.into(), self.target.at(&k));
        Ok(())
    }
}

/// The leading dimensions of two stacks of matrices, broadcast.
fn batch_shape(left: &[Expr], right: &[Expr]) -> Vec<Expr> {
    let size = |shape: &[Expr], from_end: usize| shape.iter().rev().nth(from_end).filter(|size| **size != ONE).cloned();
    (2..left.len().max(right.len())).rev().map(|at| size(left, at).or_else(|| size(right, at)).unwrap_or(ONE)).collect()
}
