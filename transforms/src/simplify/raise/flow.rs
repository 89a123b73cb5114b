//! A state machine whose nodes and edges both hold steps, so that recovered structure can be folded into either.

use super::flattened;
use crate::simplify::steps::{Builder, Step, from_steps};
use offlow_core::expr::{BinaryOp, UnaryOp};
use offlow_core::graph::{Block, BlockKind, Jump, Region};
use offlow_core::{Expr, Name};
use std::collections::{BTreeSet, LinkedList};

/// A list, because long runs are joined at both ends.
pub type Steps = LinkedList<Step>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    Part(usize),
    /// The end of the region.
    End,
    /// The steps end in a break, a continue or a return.
    Nowhere,
}

pub struct Exit {
    /// `None` for the last exit of a part, which is taken if no other is.
    pub condition: Option<Expr>,
    pub steps: Steps,
    pub target: Target,
}

#[derive(Default)]
pub struct Part {
    pub label: Name,
    pub steps: Steps,
    /// Empty only once the part has been moved elsewhere.
    pub exits: Vec<Exit>,
}

pub struct Flow {
    pub parts: Vec<Part>,
    pub start: usize,
}

impl Exit {
    pub fn to(target: Target) -> Self {
        Self { condition: None, steps: Steps::new(), target }
    }

    pub fn part(&self) -> Option<usize> {
        match self.target {
            Target::Part(index) => Some(index),
            _ => None,
        }
    }

    /// Ends this exit with a break, a continue or a return.
    pub fn leave_by(&mut self, kind: BlockKind) {
        let label = match kind {
            BlockKind::Break => "break_loop",
            BlockKind::Continue => "continue_loop",
            _ => "return_early",
        };
        self.steps.push_back(Step::Run(Block::new(label, kind)));
        self.target = Target::Nowhere;
    }
}

impl Flow {
    /// Part 0 is an empty start that nothing leads back to.
    pub fn new(mut region: Region, integers: &BTreeSet<Name>) -> Self {
        let ids = region.blocks.node_ids();
        let mut parts: Vec<Part> =
            (0..ids.last().map_or(1, |last| last.index() + 2)).map(|_| Part::default()).collect();
        parts[0].exits.push(Exit::to(region.start.map_or(Target::End, |start| Target::Part(start.index() + 1))));
        for &id in &ids {
            let exits = region.blocks.outgoing(id).into_iter().map(|link| Exit {
                condition: Some(link.edge.condition.clone()),
                steps: link.edge.assignments.iter().cloned().map(|(name, value)| Step::Set(name, value)).collect(),
                target: Target::Part(link.dst.index() + 1),
            });
            parts[id.index() + 1].exits = exhaustive(exits, integers);
        }
        for id in ids {
            let Some(block) = region.blocks.remove_node(id) else { continue };
            let part = &mut parts[id.index() + 1];
            part.label = block.label.clone();
            part.steps = flattened(Step::Run(block)).into_iter().filter(|step| !step.is_empty_state()).collect();
            if part.steps.iter().any(Step::leaves) {
                part.exits = vec![Exit::to(Target::Nowhere)];
            }
        }
        Self { parts, start: 0 }
    }

    /// The reachable parts, each after those that it leads to, except along cycles.
    pub fn post_order(&self) -> Vec<usize> {
        let mut seen = vec![false; self.parts.len()];
        seen[self.start] = true;
        let (mut order, mut stack) = (vec![], vec![(self.start, 0)]);
        while let Some((index, next)) = stack.pop() {
            let Some(exit) = self.parts[index].exits.get(next) else {
                order.push(index);
                continue;
            };
            stack.push((index, next + 1));
            if let Some(target) = exit.part().filter(|&target| !std::mem::replace(&mut seen[target], true)) {
                stack.push((target, 0));
            }
        }
        order
    }

    /// For each part, the reachable parts that lead to it, once for each exit.
    pub fn predecessors(&self) -> Vec<Vec<usize>> {
        let mut predecessors = vec![vec![]; self.parts.len()];
        for index in self.post_order() {
            self.parts[index].exits.iter().filter_map(Exit::part).for_each(|target| predecessors[target].push(index));
        }
        predecessors
    }

    /// Writes what is left as a region: a sequence if that is one part, and otherwise jumps.
    pub fn build(mut self) -> Region {
        let order: Vec<_> = self.post_order().into_iter().rev().collect();
        let first = &mut self.parts[self.start];
        if let [exit] = first.exits.as_mut_slice()
            && exit.part().is_none()
        {
            first.steps.append(&mut exit.steps);
            return from_steps(std::mem::take(&mut first.steps));
        }
        let mut builder = Builder::default();
        let mut ends = vec![None; self.parts.len()];
        for &index in &order {
            ends[index] = Some(builder.path(std::mem::take(&mut self.parts[index].steps)));
        }
        for index in order {
            let Some((_, last)) = ends[index] else { continue };
            // DaCe wants the conditions of a block's jumps to exclude one another.
            let mut none_yet: Option<Expr> = None;
            let both = |a: Option<Expr>, b: Option<Expr>| {
                a.into_iter().chain(b).reduce(|a, b| Expr::binary(BinaryOp::And, a, b))
            };
            for exit in std::mem::take(&mut self.parts[index].exits) {
                let condition = both(none_yet.clone(), exit.condition.clone()).unwrap_or(Expr::Bool(true));
                none_yet = both(none_yet, exit.condition.clone().map(negated));
                let onward = exit.part().and_then(|target| ends[target]).map(|(first, _)| first);
                let mut first = onward;
                if !exit.steps.is_empty() || (onward.is_none() && condition != Expr::Bool(true)) {
                    let (head, tail) = builder.path(exit.steps);
                    onward.map(|onward| builder.region.blocks.add_edge(tail, onward, Jump::default()));
                    first = Some(head);
                }
                first.map(|first| builder.region.blocks.add_edge(last, first, Jump { condition, ..Jump::default() }));
            }
        }
        Region { start: ends[self.start].map(|(first, _)| first), ..builder.region }
    }
}

/// The same choice, with an unconditional exit last.
fn exhaustive(exits: impl Iterator<Item = Exit>, integers: &BTreeSet<Name>) -> Vec<Exit> {
    let mut kept: Vec<Exit> = vec![];
    for mut exit in exits {
        let condition = exit.condition.as_ref().unwrap_or(&Expr::Bool(true));
        let is_opposite = |other: &Exit| {
            other
                .condition
                .as_ref()
                .is_some_and(|other| normal(other, true, integers) == normal(condition, false, integers))
        };
        if *condition == Expr::Bool(true) || kept.iter().any(is_opposite) {
            exit.condition = None;
            kept.push(exit);
            return kept;
        }
        kept.push(exit);
    }
    kept.push(Exit::to(Target::End));
    kept
}

pub fn negated(condition: Expr) -> Expr {
    match condition {
        Expr::Unary(UnaryOp::Not, inner) => *inner,
        other => Expr::unary(UnaryOp::Not, other),
    }
}

/// The condition, or its negation, with every `not` pushed inwards. An order can be reversed only where there is no NaN.
fn normal(condition: &Expr, negate: bool, integers: &BTreeSet<Name>) -> Expr {
    use BinaryOp::{And, Eq, Ge, Gt, Le, Lt, Ne, Or};
    let signed = |expr: Expr, negate: bool| if negate { Expr::unary(UnaryOp::Not, expr) } else { expr };
    let Expr::Binary(op, a, b) = condition else {
        return match condition {
            Expr::Unary(UnaryOp::Not, inner) => normal(inner, !negate, integers),
            other => signed(other.clone(), negate),
        };
    };
    let ordered = || {
        let mut whole = true;
        condition.walk(&mut |part| match part {
            Expr::Name(name) => whole &= integers.contains(name),
            Expr::Call(..) => whole = false,
            _ => {}
        });
        whole
    };
    let compare = |op, a: &Expr, b: &Expr| Expr::binary(op, a.clone(), b.clone());
    match op {
        And | Or => {
            let op = if (*op == And) == negate { Or } else { And };
            Expr::binary(op, normal(a, negate, integers), normal(b, negate, integers))
        }
        Ne => signed(compare(Eq, a, b), !negate),
        Gt => signed(compare(Lt, b, a), negate),
        Ge if ordered() => signed(compare(Lt, a, b), !negate),
        Le if ordered() => signed(compare(Lt, b, a), !negate),
        _ => signed(condition.clone(), negate),
    }
}
