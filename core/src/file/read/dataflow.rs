//! The nodes and edges of a state.

use super::{Element, Json, Object, Reader, code_block, code_text, malformed, positioned, variant};
use crate::expr::{Code, Combiner};
use crate::graph::{Access, Connectors, Consume, Edge, Map, Memlet, Nested, Node, NodeKind, State, Tasklet};
use crate::{DataType, Diagnostic, Expr, Name, Result, Sdfg, Subset, parse};
use std::collections::HashMap;

impl<'a> Reader<'a> {
    pub(super) fn state(&mut self, object: &mut Object<'a>, sdfg: &Sdfg) -> Result<State> {
        let mut elements = object.or_default("nodes", |nodes| nodes.each(Element::new))?;
        let entries = entries_of_exits(&mut elements)?;
        let mut state = State::default();
        // An exit may come before its entry, so every id is given out first.
        let ids: Vec<_> = elements.iter().map(|_| state.add_node(Node::access(""))).collect();
        for (position, element) in elements.into_iter().enumerate() {
            let exit = entries.get(&position).map(|&entry| NodeKind::Exit(ids[entry]));
            state[ids[position]] = self.node(element, exit)?;
        }
        for edge in object.or_default("edges", Json::list)? {
            let Element { mut outer, mut attributes, .. } = Element::new(edge)?;
            let src = outer.need("src", |json| positioned(json, &ids))?;
            let dst = outer.need("dst", |json| positioned(json, &ids))?;
            let edge = attributes.or_default("data", |memlet| self.edge(memlet, sdfg));
            let edge = edge.map_err(|fault| fault.within(state.label(src), &state[src].guid))?;
            let src_connector = outer.read("src_connector", Json::name)?;
            state.add_edge(
                src,
                dst,
                Edge { src_connector, dst_connector: outer.read("dst_connector", Json::name)?, ..edge },
            );
        }
        Ok(state)
    }

    fn node(&mut self, mut element: Element<'a>, exit: Option<NodeKind>) -> Result<Node> {
        let guid = element.attributes.or_default("guid", Json::name)?;
        let shown = element.outer.or_default("label", Json::name)?;
        let label = element.attributes.read("label", Json::name)?.unwrap_or(shown);
        let read = || {
            let inputs = self.connectors(&mut element.attributes, "in_connectors")?;
            let outputs = self.connectors(&mut element.attributes, "out_connectors")?;
            let kind = exit.map_or_else(|| self.node_kind(&mut element, label.clone(), &inputs), Ok)?;
            Ok(Node { kind, guid: guid.clone(), inputs, outputs, extra: element.extra()? })
        };
        read().map_err(|fault: Diagnostic| fault.within(label, &guid))
    }

    fn connectors(&mut self, attributes: &mut Object<'a>, key: &str) -> Result<Connectors> {
        if matches!(attributes.get(key), Some(Json::List(_))) {
            return attributes
                .need(key, |names| names.list()?.into_iter().map(|name| Ok((name.name()?, None))).collect());
        }
        let is_void = |dtype: &DataType| matches!(dtype, DataType::Opaque(spelling) if spelling == "void");
        attributes.table(key, |_, dtype| Ok(Some(self.dtype(dtype)?).filter(|dtype| !is_void(dtype))))
    }

    fn node_kind(&mut self, element: &mut Element<'a>, label: Name, inputs: &Connectors) -> Result<NodeKind> {
        let attributes = &mut element.attributes;
        Ok(match &*element.kind {
            "AccessNode" => {
                attributes.discard(&["access"]);
                let data = attributes.need("data", Json::name)?;
                NodeKind::Access(Access { data, setzero: attributes.or_default("setzero", Json::flag)? })
            }
            "Tasklet" => NodeKind::Tasklet(self.tasklet(attributes, label, inputs)?),
            "MapEntry" => NodeKind::MapEntry(self.map(attributes, label)?),
            "ConsumeEntry" => NodeKind::ConsumeEntry(Box::new(Consume {
                label,
                worker: attributes.need("pe_index", Json::name)?,
                workers: attributes.read("num_pes", |json| self.integer(json))?.unwrap_or(Expr::Int(1)),
                condition: attributes.read("condition", |json| self.python(json))?,
                chunk_size: attributes.read("chunksize", Json::integer)?.unwrap_or(1),
                schedule: attributes.or_default("schedule", variant)?,
            })),
            "MapExit" | "ConsumeExit" => return Err(malformed("this exit does not name its entry (`scope_entry`)")),
            "NestedSDFG" => NodeKind::Nested(self.nested(attributes, label)?),
            _ => NodeKind::Library(self.library(element, label)?),
        })
    }

    fn tasklet(&self, attributes: &mut Object<'a>, label: Name, inputs: &Connectors) -> Result<Tasklet> {
        let (language, text) = attributes.read("code", code_block)?.unwrap_or_else(|| ("Python".into(), "".into()));
        let code = match &*language {
            "CPP" => Ok(Code::Cpp(text.to_string())),
            "Python" => parse::statements_in(&text, self.python_of(), inputs.keys().cloned().collect())
                .map(Code::Python)
                .map_err(|fault| fault.message),
            other => Err(format!("it is written in {other}")),
        };
        Ok(Tasklet {
            label,
            code: code.unwrap_or_else(|reason| Code::Unsupported { language, text: text.into_owned(), reason }),
            // A declared `false` differs from silence, so it stays among the extras.
            side_effects: matches!(attributes.get("side_effects"), Some(Json::Bool(true) | Json::Null))
                && attributes.or_default("side_effects", Json::flag)?,
            code_global: attributes.or_default("code_global", code_text)?,
            code_init: attributes.or_default("code_init", code_text)?,
            code_exit: attributes.or_default("code_exit", code_text)?,
            state_fields: attributes.or_default("state_fields", |fields| fields.each(code_text))?,
        })
    }

    fn map(&mut self, attributes: &mut Object<'a>, label: Name) -> Result<Map> {
        let names = attributes.or_default("params", |params| params.each(Json::name))?;
        let Subset(ranges) = attributes.or_default("range", |range| self.subset(range))?;
        if names.len() != ranges.len() {
            return Err(malformed(format!("the map has {} parameters, but {} ranges", names.len(), ranges.len())));
        }
        let sizes: Vec<u32> = attributes.or_default("gpu_block_size", |sizes| sizes.each(Json::integer))?;
        Ok(Map {
            label,
            params: names.into_iter().zip(ranges).collect(),
            schedule: attributes.or_default("schedule", variant)?,
            block_size: (!sizes.is_empty()).then(|| std::array::from_fn(|axis| sizes.get(axis).copied().unwrap_or(1))),
            host_map: attributes.or_default("host_map", Json::flag)?,
        })
    }

    fn nested(&mut self, attributes: &mut Object<'a>, label: Name) -> Result<Box<Nested>> {
        let Some(sdfg) = attributes.read("sdfg", |json| self.sdfg(json))? else {
            let path = attributes.need("ext_sdfg_path", Json::text)?;
            return Err(Diagnostic::unsupported(format!("the nested graph is kept in another file, `{path}`"))
                .help("in DaCe, call `load_external` on the node and save the graph again"));
        };
        let symbol_mapping = attributes.table("symbol_mapping", |name, value| {
            match sdfg.symbols.get(name).and_then(DataType::scalar) {
                Some(ty) if ty.is_float() || ty.is_complex() => self.real(value),
                _ => self.integer(value),
            }
        })?;
        let no_inline = attributes.or_default("no_inline", Json::flag)?;
        Ok(Box::new(Nested { label, sdfg, symbol_mapping, passing: self.passing, no_inline }))
    }

    pub(super) fn combiner(&self, json: Json<'a>) -> Result<Combiner> {
        parse::combiner_in(&code_block(json)?.1, self.python_of())
    }

    /// An edge with this memlet, and with no connectors yet.
    fn edge(&mut self, json: Json<'a>, sdfg: &Sdfg) -> Result<Edge> {
        let mut element = Element::new(json)?;
        let attributes = &mut element.attributes;
        let data = attributes.read("data", Json::name)?;
        let subset = attributes.read("subset", |json| self.subset(json))?;
        let whole = || Some(sdfg.container(data.as_ref()?)?.whole());
        let subset = subset.or_else(whole).unwrap_or_default();
        let dynamic = attributes.or_default("dynamic", Json::flag)?;
        let volume = attributes.read("volume", |json| self.integer(json))?;
        let is_one_element = |volume: &Expr| *volume == Expr::Int(1) && subset.0.iter().all(|r| r.start == r.end);
        let memlet = Memlet {
            data: data.clone().unwrap_or_default(),
            volume: volume.or(dynamic.then_some(Expr::Int(0))).filter(|volume| !is_one_element(volume)),
            subset,
            other_subset: attributes.read("other_subset", |json| self.subset(json))?,
            data_is_source: attributes.read("is_data_src", Json::flag)?.unwrap_or(true),
            wcr: attributes.read("wcr", |json| self.combiner(json))?,
            wcr_nonatomic: attributes.or_default("wcr_nonatomic", Json::flag)?,
            dynamic,
            allow_oob: attributes.or_default("allow_oob", Json::flag)?,
        };
        attributes.discard(&["src_subset", "dst_subset", "num_accesses"]);
        Ok(Edge { memlet: data.map(|_| memlet), extra: element.extra()?, ..Edge::default() })
    }
}

/// For the position of each exit, the position of its entry. Either of the two may name the other.
fn entries_of_exits(elements: &mut [Element<'_>]) -> Result<HashMap<usize, usize>> {
    let positions: Vec<_> = (0..elements.len()).collect();
    let is_exit: Vec<_> = elements.iter().map(|element| matches!(&*element.kind, "MapExit" | "ConsumeExit")).collect();
    let mut entries = HashMap::new();
    for (position, Element { kind, outer, .. }) in elements.iter_mut().enumerate() {
        let partner = |json| positioned(json, &positions);
        if is_exit[position] {
            if let Some(entry) = outer.read("scope_entry", partner)? {
                entries.entry(position).or_insert(entry);
            }
        } else if matches!(&**kind, "MapEntry" | "ConsumeEntry") {
            let mut exits = outer.or_default("scope_exits", |exits| exits.each(partner))?;
            exits.extend(outer.read("scope_exit", partner)?);
            entries.extend(exits.into_iter().filter(|&exit| is_exit[exit]).map(|exit| (exit, position)));
        }
    }
    Ok(entries)
}
