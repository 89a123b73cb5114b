//! Paths from one access node to another.

use super::Preparer;
use super::dataflow::{Dataflow, Wire};
use super::names::{Data, Meaning};
use super::value::Packing;
use crate::interpret::program::{Delivery, Origin, Pairing, Slice, Step, Transfer};
use offlow_core::expr::Combiner;
use offlow_core::graph::NodeId;
use offlow_core::{Diagnostic, Result, Subset};

impl<'a> Preparer<'a> {
    /// As in DaCe, a copy is made when its source is reached, unless its destination has more to wait for.
    pub(super) fn copies_at(&mut self, flow: &mut Dataflow<'a>, id: NodeId, steps: &mut Vec<Step>) -> Result<()> {
        let state = flow.state;
        let is_awaited = |wire: &Wire<'a>| {
            state[wire.dst].data().is_some() && state.incoming(wire.dst).iter().any(|other| other.edge.memlet.is_none())
        };
        let arriving = state.incoming(id).into_iter().filter(|wire| !state[wire.src].is_exit());
        let leaving = state.outgoing(id).into_iter().filter(|wire| !state[wire.dst].is_entry() && !is_awaited(wire));
        arriving.chain(leaving).try_for_each(|wire| self.copy(flow, wire, steps))
    }

    /// Does nothing unless this is the innermost edge of a copy that is still to be made.
    pub(super) fn copy(&mut self, flow: &mut Dataflow<'a>, wire: Wire<'a>, steps: &mut Vec<Step>) -> Result<()> {
        let state = flow.state;
        let (first, last) = (state.path_start(wire.id), state.path_end(wire.id));
        let aims = last.edge.dst_connector.as_deref() == Some("set");
        let (Some(memlet), Some(destination)) = (&wire.edge.memlet, state[last.dst].data()) else { return Ok(()) };
        let Some(source) = state[first.src].data() else {
            let refusal = || Diagnostic::unsupported(format!("the interpreter cannot aim `{destination}` from code"));
            return if aims { Err(refusal()) } else { Ok(()) };
        };
        if !flow.settled.insert(wire.id) {
            return Ok(());
        }
        let from = self.container_at(flow, first.src, Some(memlet))?;
        let to = self.container_at(flow, last.dst, Some(memlet))?;
        let (from_region, to_region) = memlet.ends(source, destination);
        if let (Meaning::Structure(_), Meaning::Structure(_)) = (&from, &to) {
            if aims {
                return Err(Diagnostic::unsupported(format!(
                    "the interpreter cannot aim the structure `{destination}`"
                )));
            }
            for (from, to) in from.leaves().iter().zip(&to.leaves()) {
                steps.push(self.transfer((from, None), (to, None), Pairing::InOrder, None)?);
            }
            return Ok(());
        }
        let (from, to) = (from.data(source)?, to.data(destination)?);
        if aims {
            let first = self.first_element(&from, from_region)?;
            steps.push(self.point(&to, first)?);
        } else if let Some(Meaning::Variable(taken)) = self.names.get(&Self::consumed_name(first.src)).cloned() {
            let element = self.first_element(&to, to_region)?;
            let target = to.target(to.element(element.indices)?, &to.container.dtype, memlet.wcr.as_ref())?;
            self.write(&target, taken, steps)?;
        } else {
            let pairing = if memlet.dynamic { Pairing::AtMost } else { Pairing::InOrder };
            let mut step = self.transfer((&from, from_region), (&to, to_region), pairing, memlet.wcr.as_ref())?;
            if let Step::Transfer(transfer) = &mut step {
                (transfer.from.origin.allow_oob, transfer.to.origin.allow_oob) = (memlet.allow_oob, memlet.allow_oob);
            }
            steps.push(step);
        }
        Ok(())
    }

    /// Each end is a container, with a region unless all of it is meant.
    pub(super) fn transfer(
        &mut self,
        from: (&Data<'a>, Option<&Subset>),
        to: (&Data<'a>, Option<&Subset>),
        pairing: Pairing,
        wcr: Option<&'a Combiner>,
    ) -> Result<Step> {
        let delivery = self.delivery(from.0, to.0, wcr)?;
        let (from, to) = (self.slice(from.0, from.1)?, self.slice(to.0, to.1)?);
        Ok(Step::Transfer(Box::new(Transfer { from, to, pairing, delivery })))
    }

    pub(super) fn slice(&mut self, data: &Data<'a>, region: Option<&Subset>) -> Result<Slice> {
        let subset = region.cloned().unwrap_or_else(|| data.container.whole());
        if subset.rank() != data.container.rank() {
            return Err(Diagnostic::invalid(format!("memlet `{}[{subset}]` has the wrong rank", data.name)));
        }
        Ok(Slice {
            window: data.window,
            ranges: subset.0.iter().map(|range| self.bounds(range)).collect::<Result<_>>()?,
            element_bytes: Packing::of(&data.container.dtype)?.bytes,
            is_stream: data.is_stream(),
            origin: Origin { data: data.name.clone(), subset: Some(subset), allow_oob: false },
        })
    }

    pub(super) fn delivery(
        &mut self,
        from: &Data<'a>,
        to: &Data<'a>,
        wcr: Option<&'a Combiner>,
    ) -> Result<Option<Delivery>> {
        if wcr.is_none() && !to.is_stream() && from.container.dtype == to.container.dtype {
            return Ok(None);
        }
        let [from, to] = [from, to].map(|data| Data { window: self.machine.memory.add_window(), ..data.clone() });
        let value = from.target(from.element(vec![])?, &from.container.dtype, None)?.value;
        let mut steps = vec![];
        self.write(&to.target(to.element(vec![])?, &to.container.dtype, wcr)?, value, &mut steps)?;
        Ok(Some(Delivery { from: from.window, to: to.window, steps }))
    }
}
