//! Recognises running sums, and their kin, and splits each into a parallel loop and a scan.

use super::counted::Counted;
use super::effects::as_written;
use super::plan::Candidate;
use super::updates::Update;
use crate::simplify::formula::{Formula, as_dataflow, as_element, element, holds_any};
use crate::simplify::steps::{Step, chain, mentions};
use offlow_core::dependence::linear_in;
use offlow_core::expr::{Combiner, Reduction};
use offlow_core::graph::{Edge, Library, LibraryOp, Memlet, Node, NodeKind, Region, Schedule, State};
use offlow_core::{Expr, Name, Range, Sdfg, Subset};

/// What is assigned, as a symbol or an element, and its value.
type Assignment = (Expr, Expr);

impl Candidate<'_> {
    /// The steps that replace a loop whose body is `y[i] = y[i - 1] op x`, or `s = s op x` and `y[i] = s` in any order.
    pub fn scan(&self, label: &Name, counted: &Counted, body: &Region) -> Option<Vec<Step>> {
        let is_fixed = self.is_fixed(&counted.start) && self.is_fixed(&counted.limit);
        if !counted.is_unit_upwards() || !is_fixed || self.is_needed_later(&counted.variable) {
            return None;
        }
        let assignments = self.assignments(body)?;
        let (output, running, is_exclusive) = match assignments.as_slice() {
            [output] => (output, None, false),
            [running, output] if output.1 == running.0 => (output, Some(running), false),
            [output, running] if output.1 == running.0 => (output, Some(running), true),
            _ => return None,
        };
        let sdfg = self.sdfg;
        let (data, indices) = as_element(&output.0, sdfg)?;
        let factors = indices.iter().map(|index| Some(linear_in(index, &counted.variable)?.0));
        let changes = |name: &Name| *name != counted.variable && self.effects.changed.contains_key(name);
        if factors.collect::<Option<Vec<_>>>()?.into_iter().filter(|factor| *factor != 0).ne([1])
            || indices.iter().flat_map(Expr::names).any(changes)
        {
            return None;
        }
        let scan = Scan { label, counted, data, indices, sdfg };
        let own = Expr::Name(counted.variable.clone());
        let (target, value) = match running {
            Some((total, value)) if self.is_total(total, &output.0) => (total.clone(), value),
            Some(_) => return None,
            None => (scan.element(&(own.clone() - Expr::Int(1))), &output.1),
        };
        let update = Update::of(value, &target, sdfg)?;
        let is_own_input = |part: &Expr| *part == scan.element(&own) && !is_exclusive;
        let reads_a_result = holds_any(&update.term, |part| match as_element(part, sdfg) {
            Some((read, _)) => changes(read) && !is_own_input(part),
            None => part.as_name().is_some_and(|name| changes(name) && sdfg.container(name).is_none()),
        });
        if reads_a_result || !self.may_reorder(data, update.reduction) {
            return None;
        }
        let is_kept = running.is_some() && target.names().into_iter().any(|name| self.is_needed_later(name));
        Some(match running {
            None => scan.of_neighbours(update),
            Some(_) => scan.of_total(update, &target, is_exclusive, is_kept),
        })
    }

    fn is_total(&self, total: &Expr, output: &Expr) -> bool {
        let [own, stored] = [total, output].map(|place| self.sdfg.type_of(place, &self.sdfg.symbols));
        own == stored
            && total.names().into_iter().all(|name| self.effects.changed.contains_key(name) && self.is_scalar(name))
    }

    /// The body as plain assignments. A symbol that only holds a value for a moment is replaced by that value.
    fn assignments(&self, body: &Region) -> Option<Vec<Assignment>> {
        let sdfg = self.sdfg;
        let mut all: Vec<Assignment> = vec![];
        for (id, jump) in chain(body)? {
            for formula in Formula::of_state(body.blocks[id].state()?, sdfg)? {
                let value = match &formula.wcr {
                    None => formula.value.clone(),
                    Some(Combiner::Known(reduction)) => {
                        let dtype = sdfg.containers[&formula.data].dtype.scalar()?;
                        Expr::binary(reduction.operator(), formula.target(), formula.value.clone().cast(dtype))
                    }
                    Some(Combiner::Custom { .. }) => return None,
                };
                all.push((formula.target(), value));
            }
            for (name, value) in jump.iter().flat_map(|jump| &jump.assignments) {
                all.push((Expr::Name(name.clone()), as_dataflow(value, sdfg)?));
            }
        }
        let mut kept: Vec<Assignment> = vec![];
        for (position, (target, mut value)) in all.iter().cloned().enumerate() {
            let is_passing = |(earlier, source): &mut Assignment| {
                let is_read_later =
                    |name: &Name| all[position + 1..].iter().any(|(a, b)| mentions(a, name) || mentions(b, name));
                earlier.as_name().is_some_and(|name| {
                    let is_local = !self.effects.is_exposed(name, sdfg) && !self.is_needed_later(name);
                    let in_subscript = |part: &Expr| matches!(part, Expr::Index(..)) && mentions(part, name);
                    let is_plain =
                        !holds_any(&value, in_subscript) && !mentions(&target, name) && !mentions(source, name);
                    is_local && is_plain && !is_read_later(name)
                })
            };
            let count = kept.iter_mut().rev().map(is_passing).take_while(|passes| *passes).count();
            for (symbol, source) in kept.drain(kept.len() - count..).rev() {
                let [own, found] = [&symbol, &source].map(|expr| sdfg.type_of(expr, &sdfg.symbols));
                let source = if own == found { source } else { source.cast(own?) };
                value.substitute(&|name| (symbol.as_name() == Some(name)).then(|| source.clone()));
            }
            kept.push((with_simple_indices(target), with_simple_indices(value)));
        }
        Some(kept)
    }
}

fn with_simple_indices(mut value: Expr) -> Expr {
    value.rewrite(&mut |part| {
        if let Expr::Index(_, indices) = part {
            indices.iter_mut().for_each(|index| *index = index.simplified());
        }
    });
    value
}

/// A loop that fills a line of an array.
struct Scan<'a> {
    label: &'a Name,
    counted: &'a Counted,
    data: &'a Name,
    indices: &'a [Expr],
    sdfg: &'a Sdfg,
}

impl Scan<'_> {
    fn on_trip(&self, expr: &Expr, trip: &Expr) -> Expr {
        let mut expr = expr.clone();
        expr.substitute(&|name| (*name == self.counted.variable).then(|| trip.clone()));
        expr
    }

    fn indices(&self, trip: &Expr) -> Vec<Expr> {
        self.indices.iter().map(|index| self.on_trip(index, trip).simplified()).collect()
    }

    fn element(&self, trip: &Expr) -> Expr {
        element(self.data, self.indices(trip))
    }

    fn store(&self, trip: &Expr, value: Expr) -> Step {
        Formula::new(self.data, self.indices(trip), value).into_step(self.sdfg)
    }

    fn of_neighbours(&self, Update { reduction, term }: Update) -> Vec<Step> {
        let own = Expr::Name(self.counted.variable.clone());
        let terms = self.counted.clone().into_step(self.label.clone(), vec![self.store(&own, term)]);
        vec![terms, self.if_it_runs(vec![self.in_place(reduction, &(self.counted.start.clone() - Expr::Int(1)))])]
    }

    /// An exclusive scan stores each term one place further on, and leaves the last one for the total.
    fn of_total(
        &self,
        Update { reduction, term }: Update,
        total: &Expr,
        is_exclusive: bool,
        is_kept: bool,
    ) -> Vec<Step> {
        let Counted { variable, start, limit, .. } = self.counted;
        let (own, shift) = (Expr::Name(variable.clone()), Expr::Int(is_exclusive.into()));
        let trips = Counted { limit: (limit.clone() - shift.clone()).simplified(), ..self.counted.clone() };
        let terms = trips.into_step(self.label.clone(), vec![self.store(&(own + shift), term.clone())]);
        let combined = |a: Expr, b: Expr| Expr::binary(reduction.operator(), a, b);
        let seed = if is_exclusive { total.clone() } else { combined(total.clone(), self.element(start)) };
        let mut steps = vec![self.store(start, seed), self.in_place(reduction, start)];
        if is_kept {
            let last = self.element(limit);
            let value = if is_exclusive { combined(last, self.on_trip(&term, limit)) } else { last };
            steps.push(match as_element(total, self.sdfg) {
                Some((data, indices)) => Formula::new(data, indices.to_vec(), value).into_step(self.sdfg),
                None => Step::Set(total.as_name().cloned().unwrap_or_default(), as_written(value, self.sdfg)),
            });
        }
        vec![terms, self.if_it_runs(steps)]
    }

    fn if_it_runs(&self, steps: Vec<Step>) -> Step {
        Step::only_if(&format!("{}_runs", self.label), self.counted.runs(), steps)
    }

    /// Scans from the element of one trip to that of the last.
    fn in_place(&self, reduction: Reduction, first: &Expr) -> Step {
        let ranges = self.indices(first).into_iter().zip(self.indices(&self.counted.limit));
        let memlet =
            Memlet::new(self.data.clone(), Subset(ranges.map(|(first, last)| Range::inclusive(first, last)).collect()));
        let label = Name::from(format!("{}_scan", self.label));
        let library = Library {
            label: label.clone(),
            op: LibraryOp::Scan(reduction),
            schedule: Schedule::Default,
            host_map: false,
        };
        let mut node = Node::new(NodeKind::Library(Box::new(library)));
        node.inputs.insert("_in".into(), None);
        node.outputs.insert("_out".into(), None);
        let (mut state, access) = (State::default(), Node::access(self.data.clone()));
        let [source, scan, target] = [access.clone(), node, access].map(|node| state.add_node(node));
        state.add_edge(source, scan, Edge::new(None, Some("_in"), memlet.clone()));
        state.add_edge(scan, target, Edge::new(Some("_out"), None, memlet));
        Step::state(label, state)
    }
}
