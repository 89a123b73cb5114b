//! Splits each access node of a structure, with the paths that lead from it and to it, into one for each member.

use super::members::Members;
use offlow_core::graph::{Edge, EdgeId, Memlet, Node, NodeId, NodeKind, State};
use offlow_core::{Container, Diagnostic, Name, Result};
use std::collections::{BTreeMap, BTreeSet};

/// An edge that has yet to be joined to the side of the structure. With no member it only orders.
struct Loose {
    member: Option<Name>,
    far: NodeId,
    edge: Edge,
}

/// Follows the edges that leave a structure's node, or those that reach it.
struct Splitter<'a> {
    state: &'a mut State,
    members: &'a mut Members,
    reads: bool,
}

pub(super) fn split(state: &mut State, members: &mut Members) -> Result<()> {
    let scopes = state.scopes()?;
    let nodes: Vec<_> = state.nodes().filter_map(|(id, node)| Some((id, node.data()?.clone()))).collect();
    let owned: Vec<_> =
        nodes.iter().filter(|(_, name)| members.structure(name).is_some_and(|data| !data.is_view())).collect();
    let mut parents: BTreeMap<_, _> = state.nodes().filter_map(|(id, _)| Some((id, scopes.parent(id)?))).collect();
    for (id, name) in owned {
        let guid = state[*id].guid.clone();
        let made = split_node(state, members, *id, name).map_err(|fault| fault.within(name.clone(), &guid))?;
        parents.extend(made.into_iter().filter_map(|node| Some((node, scopes.parent(*id)?))));
    }
    for (id, name) in nodes {
        if members.structure(&name).is_some() {
            // What is left at a view is on the side away from its binding.
            if state.predecessors(id).chain(state.successors(id)).next().is_some() {
                let message = format!("`{name}` is read and written through one view of a structure");
                return Err(Diagnostic::unsupported(message).within(name, &state[id].guid));
            }
            state.remove_node(id);
            parents.remove(&id);
        } else if let NodeKind::Access(access) = &mut state[id].kind
            && members.holds(&name)
        {
            access.data = members.resolved(&name);
            members.member(&access.data)?;
        }
    }
    for memlet in state.edges_mut().flat_map(|edge| &mut edge.memlet).filter(|memlet| members.holds(&memlet.data)) {
        memlet.data = members.resolved(&memlet.data);
    }
    // Nodes that lost their edges stay in their scope.
    for (id, entry) in parents {
        if state.predecessors(id).next().is_none() {
            state.add_edge(entry, id, Edge::default());
        }
        if state.successors(id).next().is_none() {
            state.add_edge(id, scopes.exit(entry), Edge::default());
        }
    }
    Ok(())
}

/// Returns the members' nodes. All that came before the structure's node still comes before all that followed it.
fn split_node(state: &mut State, members: &mut Members, id: NodeId, name: &Name) -> Result<Vec<NodeId>> {
    let path = members.resolved(name);
    let writes = Splitter { state, members, reads: false }.beyond(id, name, &path)?;
    let reads = Splitter { state, members, reads: true }.beyond(id, name, &path)?;
    let (mut nodes, mut before, mut after) = (BTreeMap::new(), BTreeSet::new(), BTreeSet::new());
    for (is_read, Loose { member, far, edge }) in
        writes.into_iter().map(|one| (false, one)).chain(reads.into_iter().map(|one| (true, one)))
    {
        let node =
            member.map(|member| *nodes.entry(member.clone()).or_insert_with(|| state.add_node(Node::access(member))));
        if is_read {
            after.insert(far);
            node.into_iter().for_each(|node| _ = state.add_edge(node, far, edge.clone()));
        } else {
            before.insert(node.unwrap_or(far));
            node.into_iter().for_each(|node| _ = state.add_edge(far, node, edge.clone()));
        }
    }
    for (&first, &then) in before.iter().flat_map(|first| after.iter().map(move |then| (first, then))) {
        if !state.successors(first).any(|next| next == then) {
            state.add_edge(first, then, Edge::default());
        }
    }
    Ok(nodes.into_values().collect())
}

impl Splitter<'_> {
    /// Removes the paths on one side of a node that is called `name` and stands for the structure at `path`.
    fn beyond(&mut self, id: NodeId, name: &Name, path: &Name) -> Result<Vec<Loose>> {
        let links = if self.reads { self.state.outgoing(id) } else { self.state.incoming(id) };
        let edges: Vec<_> = links.iter().map(|link| link.id).collect();
        self.follow_all(edges, name, path)
    }

    fn follow_all(&mut self, edges: Vec<EdgeId>, name: &Name, path: &Name) -> Result<Vec<Loose>> {
        let mut all = vec![];
        for edge in edges {
            all.extend(self.follow(edge, name, path)?);
        }
        Ok(all)
    }

    fn follow(&mut self, id: EdgeId, name: &Name, path: &Name) -> Result<Vec<Loose>> {
        let link = self.state.link(id);
        let far = if self.reads { link.dst } else { link.src };
        let onward = if self.reads { self.state.edges_after(id) } else { self.state.edges_before(id) };
        let onward: Vec<_> = onward.iter().map(|link| link.id).collect();
        let view = self.state[far].data().filter(|data| self.members.structure(data).is_some_and(Container::is_view));
        let view = view.filter(|_| self.state.view_binding(far).is_some_and(|binding| binding.edge == id)).cloned();
        let mut edge = self.state.remove_edge(id).unwrap_or_default();
        let connector = self.far_connector(&mut edge).clone().unwrap_or_default();
        let Some(memlet) = &mut edge.memlet else { return Ok(vec![Loose { member: None, far, edge }]) };
        let named = memlet.data.strip_prefix(&**name).filter(|_| memlet.names(name));
        let reached = Name::from(format!("{path}{}", named.unwrap_or_default()));
        if !onward.is_empty() {
            let inner = self.follow_all(onward, name, path)?;
            return self.through_scope(far, &connector, inner);
        }
        if let Some(view) = view {
            return self.beyond(far, &view, &reached);
        }
        if matches!(self.state[far].kind, NodeKind::Nested(_)) && self.members.structure(&reached).is_some() {
            return self.at_nested(far, &connector, &reached);
        }
        self.members.member(&reached)?;
        memlet.data = reached.clone();
        Ok(vec![Loose { member: Some(reached), far, edge }])
    }

    fn far_connector<'e>(&self, edge: &'e mut Edge) -> &'e mut Option<Name> {
        if self.reads { &mut edge.dst_connector } else { &mut edge.src_connector }
    }

    /// An edge that carries all of a member to or from a connector.
    fn whole(&mut self, member: Name, far: NodeId, connector: Name) -> Result<Loose> {
        let memlet = Memlet { dynamic: true, ..Memlet::new(member.clone(), self.members.member(&member)?.whole()) };
        let mut edge = Edge::new(None, None, memlet);
        *self.far_connector(&mut edge) = Some(connector.clone());
        let node = &mut self.state[far];
        if self.reads { &mut node.inputs } else { &mut node.outputs }.insert(connector, None);
        Ok(Loose { member: Some(member), far, edge })
    }

    /// Gives each member its own pair of connectors on an entry or an exit.
    fn through_scope(&mut self, scope: NodeId, connector: &str, inner: Vec<Loose>) -> Result<Vec<Loose>> {
        let old = connector.split_once('_').map_or(connector, |(_, name)| name);
        self.state[scope].inputs.shift_remove(&*format!("IN_{old}"));
        self.state[scope].outputs.shift_remove(&*format!("OUT_{old}"));
        let (inside, outside) = if self.reads { ("OUT", "IN") } else { ("IN", "OUT") };
        let (mut numbers, mut outer) = (BTreeMap::new(), vec![]);
        for Loose { member, far, mut edge } in inner {
            let (count, mut near) = (numbers.len(), None);
            if let Some(member) = member {
                let number = *numbers.entry(member.clone()).or_insert(count);
                if number == count {
                    outer.push(self.whole(member, scope, format!("{outside}_{old}_member{number}").into())?);
                }
                near = Some(Name::from(format!("{inside}_{old}_member{number}")));
            }
            let node = &mut self.state[scope];
            if self.reads { &mut node.outputs } else { &mut node.inputs }.extend(near.clone().map(|near| (near, None)));
            if self.reads {
                edge.src_connector = near;
                self.state.add_edge(scope, far, edge);
            } else {
                edge.dst_connector = near;
                self.state.add_edge(far, scope, edge);
            }
        }
        Ok(outer)
    }

    /// Connects the members that a nested graph, already flattened, has in the place of a connector.
    fn at_nested(&mut self, id: NodeId, connector: &Name, path: &Name) -> Result<Vec<Loose>> {
        let node = &mut self.state[id];
        if self.reads { &mut node.inputs } else { &mut node.outputs }.shift_remove(connector);
        let NodeKind::Nested(nested) = &node.kind else { return Ok(vec![]) };
        let is_also_read = !self.reads
            && node.inputs.keys().any(|input| input == connector || input.starts_with(&format!("{connector}.")));
        let written = is_also_read.then(|| nested.sdfg.written_containers());
        let inner =
            nested.sdfg.containers.keys().filter(|name| written.as_ref().is_none_or(|written| written.contains(*name)));
        let members = inner.filter_map(|name| {
            let rest = name.strip_prefix(&**connector).filter(|rest| rest.starts_with('.'))?;
            Some((Name::from(format!("{path}{rest}")), name.clone()))
        });
        members.collect::<Vec<_>>().into_iter().map(|(member, connector)| self.whole(member, id, connector)).collect()
    }
}
