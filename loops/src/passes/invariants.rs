//! Moves out of a loop the scalars that it computes alike in every iteration, so that only its maps are left in it.
//!
//! ```text
//! for t                               c = sqrt(dt)
//!     c = sqrt(dt)              =>    for t
//!     map i: u[i] = c * u[i]              map i: u[i] = c * u[i]
//! ```

use crate::Pass;
use crate::analysis::{Effects, Memory, Uses, has_map};
use crate::edit::each_list;
use crate::ir::{BinaryOp, Expr, Program, Stmt, Target};

pub const PASS: Pass = Pass { name: "hoist", run: |program, _| hoist_invariants(program) };

fn hoist_invariants(program: &mut Program) {
    let uses = Uses::of(program, &program.body);
    each_list(program, &mut |program, _, list| {
        for mut stmt in std::mem::take(list) {
            if matches!(&stmt, Stmt::For(repeated) if has_map(&repeated.body)) {
                let (mut effects, inside) = (Effects::of_one(program, &stmt), Uses::of(program, stmt.bodies()[0]));
                let mut earlier = Effects::default();
                list.extend(stmt.bodies_mut()[0].extract_if(.., |inner| {
                    earlier.add(&Effects::of_one(program, inner));
                    let Stmt::Assign(Target::Var(var), value) = inner else { return false };
                    let memory = Memory::Var(*var);
                    let is_only_value = inside.counts(memory).1 == 1 && uses.are_all_in(&inside, memory);
                    let is_invariant = effects.keeps(program, value) && !value.any(&may_fault);
                    is_only_value
                        && is_invariant
                        && !earlier.jumps
                        && !earlier.reads.contains(&memory)
                        && effects.writes.remove(&memory)
                }));
            }
            list.push(stmt);
        }
    });
}

/// The loop may have no iterations, and then nothing in it may fail.
fn may_fault(part: &Expr) -> bool {
    match part {
        Expr::Load(element) => !element.indices.is_empty(),
        Expr::Binary(BinaryOp::Div | BinaryOp::FloorDiv | BinaryOp::Rem | BinaryOp::Mod, _, divisor) => {
            !divisor.ty().is_inexact() && divisor.as_int().is_none_or(|divisor| divisor <= 0)
        }
        Expr::Composite(..) | Expr::Foreign(..) => true,
        _ => false,
    }
}
