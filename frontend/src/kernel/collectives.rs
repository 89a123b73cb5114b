//! Reductions over inames that are tagged `g` or `l`.
//!
//! ```text
//!                                     total = 0
//!                                     barrier
//! y = sum((block, thread, k), e)  =>  total = total + sum(k, e)  {atomic}
//!                                     barrier
//!                                     y = total
//! ```
//!
//! Over threads alone, the total is shared by a block, and the scheduler finds the barriers. Over blocks it is global,
//! and they end launches. The instructions around such a reduction need not use its axes: see
//! [`Kernel::is_repeated_along`].

use super::bounds::{Bound, definitions, projected};
use super::{Action, Home, Instruction, Kernel, Names, Role, Tag, Variable};
use offlow_core::expr::Reduction;
use offlow_core::{Expr, Name, Result};

impl Kernel {
    /// An instruction that has no iname on an axis runs all along it if each has a copy of what it writes, and
    /// otherwise only at its start.
    pub(super) fn is_repeated_along(&self, instruction: &Instruction, axis: Tag) -> bool {
        let sharers = if matches!(axis, Tag::Block(_)) { Home::Global } else { Home::Block };
        instruction.written().is_some_and(|name| self.home(name) < sharers)
    }

    /// Adds a variable for the total of `part` over the `parallel` inames, and the instructions that compute it.
    /// Returns the total, and the instruction that its readers must wait for.
    pub(super) fn collect(
        &mut self,
        (reduction, part): (Reduction, Expr),
        (name, variable): (Name, Variable),
        parallel: &Names,
        around: &Instruction,
        barriers: &Names,
    ) -> Result<(Expr, Name)> {
        self.reduced_axes.extend(parallel.iter().map(|iname| self.inames[iname].tag));
        let is_global = parallel.iter().any(|iname| matches!(self.inames[iname].tag, Tag::Block(_)));
        let (mut subscripts, mut shape) = (vec![], vec![]);
        for iname in &around.inames {
            if matches!((self.inames[iname].tag, is_global), (Tag::Thread(_), _) | (Tag::Block(_), true)) {
                let [first, last] = self.ends(iname, around)?;
                subscripts.push((Expr::Name(iname.clone()) - first.clone()).simplified());
                shape.push((last - first + 1.into()).simplified());
            }
        }
        let total = match subscripts.is_empty() {
            true => Expr::Name(name.clone()),
            false => Expr::Index(Box::new(Expr::Name(name.clone())), subscripts),
        };
        let value = crate::identity(reduction, variable.dtype.unwrap_or(offlow_core::Scalar::F64));
        let role = Role::Temporary(Some(if is_global { Home::Global } else { Home::Block }));
        self.variables.insert(name.clone(), Variable { role, shape, ..variable });

        let action = Action::Assign { target: total.clone(), value };
        let start = Instruction { action, conditions: vec![], dependencies: barriers.clone(), ..around.clone() };
        let mut previous = self.add(&format!("{name}_start"), start);
        if is_global {
            let before = self.ancestors_of(barriers);
            previous = self.add_barrier(&name, around, [previous].into());
            // What feeds the terms belongs in the launch that adds them.
            let feeding = &self.ancestors_of(&around.dependencies) - &before;
            let loops = self.serial_inames(around);
            for instruction in self.instructions.iter_mut().filter(|it| feeding.contains(&it.id)) {
                instruction.dependencies.extend(instruction.inames.is_superset(&loops).then(|| previous.clone()));
            }
        }
        let barriers = barriers.iter().cloned().chain(is_global.then(|| previous.clone())).collect();
        let update = Instruction {
            id: self.fresh_name(&format!("{name}_update")),
            action: Action::Assign {
                target: total.clone(),
                value: Expr::binary(reduction.operator(), total.clone(), part),
            },
            inames: &around.inames | parallel,
            dependencies: around.dependencies.iter().cloned().chain([previous]).collect(),
            is_atomic: true,
            ..around.clone()
        };
        let update = self.realized(update, &barriers)?;
        let last = self.add(&format!("{name}_update"), update);
        Ok((total, if is_global { self.add_barrier(&name, around, [last].into()) } else { last }))
    }

    /// The least and the greatest value of a parallel iname, in terms of parameters.
    fn ends(&self, iname: &Name, around: &Instruction) -> Result<[Expr; 2]> {
        let mut bounds: Vec<Bound> = self.points(&around.inames)?;
        bounds.extend(definitions(&bounds));
        let bounds = projected(bounds, &|atom| self.is_index(atom));
        let reach = self.reach(&Expr::Name(iname.clone()), &[bounds, self.assumptions.clone()].concat());
        match (self.constant_range(iname), reach) {
            (Some(ends), _) => Ok(ends.map(Expr::Int)),
            (_, [Some(first), Some(last)]) => Ok([first, last]),
            _ => Err(self.inames[iname].span.invalid(format!("`{iname}` is parallel, so parameters must bound it"))),
        }
    }

    fn add(&mut self, base: &str, instruction: Instruction) -> Name {
        let id = self.fresh_name(base);
        self.instructions.push(Instruction { id: id.clone(), ..instruction });
        id
    }

    fn serial_inames(&self, instruction: &Instruction) -> Names {
        instruction.inames.iter().filter(|iname| !self.inames[*iname].tag.is_parallel()).cloned().collect()
    }

    /// It is inside the serial loops, which then run on the host, so that their trips keep their order.
    fn add_barrier(&mut self, total: &Name, around: &Instruction, dependencies: Names) -> Name {
        let (action, inames) = (Action::Barrier, self.serial_inames(around));
        let barrier = Instruction { action, conditions: vec![], inames, dependencies, ..around.clone() };
        self.add(&format!("{total}_barrier"), barrier)
    }

    /// These instructions, and all that they wait for.
    pub(super) fn ancestors_of(&self, ids: &Names) -> Names {
        let (mut found, mut waiting) = (ids.clone(), Vec::from_iter(ids));
        while let Some(id) = waiting.pop() {
            let needs = self.instructions.iter().filter(|it| it.id == *id).flat_map(|it| &it.dependencies);
            waiting.extend(needs.filter(|need| found.insert((*need).clone())));
        }
        found
    }
}
