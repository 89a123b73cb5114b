//! Counts the axis of a triangular map from where its subscripts do, as a slice such as `x[i:]` hides that.
//!
//! ```text
//! map i                                    map i
//!     map j in 0..N - i              =>        map j in i..N
//!         g[i, i + j] = x[i + j]                   g[i, j] = x[j]
//! ```
//!
//! Each subscript then has one axis, which is what the search for products needs.

use crate::Pass;
use crate::analysis::{Scope, accesses, offset_from};
use crate::edit::{each_list, substitute};
use crate::ir::{Axis, Expr, Program, Stmt};
use std::collections::HashMap;

pub const PASS: Pass = Pass { name: "rebase", run: |program, _| rebase_axes(program) };

fn rebase_axes(program: &mut Program) {
    each_list(program, &mut |program, site, list| {
        for stmt in list {
            let Stmt::Map(map) = stmt else { continue };
            for axis in &mut map.axes {
                let Some(base) = base(program, axis, &site.scope, &map.body) else { continue };
                substitute(program, &mut map.body, &HashMap::from([(axis.var, Expr::from(axis.var) - base.clone())]));
                [&mut axis.start, &mut axis.end]
                    .into_iter()
                    .for_each(|bound| *bound = (bound.clone() + base.clone()).simplified());
            }
        }
    });
}

/// The multiple of an outer axis that every subscript adds to this one, if its extent moves with that.
fn base(program: &Program, axis: &Axis, around: &Scope, body: &[Stmt]) -> Option<Expr> {
    let outer = around.axes().rev().find(|outer| axis.extent().uses(outer.var))?.var;
    let elements = accesses(program, body).into_iter().filter_map(|access| access.named);
    let scale = |index: &Expr| {
        let (own, rest) = offset_from(index, axis.var)?;
        Some(offset_from(&rest, outer)?.0).filter(|_| own == 1)
    };
    let mut scales = elements.flat_map(|element| &element.indices).filter(|index| index.uses(axis.var)).map(scale);
    let first = scales.next()??;
    scales.all(|other| other == Some(first)).then(|| Expr::from(outer) * first)
}
