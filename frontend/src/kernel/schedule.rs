//! Finds a nest of serial loops that respects every dependency.

use super::{Action, Instruction, Kernel, Names, Tag};
use offlow_core::{Name, Result};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Step {
    /// The assignment at this position.
    Run(usize),
    Loop(Name, Vec<Step>),
    BlockBarrier,
    GridBarrier,
}

type Positions = BTreeSet<usize>;

impl Step {
    pub fn holds(&self, barrier: &Self) -> bool {
        self == barrier || matches!(self, Self::Loop(_, body) if body.iter().any(|step| step.holds(barrier)))
    }
}

pub(super) fn positions(steps: &[Step]) -> Vec<usize> {
    let of = |step: &Step| match step {
        Step::Run(at) => vec![*at],
        Step::Loop(_, body) => positions(body),
        Step::BlockBarrier | Step::GridBarrier => vec![],
    };
    steps.iter().flat_map(of).collect()
}

/// The longest runs of steps without this barrier, and each step that is it or holds it.
pub(super) fn between<'a>(steps: &'a [Step], barrier: &'a Step) -> impl Iterator<Item = &'a [Step]> {
    steps.chunk_by(move |a, b| !a.holds(barrier) && !b.holds(barrier)).filter(move |run| run[0] != *barrier)
}

/// The steps of each launch, with the inames of the host's loops around it.
pub(super) fn launches<'a>(steps: &'a [Step], outer: &Names) -> Vec<(&'a [Step], Names)> {
    let of = |run: &'a [Step]| match run {
        [Step::Loop(iname, body)] if run[0].holds(&Step::GridBarrier) => {
            launches(body, &(outer | &[iname.clone()].into()))
        }
        _ => vec![(run, outer.clone())],
    };
    between(steps, &Step::GridBarrier).flat_map(of).filter(|(steps, _)| !positions(steps).is_empty()).collect()
}

struct Scheduler<'a> {
    kernel: &'a Kernel,
    needs: Vec<Vec<usize>>,
    /// The serial inames of each instruction.
    loops: Vec<Names>,
    /// Positions, each after those that it needs.
    order: Vec<usize>,
    done: Positions,
}

impl Kernel {
    /// Preprocesses the kernel, orders its instructions, and adds the barriers that its threads need. It refuses races.
    pub fn scheduled(&self) -> Result<Self> {
        if self.schedule.is_some() {
            return Ok(self.clone());
        }
        let mut kernel = self.preprocess()?;
        let is_serial = |iname: &&Name| !kernel.inames[*iname].tag.is_parallel();
        let loops =
            kernel.instructions.iter().map(|it| it.inames.iter().filter(is_serial).cloned().collect()).collect();
        let (needs, order) = (kernel.needs(), kernel.order()?);
        let mut scheduler = Scheduler { kernel: &kernel, needs, loops, order, done: Positions::new() };
        let steps = scheduler.nest((0..kernel.instructions.len()).collect(), &Names::new());
        for (name, iname) in kernel.inames.iter().filter(|(_, iname)| iname.tag == Tag::Unrolled) {
            kernel
                .constant_range(name)
                .ok_or_else(|| iname.span.invalid(format!("`{name}` is tagged `unr`, so numbers must bound it")))?;
        }
        kernel.schedule = Some(kernel.made_safe(steps)?);
        Ok(kernel)
    }

    pub(super) fn instructions_of(&self, steps: &[Step]) -> Vec<&Instruction> {
        positions(steps).into_iter().map(|at| &self.instructions[at]).collect()
    }

    fn needs(&self) -> Vec<Vec<usize>> {
        let position: BTreeMap<_, _> = self.instructions.iter().enumerate().map(|(at, it)| (&it.id, at)).collect();
        self.instructions.iter().map(|it| it.dependencies.iter().map(|id| position[id]).collect()).collect()
    }

    pub(super) fn order(&self) -> Result<Vec<usize>> {
        let (needs, mut done, mut order) = (self.needs(), Positions::new(), vec![]);
        let mut waiting: Vec<_> = (0..needs.len()).collect();
        while let Some(&first) = waiting.first() {
            let count = order.len();
            order
                .extend(waiting.extract_if(.., |at| needs[*at].iter().all(|it| done.contains(it)) && done.insert(*at)));
            if order.len() == count {
                let next = |at: usize| needs[at].iter().copied().find(|it| !done.contains(it)).unwrap_or(at);
                let on_cycle = waiting.iter().fold(first, |at, _| next(at));
                let [one, other] = [on_cycle, next(on_cycle)].map(|at| &self.instructions[at].span);
                let fault = other.invalid(format!("these instructions wait for each other{}", one.excerpt()));
                return Err(fault.help("a reader waits for a variable's only writer, unless that has a `dep` on it"));
            }
        }
        Ok(order)
    }

    /// For each instruction, all that it waits for. A cycle is an error.
    pub(super) fn ancestors(&self) -> Result<Vec<Positions>> {
        let (needs, mut ancestors) = (self.needs(), vec![Positions::new(); self.instructions.len()]);
        for at in self.order()? {
            ancestors[at] = needs[at].iter().flat_map(|need| ancestors[*need].iter().chain([need])).copied().collect();
        }
        Ok(ancestors)
    }
}

impl Scheduler<'_> {
    /// All that `members` need is done, or among them.
    fn nest(&mut self, mut members: Positions, open: &Names) -> Vec<Step> {
        let mut steps = vec![];
        while !members.is_empty() {
            let ready: Vec<_> =
                members.iter().copied().filter(|&at| self.needs[at].iter().all(|it| self.done.contains(it))).collect();
            let here = |is_barrier| {
                let fits = |at: &usize| (self.kernel.instructions[*at].action == Action::Barrier) == is_barrier;
                ready.iter().copied().filter(fits).find(|&at| self.loops[at].is_subset(open))
            };
            let candidates: Names = ready.iter().flat_map(|&at| &self.loops[at] - open).collect();
            if let Some(at) = here(false).or_else(|| here(true).filter(|_| candidates.is_empty())) {
                steps.extend(match self.kernel.instructions[at].action {
                    Action::Assign { .. } => Some(Step::Run(at)),
                    Action::Barrier => Some(Step::GridBarrier),
                    Action::Nothing => None,
                });
                members.remove(&at);
                self.done.insert(at);
                continue;
            }
            let Some((iname, body)) = self.best_loop(candidates, &members) else { break };
            members = &members - &body;
            let inner = self.nest(body, &(open | &[iname.clone()].into()));
            steps.extend((!inner.is_empty()).then_some(Step::Loop(iname, inner)));
        }
        steps
    }

    /// The loop to open, with the members that can run in it now. One that need not be opened again goes first, and then
    /// one that holds more, since that cuts no other in two.
    fn best_loop(&self, candidates: Names, members: &Positions) -> Option<(Name, Positions)> {
        let ranked = candidates.into_iter().map(|iname| {
            let (mut body, mut is_complete) = (Positions::new(), true);
            for &at in self.order.iter().filter(|&&at| members.contains(&at) && self.loops[at].contains(&iname)) {
                is_complete &=
                    self.needs[at].iter().all(|it| self.done.contains(it) || body.contains(it)) && body.insert(at);
            }
            let priority = self.kernel.priorities.iter().position(|it| *it == iname).unwrap_or(usize::MAX);
            ((!is_complete, Reverse(body.len()), priority, self.kernel.inames.get_index_of(&iname)), iname, body)
        });
        ranked.min_by_key(|(rank, ..)| *rank).map(|(_, iname, body)| (iname, body))
    }
}
