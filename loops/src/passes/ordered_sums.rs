//! Makes floating-point reductions run in the order of their axes: an axis along which updates meet becomes a loop.
//!
//! ```text
//! map i, k                            map i
//!     atomic y[i] *= A[i, k]    =>        for k: atomic y[i] *= A[i, k]
//! ```
//!
//! Sums do so only with `strict_fp`. Products always do, because a part of one can overflow where the running product
//! does not.

use crate::Pass;
use crate::analysis::{Footprint, Memory, Mode};
use crate::edit::{each_list, nest_of_loops, reduced_vars};
use crate::ir::{Axis, Program, Reduction, Stmt};

pub const PASS: Pass = Pass { name: "order-sums", run: |program, context| order_sums(program, context.strict_fp) };

fn order_sums(program: &mut Program, strict_fp: bool) {
    let must_keep_order =
        |mode: Mode| mode == Mode::Update(Some(Reduction::Product)) || (strict_fp && matches!(mode, Mode::Update(_)));
    each_list(program, &mut |program, _, list| {
        for stmt in list {
            let Stmt::Map(map) = stmt else { continue };
            let footprint = Footprint::of(program, map);
            let is_summed = |memory: &Memory| {
                let is_exact = matches!(memory, Memory::Buffer(buffer) if !buffer.ty.is_inexact());
                let mut accesses = footprint.accesses.get(memory).into_iter().flatten();
                !is_exact && accesses.any(|access| must_keep_order(access.mode))
            };
            let summed: Vec<_> = footprint.shared_writes().filter(is_summed).collect();
            let sums_variable =
                reduced_vars(&map.body).iter().any(|(var, _)| var.ty.is_inexact() && is_summed(&Memory::Var(*var)));
            let is_free = |axis: &Axis| {
                !sums_variable && summed.iter().all(|memory| !footprint.partitions(*memory, axis.var).is_empty())
            };
            let (free, ordered): (Vec<_>, Vec<_>) = map.axes.iter().cloned().partition(is_free);
            map.axes = free;
            map.body = nest_of_loops(ordered, std::mem::take(&mut map.body), &Default::default());
        }
    });
}
