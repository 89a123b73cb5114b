//! Maps.

use super::Lowerer;
use super::dataflow::Flow;
use super::frame::Named;
use crate::ir::{Axis, Binding, BufferId, BufferKind, Element, Expr, Map, Origin, Side, Stmt, Target, Var};
use offlow_core::Result;
use offlow_core::graph::{self, NodeId};
use std::collections::{HashMap, HashSet};

impl<'g> Lowerer<'g> {
    pub(super) fn map(&mut self, flow: &mut Flow<'g>, id: NodeId, map: &'g graph::Map) -> Result<()> {
        let side = self.side_for(&map.schedule);
        let (axes, body) = self.scoped(|this| {
            this.bind_range_inputs(flow, id)?;
            let mut axes = vec![];
            for (name, range) in &map.params {
                let [start, last, step] = [&range.start, &range.end, &range.step].map(|bound| this.index(bound));
                let (start, last) = (this.bound(start?, &axes), this.bound(last?, &axes));
                let step = this.bound(step?, &axes);
                let (axis, value) = this.stepped_axis(name, start, last, step)?;
                this.frame.bind(name, Named::Value(value));
                axes.push(axis);
            }
            Ok((axes, this.iteration(side, |this| this.scope(flow, Some(id)))?))
        })?;
        let origin = Origin::new(map.label.clone(), flow.state[id].guid.clone());
        let steers = side == Side::Host && body.iter().any(|stmt| stmt.any(&needs_the_runtime));
        if steers || (flow.state[id].is_ordered() && !self.is_independent(&axes, &body)) {
            self.emit_loops(axes, body, &origin);
        } else {
            self.emit(nest(Map { axes, body, side, origin, block_size: map.block_size }));
        }
        Ok(())
    }

    /// Reads data once, before the map, if it can.
    fn bound(&mut self, bound: Expr, outer: &[Axis]) -> Expr {
        if outer.iter().any(|axis| bound.uses(axis.var)) { bound } else { self.pinned("bound", bound) }
    }

    /// Reads the inputs of an entry that are symbols inside it.
    pub(super) fn bind_range_inputs(&mut self, flow: &mut Flow<'g>, entry: NodeId) -> Result<()> {
        let mut values = vec![];
        for port in flow.ports(entry).iter().filter(|port| !port.is_output && !port.connector.starts_with("IN_")) {
            let element = self.port_region(flow, port, &port.memlet.subset)?.origin;
            let (value, ty) = (self.load(element.clone()), super::types::widened(element.buffer.ty));
            let value = match self.frame.get(&port.memlet.data) {
                Some(Named::Known(_, known)) => known.clone(),
                _ => value,
            };
            let value = self.convert(value, ty)?.simplified();
            values.push((port.connector, self.pinned(port.connector, value)));
        }
        values.into_iter().for_each(|(name, value)| self.frame.bind(name, Named::Value(value)));
        Ok(())
    }

    /// Whether the iterations evidently meet only in updates. Graphs do rely on the order of a sequential map.
    fn is_independent(&self, axes: &[Axis], body: &[Stmt]) -> bool {
        let mut uses = Uses::default();
        body.iter().for_each(|stmt| stmt.walk(&mut |stmt| uses.note(stmt)));
        let is_alias = |buffer: &BufferId| matches!(self.program[*buffer].kind, BufferKind::Alias(_));
        if uses.is_opaque || uses.buffers.keys().any(is_alias) {
            return false;
        }
        let varies = |var: Var| uses.assigned.contains(&var) || axes.iter().any(|axis| axis.var == var);
        let separates = |axis: &Axis, index: &Expr| {
            let polynomial = index.polynomial();
            let (own, others): (Vec<_>, Vec<_>) =
                polynomial.terms().partition(|(atoms, _)| *atoms == [axis.var.into()]);
            let changes = |part: &Expr| matches!(part, Expr::Load(_)) || matches!(part, Expr::Var(var) if varies(*var));
            !own.is_empty() && !others.iter().flat_map(|(atoms, _)| *atoms).any(|atom| atom.any(&changes))
        };
        uses.buffers.iter().filter(|(buffer, _)| !uses.declared.contains(buffer)).all(|(_, accesses)| {
            let all_are = |kind| accesses.iter().all(|(own, _)| *own == kind);
            let first = &accesses[0].1.indices;
            let agree =
                |dimension: usize| accesses.iter().all(|(_, other)| other.indices[dimension] == first[dimension]);
            let is_apart = |axis: &Axis| {
                axis.extent().as_int() == Some(1)
                    || (0..first.len()).any(|dimension| agree(dimension) && separates(axis, &first[dimension]))
            };
            all_are(Access::Read) || all_are(Access::Update) || axes.iter().all(is_apart)
        })
    }
}

/// Whether only the host's main thread can run this.
fn needs_the_runtime(stmt: &Stmt) -> bool {
    match stmt {
        Stmt::Map(map) => map.side == Side::Device,
        Stmt::Scan(scan) => scan.side == Side::Device,
        _ => matches!(stmt, Stmt::Transfer(..) | Stmt::Call(_)),
    }
}

/// Splits a map before each axis whose bounds use an earlier one.
fn nest(mut map: Map) -> Stmt {
    let depends = |at: &usize| {
        let axis = &map.axes[*at];
        map.axes[..*at].iter().any(|outer| axis.start.uses(outer.var) || axis.end.uses(outer.var))
    };
    if let Some(at) = (1..map.axes.len()).find(depends) {
        let (axes, body) = (map.axes.split_off(at), std::mem::take(&mut map.body));
        map.body = vec![nest(Map { axes, body, side: map.side, origin: Origin::default(), block_size: None })];
    }
    Stmt::Map(map)
}

#[derive(Clone, Copy, PartialEq)]
enum Access {
    Read,
    Write,
    Update,
}

#[derive(Default)]
struct Uses<'a> {
    buffers: HashMap<BufferId, Vec<(Access, &'a Element)>>,
    declared: HashSet<BufferId>,
    assigned: HashSet<Var>,
    /// Something reaches memory that no subscript shows.
    is_opaque: bool,
}

impl<'a> Uses<'a> {
    fn note(&mut self, stmt: &'a Stmt) {
        let mut access =
            |kind, element: &'a Element| self.buffers.entry(element.buffer).or_default().push((kind, element));
        for expr in stmt.exprs() {
            expr.walk(&mut |part| match part {
                Expr::Load(element) => access(Access::Read, element),
                Expr::Address(_) => self.is_opaque = true,
                _ => {}
            });
        }
        self.assigned.extend(stmt.axes().iter().map(|axis| axis.var));
        match stmt {
            Stmt::Assign(Target::Element(element), _) => access(Access::Write, element),
            Stmt::Assign(Target::Var(var), _) => _ = self.assigned.insert(*var),
            Stmt::Update(update) => {
                if let Target::Element(element) = &update.to {
                    access(Access::Update, element);
                }
            }
            Stmt::Scan(scan) => access(Access::Write, &scan.to),
            Stmt::Declare(buffer) => _ = self.declared.insert(*buffer),
            Stmt::Raw(raw) => {
                self.is_opaque |= raw.side_effects;
                for (_, binding) in &raw.bindings {
                    match binding {
                        Binding::Pointer { .. } => self.is_opaque = true,
                        Binding::Variable(var) => _ = self.assigned.insert(*var),
                        Binding::Value(_) => {}
                    }
                }
            }
            _ => {}
        }
    }
}
