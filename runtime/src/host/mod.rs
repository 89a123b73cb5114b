//! The host as a processor.

mod blas;
mod factor;

pub use blas::system_blas;

use crate::Number;
use crate::processor::{Address, Matrices, Part, Processor, Product, readable_bytes, run_fault};
use num_complex::Complex64;
use offlow_core::{Result, Scalar};
use std::alloc::Layout;
use std::io::BufRead;

const ALIGNMENT: usize = 256;
/// From this size, memory is worth mapping in huge pages.
const HUGE_BYTES: usize = 4 << 20;

pub(crate) struct Cpu;

/// The name of the host's processor.
pub fn processor_name() -> String {
    processor_field("model name").unwrap_or_else(|| format!("{} CPU", std::env::consts::ARCH))
}

pub(crate) fn processor_field(field: &str) -> Option<String> {
    let lines = std::io::BufReader::new(std::fs::File::open("/proc/cpuinfo").ok()?).lines().map_while(Result::ok);
    // The first core stands for all.
    lines.take_while(|line| !line.is_empty()).find_map(|line| {
        line.split_once(':').filter(|(key, _)| key.trim() == field).map(|(_, value)| value.trim().to_string())
    })
}

impl Processor for Cpu {
    fn allocate(&mut self, bytes: usize) -> Result<Address> {
        let layout = Layout::from_size_align(bytes.max(1), ALIGNMENT);
        // SAFETY: the size is not zero.
        let address = layout.map_or(0, |layout| unsafe { std::alloc::alloc(layout) } as Address);
        if address == 0 {
            return Err(run_fault(format!(
                "the host is out of memory: {} more were needed",
                readable_bytes(bytes as u64)
            )));
        }
        #[cfg(target_os = "linux")]
        if bytes >= HUGE_BYTES {
            // SAFETY: it is advice about pages of this allocation, and changes no contents.
            unsafe {
                let start = address.next_multiple_of(libc::sysconf(libc::_SC_PAGESIZE) as usize);
                libc::madvise(start as _, bytes - (start - address), libc::MADV_HUGEPAGE);
            }
        }
        Ok(address)
    }

    unsafe fn free(&mut self, address: Address, bytes: usize) {
        // SAFETY: this is the layout that it was allocated with.
        unsafe { std::alloc::dealloc(address as _, Layout::from_size_align_unchecked(bytes.max(1), ALIGNMENT)) }
    }

    unsafe fn zero(&mut self, address: Address, bytes: usize) -> Result<()> {
        // SAFETY: the caller vouches for the range.
        unsafe { std::ptr::write_bytes(address as *mut u8, 0, bytes) };
        Ok(())
    }

    unsafe fn copy(&mut self, ty: Scalar, to: &Matrices, from: Option<&Matrices>, part: Part) -> Result<()> {
        let zero = [0_u8; 16];
        for index in indices(to) {
            if [true, index[1] < index[2], index[1] > index[2]][part as usize] {
                let source = from.map_or(zero.as_ptr(), |from| from.address(ty, index) as _);
                // SAFETY: the caller vouches for the matrices.
                unsafe { std::ptr::copy(source, to.address(ty, index) as *mut u8, ty.bytes()) };
            }
        }
        Ok(())
    }

    unsafe fn gemm(&mut self, product: &Product) -> Result<()> {
        // SAFETY: the caller vouches for the matrices.
        unsafe { blas::gemm(product) };
        Ok(())
    }

    unsafe fn syrk(&mut self, product: &Product) -> Result<()> {
        // SAFETY: the caller vouches for the matrices.
        unsafe { blas::syrk(product) };
        Ok(())
    }

    unsafe fn cholesky(&mut self, ty: Scalar, a: &Matrices, lower: bool) -> Result<()> {
        let a = if lower { *a } else { a.transposed() };
        // SAFETY: the caller vouches for the matrix.
        unsafe { if ty.is_complex() { factor::cholesky::<Complex64>(ty, &a) } else { factor::cholesky::<f64>(ty, &a) } }
    }

    unsafe fn solve(&mut self, ty: Scalar, a: &Matrices, b: &Matrices) -> Result<()> {
        // SAFETY: the caller vouches for the matrices.
        unsafe { if ty.is_complex() { factor::solve::<Complex64>(ty, a, b) } else { factor::solve::<f64>(ty, a, b) } }
    }

    unsafe fn fft(&mut self, ty: Scalar, data: &Matrices, inverse: bool) -> Result<()> {
        let direction = if inverse { rustfft::FftDirection::Inverse } else { rustfft::FftDirection::Forward };
        let plan = rustfft::FftPlannerScalar::new().plan_fft(data.extents[1] as usize, direction);
        // SAFETY: the caller vouches for the matrices.
        unsafe {
            let mut values = load::<Complex64>(ty, data);
            plan.process(&mut values);
            store(ty, data, values);
        }
        Ok(())
    }
}

/// In the order of packed matrices.
fn indices(matrices: &Matrices) -> impl Iterator<Item = [i64; 3]> + use<> {
    let [batches, rows, columns] = matrices.extents;
    (0..batches)
        .flat_map(move |batch| (0..columns).flat_map(move |column| (0..rows).map(move |row| [batch, row, column])))
}

/// What factorisations and transforms compute in: double precision, real or complex.
trait Wide: num_complex::ComplexFloat<Real = f64> + From<f64> + Into<Complex64> {
    fn of(number: Number) -> Self;
}

impl Wide for f64 {
    fn of(number: Number) -> Self {
        number.float()
    }
}

impl Wide for Complex64 {
    fn of(number: Number) -> Self {
        number.complex()
    }
}

/// A packed copy.
unsafe fn load<T: Wide>(ty: Scalar, matrices: &Matrices) -> Vec<T> {
    // SAFETY: the caller vouches for the matrices.
    let element = |index| unsafe { std::slice::from_raw_parts(matrices.address(ty, index) as *const u8, ty.bytes()) };
    indices(matrices).map(|index| T::of(Number::load(ty, element(index)))).collect()
}

unsafe fn store<T: Wide>(ty: Scalar, matrices: &Matrices, values: Vec<T>) {
    for (index, value) in indices(matrices).zip(values) {
        // SAFETY: the caller vouches for the matrices.
        let element = unsafe { std::slice::from_raw_parts_mut(matrices.address(ty, index) as *mut u8, ty.bytes()) };
        Number::Complex(value.into()).store(ty, element);
    }
}
