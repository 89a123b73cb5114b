//! Gives each container its storage, and a twin if both sides use it; then points every use at the right one.

use super::Homes;
use super::locate::Locations;
use super::regroup::{Regrouping, regroup};
use super::transfers::other;
use crate::offload::flow::{BlockRef, PointId};
use crate::offload::marks::HOST_DATA;
use crate::offload::survey::{Anchor, Item, Reach, Survey};
use offlow_core::allocation::Home;
use offlow_core::data::{Ownership, Side};
use offlow_core::graph::{Block, Edge, Link, Memlet, Node, NodeId, NodeKind, Region, Scopes, State};
use offlow_core::{Container, Expr, Lifetime, Name, Sdfg, Storage};
use std::collections::{BTreeMap, BTreeSet, HashMap};

/// For each container that has a twin: the twin's side and name.
#[derive(Default)]
pub(super) struct Twins(BTreeMap<Name, (Side, Name)>);

impl Twins {
    pub fn declare(sdfg: &mut Sdfg, survey: &Survey, locations: &Locations, homes: &Homes, is_nested: bool) -> Self {
        let mut twins = Self::default();
        let mut presence = locations.presence.clone();
        for (name, home) in homes.iter().filter(|(name, _)| !sdfg.containers[*name].transient) {
            presence.entry(name.clone()).or_default().insert(*home);
        }
        let movable: BTreeSet<_> =
            locations.touching(survey).flat_map(|(_, used, _)| &used.roots).chain(homes.keys()).collect();
        let aimed: BTreeSet<_> = survey
            .items
            .iter()
            .flat_map(|item| &item.uses)
            .chain(survey.control.iter().map(|(_, used)| used))
            .filter(|used| !used.roots.is_empty())
            .flat_map(|used| used.names.iter().chain(&used.roots))
            .collect();
        for (name, sides) in presence.iter().filter(|(name, _)| movable.contains(name) || aimed.contains(name)) {
            let twin_name = sdfg.fresh_name(&format!(
                "{}_{}",
                if homes.get(name) == Some(&Side::Device) && !sdfg.containers[name].transient { "host" } else { "gpu" },
                name.replace('.', "_")
            ));
            let Some(container) = sdfg.containers.get_mut(name) else { continue };
            let own = homes.get(name).filter(|_| !container.transient).or(sides.first()).copied().unwrap_or(Side::Host);
            store(container, own);
            if sides.len() == 1 {
                continue;
            }
            // Either of the two may end up in a single state, where it would not keep its values between visits.
            let outlives_states = survey.allocations.get(name).is_some_and(|allocation| allocation.home == Home::Graph);
            if outlives_states {
                container.lifetime = Lifetime::Sdfg;
            }
            let mut twin = Container {
                transient: true,
                storage: Storage::Default,
                may_alias: false,
                start_offset: 0,
                ..container.clone()
            };
            [HOST_DATA, "optional"].into_iter().for_each(|key| _ = twin.extra.remove(key));
            if twin.ownership() == Ownership::Owned && (outlives_states || homes.contains_key(name)) {
                twin.lifetime = Lifetime::Sdfg;
            }
            if is_nested && !container.transient {
                twin.total_size = span(&twin);
            }
            store(&mut twin, other(own));
            sdfg.containers.insert(twin_name.clone(), twin);
            twins.0.insert(name.clone(), (other(own), twin_name));
        }
        twins
    }

    pub fn get(&self, name: &Name) -> Option<&(Side, Name)> {
        self.0.get(name)
    }

    /// What a container is called on a side.
    pub fn on(&self, side: Side, name: &Name) -> Name {
        self.renamed(side, name).unwrap_or_else(|| name.clone())
    }

    fn renamed(&self, side: Side, name: &Name) -> Option<Name> {
        self.0.get(name).filter(|(there, _)| *there == side).map(|(_, twin)| twin.clone())
    }

    pub fn redirect(&self, sdfg: &mut Sdfg, survey: &Survey, locations: &Locations) {
        if self.0.is_empty() {
            return;
        }
        let lasting = survey.views_in_expressions(sdfg);
        for (point, block) in survey.flow.states() {
            let (state, outermost) = (survey.flow.state(sdfg, block), survey.scopes[&block].members(None));
            let views =
                outermost.iter().filter_map(|&id| Some((id, state[id].data().filter(|name| lasting.contains(name))?)));
            let views =
                views.flat_map(|(id, name)| locations.presence[name].iter().map(move |side| (id, *side))).collect();
            self.redirect_state(sdfg, survey, locations, (point, block), views);
        }
        self.redirect_control(&mut sdfg.body);
        let on_host = |name: &Name| self.renamed(Side::Host, name);
        sdfg.containers.values_mut().flat_map(Container::exprs_mut).for_each(|expr| rename_values(expr, &on_host));
    }

    fn redirect_control(&self, region: &mut Region) {
        let on_host = |name: &Name| self.renamed(Side::Host, name);
        region.blocks.edges_mut().flat_map(|jump| jump.exprs_mut()).for_each(|expr| rename_values(expr, &on_host));
        for block in region.blocks.nodes_mut() {
            block.kind.exprs_mut().into_iter().for_each(|expr| rename_values(expr, &on_host));
            Block::regions_mut(block).into_iter().for_each(|inner| self.redirect_control(inner));
        }
    }

    fn redirect_state(
        &self,
        sdfg: &mut Sdfg,
        survey: &Survey,
        locations: &Locations,
        (point, block): (PointId, BlockRef),
        views: Vec<(NodeId, Side)>,
    ) {
        let items = survey.items_at(point, point);
        if views.is_empty()
            && !survey.items[items.clone()]
                .iter()
                .flat_map(|item| &item.uses)
                .flat_map(|used| &used.names)
                .any(|name| self.0.contains_key(name))
        {
            return;
        }
        let mut state = std::mem::take(survey.flow.state_mut(sdfg, block));
        let mut ports = vec![];
        for index in items.clone() {
            let item = &survey.items[index];
            let sides: Vec<_> = match item.anchor {
                Anchor::Aim(edge) => {
                    for (number, side) in locations.aims(item).into_iter().enumerate() {
                        let link = state.link(edge);
                        let (src, dst) = (link.src, link.dst);
                        let edge = if number == 0 { edge } else { state.add_edge(src, dst, link.edge.clone()) };
                        ports.extend([(edge, src, side), (edge, dst, side)]);
                    }
                    continue;
                }
                _ => item.uses.iter().zip(locations.uses[index].iter().copied()).collect(),
            };
            // What has no twin needs no second access node.
            let group = |names: &[Name], side| {
                if names.iter().any(|name| self.0.contains_key(name)) { side } else { Side::Host }
            };
            ports.extend(
                sides
                    .iter()
                    .filter_map(|(used, side)| Some((used.port?.edge, used.port?.access, group(&used.names, *side)))),
            );
        }
        let scopes = &survey.scopes[&block];
        let groups = regroup(sdfg, &mut state, Regrouping { ports, accesses: vec![], views, together: |_, _| true });
        for index in items {
            self.redirect_inside(&mut state, scopes, &survey.items[index], &locations.uses[index]);
        }
        let sides: HashMap<_, _> = groups.iter().copied().collect();
        let is_outer = |id: NodeId| sides.contains_key(&id);
        let outer_edges: Vec<_> = state
            .links()
            .iter()
            .filter(|link| is_outer(link.src) || is_outer(link.dst))
            .map(|link| (link.id, link.src, link.dst))
            .collect();
        for (edge, src, dst) in outer_edges {
            let (source, destination) = (state[src].data().cloned(), state[dst].data().cloned());
            let Some(memlet) = &mut state.edge_mut(edge).memlet else { continue };
            let names_source = match (&source, &destination) {
                (Some(source), Some(destination)) => {
                    memlet.ends(source, destination).0.is_some_and(|from| std::ptr::eq(from, &memlet.subset))
                }
                _ => source.is_some(),
            };
            if let Some(&side) = sides.get(if names_source { &src } else { &dst })
                && Some(&memlet.data) == if names_source { source.as_ref() } else { destination.as_ref() }
            {
                memlet.data = self.on(side, &memlet.data);
            }
            if source.is_some() && destination.is_some() {
                memlet.data_is_source = names_source;
                memlet
                    .exprs_mut()
                    .into_iter()
                    .for_each(|expr| rename_values(expr, &|name| self.renamed(Side::Host, name)));
            }
        }
        for (id, side) in groups {
            let is_set = state.incoming(id).iter().any(|link| link.edge.dst_connector.as_deref() == Some("set"));
            state[id].inputs.retain(|name, _| name != "set" || is_set);
            if let NodeKind::Access(access) = &mut state[id].kind {
                access.data = self.on(side, &access.data);
            }
        }
        *survey.flow.state_mut(sdfg, block) = state;
    }

    /// Renames in the work itself, and in the subsets of its outer edges.
    fn redirect_inside(&self, state: &mut State, scopes: &Scopes, item: &Item, sides: &[Side]) {
        let Anchor::Node(id) = item.anchor else { return };
        let in_work = item.uses.iter().zip(sides).filter(|(used, _)| used.reach != Reach::Host);
        let in_work: HashMap<_, _> =
            in_work.flat_map(|(used, side)| used.names.iter().map(move |name| (name, *side))).collect();
        let on_host = |name: &Name| self.renamed(Side::Host, name);
        let inside = |name: &Name| self.renamed(in_work.get(name).copied().unwrap_or(Side::Host), name);
        let is_started_by_host =
            state[id].is_entry() || matches!(state[id].kind, NodeKind::Library(_) | NodeKind::Nested(_));
        let own: &dyn Fn(&Name) -> Option<Name> = if is_started_by_host { &on_host } else { &inside };
        let last = if state[id].is_entry() { scopes.exit(id) } else { id };
        rename_in_node(&mut state[id], own);
        let edges = |links: Vec<Link<'_, _, Edge>>| links.iter().map(|link| link.id).collect::<Vec<_>>();
        for edge in edges([state.incoming(id), state.outgoing(last)].concat()) {
            let exprs = state.edge_mut(edge).memlet.iter_mut().flat_map(Memlet::exprs_mut);
            exprs.for_each(|expr| rename_values(expr, own));
        }
        for inner in scopes.inside(id).into_iter().chain((last != id).then_some(last)) {
            rename_in_node(&mut state[inner], &inside);
            for edge in edges(state.incoming(inner)) {
                let Some(memlet) = &mut state.edge_mut(edge).memlet else { continue };
                memlet.data = inside(&memlet.data).unwrap_or(memlet.data.clone());
                memlet.exprs_mut().into_iter().for_each(|expr| rename_values(expr, &inside));
            }
        }
    }
}

fn store(container: &mut Container, side: Side) {
    match side {
        Side::Device if !container.storage.is_device() => container.storage = Storage::GpuGlobal,
        Side::Host if container.storage.is_device() => container.storage = Storage::CpuHeap,
        _ => {}
    }
}

/// The elements from the first to the last. A nested graph's argument may claim any size, as it is never allocated.
fn span(container: &Container) -> Expr {
    let reach = container
        .shape
        .iter()
        .zip(&container.strides)
        .map(|(extent, stride)| (extent.clone() - Expr::Int(1)) * stride.clone());
    reach.fold(Expr::Int(1), |sum, term| sum + term).simplified()
}

fn rename_in_node(node: &mut Node, name_of: &dyn Fn(&Name) -> Option<Name>) {
    if let NodeKind::Access(access) = &mut node.kind {
        access.data = name_of(&access.data).unwrap_or(access.data.clone());
    } else if node.exprs().into_iter().flat_map(Expr::values_read).any(|name| name_of(name).is_some()) {
        let bound: BTreeSet<Name> = node.bound_names().into_iter().cloned().collect();
        node.exprs_mut()
            .into_iter()
            .for_each(|expr| rename_values(expr, &|name| name_of(name).filter(|_| !bound.contains(name))));
    }
}

/// A comparison with `None` asks about the argument itself, and keeps its name.
fn rename_values(expr: &mut Expr, name_of: &dyn Fn(&Name) -> Option<Name>) {
    match expr {
        Expr::Name(name) => *name = name_of(name).unwrap_or(name.clone()),
        Expr::Binary(_, a, b) if **a == Expr::None || **b == Expr::None => {}
        _ => expr.children_mut().into_iter().for_each(|child| rename_values(child, name_of)),
    }
}
