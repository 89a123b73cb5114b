//! Rewrites library nodes as nested graphs of maps, with the same schedule and pin.
//!
//! Needs a valid graph. Afterwards only unknown nodes remain, and (unless asked) those that code generation takes whole.

use crate::{Notes, Options, Pass};
use offlow_core::graph::{LibraryOp, NodeKind, State};
use offlow_core::{Result, Sdfg, expand};

pub const PASS: Pass = Pass {
    name: "expand-library-nodes",
    summary: "Rewrite library nodes as maps",
    options: &[("all", "`false` keeps the nodes that have fast code of their own (default `true`)")],
    run: |sdfg, options, notes| run(sdfg, options.flag("all", true)?, notes),
};

/// The pass as placement and code generation need it.
pub const NEEDED: Pass = Pass { run: |sdfg, _: &Options, notes| run(sdfg, false, notes), ..PASS };

fn has_own_code(op: &LibraryOp) -> bool {
    use LibraryOp::*;
    matches!(op, Reduce { .. } | Scan(_) | Copy | Fill { .. } | Fft { .. } | Cholesky { .. } | Solve | Inverse)
        || matches!(op, MatMul(_) | Gemm(_) | BatchedMatMul(_) | Gemv(_) | Dot { .. })
}

/// The kinds of node that only a library call computes, and that stand in a map, where a thread cannot call one.
fn solvers_in_maps(sdfg: &Sdfg, in_map: bool) -> Vec<&'static str> {
    use LibraryOp::*;
    let mut kinds = vec![];
    for state in sdfg.body.states() {
        let scopes = std::cell::LazyCell::new(|| state.scopes().unwrap_or_default());
        for (id, node) in state.nodes() {
            let is_inside = || in_map || scopes.parent(id).is_some();
            match &node.kind {
                NodeKind::Nested(nested) => kinds.extend(solvers_in_maps(&nested.sdfg, is_inside())),
                NodeKind::Library(library) if matches!(library.op, Fft { .. } | Cholesky { .. } | Solve | Inverse) => {
                    kinds.extend(is_inside().then(|| <&str>::from(&library.op)));
                }
                _ => {}
            }
        }
    }
    kinds
}

fn run(sdfg: &mut Sdfg, all: bool, notes: &mut Notes) -> Result<bool> {
    let unreachable = solvers_in_maps(sdfg, false);
    let is_wanted = |op: &LibraryOp| all || !has_own_code(op) || unreachable.contains(&op.into());
    let expanded = expand::library_nodes(sdfg, &is_wanted)?;
    note_unknown(sdfg, notes);
    Ok(expanded > 0)
}

fn note_unknown(sdfg: &Sdfg, notes: &mut Notes) {
    for (_, node) in sdfg.body.states().flat_map(State::nodes) {
        match &node.kind {
            NodeKind::Nested(nested) => note_unknown(&nested.sdfg, notes),
            NodeKind::Library(library) if let LibraryOp::Unknown { classpath } = &library.op => {
                notes.decline(format!("`{}` is a `{classpath}`, which offlow does not know", library.label));
            }
            _ => {}
        }
    }
}
