//! The table of functions that a host program calls, as `offlow_runtime.h` declares it.
//!
//! Every function of the table trusts the program for its pointers, as the program is trusted for its own accesses.

mod algebra;
mod memory;
mod profile;
mod transfer;

pub(crate) use memory::{Memory, Slot};
pub(crate) use profile::Profile;
pub use profile::{Activity, ProfileEntry};

use crate::host::Cpu;
use crate::processor::{Address, Device, Launch, Matrices, Product, run_fault};
use crate::{Interrupt, Kernel, Number, interrupt};
use offlow_core::{Diagnostic, Fault, Name, Result, Scalar};
use profile::Work;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::ops::Range;
use std::slice::from_raw_parts;
use std::time::Instant;
use transfer::{Axis, Transfer};

const DEVICE: c_int = 1;
const TYPES: [Scalar; 4] = [Scalar::F32, Scalar::F64, Scalar::C64, Scalar::C128];
/// The most blocks along each axis of a grid.
const GRID_LIMITS: [i64; 3] = [i32::MAX as i64, 65535, 65535];

/// What one call asked of the device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Counters {
    /// Kernels and library calls.
    pub launches: u64,
    /// Transfers of more than one element.
    pub array_copies: u64,
    pub scalar_copies: u64,
    pub bytes_copied: u64,
}

/// All that a program's calls share.
pub(crate) struct Session {
    pub host: Memory<Cpu>,
    pub device: Option<Memory<dyn Device>>,
    kernels: Vec<Kernel>,
    pub counters: Counters,
    /// If present, each piece of work is waited for and timed.
    pub profile: Option<Profile>,
    /// Where the arguments lie on the host, to name copies in the profile.
    pub named: Vec<(Name, Range<Address>)>,
    fault: Option<Diagnostic>,
    state: State,
}

/// `offlow_state`.
#[derive(Default)]
#[repr(C)]
struct State {
    fields: Address,
    finish: Option<unsafe extern "C" fn(Address)>,
}

type Pointer<T> = *const T;

#[repr(C)]
pub(crate) struct Table {
    context: *mut Session,
    multiprocessors: c_int,
    state: *mut State,
    stop: &'static Interrupt,
    reserve: extern "C" fn(&mut Session, c_int, c_int, i64, c_int) -> Address,
    transfer: extern "C" fn(
        &mut Session,
        c_int,
        Address,
        Pointer<i64>,
        Address,
        Pointer<i64>,
        Pointer<i64>,
        c_int,
        c_int,
    ) -> c_int,
    launch: extern "C" fn(&mut Session, c_int, &[i64; 3], &[u32; 3], u32, c_int, *mut *mut c_void) -> c_int,
    gemm: extern "C" fn(&mut Session, c_int, c_int, Pointer<u8>, &Matrices, &Matrices, Pointer<u8>, &Matrices) -> c_int,
    cholesky: extern "C" fn(&mut Session, c_int, c_int, &Matrices, c_int) -> c_int,
    solve: extern "C" fn(&mut Session, c_int, c_int, &Matrices, &Matrices) -> c_int,
    fft: extern "C" fn(&mut Session, c_int, c_int, &Matrices, &Matrices, c_int) -> c_int,
    fail: extern "C" fn(&mut Session, Pointer<c_char>) -> c_int,
}

/// `offlow_run`.
pub(crate) type Entry = unsafe extern "C" fn(*const Table, *const Address) -> c_int;

impl Session {
    pub fn new(device: Option<Box<dyn Device>>, kernels: Vec<Kernel>) -> Self {
        let (host, device) = (Memory::new(Box::new(Cpu)), device.map(Memory::new));
        let (counters, state) = Default::default();
        Self { host, device, kernels, counters, profile: None, named: vec![], fault: None, state }
    }

    /// # Safety
    /// The arguments must be those that the program takes, and the device's context must be current.
    pub unsafe fn call(&mut self, entry: Entry, arguments: &[Address]) -> Result<()> {
        self.counters = Counters::default();
        let multiprocessors = self.device.as_ref().map_or(0, |device| device.processor.multiprocessors() as c_int);
        // The table's functions borrow the whole session.
        let mut state = std::mem::take(&mut self.state);
        let table = Table {
            context: self,
            multiprocessors,
            state: &raw mut state,
            stop: interrupt::heeded(),
            reserve,
            transfer,
            launch,
            gemm,
            cholesky,
            solve,
            fft,
            fail,
        };
        // SAFETY: the caller vouches for the arguments, and the table outlives the call.
        let status = unsafe { entry(&table, arguments.as_ptr()) };
        self.state = state;
        match self.fault.take() {
            Some(fault) => Err(fault),
            None if status == 0 => Ok(()),
            None => interrupt::check().and(Err(run_fault(format!("the program ended with status {status}")))),
        }
    }

    /// Runs the graph's exit code, if its init code has run. The next call starts afresh.
    pub fn finish(&mut self) {
        if let State { fields, finish: Some(finish) } = std::mem::take(&mut self.state) {
            // SAFETY: the program, which is still loaded, left both for this.
            unsafe { finish(fields) };
        }
    }

    pub fn device(&mut self) -> Result<&mut Memory<dyn Device>> {
        self.device.as_mut().ok_or_else(|| Diagnostic::new(Fault::Internal, "a program for the CPU asked for a device"))
    }

    /// Does a piece of work, timed if a profile is being taken, and gives the status that the program expects.
    fn perform(
        &mut self,
        side: c_int,
        describe: impl FnOnce(&Self) -> Work,
        work: impl FnOnce(&mut Self) -> Result<()>,
    ) -> c_int {
        let outcome = if self.profile.is_some() { self.timed(side, describe(self), work) } else { work(self) };
        outcome.map_or_else(|fault| self.fail(fault), |()| 0)
    }

    fn timed(&mut self, side: c_int, described: Work, work: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        if side == DEVICE {
            self.device()?.processor.start_clock()?;
        }
        let started = Instant::now();
        work(self)?;
        let seconds = match side {
            DEVICE => {
                self.device()?.processor.stop_clock(started).map_err(|fault| fault.within(&described.name, ""))?
            }
            _ => started.elapsed().as_secs_f64(),
        };
        self.profile.get_or_insert_default().add(described, seconds);
        Ok(())
    }

    fn fail(&mut self, fault: Diagnostic) -> c_int {
        self.fault.get_or_insert(fault);
        1
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.finish();
        self.host.release_all();
        if let Some(device) = &mut self.device
            && let Ok(_entered) = device.processor.context().map(|context| context.enter()).transpose()
        {
            device.release_all();
        }
    }
}

extern "C" fn reserve(session: &mut Session, slot: c_int, side: c_int, bytes: i64, zeroed: c_int) -> Address {
    let (slot, bytes, zeroed) = (Slot::Program(slot), bytes.max(0) as usize, zeroed != 0);
    let reserved = match side {
        DEVICE => session.device().and_then(|device| device.reserve(slot, bytes, zeroed)),
        _ => session.host.reserve(slot, bytes, zeroed),
    };
    reserved.map_err(|fault| session.fail(fault)).unwrap_or(0)
}

#[allow(clippy::too_many_arguments, reason = "the header fixes them")]
extern "C" fn transfer(
    session: &mut Session,
    to_side: c_int,
    to: Address,
    to_strides: Pointer<i64>,
    from: Address,
    from_strides: Pointer<i64>,
    extents: Pointer<i64>,
    rank: c_int,
    element_bytes: c_int,
) -> c_int {
    let (upload, element_bytes) = (to_side == DEVICE, element_bytes as usize);
    let (to, from) = ((to, to_strides), (from, from_strides));
    let ((device, device_strides), (host, host_strides)) = if upload { (to, from) } else { (from, to) };
    // SAFETY: each list has `rank` entries.
    let axes = (0..rank as usize).map(|axis| unsafe {
        let stride = |strides: Pointer<i64>| *strides.add(axis) as isize * element_bytes as isize;
        Axis {
            extent: (*extents.add(axis)).max(0) as usize,
            device: stride(device_strides),
            host: stride(host_strides),
        }
    });
    let axes: Vec<_> = axes.collect();
    let elements: usize = axes.iter().map(|axis| axis.extent).product();
    match elements {
        0 => return 0,
        1 => session.counters.scalar_copies += 1,
        _ => session.counters.array_copies += 1,
    }
    let bytes = (elements * element_bytes) as u64;
    session.counters.bytes_copied += bytes;
    let describe = |session: &Session| {
        let argument = session.named.iter().find(|(_, range)| range.contains(&host));
        let unnamed = if elements == 1 { "a scalar" } else { "a temporary" };
        let name = argument.map_or(unnamed, |(name, _)| name).into();
        Work { name, kind: if upload { Activity::Upload } else { Activity::Download }, bytes: Some(bytes) }
    };
    let transfer = Transfer { device, host, axes, element_bytes, upload };
    // SAFETY: the program vouches for the box.
    session.perform(DEVICE, describe, |session| unsafe { transfer.run(&mut *session.device()?.processor) })
}

extern "C" fn launch(
    session: &mut Session,
    kernel: c_int,
    grid: &[i64; 3],
    block: &[u32; 3],
    shared_bytes: u32,
    cooperative: c_int,
    arguments: *mut *mut c_void,
) -> c_int {
    if grid.iter().any(|&blocks| blocks <= 0) {
        return 0;
    }
    let kernel = kernel as usize;
    if grid.iter().zip(GRID_LIMITS).any(|(&blocks, limit)| blocks > limit) {
        let name = &session.kernels[kernel].name;
        return session
            .fail(run_fault(format!("the kernel `{name}` needs {grid:?} blocks, and a GPU allows {GRID_LIMITS:?}")));
    }
    session.counters.launches += 1;
    let (grid, cooperative) = (grid.map(|blocks| blocks as u32), cooperative != 0);
    let launch = Launch { kernel, grid, block: *block, shared_bytes, cooperative, arguments };
    let describe = |session: &Session| {
        let Kernel { name, bytes, .. } = &session.kernels[kernel];
        Work { name: name.clone(), kind: Activity::Kernel, bytes: *bytes }
    };
    // SAFETY: the program vouches for the arguments.
    session.perform(DEVICE, describe, |session| unsafe { session.device()?.processor.launch(&launch) })
}

/// Calls a method of the memory on one side, as a library call on these operands.
macro_rules! library_call {
    ($session:ident, $side:ident, $ty:ident, $operands:expr, $method:ident($($argument:expr),*)) => {{
        $session.counters.launches += u64::from($side == DEVICE);
        let describe = |_: &Session| library_work(stringify!($method), $ty, &$operands);
        // SAFETY: the program vouches for the matrices.
        $session.perform($side, describe, |session| unsafe {
            if $side == DEVICE { session.device()?.$method($($argument),*) } else { session.host.$method($($argument),*) }
        })
    }};
}

fn library_work(routine: &str, ty: Scalar, operands: &[&Matrices]) -> Work {
    let shapes = operands.iter().map(|operand| match operand.extents {
        [1, rows, columns] => format!("{rows}x{columns}"),
        [batch, rows, columns] => format!("{batch}x{rows}x{columns}"),
    });
    let bytes = operands.iter().map(|operand| (operand.count() * ty.bytes()) as u64).sum();
    Work {
        name: format!("{routine}({})", shapes.collect::<Vec<_>>().join(", ")),
        kind: Activity::Library,
        bytes: Some(bytes),
    }
}

#[allow(clippy::too_many_arguments, reason = "the header fixes them")]
extern "C" fn gemm(
    session: &mut Session,
    side: c_int,
    ty: c_int,
    alpha: Pointer<u8>,
    a: &Matrices,
    b: &Matrices,
    beta: Pointer<u8>,
    c: &Matrices,
) -> c_int {
    let ty = TYPES[ty as usize];
    // SAFETY: each factor is one value of that type.
    let [alpha, beta] =
        [alpha, beta].map(|factor| Number::load(ty, unsafe { from_raw_parts(factor, ty.bytes()) }).complex());
    library_call!(session, side, ty, [a, b, c], gemm(Product { ty, alpha, beta, a: *a, b: *b, c: *c }))
}

extern "C" fn cholesky(session: &mut Session, side: c_int, ty: c_int, a: &Matrices, lower: c_int) -> c_int {
    let ty = TYPES[ty as usize];
    library_call!(session, side, ty, [a], cholesky(ty, a, lower != 0))
}

extern "C" fn solve(session: &mut Session, side: c_int, ty: c_int, a: &Matrices, b: &Matrices) -> c_int {
    let ty = TYPES[ty as usize];
    library_call!(session, side, ty, [a, b], solve(ty, a, b))
}

extern "C" fn fft(
    session: &mut Session,
    side: c_int,
    ty: c_int,
    from: &Matrices,
    to: &Matrices,
    inverse: c_int,
) -> c_int {
    let ty = TYPES[ty as usize];
    library_call!(session, side, ty, [from, to], fft(ty, from, to, inverse != 0))
}

extern "C" fn fail(session: &mut Session, message: Pointer<c_char>) -> c_int {
    // SAFETY: the message is a C string.
    session.fail(run_fault(unsafe { CStr::from_ptr(message) }.to_string_lossy()))
}

#[cfg(test)]
mod tests;
