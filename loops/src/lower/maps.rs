//! Maps.

use super::Lowerer;
use super::dataflow::Flow;
use super::frame::Named;
use crate::ir::{Axis, Expr, Map, Origin, Side, Stmt};
use offlow_core::Result;
use offlow_core::graph::{self, NodeId};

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
        if steers {
            self.emit_loops(axes, body, &origin);
        } else {
            self.ordered.extend(axes.iter().map(|axis| axis.var).filter(|_| flow.state[id].is_ordered()));
            self.emit(nest(Map { block_size: map.block_size, ..Map::new(axes, body, side, origin) }));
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
}

/// Whether only the host's main thread can run this.
fn needs_the_runtime(stmt: &Stmt) -> bool {
    match stmt {
        Stmt::Map(map) => map.side == Side::Device,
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
        map.body = vec![nest(Map::new(axes, body, map.side, Origin::default()))];
    }
    Stmt::Map(map)
}
