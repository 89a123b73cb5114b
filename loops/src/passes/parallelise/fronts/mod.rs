//! Runs a nest front by front. A *front* is all the instances of its statements that have the same time.
//!
//! ```text
//! for i                                               for front
//!     for j                                     =>        for i: j = front - i
//!         A[i, j] = A[i - 1, j] + A[i, j - 1]                 A[i, j] = A[i - 1, j] + A[i, j - 1]
//! ```
//!
//! A statement's time is a weighted sum of the variables of its loops, plus a shift of its own. Any times will do in
//! which no dependence leads back to an earlier front, since each front keeps the original order. The weights (1, 1)
//! give a wavefront, and (0, 1) an interchange. What is parallel within a front is left for the search to find.

mod expansion;
mod tree;

use super::Place;
use super::nest::Nest;
use crate::analysis::Dependences;
use crate::ir::{Axis, Expr, For, Program, Side, Stmt};
use crate::schedule::extreme;
use offlow_core::dependence::Meeting;
use tree::Tree;

/// Each subset of the loops is tried.
const MOST_LOOPS: usize = 6;
/// Enough for a nine-point stencil under a time loop.
const LARGEST_WEIGHT: i64 = 4;
/// Of the pairs of accesses, each of which takes several tests.
const MOST_PAIRS: usize = 600;

/// Each version is some declarations, followed by the loop over the fronts.
pub fn skewed(program: &mut Program, at: &Place, nest: &Nest, strict_fp: bool) -> Vec<Vec<Stmt>> {
    let states = nest.states(program);
    if !states.iter().all(|var| nest.reduces(program, *var, strict_fp)) {
        return vec![];
    }
    let whole = Stmt::For(For::new(nest.axes[0].clone(), nest.body.clone(), nest.origin.clone()));
    let expanded = expansion::expanded(program, at.side, &whole, &states);
    let mut versions = vec![];
    for (declarations, whole) in [(vec![], whole)].into_iter().chain(expanded) {
        let tree = Tree::of(program, &whole, &states);
        for times in schedules(program, at.side, &whole, &tree, strict_fp) {
            let Some(fronts) = all_fronts(program, &tree, &times) else { continue };
            let body = tree.on_front(program, fronts.var, &times);
            versions
                .push([declarations.clone(), vec![Stmt::For(For::new(fronts, body, nest.origin.clone()))]].concat());
        }
    }
    versions
}

/// One way in which an instance of a unit must come before an instance of another, or of the same.
struct Dependence {
    from: usize,
    to: usize,
    meeting: Meeting<'static>,
    is_carried: bool,
}

/// For each subset of the loops, the times of the units under the least weights that keep every dependence, and under
/// the least that leave none within a front.
fn schedules(program: &Program, side: Side, whole: &Stmt, tree: &Tree<'_>, strict_fp: bool) -> Vec<Vec<Expr>> {
    if !(2..=MOST_LOOPS).contains(&tree.loops.len()) {
        return vec![];
    }
    let analysis = Dependences::of(program, &[], std::slice::from_ref(whole));
    let Some(mut dependences) = dependences(&analysis, tree, strict_fp) else { return vec![] };
    // The outermost loop alone gives the nest as it is.
    let subsets = (2..1_u32 << tree.loops.len()).filter(|subset| side == Side::Device || !tree.has_innermost(*subset));
    let mut all = vec![];
    for subset in subsets {
        let legal = tree.weights(subset, LARGEST_WEIGHT).into_iter().filter_map(|weights| tree.times(&weights));
        let mut legal = legal.filter_map(|times| shifted(&analysis, &mut dependences, times));
        let Some((least, is_strict)) = legal.next() else { continue };
        all.push(least);
        if !is_strict {
            all.extend(legal.find(|(_, is_strict)| *is_strict).map(|(times, _)| times));
        }
    }
    all
}

fn dependences(analysis: &Dependences<'_>, tree: &Tree<'_>, strict_fp: bool) -> Option<Vec<Dependence>> {
    let pairs: Vec<_> = analysis.pairs().filter(|(_, first, second)| first.conflicts(second, strict_fp)).collect();
    (pairs.len() <= MOST_PAIRS).then_some(())?;
    let mut all = vec![];
    for (_, first, second) in pairs {
        let (from, to) = (tree.unit_of(first.stmt)?, tree.unit_of(second.stmt)?);
        let common = tree.common_axes(from, to);
        all.extend(analysis.across(first, second, &common).map(|meeting| Dependence {
            from,
            to,
            meeting,
            is_carried: true,
        }));
        let within = (from < to).then(|| analysis.within(first, second, &common)).flatten();
        all.extend(within.map(|meeting| Dependence { from, to, meeting, is_carried: false }));
    }
    Some(all)
}

/// The times, with the shifts that they need to keep every dependence. Also says whether each that is carried leads to
/// a later front. A dependence that fails goes first, to fail sooner next time.
fn shifted(analysis: &Dependences<'_>, dependences: &mut [Dependence], times: Vec<Expr>) -> Option<(Vec<Expr>, bool)> {
    let terms: Vec<_> = times.iter().map(|time| analysis.term(time)).collect();
    let mut slacks = vec![];
    for at in 0..dependences.len() {
        let Dependence { from, to, meeting, is_carried } = &dependences[at];
        let slack = match from == to {
            true if meeting.may_fall(&terms[*from], &terms[*to]) => None,
            true => Some((!meeting.may_fall(&(terms[*from].clone() + 1.into()), &terms[*to])).into()),
            false => meeting.least_distance(&terms[*from], &terms[*to]),
        };
        let Some(slack) = slack else {
            dependences[..=at].rotate_right(1);
            return None;
        };
        slacks.push((*from, *to, slack, *is_carried));
    }
    // A carried dependence within a front costs a barrier, so those first try to reach a later one.
    let shifts = [true, false].into_iter().find_map(|is_strict| {
        let between_units = slacks.iter().filter(|(from, to, ..)| from != to);
        let gaps =
            between_units.map(|&(from, to, slack, is_carried)| (from, to, i64::from(is_strict && is_carried) - slack));
        longest_paths(times.len(), &gaps.collect::<Vec<_>>())
    })?;
    let is_strict =
        slacks.iter().all(|&(from, to, slack, is_carried)| !is_carried || slack + shifts[to] > shifts[from]);
    Some((times.into_iter().zip(shifts).map(|(time, shift)| (time + shift).simplified()).collect(), is_strict))
}

/// The least shifts with `shift[to] >= shift[from] + gap`, by Bellman and Ford's algorithm.
fn longest_paths(count: usize, gaps: &[(usize, usize, i64)]) -> Option<Vec<i64>> {
    let mut shifts = vec![0; count];
    for _ in 0..=count {
        let before = shifts.clone();
        gaps.iter().for_each(|&(from, to, gap)| shifts[to] = shifts[to].max(shifts[from] + gap));
        if shifts == before {
            return Some(shifts);
        }
    }
    None
}

/// An axis from the earliest time of any unit to the latest.
fn all_fronts(program: &mut Program, tree: &Tree<'_>, times: &[Expr]) -> Option<Axis> {
    let end = |is_upper: bool| {
        let of_unit = |(unit, time): (usize, &Expr)| {
            tree.axes_of(unit).rev().try_fold(time.clone(), |time, axis| extreme(&time, axis, is_upper))
        };
        let ends = times.iter().enumerate().map(of_unit).collect::<Option<Vec<_>>>()?;
        ends.into_iter().reduce(|a, b| if is_upper { a.at_least(b) } else { a.at_most(b) }.simplified())
    };
    Some(Axis { start: end(false)?, end: (end(true)? + 1).simplified(), var: program.add_index("front") })
}
