//! From a nest to its graph.
//!
//! Each launch is a map with a block size. Without barriers it runs over blocks and threads, around one tasklet that
//! holds the serial loops. With them it runs over blocks, around a nested graph with a map over threads for each phase:
//! the steps between two barriers.

use super::tasklet::uses;
use super::{Home, Kind, Launch, Nest, Step, Variable, as_element};
use crate::mapped::{Port, mapped};
use offlow_core::expr::BinaryOp;
use offlow_core::graph::{Arm, Block, BlockKind, Loop, LoopTest, Map, Nested, NodeKind, Passing, Region};
use offlow_core::{Container, ContainerKind, Diagnostic, Expr, Extra, Name, Range, Result, Scalar, Sdfg};
use std::collections::BTreeSet;

pub(super) struct Builder<'a> {
    pub nest: &'a Nest,
    /// The axes of a block, inside a launch with barriers.
    pub threads: Option<&'a [(Name, Range)]>,
    /// The temporaries of each thread that outlive a barrier, and so have an element for each thread.
    pub spread: BTreeSet<Name>,
    /// The indices of the loops that are open.
    indices: Vec<Name>,
    labels: usize,
}

impl Nest {
    pub fn to_sdfg(&self) -> Result<Sdfg> {
        self.check()?;
        let mut sdfg =
            Sdfg { arg_names: self.arguments.clone(), constants: self.constants(), ..Sdfg::new(self.name.clone()) };
        sdfg.symbols.extend(self.symbols.iter().map(|(name, dtype)| (name.clone(), (*dtype).into())));
        let global = self.variables.iter().filter(|(_, variable)| variable.home() == Home::Global);
        sdfg.containers.extend(global.map(|(name, variable)| (name.clone(), variable.container())));
        let mut builder = Builder { nest: self, threads: None, spread: BTreeSet::new(), indices: vec![], labels: 0 };
        sdfg.body = builder.region(&self.steps, &mut sdfg)?;
        Ok(sdfg)
    }

    /// Only variables are written, each use has its variable's rank, and launches do not nest.
    fn check(&self) -> Result<()> {
        for step in self.steps.iter().flat_map(Step::all) {
            let is_writable = |name: &Name| self.variables.get(name).is_some_and(|it| it.kind != Kind::Value);
            match step {
                Step::Assign { target, .. } if !as_element(target).is_some_and(|(name, _)| is_writable(name)) => {
                    return Err(Diagnostic::invalid(format!("`{target}` cannot be assigned")));
                }
                Step::Launch(launch)
                    if launch.body.iter().flat_map(Step::all).any(|it| matches!(it, Step::Launch(_))) =>
                {
                    return Err(Diagnostic::invalid("a launch cannot hold another"));
                }
                _ => step.own_exprs().into_iter().try_for_each(|expr| self.check_ranks(expr))?,
            }
        }
        Ok(())
    }

    fn check_ranks(&self, expr: &Expr) -> Result<()> {
        let Some((name, subscripts)) = self.access(expr) else {
            return expr.children().into_iter().try_for_each(|child| self.check_ranks(child));
        };
        let rank = self.variables.get(name).map_or(1, |variable| variable.shape.len());
        if rank != subscripts.len() {
            return Err(Diagnostic::invalid(format!("`{expr}` does not fit `{name}`, which has {rank} axes")));
        }
        subscripts.iter().try_for_each(|subscript| self.check_ranks(subscript))
    }
}

impl<'a> Builder<'a> {
    pub fn label(&mut self) -> Name {
        self.labels += 1;
        if self.labels == 1 { self.nest.name.clone() } else { format!("{}_{}", self.nest.name, self.labels).into() }
    }

    pub fn container(&self, name: &Name) -> Container {
        let variable = &self.nest.variables[name];
        if !self.spread.contains(name) {
            return variable.container();
        }
        let threads = self.threads.unwrap_or_default().iter().map(|(_, range)| range.size());
        let shape = variable.shape.iter().cloned().chain(threads).collect();
        Variable { shape, strides: None, ..variable.clone() }.container()
    }

    fn region(&mut self, steps: &'a [Step], sdfg: &mut Sdfg) -> Result<Region> {
        let (mut blocks, in_block) = (vec![], self.threads.is_some());
        for run in steps.chunk_by(|a, b| in_block && !a.holds_barrier() && !b.holds_barrier()) {
            if let Some(threads) = self.threads.filter(|_| !run[0].holds_barrier()) {
                let params = or_once(threads.to_vec());
                let map = Map { label: self.label(), params, ..Map::default() };
                blocks.push(self.phase(map, run, sdfg));
                continue;
            }
            run[0].own_exprs().into_iter().for_each(|expr| self.declare(expr, sdfg));
            blocks.push(match &run[0] {
                Step::Barrier => continue,
                Step::Launch(launch) => self.launch(launch, sdfg)?,
                Step::Assign { target, reduction, value } => self.serial(target, *reduction, value, sdfg),
                Step::Loop { index, first, last, body, .. } => self.repeated(index, [first, last], body, sdfg)?,
                Step::If { condition, then, otherwise } => {
                    let mut arms = vec![];
                    for (condition, body) in [(Some(self.steering(condition, sdfg)), then), (None, otherwise)] {
                        if condition.is_some() || !body.is_empty() {
                            let (body, label) = (self.region(body, sdfg)?, format!("arm_{}", self.label()).into());
                            arms.push(Arm { condition, label, body, extra: Extra::default() });
                        }
                    }
                    Block::new(format!("if_{}", self.label()), BlockKind::Branch(arms))
                }
            });
        }
        Ok(Region::sequence(blocks))
    }

    /// Gives the temporaries of work outside any launch their containers.
    fn declare(&self, expr: &Expr, sdfg: &mut Sdfg) {
        for (name, variable) in expr.names().into_iter().filter_map(|name| self.nest.variables.get_key_value(name)) {
            let single = || Container::scalar(variable.dtype).transient();
            let container = || if variable.shape.is_empty() { single() } else { variable.container() };
            sdfg.containers.entry(name.clone()).or_insert_with(container);
        }
    }

    /// An expression as control flow reads it. What steers a block is alike in all its threads, so it asks the first.
    pub fn steering(&self, expr: &Expr, sdfg: &Sdfg) -> Expr {
        let Some((name, subscripts)) = self.nest.access(expr) else {
            let mut copy = expr.clone();
            copy.children_mut().into_iter().for_each(|child| *child = self.steering(child, sdfg));
            return copy;
        };
        let mut subscripts: Vec<_> = subscripts.iter().map(|subscript| self.steering(subscript, sdfg)).collect();
        match sdfg.containers.get(name) {
            Some(container) if container.kind == ContainerKind::Scalar => return expr.clone(),
            Some(container) => subscripts.resize(container.rank(), 0.into()),
            None => {}
        }
        Expr::Index(Box::new(Expr::Name(name.clone())), subscripts)
    }

    fn repeated(&mut self, index: &Name, ends: [&Expr; 2], body: &'a [Step], sdfg: &mut Sdfg) -> Result<Block> {
        let ([first, last], own) = (ends.map(|end| self.steering(end, sdfg)), Expr::Name(index.clone()));
        sdfg.symbols.insert(index.clone(), Scalar::I64.into());
        self.indices.push(index.clone());
        let repeated = Loop {
            variable: Some(index.clone()),
            init: vec![(index.clone(), first)],
            condition: Expr::binary(BinaryOp::Le, own.clone(), last),
            update: vec![(index.clone(), own + 1.into())],
            test: LoopTest::First,
            body: self.region(body, sdfg)?,
        };
        self.indices.pop();
        Ok(Block::new(format!("for_{}", self.label()), BlockKind::Loop(Box::new(repeated))))
    }

    fn launch(&mut self, launch: &'a Launch, sdfg: &mut Sdfg) -> Result<Block> {
        let (nest, Launch { blocks, threads, block_size, body }) = (self.nest, launch);
        let is_shared = |name: &Name| nest.variables[name].home() == Home::Block;
        let cooperates = body.iter().any(Step::holds_barrier) || nest.used(body).iter().any(is_shared);
        let params = or_once(blocks.iter().chain(threads.iter().filter(|_| !cooperates)).cloned().collect());
        let map = Map { label: self.label(), params, block_size: Some(*block_size), ..Map::default() };
        if !cooperates {
            return Ok(self.phase(map, body, sdfg));
        }
        self.threads = Some(threads);
        let block = self.blockwise(map, launch, sdfg);
        (self.threads, self.spread) = (None, BTreeSet::new());
        block
    }

    fn blockwise(&mut self, map: Map, launch: &'a Launch, outer: &Sdfg) -> Result<Block> {
        let (nest, mut sdfg, mut ports) = (self.nest, Sdfg::new(format!("{}_block", map.label)), vec![]);
        for name in nest.used(&launch.body) {
            let home = nest.variables[&name].home();
            match home {
                Home::Thread if !outlives_barrier(&name, &launch.body, false) => continue,
                Home::Thread => _ = self.spread.insert(name.clone()),
                Home::Block => {}
                Home::Global => {
                    let directions: BTreeSet<_> = uses(&name, &launch.body).iter().map(|it| it.is_write()).collect();
                    let port = |is_output| Port { dtype: None, ..Port::pointer(name.clone(), &name, is_output, outer) };
                    ports.extend(directions.into_iter().map(port));
                }
            }
            sdfg.containers
                .insert(name.clone(), Container { transient: home != Home::Global, ..self.container(&name) });
        }
        sdfg.symbols.extend(nest.symbols.iter().map(|(name, dtype)| (name.clone(), (*dtype).into())));
        let indices = self.indices.iter().chain(launch.blocks.iter().map(|(name, _)| name));
        sdfg.symbols.extend(indices.map(|name| (name.clone(), Scalar::I64.into())));
        let symbol_mapping = sdfg.symbols.keys().map(|name| (name.clone(), Expr::Name(name.clone()))).collect();
        sdfg.body = self.region(&launch.body, &mut sdfg)?;
        let nested =
            Nested { label: sdfg.name.clone(), sdfg, symbol_mapping, passing: Passing::Whole, no_inline: false };
        Ok(mapped(map, Extra::default(), NodeKind::Nested(Box::new(nested)), ports, outer))
    }
}

fn or_once(params: Vec<(Name, Range)>) -> Vec<(Name, Range)> {
    if params.is_empty() { vec![("__once".into(), Range::point(0.into()))] } else { params }
}

/// Whether a variable may carry a value from one phase to another, or to the next trip of the same one.
fn outlives_barrier(name: &Name, steps: &[Step], is_repeated: bool) -> bool {
    let runs = steps.chunk_by(|a, b| !a.holds_barrier() && !b.holds_barrier());
    let using: Vec<_> = runs.filter(|run| run.iter().any(|step| step.mentions(name))).collect();
    match using[..] {
        [] => false,
        [run] if !run[0].holds_barrier() => is_repeated && !is_set_first(name, run),
        [[step]] if step.own_exprs().iter().any(|expr| expr.names().contains(name)) => true,
        [[Step::Loop { body, .. }]] => outlives_barrier(name, body, true),
        [[Step::If { then, otherwise, .. }]] if otherwise.is_empty() => outlives_barrier(name, then, is_repeated),
        _ => true,
    }
}

/// Whether these steps give a single value its contents before each use of it.
fn is_set_first(name: &Name, steps: &[Step]) -> bool {
    let using: Vec<_> = steps.iter().filter(|step| step.mentions(name)).collect();
    match using[..] {
        [] => true,
        [Step::Assign { target, reduction: None, value }, ..] => {
            target.as_name() == Some(name) && !value.names().contains(name)
        }
        [step] if step.own_exprs().iter().any(|expr| expr.names().contains(name)) => false,
        [Step::Loop { body, .. }] => is_set_first(name, body),
        [Step::If { then, otherwise, .. }] => is_set_first(name, then) && is_set_first(name, otherwise),
        _ => false,
    }
}
