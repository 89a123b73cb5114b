//! `map-fusion`: merges a map with one that takes its results, point by point.
//!
//! Needs both maps in one state (`simplify` and `inline` help), with the same ranges. Each point of the second may read
//! only what the same point of the first wrote, and may overwrite only what that point touched. The values pass through
//! scalars, and a transient that nothing else uses is gone.

use super::{MAP_OPTION, Selection, as_map, check_free_to_reshape, new_passage, scopes};
use crate::simplify::formula::is_plain;
use crate::simplify::{Uses, each_graph, fuse_states, homes, remove_unused_declarations};
use crate::{Notes, Options, Pass};
use offlow_core::connectors::{Connector, Mode};
use offlow_core::dependence::linear_in;
use offlow_core::graph::{Edge, EdgeId, Memlet, Node, NodeId, NodeKind, Scopes, State};
use offlow_core::{Container, Expr, Lifetime, Name, Result, Sdfg, Subset};
use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;

pub(crate) const MAP_FUSION: Pass = Pass {
    name: "map-fusion",
    summary: "Merges maps with those that take their results, and drops the arrays in between",
    options: &[MAP_OPTION],
    run,
};

fn run(sdfg: &mut Sdfg, options: &Options, notes: &mut Notes) -> Result<bool> {
    let selection = Selection::of(options, sdfg)?;
    let mut fused = sdfg.clone();
    let changed = fuse_in_graph(&mut fused, &selection, false, notes);
    if changed {
        *sdfg = fused;
        each_graph(sdfg, &mut |sdfg| remove_unused_declarations(sdfg, &BTreeSet::new()));
    }
    Ok(changed)
}

fn fuse_in_graph(sdfg: &mut Sdfg, selection: &Selection<'_>, is_nested: bool, notes: &mut Notes) -> bool {
    homes::preserving(sdfg, |sdfg| fuse_states(sdfg, is_nested));
    let (uses, mut body, mut changed) = (Uses::of(sdfg), take(&mut sdfg.body), false);
    for state in body.states_mut() {
        let reads_here = |nodes: &[NodeId]| {
            nodes.iter().flat_map(|&id| state.outgoing(id)).filter(|link| link.edge.memlet.is_some()).count()
        };
        let confined = state.accesses().into_iter().filter(|(data, nodes)| uses.reads(data) == reads_here(nodes));
        let confined = confined.map(|(data, _)| data.clone()).collect();
        let mut fuser = Fuser { state, sdfg, confined, is_nested };
        for first in fuser.state.topological_order().unwrap_or_default() {
            let is_selected = fuser.state.contains(first) && selection.holds(&fuser.state[first]);
            if is_selected {
                while let Ok(()) = fuser.fuse_next(first).map_err(|reasons| notes.declined.extend(reasons)) {
                    changed = true;
                }
            }
        }
    }
    sdfg.body = body;
    sdfg.nested_mut().fold(changed, |changed, nested| changed | fuse_in_graph(&mut nested.sdfg, selection, true, notes))
}

/// A map's two ends.
#[derive(Clone, Copy)]
struct Ends {
    entry: NodeId,
    exit: NodeId,
}

struct Fuser<'a> {
    state: &'a mut State,
    sdfg: &'a mut Sdfg,
    /// The containers that only this state's dataflow reads.
    confined: BTreeSet<Name>,
    is_nested: bool,
}

impl Fuser<'_> {
    /// Fuses a map with the first of its consumers that allows it, or else says why each does not.
    fn fuse_next(&mut self, entry: NodeId) -> Result<(), Vec<String>> {
        let scopes = scopes(self.state).map_err(|reason| vec![reason])?;
        let ends = |entry| Ends { entry, exit: scopes.exit(entry) };
        let (state, first) = (&*self.state, ends(entry));
        let consumers = state.successors(first.exit).flat_map(|result| state.successors(result));
        let consumers: BTreeSet<_> = consumers.filter(|&id| as_map(&state[id]).is_some()).collect();
        let mut reasons = vec![];
        for second in consumers.into_iter().map(ends) {
            match self.check(first, second, &scopes) {
                Ok(()) => {
                    self.fuse(first, second);
                    return Ok(());
                }
                Err(reason) => {
                    let [a, b] = [first, second].map(|map| self.state[map.entry].label());
                    reasons.push(format!("maps `{a}` and `{b}` stay apart: {reason}"));
                }
            }
        }
        Err(reasons)
    }

    /// The first map's parameter for each of the second's.
    fn renaming(&self, first: Ends, second: Ends) -> BTreeMap<Name, Name> {
        let [new, old] =
            [first, second].map(|map| as_map(&self.state[map.entry]).into_iter().flat_map(|map| &map.params));
        old.zip(new).map(|((old, _), (new, _))| (old.clone(), new.clone())).collect()
    }

    fn check(&self, first: Ends, second: Ends, scopes: &Scopes) -> Result<(), String> {
        let state = &*self.state;
        let [Some(a), Some(b)] = [first, second].map(|map| as_map(&state[map.entry])) else {
            return Err("one is no map".into());
        };
        [a, b].into_iter().try_for_each(check_free_to_reshape).map_err(|reason| format!("one {reason}"))?;
        let [a_ranges, b_ranges] =
            [a, b].map(|map| map.params.iter().flat_map(|(_, range)| range.exprs().map(Expr::simplified)));
        if a.host_map || b.host_map {
            return Err("one is pinned to the host".into());
        } else if a.schedule != b.schedule || a_ranges.ne(b_ranges) {
            return Err("their ranges or schedules differ".into());
        } else if [(first, a), (second, b)]
            .iter()
            .any(|(ends, map)| state[ends.entry].bound_names().len() > map.params.len())
        {
            return Err("a range is read from data".into());
        }
        let renaming = self.renaming(first, second);
        let [inside_first, inside_second] = [first, second].map(|map| scopes.inside(map.entry));
        let has_effects = |id: &NodeId| {
            state[*id].foreign_text().is_some()
                || matches!(&state[*id].kind, NodeKind::Tasklet(tasklet) if tasklet.side_effects)
        };
        if inside_first.iter().chain(&inside_second).any(has_effects) {
            return Err("a tasklet may have side effects".into());
        }
        let memlets = inside_second
            .iter()
            .chain([&second.entry])
            .flat_map(|&id| state.outgoing(id))
            .flat_map(|link| &link.edge.memlet);
        let mut names: BTreeSet<_> = memlets.flat_map(Memlet::exprs).flat_map(Expr::names).cloned().collect();
        inside_second.iter().for_each(|&id| {
            names.extend(state[id].free_names().into_iter().chain(state[id].bound_names().into_iter().cloned()))
        });
        if let Some(name) = renaming.values().find(|name| names.contains(*name) && !renaming.contains_key(*name)) {
            return Err(format!("`{name}` means something else in the second"));
        }
        if self.has_detour(first, second) {
            return Err("other work must run between them".into());
        }

        let touches = |map: Ends| {
            let reads = state.outgoing(map.entry).into_iter().map(|link| (link, false));
            let all = reads.chain(state.incoming(map.exit).into_iter().map(|link| (link, true)));
            all.filter_map(|(link, writes)| Some((link, link.edge.memlet.as_ref()?, writes))).collect::<Vec<_>>()
        };
        let (early, late) = (touches(first), touches(second));
        for (link, memlet, writes) in early.iter().chain(&late) {
            let outside = if *writes { state.path_end(link.id).dst } else { state.path_start(link.id).src };
            if state[outside].data() != Some(&memlet.data) || !self.sdfg.container(&memlet.data).is_some_and(is_plain) {
                return Err(format!("`{}` is a view, a stream or the end of a copy", memlet.data));
            }
        }
        let may_overlap =
            |name: &Name| self.sdfg.container(name).is_some_and(|c| c.may_alias || (self.is_nested && !c.transient));
        for (link, memlet, writes) in &early {
            for (later_link, later, later_writes) in late.iter().filter(|(.., later_writes)| *writes || *later_writes) {
                let data = &memlet.data;
                if later.data != *data {
                    if may_overlap(data) && may_overlap(&later.data) {
                        return Err(format!("`{data}` and `{}` may be the same memory", later.data));
                    }
                    continue;
                }
                let mut theirs = later.subset.clone();
                theirs
                    .exprs_mut()
                    .for_each(|bound| bound.substitute(&|name| renaming.get(name).cloned().map(Expr::Name)));
                let is_direct = |id: NodeId| matches!(state[id].kind, NodeKind::Tasklet(_) | NodeKind::Access(_));
                let ends = [
                    if *writes { link.src } else { link.dst },
                    if *later_writes { later_link.src } else { later_link.dst },
                ];
                if !ends.into_iter().all(is_direct) || !is_same_own_point(&memlet.subset, &theirs, renaming.values()) {
                    return Err(format!("a point of the second touches what other points of the first do in `{data}`"));
                }
                let is_sole = early.iter().filter(|(_, other, writes)| *writes && other.data == *data).count() == 1;
                let is_value = || {
                    let declared =
                        link.edge.src_connector.as_ref().and_then(|name| state[link.src].outputs.get(name)?.as_ref());
                    Connector::output(declared, memlet, &self.sdfg.containers[data]).mode == Mode::Value
                };
                if *writes && !(is_sole && memlet.wcr.is_none() && is_value()) {
                    return Err(format!("the first does not plainly set each element of `{data}`"));
                } else if *later_writes && (later.wcr.is_some() || later.dynamic) && *writes {
                    return Err(format!("the second does not plainly set each element of `{data}`"));
                }
            }
        }
        Ok(())
    }

    /// Whether a path leads from the first map to the second through more than one of its results.
    fn has_detour(&self, first: Ends, second: Ends) -> bool {
        let state = &*self.state;
        let is_result = |id: &NodeId| state[*id].data().is_some();
        let results: BTreeSet<_> = state.successors(first.exit).filter(is_result).collect();
        let beyond = results.iter().flat_map(|&result| state.successors(result));
        let mut waiting: Vec<_> = beyond
            .chain(state.successors(first.exit).filter(|id| !is_result(id)))
            .filter(|&id| id != second.entry)
            .collect();
        let mut seen = BTreeSet::new();
        while let Some(id) = waiting.pop() {
            waiting.extend(state.successors(id).filter(|&next| seen.insert(next)));
        }
        let feeds_second = |&result: &NodeId| state.successors(result).any(|next| next == second.entry);
        let has_other_writer = |result: &NodeId| state.predecessors(*result).any(|before| before != first.exit);
        seen.contains(&second.entry) || results.iter().filter(|result| feeds_second(result)).any(has_other_writer)
    }

    fn fuse(&mut self, first: Ends, second: Ends) {
        let renaming = self.renaming(first, second);
        self.state.substitute_inside(second.entry, &|name| renaming.get(name).cloned().map(Expr::Name));
        let results: BTreeSet<_> = self.state.successors(first.exit).collect();
        let ids =
            |links: Vec<offlow_core::graph::Link<'_, Node, Edge>>| links.iter().map(|link| link.id).collect::<Vec<_>>();
        let data_of =
            |state: &State, edge: EdgeId| state.link(edge).edge.memlet.as_ref().map(|memlet| memlet.data.clone());
        let overwritten: BTreeSet<_> =
            ids(self.state.incoming(second.exit)).into_iter().filter_map(|edge| data_of(self.state, edge)).collect();
        let taken: BTreeSet<_> =
            ids(self.state.outgoing(second.entry)).into_iter().filter_map(|edge| data_of(self.state, edge)).collect();
        let starts: BTreeSet<_> = self.state.successors(second.entry).filter(|&id| id != second.exit).collect();
        let mut finishes: BTreeSet<_> = self.state.predecessors(first.exit).filter(|&id| id != first.entry).collect();

        // Each result that the second map touches now passes through a scalar.
        let mut carriers = BTreeMap::new();
        for edge in ids(self.state.incoming(first.exit)) {
            let Some(data) =
                data_of(self.state, edge).filter(|data| taken.contains(data) || overwritten.contains(data))
            else {
                continue;
            };
            let (source, result) = (self.state.link(edge).src, self.state.edges_after(edge)[0].dst);
            let is_needed = self.is_needed_elsewhere(&data, result, second);
            let carrier = self.carry(edge, &data, is_needed && !overwritten.contains(&data), first);
            finishes.remove(&source);
            finishes.insert(carrier);
            carriers.insert(data, carrier);
        }
        for edge in ids(self.state.outgoing(second.entry)) {
            let Some(carrier) = data_of(self.state, edge).and_then(|data| carriers.get(&data)) else { continue };
            let dst = self.state.link(edge).dst;
            let edge = self.state.reconnect(edge, *carrier, dst);
            let name = self.state[*carrier].data().cloned().unwrap_or_default();
            let edge = self.state.edge_mut(edge);
            edge.src_connector = None;
            edge.memlet.iter_mut().for_each(|memlet| to_scalar(memlet, &name));
        }
        self.move_gate(second.entry, first.entry, &results);
        self.move_gate(second.exit, first.exit, &results);

        // The second half of a point waits for the first, unless data already makes it.
        let reads_overwritten = self
            .state
            .outgoing(first.entry)
            .iter()
            .any(|link| link.edge.memlet.iter().any(|m| overwritten.contains(&m.data)));
        for &finish in &finishes {
            for &start in starts.iter().filter(|_| reads_overwritten) {
                if !self.state.successors(finish).any(|next| next == start) {
                    self.state.add_edge(finish, start, Edge::default());
                }
            }
            if self.state.successors(finish).next().is_none() {
                self.state.add_edge(finish, first.exit, Edge::default());
            }
        }
        for result in results {
            if self.state[result].data().is_some() && self.state.predecessors(result).next().is_none() {
                let followers: Vec<_> = self.state.successors(result).collect();
                followers.into_iter().for_each(|next| _ = self.state.add_edge(first.exit, next, Edge::default()));
                self.state.remove_node(result);
            }
        }
    }

    fn is_needed_elsewhere(&self, data: &Name, result: NodeId, second: Ends) -> bool {
        let container = &self.sdfg.containers[data];
        let is_brief =
            container.transient && matches!(container.lifetime, Lifetime::Scope | Lifetime::State | Lifetime::Sdfg);
        let is_read_by_others = |(id, node): (NodeId, &Node)| {
            node.data() == Some(data) && self.state.successors(id).any(|next| id != result || next != second.entry)
        };
        !is_brief || !self.confined.contains(data) || self.state.nodes().any(is_read_by_others)
    }

    /// Sends what an edge into the exit writes to a new scalar, and from there to the exit only if it is `kept`.
    fn carry(&mut self, edge: EdgeId, data: &Name, kept: bool, map: Ends) -> NodeId {
        let name = self.sdfg.fresh_name(&format!("{}_value", data.replace('.', "_")));
        self.sdfg
            .containers
            .insert(name.clone(), Container::scalar(self.sdfg.containers[data].dtype.clone()).transient());
        let carrier = self.state.add_node(Node::access(name.clone()));
        let (source, outer) = (self.state.link(edge).src, self.state.edges_after(edge)[0].id);
        let old = self.state.remove_edge(edge).unwrap_or_default();
        let mut stored = Edge { dst_connector: None, ..old.clone() };
        stored.memlet.iter_mut().for_each(|memlet| to_scalar(memlet, &name));
        self.state.add_edge(source, carrier, stored);
        if kept {
            let memlet = old.memlet.map(|memlet| Memlet {
                other_subset: Some(Subset::point([Expr::Int(0)])),
                data_is_source: false,
                ..memlet
            });
            self.state.add_edge(carrier, map.exit, Edge { src_connector: None, memlet, ..old });
        } else if let Some(outer) = self.state.remove_edge(outer) {
            let exit = &mut self.state[map.exit];
            exit.inputs.retain(|connector, _| Some(connector) != old.dst_connector.as_ref());
            exit.outputs.retain(|connector, _| Some(connector) != outer.src_connector.as_ref());
        }
        carrier
    }

    /// Moves the paths that still go through one entry or exit to another, and removes it.
    fn move_gate(&mut self, from: NodeId, to: NodeId, results: &BTreeSet<NodeId>) {
        let mut moved = vec![];
        let mut passages: BTreeMap<String, [Option<Name>; 2]> = BTreeMap::new();
        let is_entry = self.state[from].is_entry();
        for link in self.state.incoming(from).into_iter().chain(self.state.outgoing(from)) {
            let is_outer_input = is_entry && link.dst == from;
            let is_cut = link.edge.memlet.is_some() && is_outer_input && self.state.edges_after(link.id).is_empty();
            if !is_cut
                && !(is_outer_input && (results.contains(&link.src) || self.state[link.src].kind == NodeKind::Exit(to)))
            {
                moved.push((link.src, link.dst, link.edge.clone()));
            }
        }
        for (src, dst, mut edge) in moved {
            let (connector, side) =
                if dst == from { (&mut edge.dst_connector, 0) } else { (&mut edge.src_connector, 1) };
            if let Some((_, passage)) = connector.as_ref().and_then(|name| name.split_once('_')) {
                *connector =
                    passages.entry(passage.into()).or_insert_with(|| new_passage(&mut self.state[to]))[side].clone();
            }
            let [src, dst] = [src, dst].map(|end| if end == from { to } else { end });
            self.state.add_edge(src, dst, edge);
        }
        self.state.remove_node(from);
    }
}

fn to_scalar(memlet: &mut Memlet, name: &Name) {
    (memlet.data, memlet.subset, memlet.volume) = (name.clone(), Subset::point([Expr::Int(0)]), None);
}

/// Whether two subsets are the same element, and no other point of the map has it.
fn is_same_own_point<'a>(a: &Subset, b: &Subset, parameters: impl Iterator<Item = &'a Name> + Clone) -> bool {
    let [ours, theirs] = [a, b].map(|subset| subset.starts().iter().map(Expr::simplified).collect::<Vec<_>>());
    let identifies = |index: &Expr, parameter: &Name| {
        linear_in(index, parameter)
            .is_some_and(|(factor, rest)| factor != 0 && parameters.clone().all(|other| !rest.names().contains(other)))
    };
    a.is_point()
        && b.is_point()
        && ours == theirs
        && parameters.clone().all(|parameter| ours.iter().any(|index| identifies(index, parameter)))
}
