//! DaCe's rules for names: identifiers only, and in DaCe 2 no connector that is named like a container or a symbol.

use crate::file::DOTTED_NAMES;
use crate::graph::{Generation, NodeKind};
use crate::{Name, Sdfg};
use std::collections::{BTreeMap, BTreeSet};

pub(super) fn identifier(text: &str) -> Name {
    let name: String = text.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect();
    if name.starts_with(|c: char| !c.is_ascii_digit()) { name.into() } else { format!("_{name}").into() }
}

pub(super) fn legalise(sdfg: &mut Sdfg, generation: Generation) {
    sdfg.name = identifier(&sdfg.name);
    let mut body = std::mem::take(&mut sdfg.body);
    for state in body.states_mut() {
        for id in state.node_ids() {
            let node = &mut state[id];
            match &mut node.kind {
                NodeKind::MapEntry(map) => map.label = identifier(&map.label),
                NodeKind::Nested(nested) => {
                    nested.label = identifier(&nested.label);
                    let renamed = undot(&mut nested.sdfg);
                    nested.sdfg.extra.remove(DOTTED_NAMES);
                    let plain = |(name, value): (Name, _)| {
                        (renamed.get(&name).cloned().unwrap_or_else(|| identifier(&name)), value)
                    };
                    nested.symbol_mapping = nested.symbol_mapping.drain(..).map(plain).collect();
                    legalise(&mut nested.sdfg, generation);
                    renamed.iter().for_each(|(old, new)| state.rename_connector(id, old, new));
                }
                NodeKind::Tasklet(tasklet) => {
                    tasklet.label = identifier(&tasklet.label);
                    let connectors = node.inputs.keys().chain(node.outputs.keys());
                    let clashes = |name: &&Name| generation == Generation::Dace2 && sdfg.fresh_name(name) != **name;
                    for old in connectors.filter(clashes).cloned().collect::<Vec<_>>() {
                        let mut new = sdfg.fresh_name(&format!("_{old}"));
                        while state[id].bound_names().contains(&new) || state[id].free_names().contains(&new) {
                            new = sdfg.fresh_name(&format!("{new}_"));
                        }
                        state.rename_bound(id, &old, &new);
                    }
                }
                _ => {}
            }
        }
    }
    sdfg.body = body;
}

/// Gives the members of flattened structures plain names. The reader restores those of the outermost graph.
pub(super) fn undot(sdfg: &mut Sdfg) -> BTreeMap<Name, Name> {
    let declared = sdfg.containers.keys().chain(sdfg.symbols.keys()).cloned();
    let dotted: BTreeSet<Name> = declared.chain(sdfg.free_symbols()).filter(|name| name.contains('.')).collect();
    let (mut renamed, mut taken) = (BTreeMap::new(), BTreeSet::new());
    for old in dotted {
        let mut new = sdfg.fresh_name(&old.replace('.', "__"));
        while !taken.insert(new.clone()) {
            new = sdfg.fresh_name(&format!("{new}_"));
        }
        renamed.insert(old, new);
    }
    if !renamed.is_empty() {
        sdfg.rename(&|name| renamed.get(name).cloned());
        sdfg.extra.insert(DOTTED_NAMES, renamed.iter().map(|(old, new)| (new.as_str(), old.as_str())).collect());
    }
    renamed
}
