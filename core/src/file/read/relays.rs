//! DaCe lets an edge carry a value straight from one tasklet to another. Here it goes through a scalar.

use crate::expr::{Code, Statement};
use crate::graph::{Edge, Link, Memlet, Node, NodeId, NodeKind, State};
use crate::{Container, DataType, Expr, Name, Sdfg, Subset};

pub(super) fn store_between_tasklets(state: &mut State, sdfg: &mut Sdfg) {
    let is_tasklet = |id: NodeId| matches!(state[id].kind, NodeKind::Tasklet(_));
    let is_direct = |link: &Link<'_, Node, Edge>| is_tasklet(link.src) && is_tasklet(link.dst);
    let mut direct: Vec<_> = state.links().into_iter().filter(is_direct).map(|link| link.id).collect();
    // The type of one value may follow from that of an earlier one.
    loop {
        let typed =
            direct.iter().enumerate().find_map(|(at, &edge)| Some((at, carried(state, state.link(edge), sdfg)?)));
        let Some((at, (output, input, dtype))) = typed else { return };
        let Link { id, src, dst, .. } = state.link(direct.remove(at));
        let name = sdfg.fresh_name(&format!("{output}_to_{input}"));
        sdfg.containers.insert(name.clone(), Container::scalar(dtype).transient());
        let memlet = Memlet::new(name.clone(), Subset::point([Expr::Int(0)]));
        let between = state.add_node(Node::access(name));
        state.remove_edge(id);
        state.add_edge(src, between, Edge::new(Some(&output), None, memlet.clone()));
        state.add_edge(between, dst, Edge::new(None, Some(&input), memlet));
    }
}

/// The connectors at both ends, and the type of what passes between them.
fn carried(state: &State, link: Link<'_, Node, Edge>, sdfg: &Sdfg) -> Option<(Name, Name, DataType)> {
    let (output, input) = link.edge.src_connector.clone().zip(link.edge.dst_connector.clone())?;
    let declared = [state[link.src].outputs.get(&output), state[link.dst].inputs.get(&input)];
    let named = link.edge.memlet.as_ref().and_then(|memlet| sdfg.container(&memlet.data));
    let given = declared.into_iter().flatten().flatten().next().or(named.map(|container| &container.dtype));
    let dtype = given.cloned().or_else(|| assigned_type(state, link.src, &output, sdfg))?;
    Some((output, input, dtype))
}

/// The type of the first value that a Python tasklet gives an output. It is a vector if an input is.
fn assigned_type(state: &State, id: NodeId, output: &Name, sdfg: &Sdfg) -> Option<DataType> {
    let NodeKind::Tasklet(tasklet) = &state[id].kind else { return None };
    let Code::Python(statements) = &tasklet.code else { return None };
    let (mut types, mut lanes) = (sdfg.symbols.clone(), None);
    for name in state[id].free_names() {
        types.entry(name).or_insert(crate::Scalar::I64.into());
    }
    for (name, dtype) in super::types::connector_types(state, id, sdfg) {
        let element = match dtype {
            DataType::Vector(element, count) => {
                lanes = Some(count);
                element.into()
            }
            DataType::Pointer(target) => *target,
            other => other,
        };
        types.insert(name, element);
    }
    let mut pending: Vec<_> = statements.iter().rev().collect();
    while let Some(statement) = pending.pop() {
        match statement {
            Statement::Assign { target: Expr::Name(name), declared, value } if !types.contains_key(name) => {
                let dtype = declared.clone().or_else(|| sdfg.type_of(value, &types).map(DataType::from));
                types.extend(dtype.map(|dtype| (name.clone(), dtype)));
            }
            Statement::If { then, otherwise, .. } => pending.extend(then.iter().chain(otherwise).rev()),
            Statement::While { body, .. } | Statement::For { body, .. } => pending.extend(body.iter().rev()),
            _ => {}
        }
    }
    let element = types.get(output)?.scalar()?;
    Some(lanes.map_or(element.into(), |lanes| DataType::Vector(element, lanes)))
}
