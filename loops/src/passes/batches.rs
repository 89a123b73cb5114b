//! Runs all the trips of a loop around small matrix products at once.
//!
//! ```text
//! for b in 0..B                 =>    C[0..B] = Gemm of A[0..B], W
//!     C[b] = Gemm of A[b], W
//! ```
//!
//! Needs a body of products and device maps, whose trips write different elements. Each product becomes a batch, each
//! map gains the loop's axis, and so does each temporary.

use super::distribute::{repeated_over, widen};
use crate::analysis::{Footprint, Memory, offset_from};
use crate::edit::{Site, each_list};
use crate::ir::{Axis, BufferKind, Call, CallKind, Expr, For, Map, Program, Side, Slab, SlabAxis, Stmt};
use crate::{Context, Pass, Rewrite};
use std::slice::from_ref;

/// A product of more multiplications than this fills the card by itself.
const LARGE_PRODUCT: f64 = 1e9;
/// A small share of any card's memory.
const MOST_TEMPORARY_BYTES: f64 = 2e9;

pub const PASS: Pass = Pass { name: "batch-products", run: batch_products };

fn batch_products(program: &mut Program, context: &mut Context) {
    each_list(program, &mut |program, site, list| {
        for stmt in std::mem::take(list) {
            match stmt {
                Stmt::For(repeated)
                    if !site.in_map && pays(program, site, &repeated) && is_possible(program, &repeated) =>
                {
                    context.remark(&repeated.origin, Rewrite::Batched);
                    list.push(batched(program, repeated));
                }
                _ => list.push(stmt),
            }
        }
    });
}

fn calls(body: &[Stmt]) -> impl Iterator<Item = &Call> {
    body.iter().filter_map(|stmt| if let Stmt::Call(call) = stmt { Some(call) } else { None })
}

fn slabs(call: &Call) -> impl Iterator<Item = &Slab> {
    call.inputs.iter().chain([&call.output])
}

/// Temporaries of unknown size might not fit once there is one for each trip.
fn pays(program: &Program, Site { scope, .. }: &Site, For { axis, body, .. }: &For) -> bool {
    let is_small = |call: &Call| {
        let extents = call.output.axes.iter().chain(call.inputs.first().and_then(|left| left.axes.last()));
        extents.map(|axis| scope.typical(&axis.extent).unwrap_or(1.0)).product::<f64>() < LARGE_PRODUCT
    };
    let bytes = body.iter().filter_map(Stmt::declared).map(|buffer| {
        Some(scope.typical(&program[buffer].len)? * scope.typical(&axis.extent())? * buffer.ty.bytes() as f64)
    });
    calls(body).any(is_small) && bytes.sum::<Option<f64>>().is_some_and(|bytes| bytes < MOST_TEMPORARY_BYTES)
}

fn is_possible(program: &mut Program, For { axis, body, .. }: &For) -> bool {
    let spelt_out: Vec<_> = body.iter().map(|stmt| as_map(program, axis, stmt)).collect();
    let footprint = Footprint::of_body(program, from_ref(axis), &spelt_out);
    let is_fixed = |expr: &Expr| footprint.is_fixed_by(from_ref(expr), &[]) && !expr.has_load();
    let steps_evenly = |slab: &Slab| {
        let moves = |index: &Expr| offset_from(index, axis.var).is_some_and(|(step, rest)| step > 0 && is_fixed(&rest));
        let is_private = footprint.private.contains(&slab.origin.buffer);
        let moving: Vec<_> = slab.origin.indices.iter().filter(|index| !is_fixed(index)).collect();
        slab.axes[0].extent.is_number(1)
            && slab.axes.iter().all(|own| is_fixed(&own.extent) && is_fixed(&own.step))
            && moving.len() <= usize::from(!is_private)
            && moving.into_iter().all(moves)
    };
    let can_widen = |stmt: &Stmt| match stmt {
        Stmt::Map(map) => {
            map.side == Side::Device && map.block_size.is_none() && stmt.exprs().into_iter().all(is_fixed)
        }
        Stmt::Call(call @ Call { kind: CallKind::Gemm { alpha, beta }, side: Side::Device, .. }) => {
            is_fixed(alpha) && is_fixed(beta) && slabs(call).all(steps_evenly)
        }
        Stmt::Declare(buffer) => {
            let (layout, accesses) = (&program[*buffer], &footprint.accesses[&Memory::Buffer(*buffer)]);
            layout.kind == BufferKind::Temporary
                && layout.side == Side::Device
                && layout.shape.iter().chain(&layout.strides).chain([&layout.len]).all(is_fixed)
                && accesses.iter().skip(1).all(|access| access.element.is_some())
        }
        _ => false,
    };
    is_fixed(&axis.start)
        && is_fixed(&axis.end)
        && body.iter().all(can_widen)
        && footprint.shared_writes().all(|memory| footprint.is_partitioned(memory, from_ref(axis)))
}

/// For a call, a map that touches the same elements.
fn as_map(program: &mut Program, like: &Axis, stmt: &Stmt) -> Stmt {
    let Stmt::Call(call) = stmt else { return stmt.clone() };
    let axes: Vec<_> =
        call.output.axes.iter().map(|_| Axis { var: program.add_var_like(like.var), ..like.clone() }).collect();
    let element = |slab: &Slab| {
        let position =
            |(own, axis): (&SlabAxis, &Axis)| if own.extent.is_number(1) { 0.into() } else { axis.var.into() };
        slab.element(&slab.axes.iter().zip(&axes).map(position).collect::<Vec<_>>())
    };
    let body = call.inputs.iter().map(|input| Stmt::store(element(&call.output), Expr::Load(element(input))));
    let body = body.chain([Stmt::store(element(&call.output), 0)]).collect();
    Stmt::Map(Map::new(axes, body, call.side, call.origin.clone()))
}

fn batched(program: &mut Program, For { axis, mut body, .. }: For) -> Stmt {
    let declared: Vec<_> = body.iter().filter_map(Stmt::declared).collect();
    declared.iter().for_each(|buffer| widen(program, *buffer, from_ref(&axis), &mut body));
    for stmt in &mut body {
        match stmt {
            Stmt::Map(map) => {
                let whole = map.with(vec![axis.clone()], vec![]);
                *stmt = repeated_over(program, &whole, from_ref(stmt));
            }
            Stmt::Call(call) => {
                for slab in call.inputs.iter_mut().chain([&mut call.output]) {
                    let added = usize::from(declared.contains(&slab.origin.buffer));
                    slab.axes.iter_mut().for_each(|own| own.dimension += added);
                    slab.axes[0] = batch_axis(slab, &axis);
                    for index in &mut slab.origin.indices {
                        index.substitute(&|var| (var == axis.var).then(|| axis.start.clone()));
                        index.simplify();
                    }
                }
            }
            _ => {}
        }
    }
    Stmt::when(axis.start.less(axis.end), body)
}

fn batch_axis(slab: &Slab, axis: &Axis) -> SlabAxis {
    let mut indices = slab.origin.indices.iter().enumerate();
    let moving = indices.find_map(|(dimension, index)| Some((dimension, offset_from(index, axis.var)?.0)));
    let (dimension, step) = moving.unwrap_or_default();
    SlabAxis { dimension, step: step.into(), extent: axis.extent() }
}
