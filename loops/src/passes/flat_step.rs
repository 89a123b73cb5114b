//! The body of a host loop as a list of *stages*: device maps with straight code inside.
//!
//! ```text
//! map i                                  map i: f[i] = A[i, k] / A[k, k]
//!     f = A[i, k] / A[k, k]        =>    map i, j in 0..N
//!     map j in 0..i                          if j < i: A[i, j] -= f[i] * A[k, j]
//!         A[i, j] -= f * A[k, j]
//! ```
//!
//! It is a form to analyse and to rewrite, in which locals are never reserved. No stage has an atomic update, a reduction
//! or a subscript that depends on data, and every array is distinct from every other.

use crate::analysis::{Effects, Memory, accesses, any, has_map, is_straight, size};
use crate::edit::{instance, reduced_vars};
use crate::ir::{
    Axis, Buffer, BufferId, BufferKind, Element, Expr, For, Map, Origin, Program, Side, Stmt, UnaryOp, Update, Var,
};
use crate::schedule::{boxed, guarded, stage_in_elements};
use std::collections::{BTreeMap, BTreeSet};

/// A larger step has enough work between its barriers, and would take long to compile twice.
const LARGEST_STEP: usize = 600;

pub struct FlatStep {
    pub stages: Vec<Map>,
    /// The arrays that the stages write.
    pub written: BTreeSet<BufferId>,
    /// Those of them that take no value from one step to the next, or out of the loop.
    pub locals: BTreeSet<BufferId>,
    /// Of the stages, with their axes and the loop's variable written.
    pub effects: Effects,
}

impl FlatStep {
    pub fn of(program: &mut Program, For { axis, body, .. }: &For) -> Option<Self> {
        (size(body) <= LARGEST_STEP && has_map(body) && !axis.extent().has_load()).then_some(())?;
        let mut flat = Flattening { program, stages: vec![], locals: BTreeSet::new(), owners: BTreeMap::new() };
        flat.list(body, None, &Expr::bool(true))?;
        let Flattening { stages, locals, .. } = flat.with_shared_variables_in_arrays();

        let stages: Vec<_> = stages.into_iter().flat_map(|stage| instance(program, &[Stmt::Map(stage)], [])).collect();
        let mut effects = Effects::of(program, &stages);
        effects.writes.insert(Memory::Var(axis.var));
        let mut written = BTreeSet::new();
        for access in accesses(program, &stages).into_iter().filter(|access| access.is_addressed()) {
            let Element { buffer, indices } = access.element?;
            let is_regular = buffer.ty.scalar().is_some() && indices.iter().all(|index| is_affine(&stages, index));
            (is_regular && (!access.writes() || program[*buffer].side == Side::Device)).then_some(())?;
            written.extend(access.writes().then_some(*buffer));
        }
        let mut bounds = stages.iter().flat_map(Stmt::exprs);
        (bounds.all(|bound| is_affine(&stages, bound)) && locals.is_subset(&written)).then_some(())?;
        let stages = stages.into_iter().filter_map(|stmt| if let Stmt::Map(map) = stmt { Some(map) } else { None });
        Some(Self { stages: stages.collect(), written, locals, effects })
    }
}

/// Whether it depends on nothing but axes and values from outside.
fn is_affine(stages: &[Stmt], index: &Expr) -> bool {
    let is_assigned = |var: &Var| any(stages, |stmt| stmt.assigned().contains(var));
    !index.any(&|part| matches!(part, Expr::Load(_)) || matches!(part, Expr::Var(var) if is_assigned(var)))
}

fn is_plain(stmt: &Stmt) -> bool {
    is_straight(stmt) && !stmt.any(&|inner| matches!(inner, Stmt::Update(Update { atomic: true, .. })))
}

struct Flattening<'a> {
    program: &'a mut Program,
    stages: Vec<Map>,
    locals: BTreeSet<BufferId>,
    /// The axes of the map that each variable is private to.
    owners: BTreeMap<Var, Vec<Axis>>,
}

impl Flattening<'_> {
    /// `kernel` has the axes of all the maps around the list, if there are any.
    fn list(&mut self, list: &[Stmt], kernel: Option<&Map>, guard: &Expr) -> Option<()> {
        let axes = kernel.map_or(&[][..], |kernel| &kernel.axes);
        for run in list.chunk_by(|a, b| is_plain(a) && is_plain(b)) {
            match &run[0] {
                first if is_plain(first) => self.add_stage(kernel?, guard, run.to_vec()),
                Stmt::Declare(id) if axes.is_empty() && self.program[*id].kind == BufferKind::Temporary => {
                    self.locals.insert(*id);
                }
                Stmt::Map(map) if map.side == Side::Device && map.block_size.is_none() => {
                    reduced_vars(&map.body).is_empty().then_some(())?;
                    let (boxed, guard) = boxed(&map.axes, axes, guard.clone())?;
                    let mut origin = kernel.map_or_else(Origin::default, |kernel| kernel.origin.clone());
                    origin.add(&map.origin);
                    self.list(&map.body, Some(&Map::new([axes, &boxed].concat(), vec![], map.side, origin)), &guard)?;
                }
                Stmt::If(condition, then, otherwise) if !condition.is_opaque() => {
                    let taken = self.decided(condition, kernel, guard)?;
                    self.list(then, kernel, &guard.clone().and(taken.clone()))?;
                    self.list(otherwise, kernel, &guard.clone().and(Expr::unary(UnaryOp::Not, taken)))?;
                }
                _ => return None,
            }
        }
        Some(())
    }

    /// A condition that the stages under it cannot change.
    fn decided(&mut self, condition: &Expr, kernel: Option<&Map>, guard: &Expr) -> Option<Expr> {
        if !condition.has_load() && !self.owners.keys().any(|var| condition.uses(*var)) {
            return Some(condition.clone());
        }
        let taken = self.program.add_var("taken", condition.ty());
        self.add_stage(kernel?, guard, vec![Stmt::set(taken, condition.clone())]);
        Some(taken.into())
    }

    fn add_stage(&mut self, kernel: &Map, guard: &Expr, body: Vec<Stmt>) {
        crate::analysis::walk(&body, &mut |stmt| {
            self.owners.extend(stmt.assigned().into_iter().map(|var| (var, kernel.axes.clone())));
        });
        self.stages.push(kernel.with(kernel.axes.clone(), guarded(guard.clone(), body)));
    }

    fn with_shared_variables_in_arrays(mut self) -> Self {
        let effects: Vec<_> = self.stages.iter().map(|stage| Effects::of(self.program, &stage.body)).collect();
        let mut homes = BTreeMap::new();
        for (var, axes) in &self.owners {
            if effects.iter().filter(|stage| stage.touches(Memory::Var(*var))).count() > 1 {
                let (name, shape) = (self.program.var_name(*var).clone(), vec![0.into(); axes.len()]);
                let buffer = self.program.add_buffer(var.ty, Buffer::temporary(name, shape, Side::Device));
                self.locals.insert(buffer);
                homes.insert(*var, Element { buffer, indices: axes.iter().map(|axis| axis.var.into()).collect() });
            }
        }
        self.stages.iter_mut().for_each(|stage| stage_in_elements(&mut stage.body, &|var| homes.get(&var).cloned()));
        self
    }
}
