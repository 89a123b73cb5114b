//! Members that hold sizes. Layouts depend on them, so they become symbols, under their dotted names.

use super::members::is_structure;
use offlow_core::expr::{Code, Statement, cpp_text};
use offlow_core::graph::{Block, BlockKind, Edge, Jump, Memlet, Node, NodeKind, State, Tasklet};
use offlow_core::{Container, ContainerKind, DataType, Diagnostic, Expr, Name, Result, Scalar, Sdfg, parse};
use std::collections::{BTreeMap, BTreeSet};

/// For each symbol that init code sets, the member that it is set from, and that member's type.
pub(super) type Bindings = BTreeMap<Name, (Name, DataType)>;

/// Takes each `n = s->size;` out of the init code, and each `int n;` that goes with it out of the global code.
pub(super) fn take_bindings(sdfg: &mut Sdfg) -> Result<Bindings> {
    let mut bindings = Bindings::new();
    let mut snippets = std::mem::take(&mut sdfg.snippets);
    let binding = |statement: &str| {
        let (symbol, value) = statement.split_once('=')?;
        let (symbol, member) = (parse::expression(symbol).ok()?, parse::expression(value).ok()?.to_string());
        sdfg.containers.get(member.split_once('.')?.0).filter(|owner| is_structure(owner))?;
        let symbol = symbol.as_name()?.clone();
        let dtype = match sdfg.container(&member) {
            Some(data) => Some(&data.dtype).filter(|_| data.kind == ContainerKind::Scalar)?.clone(),
            // Front ends prune from a structure's description the members that only init code reads.
            None => sdfg.symbols.get(&symbol).cloned().unwrap_or(Scalar::I32.into()),
        };
        member
            .chars()
            .all(|c| c.is_alphanumeric() || matches!(c, '_' | '.'))
            .then(|| (symbol, (Name::from(member), dtype)))
    };
    for text in snippets.init.values_mut() {
        retain_statements(text, |statement| binding(statement).map(|found| bindings.extend([found])).is_none());
    }
    for text in snippets.global.values_mut() {
        retain_statements(text, |statement| match statement.split_whitespace().collect::<Vec<_>>()[..] {
            [_type, name] => !bindings.contains_key(name),
            _ => true,
        });
    }
    [&mut snippets.init, &mut snippets.global]
        .into_iter()
        .for_each(|table| table.retain(|_, text| !text.trim().is_empty()));
    let is_gone = |name: &&str| bindings.contains_key(*name) || sdfg.containers.get(*name).is_some_and(is_structure);
    let remaining = snippets.init.values().chain(snippets.exit.values());
    let needed = remaining.flat_map(|text| cpp_text::identifiers(text)).find(is_gone).map(Name::from);
    sdfg.snippets = snippets;
    match needed {
        None => Ok(bindings),
        Some(name) => Err(Diagnostic::unsupported(format!("the graph's init or exit code uses `{name}` in C++"))
            .help("only statements that set a symbol from a member, such as `n = s->n;`, may touch a structure")),
    }
}

fn retain_statements(text: &mut String, mut keep: impl FnMut(&str) -> bool) {
    *text = text.split_inclusive(';').filter(|part| part.strip_suffix(';').is_none_or(&mut keep)).collect();
}

/// Replaces the bound symbols by their members. One whose member is written stays an argument of its own.
pub(super) fn bind(sdfg: &mut Sdfg, bindings: &Bindings, members: &BTreeSet<Name>, written: &BTreeSet<Name>) {
    let assigned = sdfg.assigned_symbols();
    let bound = |name: &Name| bindings.get(name).filter(|(member, _)| !written.contains(member));
    let mut sizes: BTreeMap<Name, DataType> = BTreeMap::new();
    let in_layouts = sdfg.containers.values().flat_map(Container::exprs).flat_map(Expr::names);
    let in_layouts = in_layouts.filter(|name| members.contains(*name) && !written.contains(*name));
    sizes.extend(in_layouts.map(|name| (name.clone(), sdfg.containers[name].dtype.clone())));
    sizes.extend(sdfg.free_symbols().iter().filter_map(bound).cloned());
    sdfg.substitute(&|name| {
        bound(name).filter(|_| !assigned.contains(name)).map(|(member, _)| Expr::Name(member.clone()))
    });
    sdfg.symbols.retain(|name, _| bound(name).is_none() || assigned.contains(name));
    let first_values = assigned.iter().filter_map(|name| Some((name.clone(), bound(name)?.clone())));
    let mut assignments = vec![];
    for (name, (member, dtype)) in first_values {
        assignments.push((name, Expr::Name(member.clone())));
        sizes.insert(member, dtype);
    }
    sdfg.edit_exprs(&mut |expr| {
        expr.rewrite(&mut |part| match part {
            Expr::Index(base, _) if base.as_name().is_some_and(|name| sizes.contains_key(name)) => {
                *part = (**base).clone()
            }
            _ => {}
        });
    });
    let copies = copy_into_scalars(sdfg, &sizes);
    sdfg.containers.retain(|name, _| !sizes.contains_key(name));
    sdfg.symbols.extend(sizes);
    if copies.node_count() > 0 || !assignments.is_empty() {
        let first = sdfg.body.blocks.add_node(Block::new("read_sizes", BlockKind::State(copies)));
        if let Some(second) = sdfg.body.start.replace(first) {
            sdfg.body.blocks.add_edge(first, second, Jump { assignments, ..Jump::default() });
        }
    }
}

/// Gives dataflow that reads a size a transient with its value. Returns the state that fills those transients.
fn copy_into_scalars(sdfg: &mut Sdfg, sizes: &BTreeMap<Name, DataType>) -> State {
    let accessed = sdfg.body.states().flat_map(State::nodes).filter_map(|(_, node)| node.data());
    let accessed: BTreeSet<Name> = accessed.filter(|name| sizes.contains_key(*name)).cloned().collect();
    let (mut fill, mut scalars) = (State::default(), BTreeMap::new());
    for size in accessed {
        let (name, scalar) =
            (sdfg.fresh_name(&size.replace('.', "_")), Container::scalar(sizes[&size].clone()).transient());
        let code = Code::Python(vec![Statement::assign("__size", Expr::Name(size.clone()))]);
        let mut tasklet = Node::new(NodeKind::Tasklet(Tasklet::new(format!("read_{name}"), code)));
        tasklet.outputs.insert("__size".into(), None);
        let (tasklet, access) = (fill.add_node(tasklet), fill.add_node(Node::access(name.clone())));
        fill.add_edge(tasklet, access, Edge::new(Some("__size"), None, Memlet::new(name.clone(), scalar.whole())));
        sdfg.containers.insert(name.clone(), scalar);
        scalars.insert(size, name);
    }
    let rename = |data: &mut Name| scalars.get(data).into_iter().for_each(|scalar| data.clone_from(scalar));
    for state in sdfg.body.states_mut() {
        state.edges_mut().flat_map(|edge| &mut edge.memlet).for_each(|memlet| rename(&mut memlet.data));
        for node in state.nodes_mut() {
            if let NodeKind::Access(access) = &mut node.kind {
                rename(&mut access.data);
            }
        }
    }
    fill
}
