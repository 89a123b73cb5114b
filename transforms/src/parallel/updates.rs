//! Statements of the form `s = s + x`, which may run in any order once they are conflict-resolving writes.

use crate::simplify::formula::{Formula, element};
use crate::simplify::steps::mentions;
use offlow_core::expr::{BinaryOp, Code, Combiner, Function, Reduction, Statement, UnaryOp};
use offlow_core::graph::{Edge, NodeId, NodeKind, State};
use offlow_core::{Expr, Name, Scalar, Sdfg};

/// A value, seen as `target op term`.
pub struct Update {
    pub reduction: Reduction,
    /// Of the target's type.
    pub term: Expr,
}

impl Update {
    /// `target` is a symbol or an element.
    pub fn of(value: &Expr, target: &Expr, sdfg: &Sdfg) -> Option<Self> {
        let dtype = sdfg.type_of(target, &sdfg.symbols)?;
        Splitter { target, dtype, sdfg }.split(value)
    }

    pub fn of_symbol(name: &Name, value: &Expr, sdfg: &Sdfg) -> Option<Self> {
        Self::of(value, &Expr::Name(name.clone()), sdfg).filter(|update| !mentions(&update.term, name))
    }

    pub fn of_formula(formula: &Formula, sdfg: &Sdfg) -> Option<Self> {
        if formula.wcr.is_some() || !mentions(&formula.value, &formula.data) {
            return None;
        }
        Self::of(&formula.value, &formula.target(), sdfg).filter(|update| !mentions(&update.term, &formula.data))
    }
}

struct Splitter<'a> {
    target: &'a Expr,
    dtype: Scalar,
    sdfg: &'a Sdfg,
}

impl Splitter<'_> {
    fn bare<'e>(&self, value: &'e Expr) -> &'e Expr {
        match value {
            Expr::Cast(to, inner) if *to == self.dtype => self.bare(inner),
            other => other,
        }
    }

    fn split(&self, value: &Expr) -> Option<Update> {
        let Expr::Binary(op, a, b) = self.bare(value) else { return None };
        let subtracts = *op == BinaryOp::Sub;
        let reduction = if subtracts { Reduction::Sum } else { Reduction::of(*op)? };
        // `max(m, x)` passes over a NaN in `x`, but `max(x, m)` takes it and then forgets `m`.
        let picks_float = matches!(reduction, Reduction::Min | Reduction::Max) && !self.dtype.is_integer();
        let sides = [(a, b), (b, a)];
        sides[..if subtracts || picks_float { 1 } else { 2 }].iter().find_map(|(carried, other)| {
            let earlier = if self.bare(carried) == self.target {
                None
            } else {
                Some(self.split(carried).filter(|inner| inner.reduction == reduction)?.term)
            };
            let other = self.converted(other, reduction)?;
            let term = match earlier {
                Some(earlier) if picks_float => {
                    let skipping_nan = if reduction == Reduction::Min { Function::Fmin } else { Function::Fmax };
                    Expr::Call(skipping_nan, vec![earlier, other])
                }
                Some(earlier) => Expr::binary(*op, earlier, other),
                None if subtracts => Expr::unary(UnaryOp::Neg, other),
                None => other,
            };
            Some(Update { reduction, term })
        })
    }

    /// An operand in the target's type, if converting it first gives what converting the result does.
    fn converted(&self, operand: &Expr, reduction: Reduction) -> Option<Expr> {
        let found = self.sdfg.type_of(operand, &self.sdfg.symbols)?;
        let dtype = self.dtype;
        let commutes = match reduction {
            Reduction::And | Reduction::Or => dtype == Scalar::Bool,
            _ if dtype == Scalar::Bool => found == dtype && matches!(reduction, Reduction::BitAnd | Reduction::BitOr),
            Reduction::Min | Reduction::Max if dtype.is_integer() => {
                found == dtype || (found < dtype && dtype.is_signed_integer())
            }
            _ if dtype.is_integer() => found < Scalar::F16,
            _ => dtype != Scalar::F16 && (dtype.is_complex() || !found.is_complex()),
        };
        commutes.then(|| if found == dtype { operand.clone() } else { operand.clone().cast(dtype) })
    }
}

/// Turns each tasklet outside maps that updates one of these containers into a conflict-resolving write.
pub fn resolve_conflicts(state: &mut State, is_reduced: &dyn Fn(&Name) -> bool, sdfg: &Sdfg) {
    for id in state.node_ids() {
        let writes_it =
            state.contains(id) && state.successors(id).any(|next| state[next].data().is_some_and(is_reduced));
        let Some(formula) = writes_it.then(|| Formula::of_tasklet(state, id, sdfg)).flatten() else { continue };
        if let Some(update) = Update::of_formula(&formula, sdfg) {
            rewrite(state, id, &formula.data, update);
        }
    }
}

fn rewrite(state: &mut State, id: NodeId, data: &Name, Update { reduction, mut term }: Update) {
    let inputs: Vec<_> = state.incoming(id).iter().map(|link| (link.id, link.src, link.edge.clone())).collect();
    for (edge, source, Edge { dst_connector, memlet, .. }) in inputs {
        let Some((connector, memlet)) = dst_connector.zip(memlet) else { continue };
        if memlet.data != *data {
            let read = element(&memlet.data, memlet.subset.starts());
            term.rewrite(&mut |part| {
                if *part == read {
                    *part = Expr::Name(connector.clone());
                }
            });
            continue;
        }
        state[id].inputs.shift_remove(&connector);
        // Whatever came before the read still comes before the tasklet.
        *state.edge_mut(edge) = Edge::default();
        if state.predecessors(source).next().is_none() {
            state.remove_edge(edge);
            if state.successors(source).next().is_none() {
                state.remove_node(source);
            }
        }
    }
    for edge in state.outgoing(id).iter().map(|link| link.id).collect::<Vec<_>>() {
        state.edge_mut(edge).memlet.iter_mut().for_each(|memlet| memlet.wcr = Some(Combiner::Known(reduction)));
    }
    if let NodeKind::Tasklet(tasklet) = &mut state[id].kind
        && let Code::Python(code) = &mut tasklet.code
        && let [Statement::Assign { value, .. }] = code.as_mut_slice()
    {
        *value = term;
    }
}
