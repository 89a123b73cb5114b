//! The routines of BLAS, as library nodes. Each function takes the call's arguments in their order.

use super::{Call, Nest};
use offlow_core::Expr;
use offlow_core::graph::{Library, LibraryOp, Memlet, NodeKind, Product, Schedule};

pub fn node(label: &str, op: LibraryOp) -> NodeKind {
    NodeKind::Library(Box::new(Library { label: label.into(), op, schedule: Schedule::Default, host_map: false }))
}

fn vector(call: &mut Call, nest: &mut Nest<'_>, length: &Expr) -> Option<Memlet> {
    let pointer = call.pointer()?;
    skip_type(call)?;
    // A negative increment starts from the other end.
    let increment = call.size().filter(|increment| increment.as_int().is_none_or(|step| step > 0))?;
    nest.operand(pointer, std::slice::from_ref(length), &[increment])
}

/// The routines whose names end in `Ex` follow each pointer with its type, which is the container's.
fn skip_type(call: &mut Call) -> Option<()> {
    if call.routine.ends_with("ex") { call.word().map(drop) } else { Some(()) }
}

pub fn matrix(call: &mut Call, nest: &mut Nest<'_>, shape: [&Expr; 2], is_transposed: bool) -> Option<Memlet> {
    let (pointer, leading) = (call.pointer()?, call.size()?);
    nest.operand(pointer, &shape.map(Expr::clone), &call.strides(leading, is_transposed))
}

fn accumulate(nest: &mut Nest<'_>, connector: &'static str, result: Memlet, beta: &Expr) -> Option<()> {
    if *beta != Expr::Int(0) {
        return nest.change([connector; 2], result);
    }
    nest.write(connector, result);
    Some(())
}

pub fn gemm(call: &mut Call, nest: &mut Nest<'_>) -> Option<NodeKind> {
    let is_strided = call.routine.contains("stridedbatched");
    let (transpose_a, transpose_b) = (call.is_transposed()?, call.is_transposed()?);
    let (m, n, k, alpha) = (call.size()?, call.size()?, call.size()?, call.factor()?);
    let stack = |call: &mut Call, shape: [&Expr; 2], is_transposed| {
        let (pointer, step) = call.stepping_pointer()?;
        skip_type(call)?;
        let leading = call.size()?;
        let step = if is_strided { call.size()? } else { step };
        Some((pointer, shape.map(Expr::clone).to_vec(), call.strides(leading, is_transposed).to_vec(), step))
    };
    let (a, b) = (stack(call, [&m, &k], transpose_a)?, stack(call, [&k, &n], transpose_b)?);
    let (beta, c) = (call.factor()?, stack(call, [&m, &n], false)?);
    let batch = if is_strided { Some(call.size()?) } else { call.batch.clone() };
    if batch.is_some() && c.3 == Expr::Int(0) {
        return None;
    }
    let [a, b, c] = [a, b, c].map(|(pointer, mut shape, mut strides, step)| {
        if let Some(batch) = batch.clone().filter(|_| step != Expr::Int(0)) {
            shape.insert(0, batch);
            strides.insert(0, step);
        }
        nest.operand(pointer, &shape, &strides)
    });
    nest.read("_a", a?);
    nest.read("_b", b?);
    accumulate(nest, "_c", c?, &beta)?;
    let product = Product { alpha, beta, ..Product::default() };
    Some(node(&call.routine, if batch.is_some() { LibraryOp::MatMul(product) } else { LibraryOp::Gemm(product) }))
}

pub fn gemv(call: &mut Call, nest: &mut Nest<'_>) -> Option<NodeKind> {
    let (is_transposed, m, n, alpha) = (call.is_transposed()?, call.size()?, call.size()?, call.factor()?);
    let (rows, columns) = if is_transposed { (n, m) } else { (m, n) };
    let (a, x) = (matrix(call, nest, [&rows, &columns], is_transposed)?, vector(call, nest, &columns)?);
    let (beta, y) = (call.factor()?, vector(call, nest, &rows)?);
    nest.read("_A", a);
    nest.read("_x", x);
    accumulate(nest, "_y", y, &beta)?;
    Some(node(&call.routine, LibraryOp::Gemv(Product { alpha, beta, ..Product::default() })))
}

pub fn dot(call: &mut Call, nest: &mut Nest<'_>) -> Option<NodeKind> {
    let length = call.size()?;
    let (x, y) = (vector(call, nest, &length)?, vector(call, nest, &length)?);
    let result = nest.number(call.result.clone().or_else(|| call.pointer())?, call.result.is_some())?;
    nest.read("_x", x);
    nest.read("_y", y);
    nest.write("_result", result);
    Some(node(&call.routine, LibraryOp::Dot { conjugate: false }))
}

/// `omatcopy`, and `geam` without its second term.
pub fn scaled_copy(call: &mut Call, nest: &mut Nest<'_>) -> Option<NodeKind> {
    let (is_geam, is_transposed) = (call.routine == "geam", call.is_transposed()?);
    if is_geam {
        call.word()?;
    }
    let (m, n, alpha) = (call.size()?, call.size()?, call.factor()?);
    // `geam` gives the shape of its result, and `omatcopy` that of its input.
    let shape = if is_transposed && !is_geam { [&n, &m] } else { [&m, &n] };
    let source = matrix(call, nest, shape, is_transposed)?;
    if is_geam {
        call.factor().filter(|beta| *beta == Expr::Int(0)).and(call.word()).and(call.word())?;
    }
    let result = matrix(call, nest, shape, false)?;
    nest.read("_inp_tensor", source);
    nest.write("_out_tensor", result);
    Some(node(&call.routine, LibraryOp::TensorTranspose { axes: vec![0, 1], alpha, beta: Expr::Int(0) }))
}
