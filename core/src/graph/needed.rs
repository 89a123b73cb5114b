//! Which symbols DaCe's own entry points take.

use super::{NodeKind, Sdfg, State};
use crate::{Container, Expr, Name};
use std::collections::BTreeSet;

impl Sdfg {
    /// The free symbols that DaCe's code for this graph would mention, which are the only ones that its compiled entry
    /// points take. A symbol that stands only in the shape of an argument is not among them.
    pub fn symbols_that_dace_passes(&self) -> BTreeSet<Name> {
        let mut mentioned = BTreeSet::new();
        add(&mut mentioned, self.body.control_exprs());
        self.body.states().for_each(|state| add_state(&mut mentioned, state));
        let accessed = self.body.states().flat_map(State::nodes).filter_map(|(_, node)| node.data());
        let used: BTreeSet<_> = accessed.chain(&mentioned).cloned().collect();
        used.iter().filter_map(|name| self.container(name)).for_each(|container| add_layout(&mut mentioned, container));
        self.free_symbols().intersection(&mentioned).cloned().collect()
    }
}

fn add<'a>(names: &mut BTreeSet<Name>, exprs: impl IntoIterator<Item = &'a Expr>) {
    names.extend(exprs.into_iter().flat_map(Expr::names).cloned());
}

fn add_layout(names: &mut BTreeSet<Name>, container: &Container) {
    if container.transient && !container.is_view() {
        add(names, container.exprs())
    } else {
        add(names, &container.strides)
    }
}

fn add_state(names: &mut BTreeSet<Name>, state: &State) {
    for (_, node) in state.nodes() {
        if let NodeKind::Nested(nested) = &node.kind {
            add(
                names,
                nested.sdfg.symbols_that_dace_passes().iter().filter_map(|inner| nested.symbol_mapping.get(inner)),
            );
        } else {
            names.extend(node.free_names());
        }
    }
    for link in state.links() {
        let Some(memlet) = link.edge.memlet.as_ref().filter(|_| !state.is_summary(link)) else { continue };
        // Code and views get an address. Library nodes are expanded first, into code that uses the whole subset.
        let takes_address = [(link.src, &link.edge.src_connector), (link.dst, &link.edge.dst_connector)].iter().any(
            |(end, connector)| match state[*end].kind {
                NodeKind::Tasklet(_) | NodeKind::Nested(_) => true,
                NodeKind::Access(_) => connector.is_some(),
                _ => false,
            },
        );
        for subset in [&memlet.subset].into_iter().chain(&memlet.other_subset) {
            if takes_address {
                add(names, subset.0.iter().map(|range| &range.start))
            } else {
                add(names, subset.exprs())
            }
        }
    }
}
