//! A GPU as a device.
//!
//! Every method but [`Cuda::open`] and [`Cuda::load`] requires that the device's context is current.

pub(crate) mod driver;
pub(crate) mod libraries;
mod math;
mod staging;

use crate::processor::{
    Address, Device, Launch, Matrices, Part, Processor, Product, Rows, not_positive_definite, readable_bytes,
    run_fault, singular,
};
use crate::{Binary, Kernel, Kernels};
use cudarc::driver::sys::{self, CUresult};
use driver::{Context, Gpu, driver};
use libraries::CudaLibrary;
use math::{Handle, PIVOTS_OFFSET, Transforms};
use offlow_core::{Diagnostic, Fault, Result, Scalar};
use staging::Staging;
use std::ffi::{CString, c_int, c_void};
use std::ops::Range;
use std::ptr::null_mut;
use std::time::Instant;

/// Shared memory that a kernel may have without asking.
const DEFAULT_SHARED_BYTES: u32 = 48 << 10;
/// With fewer rows, half a product has too few tiles to fill a GPU, and the whole is faster.
const SYRK_ROWS: i64 = 1024;

/// The kernel that library calls need beside them.
pub fn copy_kernel() -> Kernels {
    let parameter_types = ["offlow_strided", "offlow_strided", "int", "int"].map(String::from).into();
    let (name, source) = ("offlow_copy_matrices".into(), include_str!("copy_matrices.cu").into());
    Kernels { list: vec![Kernel { name, source, parameter_types, ..Kernel::default() }], ..Kernels::default() }
}

struct Function {
    name: String,
    handle: usize,
    shared_bytes_allowed: u32,
}

pub(crate) struct Cuda {
    gpu: Gpu,
    context: Context,
    stream: usize,
    modules: Vec<usize>,
    /// The program's kernels, and then [`copy_kernel`] if the program calls libraries.
    functions: Vec<Function>,
    staging: Staging,
    blas: Option<Handle>,
    solver: Option<Handle>,
    transforms: Option<Transforms>,
    /// cuSOLVER's verdict with its pivots, and its workspace.
    solver_memory: [Growing; 2],
    /// Events at the start and the end of what is being timed.
    clock: [usize; 2],
}

impl Cuda {
    /// Does all that is slow and needs no code: the context, unless the caller has one, and the libraries' handles.
    pub fn open(gpu: Gpu, context: Option<Context>, libraries: &[CudaLibrary]) -> Result<Self> {
        let context = context.map_or_else(|| gpu.primary_context(), Ok)?;
        let _entered = context.enter()?;
        // SAFETY: the context is current.
        let handle = |which| libraries.contains(&which).then(|| unsafe { Handle::new(which) }).transpose();
        let (blas, solver) = (handle(CudaLibrary::Blas)?, handle(CudaLibrary::Solver)?);
        let transforms = libraries.contains(&CudaLibrary::Fft).then(Transforms::new).transpose()?;
        let mut clock = [null_mut(); 2];
        // SAFETY: the driver writes one pointer.
        clock.iter_mut().try_for_each(|event| unsafe { driver!(cuEventCreate(event, 0), "making an event") })?;
        Ok(Self {
            gpu,
            context,
            stream: 0,
            modules: vec![],
            functions: vec![],
            staging: Staging::default(),
            blas,
            solver,
            transforms,
            solver_memory: Default::default(),
            clock: clock.map(|event| event as usize),
        })
    }

    pub fn load(&mut self, kernels: &Kernels, binaries: &[(Range<usize>, Binary)]) -> Result<()> {
        let _entered = self.context.enter()?;
        for (positions, binary) in binaries {
            let mut module = null_mut();
            // SAFETY: the bytes are a whole cubin.
            unsafe { driver!(cuModuleLoadData(&mut module, binary.bytes.as_ptr().cast()), "loading the kernels")? };
            self.modules.push(module as usize);
            for Kernel { name, .. } in &kernels.list[positions.clone()] {
                let (mut function, symbol) = (null_mut(), CString::new(name.as_str()).unwrap_or_default());
                // SAFETY: the module has just been loaded.
                unsafe {
                    driver!(cuModuleGetFunction(&mut function, module, symbol.as_ptr()), "loading the kernel `{name}`")?
                };
                self.functions.push(Function {
                    name: name.clone(),
                    handle: function as usize,
                    shared_bytes_allowed: 0,
                });
            }
        }
        Ok(())
    }

    /// Waits for cuSOLVER's verdict at `info`.
    unsafe fn has_factored(&mut self, info: Address) -> Result<bool> {
        let mut verdict: c_int = 0;
        // SAFETY: both are of one integer.
        unsafe { self.download(Rows::one(info, &raw mut verdict as Address, size_of::<c_int>()))? };
        Ok(verdict == 0)
    }
}

fn allocate(bytes: usize) -> Result<Address> {
    let (mut address, mut free, mut total) = (0, 0, 0);
    // SAFETY: the driver writes one value through each pointer.
    unsafe {
        match sys::cuMemAlloc_v2(&mut address, bytes.max(1)) {
            CUresult::CUDA_SUCCESS => return Ok(address as Address),
            CUresult::CUDA_ERROR_OUT_OF_MEMORY => sys::cuMemGetInfo_v2(&mut free, &mut total),
            status => return Err(driver::fault(status, "allocating memory on the GPU")),
        }
    };
    let [bytes, free, total] = [bytes, free, total].map(|bytes| readable_bytes(bytes as u64));
    Err(run_fault(format!("the GPU is out of memory: {bytes} more were needed, and {free} of {total} are free"))
        .help("use smaller sizes, or keep some work on the host with `--host-map` or `--host-data`"))
}

unsafe fn free(address: Address) {
    // SAFETY: the caller vouches for the address, and queued work that uses it is waited for.
    unsafe {
        sys::cuCtxSynchronize();
        sys::cuMemFree_v2(address as _);
    }
}

unsafe fn wait_for(stream: usize) -> Result<()> {
    // SAFETY: the caller vouches for the stream.
    unsafe { driver!(cuStreamSynchronize(stream as _), "work on the GPU") }
}

/// Device memory that is replaced when it is too small.
#[derive(Default)]
struct Growing(Option<(Address, usize)>);

impl Growing {
    fn at_least(&mut self, bytes: usize) -> Result<Address> {
        if let Some((address, _)) = self.0.filter(|&(_, held)| held >= bytes) {
            return Ok(address);
        }
        self.release();
        Ok(self.0.insert((allocate(bytes)?, bytes)).0)
    }

    fn release(&mut self) {
        // SAFETY: it was allocated here.
        self.0.take().inspect(|&(address, _)| unsafe { free(address) });
    }
}

fn opened<T>(library: &mut Option<T>) -> Result<&mut T> {
    library.as_mut().ok_or_else(|| Diagnostic::new(Fault::Internal, "the program calls a library that it did not list"))
}

impl Processor for Cuda {
    fn allocate(&mut self, bytes: usize) -> Result<Address> {
        allocate(bytes)
    }

    unsafe fn free(&mut self, address: Address, _: usize) {
        // SAFETY: the caller vouches for the address.
        unsafe { free(address) }
    }

    unsafe fn zero(&mut self, address: Address, bytes: usize) -> Result<()> {
        // SAFETY: the caller vouches for the range.
        unsafe { driver!(cuMemsetD8Async(address as _, 0, bytes, self.stream as _), "clearing memory on the GPU") }
    }

    unsafe fn copy(&mut self, ty: Scalar, to: &Matrices, from: Option<&Matrices>, part: Part) -> Result<()> {
        let kernel = self.functions.len() - 1;
        // SAFETY: the caller vouches for the matrices.
        with_copy_launch(kernel, ty, to, from, part, |launch| unsafe { self.launch(launch) })
    }

    unsafe fn gemm(&mut self, product: &Product) -> Result<()> {
        // SAFETY: the caller vouches for the matrices.
        unsafe { opened(&mut self.blas)?.on(self.stream)?.gemm(product) }
    }

    unsafe fn syrk(&mut self, product: &Product) -> Result<()> {
        // SAFETY: the caller vouches for the matrices.
        unsafe {
            let blas = opened(&mut self.blas)?.on(self.stream)?;
            if product.c.extents[1] < SYRK_ROWS { blas.gemm(product) } else { blas.syrk(product) }
        }
    }

    unsafe fn cholesky(&mut self, ty: Scalar, a: &Matrices, lower: bool) -> Result<()> {
        let [info, workspace] = &mut self.solver_memory;
        let info = info.at_least(PIVOTS_OFFSET)?;
        // SAFETY: the caller vouches for the matrix.
        unsafe {
            opened(&mut self.solver)?
                .on(self.stream)?
                .cholesky(ty, a, lower, info, |bytes| workspace.at_least(bytes))?;
            self.has_factored(info)?.then_some(()).ok_or_else(not_positive_definite)
        }
    }

    unsafe fn solve(&mut self, ty: Scalar, a: &Matrices, b: &Matrices) -> Result<()> {
        let [info, workspace] = &mut self.solver_memory;
        let info = info.at_least(PIVOTS_OFFSET + a.extents[1] as usize * size_of::<c_int>())?;
        // SAFETY: the caller vouches for the matrices.
        unsafe {
            opened(&mut self.solver)?.on(self.stream)?.solve(ty, a, b, info, |bytes| workspace.at_least(bytes))?;
            self.has_factored(info)?.then_some(()).ok_or_else(singular)
        }
    }

    unsafe fn fft(&mut self, ty: Scalar, data: &Matrices, inverse: bool) -> Result<()> {
        // SAFETY: the caller vouches for the matrices.
        unsafe { opened(&mut self.transforms)?.run(self.stream, ty, data, inverse) }
    }
}

/// Hands `start` the launch of [`copy_kernel`] that makes this copy.
pub(crate) fn with_copy_launch(
    kernel: usize,
    ty: Scalar,
    to: &Matrices,
    from: Option<&Matrices>,
    part: Part,
    start: impl FnOnce(&Launch) -> Result<()>,
) -> Result<()> {
    // A square block uses whole sectors of memory whichever way each side runs.
    const SIDE: u64 = 16;
    let (mut to, mut from) = (*to, from.copied().unwrap_or(Matrices { data: 0, ..*to }));
    let (mut words, mut part) = (ty.bytes() as c_int / 4, part as c_int);
    let mut arguments: [*mut c_void; 4] =
        [(&raw mut to).cast(), (&raw mut from).cast(), (&raw mut words).cast(), (&raw mut part).cast()];
    let [batches, rows, columns] = to.extents.map(|extent| extent as u64);
    let grid = [rows.div_ceil(SIDE), columns.div_ceil(SIDE).min(65535), batches.min(65535)].map(|blocks| blocks as u32);
    let block = [SIDE as u32, SIDE as u32, 1];
    start(&Launch { kernel, grid, block, shared_bytes: 0, cooperative: false, arguments: arguments.as_mut_ptr() })
}

impl Device for Cuda {
    fn multiprocessors(&self) -> u32 {
        self.gpu.multiprocessors
    }

    fn context(&self) -> Option<Context> {
        Some(self.context)
    }

    unsafe fn use_stream(&mut self, stream: usize) -> Result<()> {
        if stream != self.stream {
            // Earlier calls share this program's memory, and their stream may be gone by now.
            self.wait_for_all()?;
            self.stream = stream;
        }
        Ok(())
    }

    unsafe fn upload(&mut self, rows: Rows) -> Result<()> {
        // SAFETY: the caller vouches for the rows.
        unsafe { self.staging.copy(self.context, self.stream, rows, true) }
    }

    unsafe fn duplicate(&mut self, to: Address, from: Address, bytes: usize) -> Result<bool> {
        // SAFETY: the caller vouches for both ranges.
        unsafe { driver!(cuMemcpyDtoDAsync_v2(to as _, from as _, bytes, self.stream as _), "copying on the GPU")? };
        Ok(true)
    }

    unsafe fn download(&mut self, rows: Rows) -> Result<()> {
        // SAFETY: the caller vouches for the rows.
        unsafe { self.staging.copy(self.context, self.stream, rows, false) }
    }

    unsafe fn launch(&mut self, launch: &Launch) -> Result<()> {
        let &Launch { grid: [gx, gy, gz], block: [bx, by, bz], shared_bytes: shared, arguments, .. } = launch;
        let Function { name, handle, shared_bytes_allowed } = &mut self.functions[launch.kernel];
        let (function, stream) = (*handle as sys::CUfunction, self.stream as sys::CUstream);
        // SAFETY: the caller vouches for the arguments, which the driver copies before it returns.
        let status = unsafe {
            // The kernel's static shared memory counts towards the default too.
            if shared > *shared_bytes_allowed && shared > DEFAULT_SHARED_BYTES / 4 {
                let limit = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
                driver!(
                    cuFuncSetAttribute(function, limit, shared as c_int),
                    "giving `{name}` {shared} bytes of shared memory"
                )?;
                *shared_bytes_allowed = shared;
            }
            match launch.cooperative {
                true => sys::cuLaunchCooperativeKernel(function, gx, gy, gz, bx, by, bz, shared, stream, arguments),
                false => sys::cuLaunchKernel(function, gx, gy, gz, bx, by, bz, shared, stream, arguments, null_mut()),
            }
        };
        match status {
            CUresult::CUDA_SUCCESS => Ok(()),
            _ => Err(driver::fault(
                status,
                &format!("launching `{name}` as {:?} blocks of {:?}", launch.grid, launch.block),
            )),
        }
    }

    fn wait(&mut self) -> Result<()> {
        // SAFETY: whoever set the stream vouched for it.
        unsafe { wait_for(self.stream) }
    }

    fn wait_for_all(&mut self) -> Result<()> {
        // SAFETY: the context is current.
        unsafe { driver!(cuCtxSynchronize(), "work on the GPU") }
    }

    fn start_clock(&mut self) -> Result<()> {
        // SAFETY: the event is this device's.
        unsafe { driver!(cuEventRecord(self.clock[0] as _, self.stream as _), "work on the GPU") }
    }

    fn stop_clock(&mut self, _: Instant) -> Result<f64> {
        let ([start, end], mut milliseconds) = (self.clock.map(|event| event as sys::CUevent), 0.0);
        // cudarc binds only the newer spelling, which drivers before CUDA 12.8 lack.
        let driver = libraries::Loaded::open("libcuda.so.1".as_ref())?;
        // SAFETY: the events are this device's, and the type is that of `cuda.h`.
        unsafe {
            let elapsed: unsafe extern "C" fn(&mut f32, sys::CUevent, sys::CUevent) -> c_int =
                driver.function("cuEventElapsedTime")?;
            driver!(cuEventRecord(end, self.stream as _), "work on the GPU")?;
            driver!(cuEventSynchronize(end), "work on the GPU")?;
            elapsed(&mut milliseconds, start, end);
        }
        Ok(f64::from(milliseconds) / 1e3)
    }
}

impl Drop for Cuda {
    fn drop(&mut self) {
        // This fails when the driver has shut down, and then there is nothing left to free.
        let Ok(_entered) = self.context.enter() else { return };
        // SAFETY: all of these are this device's, and the GPU is idle.
        unsafe {
            if sys::cuCtxSynchronize() != CUresult::CUDA_SUCCESS {
                return;
            }
            self.staging.release();
            self.solver_memory.iter_mut().for_each(Growing::release);
            [self.blas.take(), self.solver.take()].into_iter().flatten().for_each(|handle| drop(handle.destroy()));
            self.transforms.take().map(|transforms| transforms.destroy());
            self.clock.iter().for_each(|&event| _ = sys::cuEventDestroy_v2(event as _));
            self.modules.iter().for_each(|&module| _ = sys::cuModuleUnload(module as _));
        }
    }
}
