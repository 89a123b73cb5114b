//! Control flow. What has no structure becomes labels and jumps.

use super::Lowerer;
use super::frame::Named;
use crate::ir::{Expr, Label, Stmt, UnaryOp};
use offlow_core::graph::{Arm, Block, BlockId, BlockKind, Loop, LoopTest, Region};
use offlow_core::{Diagnostic, Expr as Source, Name, Result};
use std::collections::HashMap;

/// What a `continue` does before it jumps.
#[derive(Clone, Copy)]
pub(super) enum Continuation<'g> {
    Nothing,
    Update(&'g [(Name, Source)]),
    Test(&'g Source),
}

impl<'g> Lowerer<'g> {
    pub(super) fn region(&mut self, region: &'g Region) -> Result<()> {
        let order = region.forward_order();
        // `None` stands for the end of the region.
        let mut labels: HashMap<Option<BlockId>, Label> = HashMap::new();
        let mut parts = vec![];
        for (position, &id) in order.iter().enumerate() {
            let block = &region.blocks[id];
            let part = self.capture(|this| {
                this.control_block(block)?;
                this.jumps(region, id, order.get(position + 1).copied(), &mut labels)
            });
            parts.push(part.map_err(|fault| fault.within(block.label.clone(), &block.guid))?);
        }
        for (id, part) in order.into_iter().zip(parts) {
            self.out.extend(labels.get(&Some(id)).copied().map(Stmt::Label).into_iter().chain(part));
        }
        self.out.extend(labels.get(&None).copied().map(Stmt::Label));
        Ok(())
    }

    fn jumps(
        &mut self,
        region: &'g Region,
        from: BlockId,
        next: Option<BlockId>,
        labels: &mut HashMap<Option<BlockId>, Label>,
    ) -> Result<()> {
        if matches!(region.blocks[from].kind, BlockKind::Break | BlockKind::Continue | BlockKind::Return) {
            return Ok(());
        }
        let mut goto = |this: &mut Self, to| Stmt::Goto(*labels.entry(to).or_insert_with(|| this.program.add_label()));
        let mut otherwise = None;
        for link in region.blocks.outgoing(from) {
            let condition = self.condition(&link.edge.condition)?;
            if condition == Expr::bool(true) {
                self.assignments(&link.edge.assignments)?;
                otherwise = Some(link.dst);
                break;
            }
            let mut taken = self.capture(|this| this.assignments(&link.edge.assignments))?;
            taken.push(goto(self, Some(link.dst)));
            self.emit(Stmt::If(condition, taken, vec![]));
        }
        if otherwise != next {
            let jump = goto(self, otherwise);
            self.emit(jump);
        }
        Ok(())
    }

    fn control_block(&mut self, block: &'g Block) -> Result<()> {
        self.declare_late_transients(block)?;
        match &block.kind {
            BlockKind::State(state) => self.state(state)?,
            BlockKind::Region(region) => self.region(region)?,
            BlockKind::Loop(repeated) => {
                if !self.counted_loop(block, repeated)? {
                    self.while_loop(repeated)?;
                }
            }
            BlockKind::Branch(arms) => self.branch(arms)?,
            BlockKind::Break | BlockKind::Continue => {
                let continuation = self.frame.loops.last().copied();
                let continuation = continuation.ok_or_else(|| Diagnostic::invalid("this block is in no loop"))?;
                if block.kind == BlockKind::Break {
                    self.emit(Stmt::Break);
                } else {
                    self.continue_with(continuation)?;
                    self.emit(Stmt::Continue);
                }
            }
            BlockKind::Return => {
                let end = self.frame.end.unwrap_or_else(|| self.program.add_label());
                self.frame.end = Some(end);
                self.emit(Stmt::Goto(end));
            }
        }
        Ok(())
    }

    pub(super) fn assignments(&mut self, assignments: &[(Name, Source)]) -> Result<()> {
        for (name, value) in assignments {
            match self.frame.get(name).cloned() {
                Some(Named::Variable(var)) => {
                    let value = self.value_as(value, var.ty)?;
                    self.emit(Stmt::set(var, value));
                }
                Some(Named::Data(slab)) => {
                    let value = self.value(value)?;
                    self.write(slab.origin, value, &None)?;
                }
                _ => return Err(Diagnostic::invalid(format!("`{name}` cannot be assigned"))),
            }
        }
        Ok(())
    }

    fn branch(&mut self, arms: &'g [Arm]) -> Result<()> {
        let Some((arm, rest)) = arms.split_first() else { return Ok(()) };
        let condition = arm.condition.as_ref().map_or(Ok(Expr::bool(true)), |condition| self.condition(condition))?;
        match condition.as_int() {
            Some(0) => self.branch(rest),
            Some(_) => self.region(&arm.body),
            None => {
                let then = self.capture(|this| this.region(&arm.body))?;
                let otherwise = self.capture(|this| this.branch(rest))?;
                self.emit(Stmt::If(condition, then, otherwise));
                Ok(())
            }
        }
    }

    fn while_loop(&mut self, repeated: &'g Loop) -> Result<()> {
        let (update, test) = (Continuation::Update(&repeated.update), Continuation::Test(&repeated.condition));
        let (on_continue, at_end) = match repeated.test {
            LoopTest::First => (update, vec![update]),
            LoopTest::AfterUpdate => (test, vec![update, test]),
            LoopTest::BeforeUpdate => (Continuation::Nothing, vec![test, update]),
        };
        self.assignments(&repeated.init)?;
        let condition =
            if repeated.test == LoopTest::First { self.condition(&repeated.condition)? } else { Expr::bool(true) };
        let body = self.capture(|this| {
            this.loop_body(&repeated.body, on_continue)?;
            at_end.into_iter().try_for_each(|step| this.continue_with(step))
        })?;
        self.emit(Stmt::While(condition, body));
        Ok(())
    }

    pub(super) fn loop_body(&mut self, body: &'g Region, on_continue: Continuation<'g>) -> Result<()> {
        self.frame.loops.push(on_continue);
        self.region(body)?;
        self.frame.loops.pop();
        Ok(())
    }

    fn continue_with(&mut self, continuation: Continuation<'g>) -> Result<()> {
        match continuation {
            Continuation::Nothing => {}
            Continuation::Update(update) => self.assignments(update)?,
            Continuation::Test(condition) => {
                let fails = Expr::unary(UnaryOp::Not, self.condition(condition)?).simplified();
                self.emit(Stmt::If(fails, vec![Stmt::Break], vec![]));
            }
        }
        Ok(())
    }
}
