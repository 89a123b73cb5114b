//! Fetches single elements for the host, where a copy of their whole array could not leave the loop.
//!
//! A condition, a bound, a map range or a host tasklet that reads one element of device data reads a host scalar
//! afterwards, and a copy just before it fills that scalar.

use super::Homes;
use super::locate::Locations;
use crate::offload::flow::{BlockRef, Flow, Nest, Role, Site};
use crate::offload::survey::{Anchor, Effect, Reach, Survey, Traffic, is_single};
use offlow_core::data::Side;
use offlow_core::expr::{BinaryOp, Code, UnaryOp};
use offlow_core::graph::{Block, BlockKind, Edge, LoopTest, Memlet, Node, NodeId, NodeKind, State};
use offlow_core::{Container, DataType, Expr, Name, Sdfg, Subset};
use std::collections::BTreeSet;

/// Returns whether anything is fetched.
pub(super) fn run(sdfg: &mut Sdfg, survey: &Survey, locations: &Locations, homes: &Homes) -> bool {
    let mut on_device = Traffic::new(&survey.flow);
    for (index, used, _) in locations.touching(survey).filter(|(_, used, side)| used.writes() && *side == Side::Device)
    {
        used.roots.iter().for_each(|root| on_device.record(root, index, true, survey.items[index].nest));
    }
    let is_stale = |sdfg: &Sdfg, name: &Name, nest: Nest| {
        let arrives_there = nest.loops == 0 && homes.get(name) == Some(&Side::Device);
        (arrives_there || on_device.is_written(name, nest))
            && sdfg.containers.get(name).is_some_and(|array| !is_single(array))
    };
    let mut changed = false;
    for (index, used, side) in locations.touching(survey) {
        let item = &survey.items[index];
        let (Anchor::Node(id), Some(port), Effect::Read, Side::Host) = (item.anchor, used.port, used.effect, side)
        else {
            continue;
        };
        if used.names != used.roots || !is_stale(sdfg, &used.roots[0], item.nest) {
            continue;
        }
        let state = survey.state(sdfg, item);
        let edge = state.link(port.edge).edge;
        let declared = edge.dst_connector.as_ref().and_then(|name| state[id].inputs.get(name)?.as_ref());
        let takes_value = matches!(&state[id].kind, NodeKind::Tasklet(tasklet) if !matches!(tasklet.code, Code::Unsupported { .. }))
            && !matches!(declared, Some(DataType::Pointer(_) | DataType::Vector(..)));
        let needs_whole = item.uses.iter().any(|other| other.writes() && other.roots.contains(&used.roots[0]));
        let element = edge
            .memlet
            .as_ref()
            .filter(|memlet| memlet.subset.is_point() && !memlet.allow_oob)
            .map(|memlet| memlet.subset.clone());
        let Some(element) = element.filter(|_| !needs_whole && (takes_value || used.reach == Reach::Host)) else {
            continue;
        };
        let scalar = holder(sdfg, &used.roots[0]);
        let state = survey.flow.state_mut(sdfg, item.block);
        let between = add_copy(state, port.access, element, &scalar);
        state.edge_mut(port.edge).memlet = Some(Memlet::new(scalar, Subset::point([Expr::Int(0)])));
        state.reconnect(port.edge, between, id);
        changed = true;
    }
    let stale =
        survey.control.iter().filter(|(point, used)| is_stale(sdfg, &used.names[0], survey.flow.points[*point].nest));
    let mut wanted: Vec<(BlockRef, Role, Name)> = stale
        .filter(|(_, used)| used.names == used.roots)
        .filter_map(|(point, used)| {
            Some((survey.flow.points[*point].block?, survey.flow.points[*point].role, used.names[0].clone()))
        })
        .collect();
    wanted.sort();
    let mut states = vec![];
    for group in wanted.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)) {
        let mut fetcher = Fetcher {
            arrays: group.iter().map(|(.., name)| name).collect(),
            changing: BTreeSet::new(),
            fetched: vec![],
        };
        let sites = fetcher.rewrite_control(sdfg, &survey.flow, group[0].0, group[0].1);
        states.extend(sites.into_iter().filter(|_| !fetcher.fetched.is_empty()).map(|site| (site, fetcher.state())));
    }
    changed |= !states.is_empty();
    survey.flow.insert(sdfg, states);
    changed
}

fn holder(sdfg: &mut Sdfg, array: &Name) -> Name {
    let name = sdfg.fresh_name(&format!("{}_element", array.replace('.', "_")));
    sdfg.containers.insert(name.clone(), Container::scalar(sdfg.containers[array].dtype.clone()).transient());
    name
}

/// Returns the access node of the scalar.
fn add_copy(state: &mut State, array: NodeId, element: Subset, scalar: &Name) -> NodeId {
    let memlet = Memlet::copy(state[array].label(), element, Subset::point([Expr::Int(0)]));
    let target = state.add_node(Node::access(scalar.clone()));
    state.add_edge(array, target, Edge::new(None, None, memlet));
    target
}

struct Fetcher<'a> {
    arrays: BTreeSet<&'a Name>,
    /// The symbols that are assigned between the fetch and the read.
    changing: BTreeSet<Name>,
    /// The array, the element and the scalar that takes it.
    fetched: Vec<(Name, Subset, Name)>,
}

impl Fetcher<'_> {
    /// Returns the sites at which the elements must be fetched.
    fn rewrite_control(&mut self, sdfg: &mut Sdfg, flow: &Flow, block: BlockRef, role: Role) -> Vec<Site> {
        if role == Role::Jumps {
            let jumps: Vec<_> = flow
                .region(sdfg, block.region)
                .blocks
                .outgoing(block.id)
                .iter()
                .map(|link| (link.id, link.edge.clone()))
                .collect();
            for (index, (id, mut jump)) in jumps.into_iter().enumerate() {
                self.changing = jump.assignments.iter().map(|(name, _)| name.clone()).collect();
                self.rewrite(sdfg, &mut jump.condition, index > 0);
                let is_guarded = index > 0 || !jump.is_unconditional();
                jump.assignments.iter_mut().for_each(|(_, value)| self.rewrite(sdfg, value, is_guarded));
                *flow.region_mut(sdfg, block.region).blocks.edge_mut(id) = jump;
            }
            return vec![Site::After(block)];
        }
        let mut kind = std::mem::replace(&mut flow.block_mut(sdfg, block).kind, BlockKind::Break);
        let mut sites = vec![Site::Before(block)];
        match &mut kind {
            BlockKind::Branch(arms) => {
                let conditions = arms.iter_mut().filter_map(|arm| arm.condition.as_mut());
                conditions.enumerate().for_each(|(index, condition)| self.rewrite(sdfg, condition, index > 0));
            }
            BlockKind::Loop(repeated) => {
                self.changing = repeated.init.iter().chain(&repeated.update).map(|(name, _)| name.clone()).collect();
                let body = &repeated.body;
                let has_one_way_round = !body.all_blocks().iter().any(|inner| inner.kind == BlockKind::Continue)
                    && body.blocks.nodes().all(|(id, _)| !body.may_find_no_jump(id));
                if role == Role::LoopInit {
                    repeated.init.iter_mut().for_each(|(_, value)| self.rewrite(sdfg, value, false));
                } else if let (true, Some(region)) = (has_one_way_round, flow.body_of(block)) {
                    let ends =
                        body.forward_order().into_iter().filter(|&id| body.blocks.successors(id).next().is_none());
                    sites.retain(|_| repeated.test == LoopTest::First);
                    sites.extend(
                        ends.filter(|&id| !matches!(body.blocks[id].kind, BlockKind::Break | BlockKind::Return))
                            .map(|id| Site::After(BlockRef { region, id })),
                    );
                    self.rewrite(sdfg, &mut repeated.condition, true);
                }
            }
            _ => {}
        }
        flow.block_mut(sdfg, block).kind = kind;
        sites
    }

    /// A guarded read may not happen, and its indices may then be anything, so the fetch keeps them within the array.
    fn rewrite(&mut self, sdfg: &mut Sdfg, expr: &mut Expr, is_guarded: bool) {
        let is_known = |index: &Expr| {
            index.names().into_iter().all(|name| !self.changing.contains(name) && sdfg.container(name).is_none())
        };
        if let Expr::Index(base, indices) = expr
            && let Some(array) = base.as_name().filter(|name| self.arrays.contains(name)).cloned()
            && indices.len() == sdfg.containers[&array].rank()
            && indices.iter().all(|index| is_known(index) && is_index_arithmetic(index))
        {
            let bounded = indices.iter().zip(sdfg.containers[&array].whole().0).map(|(index, all)| {
                match is_guarded && *index != all.start {
                    true => Expr::binary(BinaryOp::Max, Expr::binary(BinaryOp::Min, index.clone(), all.end), all.start)
                        .simplified(),
                    false => index.clone(),
                }
            });
            let element = Subset::point(bounded);
            let known = self
                .fetched
                .iter()
                .find(|(name, other, _)| *name == array && *other == element)
                .map(|(.., scalar)| scalar.clone());
            *expr = Expr::Name(known.unwrap_or_else(|| {
                let scalar = holder(sdfg, &array);
                self.fetched.push((array, element, scalar.clone()));
                scalar
            }));
            return;
        }
        let guards = matches!(expr, Expr::Select(..) | Expr::Binary(BinaryOp::And | BinaryOp::Or, ..));
        for (position, child) in expr.children_mut().into_iter().enumerate() {
            self.rewrite(sdfg, child, is_guarded || (guards && position > 0));
        }
    }

    fn state(&self) -> Block {
        let mut state = State::default();
        for (array, element, scalar) in &self.fetched {
            let source = state.add_node(Node::access(array.clone()));
            add_copy(&mut state, source, element.clone(), scalar);
        }
        Block::new(format!("fetch_{}", self.fetched[0].2), BlockKind::State(state))
    }
}

/// Whether an expression of control flow means the same in a subset, and can be evaluated early without harm.
fn is_index_arithmetic(expr: &Expr) -> bool {
    use BinaryOp::{Add, FloorDiv, Max, Min, Mod, Mul, Rem, Sub};
    match expr {
        Expr::Name(_) | Expr::Int(_) => true,
        Expr::Unary(UnaryOp::Neg, a) => is_index_arithmetic(a),
        Expr::Binary(Add | Sub | Mul | Min | Max, a, b) => is_index_arithmetic(a) && is_index_arithmetic(b),
        Expr::Binary(FloorDiv | Mod | Rem, a, b) => {
            is_index_arithmetic(a) && b.as_int().is_some_and(|divisor| divisor > 0)
        }
        _ => false,
    }
}
