//! Loops, branches, maps around them, and nested graphs.

use super::Generator;
use super::context::{Context, Counter, Extent, Mode, Slot};
use crate::build::{Flow, assign, branch, count, expr, sequence, state};
use offlow_core::graph::{Block, BlockKind, Jump, LoopTest, NodeKind, Passing, Region};
use offlow_core::{Container, ContainerKind, Expr, Scalar};

/// Beyond this many visits to one point, no more loops are put around it.
const MOST_TRIPS: i64 = 400;

/// One loop of a nest, or one parameter of a map.
#[derive(Clone)]
pub struct Level {
    pub counter: Counter,
    /// The first value, and one past the last.
    pub bounds: [String; 2],
    /// Only loops count down.
    pub step: i64,
    pub is_map: bool,
    /// Iterations are independent, as a map's always are.
    pub is_divided: bool,
}

/// A nest about the slot `target`.
#[derive(Clone, Copy)]
pub struct Nest<'a> {
    pub levels: &'a [Level],
    pub target: usize,
    /// The target is indexed by the bare counters.
    pub exactly: bool,
    pub leaf: Leaf<'a>,
}

#[derive(Clone, Copy)]
pub enum Leaf<'a> {
    Random,
    Work(&'a dyn Fn(&mut Generator, &Context, &mut Flow)),
}

impl Generator {
    pub(super) fn level(&mut self, extent: Extent, axis: Option<usize>, margins: [i64; 2], is_map: bool) -> Level {
        let counter = Counter { name: self.fresh(if is_map { "p" } else { "i" }), extent, margins, axis };
        Level {
            counter,
            bounds: [margins[0].to_string(), format!("{extent} - {}", margins[1])],
            step: 1,
            is_map,
            is_divided: is_map,
        }
    }

    /// A range that may be strided, triangular or empty.
    fn random_level(&mut self, context: &Context, extent: Extent, axis: Option<usize>, is_map: bool) -> Level {
        let margins = [(); 2].map(|()| *self.dice.pick(&[0, 0, 0, 0, 1, 1, 2]));
        let mut level = self.level(extent, axis, margins, is_map);
        let outer = self.dice.any(context.counters.iter().filter(|outer| outer.extent == extent));
        match (self.dice.below(12), outer) {
            (0..=2, Some(outer)) => (level.bounds[1], level.counter.margins[1]) = (outer.name.clone(), 1),
            (3 | 4, Some(outer)) => (level.bounds[0], level.counter.margins[0]) = (outer.plus(1), 1),
            (5, _) => level.step = self.dice.between(2, 3),
            (6, _) if !context.small.is_empty() => {
                (level.bounds[1], level.counter.margins[1]) = (self.dice.pick(&context.small).clone(), 1)
            }
            (7, _) if self.dice.chance(30) => {
                (level.bounds[0], level.counter.margins[0]) = (self.dice.pick(&["N", "M"]).to_string(), 0)
            }
            _ => {}
        }
        if !is_map && self.dice.chance(20) {
            level.step = -level.step;
        }
        Level { is_divided: is_map || self.dice.chance(55), ..level }
    }

    /// Levels over some of the target's dimensions, and perhaps over one more.
    pub(super) fn random_levels(&mut self, context: &Context, target: usize, maps: usize) -> Vec<Level> {
        let mut axes: Vec<_> = context.slots[target]
            .free()
            .into_iter()
            .filter(|_| self.dice.chance(85))
            .map(|(at, e)| (Some(at), e))
            .collect();
        if axes.is_empty() || self.dice.chance(25) {
            axes.push((None, *self.dice.pick(&[Extent::N, Extent::N, Extent::M, Extent::M, Extent::Three])));
        }
        if self.dice.chance(35) {
            axes = self.dice.shuffled(axes);
        }
        let (mut levels, mut inner) = (vec![], context.clone());
        for (axis, extent) in axes {
            if inner.trips <= MOST_TRIPS {
                let is_map = self.dice.chance(maps);
                levels.push(self.random_level(&inner, extent, axis, is_map));
                inner = self.inside(&inner, &levels[levels.len() - 1..]);
            }
        }
        levels
    }

    fn inside(&self, context: &Context, levels: &[Level]) -> Context {
        let mut inner = context.clone();
        inner.counters.extend(levels.iter().map(|level| level.counter.clone()));
        inner.trips *= levels.iter().map(|level| self.size(level.counter.extent)).product::<i64>();
        inner
    }

    fn enter(&mut self, context: &Context, levels: &[Level], nest: Nest<'_>) -> Context {
        let mut inner = self.inside(context, levels);
        inner.in_loop = !levels[0].is_map;
        if levels[0].is_divided {
            let counters: Vec<_> = levels.iter().map(|level| level.counter.clone()).collect();
            inner.divide(&mut self.dice, &counters, levels[0].is_map, nest.target, nest.exactly);
        }
        inner
    }

    pub(super) fn nest(&mut self, context: &Context, nest: Nest<'_>) -> Vec<Block> {
        match (nest.levels, nest.leaf) {
            ([], Leaf::Random) if self.dice.chance(45) => self.blocks(context, 3),
            ([level, levels @ ..], _) if !level.is_map => {
                let inner = self.enter(context, std::slice::from_ref(level), nest);
                let body = self.nest(&inner, Nest { levels, ..nest });
                vec![self.counted(level, body)]
            }
            _ => vec![state(|flow| self.nest_in_state(context, nest, flow))],
        }
    }

    pub(super) fn nest_in_state(&mut self, context: &Context, nest: Nest<'_>, flow: &mut Flow) {
        let Some(first) = nest.levels.first() else {
            return match nest.leaf {
                Leaf::Work(work) => work(self, context, flow),
                Leaf::Random if self.budget > 0 && self.dice.chance(20) => {
                    self.call(context, flow, |this, inner| this.blocks(inner, 3))
                }
                Leaf::Random => self.tasklet(context, nest.target, flow),
            };
        };
        if !first.is_map {
            return self.call(context, flow, |this, inner| this.nest(inner, nest));
        }
        let is_rectangular = |level: &Level| {
            !nest.levels.iter().any(|other| {
                level.bounds.iter().any(|bound| expr(bound).names().contains(&offlow::Name::from(&other.counter.name)))
            })
        };
        let joined = nest.levels[1..]
            .iter()
            .take_while(|level| level.is_map && is_rectangular(level) && self.dice.chance(75))
            .count();
        let (own, levels) = nest.levels.split_at(1 + joined);
        let param = |Level { counter, bounds: [start, end], step, .. }: &Level| {
            format!("{}={start}:{end}:{step}", counter.name)
        };
        let (params, mut inner) =
            (own.iter().map(param).collect::<Vec<_>>().join(", "), self.enter(context, own, nest));
        flow.map(&self.fresh("map"), &params, |flow| {
            while matches!(nest.leaf, Leaf::Random) && self.dice.chance(25) {
                self.private(&mut inner, flow);
            }
            self.nest_in_state(&inner, Nest { levels, ..nest }, flow);
        });
    }

    /// A loop, as a region of its own or as a cycle of states.
    fn counted(&mut self, Level { counter, bounds: [low, high], step, .. }: &Level, body: Vec<Block>) -> Block {
        let name = &counter.name;
        let (start, condition) = match (*step > 0, self.dice.chance(70)) {
            (true, true) => (low.clone(), format!("{name} < {high}")),
            (true, false) => (low.clone(), format!("{name} <= {high} - 1")),
            (false, true) => (format!("{high} - 1"), format!("{name} >= {low}")),
            (false, false) => (format!("{high} - 1"), format!("{name} > {low} - 1")),
        };
        let mut block = count(name, &start, &condition, *step, body);
        let BlockKind::Loop(repeated) = &mut block.kind else { return block };
        let leaves =
            repeated.body.all_blocks().iter().any(|block| matches!(block.kind, BlockKind::Break | BlockKind::Continue));
        if !leaves && self.dice.chance(6) {
            repeated.test = LoopTest::AfterUpdate;
            let mut entered = repeated.condition.clone();
            entered.substitute(&|own| (own == name).then(|| expr(&start)));
            return branch(vec![(&entered.to_string(), vec![block]), ("", vec![assign(name, "0")])]);
        }
        if leaves || self.dice.chance(88) {
            return block;
        }
        let mut region = Region::default();
        let [before, guard, after] = ["before", "guard", "after"]
            .map(|label| region.blocks.add_node(Block { label: label.into(), ..state(|_| {}) }));
        let body = region.blocks.add_node(Block::new("body", BlockKind::Region(std::mem::take(&mut repeated.body))));
        region.blocks.add_edge(before, guard, Jump { assignments: repeated.init.clone(), ..Jump::default() });
        region.blocks.add_edge(guard, body, Jump { condition: expr(&condition), ..Jump::default() });
        region.blocks.add_edge(
            guard,
            after,
            Jump { condition: expr(&format!("not ({condition})")), ..Jump::default() },
        );
        region.blocks.add_edge(body, guard, Jump { assignments: repeated.update.clone(), ..Jump::default() });
        region.start = Some(before);
        Block::new("cycle", BlockKind::Region(region))
    }

    /// At least one statement, and at most `most`.
    pub(super) fn blocks(&mut self, context: &Context, most: usize) -> Vec<Block> {
        let (mut context, mut blocks) = (context.clone(), vec![]);
        for _ in 0..most {
            self.budget -= 1;
            self.statement(&mut context, &mut blocks);
            if self.budget <= 0 || (most < 6 && self.dice.chance(50)) {
                break;
            }
        }
        blocks
    }

    fn statement(&mut self, context: &mut Context, blocks: &mut Vec<Block>) {
        let target = context.find(&mut self.dice, Slot::is_writable).expect("some slot stays writable");
        let may_repeat = context.trips <= MOST_TRIPS / 4;
        match self.dice.below(if self.budget < 0 { 6 } else { 27 }) {
            6..=10 if may_repeat => {
                let levels = self.random_levels(context, target, 20);
                blocks.extend(self.nest(context, Nest { levels: &levels, target, exactly: false, leaf: Leaf::Random }));
                if !levels[0].is_map && self.dice.chance(12) {
                    context.values.push(levels[0].counter.name.clone());
                }
            }
            11 | 12 => {
                let conditions = [self.condition(context), self.condition(context), String::new()];
                let taken = conditions.iter().enumerate().filter(|(arm, _)| *arm == 0 || self.dice.chance(35));
                let taken: Vec<_> = taken.map(|(_, condition)| condition.as_str()).collect();
                blocks.push(branch(taken.into_iter().map(|condition| (condition, self.blocks(context, 2))).collect()));
            }
            13 | 14 if context.in_loop || context.is_nested => {
                let ways = [BlockKind::Break, BlockKind::Continue];
                let leave = if context.in_loop { self.dice.pick(&ways).clone() } else { BlockKind::Return };
                blocks.push(branch(vec![(&self.condition(context), vec![Block::new("leave", leave)])]));
                self.statement(context, blocks);
            }
            15 => {
                let name = self.fresh("k");
                blocks.push(assign(&name, &context.element(&mut self.dice, &context.index).replace("Mod(", "py_mod(")));
                context.small.push(name);
                self.statement(context, blocks);
            }
            16 | 17 if may_repeat => {
                blocks.extend(self.transient(context));
                self.statement(context, blocks);
            }
            18..=21 if may_repeat => match self.known_shape(context) {
                Some(shape) => blocks.extend(shape),
                None => self.statement(context, blocks),
            },
            22 | 23 => {
                blocks.push(self.carried_symbol(context));
                self.statement(context, blocks);
            }
            24 if may_repeat => {
                let (name, inner) =
                    (self.fresh("round"), Context { trips: 3 * context.trips, in_loop: true, ..context.clone() });
                let condition = format!("{name} < 3 and {}", self.condition(context));
                blocks.push(count(&name, "0", &condition, 1, self.blocks(&inner, 2)));
            }
            25 if !context.is_nested
                && context.slots[target].mode == Mode::Write
                && !context.slots[target].free().is_empty() =>
            {
                blocks.extend(self.through_reference(context, target));
            }
            _ => blocks.push(state(|flow| self.operations(context, flow))),
        }
    }

    /// Starts a symbol, or changes one: a count, a last value, or a recurrence.
    fn carried_symbol(&mut self, context: &mut Context) -> Block {
        let Some(name) = self.dice.any(&context.assignable).filter(|_| self.dice.chance(85)).cloned() else {
            let name = self.fresh("c");
            context.values.push(name.clone());
            context.assignable.push(name.clone());
            return assign(&name, "1");
        };
        let other = self.dice.any(&context.counters).map_or("N", |counter| &counter.name);
        let values = [format!("{name} + 1"), other.into(), format!("(2 * {name} + {other}) % 7")];
        assign(&name, &values[self.dice.below(values.len())])
    }

    /// Work on a reference that a branch aims at one line of the target or at another.
    fn through_reference(&mut self, context: &Context, target: usize) -> Vec<Block> {
        let (slot, mut inner) = (&context.slots[target], context.clone());
        let (line, _) = *self.dice.pick(&slot.free());
        inner.slots[target] = self.alias(slot, line, ContainerKind::Reference);
        let [first, second] = [(); 2].map(|()| {
            let region = context.line(&mut self.dice, slot, line);
            vec![state(|flow| flow.aim(&inner.slots[target].name, &region))]
        });
        [vec![branch(vec![(&self.condition(context), first), ("", second)])], self.blocks(&inner, 2)].concat()
    }

    fn condition(&mut self, context: &Context) -> String {
        let symbol = self.dice.any(context.symbols()).unwrap_or("N".into());
        let slot = context.find(&mut self.dice, Slot::is_readable).map(|at| &context.slots[at]);
        match (self.dice.below(6), slot) {
            (0, _) => format!("{symbol} % 2 == 0"),
            (1, _) => {
                format!("{symbol} {} {}", self.dice.pick(&["<", ">", "==", "!="]), self.dice.pick(&["0", "2", "M - 1"]))
            }
            (_, None) | (2, _) => "N > M".into(),
            (_, Some(slot)) => {
                let is_scalar = self.sdfg.containers[slot.name.as_str()].kind == ContainerKind::Scalar;
                let value = if is_scalar { slot.name.clone() } else { context.element(&mut self.dice, slot) };
                format!(
                    "{} {} {}",
                    value.replace("Mod(", "py_mod("),
                    self.dice.pick(&["<", ">", ">=", "!="]),
                    self.dice.between(0, 5)
                )
            }
        }
    }

    /// A nested graph. It sees the slots either whole, or through windows that leave their pinned dimensions out.
    pub(super) fn call(
        &mut self,
        context: &Context,
        flow: &mut Flow,
        body: impl FnOnce(&mut Self, &Context) -> Vec<Block>,
    ) {
        let passing = if self.dice.chance(60) { Passing::Window } else { Passing::Whole };
        let outer = std::mem::replace(&mut self.sdfg, Self::empty_graph());
        let (mut inner, renames) =
            (Context { in_loop: false, is_nested: true, assignable: vec![], ..context.clone() }, self.dice.chance(50));
        for slot in inner.slots.iter_mut().chain([&mut inner.index]) {
            let mut container = Container { transient: false, ..outer.containers[slot.name.as_str()].clone() };
            if container.kind == ContainerKind::Reference {
                container.kind = ContainerKind::Array;
            }
            if passing == Passing::Window && !slot.axes.iter().all(|axis| axis.dropped) {
                let kept =
                    slot.axes.iter().filter(|axis| !axis.dropped).zip(container.shape.iter().zip(&container.strides));
                let (shape, strides): (Vec<Expr>, Vec<Expr>) =
                    kept.filter(|(axis, _)| axis.pinned.is_none()).map(|(_, (a, b))| (a.clone(), b.clone())).unzip();
                container = match shape.len() {
                    0 => Container::scalar(container.dtype),
                    rank => Container { shape, strides, offset: vec![0.into(); rank], ..container },
                };
                slot.axes.iter_mut().for_each(|axis| axis.dropped = axis.pinned.is_some());
                slot.base = 0;
            }
            slot.name += if renames { "_" } else { "" };
            self.sdfg.containers.insert(slot.name.as_str().into(), container);
        }
        let blocks = body(self, &inner);
        let mut sdfg = std::mem::replace(&mut self.sdfg, outer);
        sdfg.body = sequence(blocks);

        let (mut used, written) = (sdfg.body.names(), sdfg.written_containers());
        used.extend(sdfg.body.states().flat_map(|state| state.accesses().into_keys().cloned()));
        sdfg.containers.retain(|name, _| used.contains(name));
        let (mut inputs, mut outputs) = (vec![], vec![]);
        let pairs = inner.slots.iter().zip(&context.slots).chain([(&inner.index, &context.index)]);
        for (own, outer) in pairs.filter(|(own, _)| used.contains(own.name.as_str())) {
            let wire = format!("{}={}", own.name, outer.whole());
            match (outer.mode, written.contains(own.name.as_str())) {
                (Mode::Combine { operator, shared: true }, _) => outputs.push(format!("{wire}? {operator}")),
                (_, true) => {
                    outputs.push(format!("{wire}?"));
                    inputs.push(wire);
                }
                (_, false) => inputs.push(wire),
            }
        }
        let free = sdfg.free_symbols();
        sdfg.symbols = free.iter().map(|name| (name.clone(), Scalar::I64.into())).collect();
        sdfg.name = self.fresh("nested").into();
        let symbols: Vec<_> = free.iter().map(|name| format!("{name}={name}")).collect();
        let id = flow.nested(sdfg, &symbols, &inputs, &outputs);
        if let NodeKind::Nested(nested) = &mut flow.state[id].kind {
            nested.passing = passing;
        }
    }
}
