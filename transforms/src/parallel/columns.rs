//! Turns a sequential loop around loops over independent columns inside out.
//!
//! Column physics is written as `for level: { for column: ...; for column: ... }`. As it stands that is many small maps
//! for each level. Inside out it is one map, in which each column goes through all the levels by itself.

use super::counted::Counted;
use super::effects::{
    Access, Counter, as_written, is_invariant, is_one_element, sole_map, steadily_counted, written_by,
};
use super::facts::{at_most, both, linear_in};
use super::plan::{Candidate, Plan, Sharing};
use crate::simplify::formula::{as_element, holds_any, is_index_arithmetic};
use crate::simplify::steps::{Step, chain, edit_steps, from_steps, into_steps};
use indexmap::IndexMap;
use offlow_core::expr::BinaryOp;
use offlow_core::graph::{Block, BlockKind, Edge, NodeId, NodeKind, Region, State};
use offlow_core::{Expr, Name, Scalar, Sdfg};
use std::collections::{BTreeMap, BTreeSet};

/// Fewer columns than this are not worth a map of their own.
const FEWEST_COLUMNS: i64 = 32;

/// The loops over columns, by their places among the sites, each with what its variable lacks of the column's index.
type Shifts = BTreeMap<usize, Expr>;

pub struct Columns {
    sites: Shifts,
    /// Of columns.
    ranges: Vec<Counted>,
    pub plan: Plan,
    /// What must hold before the loop for the columns to be independent.
    pub proviso: Option<Expr>,
}

impl Candidate<'_> {
    /// `None` if there are no loops over columns, and otherwise how to share what they write, or why there is no way.
    pub fn columns(&self, block: &Block) -> Option<Result<Columns, String>> {
        let is_straight = |block: &Block| {
            let escapes = matches!(block.kind, BlockKind::Break | BlockKind::Continue | BlockKind::Return);
            !escapes && block.regions().into_iter().all(|region| chain(region).is_some())
        };
        if !is_straight(block) || !block.regions().into_iter().flat_map(Region::all_blocks).all(is_straight) {
            return None;
        }
        let sites = self.column_loops()?;
        if self.has_other_long_work(&sites) {
            return Some(Err("every column would repeat work that is done once for all".into()));
        }
        let ranges = sites.iter().map(|(&site, shift)| shifted(&self.effects.sites[site].counted, shift)).collect();
        Some(self.plan_columns(&sites).map(|(plan, proviso)| Columns { sites, ranges, plan, proviso }))
    }

    /// The largest group of inner loops that write along dimensions of one extent.
    fn column_loops(&self) -> Option<Shifts> {
        let is_fixed = |counted: &Counted| {
            let bounds = [&counted.start, &counted.limit];
            let changes =
                bounds.iter().flat_map(|bound| bound.names()).any(|name| self.effects.changed.contains_key(name));
            counted.is_unit_upwards() && !changes && bounds.iter().all(|bound| is_index_arithmetic(bound, self.sdfg))
        };
        let eligible: Vec<_> = self.effects.sites.iter().map(|site| is_fixed(&site.counted)).collect();
        let mut groups: IndexMap<&Expr, (Shifts, bool)> = IndexMap::new();
        for (name, accesses) in &self.effects.changed {
            let Some(container) = self.sdfg.container(name) else { continue };
            for write in accesses.iter().filter(|access| access.writes()) {
                for (dimension, extent) in container.shape.iter().enumerate() {
                    let along = write.counters().enumerate().skip(1).find_map(|(depth, counter)| {
                        let (factor, shift) = linear_in(write.index(dimension)?, &counter.name)?;
                        let site = counter.site.filter(|&site| eligible[site] && factor == 1)?;
                        (is_invariant(&shift) && is_index_arithmetic(&shift, self.sdfg)).then_some((depth, site, shift))
                    });
                    let Some((depth, site, shift)) = along else { continue };
                    let (sites, is_telling) = groups.entry(extent).or_default();
                    sites.entry(site).or_insert(shift);
                    // Other parallel loops around or inside every one of them may well be the long ones.
                    *is_telling |= depth == 1 && self.effects.sites[site].span.len() == 1;
                }
            }
        }
        groups.retain(|extent, (_, is_telling)| {
            *is_telling && extent.as_int().is_none_or(|count| count >= FEWEST_COLUMNS)
        });
        groups.into_values().map(|(sites, _)| sites).max_by_key(Shifts::len)
    }

    /// Whether a loop, a map or a library node that may be long is neither inside nor around a loop over columns.
    fn has_other_long_work(&self, sites: &Shifts) -> bool {
        let spans = || sites.keys().map(|site| &self.effects.sites[*site].span);
        let around = self.effects.sites.iter().filter(|site| spans().any(|span| site.span.contains(&span.start)));
        let around: BTreeSet<_> = around.map(|site| site.span.start).collect();
        let mut long = self.effects.repetitions.iter().enumerate().filter(|(_, is_long)| **is_long);
        long.any(|(place, _)| !around.contains(&place) && !spans().any(|span| span.contains(&place)))
    }

    fn plan_columns(&self, sites: &Shifts) -> Result<(Plan, Option<Expr>), String> {
        let is_column = |counter: &Counter| counter.site.is_some_and(|site| sites.contains_key(&site));
        let trip = |access: &Access| {
            Some(access.levels.iter().position(|level| level.counter.as_ref().is_some_and(is_column))? + 1)
        };
        let all = || self.effects.changed.values().flatten();
        if all().any(|access| access.counters().filter(|counter| is_column(counter)).count() > 1) {
            return Err("one loop over columns is inside another".into());
        }
        let (mut plan, mut provisos) = (Plan::new(), vec![]);
        for name in self.effects.changed.keys() {
            let own = self.effects.own_dimension(name, &|access| {
                access.counters().find_map(|counter| Some((counter, sites.get(&counter.site?)?.clone())))
            });
            if let Some(dimension) = own {
                plan.insert(name.clone(), self.slice_or_shared(name, dimension));
                continue;
            }
            if self.is_needed_later(name) {
                return Err(format!("several columns may write `{name}`, and the last value is needed afterwards"));
            }
            let flows = |given: &Expr| self.effects.has_flow(name, self.sdfg, &trip, given);
            if flows(&Expr::Bool(true)) {
                let proviso = self.some_switch_is_on(name, &trip).filter(|proviso| !flows(proviso));
                provisos.push(proviso.ok_or_else(|| format!("one column may read the `{name}` that another wrote"))?);
            }
            let is_exposed = self.effects.is_exposed(name, self.sdfg);
            let is_in_columns =
                self.is_scalar(name) || self.effects.accesses(name).iter().all(|access| trip(access).is_some());
            if if is_exposed { !self.is_cheap_to_copy(name) } else { !is_in_columns } {
                return Err(format!("every column would need all of `{name}` to itself"));
            }
            plan.insert(name.clone(), if is_exposed { Sharing::CopiedIn } else { Sharing::Private });
        }
        self.check_layouts(&plan)?;
        Ok((plan, provisos.into_iter().reduce(both).map(|proviso| as_written(proviso, self.sdfg))))
    }

    /// Code such as `if mode == 0: x = ...; elif mode == 1: x = ...` leaves a stale `x` for any other mode.
    /// This gives the condition that each such read has a mode that writes.
    fn some_switch_is_on(&self, name: &Name, trip: &dyn Fn(&Access) -> Option<usize>) -> Option<Expr> {
        let accesses = self.effects.accesses(name);
        let is_switch = |condition: &&Expr| is_invariant(condition) && is_safe_to_test(condition, self.sdfg);
        let doubtful = accesses.iter().filter(|read| read.reads() && read.defined_within < trip(read));
        let by_read = doubtful.filter_map(|read| {
            let writes =
                accesses.iter().filter(|write| write.writes() && Some(write.shared_levels(read)) >= trip(read));
            let switches: BTreeSet<_> = writes
                .filter_map(|write| {
                    write.levels[write.shared_levels(read)..].iter().map(|level| &level.condition).rfind(is_switch)
                })
                .collect();
            switches.into_iter().cloned().reduce(|a, b| Expr::binary(BinaryOp::Or, a, b))
        });
        by_read.collect::<BTreeSet<_>>().into_iter().reduce(both)
    }
}

/// Whether a condition can be evaluated where the program would not have: it indexes no array and divides nothing.
fn is_safe_to_test(condition: &Expr, sdfg: &Sdfg) -> bool {
    use BinaryOp::{Div, FloorDiv, Mod, Rem};
    !holds_any(condition, |part| match part {
        Expr::Index(..) => as_element(part, sdfg).is_none_or(|(data, _)| !is_one_element(&sdfg.containers[data])),
        other => matches!(other, Expr::Binary(Div | FloorDiv | Rem | Mod, ..)),
    })
}

impl Columns {
    /// The loop over all columns, and its body: `block` for one column.
    pub fn turn_inside_out(&self, block: Block, sdfg: &mut Sdfg) -> (Counted, Region) {
        let hull = |op, bound: fn(&Counted) -> &Expr| {
            let bounds: BTreeSet<_> = self.ranges.iter().map(|range| bound(range).simplified()).collect();
            bounds.into_iter().reduce(|a, b| Expr::binary(op, a, b)).unwrap_or(Expr::Int(0)).simplified()
        };
        let column = sdfg.fresh_name("column");
        sdfg.symbols.insert(column.clone(), Scalar::I64.into());
        let all = Counted::upwards(
            column,
            hull(BinaryOp::Min, |range| &range.start),
            hull(BinaryOp::Max, |range| &range.limit),
        );
        let mut stripper = Stripper { sites: &self.sites, all: &all, sdfg, next_site: 0 };
        let body = from_steps(stripper.step(Step::Run(block)));
        (all, body)
    }
}

/// Replaces each loop over columns by its body. It numbers the sites as the effects do.
struct Stripper<'a> {
    sites: &'a Shifts,
    all: &'a Counted,
    sdfg: &'a Sdfg,
    next_site: usize,
}

impl Stripper<'_> {
    fn step(&mut self, step: Step) -> Vec<Step> {
        let Step::Run(mut block) = step else { return vec![step] };
        let counted = match &block.kind {
            BlockKind::Loop(repeated) => steadily_counted(repeated, &written_by(&block, self.sdfg), self.sdfg),
            BlockKind::State(state) => sole_map(state).and_then(|entry| match &state[entry].kind {
                NodeKind::MapEntry(map) => map
                    .params
                    .first()
                    .map(|(name, range)| Counted::upwards(name.clone(), range.start.clone(), range.end.clone())),
                _ => None,
            }),
            _ => None,
        };
        let shift = self.sites.get(&self.next_site);
        self.next_site += usize::from(counted.is_some());
        for region in block.regions_mut() {
            edit_steps(region, |steps| steps.into_iter().flat_map(|step| self.step(step)).collect());
        }
        let Some((counted, shift)) = counted.zip(shift) else { return vec![Step::Run(block)] };
        let (counted, column) = (shifted(&counted, shift), Expr::Name(self.all.variable.clone()));
        let value = (column.clone() - shift.clone()).simplified();
        let label = block.label.clone();
        let steps = match block.kind {
            BlockKind::Loop(repeated) => for_one_column(&counted.variable, value, repeated.body),
            BlockKind::State(mut state) => {
                if let Some(entry) = sole_map(&state) {
                    state.substitute_inside(entry, &|name| (*name == counted.variable).then(|| value.clone()));
                    dissolve_map(&mut state, entry);
                }
                vec![Step::state(block.label, state)]
            }
            _ => vec![],
        };
        let low = (counted.start.simplified() != self.all.start).then(|| at_most(counted.start, column.clone()));
        let high = (counted.limit.simplified() != self.all.limit).then(|| at_most(column, counted.limit));
        match low.into_iter().chain(high).reduce(both) {
            Some(condition) => vec![Step::only_if(&label, condition, steps)],
            None => steps,
        }
    }
}

fn shifted(counted: &Counted, shift: &Expr) -> Counted {
    let [start, limit] = [&counted.start, &counted.limit].map(|bound| (bound.clone() + shift.clone()).simplified());
    Counted::upwards(counted.variable.clone(), start, limit)
}

/// Tasklets keep the variable, since its type is part of what they compute.
fn for_one_column(variable: &Name, value: Expr, mut body: Region) -> Vec<Step> {
    let computes_with_it = |state: &State| {
        state.nodes().any(|(_, node)| matches!(node.kind, NodeKind::Tasklet(_)) && node.free_names().contains(variable))
    };
    if body.states().any(computes_with_it) {
        return [Step::Set(variable.clone(), value)].into_iter().chain(into_steps(body)).collect();
    }
    body.substitute(&|name| (name == variable).then(|| value.clone()));
    into_steps(body)
}

/// Joins the edges on both sides of a map's entry and exit, and removes those.
fn dissolve_map(state: &mut State, entry: NodeId) {
    let gates: Vec<_> = state.nodes().filter(|(id, node)| *id == entry || node.is_exit()).map(|(id, _)| id).collect();
    let mut joined = vec![];
    for link in state.links().into_iter().filter(|link| link.edge.memlet.is_some()) {
        if link.src == entry {
            joined.push((state.path_start(link.id).src, link.dst, Edge { src_connector: None, ..link.edge.clone() }));
        } else if state[link.dst].is_exit() {
            joined.push((link.src, state.path_end(link.id).dst, Edge { dst_connector: None, ..link.edge.clone() }));
        }
    }
    gates.into_iter().for_each(|gate| _ = state.remove_node(gate));
    joined.into_iter().for_each(|(src, dst, edge)| _ = state.add_edge(src, dst, edge));
}
