//! Gives each iteration of a map its own part of a temporary that nothing else uses, without the map's dimensions.
//!
//! ```text
//! declare t[N, 4]                       map i
//! map i                                     declare t[4]
//!     for k: t[i, k] = A[i, k]    =>        for k: t[k] = A[i, k]
//!     y[i] = t[i, at[i]]                    y[i] = t[at[i]]
//! ```
//!
//! Needs the temporary to be declared in the same list as the map, or each iteration to assign its element first: no
//! value may come from an earlier run of the map.

use crate::analysis::{Footprint, Memory, Uses};
use crate::edit::{each_list, edit_elements};
use crate::ir::{Buffer, BufferId, BufferKind, Expr, Map, Program, Stmt, Target};
use crate::{Context, Pass};
use std::slice::from_ref;

/// What a thread or a block can keep near at hand.
const MOST_BYTES: i64 = 40 << 10;

pub const PASS: Pass = Pass { name: "privatise", run: privatise_temporaries };

fn privatise_temporaries(program: &mut Program, context: &mut Context) {
    let uses = Uses::of(program, &program.body);
    each_list(program, &mut |program, _, list| {
        // A jump back to a label could bring values from an earlier run.
        let has_labels = list.iter().any(|stmt| matches!(stmt, Stmt::Label(_)));
        let declared: Vec<_> = list.iter().filter_map(Stmt::declared).filter(|_| !has_labels).collect();
        for stmt in list {
            let inside = if matches!(stmt, Stmt::Map(_)) { Uses::of(program, from_ref(stmt)) } else { continue };
            let Stmt::Map(map) = stmt else { continue };
            let footprint = Footprint::of(program, map);
            let candidate = |memory| {
                let Memory::Buffer(buffer) = memory else { return None };
                let (reads, writes) = inside.counts(memory);
                let is_confined =
                    uses.counts(memory) == (reads, writes + 1) && program[buffer].kind == BufferKind::Temporary;
                let dropped = is_confined.then(|| own_dimensions(program, &footprint, map, buffer)).flatten()?;
                let is_single = dropped.len() == program[buffer].shape.len();
                (declared.contains(&buffer) || (is_single && is_assigned_first(program, map, buffer)))
                    .then_some((buffer, dropped))
            };
            let candidates: Vec<_> = footprint.shared_writes().filter_map(candidate).collect();
            for (buffer, dropped) in candidates {
                context.note_progress(move_inside(program, map, buffer, &dropped));
            }
        }
    });
}

/// The dimensions in which an iteration has one subscript, if they tell all iterations apart.
fn own_dimensions(program: &Program, footprint: &Footprint<'_>, map: &Map, buffer: BufferId) -> Option<Vec<usize>> {
    let memory = Memory::Buffer(buffer);
    let is_direct = footprint.accesses.get(&memory)?.iter().all(|access| access.element.is_some());
    let is_own = |&dimension: &usize| {
        footprint.common_index(memory, dimension).is_some_and(|index| footprint.is_fixed_by(from_ref(index), &map.axes))
    };
    (is_direct && footprint.is_partitioned(memory, &map.axes))
        .then(|| (0..program[buffer].shape.len()).filter(is_own).collect())
}

fn is_assigned_first(program: &Program, map: &Map, buffer: BufferId) -> bool {
    let counts = |stmt| Uses::of(program, from_ref(stmt)).counts(Memory::Buffer(buffer));
    let first = map.body.iter().find(|stmt| counts(stmt) != (0, 0));
    first.is_some_and(|stmt| matches!(stmt, Stmt::Assign(Target::Element(_), _)) && counts(stmt) == (0, 1))
}

fn move_inside(program: &mut Program, map: &mut Map, buffer: BufferId, dropped: &[usize]) -> bool {
    let remaining = |all: &[Expr]| -> Vec<Expr> {
        all.iter()
            .enumerate()
            .filter(|(dimension, _)| !dropped.contains(dimension))
            .map(|(_, one)| one.clone())
            .collect()
    };
    let part = Buffer::temporary(program[buffer].name.clone(), remaining(&program[buffer].shape), map.side);
    if part.len.as_int().is_none_or(|len| len.saturating_mul(buffer.ty.bytes() as i64) > MOST_BYTES) {
        return false;
    }
    let part = program.add_buffer(buffer.ty, part);
    edit_elements(&mut map.body, &mut |element| {
        if element.buffer == buffer {
            (element.buffer, element.indices) = (part, remaining(&element.indices));
        }
    });
    map.body.insert(0, Stmt::Declare(part));
    true
}
