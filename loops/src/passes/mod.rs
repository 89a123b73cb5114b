//! The optimiser of the loop form: it decides how each piece of work uses its processor, and moves none to the other.

mod accumulate;
mod arg_extrema;
mod atomics;
mod batches;
mod collapse;
mod contractions;
mod dead_code;
mod distribute;
mod forward;
mod fuse;
mod gather;
mod invariants;
mod loop_sums;
mod matrix_products;
mod ordered_sums;
mod oversized;
mod privatise;
mod ragged;
mod recompute;
mod registers;
mod resident;
mod scalars;
mod scan_inputs;
mod single_use;
mod sink;
mod time_steps;

use crate::Strategy;
use crate::edit::separate_variables;
use crate::ir::{Program, Stmt};
use accumulate::accumulate_in_variables;
use atomics::clear_needless_atomics;
use collapse::collapse_maps;
use fuse::{Depth, fuse_maps};
use matrix_products::fold_into_products;
use privatise::privatise_temporaries;
use recompute::{Which, recompute_temporaries};

const MOST_ROUNDS: usize = 6;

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
    /// What tidying left last, which is not worth tidying again.
    tidy_body: Vec<Stmt>,
}

/// Returns what was done, for people.
pub fn optimize(program: &mut Program, options: &OptimizeOptions) -> Vec<String> {
    let context = &mut Context { options: options.clone(), notes: vec![], has_changed: false, tidy_body: vec![] };
    separate_variables(program);
    // The first round makes variables of most scalars, which gives the second much to do.
    tidy(program, context);
    context.tidy_body.clear();
    tidy(program, context);
    ordered_sums::order_sums(program, options.strict_fp);
    collapse_maps(program);
    invariants::hoist_invariants(program);
    distribute::distribute_maps(program, context);
    collapse_maps(program);
    recompute_temporaries(program, context, Which::Copies);
    tidy(program, context);
    if !options.strict_fp {
        find_products(program, context);
    }
    fold_into_products(program, context, false);
    fuse_maps(program, context, Depth::Results);
    fuse(program, context, Depth::Whole);
    if !options.strict_fp && loop_sums::parallelise_sums(program, context) {
        collapse_maps(program);
        find_products(program, context);
        fuse(program, context, Depth::Whole);
    }
    fold_into_products(program, context, !options.strict_fp);
    fuse(program, context, Depth::Rows);
    batches::batch_products(program, context);
    arg_extrema::find_extrema_in_lanes(program, context);
    on_body(program, |program, body| clear_needless_atomics(program, body));
    ragged::flatten_ragged_blocks(program, context);
    collapse_maps(program);
    scan_inputs::fuse_scan_inputs(program);
    invariants::hoist_invariants(program);
    time_steps::fuse_time_steps(program, context);
    gather::gather_small_maps(program, context);
    tidy(program, context);
    accumulate_in_variables(program);
    privatise_temporaries(program, context);
    tidy(program, context);
    on_body(program, |program, body| {
        clear_needless_atomics(program, body);
        registers::keep_in_registers(program, body, false);
    });
    tidy(program, context);
    oversized::cut_oversized_kernels(program, context);
    resident::keep_loops_on_device(program, context);
    std::mem::take(&mut context.notes)
}

fn find_products(program: &mut Program, context: &mut Context) {
    accumulate_in_variables(program);
    contractions::recognise_contractions(program, context);
    tidy(program, context);
    collapse_maps(program);
}

/// Each of these passes makes room for the others.
fn fuse(program: &mut Program, context: &mut Context, depth: Depth) {
    for _ in 0..MOST_ROUNDS {
        context.has_changed = false;
        fuse_maps(program, context, depth);
        tidy(program, context);
        recompute_temporaries(program, context, Which::All);
        tidy(program, context);
        sink::sink_loops(program, context);
        if depth == Depth::Rows {
            accumulate_in_variables(program);
        }
        privatise_temporaries(program, context);
        collapse_maps(program);
        if !context.has_changed {
            break;
        }
    }
    tidy(program, context);
}

fn on_body(program: &mut Program, edit: impl FnOnce(&mut Program, &mut Vec<Stmt>)) {
    let mut body = std::mem::take(&mut program.body);
    edit(program, &mut body);
    program.body = body;
}

fn tidy(program: &mut Program, context: &mut Context) {
    if program.body == context.tidy_body {
        return;
    }
    scalars::promote_scalars(program);
    on_body(program, |program, body| tidy_list(program, body, false));
    context.tidy_body = program.body.clone();
}

/// Forwards values in the body of a map.
pub(crate) fn forward_values(program: &mut Program, body: &mut Vec<Stmt>) {
    forward::forward(program, body, true);
}

/// Forwards values and removes dead code in the body of a map.
pub fn tidy_body(program: &mut Program, body: &mut Vec<Stmt>) {
    forward::forward(program, body, true);
    dead_code::remove_dead_code(program, body);
}

fn tidy_list(program: &mut Program, body: &mut Vec<Stmt>, in_map: bool) {
    forward::forward(program, body, in_map);
    dead_code::remove_dead_code(program, body);
    single_use::inline_single_uses(program, body);
}
