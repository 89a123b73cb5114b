//! What the host, a GPU and the emulator each provide. All that can be done once for the three is done in `table`.
//!
//! An `unsafe` method here requires that its addresses are of that processor's memory, and that they reach as far as
//! their extents and strides say. Extents are never zero.

use crate::cuda::driver::Context;
use num_complex::Complex64;
use offlow_core::{Diagnostic, Fault, Result, Scalar};
use std::ffi::c_void;
use std::time::Instant;

/// Of a byte on either side.
pub type Address = usize;

/// `offlow_matrices`: extents and strides are (batch, row, column), in elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub(crate) struct Matrices {
    pub data: Address,
    pub extents: [i64; 3],
    pub strides: [i64; 3],
}

impl Matrices {
    /// Dense and column-major.
    pub fn packed(data: Address, extents: [i64; 3]) -> Self {
        Self { data, extents, strides: [extents[1] * extents[2], 1, extents[1]] }
    }

    pub fn transposed(mut self) -> Self {
        self.extents.swap(1, 2);
        self.strides.swap(1, 2);
        self
    }

    pub fn count(&self) -> usize {
        self.extents.iter().map(|&extent| extent.max(0) as usize).fold(1, usize::saturating_mul)
    }

    pub fn address(&self, ty: Scalar, index: [i64; 3]) -> Address {
        let offset: i64 = index.iter().zip(self.strides).map(|(index, stride)| index * stride).sum();
        self.data.wrapping_add_signed(offset as isize * ty.bytes() as isize)
    }

    /// One matrix of the batch.
    pub fn item(&self, ty: Scalar, batch: i64) -> Self {
        Self { data: self.address(ty, [batch, 0, 0]), extents: [1, self.extents[1], self.extents[2]], ..*self }
    }

    /// The distance between columns, if BLAS can take the matrices as column-major.
    pub fn leading(&self) -> Option<i32> {
        let ([_, rows, columns], [_, down, across]) = (self.extents, self.strides);
        let leading = if columns == 1 { rows } else { across };
        ((down == 1 || rows == 1) && leading >= rows).then(|| leading.try_into().ok())?
    }

    /// Whether BLAS must take them as transposed, and their leading dimension.
    pub fn for_blas(&self) -> Option<(bool, i32)> {
        self.leading().map(|leading| (false, leading)).or_else(|| Some((true, self.transposed().leading()?)))
    }
}

/// Which elements of each matrix are meant. The triangles leave out the diagonal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Part {
    Whole,
    Above,
    Below,
}

/// `c = alpha a b + beta c`, where `c` is column-major and BLAS can take `a` and `b` as they are.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Product {
    pub ty: Scalar,
    pub alpha: Complex64,
    pub beta: Complex64,
    pub a: Matrices,
    pub b: Matrices,
    pub c: Matrices,
}

impl Product {
    /// `m`, `n` and `k`.
    pub fn sizes(&self) -> [i32; 3] {
        [self.c.extents[1], self.c.extents[2], self.a.extents[2]].map(|extent| extent as i32)
    }

    /// How BLAS is to take `a` and `b`, and the leading dimension of `c`.
    pub fn layouts(&self) -> ((bool, i32), (bool, i32), i32) {
        let layouts = || Some((self.a.for_blas()?, self.b.for_blas()?, self.c.leading()?));
        layouts().expect("the table packs what BLAS cannot take")
    }

    /// `alpha` and `beta` in the product's own type, each at the start of its word.
    pub fn factors(&self) -> [u128; 2] {
        [self.alpha, self.beta].map(|factor| {
            let mut bytes = [0; 16];
            crate::Number::Complex(factor).store(self.ty, &mut bytes);
            u128::from_ne_bytes(bytes)
        })
    }
}

pub(crate) trait Processor: Send {
    /// Aligned to 256 bytes, with undefined contents.
    fn allocate(&mut self, bytes: usize) -> Result<Address>;

    /// `address` and `bytes` are those of one allocation.
    unsafe fn free(&mut self, address: Address, bytes: usize);

    unsafe fn zero(&mut self, address: Address, bytes: usize) -> Result<()>;

    /// Says that nothing there will be read before it is written again.
    unsafe fn discard(&mut self, _address: Address, _bytes: usize) {}

    /// Copies, or with no source writes zeros.
    unsafe fn copy(&mut self, ty: Scalar, to: &Matrices, from: Option<&Matrices>, part: Part) -> Result<()>;

    unsafe fn gemm(&mut self, product: &Product) -> Result<()>;

    /// Computes at least the diagonal and what is below it, of one product whose `b` is the transpose of its `a`.
    unsafe fn syrk(&mut self, product: &Product) -> Result<()>;

    /// Factors one column-major matrix, touching only that triangle.
    unsafe fn cholesky(&mut self, ty: Scalar, a: &Matrices, lower: bool) -> Result<()>;

    /// Solves for one column-major `b` in place, and spoils the column-major `a`.
    unsafe fn solve(&mut self, ty: Scalar, a: &Matrices, b: &Matrices) -> Result<()>;

    /// Transforms each column of packed matrices, in place.
    unsafe fn fft(&mut self, ty: Scalar, data: &Matrices, inverse: bool) -> Result<()>;
}

/// Rows of `width` bytes, which lie `pitch` apart on the device and end to end on the host.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rows {
    pub device: Address,
    pub host: Address,
    pub width: usize,
    pub count: usize,
    pub pitch: usize,
}

impl Rows {
    pub fn one(device: Address, host: Address, bytes: usize) -> Self {
        Self { device, host, width: bytes, count: 1, pitch: bytes }
    }
}

pub(crate) struct Launch {
    pub kernel: usize,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    pub cooperative: bool,
    pub arguments: *mut *mut c_void,
}

/// A processor with memory of its own, whose work is queued.
pub(crate) trait Device: Processor {
    fn multiprocessors(&self) -> u32;

    /// What must be current on the thread that calls any other method.
    fn context(&self) -> Option<Context> {
        None
    }

    /// What it holds beside the memory that it was asked for.
    fn own_bytes(&self) -> usize {
        0
    }

    /// Until [`Self::end_call`], work goes to this CUDA stream, after the earlier calls' work. 0 is the default stream.
    unsafe fn begin_call(&mut self, _stream: usize) -> Result<()> {
        Ok(())
    }

    fn end_call(&mut self, _was_waited_for: bool) -> Result<()> {
        Ok(())
    }

    /// The host's memory may change as soon as this returns.
    unsafe fn upload(&mut self, rows: Rows) -> Result<()>;

    /// Waits for the data.
    unsafe fn download(&mut self, rows: Rows) -> Result<()>;

    /// Copies within the device's memory, and says whether it has a way to.
    unsafe fn duplicate(&mut self, _to: Address, _from: Address, _bytes: usize) -> Result<bool> {
        Ok(false)
    }

    unsafe fn launch(&mut self, launch: &Launch) -> Result<()>;

    fn wait(&mut self) -> Result<()>;

    /// Waits for the work of every stream.
    fn wait_for_all(&mut self) -> Result<()> {
        self.wait()
    }

    /// Marks the start of work to be timed.
    fn start_clock(&mut self) -> Result<()> {
        Ok(())
    }

    /// Waits for that work, which the host began at `started`, and returns its seconds.
    fn stop_clock(&mut self, started: Instant) -> Result<f64> {
        Ok(started.elapsed().as_secs_f64())
    }
}

pub(crate) fn run_fault(message: impl Into<String>) -> Diagnostic {
    Diagnostic::new(Fault::Run, message)
}

pub(crate) fn not_positive_definite() -> Diagnostic {
    run_fault("a Cholesky factorisation failed: the matrix is not positive definite")
}

pub(crate) fn singular() -> Diagnostic {
    run_fault("a linear system has no solution: the matrix is singular")
}

/// As in `1.5 GB`.
pub fn readable_bytes(bytes: u64) -> String {
    let units = [("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)];
    let unit = units.into_iter().find(|(_, size)| bytes as f64 >= *size);
    unit.map_or_else(|| format!("{bytes} B"), |(name, size)| format!("{:.1} {name}", bytes as f64 / size))
}
