//! Host scalars that a kernel gets by value.
//!
//! A nested graph's scalar may be one element of its caller's array. A kernel cannot read that element in host memory,
//! so the host reads it before the launch.

use super::Lowerer;
use crate::analysis::{Footprint, Memory};
use crate::ir::{BufferKind, Element, Expr, Side, Stmt};
use std::collections::BTreeMap;
use std::slice::from_ref;

impl Lowerer<'_> {
    pub(super) fn pass_elements_by_value(&mut self, kernel: &mut Stmt) {
        let mut held = BTreeMap::new();
        for element in self.fixed_host_elements(kernel) {
            let name = format!("{}_at", self.program[element.buffer].name);
            held.entry(element).or_insert_with_key(|element| self.hold(name, Expr::Load(element.clone())));
        }
        if held.is_empty() {
            return;
        }
        crate::edit::rewrite(std::slice::from_mut(kernel), &mut |expr| {
            if let Expr::Load(element) = expr
                && let Some(&var) = held.get(element)
            {
                *expr = var.into();
            }
        });
    }

    fn fixed_host_elements(&self, kernel: &Stmt) -> Vec<Element> {
        let footprint = Footprint::of_body(&self.program, &[], from_ref(kernel));
        let is_fixed = |element: &&Element| {
            let buffer = &self.program[element.buffer];
            buffer.side == Side::Host
                && !buffer.shape.is_empty()
                && !matches!(buffer.kind, BufferKind::Constant(_))
                && !footprint.private.contains(&element.buffer)
                && !footprint.effects.writes.contains(&Memory::Buffer(element.buffer))
                && element.indices.iter().all(|index| footprint.effects.is_steady(&self.program, index))
        };
        footprint.accesses.values().flatten().filter_map(|access| access.element).filter(is_fixed).cloned().collect()
    }
}
