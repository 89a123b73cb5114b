//! Proves that a write covers every element of its container, so that the old values need not be copied.
//!
//! The subset on an outer edge is only a hint, so the proof starts from the innermost one.

use super::is_single;
use offlow_core::expr::Code;
use offlow_core::graph::{
    Block, BlockId, BlockKind, Edge, LibraryOp, Link, Memlet, Nested, Node, NodeKind, Passing, Region, Scopes, State,
};
use offlow_core::{Container, Expr, Name, Range, Sdfg, Subset};

/// `link` leads into an access node outside all maps.
pub(super) fn overwrites(sdfg: &Sdfg, state: &State, scopes: &Scopes, link: &Link<'_, Node, Edge>) -> bool {
    let Some(container) = state[link.dst].data().and_then(|name| sdfg.container(name)) else { return false };
    let equal = |a: &Expr, b: &Expr| (a.clone() - b.clone()).simplified() == Expr::Int(0);
    let covers =
        |(part, all): (&Range, &Range)| is_dense(part) && equal(&part.start, &all.start) && equal(&part.end, &all.end);
    surely_written(sdfg, state, scopes, link).is_some_and(|written| {
        written.rank() == container.rank() && written.0.iter().zip(&container.whole().0).all(covers)
    })
}

/// A region, all of which this edge writes.
fn surely_written(sdfg: &Sdfg, state: &State, scopes: &Scopes, link: &Link<'_, Node, Edge>) -> Option<Subset> {
    let (name, first) = (state[link.dst].data()?, state.path_start(link.id));
    let (container, memlet) = (sdfg.container(name)?, first.edge.memlet.as_ref()?);
    let mut written = match &state[first.src].kind {
        NodeKind::Nested(nested) => surely_written_by(nested, first.edge.src_connector.as_ref()?, memlet, container)?,
        _ if memlet.dynamic || memlet.wcr.is_some() => return None,
        NodeKind::Access(source) => memlet.ends(&source.data, name).1?.clone(),
        _ => fills_its_subset(&state[first.src], memlet, container).then(|| memlet.subset.clone())?,
    };
    for entry in scopes.ancestors(first.src) {
        let NodeKind::MapEntry(map) = &state[entry].kind else { return None };
        let mut parameters = map.params.iter().rev();
        parameters.all(|(parameter, range)| sweep(&mut written, &Expr::Name(parameter.clone()), range)).then_some(())?;
    }
    Some(written)
}

/// A region of the caller's container that a nested graph writes in a state that always runs.
fn surely_written_by(nested: &Nested, connector: &Name, memlet: &Memlet, outer: &Container) -> Option<Subset> {
    let (inner, body) = (nested.sdfg.containers.get(connector)?, &nested.sdfg.body);
    let next = |&id: &BlockId| match body.blocks.outgoing(id)[..] {
        [jump] if jump.edge.is_unconditional() => Some(jump.dst),
        _ => None,
    };
    let returns = |block: &Block| {
        block.regions().into_iter().flat_map(Region::all_blocks).any(|inside| inside.kind == BlockKind::Return)
    };
    let always = std::iter::successors(body.start, next).take(body.blocks.node_count()).map(|id| &body.blocks[id]);
    let mut written = always.take_while(|block| !returns(block)).filter_map(Block::state).find_map(|state| {
        let mut writes = state.links().into_iter().filter(|link| state[link.dst].data() == Some(connector)).peekable();
        let scopes = writes.peek().and_then(|_| state.scopes().ok())?;
        writes
            .filter(|link| scopes.parent(link.dst).is_none())
            .find_map(|link| surely_written(&nested.sdfg, state, &scopes, &link))
    })?;
    if nested.passing == Passing::Window {
        return (is_single(inner) && inner.dtype == outer.dtype).then(|| Subset::point(memlet.subset.starts()));
    }
    let assigned = nested.sdfg.assigned_symbols();
    let is_given = |name: &Name| nested.symbol_mapping.contains_key(name) && !assigned.contains(name);
    written.exprs().flat_map(Expr::names).all(is_given).then_some(())?;
    let mut layout = inner.clone();
    written
        .exprs_mut()
        .chain(layout.exprs_mut())
        .for_each(|expr| expr.substitute(&|name| nested.symbol_mapping.get(name).cloned()));
    (layout.dtype == outer.dtype && layout.strides == outer.strides && layout.offset == outer.offset).then_some(written)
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
