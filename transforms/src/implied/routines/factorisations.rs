//! The routines of LAPACK, which leave their factors and pivots where the graph can see them, as tasklets on the host.

use super::products::matrix;
use super::{Call, Nest};
use offlow_core::expr::{BinaryOp, Code};
use offlow_core::graph::{Memlet, NodeKind, Tasklet};
use offlow_core::{Expr, parse};

/// Partial pivoting. `size` is LAPACK's measure of an element.
const GETRF: &str = "
info[0] = 0
for k in range(min(M, N)):
    p = k
    for i in range(k + 1, M):
        if size(a[i, k]) > size(a[p, k]):
            p = i
    pivots[k] = p + 1
    if a[p, k] == 0:
        if info[0] == 0:
            info[0] = k + 1
        continue
    for j in range(N):
        held = a[k, j]
        a[k, j] = a[p, j]
        a[p, j] = held
    for i in range(k + 1, M):
        factor = a[i, k] / a[k, k]
        a[i, k] = factor
        for j in range(k + 1, N):
            a[i, j] = a[i, j] - factor * a[k, j]
";

/// Solves with the factors in `a`, for the columns of `b`.
const SUBSTITUTE: &str = "
for k in range(M):
    for j in range(N):
        held = b[k, j]
        b[k, j] = b[pivots[k] - 1, j]
        b[pivots[k] - 1, j] = held
for i in range(M):
    for k in range(i):
        for j in range(N):
            b[i, j] = b[i, j] - a[i, k] * b[k, j]
for i in range(M - 1, -1, -1):
    for k in range(i + 1, M):
        for j in range(N):
            b[i, j] = b[i, j] - a[i, k] * b[k, j]
    for j in range(N):
        b[i, j] = b[i, j] / a[i, i]
";

const BEFORE_INVERSE: &str = "
info[0] = 0
for i in range(M - 1, -1, -1):
    if a[i, i] == 0:
        info[0] = i + 1
    for j in range(M):
        b[i, j] = 1 if i == j else 0
";

const AFTER_INVERSE: &str = "
if info[0] == 0:
    for i in range(M):
        for j in range(M):
            a[i, j] = b[i, j]
";

/// The lower factor. The upper one is the same in the transposed matrix.
const POTRF: &str = "
info[0] = 0
for j in range(M):
    for i in range(j, M):
        rest = a[i, j]
        for k in range(j):
            rest = rest - a[i, k] * adjoint(a[j, k])
        a[i, j] = rest if i == j else rest / a[j, j]
        if i == j and real_part(rest) > 0:
            a[j, j] = sqrt(real_part(rest))
        elif i == j:
            info[0] = j + 1
            break
    if info[0] != 0:
        break
";

const FOR_REAL: &str = "size = lambda x: abs(x)\nadjoint = lambda x: x\nreal_part = lambda x: x";
const FOR_COMPLEX: &str =
    "size = lambda x: abs(real(x)) + abs(imag(x))\nadjoint = lambda x: conj(x)\nreal_part = lambda x: real(x)";

fn pivots(call: &mut Call, nest: &mut Nest<'_>, count: Expr) -> Option<Memlet> {
    nest.operand(call.pointer()?, &[count.simplified()], &[Expr::Int(1)])
}

/// LAPACKE returns the status, and cuSOLVER stores it through its last argument.
fn tasklet(call: &mut Call, nest: &mut Nest<'_>, a: &Memlet, text: &str, [m, n]: [&Expr; 2]) -> Option<NodeKind> {
    let status = call.result.clone().or_else(|| std::iter::from_fn(|| call.pointer()).last())?;
    let status = nest.number(status, false)?;
    nest.write("info", status);
    let helpers = if nest.element_type(a)?.is_complex() { FOR_COMPLEX } else { FOR_REAL };
    let code = parse::statements(&format!("{helpers}{text}")).ok()?;
    nest.sizes = vec![("M", m.clone()), ("N", n.clone())];
    // The mark keeps it on the host, where one thread is fastest.
    Some(NodeKind::Tasklet(Tasklet { side_effects: true, ..Tasklet::new(&call.routine, Code::Python(code)) }))
}

pub fn getrf(call: &mut Call, nest: &mut Nest<'_>) -> Option<NodeKind> {
    let (m, n) = (call.size()?, call.size()?);
    let a = matrix(call, nest, [&m, &n], false)?;
    if call.result.is_none() {
        // cuSOLVER's workspace.
        call.word()?;
    }
    let count = if m == n { m.clone() } else { Expr::binary(BinaryOp::Min, m.clone(), n.clone()) };
    let pivots = pivots(call, nest, count)?;
    nest.change(["a_before", "a"], a.clone())?;
    nest.write("pivots", pivots);
    tasklet(call, nest, &a, GETRF, [&m, &n])
}

pub fn getrs(call: &mut Call, nest: &mut Nest<'_>) -> Option<NodeKind> {
    let (_, m, n) = (call.is_transposed().filter(|is_transposed| !is_transposed)?, call.size()?, call.size()?);
    let (a, pivots) = (matrix(call, nest, [&m, &m], false)?, pivots(call, nest, m.clone())?);
    // For cuSOLVER, DaCe's Solve gets the number of right sides wrong, and the call would run past them.
    let b = matrix(call, nest, [&m, &n], false).filter(|b| nest.is_as_declared(b))?;
    nest.read("a", a.clone());
    nest.read("pivots", pivots);
    nest.change(["b_before", "b"], b)?;
    tasklet(call, nest, &a, &format!("\ninfo[0] = 0{SUBSTITUTE}"), [&m, &n])
}

pub fn getri(call: &mut Call, nest: &mut Nest<'_>) -> Option<NodeKind> {
    let m = call.size()?;
    let (a, pivots) = (matrix(call, nest, [&m, &m], false)?, pivots(call, nest, m.clone())?);
    let b = nest.temporary(&a)?;
    nest.read("pivots", pivots);
    nest.change(["a_before", "a"], a.clone())?;
    nest.write("b", b);
    tasklet(call, nest, &a, &[BEFORE_INVERSE, SUBSTITUTE, AFTER_INVERSE].concat(), [&m, &m])
}

pub fn potrf(call: &mut Call, nest: &mut Nest<'_>) -> Option<NodeKind> {
    let (is_lower, m) = (matches!(call.word()?.as_str(), "'L'" | "CUBLAS_FILL_MODE_LOWER"), call.size()?);
    let a = matrix(call, nest, [&m, &m], !is_lower)?;
    nest.change(["a_before", "a"], a.clone())?;
    tasklet(call, nest, &a, POTRF, [&m, &m])
}
