//! Optional arrays that a call leaves out.

use super::{NodeKind, Sdfg};
use crate::expr::BinaryOp;
use crate::{Expr, Name};

impl Sdfg {
    /// Settles each `name is None`, here and wherever the array is handed on. Otherwise such a test is false.
    pub fn leave_out(&mut self, name: &Name) {
        self.body.edit_exprs(&mut |expr| settle(expr, name));
        for state in self.body.states_mut() {
            let links = state.links();
            let carrying = links.iter().filter(|link| link.edge.memlet.as_ref().is_some_and(|it| it.data == *name));
            let ends =
                carrying.flat_map(|link| [(link.src, &link.edge.src_connector), (link.dst, &link.edge.dst_connector)]);
            for (id, connector) in ends.filter_map(|(id, name)| Some((id, name.clone()?))).collect::<Vec<_>>() {
                match &mut state[id].kind {
                    NodeKind::Nested(nested) => nested.sdfg.leave_out(&connector),
                    NodeKind::Tasklet(_) => state[id].exprs_mut().into_iter().for_each(|it| settle(it, &connector)),
                    _ => {}
                }
            }
        }
    }
}

fn settle(expr: &mut Expr, name: &Name) {
    expr.rewrite(&mut |part| {
        if let Expr::Binary(op @ (BinaryOp::Eq | BinaryOp::Ne), a, b) = part
            && let (Expr::None, other) | (other, Expr::None) = (&**a, &**b)
            && other.as_name() == Some(name)
        {
            *part = Expr::Bool(*op == BinaryOp::Eq);
        }
    });
}
