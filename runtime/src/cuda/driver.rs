//! The CUDA driver: which GPUs there are, which one to use, and its context.

use super::api::{self, SUCCESS, Status};
use crate::system::{Address, variable};
use cudarc::driver::sys::{CUdevice_attribute::*, CUpointer_attribute};
use offlow_core::{Diagnostic, Fault, Result};
use std::ffi::{CStr, c_int};
use std::sync::{LazyLock, OnceLock};

/// Lets this thread allocate and wait while a CUDA graph is being captured, by it or by another.
const RELAXED_CAPTURE: c_int = 2;

/// The [`fork_count`](crate::fork_count) of the process that started the driver.
static STARTED_IN: OnceLock<u32> = OnceLock::new();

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
        $crate::cuda::driver::check($crate::cuda::api::$function($($argument),*), format_args!($($doing)+))
    };
}
pub(super) use driver;

pub(super) fn check(status: Status, doing: impl std::fmt::Display) -> Result<()> {
    if status == SUCCESS {
        return Ok(());
    }
    let mut text = std::ptr::null();
    // SAFETY: the driver writes one pointer, to a string that it keeps.
    let reason = unsafe { (api::cuGetErrorString(status, &mut text) == SUCCESS).then(|| CStr::from_ptr(text)) };
    let reason = reason.map_or_else(|| format!("error {status}").into(), CStr::to_string_lossy);
    let fault = Diagnostic::new(Fault::Run, format!("{doing} failed: {reason}"));
    Err(match status {
        api::ILLEGAL_ADDRESS | api::LAUNCH_FAILED => {
            fault.help("`--target interpret` checks every access, and names the one that is out of bounds")
        }
        _ => fault,
    })
}

/// The newest release of CUDA that the driver runs, if there is a driver.
pub fn version() -> Option<(u32, u32)> {
    let mut number = 0;
    // SAFETY: the driver writes one integer.
    let is_found = unsafe { api::cuDriverGetVersion(&mut number) } == SUCCESS;
    is_found.then_some((number as u32 / 1000, number as u32 % 1000 / 10))
}

fn refuse_forked_child() -> Result<()> {
    if STARTED_IN.get().is_none_or(|&count| count == crate::fork_count()) {
        return Ok(());
    }
    Err(Diagnostic::new(Fault::Run, "CUDA cannot be used in a process that was forked after CUDA had started")
        .help("start workers by `spawn` or `forkserver`, or compile for the target `cpu`"))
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
        STARTED_IN.get_or_init(crate::fork_count);
        if count > 0 { Ok(count as u32) } else { Err("NVIDIA's driver reports none".into()) }
    });
    refuse_forked_child()?;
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
    /// The most threads that it holds at once.
    #[serde(skip)]
    pub resident_threads: u32,
    /// Bytes of shared memory in a multiprocessor, and the most that one block may ask for.
    #[serde(skip)]
    pub shared_bytes: [u32; 2],
    #[serde(skip)]
    pub cache_bytes: u32,
    #[serde(skip)]
    handle: c_int,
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

    /// The index of the GPU on which this memory was allocated, if the driver knows it.
    pub fn index_of(address: Address) -> Option<u32> {
        pointer_attribute(CUpointer_attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address)?.try_into().ok()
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
        let multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
        Ok(Self {
            index,
            name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into(),
            arch: format!("sm_{major}{}", attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?),
            multiprocessors,
            resident_threads: multiprocessors * attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR)?,
            shared_bytes: [
                attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR)?,
                attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
            ],
            cache_bytes: attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)?,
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
        let mut context = 0;
        // SAFETY: the driver has started, and writes one pointer.
        unsafe { driver!(cuDevicePrimaryCtxRetain(&mut context, self.handle), "making a context on {}", self.name)? };
        Ok(Context(context))
    }
}

/// The GPU of the calling thread's context, if it has one.
pub(crate) fn current_gpu() -> Option<u32> {
    current().map(|(_, device)| device as u32)
}

fn current() -> Option<(Context, c_int)> {
    let (mut context, mut device) = (0, 0);
    // SAFETY: the driver writes one value through each pointer.
    let is_found = unsafe {
        api::cuCtxGetCurrent(&mut context);
        // Asking with no context is an error, which compute-sanitizer would report.
        context != 0 && api::cuCtxGetDevice(&mut device) == SUCCESS
    };
    is_found.then_some((Context(context), device))
}

/// One of those that are an integer.
pub(super) fn pointer_attribute(mut which: CUpointer_attribute, address: Address) -> Option<c_int> {
    let mut value: c_int = 0;
    // SAFETY: the driver writes one integer, and never follows the address.
    let status = unsafe { api::cuPointerGetAttributes(1, &mut which, &mut (&raw mut value).cast(), address) };
    (status == SUCCESS).then_some(value)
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
    /// The thread's earlier mode.
    capture_mode: c_int,
}

impl Context {
    pub fn enter(self) -> Result<Entered> {
        refuse_forked_child()?;
        let (mut current, mut capture_mode) = (0, RELAXED_CAPTURE);
        // SAFETY: the driver has started, and the handle is one that it gave.
        unsafe {
            api::cuCtxGetCurrent(&mut current);
            if current != self.0 {
                driver!(cuCtxPushCurrent_v2(self.0), "entering the GPU's context")?;
            }
            api::cuThreadExchangeStreamCaptureMode(&mut capture_mode);
        }
        Ok(Entered { pushed: current != self.0, capture_mode })
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        // SAFETY: it undoes what `enter` did on this thread.
        unsafe {
            api::cuThreadExchangeStreamCaptureMode(&mut self.capture_mode);
            if self.pushed {
                api::cuCtxPopCurrent_v2(&mut 0);
            }
        }
    }
}
