//! A state: its nodes in order, and what each edge reaches.

use super::Lowerer;
use super::frame::Named;
use crate::ir::{Origin, Slab};
use offlow_core::graph::{Edge, EdgeId, Link, Memlet, Node, NodeId, NodeKind, Scopes, State};
use offlow_core::{ContainerKind, Diagnostic, Name, Result, Subset};
use std::collections::{BTreeMap, HashMap, HashSet};

/// A state that is being lowered.
pub(super) struct Flow<'g> {
    pub state: &'g State,
    pub scopes: Scopes,
    locals: BTreeMap<Option<NodeId>, Vec<Name>>,
    /// What the access nodes of views point at. `None` while that is being found out.
    views: HashMap<NodeId, Option<Slab>>,
    /// For the edge into each open consume scope, the element that was popped.
    pub consumed: HashMap<EdgeId, Slab>,
    /// The edges that have been copied along.
    copied: HashSet<EdgeId>,
}

/// An edge that carries data to or from a connector.
pub(super) struct Port<'g> {
    pub edge: EdgeId,
    pub connector: &'g Name,
    pub memlet: &'g Memlet,
    pub is_output: bool,
    /// Whether the connector declares its type.
    pub is_typed: bool,
}

impl<'g> Flow<'g> {
    /// Inputs first. An edge with no connector has an empty name.
    pub fn ports(&self, id: NodeId) -> Vec<Port<'g>> {
        static NAMELESS: Name = Name::new_static("");
        let node = &self.state[id];
        let port = |link: Link<'g, Node, Edge>| {
            let is_output = link.src == id;
            let (connector, declared) = if is_output {
                (&link.edge.src_connector, &node.outputs)
            } else {
                (&link.edge.dst_connector, &node.inputs)
            };
            let connector = connector.as_ref().or(matches!(node.kind, NodeKind::Library(_)).then_some(&NAMELESS))?;
            let is_typed = declared.get(connector).is_some_and(Option::is_some);
            Some(Port { edge: link.id, connector, memlet: link.edge.memlet.as_ref()?, is_output, is_typed })
        };
        self.state.incoming(id).into_iter().chain(self.state.outgoing(id)).filter_map(port).collect()
    }
}

impl<'g> Lowerer<'g> {
    pub(super) fn state(&mut self, state: &'g State) -> Result<()> {
        if state.node_count() == 0 {
            return Ok(());
        }
        let scopes = state.scopes()?;
        let locals = self.frame.allocations.locals(state, &scopes);
        let (views, consumed, copied) = Default::default();
        self.scope(&mut Flow { state, scopes, locals, views, consumed, copied }, None)
    }

    /// Lowers the nodes directly inside an entry, or at the top of the state.
    pub(super) fn scope(&mut self, flow: &mut Flow<'g>, entry: Option<NodeId>) -> Result<()> {
        flow.locals.remove(&entry).unwrap_or_default().iter().try_for_each(|name| self.declare(name))?;
        let state = flow.state;
        for id in flow.scopes.members(entry).to_vec() {
            let node = &state[id];
            let outcome = match &node.kind {
                NodeKind::Access(_) => self.access(flow, id),
                NodeKind::Tasklet(tasklet) => self.tasklet(flow, id, tasklet),
                NodeKind::MapEntry(map) => self.bind_views_around(flow, id).and_then(|()| self.map(flow, id, map)),
                NodeKind::ConsumeEntry(consume) => {
                    self.bind_views_around(flow, id).and_then(|()| self.consume(flow, id, consume))
                }
                NodeKind::Nested(nested) => self.nested(flow, id, nested),
                NodeKind::Library(library) => self.library(flow, id, library),
                NodeKind::Exit(_) => Ok(()),
            };
            outcome.map_err(|fault| fault.within(node.label(), &node.guid))?;
        }
        Ok(())
    }

    /// A view that a scope uses must be bound outside it.
    fn bind_views_around(&mut self, flow: &mut Flow<'g>, entry: NodeId) -> Result<()> {
        let state = flow.state;
        for id in state.predecessors(entry).chain(state.successors(flow.scopes.exit(entry))) {
            if self.is_view(&state[id]) {
                self.data_at(flow, id)?;
            }
        }
        Ok(())
    }

    fn is_view(&self, node: &Node) -> bool {
        node.data().and_then(|name| self.frame.sdfg.containers.get(name)).is_some_and(|container| container.is_view())
    }

    /// The container of an access node. A view is bound when it is first needed.
    pub(super) fn data_at(&mut self, flow: &mut Flow<'g>, id: NodeId) -> Result<Slab> {
        let node = &flow.state[id];
        let name = node.data().ok_or_else(|| Diagnostic::invalid("this edge reaches no container"))?;
        if !self.is_view(node) || !self.frame.container(name)?.transient {
            return self.frame.data(name).cloned();
        }
        if let Some(known) = flow.views.get(&id) {
            return known.clone().ok_or_else(|| Diagnostic::invalid(format!("the view `{name}` points at itself")));
        }
        let Some(binding) = flow.state.view_binding(id) else { return self.frame.data(name).cloned() };
        flow.views.insert(id, None);
        let viewed = self.data_at(flow, binding.target)?;
        let subset = binding.region.map_or_else(|| self.whole_at(flow, binding.target), Ok)?;
        let mut region = self.region_of(&viewed, &subset)?;
        self.pin_origin(name, &mut region);
        let slab = self.alias(name, self.frame.container(name)?, &region)?;
        flow.views.insert(id, Some(slab.clone()));
        self.frame.names.insert(name.clone(), Named::Data(slab.clone()));
        Ok(slab)
    }

    fn whole_at(&self, flow: &Flow<'g>, id: NodeId) -> Result<Subset> {
        Ok(self.frame.container(flow.state.label(id))?.whole())
    }

    /// A subset of the container that a port reaches.
    pub(super) fn port_region(&mut self, flow: &mut Flow<'g>, port: &Port<'g>, subset: &Subset) -> Result<Slab> {
        let state = flow.state;
        let last = if port.is_output { state.path_end(port.edge) } else { state.path_start(port.edge) };
        if let Some(element) = flow.consumed.get(&last.id).filter(|_| last.id != port.edge) {
            return Ok(Slab { origin: element.origin.clone(), axes: vec![super::views::unit_axis(); subset.rank()] });
        }
        let far = if port.is_output { last.dst } else { last.src };
        if port.is_output && state[far].data().is_some() && last.edge.dst_connector.as_deref() == Some("set") {
            return Err(Diagnostic::unsupported(format!("code sets the reference `{}`", state.label(far))));
        }
        let data = match state[far].data() {
            Some(name) if *name == port.memlet.data => self.data_at(flow, far)?,
            _ => self.frame.data(&port.memlet.data)?.clone(),
        };
        self.region_of(&data, subset)
    }

    /// Does the copies at an access node. One runs as soon as its source is ready, unless its destination must wait.
    fn access(&mut self, flow: &mut Flow<'g>, id: NodeId) -> Result<()> {
        let state = flow.state;
        if self.is_view(&state[id]) && state.view_binding(id).is_some() {
            self.data_at(flow, id)?;
        }
        let is_set = |link: &Link<'_, Node, Edge>| link.edge.dst_connector.as_deref() == Some("set");
        let must_wait = |id| state.incoming(id).iter().any(|link| link.edge.memlet.is_none() || is_set(link));
        let mut incoming = state.incoming(id);
        incoming.sort_by_key(|link| !is_set(link));
        let incoming = incoming.into_iter().filter(|link| !state[link.src].is_exit());
        let outgoing = state.outgoing(id).into_iter();
        let outgoing =
            outgoing.filter(|link| state[link.dst].is_exit() || !(state[link.dst].is_entry() || must_wait(link.dst)));
        for link in incoming.chain(outgoing) {
            if link.edge.memlet.is_some() && flow.copied.insert(link.id) {
                self.copy_along(flow, link)?;
            }
        }
        Ok(())
    }

    /// `link` is the innermost edge of its path.
    fn copy_along(&mut self, flow: &mut Flow<'g>, link: Link<'g, Node, Edge>) -> Result<()> {
        let state = flow.state;
        let (first, last) = (state.path_start(link.id), state.path_end(link.id));
        let (Some(source), Some(destination), Some(memlet)) =
            (state[first.src].data(), state[last.dst].data(), &link.edge.memlet)
        else {
            return Ok(());
        };
        let defines =
            |id, edge| self.is_view(&state[id]) && state.view_binding(id).is_some_and(|binding| binding.edge == edge);
        if defines(first.src, first.id) || defines(last.dst, last.id) {
            return Ok(());
        }
        let (from_subset, to_subset) = memlet.ends(source, destination);
        let mut region = |this: &mut Self, id, subset: Option<&Subset>| {
            let data = this.data_at(flow, id)?;
            let subset = subset.cloned().map_or_else(|| this.whole_at(flow, id), Ok)?;
            this.region_of(&data, &subset)
        };
        let mut from = region(self, first.src, from_subset)?;
        if last.edge.dst_connector.as_deref() == Some("set") {
            if self.frame.container(destination)?.kind != ContainerKind::Reference {
                return Err(Diagnostic::invalid(format!("`{destination}` is set, but is not a reference to an array")));
            }
            let reference = self.frame.data(destination)?.origin.buffer;
            self.aim(reference, from.origin);
            return Ok(());
        }
        let to = region(self, last.dst, to_subset)?;
        if let Some(element) = flow.consumed.get(&first.id) {
            from = element.clone();
        }
        let combine = self.combine(
            memlet.wcr.as_ref().or(last.edge.memlet.as_ref().and_then(|m| m.wcr.as_ref())),
            to.origin.buffer.ty,
        )?;
        let origin = Origin::new(format!("copy_{source}_to_{destination}"), state[last.dst].guid.clone());
        self.copy(&from, &to, &combine, &origin)
    }
}
