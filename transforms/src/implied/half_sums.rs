//! Library nodes that sum into `float16` or a narrower type do so in `float32`, as NumPy and cuBLAS do, and round once at the end.
//!
//! A running total in half precision stops growing once it is 2,048 times its terms.

use offlow_core::expr::{Combiner, Reduction};
use offlow_core::graph::{Edge, LibraryOp, Memlet, Node, NodeId, NodeKind, State};
use offlow_core::{Container, Expr, Result, Scalar, Sdfg};

pub fn in_single_precision(state: &mut State, id: NodeId, sdfg: &mut Sdfg) -> Result<bool> {
    let (NodeKind::Library(library), [link]) = (&state[id].kind, &state.outgoing(id)[..]) else { return Ok(false) };
    let is_half = |memlet: &&Memlet| {
        sdfg.container(&memlet.data).is_some_and(|to| to.dtype.scalar().is_some_and(Scalar::is_narrow_float))
    };
    let Some(mut memlet) = link.edge.memlet.as_ref().filter(is_half).cloned() else { return Ok(false) };
    let (edge, destination, mut op) = (link.id, link.dst, library.op.clone());
    let is_zero = |beta: &Expr| *beta == Expr::Int(0) || *beta == Expr::float(0.0);
    use LibraryOp::*;
    match &mut op {
        Reduce { combiner: sum @ Combiner::Known(Reduction::Sum), identity: identity @ None, .. } => {
            (memlet.wcr, *identity) = (Some(sum.clone()), Some(Expr::Int(0)));
        }
        Reduce { combiner: Combiner::Known(Reduction::Sum), .. } | Dot { .. } | TensorDot { .. } | Norm2 { .. } => {}
        Einsum { beta, .. } if is_zero(beta) => {}
        MatMul(product) | Gemm(product) | BatchedMatMul(product) | Gemv(product)
            if is_zero(&product.beta)
                || state.incoming(id).iter().filter(|link| link.edge.memlet.is_some()).count() > 2 => {}
        _ => return Ok(false),
    }

    let storage = sdfg.container(&memlet.data).map(|to| to.storage.clone()).filter(|storage| storage.is_device());
    let wide = Container::array(Scalar::F32, memlet.subset.sizes()).transient();
    let wide = Container { storage: storage.unwrap_or_default(), ..wide };
    let (name, whole) = (sdfg.fresh_name(&format!("{}_single", memlet.data.replace('.', "_"))), wide.whole());
    sdfg.containers.insert(name.clone(), wide);
    let between = state.add_node(Node::access(name.clone()));
    let Edge { src_connector, dst_connector, .. } = state.remove_edge(edge).unwrap_or_default();
    state.add_edge(id, between, Edge::new(src_connector.as_deref(), None, Memlet::new(name, whole.clone())));
    let rounded = Memlet { other_subset: Some(whole), data_is_source: false, ..memlet };
    state.add_edge(between, destination, Edge::new(None, dst_connector.as_deref(), rounded));
    state[id].outputs.values_mut().for_each(|declared| *declared = None);
    if let NodeKind::Library(library) = &mut state[id].kind {
        library.op = op;
    }
    Ok(true)
}
