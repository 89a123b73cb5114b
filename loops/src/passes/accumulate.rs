//! Gathers the updates of one element in a variable, so that memory is updated once and a back end sees a reduction.

use crate::edit::each_list;
use crate::ir::{Expr, Map, Program, Side, Stmt};
use crate::reduction::{accumulate, accumulated, kept_and_reduced};

/// A map on the device that stands outside every other is left alone unless it is a contraction: how best to split it
/// depends on the kernel.
pub fn accumulate_in_variables(program: &mut Program) {
    each_list(program, &mut |program, site, list| {
        for stmt in std::mem::take(list) {
            let Stmt::Map(mut map) = stmt else {
                list.push(stmt);
                continue;
            };
            let is_free = site.in_map || map.side == Side::Host;
            if let Some((kept, reduced)) = kept_and_reduced(program, &map).filter(|(kept, _)| !kept.is_empty()) {
                let is_contraction = kept.len() >= 2 && reduced.len() == 1 && map.body.len() == 1 && !site.in_map;
                if (is_free && map.axes.starts_with(&kept)) || (is_contraction && has_two_factors(&map)) {
                    let elements = accumulated(program, &map.axes, &map.body, &kept);
                    let body = std::mem::take(&mut map.body);
                    map.body = accumulate(program, Stmt::Map(map.with(reduced, body)), elements);
                    map.axes = kept;
                }
            }
            let elements = if is_free { accumulated(program, &map.axes, &map.body, &[]) } else { vec![] };
            list.extend(accumulate(program, Stmt::Map(map), elements));
        }
    });
}

/// Whether the map sums values that neighbouring results share.
fn has_two_factors(map: &Map) -> bool {
    let mut shared = 0;
    for expr in map.body[0].exprs() {
        expr.walk(&mut |part| {
            let lacks_an_axis = || !map.axes.iter().all(|axis| part.uses(axis.var));
            shared += usize::from(matches!(part, Expr::Load(element) if element.indices.len() > 1) && lacks_an_axis());
        });
    }
    shared >= 2
}
