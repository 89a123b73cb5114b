//! Settles the types that DaCe's front end leaves open in tasklets.

use crate::expr::{Code, Combiner};
use crate::graph::{NodeId, NodeKind, State};
use crate::{DataType, Expr, Name, Sdfg, parse};
use indexmap::{IndexMap, IndexSet};

/// The type of each connector of a node that has one.
pub(super) fn connector_types(state: &State, id: NodeId, sdfg: &Sdfg) -> Vec<(Name, DataType)> {
    let node = &state[id];
    let inputs = state.incoming(id).into_iter().map(|link| (link.edge, &link.edge.dst_connector, &node.inputs));
    let outputs = state.outgoing(id).into_iter().map(|link| (link.edge, &link.edge.src_connector, &node.outputs));
    let typed = outputs.chain(inputs).filter_map(|(edge, connector, declared)| {
        let carried = || Some(&sdfg.container(&edge.memlet.as_ref()?.data)?.dtype);
        let connector = connector.as_ref()?;
        Some((connector.clone(), declared.get(connector)?.as_ref().or_else(carried)?.clone()))
    });
    typed.collect()
}

/// `arange` and `linspace` convert with C++'s `decltype(connector)(value)`, which is no Python.
pub(super) fn resolve_decltype(state: &mut State, sdfg: &Sdfg) {
    for id in state.node_ids() {
        let NodeKind::Tasklet(tasklet) = &state[id].kind else { continue };
        let Code::Unsupported { language, text, .. } = &tasklet.code else { continue };
        if language != "Python" {
            continue;
        }
        let resolve = |text: String, (connector, dtype): (Name, DataType)| match dtype.scalar() {
            Some(scalar) => text.replace(&format!("decltype({connector})"), &scalar.to_string()),
            None => text,
        };
        let resolved = connector_types(state, id, sdfg).into_iter().fold(text.clone(), resolve);
        let code = parse::statements_in(&resolved, sdfg.generation, state[id].inputs.keys().cloned().collect());
        if let (Ok(code), NodeKind::Tasklet(tasklet)) = (code, &mut state[id].kind) {
            tasklet.code = Code::Python(code);
        }
    }
}

/// For each name of a struct, the types that go by it.
type Namesakes = IndexMap<Name, Vec<DataType>>;

/// Each `argmax` calls its struct `_val_and_idx`, whatever its fields are. Afterwards a name means one type.
pub(super) fn separate_structs(sdfg: &mut Sdfg) {
    let mut namesakes = Namesakes::new();
    collect_structs(sdfg, &mut namesakes);
    if namesakes.values().any(|types| types.len() > 1) {
        rename_structs(sdfg, &namesakes);
    }
}

fn collect_structs(sdfg: &Sdfg, namesakes: &mut Namesakes) {
    for dtype in sdfg.containers.values().map(|container| &container.dtype) {
        if let DataType::Struct { name, .. } = dtype
            && let types = namesakes.entry(name.clone()).or_default()
            && !types.contains(dtype)
        {
            types.push(dtype.clone());
        }
    }
    sdfg.nested().for_each(|nested| collect_structs(&nested.sdfg, namesakes));
}

fn rename_structs(sdfg: &mut Sdfg, namesakes: &Namesakes) {
    let renaming = |dtype: &DataType| {
        let DataType::Struct { name, .. } = dtype else { return None };
        let number = namesakes.get(name)?.iter().position(|known| known == dtype).filter(|number| *number > 0)?;
        Some((name.clone(), Name::from(format!("{name}_kind{number}"))))
    };
    let rename_type = |dtype: &mut DataType| {
        if let (Some((_, new)), DataType::Struct { name, .. }) = (renaming(dtype), dtype) {
            *name = new;
        }
    };
    let rename_literals = |expr: &mut Expr, (old, new): &(Name, Name)| {
        expr.rewrite(&mut |part| match part {
            Expr::Struct(name, _) if name == old => name.clone_from(new),
            _ => {}
        });
    };
    let mut body = std::mem::take(&mut sdfg.body);
    for state in body.states_mut() {
        for id in state.node_ids() {
            let renamings: IndexSet<_> =
                connector_types(state, id, sdfg).iter().filter_map(|(_, dtype)| renaming(dtype)).collect();
            let node = &mut state[id];
            node.exprs_mut()
                .into_iter()
                .for_each(|expr| renamings.iter().for_each(|names| rename_literals(expr, names)));
            node.inputs.values_mut().chain(node.outputs.values_mut()).flatten().for_each(rename_type);
        }
        for memlet in state.edges_mut().flat_map(|edge| &mut edge.memlet) {
            let names = sdfg.container(&memlet.data).and_then(|container| renaming(&container.dtype));
            if let (Some(Combiner::Custom { value, .. }), Some(names)) = (&mut memlet.wcr, names) {
                rename_literals(value, &names);
            }
        }
    }
    sdfg.body = body;
    sdfg.containers.values_mut().for_each(|container| rename_type(&mut container.dtype));
    sdfg.nested_mut().for_each(|nested| rename_structs(&mut nested.sdfg, namesakes));
}
