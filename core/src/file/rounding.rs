//! Assignments that may have lost a rounding when they were saved.
//!
//! DaCe 2 saves an assignment through SymPy, which takes every name for an integer, so `k = ceil(x)` and `k = floor(x)`
//! both become `k = x`. Such a graph can be read, but no code is made for it.

use crate::expr::BinaryOp;
use crate::graph::{Generation, Jump, Region};
use crate::{DataType, Diagnostic, Expr, Name, Result, Scalar, Sdfg};

/// On a graph: its assignments were put in the file as they were written. Only the Python package can know that.
const AS_WRITTEN: &str = "_meta_assignments_as_written";
/// On a jump: the symbol whose value is in doubt.
const IN_DOUBT: &str = "_meta_lost_rounding";

pub(super) fn mark_doubtful(sdfg: &mut Sdfg) {
    fn within(sdfg: &mut Sdfg) {
        each_truncation(sdfg, &mut |jump, position, _| {
            jump.extra.insert(IN_DOUBT, jump.assignments[position].0.as_str().into());
        });
        sdfg.nested_mut().for_each(|nested| within(&mut nested.sdfg));
    }
    if sdfg.extra.remove(AS_WRITTEN).is_none() && sdfg.generation == Generation::Dace2 {
        within(sdfg);
    }
}

/// Writes out the conversions that are meant, so that reading them back raises no doubt.
pub(super) fn spell_out(sdfg: &mut Sdfg) {
    each_truncation(sdfg, &mut |jump, position, to| {
        let value = &mut jump.assignments[position].1;
        if jump.extra.get(IN_DOUBT).is_none() {
            *value = value.clone().cast(to);
        }
    });
}

/// Visits each assignment of a sum or product of names, not all integers, to an integer symbol of this type.
fn each_truncation(sdfg: &mut Sdfg, visit: &mut dyn FnMut(&mut Jump, usize, Scalar)) {
    fn within(region: &mut Region, sdfg: &Sdfg, visit: &mut dyn FnMut(&mut Jump, usize, Scalar)) {
        region.blocks.nodes_mut().flat_map(|block| block.regions_mut()).for_each(|inner| within(inner, sdfg, visit));
        for jump in region.blocks.edges_mut() {
            for position in 0..jump.assignments.len() {
                let (name, value) = &jump.assignments[position];
                let Some(to) = sdfg.symbols.get(name).and_then(|dtype| dtype.scalar()) else { continue };
                if to.is_integer()
                    && is_polynomial(value)
                    && sdfg.type_of(value, &sdfg.symbols).is_some_and(|from| from.is_float())
                {
                    visit(jump, position, to);
                }
            }
        }
    }
    let mut body = std::mem::take(&mut sdfg.body);
    within(&mut body, sdfg, visit);
    sdfg.body = body;
}

fn is_polynomial(expr: &Expr) -> bool {
    match expr {
        Expr::Name(_) | Expr::Int(_) => true,
        Expr::Unary(..) | Expr::Binary(BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul | BinaryOp::Pow, ..) => {
            expr.children().into_iter().all(is_polynomial)
        }
        _ => false,
    }
}

impl Sdfg {
    /// Fails if the file may have lost how a floating-point number was rounded into a symbol.
    pub fn refuse_lost_rounding(&self) -> Result<()> {
        let regions = self.body.all_blocks().into_iter().flat_map(|block| block.regions()).chain([&self.body]);
        let mut jumps = regions.flat_map(|region| region.blocks.links());
        if let Some(symbol) = jumps.find_map(|link| link.edge.extra.get(IN_DOUBT)?.as_str().map(Name::from)) {
            let message = format!(
                "the integer symbol `{symbol}` is set from a floating-point number, and DaCe 2 drops a `floor` or `ceil` there when it saves a graph"
            );
            return Err(Diagnostic::unsupported(message).help(
                "give the program or the SDFG to `offlow.load` in Python, which keeps the rounding, and save that",
            ));
        }
        self.refuse_float_subscripts()?;
        self.nested().try_for_each(|nested| nested.sdfg.refuse_lost_rounding())
    }

    /// DaCe 2 also drops a rounding as it simplifies `a[ceil(x)]`, and then cannot compile the graph itself.
    fn refuse_float_subscripts(&self) -> Result<()> {
        let is_float = |name: &Name| self.symbols.get(name).and_then(DataType::scalar).is_some_and(Scalar::is_float);
        if !self.symbols.keys().any(is_float) {
            return Ok(());
        }
        for memlet in self.body.states().flat_map(|state| state.links()).filter_map(|link| link.edge.memlet.as_ref()) {
            let subscripts = memlet.subset.exprs().filter(|subscript| is_polynomial(subscript));
            if let Some(symbol) = subscripts.flat_map(Expr::names).find(|name| is_float(name)) {
                let message = format!("the floating-point symbol `{symbol}` is a subscript of `{}`", memlet.data);
                return Err(Diagnostic::unsupported(message).help(
                    "DaCe 2 drops a `floor` or `ceil` there as it simplifies: make the graph with `simplify=False`",
                ));
            }
        }
        Ok(())
    }
}
