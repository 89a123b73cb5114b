//! The memlets outside scopes, which passes treat as hints but DaCe relies on.
//!
//! One that names the right container and may cover the memlets inside is kept. Any other is derived from them.

use crate::expr::polynomial::Polynomial;
use crate::graph::{EdgeId, Memlet, NodeId, NodeKind, Scopes, State};
use crate::{Container, Expr, Name, Range, Sdfg, Subset};

pub(super) fn derive(state: &mut State, sdfg: &Sdfg) {
    let (Ok(scopes), Some(order)) = (state.scopes(), state.topological_order()) else { return };
    // Inner scopes come first: their entries last in the order, and their exits first.
    let entries = order.iter().rev().filter(|&&id| state[id].is_entry());
    let inputs = entries.flat_map(|&id| state.incoming(id).into_iter().map(move |link| (id, link.id, true)));
    let outputs = order.iter().flat_map(|&id| match state[id].kind {
        NodeKind::Exit(entry) => state.outgoing(id).iter().map(|link| (entry, link.id, false)).collect(),
        _ => vec![],
    });
    for (entry, edge, is_input) in inputs.chain(outputs).collect::<Vec<_>>() {
        if let Some(memlet) = summary(state, sdfg, &scopes, entry, edge, is_input) {
            state.edge_mut(edge).memlet = Some(memlet);
        }
    }
}

fn summary(state: &State, sdfg: &Sdfg, scopes: &Scopes, entry: NodeId, edge: EdgeId, is_input: bool) -> Option<Memlet> {
    let inner = if is_input { state.edges_after(edge) } else { state.edges_before(edge) };
    let inner: Vec<&Memlet> = inner.iter().filter_map(|link| link.edge.memlet.as_ref()).collect();
    let end = state[if is_input { state.path_start(edge).src } else { state.path_end(edge).dst }].data()?;
    let data = inner.iter().find(|memlet| memlet.names(end)).map_or(end, |memlet| &memlet.data);
    let container = sdfg.container(data)?;
    let hulls = inner.iter().map(|memlet| {
        let is_own =
            memlet.data == *data && (memlet.other_subset.is_none() || memlet.data_is_source == is_input || end == data);
        let subset = if is_own { Some(&memlet.subset) } else { memlet.other_subset.as_ref() };
        subset
            .filter(|subset| subset.rank() == container.rank())
            .map_or_else(|| container.whole(), |subset| hull(subset, state, entry, container))
    });
    let needed = hulls.reduce(|a, b| union(&a, &b, container))?;
    let is_defined = |name: &Name| {
        let is_bound = |scope: NodeId| state[scope].bound_names().contains(name);
        scopes.ancestors(entry).any(is_bound)
            || sdfg.symbols.contains_key(name)
            || needed.exprs().any(|expr| expr.names().contains(name))
    };
    let is_sound = |expr: &Expr| expr.names().into_iter().all(is_defined);
    let hint = state.link(edge).edge.memlet.as_ref().filter(|hint| {
        hint.data == *data
            && hint.subset.rank() == needed.rank()
            && hint.subset.exprs().all(is_sound)
            && !exceeds(&needed, &hint.subset)
            && !exceeds(&hint.subset, &container.whole())
    });
    let mut memlet = hint.cloned().unwrap_or_else(|| Memlet::new(data.clone(), needed.clone()));
    memlet.volume.take_if(|volume| !is_sound(volume));
    memlet.other_subset = None;
    memlet.dynamic |= inner.iter().any(|inner| inner.dynamic);
    memlet.allow_oob |= inner.iter().any(|inner| inner.allow_oob);
    memlet.wcr = inner.iter().find_map(|inner| inner.wcr.clone()).or(memlet.wcr);
    Some(memlet)
}

/// `a - b`, if that is a number.
fn difference(a: &Expr, b: &Expr) -> Option<i64> {
    if a == b { Some(0) } else { Polynomial::from(a).plus_scaled(-1, &Polynomial::from(b))?.as_constant() }
}

/// Whether `inner` provably reaches outside `outer`.
fn exceeds(inner: &Subset, outer: &Subset) -> bool {
    let is_less = |a, b| difference(a, b).is_some_and(|difference| difference < 0);
    inner
        .0
        .iter()
        .zip(&outer.0)
        .any(|(inner, outer)| is_less(&inner.start, &outer.start) || is_less(&outer.end, &inner.end))
}

/// What `subset` covers over all iterations of a scope. A dimension that cannot be bounded is taken whole.
fn hull(subset: &Subset, state: &State, entry: NodeId, container: &Container) -> Subset {
    let bound = state[entry].bound_names();
    let params = if let NodeKind::MapEntry(map) = &state[entry].kind { map.params.as_slice() } else { &[] };
    let extreme = |expr: &Expr, is_upper: bool| {
        let mut value = expr.clone();
        for (name, range) in params.iter().filter(|(name, _)| expr.names().contains(name)) {
            let at = |index: &Expr| {
                let mut moved = value.clone();
                moved.substitute(&|other| (other == name).then(|| index.clone()));
                moved
            };
            let slope = difference(&at(&(Expr::Name(name.clone()) + 1.into())), &value)?;
            value = at(if (slope > 0) == is_upper { &range.end } else { &range.start });
        }
        Some(value.simplified()).filter(|value| value.names().is_disjoint(&bound))
    };
    let bounded = |(range, whole): (&Range, Range)| {
        let is_ascending = matches!(range.step, Expr::Int(1..)) && range.tile == Expr::Int(1);
        let ends = extreme(&range.start, false).zip(extreme(&range.end, true)).filter(|_| is_ascending);
        let hull = ends.map(|(start, end)| Subset(vec![Range::inclusive(start, end)]));
        hull.filter(|hull| !exceeds(hull, &Subset(vec![whole.clone()])))
            .and_then(|mut hull| hull.0.pop())
            .unwrap_or(whole)
    };
    Subset(subset.0.iter().zip(container.whole().0).map(bounded).collect())
}

fn union(a: &Subset, b: &Subset, container: &Container) -> Subset {
    let joined = |((a, b), whole): ((&Range, &Range), Range)| {
        let start =
            difference(&a.start, &b.start).map_or(whole.start, |ahead| if ahead < 0 { a } else { b }.start.clone());
        let end = difference(&a.end, &b.end).map_or(whole.end, |ahead| if ahead > 0 { a } else { b }.end.clone());
        Range::inclusive(start, end)
    };
    Subset(a.0.iter().zip(&b.0).zip(container.whole().0).map(joined).collect())
}
