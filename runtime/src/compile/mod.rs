//! Turns source text into machine code, through the cache.

mod cache;
mod command;
mod cxx;
mod includes;
pub(crate) mod linking;
mod nvrtc;
mod process;

pub use cache::{Cache, CacheEntry, digest, own_code};
pub use command::act_as_command;
pub use cxx::{Cxx, HostFlags};
pub use nvrtc::Nvrtc;
pub use process::{run_command, set_command};

use crate::system::{io_fault, reason, variable};
use crate::write_stamped;
use libloading::Library;
use offlow_core::{Diagnostic, Fault, Result};
use process::Failure;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// How compilers are run.
#[derive(Clone, Debug, PartialEq)]
pub struct Toolchain {
    /// A folder that gets every source file and its compile command. By default, `OFFLOW_DUMP`.
    pub keep: Option<PathBuf>,
    /// How long one compiler may run.
    pub timeout: Duration,
    pub use_cache: bool,
}

impl Default for Toolchain {
    fn default() -> Self {
        Self { keep: variable("OFFLOW_DUMP").map(PathBuf::from), timeout: Duration::from_secs(120), use_cache: true }
    }
}

/// One source file, and the compiler for it.
struct Job<'a> {
    /// Safe as a file's name.
    file: String,
    /// What messages call it.
    subject: String,
    source: &'a str,
    compiler: &'a dyn Compiler,
    flags: Vec<String>,
}

trait Compiler {
    /// Changes whenever the same source and flags may give other code.
    fn identity(&self, flags: &[String]) -> String;

    /// Changes whenever a file of the user's that it would read does. `None` if there is no telling.
    fn other_inputs(&self, job: &Job<'_>, timeout: Duration) -> Option<String>;

    /// The program and its arguments.
    fn command(&self, flags: &[String], source: &Path, output: &Path) -> Vec<std::ffi::OsString>;

    fn compile(&self, flags: &[String], source: &Path, output: &Path, timeout: Duration) -> Result<(), Failure> {
        process::run(&self.command(flags, source, output), timeout)
    }
}

/// Machine code in a file.
pub struct Binary {
    path: PathBuf,
    pub bytes: Vec<u8>,
    /// The name of the source file.
    pub file: String,
    pub seconds: f64,
    pub cache_hit: bool,
    /// Holds the file if the cache does not.
    _folder: Option<tempfile::TempDir>,
}

impl Toolchain {
    /// Compiles C++ and loads it.
    pub fn host_library(&self, name: &str, source: &str, flags: HostFlags) -> Result<Library> {
        self.shared_object(name, source, flags)?.load()
    }

    /// Leaves a file in the folder `keep`, if there is one.
    pub fn keep_file(&self, name: &str, text: &str) -> Result<()> {
        self.keep.as_deref().map_or(Ok(()), |folder| write_stamped(folder, &[(name, text)]).map(drop))
    }

    /// `None` if it is switched off, or cannot be opened. That costs time but stops no one, and `offlow doctor` says why.
    pub fn cache(&self) -> Option<Cache> {
        self.use_cache.then(Cache::open)?.ok()
    }

    fn compile(&self, job: &Job<'_>) -> Result<Binary> {
        let started = Instant::now();
        if let Some(folder) = &self.keep {
            job.leave_in(folder)?;
        }
        let done = |path, bytes, cache_hit, _folder| {
            let seconds = started.elapsed().as_secs_f64();
            Ok(Binary { path, bytes, file: job.file.clone(), seconds, cache_hit, _folder })
        };
        let identity = job.compiler.identity(&job.flags);
        let key = || {
            let others = job.compiler.other_inputs(job, self.timeout)?;
            Some(cache::key(&[env!("CARGO_PKG_VERSION"), &identity, &job.flags.join("\0"), job.source, &others]))
        };
        let (cache, entry_key) = self.cache().and_then(|cache| Some((cache, key()?))).unzip();
        let mut _lock = None;
        if let Some((cache, key)) = cache.as_ref().zip(entry_key.as_ref()) {
            let found = cache.get(key).or_else(|| {
                _lock = cache.lock(key, self.timeout);
                cache.get(key)
            });
            if let Some((path, bytes)) = found {
                return done(path, bytes, true, None);
            }
        }
        crate::announce(format!("compiling {}", job.subject));
        let folder = cache.as_ref().and_then(Cache::workspace).map_or_else(temporary_folder, Ok)?;
        let (source, output) = (folder.path().join(&job.file), folder.path().join("binary"));
        std::fs::write(&source, job.source).map_err(|error| io_fault("write", &source, &error))?;
        let outcome = job.compiler.compile(&job.flags, &source, &output, self.timeout);
        outcome.map_err(|failure| self.explain(job, failure, folder.path()))?;
        let bytes = std::fs::read(&output).map_err(|error| io_fault("read", &output, &error))?;
        // A header may have been edited meanwhile.
        let entry_key = entry_key.filter(|before| key().as_ref() == Some(before));
        match cache.zip(entry_key).and_then(|(cache, key)| cache.put(&key, &job.file, &bytes)) {
            Some(path) => done(path, bytes, false, None),
            None => done(output, bytes, false, Some(folder)),
        }
    }

    fn explain(&self, job: &Job<'_>, failure: Failure, workspace: &Path) -> Diagnostic {
        let subject = &job.subject;
        let message = match failure {
            Failure::NotRun(fault) => return fault,
            Failure::TimedOut => {
                let seconds = self.timeout.as_secs_f64();
                format!("compiling {subject} was stopped after {seconds} s, the limit that `--compile-timeout` sets")
            }
            Failure::Refused(log) => {
                let log = log.replace(&format!("{}/", workspace.display()), "");
                format!("{subject} did not compile:\n{}", first_errors(&log))
            }
        };
        let fault = Diagnostic::new(Fault::Compile, message);
        let folder = self.keep.clone().or_else(|| {
            let folder = temporary_folder().ok()?;
            job.leave_in(folder.path()).ok().map(|()| folder.keep())
        });
        match folder {
            Some(folder) => fault.help(format!("its source is in `{}`", folder.join(&job.file).display())),
            None => fault,
        }
    }
}

impl Job<'_> {
    /// Writes the source, and beside it a script that compiles it.
    fn leave_in(&self, folder: &Path) -> Result<()> {
        let command = self.compiler.command(&self.flags, self.file.as_ref(), format!("{}.out", self.file).as_ref());
        let words: Vec<_> = command.iter().map(|word| quoted(&word.to_string_lossy())).collect();
        let (script, line) = (format!("{}.sh", self.file), format!("{}\n", words.join(" ")));
        write_stamped(folder, &[(&self.file, self.source), (&script, &line)]).map(drop)
    }
}

impl Binary {
    pub(crate) fn load(&self) -> Result<Library> {
        self.load_from(&self.path)
    }

    /// Loads a copy, whose variables are its own. The loader would share one file among all who open it.
    pub(crate) fn load_apart(&self) -> Result<Library> {
        let folder = self.path.parent().unwrap_or(&self.path);
        // The loader knows a library by its name too, so no name may come twice.
        let copy = tempfile::Builder::new().rand_bytes(16).tempfile_in(folder);
        let copy = copy.and_then(|copy| std::fs::write(&copy, &self.bytes).map(|()| copy));
        self.load_from(copy.map_err(|error| io_fault("write into", folder, &error))?.path())
    }

    fn load_from(&self, path: &Path) -> Result<Library> {
        // OpenMP's threads outlive a call, so its library must never be unloaded.
        let has_threads = self.bytes.windows(3).any(|word| word == b"OMP" || word == b"kmp");
        let flags = libc::RTLD_NOW | libc::RTLD_LOCAL | if has_threads { libc::RTLD_NODELETE } else { 0 };
        // SAFETY: loading runs the program's own initialisers, and the caller has asked to run the program.
        let library = unsafe { libloading::os::unix::Library::open(Some(path), flags) };
        let library = library.map(Library::from).map_err(|error| {
            Diagnostic::new(Fault::Compile, format!("cannot load the code of `{}`: {}", self.file, reason(&error)))
        })?;
        if has_threads {
            crate::host::openmp::adopt(&library);
        }
        Ok(library)
    }
}

/// A graph's name, made safe as the start of a file's.
pub fn file_stem(name: &str) -> String {
    let stem: String = name.chars().take(100).map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect();
    if stem.is_empty() { "program".into() } else { stem }
}

/// Stands for a compiler's version, and is far quicker to find: an upgrade changes the file.
fn fingerprint(program: &Path) -> String {
    let path = program.canonicalize().unwrap_or_else(|_| program.into());
    let stamp = path.metadata().ok().map(|found| (found.len(), found.modified().ok()));
    format!("{} {stamp:?}", path.display())
}

fn temporary_folder() -> Result<tempfile::TempDir> {
    let folder = tempfile::Builder::new().prefix("offlow-").tempdir();
    folder.map_err(|error| io_fault("create a folder in", &std::env::temp_dir(), &error))
}

fn first_errors(log: &str) -> String {
    const LINES: usize = 12;
    let start = log.lines().position(|line| line.contains("error")).unwrap_or(0);
    let lines = log.lines().skip(start).filter(|line| !line.trim().is_empty()).take(LINES);
    lines.map(|line| format!("    {line:.200}")).collect::<Vec<_>>().join("\n")
}

fn quoted(word: &str) -> String {
    let is_plain = word.chars().all(|c| c.is_ascii_alphanumeric() || "_-+=.,/".contains(c));
    if is_plain { word.into() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}
