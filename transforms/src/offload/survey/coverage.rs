//! Proves that a write covers every element of its container, so that the old values need not be copied.
//!
//! The subset on an outer edge is only a hint, so the proof starts from the innermost one.

use super::is_single;
use offlow_core::expr::Code;
use offlow_core::graph::{Edge, LibraryOp, Link, Memlet, Node, NodeKind, Scopes, State};
use offlow_core::{Container, Expr, Range, Sdfg, Subset};

/// `link` leads into an access node outside all maps.
pub(super) fn overwrites(sdfg: &Sdfg, state: &State, scopes: &Scopes, link: &Link<'_, Node, Edge>) -> bool {
    let Some((name, container)) = state[link.dst].data().and_then(|name| Some((name, sdfg.container(name)?))) else {
        return false;
    };
    let first = state.path_start(link.id);
    let Some(memlet) = first.edge.memlet.as_ref().filter(|memlet| !memlet.dynamic && memlet.wcr.is_none()) else {
        return false;
    };
    let written = match state[first.src].data() {
        Some(source) => memlet.ends(source, name).1,
        None => Some(&memlet.subset).filter(|_| fills_its_subset(&state[first.src], memlet, container)),
    };
    let Some(mut written) = written.cloned() else { return false };
    for entry in scopes.ancestors(first.src) {
        let NodeKind::MapEntry(map) = &state[entry].kind else { return false };
        if !map.params.iter().rev().all(|(parameter, range)| sweep(&mut written, &Expr::Name(parameter.clone()), range))
        {
            return false;
        }
    }
    let equal = |a: &Expr, b: &Expr| (a.clone() - b.clone()).simplified() == Expr::Int(0);
    let covers =
        |(part, all): (&Range, &Range)| is_dense(part) && equal(&part.start, &all.start) && equal(&part.end, &all.end);
    written.rank() == container.rank() && written.0.iter().zip(&container.whole().0).all(covers)
}

fn is_dense(range: &Range) -> bool {
    range.step == Expr::Int(1) && range.tile == Expr::Int(1)
}

fn fills_its_subset(node: &Node, memlet: &Memlet, container: &Container) -> bool {
    match &node.kind {
        NodeKind::Tasklet(tasklet) => {
            matches!(tasklet.code, Code::Python(_)) && (memlet.subset.is_point() || is_single(container))
        }
        NodeKind::Library(library) => match &library.op {
            LibraryOp::Reduce { identity, .. } => identity.is_some(),
            LibraryOp::MatMul(product)
            | LibraryOp::Gemm(product)
            | LibraryOp::BatchedMatMul(product)
            | LibraryOp::Gemv(product) => product.beta == Expr::Int(0) || product.beta == Expr::float(0.0),
            LibraryOp::Dot { .. } | LibraryOp::Copy | LibraryOp::Fill { .. } | LibraryOp::Scan(_) => true,
            _ => false,
        },
        _ => false,
    }
}

/// Widens the one index that is `parameter` plus an offset to the parameter's whole range. Fails on any other use.
fn sweep(written: &mut Subset, parameter: &Expr, range: &Range) -> bool {
    let mentions = |expr: &Expr| expr.names().into_iter().any(|name| Some(name) == parameter.as_name());
    let mut dependent = written.0.iter_mut().filter(|dimension| dimension.exprs().into_iter().any(mentions));
    match (dependent.next(), dependent.next()) {
        (None, _) => range.size().as_int().is_some_and(|size| size > 0),
        (Some(dimension), None) if dimension.is_point() && is_dense(range) => {
            let offset = (dimension.start.clone() - parameter.clone()).simplified();
            *dimension = Range::inclusive(range.start.clone() + offset.clone(), range.end.clone() + offset.clone());
            !mentions(&offset)
        }
        _ => false,
    }
}
