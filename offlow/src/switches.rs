//! Finds the integers by which a caller configures a graph, such as the number of a scheme or of a species.
//!
//! Compiled in, the first kind drops the schemes that are not chosen, and the second lets a temporary live in registers.

use crate::{Arguments, Graph, Name, Signature};
use offlow_core::expr::BinaryOp;
use offlow_core::graph::{NodeKind, State};
use offlow_core::signature::ParameterKind;
use offlow_core::{Expr, Sdfg};
use std::collections::BTreeMap;

/// An integer that makes fewer choices gains little, and may well be the number of a time step.
const FEWEST_CHOICES: usize = 4;

impl Graph {
    /// What `offlow run` compiles in: the values of all symbols, and of the scalar arguments that configure the graph.
    pub fn constants_for(&self, arguments: &Arguments) -> BTreeMap<Name, i64> {
        let signature = self.sdfg().signature();
        let names = switches(self.sdfg(), &signature).into_iter().map(|at| &signature.parameters[at].name);
        let values = names.filter_map(|name| Some((name.clone(), arguments.integer(name)?)));
        values.chain(arguments.symbols().clone()).collect()
    }
}

/// Their positions in the signature.
pub(crate) fn switches(sdfg: &Sdfg, signature: &Signature) -> Vec<usize> {
    let choices = crate::with_deep_stack(|| choices(sdfg));
    let is_switch = |at: &usize| {
        let parameter = &signature.parameters[*at];
        let (ParameterKind::Scalar(dtype) | ParameterKind::Symbol(dtype)) = &parameter.kind else { return false };
        dtype.scalar().is_some_and(|dtype| dtype.is_signed_integer())
            && choices.get(&parameter.name).is_some_and(|count| *count >= FEWEST_CHOICES)
    };
    (0..signature.parameters.len()).filter(is_switch).collect()
}

/// How often each name is tested against a number, or picks an element of a temporary.
fn choices(sdfg: &Sdfg) -> BTreeMap<&Name, usize> {
    let mut found = vec![];
    for expr in sdfg.body.exprs() {
        expr.walk(&mut |part| found.extend(tested(part).map(|name| (name, 1))));
    }
    for state in sdfg.body.states() {
        found.extend(subscripts_of_temporaries(sdfg, state).filter_map(only_name).map(|name| (name, 1)));
    }
    for nested in sdfg.nested() {
        let outer = |(name, count)| Some((nested.symbol_mapping.get(name)?.as_name()?, count));
        found.extend(choices(&nested.sdfg).into_iter().filter_map(outer));
    }
    let mut counts = BTreeMap::new();
    found.into_iter().for_each(|(name, count)| *counts.entry(name).or_default() += count);
    counts
}

fn tested(expr: &Expr) -> Option<&Name> {
    let Expr::Binary(BinaryOp::Eq | BinaryOp::Ne, left, right) = expr else { return None };
    right.as_int().and(left.as_name()).or(left.as_int().and(right.as_name()))
}

fn subscripts_of_temporaries<'a>(sdfg: &'a Sdfg, state: &'a State) -> impl Iterator<Item = &'a Expr> {
    let is_tasklet = |id| matches!(state[id].kind, NodeKind::Tasklet(_));
    let innermost = state.links().into_iter().filter(move |link| is_tasklet(link.src) || is_tasklet(link.dst));
    innermost
        .flat_map(|link| &link.edge.memlet)
        .filter(|memlet| sdfg.containers.get(&memlet.data).is_some_and(|container| container.transient))
        .flat_map(|memlet| &memlet.subset.0)
        .filter(|range| range.start == range.end)
        .map(|range| &range.start)
}

fn only_name(expr: &Expr) -> Option<&Name> {
    let names = expr.names();
    names.first().copied().filter(|_| names.len() == 1)
}
