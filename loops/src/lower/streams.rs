//! Streams, as ring buffers that any number of threads may push to or pop from, and the scopes that consume them.

use super::Lowerer;
use super::copy::position_of;
use super::dataflow::Flow;
use super::frame::Named;
use super::views::{extents, whole};
use crate::ir::{Binding, BufferId, BufferKind, Combine, Element, Expr, Origin, Raw, Slab, Stmt, Type, UnaryOp, Var};
use offlow_core::graph::{Consume, NodeId};
use offlow_core::{Container, Diagnostic, Expr as Source, Name, Result};

/// DaCe's streams on the CPU grow as needed, so graphs seldom declare a true size. A queue holds at least this many
/// elements, shared out over an array of queues.
const LEAST_CAPACITY: i64 = 1 << 22;
/// The same for a stream that each iteration of a map has its own copy of.
const LEAST_PRIVATE_CAPACITY: i64 = 1 << 10;

/// The elements are in a buffer with one more dimension than the stream has.
#[derive(Clone)]
pub(super) struct Queue {
    /// How many elements have ever been popped and pushed.
    popped: BufferId,
    pushed: BufferId,
    capacity: Expr,
}

impl Queue {
    /// The counters for the queue that an element belongs to.
    fn counters(&self, element: &Element) -> [Element; 2] {
        let indices = &element.indices[..element.indices.len() - 1];
        [self.popped, self.pushed].map(|buffer| Element { buffer, indices: indices.to_vec() })
    }

    fn length(&self, element: &Element) -> Expr {
        let [popped, pushed] = self.counters(element).map(Expr::Load);
        pushed - popped
    }

    fn slot(&self, mut element: Element, number: Expr) -> Element {
        element.indices.pop();
        element.indices.push(number % self.capacity.clone());
        element
    }
}

impl<'g> Lowerer<'g> {
    pub(super) fn declare_stream(&mut self, name: &Name, container: &Container, size: &Source) -> Result<Slab> {
        let layout = self.layout(name, container, BufferKind::Temporary)?;
        let least = Expr::index(if self.in_map { LEAST_PRIVATE_CAPACITY } else { LEAST_CAPACITY });
        let share = least / Expr::product(layout.shape.iter().cloned()).at_least(1);
        let capacity = self.index(size)?.at_least(share.at_least(LEAST_PRIVATE_CAPACITY)).simplified();
        let capacity = self.pinned("capacity", capacity);
        let mut counter = |what: &str| {
            let counters = self.temporary(&format!("{name}_{what}"), Type::INDEX, &layout.shape, layout.side);
            self.fill(&counters, 0.into(), &Origin::new(name.clone(), "")).map(|()| counters.origin.buffer)
        };
        let queue = Queue { popped: counter("popped")?, pushed: counter("pushed")?, capacity: capacity.clone() };
        let ty = self.ty(&container.dtype)?;
        let id = self.temporary(name, ty, &[layout.shape, vec![capacity]].concat(), layout.side).origin.buffer;
        self.queues.insert(id, queue);
        let mut slab = whole(id, &self.program[id]);
        slab.axes.pop();
        self.with_offset(slab, container)
    }

    /// The value of an element; for a stream, the next one, which is popped.
    pub(super) fn load(&mut self, element: Element) -> Expr {
        let Some(queue) = self.queues.get(&element.buffer).cloned() else { return Expr::Load(element) };
        self.fail_if(queue.length(&element).less_or_equal(0), "an empty stream was popped");
        let [popped, _] = queue.counters(&element);
        let number = self.take_number(popped);
        Expr::Load(queue.slot(element, number.into()))
    }

    /// Makes room for one more element of a stream.
    pub(super) fn push_slot(&mut self, element: Element) -> Element {
        let queue = self.queues[&element.buffer].clone();
        let [popped, pushed] = queue.counters(&element);
        let number = self.take_number(pushed);
        let is_full = queue.capacity.clone().less_or_equal(Expr::Var(number) - Expr::Load(popped));
        self.fail_if(is_full, "a stream overflowed: give it a larger buffer_size");
        queue.slot(element, number.into())
    }

    fn take_number(&mut self, counter: Element) -> Var {
        let number = self.hold("number", 0.into());
        let counter = Binding::Pointer { at: counter, written: true };
        let bindings = vec![("number".into(), Binding::Variable(number)), ("counter".into(), counter)];
        let code = "number = offlow::fetch_add(counter, 1);".into();
        self.emit(Stmt::Raw(Raw { code, bindings, side_effects: false, origin: Origin::default() }));
        number
    }

    fn fail_if(&mut self, condition: Expr, message: &str) {
        let code = format!("offlow::fail(\"{message}\");");
        let failure = Raw { code, bindings: vec![], side_effects: true, origin: Origin::default() };
        self.emit(Stmt::If(condition.simplified(), vec![Stmt::Raw(failure)], vec![]));
    }

    /// A copy from a stream moves all that it holds and that fits. One into a stream pushes the elements in order.
    pub(super) fn copy_stream(
        &mut self,
        from: &Slab,
        to: &Slab,
        combine: &Option<Combine>,
        origin: &Origin,
    ) -> Result<()> {
        let [source, destination] = [from, to].map(|slab| self.queues.get(&slab.origin.buffer).cloned());
        let side = self.program[if source.is_some() { from } else { to }.origin.buffer].side.max(self.side);
        let is_remote = |slab: &Slab| side != self.side_of(slab).unwrap_or(side).max(self.side);
        if is_remote(from) || is_remote(to) {
            return match (source, destination) {
                (Some(_), Some(_)) => Err(Diagnostic::unsupported("a copy between streams on host and device")),
                (Some(_), None) => {
                    let between = self.staged(to, side, origin)?;
                    self.copy_stream(from, &between, combine, origin)?;
                    self.copy(&between, to, &None, origin)
                }
                (None, _) => {
                    let between = self.staged(from, side, origin)?;
                    self.copy_stream(&between, to, combine, origin)
                }
            };
        }
        self.over(&[], side, origin, |this, _| {
            let volume = |slab: &Slab| Expr::product(extents(slab));
            let count = match (&source, &destination) {
                (Some(queue), Some(_)) => queue.length(&from.origin),
                (Some(queue), None) => queue.length(&from.origin).at_most(volume(to)),
                (None, _) => volume(from),
            };
            let count = this.pinned("count", count);
            let element = |slab: &Slab, queue: &Option<Queue>, rank: &Expr| match queue {
                Some(_) => slab.origin.clone(),
                None => slab.element(&position_of(rank.clone(), slab)),
            };
            if let (Some(queue), None) = (&source, &destination) {
                let [popped, _] = queue.counters(&from.origin);
                let first = this.hold("first", Expr::Load(popped.clone()));
                this.over(std::slice::from_ref(&count), side, origin, |this, at| {
                    let value = Expr::Load(queue.slot(from.origin.clone(), at[0].clone() + first));
                    this.write(element(to, &None, &at[0]), value, combine)
                })?;
                this.emit(Stmt::store(popped, count + first));
                return Ok(());
            }
            let (axes, at) = this.axes_over(&[count]);
            let body = this.capture(|this| {
                let value = this.load(element(from, &source, &at[0]));
                this.write(to.origin.clone(), value, &None)
            })?;
            this.emit_loops(axes, body, origin);
            Ok(())
        })
    }

    /// One worker does all the work.
    pub(super) fn consume(&mut self, flow: &mut Flow<'g>, id: NodeId, consume: &'g Consume) -> Result<()> {
        let port = flow.ports(id).into_iter().find(|port| port.connector == "IN_stream");
        let port = port.ok_or_else(|| Diagnostic::invalid("this consume scope has no stream"))?;
        let stream = self.port_region(flow, &port, &port.memlet.subset)?.origin;
        let queue = self.queues.get(&stream.buffer).cloned();
        let queue = queue.ok_or_else(|| Diagnostic::invalid(format!("`{}` is not a stream", port.memlet.data)))?;
        let (side, origin) =
            (self.side_for(&consume.schedule), Origin::new(consume.label.clone(), flow.state[id].guid.clone()));
        self.scoped(|this| {
            this.bind_range_inputs(flow, id)?;
            this.frame.bind(&consume.worker, Named::Value(0.into()));
            this.over(&[], side, &origin, |this, _| {
                let mut goes_on = Expr::index(0).less(queue.length(&stream));
                if let Some(condition) = &consume.condition {
                    goes_on = goes_on.and(Expr::unary(UnaryOp::Not, this.condition(condition)?));
                }
                let body = this.capture(|this| {
                    let element = this.temporary("element", stream.buffer.ty, &[], this.side);
                    let value = this.load(stream.clone());
                    this.emit(Stmt::store(element.origin.clone(), value));
                    flow.consumed.insert(port.edge, element);
                    this.scope(flow, Some(id))
                })?;
                this.emit(Stmt::While(goes_on.simplified(), body));
                Ok(())
            })
        })
    }
}
