//! The optimiser of the loop form: its passes, and the order in which they run.

mod accumulate;
mod aliases;
mod arg_extrema;
mod atomics;
mod batches;
mod carry;
mod collapse;
mod contractions;
mod dead_code;
mod distribute;
mod flat_step;
mod forward;
mod fuse;
mod gather;
mod ghost_zones;
mod invariants;
mod inverse_roots;
mod last_store;
mod layouts;
mod levels;
mod loop_sums;
mod margins;
mod matrix_products;
mod migration;
mod ordered_sums;
mod overlap;
mod oversized;
mod panels;
mod parallelise;
mod pieces;
mod pivots;
mod privatise;
mod ragged;
mod rebase;
mod recompute;
mod registers;
mod resident;
mod scalars;
mod scratch;
mod short_whiles;
mod single_use;
mod sink;
mod small_grids;
mod thin_products;
mod tidy;
mod tiled_fronts;
mod time_steps;
mod transposes;
mod unswitch;

pub use parallelise::{Forecast, Forecaster};
pub use scratch::remembers_data;
pub use tidy::{forward_values, tidy_body};

use crate::Pass;
use crate::Step::{self, All, OnProgress, Repeat, Require, Run, Tidy, UnlessStrict};

pub const PIPELINE: &[Step] = &[All(NORMALISE), All(FUSE), All(SHAPE), All(FINISH)];

/// Brings the spellings of one computation to one form, on which the later passes can rely.
const NORMALISE: &[Step] = &[
    All(TIDY_UP),
    OnProgress(&[Run(short_whiles::PASS)], &[TIDY]),
    Run(scratch::PASS),
    // Before any pass takes the freedom to reorder a map.
    Require(ordered_sums::PASS),
    // Fusion matches axes in the order of their strides.
    Run(layouts::PASS),
    Run(collapse::PASS),
    // Scalars between the maps of a loop would keep those apart.
    Run(invariants::PASS),
    Run(distribute::PASS),
    Run(collapse::PASS),
    // A copy between a product and its operand hides what is multiplied.
    Run(recompute::COPIES),
    TIDY,
    // The maps that it finds can still be fused, or turn out to be products.
    OnProgress(&[Run(parallelise::PASS)], &[TIDY, Run(collapse::PASS)]),
];

/// Enough to show the dependences of a program that has just been lowered.
const TIDY_UP: &[Step] = &[
    Require(Pass { name: "separate-variables", run: |program, _| crate::edit::separate_variables(program) }),
    // The first round makes variables of most scalars, which gives the second much to do.
    All(CLEAN_UP),
    Run(aliases::PASS),
    TIDY,
];

/// Removes passes over memory. Products come first, since a sum that has been fused into a map is no product any more.
const FUSE: &[Step] = &[
    UnlessStrict(FIND_PRODUCTS),
    Run(matrix_products::COPIES),
    // The fusions that spare a store gain the most, so they choose their partners first.
    Run(fuse::RESULTS),
    // This and the joining of pieces give a temporary one store, without which it cannot be computed where it is read.
    Run(last_store::PASS),
    All(FUSE_WHOLE_MAPS),
    OnProgress(&[Run(pieces::PASS)], &[TIDY, Run(collapse::PASS), All(FUSE_WHOLE_MAPS)]),
    // Loops that have sunk into their maps may now show as sums, and so as products.
    UnlessStrict(&[OnProgress(
        &[Run(loop_sums::PASS)],
        &[Run(collapse::PASS), All(FIND_PRODUCTS), All(FUSE_WHOLE_MAPS)],
    )]),
    OnProgress(&[Run(thin_products::PASS)], &[TIDY, Run(collapse::PASS), All(FUSE_WHOLE_MAPS)]),
    // A factor goes to a product only if fusion has found it no free ride.
    Run(matrix_products::FACTORS),
    // Loops have sunk into their maps by now, which shows the sweeps.
    OnProgress(&[Run(levels::PASS)], &[TIDY]),
    // Fusing by rows nests the maps, which ends their chance of fusing whole.
    Repeat(&[Run(fuse::ROWS), All(AFTER_FUSION), Run(accumulate::PASS), Run(privatise::PASS), Run(collapse::PASS)]),
    TIDY,
];

/// Gives the fused work the shape that its kernels will have.
const SHAPE: &[Step] = &[
    // A temporary that met only other temporaries now meets the arguments.
    Run(layouts::PASS),
    Run(batches::PASS),
    Run(arg_extrema::PASS),
    // The passes below take an atomic update for a reason to keep away.
    Run(atomics::PASS),
    Run(ragged::PASS),
    Run(collapse::PASS),
    Run(margins::PASS),
    Run(invariants::PASS),
    // Blocked algorithms gain the most, and need the steps of their loops as they were written.
    Run(pivots::PASS),
    UnlessStrict(&[Run(tiled_fronts::PASS)]),
    Run(small_grids::PASS),
    Run(ghost_zones::PASS),
    Run(time_steps::PASS),
    // Only what no time step has taken is gathered.
    Run(gather::PASS),
    TIDY,
];

/// Moves values from memory to registers, which would have hidden them from fusion. Then settles the kernels' borders.
const FINISH: &[Step] = &[
    Run(accumulate::PASS),
    Run(privatise::PASS),
    TIDY,
    Run(atomics::PASS),
    Run(registers::PASS),
    Run(carry::PASS),
    TIDY,
    // The early parts of its sums are often products.
    UnlessStrict(&[OnProgress(&[Run(panels::PASS)], &[TIDY, All(FIND_PRODUCTS), Run(matrix_products::COPIES), TIDY])]),
    // These two take the loops of dependent steps that are left. The first lays out the lines of the second.
    Run(transposes::PASS),
    Run(panels::lines::PASS),
    UnlessStrict(&[Run(inverse_roots::PASS)]),
    // The maps are as large as they will get, and can still be cut.
    Run(overlap::PASS),
    Run(oversized::PASS),
    // It leaves a kernel one statement, which could no longer be cut.
    Run(unswitch::PASS),
    TIDY,
    Run(resident::PASS),
];

const CLEAN_UP: &[Step] = &[Run(scalars::PASS), Run(forward::PASS), Run(dead_code::PASS), Run(single_use::PASS)];
const TIDY: Step = Tidy(CLEAN_UP);

const FIND_PRODUCTS: &[Step] =
    &[Run(accumulate::PASS), Run(rebase::PASS), Run(contractions::PASS), TIDY, Run(collapse::PASS)];

/// Each of these passes makes room for the others.
const FUSE_WHOLE_MAPS: &[Step] =
    &[Repeat(&[Run(fuse::WHOLE), All(AFTER_FUSION), Run(privatise::PASS), Run(collapse::PASS)]), TIDY];
const AFTER_FUSION: &[Step] = &[TIDY, Run(recompute::ALL), TIDY, Run(sink::PASS)];
