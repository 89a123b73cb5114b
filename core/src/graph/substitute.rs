//! Replacing names throughout a part of a graph.
//!
//! `substitute` puts expressions in the place of names that are read. `rename` changes a container or a symbol
//! everywhere, so in access nodes, memlets and the targets of assignments too. Both replace all names at once, leave
//! alone what a map or a tasklet defines, and rename such a definition where it would capture a name that they bring.

use super::{Block, BlockKind, Jump, Node, NodeId, NodeKind, Region, Sdfg, State};
use crate::expr::{Code, Statement, cpp_text};
use crate::{Expr, Name};
use indexmap::IndexMap;
use std::collections::BTreeSet;

type Values<'a> = &'a dyn Fn(&Name) -> Option<Expr>;
type Names<'a> = &'a dyn Fn(&Name) -> Option<Name>;

impl Node {
    /// Replaces the names that this node takes from around it. It does not guard against capture.
    pub fn substitute(&mut self, value_of: Values<'_>) {
        let bound: Vec<Name> = self.bound_names().into_iter().cloned().collect();
        self.replace(&|name| if bound.contains(name) { None } else { value_of(name) });
    }

    fn replace(&mut self, value_of: Values<'_>) {
        self.exprs_mut().into_iter().for_each(|expr| expr.substitute(&value_of));
        if let NodeKind::Tasklet(tasklet) = &mut self.kind
            && let Code::Cpp(text) = &mut tasklet.code
        {
            *text = cpp_text::substituted(text, &|name| value_of(&name.into()));
        }
    }
}

impl State {
    pub fn substitute(&mut self, value_of: Values<'_>) {
        let free = self.free_names();
        let brought: BTreeSet<Name> = free
            .iter()
            .filter_map(|name| value_of(name).filter(|value| value.as_name() != Some(name)))
            .flat_map(|value| value.names().into_iter().cloned().collect::<Vec<_>>())
            .collect();
        self.avoid(&brought, &free);
        let bound = self.bindings();
        for id in self.node_ids() {
            self[id].substitute(&|name| value_of(name).filter(|_| !bound.around(id, name)));
        }
        for (edge, source) in self.links().iter().map(|link| (link.id, link.src)).collect::<Vec<_>>() {
            for expr in self.edge_mut(edge).memlet.iter_mut().flat_map(|memlet| memlet.exprs_mut()) {
                expr.substitute(&|name| value_of(name).filter(|_| !bound.after(source, name)));
            }
        }
    }

    /// Replaces names in the nodes and memlets between an entry and its exit. It does not guard against capture.
    pub fn substitute_inside(&mut self, entry: NodeId, value_of: Values<'_>) {
        let bound = self.bindings();
        let inner_entries = |id: NodeId| bound.scopes.ancestors(id).take_while(|&around| around != entry);
        let shadowed = |id: NodeId, name: &Name| inner_entries(id).any(|inner| bound.names[&inner].contains(name));
        for id in bound.scopes.inside(entry).into_iter().chain([entry]) {
            if id != entry {
                self[id].substitute(&|name| value_of(name).filter(|_| !shadowed(id, name)));
            }
            let own = bound.names.get(&id).map_or(&[][..], Vec::as_slice);
            let is_free = |name: &Name| id == entry || !(own.contains(name) || shadowed(id, name));
            for edge in self.outgoing(id).iter().map(|link| link.id).collect::<Vec<_>>() {
                for expr in self.edge_mut(edge).memlet.iter_mut().flat_map(|memlet| memlet.exprs_mut()) {
                    expr.substitute(&|name| value_of(name).filter(|_| is_free(name)));
                }
            }
        }
    }

    pub fn rename(&mut self, name_of: Names<'_>) {
        self.substitute(&|name| name_of(name).map(Expr::Name));
        for node in self.nodes_mut() {
            if let NodeKind::Access(access) = &mut node.kind {
                rename_path(&mut access.data, name_of);
            }
        }
        self.edges_mut().flat_map(|edge| &mut edge.memlet).for_each(|memlet| rename_path(&mut memlet.data, name_of));
    }

    /// Renames one of a node's [`Node::bound_names`], wherever it is used.
    pub fn rename_bound(&mut self, id: NodeId, old: &Name, new: &Name) {
        let value_of = |name: &Name| (name == old).then(|| Expr::Name(new.clone()));
        let name_of = |name: &Name| (name == old).then(|| new.clone());
        if self[id].is_entry() {
            self.substitute_inside(id, &value_of);
        }
        let node = &mut self[id];
        node.replace(&value_of);
        rename_keys(&mut node.inputs, &name_of);
        rename_keys(&mut node.outputs, &name_of);
        match &mut node.kind {
            NodeKind::MapEntry(map) => map.params.iter_mut().for_each(|(name, _)| rename_path(name, &name_of)),
            NodeKind::ConsumeEntry(consume) => rename_path(&mut consume.worker, &name_of),
            NodeKind::Tasklet(super::Tasklet { code: Code::Python(body), .. }) => rename_locals(body, &name_of),
            _ => {}
        }
        for edge in self.incoming(id).iter().map(|link| link.id).collect::<Vec<_>>() {
            self.edge_mut(edge).dst_connector.iter_mut().for_each(|name| rename_path(name, &name_of));
        }
        for edge in self.outgoing(id).iter().map(|link| link.id).collect::<Vec<_>>() {
            self.edge_mut(edge).src_connector.iter_mut().for_each(|name| rename_path(name, &name_of));
        }
    }

    /// Renames whatever maps and tasklets define under one of the `brought` names.
    fn avoid(&mut self, brought: &BTreeSet<Name>, free: &BTreeSet<Name>) {
        if brought.is_empty() {
            return;
        }
        let definitions =
            self.nodes().flat_map(|(id, node)| node.bound_names().into_iter().map(move |name| (id, name)));
        let definitions: Vec<(NodeId, Name)> = definitions.map(|(id, name)| (id, name.clone())).collect();
        let mut taken: BTreeSet<Name> = definitions.iter().map(|(_, name)| name.clone()).collect();
        for (id, old) in definitions.iter().filter(|(_, name)| brought.contains(name)) {
            let mut new = Name::from(format!("_{old}"));
            while free.contains(&new) || brought.contains(&new) || !taken.insert(new.clone()) {
                new = format!("{new}_").into();
            }
            self.rename_bound(*id, old, &new);
        }
    }
}

impl Block {
    pub fn substitute(&mut self, value_of: Values<'_>) {
        match &mut self.kind {
            BlockKind::State(state) => state.substitute(value_of),
            other => other.exprs_mut().into_iter().for_each(|expr| expr.substitute(&value_of)),
        }
        self.regions_mut().into_iter().for_each(|region| region.substitute(value_of));
    }

    pub fn rename(&mut self, name_of: Names<'_>) {
        self.kind.exprs_mut().into_iter().for_each(|expr| expr.substitute(&|name| name_of(name).map(Expr::Name)));
        match &mut self.kind {
            BlockKind::State(state) => state.rename(name_of),
            BlockKind::Loop(repeated) => {
                let targets = repeated.init.iter_mut().chain(&mut repeated.update).map(|(name, _)| name);
                targets.chain(&mut repeated.variable).for_each(|name| rename_path(name, name_of));
            }
            _ => {}
        }
        self.regions_mut().into_iter().for_each(|region| region.rename(name_of));
    }
}

impl Region {
    pub fn substitute(&mut self, value_of: Values<'_>) {
        self.blocks.nodes_mut().for_each(|block| block.substitute(value_of));
        self.blocks.edges_mut().flat_map(Jump::exprs_mut).for_each(|expr| expr.substitute(&value_of));
    }

    pub fn rename(&mut self, name_of: Names<'_>) {
        self.blocks.nodes_mut().for_each(|block| block.rename(name_of));
        for jump in self.blocks.edges_mut() {
            jump.exprs_mut().into_iter().for_each(|expr| expr.substitute(&|name| name_of(name).map(Expr::Name)));
            jump.assignments.iter_mut().for_each(|(name, _)| rename_path(name, name_of));
        }
    }
}

impl Sdfg {
    /// Replaces symbols in the body and in layouts. Their declarations stay.
    pub fn substitute(&mut self, value_of: Values<'_>) {
        self.body.substitute(value_of);
        for container in self.containers.values_mut() {
            container.edit_exprs(&mut |expr| expr.substitute(&value_of));
        }
    }

    /// Renames containers, symbols and constants, with their declarations.
    pub fn rename(&mut self, name_of: Names<'_>) {
        let constants: Vec<Name> = self.constants.keys().filter(|name| name_of(name).is_some()).cloned().collect();
        self.rename_inherited(&constants, name_of);
        self.body.rename(name_of);
        for container in self.containers.values_mut() {
            container.edit_exprs(&mut |expr| expr.substitute(&|name| name_of(name).map(Expr::Name)));
        }
        rename_keys(&mut self.containers, name_of);
        rename_keys(&mut self.symbols, name_of);
        rename_keys(&mut self.constants, name_of);
        self.arg_names.iter_mut().for_each(|name| rename_path(name, name_of));
    }

    /// Nested graphs see this graph's constants, unless they have something of the same name.
    fn rename_inherited(&mut self, constants: &[Name], name_of: Names<'_>) {
        if constants.is_empty() {
            return;
        }
        for nested in self.nested_mut() {
            let mut seen = constants.to_vec();
            seen.retain(|name| !nested.symbol_mapping.contains_key(name) && !nested.sdfg.constants.contains_key(name));
            seen.retain(|name| nested.sdfg.containers.get(name).is_none_or(|container| container.transient));
            nested.sdfg.rename_inherited(&seen, name_of);
            nested.sdfg.rename(&|name| name_of(name).filter(|_| seen.contains(name)));
        }
    }
}

/// Renames a name, or the structure at the head of a dotted one.
fn rename_path(path: &mut Name, name_of: Names<'_>) {
    let member = |(head, rest): (&str, &str)| Some(format!("{}.{rest}", name_of(&head.into())?).into());
    if let Some(new) = name_of(path).or_else(|| path.split_once('.').and_then(member)) {
        *path = new;
    }
}

fn rename_keys<T>(entries: &mut IndexMap<Name, T>, name_of: Names<'_>) {
    *entries = entries.drain(..).map(|(name, value)| (name_of(&name).unwrap_or(name), value)).collect();
}

fn rename_locals(statements: &mut [Statement], name_of: Names<'_>) {
    for statement in statements {
        match statement {
            Statement::Declare { name, .. } => rename_path(name, name_of),
            Statement::If { then, otherwise, .. } => {
                [then, otherwise].into_iter().for_each(|body| rename_locals(body, name_of));
            }
            Statement::While { body, .. } => rename_locals(body, name_of),
            Statement::For { variable, body, .. } => {
                rename_path(variable, name_of);
                rename_locals(body, name_of);
            }
            _ => {}
        }
    }
}
