//! Runs all the work on a column in one sweep over its levels, so that what passes between the loops stays in registers.
//!
//! ```text
//! map k, i: t[k, i] = f(x[k, i])                        map i
//! map i                                           =>        declare t[2]
//!     for k: s = g(s, t[k - 1, i], t[k, i])                 for k
//!            u[k, i] = s                                        t[1] = f(x[k, i])
//! map k, i: y[k, i] = h(u[k, i], t[k, i])                       s = g(s, t[0], t[1]);  y[k, i] = h(s, t[1])
//!                                                               t[0] = t[1]
//! ```
//!
//! Needs a kernel that sweeps its columns already. The maps around it join it ([`group`]), their loops over levels become
//! one ([`sweep`]), and each temporary shrinks to the levels still needed ([`windows`]).

mod group;
mod reach;
mod sweep;
mod windows;

use crate::analysis::{Effects, Memory, Uses};
use crate::edit::each_list;
use crate::ir::{Axis, BufferKind, Program, Stmt};
use crate::{Context, Pass, Rewrite};
use group::Group;
use std::collections::BTreeSet;

/// A shorter loop is one over species, and is unrolled.
const FEWEST_LEVELS: i64 = 16;
/// So that the small programs of tests are fused too.
const FEWEST_FORCED_LEVELS: i64 = 4;

pub const PASS: Pass = Pass { name: "fuse-levels", run: fuse_levels };

#[derive(Clone, Copy)]
struct Settings {
    is_forced: bool,
}

impl Settings {
    fn is_of_levels(self, axis: &Axis) -> bool {
        let fewest = if self.is_forced { FEWEST_FORCED_LEVELS } else { FEWEST_LEVELS };
        !axis.var.is_rare() && axis.extent().as_int().is_none_or(|levels| levels >= fewest)
    }
}

fn fuse_levels(program: &mut Program, context: &mut Context) {
    let settings = match context.strategy.levels {
        Some(false) => return,
        forced => Settings { is_forced: forced.is_some() },
    };
    let mut uses = Uses::of(program, &program.body);
    each_list(program, &mut |program, site, list| {
        if site.in_map || list.iter().any(|stmt| matches!(stmt, Stmt::Label(_))) {
            return;
        }
        let mut position = 0;
        while position < list.len() {
            let attempt = |takes_tables| {
                let group = Group::around(program, &site.scope, settings, list, position, takes_tables)?;
                Some((fused(program, settings, &uses, list, &group)?, group))
            };
            if let Some(((kernel, replaced), group)) = [true, false].into_iter().find_map(attempt) {
                context.remark(&group.kernel.origin, Rewrite::Levels);
                context.note_progress(true);
                uses.add(program, std::slice::from_ref(&kernel));
                position = group.replace(list, kernel, &replaced);
            }
            position += 1;
        }
    });
}

/// The kernel, and the temporaries that it has no more need of. `None` unless one of those had levels.
fn fused(
    program: &mut Program,
    settings: Settings,
    uses: &Uses,
    list: &[Stmt],
    group: &Group,
) -> Option<(Stmt, BTreeSet<Memory>)> {
    let members: Vec<_> = group.members.iter().map(|position| list[*position].clone()).collect();
    let inside = Uses::of(program, &members);
    // The one other write is the declaration.
    let is_confined =
        |memory: &Memory| uses.counts(*memory) == (inside.counts(*memory).0, inside.counts(*memory).1 + 1);
    let declared =
        list.iter().filter_map(Stmt::declared).filter(|buffer| program[*buffer].kind == BufferKind::Temporary);
    let confined: BTreeSet<_> = declared.map(Memory::Buffer).filter(is_confined).collect();
    group.tables.is_subset(&confined).then_some(())?;

    let mut kernel = group.kernel.clone();
    kernel.body = sweep::fuse(program, settings, kernel.body, &group.reversible);
    let replaced = windows::shrink(program, &mut kernel, &confined)?;
    let used = Effects::of(program, &kernel.body);
    let unused = confined.into_iter().filter(|memory| !used.touches(*memory)).collect();
    group.tables.is_subset(&replaced).then_some((Stmt::Map(kernel), unused))
}
