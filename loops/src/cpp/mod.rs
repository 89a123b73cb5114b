//! The one C++ printer, for host code and for kernels.
//!
//! A back end makes a [`Printer`] for each function, names the parameters by asking for them, and calls
//! [`Printer::function`]. Every statement passes through its [`Backend`], which prints what is its own and hands the
//! rest to [`Printer::statement`]. The text compiles after [`preamble`].

mod dump;
mod expr;
mod locals;
mod names;
mod stmt;

pub use locals::{Local, mentions};
pub(crate) use names::is_reserved;

use crate::ir::{Binding, BufferId, BufferKind, Builtin, Origin, Program, Side, Stmt, Type, Var};
use locals::Declarations;
use names::Names;
use offlow_core::expr::cpp_text::identifiers;
use offlow_core::{Result, Scalar};
use std::cell::RefCell;
use std::collections::{BTreeSet, HashSet};

/// Numbers and their functions. It includes nothing, and compiles for either side.
pub const PRELUDE: &str = include_str!("offlow_prelude.h");

/// What C++ in a graph expects to find: standard headers, and names of DaCe's runtime.
pub(crate) const GRAPH_CODE_SUPPORT: &str = include_str!("graph_code.h");

/// What must stand between [`PRELUDE`] and the functions of one side: the program's types and its own C++.
pub fn preamble(program: &Program, side: Side) -> String {
    let own = if side == Side::Host { &program.host_code } else { &program.device_code };
    let parts = program.types.iter().map(|named| &named.definition).chain([own]).filter(|part| !part.is_empty());
    parts.map(|part| format!("{}\n\n", part.trim_end())).collect()
}

pub fn scalar_name(scalar: Scalar) -> &'static str {
    match scalar {
        Scalar::Bool => "bool",
        Scalar::I8 => "signed char",
        Scalar::U8 => "unsigned char",
        Scalar::I16 => "short",
        Scalar::U16 => "unsigned short",
        Scalar::I32 => "int",
        Scalar::U32 => "unsigned",
        Scalar::I64 => "long long",
        Scalar::U64 => "unsigned long long",
        Scalar::F16 => "offlow::float16",
        Scalar::BF16 => "offlow::bfloat16",
        Scalar::F8E4M3 => "offlow::float8_e4m3fn",
        Scalar::F8E5M2 => "offlow::float8_e5m2",
        Scalar::F32 => "float",
        Scalar::F64 => "double",
        Scalar::C64 => "offlow::complex64",
        Scalar::C128 => "offlow::complex128",
    }
}

/// Text that is safe in a `//` comment or between quotes.
pub fn harmless(text: &str) -> String {
    text.chars().map(|c| if c.is_control() || matches!(c, '\\' | '"' | '?') { '_' } else { c }).collect()
}

pub trait Backend {
    fn statement(&mut self, printer: &mut Printer<'_>, stmt: &Stmt) -> Result<()>;
}

/// Runs everything on one thread.
pub struct Sequential;

impl Backend for Sequential {
    fn statement(&mut self, printer: &mut Printer<'_>, stmt: &Stmt) -> Result<()> {
        printer.statement(stmt, self)
    }
}

pub struct Printer<'p> {
    pub program: &'p Program,
    text: String,
    depth: usize,
    names: RefCell<Names>,
    /// Of each function or map body that is being printed.
    declarations: Vec<Declarations>,
    by_value: HashSet<BufferId>,
    /// Whether a `goto` may jump over the statement that is being printed.
    among_labels: bool,
    /// Elements are shown by dimension, which is not C++.
    dumping: bool,
    spell: Spelling,
}

/// What a back end calls each built-in value.
pub type Spelling = fn(Builtin) -> &'static str;

impl<'p> Printer<'p> {
    /// A printer for a function with this body. It keeps clear of the names that the graph's own C++ uses.
    pub fn new(program: &'p Program, body: &[Stmt]) -> Self {
        let mut names = Names::default();
        let own = [&program.host_code, &program.device_code].map(|code| code.trim_start_matches(GRAPH_CODE_SUPPORT));
        let spellings = program.types.iter().map(|named| named.spelling.as_str());
        names.reserve(own.into_iter().chain(spellings).flat_map(identifiers));
        for stmt in body {
            stmt.walk(&mut |stmt| {
                if let Stmt::Raw(raw) = stmt {
                    let is_bound = |word: &str| raw.bindings.iter().any(|(name, _): &(_, Binding)| name == word);
                    names.reserve(identifiers(&raw.code).filter(|word| !is_bound(word)));
                }
            });
        }
        Self {
            program,
            text: String::new(),
            depth: 0,
            names: RefCell::new(names),
            declarations: vec![],
            by_value: HashSet::new(),
            among_labels: false,
            dumping: false,
            spell: Into::into,
        }
    }

    #[must_use]
    pub fn with_spelling(self, spell: Spelling) -> Self {
        Self { spell, ..self }
    }

    pub fn finish(self) -> String {
        self.text
    }

    /// Prints `header { constants body }`. Whatever has been named by now is taken to be declared.
    pub fn function(&mut self, header: &str, body: &[Stmt], backend: &mut dyn Backend) -> Result<()> {
        self.open(header);
        self.constants(body);
        self.body(body, backend)?;
        self.close();
        Ok(())
    }

    /// Defines the constant buffers that these statements use and that have no name yet.
    pub fn constants(&mut self, body: &[Stmt]) {
        let mut used = BTreeSet::new();
        let program = self.program;
        body.iter()
            .for_each(|stmt| stmt.walk(&mut |stmt| mentions(program, stmt, &mut |local| _ = used.insert(local))));
        for local in used {
            let Local::Buffer(buffer) = local else { continue };
            let BufferKind::Constant(values) = &program[buffer].kind else { continue };
            if self.is_named(local) {
                continue;
            }
            self.line(format!("static constexpr {} {}[] = {{", self.type_name(buffer.ty), self.buffer(buffer)));
            for row in values.chunks(8) {
                self.line(format!("    {},", self.list(row)));
            }
            self.line("};");
        }
    }

    /// The name of a variable. It is chosen at the first request, and is free again when the braces around it close.
    pub fn var(&self, var: Var) -> String {
        self.local(Local::Var(var))
    }

    pub fn buffer(&self, buffer: BufferId) -> String {
        self.local(Local::Buffer(buffer))
    }

    /// A new name for a buffer, which hides any from an earlier declaration.
    pub fn declare_buffer(&self, buffer: BufferId) -> String {
        self.introduce(Local::Buffer(buffer))
    }

    /// A name that nothing else in scope has.
    pub fn fresh(&self, hint: &str) -> String {
        self.names.borrow_mut().fresh(hint)
    }

    /// From here on, the name of this buffer of no dimensions stands for its value and not for its address.
    pub fn hold_by_value(&mut self, buffer: BufferId) {
        self.by_value.insert(buffer);
    }

    pub fn type_name(&self, ty: Type) -> &'p str {
        match ty {
            Type::Number(scalar) => scalar_name(scalar),
            Type::Named(index) => &self.program.types[index as usize].spelling,
        }
    }

    pub fn line(&mut self, text: impl AsRef<str>) {
        if !text.as_ref().is_empty() {
            self.text.extend(std::iter::repeat_n("    ", self.depth));
        }
        self.text.push_str(text.as_ref());
        self.text.push('\n');
    }

    /// Prints `header {`, and indents what follows.
    pub fn open(&mut self, header: impl AsRef<str>) {
        self.names.get_mut().enter();
        self.indent(header.as_ref());
    }

    pub fn close(&mut self) {
        self.close_with("}");
    }

    pub fn close_with(&mut self, text: impl AsRef<str>) {
        self.names.get_mut().leave();
        self.depth -= 1;
        self.line(text);
    }

    /// Declares a name with a value, in a way that a `goto` may jump over.
    pub fn define(&mut self, ty: &str, name: &str, value: &str) {
        if self.among_labels {
            self.line(format!("{ty} {name};"));
            self.line(format!("{name} = {value};"));
        } else {
            self.line(format!("{ty} {name} = {value};"));
        }
    }

    /// Names the elements of the graph that the next statement comes from.
    pub fn comment(&mut self, origin: &Origin) {
        for (label, guid) in origin.elements.iter().filter(|(label, _)| !label.is_empty()) {
            let guid = if guid.is_empty() { String::new() } else { format!(" [{guid}]") };
            self.line(harmless(&format!("// {label}{guid}")));
        }
    }

    fn indent(&mut self, header: &str) {
        self.line(if header.is_empty() { "{".into() } else { format!("{header} {{") });
        self.depth += 1;
    }

    fn local(&self, local: Local) -> String {
        let known = self.names.borrow().get(local).map(str::to_owned);
        known.unwrap_or_else(|| self.introduce(local))
    }

    /// Gives a new name, which hides any from further out.
    fn introduce(&self, local: Local) -> String {
        let hint = match local {
            Local::Var(var) => self.program.var_name(var),
            Local::Buffer(buffer) => &self.program[buffer].name,
        };
        self.names.borrow_mut().bind(local, hint)
    }

    fn is_named(&self, local: Local) -> bool {
        self.names.borrow().get(local).is_some()
    }
}

#[cfg(test)]
mod tests;
