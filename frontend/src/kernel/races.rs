//! Checks that a schedule gives the kernel one meaning, and adds the barriers that the threads of a block need.

use super::accesses::Access;
use super::bounds::condition;
use super::hardware::{Axes, Axis};
use super::schedule::{Step, between, launches, positions};
use super::{Home, Kernel, Names, Role, Tag};
use crate::nest::operand_of_update;
use offlow_core::dependence::{self, Footprint};
use offlow_core::expr::Reduction;
use offlow_core::{Diagnostic, Expr, Fault, Name, Result};
use std::collections::{BTreeMap, BTreeSet};

/// Two accesses to one variable that may touch the same element, of which at least one writes.
struct Meeting<'a> {
    kernel: &'a Kernel,
    positions: [usize; 2],
    accesses: [&'a Access; 2],
    meeting: dependence::Meeting<'a>,
}

/// The pairs of instructions that a barrier must keep apart, in both orders.
type Hazards = BTreeSet<[usize; 2]>;

impl<'a> Meeting<'a> {
    /// `varies` holds of all but the kernel's parameters.
    fn of(
        kernel: &'a Kernel,
        positions: [usize; 2],
        accesses: [&'a Access; 2],
        varies: &'a dyn Fn(&Name) -> bool,
    ) -> Result<Option<Self>> {
        let is_comparable = |dimension: &usize| {
            accesses.iter().all(|access| access.subscripts.get(*dimension).is_some_and(|index| kernel.is_index(index)))
        };
        let footprint = |access: &Access| -> Result<_> {
            let subscripts = (0..access.subscripts.len()).filter(is_comparable).map(|at| access.subscripts[at].clone());
            Ok(Footprint::of_element(subscripts, kernel.facts_at(access)?.iter().map(condition).collect()))
        };
        let meeting = dependence::Meeting::of(&footprint(accesses[0])?, &footprint(accesses[1])?, varies);
        Ok(meeting.may_happen().then_some(Self { kernel, positions, accesses, meeting }))
    }

    fn require_same(&mut self, own: &Expr, other: Expr) {
        self.meeting.assume_same(own, &other);
    }

    fn may_differ(&self, own: &Expr, other: Expr) -> bool {
        self.meeting.may_differ(own, &other)
    }

    /// An iname along which the two may be on different blocks, or else on different threads.
    fn apart_on(&self, axes: &Axes, blocks: bool) -> Option<Name> {
        let mut axes = axes.iter().filter(|(tag, _)| matches!(tag, Tag::Block(_)) == blocks);
        let (_, axis) = axes.find(|(tag, axis)| {
            let [own, other] = self.along(**tag, axis);
            self.may_differ(&own, other)
        })?;
        Some(axis.iname_among(&self.accesses[0].inames).unwrap_or(&axis.inames[0]).0.clone())
    }

    /// Where on an axis each access is.
    fn along(&self, tag: Tag, axis: &Axis) -> [Expr; 2] {
        [0, 1].map(|side| {
            let is_anywhere = self.kernel.is_repeated_along(&self.kernel.instructions[self.positions[side]], tag);
            let unnamed = || if is_anywhere { Expr::name(format!("#{tag}")) } else { Expr::Int(0) };
            axis.position(&self.accesses[side].inames).unwrap_or_else(unnamed)
        })
    }

    fn fault(&self, fault: Fault, message: String) -> Diagnostic {
        let [own, other] = self.positions.map(|at| &self.kernel.instructions[at].span);
        let first = if self.positions[0] == self.positions[1] {
            String::new()
        } else {
            own.word(&self.accesses[0].variable).excerpt()
        };
        other.word(&self.accesses[1].variable).fault(fault, format!("{message}{first}"))
    }

    fn race(&self, iname: &Name) -> Diagnostic {
        let (name, tag) = (&self.accesses[0].variable, self.kernel.inames[iname].tag);
        let verb = if self.accesses.iter().all(|access| access.is_write) { "writes" } else { "reads" };
        let message = format!(
            "a race on `{name}`: with `{iname}` tagged `{tag}`, one thread may write an element that another {verb}"
        );
        let is_indirect = self.accesses.iter().flat_map(|it| &it.subscripts).any(|it| !self.kernel.is_index(it));
        self.fault(Fault::Race, message).help(match self.positions[0] == self.positions[1] {
            true if is_indirect => {
                "if no two threads get the same subscript, promise that with `{unique}`; an update may be `{atomic}`"
            }
            true => {
                "leave the loop serial, write to another array, use a reduction such as `sum`, or make it `{atomic}`"
            }
            false => "put a `... gbarrier` between the two instructions",
        })
    }
}

/// The serial loops around each instruction, each with a number that tells it from other loops over that iname.
fn loops_around(steps: &[Step], around: &mut Vec<(Name, usize)>, found: &mut BTreeMap<usize, Vec<(Name, usize)>>) {
    for step in steps {
        match step {
            Step::Run(at) => _ = found.insert(*at, around.clone()),
            Step::Loop(iname, body) => {
                around.push((iname.clone(), found.len()));
                loops_around(body, around, found);
                around.pop();
            }
            Step::BlockBarrier | Step::GridBarrier => {}
        }
    }
}

impl Kernel {
    /// A temporary is shared as widely as the subscripts of its writes say.
    pub(super) fn home(&self, name: &Name) -> Home {
        let variable = &self.variables[name];
        let Role::Temporary(home) = variable.role else { return Home::Global };
        let writers = || self.instructions.iter().filter(|it| it.written() == Some(name));
        let is_parallel = || writers().flat_map(|it| &it.inames).any(|iname| self.inames[iname].tag.is_parallel());
        match home {
            Some(home) => home,
            None if variable.shape.is_empty() => Home::Thread,
            None if !is_parallel() => Home::Global,
            None => {
                let inames = self.inames_in(writers().filter_map(|it| Some(it.assignment()?.0)));
                match inames.iter().map(|iname| self.inames[iname].tag).max() {
                    Some(Tag::Block(_)) => Home::Global,
                    Some(Tag::Thread(_)) => Home::Block,
                    _ => Home::Thread,
                }
            }
        }
    }

    /// The kind of atomic update that an access is part of. Those of one kind need no order.
    fn atomic_update(&self, at: usize, access: &Access) -> Option<Reduction> {
        let instruction = &self.instructions[at];
        let (target, value) = instruction.assignment().filter(|_| instruction.is_atomic)?;
        let subscripts = if let Expr::Index(_, subscripts) = target { &subscripts[..] } else { &[] };
        let is_target = instruction.written() == Some(&access.variable) && access.subscripts == subscripts;
        operand_of_update(target, value).filter(|_| is_target).map(|(reduction, _)| reduction)
    }

    pub(super) fn made_safe(&self, steps: Vec<Step>) -> Result<Vec<Step>> {
        let (ancestors, mut loops, mut hazards) = (self.ancestors()?, BTreeMap::new(), Hazards::new());
        loops_around(&steps, &mut vec![], &mut loops);
        let launches = launches(&steps, &Names::new());
        let axes = launches
            .iter()
            .map(|(steps, outer)| self.axes(&self.instructions_of(steps), outer))
            .collect::<Result<Vec<_>>>()?;
        let mut uses = BTreeMap::<Name, Vec<(usize, usize, Access)>>::new();
        for (launch, at) in launches
            .iter()
            .enumerate()
            .flat_map(|(launch, (steps, _))| positions(steps).into_iter().map(move |at| (launch, at)))
        {
            self.points(&self.instructions[at].inames)?;
            self.accesses(&self.instructions[at])
                .into_iter()
                .for_each(|it| uses.entry(it.variable.clone()).or_default().push((launch, at, it)));
        }
        let varies = |name: &Name| !self.is_parameter(name);
        for (name, uses) in &uses {
            let home = self.home(name);
            let pairs = uses
                .iter()
                .enumerate()
                .flat_map(|(start, first)| uses[start..].iter().map(move |second| (first, second)));
            for ((launch, own, a), (other_launch, other, b)) in pairs.filter(|(a, b)| a.2.is_write || b.2.is_write) {
                let updates = [(own, a), (other, b)].map(|(at, access)| self.atomic_update(*at, access));
                if updates[0].is_some() && updates[0] == updates[1] {
                    continue;
                }
                let is_ordered = own == other || ancestors[*other].contains(own);
                let reopened: Vec<_> =
                    loops[own].iter().filter(|it| !loops[other].contains(it) && b.inames.contains(&it.0)).collect();
                let is_private = home == Home::Thread || axes[*launch].is_empty();
                if is_ordered && reopened.is_empty() && launch == other_launch && is_private {
                    continue;
                }
                let Some(mut meeting) = Meeting::of(self, [*own, *other], [a, b], &varies)? else { continue };
                if !is_ordered {
                    let fault = meeting.fault(
                        Fault::Invalid,
                        format!("nothing orders these two uses of `{name}`, and one of them writes it"),
                    );
                    return Err(fault.help(
                        "the order of the text means nothing: give one an `{id=...}` and the other a `{dep=...}`",
                    ));
                }
                if launch != other_launch && home != Home::Global {
                    let fault = meeting
                        .fault(Fault::Invalid, format!("the temporary `{name}` does not outlive a `... gbarrier`"));
                    return Err(fault.help("make it an array with an element for each thread"));
                }
                if launch != other_launch {
                    continue;
                }
                let differs = |iname: &Name| meeting.may_differ(&Expr::Name(iname.clone()), Expr::Name(iname.clone()));
                if let Some((iname, _)) = reopened.into_iter().find(|(iname, _)| differs(iname)) {
                    let message = format!(
                        "these two uses of `{name}` must share one loop over `{iname}`, but work outside it comes between them"
                    );
                    return Err(meeting.fault(Fault::Invalid, message).help("give one of them an iname of its own"));
                }
                let is_promised = own == other && self.instructions[*own].is_unique;
                if is_private || is_promised {
                    continue;
                }
                let (axes, outer) = (&axes[*launch], &launches[*launch].1);
                outer
                    .iter()
                    .for_each(|iname| meeting.require_same(&Expr::Name(iname.clone()), Expr::Name(iname.clone())));
                if let Some(iname) = meeting.apart_on(axes, true).filter(|_| home == Home::Global) {
                    return Err(meeting.race(&iname));
                }
                for (tag, axis) in axes.iter().filter(|(tag, _)| matches!(tag, Tag::Block(_))) {
                    let [own, other] = meeting.along(*tag, axis);
                    meeting.require_same(&own, other);
                }
                if meeting.apart_on(axes, false).is_none() {
                    continue;
                }
                hazards.extend([[*own, *other], [*other, *own]]);
                loops[own]
                    .iter()
                    .for_each(|(iname, _)| meeting.require_same(&Expr::Name(iname.clone()), Expr::Name(iname.clone())));
                if let Some(iname) = meeting.apart_on(axes, false).filter(|_| own == other) {
                    return Err(meeting.race(&iname));
                }
            }
        }
        Ok(if hazards.is_empty() { steps } else { with_barriers(steps, &hazards) })
    }
}

fn with_barriers(steps: Vec<Step>, hazards: &Hazards) -> Vec<Step> {
    let clashes =
        |earlier: &[usize], later: &[usize]| earlier.iter().any(|a| later.iter().any(|b| hazards.contains(&[*a, *b])));
    let (mut safe, mut pending) = (vec![], vec![]);
    for mut step in steps {
        let own = positions(std::slice::from_ref(&step));
        if let Step::Loop(_, body) = &mut step {
            *body = with_barriers(std::mem::take(body), hazards);
            // One trip's last stretch meets the next trip's first.
            let stretches: Vec<_> = body.split(|step| *step == Step::BlockBarrier).map(positions).collect();
            if between(body, &Step::GridBarrier).count() == 1 && clashes(&stretches[stretches.len() - 1], &stretches[0])
            {
                body.push(Step::BlockBarrier);
            }
        }
        if step == Step::GridBarrier {
            pending.clear();
        } else if clashes(&pending, &own) {
            safe.push(Step::BlockBarrier);
            pending.clear();
        }
        pending.extend(own);
        safe.push(step);
    }
    safe
}
