//! An extent that an argument leaves undefined, `?`, becomes a symbol of its own, which the caller's array gives.

use offlow_core::{Expr, Name, Scalar, Sdfg};

const UNDEFINED: &str = "?";

fn is_open(expr: &Expr) -> bool {
    expr.names().into_iter().any(|name| name == UNDEFINED)
}

pub fn name_them(sdfg: &mut Sdfg) -> bool {
    let arguments = sdfg.containers.iter().filter(|(_, container)| !container.transient);
    let open: Vec<Name> =
        arguments.filter(|(_, it)| it.shape.iter().any(is_open)).map(|(name, _)| name.clone()).collect();
    for name in &open {
        for dimension in 0..sdfg.containers[name].rank() {
            if is_open(&sdfg.containers[name].shape[dimension]) {
                let symbol = sdfg.fresh_name(&format!("{name}_extent{dimension}"));
                sdfg.symbols.insert(symbol.clone(), Scalar::I64.into());
                sdfg.containers[name].shape[dimension] = Expr::Name(symbol);
            }
        }
        let container = &mut sdfg.containers[name];
        if is_open(&container.total_size) {
            container.total_size = Expr::product(container.shape.iter().cloned());
        }
        let whole = container.whole();
        for state in sdfg.body.states_mut() {
            for memlet in state.edges_mut().flat_map(|edge| &mut edge.memlet).filter(|memlet| memlet.data == *name) {
                memlet.volume.take_if(|volume| is_open(volume));
                for (range, all) in memlet.subset.0.iter_mut().zip(&whole.0).filter(|(range, _)| is_open(&range.end)) {
                    range.end = all.end.clone();
                }
            }
        }
    }
    !open.is_empty()
}
