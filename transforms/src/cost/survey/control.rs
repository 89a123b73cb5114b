//! Regions, loops and branches.

use super::conditions::choice;
use super::{Context, Survey, probes, within};
use crate::cost::work::{Frame, Work};
use crate::parallel::counted::{Counted, adopt_update};
use crate::simplify::steps::{Escapes, Step, chain, from_steps, into_steps};
use offlow_core::expr::BinaryOp;
use offlow_core::graph::{Arm, Block, BlockKind, Jump, Loop, LoopTest, Region};
use offlow_core::{Expr, Name, Range, Result};

impl Survey<'_> {
    pub(super) fn region(&mut self, region: &mut Region, context: &mut Context<'_>) -> Result<Work> {
        if chain(region).is_none() {
            return self.jumps(region, context);
        }
        let (mut steps, mut parts, mut skippable) = (vec![], vec![], vec![]);
        let (was_uncertain, mut may_have_left) = (context.is_uncertain, false);
        for mut step in into_steps(std::mem::take(region)) {
            let (work, leaves) = match &mut step {
                Step::Set(name, value) => {
                    let work = self.evaluation([&*value], context, &mut steps);
                    context.set(name, value);
                    (work, false)
                }
                Step::Run(block) => (self.block(block, context, &mut steps)?, Escapes::of_block(block).any()),
            };
            if may_have_left { &mut skippable } else { &mut parts }.push(work);
            may_have_left |= leaves;
            context.is_uncertain |= leaves;
            steps.push(step);
        }
        (*region, context.is_uncertain) = (from_steps(steps), was_uncertain);
        parts.push(Work::sequence(skippable).within(Frame::Perhaps));
        Ok(Work::sequence(parts))
    }

    /// The cost of expressions outside states. Their probe, if they need one, is added to `steps`.
    fn evaluation<'e>(
        &mut self,
        exprs: impl IntoIterator<Item = &'e Expr>,
        context: &Context<'_>,
        steps: &mut Vec<Step>,
    ) -> Work {
        let mark = self.unclaimed.len();
        let site = self.flat_site(exprs, context);
        let work = self.add(site);
        steps.extend(self.claim(mark, context).map(|counter| Step::Run(probes::block(counter))));
        work
    }

    /// Probes that must run before the block are added to `before`.
    fn block(&mut self, block: &mut Block, context: &mut Context<'_>, before: &mut Vec<Step>) -> Result<Work> {
        let (mut inner, assigned) = (context.at(&block.label, &block.guid), block.assigned_symbols());
        let work = match &mut block.kind {
            BlockKind::State(state) => self.state(state, &inner),
            BlockKind::Region(region) => self.region(region, &mut inner),
            BlockKind::Loop(repeated) => self.repetition(repeated, &mut inner, before),
            BlockKind::Branch(arms) => self.branch(arms, &inner, before),
            BlockKind::Break | BlockKind::Continue | BlockKind::Return => Ok(Work::NOTHING),
        };
        context.forget(&assigned);
        work
    }

    /// The arms after the first become a branch of their own, so that each condition has a place for a probe.
    fn branch(&mut self, arms: &mut Vec<Arm>, context: &Context<'_>, before: &mut Vec<Step>) -> Result<Work> {
        if arms.get(1).is_some_and(|second| second.condition.is_some()) {
            let (label, extra) = (Name::from(format!("{}_not", arms[0].label)), Default::default());
            let rest = Block::new(format!("{label}_if"), BlockKind::Branch(arms.split_off(1)));
            arms.push(Arm { condition: None, label, body: Region::sequence([rest]), extra });
        }
        let condition = arms.first().and_then(|arm| arm.condition.clone()).unwrap_or(Expr::Bool(true));
        let (test, decided) = (self.evaluation([&condition], context, before), context.decide(&condition));
        let inner = if decided.is_some() { context.clone() } else { context.uncertain() };
        let mut arm = |at| {
            arms.get_mut(at).map_or(Ok(Work::NOTHING), |it: &mut Arm| self.region(&mut it.body, &mut inner.clone()))
        };
        Ok(Work::sequence(vec![test, choice(decided, arm(0)?, arm(1)?)]))
    }

    fn repetition(&mut self, repeated: &mut Loop, context: &mut Context<'_>, before: &mut Vec<Step>) -> Result<Work> {
        adopt_update(repeated);
        let first_test = (repeated.test == LoopTest::First).then_some(&repeated.condition);
        let entry = self.evaluation(repeated.init.iter().map(|(_, value)| value).chain(first_test), context, before);
        repeated.init.iter().for_each(|(name, value)| context.set(name, value));
        let (counted, has_other_tests) = counted(repeated, context).unzip();
        let start = counted.as_ref().and_then(|counted| context.values.get(&counted.variable).cloned());
        context.forget(&repeated.body.assigned_symbols());
        context.forget(&repeated.update.iter().map(|(name, _)| name.clone()).collect());

        let variable = counted.as_ref().map(|counted| counted.variable.clone()).unwrap_or_default();
        let range = counted.zip(start).map(|(counted, start)| {
            let step = counted.oriented(counted.stride.clone());
            context.values.insert(variable.clone(), start);
            Range { step, ..Range::inclusive(Expr::Name(variable.clone()), counted.limit) }
        });
        let mut frames = self.open(&variable, range.as_ref(), false, context);
        let escapes = Escapes::of(&repeated.body);
        if escapes.breaks || escapes.returns || has_other_tests == Some(true) {
            frames.push(Frame::Perhaps);
            context.is_uncertain = true;
        }
        let (mut probe, trip) = (vec![], repeated.update.iter().map(|(_, value)| value).chain([&repeated.condition]));
        let test = self.evaluation(trip, context, &mut probe);
        let body = self.region(&mut repeated.body, context)?;
        if !probe.is_empty() {
            repeated.body = from_steps(probe.into_iter().chain(into_steps(std::mem::take(&mut repeated.body))));
        }
        Ok(Work::sequence(vec![entry, within(Work::sequence(vec![body, test]), frames)]))
    }

    /// Control flow that is neither loops nor branches: any block may be skipped, or on a cycle repeated.
    fn jumps(&mut self, region: &mut Region, context: &mut Context<'_>) -> Result<Work> {
        context.forget(&region.assigned_symbols());
        let mut inner = context.uncertain();
        let frames = match region.blocks.topological_order() {
            Some(_) => vec![Frame::Perhaps],
            None => self.open(&Name::default(), None, false, &mut inner),
        };
        let mut parts = vec![];
        for id in region.forward_order() {
            let (mut steps, mut block) = (vec![], region.blocks[id].clone());
            parts.push(self.block(&mut block, &mut inner.clone(), &mut steps)?);
            steps.push(Step::Run(block));
            let jumps: Vec<_> = region.blocks.outgoing(id).iter().map(|it| (it.id, it.dst, it.edge.clone())).collect();
            parts.push(self.evaluation(jumps.iter().map(|(.., jump)| &jump.condition), &inner, &mut steps));
            region.blocks[id].kind = BlockKind::Region(from_steps(steps));
            for (edge, destination, jump) in jumps {
                let mut probe = vec![];
                parts.push(self.evaluation(jump.assignments.iter().map(|(_, value)| value), &inner, &mut probe));
                if let Some(Step::Run(probe)) = probe.pop() {
                    let between = region.blocks.add_node(probe);
                    region.blocks.reconnect(edge, id, between);
                    region.blocks.add_edge(between, destination, Jump::default());
                }
            }
        }
        Ok(within(Work::sequence(parts), frames))
    }
}

/// How a loop counts, and whether its condition has further parts that may stop it sooner.
fn counted(repeated: &Loop, context: &Context<'_>) -> Option<(Counted, bool)> {
    let (mut tests, assigned) = (vec![&repeated.condition], repeated.body.assigned_symbols());
    while let Some(test) = tests.pop() {
        if let Expr::Binary(BinaryOp::And, a, b) = test {
            tests.extend([&**b, a]);
            continue;
        }
        let is_steady = |it: &Counted| it.bound_names().chain([&it.variable]).all(|name| !assigned.contains(name));
        let counted = repeated.counting_by(test).and_then(|it| Counted::of_integers(it, context.graph.sdfg));
        if let Some(counted) = counted.filter(is_steady) {
            return Some((counted, *test != repeated.condition));
        }
    }
    None
}
