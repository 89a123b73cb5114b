//! Builds the nested graph that takes a library node's place: one state for each map, run in order.

use crate::expr::{BinaryOp, Code, Combiner, Statement};
use crate::graph::{
    Block, BlockKind, Edge, EdgeId, Library, LibraryOp, Map, Memlet, Nested, Node, NodeId, NodeKind, Passing, Region,
    State, Tasklet,
};
use crate::{
    Container, ContainerKind, DataType, Diagnostic, Expr, Lifetime, Name, Range, Result, Sdfg, Storage, Subset,
};
use indexmap::IndexMap;
use std::collections::BTreeSet;

const ONE: Expr = Expr::Int(1);
/// The connectors of the tasklets that [`Builder::map`] makes.
const INPUTS: &str = "__in";
const OUTPUT: &str = "__out";

/// The value that a map's tasklet reads from its memlet at this position.
pub(super) fn input(position: usize) -> Expr {
    Expr::name(format!("{INPUTS}{position}"))
}

/// One dimension of an operand as the operation sees it, and the index along it.
#[derive(Clone, PartialEq)]
pub(super) struct Axis {
    pub index: Expr,
    pub size: Expr,
}

/// The row-major position of an element.
pub(super) fn flat(axes: &[Axis]) -> Axis {
    let index = axes.iter().fold(Expr::Int(0), |index, axis| index * axis.size.clone() + axis.index.clone());
    Axis { index: index.simplified(), size: Expr::product(sizes(axes)) }
}

/// The indices of the element at a row-major position.
pub(super) fn unflattened(position: &Expr, shape: &[Expr]) -> Vec<Expr> {
    let strides = crate::data::row_major_strides(shape);
    let index = |dimension: usize| {
        let steps = position.clone().floor_div(strides[dimension].clone());
        if dimension == 0 { steps } else { Expr::binary(BinaryOp::Mod, steps, shape[dimension].clone()) }.simplified()
    };
    (0..shape.len()).map(index).collect()
}

pub(super) fn sizes(axes: &[Axis]) -> Vec<Expr> {
    axes.iter().map(|axis| axis.size.clone()).collect()
}

/// A region of one of the nested graph's containers.
#[derive(Clone)]
pub(super) struct Operand {
    pub data: Name,
    pub subset: Subset,
    pub dtype: DataType,
}

impl Operand {
    pub fn squeezed(&self) -> Vec<Expr> {
        self.subset.sizes().into_iter().filter(|size| *size != ONE).collect()
    }

    /// The sizes in so many dimensions: those of size 1 are dropped or added at the front.
    pub fn shape(&self, rank: usize) -> Result<Vec<Expr>> {
        let mut shape = self.subset.sizes();
        while shape.len() > rank {
            let Some(unit) = shape.iter().position(|size| *size == ONE) else {
                let message = format!("`{}[{}]` should have {rank} dimensions", self.data, self.subset);
                return Err(Diagnostic::invalid(message));
            };
            shape.remove(unit);
        }
        Ok([vec![ONE; rank - shape.len()], shape].concat())
    }

    /// One element. Dimensions pair up without those of size 1, or failing that in row-major order.
    pub fn at(&self, axes: &[Axis]) -> Memlet {
        let (own, wide) = (self.squeezed(), axes.iter().filter(|axis| axis.size != ONE).cloned().collect::<Vec<_>>());
        let is_reshape = |(size, axis): (&Expr, &Axis)| {
            (size.clone() - axis.size.clone()).simplified().as_int().is_some_and(|gap| gap != 0)
        };
        let indices = match own.len() == wide.len() && !own.iter().zip(&wide).any(is_reshape) {
            true => wide.into_iter().map(|axis| axis.index).collect(),
            false => unflattened(&flat(axes).index, &own),
        };
        let mut indices = indices.into_iter();
        let place = |range: &Range| match indices.by_ref().take(usize::from(range.size() != ONE)).next() {
            Some(index) => (range.start.clone() + index * range.step.clone()).simplified(),
            None => range.start.clone(),
        };
        Memlet::new(self.data.clone(), Subset::point(self.subset.0.iter().map(place)))
    }

    /// The element that NumPy's broadcasting pairs with this one of a larger array.
    pub fn stretched(&self, axes: &[Axis]) -> Result<Memlet> {
        let own = self.shape(axes.len())?.into_iter().zip(axes).filter(|(size, _)| *size != ONE);
        Ok(self.at(&own.map(|(size, axis)| Axis { size, ..axis.clone() }).collect::<Vec<_>>()))
    }

    /// A factor, in the type of the elements.
    pub fn typed(&self, value: &Expr) -> Expr {
        self.dtype.scalar().map_or_else(|| value.clone(), |ty| value.clone().cast(ty))
    }
}

pub(super) struct Builder<'a> {
    library: &'a Library,
    sdfg: Sdfg,
    states: Vec<Block>,
    /// The names that come from outside.
    outer: BTreeSet<Name>,
    indices: usize,
    /// Each edge of the node, with the nested graph's container at its end.
    connections: Vec<(EdgeId, Name)>,
    pub inputs: IndexMap<Name, Operand>,
    /// Where the result goes in the end.
    pub target: Operand,
    /// Where the operation puts it: the target, or a temporary if that is also read or is combined into.
    pub result: Operand,
    combiner: Option<Combiner>,
}

impl<'a> Builder<'a> {
    pub fn new(state: &State, id: NodeId, library: &'a Library, outer: &Sdfg) -> Result<Self> {
        let mut sdfg = Sdfg { generation: outer.generation, ..Sdfg::new(library.label.clone()) };
        let mut names = state[id].free_names();
        let (mut connections, mut inputs, mut output) = (vec![], IndexMap::<Name, Operand>::new(), None);
        let mut sources: Vec<(&Name, Name)> = vec![];
        for link in state.incoming(id).into_iter().chain(state.outgoing(id)) {
            let Some(memlet) = &link.edge.memlet else { continue };
            let missing = || Diagnostic::invalid(format!("there is no container `{}`", memlet.data));
            let container = outer.container(&memlet.data).ok_or_else(missing)?;
            names.extend(container.exprs().chain(memlet.subset.exprs()).flat_map(Expr::names).cloned());
            // What is both read and written goes through one connector, so that the two are known to be the same.
            let shared = sources.iter().rfind(|(data, _)| link.src == id && **data == memlet.data);
            let data =
                shared.map_or_else(|| format!("__operand{}", connections.len()).into(), |(_, name)| name.clone());
            let kind =
                if container.kind == ContainerKind::Scalar { ContainerKind::Scalar } else { ContainerKind::Array };
            let (lifetime, extra) = Default::default();
            sdfg.containers
                .insert(data.clone(), Container { kind, transient: false, lifetime, extra, ..container.clone() });
            connections.push((link.id, data.clone()));
            let operand = Operand { data: data.clone(), subset: memlet.subset.clone(), dtype: container.dtype.clone() };
            if link.src == id {
                output = Some((operand, memlet));
            } else {
                sources.push((&memlet.data, data));
                inputs.insert(link.edge.dst_connector.clone().unwrap_or_default(), operand);
            }
        }
        let (target, written) = output.ok_or_else(|| Diagnostic::invalid("this library node has no output"))?;
        if let Some(read) = names.iter().find(|name| outer.containers.contains_key(*name)) {
            return Err(Diagnostic::unsupported(format!("the size or a factor of this library node reads `{read}`")));
        }
        sdfg.symbols.extend(names.iter().filter_map(|name| Some((name.clone(), outer.symbols.get(name)?.clone()))));
        let is_accumulator = |connector: &Name| match library.op {
            LibraryOp::Dot { .. } => false,
            LibraryOp::Scan(_) => true,
            _ => matches!(&**connector, "_c" | "_y"),
        };
        let overlaps = |((connector, operand), (data, _)): ((&Name, &Operand), &(&Name, Name))| {
            **data == written.data && !(is_accumulator(connector) && operand.subset == target.subset)
        };
        let is_read = inputs.iter().zip(&sources).any(overlaps);
        let folds_already = match &library.op {
            LibraryOp::Reduce { identity, .. } => identity.is_none(),
            LibraryOp::MatMul(product) | LibraryOp::Gemm(product) | LibraryOp::Gemv(product) => !is_zero(&product.beta),
            _ => false,
        };
        let combiner = written.wcr.clone().filter(|_| !folds_already);
        let (result, states) = (target.clone(), vec![]);
        let mut builder =
            Self { library, sdfg, states, outer: names, indices: 0, connections, inputs, target, result, combiner };
        if is_read || builder.combiner.is_some() {
            builder.result = builder.temporary(builder.target.dtype.clone(), builder.target.subset.sizes());
        }
        Ok(builder)
    }

    pub fn operand(&self, connector: &str) -> Result<Operand> {
        let missing = || Diagnostic::invalid(format!("this library node needs an input `{connector}`"));
        self.inputs.get(connector).cloned().ok_or_else(missing)
    }

    pub fn only_operand(&self) -> Result<Operand> {
        self.operand(self.inputs.keys().next().map_or("_in", Name::as_str))
    }

    pub fn temporary(&mut self, dtype: DataType, mut shape: Vec<Expr>) -> Operand {
        if shape.is_empty() {
            shape.push(ONE);
        }
        let on_device = self.library.schedule.is_device();
        let storage = if on_device { Storage::GpuGlobal } else { Storage::Default };
        let container = Container { storage, lifetime: Lifetime::Scope, ..Container::array(dtype.clone(), shape) };
        let operand = Operand { data: self.sdfg.fresh_name("__work"), subset: container.whole(), dtype };
        self.sdfg.containers.insert(operand.data.clone(), container.transient());
        operand
    }

    /// An axis with an index of its own.
    pub fn axis(&mut self, size: Expr) -> Axis {
        loop {
            let name = Name::from(format!("__i{}", self.indices));
            self.indices += 1;
            if !self.outer.contains(&name) {
                return Axis { index: Expr::Name(name), size };
            }
        }
    }

    pub fn axes(&mut self, shape: Vec<Expr>) -> Vec<Axis> {
        shape.into_iter().map(|size| self.axis(size)).collect()
    }

    /// Adds a map that writes `value`, in which [`input`] stands for the elements read.
    pub fn map(&mut self, role: &str, axes: &[Axis], reads: Vec<Memlet>, value: Expr, write: Memlet) {
        let reads = reads.into_iter().enumerate().map(|(position, read)| (format!("{INPUTS}{position}").into(), read));
        self.mapped(role, axes, reads.collect(), vec![Statement::assign(OUTPUT, value)], vec![(OUTPUT.into(), write)]);
    }

    /// Adds a map around any tasklet. With no axes it has one iteration, so that it can carry the node's schedule.
    pub fn mapped(
        &mut self,
        role: &str,
        axes: &[Axis],
        reads: Vec<(Name, Memlet)>,
        body: Vec<Statement>,
        writes: Vec<(Name, Memlet)>,
    ) {
        let axes = if axes.is_empty() { &self.axes(vec![ONE]) } else { axes };
        let label = Name::from(format!("{}_{role}", self.library.label));
        let range = |axis: &Axis| Some((axis.index.as_name()?.clone(), Range::sized(0.into(), axis.size.clone())));
        let (schedule, host_map) = (self.library.schedule.clone(), self.library.host_map);
        let map = Map {
            label: label.clone(),
            params: axes.iter().filter_map(range).collect(),
            schedule,
            host_map,
            block_size: None,
        };
        let mut state = State::default();
        let entry = state.add_node(Node::new(NodeKind::MapEntry(map)));
        let tasklet = state.add_node(Node::new(NodeKind::Tasklet(Tasklet::new(label.clone(), Code::Python(body)))));
        let exit = state.add_node(Node::new(NodeKind::Exit(entry)));
        if reads.is_empty() {
            state.add_edge(entry, tasklet, Edge::default());
        }
        let edges = reads.into_iter().map(|read| (read, entry)).chain(writes.into_iter().map(|write| (write, exit)));
        for ((connector, inner), scope) in edges {
            let (into, out_of) = (format!("IN_{connector}"), format!("OUT_{connector}"));
            state[scope].inputs.insert(into.as_str().into(), None);
            state[scope].outputs.insert(out_of.as_str().into(), None);
            let access = state.add_node(Node::access(inner.data.clone()));
            let outer = Memlet { subset: self.sdfg.containers[&inner.data].whole(), ..inner.clone() };
            if scope == entry {
                state.add_edge(access, entry, Edge::new(None, Some(&into), outer));
                state.add_edge(entry, tasklet, Edge::new(Some(&out_of), Some(&connector), inner));
                state[tasklet].inputs.insert(connector, None);
            } else {
                state.add_edge(tasklet, exit, Edge::new(Some(&connector), Some(&into), inner));
                state.add_edge(exit, access, Edge::new(Some(&out_of), None, outer));
                state[tasklet].outputs.insert(connector, None);
            }
        }
        self.states.push(Block::new(label, BlockKind::State(state)));
    }

    /// Puts the finished graph in the node's place.
    pub fn replace(mut self, state: &mut State, id: NodeId) {
        if self.result.data != self.target.data {
            let axes = self.axes(self.target.squeezed());
            let write = Memlet { wcr: self.combiner.take(), ..self.target.at(&axes) };
            self.map("store", &axes, vec![self.result.at(&axes)], input(0), write);
        }
        let Self { library, mut sdfg, states, outer, connections, .. } = self;
        sdfg.body = Region::sequence(states);
        let symbol_mapping = outer.into_iter().map(|name| (name.clone(), Expr::Name(name))).collect();
        let nested =
            Nested { label: library.label.clone(), sdfg, symbol_mapping, passing: Passing::Whole, no_inline: false };
        let mut node = Node { guid: state[id].guid.clone(), ..Node::new(NodeKind::Nested(Box::new(nested))) };
        // Notes of other tools stay with the node; its own properties have served.
        let notes = state[id].extra.iter().filter(|(key, _)| key.starts_with("_meta") || *key == "debuginfo");
        notes.for_each(|(key, value)| node.extra.insert(key, value.clone()));
        for (edge, data) in connections {
            if state.link(edge).dst == id {
                node.inputs.insert(data.clone(), None);
                state.edge_mut(edge).dst_connector = Some(data);
            } else {
                node.outputs.insert(data.clone(), None);
                state.edge_mut(edge).src_connector = Some(data);
            }
        }
        state[id] = node;
    }
}

pub(super) fn is_zero(value: &Expr) -> bool {
    *value == Expr::Int(0) || *value == Expr::float(0.0)
}

/// `factor × value`, with the factor in the type of `like`.
pub(super) fn scaled(factor: &Expr, like: &Operand, value: Expr) -> Expr {
    if *factor == ONE || *factor == Expr::float(1.0) { value } else { like.typed(factor) * value }
}
