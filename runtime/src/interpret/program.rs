//! A graph with its names and types resolved. Graphs do not recurse, so everything has one fixed slot.

use crate::Number;
use offlow_core::expr::{BinaryOp, Function, UnaryOp};
use offlow_core::graph::{LibraryOp, LoopTest};
use offlow_core::{Name, Scalar, Subset};
use std::collections::BTreeMap;
use std::rc::Rc;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct VariableId(pub usize);

/// A container's view of memory. A container that owns memory has the buffer of the same number.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct WindowId(pub usize);

pub struct Program {
    pub steps: Vec<Step>,
    /// The exit code.
    pub exit: Vec<Step>,
    /// The arguments that are passed by address.
    pub outputs: Vec<(Name, WindowId)>,
}

/// An expression whose value is one number.
#[derive(Clone)]
pub struct Term {
    pub ty: Scalar,
    pub form: Form,
}

/// Operands already have the type that the operation is carried out in.
#[derive(Clone)]
pub enum Form {
    Constant(Number),
    Variable(VariableId),
    /// The number that lies this many bytes into the element.
    Stored(Rc<Element>, usize),
    Convert(Rc<Term>),
    Unary(UnaryOp, Rc<Term>),
    Binary(BinaryOp, Rc<[Term; 2]>),
    Select(Rc<[Term; 3]>),
    Call(Function, Rc<[Term]>),
    /// Whether this stream holds anything.
    Pending(Rc<Element>),
}

impl Term {
    pub fn index(value: i64) -> Self {
        Self { ty: Scalar::I64, form: Form::Constant(Number::Int(value)) }
    }

    pub fn to(self, ty: Scalar) -> Self {
        let keeps_bits = ty == Scalar::I64 && self.ty <= Scalar::I64;
        match self.form {
            _ if self.ty == ty => self,
            Form::Constant(value) => Self { ty, form: Form::Constant(value.convert(self.ty, ty)) },
            Form::Variable(_) if keeps_bits => Self { ty, ..self },
            _ => Self { ty, form: Form::Convert(Rc::new(self)) },
        }
    }
}

/// How the graph spells an access, for messages.
#[derive(Clone)]
pub struct Origin {
    pub data: Name,
    /// `None` where no memlet is involved.
    pub subset: Option<Subset>,
    /// Indices may leave the shape, though never the memory.
    pub allow_oob: bool,
}

pub struct Element {
    pub window: WindowId,
    /// With none, it is the first element.
    pub indices: Vec<Term>,
    pub bytes: usize,
    pub origin: Origin,
}

/// The terms of a [`offlow_core::Range`].
#[derive(Clone)]
pub struct Bounds {
    pub start: Term,
    pub end: Term,
    pub step: Term,
    pub tile: Term,
}

#[derive(Clone)]
pub struct Slice {
    pub window: WindowId,
    pub ranges: Vec<Bounds>,
    pub element_bytes: usize,
    pub is_stream: bool,
    pub origin: Origin,
}

/// The extent, stride and offset of each dimension.
pub struct Shape {
    pub dimensions: Vec<[Term; 3]>,
    pub element_bytes: usize,
}

pub struct Allocation {
    pub window: WindowId,
    pub shape: Shape,
    pub total_size: Term,
    pub start_offset: u64,
    pub zeroed: bool,
    /// Memory that the container already has keeps its values.
    pub keep: bool,
}

/// Which element of the destination each element of the source goes to.
pub enum Pairing {
    InOrder,
    /// As far as both reach.
    AtMost,
    /// The source's one element goes everywhere.
    Repeated,
    /// Elements that differ only along these dimensions go to the same place.
    Reduced(Vec<usize>),
}

/// Steps that take one element from where `from` points to where `to` points.
pub struct Delivery {
    pub from: WindowId,
    pub to: WindowId,
    pub steps: Vec<Step>,
}

/// Reads all of the source, and then writes the destination.
pub struct Transfer {
    pub from: Slice,
    pub to: Slice,
    pub pairing: Pairing,
    /// `None` if the bytes are simply copied.
    pub delivery: Option<Delivery>,
}

pub struct Operand {
    pub slice: Slice,
    pub ty: Scalar,
    /// For each dimension, whether the graph fixes its size at 1.
    pub is_point: Vec<bool>,
}

pub struct Call {
    pub op: LibraryOp,
    pub inputs: BTreeMap<Name, Operand>,
    pub output: Operand,
    /// The values of [`Call::factors`].
    pub factors: Vec<Term>,
    pub delivery: Option<Delivery>,
}

pub enum Captured {
    Array(Slice),
    Value(Term),
}

/// A piece of the graph's own C++.
#[derive(Clone)]
pub struct Foreign {
    /// Its number in the run's C++.
    pub function: usize,
    pub operands: Vec<Rc<Element>>,
}

pub struct Jump {
    pub condition: Term,
    pub assignments: Vec<Step>,
    /// A position among the region's blocks.
    pub target: usize,
}

pub struct Repeat {
    pub test: LoopTest,
    pub condition: Term,
    pub body: Vec<Step>,
    pub update: Vec<Step>,
}

pub enum Step {
    /// The target is a variable or a stored number, of the value's type.
    Assign(Term, Term),
    /// As `Assign`, but a value that cannot be read is no fault yet: a variable is left without one.
    TryAssign(Term, Term),
    Allocate(Box<Allocation>),
    Release(WindowId),
    /// Aims a window at an element.
    Point(WindowId, Box<(Element, Shape)>),
    /// A stream's own element is where values wait to enter its queue, and where they arrive from it.
    Push(Rc<Element>),
    Pop(Rc<Element>),
    Transfer(Box<Transfer>),
    Library(Box<Call>),
    Foreign(Box<Foreign>),
    /// Gives a nested graph its symbols and its arguments.
    Enter(Rc<[Step]>),
    /// The same before the run, for its init code. What has no value yet is left without one.
    EnterEarly(Rc<[Step]>),
    /// Ends the run, keeping these values.
    Capture(Vec<(Name, Scalar, Captured)>),
    /// The first arm whose condition holds.
    Branch(Vec<(Term, Vec<Step>)>),
    Repeat(Box<Repeat>),
    /// `unordered` tells a map from a `for` statement.
    For {
        variable: VariableId,
        bounds: Box<Bounds>,
        unordered: bool,
        body: Vec<Step>,
    },
    /// Blocks with their jumps. The first one starts.
    Region(Vec<(Vec<Step>, Vec<Jump>)>),
    /// Where `Return` leads to.
    Graph(Vec<Step>),
    Break,
    Continue,
    Return,
    /// Gives faults their place.
    Within {
        label: Name,
        guid: Name,
        steps: Vec<Step>,
    },
}
