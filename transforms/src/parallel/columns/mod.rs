//! Interchanges a sequential loop with the loops over independent columns inside it.
//!
//! ```text
//! for level in 1..K                          map column in 0..N
//!   for i in 0..N: t[i] = q[level - 1, i]      for level in 1..K
//!   for i in 1..N: q[level, i] += t[i]    =>     t[column] = q[level - 1, column]
//!                                                if column >= 1: q[level, column] += t[column]
//! ```
//!
//! Column physics is written as on the left, which is many small maps for each level. On the right it is one map, in
//! which each column goes through all the levels by itself. Needs: straight control flow, and no flow dependence between
//! columns. Guarantees: each column does its own work in the same order, and repeats only work that is short.
//!
//! This file finds the loops over columns, [`sharing`] proves them independent, and [`interchange`] rewrites them.

mod interchange;
mod sharing;

use super::counted::Counted;
use super::effects::{Access, is_invariant};
use super::plan::{Candidate, Plan};
use crate::simplify::formula::is_index_arithmetic;
use crate::simplify::steps::chain;
use indexmap::IndexMap;
use offlow_core::Expr;
use offlow_core::graph::{Block, BlockKind, Region};
use std::collections::{BTreeMap, BTreeSet};

/// Fewer columns do not fill one warp, and so are not worth a map of their own.
const FEWEST_COLUMNS: i64 = 32;
/// The depth of the loops directly inside the candidate, whose own counter has depth 0.
const JUST_INSIDE: usize = 1;

/// The loops over columns, by their places among the sites. The column's index is a loop's variable plus its shift.
type Shifts = BTreeMap<usize, Expr>;

pub struct Columns {
    sites: Shifts,
    /// The columns that each of those loops visits.
    ranges: Vec<Counted>,
    pub plan: Plan,
    /// What must hold before the loop for the columns to be independent.
    pub proviso: Option<Expr>,
}

/// The inner loops that write along dimensions of one extent.
#[derive(Default)]
struct Group {
    sites: Shifts,
    /// Whether one of them has no other inner loop around it or inside it. If each has, those may well be the long ones.
    has_lone_loop: bool,
}

/// A loop whose variable, plus a shift, is the subscript of a write.
struct Walk {
    site: usize,
    /// The number of loops around it.
    depth: usize,
    shift: Expr,
}

impl Candidate<'_> {
    /// `None` if there are no loops over columns, and otherwise how to share what they write, or why there is no way.
    pub fn columns(&self, block: &Block) -> Option<Result<Columns, String>> {
        let mut inside = block.regions().into_iter().flat_map(Region::all_blocks);
        if !is_straight(block) || !inside.all(is_straight) {
            return None;
        }
        let sites = self.column_loops()?;
        if self.has_other_long_work(&sites) {
            return Some(Err("every column would repeat work that is done once for all".into()));
        }
        let ranges = sites.iter().map(|(&site, shift)| shifted(&self.effects.sites[site].counted, shift)).collect();
        Some(self.plan_columns(&sites).map(|(plan, proviso)| Columns { sites, ranges, plan, proviso }))
    }

    /// The largest group that looks like loops over columns.
    fn column_loops(&self) -> Option<Shifts> {
        let mut groups = self.groups_by_extent();
        groups
            .retain(|extent, group| group.has_lone_loop && extent.as_int().is_none_or(|count| count >= FEWEST_COLUMNS));
        groups.into_values().map(|group| group.sites).max_by_key(Shifts::len)
    }

    fn groups_by_extent(&self) -> IndexMap<&Expr, Group> {
        let movable: Vec<_> = self.effects.sites.iter().map(|site| self.can_move_out(&site.counted)).collect();
        let mut groups: IndexMap<&Expr, Group> = IndexMap::new();
        for (name, accesses) in &self.effects.changed {
            let Some(container) = self.sdfg.container(name) else { continue };
            for write in accesses.iter().filter(|access| access.writes()) {
                for (dimension, extent) in container.shape.iter().enumerate() {
                    let Some(Walk { site, depth, shift }) = self.walk_along(write, dimension, &movable) else {
                        continue;
                    };
                    let group = groups.entry(extent).or_default();
                    group.sites.entry(site).or_insert(shift);
                    let is_innermost = self.effects.sites[site].span.len() == 1;
                    group.has_lone_loop |= depth == JUST_INSIDE && is_innermost;
                }
            }
        }
        groups
    }

    /// Whether the loop visits neighbouring indices, between bounds that are known before the candidate starts.
    fn can_move_out(&self, counted: &Counted) -> bool {
        let is_known = |bound: &Expr| {
            let changes = bound.names().into_iter().any(|name| self.effects.changed.contains_key(name));
            !changes && is_index_arithmetic(bound, self.sdfg)
        };
        counted.is_unit_upwards() && is_known(&counted.start) && is_known(&counted.limit)
    }

    /// The outermost inner loop that moves a write along this dimension, among the sites that are `movable`.
    fn walk_along(&self, write: &Access, dimension: usize, movable: &[bool]) -> Option<Walk> {
        let subscript = write.index(dimension)?;
        write.counters().enumerate().skip(JUST_INSIDE).find_map(|(depth, counter)| {
            let site = counter.site.filter(|&site| movable[site])?;
            let (1, shift) = subscript.linear_in(&counter.name)? else { return None };
            (is_invariant(&shift) && is_index_arithmetic(&shift, self.sdfg)).then_some(Walk { site, depth, shift })
        })
    }

    /// Whether a loop, a map or a library node that may be long is neither inside nor around a loop over columns.
    fn has_other_long_work(&self, sites: &Shifts) -> bool {
        let spans = || sites.keys().map(|site| &self.effects.sites[*site].span);
        let around = self.effects.sites.iter().filter(|site| spans().any(|span| site.span.contains(&span.start)));
        let around: BTreeSet<_> = around.map(|site| site.span.start).collect();
        let is_inside = |place: usize| spans().any(|span| span.contains(&place));
        let mut long = self.effects.repetitions.iter().enumerate().filter(|(_, is_long)| **is_long);
        long.any(|(place, _)| !around.contains(&place) && !is_inside(place))
    }
}

/// A jump would leave the work of all columns, and afterwards that of only one.
fn is_straight(block: &Block) -> bool {
    let escapes = matches!(block.kind, BlockKind::Break | BlockKind::Continue | BlockKind::Return);
    !escapes && block.regions().into_iter().all(|region| chain(region).is_some())
}

/// The columns that a loop visits.
fn shifted(counted: &Counted, shift: &Expr) -> Counted {
    let [start, limit] = [&counted.start, &counted.limit].map(|bound| (bound.clone() + shift.clone()).simplified());
    Counted::upwards(counted.variable.clone(), start, limit)
}
