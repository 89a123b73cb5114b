//! Maps on several threads.

use crate::host::{Host, bytes};
use crate::slots::element_bytes;
use indexmap::IndexMap;
use offlow_core::Result;
use offlow_loops::cpp::{Backend, Printer};
use offlow_loops::ir::{Buffer, BufferId, Map, Side, Stmt, Target};

/// In bytes.
const LARGEST_ON_STACK: i64 = 16 << 10;

pub fn fits_on_stack(id: BufferId, buffer: &Buffer) -> bool {
    let is_small = |len: i64| len.saturating_mul(element_bytes(id.ty)) <= LARGEST_ON_STACK;
    buffer.side == Side::Host && buffer.len.as_int().is_some_and(is_small)
}

pub fn map(printer: &mut Printer<'_>, host: &mut Host<'_>, stmt: &Stmt, map: &Map) -> Result<()> {
    printer.statement(stmt, host)
}
