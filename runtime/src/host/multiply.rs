//! Matrix products on a host that has no BLAS: `matrixmultiply`, on several threads.

use crate::parallel::{cores, map_in_parallel};
use crate::processor::Matrices;
use crate::system::{Address, variable};
use matrixmultiply::CGemmOption::Standard;
use offlow_core::Scalar;
use std::ops::Range;

/// Multiply-adds that are worth a thread.
const WORK_FOR_A_THREAD: usize = 1 << 21;

/// `c = alpha a b + beta c`, where each factor is the address of one value.
#[derive(Clone, Copy)]
pub(crate) struct Product {
    pub ty: Scalar,
    pub alpha: Address,
    pub beta: Address,
    pub a: Matrices,
    pub b: Matrices,
    pub c: Matrices,
}

impl Product {
    /// # Safety
    /// All must lie in the host's memory, and `c` apart from the rest.
    pub unsafe fn compute(&self) {
        let ([batches, rows, columns], threads) = (self.c.extents, self.threads() as i64);
        let share = |thread: i64, total: i64| total * thread / threads..total * (thread + 1) / threads;
        let work = |thread| {
            let (batches, rows, columns) = match () {
                () if batches >= threads => (share(thread, batches), 0..rows, 0..columns),
                () if rows > columns => (0..batches, share(thread, rows), 0..columns),
                () => (0..batches, 0..rows, share(thread, columns)),
            };
            // SAFETY: the caller vouches for the matrices, and each thread writes a part of `c` that is its own.
            batches.for_each(|batch| unsafe { self.block(batch, &rows, &columns) });
        };
        if threads == 1 { work(0) } else { drop(map_in_parallel(0..threads, work)) }
    }

    fn threads(&self) -> usize {
        let allowed = || variable("OMP_NUM_THREADS").and_then(|text| text.to_str()?.parse().ok()).unwrap_or_else(cores);
        let useful = self.c.count().saturating_mul(self.a.extents[2] as usize) / WORK_FOR_A_THREAD;
        if useful < 2 { 1 } else { useful.min(allowed()).max(1) }
    }

    /// Computes these rows and columns of one matrix of `c`.
    unsafe fn block(&self, batch: i64, rows: &Range<i64>, columns: &Range<i64>) {
        let Self { ty, alpha, beta, a, b, c } = *self;
        let [m, k, n] = [rows.end - rows.start, a.extents[2], columns.end - columns.start].map(|size| size as usize);
        let corner = |matrices: Matrices, row, column| matrices.address(ty.bytes(), [batch, row, column]);
        macro_rules! multiply {
            ($routine:ident $(, $option:expr)*) => {
                matrixmultiply::$routine(
                    $($option,)* m, k, n, *(alpha as *const _),
                    corner(a, rows.start, 0) as _, a.strides[1] as isize, a.strides[2] as isize,
                    corner(b, 0, columns.start) as _, b.strides[1] as isize, b.strides[2] as isize,
                    *(beta as *const _),
                    corner(c, rows.start, columns.start) as _, c.strides[1] as isize, c.strides[2] as isize,
                )
            };
        }
        // SAFETY: the caller vouches for the matrices and the factors.
        unsafe {
            match ty {
                Scalar::F32 => multiply!(sgemm),
                Scalar::F64 => multiply!(dgemm),
                Scalar::C64 => multiply!(cgemm, Standard, Standard),
                _ => multiply!(zgemm, Standard, Standard),
            }
        }
    }
}
