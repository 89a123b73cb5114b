//! A nest as loops and *units*: runs of statements that must stay together, because they share variables or buffers.

use crate::analysis::{Effects, Memory, escapes, runs};
use crate::ir::{Axis, Expr, For, Program, Stmt, Var};
use crate::passes::parallelise::is_long;
use crate::schedule::narrow;
use std::collections::BTreeSet;

pub struct Tree<'a> {
    /// In the order of the text, so the first is the outermost.
    pub loops: Vec<Loop<'a>>,
    units: Vec<Unit<'a>>,
}

pub struct Loop<'a> {
    original: &'a For,
    children: Vec<Child>,
}

struct Unit<'a> {
    statements: &'a [Stmt],
    /// The loops around it, outermost first.
    path: Vec<usize>,
}

#[derive(Clone, Copy)]
enum Child {
    Loop(usize),
    Unit(usize),
}

impl<'a> Tree<'a> {
    /// The `reduced` variables tie no statements together.
    pub fn of(program: &Program, whole: &'a Stmt, reduced: &BTreeSet<Var>) -> Self {
        let mut tree = Self { loops: vec![], units: vec![] };
        let mut changing = Effects::of_one(program, whole);
        if let Stmt::For(outermost) = whole {
            tree.add_loop(program, outermost, &[], reduced, &mut changing);
        }
        tree
    }

    fn add_loop(
        &mut self,
        program: &Program,
        original: &'a For,
        around: &[usize],
        reduced: &BTreeSet<Var>,
        changing: &mut Effects,
    ) -> Child {
        let own = self.loops.len();
        let path = [around, &[own]].concat();
        changing.writes.remove(&Memory::Var(original.axis.var));
        self.loops.push(Loop { original, children: vec![] });
        for statements in runs(program, &original.body, reduced) {
            let is_affine =
                |axis: &Axis| [&axis.start, &axis.end].iter().all(|bound| changing.is_steady(program, bound));
            let is_regular = |inner: &For| is_affine(&inner.axis) && !inner.body.iter().any(escapes);
            let child = match statements {
                [Stmt::For(inner)] if is_long(inner) && is_regular(inner) && !carries(program, inner, reduced) => {
                    self.add_loop(program, inner, &path, reduced, changing)
                }
                _ => {
                    self.units.push(Unit { statements, path: path.clone() });
                    Child::Unit(self.units.len() - 1)
                }
            };
            self.loops[own].children.push(child);
        }
        Child::Loop(own)
    }

    pub fn unit_of(&self, stmt: &Stmt) -> Option<usize> {
        self.units.iter().position(|unit| crate::analysis::any(unit.statements, |own| std::ptr::eq(own, stmt)))
    }

    pub fn axes_of(&self, unit: usize) -> impl DoubleEndedIterator<Item = &Axis> {
        self.units[unit].path.iter().map(|at| &self.loops[*at].original.axis)
    }

    pub fn common_axes(&self, a: usize, b: usize) -> Vec<Var> {
        self.axes_of(a).zip(self.axes_of(b)).take_while(|(a, b)| a.var == b.var).map(|(axis, _)| axis.var).collect()
    }

    /// Whether a loop of the subset, which has a bit for each, has no other loop or map in it.
    pub fn has_innermost(&self, subset: u32) -> bool {
        let is_innermost =
            |at: usize| !crate::analysis::any(&self.loops[at].original.body, |stmt| !stmt.axes().is_empty());
        (0..self.loops.len()).any(|at| subset >> at & 1 == 1 && is_innermost(at))
    }

    /// All the weights that are zero outside the subset alone, least first. The innermost on each path is 1, so that its
    /// variable follows from the front.
    pub fn weights(&self, subset: u32, largest: i64) -> Vec<Vec<i64>> {
        let is_weighted = |at: &usize| subset >> at & 1 == 1;
        let holds_weighted = |at: usize| {
            self.units.iter().any(|unit| unit.path.iter().skip_while(|own| **own != at).skip(1).any(is_weighted))
        };
        let mut all = vec![vec![]];
        for at in 0..self.loops.len() {
            let choices = if !is_weighted(&at) {
                0..=0
            } else if holds_weighted(at) {
                1..=largest
            } else {
                1..=1
            };
            all = all
                .iter()
                .flat_map(|outer| choices.clone().map(move |weight| [&outer[..], &[weight]].concat()))
                .collect();
        }
        all.sort_by_key(|weights| weights.iter().sum::<i64>());
        all
    }

    /// The time of each unit. What stands beside a weighted loop has the time of that loop's nearest trip.
    pub fn times(&self, weights: &[i64]) -> Option<Vec<Expr>> {
        let mut times = vec![Expr::index(0); self.units.len()];
        self.assign_times(Child::Loop(0), Expr::index(0), weights, &mut times);
        times.iter().all(|time| time.as_int().is_none()).then_some(times)
    }

    fn assign_times(&self, child: Child, outer: Expr, weights: &[i64], times: &mut [Expr]) {
        let at = match child {
            Child::Unit(unit) => return times[unit] = outer.simplified(),
            Child::Loop(at) => at,
        };
        let Loop { original, children } = &self.loops[at];
        let own = outer + Expr::from(original.axis.var) * weights[at];
        for (position, child) in children.iter().enumerate() {
            let beside = || {
                let before = children[..position].iter().rev().find_map(|other| self.edge(*other, weights, true));
                before.or_else(|| children[position..].iter().find_map(|other| self.edge(*other, weights, false)))
            };
            let offset = self.edge(*child, weights, false).is_none().then(beside).flatten();
            self.assign_times(*child, own.clone() + offset.unwrap_or(0.into()), weights, times);
        }
    }

    /// What a loop and those in it add to the time at their last trips, or at their first. `None` if none is weighted.
    fn edge(&self, child: Child, weights: &[i64], is_last: bool) -> Option<Expr> {
        let Child::Loop(at) = child else { return None };
        let Loop { original: For { axis, .. }, children } = &self.loops[at];
        let mut inner = children.iter().filter_map(|child| self.edge(*child, weights, is_last));
        let inner = if is_last { inner.next_back() } else { inner.next() };
        let mut time = inner.or((weights[at] > 0).then(|| 0.into()))? + Expr::from(axis.var) * weights[at];
        let trip = if is_last { axis.end.clone() - 1 } else { axis.start.clone() };
        time.substitute(&|var| (var == axis.var).then(|| trip.clone()));
        Some(time.simplified())
    }

    /// The nest, with only the instances that have this time.
    pub fn on_front(&self, program: &mut Program, front: Var, times: &[Expr]) -> Vec<Stmt> {
        self.restricted(program, Child::Loop(0), front, times)
    }

    fn restricted(&self, program: &mut Program, child: Child, front: Var, times: &[Expr]) -> Vec<Stmt> {
        match child {
            Child::Unit(unit) => {
                vec![Stmt::when(Expr::from(front).equals(times[unit].clone()), self.units[unit].statements.to_vec())]
            }
            Child::Loop(at) => {
                let Loop { original, children } = &self.loops[at];
                let body = children.iter().flat_map(|child| self.restricted(program, *child, front, times)).collect();
                narrow(program, For::new(original.axis.clone(), body, original.origin.clone()))
            }
        }
    }
}

/// Whether a variable passes from one trip of the loop to the next.
fn carries(program: &Program, repeated: &For, reduced: &BTreeSet<Var>) -> bool {
    let writes = Effects::of(program, &repeated.body).writes;
    let incoming = crate::analysis::incoming_variables(program, &repeated.body);
    incoming.difference(reduced).any(|var| writes.contains(&Memory::Var(*var)))
}
