//! Recognises running sums, and their kin, and splits each into a parallel loop and a scan.

use super::counted::Counted;
use super::facts::linear_in;
use super::plan::Candidate;
use super::updates::Update;
use crate::simplify::formula::{Formula, as_element, element, holds_any, is_index_arithmetic};
use crate::simplify::steps::{Step, chain, mentions};
use offlow_core::graph::{Edge, Library, LibraryOp, Memlet, Node, NodeKind, Region, Schedule, State};
use offlow_core::{Expr, Name, Range, Sdfg, Subset};

impl Candidate<'_> {
    /// The steps that replace a loop, if its body is `y[i] = y[i - 1] op x`, or `s = s op x; y[i] = s`.
    pub fn scan(&self, label: &Name, counted: &Counted, body: &Region) -> Option<Vec<Step>> {
        let sdfg = self.sdfg;
        let is_fixed = |bound: &Expr| {
            is_index_arithmetic(bound, sdfg)
                && bound.names().into_iter().all(|name| !self.effects.changed.contains_key(name))
        };
        if !counted.is_unit_upwards()
            || !is_fixed(&counted.start)
            || !is_fixed(&counted.limit)
            || self.is_needed_later(&counted.variable)
        {
            return None;
        }
        let formulas = formulas(body, sdfg)?;
        let (output, running) = match formulas.as_slice() {
            [output] => (output, None),
            [running, output] if output.value == running.target() && self.is_scalar(&running.data) => {
                (output, Some(running))
            }
            _ => return None,
        };
        let at = |value: Expr| -> Vec<Expr> {
            let mut indices = output.indices.clone();
            indices
                .iter_mut()
                .for_each(|index| index.substitute(&|name| (*name == counted.variable).then(|| value.clone())));
            indices.iter().map(Expr::simplified).collect()
        };
        let factors: Vec<_> =
            output.indices.iter().map(|index| Some(linear_in(index, &counted.variable)?.0)).collect::<Option<_>>()?;
        if output.wcr.is_some() || factors.iter().filter(|factor| **factor != 0).ne([&1]) {
            return None;
        }
        let own = Expr::Name(counted.variable.clone());
        let update = match running {
            Some(running) if sdfg.containers[&running.data].dtype == sdfg.containers[&output.data].dtype => {
                as_update(running, sdfg)?
            }
            None => Update::of(
                &with_simple_indices(&output.value),
                &element(&output.data, at(own.clone() - Expr::Int(1))),
                sdfg,
            )?,
            Some(_) => return None,
        };
        let reads_another_trip = holds_any(&update.term, |part| {
            as_element(part, sdfg).is_some_and(|(data, indices)| {
                *data == output.data && indices.iter().map(Expr::simplified).ne(at(own.clone()))
            })
        });
        if reads_another_trip || !self.may_reorder(&output.data, update.reduction) {
            return None;
        }

        let terms = Formula { value: update.term, ..output.clone() };
        let mut steps = vec![counted.clone().into_step(label.clone(), vec![terms.into_step(sdfg)])];
        let first = at(if running.is_some() { counted.start.clone() } else { counted.start.clone() - Expr::Int(1) });
        let last = at(counted.limit.clone());
        let region = Subset(
            first.iter().zip(&last).map(|(first, last)| Range::inclusive(first.clone(), last.clone())).collect(),
        );
        let mut scanning =
            vec![scan_in_place(label, LibraryOp::Scan(update.reduction), Memlet::new(output.data.clone(), region))];
        if let Some(running) = running {
            let seeded =
                Expr::binary(update.reduction.operator(), running.target(), element(&output.data, first.clone()));
            scanning.insert(0, Formula::new(&output.data, first, seeded).into_step(sdfg));
            let total = Formula::new(&running.data, running.indices.clone(), element(&output.data, last));
            scanning.extend(self.is_needed_later(&running.data).then(|| total.into_step(sdfg)));
        }
        steps.push(Step::only_if(&format!("{label}_runs"), counted.runs(), scanning));
        Some(steps)
    }
}

fn formulas(body: &Region, sdfg: &Sdfg) -> Option<Vec<Formula>> {
    let mut formulas = vec![];
    for (id, jump) in chain(body)? {
        formulas.extend(Formula::of_state(body.blocks[id].state()?, sdfg)?);
        if jump.is_some_and(|jump| !jump.assignments.is_empty()) {
            return None;
        }
    }
    Some(formulas)
}

fn as_update(formula: &Formula, sdfg: &Sdfg) -> Option<Update> {
    let Some(offlow_core::expr::Combiner::Known(reduction)) = formula.wcr else {
        return Update::of_formula(formula, sdfg);
    };
    (!mentions(&formula.value, &formula.data)).then(|| Update { reduction, term: formula.value.clone() })
}

fn with_simple_indices(value: &Expr) -> Expr {
    let mut value = value.clone();
    value.rewrite(&mut |part| {
        if let Expr::Index(_, indices) = part {
            indices.iter_mut().for_each(|index| *index = index.simplified());
        }
    });
    value
}

fn scan_in_place(label: &Name, op: LibraryOp, memlet: Memlet) -> Step {
    let label = Name::from(format!("{label}_scan"));
    let library = Library { label: label.clone(), op, schedule: Schedule::Default, host_map: false };
    let mut node = Node::new(NodeKind::Library(Box::new(library)));
    node.inputs.insert("_in".into(), None);
    node.outputs.insert("_out".into(), None);
    let mut state = State::default();
    let [source, scan, target] =
        [Node::access(memlet.data.clone()), node, Node::access(memlet.data.clone())].map(|node| state.add_node(node));
    state.add_edge(source, scan, Edge::new(None, Some("_in"), memlet.clone()));
    state.add_edge(scan, target, Edge::new(Some("_out"), None, memlet));
    Step::state(label, state)
}
