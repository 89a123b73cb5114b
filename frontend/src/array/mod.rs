//! Array expressions, with NumPy's meaning.
//!
//! An [`Operation`] says how one element of its result follows from its operands. A [`Program`] joins operations, and
//! [`Program::to_sdfg`] makes a map for each array that is stored; the others are computed where they are used.

mod graph;
mod operation;
mod plan;

pub use operation::{Operation, Selector};

use indexmap::IndexSet;
use offlow_core::{Diagnostic, Fault, Name, Result};

/// An array of a [`Program`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ArrayId(usize);

impl ArrayId {
    pub fn index(self) -> usize {
        self.0
    }
}

/// What is asked of one array. A name or a block size gives it a kernel of its own.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Tags {
    pub name: Option<Name>,
    pub block_size: Option<u32>,
    /// Whether it is kept in memory or computed at each use. `None` leaves that open.
    pub stored: Option<bool>,
    /// The name of the loop over each axis that has a role.
    pub roles: Vec<Option<Name>>,
    /// Saved with the graph.
    pub labels: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Node {
    operation: Operation,
    operands: Vec<ArrayId>,
    tags: Tags,
    /// Inputs are numbered, so that no two are the same.
    input: Option<usize>,
}

/// Arrays, each after its operands. Equal operations on equal operands are one array.
#[derive(Clone, Debug, Default)]
pub struct Program {
    nodes: IndexSet<Node>,
    inputs: usize,
    /// The names of the first inputs. The others are `input` and their number.
    arguments: Vec<Name>,
}

impl Program {
    /// An empty program whose inputs get these names, in order.
    pub fn with_arguments(arguments: Vec<Name>) -> Self {
        Self { arguments, ..Self::default() }
    }

    /// `operands` must have the shapes and types that the operation was made for.
    pub fn push(&mut self, operation: Operation, operands: Vec<ArrayId>, tags: Tags) -> Result<ArrayId> {
        let forms = operands.iter().map(|id| self.nodes.get_index(id.0).map(|node| node.operation.form()));
        if !forms.eq(operation.operands.iter().map(Some)) {
            return Err(Diagnostic::new(Fault::Argument, "these are not the operands that the operation was made for"));
        }
        tags.check()?;
        let input = operation.is_input().then_some(self.inputs);
        self.inputs += usize::from(input.is_some());
        Ok(ArrayId(self.nodes.insert_full(Node { operation, operands, tags, input }).0))
    }
}

impl Tags {
    fn check(&self) -> Result<()> {
        if let Some(name) = self.name.iter().chain(self.roles.iter().flatten()).find(|name| !crate::is_identifier(name))
        {
            return Err(Diagnostic::new(Fault::Option, format!("`{name}` cannot be a name in generated code")));
        }
        match self.block_size.filter(|&size| !(1..=crate::MOST_THREADS).contains(&size.into())) {
            Some(size) => Err(Diagnostic::new(
                Fault::Option,
                format!("a block has 1 to {} threads, and not {size}", crate::MOST_THREADS),
            )),
            None => Ok(()),
        }
    }

    fn wants_a_kernel(&self) -> bool {
        self.stored.unwrap_or(self.name.is_some() || self.block_size.is_some())
    }
}
