//! The statements of the host's main thread.

use crate::calls::{self, side_name};
use crate::schedule::Roles;
use crate::slots::{Home, Slots};
use crate::threads;
use offlow_core::{Diagnostic, Fault, Result};
use offlow_loops::cpp::{Backend, Printer};
use offlow_loops::ir::{BufferId, BufferKind, Expr, Program, Side, Stmt, Type};

pub struct Host<'a> {
    roles: &'a Roles,
    slots: Slots,
}

impl<'a> Host<'a> {
    pub fn new(program: &Program, roles: &'a Roles) -> Self {
        Self { roles, slots: Slots::plan(program) }
    }

    /// Names the buffers whose sizes are known as the program starts.
    pub fn reserve_pool(&self, printer: &mut Printer<'_>) {
        for (slot, pooled) in self.slots.pool.iter().enumerate() {
            let mut sizes: Vec<_> = pooled.members.iter().map(|id| bytes(printer, *id)).collect();
            sizes.sort();
            sizes.dedup();
            let Some((&first, largest)) = pooled.members.first().zip(sizes.into_iter().reduce(Expr::at_least)) else {
                continue;
            };
            reserve(printer, first, slot, &largest.simplified(), pooled.zeroed);
            for &other in &pooled.members[1..] {
                let ty = format!("{}*", printer.type_name(other.ty));
                printer.define(&ty, &printer.buffer(other), &format!("({ty}){}", printer.buffer(first)));
            }
        }
    }

    fn declare(&mut self, printer: &mut Printer<'_>, stmt: &Stmt, id: BufferId) -> Result<()> {
        let buffer = &printer.program[id];
        let slot = match self.slots.home(id) {
            Some(Home::Pool) => return Ok(()),
            Some(Home::Slot(slot)) => slot,
            None if threads::fits_on_stack(id, buffer) => return printer.statement(stmt, self),
            None => self.slots.add(id),
        };
        reserve(printer, id, slot, &bytes(printer, id), buffer.kind == BufferKind::Persistent);
        Ok(())
    }
}

impl Backend for Host<'_> {
    fn statement(&mut self, printer: &mut Printer<'_>, stmt: &Stmt) -> Result<()> {
        let roles = self.roles;
        match stmt {
            Stmt::Declare(id) => self.declare(printer, stmt, *id)?,
            Stmt::Transfer(from, to) => calls::transfer(printer, from, to),
            Stmt::Call(call) => calls::library(printer, call)?,
            Stmt::Launch(launch) => calls::launch(printer, launch),
            Stmt::Map(map) if map.side == Side::Host => threads::map(printer, self, roles, map)?,
            Stmt::Scan(scan) if scan.side == Side::Host => printer.statement(stmt, self)?,
            Stmt::Map(_) | Stmt::Scan(_) => {
                return Err(Diagnostic::new(Fault::Internal, "work for the device was not turned into a kernel"));
            }
            _ => printer.statement(stmt, self)?,
        }
        Ok(())
    }
}

pub fn bytes(printer: &Printer<'_>, id: BufferId) -> Expr {
    let size = match id.ty.scalar() {
        Some(_) => Expr::index(id.ty.bytes() as i64),
        None => {
            let text = format!("offlow_int(sizeof({}))", printer.type_name(id.ty));
            Expr::Intrinsic(text.into(), Type::INDEX, vec![])
        }
    };
    Expr::product([printer.program[id].len.clone(), size])
}

fn reserve(printer: &mut Printer<'_>, id: BufferId, slot: usize, bytes: &Expr, zeroed: bool) {
    let (ty, side) = (printer.type_name(id.ty), side_name(printer.program[id].side));
    let zeroed = if zeroed { ", true" } else { "" };
    let call = format!("offlow::reserve<{ty}>(offlow_rt, {slot}, {side}, {}{zeroed})", printer.value(bytes));
    let name = printer.declare_buffer(id);
    printer.define(&format!("{ty}*"), &name, &call);
    printer.line(format!("if (!{name}) return 1;"));
}
