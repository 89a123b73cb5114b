//! What each name in scope stands for.

use super::value::Value;
use crate::interpret::program::{Bounds, WindowId};
use offlow_core::graph::Memlet;
use offlow_core::{Container, ContainerKind, DataType, Diagnostic, Name, Result};
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

#[derive(Clone)]
pub enum Meaning<'a> {
    /// A symbol, a map parameter, or a connector that holds a value.
    Variable(Value),
    /// A tasklet's own variable.
    Local(Value),
    Data(Data<'a>),
    Structure(Rc<BTreeMap<Name, Meaning<'a>>>),
    /// A connector through which memory is read and written.
    Port(Rc<Port<'a>>),
}

#[derive(Clone)]
pub struct Data<'a> {
    pub name: Name,
    pub window: WindowId,
    pub container: &'a Container,
}

pub struct Port<'a> {
    pub data: Data<'a>,
    pub memlet: &'a Memlet,
    pub ranges: Vec<Bounds>,
    /// The type that the tasklet sees.
    pub dtype: DataType,
}

impl Data<'_> {
    pub fn is_stream(&self) -> bool {
        matches!(self.container.kind, ContainerKind::Stream { .. })
    }
}

impl<'a> Meaning<'a> {
    /// The member at a path such as `.a.b`. An empty path is the container itself.
    pub fn member(&self, path: &str) -> Option<&Self> {
        path.split('.').skip(1).try_fold(self, |meaning, member| match meaning {
            Self::Structure(members) => members.get(member),
            _ => None,
        })
    }

    pub fn data(&self, name: &str) -> Result<Data<'a>> {
        match self {
            Self::Data(data) if matches!(data.container.kind, ContainerKind::Containers { .. }) => {
                Err(Diagnostic::unsupported(format!("the interpreter cannot use `{name}`, an array of containers")))
            }
            Self::Data(data) => Ok(data.clone()),
            _ => Err(Diagnostic::unsupported(format!("`{name}` is used as an array, but is none"))),
        }
    }

    /// The arrays and scalars in a container.
    pub fn leaves(&self) -> Vec<Data<'a>> {
        match self {
            Self::Data(data) => vec![data.clone()],
            Self::Structure(members) => members.values().flat_map(Self::leaves).collect(),
            _ => vec![],
        }
    }
}

#[derive(Default)]
pub struct Names<'a> {
    meanings: HashMap<Name, Meaning<'a>>,
    /// What each definition in a scope replaced.
    shadowed: Vec<(Name, Option<Meaning<'a>>)>,
}

impl<'a> Names<'a> {
    /// Lasts until the scope around it ends.
    pub fn define(&mut self, name: &Name, meaning: Meaning<'a>) {
        let before = self.meanings.insert(name.clone(), meaning);
        self.shadowed.push((name.clone(), before));
    }

    pub fn mark(&self) -> usize {
        self.shadowed.len()
    }

    pub fn restore(&mut self, mark: usize) {
        for (name, before) in self.shadowed.drain(mark..).rev() {
            match before {
                Some(meaning) => self.meanings.insert(name, meaning),
                None => self.meanings.remove(&name),
            };
        }
    }

    /// The name may be a dotted path into a structure.
    pub fn get(&self, name: &str) -> Option<&Meaning<'a>> {
        self.meanings.get(name).or_else(|| {
            let (root, path) = name.split_at(name.find('.')?);
            self.meanings.get(root)?.member(path)
        })
    }

    pub fn container(&self, name: &str) -> Result<&Meaning<'a>> {
        self.get(name).ok_or_else(|| Diagnostic::invalid(format!("there is no container `{name}`")))
    }
}
