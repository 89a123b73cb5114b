//! Folds paths that part and meet again into branches.

use super::Raised;
use super::flow::{Exit, Flow, Target, negated};
use crate::simplify::steps::{Step, chain, from_steps};
use offlow_core::Extra;
use offlow_core::graph::{Arm, Block, BlockKind, Region};
use std::collections::BTreeSet;
use std::mem::take;

impl Flow {
    /// `shortcut` is a block that has the effect of reaching the region's end.
    pub(super) fn into_region(mut self, shortcut: Option<BlockKind>, raised: &mut Raised) -> Region {
        self.skip_empty_parts();
        let mut entries: Vec<_> = self.predecessors().iter().map(Vec::len).collect();
        entries[self.start] += 1;
        for index in self.post_order() {
            while self.absorb_successors(index, &entries) || self.fold_branch(index, &mut entries, &shortcut, raised) {}
        }
        let region = self.build();
        raised.irreducible += usize::from(chain(&region).is_none());
        region
    }

    /// Leads exits past the parts that do nothing, so that paths which end alike are seen to.
    fn skip_empty_parts(&mut self) {
        for index in self.post_order() {
            for position in 0..self.parts[index].exits.len() {
                let Some(next) = self.parts[index].exits[position].part().map(|next| &self.parts[next]) else {
                    continue;
                };
                if let [onward] = next.exits.as_slice()
                    && next.steps.is_empty()
                    && onward.steps.is_empty()
                {
                    self.parts[index].exits[position].target = onward.target;
                }
            }
        }
    }

    /// Takes in the parts that only this one leads to.
    fn absorb_successors(&mut self, index: usize, entries: &[usize]) -> bool {
        let alone = self.parts[index].exits.len() == 1;
        let mut absorbed = false;
        for position in 0..self.parts[index].exits.len() {
            let private = |&next: &usize| next != index && entries[next] == 1;
            let Some(next) = self.parts[index].exits[position].part().filter(private) else { continue };
            if !alone && self.parts[next].exits.len() > 1 {
                continue;
            }
            let mut next = take(&mut self.parts[next]);
            let part = &mut self.parts[index];
            let exit = &mut part.exits[position];
            exit.steps.append(&mut next.steps);
            if alone {
                part.steps.append(&mut exit.steps);
                (part.label, part.exits) = (next.label, next.exits);
            } else {
                exit.steps.append(&mut next.exits[0].steps);
                exit.target = next.exits[0].target;
            }
            absorbed = true;
        }
        absorbed
    }

    /// Turns the exits of a part into a branch, if all that go on do so at one place.
    fn fold_branch(
        &mut self,
        index: usize,
        entries: &mut [usize],
        shortcut: &Option<BlockKind>,
        raised: &mut Raised,
    ) -> bool {
        let part = &mut self.parts[index];
        let mut targets: BTreeSet<_> = part.exits.iter().map(|exit| exit.target).collect();
        targets.remove(&Target::Nowhere);
        let cut_short = shortcut.as_ref().filter(|_| targets.len() == 2 && targets.contains(&Target::End));
        if part.exits.len() < 2 || (targets.len() > 1 && cut_short.is_none()) {
            return false;
        }
        for exit in &mut part.exits {
            if let Some(next) = exit.part() {
                entries[next] -= 1;
            } else if let Some(kind) = cut_short.filter(|_| exit.target == Target::End) {
                exit.leave_by(kind.clone());
            }
        }
        let onward = Exit::to(targets.pop_first().unwrap_or(Target::Nowhere));
        onward.part().into_iter().for_each(|next| entries[next] += 1);
        let exits = std::mem::replace(&mut part.exits, vec![onward]);
        if exits.iter().any(|exit| !exit.steps.is_empty()) {
            let label = if part.label.is_empty() { "branch".into() } else { format!("{}_branch", part.label) };
            part.steps.push_back(Step::Run(Block::new(&label, BlockKind::Branch(arms(&label, exits)))));
            raised.branches += 1;
        }
        true
    }
}

fn arms(label: &str, mut exits: Vec<Exit>) -> Vec<Arm> {
    if let [first, second] = exits.as_mut_slice()
        && first.steps.is_empty()
    {
        second.condition = first.condition.take().map(negated);
        exits.swap(0, 1);
    }
    while exits.pop_if(|exit| exit.steps.is_empty()).is_some() {}
    let arm = |(number, exit): (usize, Exit)| Arm {
        condition: exit.condition,
        label: format!("{label}_{number}").into(),
        body: from_steps(exit.steps),
        extra: Extra::default(),
    };
    exits.into_iter().enumerate().map(arm).collect()
}
