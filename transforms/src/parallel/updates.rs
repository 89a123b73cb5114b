//! Statements of the form `s = s + x`, which may run in any order once they are conflict-resolving writes.

use crate::simplify::formula::{Formula, element};
use crate::simplify::steps::mentions;
use offlow_core::expr::update::{Folded, Target, folded};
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

impl Target<Expr> for Splitter<'_> {
    fn is(&self, value: &Expr) -> bool {
        self.bare(value) == self.target
    }

    fn can_be_nan(&self) -> bool {
        !self.dtype.is_integer()
    }

    fn operation<'e>(&self, value: &'e Expr) -> Option<(BinaryOp, &'e Expr, &'e Expr)> {
        if let Expr::Binary(op, a, b) = self.bare(value) { Some((*op, a, b)) } else { None }
    }
}

impl Splitter<'_> {
    fn bare<'e>(&self, value: &'e Expr) -> &'e Expr {
        match value {
            Expr::Cast(to, inner) if *to == self.dtype => self.bare(inner),
            other => other,
        }
    }

    fn split(&self, value: &Expr) -> Option<Update> {
        let Folded { reduction, terms } = folded(value, self)?;
        let mut sum = None;
        for (op, term) in terms {
            let term = self.converted(term, reduction)?;
            sum = Some(match (sum, op) {
                (None, BinaryOp::Sub) => Expr::unary(UnaryOp::Neg, term),
                (None, _) => term,
                // As the fold does, these pass over a NaN.
                (Some(sum), BinaryOp::Min) if self.can_be_nan() => Expr::Call(Function::Fmin, vec![sum, term]),
                (Some(sum), BinaryOp::Max) if self.can_be_nan() => Expr::Call(Function::Fmax, vec![sum, term]),
                (Some(sum), op) => Expr::binary(op, sum, term),
            });
        }
        Some(Update { reduction, term: sum? })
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
            _ => !dtype.is_narrow_float() && (dtype.is_complex() || !found.is_complex()),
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
