//! The loop form: typed statements that keep their subscripts by dimension and their reductions by name.
//!
//! Both back ends start from a [`Program`]. Scopes follow from two rules: a variable that a [`Map`] assigns is private
//! to each of its iterations, and a buffer lives from its [`Stmt::Declare`] to the end of that list of statements.

mod expr;
mod fold;
mod message;
mod overflow;
mod parallel;
mod stmt;

pub use expr::{Composite, Element, Expr, Operand};
pub use fold::Poly;
pub use message::{Among, Fold, Message, Verb};
pub use offlow_core::data::Side;
pub use offlow_core::expr::{BinaryOp, Function, Reduction, UnaryOp};
pub use parallel::{Barrier, Builtin, Collective, Exchange, Role, Space, Wide};
pub use stmt::{
    Axis, Binding, Call, CallKind, Combine, For, Label, Launch, Map, Origin, Raw, Slab, SlabAxis, Stmt, Target, Update,
};

use crate::Machine;
use offlow_core::{Name, Scalar};
use std::ops::{Index, IndexMut};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Type {
    Number(Scalar),
    /// An entry of [`Program::types`].
    Named(u32),
}

impl Type {
    pub const BOOL: Self = Self::Number(Scalar::Bool);
    /// The type of subscripts, bounds, sizes and signed integer symbols.
    pub const INDEX: Self = Self::Number(Scalar::I64);

    pub fn scalar(self) -> Option<Scalar> {
        match self {
            Self::Number(scalar) => Some(scalar),
            Self::Named(_) => None,
        }
    }

    /// The size of a number, or a guess at that of anything else.
    pub fn bytes(self) -> usize {
        self.scalar().map_or(32, Scalar::bytes)
    }

    /// Whether sums of this type depend on their order.
    pub fn is_inexact(self) -> bool {
        self.scalar().is_some_and(|ty| ty.is_float() || ty.is_complex())
    }
}

impl From<Scalar> for Type {
    fn from(scalar: Scalar) -> Self {
        Self::Number(scalar)
    }
}

/// A struct, vector, pointer or opaque type.
#[derive(Clone, Debug, PartialEq)]
pub struct NamedType {
    pub spelling: String,
    /// C++ that defines it, if the graph's own code does not.
    pub definition: String,
}

/// A variable that holds one value. It may be assigned any number of times.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Var {
    id: u32,
    pub ty: Type,
    /// It holds a position or a size, which is far from overflowing. Any other integer may wrap.
    is_index: bool,
    /// It counts the trips of a loop that is there only for odd data, so estimates pass over that loop.
    is_rare: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BufferId {
    id: u32,
    /// The type of its elements.
    pub ty: Type,
}

/// Addressable memory, indexed from 0. A scalar container is a buffer of no dimensions.
///
/// Device code may read a host buffer of no dimensions: the kernel gets its value.
#[derive(Clone, Debug, PartialEq)]
pub struct Buffer {
    pub name: Name,
    /// Its variables keep their values for as long as the buffer is used. The same holds for `strides` and `len`.
    pub shape: Vec<Expr>,
    pub strides: Vec<Expr>,
    /// Elements to allocate.
    pub len: Expr,
    pub side: Side,
    pub kind: BufferKind,
    pub space: Space,
    /// In bytes, what its address is known to be a multiple of, beyond the alignment of its elements.
    pub alignment: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub enum BufferKind {
    /// The caller's. If `may_alias`, it may overlap others that say so too.
    Argument { may_alias: bool },
    /// Starts undefined at its [`Stmt::Declare`].
    Temporary,
    /// Declared like a temporary, but keeps its values from call to call. It starts as zeros.
    Persistent,
    /// Literals, in the order of memory. Readable on both sides.
    Constant(Vec<Expr>),
    /// Points where [`Stmt::Aim`] last put it, which is into one of these buffers. None of them is an alias.
    Alias(Vec<BufferId>),
}

impl Buffer {
    /// A dense, row-major temporary.
    pub fn temporary(name: impl Into<Name>, shape: Vec<Expr>, side: Side) -> Self {
        let product = |extents: &[Expr]| Expr::product(extents.iter().cloned());
        let strides = (1..=shape.len()).map(|inner| product(&shape[inner..])).collect();
        let (len, kind) = (product(&shape), BufferKind::Temporary);
        Self { name: name.into(), len, shape, strides, side, kind, space: Space::Own, alignment: 1 }
    }

    /// Lays it out densely, with neighbours along this dimension side by side.
    pub fn make_fastest(&mut self, dimension: usize) {
        let mut shape: Vec<_> =
            self.shape.iter().map(|extent| extent.as_count().clone().at_least(0).simplified()).collect();
        shape[dimension..].rotate_left(1);
        Self { strides: self.strides, len: self.len, .. } = Self::temporary("", shape, self.side);
        self.strides[dimension..].rotate_right(1);
    }

    /// Whether its elements can be reached through no other buffer that is not an alias of it.
    pub fn is_distinct(&self) -> bool {
        !matches!(self.kind, BufferKind::Alias(_) | BufferKind::Argument { may_alias: true })
    }

    /// The expressions of its shape, strides and length.
    pub fn layout_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        self.shape.iter_mut().chain(&mut self.strides).chain([&mut self.len])
    }

    /// Whether these subscripts are those of one of its elements.
    pub fn holds(&self, indices: &[Expr]) -> Expr {
        let within = |(index, extent): (&Expr, &Expr)| {
            Expr::index(0).less_or_equal(index.clone()).and(index.clone().less(extent.clone()))
        };
        indices.iter().zip(&self.shape).map(within).fold(Expr::bool(true), Expr::and).simplified()
    }

    /// The distance of an element from the first, in elements.
    pub fn offset(&self, indices: &[Expr]) -> Expr {
        let terms = indices.iter().zip(&self.strides).map(|(index, stride)| index.clone() * stride.clone());
        terms.fold(Expr::index(0), |sum, term| sum + term).simplified()
    }
}

/// One for each parameter of the graph's signature, in its order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Parameter {
    Buffer(BufferId),
    /// The caller passes a value of type `passed`, which is converted to the variable's.
    Value {
        var: Var,
        passed: Type,
    },
    /// Compiled in as a constant.
    Unused,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Program {
    pub name: Name,
    pub machine: Machine,
    pub parameters: Vec<Parameter>,
    pub body: Vec<Stmt>,
    pub types: Vec<NamedType>,
    /// The graph's own C++ for file scope.
    pub host_code: String,
    pub device_code: String,
    /// The graph's own C++ that runs once for each state: before its first call, and after its last. It knows the
    /// state's fields as `__state`, of the type `offlow_fields` that `host_code` defines.
    pub init: Vec<Stmt>,
    pub exit: Vec<Stmt>,
    variables: Vec<Variable>,
    buffers: Vec<Buffer>,
    labels: u32,
}

#[derive(Clone, Debug, PartialEq)]
struct Variable {
    name: Name,
    /// It stands for a scalar or a symbol that the graph may read before it sets it.
    may_be_unset: bool,
}

impl Program {
    pub fn new(name: impl Into<Name>, machine: Machine) -> Self {
        Self { name: name.into(), machine, ..Self::default() }
    }

    /// Names are hints for the reader: the printer makes them legal and distinct.
    pub fn add_var(&mut self, name: impl Into<Name>, ty: impl Into<Type>) -> Var {
        self.variables.push(Variable { name: name.into(), may_be_unset: false });
        Var { id: self.variables.len() as u32 - 1, ty: ty.into(), is_index: false, is_rare: false }
    }

    /// A variable for a position or a size.
    pub fn add_index(&mut self, name: impl Into<Name>) -> Var {
        Var { is_index: true, ..self.add_var(name, Type::INDEX) }
    }

    /// A variable for the axis of a loop that seldom runs.
    pub fn add_rare_index(&mut self, name: impl Into<Name>) -> Var {
        Var { is_rare: true, ..self.add_index(name) }
    }

    /// Another variable of the same name and kind.
    pub fn add_var_like(&mut self, var: Var) -> Var {
        self.variables.push(self.variables[var.id as usize].clone());
        Var { id: self.variables.len() as u32 - 1, ..var }
    }

    pub fn add_buffer(&mut self, ty: impl Into<Type>, buffer: Buffer) -> BufferId {
        self.buffers.push(buffer);
        BufferId { id: self.buffers.len() as u32 - 1, ty: ty.into() }
    }

    pub fn add_label(&mut self) -> Label {
        self.labels += 1;
        Label(self.labels)
    }

    pub fn var_name(&self, var: Var) -> &Name {
        &self.variables[var.id as usize].name
    }

    /// Tells the verifier that reading the variable before it is set is the graph's doing.
    pub fn allow_unset(&mut self, var: Var) {
        self.variables[var.id as usize].may_be_unset = true;
    }

    pub fn may_be_unset(&self, var: Var) -> bool {
        self.variables[var.id as usize].may_be_unset
    }

    /// Whether the element's address is known to be a multiple of this many bytes.
    pub fn is_aligned(&self, element: &Element, bytes: usize) -> bool {
        let (buffer, elements) = (&self[element.buffer], (bytes / element.buffer.ty.bytes()).max(1) as i64);
        (buffer.alignment as usize).is_multiple_of(bytes)
            && buffer.offset(&element.indices).polynomial().terms().all(|(_, factor)| factor % elements == 0)
    }

    pub fn buffers_mut(&mut self) -> &mut [Buffer] {
        &mut self.buffers
    }
}

impl Var {
    pub fn is_index(self) -> bool {
        self.is_index
    }

    pub fn is_rare(self) -> bool {
        self.is_rare
    }
}

impl Index<BufferId> for Program {
    type Output = Buffer;

    fn index(&self, buffer: BufferId) -> &Buffer {
        &self.buffers[buffer.id as usize]
    }
}

impl IndexMut<BufferId> for Program {
    fn index_mut(&mut self, buffer: BufferId) -> &mut Buffer {
        &mut self.buffers[buffer.id as usize]
    }
}
