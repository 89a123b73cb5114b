//! A folder of source that builds with `make` and needs nothing of offlow.

mod interface;

pub use interface::{Interface, InterfaceParts};

use crate::{HOST_SUPPORT, HostOptions, INCLUDES, RUNTIME_HEADER, definitions};
use offlow_core::{Result, Scalar};
use offlow_loops::cpp::PRELUDE;
use offlow_loops::ir::{CallKind, Program, Side, Stmt};
use std::fmt::Write;

/// The headers that generated code includes: those for the host, then those for a GPU.
const HEADERS: [(&str, &str); 7] = [
    ("offlow_runtime.h", RUNTIME_HEADER),
    ("offlow_prelude.h", PRELUDE),
    ("offlow_host.h", HOST_SUPPORT),
    ("offlow_standalone.h", include_str!("offlow_standalone.h")),
    ("offlow_standalone_algebra.h", include_str!("offlow_standalone_algebra.h")),
    ("offlow_standalone_cuda.h", include_str!("offlow_standalone_cuda.h")),
    ("offlow_cuda_driver.h", include_str!("offlow_cuda_driver.h")),
];

pub struct Project<'a> {
    /// With launches in place of its device work.
    pub program: &'a Program,
    pub interface: &'a Interface,
    /// The names of the kernels, in the order that launches number them, if the program has a device side. After them
    /// comes the one that copies matrices, if it calls a library there.
    pub kernels: Option<Vec<&'a str>>,
    pub options: &'a HostOptions,
}

impl Project<'_> {
    /// The name and the text of each file.
    pub fn files(&self, kernel_source: &str) -> Result<Vec<(String, String)>> {
        let (name, libraries) = (&self.interface.name, device_libraries(self.program));
        let mut files = vec![
            ("Makefile".into(), makefile(name, self.kernels.as_ref().map(|_| libraries.as_slice()), self.options)),
            (format!("{name}_host.cpp"), self.host()?),
        ];
        files.extend(self.declarations());
        let include = format!("#include \"{name}.h\"\n");
        if self.kernels.is_some() {
            let entry =
                self.entry(&format!("#include \"{name}_kernels.cu\"\n\n"), |kernel| format!("(const void*){kernel}"));
            files.extend([
                (format!("{name}_kernels.cu"), kernel_source.into()),
                (format!("{name}_entry.cu"), include + &entry),
            ]);
        } else {
            files.push((format!("{name}_entry.cpp"), include + &self.entry("", str::to_owned)));
        }
        let headers = &HEADERS[..if self.kernels.is_some() { 6 } else { 5 }];
        files.extend(headers.iter().map(|&(name, text)| (name.into(), text.into())));
        Ok(files)
    }

    /// The C header and the Fortran module, each with its name.
    pub fn declarations(&self) -> [(String, String); 2] {
        let (interface, name) = (self.interface, &self.interface.name);
        [(format!("{name}.h"), interface.header()), (format!("{name}.f90"), interface.fortran_module())]
    }

    /// The whole library as one C++ file that needs no CUDA toolkit. It tries the compiled `images` of its kernels in
    /// order, and looks for NVIDIA's libraries in `folders` if the loader does not find them.
    pub fn one_file(&self, images: &[&[u8]], folders: &[&[u8]]) -> Result<String> {
        let mut text = self.interface.header().replace("#pragma once\n", "");
        if self.kernels.is_some() {
            for (position, image) in images.iter().enumerate() {
                let _ = writeln!(text, "alignas(64) static const char offlow_image_{position}[] = {};", literal(image));
            }
            let images: String = (0..images.len()).map(|position| format!("offlow_image_{position}, ")).collect();
            let folders: String = folders.iter().map(|folder| literal(folder) + ", ").collect();
            let _ = writeln!(text, "static const char* const offlow_images[] = {{{images}nullptr}};");
            let _ = writeln!(text, "static const char* const offlow_folders[] = {{{folders}nullptr}};");
            text += "#include \"offlow_cuda_driver.h\"\n";
        }
        Ok(with_headers(&(text + &self.entry(&self.host()?, |kernel| format!("\"{kernel}\"")))))
    }

    fn host(&self) -> Result<String> {
        Ok(format!("{INCLUDES}#include \"offlow_host.h\"\n\n{}", definitions(self.program, self.options)?))
    }

    /// The session's header, then `code`, then the interface's definitions. `handle` spells a kernel for a launch.
    fn entry(&self, code: &str, handle: fn(&str) -> String) -> String {
        let algebra =
            Some(host_routines(self.program)).filter(|&used| used != 0).map(|used| format!("ALGEBRA {used:#06x}"));
        let parts = algebra.into_iter().chain(device_libraries(self.program).into_iter().map(str::to_uppercase));
        let switches: String = parts.map(|part| format!("#define OFFLOW_WITH_{part}\n")).collect();
        let Some(kernels) = &self.kernels else {
            let definitions = self.interface.definitions("offlow::host_session", "");
            return format!("{switches}#include \"offlow_standalone.h\"\n\n{code}{definitions}");
        };
        let handles: String = kernels.iter().map(|kernel| format!("    {},\n", handle(kernel))).collect();
        let definitions =
            self.interface.definitions("offlow::cuda_session", &format!("offlow_kernels, {}", kernels.len()));
        format!(
            "{switches}#include \"offlow_standalone_cuda.h\"\n\n{code}\
             static const void* const offlow_kernels[] = {{\n{handles}    nullptr,\n}};\n\n{definitions}"
        )
    }
}

/// Pastes offlow's own headers into generated code, each once, so that it is one file.
pub fn with_headers(source: &str) -> String {
    fn paste(source: &str, waiting: &mut Vec<(&str, &'static str)>, text: &mut String) {
        for line in source.split_inclusive('\n') {
            let included = line.strip_prefix("#include \"").and_then(|rest| rest.trim_end().strip_suffix('"'));
            match included.filter(|name| HEADERS.iter().any(|(known, _)| known == name)) {
                Some(name) => {
                    if let Some(position) = waiting.iter().position(|(known, _)| *known == name) {
                        paste(waiting.remove(position).1, waiting, text);
                    }
                }
                None if line == "#pragma once\n" => {}
                None => *text += line,
            }
        }
    }
    let mut text = String::new();
    paste(source, &mut HEADERS.to_vec(), &mut text);
    text
}

/// Any bytes as a C string, which compiles far faster than a list of numbers.
fn literal(bytes: &[u8]) -> String {
    let escaped =
        |&byte: &u8| if byte.is_ascii_alphanumeric() { char::from(byte).into() } else { format!("\\{byte:03o}") };
    let lines: Vec<String> = bytes.chunks(64).map(|line| line.iter().map(escaped).collect()).collect();
    format!("\"{}\"", lines.join("\"\n\""))
}

/// Four bits for each routine, one for each type in which the program calls it on the host.
fn host_routines(program: &Program) -> u16 {
    let mut used = 0;
    offlow_loops::analysis::walk(&program.body, &mut |stmt| match stmt {
        Stmt::Call(call) if call.side == Side::Host => {
            let routine = match call.kind {
                CallKind::Gemm { .. } => 0,
                CallKind::Cholesky { .. } => 1,
                CallKind::Solve => 2,
                CallKind::Fft { .. } => 3,
            };
            let types = [Scalar::F32, Scalar::F64, Scalar::C64, Scalar::C128];
            let ty = types.into_iter().position(|ty| call.output.origin.buffer.ty == ty.into());
            used |= ty.map_or(0, |ty| 1 << (4 * routine + ty));
        }
        _ => {}
    });
    used
}

fn device_libraries(program: &Program) -> Vec<&'static str> {
    let mut libraries = vec![];
    for stmt in &program.body {
        stmt.walk(&mut |stmt| match stmt {
            Stmt::Call(call) if call.side == Side::Device => libraries.push(match call.kind {
                CallKind::Gemm { .. } => "cublas",
                CallKind::Cholesky { .. } | CallKind::Solve => "cusolver",
                CallKind::Fft { .. } => "cufft",
            }),
            _ => {}
        });
    }
    libraries.sort_unstable();
    libraries.dedup();
    libraries
}

/// `libraries` is `None` for a program with no device side.
fn makefile(name: &str, libraries: Option<&[&str]>, options: &HostOptions) -> String {
    let (contract, fused) = if options.strict_fp { ("off", "false") } else { ("fast", "true") };
    let host = format!(
        "# `make` builds lib{name}.so, which {name}.h describes.\n\
         CXXFLAGS ?= -O3 -march=native\n\
         HOST_FLAGS = -std=c++17 -fPIC -fopenmp -fno-math-errno -fno-trapping-math -ffp-contract={contract}\n\
         HEADERS = $(wildcard *.h)\n"
    );
    let (settings, link, entry) = match libraries {
        None => (
            String::new(),
            "$(CXX) -shared -Wl,-Bsymbolic -fopenmp -o $@ $^ $(LDFLAGS) -ldl".to_owned(),
            format!("{name}_entry.cpp $(HEADERS)\n\t$(CXX) $(HOST_FLAGS) $(CXXFLAGS) -c -o $@ $<"),
        ),
        Some(libraries) => (
            "NVCC ?= nvcc\n# With no GPU at hand, name one, such as ARCH=sm_90.\nARCH ?= native\nNVCCFLAGS ?= -O3\n"
                .to_owned(),
            libraries.iter().fold(
                "$(NVCC) -arch=$(ARCH) -shared -Xlinker -Bsymbolic -Xcompiler -fopenmp -o $@ $^ $(LDFLAGS) -ldl"
                    .to_owned(),
                |command, library| format!("{command} -l{library}"),
            ),
            format!(
                "{name}_entry.cu {name}_kernels.cu $(HEADERS)\n\t$(NVCC) -std=c++17 -arch=$(ARCH) --fmad={fused} \
                 -Xcompiler -fPIC,-fopenmp $(NVCCFLAGS) -c -o $@ $<"
            ),
        ),
    };
    format!(
        "{host}{settings}\nlib{name}.so: {name}_host.o {name}_entry.o\n\t{link}\n\n\
         {name}_host.o: {name}_host.cpp $(HEADERS)\n\t$(CXX) $(HOST_FLAGS) $(CXXFLAGS) -c -o $@ $<\n\n\
         {name}_entry.o: {entry}\n\n\
         clean:\n\trm -f lib{name}.so {name}_host.o {name}_entry.o\n\n.PHONY: clean\n"
    )
}
