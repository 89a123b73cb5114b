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

fn run(sdfg: &mut Sdfg, all: bool, notes: &mut Notes) -> Result<bool> {
    let expanded = expand::library_nodes(sdfg, &|op| all || !has_own_code(op))?;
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
