//! Questions about statements. Nothing here edits a program.

mod access;
mod cost;
mod coverage;
mod dependence;
mod liveness;
mod partition;
mod placement;
mod runs;
mod scope;
mod time;
mod traffic;
mod unset;
mod updates;

pub use access::{Access, Effects, Memory, Mode, Uses, accesses, escapes, expr_accesses, own_accesses};
pub use cost::{Cost, axes_by_stride, size};
pub use coverage::written_before_read;
pub use dependence::{Dependences, Site};
pub use liveness::Live;
pub use partition::{Footprint, offset_from};
pub use placement::{Extent, Placement};
pub use runs::runs;
pub use scope::Scope;
pub use time::{Clock, transfer_microseconds};
pub use traffic::bytes_moved;
pub use unset::{incoming_variables, unset_variables};
pub use updates::{as_extremum, as_update, folded_into};

use crate::ir::Stmt;

/// Visits every statement of a list, and those inside them.
pub fn walk<'a>(body: &'a [Stmt], visit: &mut impl FnMut(&'a Stmt)) {
    body.iter().for_each(|stmt| stmt.walk(visit));
}

/// Whether a statement of the list, or one inside them, passes the test.
pub fn any(body: &[Stmt], test: impl Fn(&Stmt) -> bool) -> bool {
    body.iter().any(|stmt| stmt.any(&test))
}

pub fn has_map(body: &[Stmt]) -> bool {
    any(body, |stmt| matches!(stmt, Stmt::Map(_)))
}

/// Whether it is a map that one thread would run anyway, such as a sum over the neighbours in a mesh.
pub fn is_short_map(stmt: &Stmt) -> bool {
    const MOST_POINTS: i64 = 8;
    let Stmt::Map(map) = stmt else { return false };
    let is_short =
        matches!(&map.axes[..], [axis] if axis.extent().as_int().is_some_and(|extent| extent <= MOST_POINTS));
    is_short && map.block_size.is_none()
}

/// Whether it only computes numbers and puts them somewhere, under conditions or not.
pub fn is_straight(stmt: &Stmt) -> bool {
    !stmt.any(&|inner| {
        !matches!(inner, Stmt::Assign(..) | Stmt::Update(_) | Stmt::If(..))
            || inner.exprs().iter().any(|expr| expr.is_opaque())
    })
}
