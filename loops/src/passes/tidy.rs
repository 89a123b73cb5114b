//! The clean-up passes, for the body of one map that another pass or a planner has just written.

use super::{dead_code, forward, single_use};
use crate::ir::{Program, Stmt};

pub fn forward_values(program: &mut Program, body: &mut Vec<Stmt>) {
    forward::forward(program, body, true);
}

/// Forwards values and removes dead code.
pub fn tidy_body(program: &mut Program, body: &mut Vec<Stmt>) {
    forward_values(program, body);
    dead_code::remove_dead_code(program, body);
}

/// The same, and then rebuilds whole expressions.
pub fn tidy_expressions(program: &mut Program, body: &mut Vec<Stmt>) {
    tidy_body(program, body);
    single_use::inline_single_uses(program, body);
}
