//! Maps matrices of any strides onto the column-major routines of a processor, copying only what those cannot take.
//!
//! Each `unsafe` function requires matrices that lie in that processor's memory.

use super::memory::{Memory, Slot};
use crate::processor::{Matrices, Part, Processor, Product};
use offlow_core::{Diagnostic, Result, Scalar};

impl<P: Processor + ?Sized> Memory<P> {
    /// Unlike a processor, this takes a product in any layout. An operand's batch may be one matrix for all.
    pub unsafe fn gemm(&mut self, mut product: Product) -> Result<()> {
        let (ty, beta, Product { a, b, c, .. }) = (product.ty, product.beta, &mut product);
        if c.count() == 0 {
            return Ok(());
        }
        for operand in [&mut *a, &mut *b] {
            if operand.extents[0] == 1 || operand.strides[0] == 0 {
                (operand.extents[0], operand.strides[0]) = (1, 0);
            }
        }
        if c.leading().is_none() {
            (*a, *b, *c) = (b.transposed(), a.transposed(), c.transposed());
        }
        [&*a, &*b, &*c].into_iter().try_for_each(fits_32_bits)?;
        let (target, is_square) = (*c, c.extents[0] == 1 && c.extents[1] > 1 && c.extents[1] == c.extents[2]);
        let is_symmetric = is_square && a.transposed() == *b && beta == 0.0.into();
        // SAFETY: the caller vouches for the matrices, and scratch memory is reserved at the size of its extents.
        unsafe {
            if a.extents[2] <= 0 {
                // An empty sum is that of one zero.
                *a = self.zeros(0, ty, [1, c.extents[1], 1])?;
                *b = self.zeros(1, ty, [1, 1, c.extents[2]])?;
            }
            *a = self.operand(0, ty, a)?;
            *b = if is_symmetric { a.transposed() } else { self.operand(1, ty, b)? };
            if c.leading().is_none() || c.strides[0] < 0 {
                *c = self.packed(2, ty, c)?;
            }
            let result = *c;
            if is_symmetric {
                self.processor.syrk(&product)?;
                self.processor.copy(ty, &result, Some(&result.transposed()), Part::Above)?;
            } else {
                self.processor.gemm(&product)?;
            }
            self.put_back(ty, &target, &result)
        }
    }

    pub unsafe fn cholesky(&mut self, ty: Scalar, matrices: &Matrices, lower: bool) -> Result<()> {
        fits_32_bits(matrices)?;
        // The transpose of a Hermitian matrix has the transposed factor, in its other triangle.
        let flip = matrices.leading().is_none();
        let (matrices, lower) = if flip { (matrices.transposed(), !lower) } else { (*matrices, lower) };
        for target in items(ty, &matrices) {
            // SAFETY: the caller vouches for the matrices.
            unsafe {
                let a = self.column_major(0, ty, &target)?;
                self.processor.cholesky(ty, &a, lower)?;
                self.processor.copy(ty, &a, None, if lower { Part::Above } else { Part::Below })?;
                self.put_back(ty, &target, &a)?;
            }
        }
        Ok(())
    }

    pub unsafe fn solve(&mut self, ty: Scalar, a: &Matrices, b: &Matrices) -> Result<()> {
        [a, b].into_iter().try_for_each(fits_32_bits)?;
        for (batch, target) in (0..).zip(items(ty, b)) {
            // SAFETY: the caller vouches for the matrices.
            unsafe {
                let factors = self.packed(0, ty, &a.item(ty, batch.min(a.extents[0] - 1)))?;
                let solution = self.column_major(1, ty, &target)?;
                self.processor.solve(ty, &factors, &solution)?;
                self.put_back(ty, &target, &solution)?;
            }
        }
        Ok(())
    }

    /// Transforms each row.
    pub unsafe fn fft(&mut self, ty: Scalar, from: &Matrices, to: &Matrices, inverse: bool) -> Result<()> {
        if !ty.is_complex() {
            return Err(Diagnostic::unsupported(format!("a Fourier transform of {ty} values is not supported")));
        }
        if to.count() == 0 {
            return Ok(());
        }
        let (from, to) = (from.transposed(), to.transposed());
        fits_32_bits(&Matrices { extents: [1, to.extents[1], to.extents[0] * to.extents[2]], ..to })?;
        // SAFETY: the caller vouches for the matrices.
        unsafe {
            let data = self.packed(0, ty, &from)?;
            self.processor.fft(ty, &data, inverse)?;
            self.put_back(ty, &to, &data)
        }
    }

    fn scratch(&mut self, slot: u8, ty: Scalar, extents: [i64; 3]) -> Result<Matrices> {
        let bytes = Matrices::packed(0, extents).count().saturating_mul(ty.bytes());
        let mut matrices = Matrices::packed(self.reserve(Slot::Scratch(slot), bytes, false)?, extents);
        matrices.strides[0] *= i64::from(extents[0] > 1);
        Ok(matrices)
    }

    fn zeros(&mut self, slot: u8, ty: Scalar, extents: [i64; 3]) -> Result<Matrices> {
        let matrices = self.scratch(slot, ty, extents)?;
        // SAFETY: that much has just been reserved.
        unsafe { self.processor.zero(matrices.data, matrices.count() * ty.bytes())? };
        Ok(matrices)
    }

    unsafe fn packed(&mut self, slot: u8, ty: Scalar, from: &Matrices) -> Result<Matrices> {
        let copy = self.scratch(slot, ty, from.extents)?;
        // SAFETY: the caller vouches for `from`.
        unsafe { self.processor.copy(ty, &copy, Some(from), Part::Whole)? };
        Ok(copy)
    }

    unsafe fn column_major(&mut self, slot: u8, ty: Scalar, from: &Matrices) -> Result<Matrices> {
        // SAFETY: the caller vouches for `from`.
        if from.leading().is_some() { Ok(*from) } else { unsafe { self.packed(slot, ty, from) } }
    }

    unsafe fn operand(&mut self, slot: u8, ty: Scalar, from: &Matrices) -> Result<Matrices> {
        let is_usable = from.for_blas().is_some() && from.strides[0] >= 0;
        // SAFETY: the caller vouches for `from`.
        if is_usable { Ok(*from) } else { unsafe { self.packed(slot, ty, from) } }
    }

    unsafe fn put_back(&mut self, ty: Scalar, target: &Matrices, result: &Matrices) -> Result<()> {
        // SAFETY: the caller vouches for both.
        if target == result { Ok(()) } else { unsafe { self.processor.copy(ty, target, Some(result), Part::Whole) } }
    }
}

fn items(ty: Scalar, matrices: &Matrices) -> impl Iterator<Item = Matrices> {
    (0..matrices.extents[0]).filter(|_| matrices.count() > 0).map(move |batch| matrices.item(ty, batch))
}

fn fits_32_bits(matrices: &Matrices) -> Result<()> {
    match matrices.extents.iter().find(|&&extent| extent > i32::MAX.into()) {
        Some(extent) => Err(Diagnostic::unsupported(format!("a library cannot take a dimension of {extent} elements"))
            .help("the pass `expand-library-nodes` rewrites the call as maps")),
        None => Ok(()),
    }
}
