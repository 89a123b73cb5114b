//! Rewrites a block as the work of one column.

use super::{Columns, Shifts, shifted};
use crate::parallel::counted::Counted;
use crate::parallel::effects::{sole_map, steadily_counted, written_by};
use crate::simplify::steps::{Step, edit_steps, from_steps, into_steps};
use offlow_core::dependence::{at_most, both};
use offlow_core::expr::BinaryOp;
use offlow_core::graph::{Block, BlockKind, Edge, NodeId, NodeKind, Region, State};
use offlow_core::{Expr, Name, Scalar, Sdfg};
use std::collections::BTreeSet;

impl Columns {
    /// The loop over all columns, and its body: `block` for one column.
    pub fn turn_inside_out(&self, block: Block, sdfg: &mut Sdfg) -> (Counted, Region) {
        let column = sdfg.fresh_name("column");
        sdfg.symbols.insert(column.clone(), Scalar::I64.into());
        let first = extreme(BinaryOp::Min, self.ranges.iter().map(|range| &range.start));
        let last = extreme(BinaryOp::Max, self.ranges.iter().map(|range| &range.limit));
        let all = Counted::upwards(column, first, last);
        let mut column = OneColumn { sites: &self.sites, all: &all, sdfg, next_site: 0 };
        let body = from_steps(column.rewrite(Step::Run(block)));
        (all, body)
    }
}

fn extreme<'a>(op: BinaryOp, bounds: impl Iterator<Item = &'a Expr>) -> Expr {
    let distinct: BTreeSet<_> = bounds.map(Expr::simplified).collect();
    distinct.into_iter().reduce(|a, b| Expr::binary(op, a, b)).unwrap_or(Expr::Int(0)).simplified()
}

/// Replaces each loop over columns by its one trip for this column.
struct OneColumn<'a> {
    sites: &'a Shifts,
    all: &'a Counted,
    sdfg: &'a Sdfg,
    /// Sites are numbered as the effects number them: in the order of the text, each before those inside it.
    next_site: usize,
}

impl OneColumn<'_> {
    fn rewrite(&mut self, step: Step) -> Vec<Step> {
        let Step::Run(mut block) = step else { return vec![step] };
        let (counted, shift) = (self.as_site(&block), self.sites.get(&self.next_site));
        self.next_site += usize::from(counted.is_some());
        for region in block.regions_mut() {
            edit_steps(region, |steps| steps.into_iter().flat_map(|step| self.rewrite(step)).collect());
        }
        let Some((counted, shift)) = counted.zip(shift) else { return vec![Step::Run(block)] };
        let (label, value) = (block.label.clone(), (self.column() - shift.clone()).simplified());
        let steps = one_trip(block, &counted.variable, value);
        match self.guard(shifted(&counted, shift)) {
            Some(condition) => vec![Step::only_if(&label, condition, steps)],
            None => steps,
        }
    }

    fn column(&self) -> Expr {
        Expr::Name(self.all.variable.clone())
    }

    /// How the block counts, if it is a counted loop or a state that is one map.
    fn as_site(&self, block: &Block) -> Option<Counted> {
        match &block.kind {
            BlockKind::Loop(repeated) => steadily_counted(repeated, &written_by(block, self.sdfg), self.sdfg),
            BlockKind::State(state) => {
                let NodeKind::MapEntry(map) = &state[sole_map(state)?].kind else { return None };
                let (name, range) = map.params.first()?;
                Some(Counted::upwards(name.clone(), range.start.clone(), range.end.clone()))
            }
            _ => None,
        }
    }

    /// That this column is among those of one loop. `None` if all are.
    fn guard(&self, own: Counted) -> Option<Expr> {
        let low = (own.start.simplified() != self.all.start).then(|| at_most(own.start, self.column()));
        let high = (own.limit.simplified() != self.all.limit).then(|| at_most(self.column(), own.limit));
        low.into_iter().chain(high).reduce(both)
    }
}

/// The trip of a site on which its variable has this value.
fn one_trip(site: Block, variable: &Name, value: Expr) -> Vec<Step> {
    match site.kind {
        BlockKind::Loop(repeated) => body_at(variable, value, repeated.body),
        BlockKind::State(mut state) => {
            if let Some(entry) = sole_map(&state) {
                state.substitute_inside(entry, &|name| (name == variable).then(|| value.clone()));
                dissolve_map(&mut state, entry);
            }
            vec![Step::state(site.label, state)]
        }
        _ => vec![],
    }
}

/// Tasklets keep the variable, since its type is part of what they compute.
fn body_at(variable: &Name, value: Expr, mut body: Region) -> Vec<Step> {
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
