//! Writes graphs in a few lines, with expressions and memlets as text. Text that does not parse is a panic.

use offlow_core::expr::Code;
use offlow_core::graph::*;
use offlow_core::{Container, ContainerKind, DataType, Expr, Name, Scalar, Sdfg, parse};
use std::collections::BTreeMap;

fn parsed<T>(text: &str, parse: fn(&str) -> offlow_core::Result<T>) -> T {
    parse(text).unwrap_or_else(|fault| panic!("`{text}`: {fault}"))
}

pub fn expr(text: &str) -> Expr {
    parsed(text, parse::expression)
}

/// `A[i, 0:N]`, then perhaps `?` for a dynamic access, then perhaps `+`, `*`, `min` or `max` for an accumulation.
pub fn memlet(text: &str) -> Memlet {
    let (data, rest) = text.split_once('[').unwrap_or((text, "0]"));
    let (subset, marks) = rest.rsplit_once(']').expect("a closing bracket");
    let wcr = match marks.trim_matches([' ', '?']) {
        "" => None,
        function @ ("min" | "max") => Some(format!("lambda a, b: {function}(a, b)")),
        lambda if lambda.starts_with("lambda") => Some(lambda.into()),
        operator => Some(format!("lambda a, b: a {operator} b")),
    };
    let wcr = wcr.map(|lambda| parsed(&lambda, parse::combiner));
    Memlet { wcr, dynamic: marks.contains('?'), ..Memlet::new(data, parsed(subset, parse::subset)) }
}

/// `N, M + 1`; a scalar has the empty shape.
pub fn container(dtype: impl Into<DataType>, shape: &str) -> Container {
    if shape.is_empty() {
        Container::scalar(dtype)
    } else {
        Container::array(dtype, parsed(shape, parse::subset).starts())
    }
}

pub fn view(dtype: Scalar, shape: &str) -> Container {
    Container { kind: ContainerKind::View, ..container(dtype, shape).transient() }
}

/// A graph whose symbols are `int64`.
pub fn graph<'a>(
    symbols: &[&str],
    containers: impl IntoIterator<Item = (&'a str, Container)>,
    blocks: Vec<Block>,
) -> Sdfg {
    let mut sdfg = Sdfg::new("example");
    sdfg.symbols.extend(symbols.iter().map(|&name| (name.into(), Scalar::I64.into())));
    sdfg.containers.extend(containers.into_iter().map(|(name, container)| (name.into(), container)));
    sdfg.body = sequence(blocks);
    sdfg
}

/// Blocks that run in order. Their labels are numbered to make them unique.
pub fn sequence(mut blocks: Vec<Block>) -> Region {
    for (number, block) in blocks.iter_mut().enumerate() {
        block.label = format!("{}_{number}", block.label).into();
    }
    Region::sequence(blocks)
}

/// `for variable = start; condition; variable += step`
pub fn count(variable: &str, start: &str, condition: &str, step: i64, body: Vec<Block>) -> Block {
    let repeated = Loop {
        variable: Some(variable.into()),
        init: vec![(variable.into(), expr(start))],
        condition: expr(condition),
        update: vec![(
            variable.into(),
            expr(&format!("{variable} {} {}", if step < 0 { '-' } else { '+' }, step.abs())),
        )],
        test: LoopTest::First,
        body: sequence(body),
    };
    Block::new(format!("for_{variable}"), BlockKind::Loop(Box::new(repeated)))
}

/// An empty condition is `else`.
pub fn branch(arms: Vec<(&str, Vec<Block>)>) -> Block {
    let arm = |((condition, body), number): ((&str, _), usize)| Arm {
        condition: (!condition.is_empty()).then(|| expr(condition)),
        label: format!("arm_{number}").into(),
        body: sequence(body),
        extra: Default::default(),
    };
    Block::new("if", BlockKind::Branch(arms.into_iter().zip(0..).map(arm).collect()))
}

/// Sets a symbol.
pub fn assign(name: &str, value: &str) -> Block {
    let mut region = sequence(vec![state(|_| {}), state(|_| {})]);
    region.blocks.edges_mut().for_each(|jump| jump.assignments.push((name.into(), expr(value))));
    Block::new("set", BlockKind::Region(region))
}

pub fn state(fill: impl FnOnce(&mut Flow)) -> Block {
    let mut flow = Flow::default();
    fill(&mut flow);
    Block::new("state", BlockKind::State(flow.state))
}

/// An open scope, and the latest access node of each container that lives in it.
#[derive(Default)]
struct Scope {
    /// The entry and the exit. The top level has none.
    ends: Option<(NodeId, NodeId)>,
    latest: BTreeMap<Name, NodeId>,
    /// The access nodes that the scope inside this one, or the node being added, writes.
    arriving: BTreeMap<Name, NodeId>,
    /// What has read each container since it was last written, with the access node that it read.
    readers: BTreeMap<Name, Vec<NodeId>>,
    /// The first and the last node of each piece of work.
    starting: Vec<NodeId>,
    ending: Vec<NodeId>,
}

/// Fills a state in program order: each piece of work waits for the earlier ones that it conflicts with.
#[derive(Default)]
pub struct Flow {
    pub state: State,
    top: Scope,
    open: Vec<Scope>,
    /// The depth of the scope that each private container lives in.
    private: BTreeMap<Name, usize>,
    /// The container that each view for reading points into.
    viewed: BTreeMap<Name, Name>,
    connectors: usize,
}

impl Flow {
    fn scope(&mut self, depth: usize) -> &mut Scope {
        if depth == 0 { &mut self.top } else { &mut self.open[depth - 1] }
    }

    /// A map over `i=0:N, j=1:M:2`. Returns its entry.
    pub fn map(&mut self, label: &str, params: &str, fill: impl FnOnce(&mut Self)) -> NodeId {
        let param = |text: &str| {
            let (name, range) = text.split_once('=').expect("NAME=RANGE");
            (Name::from(name.trim()), parsed(range, parse::subset).0.remove(0))
        };
        let map = Map { label: label.into(), params: params.split(',').map(param).collect(), ..Map::default() };
        let entry = self.state.add_node(Node::new(NodeKind::MapEntry(map)));
        let exit = self.state.add_node(Node::new(NodeKind::Exit(entry)));
        self.open.push(Scope { ends: Some((entry, exit)), ..Scope::default() });
        fill(self);
        let closed = self.open.pop().expect("the scope opened above");
        for node in closed.starting {
            if self.state.predecessors(node).next().is_none() {
                self.state.add_edge(entry, node, Edge::default());
            }
        }
        for node in closed.latest.into_values().chain(closed.ending) {
            if self.state.successors(node).next().is_none() {
                self.state.add_edge(node, exit, Edge::default());
            }
        }
        self.finish(entry, exit);
        entry
    }

    /// Makes a transient live in the innermost open map.
    pub fn private(&mut self, name: &str) {
        self.private.insert(name.into(), self.open.len());
    }

    /// Each connector is `name=MEMLET`.
    pub fn tasklet(&mut self, inputs: &[impl AsRef<str>], code: &str, outputs: &[impl AsRef<str>]) -> NodeId {
        let tasklet = Tasklet::new("compute", Code::Python(parsed(code, parse::statements)));
        self.node(NodeKind::Tasklet(tasklet), inputs, outputs)
    }

    pub fn library(&mut self, op: LibraryOp, inputs: &[impl AsRef<str>], output: &str) -> NodeId {
        let library = Library { label: <&str>::from(&op).into(), op, schedule: Schedule::Default, host_map: false };
        self.node(NodeKind::Library(Box::new(library)), inputs, &[output])
    }

    /// A nested graph whose containers are windows. Each symbol is `inner=OUTER`.
    pub fn nested(
        &mut self,
        sdfg: Sdfg,
        symbols: &[impl AsRef<str>],
        inputs: &[impl AsRef<str>],
        outputs: &[impl AsRef<str>],
    ) -> NodeId {
        let pairs = symbols.iter().filter_map(|pair| pair.as_ref().split_once('='));
        let symbol_mapping = pairs.map(|(inner, outer)| (inner.into(), parsed(outer, parse::symbolic))).collect();
        let nested = Nested { label: "call".into(), sdfg, symbol_mapping, passing: Passing::Window, no_inline: false };
        self.node(NodeKind::Nested(Box::new(nested)), inputs, outputs)
    }

    pub fn node(&mut self, kind: NodeKind, inputs: &[impl AsRef<str>], outputs: &[impl AsRef<str>]) -> NodeId {
        let id = self.state.add_node(Node::new(kind));
        for (name, text) in inputs.iter().filter_map(|input| input.as_ref().split_once('=')) {
            self.state[id].inputs.insert(name.into(), None);
            self.read(self.open.len(), memlet(text), id, Some(name.into()));
        }
        for (name, text) in outputs.iter().filter_map(|output| output.as_ref().split_once('=')) {
            self.state[id].outputs.insert(name.into(), None);
            self.write(self.open.len(), memlet(text), id, Some(name.into()));
        }
        self.finish(id, id);
        id
    }

    /// A copy between two regions at the top level. An accumulation is marked on `to`.
    pub fn copy(&mut self, from: &str, to: &str) {
        let (from, to) = (memlet(from), memlet(to));
        // DaCe copies when it reaches the source, so that is the node that waits for earlier work.
        let must_wait = self.top.latest.contains_key(&to.data) || self.top.readers.contains_key(&to.data);
        let source =
            if must_wait { self.state.add_node(Node::access(from.data.clone())) } else { self.latest(0, &from.data) };
        let target = self.state.add_node(Node::access(to.data.clone()));
        if let Some(&written) = self.top.latest.get(&from.data).filter(|_| must_wait) {
            self.state.add_edge(written, source, Edge::default());
        }
        let memlet = Memlet { wcr: to.wcr, ..Memlet::copy(from.data.clone(), from.subset, to.subset) };
        self.state.add_edge(source, target, Edge::new(None, None, memlet));
        self.top.readers.entry(from.data).or_default().push(target);
        self.top.arriving.insert(to.data, target);
        self.finish(source, target);
    }

    /// Makes a transient that this state has used start as zeros.
    pub fn zero(&mut self, name: &str) {
        for node in self.state.nodes_mut() {
            if let NodeKind::Access(access) = &mut node.kind {
                access.setzero |= access.data == name;
            }
        }
    }

    /// Aims a reference, for later states to use.
    pub fn aim(&mut self, reference: &str, region: &str) {
        let node = self.state.add_node(Node::access(reference));
        self.state[node].inputs.insert("set".into(), None);
        self.read(0, memlet(region), node, Some("set".into()));
    }

    /// Binds a view, for the work after this to read.
    pub fn read_through(&mut self, view: &str, region: &str) {
        let (depth, node) = (self.open.len(), self.state.add_node(Node::access(view)));
        self.state[node].inputs.insert("views".into(), None);
        self.read(depth, memlet(region), node, Some("views".into()));
        self.private.insert(view.into(), depth);
        self.viewed.insert(view.into(), memlet(region).data);
        self.scope(depth).latest.insert(view.into(), node);
    }

    /// Binds a view that the work before this has written.
    pub fn written_through(&mut self, view: &str, region: &str) {
        let (depth, node) = (self.open.len(), self.latest(self.open.len(), &view.into()));
        self.state[node].outputs.insert("views".into(), None);
        self.write(depth, memlet(region), node, Some("views".into()));
        let writer = self.scope(depth).starting.pop().expect("some work has written the view");
        self.finish(writer, node);
    }

    fn latest(&mut self, depth: usize, data: &Name) -> NodeId {
        let found = self.scope(depth).latest.get(data).copied();
        let node = found.unwrap_or_else(|| self.state.add_node(Node::access(data.clone())));
        self.scope(depth).latest.insert(data.clone(), node);
        node
    }

    /// New connectors for a path through an entry or an exit.
    fn passage(&mut self, node: NodeId) -> [Option<Name>; 2] {
        self.connectors += 1;
        let [inward, outward] = ["IN", "OUT"].map(|side| Name::from(format!("{side}_{}", self.connectors)));
        self.state[node].inputs.insert(inward.clone(), None);
        self.state[node].outputs.insert(outward.clone(), None);
        [Some(inward), Some(outward)]
    }

    /// Outer memlets are only summaries, so they repeat the inner one with the map's parameters at their bounds.
    fn summary(&self, memlet: &Memlet, entry: NodeId) -> Memlet {
        let NodeKind::MapEntry(map) = &self.state[entry].kind else { return memlet.clone() };
        let mut outer = memlet.clone();
        for range in &mut outer.subset.0 {
            for (bound, is_end) in [(&mut range.start, false), (&mut range.end, true)] {
                for (name, values) in map.params.iter().rev() {
                    let at = |value: &Expr| {
                        let mut moved = bound.clone();
                        moved.substitute(&|other| (other == name).then(|| value.clone()));
                        moved.simplified()
                    };
                    let falls = (at(&1.into()) - at(&0.into())).simplified().as_int().is_some_and(|slope| slope < 0);
                    *bound = at(if falls == is_end { &values.start } else { &values.end });
                }
            }
        }
        outer
    }

    fn read(&mut self, depth: usize, memlet: Memlet, dst: NodeId, dst_connector: Option<Name>) {
        let (src, src_connector) =
            match self.scope(depth).ends.filter(|_| self.private.get(&memlet.data) != Some(&depth)) {
                Some((entry, _)) => {
                    let [inward, outward] = self.passage(entry);
                    self.read(depth - 1, self.summary(&memlet, entry), entry, inward);
                    (entry, outward)
                }
                None => {
                    let last = self.open.get(depth).and_then(|inner| inner.ends).map_or(dst, |(_, exit)| exit);
                    for data in self.viewed.get(&memlet.data).cloned().into_iter().chain([memlet.data.clone()]) {
                        self.scope(depth).readers.entry(data).or_default().push(last);
                    }
                    (self.latest(depth, &memlet.data), None)
                }
            };
        self.state.add_edge(src, dst, Edge { src_connector, dst_connector, memlet: Some(memlet), ..Edge::default() });
    }

    fn write(&mut self, depth: usize, memlet: Memlet, src: NodeId, src_connector: Option<Name>) {
        let (dst, dst_connector) =
            match self.scope(depth).ends.filter(|_| self.private.get(&memlet.data) != Some(&depth)) {
                Some((entry, exit)) => {
                    let [inward, outward] = self.passage(exit);
                    self.write(depth - 1, self.summary(&memlet, entry), exit, outward);
                    (exit, inward)
                }
                None => {
                    let found = self.scope(depth).arriving.get(&memlet.data).copied();
                    let node = found.unwrap_or_else(|| self.state.add_node(Node::access(memlet.data.clone())));
                    self.scope(depth).arriving.insert(memlet.data.clone(), node);
                    (node, None)
                }
            };
        self.state.add_edge(src, dst, Edge { src_connector, dst_connector, memlet: Some(memlet), ..Edge::default() });
    }

    /// Orders the work from `first` to `last` after whatever last wrote or read what it writes.
    fn finish(&mut self, first: NodeId, last: NodeId) {
        let scope = self.scope(self.open.len());
        scope.starting.push(first);
        scope.ending.push(last);
        let mut earlier = std::collections::BTreeSet::new();
        for (data, node) in std::mem::take(&mut scope.arriving) {
            earlier.extend(scope.readers.remove(&data).into_iter().flatten().filter(|&reader| reader != last));
            earlier.extend(scope.latest.insert(data, node));
        }
        for before in earlier {
            // Work is over once what it writes is there.
            let results: Vec<_> =
                self.state.successors(before).filter(|&node| self.state[node].data().is_some()).collect();
            let ends = if self.state[before].data().is_some() || results.is_empty() { vec![before] } else { results };
            for end in ends {
                if end != first && end != last && !self.state.predecessors(first).any(|known| known == end) {
                    self.state.add_edge(end, first, Edge::default());
                }
            }
        }
    }
}
