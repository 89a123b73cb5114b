//! What goes into states: tasklets, copies, views, library nodes, and the transients between them.

use super::Generator;
use super::context::{Context, Extent, Mode, Slot};
use super::control::{Leaf, Nest};
use crate::build::{Flow, container};
use offlow_core::expr::{Combiner, Reduction};
use offlow_core::graph::{Block, LibraryOp, Product};
use offlow_core::{Container, ContainerKind, Lifetime};

pub const NONE: &[&str] = &[];

impl Generator {
    /// A formula of these operands whose value is small, whatever theirs are.
    pub(super) fn formula(&mut self, context: &Context, operands: &[String]) -> String {
        let mut terms = vec![self.dice.between(0, 5).to_string()];
        for operand in operands {
            let other = self.dice.pick(operands);
            terms.push(match self.dice.below(9) {
                0 => format!("{operand} * py_mod({other}, 3)"),
                1 => format!("({operand} if {other} > 2 else 1)"),
                2 => format!("max({operand}, 1)"),
                3 => format!("abs({operand})"),
                4 | 5 => format!("{} * {operand}", self.dice.between(2, 3)),
                _ => operand.clone(),
            });
        }
        terms.extend(context.symbols().into_iter().filter(|_| self.dice.chance(35)));
        let sum = terms.into_iter().reduce(|sum, term| format!("{sum} {} {term}", self.dice.pick(&["+", "+", "-"])));
        format!("py_mod({}, {}) - 4", sum.unwrap_or_default(), self.dice.pick(&[13, 17, 19]))
    }

    /// Connects some readable elements, and returns how the code spells them.
    pub(super) fn operands(&mut self, context: &Context, count: i64, inputs: &mut Vec<String>) -> Vec<String> {
        let mut operands = vec![];
        for _ in 0..count {
            let Some(slot) = context.find(&mut self.dice, Slot::is_readable).map(|at| &context.slots[at]) else {
                break;
            };
            let (memlet, subscript) = self.access(context, slot, 10, inputs);
            let name = format!("in{}", inputs.len());
            inputs.push(format!("{name}={memlet}"));
            operands.push(name + &subscript);
        }
        operands
    }

    /// A memlet of one element, or one of a whole line with a subscript that is read from data.
    fn access(
        &mut self,
        context: &Context,
        slot: &Slot,
        indirect: usize,
        inputs: &mut Vec<String>,
    ) -> (String, String) {
        let Some((line, _)) = self.dice.any(slot.free()).filter(|_| self.dice.chance(indirect)) else {
            return (context.element(&mut self.dice, slot), String::new());
        };
        let name = format!("at{}", inputs.len());
        inputs.push(format!("{name}={}", context.element(&mut self.dice, &context.index)));
        (context.line(&mut self.dice, slot, line) + "?", format!("[{name}]"))
    }

    pub(super) fn tasklet(&mut self, context: &Context, target: usize, flow: &mut Flow) {
        let (mut inputs, mut outputs, mut code) = (vec![], vec![], String::new());
        let count = *self.dice.pick(&[0, 1, 1, 1, 2, 2, 2, 3, 4]);
        let mut operands = self.operands(context, count, &mut inputs);
        if self.dice.chance(10) {
            code += &format!("local = {}\n", self.formula(context, &operands));
            operands.push("local".into());
        }
        let second = context.find(&mut self.dice, Slot::is_writable).filter(|&at| at != target && self.dice.chance(25));
        for (slot, name) in
            [Some(target), second].into_iter().flatten().map(|at| &context.slots[at]).zip(["out", "other"])
        {
            let combines = matches!(slot.mode, Mode::Combine { .. });
            // A write through a pointer would change what a later read through one sees.
            let (mut memlet, subscript) = self.access(
                context,
                slot,
                if second.is_some() {
                    0
                } else if combines {
                    40
                } else {
                    8
                },
                &mut inputs,
            );
            let mut value = match operands.first().filter(|_| !combines && self.dice.chance(15)) {
                Some(copied) => copied.clone(),
                None => self.formula(context, &operands),
            };
            if let Mode::Combine { operator, shared } = slot.mode {
                value = if operator == "*" { format!("1 - 2 * py_mod({value}, 2)") } else { value };
                if shared || self.dice.chance(25) {
                    memlet += operator;
                } else {
                    inputs.push(format!("{name}_before={memlet}"));
                    let before = format!("{name}_before{subscript}");
                    value = if operator.len() == 1 {
                        format!("{before} {operator} ({value})")
                    } else {
                        format!("{operator}({before}, {value})")
                    };
                }
            }
            if let Some(tested) = operands.first().filter(|_| second.is_none() && self.dice.chance(15)) {
                code += &format!("if {tested} > 1:\n  ");
                memlet += "?";
            }
            code += &format!("{name}{subscript} = {value}\n");
            outputs.push(format!("{name}={memlet}"));
        }
        flow.tasklet(&inputs, &code, &outputs);
    }

    fn new_transient(&mut self, context: &mut Context, ranks: &[usize]) -> usize {
        let like = self.dice.pick(&context.slots).axes.iter().map(|axis| axis.extent).chain([Extent::N, Extent::M]);
        let (extents, name) = (like.take(*self.dice.pick(ranks)).collect::<Vec<_>>(), self.fresh("t"));
        context.slots.push(self.declare(&name, &extents, self.dtype, true));
        context.slots.len() - 1
    }

    /// Levels that cover a new transient, and a context in which only that is written.
    fn first_write<T>(
        &mut self,
        context: &Context,
        target: usize,
        maps: usize,
        build: impl FnOnce(&mut Self, &Context, Nest<'_>) -> T,
    ) -> T {
        let is_map = self.dice.chance(maps);
        let free = context.slots[target].free().into_iter();
        let levels: Vec<_> = free
            .map(|(axis, extent)| super::control::Level {
                is_divided: true,
                ..self.level(extent, Some(axis), [0, 0], is_map)
            })
            .collect();
        let mut reading = context.clone();
        let others =
            reading.slots.iter_mut().enumerate().filter(|(at, slot)| *at != target && slot.mode == Mode::Write);
        others.for_each(|(_, slot)| slot.mode = Mode::Read);
        let work = |this: &mut Self, context: &Context, flow: &mut Flow| {
            let (mut sources, mut inputs, count) = (context.clone(), vec![], this.dice.between(0, 3));
            let output = format!("out={}", sources.slots.remove(target).whole());
            let operands = this.operands(&sources, count, &mut inputs);
            flow.tasklet(&inputs, &format!("out = {}", this.formula(context, &operands)), &[output]);
        };
        build(self, &reading, Nest { levels: &levels, target, exactly: true, leaf: Leaf::Work(&work) })
    }

    /// Adds a transient to the context, and returns the blocks that fill it.
    pub(super) fn transient(&mut self, context: &mut Context) -> Vec<Block> {
        let target = self.new_transient(context, if context.trips > 10 { &[0, 0, 1] } else { &[0, 0, 1, 1, 2] });
        if !context.is_nested && self.dice.chance(10) {
            self.sdfg.containers[context.slots[target].name.as_str()].lifetime =
                *self.dice.pick(&[Lifetime::Sdfg, Lifetime::Persistent]);
        }
        self.first_write(context, target, 60, Self::nest)
    }

    /// Adds a transient that each iteration of the open map has for itself, and that is then only read.
    pub(super) fn private(&mut self, context: &mut Context, flow: &mut Flow) {
        let may_repeat = context.trips <= 100;
        let target = self.new_transient(context, if may_repeat { &[0, 0, 1] } else { &[0] });
        flow.private(&context.slots[target].name);
        // Nothing orders this before the rest of the iteration, so it reads only what that leaves alone.
        let mut own = context.clone();
        let is_apart = |slot: &&mut Slot| slot.is_writable() && slot.name != context.slots[target].name;
        own.slots
            .iter_mut()
            .filter(is_apart)
            .for_each(|slot| slot.mode = Mode::Combine { operator: "+", shared: true });
        self.first_write(&own, target, 100, |this, context, nest| this.nest_in_state(context, nest, flow));
        if may_repeat && own.slots[target].axes.is_empty() && self.dice.chance(60) {
            let operator = *self.dice.pick(&["+", "+", "max"]);
            let extent = *self.dice.pick(&[Extent::N, Extent::M]);
            let levels = [self.level(extent, None, [0, 0], true)];
            own.slots[target].mode = Mode::Combine { operator, shared: true };
            let work = |this: &mut Self, context: &Context, flow: &mut Flow| {
                let mut inputs = vec![];
                let operands = this.operands(context, 2, &mut inputs);
                let output = format!("out={} {operator}", context.slots[target].whole());
                flow.tasklet(&inputs, &format!("out = {}", this.formula(context, &operands)), &[output]);
            };
            self.nest_in_state(&own, Nest { levels: &levels, target, exactly: true, leaf: Leaf::Work(&work) }, flow);
        }
        context.slots[target].mode = Mode::Read;
    }

    /// Fills a state.
    pub(super) fn operations(&mut self, context: &mut Context, flow: &mut Flow) {
        for remaining in (0..*self.dice.pick(&[1, 1, 1, 2, 2, 3])).rev() {
            let target = context.find(&mut self.dice, Slot::is_writable).expect("some slot stays writable");
            let is_plain = context.slots[target].mode == Mode::Write && context.trips <= 100;
            let done = match self.dice.below(16) {
                0 | 1 if is_plain => self.copy(context, target, flow),
                2 | 3 if is_plain => self.library(context, target, flow),
                4 | 5 if is_plain => self.through_view(context, target, flow),
                6..=9 if remaining > 0 && context.trips <= 10 => {
                    let target = self.new_transient(context, &[0, 1, 2, 2]);
                    self.first_write(context, target, 100, |this, context, nest| {
                        this.nest_in_state(context, nest, flow)
                    });
                    context.slots[target].mode = Mode::Fixed;
                    Some(())
                }
                10 if context.trips <= 10 => {
                    let target = self.new_transient(context, &[0, 1, 2]);
                    let levels = self.random_levels(context, target, 100);
                    let work =
                        |this: &mut Self, context: &Context, flow: &mut Flow| this.tasklet(context, target, flow);
                    self.nest_in_state(
                        context,
                        Nest { levels: &levels, target, exactly: false, leaf: Leaf::Work(&work) },
                        flow,
                    );
                    flow.zero(&context.slots[target].name);
                    Some(())
                }
                _ => None,
            };
            if done.is_none() {
                let is_free = self.dice.chance(if context.counters.is_empty() { 25 } else { 55 });
                let levels = if is_free { vec![] } else { self.random_levels(context, target, 90) };
                self.nest_in_state(context, Nest { levels: &levels, target, exactly: false, leaf: Leaf::Random }, flow);
            }
        }
    }

    /// A region with these extents, in order, and a point in every other dimension.
    fn region(
        &mut self,
        context: &Context,
        slot: &Slot,
        extents: &[Extent],
        range: impl Fn(Extent) -> String,
    ) -> Option<String> {
        let mut wanted = extents.iter().peekable();
        let text = slot.at(|_, extent| {
            wanted.next_if_eq(&&extent).map_or_else(|| context.subscript(&mut self.dice, extent), |_| range(extent))
        });
        wanted.peek().is_none().then_some(text)
    }

    /// Such a region of some other slot that suits.
    fn source(
        &mut self,
        context: &Context,
        target: usize,
        extents: &[Extent],
        suits: fn(&Slot) -> bool,
        range: impl Fn(Extent) -> String,
    ) -> Option<String> {
        let others = context.slots.iter().enumerate().filter(|(at, slot)| *at != target && suits(slot));
        self.dice.shuffled(others).into_iter().find_map(|(_, slot)| self.region(context, slot, extents, &range))
    }

    fn some_extents(&mut self, slot: &Slot) -> Vec<Extent> {
        slot.free_extents().into_iter().filter(|_| self.dice.chance(80)).collect()
    }

    fn copy(&mut self, context: &Context, target: usize, flow: &mut Flow) -> Option<()> {
        let (slot, adds) = (&context.slots[target], self.dice.chance(20));
        let extents = self.some_extents(slot);
        let [from, to] = *self.dice.pick(&[
            ["0:E", "0:E"],
            ["0:E", "0:E"],
            ["1:E", "0:E - 1"],
            ["0:E:2", "0:E:2"],
            ["0:E // 2", "1:E:2"],
        ]);
        let range = |text: &'static str| move |extent: Extent| text.replace('E', &extent.to_string());
        let source =
            self.source(context, target, &extents, if adds { is_fixed } else { Slot::is_readable }, range(from))?;
        flow.copy(&source, &(self.region(context, slot, &extents, range(to))? + if adds { "+" } else { "" }));
        Some(())
    }

    fn library(&mut self, context: &Context, target: usize, flow: &mut Flow) -> Option<()> {
        let (slot, extra) = (&context.slots[target], *self.dice.pick(&[Extent::N, Extent::M]));
        let extents = self.some_extents(slot);
        let output = self.region(context, slot, &extents, all)?;
        let product = |this: &mut Self, left: &[Extent], right: &[Extent], [a, b]: [&str; 2]| {
            let [left, right] = [left, right].map(|extents| this.source(context, target, extents, is_fixed, all));
            Some([format!("{a}={}", left?), format!("{b}={}", right?)])
        };
        let scaled = Product { alpha: self.dice.between(1, 2).into(), ..Product::default() };
        let multiplies = self.dtype != offlow::Scalar::F32;
        match (self.dice.below(7), &extents[..]) {
            (0, _) => flow.library(
                LibraryOp::Fill { value: self.dice.between(0, 2).into() },
                NONE,
                &format!("_fill_out={output}"),
            ),
            (1, &[a, b]) => {
                let input = self.source(context, target, &[b, a], Slot::is_readable, all)?;
                flow.library(LibraryOp::Transpose, &[format!("_inp={input}")], &format!("_out={output}"))
            }
            (2 | 3, &[a, b]) if multiplies => flow.library(
                LibraryOp::MatMul(scaled),
                &product(self, &[a, extra], &[extra, b], ["_a", "_b"])?,
                &format!("_c={output}"),
            ),
            (1 | 2, &[a]) if multiplies => flow.library(
                LibraryOp::Gemv(scaled),
                &product(self, &[a, extra], &[extra], ["_A", "_x"])?,
                &format!("_y={output}"),
            ),
            (1, []) if multiplies => {
                let inputs = product(self, &[extra], &[extra], ["_x", "_y"])?;
                flow.library(LibraryOp::Dot { conjugate: false }, &inputs, &format!("_result={output}"))
            }
            _ => {
                let (at, mut wider) = (self.dice.below(extents.len() + 1), extents.clone());
                wider.insert(at, extra);
                let (reduction, suits, identity): (_, fn(&Slot) -> bool, _) = match self.dice.chance(60) {
                    true => (Reduction::Sum, is_fixed, 0),
                    false => (Reduction::Max, Slot::is_readable, -100_000_000),
                };
                let input = self.source(context, target, &wider, suits, all)?;
                let ranges = crate::build::memlet(&input).subset.0;
                let axis = (0..ranges.len()).filter(|&axis| !ranges[axis].is_point()).nth(at)?;
                let identity = self.dice.chance(70).then(|| identity.into());
                let op = LibraryOp::Reduce { combiner: Combiner::Known(reduction), axes: Some(vec![axis]), identity };
                flow.library(op, &[format!("_in={input}")], &format!("_out={output}"))
            }
        };
        Some(())
    }

    /// Declares a view or a reference that fits one line of the slot.
    pub(super) fn alias(&mut self, slot: &Slot, line: usize, kind: ContainerKind) -> Slot {
        let dimension = slot.axes[..line].iter().filter(|axis| !axis.dropped).count();
        let strides = vec![self.sdfg.containers[slot.name.as_str()].strides[dimension].clone()];
        let (name, extent) = (self.fresh("alias"), slot.axes[line].extent);
        let dense = container(self.dtype, &extent.to_string()).transient();
        self.sdfg.containers.insert(name.as_str().into(), Container { strides, kind, ..dense });
        Slot::new(&name, &[extent], 0)
    }

    /// Work that reads or writes one line of a container through a view.
    fn through_view(&mut self, context: &Context, target: usize, flow: &mut Flow) -> Option<()> {
        let writes = self.dice.chance(50);
        let viewed = if writes {
            target
        } else {
            context.find(&mut self.dice, |slot| slot.is_readable() && slot.name != context.slots[target].name)?
        };
        let slot = &context.slots[viewed];
        let (line, extent) = self.dice.any(slot.free())?;
        let (region, view) = (context.line(&mut self.dice, slot, line), self.alias(slot, line, ContainerKind::View));
        let name = view.name.clone();

        // Only the view is used in place of its container, and if it is written it is not read.
        let mut inner = context.clone();
        inner.slots[viewed] = Slot { mode: if writes { Mode::Write } else { Mode::Read }, ..view };
        let counter_levels = [self.level(extent, Some(0), [0, 0], true)];
        let work = |this: &mut Self, context: &Context, flow: &mut Flow| {
            let (mut sources, mut inputs) = (context.clone(), vec![]);
            let seen = sources.slots.remove(viewed);
            let mut operands = this.operands(&sources, 1, &mut inputs);
            let written = &context.slots[target];
            if !writes {
                inputs.push(format!("seen={}", context.element(&mut this.dice, &seen)));
                operands.push("seen".into());
            }
            let (mut value, mut output) =
                (this.formula(context, &operands), format!("out={}", context.element(&mut this.dice, written)));
            if let Mode::Combine { operator, .. } = written.mode {
                (value, output) = (format!("1 - 2 * py_mod({value}, 2)"), output + operator);
            }
            flow.tasklet(&inputs, &format!("out = {value}"), &[output]);
        };
        if !writes {
            flow.read_through(&name, &region);
        }
        self.nest_in_state(
            &inner,
            Nest { levels: &counter_levels, target, exactly: true, leaf: Leaf::Work(&work) },
            flow,
        );
        if writes {
            flow.written_through(&name, &region);
        }
        Some(())
    }
}

fn is_fixed(slot: &Slot) -> bool {
    slot.mode == Mode::Fixed
}

fn all(extent: Extent) -> String {
    format!("0:{extent}")
}
