//! The axes of blocks and threads that tags lay inames over.

use super::bounds::{Bound, extreme, limits};
use super::{Instruction, Kernel, Names, Tag};
use crate::MOST_THREADS;
use offlow_core::expr::BinaryOp;
use offlow_core::{Expr, Name, Result};
use std::collections::BTreeMap;

/// The shape of one launch, x first. A kernel with no parallel tags has no axes, and so one thread.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grid {
    pub blocks: Vec<Expr>,
    pub threads: Vec<u32>,
}

/// The inames of one launch that share a tag. Each starts at the axis's first index.
pub(super) struct Axis {
    /// Each with its first value.
    pub inames: Vec<(Name, Expr)>,
    pub size: Expr,
    /// What holds of the first iname all along the axis.
    pub facts: Vec<Bound>,
}

pub(super) type Axes = BTreeMap<Tag, Axis>;

impl Kernel {
    /// The first and last value, if they are numbers.
    pub(super) fn constant_range(&self, iname: &Name) -> Option<[i64; 2]> {
        let [firsts, lasts] = limits(&self.range(iname, &Names::new()).ok()?, iname);
        Some([firsts.iter().filter_map(Expr::as_int).max()?, lasts.iter().filter_map(Expr::as_int).min()?])
    }

    /// The axes of a launch that runs these instructions inside the host's loops over `outer`.
    pub(super) fn axes(&self, instructions: &[&Instruction], outer: &Names) -> Result<Axes> {
        let mut axes = Axes::new();
        let is_used = |name: &Name| instructions.iter().any(|instruction| instruction.inames.contains(name));
        for (name, iname) in self.inames.iter().filter(|(name, iname)| iname.tag.is_parallel() && is_used(name)) {
            let unbounded =
                |kind| iname.span.invalid(format!("`{name}` is tagged `{}`, so {kind} must bound it", iname.tag));
            let (first, last, facts) = if let Tag::Thread(_) = iname.tag {
                let [first, last] = self
                    .constant_range(name)
                    .ok_or_else(|| unbounded("numbers").help("split it first, or fix its parameters"))?;
                (Expr::Int(first), Expr::Int(last.max(first)), vec![])
            } else {
                let mut range = self.range(name, outer)?;
                range.retain(|bound| self.is_index(&bound.to_expr()));
                let [firsts, lasts] = limits(&range, name);
                let ends = extreme(BinaryOp::Max, firsts, &self.assumptions).zip(extreme(
                    BinaryOp::Min,
                    lasts,
                    &self.assumptions,
                ));
                ends.map(|(first, last)| (first, last, range)).ok_or_else(|| unbounded("parameters"))?
            };
            let size = (last - first.clone() + 1.into()).simplified();
            let axis = axes.entry(iname.tag).or_insert(Axis { inames: vec![], size: size.clone(), facts });
            axis.inames.push((name.clone(), first));
            if let Some(larger) =
                extreme(BinaryOp::Max, vec![axis.size.clone(), size], &self.assumptions).filter(|it| *it != axis.size)
            {
                (axis.size, axis.facts) = (larger, vec![]);
            }
        }
        for (instruction, (tag, axis)) in instructions.iter().flat_map(|it| axes.iter().map(move |axis| (it, axis))) {
            match axis.inames.iter().filter(|(name, _)| instruction.inames.contains(name)).count() {
                1 => {}
                0 if self.reduced_axes.contains(tag) || self.is_alike_along(instruction, *tag) => {}
                0 => {
                    let fault =
                        instruction.span.invalid(format!("this instruction uses no iname that is tagged `{tag}`"));
                    return Err(fault.help("each instruction must use every hardware axis: put it in a `for` block, or after a `... gbarrier`"));
                }
                _ => {
                    return Err(instruction
                        .span
                        .invalid(format!("this instruction uses two inames that are tagged `{tag}`")));
                }
            }
        }
        let threads =
            axes.iter().filter(|(tag, _)| matches!(tag, Tag::Thread(_))).filter_map(|(_, axis)| axis.size.as_int());
        match (threads.fold(1, i64::saturating_mul), axes.values().next()) {
            (count, Some(axis)) if count > MOST_THREADS => Err(self.inames[&axis.inames[0].0]
                .span
                .invalid(format!("a block would have {count} threads, and the most is {MOST_THREADS}"))),
            _ => Ok(axes),
        }
    }

    /// Whether it is the one writer of a loop's bound, which all the threads along the axis then compute.
    fn is_alike_along(&self, instruction: &Instruction, axis: Tag) -> bool {
        let is_bound = |name: &Name| self.domain.iter().flat_map(super::bounds::names).any(|other| other == name);
        let has_one_writer = |name| self.instructions.iter().filter(|it| it.written() == Some(name)).count() == 1;
        instruction.written().is_some_and(|name| is_bound(name) && has_one_writer(name))
            && self.is_repeated_along(instruction, axis)
    }

    /// One for each launch. It needs the kernel's types.
    pub fn grids(&self) -> Result<Vec<Grid>> {
        let kernel = self.scheduled()?;
        let launches = super::schedule::launches(kernel.schedule.as_deref().unwrap_or_default(), &Names::new());
        launches
            .iter()
            .map(|(steps, outer)| Ok(Grid::of(&kernel.axes(&kernel.instructions_of(steps), outer)?)))
            .collect()
    }
}

impl Grid {
    pub(super) fn of(axes: &Axes) -> Self {
        let sizes = |tag: fn(u8) -> Tag| {
            let rank = (0..3).rfind(|&axis| axes.contains_key(&tag(axis))).map_or(0, |last| last + 1);
            (0..rank).map(move |axis| axes.get(&tag(axis)).map_or(Expr::Int(1), |axis| axis.size.clone()))
        };
        Self {
            blocks: sizes(Tag::Block).map(as_one_quotient).collect(),
            threads: sizes(Tag::Thread).map(|size| size.as_int().unwrap_or(1) as u32).collect(),
        }
    }
}

/// `(n + 127) // 128` for `(n - 1) // 128 + 1`.
fn as_one_quotient(size: Expr) -> Expr {
    match Bound::from(&size).terms().collect::<Vec<_>>()[..] {
        [([], more), ([Expr::Binary(BinaryOp::FloorDiv, dividend, divisor)], 1)] => {
            ((**dividend).clone() + (**divisor).clone() * more.into()).simplified().floor_div((**divisor).clone())
        }
        _ => size.clone(),
    }
}

impl Axis {
    pub fn iname_among(&self, inames: &Names) -> Option<&(Name, Expr)> {
        self.inames.iter().find(|(name, _)| inames.contains(name))
    }

    /// How far along the axis an instruction in these inames is, if it has one on it.
    pub fn position(&self, inames: &Names) -> Option<Expr> {
        self.iname_among(inames).map(|(name, first)| Expr::Name(name.clone()) - first.clone())
    }

    /// The position in terms of the first iname, which names the map's parameter.
    pub fn own_position(&self) -> Expr {
        Expr::Name(self.inames[0].0.clone()) - self.inames[0].1.clone()
    }
}
