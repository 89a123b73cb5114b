//! Carries out a plan: the body of a loop becomes a nested graph inside a map.

use super::counted::Counted;
use super::effects::{Access, Effects, Setting};
use super::plan::{Plan, Sharing};
use super::updates::{Update, resolve_conflicts};
use crate::simplify::formula::{Formula, is_index_arithmetic};
use crate::simplify::steps::{Step, edit_chains, edit_steps, mentions};
use offlow_core::dependence::equal;
use offlow_core::expr::Combiner;
use offlow_core::graph::{Block, BlockKind, Edge, Map, Memlet, Nested, Node, NodeKind, Passing, Region, State};
use offlow_core::{Container, Expr, Lifetime, Name, Range, Scalar, Sdfg, Storage};
use std::collections::{BTreeMap, BTreeSet};

pub struct Outliner<'a> {
    outer: &'a mut Sdfg,
    label: Name,
    counted: Counted,
    inner: Sdfg,
    /// What runs before and after the map.
    before: Vec<Step>,
    after: Vec<Step>,
    inputs: BTreeSet<Name>,
    outputs: BTreeMap<Name, Option<Combiner>>,
}

impl<'a> Outliner<'a> {
    pub fn new(outer: &'a mut Sdfg, label: Name, counted: Counted, mut body: Region) -> Self {
        continue_by_returning(&mut body);
        let name: String = label.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect();
        let inner = Sdfg { body, generation: outer.generation, ..Sdfg::new(format!("trip_of_{name}")) };
        let (before, after, inputs, outputs) = Default::default();
        let mut outliner = Self { outer, label, counted, inner, before, after, inputs, outputs };
        outliner.name_bounds();
        outliner
    }

    /// Leaves the loop's variable as the loop would have.
    pub fn keep_variable(&mut self) {
        self.after.push(Step::Set(self.counted.variable.clone(), self.counted.final_value()));
    }

    pub fn finish(mut self, plan: &Plan, effects: &Effects, setting: &Setting) -> Vec<Step> {
        let reduced = |name: &Name| matches!(plan.get(name), Some(Sharing::Reduced(_)));
        if plan.keys().any(reduced) {
            self.inner.body.states_mut().into_iter().for_each(|state| resolve_conflicts(state, &reduced, self.outer));
        }
        for name in
            effects.inputs.iter().chain(&effects.passed).chain(&effects.named).filter(|name| !plan.contains_key(*name))
        {
            self.pass_in(name);
        }
        effects.private.iter().for_each(|name| self.own(name, name));
        for (name, sharing) in plan {
            match (sharing, self.outer.containers.contains_key(name)) {
                (Sharing::Reduced(combiner), false) => self.stand_in_for(name, Some(combiner)),
                (Sharing::Flagged, false) => self.stand_in_for(name, None),
                (Sharing::Flagged, true) => self.pass_out(name, None),

                (_, false) => {}
                (Sharing::Shared, true) => {
                    if effects.accesses(name).iter().any(Access::reads) {
                        self.pass_in(name);
                    }
                    self.pass_out(name, None);
                }
                (Sharing::Reduced(combiner), true) => self.pass_out(name, Some(combiner.clone())),
                (Sharing::Private, true) => self.own(name, name),
                (Sharing::Slice(dimension), true) => self.own_slice(name, *dimension),
                (Sharing::CopiedIn | Sharing::CopiedOut, true) => self.own_copy(name, *sharing == Sharing::CopiedIn),
            }
        }
        self.into_steps(setting)
    }

    /// A map's range holds only integer arithmetic on symbols, and does not see the variable.
    fn name_bounds(&mut self) {
        let Counted { variable, start, limit, stride, .. } = &mut self.counted;
        let assigned = self.inner.body.assigned_symbols();
        for (bound, role) in [(start, "start"), (limit, "limit"), (stride, "stride")] {
            let is_changed = bound.names().into_iter().any(|name| assigned.contains(name));
            if !is_index_arithmetic(bound, self.outer) || mentions(bound, variable) || is_changed {
                let name = self.outer.fresh_name(&format!("{variable}_{role}"));
                self.outer.symbols.insert(name.clone(), Scalar::I64.into());
                self.before.push(Step::Set(name.clone(), std::mem::replace(bound, Expr::Name(name))));
            }
        }
    }

    fn pass(&mut self, name: &Name) -> bool {
        let Some(container) = self.outer.containers.get(name) else { return false };
        let argument = Container { transient: false, lifetime: Lifetime::Scope, start_offset: 0, ..container.clone() };
        self.inner.containers.insert(name.clone(), argument);
        true
    }

    fn pass_in(&mut self, name: &Name) {
        if self.pass(name) {
            self.inputs.insert(name.clone());
        }
    }

    fn pass_out(&mut self, name: &Name, combiner: Option<Combiner>) {
        self.pass(name);
        self.outputs.insert(name.clone(), combiner);
    }

    /// Declares a transient of the inner graph that is like a container of the outer one.
    fn own(&mut self, name: &Name, like: &Name) {
        let container = Container { transient: true, storage: Storage::Default, ..self.outer.containers[like].clone() };
        self.inner.containers.insert(name.clone(), container);
        self.inner.constants.extend(self.outer.constants.get(like).map(|constant| (name.clone(), constant.clone())));
    }

    fn own_slice(&mut self, name: &Name, dimension: usize) {
        self.own(name, name);
        let container = &mut self.inner.containers[name];
        container.shape[dimension] = Expr::Int(1);
        container.offset[dimension] = Expr::Int(0);
        container.strides = offlow_core::data::row_major_strides(&container.shape);
        container.total_size = Expr::product(container.shape.iter().cloned());
        for state in self.inner.body.states_mut() {
            for id in state.links().iter().map(|link| link.id).collect::<Vec<_>>() {
                let ends =
                    [state.path_start(id).src, state.path_end(id).dst].map(|end| state[end].data() == Some(name));
                let Some(memlet) = state.edge_mut(id).memlet.as_mut().filter(|_| ends.contains(&true)) else {
                    continue;
                };
                let is_own = memlet.data == *name;
                let other = memlet.other_subset.as_mut().filter(|_| !is_own || ends == [true; 2]);
                for subset in other.into_iter().chain(is_own.then_some(&mut memlet.subset)) {
                    subset.0[dimension] = Range::point(Expr::Int(0));
                }
                memlet.volume = None;
            }
        }
        self.inner.body.edit_exprs(&mut |expr| {
            expr.rewrite(&mut |part| match part {
                Expr::Index(base, indices) if base.as_name() == Some(name) && dimension < indices.len() => {
                    indices[dimension] = Expr::Int(0)
                }
                _ => {}
            });
        });
    }

    fn fresh_name(&self, base: &str) -> Name {
        let mut name = self.outer.fresh_name(&base.replace('.', "_"));
        while self.inner.containers.contains_key(&name) || self.inner.symbols.contains_key(&name) {
            name = self.outer.fresh_name(&format!("{name}_"));
        }
        name
    }

    /// Gives each trip a twin, which is filled at its start or, on the last trip, stored at its end.
    fn own_copy(&mut self, name: &Name, inwards: bool) {
        let twin = self.fresh_name(&format!("{name}_private"));
        self.inner.body.rename(&|other| (other == name).then(|| twin.clone()));
        self.own(&twin, name);
        self.inner.containers[&twin].lifetime = Lifetime::Scope;
        let (source, destination) = if inwards { (name, &twin) } else { (&twin, name) };
        let (mut state, whole) = (State::default(), self.outer.containers[name].whole());
        let [from, to] = [source, destination].map(|data| state.add_node(Node::access(data.clone())));
        state.add_edge(from, to, Edge::new(None, None, Memlet::copy(source.clone(), whole.clone(), whole)));
        let copy = Step::state(format!("copy_{twin}"), state);
        let is_last = equal(Expr::Name(self.counted.variable.clone()), self.counted.last());
        edit_steps(&mut self.inner.body, |steps| match inwards {
            true => [copy].into_iter().chain(steps).collect(),
            false => steps.into_iter().chain([Step::only_if("last_trip", is_last, vec![copy])]).collect(),
        });
        if inwards { self.pass_in(name) } else { self.pass_out(name, None) }
    }

    /// A map cannot set a symbol, so a scalar stands in for it while the map runs.
    fn stand_in_for(&mut self, name: &Name, combiner: Option<&Combiner>) {
        let dtype = self.outer.symbols[name].clone();
        let (total, term) = (self.fresh_name(&format!("{name}_total")), self.fresh_name(&format!("{name}_term")));
        self.outer.containers.insert(total.clone(), Container::scalar(dtype.clone()).transient());
        self.inner.symbols.insert(term.clone(), dtype);
        let outer = &*self.outer;
        let add = Formula { wcr: combiner.cloned(), ..Formula::scalar(&total, Expr::Name(term.clone())) };
        edit_chains(&mut self.inner.body, &mut |steps| {
            let rewritten = steps.into_iter().flat_map(|step| match step {
                Step::Set(target, value) if target == *name => {
                    let value = Update::of_symbol(name, &value, outer).map_or(value, |update| update.term);
                    vec![Step::Set(term.clone(), value), add.clone().into_step(outer)]
                }
                step => vec![step],
            });
            (rewritten.collect(), true)
        });
        self.before.push(Formula::scalar(&total, Expr::Name(name.clone())).into_step(outer));
        self.after.push(Step::Set(name.clone(), Expr::Name(total.clone())));
        self.pass_out(&total, combiner.cloned());
    }

    fn into_steps(self, setting: &Setting) -> Vec<Step> {
        let Self { outer, label, counted, mut inner, before, after, inputs, outputs } = self;
        let mut free = inner.free_symbols();
        free.retain(|name| {
            !outer.constants.contains_key(name)
                && (outer.symbols.contains_key(name) || !setting.inherited.contains(name))
        });
        for name in free.iter().chain(&inner.assigned_symbols()) {
            inner.symbols.extend(outer.symbols.get(name).map(|dtype| (name.clone(), dtype.clone())));
        }
        let symbol_mapping = free.into_iter().map(|name| (name.clone(), Expr::Name(name))).collect();
        let nested = Nested {
            label: inner.name.clone(),
            sdfg: inner,
            symbol_mapping,
            passing: Passing::Whole,
            no_inline: false,
        };
        let map =
            Map { label: label.clone(), params: vec![(counted.variable.clone(), counted.range())], ..Map::default() };

        let mut state = State::default();
        let entry = state.add_node(Node::new(NodeKind::MapEntry(map)));
        let body = state.add_node(Node::new(NodeKind::Nested(Box::new(nested))));
        let exit = state.add_node(Node::new(NodeKind::Exit(entry)));
        let summary = |name: &Name, wcr| Memlet {
            dynamic: true,
            wcr,
            ..Memlet::new(name.clone(), outer.containers[name].whole())
        };
        let passage = |state: &mut State, gate, name: &Name| {
            let [inward, outward] = ["IN", "OUT"].map(|side| Name::from(format!("{side}_{}", name.replace('.', "__"))));
            let node: &mut Node = &mut state[gate];
            node.inputs.insert(inward.clone(), None);
            node.outputs.insert(outward.clone(), None);
            (state.add_node(Node::access(name.clone())), inward, outward)
        };
        for name in &inputs {
            let (access, inward, outward) = passage(&mut state, entry, name);
            state[body].inputs.insert(name.clone(), None);
            state.add_edge(access, entry, Edge::new(None, Some(&inward), summary(name, None)));
            state.add_edge(entry, body, Edge::new(Some(&outward), Some(name), summary(name, None)));
        }
        for (name, combiner) in &outputs {
            let (access, inward, outward) = passage(&mut state, exit, name);
            state[body].outputs.insert(name.clone(), None);
            state.add_edge(body, exit, Edge::new(Some(name), Some(&inward), summary(name, combiner.clone())));
            state.add_edge(exit, access, Edge::new(Some(&outward), None, summary(name, combiner.clone())));
        }
        for (is_unconnected, from, to) in [(inputs.is_empty(), entry, body), (outputs.is_empty(), body, exit)] {
            if is_unconnected {
                state.add_edge(from, to, Edge::default());
            }
        }
        before.into_iter().chain([Step::state(label, state)]).chain(after).collect()
    }
}

/// Once a trip is a graph of its own, going on to the next trip is leaving that graph.
fn continue_by_returning(region: &mut Region) {
    for block in region.blocks.nodes_mut() {
        match block.kind {
            BlockKind::Continue => *block = Block::new(block.label.clone(), BlockKind::Return),
            BlockKind::Loop(_) => {}
            _ => block.regions_mut().into_iter().for_each(continue_by_returning),
        }
    }
}
