//! The part of a loop's body that works something out, without the stores that would keep it from running twice.

use crate::analysis::{Effects, Memory, any, walk};
use crate::ir::{BufferId, Element, Expr, Program, Stmt, Target, Update, Var};
use crate::passes::{dead_code, single_use};
use std::collections::BTreeSet;

/// Gives the statement that stands in for a store, if any does.
pub type StandIn<'a> = &'a dyn Fn(&Element) -> Option<Stmt>;

/// What is needed for the stand-ins and for the last values of `results`. `None` if that reads what the body stores.
pub fn without_stores(
    program: &mut Program,
    body: &[Stmt],
    results: &BTreeSet<Var>,
    stand_in: StandIn<'_>,
) -> Option<Vec<Stmt>> {
    let mut private = BTreeSet::new();
    walk(body, &mut |stmt| private.extend(stmt.declared()));
    let stale = program.add_index("stale");
    let mut slice = Slicer { program, private, stored: Effects::default(), stale, stand_in }.list(body);
    // Tidying leaves these alone, and so keeps the results.
    let readers: Vec<_> = results.iter().map(|var| Stmt::While(Expr::from(*var), vec![])).collect();
    slice.extend(readers.iter().cloned());
    dead_code::remove_dead_code(program, &mut slice);
    single_use::inline_single_uses(program, &mut slice);
    slice.truncate(slice.len() - readers.len());
    (!any(&slice, |stmt| stmt.exprs().iter().any(|expr| expr.uses(stale)))).then_some(slice)
}

struct Slicer<'a> {
    program: &'a Program,
    private: BTreeSet<BufferId>,
    /// What the body may have stored to so far.
    stored: Effects,
    /// Takes the place of what is loaded from there.
    stale: Var,
    stand_in: StandIn<'a>,
}

impl Slicer<'_> {
    fn list(&mut self, list: &[Stmt]) -> Vec<Stmt> {
        list.iter().filter_map(|stmt| self.statement(stmt)).collect()
    }

    fn statement(&mut self, stmt: &Stmt) -> Option<Stmt> {
        if matches!(stmt, Stmt::For(_) | Stmt::While(..) | Stmt::Map(_)) {
            self.note_stores(stmt);
        }
        let (mut kept, is_store) = match stmt {
            Stmt::Assign(Target::Element(to), _) | Stmt::Update(Update { to: Target::Element(to), .. })
                if !self.private.contains(&to.buffer) =>
            {
                ((self.stand_in)(to), true)
            }
            _ => (Some(stmt.clone()), false),
        };
        kept.iter_mut().flat_map(Stmt::exprs_mut).for_each(|expr| self.mark_stale_loads(expr));
        for (own, original) in kept.iter_mut().filter(|_| !is_store).flat_map(Stmt::bodies_mut).zip(stmt.bodies()) {
            *own = self.list(original);
        }
        if is_store {
            self.note_stores(stmt);
        }
        kept
    }

    fn note_stores(&mut self, stmt: &Stmt) {
        let is_shared = |memory: &Memory| match memory {
            Memory::Buffer(buffer) => !self.private.contains(buffer),
            _ => *memory == Memory::Overlapping,
        };
        self.stored.writes.extend(Effects::of_one(self.program, stmt).writes.into_iter().filter(is_shared));
    }

    fn mark_stale_loads(&self, expr: &mut Expr) {
        expr.rewrite(&mut |part| {
            if matches!(part, Expr::Load(_)) && !self.stored.keeps(self.program, part) {
                *part = Expr::Composite(crate::ir::Composite::Convert, part.ty(), vec![self.stale.into()]);
            }
        });
    }
}
