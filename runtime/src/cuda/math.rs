//! cuBLAS, cuSOLVER and cuFFT.
//!
//! They are bound here, and not through cudarc, which can load them only from the dynamic loader's own path.
//! Each `unsafe` function requires a current context, and operands in its memory.

use super::libraries::{CudaLibrary, Loaded};
use crate::processor::{Address, Matrices, Product, run_fault};
use offlow_core::{Result, Scalar};
use std::collections::HashMap;
use std::ffi::c_int;

/// Calls the function `$name` with arguments of the types written beside them, and checks its status.
macro_rules! call {
    ($library:expr, $name:expr $(, $argument:expr => $ty:ty)*) => {{
        let name: &str = &$name;
        let function: unsafe extern "C" fn($($ty),*) -> c_int = $library.function(name)?;
        match function($($argument),*) {
            0 => Ok(()),
            status => Err(failure(name, status)),
        }
    }};
}

fn failure(function: &str, status: c_int) -> offlow_core::Diagnostic {
    let out_of_memory = if function.starts_with("cublas") { 3 } else { 2 };
    let reason = if status == out_of_memory { "the GPU is out of memory".into() } else { format!("status {status}") };
    run_fault(format!("{function} failed: {reason}"))
}

fn letter(ty: Scalar) -> char {
    match ty {
        Scalar::F32 => 'S',
        Scalar::F64 => 'D',
        Scalar::C64 => 'C',
        _ => 'Z',
    }
}

const LOWER: c_int = 0;
const UPPER: c_int = 1;

/// A handle of cuBLAS or cuSOLVER.
pub(super) struct Handle {
    library: Loaded,
    handle: usize,
    stream: usize,
    /// The functions that create it, set its stream and destroy it.
    names: [&'static str; 3],
}

impl Handle {
    pub unsafe fn new(which: CudaLibrary) -> Result<Self> {
        let names = match which {
            CudaLibrary::Blas => ["cublasCreate_v2", "cublasSetStream_v2", "cublasDestroy_v2"],
            _ => ["cusolverDnCreate", "cusolverDnSetStream", "cusolverDnDestroy"],
        };
        let (library, mut handle) = (which.load()?, 0);
        // SAFETY: the types are those of the library's header, here and below.
        unsafe { call!(library, names[0], &mut handle => &mut usize)? };
        Ok(Self { library, handle, stream: 0, names })
    }

    pub unsafe fn on(&mut self, stream: usize) -> Result<&Self> {
        if stream != self.stream {
            // SAFETY: the handle is the library's.
            unsafe { call!(self.library, self.names[1], self.handle => usize, stream => usize)? };
            self.stream = stream;
        }
        Ok(self)
    }

    pub unsafe fn destroy(self) -> Result<()> {
        // SAFETY: the handle is the library's.
        unsafe { call!(self.library, self.names[2], self.handle => usize) }
    }

    pub unsafe fn gemm(&self, product: &Product) -> Result<()> {
        let (Product { ty, a, b, c, .. }, [m, n, k], [alpha, beta]) = (*product, product.sizes(), product.factors());
        let ((flip_a, lda), (flip_b, ldb), ldc) = product.layouts();
        // SAFETY: the caller vouches for the matrices.
        unsafe {
            if c.extents[0] == 1 {
                return call!(self.library, format!("cublas{}gemm_v2", letter(ty)), self.handle => usize,
                    flip_a.into() => c_int, flip_b.into() => c_int, m => c_int, n => c_int, k => c_int, &alpha => &u128,
                    a.data => Address, lda => c_int, b.data => Address, ldb => c_int, &beta => &u128,
                    c.data => Address, ldc => c_int);
            }
            call!(self.library, format!("cublas{}gemmStridedBatched", letter(ty)), self.handle => usize,
                flip_a.into() => c_int, flip_b.into() => c_int, m => c_int, n => c_int, k => c_int, &alpha => &u128,
                a.data => Address, lda => c_int, a.strides[0] => i64, b.data => Address, ldb => c_int,
                b.strides[0] => i64, &beta => &u128, c.data => Address, ldc => c_int, c.strides[0] => i64,
                c.extents[0] as c_int => c_int)
        }
    }

    pub unsafe fn syrk(&self, product: &Product) -> Result<()> {
        let (Product { ty, a, c, .. }, [n, _, k], [alpha, beta]) = (*product, product.sizes(), product.factors());
        let ((flip, lda), _, ldc) = product.layouts();
        // SAFETY: the caller vouches for the matrices.
        unsafe {
            call!(self.library, format!("cublas{}syrk_v2", letter(ty)), self.handle => usize, LOWER => c_int,
                flip.into() => c_int, n => c_int, k => c_int, &alpha => &u128, a.data => Address, lda => c_int,
                &beta => &u128, c.data => Address, ldc => c_int)
        }
    }

    /// `workspace` gives that many bytes of device memory. cuSOLVER's verdict is left at `info`.
    pub unsafe fn cholesky(
        &self,
        ty: Scalar,
        a: &Matrices,
        lower: bool,
        info: Address,
        workspace: impl FnOnce(usize) -> Result<Address>,
    ) -> Result<()> {
        let (name, (n, lda)) = (format!("cusolverDn{}potrf", letter(ty)), rows_and_leading(a));
        let (triangle, mut length) = (if lower { LOWER } else { UPPER }, 0);
        // SAFETY: the caller vouches for the matrix, and the workspace is as long as the library asks.
        unsafe {
            call!(self.library, format!("{name}_bufferSize"), self.handle => usize, triangle => c_int, n => c_int,
                a.data => Address, lda => c_int, &mut length => &mut c_int)?;
            call!(self.library, name, self.handle => usize, triangle => c_int, n => c_int, a.data => Address,
                lda => c_int, workspace(length as usize * ty.bytes())? => Address, length => c_int, info => Address)
        }
    }

    /// As [`Self::cholesky`]. From [`PIVOTS_OFFSET`] on, `info` has room for an integer for each row.
    pub unsafe fn solve(
        &self,
        ty: Scalar,
        a: &Matrices,
        b: &Matrices,
        info: Address,
        workspace: impl FnOnce(usize) -> Result<Address>,
    ) -> Result<()> {
        let (name, (n, lda), (_, ldb)) =
            (format!("cusolverDn{}getr", letter(ty)), rows_and_leading(a), rows_and_leading(b));
        let (ignored_info, pivots, mut length) = (info + size_of::<c_int>(), info + PIVOTS_OFFSET, 0);
        // SAFETY: the caller vouches for the matrices, and the workspace is as long as the library asks.
        unsafe {
            call!(self.library, format!("{name}f_bufferSize"), self.handle => usize, n => c_int, n => c_int,
                a.data => Address, lda => c_int, &mut length => &mut c_int)?;
            call!(self.library, format!("{name}f"), self.handle => usize, n => c_int, n => c_int, a.data => Address,
                lda => c_int, workspace(length as usize * ty.bytes())? => Address, pivots => Address, info => Address)?;
            call!(self.library, format!("{name}s"), self.handle => usize, 0 => c_int, n => c_int,
                b.extents[2] as c_int => c_int, a.data => Address, lda => c_int, pivots => Address, b.data => Address,
                ldb => c_int, ignored_info => Address)
        }
    }
}

/// Where the pivots start in the memory that holds cuSOLVER's verdict.
pub(super) const PIVOTS_OFFSET: usize = 256;

fn rows_and_leading(matrix: &Matrices) -> (c_int, c_int) {
    (matrix.extents[1] as c_int, matrix.leading().expect("the table packs what is not column-major"))
}

/// cuFFT, with a plan for each kind, length and batch that it has met.
pub(super) struct Transforms {
    library: Loaded,
    plans: HashMap<[c_int; 3], c_int>,
}

impl Transforms {
    pub fn new() -> Result<Self> {
        Ok(Self { library: CudaLibrary::Fft.load()?, plans: HashMap::new() })
    }

    pub unsafe fn run(&mut self, stream: usize, ty: Scalar, data: &Matrices, inverse: bool) -> Result<()> {
        let (kind, execute) = if ty == Scalar::C64 { (0x29, "cufftExecC2C") } else { (0x69, "cufftExecZ2Z") };
        let (length, batch) = (data.extents[1] as c_int, (data.extents[0] * data.extents[2]) as c_int);
        let mut plan = 0;
        // SAFETY: the types are those of `cufft.h`, and the caller vouches for the data.
        unsafe {
            match self.plans.get(&[kind, length, batch]) {
                Some(&known) => plan = known,
                None => {
                    call!(self.library, "cufftPlan1d", &mut plan => &mut c_int, length => c_int, kind => c_int, batch => c_int)?
                }
            }
            self.plans.insert([kind, length, batch], plan);
            call!(self.library, "cufftSetStream", plan => c_int, stream => usize)?;
            call!(self.library, execute, plan => c_int, data.data => Address, data.data => Address,
                if inverse { 1 } else { -1 } => c_int)
        }
    }

    pub unsafe fn destroy(self) -> Result<()> {
        // SAFETY: the plans are the library's.
        self.plans.values().try_for_each(|&plan| unsafe { call!(self.library, "cufftDestroy", plan => c_int) })
    }
}
