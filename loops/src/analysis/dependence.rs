//! Whether two iterations of a loop or a map can touch one element, where at least one of them writes it.
//!
//! Each pair of accesses gives a set of linear constraints: the bounds and conditions around both, and equal subscripts.
//! Whatever is not linear in the axes is an unknown of its own, so every answer errs towards a dependence.

use super::{Effects, Memory, Mode, own_accesses};
use crate::ir::{Axis, BinaryOp, Element, Expr, Poly, Program, Stmt, Type, Var};
use offlow_core::affine::Constraints;
use offlow_core::expr::polynomial::Polynomial;
use std::collections::{BTreeMap, BTreeSet};

/// The accesses of a body, with what is known wherever each of them runs.
pub struct Dependences<'a> {
    program: &'a Program,
    /// Of the body, with its axes written.
    effects: Effects,
    /// Only to memory that the iterations write and share.
    sites: BTreeMap<Memory, Vec<Site<'a>>>,
}

#[derive(PartialEq)]
struct Site<'a> {
    mode: Mode,
    element: Option<&'a Element>,
    /// Comparisons that hold there.
    facts: Vec<Expr>,
}

/// Which of two accesses a value belongs to. One that never changes in the body belongs to both.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Instance {
    Both,
    First,
    Second,
}

type Unknown = (Instance, Expr);

impl<'a> Dependences<'a> {
    /// The variables that the body assigns are taken to be private to an iteration, as those of a map are.
    pub fn of(program: &'a Program, axes: &[Axis], body: &'a [Stmt]) -> Self {
        let mut effects = Effects::of(program, body);
        effects.writes.extend(axes.iter().map(|axis| Memory::Var(axis.var)));
        let mut private = BTreeSet::new();
        super::walk(body, &mut |stmt| private.extend(stmt.declared().map(Memory::Buffer)));
        let mut dependences = Self { program, effects, sites: BTreeMap::new() };
        let facts: Vec<_> = axes.iter().flat_map(bounds).collect();
        dependences.survey(body, &facts);
        dependences.sites.retain(|memory, _| !private.contains(memory));
        dependences
    }

    fn survey(&mut self, list: &'a [Stmt], facts: &[Expr]) {
        for stmt in list {
            own_accesses(self.program, stmt, &mut |access| {
                if access.is_addressed() && self.effects.writes.contains(&access.memory) {
                    let site = Site { mode: access.mode, element: access.named, facts: facts.to_vec() };
                    let known = self.sites.entry(access.memory).or_default();
                    known.extend(Some(site).filter(|site| !known.contains(site)));
                }
            });
            let inner = [facts.to_vec(), stmt.axes().iter().flat_map(bounds).collect()].concat();
            stmt.bodies().into_iter().for_each(|body| self.survey(body, &inner));
        }
    }

    /// The memory in which two iterations that differ along this axis may meet, other than to update it alike.
    pub fn carried_by(&self, axis: Var) -> Option<Memory> {
        let meet = |first: &Site<'_>, second: &Site<'_>| {
            let commute = first.mode == second.mode && first.mode != Mode::Write;
            !commute && self.may_meet(first, second, axis)
        };
        let is_carried = |(memory, sites): &(&Memory, &Vec<Site<'_>>)| {
            **memory == Memory::World || sites.iter().any(|first| sites.iter().any(|second| meet(first, second)))
        };
        self.sites.iter().find(is_carried).map(|(memory, _)| *memory)
    }

    /// Whether the first access may touch an element that the second touches further along the axis.
    fn may_meet(&self, first: &Site<'_>, second: &Site<'_>, axis: Var) -> bool {
        let (Some(a), Some(b)) = (first.element, second.element) else { return true };
        if a.buffer != b.buffer || self.effects.writes.contains(&Memory::Aim(a.buffer)) {
            return true;
        }
        let mut system = System { dependences: self, constraints: Constraints::default() };
        for (site, instance) in [(first, Instance::First), (second, Instance::Second)] {
            site.facts.iter().for_each(|fact| system.assume(fact, instance));
        }
        let position = Expr::Var(axis).polynomial();
        let (earlier, later) = (system.linear(&position, Instance::First), system.linear(&position, Instance::Second));
        system.constraints.less(&earlier, &later);
        a.indices.iter().zip(&b.indices).for_each(|(a, b)| system.equate(&a.polynomial(), &b.polynomial()));
        system.constraints.may_hold()
    }

    /// Whether the value is the same throughout the body.
    fn is_invariant(&self, expr: &Expr) -> bool {
        self.effects.keeps(self.program, expr)
    }
}

fn bounds(axis: &Axis) -> [Expr; 2] {
    [axis.start.clone().less_or_equal(axis.var), Expr::from(axis.var).less(axis.end.clone())]
}

struct System<'d, 'a> {
    dependences: &'d Dependences<'a>,
    constraints: Constraints<Unknown>,
}

impl System<'_, '_> {
    fn assume(&mut self, fact: &Expr, instance: Instance) {
        let Expr::Binary(op @ (BinaryOp::Lt | BinaryOp::Le), a, b) = fact else { return };
        // What the body assigns may have changed between the test and the access.
        let is_steady = |part: &Expr| !matches!(part, Expr::Load(_) | Expr::Var(_)) || self.is_steady(part);
        if a.ty() != Type::INDEX || fact.any(&|part| !is_steady(part)) {
            return;
        }
        let (a, b) = (self.linear(&a.polynomial(), instance), self.linear(&b.polynomial(), instance));
        if *op == BinaryOp::Lt { self.constraints.less(&a, &b) } else { self.constraints.at_most(&a, &b) }
    }

    fn is_steady(&self, part: &Expr) -> bool {
        self.dependences.is_invariant(part) || matches!(part, Expr::Var(var) if var.is_index())
    }

    /// Requires a subscript of the first access to equal one of the second.
    fn equate(&mut self, a: &Poly, b: &Poly) {
        let (a, b) = (self.linear(a, Instance::First), self.linear(b, Instance::Second));
        self.constraints.equal(&a, &b);
        self.equate_rows(&a, &b);
    }

    /// Two flat subscripts such as `i * N + j` are equal only if their rows are, provided that `j` stays within `0..N`.
    fn equate_rows(&mut self, a: &Polynomial<Unknown>, b: &Polynomial<Unknown>) {
        let is_fixed = |(instance, _): &&Unknown| *instance == Instance::Both;
        let mixed = a.terms().filter(|(atoms, _)| !atoms.iter().all(|atom| is_fixed(&atom)));
        let lengths: BTreeSet<_> = mixed.flat_map(|(atoms, _)| atoms.iter().filter(is_fixed).cloned()).collect();
        for length in lengths.into_iter().map(Polynomial::atom) {
            let [(row, column), (other_row, other_column)] = [a, b].map(|index| index.divide(&length));
            let are_near = |x: &Polynomial<Unknown>, y: &Polynomial<Unknown>| {
                let beyond = x.plus_scaled(1, &Polynomial::constant(1)).zip(y.plus_scaled(1, &length));
                beyond.is_some_and(|(x, y)| self.constraints.proves_at_most(&x, &y))
            };
            if are_near(&column, &other_column) && are_near(&other_column, &column) {
                self.constraints.equal(&row, &other_row);
                self.constraints.equal(&column, &other_column);
                return self.equate_rows(&row, &other_row);
            }
        }
    }

    /// The polynomial over unknowns, whose own bounds are added to the constraints.
    fn linear(&mut self, polynomial: &Poly, instance: Instance) -> Polynomial<Unknown> {
        let mut sum = Polynomial::constant(0);
        for (atoms, coefficient) in polynomial.terms() {
            let mut factors = atoms.iter().map(|atom| self.unknown(atom, instance));
            let term = factors.try_fold(Polynomial::constant(1), |product, factor| product.times(&factor));
            let Some(next) = term.and_then(|term| sum.plus_scaled(coefficient, &term)) else {
                return Polynomial::atom((instance, Expr::from_polynomial(polynomial)));
            };
            sum = next;
        }
        sum
    }

    fn unknown(&mut self, atom: &Expr, instance: Instance) -> Polynomial<Unknown> {
        let owner = if self.dependences.is_invariant(atom) { Instance::Both } else { instance };
        let value = Polynomial::atom((owner, atom.clone()));
        let Expr::Binary(op, a, b) = atom else { return value };
        match (op, b.as_int()) {
            (BinaryOp::Min | BinaryOp::Max, _) => {
                for operand in [a, b] {
                    let operand = self.linear(&operand.polynomial(), instance);
                    let (least, most) = if *op == BinaryOp::Min { (&value, &operand) } else { (&operand, &value) };
                    self.constraints.at_most(least, most);
                }
            }
            (BinaryOp::FloorDiv, Some(divisor @ 1..)) => {
                if let Some(rest) = self.linear(&a.polynomial(), instance).plus_scaled(-divisor, &value) {
                    self.constraints.at_most(&Polynomial::constant(0), &rest);
                    self.constraints.less(&rest, &Polynomial::constant(divisor));
                }
            }
            _ => {}
        }
        value
    }
}
