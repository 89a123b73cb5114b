//! Where the values of symbols still matter.

use crate::offload::flow::{Flow, PointId, Span};
use offlow_core::{Expr, Name, Sdfg};
use std::collections::{BTreeSet, HashMap, HashSet};

/// A loop or a branch that could run as a kernel of one thread.
#[derive(Clone)]
pub(in crate::offload) struct SerialBlock {
    pub span: Span,
    /// The symbols that it assigns, and whose earlier values it may need.
    pub imports: Vec<Name>,
    /// The symbols that it assigns, and that are read afterwards.
    pub exports: Vec<Name>,
}

pub(super) struct Liveness<'a> {
    flow: &'a Flow,
    /// For each assigned symbol, the points that read it.
    readers: HashMap<Name, BTreeSet<PointId>>,
    in_layouts: HashSet<&'a Name>,
}

impl<'a> Liveness<'a> {
    pub fn of(sdfg: &'a Sdfg, flow: &'a Flow) -> Self {
        let mut readers: HashMap<Name, BTreeSet<_>> =
            flow.points.iter().flat_map(|point| &point.assigns).map(|name| (name.clone(), BTreeSet::new())).collect();
        let in_states = flow
            .states()
            .flat_map(|(id, block)| flow.state(sdfg, block).free_names().into_iter().map(move |name| (id, name)));
        let in_control = flow
            .points
            .iter()
            .enumerate()
            .flat_map(|(id, point)| point.reads.iter().map(move |name| (id, name.clone())));
        for (point, name) in in_states.chain(in_control) {
            readers.entry(name).and_modify(|points| _ = points.insert(point));
        }
        let in_layouts =
            sdfg.containers.values().flat_map(|container| container.exprs()).flat_map(Expr::names).collect();
        Self { flow, readers, in_layouts }
    }

    /// Whether some path that leaves this point reads the symbol before it assigns it.
    fn is_live_after(&self, point: PointId, symbol: &Name) -> bool {
        let readers = &self.readers[symbol];
        let reached = self.flow.arcs_from([point], |_| true, |point| !self.flow.points[point].assigns.contains(symbol));
        readers.iter().any(|&reader| self.flow.points[reader].incoming.iter().any(|&arc| reached[arc]))
    }

    fn is_surely_assigned_before(&self, point: PointId, symbol: &Name) -> bool {
        let unassigned =
            self.flow.arcs_from([Flow::ENTRY], |_| true, |point| !self.flow.points[point].assigns.contains(symbol));
        !self.flow.points[point].incoming.iter().any(|&arc| unassigned[arc])
    }

    /// `None` if the block can be left other than at its end, or its symbols cannot be passed in and out.
    pub fn boundary(&self, span: Span) -> Option<SerialBlock> {
        let inside = span.first..=span.last;
        let assigned: BTreeSet<_> = self.flow.points[inside.clone()].iter().flat_map(|point| &point.assigns).collect();
        let live_after =
            |point| assigned.iter().copied().filter(|symbol| self.is_live_after(point, symbol)).cloned().collect();
        let block = SerialBlock { span, imports: live_after(span.first), exports: live_after(span.last) };
        let is_closed =
            (span.first..span.last).flat_map(|point| self.flow.successors(point)).all(|next| inside.contains(&next))
                && assigned.iter().all(|symbol| !self.in_layouts.contains(symbol))
                && block.imports.iter().all(|symbol| self.is_surely_assigned_before(span.first, symbol));
        is_closed.then_some(block)
    }
}
