//! The ranges of unknown sizes for which a map deserves a kernel of its own.
//!
//! A guess at the sizes inside a map decides its team. A block is right for long rows, and idles on rows of three.

use crate::choose;
use offlow_loops::Strategy;
use offlow_loops::analysis::{Effects, Memory, Scope, has_map, size, walk};
use offlow_loops::ir::{Expr, Map, Program};
use std::collections::BTreeSet;

/// Limits on the inner sizes, the widest first: rows for a warp, for a few lanes, and for a thread.
const LIMITS: [i64; 3] = [512, 32, 8];
/// Short rows matter only if there are many.
const MANY_ITERATIONS: f64 = 1e6;
/// The budget for the code of all the versions of one map.
const MOST_SIZE: usize = 1200;

pub struct SizeCase {
    /// For the host to test.
    pub condition: Expr,
    /// Expects sizes for which it holds.
    pub scope: Scope,
}

/// Each case lies within the one before it, and has another team.
pub fn size_cases(program: &Program, scope: &Scope, map: &Map, strategy: &Strategy) -> Vec<SizeCase> {
    if map.axes.is_empty() || map.block_size.is_some() || !has_map(&map.body) {
        return vec![];
    }
    let (outer, inside, mut inner) = (scope.unknown_sizes(&map.axes), scope.about(&map.axes), BTreeSet::new());
    walk(&map.body, &mut |stmt| inner.extend(inside.unknown_sizes(stmt.axes())));
    let effects = Effects::of(program, &map.body);
    inner.retain(|size| !outer.contains(size) && !effects.writes.contains(&Memory::Var(*size)));

    let each = MANY_ITERATIONS.powf(1.0 / outer.len() as f64) as i64;
    let case = |limit: i64| {
        let condition = inner.iter().map(|size| Expr::from(*size).less_or_equal(limit)).reduce(Expr::and)?;
        Some(SizeCase { condition, scope: scope.expecting(outer.clone(), each).expecting(inner.clone(), limit / 2) })
    };
    let team = |scope: &Scope| choose::team(program, scope, map, None, strategy, true);
    let mut wider = team(scope);
    let differs = |case: &SizeCase| std::mem::replace(&mut wider, team(&case.scope)) != wider;
    LIMITS.into_iter().filter_map(case).filter(differs).take(MOST_SIZE / size(&map.body)).collect()
}
