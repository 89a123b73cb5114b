//! What a caller passes to a program.

use crate::{Container, DataType, Name};

/// The arguments of a program, in the order that its compiled entry point takes them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Signature {
    pub parameters: Vec<Parameter>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Parameter {
    pub name: Name,
    pub kind: ParameterKind,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ParameterKind {
    /// Passed by address. Its storage says on which side the caller holds it.
    Array { container: Box<Container>, written: bool },
    /// A scalar container, passed by value.
    Scalar(DataType),
    /// Passed by value; it may be solved from the arrays' shapes.
    Symbol(DataType),
}
