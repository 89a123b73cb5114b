//! States: their scopes, views and nested graphs.

use super::Preparer;
use super::expression::Rules;
use super::names::{Meaning, Port};
use super::value::binary;
use crate::interpret::program::{Form, Repeat, Step, Term};
use offlow_core::allocation::Home;
use offlow_core::expr::{BinaryOp, UnaryOp};
use offlow_core::graph::{Consume, Edge, EdgeId, Link, LoopTest, Map, Memlet, Nested, Node, NodeId, NodeKind};
use offlow_core::graph::{Passing, Schedule, Scopes, State};
use offlow_core::{DataType, Diagnostic, Expr, Name, Result, Scalar};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;

pub type Wire<'a> = Link<'a, Node, Edge>;

/// A state, and how far its preparation has come.
pub struct Dataflow<'a> {
    pub state: &'a State,
    scopes: Scopes,
    locals: BTreeMap<Option<NodeId>, Vec<Name>>,
    /// Each access node of a view has a binding of its own.
    views: HashMap<NodeId, Meaning<'a>>,
    /// Edges that bind a view, or whose copy has been made.
    pub settled: HashSet<EdgeId>,
}

impl<'a> Preparer<'a> {
    pub(super) fn state(&mut self, state: &'a State, steps: &mut Vec<Step>) -> Result<()> {
        let scopes = state.scopes()?;
        let locals = self.allocations.locals(state, &scopes);
        for name in state.accesses().into_keys() {
            let root = Name::from(name.split('.').next().unwrap_or(name));
            if self.late.contains(&root) {
                self.allocate(&root, true, steps)?;
            }
        }
        let mut flow = Dataflow { state, scopes, locals, views: HashMap::new(), settled: HashSet::new() };
        self.scope(&mut flow, None, steps)
    }

    fn scope(&mut self, flow: &mut Dataflow<'a>, entry: Option<NodeId>, steps: &mut Vec<Step>) -> Result<()> {
        for name in flow.locals.remove(&entry).unwrap_or_default() {
            self.allocate(&name, self.home(&name) == Some(Home::Graph), steps)?;
        }
        let state = flow.state;
        for id in flow.scopes.members(entry).to_vec() {
            let last = if state[id].is_entry() { flow.scopes.exit(id) } else { id };
            let filled = state.outgoing(last).into_iter().filter(|wire| wire.edge.memlet.is_some());
            for node in [id].into_iter().chain(filled.map(|wire| wire.dst)) {
                self.bind_view(flow, node, steps)?;
            }
            match self.within(state.label(id), &state[id].guid, |this, steps| this.node(flow, id, steps))? {
                Step::Within { steps, .. } if steps.is_empty() => {}
                step => steps.push(step),
            }
        }
        Ok(())
    }

    fn node(&mut self, flow: &mut Dataflow<'a>, id: NodeId, steps: &mut Vec<Step>) -> Result<()> {
        match &flow.state[id].kind {
            NodeKind::Access(_) => self.copies_at(flow, id, steps),
            NodeKind::Tasklet(tasklet) => self.scoped(|this| this.tasklet(flow, id, tasklet, steps)),
            NodeKind::MapEntry(map) => self.scoped(|this| this.map(flow, id, map, steps)),
            NodeKind::ConsumeEntry(consume) => self.scoped(|this| this.consume(flow, id, consume, steps)),
            NodeKind::Nested(nested) => self.nested(flow, id, nested, steps),
            NodeKind::Library(library) => self.library(flow, id, &library.op, steps),
            NodeKind::Exit(_) => Ok(()),
        }
    }

    /// Does nothing unless the node is a view that is not yet bound.
    fn bind_view(&mut self, flow: &mut Dataflow<'a>, node: NodeId, steps: &mut Vec<Step>) -> Result<()> {
        let Some(name) = flow.state[node].data().filter(|_| !flow.views.contains_key(&node)) else { return Ok(()) };
        let Some(container) = self.sdfg.container(name).filter(|container| container.is_view()) else { return Ok(()) };
        let Some(binding) = flow.state.view_binding(node) else {
            flow.views.insert(node, self.names.container(name)?.clone());
            return Ok(());
        };
        let mut view = self.declare(name, container);
        flow.views.insert(node, view.clone());
        flow.settled.insert(binding.edge);
        self.bind_view(flow, binding.target, steps)?;
        let memlet = flow.state.link(binding.edge).edge.memlet.as_ref();
        match self.container_at(flow, binding.target, memlet)? {
            structure @ Meaning::Structure(_) => view = structure,
            target => {
                let first =
                    self.first_element(&target.data(flow.state.label(binding.target))?, binding.region.as_ref())?;
                steps.push(self.point(&view.data(name)?, first)?);
            }
        }
        flow.views.insert(node, view.clone());
        self.names.define(name, view);
        Ok(())
    }

    /// The container at the end of a path: that of the access node, or the member of it that the memlet names.
    pub(super) fn container_at(
        &self,
        flow: &Dataflow<'a>,
        node: NodeId,
        memlet: Option<&Memlet>,
    ) -> Result<Meaning<'a>> {
        let Some(name) = flow.state[node].data().or(memlet.map(|memlet| &memlet.data)) else {
            return Err(Diagnostic::invalid("an edge names no container"));
        };
        let whole = flow.views.get(&node).map_or_else(|| self.names.container(name), Ok)?;
        let path = memlet.filter(|memlet| memlet.names(name)).map_or("", |memlet| &memlet.data[name.len()..]);
        whole.member(path).cloned().ok_or_else(|| Diagnostic::invalid(format!("`{name}` has no member `{path}`")))
    }

    /// The edges that carry data into a node's connectors, and those that carry it out, each with its path's far end.
    pub(super) fn wires(flow: &Dataflow<'a>, id: NodeId) -> [Vec<(Name, &'a Memlet, NodeId)>; 2] {
        let state = flow.state;
        let carried = |wire: Wire<'a>, connector: &Option<Name>, end| {
            Some((connector.clone().unwrap_or_default(), wire.edge.memlet.as_ref()?, end))
        };
        let input = |wire: Wire<'a>| carried(wire, &wire.edge.dst_connector, state.path_start(wire.id).src);
        let output = |wire: Wire<'a>| carried(wire, &wire.edge.src_connector, state.path_end(wire.id).dst);
        [
            state.incoming(id).into_iter().filter_map(input).collect(),
            state.outgoing(id).into_iter().filter_map(output).collect(),
        ]
    }

    /// A connector that has the type of its container.
    pub(super) fn port(&mut self, flow: &Dataflow<'a>, memlet: &'a Memlet, end: NodeId) -> Result<Port<'a>> {
        let data = self.container_at(flow, end, Some(memlet))?.data(&memlet.data)?;
        let ranges = memlet.subset.0.iter().map(|range| self.bounds(range)).collect::<Result<_>>()?;
        Ok(Port { dtype: data.container.dtype.clone(), data, memlet, ranges })
    }

    /// Reads the inputs of an entry that are symbols inside it.
    fn read_dynamic_inputs(&mut self, flow: &Dataflow<'a>, id: NodeId, steps: &mut Vec<Step>) -> Result<()> {
        let [inputs, _] = Self::wires(flow, id);
        let mut read = vec![];
        for (name, memlet, end) in inputs.into_iter().filter(|(name, ..)| !name.is_empty() && !name.starts_with("IN_"))
        {
            let mut value = self.port(flow, memlet, end)?.target(vec![])?.value;
            if let Some(Some(declared @ DataType::Scalar(_))) = flow.state[id].inputs.get(&name) {
                value = value.to(declared)?;
            }
            read.push((self.hold(&name, value, steps)?, name));
        }
        read.into_iter().for_each(|(value, name)| self.names.define(&name, Meaning::Variable(value)));
        Ok(())
    }

    fn map(&mut self, flow: &mut Dataflow<'a>, id: NodeId, map: &Map, steps: &mut Vec<Step>) -> Result<()> {
        self.read_dynamic_inputs(flow, id, steps)?;
        let mut levels = vec![];
        for (name, range) in &map.params {
            let (bounds, variable) = (Box::new(self.bounds(range)?), self.machine.add_variable(name));
            self.names.define(name, Meaning::Variable(Term { ty: Scalar::I64, form: Form::Variable(variable) }.into()));
            levels.push((variable, bounds));
        }
        let mut body = vec![];
        self.scope(flow, Some(id), &mut body)?;
        for wire in flow.state.outgoing(id) {
            if flow.state[wire.dst].is_exit() {
                self.copy(flow, wire, &mut body)?;
            }
        }
        let unordered = map.schedule != Schedule::Sequential && !flow.state[id].is_ordered();
        for (variable, bounds) in levels.into_iter().rev() {
            body = vec![Step::For { variable, bounds, unordered, body }];
        }
        steps.append(&mut body);
        Ok(())
    }

    /// One worker takes every element.
    fn consume(&mut self, flow: &mut Dataflow<'a>, id: NodeId, consume: &Consume, steps: &mut Vec<Step>) -> Result<()> {
        let [inputs, _] = Self::wires(flow, id);
        let Some(&(_, memlet, end)) = inputs.iter().find(|(name, ..)| name == "IN_stream") else {
            return Err(Diagnostic::invalid("the consume scope has no stream"));
        };
        self.read_dynamic_inputs(flow, id, steps)?;
        let stream = Rc::new(self.port(flow, memlet, end)?.element(vec![])?);
        self.names.define(&consume.worker, Meaning::Variable(Term::index(0).into()));
        let mut condition = Term { ty: Scalar::Bool, form: Form::Pending(stream.clone()) };
        if let Some(is_done) = &consume.condition {
            condition = binary(BinaryOp::And, condition, self.condition(&Expr::unary(UnaryOp::Not, is_done.clone()))?);
        }
        // The element leaves the stream's own cell, which a push from inside the scope would overwrite.
        let mut body = vec![Step::Pop(stream.clone())];
        let source = self.container_at(flow, end, Some(memlet))?.data(&memlet.data)?;
        let taken =
            self.hold("the element", super::value::Value::stored(&stream, &source.container.dtype)?, &mut body)?;
        self.names.define(&Self::consumed_name(end), Meaning::Variable(taken));
        self.scope(flow, Some(id), &mut body)?;
        steps.push(Step::Repeat(Box::new(Repeat { test: LoopTest::First, condition, body, update: vec![] })));
        Ok(())
    }

    /// What the element that a consume scope has taken from this access node goes by. No graph can spell it.
    pub(super) fn consumed_name(stream: NodeId) -> Name {
        format!("element {}", stream.index()).into()
    }

    fn nested(&mut self, flow: &Dataflow<'a>, id: NodeId, nested: &'a Nested, steps: &mut Vec<Step>) -> Result<()> {
        let mut symbols = vec![];
        for (name, value) in &nested.symbol_mapping {
            symbols.push((name, self.value(value, Rules::Symbolic)?));
        }
        let (mut structures, mut arrays) = (vec![], BTreeMap::new());
        for (name, memlet, end) in Self::wires(flow, id).into_iter().flatten().filter(|(name, ..)| !name.is_empty()) {
            match self.container_at(flow, end, Some(memlet))? {
                structure @ Meaning::Structure(_) => structures.push((name, structure)),
                _ if arrays.contains_key(&name) => {}
                outer => {
                    let region = (nested.passing == Passing::Window).then_some(&memlet.subset);
                    arrays.insert(name, self.first_element(&outer.data(&memlet.data)?, region)?);
                }
            }
        }
        let mut inner = Preparer::new(&nested.sdfg, self.machine, self.constants.clone())?;
        let mut entry = vec![];
        for (name, value) in symbols {
            // A mapping may pass on a symbol that has no value yet, and that the graph never reads.
            match inner.names.get(name) {
                Some(Meaning::Variable(symbol)) => entry.extend(symbol.try_assign(value)?),
                Some(_) => {}
                None => {
                    let symbol = inner.variable(name, &value.dtype)?;
                    entry.extend(symbol.try_assign(value)?);
                    inner.names.define(name, Meaning::Variable(symbol));
                }
            }
        }
        structures.into_iter().for_each(|(name, structure)| inner.names.define(&name, structure));
        // A scalar may be part of an array's layout.
        let mut arrays: Vec<_> = arrays.into_iter().collect();
        arrays.sort_by_key(|(name, _)| nested.sdfg.container(name).map(|c| c.exprs().any(|e| e.as_int().is_none())));
        for (name, first) in arrays {
            let alias = inner.names.container(&name)?.data(&name)?;
            entry.push(inner.point(&alias, first)?);
        }
        let entry: std::rc::Rc<[Step]> = entry.into();
        steps.extend([Step::Enter(entry.clone()), inner.body()?]);
        if !inner.snippets.init.is_empty() {
            self.snippets.init.push(Step::EnterEarly(entry));
        }
        self.snippets.init.extend(inner.snippets.init);
        self.snippets.exit.extend(inner.snippets.exit);
        Ok(())
    }
}
