//! Threads that wait for each other must all get there, so nothing that differs among them may steer them around it.
//!
//! The *uniformity* of a value is the size of the aligned groups of threads within which it is the same.

use super::Broken;
use crate::analysis::{Memory, any, own_accesses};
use crate::ir::{Barrier, BinaryOp, Builtin, Collective, Exchange, Expr, Program, Space, Stmt};
use std::collections::BTreeMap;

/// That of a value which is the same in the whole grid, and in each block.
const GRID: u32 = u32::MAX;
const BLOCK: u32 = GRID - 1;

/// `threads` is the size of a block, if the body is a kernel's.
pub fn check(program: &Program, body: &[Stmt], threads: Option<u32>) -> Broken {
    let waits = any(body, |stmt| matches!(stmt, Stmt::Barrier(_) | Stmt::Collective(_)));
    match threads {
        _ if !waits => Ok(()),
        Some(threads) => Threads { program, threads, values: BTreeMap::new() }.list(body, GRID).map(drop),
        None => Err("a barrier or a collective stands outside every kernel".into()),
    }
}

struct Threads<'a> {
    program: &'a Program,
    threads: u32,
    /// Of the variables, and of the arrays that each thread has its own of.
    values: BTreeMap<Memory, u32>,
}

impl Threads<'_> {
    /// `together` is the uniformity of getting here. Returns that of the jumps out of the list.
    fn list(&mut self, list: &[Stmt], together: u32) -> Result<u32, String> {
        let mut jumps = GRID;
        for stmt in list {
            // Threads that jumped to a label join the others there.
            if matches!(stmt, Stmt::Label(_)) {
                jumps = GRID;
            }
            jumps = jumps.min(self.statement(stmt, together.min(jumps))?);
        }
        Ok(jumps)
    }

    fn statement(&mut self, stmt: &Stmt, together: u32) -> Result<u32, String> {
        let inputs = stmt.exprs().into_iter().map(|expr| self.of(expr)).fold(together, u32::min);
        match stmt {
            Stmt::Break | Stmt::Continue | Stmt::Goto(_) => return Ok(together),
            Stmt::Barrier(barrier) => {
                let needed = match barrier {
                    Barrier::Lanes(lanes) => *lanes,
                    Barrier::Block => BLOCK,
                    Barrier::Grid(_) => GRID,
                };
                self.require(stmt, together, needed)?;
            }
            Stmt::Collective(Collective { to, operation, .. }) => {
                let (needed, result) = match operation {
                    Exchange::ReduceLanes(lanes, _) => (*lanes, *lanes),
                    // A grid's blocks agree once each has reduced the parts of all, which is not followed here.
                    Exchange::ReduceBlock(_) => (BLOCK, GRID),
                };
                self.require(stmt, together, needed)?;
                self.values.insert(Memory::Var(*to), result.max(inputs).min(together));
            }
            Stmt::If(_, then, otherwise) => {
                let before = self.values.clone();
                let jumps = self.list(then, inputs)?;
                let after_then = std::mem::replace(&mut self.values, before);
                let jumps = jumps.min(self.list(otherwise, inputs)?);
                self.merge(after_then);
                return Ok(jumps);
            }
            Stmt::For(_) | Stmt::While(..) | Stmt::Map(_) => return self.repeated(stmt, inputs),
            Stmt::Declare(buffer) if self.program[*buffer].space == Space::Own => {
                self.values.insert(Memory::Buffer(*buffer), GRID);
            }
            _ => self.assign(stmt, inputs),
        }
        Ok(GRID)
    }

    /// Goes round until nothing becomes less uniform.
    fn repeated(&mut self, stmt: &Stmt, mut together: u32) -> Result<u32, String> {
        loop {
            let before = (self.values.clone(), together);
            self.values.extend(stmt.axes().iter().map(|axis| (Memory::Var(axis.var), together)));
            let jumps = self.list(stmt.bodies()[0], together)?;
            self.merge(before.0.clone());
            together = stmt.exprs().into_iter().map(|expr| self.of(expr)).fold(together.min(jumps), u32::min);
            if (&self.values, together) == (&before.0, before.1) {
                let is_inside = |to| stmt.any(&|inner| matches!(inner, Stmt::Label(label) if *label == to));
                let leaves = stmt.any(&|inner| matches!(inner, Stmt::Goto(to) if !is_inside(*to)));
                return Ok(if leaves { jumps } else { GRID });
            }
        }
    }

    fn assign(&mut self, stmt: &Stmt, uniformity: u32) {
        let is_whole = matches!(stmt, Stmt::Assign(..));
        own_accesses(self.program, stmt, &mut |access| match access.memory {
            _ if !access.writes() => {}
            Memory::Var(_) if is_whole => _ = self.values.insert(access.memory, uniformity),
            Memory::Var(_) => {
                _ = self.values.entry(access.memory).and_modify(|own| *own = uniformity.min(*own)).or_insert(uniformity)
            }
            _ => _ = self.values.entry(access.memory).and_modify(|own| *own = uniformity.min(*own)),
        });
    }

    fn merge(&mut self, other: BTreeMap<Memory, u32>) {
        for (memory, uniformity) in other {
            self.values.entry(memory).and_modify(|own| *own = uniformity.min(*own)).or_insert(uniformity);
        }
    }

    fn require(&self, stmt: &Stmt, together: u32, needed: u32) -> Broken {
        if together >= needed || (needed == BLOCK && together >= self.threads) {
            return Ok(());
        }
        Err(format!("`{}` stands under a divergent branch", self.program.first_line(stmt)))
    }

    fn of(&self, expr: &Expr) -> u32 {
        let own = match expr {
            Expr::Builtin(Builtin::Thread) => 1,
            Expr::Builtin(Builtin::Block) => BLOCK,
            Expr::Binary(BinaryOp::Div, thread, by)
                if **thread == Builtin::Thread.into()
                    && let Some(by @ 1..=1024) = by.as_int() =>
            {
                return 1 << by.trailing_zeros();
            }
            Expr::Var(var) => self.values.get(&Memory::Var(*var)).copied().unwrap_or(GRID),
            Expr::Load(element) => match &self.program[element.buffer].space {
                Space::Own => self.values.get(&Memory::Buffer(element.buffer)).copied().unwrap_or(GRID),
                Space::Shared(byte) => self.of(byte).min(BLOCK),
                Space::Scratch(first) => self.of(&Expr::Address(first.clone())),
            },
            _ => GRID,
        };
        expr.children().into_iter().map(|child| self.of(child)).fold(own, u32::min)
    }
}
