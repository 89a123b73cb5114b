//! Matrix products on the host: by the system's tuned BLAS if it has one, and else by `matrixmultiply`.

use crate::compile::variable;
use crate::cuda::libraries::Loaded;
use crate::parallel::{cores, map_in_parallel};
use crate::processor::{Address, Matrices, Product};
use matrixmultiply::CGemmOption::Standard;
use offlow_core::Scalar;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

/// The reference `libblas.so.3` is left out, being slower than `matrixmultiply`.
const TUNED: [&str; 7] = [
    "libopenblas.so.0",
    "libmkl_rt.so.3",
    "libmkl_rt.so.2",
    "libmkl_rt.so",
    "libblis.so.4",
    "libflexiblas.so.3",
    "libnvpl_blas_lp64_gomp.so.0",
];
/// Multiply-adds that are worth a thread.
const WORK_FOR_A_THREAD: usize = 1 << 21;
/// Columns of a symmetric product that are computed together.
const PANEL: i64 = 128;

/// The Fortran interface, which takes all by address and so has one type for every precision.
///
/// Its integers have 32 bits, or 64 as in MKL under `MKL_INTERFACE_LAYER=ILP64`. With the low bytes first, the address of
/// the wider serves for both.
type Gemm = unsafe extern "C" fn(
    &u8,
    &u8,
    &i64,
    &i64,
    &i64,
    &u128,
    Address,
    &i64,
    Address,
    &i64,
    &u128,
    Address,
    &i64,
    usize,
    usize,
);

static SYSTEM: LazyLock<Option<(PathBuf, [Gemm; 4])>> = LazyLock::new(|| {
    let names = variable("OFFLOW_BLAS").map_or_else(|| TUNED.map(PathBuf::from).into(), |name| vec![name.into()]);
    names.into_iter().find_map(|name| {
        let library = Loaded::open(&name).ok()?;
        // SAFETY: that is the type of BLAS's routine.
        let routine = |letter| unsafe { library.function::<Gemm>(&format!("{letter}gemm_")).ok() };
        Some((name, [routine('s')?, routine('d')?, routine('c')?, routine('z')?]))
    })
});

/// The library that multiplies matrices on the host, if it is not offlow's own.
pub fn system_blas() -> Option<&'static Path> {
    SYSTEM.as_ref().map(|(name, _)| name.as_path())
}

pub(super) unsafe fn gemm(product: &Product) {
    let (ty, [batches, rows, columns], threads) = (product.ty, product.c.extents, threads_for(product) as i64);
    let item = |batch| {
        let [a, b, c] = [product.a, product.b, product.c].map(|matrices| matrices.item(ty, batch));
        Product { a, b, c, ..*product }
    };
    let share = |thread: i64, total: i64| total * thread / threads..total * (thread + 1) / threads;
    // SAFETY: the caller vouches for the matrices, and each thread writes a part of `c` that is its own.
    map_in_parallel(0..threads, |thread| unsafe {
        match () {
            () if batches >= threads => share(thread, batches).for_each(|batch| one(&item(batch))),
            () if rows > columns => {
                (0..batches).for_each(|batch| one(&block(&item(batch), share(thread, rows), 0..columns)))
            }
            () => (0..batches).for_each(|batch| one(&block(&item(batch), 0..rows, share(thread, columns)))),
        }
    });
}

/// Computes each panel of columns from the diagonal down.
pub(super) unsafe fn syrk(product: &Product) {
    let (n, threads) = (product.c.extents[1], threads_for(product));
    map_in_parallel(0..threads, |thread| {
        for start in (0..n).step_by(PANEL as usize).skip(thread).step_by(threads) {
            // SAFETY: the caller vouches for the matrices, and each panel is one thread's.
            unsafe { one(&block(product, start..n, start..n.min(start + PANEL))) };
        }
    });
}

/// A system's BLAS has threads of its own.
fn threads_for(product: &Product) -> usize {
    let allowed = || variable("OMP_NUM_THREADS").and_then(|text| text.to_str()?.parse().ok()).unwrap_or_else(cores);
    let useful = product.c.count().saturating_mul(product.a.extents[2] as usize) / WORK_FOR_A_THREAD;
    if useful < 2 || SYSTEM.is_some() { 1 } else { useful.min(allowed()).max(1) }
}

/// The product that gives these rows and columns of `c`.
fn block(product: &Product, rows: std::ops::Range<i64>, columns: std::ops::Range<i64>) -> Product {
    let part = |matrix: Matrices, rows: &std::ops::Range<i64>, columns: &std::ops::Range<i64>| Matrices {
        data: matrix.address(product.ty, [0, rows.start, columns.start]),
        extents: [1, rows.end - rows.start, columns.end - columns.start],
        ..matrix
    };
    let sum = 0..product.a.extents[2];
    let (a, b, c) = (part(product.a, &rows, &sum), part(product.b, &sum, &columns), part(product.c, &rows, &columns));
    Product { a, b, c, ..*product }
}

unsafe fn one(product: &Product) {
    let (&Product { ty, alpha, beta, a, b, c }, [m, n, k]) = (product, product.sizes());
    if let Some((_, routines)) = &*SYSTEM {
        let ((flip_a, lda), (flip_b, ldb), ldc) = product.layouts();
        let ([flip_a, flip_b], [alpha, beta]) =
            ([flip_a, flip_b].map(|flip| if flip { b'T' } else { b'N' }), product.factors());
        let [m, n, k, lda, ldb, ldc] = [m, n, k, lda, ldb, ldc].map(i64::from);
        let routine = routines[2 * usize::from(ty.is_complex()) + usize::from(ty.real() == Scalar::F64)];
        // SAFETY: the caller vouches for the matrices.
        return unsafe {
            routine(&flip_a, &flip_b, &m, &n, &k, &alpha, a.data, &lda, b.data, &ldb, &beta, c.data, &ldc, 1, 1)
        };
    }
    macro_rules! multiply {
        ($routine:ident, $alpha:expr, $beta:expr $(, $option:expr)*) => {
            matrixmultiply::$routine(
                $($option,)* m as usize, k as usize, n as usize, $alpha,
                a.data as _, a.strides[1] as isize, a.strides[2] as isize,
                b.data as _, b.strides[1] as isize, b.strides[2] as isize,
                $beta, c.data as _, c.strides[1] as isize, c.strides[2] as isize,
            )
        };
    }
    let single = |factor: num_complex::Complex64| [factor.re as f32, factor.im as f32];
    // SAFETY: the caller vouches for the matrices.
    unsafe {
        match ty {
            Scalar::F32 => multiply!(sgemm, alpha.re as f32, beta.re as f32),
            Scalar::F64 => multiply!(dgemm, alpha.re, beta.re),
            Scalar::C64 => multiply!(cgemm, single(alpha), single(beta), Standard, Standard),
            _ => multiply!(zgemm, [alpha.re, alpha.im], [beta.re, beta.im], Standard, Standard),
        }
    }
}
