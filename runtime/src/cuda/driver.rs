//! The CUDA driver: which GPUs there are, which one to use, and its context.

use crate::compile::variable;
use cudarc::driver::sys::{self, CUdevice_attribute::*, CUresult};
use offlow_core::{Diagnostic, Fault, Result};
use std::ffi::CStr;
use std::ptr::null_mut;
use std::sync::LazyLock;

/// Where launchers put a process's rank among those on its machine.
const LOCAL_RANK: [&str; 7] = [
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "MV2_COMM_WORLD_LOCAL_RANK",
    "MPI_LOCALRANKID",
    "PALS_LOCAL_RANKID",
    "FLUX_TASK_LOCAL_ID",
    "LOCAL_RANK",
    "SLURM_LOCALID",
];

/// Calls the driver, and turns its status into a `Result` whose message says what it was `$doing`.
macro_rules! driver {
    ($function:ident($($argument:expr),* $(,)?), $($doing:tt)+) => {
        match cudarc::driver::sys::$function($($argument),*) {
            cudarc::driver::sys::CUresult::CUDA_SUCCESS => Ok(()),
            status => Err($crate::cuda::driver::fault(status, &format!($($doing)+))),
        }
    };
}
pub(super) use driver;

pub(super) fn fault(status: CUresult, doing: &str) -> Diagnostic {
    let error = cudarc::driver::DriverError(status);
    let reason = error.error_string().map_or_else(|_| format!("error {}", status as u32).into(), CStr::to_string_lossy);
    let fault = Diagnostic::new(Fault::Run, format!("{doing} failed: {reason}"));
    match status {
        CUresult::CUDA_ERROR_ILLEGAL_ADDRESS | CUresult::CUDA_ERROR_LAUNCH_FAILED => {
            fault.help("`--target interpret` checks every access, and names the one that is out of bounds")
        }
        _ => fault,
    }
}

/// The newest release of CUDA that the driver runs, if there is a driver. cudarc panics if it is called without one.
pub fn version() -> Option<(u32, u32)> {
    static VERSION: LazyLock<Option<(u32, u32)>> = LazyLock::new(|| {
        let mut number = 0;
        // SAFETY: the driver is called only if it is present, and writes one integer.
        let found = unsafe {
            // Opened first so that it stays loaded after cudarc's probe.
            let _ = super::libraries::Loaded::open("libcuda.so.1".as_ref());
            sys::is_culib_present() && sys::cuDriverGetVersion(&mut number) == CUresult::CUDA_SUCCESS
        };
        found.then_some((number as u32 / 1000, number as u32 % 1000 / 10))
    });
    *VERSION
}

/// Starts the driver, and counts its GPUs. There is at least one.
fn count() -> Result<u32> {
    static COUNT: LazyLock<Result<u32, String>> = LazyLock::new(|| {
        let (major, minor) = version().ok_or("NVIDIA's driver is not installed")?;
        if major < 12 {
            return Err(format!("NVIDIA's driver is for CUDA {major}.{minor}, and offlow needs 12 or later"));
        }
        let mut count = 0;
        // SAFETY: the driver is present, and writes one integer.
        let started = unsafe {
            driver!(cuInit(0), "starting NVIDIA's driver")
                .and_then(|()| driver!(cuDeviceGetCount(&mut count), "counting them"))
        };
        started.map_err(|fault| fault.message)?;
        if count > 0 { Ok(count as u32) } else { Err("NVIDIA's driver reports none".into()) }
    });
    COUNT.clone().map_err(|reason| {
        Diagnostic::new(Fault::Missing, format!("no GPU can be used: {reason}"))
            .help("`--target cpu` runs without one, and `offlow doctor` says what this machine has")
    })
}

#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct Gpu {
    pub index: u32,
    pub name: String,
    /// As in `sm_90`.
    pub arch: String,
    pub multiprocessors: u32,
    pub memory_bytes: usize,
    /// What the memory's clock and bus allow.
    pub peak_gb_per_s: f64,
    #[serde(skip)]
    handle: sys::CUdevice,
}

impl Gpu {
    pub fn all() -> Result<Vec<Self>> {
        (0..count()?).map(Self::numbered).collect()
    }

    /// The one asked for; else that of the calling thread's context; else the one that the local rank picks.
    pub fn choose(index: Option<u32>) -> Result<Self> {
        let count = count()?;
        match index.or_else(current_gpu).unwrap_or_else(|| local_rank().unwrap_or(0) % count) {
            index if index < count => Self::numbered(index),
            index => Err(Diagnostic::new(Fault::Option, format!("there is no GPU {index}: the last is {}", count - 1))),
        }
    }

    fn numbered(index: u32) -> Result<Self> {
        let (mut handle, mut name, mut memory_bytes) = (0, [0_u8; 256], 0);
        // SAFETY: the driver has started, and each pointer is to as much as the driver writes.
        unsafe {
            driver!(cuDeviceGet(&mut handle, index as i32), "opening GPU {index}")?;
            driver!(cuDeviceGetName(name.as_mut_ptr().cast(), 255, handle), "naming GPU {index}")?;
            driver!(cuDeviceTotalMem_v2(&mut memory_bytes, handle), "measuring GPU {index}")?;
        }
        let attribute = |which| {
            let mut value = 0;
            // SAFETY: as above.
            unsafe { driver!(cuDeviceGetAttribute(&mut value, which, handle), "describing GPU {index}") }
                .map(|()| value as u32)
        };
        let major = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let kilohertz = attribute(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE).unwrap_or(0);
        let bus_bytes = attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH).unwrap_or(0) / 8;
        Ok(Self {
            index,
            name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into(),
            arch: format!("sm_{major}{}", attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?),
            multiprocessors: attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            memory_bytes,
            // Data moves on both edges of the clock.
            peak_gb_per_s: 2.0 * f64::from(kilohertz) * f64::from(bus_bytes) / 1e6,
            handle,
        })
    }

    /// The calling thread's context, if it has one on this GPU.
    pub(crate) fn callers_context(&self) -> Option<Context> {
        current().filter(|(_, device)| *device == self.handle).map(|(context, _)| context)
    }

    /// The context that the CUDA runtime uses too. It is kept until the process ends, since it is slow to make.
    pub(crate) fn primary_context(&self) -> Result<Context> {
        let mut context = null_mut();
        // SAFETY: the driver has started, and writes one pointer.
        unsafe { driver!(cuDevicePrimaryCtxRetain(&mut context, self.handle), "making a context on {}", self.name)? };
        Ok(Context(context as usize))
    }
}

/// The GPU of the calling thread's context, if it has one.
pub(crate) fn current_gpu() -> Option<u32> {
    current().map(|(_, device)| device as u32)
}

fn current() -> Option<(Context, sys::CUdevice)> {
    version()?;
    let (mut context, mut device) = (null_mut(), 0);
    // SAFETY: the driver is present, and writes one value through each pointer.
    let is_found = unsafe {
        sys::cuCtxGetCurrent(&mut context);
        // Asking with no context is an error, which compute-sanitizer would report.
        !context.is_null() && sys::cuCtxGetDevice(&mut device) == CUresult::CUDA_SUCCESS
    };
    is_found.then_some((Context(context as usize), device))
}

/// This process's rank among those that a launcher such as `mpirun` started on this machine.
pub fn local_rank() -> Option<u32> {
    LOCAL_RANK.into_iter().find_map(|name| variable(name)?.to_str()?.parse().ok())
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Context(usize);

/// While it lives, a context is current on this thread.
pub(crate) struct Entered {
    pushed: bool,
}

impl Context {
    pub fn enter(self) -> Result<Entered> {
        let mut current = null_mut();
        // SAFETY: the driver has started, and the handle is one that it gave.
        unsafe {
            sys::cuCtxGetCurrent(&mut current);
            if current as usize != self.0 {
                driver!(cuCtxPushCurrent_v2(self.0 as _), "entering the GPU's context")?;
            }
        }
        Ok(Entered { pushed: current as usize != self.0 })
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        if self.pushed {
            // SAFETY: it undoes the push on this thread.
            unsafe { sys::cuCtxPopCurrent_v2(&mut null_mut()) };
        }
    }
}
