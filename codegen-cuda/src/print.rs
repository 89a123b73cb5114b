//! A kernel's text, and the launch that goes with it.

use crate::kernel::KernelCode;
use crate::memory::Home;
use crate::{Kernel, builtins};
use indexmap::IndexSet;
use offlow_core::{Diagnostic, Fault, Result};
use offlow_loops::analysis::{Effects, Memory, walk};
use offlow_loops::cpp::{Backend, Local, Printer, mentions};
use offlow_loops::ir::{
    Binding, BufferId, BufferKind, Combine, Element, Expr, Launch, Program, Side, Stmt, Target, Update,
};
use std::collections::HashSet;

pub fn kernel(program: &Program, code: &KernelCode, number: usize) -> Result<(Kernel, Launch)> {
    let label: String =
        code.origin.label().chars().take(40).map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect();
    let name = format!("kernel{number}_{}", label.trim_matches('_'));
    let mut printer = Printer::new(program, &code.body);
    let effects = Effects::of(program, &code.body);
    let (mut declarations, mut parameter_types, mut arguments) = (vec![], vec![], vec![]);
    let inputs = inputs(program, code);
    let has_aliases = inputs
        .iter()
        .any(|local| matches!(local, Local::Buffer(id) if matches!(program[*id].kind, BufferKind::Alias(_))));
    for local in inputs {
        let (ty, restrict, name, argument) = match local {
            Local::Var(var) => (printer.type_name(var.ty).to_owned(), false, printer.var(var), var.into()),
            Local::Buffer(id) if program[id].side == Side::Host => {
                check_by_value(program, &effects, id)?;
                printer.hold_by_value(id);
                (printer.type_name(id.ty).to_owned(), false, printer.buffer(id), Expr::load(id, vec![]))
            }
            Local::Buffer(id) => {
                // A compiler may move the accesses through a restricted pointer across a barrier.
                let is_scratch = code.homes.values().any(|home| matches!(home, Home::Scratch(at) if at.buffer == id));
                let is_own = is_scratch || (effects.touches(Memory::Buffer(id)) && !has_aliases);
                let is_written = is_scratch || effects.writes.contains(&Memory::Buffer(id));
                let restrict = is_own && !(code.synchronises && is_written);
                let first = Element { buffer: id, indices: vec![Expr::index(0); program[id].shape.len()] };
                (format!("{}*", printer.type_name(id.ty)), restrict, printer.buffer(id), Expr::Address(first))
            }
        };
        declarations.push(format!("{ty}{} {name}", if restrict { " __restrict__" } else { "" }));
        parameter_types.push(ty);
        arguments.push(argument);
    }
    let threads: u32 = code.block.iter().product();
    let header =
        format!("extern \"C\" __global__ void __launch_bounds__({threads})\n{name}({})", declarations.join(", "));
    printer.comment(&code.origin);
    printer.function(&header, &code.body, &mut Device(code))?;
    let launch = Launch {
        kernel: number,
        name: name.as_str().into(),
        grid: [code.blocks.clone(), Expr::index(1), Expr::index(1)],
        block: code.block,
        shared_bytes: code.shared_bytes,
        cooperative: code.cooperative,
        arguments,
    };
    let (source, origin) = (printer.finish(), code.origin.clone());
    Ok((Kernel { name, parameter_types, synchronises: code.synchronises, source, origin, bytes: None }, launch))
}

/// What the kernel uses and does not define.
fn inputs(program: &Program, code: &KernelCode) -> IndexSet<Local> {
    let (mut used, mut own) = (IndexSet::new(), HashSet::new());
    walk(&code.body, &mut |stmt| {
        mentions(program, stmt, &mut |local| _ = used.insert(local));
        own.extend(stmt.axes().iter().map(|axis| Local::Var(axis.var)));
        match stmt {
            Stmt::Assign(Target::Var(var), _) => _ = own.insert(Local::Var(*var)),
            Stmt::Update(Update { combine: Combine::Custom { old, new, .. }, .. }) => {
                own.extend([*old, *new].map(Local::Var));
            }
            Stmt::Aim(alias, _) => _ = own.insert(Local::Buffer(*alias)),
            Stmt::Declare(buffer) => {
                own.insert(Local::Buffer(*buffer));
                if let Some(Home::Scratch(at)) = code.homes.get(buffer) {
                    mentions(program, &Stmt::Effect(Expr::Address(at.clone())), &mut |local| _ = used.insert(local));
                }
            }
            Stmt::Raw(raw) => own.extend(raw.bindings.iter().filter_map(|(_, binding)| match binding {
                Binding::Variable(var) => Some(Local::Var(*var)),
                _ => None,
            })),
            _ => {}
        }
    });
    let is_constant =
        |local: &Local| matches!(local, Local::Buffer(id) if matches!(program[*id].kind, BufferKind::Constant(_)));
    used.retain(|local| !own.contains(local) && !is_constant(local));
    used
}

fn check_by_value(program: &Program, effects: &Effects, buffer: BufferId) -> Result<()> {
    if program[buffer].shape.is_empty() && !effects.writes.contains(&Memory::Buffer(buffer)) {
        return Ok(());
    }
    let message = format!("a kernel uses `{}`, which is in host memory", program[buffer].name);
    Err(Diagnostic::new(Fault::Placement, message))
}

struct Device<'a>(&'a KernelCode);

impl Backend for Device<'_> {
    fn statement(&mut self, printer: &mut Printer<'_>, stmt: &Stmt) -> Result<()> {
        match stmt {
            Stmt::Update(update @ Update { to: Target::Element(element), atomic: true, .. }) => {
                let ty = printer.type_name(element.buffer.ty);
                let combine = match update.combine {
                    Combine::Known(reduction) => builtins::functor(reduction),
                    Combine::Custom { .. } => {
                        let (old, new) = (printer.fresh("before"), printer.fresh("value"));
                        format!("[&]({ty} {old}, {ty} {new}) {{ return {}; }}", printer.combined(update, &old, &new))
                    }
                };
                let (to, value) = (printer.address(element), printer.expr(&update.value));
                printer.line(format!("offlow::atomic({to}, {value}, {combine});"));
            }
            Stmt::For(repeated) if self.0.steps.contains_key(&repeated.axis.var) => {
                repeated.unroll.iter().for_each(|count| printer.line(format!("#pragma unroll {count}")));
                printer.open_strided_loop(&repeated.axis, &self.0.steps[&repeated.axis.var]);
                printer.block(&repeated.body, self)?;
                printer.close();
            }
            Stmt::Declare(buffer) if self.0.homes.contains_key(buffer) => {
                let ty = printer.type_name(buffer.ty);
                let address = match &self.0.homes[buffer] {
                    Home::Shared(byte) => format!("({ty}*)(offlow::shared() + {})", printer.value(byte)),
                    Home::Scratch(at) => printer.address(at),
                };
                printer.define(&format!("{ty}*"), &printer.buffer(*buffer), &address);
            }
            _ => printer.statement(stmt, self)?,
        }
        Ok(())
    }
}
