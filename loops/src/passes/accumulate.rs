//! Gathers the updates of one element in a variable, so that memory is updated once and a planner sees a reduction.
//!
//! ```text
//! map i, k                            map i
//!     atomic y[i] += A[i, k]    =>        y_part = 0
//!                                         map k: y_part += A[i, k]
//!                                         atomic y[i] += y_part
//! ```

use crate::Pass;
use crate::edit::{Site, each_list};
use crate::ir::{Axis, Expr, Program, Side, Stmt};
use crate::reduction::{accumulate, accumulated, kept_and_reduced};

/// A sum of this many terms is one thread's work.
const SHORT: i64 = 16;

/// Fewer threads than this on a multiprocessor leave it mostly waiting.
pub(super) const ENOUGH_THREADS: f64 = 128.0;

pub const PASS: Pass = Pass { name: "accumulate", run: |program, _| accumulate_in_variables(program) };

/// A map on the device that stands outside every other is left alone unless its sums are short or a contraction: how
/// best to split it depends on the kernel.
fn accumulate_in_variables(program: &mut Program) {
    each_list(program, &mut |program, site, list| {
        for stmt in std::mem::take(list) {
            let Stmt::Map(mut map) = stmt else {
                list.push(stmt);
                continue;
            };
            let is_free = site.in_map || map.side == Side::Host;
            if let Some((kept, reduced)) = kept_and_reduced(program, &map).filter(|(kept, _)| !kept.is_empty()) {
                let is_product = map.body.len() == 1
                    && is_contraction(&map.axes, &map.body)
                    && (reduced.len() == 1 || fills_library(site, &kept, &map.body));
                let is_short = Expr::product(reduced.iter().map(Axis::extent)).as_int().is_some_and(|n| n <= SHORT);
                let is_ours_to_lay_out = map.side == Side::Device && map.block_size.is_none() && !site.is_laid_out;
                let fills_card =
                    site.in_map && site.iterations() * site.scope.count(&kept) >= program.machine.times(ENOUGH_THREADS);
                if (is_free && map.axes.starts_with(&kept))
                    || (is_product && !site.in_map)
                    || (is_ours_to_lay_out && (is_short || fills_card))
                {
                    let elements = accumulated(program, &map.axes, &map.body, &kept);
                    let body = std::mem::take(&mut map.body);
                    map.body = accumulate(program, Stmt::Map(map.with(reduced, body)), elements);
                    map.axes = kept;
                }
            }
            let elements = if is_free { accumulated(program, &map.axes, &map.body, &[]) } else { vec![] };
            list.extend(accumulate(program, Stmt::Map(map), elements));
        }
    });
}

/// Whether a sum over these axes is of values that neighbouring results share.
pub(super) fn is_contraction(axes: &[Axis], body: &[Stmt]) -> bool {
    let mut shared = 0;
    let is_result = |stmt: &Stmt, part: &Expr| matches!(stmt, Stmt::Assign(to, _) if to.value() == *part);
    for (stmt, expr) in body.iter().flat_map(|stmt| stmt.exprs().into_iter().map(move |expr| (stmt, expr))) {
        expr.walk(&mut |part| {
            let lacks_an_axis = || !axes.iter().all(|axis| part.uses(axis.var)) && !is_result(stmt, part);
            shared += usize::from(matches!(part, Expr::Load(element) if element.indices.len() > 1) && lacks_an_axis());
        });
    }
    axes.len() >= 3 && shared >= 2
}

/// Whether each value that a sum reads serves enough results for a matrix library to gain by it.
fn fills_library(site: &Site, kept: &[Axis], body: &[Stmt]) -> bool {
    let is_seldom_shared = |part: &Expr| {
        let sharing: Vec<_> = kept.iter().filter(|axis| !part.uses(axis.var)).cloned().collect();
        matches!(part, Expr::Load(_)) && site.scope.count(&sharing) < SHORT as f64
    };
    !body.iter().flat_map(Stmt::exprs).any(|expr| expr.any(&is_seldom_shared))
}
