//! Proves that the trips of a loop store to different elements, where a counter picks those.
//!
//! ```text
//! if keep[i]: packed[count] = x[i]; count += 1
//! ```

use crate::analysis::{Effects, Memory, accesses, as_update};
use crate::ir::{BinaryOp, Expr, Program, Reduction, Stmt, Target, Var};
use crate::passes::parallelise::nest::Nest;
use offlow_core::Scalar;
use std::slice::from_ref;

/// Whether the loop only stores to the memory, and the counter always moves past what has been stored.
pub fn keeps_apart(program: &Program, nest: &Nest, counter: Var, memory: Memory) -> bool {
    let Memory::Buffer(buffer) = memory else { return false };
    let mut effects = Effects::of(program, &nest.body);
    effects.writes.extend(nest.vars().into_iter().map(Memory::Var));
    let holds_in = |(dimension, direction): (usize, i64)| {
        let mut survey = Survey { program, effects: &effects, counter, memory, dimension, direction, stores: vec![] };
        survey.list(&nest.body).is_some() && survey.are_apart()
    };
    (0..program[buffer].shape.len()).flat_map(|dimension| [(dimension, 1), (dimension, -1)]).any(holds_in)
}

struct Survey<'a> {
    program: &'a Program,
    effects: &'a Effects,
    counter: Var,
    memory: Memory,
    dimension: usize,
    /// The sign of the counter's steps. Distances are counted that way.
    direction: i64,
    /// For each store: how far it is from where the counter stood at the start of its list, and how far the counter
    /// moves in that list.
    stores: Vec<(Expr, i64)>,
}

impl Survey<'_> {
    fn list(&mut self, list: &[Stmt]) -> Option<()> {
        let (mut moved, mut offsets) = (0, vec![]);
        for stmt in list {
            if let Some(step) = self.step(stmt) {
                moved += Some(step * self.direction).filter(|step| *step > 0)?;
            } else if Effects::of_one(self.program, stmt).writes.contains(&Memory::Var(self.counter)) {
                // The steps of this list would not say where the counter stands.
                let is_control = matches!(stmt, Stmt::If(..) | Stmt::For(_));
                (is_control && list.iter().all(|other| self.step(other).is_none())).then_some(())?;
                stmt.exprs().iter().all(|expr| !self.reads_memory(expr)).then_some(())?;
                stmt.bodies().into_iter().try_for_each(|body| self.list(body))?;
            } else {
                for access in
                    accesses(self.program, from_ref(stmt)).iter().filter(|access| access.memory == self.memory)
                {
                    let index = access.element.filter(|_| !access.reads())?.indices[self.dimension].clone();
                    offsets.push((self.offset(&index)? * self.direction + moved).simplified());
                }
            }
        }
        self.stores.extend(offsets.into_iter().map(|offset| (offset, moved)));
        Some(())
    }

    fn reads_memory(&self, expr: &Expr) -> bool {
        !Effects { writes: [self.memory].into(), ..Effects::default() }.keeps(self.program, expr)
    }

    /// What the statement adds to the counter.
    fn step(&self, stmt: &Stmt) -> Option<i64> {
        match stmt {
            Stmt::Assign(Target::Var(var), value) if *var == self.counter => self.offset(value)?.as_int(),
            _ => match as_update(stmt)? {
                (Target::Var(var), Reduction::Sum, term) if *var == self.counter => term.simplified().as_int(),
                _ => None,
            },
        }
    }

    /// By how much an integer exceeds the counter, if that never changes. As an index, it does not overflow.
    fn offset(&self, value: &Expr) -> Option<Expr> {
        let wide = Expr::from(self.counter).cast(Scalar::I64);
        let value = widened(value)?;
        let rest = (value - wide).simplified();
        self.effects.is_steady(self.program, &rest).then_some(rest)
    }

    fn are_apart(&self) -> bool {
        let Some((first, _)) = self.stores.first() else { return false };
        let Some(offsets) =
            self.stores.iter().map(|(offset, _)| offset.distance_from(first)).collect::<Option<Vec<_>>>()
        else {
            return false;
        };
        let least = offsets.iter().min().copied().unwrap_or(0);
        offsets.iter().zip(&self.stores).all(|(offset, (_, moved))| offset - least < *moved)
    }
}

/// A sum of integers, worked out in the type of an index.
fn widened(value: &Expr) -> Option<Expr> {
    value.ty().scalar().filter(|ty| ty.is_integer() && ty.bytes() >= 4)?;
    Some(match value {
        Expr::Cast(_, operand) => widened(operand)?,
        Expr::Binary(op @ (BinaryOp::Add | BinaryOp::Sub), a, b) => Expr::binary(*op, widened(a)?, widened(b)?),
        _ => value.clone().cast(Scalar::I64),
    })
}
