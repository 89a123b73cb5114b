//! A program as text for people: C++, but with subscripts by dimension, and with maps and buffers as they are.

use super::{Backend, Printer};
use crate::ir::{BufferId, CallKind, Parameter, Program, Slab, Stmt};
use offlow_core::Result;
use std::fmt;

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut printer = Printer::new(self, &[]);
        printer.dumping = true;
        let parameters = self.parameters.iter().filter_map(|parameter| match parameter {
            Parameter::Buffer(buffer) => Some(describe(&printer, *buffer)),
            Parameter::Value { var, .. } => Some(format!("{} {}", printer.type_name(var.ty), printer.var(*var))),
            Parameter::Unused => None,
        });
        let header = format!("{}({})", self.name, parameters.collect::<Vec<_>>().join(", "));
        printer.function(&header, &self.body, &mut Dump).map_err(|_| fmt::Error)?;
        f.write_str(&printer.finish())
    }
}

struct Dump;

impl Backend for Dump {
    fn statement(&mut self, printer: &mut Printer<'_>, stmt: &Stmt) -> Result<()> {
        match stmt {
            Stmt::Declare(buffer) => printer.line(format!("{};", describe(printer, *buffer))),
            Stmt::Update(update) if update.atomic => {
                printer.line("// atomic");
                printer.statement(stmt, self)?;
            }
            Stmt::Map(map) => {
                printer.comment(&map.origin);
                printer.names.get_mut().enter();
                let axes: Vec<_> = (map.axes.iter())
                    .map(|axis| {
                        format!(
                            "{} in {}..{}",
                            printer.var(axis.var),
                            printer.value(&axis.start),
                            printer.value(&axis.end)
                        )
                    })
                    .collect();
                printer.indent(&format!("{} map ({})", map.side, axes.join(", ")));
                printer.iteration(&map.body, self)?;
                printer.close();
            }
            Stmt::Scan(scan) => {
                printer.line(format!("// {} scan", scan.side));
                printer.statement(stmt, self)?;
            }
            Stmt::Transfer(from, to) => {
                printer.line(format!("transfer {} -> {};", slab(printer, from), slab(printer, to)))
            }
            Stmt::Call(call) => {
                let kind = match &call.kind {
                    CallKind::Gemm { alpha, beta } => format!("Gemm({})", printer.list([alpha, beta])),
                    other => format!("{other:?}"),
                };
                let inputs: Vec<_> = call.inputs.iter().map(|input| slab(printer, input)).collect();
                printer.comment(&call.origin);
                printer.line(format!("{} {kind} {} -> {};", call.side, inputs.join(", "), slab(printer, &call.output)));
            }
            Stmt::Launch(launch) => {
                let (grid, arguments) = (printer.list(&launch.grid), printer.list(&launch.arguments));
                printer.line(format!("launch {}<<<[{grid}], {:?}>>>({arguments});", launch.name, launch.block));
            }
            _ => printer.statement(stmt, self)?,
        }
        Ok(())
    }
}

fn describe(printer: &Printer<'_>, id: BufferId) -> String {
    let buffer = &printer.program[id];
    let shape = if buffer.shape.is_empty() { String::new() } else { format!("[{}]", printer.list(&buffer.shape)) };
    format!("{} {} {}{shape}", buffer.side, printer.type_name(id.ty), printer.buffer(id))
}

fn slab(printer: &Printer<'_>, slab: &Slab) -> String {
    let axes = slab.axes.iter().map(|axis| format!("{} along {}", printer.value(&axis.extent), axis.dimension));
    format!("{} ({})", printer.element(&slab.origin), axes.collect::<Vec<_>>().join(", "))
}
