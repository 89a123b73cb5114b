//! Turns a loop in a kernel that only accumulates into one element into a reduction.
//!
//! ```text
//! map i                                     map i
//!     for k: y[i] = y[i] + A[i, k]    =>        map k: atomic y[i] += A[i, k]
//! ```
//!
//! Needs loops sunk into their maps. It is done where the maps around the loop leave the card idle, or where the sum may
//! be a matrix product.

use super::accumulate::{ENOUGH_THREADS, is_contraction};
use crate::analysis::{Effects, Footprint, Memory, Uses, as_update};
use crate::edit::{Site, each_list};
use crate::ir::{Element, Expr, For, Map, Program, Reduction, Side, Stmt, Target};
use crate::{Context, Pass, Rewrite};

/// A shorter loop is unrolled, and needs no help.
const FEWEST_TRIPS: f64 = 17.0;

pub const PASS: Pass = Pass { name: "loop-sums", run: parallelise_sums };

fn parallelise_sums(program: &mut Program, context: &mut Context) {
    let uses = Uses::of(program, &program.body);
    each_list(program, &mut |program, site, list| {
        for stmt in std::mem::take(list) {
            match stmt {
                Stmt::For(repeated) if let Some(sum) = Sum::of(program, site, &uses, &repeated) => {
                    context.remark(&repeated.origin, Rewrite::Reduction);
                    context.note_progress(true);
                    list.extend(sum.in_place_of(program, repeated));
                }
                _ => list.push(stmt),
            }
        }
    });
}

/// The last statement of a loop, as `to = to op term`.
struct Sum {
    to: Element,
    reduction: Reduction,
    term: Expr,
    /// The loop also reads other elements of the same buffer.
    has_neighbours: bool,
}

impl Sum {
    fn of(program: &Program, site: &Site, uses: &Uses, repeated: &For) -> Option<Self> {
        let (last, before) =
            repeated.body.split_last().filter(|_| site.side == Some(Side::Device) && !site.is_laid_out)?;
        let (to, reduction, term) = as_sum(last)?;
        let axes = std::slice::from_ref(&repeated.axis);
        let pays = site.iterations() < program.machine.times(ENOUGH_THREADS)
            || is_contraction(&[&site.map_axes, axes].concat(), &repeated.body);
        if !pays || site.scope.trips(&repeated.axis) < FEWEST_TRIPS || !are_private(program, uses, repeated, before) {
            return None;
        }
        let updating = [before, &[Stmt::update(Target::Element(to.clone()), reduction, term.clone(), true)]].concat();
        let (footprint, scope) =
            (Footprint::of_body(program, axes, &updating), site.scope.inside(program, axes, &updating));
        let is_before = |a: &Expr, b: &Expr| !a.has_load() && scope.proves_at_most(&(a.clone() + 1), b);
        let is_apart =
            |read: &Element| read.indices.iter().zip(&to.indices).any(|(a, b)| is_before(a, b) || is_before(b, a));
        let reads: Vec<_> =
            footprint.accesses.get(&Memory::Buffer(to.buffer))?.iter().filter(|access| !access.writes()).collect();
        let bounds = [repeated.axis.start.clone(), repeated.axis.end.clone()];
        let is_possible = footprint.is_fixed_by(&to.indices, &[])
            && footprint.is_fixed_by(&bounds, &[])
            && reads.iter().all(|read| read.element.is_some_and(is_apart));
        is_possible.then(|| Self { to: to.clone(), reduction, term, has_neighbours: !reads.is_empty() })
    }

    fn in_place_of(self, program: &mut Program, For { axis, mut body, origin, .. }: For) -> Vec<Stmt> {
        let Self { to, reduction, term, has_neighbours } = self;
        let (runs, ty) = (axis.start.clone().less(axis.end.clone()), to.buffer.ty);
        let part = (ty.scalar().filter(|_| has_neighbours)).map(|ty| {
            (program.add_var(format!("{}_part", program[to.buffer].name), ty), Expr::identity(reduction, ty))
        });
        body.pop();
        body.push(match &part {
            Some((part, _)) => Stmt::update(Target::Var(*part), reduction, term, false),
            None => Stmt::update(Target::Element(to.clone()), reduction, term, true),
        });
        let map = Stmt::Map(Map::new(vec![axis], body, Side::Device, origin));
        let Some((part, identity)) = part else { return vec![map] };
        let total = Stmt::update(Target::Element(to), reduction, part, true);
        vec![Stmt::set(part, identity), map, Stmt::when(runs, vec![total])]
    }
}

fn as_sum(stmt: &Stmt) -> Option<(&Element, Reduction, Expr)> {
    let (Target::Element(to), reduction, term) = as_update(stmt)? else { return None };
    let may_overflow_in_parts = reduction == Reduction::Product && to.buffer.ty.is_inexact();
    to.buffer.ty.scalar().filter(|ty| ty.bytes() >= 4 && !may_overflow_in_parts).map(|_| (to, reduction, term))
}

/// Whether the statements only set variables that no other trip, and nothing after the loop, can see.
fn are_private(program: &Program, uses: &Uses, repeated: &For, statements: &[Stmt]) -> bool {
    let (inside, mut so_far) = (Uses::of(program, &repeated.body), Effects::default());
    statements.iter().all(|stmt| {
        so_far.add(&Effects::of_one(program, stmt));
        matches!(stmt, Stmt::Assign(Target::Var(var), _)
            if !so_far.reads.contains(&Memory::Var(*var)) && uses.are_all_in(&inside, Memory::Var(*var)))
    })
}
