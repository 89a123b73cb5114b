//! The end of the table: the routines of `offlow_algebra.h`, and what they are made of. Nothing here knows a routine by name.

use super::profile::{Activity, Work};
use super::{DEVICE, Pointer, Session};
use crate::CudaLibrary;
use crate::cuda::math::Libraries;
use crate::host::{blas, multiply::Product, openmp};
use crate::processor::Matrices;
use crate::system::Address;
use num_complex::Complex64;
use offlow_core::{Result, Scalar};
use rustfft::{FftDirection, FftPlannerScalar};
use std::ffi::{CStr, c_char, c_int};
use std::slice::{from_raw_parts, from_raw_parts_mut};

/// `offlow_type`.
const TYPES: [Scalar; 4] = [Scalar::F32, Scalar::F64, Scalar::C64, Scalar::C128];
/// `offlow_library`.
const LIBRARIES: [Library; 5] = [
    Library::Blas,
    Library::Cuda(CudaLibrary::Blas),
    Library::Cuda(CudaLibrary::Solver),
    Library::Cuda(CudaLibrary::Fft),
    Library::OpenMp,
];

#[derive(Clone, Copy)]
enum Library {
    Blas,
    Cuda(CudaLibrary),
    OpenMp,
}

#[repr(C)]
pub(super) struct Table {
    call: unsafe extern "C" fn(Address, Address) -> c_int,
    begin_routine: extern "C" fn(&mut Session, c_int, Pointer<c_char>, c_int, Pointer<Matrices>, c_int) -> c_int,
    end_routine: extern "C" fn(&mut Session) -> c_int,
    function: extern "C" fn(&mut Session, c_int, Pointer<c_char>) -> Address,
    handle: extern "C" fn(&mut Session, c_int) -> Address,
    fourier_plan: extern "C" fn(&mut Session, c_int, c_int, c_int, &mut c_int) -> c_int,
    multiply: extern "C" fn(c_int, Address, &Matrices, &Matrices, Address, &Matrices),
    fourier: extern "C" fn(*mut Complex64, i64, i64, c_int),
}

unsafe extern "C" {
    fn offlow_call_with_gpu(table: Address, call: Address) -> c_int;
    fn offlow_call_with_emulator(table: Address, call: Address) -> c_int;
}

impl Table {
    pub fn new(has_gpu: bool) -> Self {
        let call = if has_gpu { offlow_call_with_gpu } else { offlow_call_with_emulator };
        Self { call, begin_routine, end_routine, function, handle, fourier_plan, multiply, fourier }
    }
}

impl Session {
    fn libraries(&mut self, waits: bool) -> Result<&mut Libraries> {
        self.device()?.processor.libraries(waits)
    }
}

extern "C" fn begin_routine(
    session: &mut Session,
    side: c_int,
    name: Pointer<c_char>,
    element_bytes: c_int,
    operands: Pointer<Matrices>,
    count: c_int,
) -> c_int {
    // SAFETY: the name is a C string, and there are `count` operands.
    let (name, operands) = unsafe { (CStr::from_ptr(name), from_raw_parts(operands, count as usize)) };
    let element_bytes = element_bytes as usize;
    session.in_routine = true;
    let mut begin = || {
        if side == DEVICE {
            session.counters.launches += 1;
            let device = &session.device()?.processor;
            operands.iter().filter(|it| it.count() > 0).try_for_each(|it| device.check_operand(it, element_bytes))?;
        } else if let [left, _, result] = operands {
            blas::make_way(result.count() as f64 * left.extents[2] as f64);
        }
        session.start_clock(side, |_| described(name, element_bytes, operands))
    };
    let outcome = begin();
    session.status(outcome)
}

fn described(routine: &CStr, element_bytes: usize, operands: &[Matrices]) -> Work {
    let shapes = operands.iter().map(|operand| match operand.extents {
        [1, rows, columns] => format!("{rows}x{columns}"),
        [batch, rows, columns] => format!("{batch}x{rows}x{columns}"),
    });
    Work {
        name: format!("{}({})", routine.to_string_lossy(), shapes.collect::<Vec<_>>().join(", ")),
        kind: Activity::Library,
        bytes: Some(operands.iter().map(|operand| (operand.count() * element_bytes) as u64).sum()),
    }
}

extern "C" fn end_routine(session: &mut Session) -> c_int {
    session.in_routine = false;
    let outcome = session.stop_clock();
    session.status(outcome)
}

extern "C" fn function(session: &mut Session, library: c_int, name: Pointer<c_char>) -> Address {
    // SAFETY: the name is a C string.
    let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
    match LIBRARIES[library as usize] {
        Library::Blas => blas::function(&name).unwrap_or(0),
        Library::OpenMp => openmp::in_parallel().unwrap_or(0),
        Library::Cuda(library) => {
            let found = session.libraries(false).and_then(|libraries| libraries.function(library, &name));
            session.pointer(found)
        }
    }
}

extern "C" fn handle(session: &mut Session, library: c_int) -> Address {
    let Library::Cuda(library) = LIBRARIES[library as usize] else { return 0 };
    // SAFETY: the context is current during a call.
    let found = session.libraries(library == CudaLibrary::Solver).and_then(|it| unsafe { it.handle(library) });
    session.pointer(found)
}

extern "C" fn fourier_plan(session: &mut Session, kind: c_int, length: c_int, count: c_int, plan: &mut c_int) -> c_int {
    // SAFETY: the context is current during a call.
    let found = session.libraries(false).and_then(|it| unsafe { it.fourier_plan([kind, length, count]) });
    session.status(found.map(|found| *plan = found))
}

extern "C" fn multiply(ty: c_int, alpha: Address, a: &Matrices, b: &Matrices, beta: Address, c: &Matrices) {
    // SAFETY: the program vouches for the matrices and the factors.
    unsafe { Product { ty: TYPES[ty as usize], alpha, beta, a: *a, b: *b, c: *c }.compute() }
}

extern "C" fn fourier(signals: *mut Complex64, length: i64, count: i64, inverse: c_int) {
    let direction = if inverse != 0 { FftDirection::Inverse } else { FftDirection::Forward };
    // SAFETY: the program vouches for the signals.
    let signals = unsafe { from_raw_parts_mut(signals, (length * count) as usize) };
    FftPlannerScalar::new().plan_fft(length as usize, direction).process(signals);
}
