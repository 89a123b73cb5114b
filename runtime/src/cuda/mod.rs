//! A GPU as a device.
//!
//! Every method but [`Cuda::open`] and [`Cuda::load`] requires that the device's context is current.

mod api;
pub(crate) mod driver;
pub(crate) mod libraries;
mod math;
mod staging;
mod streams;

use crate::processor::{
    Address, Device, Launch, Matrices, Part, Processor, Product, Rows, not_positive_definite, readable_bytes,
    run_fault, singular,
};
use crate::{Binary, Kernel, Kernels};
use cudarc::driver::sys::CUfunction_attribute::*;
use driver::{Context, Gpu, check, driver};
use libraries::CudaLibrary;
use math::{Handle, PIVOTS_OFFSET, Transforms};
use offlow_core::{Diagnostic, Fault, Result, Scalar};
use staging::Staging;
use std::ffi::{CString, c_int, c_void};
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::ptr::null_mut;
use std::time::Instant;
use streams::{Event, OwnStream, Queue, wait_for};

/// Shared memory that a kernel may have without asking.
const DEFAULT_SHARED_BYTES: u32 = 48 << 10;
/// The local memory that a context has set aside for each thread from the start.
const DEFAULT_LOCAL_BYTES: usize = 1 << 10;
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
    /// Of each thread.
    local_bytes: usize,
}

pub(crate) struct Cuda {
    gpu: Gpu,
    context: Context,
    modules: Vec<usize>,
    /// The program's kernels, and then [`copy_kernel`] if the program calls libraries.
    functions: Vec<Function>,
    blas: Option<Handle>,
    solver: Option<Handle>,
    transforms: Option<Transforms>,
    /// cuSOLVER's verdict with its pivots, and its workspace.
    solver_memory: [Growing; 2],
    held: ManuallyDrop<Held>,
    /// Whether calls have anything on the device in common.
    calls_share_memory: bool,
    /// Work that no one will wait for may use what the program holds: a captured CUDA graph, or a call that was
    /// interrupted. From then on, nothing is freed.
    is_lent: bool,
    /// The most local memory of a thread in the kernels launched so far.
    local_bytes: usize,
}

/// What may be dropped only while the context is current.
struct Held {
    queue: Queue,
    staging: Staging,
    /// At the start and the end of what is being timed.
    clock: [Event; 2],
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
        let held =
            Held { queue: Queue::new()?, staging: Staging::default(), clock: [Event::timed()?, Event::timed()?] };
        Ok(Self {
            gpu,
            context,
            modules: vec![],
            functions: vec![],
            blas,
            solver,
            transforms,
            solver_memory: Default::default(),
            held: ManuallyDrop::new(held),
            // A library's handle has a workspace.
            calls_share_memory: !libraries.is_empty(),
            is_lent: false,
            local_bytes: 0,
        })
    }

    pub fn load(&mut self, kernels: &Kernels, binaries: &[(Range<usize>, Binary)]) -> Result<()> {
        let _entered = self.context.enter()?;
        for (positions, binary) in binaries {
            let mut module = 0;
            // SAFETY: the bytes are a whole cubin, or PTX with its closing zero.
            unsafe { driver!(cuModuleLoadData(&mut module, binary.bytes.as_ptr()), "loading the kernels")? };
            self.modules.push(module);
            self.calls_share_memory |= !kernels.separable;
            for Kernel { name, .. } in &kernels.list[positions.clone()] {
                let (mut handle, mut local_bytes, symbol) = (0, 0, CString::new(name.as_str()).unwrap_or_default());
                // SAFETY: the module has just been loaded.
                unsafe {
                    driver!(cuModuleGetFunction(&mut handle, module, symbol.as_ptr()), "loading the kernel `{name}`")?;
                    let which = CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES;
                    driver!(cuFuncGetAttribute(&mut local_bytes, which, handle), "measuring the kernel `{name}`")?;
                }
                let (name, local_bytes) = (name.clone(), local_bytes as usize);
                self.functions.push(Function { name, handle, shared_bytes_allowed: 0, local_bytes });
            }
        }
        Ok(())
    }

    fn stream(&self) -> usize {
        self.held.queue.stream
    }

    unsafe fn transfer(&mut self, rows: Rows, upload: bool) -> Result<()> {
        let (context, stream) = (self.context, self.stream());
        self.refuse_capture("copies between the host and the GPU")?;
        // SAFETY: the caller vouches for the rows.
        unsafe { self.held.staging.copy(context, stream, rows, upload) }
    }

    /// A replay would do none of the host's part.
    fn refuse_capture(&self, what: &str) -> Result<()> {
        if !self.held.queue.is_capturing() {
            return Ok(());
        }
        Err(Diagnostic::unsupported(format!("a call that {what} cannot be captured in a CUDA graph"))
            .help("pass every array on the device; the explanation gives the cause of each copy"))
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
        match api::cuMemAlloc_v2(&mut address, bytes.max(1)) {
            api::OUT_OF_MEMORY => api::cuMemGetInfo_v2(&mut free, &mut total),
            status => return check(status, "allocating memory on the GPU").map(|()| address),
        }
    };
    let [bytes, free, total] = [bytes, free, total].map(|bytes| readable_bytes(bytes as u64));
    Err(run_fault(format!("the GPU is out of memory: {bytes} more were needed, and {free} of {total} are free"))
        .help("use smaller sizes, or keep some work on the host with `--host-map` or `--host-data`"))
}

/// All the work that uses the memory must be on the stream, or be waited for by it.
unsafe fn free(address: Address, stream: usize) {
    // SAFETY: the caller vouches for both.
    unsafe {
        api::cuStreamSynchronize(stream);
        api::cuMemFree_v2(address);
    }
}

/// Device memory that is replaced when it is too small. No captured graph uses it.
#[derive(Default)]
struct Growing(Option<(Address, usize)>);

impl Growing {
    fn at_least(&mut self, bytes: usize, stream: usize) -> Result<Address> {
        if let Some((address, _)) = self.0.filter(|&(_, held)| held >= bytes) {
            return Ok(address);
        }
        self.release(stream);
        Ok(self.0.insert((allocate(bytes)?, bytes)).0)
    }

    fn release(&mut self, stream: usize) {
        // SAFETY: it was allocated here, and the stream is the present call's.
        self.0.take().inspect(|&(address, _)| unsafe { free(address, stream) });
    }
}

fn opened<T>(library: &mut Option<T>) -> Result<&mut T> {
    library.as_mut().ok_or_else(|| Diagnostic::new(Fault::Internal, "the program calls a library that it did not list"))
}

impl Processor for Cuda {
    fn allocate(&mut self, bytes: usize) -> Result<Address> {
        self.calls_share_memory = true;
        self.held.queue.join()?;
        allocate(bytes)
    }

    unsafe fn free(&mut self, address: Address, _: usize) {
        if !self.is_lent && self.held.queue.join().is_ok() {
            // SAFETY: the caller vouches for the address, and the stream now follows every earlier call.
            unsafe { free(address, self.stream()) }
        }
    }

    unsafe fn zero(&mut self, address: Address, bytes: usize) -> Result<()> {
        // Memory is cleared once, and not by each replay of a graph.
        let apart = self.held.queue.is_capturing().then(OwnStream::new).transpose()?;
        let stream = apart.as_ref().map_or(self.stream(), |apart| apart.0);
        // SAFETY: the caller vouches for the range.
        unsafe {
            driver!(cuMemsetD8Async(address, 0, bytes, stream), "clearing memory on the GPU")?;
            apart.map_or(Ok(()), |_apart| driver!(cuStreamSynchronize(stream), "clearing memory on the GPU"))
        }
    }

    unsafe fn copy(&mut self, ty: Scalar, to: &Matrices, from: Option<&Matrices>, part: Part) -> Result<()> {
        let kernel = self.functions.len() - 1;
        // SAFETY: the caller vouches for the matrices.
        with_copy_launch(kernel, ty, to, from, part, |launch| unsafe { self.launch(launch) })
    }

    unsafe fn gemm(&mut self, product: &Product) -> Result<()> {
        // SAFETY: the caller vouches for the matrices.
        unsafe { opened(&mut self.blas)?.on(self.held.queue.stream)?.gemm(product) }
    }

    unsafe fn syrk(&mut self, product: &Product) -> Result<()> {
        // SAFETY: the caller vouches for the matrices.
        unsafe {
            let blas = opened(&mut self.blas)?.on(self.held.queue.stream)?;
            if product.c.extents[1] < SYRK_ROWS { blas.gemm(product) } else { blas.syrk(product) }
        }
    }

    unsafe fn cholesky(&mut self, ty: Scalar, a: &Matrices, lower: bool) -> Result<()> {
        self.refuse_capture("checks a factorisation on the host")?;
        let (stream, [info, workspace]) = (self.held.queue.stream, &mut self.solver_memory);
        let info = info.at_least(PIVOTS_OFFSET, stream)?;
        // SAFETY: the caller vouches for the matrix.
        unsafe {
            opened(&mut self.solver)?
                .on(stream)?
                .cholesky(ty, a, lower, info, |bytes| workspace.at_least(bytes, stream))?;
            self.has_factored(info)?.then_some(()).ok_or_else(not_positive_definite)
        }
    }

    unsafe fn solve(&mut self, ty: Scalar, a: &Matrices, b: &Matrices) -> Result<()> {
        self.refuse_capture("checks a factorisation on the host")?;
        let (stream, [info, workspace]) = (self.held.queue.stream, &mut self.solver_memory);
        let info = info.at_least(PIVOTS_OFFSET + a.extents[1] as usize * size_of::<c_int>(), stream)?;
        // SAFETY: the caller vouches for the matrices.
        unsafe {
            opened(&mut self.solver)?.on(stream)?.solve(ty, a, b, info, |bytes| workspace.at_least(bytes, stream))?;
            self.has_factored(info)?.then_some(()).ok_or_else(singular)
        }
    }

    unsafe fn fft(&mut self, ty: Scalar, data: &Matrices, inverse: bool) -> Result<()> {
        // SAFETY: the caller vouches for the matrices.
        unsafe { opened(&mut self.transforms)?.run(self.held.queue.stream, ty, data, inverse) }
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

    fn own_bytes(&self) -> usize {
        let workspaces: usize = self.solver_memory.iter().filter_map(|memory| Some(memory.0?.1)).sum();
        workspaces + self.local_bytes.saturating_sub(DEFAULT_LOCAL_BYTES) * self.gpu.resident_threads as usize
    }

    unsafe fn begin_call(&mut self, stream: usize) -> Result<()> {
        // SAFETY: the caller vouches for the stream.
        unsafe { self.held.queue.begin(stream)? };
        self.is_lent |= self.held.queue.is_capturing();
        if self.calls_share_memory { self.held.queue.join() } else { Ok(()) }
    }

    fn end_call(&mut self, was_waited_for: bool) -> Result<()> {
        // SAFETY: the caller of `begin_call` vouched for the stream.
        self.is_lent |=
            crate::check_interrupt().is_err() && unsafe { api::cuStreamQuery(self.stream()) } == api::NOT_READY;
        self.held.queue.end(was_waited_for)
    }

    unsafe fn upload(&mut self, rows: Rows) -> Result<()> {
        // SAFETY: the caller vouches for the rows.
        unsafe { self.transfer(rows, true) }
    }

    unsafe fn duplicate(&mut self, to: Address, from: Address, bytes: usize) -> Result<bool> {
        // SAFETY: the caller vouches for both ranges.
        unsafe { driver!(cuMemcpyDtoDAsync_v2(to, from, bytes, self.stream()), "copying on the GPU")? };
        Ok(true)
    }

    unsafe fn download(&mut self, rows: Rows) -> Result<()> {
        // SAFETY: the caller vouches for the rows.
        unsafe { self.transfer(rows, false) }
    }

    unsafe fn launch(&mut self, launch: &Launch) -> Result<()> {
        let &Launch { grid: [gx, gy, gz], block: [bx, by, bz], shared_bytes: shared, arguments, .. } = launch;
        let stream = self.stream();
        let Function { name, handle, shared_bytes_allowed, local_bytes } = &mut self.functions[launch.kernel];
        self.local_bytes = self.local_bytes.max(*local_bytes);
        // SAFETY: the caller vouches for the arguments, which the driver copies before it returns.
        let status = unsafe {
            // The kernel's static shared memory counts towards the default too.
            if shared > *shared_bytes_allowed && shared > DEFAULT_SHARED_BYTES / 4 {
                driver!(
                    cuFuncSetAttribute(*handle, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared as c_int),
                    "giving `{name}` {shared} bytes of shared memory"
                )?;
                *shared_bytes_allowed = shared;
            }
            match launch.cooperative {
                true => api::cuLaunchCooperativeKernel(*handle, gx, gy, gz, bx, by, bz, shared, stream, arguments),
                false => api::cuLaunchKernel(*handle, gx, gy, gz, bx, by, bz, shared, stream, arguments, null_mut()),
            }
        };
        check(status, format_args!("launching `{name}` as {:?} blocks of {:?}", launch.grid, launch.block))
    }

    fn wait(&mut self) -> Result<()> {
        // SAFETY: whoever set the stream vouched for it.
        unsafe { wait_for(self.stream()) }
    }

    fn wait_for_all(&mut self) -> Result<()> {
        // SAFETY: the context is current.
        unsafe { driver!(cuCtxSynchronize(), "work on the GPU") }
    }

    fn start_clock(&mut self) -> Result<()> {
        // SAFETY: whoever set the stream vouched for it.
        unsafe { self.held.clock[0].record(self.stream()) }
    }

    fn stop_clock(&mut self, _: Instant) -> Result<f64> {
        let [start, end] = &self.held.clock;
        // SAFETY: whoever set the stream vouched for it.
        unsafe { end.record(self.stream())? };
        end.wait()?;
        end.seconds_since(start)
    }
}

impl Drop for Cuda {
    fn drop(&mut self) {
        // Entering fails in a forked child or when the driver has shut down, and then there is nothing left to free.
        let Some(_entered) = self.context.enter().ok().filter(|_| !self.is_lent) else { return };
        if self.wait_for_all().is_err() {
            return;
        }
        self.solver_memory.iter_mut().for_each(|memory| memory.release(0));
        // SAFETY: all of these are this device's and are not used again, and the GPU is idle.
        unsafe {
            ManuallyDrop::drop(&mut self.held);
            [self.blas.take(), self.solver.take()].into_iter().flatten().for_each(|handle| drop(handle.destroy()));
            self.transforms.take().map(|transforms| transforms.destroy());
            self.modules.iter().for_each(|&module| _ = api::cuModuleUnload(module));
        }
    }
}
