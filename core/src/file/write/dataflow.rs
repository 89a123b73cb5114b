//! The nodes and edges of a state.

use super::{Attributes, Python, Writer, code_block, data, strings, table};
use crate::expr::Code;
use crate::graph::{Connectors, Edge, Map, Node, NodeId, NodeKind, State, Tasklet};
use crate::{Scalar, Sdfg, Subset};
use serde_json::{Value, json};
use std::collections::HashMap;

impl Writer<'_> {
    /// Adds the nodes and edges of a state to its element.
    pub(super) fn state(&mut self, state: &State, sdfg: &Sdfg, element: &mut Value) {
        let positions: HashMap<_, usize> = state.node_ids().into_iter().zip(0..).collect();
        let position = |id: Option<NodeId>| Value::from(id.and_then(|id| Some(positions.get(&id)?.to_string())));
        let closed = |id: NodeId| if let NodeKind::Exit(entry) = state[id].kind { Some(entry) } else { None };
        let exits: HashMap<_, _> = state.nodes().filter_map(|(id, _)| Some((closed(id)?, id))).collect();
        let scopes = state.scopes().unwrap_or_default();
        let (mut nodes, mut members) = (vec![], serde_json::Map::from_iter([("-1".into(), json!([]))]));
        for (id, node) in state.nodes() {
            let mut written = self.node(state, id, sdfg);
            let around = closed(id).or(scopes.parent(id));
            (written["label"], written["id"]) = (state.label(id).into(), positions[&id].into());
            written["scope_entry"] = position(around);
            written["scope_exit"] =
                position(if node.is_entry() { Some(id) } else { around }.and_then(|id| exits.get(&id).copied()));
            let scope = members.entry(position(around).as_str().unwrap_or("-1")).or_insert(json!([]));
            scope.as_array_mut().into_iter().for_each(|scope| scope.push(positions[&id].into()));
            nodes.push(written);
        }
        let edges = state.links().into_iter().map(|link| {
            let mut edge = json!({
                "type": "MultiConnectorEdge",
                "attributes": {},
                "src": position(Some(link.src)),
                "dst": position(Some(link.dst)),
                "src_connector": link.edge.src_connector.as_deref(),
                "dst_connector": link.edge.dst_connector.as_deref(),
            });
            edge["attributes"]["data"] = self.memlet(link.edge);
            edge
        });
        (element["scope_dict"], element["nodes"], element["edges"]) = (members.into(), nodes.into(), edges.collect());
    }

    fn node(&mut self, state: &State, id: NodeId, sdfg: &Sdfg) -> Value {
        let node = &state[id];
        let labelled = Attributes::default().with("label", node.label());
        let (kind, attributes) = match &node.kind {
            NodeKind::Access(access) => {
                ("AccessNode", Attributes::default().with("data", &*access.data).flag("setzero", access.setzero))
            }
            NodeKind::Tasklet(tasklet) => ("Tasklet", self.tasklet(labelled, tasklet, state, id, sdfg)),
            NodeKind::MapEntry(map) => ("MapEntry", self.map(labelled, map)),
            NodeKind::ConsumeEntry(consume) => (
                "ConsumeEntry",
                labelled
                    .with("pe_index", &*consume.worker)
                    .with("num_pes", self.symbolic(&consume.workers))
                    .optional("condition", consume.condition.as_ref().map(|condition| self.condition(condition)))
                    .with("chunksize", consume.chunk_size)
                    .variant("schedule", &consume.schedule),
            ),
            NodeKind::Exit(entry) => {
                let is_consume = state.contains(*entry) && matches!(state[*entry].kind, NodeKind::ConsumeEntry(_));
                (if is_consume { "ConsumeExit" } else { "MapExit" }, Attributes::default())
            }
            NodeKind::Nested(nested) => (
                "NestedSDFG",
                labelled
                    .with("symbol_mapping", table(&nested.symbol_mapping, |value| self.symbolic(value)))
                    .flag("no_inline", nested.no_inline)
                    .with("sdfg", self.sdfg(&nested.sdfg)),
            ),
            NodeKind::Library(library) => return self.library(library, node),
        };
        self.with_connectors(kind, attributes, node)
    }

    pub(super) fn with_connectors(&self, kind: &str, attributes: Attributes, node: &Node) -> Value {
        let connectors = |all: &Connectors| table(all, |dtype| dtype.as_ref().map(data::dtype).into());
        let attributes = attributes
            .optional("in_connectors", (!node.inputs.is_empty()).then(|| connectors(&node.inputs)))
            .optional("out_connectors", (!node.outputs.is_empty()).then(|| connectors(&node.outputs)))
            .with("guid", &*node.guid);
        self.element(kind, attributes, &node.extra)
    }

    fn tasklet(&self, attributes: Attributes, tasklet: &Tasklet, state: &State, id: NodeId, sdfg: &Sdfg) -> Attributes {
        let code = match &tasklet.code {
            Code::Python(body) => {
                let mut floats: std::collections::HashSet<_> =
                    state[id].free_names().into_iter().filter(|name| self.python.floats.contains(name)).collect();
                for link in state.incoming(id) {
                    let source = link.edge.memlet.as_ref().and_then(|memlet| sdfg.container(&memlet.data));
                    let is_float = source.and_then(|source| source.dtype.scalar()).is_some_and(Scalar::is_float);
                    floats.extend(link.edge.dst_connector.clone().filter(|_| is_float));
                }
                code_block("Python", &Python { generation: self.generation, in_tasklet: true, floats }.statements(body))
            }
            Code::Cpp(text) => code_block("CPP", text),
            Code::Unsupported { language, text, .. } => code_block(language, text),
        };
        let cpp = |text: &str| (!text.is_empty()).then(|| code_block("CPP", text));
        attributes
            .with("code", code)
            .flag("side_effects", tasklet.side_effects)
            .optional("code_global", cpp(&tasklet.code_global))
            .optional("code_init", cpp(&tasklet.code_init))
            .optional("code_exit", cpp(&tasklet.code_exit))
            .optional("state_fields", (!tasklet.state_fields.is_empty()).then(|| tasklet.state_fields.clone()))
    }

    fn map(&self, attributes: Attributes, map: &Map) -> Attributes {
        attributes
            .with("params", strings(map.params.iter().map(|(name, _)| name)))
            .with("range", self.subset(&Subset(map.params.iter().map(|(_, range)| range.clone()).collect())))
            .variant("schedule", &map.schedule)
            .optional("gpu_block_size", map.block_size.map(Vec::from))
            .flag("host_map", map.host_map)
    }

    fn memlet(&self, edge: &Edge) -> Value {
        let attributes = edge.memlet.as_ref().map_or_else(Attributes::default, |memlet| {
            let volume = memlet.volume.clone().unwrap_or_else(|| memlet.subset.volume());
            Attributes::default()
                .with("data", &*memlet.data)
                .with("subset", self.subset(&memlet.subset))
                .optional("other_subset", memlet.other_subset.as_ref().map(|subset| self.subset(subset)))
                .with("is_data_src", memlet.data_is_source)
                .with("volume", self.symbolic(&volume))
                .flag("dynamic", memlet.dynamic)
                .optional("wcr", memlet.wcr.as_ref().map(|wcr| self.python.combiner(wcr)))
                .flag("wcr_nonatomic", memlet.wcr_nonatomic)
                .flag("allow_oob", memlet.allow_oob)
        });
        self.element("Memlet", attributes.with("guid", ""), &edge.extra)
    }
}
