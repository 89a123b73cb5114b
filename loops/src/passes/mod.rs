//! The optimiser of the loop form: it decides how each piece of work uses its processor, and moves none to the other.

mod atomics;
mod collapse;
mod dead_code;
mod forward;
mod fuse;
mod ordered_sums;
mod recompute;
mod scalars;
mod single_use;

use crate::Strategy;
use crate::edit::separate_variables;
use crate::ir::{Program, Stmt};
use fuse::{Depth, fuse_maps};
use recompute::{Which, recompute_temporaries};

#[derive(Clone, Debug, Default)]
pub struct OptimizeOptions {
    /// Floating-point sums keep their order.
    pub strict_fp: bool,
    pub strategy: Strategy,
}

/// What every pass is given.
struct Context {
    options: OptimizeOptions,
    notes: Vec<String>,
    has_changed: bool,
}

/// Returns what was done, for people.
pub fn optimize(program: &mut Program, options: &OptimizeOptions) -> Vec<String> {
    let context = &mut Context { options: options.clone(), notes: vec![], has_changed: false };
    separate_variables(program);
    tidy(program);
    if options.strict_fp {
        ordered_sums::order_sums(program);
    }
    collapse::collapse_maps(program);
    recompute_temporaries(program, context, Which::Copies);
    tidy(program);
    for depth in [Depth::Whole, Depth::Rows] {
        for _ in 0..6 {
            fuse_maps(program, context, depth);
            tidy(program);
            recompute_temporaries(program, context, Which::All);
            tidy(program);
            if !std::mem::take(&mut context.has_changed) {
                break;
            }
        }
    }
    let mut body = std::mem::take(&mut program.body);
    atomics::clear_needless_atomics(program, &mut body);
    program.body = body;
    std::mem::take(&mut context.notes)
}

fn tidy(program: &mut Program) {
    scalars::promote_scalars(program);
    let mut body = std::mem::take(&mut program.body);
    tidy_list(program, &mut body, false);
    program.body = body;
}

/// Forwards values and removes dead code in the body of a map.
pub fn tidy_body(program: &mut Program, body: &mut Vec<Stmt>) {
    tidy_list(program, body, true);
}

fn tidy_list(program: &mut Program, body: &mut Vec<Stmt>, in_map: bool) {
    forward::forward(program, body, in_map);
    dead_code::remove_dead_code(program, body);
    single_use::inline_single_uses(program, body);
}
