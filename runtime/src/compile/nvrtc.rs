//! NVRTC, which compiles kernels with no toolkit and no GPU.

use super::process::{self, Failure};
use super::{Binary, Compiler, Job, Toolchain, file_stem, fingerprint, includes};
use crate::cuda::libraries::{self, CudaLibrary};
use crate::parallel::map_in_parallel;
use crate::system::Loaded;
use crate::{Kernel, Kernels};
use offlow_core::{Diagnostic, Fault, Result};
use std::ffi::{CStr, CString, OsString, c_char, c_int, c_void};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};
use std::time::Duration;

/// The hidden verb of the `offlow` command. Its arguments are the library, the source, the output and the flags.
pub(super) const VERB: &str = "__nvrtc";

/// Less text than this is not worth another process.
const BYTES_FOR_A_PROCESS: usize = 4000;

#[derive(Clone, Debug)]
pub struct Nvrtc {
    pub path: PathBuf,
}

type Program = *mut c_void;
type Create = unsafe extern "C" fn(*mut Program, *const c_char, *const c_char, c_int, *const u8, *const u8) -> c_int;

impl Nvrtc {
    pub fn find() -> Result<Self> {
        Ok(Self { path: CudaLibrary::Nvrtc.find()? })
    }

    /// The architectures that it compiles for, as in 90 for `sm_90`.
    fn architectures(&self) -> Option<Vec<c_int>> {
        // SAFETY: the types are those of `nvrtc.h`, and the list has the length that NVRTC gave. The library is unloaded
        // again, or it would stand in for the NVRTC that CuPy or PyTorch asks for later.
        unsafe {
            let library = libloading::Library::new(&self.path).ok()?;
            let count = library.get::<unsafe extern "C" fn(&mut c_int) -> c_int>("nvrtcGetNumSupportedArchs").ok()?;
            let list = library.get::<unsafe extern "C" fn(*mut c_int) -> c_int>("nvrtcGetSupportedArchs").ok()?;
            let mut length = 0;
            count(&mut length);
            let mut known = vec![0; length as usize];
            (list(known.as_mut_ptr()) == 0).then_some(known)
        }
    }

    fn load(&self) -> Result<Loaded> {
        // NVRTC opens its built-ins by name alone, which fails outside the loader's path unless they are loaded.
        let folder = self.path.parent().unwrap_or(&self.path);
        for builtins in libraries::children(folder, "libnvrtc-builtins.so.") {
            let _ = Loaded::open(&builtins);
        }
        Loaded::open(&self.path)
    }

    /// Compiles in this process. A fault holds the compiler's log.
    fn compile_here(&self, flags: &[String], source: &Path, output: &Path) -> Result<()> {
        let fault = |message: &dyn ToString| Diagnostic::new(Fault::Compile, message.to_string());
        let c_string = |bytes: &[u8]| CString::new(bytes).map_err(|error| fault(&error));
        let text = c_string(&std::fs::read(source).map_err(|error| fault(&error))?)?;
        let name = c_string(source.file_name().unwrap_or_default().as_encoded_bytes())?;
        let wants_ptx = flags.iter().any(|flag| flag.starts_with("-arch=compute_"));
        let flags = flags.iter().map(|flag| c_string(flag.as_bytes())).collect::<Result<Vec<_>>>()?;
        let mut flags: Vec<_> = flags.iter().map(|flag| flag.as_ptr()).collect();
        let library = self.load()?;
        // SAFETY: the types are those of `nvrtc.h`, every string ends in a zero, and each buffer has the size that
        // NVRTC asked for.
        let code = unsafe {
            let create: Create = library.function("nvrtcCreateProgram")?;
            let compile: unsafe extern "C" fn(Program, c_int, *const *const c_char) -> c_int =
                library.function("nvrtcCompileProgram")?;
            let destroy: unsafe extern "C" fn(*mut Program) -> c_int = library.function("nvrtcDestroyProgram")?;
            let describe: unsafe extern "C" fn(c_int) -> *const c_char = library.function("nvrtcGetErrorString")?;
            let fetch = |program: Program, what: &str| -> Result<Vec<u8>> {
                let measure: unsafe extern "C" fn(Program, *mut usize) -> c_int =
                    library.function(&format!("nvrtcGet{what}Size"))?;
                let get: unsafe extern "C" fn(Program, *mut u8) -> c_int =
                    library.function(&format!("nvrtcGet{what}"))?;
                let mut size = 0;
                measure(program, &mut size);
                let mut bytes = vec![0; size];
                if size > 0 {
                    get(program, bytes.as_mut_ptr());
                }
                Ok(bytes)
            };
            let version: unsafe extern "C" fn(&mut c_int, &mut c_int) -> c_int = library.function("nvrtcVersion")?;
            let (mut major, mut minor) = (0, 0);
            version(&mut major, &mut minor);
            if (major, minor) >= (12, 9) {
                // To reach a cache of its own, NVRTC would start the driver, which takes longer than most compiles.
                flags.push(c"-no-cache".as_ptr());
            }
            let mut program = null_mut();
            let mut status = create(&mut program, text.as_ptr(), name.as_ptr(), 0, null(), null());
            if status == 0 {
                status = compile(program, flags.len() as c_int, flags.as_ptr());
            }
            let code = match status {
                0 => fetch(program, if wants_ptx { "PTX" } else { "CUBIN" }),
                _ => fetch(program, "ProgramLog").and_then(|log| {
                    let (log, status) = (String::from_utf8_lossy(&log), CStr::from_ptr(describe(status)));
                    Err(fault(&format!("{}{}", log.trim_end_matches('\0'), status.to_string_lossy())))
                }),
            };
            destroy(&mut program);
            code?
        };
        std::fs::write(output, code).map_err(|error| fault(&error))
    }
}

/// The whole life of a child process. Returns its exit status.
pub(super) fn serve(arguments: &[OsString]) -> i32 {
    let [library, source, output, flags @ ..] = arguments else {
        eprintln!("usage: offlow {VERB} LIBRARY SOURCE OUTPUT [FLAG]...");
        return 2;
    };
    let flags: Vec<_> = flags.iter().map(|flag| flag.to_string_lossy().into_owned()).collect();
    let outcome = Nvrtc { path: library.into() }.compile_here(&flags, source.as_ref(), output.as_ref());
    outcome.inspect_err(|fault| eprintln!("{}", fault.message)).map_or(1, |()| 0)
}

impl Compiler for Nvrtc {
    fn identity(&self, _: &[String]) -> String {
        fingerprint(&self.path)
    }

    fn other_inputs(&self, job: &Job<'_>, _: Duration) -> Option<String> {
        includes::reachable(job.source, &job.flags).map(|headers| format!("{headers:?}"))
    }

    fn command(&self, flags: &[String], source: &Path, output: &Path) -> Vec<OsString> {
        let program = process::command().map_or_else(|| vec!["offlow".into()], <[_]>::to_vec);
        let words = [Path::new(VERB), &self.path, source, output].map(OsString::from);
        program.into_iter().chain(words).chain(flags.iter().map(OsString::from)).collect()
    }

    fn compile(&self, flags: &[String], source: &Path, output: &Path, timeout: Duration) -> Result<(), Failure> {
        if process::command().is_some() {
            return process::run(&self.command(flags, source, output), timeout);
        }
        let (nvrtc, flags, source, output) = (self.clone(), flags.to_vec(), source.to_owned(), output.to_owned());
        let outcome = process::within(timeout, move || nvrtc.compile_here(&flags, &source, &output));
        outcome.map_err(Failure::NotRun)?.ok_or(Failure::TimedOut)?.map_err(|fault| Failure::Refused(fault.message))
    }
}

impl Toolchain {
    /// The first NVRTC that knows an architecture such as `sm_90`, and that architecture. For a GPU that is newer than
    /// them all, it is the newest that the first knows, as PTX, which the driver finishes.
    pub fn nvrtc_for(&self, arch: &str) -> Result<(Nvrtc, String)> {
        let first = Nvrtc::find()?;
        let digits = arch.rsplit('_').next().unwrap_or(arch).trim_end_matches(char::is_alphabetic);
        let wanted: c_int = digits.parse().map_err(|_| {
            Diagnostic::new(Fault::Option, format!("`{arch}` is no architecture")).help("write it like `sm_90`")
        })?;
        let mut fallback = None;
        for nvrtc in CudaLibrary::Nvrtc.copies().map(|path| Nvrtc { path }) {
            let known = self.architectures(&nvrtc);
            if known.contains(&wanted) {
                return Ok((nvrtc, arch.into()));
            }
            let older = known.into_iter().filter(|&known| known < wanted).max();
            fallback = fallback.or(older.map(|older| (nvrtc, format!("compute_{older}"))));
        }
        fallback.ok_or_else(|| {
            let message = format!("no NVRTC here compiles for {arch}; the first is `{}`", first.path.display());
            Diagnostic::new(Fault::Missing, message)
                .help("for a GPU before Turing, run `pip install nvidia-cuda-nvrtc-cu12`")
        })
    }

    /// The cache keeps the answer, since loading NVRTC takes longer than all the rest of a build that needs no compiler.
    fn architectures(&self, nvrtc: &Nvrtc) -> Vec<c_int> {
        let (cache, subject) = (self.cache(), ["architectures".into(), fingerprint(&nvrtc.path)]);
        let noted = cache.as_ref().and_then(|cache| serde_json::from_str(&cache.note(&subject)?).ok());
        let asked = || {
            let known = nvrtc.architectures()?;
            cache.inspect(|cache| cache.keep_note(&subject, "NVRTC's architectures", &format!("{known:?}")));
            Some(known)
        };
        noted.or_else(asked).unwrap_or_default()
    }

    /// Compiles kernels side by side, in groups, for an architecture such as `sm_90`, or to PTX for one such as
    /// `compute_75`. Each binary comes with the positions of the kernels in it.
    pub fn device_code(&self, name: &str, kernels: &Kernels, arch: &str) -> Result<Vec<(Range<usize>, Binary)>> {
        let (nvrtc, arch) = self.nvrtc_for(arch)?;
        let mut flags = vec![format!("-arch={arch}"), "-std=c++17".into(), "-default-device".into(), "-w".into()];
        flags.extend(kernels.strict_fp.then(|| "-fmad=false".into()));
        flags.extend(self.keep.is_some().then(|| "-lineinfo".into()));
        let extra = super::variable("OFFLOW_NVRTCFLAGS").unwrap_or_default();
        flags.extend(extra.to_string_lossy().split_whitespace().map(String::from));
        let groups = groups(kernels, crate::parallel::cores());
        let compiled = map_in_parallel(&groups, |group| {
            let part = if groups.len() == 1 { String::new() } else { format!(".{}", group.start) };
            let (file, subject) = (format!("{}{part}.cu", file_stem(name)), subject(&kernels.list[group.clone()]));
            let source = &kernels.source(group.clone());
            Ok((group.clone(), self.compile(&Job { file, subject, source, compiler: &nvrtc, flags: flags.clone() })?))
        });
        compiled.into_iter().collect()
    }
}

/// Runs of kernels of about equal length, at most `most` of them.
fn groups(kernels: &Kernels, most: usize) -> Vec<Range<usize>> {
    let total: usize = kernels.list.iter().map(|kernel| kernel.source.len()).sum();
    let share = if kernels.separable { total.div_ceil(most).max(BYTES_FOR_A_PROCESS) } else { usize::MAX };
    let (mut groups, mut start, mut bytes) = (vec![], 0, 0);
    for (position, kernel) in kernels.list.iter().enumerate() {
        bytes += kernel.source.len();
        if bytes >= share || position + 1 == kernels.list.len() {
            groups.push(start..position + 1);
            (start, bytes) = (position + 1, 0);
        }
    }
    groups
}

/// Names the longest kernel, which is the likeliest to be slow to compile.
fn subject(group: &[Kernel]) -> String {
    let longest = group.iter().max_by_key(|kernel| kernel.source.len()).map_or("", |kernel| &kernel.name);
    match group.len() {
        1 => format!("the kernel `{longest}`"),
        count => format!("the kernel `{longest}` and {} shorter in its file", count - 1),
    }
}
