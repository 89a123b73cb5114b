//! Reads back the calls of BLAS, LAPACK and their CUDA counterparts into which DaCe expands its library nodes.
//!
//! ```text
//! cblas_dgemm(CblasColMajor, CblasNoTrans, CblasNoTrans,       nested graph, with _b: [m, k] by strides [1, m], ...
//!             m, n, k, 1.0, _b, m, _a, k, 0.0, _c, m);     =>    _c = _b @ _a
//! ```
//!
//! Only the call's own arguments say what is computed. They give the layouts of the nested graph's containers, which
//! begin where the tasklet's pointers did. A tasklet that does anything else is left as it is.

mod factorisations;
mod nest;
mod planned;
mod products;
mod text;

use nest::Nest;
use offlow_core::expr::Code;
use offlow_core::graph::{NodeId, NodeKind, State, Tasklet};
use offlow_core::{Result, Sdfg};
use text::Call;

pub fn read_back(state: &mut State, id: NodeId, sdfg: &mut Sdfg) -> Result<bool> {
    let NodeKind::Tasklet(Tasklet { code: Code::Cpp(code), .. }) = &state[id].kind else { return Ok(false) };
    let mut nest = Nest::new(state, id, sdfg);
    let work = match Call::only_one_in(code) {
        Some(call) => routine(call, &mut nest),
        None => planned::any(code, &mut nest),
    };
    let replacement = work.and_then(|work| nest.finish(work));
    Ok(replacement.map(|replacement| replacement.install(state, id)).is_some())
}

fn routine(mut call: Call, nest: &mut Nest<'_>) -> Option<NodeKind> {
    match call.routine.as_str() {
        "gemm" | "gemmstridedbatched" | "gemmex" | "gemmstridedbatchedex" => products::gemm(&mut call, nest),
        "gemv" => products::gemv(&mut call, nest),
        "dot" | "dotex" => products::dot(&mut call, nest),
        "geam" | "omatcopy" => products::scaled_copy(&mut call, nest),
        "getrf" => factorisations::getrf(&mut call, nest),
        "getrs" => factorisations::getrs(&mut call, nest),
        "getri" => factorisations::getri(&mut call, nest),
        "potrf" => factorisations::potrf(&mut call, nest),
        _ => None,
    }
}
