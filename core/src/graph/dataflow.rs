//! The nodes and edges inside a state.

use super::{Id, Library, Schedule, Sdfg};
use crate::expr::{Code, Combiner};
use crate::{Container, DataType, Expr, Extra, Name, Range, Subset};
use indexmap::IndexMap;

pub type NodeId = Id<Node>;
pub type EdgeId = Id<Edge>;

/// Connector names, each with its declared type if it has one.
pub type Connectors = IndexMap<Name, Option<DataType>>;

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub kind: NodeKind,
    /// Empty for a new node; the writer derives one.
    pub guid: Name,
    pub inputs: Connectors,
    pub outputs: Connectors,
    pub extra: Extra,
}

#[derive(Clone, Debug, PartialEq)]
pub enum NodeKind {
    Access(Access),
    Tasklet(Tasklet),
    MapEntry(Map),
    ConsumeEntry(Box<Consume>),
    /// Closes the map or consume scope that this entry opens.
    Exit(NodeId),
    Nested(Box<Nested>),
    Library(Box<Library>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Access {
    pub data: Name,
    /// The container is zeroed when it is allocated.
    pub setzero: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Tasklet {
    pub label: Name,
    pub code: Code,
    /// Declared in the file; such a tasklet is never removed, moved or repeated.
    pub side_effects: bool,
    /// C++ for file scope, for init and for exit, and members of the program's state.
    pub code_global: String,
    pub code_init: String,
    pub code_exit: String,
    pub state_fields: Vec<String>,
}

/// Iterations are unordered. An input whose name does not begin with `IN_` is read first, and is then a symbol.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Map {
    pub label: Name,
    pub params: Vec<(Name, Range)>,
    pub schedule: Schedule,
    pub block_size: Option<[u32; 3]>,
    /// Pinned to the host.
    pub host_map: bool,
}

/// Pops elements from the stream at `IN_stream` until it is empty, or until `condition` holds.
#[derive(Clone, Debug, PartialEq)]
pub struct Consume {
    pub label: Name,
    pub worker: Name,
    pub workers: Expr,
    pub condition: Option<Expr>,
    pub chunk_size: u64,
    pub schedule: Schedule,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Nested {
    pub label: Name,
    pub sdfg: Sdfg,
    /// Inner symbol to outer expression, all evaluated on entry.
    pub symbol_mapping: IndexMap<Name, Expr>,
    pub passing: Passing,
    pub no_inline: bool,
}

/// Where a nested graph's containers point. Either way they are indexed with their own strides.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Passing {
    /// At the first element of the outer memlet's subset.
    Window,
    /// At the first element of the outer container; the memlet is only a summary.
    Whole,
}

/// With no memlet, an edge only orders its ends.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Edge {
    pub src_connector: Option<Name>,
    pub dst_connector: Option<Name>,
    pub memlet: Option<Memlet>,
    pub extra: Extra,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Memlet {
    /// The container at one end of the path.
    pub data: Name,
    /// The region of `data`.
    pub subset: Subset,
    /// The region at the other end. The innermost edge of a path between two access nodes always has one.
    pub other_subset: Option<Subset>,
    /// Whether `data` is the source. It counts only where both ends name `data`: see [`Memlet::ends`].
    pub data_is_source: bool,
    pub wcr: Option<Combiner>,
    pub wcr_nonatomic: bool,
    /// The access may not happen.
    pub dynamic: bool,
    /// A hint from the file. `None` stands for the subset's size.
    pub volume: Option<Expr>,
    pub allow_oob: bool,
}

impl Node {
    pub fn new(kind: NodeKind) -> Self {
        let (inputs, outputs) = Default::default();
        Self { kind, guid: Name::default(), inputs, outputs, extra: Extra::default() }
    }

    pub fn access(data: impl Into<Name>) -> Self {
        Self::new(NodeKind::Access(Access { data: data.into(), setzero: false }))
    }

    /// The container of an access node.
    pub fn data(&self) -> Option<&Name> {
        match &self.kind {
            NodeKind::Access(access) => Some(&access.data),
            _ => None,
        }
    }

    /// Empty for an exit, which goes by the label of its entry.
    pub fn label(&self) -> &str {
        match &self.kind {
            NodeKind::Access(access) => &access.data,
            NodeKind::Tasklet(tasklet) => &tasklet.label,
            NodeKind::MapEntry(map) => &map.label,
            NodeKind::ConsumeEntry(consume) => &consume.label,
            NodeKind::Exit(_) => "",
            NodeKind::Nested(nested) => &nested.label,
            NodeKind::Library(library) => &library.label,
        }
    }

    pub fn is_entry(&self) -> bool {
        matches!(self.kind, NodeKind::MapEntry(_) | NodeKind::ConsumeEntry(_))
    }

    pub fn is_exit(&self) -> bool {
        matches!(self.kind, NodeKind::Exit(_))
    }
}

impl Tasklet {
    pub fn new(label: impl Into<Name>, code: Code) -> Self {
        let (code_global, code_init, code_exit, state_fields) = Default::default();
        Self { label: label.into(), code, side_effects: false, code_global, code_init, code_exit, state_fields }
    }
}

impl Nested {
    /// The region of `outer` at whose first element a connector with this memlet points.
    pub fn window(&self, memlet: &Memlet, outer: &Container) -> Subset {
        match self.passing {
            Passing::Window => memlet.subset.clone(),
            Passing::Whole => outer.whole(),
        }
    }
}

impl Schedule {
    pub fn is_device(&self) -> bool {
        matches!(self, Self::GpuDevice | Self::GpuThreadBlock | Self::GpuThreadBlockDynamic | Self::GpuPersistent)
    }
}

impl Edge {
    pub fn new(src_connector: Option<&str>, dst_connector: Option<&str>, memlet: Memlet) -> Self {
        let (src_connector, dst_connector) = (src_connector.map(Name::from), dst_connector.map(Name::from));
        Self { src_connector, dst_connector, memlet: Some(memlet), extra: Extra::default() }
    }
}

impl Memlet {
    pub fn new(data: impl Into<Name>, subset: Subset) -> Self {
        Self {
            data: data.into(),
            subset,
            other_subset: None,
            data_is_source: true,
            wcr: None,
            wcr_nonatomic: false,
            dynamic: false,
            volume: None,
            allow_oob: false,
        }
    }

    pub fn copy(source: impl Into<Name>, from: Subset, to: Subset) -> Self {
        Self { other_subset: Some(to), ..Self::new(source, from) }
    }

    /// Whether `data` is this container, or a member of it.
    pub fn names(&self, container: &str) -> bool {
        self.data.strip_prefix(container).is_some_and(|member| member.is_empty() || member.starts_with('.'))
    }

    /// The regions at the source and at the destination of a path between access nodes of these containers.
    pub fn ends(&self, source: &str, destination: &str) -> (Option<&Subset>, Option<&Subset>) {
        let from_data =
            if source == destination { self.data_is_source } else { self.data != destination && self.names(source) };
        let (own, other) = (Some(&self.subset), self.other_subset.as_ref());
        if from_data { (own, other) } else { (other, own) }
    }
}
