//! From a scheduled kernel to its graph.
//!
//! Each launch is a map with a block size. Without barriers it runs over blocks and threads, around one tasklet that
//! holds the serial loops. With them it runs over blocks, around a nested graph with a map over threads for each stretch.

use super::bounds::{self, Bound, at_most, condition, essential, extreme, less, limits, substituted};
use super::hardware::{Axes, Grid};
use super::schedule::{Step, between, positions};
use super::{Home, Instruction, Kernel, Names, Role, Tag};
use crate::mapped::{Port, element, mapped};
use offlow_core::expr::{BinaryOp, Code, Statement};
use offlow_core::graph::{Block, BlockKind, Loop, LoopTest, Map, Memlet, Nested, NodeKind, Passing, Region, Tasklet};
use offlow_core::{Container, ContainerKind, Expr, Extra, Name, Range, Result, Scalar, Sdfg, Subset};

/// A longer loop that is tagged `unr` is left to the compiler.
const MOST_UNROLLED: i64 = 64;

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
    /// The temporaries of each thread that outlive a barrier, and so have an element for each thread.
    spread: Names,
    labels: usize,
}

impl Kernel {
    /// The kernel as an ordinary graph. It is scheduled first if it has not been.
    pub fn to_sdfg(&self) -> Result<Sdfg> {
        let (kernel, mut sdfg) = (self.scheduled()?, Sdfg::new(self.name.clone()));
        let mut builder = Builder { kernel: &kernel, axes: Axes::new(), spread: Names::new(), labels: 0 };
        for (name, variable) in &kernel.variables {
            sdfg.arg_names.extend((!variable.is_temporary()).then(|| name.clone()));
            match variable.role {
                Role::Parameter => _ = sdfg.symbols.insert(name.clone(), builder.dtype(name).into()),
                _ if kernel.home(name) == Home::Global => {
                    _ = sdfg.containers.insert(name.clone(), builder.container(name))
                }
                _ => {}
            }
        }
        let scope = Scope { inames: Names::new(), facts: kernel.assumptions.clone() };
        sdfg.body =
            builder.control(kernel.schedule.as_deref().unwrap_or_default(), &Step::GridBarrier, &scope, &mut sdfg)?;
        Ok(sdfg)
    }
}

impl Builder<'_> {
    fn dtype(&self, name: &Name) -> Scalar {
        self.kernel.variables[name].dtype.unwrap_or(Scalar::I32)
    }

    fn container(&self, name: &Name) -> Container {
        let variable = &self.kernel.variables[name];
        let threads = self.threads().filter(|_| self.spread.contains(name)).map(|(_, range)| range.size());
        let shape: Vec<_> = variable.shape.iter().cloned().chain(threads).collect();
        let container = match variable.role {
            Role::Value => Container::scalar(self.dtype(name)),
            _ => Container::array(self.dtype(name), if shape.is_empty() { vec![1.into()] } else { shape }),
        };
        Container { transient: variable.is_temporary(), ..container }
    }

    fn label(&mut self) -> Name {
        self.labels += 1;
        if self.labels == 1 { self.kernel.name.clone() } else { format!("{}_{}", self.kernel.name, self.labels).into() }
    }

    /// The parameters of the maps, x last. Each is named for the first iname on its axis.
    fn parameters(&self, blocks: bool) -> impl Iterator<Item = (Name, Range)> {
        let axes = self.axes.iter().rev().filter(move |(tag, _)| matches!(tag, Tag::Block(_)) == blocks);
        axes.map(|(_, axis)| (axis.inames[0].0.clone(), Range::sized(axis.inames[0].1.clone(), axis.size.clone())))
    }

    fn threads(&self) -> impl Iterator<Item = (Name, Range)> {
        self.parameters(false)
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
            let position = axis.position(&[axis.inames[0].0.clone()].into());
            inner.inames.extend(axis.inames.iter().map(|(name, _)| name.clone()));
            inner.facts.extend(
                [at_most(&0.into(), &position), less(&position, &axis.size)].into_iter().chain(axis.facts.clone()),
            );
        }
        inner
    }

    /// The bounds of an instruction that can be tested in a scope.
    fn bounds(&self, at: usize, scope: &Scope) -> Result<Vec<Bound>> {
        let points = self.kernel.points(&self.kernel.instructions[at].inames)?.into_iter();
        Ok(points
            .filter(|it| self.kernel.is_within(it, &scope.inames))
            .map(|it| substituted(&it, &|name| self.on_axis(name)))
            .collect())
    }

    /// The first and last value of a loop, and the scope inside it.
    fn opened(&self, iname: &Name, body: &[Step], scope: &Scope) -> Result<(Expr, Expr, Scope)> {
        let mut shared = scope.inames.clone();
        shared.retain(|outer| self.kernel.instructions_of(body).iter().all(|it| it.inames.contains(outer)));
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

    /// The launches between barriers across the grid, or the maps over threads between barriers across a block.
    fn control(&mut self, steps: &[Step], barrier: &Step, scope: &Scope, sdfg: &mut Sdfg) -> Result<Region> {
        let mut blocks = vec![];
        for run in between(steps, barrier).filter(|run| !positions(run).is_empty()) {
            blocks.push(match run {
                [Step::Loop(iname, body)] if run[0].holds(barrier) => {
                    let ((first, last, inner), own) = (self.opened(iname, body, scope)?, Expr::Name(iname.clone()));
                    if !self.kernel.is_index(&(first.clone() + last.clone())) {
                        return Err(self.kernel.inames[iname].span.invalid(format!(
                            "the loop over `{iname}` holds a barrier, so temporaries cannot bound it"
                        )));
                    }
                    sdfg.symbols.insert(iname.clone(), Scalar::I64.into());
                    let repeated = Loop {
                        variable: Some(iname.clone()),
                        init: vec![(iname.clone(), first)],
                        condition: Expr::binary(BinaryOp::Le, own.clone(), last),
                        update: vec![(iname.clone(), own + 1.into())],
                        test: LoopTest::First,
                        body: self.control(body, barrier, &inner, sdfg)?,
                    };
                    Block::new(format!("for_{}", self.label()), BlockKind::Loop(Box::new(repeated)))
                }
                _ if *barrier == Step::GridBarrier => self.launch(run, scope, sdfg)?,
                _ => {
                    let map = Map { label: self.label(), params: self.threads().collect(), ..Map::default() };
                    self.stretch(map, run, &self.entered(scope, false), sdfg)?
                }
            });
        }
        Ok(Region::sequence(blocks))
    }

    fn launch(&mut self, steps: &[Step], scope: &Scope, sdfg: &mut Sdfg) -> Result<Block> {
        let kernel = self.kernel;
        (self.axes, self.spread) = (kernel.axes(&kernel.instructions_of(steps), &scope.inames)?, Names::new());
        let (threads, has_barriers) =
            (Grid::of(&self.axes).threads, steps.iter().any(|step| step.holds(&Step::BlockBarrier)));
        let has_barriers = has_barriers || self.used(steps).iter().any(|name| kernel.home(name) == Home::Block);
        let mut params: Vec<_> = self.parameters(true).chain(self.threads().filter(|_| !has_barriers)).collect();
        if params.is_empty() {
            params.push(("__once".into(), Range::point(0.into())));
        }
        let block_size = Some(std::array::from_fn(|axis| threads.get(axis).copied().unwrap_or(1)));
        let (map, scope) =
            (Map { label: self.label(), params, block_size, ..Map::default() }, self.entered(scope, true));
        let block = if has_barriers {
            self.blockwise(map, steps, &scope, sdfg)
        } else {
            self.stretch(map, steps, &self.entered(&scope, false), sdfg)
        };
        self.axes.clear();
        block
    }

    fn used(&self, steps: &[Step]) -> Names {
        let accesses = self.kernel.instructions_of(steps).into_iter().flat_map(|it| self.kernel.accesses(it));
        accesses.map(|access| access.variable).filter(|name| !self.kernel.is_parameter(name)).collect()
    }

    fn stretches<'s>(steps: &'s [Step]) -> Vec<&'s [Step]> {
        let of = |run: &'s [Step]| match run {
            [Step::Loop(_, body)] if run[0].holds(&Step::BlockBarrier) => Self::stretches(body),
            _ => vec![run],
        };
        between(steps, &Step::BlockBarrier).flat_map(of).collect()
    }

    fn blockwise(&mut self, map: Map, steps: &[Step], scope: &Scope, outer: &Sdfg) -> Result<Block> {
        let (kernel, uses): (_, Vec<_>) =
            (self.kernel, Self::stretches(steps).into_iter().map(|run| self.used(run)).collect());
        let (mut sdfg, mut ports) = (Sdfg::new(format!("{}_block", map.label)), vec![]);
        for name in self.used(steps) {
            match kernel.home(&name) {
                Home::Thread if uses.iter().filter(|used| used.contains(&name)).count() == 1 => continue,
                Home::Thread => _ = self.spread.insert(name.clone()),
                Home::Block => {}
                Home::Global => {
                    let port = |is_output| Port { dtype: None, ..Port::pointer(name.clone(), &name, is_output, outer) };
                    ports.extend(self.directions(&name, steps).map(port));
                }
            }
            let transient = kernel.home(&name) != Home::Global;
            sdfg.containers.insert(name.clone(), Container { transient, ..self.container(&name) });
        }
        let known = outer.symbols.iter().filter(|(name, _)| kernel.is_parameter(name) || scope.inames.contains(*name));
        sdfg.symbols.extend(known.map(|(name, dtype)| (name.clone(), dtype.clone())));
        sdfg.symbols.extend(self.parameters(true).map(|(name, _)| (name, Scalar::I64.into())));
        let symbol_mapping = sdfg.symbols.keys().map(|name| (name.clone(), Expr::Name(name.clone()))).collect();
        sdfg.body = self.control(steps, &Step::BlockBarrier, scope, &mut sdfg)?;
        let nested =
            Nested { label: sdfg.name.clone(), sdfg, symbol_mapping, passing: Passing::Whole, no_inline: false };
        Ok(mapped(map, Extra::default(), NodeKind::Nested(Box::new(nested)), ports, outer))
    }

    /// `false` if the steps read a variable, and `true` if they write it.
    fn directions(&self, name: &Name, steps: &[Step]) -> impl Iterator<Item = bool> + use<> {
        let accesses = self.kernel.instructions_of(steps).into_iter().flat_map(|it| self.kernel.accesses(it));
        accesses
            .filter(|it| it.variable == *name)
            .map(|it| it.is_write)
            .collect::<std::collections::BTreeSet<_>>()
            .into_iter()
    }

    fn is_local(&self, name: &Name) -> bool {
        self.kernel.variables[name].shape.is_empty()
            && self.kernel.home(name) == Home::Thread
            && !self.spread.contains(name)
    }

    /// A map around one tasklet.
    fn stretch(&self, map: Map, steps: &[Step], scope: &Scope, sdfg: &mut Sdfg) -> Result<Block> {
        let (mut code, mut ports) = (vec![], vec![]);
        for name in self.used(steps) {
            if self.is_local(&name) {
                code.push(Statement::Declare { dtype: self.dtype(&name).into(), name });
                continue;
            }
            let is_private = !sdfg.containers.contains_key(&name);
            if sdfg.containers.entry(name.clone()).or_insert_with(|| self.container(&name)).kind
                == ContainerKind::Scalar
            {
                ports.push(Port::new(
                    connector(&name, false),
                    Memlet::new(name.clone(), Subset::point([0.into()])),
                    false,
                ));
                continue;
            }
            let port =
                |is_output| Port { is_private, ..Port::pointer(connector(&name, is_output), &name, is_output, sdfg) };
            ports.extend(self.directions(&name, steps).map(port));
        }
        code.extend(self.statements(steps, scope)?);
        let tasklet = Tasklet::new(map.label.clone(), Code::Python(code));
        Ok(mapped(map, Extra::default(), NodeKind::Tasklet(tasklet), ports, sdfg))
    }

    /// Neighbouring steps with the same guard share it.
    fn statements(&self, steps: &[Step], scope: &Scope) -> Result<Vec<Statement>> {
        let mut guarded: Vec<(Vec<Bound>, Vec<Statement>)> = vec![];
        for step in steps {
            let mut each = positions(std::slice::from_ref(step)).into_iter().map(|at| self.bounds(at, scope));
            let mut common = each.next().transpose()?.unwrap_or_default();
            for bounds in each {
                let bounds = bounds?;
                common.retain(|bound| bounds.contains(bound));
            }
            let guard = essential(common, &scope.facts);
            let inner = Scope { inames: scope.inames.clone(), facts: [&scope.facts[..], &guard].concat() };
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
            .flat_map(|(guard, body)| only_if(guard.iter().map(|it| self.lowered(condition(it))), body))
            .collect())
    }

    fn serial_loop(&self, iname: &Name, steps: &[Step], scope: &Scope) -> Result<Vec<Statement>> {
        let is_unrolled = |[first, last]: &[i64; 2]| {
            self.kernel.inames[iname].tag == Tag::Unrolled && last.saturating_sub(*first) < MOST_UNROLLED
        };
        if let Some([first, last]) = self.kernel.constant_range(iname).filter(is_unrolled) {
            let (mut inner, own) = (scope.clone(), Expr::Name(iname.clone()));
            inner.inames.insert(iname.clone());
            inner.facts.extend([at_most(&first.into(), &own), at_most(&own, &last.into())]);
            let body = self.statements(steps, &inner)?;
            let trip = |value: i64| {
                let mut copy = body.clone();
                copy.iter_mut()
                    .flat_map(Statement::exprs_mut)
                    .for_each(|it| it.substitute(&|name| (name == iname).then_some(value.into())));
                copy
            };
            return Ok((first..=last).flat_map(trip).collect());
        }
        let (first, last, inner) = self.opened(iname, steps, scope)?;
        let [start, end] = [first, (last + 1.into()).simplified()].map(|limit| self.lowered(limit));
        let body = self.statements(steps, &inner)?;
        Ok(Vec::from_iter((!body.is_empty()).then(|| Statement::For {
            variable: iname.clone(),
            start,
            end,
            step: 1.into(),
            body,
        })))
    }

    fn assignment(&self, instruction: &Instruction) -> Result<Vec<Statement>> {
        let (Some((target, value)), Some(name)) = (instruction.assignment(), instruction.written()) else {
            return Ok(vec![]);
        };
        let converted = |expr: &Expr, dtype| {
            let mut expr = self.kernel.typed(expr, &instruction.span)?.to(dtype);
            expr.substitute(&|name| self.on_axis(name));
            Ok(self.lowered(expr))
        };
        let mut target = converted(target, self.dtype(name))?;
        if !self.is_local(name) {
            match &mut target {
                Expr::Index(base, _) => **base = Expr::Name(connector(name, true)),
                whole => *whole = Expr::Name(connector(name, true)),
            }
        }
        let conditions =
            instruction.conditions.iter().map(|it| converted(it, Scalar::Bool)).collect::<Result<Vec<_>>>()?;
        Ok(only_if(
            conditions,
            vec![Statement::Assign { target, declared: None, value: converted(value, self.dtype(name))? }],
        ))
    }

    /// With connectors in the place of variables.
    fn lowered(&self, mut expr: Expr) -> Expr {
        let (name, subscripts) = match &mut expr {
            Expr::Index(base, subscripts) => (base.as_name().cloned(), std::mem::take(subscripts)),
            other => (other.as_name().cloned(), vec![]),
        };
        let is_stored = |name: &Name| {
            self.kernel.variables.contains_key(name) && !self.kernel.is_parameter(name) && !self.is_local(name)
        };
        let Some(name) = name.filter(is_stored) else {
            expr.children_mut()
                .into_iter()
                .for_each(|child| *child = self.lowered(std::mem::replace(child, Expr::None)));
            return expr;
        };
        let threads = self
            .threads()
            .filter(|_| self.spread.contains(&name))
            .map(|(own, range)| (Expr::Name(own) - range.start).simplified());
        let subscripts: Vec<_> =
            subscripts.into_iter().map(|subscript| self.lowered(subscript)).chain(threads).collect();
        element(connector(&name, false), subscripts, &self.container(&name))
    }
}

fn connector(variable: &Name, is_output: bool) -> Name {
    format!("__{}_{variable}", if is_output { "out" } else { "in" }).into()
}

fn only_if(conditions: impl IntoIterator<Item = Expr>, then: Vec<Statement>) -> Vec<Statement> {
    match conditions.into_iter().reduce(|a, b| Expr::binary(BinaryOp::And, a, b)) {
        Some(condition) if !then.is_empty() => vec![Statement::If { condition, then, otherwise: vec![] }],
        _ => then,
    }
}
