//! Folds each cycle that has one entry into a loop, innermost first.

use super::Raised;
use super::flow::{Exit, Flow, Part, Steps, Target, negated};
use crate::simplify::steps::{Escapes, Step, commute, mentions};
use offlow_core::graph::{Block, BlockKind, Loop, LoopTest};
use offlow_core::{Expr, Name};
use std::collections::BTreeSet;
use std::mem::take;

impl Flow {
    /// `may_return` says that the end of the region is the end of its graph.
    pub(super) fn recover_loops(&mut self, may_return: bool, raised: &mut Raised) {
        let order = self.post_order();
        let mut rank = vec![0; self.parts.len()];
        order.iter().enumerate().for_each(|(position, &index)| rank[index] = position);
        let mut predecessors = self.predecessors();
        for header in order {
            let Some(mut members) = cycle(header, &predecessors, &rank) else { continue };
            let Some(follow) = self.single_way_out(header, &mut members, &predecessors, may_return) else { continue };
            if !members.iter().any(|&member| self.leaves_an_outer_loop(member)) {
                self.fold_loop(header, &members, follow, &predecessors[header], raised);
                predecessors = self.predecessors();
            }
        }
    }

    /// Where control goes after the loop. The paths that lead there from a break become members.
    fn single_way_out(
        &self,
        header: usize,
        members: &mut BTreeSet<usize>,
        predecessors: &[Vec<usize>],
        may_return: bool,
    ) -> Option<Target> {
        loop {
            let is_outside = |exit: &&Exit| exit.part().is_none_or(|next| !members.contains(&next));
            let exits = members.iter().flat_map(|&member| &self.parts[member].exits).filter(is_outside);
            let mut ways: BTreeSet<_> = exits.map(|exit| exit.target).filter(|way| *way != Target::Nowhere).collect();
            let by_test = |next: usize| self.parts[header].exits.iter().any(|exit| exit.part() == Some(next));
            let private = ways.iter().filter_map(|way| match way {
                Target::Part(next) if predecessors[*next].iter().all(|before| members.contains(before)) => Some(*next),
                _ => None,
            });
            let next = private.min_by_key(|&next| by_test(next));
            if may_return && ways.len() == 2 && next.is_none_or(by_test) {
                ways.remove(&Target::End);
            }
            if ways.len() <= 1 {
                return Some(ways.pop_first().unwrap_or(Target::End));
            }
            members.insert(next?);
        }
    }

    fn leaves_an_outer_loop(&self, index: usize) -> bool {
        let part = &self.parts[index];
        part.steps.iter().chain(part.exits.iter().flat_map(|exit| &exit.steps)).any(|step| match step {
            Step::Run(block) => {
                let escapes = Escapes::of_block(block);
                escapes.breaks || escapes.continues
            }
            Step::Set(..) => false,
        })
    }

    fn fold_loop(
        &mut self,
        header: usize,
        members: &BTreeSet<usize>,
        follow: Target,
        predecessors: &[usize],
        raised: &mut Raised,
    ) {
        let members: Vec<_> = members.iter().copied().collect();
        let place = |index: usize| members.binary_search(&index).ok();
        let parts = members.iter().map(|&member| take(&mut self.parts[member])).collect();
        let mut body = Flow { parts, start: place(header).unwrap_or_default() };
        let label = body.parts[body.start].label.clone();
        let (condition, after) = body.take_test(follow).unwrap_or((Expr::Bool(true), Steps::new()));

        let back_edges = body.exits().filter(|exit| exit.part() == Some(header)).collect();
        let update = take_common_last(back_edges, |name, value| mentions(&condition, name) && mentions(value, name));
        let variable = update.as_ref().map(|(name, _)| name.clone());
        let outside = self.parts.iter_mut().enumerate().filter(|(index, _)| predecessors.contains(index));
        let entries = outside.flat_map(|(_, part)| &mut part.exits).filter(|exit| exit.part() == Some(header));
        let init = take_common_last(entries.collect(), |name, _| Some(name) == variable.as_ref());

        for exit in body.exits() {
            match (exit.target, exit.part().and_then(place)) {
                (Target::Nowhere, _) => {}
                (target, _) if target == Target::Part(header) => exit.target = Target::End,
                (_, Some(inside)) => exit.target = Target::Part(inside),
                (target, None) if target == follow => exit.leave_by(BlockKind::Break),
                _ => exit.leave_by(BlockKind::Return),
            }
        }
        let repeated = Loop {
            variable,
            init: init.into_iter().collect(),
            condition,
            update: update.into_iter().collect(),
            test: LoopTest::First,
            body: body.into_region(Some(BlockKind::Continue), raised),
        };
        let name = label.strip_suffix("_guard").unwrap_or(&label);
        let steps = Steps::from([Step::Run(Block::new(name, BlockKind::Loop(Box::new(repeated))))]);
        self.parts[header] = Part { label, steps, exits: vec![Exit { steps: after, ..Exit::to(follow) }] };
        raised.loops += 1;
    }

    /// Takes out of a loop's body the test that it opens with, and the steps that follow a failed test.
    fn take_test(&mut self, follow: Target) -> Option<(Expr, Steps)> {
        let ways_out = self.exits().filter(|exit| exit.target == follow).count();
        let header = &mut self.parts[self.start];
        let leaving = header.exits.iter().position(|exit| exit.target == follow)?;
        if !header.steps.is_empty()
            || header.exits.len() != 2
            || (ways_out > 1 && !header.exits[leaving].steps.is_empty())
        {
            return None;
        }
        let first = header.exits[0].condition.take()?;
        Some((if leaving == 0 { negated(first) } else { first }, header.exits.remove(leaving).steps))
    }

    fn exits(&mut self) -> impl Iterator<Item = &mut Exit> {
        self.parts.iter_mut().flat_map(|part| &mut part.exits)
    }
}

/// The parts on the cycles through `header`, if there are some and control enters them only there.
fn cycle(header: usize, predecessors: &[Vec<usize>], rank: &[usize]) -> Option<BTreeSet<usize>> {
    let mut waiting: Vec<_> = predecessors[header].iter().copied().filter(|&from| rank[from] <= rank[header]).collect();
    let mut members = BTreeSet::from([*waiting.first().map(|_| &header)?]);
    while let Some(index) = waiting.pop() {
        if rank[index] > rank[header] {
            return None;
        }
        if members.insert(index) {
            waiting.extend(&predecessors[index]);
        }
    }
    Some(members)
}

/// Removes a `wanted` assignment that every one of these exits makes, and could make last.
fn take_common_last(exits: Vec<&mut Exit>, wanted: impl Fn(&Name, &Expr) -> bool) -> Option<(Name, Expr)> {
    let find = |steps: &Steps| {
        let mut later: Vec<(Name, Expr)> = vec![];
        for step in steps.iter().rev() {
            let Step::Set(name, value) = step else { break };
            if wanted(name, value) && later.iter().all(|other| commute(other, name, value)) {
                return Some((steps.len() - later.len() - 1, (name.clone(), value.clone())));
            }
            later.push((name.clone(), value.clone()));
        }
        None
    };
    let found: Vec<_> = exits.iter().map(|exit| find(&exit.steps)).collect::<Option<_>>()?;
    let (_, common) = found.first().filter(|(_, first)| found.iter().all(|(_, other)| other == first))?;
    for (exit, (position, _)) in exits.into_iter().zip(&found) {
        let mut later = exit.steps.split_off(*position);
        later.pop_front();
        exit.steps.append(&mut later);
    }
    Some(common.clone())
}
