//! Fuses maps whose iterations depend only on the matching iteration of the other.
//!
//! ```text
//! map i: t[i] = a[i] + 1         map i
//! map j: b[j] = 2 * t[j]    =>       t[i] = a[i] + 1
//!                                    b[i] = 2 * t[i]
//! ```
//!
//! Needs axes ordered by stride. Maps that match in all their axes become one. With [`Depth::Rows`], so do maps that
//! match in their leading axes when one reduces along the others; those others stay as maps inside.

mod pair;
mod summary;

use crate::analysis::{Effects, has_map};
use crate::edit::{Site, each_list, substitute};
use crate::ir::{Axis, Expr, Map, Program, Stmt};
use crate::{Context, Pass};
use pair::Pair;
use std::collections::{HashMap, VecDeque};
use summary::Summary;

/// Statements that a map looks back over for a partner. It keeps the pass linear.
const REACH: usize = 24;
/// A compiler's time grows faster than a function's size, so fusion stops here.
pub const MOST_SIZE: usize = 5000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    /// Only where that may spare a store of the first map, which saves the most.
    Results,
    Whole,
    Rows,
}

pub const RESULTS: Pass =
    Pass { name: "fuse-results", run: |program, context| fuse_maps(program, context, Depth::Results) };
pub const WHOLE: Pass = Pass { name: "fuse", run: |program, context| fuse_maps(program, context, Depth::Whole) };
pub const ROWS: Pass = Pass { name: "fuse-rows", run: |program, context| fuse_maps(program, context, Depth::Rows) };

fn fuse_maps(program: &mut Program, context: &mut Context, depth: Depth) {
    each_list(program, &mut |program, site, list| context.note_progress(fuse_list(program, site, list, depth)));
}

struct Entry {
    stmt: Stmt,
    summary: Summary,
}

/// Returns whether any maps were fused.
fn fuse_list(program: &mut Program, site: &Site, list: &mut Vec<Stmt>, depth: Depth) -> bool {
    if list.iter().filter(|stmt| matches!(stmt, Stmt::Map(_))).count() < 2 {
        return false;
    }
    let count = list.len();
    let mut pending: VecDeque<_> =
        list.drain(..).map(|stmt| Entry { summary: Summary::of(program, &stmt), stmt }).collect();
    let mut done: Vec<Entry> = vec![];
    // No map stands before this position, so a search ends there.
    let mut first_map = usize::MAX;
    while let Some(second) = pending.pop_front() {
        let start = first_map.min(done.len());
        let Some(partner) = find_partner(program, site, &done[start..], &second, depth) else {
            if matches!(second.stmt, Stmt::Map(_)) {
                first_map = start;
            }
            done.push(second);
            continue;
        };
        let between = done.split_off(start + partner.position + 1);
        let Some(first) = done.pop() else { continue };
        let (before, after): (Vec<_>, Vec<_>) =
            between.into_iter().zip(partner.is_needed).partition(|(_, is_needed)| *is_needed);
        done.extend(before.into_iter().map(|(entry, _)| entry));
        after.into_iter().rev().for_each(|(entry, _)| pending.push_front(entry));
        pending.push_front(fused(program, site, [first, second], partner.shared_axes, depth));
    }
    list.extend(done.into_iter().map(|entry| entry.stmt));
    list.len() < count
}

struct Partner {
    position: usize,
    shared_axes: usize,
    /// For each statement between the two, whether the later map depends on it. Those go before the fused map, and the
    /// rest after it.
    is_needed: Vec<bool>,
}

fn find_partner(program: &Program, site: &Site, done: &[Entry], later: &Entry, depth: Depth) -> Option<Partner> {
    let Stmt::Map(second) = &later.stmt else { return None };
    let (mut is_needed, mut needed) = (vec![], Effects::default());
    let mut reach = REACH;
    for (position, Entry { stmt, summary }) in done.iter().enumerate().rev() {
        reach -= usize::from(stmt.declared().is_none());
        if summary.effects.jumps || reach == 0 {
            break;
        }
        let feeds_needed = summary.effects.conflicts(&needed);
        if let Stmt::Map(first) = stmt
            && !feeds_needed
            && let Some(shared_axes) =
                Pair::new(program, site, [first, second], [summary, &later.summary]).shared_axes(depth)
        {
            is_needed.reverse();
            return Some(Partner { position, shared_axes, is_needed });
        }
        is_needed.push(feeds_needed || summary.effects.conflicts(&later.summary.effects));
        if is_needed.last() == Some(&true) {
            needed.add(&summary.effects);
        }
    }
    None
}

/// One map over the first `shared` axes of both.
fn fused(program: &mut Program, site: &Site, [first, second]: [Entry; 2], shared: usize, depth: Depth) -> Entry {
    let (Stmt::Map(mut map), Stmt::Map(mut later)) = (first.stmt, second.stmt) else { unreachable!("both are maps") };
    let same_trip = |(own, theirs): (&Axis, &Axis)| {
        (theirs.var, (Expr::from(own.var) - own.start.clone() + theirs.start.clone()).simplified())
    };
    let renamed: HashMap<_, _> = map.axes.iter().zip(&later.axes).take(shared).map(same_trip).collect();
    substitute(program, &mut later.body, &renamed);

    let is_flat = map.axes.len() == shared && later.axes.len() == shared && !has_map(&later.body);
    if is_flat {
        map.origin.add(&later.origin);
        let mut summary = first.summary;
        summary.merge(Summary { effects: second.summary.effects, ..Summary::of_body(program, &later.body) });
        map.body.append(&mut later.body);
        return Entry { stmt: Stmt::Map(map), summary };
    }
    map.body = [one_row(&mut map, shared), one_row(&mut later, shared)].concat();
    map.origin.add(&later.origin);
    let inside = Site { scope: site.scope.about(&map.axes), in_map: true, ..Site::default() };
    fuse_list(program, &inside, &mut map.body, depth);
    let stmt = Stmt::Map(map);
    Entry { summary: Summary::of(program, &stmt), stmt }
}

/// Takes what a map does for one point of its first `shared` axes.
fn one_row(map: &mut Map, shared: usize) -> Vec<Stmt> {
    let (axes, body) = (map.axes.split_off(shared), std::mem::take(&mut map.body));
    if axes.is_empty() { body } else { vec![Stmt::Map(map.with(axes, body))] }
}
