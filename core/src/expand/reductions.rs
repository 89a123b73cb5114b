//! Operations that fold some axes of one operand away.

use super::builder::{Axis, Builder, Operand, flat, input, sizes, unflattened};
use super::elementwise::picked;
use crate::expr::{BinaryOp, Combiner, Function, Reduction};
use crate::graph::{LibraryOp, Memlet};
use crate::{Diagnostic, Expr, Result, Scalar};

fn combined(write: &Memlet, reduction: Reduction) -> Memlet {
    Memlet { wcr: Some(Combiner::Known(reduction)), ..write.clone() }
}

impl Builder<'_> {
    /// Every axis of `source`, those that stay, and those that are folded. `None` folds all.
    fn split(&mut self, source: &Operand, folded: Option<&[usize]>) -> Result<[Vec<Axis>; 3]> {
        let all = self.axes(source.subset.sizes());
        let folded = folded.map_or_else(|| Ok(all.clone()), |positions| picked(&all, positions))?;
        let kept = all.iter().filter(|axis| !folded.contains(axis)).cloned().collect();
        Ok([all, kept, folded])
    }

    pub(super) fn reduce(
        &mut self,
        combiner: &Combiner,
        axes: Option<&[usize]>,
        identity: Option<&Expr>,
    ) -> Result<()> {
        let source = self.only_operand()?;
        let [all, kept, _] = self.split(&source, axes)?;
        let write = self.result.at(&kept);
        match identity {
            Some(identity) => self.map("init", &kept, vec![], identity.clone(), write.clone()),
            None if self.result.data == self.target.data => {}
            None => self.map("init", &kept, vec![self.target.at(&kept)], input(0), write.clone()),
        }
        self.map("reduce", &all, vec![source.at(&all)], input(0), Memlet { wcr: Some(combiner.clone()), ..write });
        Ok(())
    }

    /// `All`, `Any`, `Count` and `Norm2`.
    pub(super) fn fold(&mut self, op: &LibraryOp, axis: Option<usize>) -> Result<()> {
        let source = self.only_operand()?;
        let [all, kept, _] = self.split(&source, axis.as_ref().map(std::slice::from_ref))?;
        let (holds, size) = (input(0).cast(Scalar::Bool), Expr::Call(Function::Abs, vec![input(0)]));
        let (reduction, start, term) = match op {
            LibraryOp::All { .. } => (Reduction::And, Expr::Bool(true), holds),
            LibraryOp::Any { .. } => (Reduction::Or, Expr::Bool(false), holds),
            LibraryOp::Count { .. } => (Reduction::Sum, Expr::Int(0), holds),
            _ => (Reduction::Sum, Expr::Int(0), size.clone() * size),
        };
        let write = self.result.at(&kept);
        self.map("init", &kept, vec![], start, write.clone());
        self.map("reduce", &all, vec![source.at(&all)], self.result.typed(&term), combined(&write, reduction));
        if let LibraryOp::Norm2 { .. } = op {
            self.map("root", &kept, vec![write.clone()], Expr::Call(Function::Sqrt, vec![input(0)]), write);
        }
        Ok(())
    }

    /// Finds the extreme value, and then the first or last position that holds it.
    pub(super) fn locate(&mut self, largest: bool, axis: Option<usize>, one_based: bool, last_tie: bool) -> Result<()> {
        let source = self.operand("_x")?;
        let [all, kept, folded] = self.split(&source, axis.as_ref().map(std::slice::from_ref))?;
        let ty = source.dtype.scalar().filter(|ty| !ty.is_complex());
        let worst =
            extreme(ty.ok_or_else(|| Diagnostic::invalid(format!("`{}` has no order", source.dtype)))?, !largest);
        let best = self.temporary(source.dtype.clone(), sizes(&kept)).at(&kept);
        let found = self.temporary(Scalar::I64.into(), sizes(&kept)).at(&kept);
        let mut reads = vec![source.at(&all)];
        reads.extend(self.inputs.get("_mask").map(|mask| mask.stretched(&all)).transpose()?);
        let is_masked = reads.len() > 1;
        let if_chosen = |value, otherwise: &Expr| match is_masked {
            true => Expr::select(input(1), value, otherwise.clone()),
            false => value,
        };
        self.map("init", &kept, vec![], worst.clone(), best.clone());
        let better = if largest { Reduction::Max } else { Reduction::Min };
        self.map("value", &all, reads.clone(), if_chosen(input(0), &worst), combined(&best, better));
        let position = flat(&folded);
        let (nowhere, earlier) =
            if last_tie { (Expr::Int(-1), Reduction::Max) } else { (position.size, Reduction::Min) };
        self.map("init_position", &kept, vec![], nowhere.clone(), found.clone());
        let holds_it = Expr::binary(BinaryOp::Eq, input(0), input(reads.len()));
        let candidate = if_chosen(Expr::select(holds_it, position.index, nowhere.clone()), &nowhere);
        self.map("position", &all, [reads, vec![best]].concat(), candidate, combined(&found, earlier));
        let count = Expr::Int(folded.len() as i64);
        for (dimension, index) in (0..).zip(unflattened(&input(0), &sizes(&folded))) {
            let write =
                self.result.at(&[&kept[..], &[Axis { index: Expr::Int(dimension), size: count.clone() }]].concat());
            self.map("index", &kept, vec![found.clone()], index + Expr::Int(one_based.into()), write);
        }
        Ok(())
    }
}

/// The greatest or the least value of a type.
fn extreme(ty: Scalar, greatest: bool) -> Expr {
    let unused_bits = 64 - 8 * ty.bytes() as u32;
    match (ty, greatest) {
        (Scalar::Bool, _) => Expr::Bool(greatest),
        _ if ty.is_float() => Expr::float(if greatest { f64::INFINITY } else { f64::NEG_INFINITY }),
        (_, true) if ty.is_signed_integer() => Expr::Int(i64::MAX >> unused_bits),
        (_, false) if ty.is_signed_integer() => Expr::Int(-(i64::MAX >> unused_bits)) - Expr::Int(1),
        _ => Expr::Int(-i64::from(greatest)),
    }
    .cast(ty)
}
