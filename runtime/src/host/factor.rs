//! Factorisations on the host, column by column, on packed copies.

use super::{Wide, load, store};
use crate::processor::{Matrices, not_positive_definite, singular};
use offlow_core::{Result, Scalar};

/// Leaves the factor in the lower triangle of `matrix`, which must be in host memory.
pub(super) unsafe fn cholesky<T: Wide>(ty: Scalar, matrix: &Matrices) -> Result<()> {
    let n = matrix.extents[1] as usize;
    // SAFETY: the caller vouches for the matrix.
    let mut a = unsafe { load::<T>(ty, matrix) };
    for j in 0..n {
        let (done, rest) = a.split_at_mut(j * n);
        let column = &mut rest[j..n];
        done.chunks(n).for_each(|earlier| subtract(column, earlier[j].conj(), &earlier[j..]));
        if column[0].re() <= 0.0 {
            return Err(not_positive_definite());
        }
        let root: T = column[0].re().sqrt().into();
        column.iter_mut().for_each(|value| *value = *value / root);
        column[0] = root;
    }
    // SAFETY: as above.
    unsafe { store(ty, matrix, a) };
    Ok(())
}

/// Gaussian elimination with partial pivoting. Both matrices must be in host memory.
pub(super) unsafe fn solve<T: Wide>(ty: Scalar, matrix: &Matrices, sides: &Matrices) -> Result<()> {
    let n = matrix.extents[1] as usize;
    // SAFETY: the caller vouches for the matrices.
    let (mut a, mut b) = unsafe { (load::<T>(ty, matrix), load::<T>(ty, sides)) };
    for j in 0..n {
        let (column, later) = a[j * n..].split_at_mut(n);
        let pivot = (j..n).max_by(|&x, &y| column[x].l1_norm().total_cmp(&column[y].l1_norm())).unwrap_or(j);
        column.swap(j, pivot);
        if column[j].is_zero() {
            return Err(singular());
        }
        for other in later.chunks_mut(n).chain(b.chunks_mut(n)) {
            other.swap(j, pivot);
            let factor = other[j] / column[j];
            subtract(&mut other[j + 1..], factor, &column[j + 1..]);
        }
    }
    for x in b.chunks_mut(n) {
        for (j, column) in a.chunks(n).enumerate().rev() {
            let value = x[j] / column[j];
            x[j] = value;
            subtract(&mut x[..j], value, column);
        }
    }
    // SAFETY: as above.
    unsafe { store(ty, sides, b) };
    Ok(())
}

fn subtract<T: Wide>(from: &mut [T], factor: T, column: &[T]) {
    from.iter_mut().zip(column).for_each(|(value, &other)| *value = *value - factor * other);
}
