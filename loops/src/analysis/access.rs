//! What statements read and write.

use crate::ir::{
    Barrier, Binding, BufferId, BufferKind, CallKind, Combine, Element, Expr, Program, Reduction, Stmt, Target, Var,
    Wide,
};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;

/// Something that holds values. Two different memories never overlap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Memory {
    Var(Var),
    Buffer(BufferId),
    /// Where an alias points.
    Aim(BufferId),
    /// All the arguments that may overlap each other.
    Overlapping,
    /// Whatever the graph's own C++ can reach, and what threads do when they meet.
    World,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Read,
    Write,
    /// With the reduction, if it is a known one.
    Update(Option<Reduction>),
}

#[derive(Clone, Copy, Debug)]
pub struct Access<'a> {
    pub memory: Memory,
    pub mode: Mode,
    /// The one element touched, if it is known.
    pub element: Option<&'a Element>,
    /// The element as the statement names it, which may be through an alias.
    pub named: Option<&'a Element>,
}

impl Access<'_> {
    pub fn reads(&self) -> bool {
        self.mode != Mode::Write
    }

    pub fn writes(&self) -> bool {
        self.mode != Mode::Read
    }

    /// Whether it is to memory with an address, as opposed to a variable or an alias's own value.
    pub fn is_addressed(&self) -> bool {
        !matches!(self.memory, Memory::Var(_) | Memory::Aim(_))
    }
}

struct Visitor<'p, 'a, 'v> {
    program: &'p Program,
    visit: &'v mut dyn FnMut(Access<'a>),
}

impl<'a> Visitor<'_, 'a, '_> {
    fn whole(&mut self, memory: Memory, mode: Mode) {
        (self.visit)(Access { memory, mode, element: None, named: None });
    }

    fn buffer(&mut self, buffer: BufferId, element: Option<&'a Element>, mode: Mode) {
        let program = self.program;
        program[buffer].strides.iter().for_each(|stride| self.layout(stride));
        self.through(buffer, element, element, mode);
    }

    fn through(&mut self, buffer: BufferId, element: Option<&'a Element>, named: Option<&'a Element>, mode: Mode) {
        match &self.program[buffer].kind {
            BufferKind::Alias(targets) => {
                self.whole(Memory::Aim(buffer), Mode::Read);
                targets.iter().for_each(|target| self.through(*target, None, named, mode));
            }
            BufferKind::Argument { may_alias: true } => {
                (self.visit)(Access { memory: Memory::Overlapping, mode, element: None, named });
            }
            _ => (self.visit)(Access { memory: Memory::Buffer(buffer), mode, element, named }),
        }
    }

    fn anywhere(&mut self, buffer: BufferId, written: bool) {
        self.buffer(buffer, None, Mode::Read);
        if written {
            self.buffer(buffer, None, Mode::Write);
        }
    }

    fn layout(&mut self, extent: &Expr) {
        extent.walk(&mut |expr| match expr {
            Expr::Var(var) => self.whole(Memory::Var(*var), Mode::Read),
            Expr::Load(element) => self.buffer(element.buffer, None, Mode::Read),
            _ => {}
        });
    }

    fn expr(&mut self, expr: &'a Expr) {
        expr.walk(&mut |expr| match expr {
            Expr::Var(var) => self.whole(Memory::Var(*var), Mode::Read),
            Expr::Load(element) => self.buffer(element.buffer, Some(element), Mode::Read),
            Expr::Address(element) => self.anywhere(element.buffer, true),
            Expr::Foreign(..) => self.whole(Memory::World, Mode::Read),
            _ => {}
        });
    }

    fn target(&mut self, to: &'a Target, mode: Mode) {
        match to {
            Target::Var(var) => self.whole(Memory::Var(*var), mode),
            Target::Element(element) => self.buffer(element.buffer, Some(element), mode),
        }
    }

    fn statement(&mut self, stmt: &'a Stmt) {
        let program = self.program;
        stmt.exprs().into_iter().for_each(|expr| self.expr(expr));
        stmt.axes().iter().for_each(|axis| self.whole(Memory::Var(axis.var), Mode::Write));
        match stmt {
            Stmt::Assign(to, _) => self.target(to, Mode::Write),
            Stmt::Update(update) => {
                let known = if let Combine::Known(reduction) = update.combine { Some(reduction) } else { None };
                self.target(&update.to, Mode::Update(known));
            }
            Stmt::Declare(buffer) => {
                program[*buffer].shape.iter().chain([&program[*buffer].len]).for_each(|extent| self.layout(extent));
                self.buffer(*buffer, None, Mode::Write);
            }
            Stmt::Aim(alias, at) => {
                self.anywhere(at.buffer, false);
                self.whole(Memory::Aim(*alias), Mode::Write);
            }
            Stmt::Transfer(from, to) => {
                self.anywhere(from.origin.buffer, false);
                self.buffer(to.origin.buffer, None, Mode::Write);
            }
            Stmt::Call(call) => {
                call.inputs.iter().for_each(|input| self.anywhere(input.origin.buffer, false));
                match &call.kind {
                    CallKind::Gemm { beta, .. } if beta.is_number(0) => {
                        self.buffer(call.output.origin.buffer, None, Mode::Write);
                    }
                    _ => self.anywhere(call.output.origin.buffer, true),
                }
            }
            Stmt::Message(message) => {
                self.whole(Memory::World, Mode::Update(None));
                message.sent.iter().for_each(|slab| self.anywhere(slab.origin.buffer, false));
                message.written().for_each(|slab| self.anywhere(slab.origin.buffer, true));
            }
            Stmt::Raw(raw) => {
                self.whole(Memory::World, if raw.side_effects { Mode::Update(None) } else { Mode::Read });
                for (_, binding) in &raw.bindings {
                    match binding {
                        Binding::Value(_) => {}
                        Binding::Variable(var) => {
                            self.whole(Memory::Var(*var), Mode::Read);
                            self.whole(Memory::Var(*var), Mode::Write);
                        }
                        Binding::Pointer { at, written } => self.anywhere(at.buffer, *written),
                    }
                }
            }
            Stmt::Prefetch(at) => self.buffer(at.buffer, Some(at), Mode::Read),
            Stmt::Wide(Wide { first, values, is_store }) => {
                let (of_memory, of_values) =
                    if *is_store { (Mode::Write, Mode::Read) } else { (Mode::Read, Mode::Write) };
                self.buffer(first.buffer, None, of_memory);
                values.iter().for_each(|var| self.whole(Memory::Var(*var), of_values));
            }
            Stmt::Collective(collective) => {
                self.whole(Memory::World, Mode::Update(None));
                self.whole(Memory::Var(collective.to), Mode::Write);
            }
            Stmt::Barrier(barrier) => {
                self.whole(Memory::World, Mode::Update(None));
                if let Barrier::Grid(arrivals) = barrier {
                    self.anywhere(arrivals.buffer, true);
                }
            }
            Stmt::Launch(_) | Stmt::InOrder | Stmt::Stop => self.whole(Memory::World, Mode::Update(None)),
            _ => {}
        }
    }
}

/// Visits the accesses of a statement, not counting its bodies: first what it reads, then what it writes.
pub fn own_accesses<'a>(program: &Program, stmt: &'a Stmt, visit: &mut dyn FnMut(Access<'a>)) {
    Visitor { program, visit }.statement(stmt);
}

pub fn expr_accesses<'a>(program: &Program, expr: &'a Expr, visit: &mut dyn FnMut(Access<'a>)) {
    Visitor { program, visit }.expr(expr);
}

pub fn accesses<'a>(program: &Program, body: &'a [Stmt]) -> Vec<Access<'a>> {
    let mut all = vec![];
    super::walk(body, &mut |stmt| own_accesses(program, stmt, &mut |access| all.push(access)));
    all
}

/// Whether control may leave or enter the statement other than at its ends.
pub fn escapes(stmt: &Stmt) -> bool {
    match stmt {
        Stmt::Break | Stmt::Continue | Stmt::Goto(_) | Stmt::Label(_) => true,
        Stmt::If(_, then, otherwise) => then.iter().chain(otherwise).any(escapes),
        Stmt::For(_) | Stmt::While(..) => stmt.any(&|inner| matches!(inner, Stmt::Goto(_))),
        _ => false,
    }
}

#[derive(Clone, Debug, Default)]
pub struct Effects {
    pub reads: BTreeSet<Memory>,
    pub writes: BTreeSet<Memory>,
    pub jumps: bool,
}

impl Effects {
    pub fn of(program: &Program, body: &[Stmt]) -> Self {
        let mut effects = Self { jumps: body.iter().any(escapes), ..Self::default() };
        super::walk(body, &mut |stmt| own_accesses(program, stmt, &mut |access| effects.note(&access)));
        effects
    }

    pub fn of_one(program: &Program, stmt: &Stmt) -> Self {
        Self::of(program, std::slice::from_ref(stmt))
    }

    pub fn note(&mut self, access: &Access<'_>) {
        if access.reads() {
            self.reads.insert(access.memory);
        }
        if access.writes() {
            self.writes.insert(access.memory);
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.reads.extend(&other.reads);
        self.writes.extend(&other.writes);
        self.jumps |= other.jumps;
    }

    pub fn touches(&self, memory: Memory) -> bool {
        self.reads.contains(&memory) || self.writes.contains(&memory)
    }

    /// Whether the two must keep their order.
    pub fn conflicts(&self, other: &Self) -> bool {
        self.jumps
            || other.jumps
            || !self.writes.is_disjoint(&other.writes)
            || !self.writes.is_disjoint(&other.reads)
            || !self.reads.is_disjoint(&other.writes)
    }

    /// Whether the expression has the same value before, during and after these effects.
    pub fn keeps(&self, program: &Program, expr: &Expr) -> bool {
        let mut kept = true;
        expr_accesses(program, expr, &mut |access| kept &= !self.writes.contains(&access.memory));
        kept
    }

    /// Whether it also reads no memory, and so may be worked out anywhere, on either side.
    pub fn is_steady(&self, program: &Program, expr: &Expr) -> bool {
        !expr.has_load() && self.keeps(program, expr)
    }
}

/// How many times some statements read and write each memory. An update counts as both.
pub struct Uses(FxHashMap<Memory, (usize, usize)>);

impl Uses {
    pub fn of(program: &Program, body: &[Stmt]) -> Self {
        let mut uses = Self(FxHashMap::default());
        uses.add(program, body);
        uses
    }

    pub fn add(&mut self, program: &Program, body: &[Stmt]) {
        super::walk(body, &mut |stmt| {
            own_accesses(program, stmt, &mut |access| {
                let (reads, writes) = self.0.entry(access.memory).or_default();
                *reads += usize::from(access.reads());
                *writes += usize::from(access.writes());
            });
        });
    }

    /// Reads and writes.
    pub fn counts(&self, memory: Memory) -> (usize, usize) {
        self.0.get(&memory).copied().unwrap_or_default()
    }

    /// Whether `part` has every use of the memory.
    pub fn are_all_in(&self, part: &Self, memory: Memory) -> bool {
        self.counts(memory) == part.counts(memory)
    }
}
