//! The statements that the runtime carries out.

use offlow_core::{Diagnostic, Fault, Result, Scalar};
use offlow_loops::cpp::{Printer, harmless};
use offlow_loops::ir::{Call, CallKind, Expr, Launch, Side, Slab};

pub fn side_name(side: Side) -> &'static str {
    match side {
        Side::Host => "OFFLOW_HOST",
        Side::Device => "OFFLOW_DEVICE",
    }
}

fn checked(printer: &mut Printer<'_>, function: &str, arguments: &[String]) {
    printer.line(format!("if (offlow::{function}(offlow_rt, {})) return 1;", arguments.join(", ")));
}

/// Extents and strides in braces, with as many leading axes of extent 1 as make `rank`.
fn geometry(printer: &Printer<'_>, slab: &Slab, rank: usize) -> [String; 2] {
    let buffer = &printer.program[slab.origin.buffer];
    let padding = std::iter::repeat_n((Expr::index(1), Expr::index(0)), rank.saturating_sub(slab.axes.len()));
    let axes = slab.axes.iter().map(|axis| {
        let stride = buffer.strides.get(axis.dimension).cloned().unwrap_or(0.into());
        (axis.extent.clone(), Expr::product([stride, axis.step.clone()]))
    });
    let (extents, strides): (Vec<_>, Vec<_>) = padding.chain(axes).unzip();
    [extents, strides].map(|values| format!("{{{}}}", printer.list(&values)))
}

pub fn transfer(printer: &mut Printer<'_>, from: &Slab, to: &Slab) {
    let ([extents, from_strides], [_, to_strides]) = (geometry(printer, from, 1), geometry(printer, to, 1));
    let side = side_name(printer.program[to.origin.buffer].side).into();
    let size = format!("sizeof({})", printer.type_name(to.origin.buffer.ty));
    let (from, to) = (printer.address(&from.origin), printer.address(&to.origin));
    checked(printer, "transfer", &[side, size, extents, from, from_strides, to, to_strides]);
}

pub fn launch(printer: &mut Printer<'_>, launch: &Launch) {
    let (grid, [x, y, z]) = (printer.list(&launch.grid), launch.block);
    let shape = format!("{{{{{grid}}}, {{{x}, {y}, {z}}}, {}, {}}}", launch.shared_bytes, launch.cooperative);
    let values = launch.arguments.iter().map(|argument| printer.expr(argument));
    let arguments: Vec<_> = [launch.kernel.to_string(), shape].into_iter().chain(values).collect();
    printer.line(harmless(&format!("// {}", launch.name)));
    checked(printer, "launch", &arguments);
}

pub fn library(printer: &mut Printer<'_>, call: &Call) -> Result<()> {
    let ty = match call.output.origin.buffer.ty.scalar() {
        Some(Scalar::F32) => "OFFLOW_FLOAT32",
        Some(Scalar::F64) => "OFFLOW_FLOAT64",
        Some(Scalar::C64) => "OFFLOW_COMPLEX64",
        Some(Scalar::C128) => "OFFLOW_COMPLEX128",
        _ => return Err(Diagnostic::new(Fault::Internal, "a library is called for a type that it does not have")),
    };
    let matrices = |slab: &Slab| {
        let [extents, strides] = geometry(printer, slab, 3);
        format!("{{{}, {extents}, {strides}}}", printer.address(&slab.origin))
    };
    let (inputs, output) = (call.inputs.iter().map(matrices).collect::<Vec<_>>().join(", "), matrices(&call.output));
    let (function, operands) = match &call.kind {
        CallKind::Gemm { alpha, beta } => ("gemm", vec![printer.expr(alpha), inputs, printer.expr(beta), output]),
        CallKind::Cholesky { lower } => ("cholesky", vec![output, lower.to_string()]),
        CallKind::Solve => ("solve", vec![inputs, output]),
        CallKind::Fft { inverse } => ("fft", vec![inputs, output, inverse.to_string()]),
    };
    printer.comment(&call.origin);
    checked(printer, function, &[vec![side_name(call.side).into(), ty.into()], operands].concat());
    Ok(())
}
