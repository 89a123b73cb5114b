//! A folder of source that builds with `make` and needs nothing of offlow.

use crate::{HOST_SUPPORT, HostOptions, INCLUDES, RUNTIME_HEADER, definitions, wrapped};
use offlow_core::{Result, Scalar};
use offlow_loops::cpp::{PRELUDE, Printer, harmless};
use offlow_loops::ir::{CallKind, Parameter, Program, Side, Stmt, Type};

/// `offlow_standalone.h`: the runtime table over plain C++, for the host alone.
pub const STANDALONE_HOST: &str = include_str!("offlow_standalone.h");
const STANDALONE_CUDA: &str = include_str!("offlow_standalone_cuda.h");

pub struct Project<'a> {
    /// With launches in place of its device work.
    pub program: &'a Program,
    pub kernels: Option<Kernels<'a>>,
    pub options: &'a HostOptions,
}

pub struct Kernels<'a> {
    pub source: &'a str,
    /// In the order that launches number them.
    pub names: Vec<&'a str>,
}

/// The name and the text of each file.
pub fn project(project: &Project<'_>) -> Result<Vec<(String, String)>> {
    let Project { program, kernels, options } = project;
    let interface = Interface::new(program);
    let (name, libraries) = (&interface.name, device_libraries(program));
    let host = format!("{INCLUDES}#include \"offlow_host.h\"\n\n{}", definitions(program, options)?);
    let mut files = vec![
        ("Makefile".into(), makefile(name, kernels.as_ref().map(|_| libraries.as_slice()), options)),
        (format!("{name}.h"), interface.header()),
        (format!("{name}_host.cpp"), host),
        ("offlow_runtime.h".into(), RUNTIME_HEADER.into()),
        ("offlow_prelude.h".into(), PRELUDE.into()),
        ("offlow_host.h".into(), HOST_SUPPORT.into()),
        ("offlow_standalone.h".into(), STANDALONE_HOST.into()),
    ];
    let Some(kernels) = kernels else {
        let entry = format!("#include \"{name}.h\"\n#include \"offlow_standalone.h\"\n\n");
        files.push((format!("{name}_entry.cpp"), entry + &interface.definitions("offlow::host_session", "")));
        return Ok(files);
    };
    let switches: String =
        libraries.iter().map(|library| format!("#define OFFLOW_WITH_{}\n", library.to_uppercase())).collect();
    let addresses: String = kernels.names.iter().map(|kernel| format!("    (const void*){kernel},\n")).collect();
    let entry = format!(
        "#include \"{name}.h\"\n{switches}#include \"offlow_standalone_cuda.h\"\n\n#include \"{name}_kernels.cu\"\n\n\
         static const void* const offlow_kernels[] = {{\n{addresses}    nullptr,\n}};\n\n"
    );
    files.extend([
        (format!("{name}_kernels.cu"), kernels.source.into()),
        (format!("{name}_entry.cu"), entry + &interface.definitions("offlow::cuda_session", "offlow_kernels")),
        ("offlow_standalone_cuda.h".into(), STANDALONE_CUDA.into()),
    ]);
    Ok(files)
}

/// The C functions through which a program is called.
pub struct Interface {
    /// The prefix of their names. It is also safe as the name of a file, and in a Makefile.
    pub name: String,
    /// One for each parameter of the graph's signature; `None` where its value is compiled in.
    parameters: Vec<Option<Argument>>,
}

struct Argument {
    name: String,
    ty: String,
    /// Its entry in the list that `offlow_run` takes.
    address: String,
    remark: String,
}

impl Interface {
    pub fn new(program: &Program) -> Self {
        let printer = Printer::new(program, &[]);
        let name: String = Printer::new(program, &[]).fresh(&program.name).chars().take(100).collect();
        for taken in ["state", "arguments", "int8_t", "int16_t", "int32_t", "int64_t", "restrict", "complex", "I"] {
            printer.fresh(taken);
        }
        let argument = |parameter: &Parameter| match *parameter {
            Parameter::Unused => None,
            Parameter::Buffer(id) => {
                let (buffer, name) = (&program[id], printer.buffer(id));
                let order = if buffer.shape.len() > 1 {
                    format!(", strides [{}]", printer.list(&buffer.strides))
                } else {
                    String::new()
                };
                let remark = format!(
                    "{} [{}]{order}, in {} memory",
                    printer.type_name(id.ty),
                    printer.list(&buffer.shape),
                    buffer.side
                );
                Some(Argument {
                    ty: format!("{}*", c_type(id.ty).unwrap_or("void")),
                    address: name.clone(),
                    name,
                    remark,
                })
            }
            Parameter::Value { var, passed } => {
                let name = printer.var(var);
                Some(match c_type(passed) {
                    Some(ty) => Argument { ty: ty.into(), address: format!("&{name}"), name, remark: String::new() },
                    None => {
                        let remark = format!("the address of one {}", printer.type_name(passed));
                        Argument { ty: "const void*".into(), address: format!("(void*){name}"), name, remark }
                    }
                })
            }
        };
        Self { name, parameters: program.parameters.iter().map(argument).collect() }
    }

    /// For C and C++.
    pub fn header(&self) -> String {
        let name = &self.name;
        let remarked = self.parameters.iter().flatten().filter(|argument| !argument.remark.is_empty());
        let remarks: String =
            remarked.map(|argument| harmless(&format!("//   {}: {}", argument.name, argument.remark)) + "\n").collect();
        format!(
            "#pragma once\n#include <stdbool.h>\n#include <stdint.h>\n\n#ifdef __cplusplus\nextern \"C\" {{\n#endif\n\n\
             // Holds the memory that calls reuse. One thread may use it at a time.\n\
             typedef struct {name}_state {name}_state;\n\n\
             {name}_state* {name}_create(void);\nvoid {name}_destroy({name}_state* state);\n\n\
             // Returns 0 once the work is done. After anything else, {name}_error says what went wrong.\n\
             {remarks}{};\n\nconst char* {name}_error(const {name}_state* state);\n\n\
             #ifdef __cplusplus\n}}\n#endif\n",
            self.run_declaration()
        )
    }

    /// The functions of the header, over a session class that is constructed from `arguments`.
    pub fn definitions(&self, session: &str, arguments: &str) -> String {
        let name = &self.name;
        let address = |argument: &Option<Argument>| {
            argument.as_ref().map_or("nullptr".into(), |argument| argument.address.clone())
        };
        let addresses: Vec<_> = self.parameters.iter().chain([&None]).map(address).collect();
        format!(
            "struct {name}_state {{\n    {session} session{{{arguments}}};\n}};\n\n\
             {name}_state* {name}_create(void) {{ return new {name}_state; }}\n\n\
             void {name}_destroy({name}_state* state) {{ delete state; }}\n\n\
             {} {{\n    void* const arguments[] = {{{}}};\n    return state->session.run(arguments);\n}}\n\n\
             const char* {name}_error(const {name}_state* state) {{ return state->session.error.c_str(); }}\n",
            self.run_declaration(),
            wrapped(&addresses)
        )
    }

    fn run_declaration(&self) -> String {
        let own = self.parameters.iter().flatten().map(|argument| format!("{} {}", argument.ty, argument.name));
        let parameters: Vec<_> = [format!("{}_state* state", self.name)].into_iter().chain(own).collect();
        format!("int {}_run({})", self.name, wrapped(&parameters))
    }
}

fn c_type(ty: Type) -> Option<&'static str> {
    Some(match ty.scalar()? {
        Scalar::Bool => "bool",
        Scalar::I8 => "int8_t",
        Scalar::U8 => "uint8_t",
        Scalar::I16 => "int16_t",
        Scalar::U16 => "uint16_t",
        Scalar::I32 => "int32_t",
        Scalar::U32 => "uint32_t",
        Scalar::I64 => "int64_t",
        Scalar::U64 => "uint64_t",
        Scalar::F32 => "float",
        Scalar::F64 => "double",
        Scalar::F16 | Scalar::C64 | Scalar::C128 => return None,
    })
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
         # For the system's BLAS, add BLAS=-lopenblas or the like.\n\
         CXXFLAGS ?= -O3 -march=native\n\
         HOST_FLAGS = -std=c++17 -fPIC -fopenmp -fno-math-errno -fno-trapping-math -ffp-contract={contract}\n\
         DEFINES = $(if $(BLAS),-DOFFLOW_WITH_BLAS)\n\
         HEADERS = $(wildcard *.h)\n"
    );
    let (settings, link, entry) = match libraries {
        None => (
            String::new(),
            "$(CXX) -shared -fopenmp -o $@ $^ $(LDFLAGS) $(BLAS)".to_owned(),
            format!("{name}_entry.cpp $(HEADERS)\n\t$(CXX) $(HOST_FLAGS) $(DEFINES) $(CXXFLAGS) -c -o $@ $<"),
        ),
        Some(libraries) => (
            "NVCC ?= nvcc\n# With no GPU at hand, name one, such as ARCH=sm_90.\nARCH ?= native\nNVCCFLAGS ?= -O3\n"
                .to_owned(),
            libraries.iter().fold(
                "$(NVCC) -arch=$(ARCH) -shared -Xcompiler -fopenmp -o $@ $^ $(LDFLAGS) $(BLAS)".to_owned(),
                |command, library| format!("{command} -l{library}"),
            ),
            format!(
                "{name}_entry.cu {name}_kernels.cu $(HEADERS)\n\t$(NVCC) -std=c++17 -arch=$(ARCH) --fmad={fused} \
                 -Xcompiler -fPIC,-fopenmp $(DEFINES) $(NVCCFLAGS) -c -o $@ $<"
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
