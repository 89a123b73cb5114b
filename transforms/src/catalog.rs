//! The passes that can be asked for by name.

use crate::{
    Pass, Step, expand_library_nodes, flatten_structures, implied, maps, no_such, offload, parallel, simplify,
};
use offlow_core::{Diagnostic, Fault, Result};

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
