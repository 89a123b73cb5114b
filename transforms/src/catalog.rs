//! The passes that can be asked for by name.

use crate::{
    Pass, Step, expand_library_nodes, flatten_structures, implied, maps, no_such, offload, parallel, simplify,
};
use offlow_core::data::Side;
use offlow_core::{Diagnostic, Fault, Result, Sdfg};
use std::borrow::Cow;

/// Every pass, in the order that `offlow passes` lists them.
pub const PASSES: &[Pass] = &[
    flatten_structures::PASS,
    implied::PASS,
    implied::fourier::FFT_AXIS,
    expand_library_nodes::PASS,
    simplify::SIMPLIFY,
    simplify::RAISE_CONTROL_FLOW,
    simplify::INLINE,
    simplify::SPECIALIZE,
    parallel::LOOP_TO_MAP,
    maps::MAP_FUSION,
    maps::MAP_COLLAPSE,
    maps::MAP_INTERCHANGE,
    maps::MAP_TILING,
    offload::OFFLOAD,
    offload::PLACE_WORK,
    offload::MERGE_KERNELS,
    offload::PLACE_DATA,
    offload::WRAP_FREE_TASKLETS,
    offload::FORCE_ON_HOST,
];

/// The steps that tidy a graph and find the parallelism that suits one side, before it is placed or compiled.
/// `reorder` lets floating-point sums change their order.
pub(crate) fn simplification(side: Side, reorder: bool) -> Vec<Step> {
    // A few trips do not pay for a launch, and are best unrolled where they are.
    let mut loops = parallel::LOOP_TO_MAP.step().with("reorder", reorder).with("shortest", 17).with("scans", true);
    // These trade the order of memory, or more work, for threads.
    for goal in ["columns", "wavefronts"] {
        loops = loops.with(goal, side == Side::Device);
    }
    // Lowering looks through the nested graphs inside maps by itself.
    vec![simplify::SIMPLIFY.step(), simplify::INLINE.step().with("in_maps", false), loops]
}

/// The passes that placement and code generation cannot do without. They run first, even with `--no-simplify`.
pub(crate) const NORMALIZATION: &[Pass] = &[flatten_structures::PASS, implied::PASS, expand_library_nodes::NEEDED];

/// The graph as it is called and interpreted: with members in the place of structures, and with nothing implied.
pub fn flattened(sdfg: &Sdfg) -> Result<Cow<'_, Sdfg>> {
    let mut flat = sdfg.clone();
    let changed = flatten_structures::run(&mut flat)? | implied::run(&mut flat)?;
    Ok(if changed { Cow::Owned(flat) } else { Cow::Borrowed(sdfg) })
}

/// Parses `NAME` or `NAME:KEY=VALUE,KEY=VALUE`. A pass that lists the key `*` takes any key.
impl std::str::FromStr for Step {
    type Err = Diagnostic;

    fn from_str(text: &str) -> Result<Self> {
        let (name, options) = text.split_once(':').unwrap_or((text, ""));
        let unknown = || no_such("pass", name, PASSES.iter().map(|pass| pass.name));
        let mut step = PASSES.iter().find(|pass| pass.name == name).ok_or_else(unknown)?.step();
        let keys = step.pass.options.iter().map(|(key, _)| *key);
        for option in options.split(',').filter(|option| !option.is_empty()) {
            let Some((key, value)) = option.split_once('=') else {
                let fault = Diagnostic::new(Fault::Option, format!("`{option}` in `{text}` is not `KEY=VALUE`"));
                return Err(fault.help("commas separate options; join the items of a list with `+`"));
            };
            if !keys.clone().any(|known| known == key || known == "*") {
                return Err(no_such(&format!("`{name}` option"), key, keys));
            }
            if step.options.text(key).is_some() {
                return Err(Diagnostic::new(Fault::Option, format!("`{text}` gives `{key}` twice")));
            }
            step = step.with(key, value);
        }
        Ok(step)
    }
}
