//! Turns a loop in a kernel that only accumulates into one element into a reduction.
//!
//! Needs loops sunk into their maps. It is done where the maps around the loop leave the card idle, or where the sum may
//! be a matrix product.

use super::Context;
use super::accumulate::{ENOUGH_THREADS, is_contraction};
use crate::analysis::{Effects, Footprint, Memory, Uses};
use crate::edit::{Site, each_list};
use crate::ir::{BinaryOp, Combine, Element, Expr, For, Map, Program, Reduction, Side, Stmt, Target, UnaryOp, Update};

const FEWEST_TRIPS: f64 = 17.0;

/// Returns whether any loop was turned.
pub fn parallelise_sums(program: &mut Program, context: &mut Context) -> bool {
    let (uses, notes) = (Uses::of(program, &program.body), context.notes.len());
    each_list(program, &mut |program, site, list| {
        for stmt in std::mem::take(list) {
            match stmt {
                Stmt::For(repeated) if let Some(sum) = Sum::of(program, site, &uses, &repeated) => {
                    context.notes.push(format!("loop {} is a reduction", repeated.origin.label()));
                    list.extend(sum.in_place_of(program, repeated));
                }
                _ => list.push(stmt),
            }
        }
    });
    context.notes.len() > notes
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
        let (to, reduction, term) = as_update(last)?;
        let axes = std::slice::from_ref(&repeated.axis);
        let pays =
            site.iterations() < ENOUGH_THREADS || is_contraction(&[&site.map_axes, axes].concat(), &repeated.body);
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
        let map = Stmt::Map(Map { axes: vec![axis], body, side: Side::Device, origin, block_size: None });
        let Some((part, identity)) = part else { return vec![map] };
        let total = Stmt::update(Target::Element(to), reduction, part, true);
        vec![Stmt::set(part, identity), map, Stmt::when(runs, vec![total])]
    }
}

fn as_update(stmt: &Stmt) -> Option<(&Element, Reduction, Expr)> {
    let (to, reduction, term) = match stmt {
        Stmt::Update(Update { to: Target::Element(to), combine: Combine::Known(reduction), value, .. }) => {
            (to, *reduction, value.clone())
        }
        Stmt::Assign(Target::Element(to), Expr::Binary(op, a, b)) => {
            let is_own = |side: &Expr| matches!(side, Expr::Load(element) if element == to);
            match op {
                BinaryOp::Add if is_own(b) => (to, Reduction::Sum, (**a).clone()),
                _ if !is_own(a) => return None,
                BinaryOp::Sub => (to, Reduction::Sum, Expr::unary(UnaryOp::Neg, (**b).clone())),
                _ => (to, Reduction::of(*op)?, (**b).clone()),
            }
        }
        _ => return None,
    };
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
