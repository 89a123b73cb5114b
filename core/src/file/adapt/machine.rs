//! Turns loops, branches and regions into one machine of states and jumps, as DaCe 1's own front end writes them.

use super::control::empty_state;
use crate::expr::UnaryOp;
use crate::graph::{Block, BlockId, BlockKind, Jump, Loop, LoopTest, Region};
use crate::{Expr, Name};
use std::collections::HashMap;

pub(super) fn flattened(body: Region) -> Region {
    let mut machine = Machine::default();
    machine.flat.start = Some(machine.region(body, None, None));
    let Machine { mut flat } = machine;
    let reached: std::collections::HashSet<_> = flat.forward_order().into_iter().collect();
    for id in flat.blocks.node_ids().into_iter().filter(|id| !reached.contains(id)) {
        flat.blocks.remove_node(id);
    }
    flat
}

#[derive(Default)]
struct Machine {
    flat: Region,
}

/// Where `break` and `continue` lead.
#[derive(Clone, Copy)]
struct Exits {
    after: BlockId,
    next: BlockId,
}

impl Machine {
    fn state(&mut self, label: &str, role: &str) -> BlockId {
        empty_state(&mut self.flat, format!("{label}_{role}"))
    }

    fn jump(&mut self, from: BlockId, to: BlockId, condition: Expr, assignments: Vec<(Name, Expr)>) {
        self.flat.blocks.add_edge(from, to, Jump { condition, assignments, ..Jump::default() });
    }

    fn goto(&mut self, from: BlockId, to: BlockId) {
        self.jump(from, to, Expr::Bool(true), vec![]);
    }

    /// Goes to `then`, with its assignments, if the condition holds, and to `otherwise` if not.
    fn fork(&mut self, from: BlockId, condition: Expr, (then, set): (BlockId, Vec<(Name, Expr)>), otherwise: BlockId) {
        if condition != Expr::Bool(true) {
            self.jump(from, otherwise, Expr::unary(UnaryOp::Not, condition.clone()), vec![]);
        }
        self.jump(from, then, condition, set);
    }

    /// Adds a region that goes on to `end`, and returns its first state.
    fn region(&mut self, mut region: Region, end: Option<BlockId>, exits: Option<Exits>) -> BlockId {
        let ids = region.blocks.node_ids();
        let jumps: Vec<_> = region.blocks.links().iter().map(|link| (link.src, link.dst, link.edge.clone())).collect();
        let may_end = |&id: &BlockId| region.blocks.successors(id).next().is_none() || region.may_find_no_jump(id);
        let ending: Vec<_> = ids.iter().copied().filter(may_end).collect();
        let mut spans = HashMap::new();
        for id in ids {
            spans.extend(region.blocks.remove_node(id).map(|block| (id, self.block(block, exits))));
        }
        for (src, dst, jump) in jumps {
            spans[&src].1.into_iter().for_each(|last| _ = self.flat.blocks.add_edge(last, spans[&dst].0, jump.clone()));
        }
        for (last, end) in ending.iter().filter_map(|id| spans[id].1.zip(end)) {
            let others = self.flat.blocks.outgoing(last).into_iter().map(|link| link.edge.condition.clone());
            let any = others.reduce(|a, b| Expr::binary(crate::expr::BinaryOp::Or, a, b));
            self.jump(last, end, any.map_or(Expr::Bool(true), |any| Expr::unary(UnaryOp::Not, any)), vec![]);
        }
        region.start.map(|start| spans[&start].0).or(end).unwrap_or_else(|| self.state("empty", "region"))
    }

    /// The first state of a block, and its last one unless control never comes out of it.
    fn block(&mut self, block: Block, exits: Option<Exits>) -> (BlockId, Option<BlockId>) {
        let label = block.label.clone();
        match block.kind {
            BlockKind::State(_) => {
                let id = self.flat.blocks.add_node(block);
                (id, Some(id))
            }
            BlockKind::Region(region) => {
                let end = self.state(&label, "end");
                (self.region(region, Some(end), exits), Some(end))
            }
            BlockKind::Loop(repeated) => self.repetition(&label, *repeated),
            BlockKind::Branch(arms) => {
                let end = self.state(&label, "end");
                let mut otherwise = end;
                for arm in arms.into_iter().rev() {
                    let (test, then) = (self.state(&label, "test"), self.region(arm.body, Some(end), exits));
                    self.fork(test, arm.condition.unwrap_or(Expr::Bool(true)), (then, vec![]), otherwise);
                    otherwise = test;
                }
                (otherwise, Some(end))
            }
            BlockKind::Break | BlockKind::Continue | BlockKind::Return => {
                let id = empty_state(&mut self.flat, label);
                match (block.kind, exits) {
                    (BlockKind::Break, Some(exits)) => self.goto(id, exits.after),
                    (BlockKind::Continue, Some(exits)) => self.goto(id, exits.next),
                    _ => {}
                }
                (id, None)
            }
        }
    }

    fn repetition(&mut self, label: &str, repeated: Loop) -> (BlockId, Option<BlockId>) {
        let Loop { init, condition, update, test, body, .. } = repeated;
        let [before, guard, latch, after] = ["init", "guard", "latch", "end"].map(|role| self.state(label, role));
        let next = if test == LoopTest::First { latch } else { guard };
        let first = self.region(body, Some(latch), Some(Exits { after, next }));
        match test {
            LoopTest::First | LoopTest::AfterUpdate => {
                self.jump(before, if test == LoopTest::First { guard } else { first }, Expr::Bool(true), init);
                self.jump(latch, guard, Expr::Bool(true), update);
                self.fork(guard, condition, (first, vec![]), after);
            }
            LoopTest::BeforeUpdate => {
                self.jump(before, guard, Expr::Bool(true), init);
                self.goto(guard, first);
                self.fork(latch, condition, (guard, update), after);
            }
        }
        (before, Some(after))
    }
}
