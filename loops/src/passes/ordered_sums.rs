//! Makes floating-point reductions run in the order of their axes: an axis along which updates meet becomes a loop.

use crate::analysis::{Footprint, Memory, Mode};
use crate::edit::{each_list, nest_of_loops, reduced_vars};
use crate::ir::{Axis, Program, Stmt};

pub fn order_sums(program: &mut Program) {
    each_list(program, &mut |program, _, list| {
        for stmt in list {
            let Stmt::Map(map) = stmt else { continue };
            let footprint = Footprint::of(program, map);
            let is_summed = |memory: &Memory| {
                let is_exact = matches!(memory, Memory::Buffer(buffer) if !buffer.ty.is_inexact());
                let mut accesses = footprint.accesses.get(memory).into_iter().flatten();
                !is_exact && accesses.any(|access| matches!(access.mode, Mode::Update(_)))
            };
            let summed: Vec<_> = footprint.shared_writes().filter(is_summed).collect();
            let sums_variable = reduced_vars(&map.body).iter().any(|(var, _)| var.ty.is_inexact());
            let is_free = |axis: &Axis| {
                !sums_variable && summed.iter().all(|memory| !footprint.partitions(*memory, axis.var).is_empty())
            };
            let (free, ordered): (Vec<_>, Vec<_>) = map.axes.iter().cloned().partition(is_free);
            map.axes = free;
            map.body = nest_of_loops(ordered, std::mem::take(&mut map.body), &Default::default());
        }
    });
}
