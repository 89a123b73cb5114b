//! Scheduled maps, as OpenMP.

use crate::host::bytes;
use crate::schedule::reductions;
use offlow_core::Result;
use offlow_loops::analysis::walk;
use offlow_loops::cpp::{Backend, Printer};
use offlow_loops::ir::{Buffer, BufferId, Combine, Expr, Map, Reduction, Role, Side, Stmt, Update};
use std::collections::HashMap;

/// In bytes.
const LARGEST_ON_STACK: i64 = 16 << 10;

pub fn fits_on_stack(id: BufferId, buffer: &Buffer) -> bool {
    let is_small = |len: i64| len.saturating_mul(id.ty.bytes() as i64) <= LARGEST_ON_STACK;
    buffer.side == Side::Host && buffer.len.as_int().is_some_and(is_small)
}

/// Prints a map of the main thread or of a team. `backend` is the one that meets it.
pub fn map(printer: &mut Printer<'_>, backend: &mut dyn Backend, map: &Map) -> Result<()> {
    printer.comment(&map.origin);
    let pragma = match &map.role {
        Some(Role::Team(condition)) => return team(printer, map, condition),
        Some(Role::InTurn) => {
            printer.line("#pragma omp for ordered schedule(static, 1) nowait");
            printer.open("for (int offlow_turn = 0; offlow_turn < offlow_threads; ++offlow_turn)");
            printer.line("#pragma omp ordered");
            printer.open("");
            printer.iteration(&map.body, backend)?;
            (0..2).for_each(|_| printer.close());
            return Ok(());
        }
        &Some(Role::Shared { interleaved, vectorised, waits }) => {
            let simd = if vectorised { " simd" } else { "" };
            let collapse = if map.axes.len() > 1 { format!(" collapse({})", map.axes.len()) } else { String::new() };
            let count = printer.operand(&Expr::product(map.axes.iter().map(|axis| axis.extent().at_least(0))));
            let runs = if interleaved { format!(", {count} / (32 * offlow_threads) + 1") } else { String::new() };
            format!("for{simd}{collapse} schedule(static{runs}){}", if waits { "" } else { " nowait" })
        }
        Some(Role::Vectorised) | None => {
            let clause = |(var, reduction)| format!(" reduction({}: {})", operator(reduction), printer.var(var));
            format!("simd{}", reductions(&map.body).unwrap_or_default().into_iter().map(clause).collect::<String>())
        }
    };
    printer.line(format!("#pragma omp {pragma}"));
    map.axes.iter().for_each(|axis| printer.open_steady_loop(axis));
    printer.iteration(&map.body, backend)?;
    map.axes.iter().for_each(|_| printer.close());
    Ok(())
}

fn team(printer: &mut Printer<'_>, map: &Map, condition: &Expr) -> Result<()> {
    let condition =
        if condition.as_int().is_some() { String::new() } else { format!(" if ({})", printer.value(condition)) };
    printer.line(format!("#pragma omp parallel{condition}"));
    printer.open("");
    let (mut worker, mut counts_threads) = (Worker { scratch: HashMap::new() }, false);
    walk(&map.body, &mut |stmt| match stmt {
        Stmt::Declare(id) if !fits_on_stack(*id, &printer.program[*id]) => {
            let name = printer.fresh(&format!("{}_memory", printer.program[*id].name));
            printer.line(format!("offlow::scratch {name};"));
            worker.scratch.insert(*id, name);
        }
        Stmt::Map(inner) => {
            counts_threads |= matches!(inner.role, Some(Role::InTurn | Role::Shared { interleaved: true, .. }));
        }
        _ => {}
    });
    if counts_threads {
        printer.line("const int offlow_threads = omp_get_num_threads();");
    }
    printer.iteration(&map.body, &mut worker)?;
    printer.line("offlow::hand_in_fault(offlow_rt);");
    printer.close();
    Ok(())
}

/// A thread of a team.
struct Worker {
    /// What holds the memory of each buffer that is too large for the stack.
    scratch: HashMap<BufferId, String>,
}

impl Backend for Worker {
    fn statement(&mut self, printer: &mut Printer<'_>, stmt: &Stmt) -> Result<()> {
        match stmt {
            Stmt::Map(inner) => return map(printer, self, inner),
            Stmt::Update(update) if update.atomic => atomic(printer, update),
            Stmt::Declare(id) if self.scratch.contains_key(id) => {
                let (ty, size) = (format!("{}*", printer.type_name(id.ty)), printer.value(&bytes(printer, *id)));
                printer.define(
                    &ty,
                    &printer.declare_buffer(*id),
                    &format!("({ty}){}.reserve({size})", self.scratch[id]),
                );
            }
            _ => return printer.statement(stmt, self),
        }
        Ok(())
    }
}

fn atomic(printer: &mut Printer<'_>, update: &Update) {
    let (to, ty) = (printer.expr(&update.to.value()), update.value.ty());
    let is_integer = ty.scalar().is_some_and(|ty| ty.is_integer());
    if update.combine == Combine::Known(Reduction::Sum) && is_integer {
        printer.line(format!("__atomic_fetch_add(&{to}, {}, __ATOMIC_RELAXED);", printer.expr(&update.value)));
        return;
    }
    let (value, combined) = (printer.expr(&update.value), printer.combined(update));
    let ty = printer.type_name(ty);
    printer.line(format!(
        "offlow::atomically({to}, [&, offlow_new = {value}]({ty} offlow_old) {{ return {combined}; }});"
    ));
}

fn operator(reduction: Reduction) -> &'static str {
    match reduction {
        Reduction::Sum => "+",
        Reduction::Product => "*",
        Reduction::Min => "min",
        Reduction::Max => "max",
        Reduction::And => "&&",
        Reduction::Or => "||",
        Reduction::BitAnd => "&",
        Reduction::BitOr => "|",
        Reduction::BitXor => "^",
    }
}
