//! The shapes of program that the optimisers look for, which chance alone would seldom give.

use super::Generator;
use super::context::{Context, Counter, Extent, Mode, Slot};
use super::control::{Leaf, Level, Nest};
use crate::build::{Flow, count, state};
use offlow_core::graph::Block;

/// The counter among these that is meant for this dimension.
fn counter_of(levels: &[Level], axis: usize) -> &Counter {
    levels
        .iter()
        .map(|level| &level.counter)
        .find(|counter| counter.axis == Some(axis))
        .expect("a level for each dimension")
}

impl Generator {
    pub(super) fn known_shape(&mut self, context: &Context) -> Option<Vec<Block>> {
        let target = context.find(&mut self.dice, |slot| slot.mode == Mode::Write && !slot.free().is_empty())?;
        let elements: i64 = context.slots[target].free_extents().into_iter().map(|extent| self.size(extent)).product();
        if context.trips * elements > 5000 {
            return None;
        }
        Some(match self.dice.below(8) {
            0..=2 => self.stencil_chain(context, target),
            3..=5 => self.recurrence(context, target),
            6 => self.running_total(context, target),
            _ => self.dependent_steps(context, target),
        })
    }

    /// Stages that each read the neighbours in the one before, and of which the last writes where the first reads.
    fn stencil_chain(&mut self, context: &Context, target: usize) -> Vec<Block> {
        let (slot, mut context) = (&context.slots[target], context.clone());
        let mut stages = vec![target];
        for _ in 0..self.dice.between(1, 3) {
            let is_alike = |other: &Slot| other.mode == Mode::Write && other.free_extents() == slot.free_extents();
            let existing =
                context.find(&mut self.dice, is_alike).filter(|at| !stages.contains(at) && self.dice.chance(60));
            stages.push(existing.unwrap_or_else(|| {
                let name = self.fresh("stage");
                // It is written only in part, so nothing else may read it.
                let mode = Mode::Combine { operator: "+", shared: true };
                context.slots.push(Slot { mode, ..self.declare(&name, &slot.free_extents(), self.dtype, true) });
                context.slots.len() - 1
            }));
        }
        stages.push(target);
        let (mut margin, mut steps) = (0, vec![]);
        for pair in stages.windows(2) {
            let (radius, is_whole) = (*self.dice.pick(&[0, 1, 1, 1, 1, 2]), context.slots[pair[0]].mode == Mode::Write);
            margin = radius + if is_whole { 0 } else { margin };
            steps.push((pair[0], pair[1], radius, margin));
        }
        let stage = |this: &mut Self, flow: &mut Flow, &(from, to, radius, margin): &(usize, usize, i64, i64)| {
            let levels: Vec<_> =
                slot.free_extents().into_iter().map(|extent| this.level(extent, None, [margin; 2], true)).collect();
            let at = |slot: &Slot, offsets: &mut dyn FnMut() -> i64| {
                let mut counters = levels.iter().map(|level| &level.counter);
                slot.at(|_, _| counters.next().expect("a level for each dimension").plus(offsets()))
            };
            let reads = 0..this.dice.between(1, 5);
            let mut inputs: Vec<_> = reads
                .map(|n| format!("near{n}={}", at(&context.slots[from], &mut || this.dice.between(-radius, radius))))
                .collect();
            if context.slots[to].mode == Mode::Write && this.dice.chance(40) {
                inputs.push(format!("near{}={}", inputs.len(), at(&context.slots[to], &mut || 0)));
            }
            let operands: Vec<_> = (0..inputs.len()).map(|n| format!("near{n}")).collect();
            let (code, output) =
                (format!("out = {}", this.formula(&context, &operands)), at(&context.slots[to], &mut || 0));
            let params: Vec<_> =
                levels.iter().map(|l| format!("{}={}:{}", l.counter.name, l.bounds[0], l.bounds[1])).collect();
            flow.map(&this.fresh("stencil"), &params.join(", "), |flow| {
                _ = flow.tasklet(&inputs, &code, &[format!("out={output}")])
            });
        };
        let states = steps.chunks(*self.dice.pick(&[1, 2, 4, 4]));
        let body = states.map(|steps| state(|flow| steps.iter().for_each(|step| stage(self, flow, step)))).collect();
        if self.dice.chance(25) {
            return body;
        }
        let (time, end) = (self.fresh("time"), *self.dice.pick(&["0", "1", "2", "5", "9", "min(M, 7)"]));
        vec![count(&time, "0", &format!("{time} < {end}"), 1, body)]
    }

    /// Each element depends on neighbours along the dimensions that are loops: scans, column sweeps and wavefronts.
    fn recurrence(&mut self, context: &Context, target: usize) -> Vec<Block> {
        let axes = self.dice.shuffled(context.slots[target].free());
        let carried = self.dice.below(axes.len());
        let mut levels = vec![];
        for (position, (axis, extent)) in axes.into_iter().enumerate() {
            let is_carried = position == carried || self.dice.chance(40);
            let is_map = !is_carried && self.dice.chance(60);
            let step = if !is_map && self.dice.chance(25) { -1 } else { 1 };
            let behind = if is_carried { *self.dice.pick(&[1, 1, 1, 2]) } else { 0 };
            let ahead = i64::from(is_carried && self.dice.chance(40));
            let level =
                self.level(extent, Some(axis), if step > 0 { [behind, ahead] } else { [ahead, behind] }, is_map);
            levels.push(Level { step, is_divided: !is_carried, ..level });
        }
        let work = |this: &mut Self, context: &Context, flow: &mut Flow| {
            let slot = &context.slots[target];
            let (mut inputs, mut others) = (vec![], context.clone());
            others.slots.remove(target);
            let count = this.dice.between(0, 2);
            let mut operands = this.operands(&others, count, &mut inputs);
            let value = if this.dice.chance(35) {
                let behind =
                    |axis| levels.iter().find(|level| level.counter.axis == Some(axis)).map_or(0, |level| -level.step);
                inputs.push(format!("last={}", slot.at(|axis, _| counter_of(&levels, axis).plus(behind(axis)))));
                let term = this.formula(context, &operands);
                if this.dice.chance(70) { format!("last + ({term})") } else { format!("max(last, {term})") }
            } else {
                for n in 0..this.dice.between(1, 4) {
                    inputs
                        .push(format!("near{n}={}", slot.at(|axis, _| counter_of(&levels, axis).near(&mut this.dice))));
                    operands.push(format!("near{n}"));
                }
                this.formula(context, &operands)
            };
            let output = slot.at(|axis, _| counter_of(&levels, axis).name.clone());
            flow.tasklet(&inputs, &format!("out = {value}"), &[format!("out={output}")]);
        };
        self.nest(context, Nest { levels: &levels, target, exactly: true, leaf: Leaf::Work(&work) })
    }

    /// A scalar that one loop adds to, and stores on each trip.
    fn running_total(&mut self, context: &Context, target: usize) -> Vec<Block> {
        let (slot, total) = (&context.slots[target], self.fresh("total"));
        self.declare(&total, &[], self.dtype, true);
        let (line, extent) = *self.dice.pick(&slot.free());
        let Level { counter, bounds: [low, high], .. } = self.level(extent, None, [0, 0], false);
        let output =
            slot.at(
                |axis, extent| {
                    if axis == line { counter.name.clone() } else { context.subscript(&mut self.dice, extent) }
                },
            );
        let (mut inner, mut inputs) = (context.clone(), vec![format!("before={total}")]);
        inner.slots.remove(target);
        inner.counters.push(counter.clone());
        let operands = self.operands(&inner, 1, &mut inputs);
        let code = format!("out = before + ({})", self.formula(&inner, &operands));
        let mut body = vec![
            state(|flow| _ = flow.tasklet(&inputs, &code, &[format!("out={total}")])),
            state(|flow| _ = flow.tasklet(&[format!("sum={total}")], "out = sum", &[format!("out={output}")])),
        ];
        body.rotate_left(self.dice.below(2));
        let start = state(|flow| _ = flow.tasklet(super::dataflow::NONE, "out = 1", &[format!("out={total}")]));
        vec![start, count(&counter.name, &low, &format!("{} < {high}", counter.name), 1, body)]
    }

    /// As in a triangular solve: each step sums over what the earlier ones found, and finds one more element.
    fn dependent_steps(&mut self, context: &Context, target: usize) -> Vec<Block> {
        let (slot, sum) = (&context.slots[target], self.fresh("sum"));
        self.declare(&sum, &[], self.dtype, true);
        let (line, extent): (usize, Extent) = *self.dice.pick(&slot.free());
        let [step, earlier] = [false, true].map(|is_map| self.level(extent, None, [0, 0], is_map).counter);
        let fixed: Vec<_> = slot.axes.iter().map(|axis| context.subscript(&mut self.dice, axis.extent)).collect();
        let at = |counter: &Counter| {
            slot.at(|axis, _| if axis == line { counter.name.clone() } else { fixed[axis].clone() })
        };
        let (mut inner, mut inputs) = (context.clone(), vec![format!("found={}", at(&earlier))]);
        inner.counters.extend([step.clone(), earlier.clone()]);
        let operands = [self.operands(&inner, 1, &mut inputs), vec!["found".into()]].concat();
        let (term, label) = (format!("out = {}", self.formula(&inner, &operands)), self.fresh("sum"));
        let body = state(|flow| {
            flow.tasklet(super::dataflow::NONE, "out = 0", &[format!("out={sum}")]);
            flow.map(&label, &format!("{}=0:{}", earlier.name, step.name), |flow| {
                _ = flow.tasklet(&inputs, &term, &[format!("out={sum}[0] +")])
            });
            flow.tasklet(
                &[format!("total={sum}"), format!("own={}", at(&step))],
                "out = py_mod(own - total, 17)",
                &[format!("out={}", at(&step))],
            );
        });
        vec![count(&step.name, "0", &format!("{} < {extent}", step.name), 1, vec![body])]
    }
}
