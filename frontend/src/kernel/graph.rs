//! From a scheduled kernel to a [`Nest`]: bounds for its loops, and guards wherever those leave points out.

use super::bounds::{self, Bound, at_most, condition, essential, extreme, less, limits, substituted};
use super::hardware::{Axes, Grid};
use super::schedule::{Step, between, positions};
use super::{Home, Instruction, Kernel, Names, Role, Tag};
use crate::nest::{self, Kind, Launch, Nest, operand_of_update};
use offlow_core::expr::BinaryOp;
use offlow_core::{Expr, Fault, Name, Range, Result, Scalar, Sdfg};

/// The loops that are open at one point, and what holds there.
#[derive(Clone, Default)]
struct Scope {
    inames: Names,
    facts: Vec<Bound>,
}

struct Builder<'a> {
    kernel: &'a Kernel,
    /// Those of the launch that is being built.
    axes: Axes,
}

type Steps = Vec<nest::Step>;

impl Kernel {
    /// The kernel as an ordinary graph. It is scheduled first if it has not been.
    pub fn to_sdfg(&self) -> Result<Sdfg> {
        let (kernel, mut nest) = (self.scheduled()?, Nest { name: self.name.clone(), ..Nest::default() });
        let builder = Builder { kernel: &kernel, axes: Axes::new() };
        for (name, variable) in &kernel.variables {
            nest.arguments.extend((!variable.is_temporary()).then(|| name.clone()));
            let kind = match variable.role {
                Role::Parameter => {
                    nest.symbols.insert(name.clone(), builder.dtype(name));
                    continue;
                }
                Role::Value => Kind::Value,
                Role::Array => Kind::Array,
                Role::Temporary(_) => Kind::Temporary(kernel.home(name)),
            };
            let (dtype, shape) = (builder.dtype(name), variable.shape.clone());
            nest.variables.insert(name.clone(), nest::Variable { kind, dtype, shape, strides: None });
        }
        let scope = Scope { inames: Names::new(), facts: kernel.assumptions.clone() };
        nest.steps = builder.control(kernel.schedule.as_deref().unwrap_or_default(), &Step::GridBarrier, &scope)?;
        nest.to_sdfg()
    }
}

impl Scope {
    fn given(&self, facts: &[Bound]) -> Self {
        Self { inames: self.inames.clone(), facts: [&self.facts, facts].concat() }
    }
}

impl Builder<'_> {
    fn dtype(&self, name: &Name) -> Scalar {
        self.kernel.variables[name].dtype.unwrap_or(Scalar::I32)
    }

    /// The parameters of the maps, x last. Each is named for the first iname on its axis.
    fn parameters(&self, blocks: bool) -> Vec<(Name, Range)> {
        let axes = self.axes.iter().rev().filter(move |(tag, _)| matches!(tag, Tag::Block(_)) == blocks);
        axes.map(|(_, axis)| (axis.inames[0].0.clone(), Range::sized(axis.inames[0].1.clone(), axis.size.clone())))
            .collect()
    }

    /// A parallel iname, in terms of the parameter of its axis.
    fn on_axis(&self, name: &Name) -> Option<Expr> {
        let axis = self.axes.get(&self.kernel.inames.get(name)?.tag)?;
        let ((parameter, start), (_, first)) = (&axis.inames[0], axis.inames.iter().find(|(own, _)| own == name)?);
        Some((Expr::Name(parameter.clone()) - start.clone() + first.clone()).simplified())
    }

    fn entered(&self, scope: &Scope, blocks: bool) -> Scope {
        let mut inner = scope.clone();
        for (_, axis) in self.axes.iter().filter(|(tag, _)| matches!(tag, Tag::Block(_)) == blocks) {
            inner.inames.extend(axis.inames.iter().map(|(name, _)| name.clone()));
            let own = [at_most(&0.into(), &axis.own_position()), less(&axis.own_position(), &axis.size)];
            inner.facts.extend(own.into_iter().chain(axis.facts.clone()));
        }
        inner
    }

    /// The bounds of an instruction that can be tested in a scope.
    fn bounds(&self, at: usize, scope: &Scope) -> Result<Vec<Bound>> {
        let instruction = &self.kernel.instructions[at];
        let points = self.kernel.points(&instruction.inames)?.into_iter();
        let points = points.filter(|it| self.kernel.is_within(it, &scope.inames));
        let unused = self.axes.iter().filter(|(tag, axis)| {
            axis.iname_among(&instruction.inames).is_none() && !self.kernel.is_repeated_along(instruction, **tag)
        });
        let at_start = unused.map(|(_, axis)| at_most(&axis.own_position(), &0.into()));
        Ok(points.map(|it| substituted(&it, &|name| self.on_axis(name))).chain(at_start).collect())
    }

    /// The first and last value of a loop, and the scope inside it.
    fn opened(&self, iname: &Name, body: &[Step], scope: &Scope) -> Result<(Expr, Expr, Scope)> {
        let mut shared = scope.inames.clone();
        shared.retain(|outer| self.kernel.instructions_of(body).iter().all(|it| it.inames.contains(outer)));
        // Slabs are whole tiles, so such a loop is alike in all threads.
        let has_slabs = self.kernel.inames[iname].slabs != [0; 2];
        shared.retain(|outer| !has_slabs || !matches!(self.kernel.inames[outer].tag, Tag::Thread(_)));
        let range =
            self.kernel.range(iname, &shared)?.into_iter().map(|it| substituted(&it, &|name| self.on_axis(name)));
        let mut inner = Scope { inames: &scope.inames | &[iname.clone()].into(), facts: range.collect() };
        // Bounds that the loop implies anyway are dropped, unless it is empty, when all of them would be.
        let fewer = essential(inner.facts.clone(), &scope.facts);
        let kept = if limits(&fewer, iname).iter().any(Vec::is_empty) { &inner.facts } else { &fewer };
        let [firsts, lasts] = limits(kept, iname);
        let [first, last] = [(BinaryOp::Max, firsts), (BinaryOp::Min, lasts)]
            .map(|(op, ends)| extreme(op, ends, &scope.facts).unwrap_or(0.into()));
        inner.facts.extend(scope.facts.clone());
        Ok((first, last, inner))
    }

    /// One loop, or one for each of the iname's slabs and one for the bulk between them.
    fn looped(
        &self,
        iname: &Name,
        steps: &[Step],
        scope: &Scope,
        body: &dyn Fn(&Scope) -> Result<Steps>,
    ) -> Result<Steps> {
        let (first, last, inner) = self.opened(iname, steps, scope)?;
        let ([head, tail], own) = (self.kernel.inames[iname].slabs.map(i64::from), Expr::Name(iname.clone()));
        let (start, end) = (first.clone() + head.into(), last.clone() - tail.into());
        let mut parts = vec![];
        if head > 0 {
            parts.push((first, Expr::binary(BinaryOp::Min, start.clone() - 1.into(), last.clone()), vec![]));
        }
        let known = [(head, at_most(&start, &own)), (tail, at_most(&own, &end))];
        parts.push((start.clone(), end.clone(), known.into_iter().filter(|it| it.0 > 0).map(|it| it.1).collect()));
        if tail > 0 {
            parts.push((Expr::binary(BinaryOp::Max, start, end + 1.into()), last, vec![]));
        }
        let mut loops = vec![];
        for (first, last, facts) in parts {
            let (body, [first, last]) = (body(&inner.given(&facts))?, [first, last].map(|it| it.simplified()));
            let is_needed = !body.is_empty();
            loops.extend(is_needed.then(|| nest::Step::Loop {
                index: iname.clone(),
                first,
                last,
                is_unrolled: false,
                body,
            }));
        }
        Ok(loops)
    }

    /// The launches between barriers across the grid, or the work of each thread between barriers across a block.
    fn control(&self, steps: &[Step], barrier: &Step, scope: &Scope) -> Result<Steps> {
        let mut built = vec![];
        for run in between(steps, barrier).filter(|run| !positions(run).is_empty()) {
            match run {
                [Step::Loop(iname, body)] if run[0].holds(barrier) => {
                    self.check_bounds_are_shared(iname, body, barrier, scope)?;
                    built.extend(self.looped(iname, body, scope, &|inner| self.control(body, barrier, inner))?);
                }
                _ if *barrier == Step::GridBarrier => built.push(self.launch(run, scope)?),
                _ => built.extend(self.slabbed(run, &self.entered(scope, false))?),
            }
            built.extend((*barrier == Step::BlockBarrier).then_some(nest::Step::Barrier));
        }
        Ok(built)
    }

    /// All who wait at a barrier must make the same trips of the loop around it.
    fn check_bounds_are_shared(&self, iname: &Name, body: &[Step], barrier: &Step, scope: &Scope) -> Result<()> {
        let (kernel, (first, last, _)) = (self.kernel, self.opened(iname, body, scope)?);
        let is_shared = |name: &Name| {
            let mut writers = kernel.instructions.iter().filter(|it| it.written() == Some(name));
            *barrier == Step::BlockBarrier
                && writers.next().is_some_and(|it| kernel.is_alike_in_block(it))
                && writers.next().is_none()
        };
        let ends = first + last;
        match ends.names().into_iter().find(|name| !kernel.is_index(&Expr::Name((*name).clone())) && !is_shared(name)) {
            Some(name) => Err(kernel.inames[iname]
                .span
                .invalid(format!("the loop over `{iname}` holds a barrier, so the temporary `{name}` cannot bound it"))
                .help("inside a launch, a temporary with one writer that is alike in all the threads of a block can")),
            None => Ok(()),
        }
    }

    fn launch(&self, steps: &[Step], scope: &Scope) -> Result<nest::Step> {
        let kernel = self.kernel;
        let inside = Self { kernel, axes: kernel.axes(&kernel.instructions_of(steps), &scope.inames)? };
        let (sizes, scope) = (Grid::of(&inside.axes).threads, inside.entered(scope, true));
        let body = match steps.iter().any(|step| step.holds(&Step::BlockBarrier)) {
            true => inside.control(steps, &Step::BlockBarrier, &scope)?,
            false => inside.slabbed(steps, &inside.entered(&scope, false))?,
        };
        let block_size = std::array::from_fn(|axis| sizes.get(axis).copied().unwrap_or(1));
        Ok(nest::Step::Launch(Launch {
            blocks: inside.parameters(true),
            threads: inside.parameters(false),
            block_size,
            body,
        }))
    }

    /// Where parallel inames have slabs, the bulk gets a version of its own.
    fn slabbed(&self, steps: &[Step], scope: &Scope) -> Result<Steps> {
        let mut bulk = vec![];
        for (axis, (name, _)) in self.axes.values().flat_map(|axis| axis.inames.iter().map(move |iname| (axis, iname)))
        {
            let [head, tail] = self.kernel.inames[name].slabs.map(i64::from);
            bulk.extend((head > 0).then(|| at_most(&head.into(), &axis.own_position())));
            bulk.extend((tail > 0).then(|| less(&(axis.own_position() + tail.into()), &axis.size)));
        }
        let otherwise = self.statements(steps, scope)?;
        let Some(condition) = bulk.iter().map(condition).reduce(|a, b| Expr::binary(BinaryOp::And, a, b)) else {
            return Ok(otherwise);
        };
        Ok(vec![nest::Step::If { condition, then: self.statements(steps, &scope.given(&bulk))?, otherwise }])
    }

    /// Neighbouring steps with the same guard share it.
    fn statements(&self, steps: &[Step], scope: &Scope) -> Result<Steps> {
        let mut guarded: Vec<(Vec<Bound>, Steps)> = vec![];
        for step in steps {
            let mut each = positions(std::slice::from_ref(step)).into_iter().map(|at| self.bounds(at, scope));
            let mut common = each.next().transpose()?.unwrap_or_default();
            for bounds in each {
                let bounds = bounds?;
                common.retain(|bound| bounds.contains(bound));
            }
            let guard = essential(common, &scope.facts);
            let inner = scope.given(&guard);
            let code = match step {
                _ if !bounds::may_hold(&inner.facts) => continue,
                Step::Run(at) => self.assignment(&self.kernel.instructions[*at])?,
                Step::Loop(iname, body) => self.serial_loop(iname, body, &inner)?,
                Step::BlockBarrier | Step::GridBarrier => continue,
            };
            match guarded.last_mut().filter(|(earlier, _)| *earlier == guard) {
                Some((_, body)) => body.extend(code),
                None => guarded.push((guard, code)),
            }
        }
        Ok(guarded
            .into_iter()
            .flat_map(|(guard, body)| nest::Step::only_if(guard.iter().map(condition), body))
            .collect())
    }

    fn serial_loop(&self, iname: &Name, steps: &[Step], scope: &Scope) -> Result<Steps> {
        let is_unrolled = self.kernel.inames[iname].tag == Tag::Unrolled;
        let Some([first, last]) = self.kernel.constant_range(iname).filter(|_| is_unrolled) else {
            return self.looped(iname, steps, scope, &|inner| self.statements(steps, inner));
        };
        let ([first, last], own) = ([first, last].map(Expr::Int), Expr::Name(iname.clone()));
        let mut inner = scope.given(&[at_most(&first, &own), at_most(&own, &last)]);
        inner.inames.insert(iname.clone());
        let body = self.statements(steps, &inner)?;
        Ok(Vec::from_iter((!body.is_empty()).then(|| nest::Step::Loop {
            index: iname.clone(),
            first,
            last,
            is_unrolled,
            body,
        })))
    }

    fn assignment(&self, instruction: &Instruction) -> Result<Steps> {
        let (Some((target, value)), Some(name)) = (instruction.assignment(), instruction.written()) else {
            return Ok(vec![]);
        };
        let (span, dtype) = (&instruction.span, self.dtype(name));
        let converted = |expr: &Expr, dtype| {
            let mut expr = self.kernel.typed(expr, span)?.to(dtype);
            expr.substitute(&|name| self.on_axis(name));
            Ok(expr)
        };
        let (reduction, value) = match operand_of_update(target, value).filter(|_| instruction.is_atomic) {
            Some((reduction, operand)) => (Some(reduction), operand),
            None => (None, value.clone()),
        };
        if reduction.is_some() && dtype.is_integer() && self.kernel.typed(&value, span)?.dtype >= Scalar::F16 {
            return Err(span.fault(Fault::Unsupported, "an atomic update of integers cannot take a fraction"));
        }
        let step =
            nest::Step::Assign { target: converted(target, dtype)?, reduction, value: converted(&value, dtype)? };
        let conditions = instruction.conditions.iter().map(|it| converted(it, Scalar::Bool));
        Ok(nest::Step::only_if(conditions.collect::<Result<Vec<_>>>()?, vec![step]))
    }
}

impl Kernel {
    /// Whether every thread of a block runs it, and writes the same value.
    fn is_alike_in_block(&self, instruction: &Instruction) -> bool {
        let is_thread = |iname: &&Name| matches!(self.inames[*iname].tag, Tag::Thread(_));
        let reads = self.accesses(instruction).into_iter().filter(|access| !access.is_write);
        let mut own = reads.filter(|access| self.home(&access.variable) == Home::Thread);
        !self.inames_in(instruction.exprs()).iter().any(|iname| is_thread(&iname))
            && instruction.conditions.is_empty()
            && own.all(|access| {
                let mut writers = self.instructions.iter().filter(|it| it.written() == Some(&access.variable));
                let is_earlier = |it: &Instruction| instruction.dependencies.contains(&it.id);
                writers.all(|it| is_earlier(it) && self.is_alike_in_block(it))
            })
    }
}
