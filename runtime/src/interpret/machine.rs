//! Runs steps and evaluates terms.

use super::foreign::ForeignCode;
use super::memory::{Dimension, Memory, POISON, Window};
use super::program::{
    Allocation, Bounds, Element, Foreign, Form, Jump, Program, Repeat, Shape, Step, Term, VariableId,
};
use super::{InterpretOptions, Run, arithmetic, failure};
use crate::{Arrays, Number};
use offlow_core::Name;
use offlow_core::expr::{BinaryOp, floor_div};
use offlow_core::graph::LoopTest;

pub struct Machine {
    pub memory: Memory,
    pub variables: Vec<Option<Number>>,
    pub watch: Option<Watch>,
    pub foreign: ForeignCode,
    /// Each fetches a variable of that code, and so follows every call of it.
    pub imports: Vec<Foreign>,
    variable_names: Vec<Name>,
    options: InterpretOptions,
    repeats: u64,
}

/// Where the run is to stop, and the names whose values it is to keep there.
pub struct Watch {
    pub guid: Name,
    pub names: Vec<Name>,
    pub found: Option<Arrays>,
}

/// How a step ended.
#[derive(Clone, Copy, PartialEq)]
pub enum Flow {
    Next,
    Break,
    Continue,
    Return,
}

impl Machine {
    pub fn new(options: InterpretOptions) -> Self {
        let (memory, foreign, imports) = Default::default();
        Self { memory, variables: vec![], watch: None, foreign, imports, variable_names: vec![], options, repeats: 0 }
    }

    pub fn add_variable(&mut self, name: &str) -> VariableId {
        self.variables.push(None);
        self.variable_names.push(name.into());
        VariableId(self.variables.len() - 1)
    }

    /// After a fault too, exit code undoes what the graph's C++ has begun.
    pub fn run_program(&mut self, program: &Program) -> Run<()> {
        let ended = self.run(&program.steps).map(drop);
        if ended.is_ok() || self.foreign.has_run() { ended.and(self.run(&program.exit).map(drop)) } else { ended }
    }

    fn call_foreign(&mut self, Foreign { function, operands }: &Foreign) -> Run<()> {
        let mut addresses = vec![];
        for operand in operands {
            let (buffer, address) = self.locate(operand)?;
            addresses.push(self.memory.buffers[buffer].bytes.as_mut_ptr().wrapping_add(address));
        }
        // SAFETY: each has just been found in a live buffer.
        unsafe { self.foreign.call(*function, &addresses) }
    }

    pub fn run(&mut self, mut steps: &[Step]) -> Run<Flow> {
        while let [step, rest @ ..] = steps {
            match self.step(step) {
                Ok(Flow::Next) => steps = rest,
                ended => return ended,
            }
        }
        Ok(Flow::Next)
    }

    fn step(&mut self, step: &Step) -> Run<Flow> {
        match step {
            Step::Assign(target, value) => self.assign(target, self.evaluate(value)?)?,
            Step::TryAssign(target, value) => match (self.evaluate(value), &target.form) {
                (Ok(value), _) => self.assign(target, value)?,
                (Err(_), Form::Variable(variable)) => self.variables[variable.0] = None,
                (Err(_), _) => {}
            },
            Step::Allocate(allocation) => self.allocate(allocation)?,
            Step::Release(window) => self.memory.windows[window.0].buffer = None,
            Step::Point(window, target) => self.memory.windows[window.0] = self.window_at(&target.0, &target.1)?,
            Step::Push(stream) => self.push(stream)?,
            Step::Pop(stream) => self.pop(stream)?,
            Step::Transfer(transfer) => self.transfer(transfer)?,
            Step::Library(call) => call.run(self)?,
            Step::Foreign(code) => {
                [&**code].into_iter().chain(&self.imports.clone()).try_for_each(|code| self.call_foreign(code))?
            }
            Step::Enter(steps) => return self.run(steps),
            Step::EnterEarly(steps) => steps.iter().for_each(|step| _ = self.step(step)),
            Step::Capture(values) => return Err(self.capture(values)),
            Step::Branch(arms) => {
                for (condition, body) in arms {
                    if self.evaluate(condition)?.is_true() {
                        return self.run(body);
                    }
                }
            }
            Step::Repeat(repeat) => return self.repeat(repeat),
            Step::For { variable, bounds, unordered, body } => return self.count(*variable, bounds, *unordered, body),
            Step::Region(blocks) => return self.region(blocks),
            Step::Graph(steps) => _ = self.run(steps)?,
            Step::Break => return Ok(Flow::Break),
            Step::Continue => return Ok(Flow::Continue),
            Step::Return => return Ok(Flow::Return),
            Step::Within { label, guid, steps } => {
                return self.run(steps).map_err(|fault| Box::new(fault.within(label.clone(), guid)));
            }
        }
        Ok(Flow::Next)
    }

    fn note_repeat(&mut self) -> Run<()> {
        self.repeats += 1;
        match self.options.repeat_limit {
            Some(limit) if self.repeats > limit => Err(failure(format!("control flow repeated over {limit} times"))),
            _ => Ok(()),
        }
    }

    fn region(&mut self, blocks: &[(Vec<Step>, Vec<Jump>)]) -> Run<Flow> {
        let mut next = blocks.first();
        while let Some((steps, jumps)) = next.take() {
            self.note_repeat()?;
            match self.run(steps)? {
                Flow::Next => {}
                leaving => return Ok(leaving),
            }
            for jump in jumps {
                if self.evaluate(&jump.condition)?.is_true() {
                    self.run(&jump.assignments)?;
                    next = blocks.get(jump.target);
                    break;
                }
            }
        }
        Ok(Flow::Next)
    }

    fn repeat(&mut self, Repeat { test, condition, body, update }: &Repeat) -> Run<Flow> {
        let mut tests = *test == LoopTest::First;
        while !tests || self.evaluate(condition)?.is_true() {
            self.note_repeat()?;
            tests = *test != LoopTest::BeforeUpdate;
            match (self.run(body)?, test) {
                (Flow::Break, _) => break,
                (Flow::Return, _) => return Ok(Flow::Return),
                (Flow::Continue, LoopTest::AfterUpdate | LoopTest::BeforeUpdate) => {}
                (_, LoopTest::BeforeUpdate) if !self.evaluate(condition)?.is_true() => break,
                _ => _ = self.run(update)?,
            }
        }
        Ok(Flow::Next)
    }

    fn count(&mut self, variable: VariableId, bounds: &Bounds, unordered: bool, body: &[Step]) -> Run<Flow> {
        let (mut value, mut step, count) = self.progression(bounds)?;
        if unordered && self.options.backward_maps {
            (value, step) = (value.wrapping_add((count - 1).wrapping_mul(step)), step.wrapping_neg());
        }
        for _ in 0..count {
            self.variables[variable.0] = Some(Number::Int(value));
            if let Flow::Break = self.run(body)? {
                break;
            }
            value = value.wrapping_add(step);
        }
        Ok(Flow::Next)
    }

    /// The first value of a range, its step, and how many values it has.
    pub fn progression(&self, bounds: &Bounds) -> Run<(i64, i64, i64)> {
        let (start, end, step) = (self.index(&bounds.start)?, self.index(&bounds.end)?, self.index(&bounds.step)?);
        let steps = floor_div(end.saturating_sub(start), step).ok_or_else(|| failure("a range has a step of 0"))?;
        Ok((start, step, steps.saturating_add(1).max(0)))
    }

    pub fn index(&self, term: &Term) -> Run<i64> {
        match self.evaluate(term) {
            Ok(Number::Int(index)) => Ok(index),
            other => other.map(Number::int),
        }
    }

    pub fn evaluate(&self, term: &Term) -> Run<Number> {
        match &term.form {
            Form::Constant(value) => Ok(*value),
            Form::Variable(variable) => match self.variables[variable.0] {
                Some(value) => Ok(value),
                None => Err(failure(format!("`{}` is read, but has no value", self.variable_names[variable.0]))),
            },
            Form::Stored(element, offset) => {
                let (buffer, address) = self.locate(element)?;
                Ok(Number::load(term.ty, &self.memory.buffers[buffer].bytes[address + offset..]))
            }
            Form::Convert(value) => Ok(self.evaluate(value)?.convert(value.ty, term.ty)),
            Form::Unary(op, operand) => arithmetic::unary(*op, term.ty, self.evaluate(operand)?),
            Form::Binary(op, operands) => {
                let [left, right] = &**operands;
                match (op, self.evaluate(left)?) {
                    (BinaryOp::And, decided @ Number::Int(0)) | (BinaryOp::Or, decided @ Number::Int(1)) => Ok(decided),
                    (_, first) => arithmetic::binary(*op, left.ty, first, self.evaluate(right)?),
                }
            }
            Form::Select(parts) => self.evaluate(&parts[if self.evaluate(&parts[0])?.is_true() { 1 } else { 2 }]),
            Form::Call(function, arguments) => {
                let first = self.evaluate(&arguments[0])?;
                let second = arguments.get(1).map_or(Ok(first), |second| self.evaluate(second))?;
                let result = arithmetic::call(function, arguments[0].ty, first, second)?;
                Ok(result.convert(arguments[0].ty, term.ty))
            }
            Form::Pending(stream) => {
                let (buffer, address) = self.locate(stream)?;
                let queue = self.memory.buffers[buffer].queues.get(&address);
                Ok(Number::Int(queue.is_some_and(|queue| !queue.is_empty()).into()))
            }
        }
    }

    fn assign(&mut self, target: &Term, value: Number) -> Run<()> {
        match &target.form {
            Form::Variable(variable) => self.variables[variable.0] = Some(value),
            Form::Stored(element, offset) => {
                let (buffer, address) = self.locate(element)?;
                value.store(target.ty, &mut self.memory.buffers[buffer].bytes[address + offset..]);
            }
            _ => return Err(failure("the target of an assignment is neither a variable nor an element")),
        }
        Ok(())
    }

    /// The address of an element, and whether it lies within its window's shape.
    fn address(&self, element: &Element, window: &Window) -> Run<(i64, bool)> {
        let (mut address, mut is_inside) = (window.base, true);
        let (mut indices, mut dimensions) = (element.indices.as_slice(), window.dimensions.as_slice());
        while let ([index, more_indices @ ..], [dimension, more_dimensions @ ..]) = (indices, dimensions) {
            let position = self.index(index)?.wrapping_add(dimension.offset);
            is_inside &= 0 <= position && position < dimension.extent;
            address = address.wrapping_add(position.wrapping_mul(dimension.stride));
            (indices, dimensions) = (more_indices, more_dimensions);
        }
        Ok((address, is_inside))
    }

    /// The buffer and the address of an element, which is checked.
    pub fn locate(&self, element: &Element) -> Run<(usize, usize)> {
        let buffer = self.memory.buffer_of(element.window, &element.origin)?;
        let window = &self.memory.windows[element.window.0];
        let (address, is_inside) = self.address(element, window)?;
        let fits = address >= 0 && address as usize + element.bytes <= self.memory.buffers[buffer].bytes.len();
        if fits && (is_inside || element.origin.allow_oob) {
            return Ok((buffer, address as usize));
        }
        let indices = element.indices.iter().map(|index| self.index(index)).collect::<Run<Vec<_>>>()?;
        Err(element.origin.out_of_bounds(&indices, window))
    }

    /// Pointing is not yet an access, so the element need not exist.
    pub fn window_at(&self, element: &Element, shape: &Shape) -> Run<Window> {
        let target = &self.memory.windows[element.window.0];
        let (base, _) = self.address(element, target)?;
        Ok(Window { buffer: target.buffer, base, dimensions: self.dimensions(shape)? })
    }

    fn dimensions(&self, shape: &Shape) -> Run<Vec<Dimension>> {
        let dimension = |[extent, stride, offset]: &[Term; 3]| {
            Ok(Dimension {
                // An alias may leave its extent undefined.
                extent: self.index(extent).unwrap_or(i64::MAX),
                stride: self.index(stride)?.saturating_mul(shape.element_bytes as i64),
                offset: self.index(offset)?,
            })
        };
        shape.dimensions.iter().map(dimension).collect()
    }

    fn allocate(&mut self, allocation: &Allocation) -> Run<()> {
        let (id, element_bytes) = (allocation.window.0, allocation.shape.element_bytes as i64);
        let dimensions = self.dimensions(&allocation.shape)?;
        let is_kept = allocation.keep && self.memory.windows[id].buffer.is_some();
        if is_kept && self.memory.windows[id].dimensions == dimensions {
            return Ok(());
        }
        let base = (allocation.start_offset as i64).saturating_mul(element_bytes);
        let declared = self.index(&allocation.total_size)?.saturating_mul(element_bytes);
        let spans = dimensions.iter().map(|d| (d.extent - 1).max(0).saturating_mul(d.stride));
        let size = spans.fold(base + element_bytes, i64::saturating_add).max(declared).max(0) as usize;
        let buffer = &mut self.memory.buffers[id];
        if !is_kept || allocation.zeroed {
            buffer.bytes.clear();
            buffer.queues.clear();
        }
        let missing = size.saturating_sub(buffer.bytes.len());
        buffer.bytes.try_reserve(missing).map_err(|_| failure(format!("not enough memory for {size} bytes")))?;
        buffer
            .bytes
            .append(&mut vec![if allocation.zeroed || self.options.zeroed_transients { 0 } else { POISON }; missing]);
        self.memory.windows[id] = Window { buffer: Some(id), base, dimensions };
        Ok(())
    }
}
