//! What a graph takes and holds, in brief.

use crate::Graph;
use offlow_core::graph::{BlockKind, Generation, NodeKind};
use offlow_core::signature::ParameterKind;
use offlow_core::{DataType, Sdfg};
use serde::Serialize;
use std::collections::BTreeMap;

#[derive(Clone, Debug, Serialize)]
pub struct Summary {
    pub name: String,
    /// The DaCe generation that wrote the graph: 1 or 2.
    pub dace: u8,
    pub arguments: Vec<ParameterSummary>,
    /// Those that the caller gives, or that are solved from shapes.
    pub symbols: Vec<ParameterSummary>,
    /// How many there are of each kind of element, nested graphs included.
    pub counts: BTreeMap<&'static str, usize>,
}

#[derive(Clone, Debug, Serialize)]
pub struct ParameterSummary {
    pub name: String,
    pub dtype: String,
    /// `None` for what is passed by value.
    pub shape: Option<Vec<String>>,
    pub written: bool,
    pub on_device: bool,
}

impl Graph {
    pub fn summary(&self) -> Summary {
        let sdfg = self.sdfg();
        let (mut arguments, mut symbols, mut counts) = (vec![], vec![], BTreeMap::new());
        for parameter in self.sdfg().signature().parameters {
            let by_value = |dtype: &DataType| ParameterSummary {
                name: parameter.name.to_string(),
                dtype: dtype.to_string(),
                shape: None,
                written: false,
                on_device: false,
            };
            match &parameter.kind {
                ParameterKind::Array { container, written } => arguments.push(ParameterSummary {
                    shape: Some(container.shape.iter().map(ToString::to_string).collect()),
                    written: *written,
                    on_device: container.storage.is_device(),
                    ..by_value(&container.dtype)
                }),
                ParameterKind::Scalar(dtype) => arguments.push(by_value(dtype)),
                ParameterKind::Symbol(dtype) => symbols.push(by_value(dtype)),
            }
        }
        count(sdfg, &mut counts);
        let dace = if sdfg.generation == Generation::Dace1 { 1 } else { 2 };
        Summary { name: sdfg.name.to_string(), dace, arguments, symbols, counts }
    }
}

fn count(sdfg: &Sdfg, counts: &mut BTreeMap<&'static str, usize>) {
    let (blocks, nodes) = (sdfg.body.all_blocks(), || sdfg.body.states().flat_map(|state| state.nodes()));
    let blocks = |is: fn(&BlockKind) -> bool| blocks.iter().filter(|block| is(&block.kind)).count();
    let nodes = |is: fn(&NodeKind) -> bool| nodes().filter(|(_, node)| is(&node.kind)).count();
    let found = [
        ("states", blocks(|kind| matches!(kind, BlockKind::State(_)))),
        ("loops", blocks(|kind| matches!(kind, BlockKind::Loop(_)))),
        ("branches", blocks(|kind| matches!(kind, BlockKind::Branch(_)))),
        ("maps", nodes(|kind| matches!(kind, NodeKind::MapEntry(_)))),
        ("maps_on_device", nodes(|kind| matches!(kind, NodeKind::MapEntry(map) if map.schedule.is_device()))),
        ("tasklets", nodes(|kind| matches!(kind, NodeKind::Tasklet(_)))),
        ("library_nodes", nodes(|kind| matches!(kind, NodeKind::Library(_)))),
        ("nested_graphs", nodes(|kind| matches!(kind, NodeKind::Nested(_)))),
        ("transients", sdfg.containers.values().filter(|container| container.transient).count()),
    ];
    found.into_iter().for_each(|(kind, number)| *counts.entry(kind).or_default() += number);
    for (_, node) in sdfg.body.states().flat_map(|state| state.nodes()) {
        if let NodeKind::Nested(nested) = &node.kind {
            count(&nested.sdfg, counts);
        }
    }
}
