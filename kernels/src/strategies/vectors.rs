//! Moves neighbouring elements of one thread with one instruction.
//!
//! ```text
//! a = x[2 * i]                a, b = x[2 * i]...
//! b = x[2 * i + 1]      =>
//! ```
//!
//! Needs straight code in which loads and stores go through variables. The kernel then requires that the arrays are
//! aligned, which the host checks.

use crate::builder::Builder;
use crate::parameters::first_element;
use crate::plan::Choice;
use offlow_loops::analysis::Effects;
use offlow_loops::ir::{BufferKind, Composite, Element, Expr, Side, Stmt, Target, Type, Wide};

/// The widest access that a thread can make.
pub const VECTOR_BYTES: usize = 16;

impl Builder<'_> {
    pub fn join_neighbours(&mut self, list: &mut Vec<Stmt>) {
        let mut position = 0;
        while position < list.len() {
            match self.vector_from(list, position) {
                Some((members, wide)) => {
                    self.require_aligned(&wide.first);
                    // Loads move up to the first of them, and stores down to the last.
                    let place = if wide.is_store { members.iter().max() } else { members.iter().min() };
                    let place = place.copied().unwrap_or(position);
                    list[place] = Stmt::Wide(wide);
                    let mut positions = 0..;
                    list.retain(|_| positions.next().is_some_and(|at| at == place || !members.contains(&at)));
                }
                None => position += 1,
            }
        }
    }

    /// The vector whose first element the statement at this position moves, and the positions of all its parts.
    fn vector_from(&self, list: &[Stmt], position: usize) -> Option<(Vec<usize>, Wide)> {
        let mut wide = as_vector(&list[position])?;
        let buffer = &self.program[wide.first.buffer];
        let width = VECTOR_BYTES / wide.first.buffer.ty.scalar()?.bytes();
        let offset = buffer.offset(&wide.first.indices);
        let is_from_host =
            buffer.side == Side::Device && matches!(buffer.kind, BufferKind::Argument { .. } | BufferKind::Temporary);
        let is_aligned = offset.polynomial().terms().all(|(_, factor)| factor % width as i64 == 0);
        (is_from_host && is_aligned && width > 1).then_some(())?;

        let mut members = vec![position];
        for lane in 1..width as i64 {
            let is_lane = |other: &Wide| {
                (other.first.buffer, other.is_store) == (wide.first.buffer, wide.is_store)
                    && buffer.offset(&other.first.indices).distance_from(&offset) == Some(lane)
            };
            let (at, other) =
                list.iter().enumerate().find_map(|(at, stmt)| Some((at, as_vector(stmt).filter(is_lane)?)))?;
            members.push(at);
            wide.values.extend(other.values);
        }
        let moved = Effects::of_one(self.program, &Stmt::Wide(wide.clone()));
        let between = (*members.iter().min()?..*members.iter().max()?).filter(|at| !members.contains(at));
        between
            .into_iter()
            .all(|at| !Effects::of_one(self.program, &list[at]).conflicts(&moved))
            .then_some((members, wide))
    }

    fn require_aligned(&mut self, element: &Element) {
        self.program[element.buffer].alignment = VECTOR_BYTES as u32;
        let address = Expr::Address(first_element(self.program, element.buffer));
        self.require(Expr::Composite(Composite::IsAligned(VECTOR_BYTES as u32), Type::BOOL, vec![address]));
        self.note(Choice::Vectors);
    }
}

/// A plain load or store, as a vector of one element.
fn as_vector(stmt: &Stmt) -> Option<Wide> {
    let (first, var, is_store) = match stmt {
        Stmt::Assign(Target::Var(var), Expr::Load(element)) => (element, var, false),
        Stmt::Assign(Target::Element(element), Expr::Var(var)) => (element, var, true),
        _ => return None,
    };
    Some(Wide { first: first.clone(), values: vec![*var], is_store })
}
