//! Lets control flow read the element that a view stands for, and not the view.
//!
//! ```text
//! last views sizes[1]         =>    last views sizes[1]
//! for i in 0..last[0]               for i in 0..sizes[1]
//! ```
//!
//! Needs the view to be bound to one place throughout. Fortran front ends read each member of a structure this way, and
//! outside its state no analysis can tell what a view is of.

use super::formula::is_plain;
use super::steps::edit_control;
use offlow_core::alias::Embedding;
use offlow_core::graph::{NodeId, State};
use offlow_core::{ContainerKind, Expr, Name, Sdfg, Subset};
use std::collections::{BTreeMap, BTreeSet};

pub fn resolve(sdfg: &mut Sdfg) -> bool {
    let is_view =
        |name: &&Name| sdfg.containers.get(*name).is_some_and(|container| container.kind == ContainerKind::View);
    let read: BTreeSet<_> = sdfg.body.control_exprs().into_iter().flat_map(Expr::names).filter(is_view).collect();
    if read.is_empty() {
        return false;
    }
    let mut places: BTreeMap<&Name, Option<(Name, Subset)>> = BTreeMap::new();
    for state in sdfg.body.states() {
        for (id, name) in state.nodes().filter_map(|(id, node)| Some((id, *read.get(node.data()?)?))) {
            let found = place(state, id, sdfg);
            places.entry(name).or_insert_with(|| found.clone()).take_if(|known| Some(&*known) != found.as_ref());
        }
    }
    let is_given = sdfg.free_symbols();
    let embedded = |(view, place): (&Name, Option<(Name, Subset)>)| {
        let ((target, region), alias) = (place?, &sdfg.containers[view]);
        region.exprs().chain(alias.exprs()).flat_map(Expr::names).all(|name| is_given.contains(name)).then_some(())?;
        let viewed = &sdfg.containers[&target];
        let embedding = Embedding::find(alias, viewed, &region)?;
        Some((
            view.clone(),
            Viewed { target, embedding, is_scalar: viewed.kind == ContainerKind::Scalar, whole: alias.whole() },
        ))
    };
    let views: BTreeMap<_, _> = places.into_iter().filter_map(embedded).collect();
    let mut changed = false;
    edit_control(&mut sdfg.body, &mut |expr| changed |= redirect(expr, &views));
    changed
}

struct Viewed {
    target: Name,
    embedding: Embedding,
    is_scalar: bool,
    /// All of the view, whose one element its bare name stands for.
    whole: Subset,
}

fn place(state: &State, view: NodeId, sdfg: &Sdfg) -> Option<(Name, Subset)> {
    let binding = state.view_binding(view)?;
    let name = state[binding.target].data()?;
    let target = sdfg.containers.get(name).filter(|target| is_plain(target))?;
    Some((name.clone(), binding.region.unwrap_or_else(|| target.whole())))
}

fn redirect(expr: &mut Expr, views: &BTreeMap<Name, Viewed>) -> bool {
    let (view, mut indices) = match &*expr {
        Expr::Name(name) if let Some(view) = views.get(name).filter(|view| view.whole.is_point()) => {
            (view, view.whole.starts())
        }
        Expr::Index(base, indices) if let Some(view) = base.as_name().and_then(|name| views.get(name)) => {
            (view, indices.clone())
        }
        _ => return expr.children_mut().into_iter().fold(false, |changed, child| changed | redirect(child, views)),
    };
    if indices.len() != view.whole.rank() {
        return false;
    }
    indices.iter_mut().for_each(|index| _ = redirect(index, views));
    let (target, indices) = (Expr::Name(view.target.clone()), view.embedding.indices(&indices));
    *expr = if view.is_scalar {
        target
    } else {
        Expr::Index(Box::new(target), indices.iter().map(Expr::simplified).collect())
    };
    true
}
