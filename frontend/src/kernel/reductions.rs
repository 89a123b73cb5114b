//! Turns each reduction into an accumulator, an instruction that starts it, and one that adds to it.

use super::{Action, Instruction, Kernel, Names, Role, Variable};
use offlow_core::expr::{Function, Reduction, UnaryOp};
use offlow_core::{Expr, Result, Scalar};

pub(super) fn reduction_named(name: &str) -> Option<Reduction> {
    use Reduction::{And, Max, Min, Or, Product, Sum};
    let known = [("sum", Sum), ("product", Product), ("min", Min), ("max", Max), ("all", And), ("any", Or)];
    known.into_iter().find(|(own, _)| *own == name).map(|(_, reduction)| reduction)
}

/// A reduction is a call whose arguments are inames and then its body.
pub(super) fn as_reduction(expr: &Expr) -> Option<(Reduction, Names, &Expr)> {
    let Expr::Call(Function::Other(name), arguments) = expr else { return None };
    let (body, inames) = arguments.split_last()?;
    Some((reduction_named(name)?, inames.iter().flat_map(Expr::names).cloned().collect(), body))
}

impl Kernel {
    /// Infers types, and lowers reductions to loops.
    pub fn preprocess(&self) -> Result<Self> {
        let mut kernel = self.infer_unknown_types()?;
        for at in self.order()? {
            let ancestors = kernel.ancestors_of(&kernel.instructions[at].dependencies);
            let barriers =
                kernel.instructions.iter().filter(|it| it.action == Action::Barrier && ancestors.contains(&it.id));
            let barriers = barriers.map(|barrier| barrier.id.clone()).collect();
            kernel.instructions[at] = kernel.realized(kernel.instructions[at].clone(), &barriers)?;
        }
        Ok(kernel)
    }

    /// The instruction without reductions. Those that it then needs are added.
    pub(super) fn realized(&mut self, mut instruction: Instruction, barriers: &Names) -> Result<Instruction> {
        let Some((target, mut value)) = instruction.assignment().map(|(target, value)| (target.clone(), value.clone()))
        else {
            return Ok(instruction);
        };
        let around = Instruction { is_atomic: false, ..instruction.clone() };
        let updates = self.accumulate(&mut value, &around, barriers)?;
        instruction.dependencies.extend(updates);
        Ok(Instruction { action: Action::Assign { target, value }, ..instruction })
    }

    /// Replaces the outermost reductions in `expr`, and returns the instructions that compute them.
    fn accumulate(&mut self, expr: &mut Expr, around: &Instruction, barriers: &Names) -> Result<Names> {
        let mut updates = Names::new();
        let Some((reduction, inames, body)) = as_reduction(expr) else {
            let condition = if let Expr::Select(condition, ..) = expr { Some((**condition).clone()) } else { None };
            for (position, child) in expr.children_mut().into_iter().enumerate() {
                let Some(condition) = condition.clone().filter(|it| position > 0 && !has_reduction(it)) else {
                    updates.extend(self.accumulate(child, around, barriers)?);
                    continue;
                };
                let mut arm = around.clone();
                arm.conditions.push(if position == 1 { condition } else { Expr::unary(UnaryOp::Not, condition) });
                updates.extend(self.accumulate(child, &arm, barriers)?);
            }
            return Ok(updates);
        };
        let span = around.span.clone();
        let (typed, name) = (self.typed(expr, &span)?, self.fresh_name("acc"));
        // A total in half precision would soon stop growing.
        let (is_weak, dtype) = (typed.is_weak(), if typed.dtype == Scalar::F16 { Scalar::F32 } else { typed.dtype });
        let dtype = if is_weak { dtype.join(Scalar::F64) } else { dtype };
        let (role, target) = (Role::Temporary(None), Expr::Name(name.clone()));
        let variable = Variable { role, dtype: Some(dtype), is_weak, shape: vec![], span };
        let (parallel, serial): (Names, Names) =
            inames.iter().cloned().partition(|it| self.inames[it].tag.is_parallel());
        if let (Expr::Call(function, _), false) = (&*expr, parallel.is_empty()) {
            let arguments = serial.iter().cloned().map(Expr::Name).chain([body.clone()]).collect();
            let part = if serial.is_empty() { body.clone() } else { Expr::Call(function.clone(), arguments) };
            let (total, last) = self.collect((reduction, part), (name, variable), &parallel, around, barriers)?;
            *expr = total;
            return Ok([last].into());
        }
        self.variables.insert(name.clone(), variable);

        let outside = self
            .instructions
            .iter()
            .filter(|it| around.dependencies.contains(&it.id) && it.inames.is_disjoint(&inames));
        let start = Instruction {
            id: self.fresh_name(&format!("{name}_start")),
            action: Action::Assign { target: target.clone(), value: crate::identity(reduction, dtype) },
            conditions: vec![],
            dependencies: outside.map(|it| it.id.clone()).chain(barriers.iter().cloned()).collect(),
            ..around.clone()
        };
        let update = Instruction {
            id: self.fresh_name(&format!("{name}_update")),
            action: Action::Assign {
                target: target.clone(),
                value: Expr::binary(reduction.operator(), target.clone(), body.clone()),
            },
            inames: &around.inames | &inames,
            dependencies: around.dependencies.iter().chain([&start.id]).cloned().collect(),
            ..around.clone()
        };
        self.instructions.push(start);
        let update = self.realized(update, barriers)?;
        updates.insert(update.id.clone());
        self.instructions.push(update);
        *expr = target;
        Ok(updates)
    }
}

fn has_reduction(expr: &Expr) -> bool {
    as_reduction(expr).is_some() || expr.children().into_iter().any(has_reduction)
}
