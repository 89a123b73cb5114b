//! Control flow.

use super::Preparer;
use super::expression::Rules;
use super::value::Value;
use crate::interpret::program::{Jump, Repeat, Step, Term};
use offlow_core::graph::{Block, BlockKind, Region};
use offlow_core::{Expr, Name, Result};
use std::collections::HashMap;

impl<'a> Preparer<'a> {
    pub(super) fn region(&mut self, region: &'a Region) -> Result<Step> {
        // In this order, control flow sees the views that earlier states have bound.
        let order = region.forward_order();
        let positions: HashMap<_, _> = order.iter().copied().zip(0..).collect();
        let mut blocks = vec![];
        for id in order {
            let block = &region.blocks[id];
            let step = self.within(&block.label, &block.guid, |this, steps| this.block(block, steps))?;
            let mut jumps = vec![];
            for link in region.blocks.outgoing(id) {
                let (condition, assignments) = (self.condition(&link.edge.condition)?, &link.edge.assignments);
                let assignments =
                    self.within(&block.label, &block.guid, |this, steps| this.set_symbols(assignments, steps))?;
                jumps.push(Jump { condition, assignments: vec![assignments], target: positions[&link.dst] });
            }
            blocks.push((vec![step], jumps));
        }
        Ok(Step::Region(blocks))
    }

    fn block(&mut self, block: &'a Block, steps: &mut Vec<Step>) -> Result<()> {
        let step = match &block.kind {
            BlockKind::State(state) => return self.state(state, steps),
            BlockKind::Region(region) => self.region(region)?,
            BlockKind::Loop(repeated) => {
                self.set_symbols(&repeated.init, steps)?;
                let (condition, body) = (self.condition(&repeated.condition)?, vec![self.region(&repeated.body)?]);
                let mut update = vec![];
                self.set_symbols(&repeated.update, &mut update)?;
                Step::Repeat(Box::new(Repeat { test: repeated.test, condition, body, update }))
            }
            BlockKind::Branch(arms) => {
                let mut prepared = vec![];
                for arm in arms {
                    let condition = arm.condition.as_ref().map_or(Ok(Term::index(1)), |expr| self.condition(expr))?;
                    prepared.push((condition, vec![self.region(&arm.body)?]));
                }
                Step::Branch(prepared)
            }
            BlockKind::Break => Step::Break,
            BlockKind::Continue => Step::Continue,
            BlockKind::Return => Step::Return,
        };
        steps.push(step);
        Ok(())
    }

    fn set_symbols(&mut self, assignments: &[(Name, Expr)], steps: &mut Vec<Step>) -> Result<()> {
        for (name, value) in assignments {
            let value = self.value(value, Rules::Code)?;
            self.set_symbol(name, value, steps)?;
        }
        Ok(())
    }

    pub(super) fn set_symbol(&mut self, name: &Name, value: Value, steps: &mut Vec<Step>) -> Result<()> {
        let target = self.target(&Expr::Name(name.clone()), Rules::Code)?;
        self.assign(&target.value, value, steps)
    }
}
