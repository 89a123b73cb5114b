//! Products of vectors, matrices and batches of them.

use super::Lowerer;
use super::library::{Work, has_library_support, may_equal, misfit, shaped_like, with_rank};
use super::views::{extents, is_unit, squeezed, unit_axis};
use crate::ir::{Buffer, CallKind, Combine, Expr, Function, Reduction, Side, Slab, SlabAxis};
use offlow_core::Result;
use offlow_core::graph::Product;

const SUM: Option<Combine> = Some(Combine::Known(Reduction::Sum));

/// `c = a × b`, where all three have the same axes before their last two.
struct Matrices {
    a: Slab,
    b: Slab,
    c: Slab,
}

impl Matrices {
    /// Follows NumPy's `@`.
    fn fit(mut a: Slab, mut b: Slab, output: &Slab, product: &Product) -> Option<Self> {
        for (slab, is_transposed, is_left) in
            [(&mut a, product.transpose_a, true), (&mut b, product.transpose_b, false)]
        {
            match slab.axes.len() {
                0 => slab.axes = vec![unit_axis(); 2],
                1 => slab.axes.insert(usize::from(!is_left), unit_axis()),
                rank if is_transposed => slab.axes.swap(rank - 2, rank - 1),
                _ => {}
            }
        }
        let rank = a.axes.len().max(b.axes.len()).max(3);
        for slab in [&mut a, &mut b] {
            slab.axes.splice(..0, vec![unit_axis(); rank - slab.axes.len()]);
        }
        let agree = |a: &SlabAxis, b: &SlabAxis| is_unit(a) == is_unit(b) && may_equal(&a.extent, &b.extent);
        for (a, b) in a.axes.iter_mut().zip(&mut b.axes).take(rank - 2) {
            match (is_unit(a), is_unit(b)) {
                (true, false) => *a = SlabAxis { extent: b.extent.clone(), ..unit_axis() },
                (false, true) => *b = SlabAxis { extent: a.extent.clone(), ..unit_axis() },
                _ if !agree(a, b) => return None,
                _ => {}
            }
        }
        let shape = [&extents(&a)[..rank - 1], &extents(&b)[rank - 1..]].concat();
        let c = shaped_like(output, &shape).filter(|_| agree(&a.axes[rank - 1], &b.axes[rank - 2]))?;
        Some(Self { a, b, c })
    }

    /// A memlet may keep dimensions of size 1 that are no part of the operand, and may have some that are.
    fn find(a: &Slab, b: &Slab, output: &Slab, product: &Product) -> Result<Self> {
        let readings = |slab: &Slab| [slab.clone(), squeezed(slab)];
        let pairs = readings(a).into_iter().flat_map(|a| readings(b).map(|b| (a.clone(), b)));
        let outer_product = || {
            let (mut column, row) = (with_rank(a, 1).ok()?, with_rank(b, 2).ok()?);
            column.axes.push(unit_axis());
            Self::fit(column, row, output, &Product::default())
        };
        pairs.into_iter().find_map(|(a, b)| Self::fit(a, b, output, product)).or_else(outer_product).ok_or_else(misfit)
    }
}

impl<'g> Lowerer<'g> {
    /// `connectors` names the two factors and the optional addend.
    pub(super) fn product(
        &mut self,
        work: &Work<'g>,
        connectors: [&str; 3],
        product: &Product,
        output: &Slab,
        accumulates: bool,
    ) -> Result<()> {
        let Matrices { a, b, c } =
            Matrices::find(work.input(connectors[0])?, work.input(connectors[1])?, output, product)?;
        let (rank, shape) = (c.axes.len(), extents(&c));
        let ty = self.number_type(c.origin.buffer.ty)?;
        let [zero, one] = [0, 1].map(|value| Expr::number(value, ty));
        let (alpha, mut beta) = (self.factor(&product.alpha, ty)?, self.factor(&product.beta, ty)?);
        let mut addend = match work.optional(connectors[2]).filter(|_| beta != zero) {
            Some(addend) => broadcast(addend, &shape).ok_or_else(misfit)?,
            None => c.clone(),
        };
        if accumulates {
            (addend, beta) = (c.clone(), one.clone());
        }
        let is_matrix = !c.axes[rank - 2..].iter().any(is_unit);
        let may_call = self.side == Side::Host && (!self.in_map || work.side == Side::Device);
        let calls = is_matrix && may_call && has_library_support(ty.into());
        if (!calls && beta != one) || (addend != c && beta != zero) {
            let scaled = |value: Expr| match () {
                _ if beta == zero => zero.clone(),
                _ if beta == one => value,
                _ => beta.clone() * value,
            };
            self.over(&shape, work.side, &work.origin, |this, at| {
                let value = this.convert(Expr::Load(addend.element(at)), ty.into())?;
                this.write(c.element(at), scaled(value), &None)
            })?;
            beta = one.clone();
        }
        if calls {
            let [a, b, c] = self.with_one_batch_axis([a, b, c]);
            return self.call_library(work, CallKind::Gemm { alpha, beta }, vec![a, b], c);
        }
        let space = [shape, vec![a.axes[rank - 1].extent.clone()]].concat();
        self.over(&space, work.side, &work.origin, |this, at| {
            let (batch, [row, column, inner]) =
                (&at[..rank - 2], [rank - 2, rank - 1, rank].map(|axis| at[axis].clone()));
            let [left, right] = [(&a, [row, inner.clone()]), (&b, [inner, column])]
                .map(|(slab, own)| this.convert(Expr::Load(slab.element(&[batch, &own].concat())), ty.into()));
            let term = left? * right?;
            this.write(c.element(&at[..rank]), if alpha == one { term } else { alpha * term }, &SUM)
        })
    }

    pub(super) fn dot(&mut self, work: &Work<'g>, output: &Slab, conjugate: bool) -> Result<()> {
        let (x, ty) = (squeezed(work.input("_x")?), output.origin.buffer.ty);
        let y = shaped_like(work.input("_y")?, &extents(&x)).ok_or_else(misfit)?;
        self.over(&[], work.side, &work.origin, |this, _| this.write(output.origin.clone(), this.zero(ty), &None))?;
        self.over(&extents(&x), work.side, &work.origin, |this, at| {
            let mut left = this.convert(Expr::Load(x.element(at)), ty)?;
            if conjugate && ty.scalar().is_some_and(|ty| ty.is_complex()) {
                left = Expr::Call(Function::Conj, vec![left]);
            }
            let right = this.convert(Expr::Load(y.element(at)), ty)?;
            this.write(output.origin.clone(), left * right, &SUM)
        })
    }

    /// Merges the batch axes where all three operands allow it, so that one call does the work.
    fn with_one_batch_axis(&mut self, mut operands: [Slab; 3]) -> [Slab; 3] {
        for axis in (0..operands[2].axes.len() - 2).rev() {
            if operands[2].axes.len() > 3 && is_unit(&operands[2].axes[axis]) {
                operands.iter_mut().for_each(|slab| _ = slab.axes.remove(axis));
            }
        }
        let last = operands[2].axes.len() - 3;
        let is_even = |slab: &Slab| {
            slab.axes[..=last].windows(2).all(|pair| {
                self.stride(slab, &pair[0]) == Expr::product([self.stride(slab, &pair[1]), pair[1].extent.clone()])
            })
        };
        if last == 0 || !operands.iter().all(is_even) {
            return operands;
        }
        operands.map(|slab| {
            let (buffer, mut shape) = (&self.program[slab.origin.buffer], extents(&slab));
            let batches = Expr::product(shape.drain(..=last));
            let mut layout = Buffer::temporary(buffer.name.clone(), [vec![batches], shape].concat(), buffer.side);
            layout.strides = slab.axes[last..].iter().map(|axis| self.stride(&slab, axis)).collect();
            self.view(slab.origin.buffer.ty, layout, &slab)
        })
    }
}

/// The region, repeated so that it has this shape.
fn broadcast(slab: &Slab, shape: &[Expr]) -> Option<Slab> {
    shaped_like(slab, shape).or_else(|| {
        let padding = vec![unit_axis(); shape.len().checked_sub(slab.axes.len())?];
        let axis = |(axis, extent): (SlabAxis, &Expr)| match is_unit(&axis) {
            true => Some(SlabAxis { extent: extent.clone(), ..unit_axis() }),
            false => may_equal(&axis.extent, extent).then_some(axis),
        };
        let axes = [padding, slab.axes.clone()].concat().into_iter().zip(shape).map(axis).collect::<Option<_>>()?;
        Some(Slab { origin: slab.origin.clone(), axes })
    })
}
