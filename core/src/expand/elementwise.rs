//! Operations that compute each element of the result on its own.

use super::builder::{Axis, Builder, input, is_zero, scaled};
use crate::expr::BinaryOp;
use crate::{Diagnostic, Expr, Result};

pub(super) fn no_such_axis(axis: usize, rank: usize) -> Diagnostic {
    Diagnostic::invalid(format!("axis {axis} is named, but the operand has {rank} dimensions"))
}

/// The axes at these positions.
pub(super) fn picked(axes: &[Axis], positions: &[usize]) -> Result<Vec<Axis>> {
    positions.iter().map(|&at| axes.get(at).cloned().ok_or_else(|| no_such_axis(at, axes.len()))).collect()
}

impl Builder<'_> {
    pub(super) fn copy(&mut self) -> Result<()> {
        let axes = self.axes(self.result.squeezed());
        self.map("copy", &axes, vec![self.only_operand()?.at(&axes)], input(0), self.result.at(&axes));
        Ok(())
    }

    pub(super) fn fill(&mut self, value: &Expr) -> Result<()> {
        let axes = self.axes(self.result.squeezed());
        let reads: Vec<_> = self.inputs.values().map(|given| given.at(&[])).collect();
        let value = if reads.is_empty() { value.clone() } else { input(0) };
        self.map("fill", &axes, reads, value, self.result.at(&axes));
        Ok(())
    }

    pub(super) fn merge(&mut self) -> Result<()> {
        let axes = self.axes(self.result.subset.sizes());
        let reads = ["_mrg_mask", "_mrg_t", "_mrg_f"].map(|connector| self.operand(connector)?.stretched(&axes));
        let value = Expr::select(input(0), input(1), input(2));
        self.map("merge", &axes, reads.into_iter().collect::<Result<_>>()?, value, self.result.at(&axes));
        Ok(())
    }

    pub(super) fn broadcast(&mut self, new_axis: Option<usize>) -> Result<()> {
        let (source, axes) = (self.only_operand()?, self.axes(self.result.subset.sizes()));
        let read = match new_axis {
            None => source.stretched(&axes)?,
            Some(new) if new < axes.len() => source.at(&[&axes[..new], &axes[new + 1..]].concat()),
            Some(new) => return Err(no_such_axis(new, axes.len())),
        };
        self.map("broadcast", &axes, vec![read], input(0), self.result.at(&axes));
        Ok(())
    }

    pub(super) fn rotate(&mut self, axis: usize, shift: &Expr) -> Result<()> {
        let source = self.only_operand()?;
        let axes = self.axes(source.subset.sizes());
        let mut shifted = axes.clone();
        let Axis { index, size } = shifted.get_mut(axis).ok_or_else(|| no_such_axis(axis, axes.len()))?;
        *index = Expr::binary(BinaryOp::Mod, index.clone() + shift.clone(), size.clone());
        self.map("rotate", &axes, vec![source.at(&shifted)], input(0), self.result.at(&axes));
        Ok(())
    }

    pub(super) fn transpose(&mut self, order: &[usize], alpha: &Expr, beta: &Expr) -> Result<()> {
        let source = self.only_operand()?;
        let axes = self.axes(source.shape(order.len())?);
        let permuted = picked(&axes, order)?;
        let (mut reads, mut value) = (vec![source.at(&axes)], scaled(alpha, &self.result, input(0)));
        if !is_zero(beta) {
            reads.push(self.target.at(&permuted));
            value = value + scaled(beta, &self.result, input(1));
        }
        self.map("transpose", &permuted, reads, value, self.result.at(&permuted));
        Ok(())
    }

    pub(super) fn axpy(&mut self, a: &Expr) -> Result<()> {
        let axes = self.axes(self.result.squeezed());
        let reads = vec![self.operand("_x")?.at(&axes), self.operand("_y")?.at(&axes)];
        self.map("axpy", &axes, reads, scaled(a, &self.result, input(0)) + input(1), self.result.at(&axes));
        Ok(())
    }

    pub(super) fn rank_one_update(&mut self, alpha: &Expr) -> Result<()> {
        let (x, y) = (self.operand("_x")?, self.operand("_y")?);
        let axes = self.axes(vec![x.subset.volume(), y.subset.volume()]);
        let reads = vec![x.at(&axes[..1]), y.at(&axes[1..]), self.operand("_A")?.at(&axes)];
        let value = scaled(alpha, &self.result, input(0)) * input(1) + input(2);
        self.map("update", &axes, reads, value, self.result.at(&axes));
        Ok(())
    }
}
