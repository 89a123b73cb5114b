//! The dependences among the accesses of a piece of the loop form.
//!
//! It describes each access to [`offlow_core::dependence`] by its subscripts, and by the bounds and conditions around it.
//! Whatever is not integer arithmetic on axes and fixed values is an unknown of its own.

use super::{Effects, Memory, Mode, own_accesses};
use crate::ir::{Axis, BinaryOp, Element, Expr, Program, Reduction, Stmt, Type, UnaryOp, Var};
use offlow_core::dependence::{Footprint, Meeting, at_most, less, not};
use offlow_core::{Expr as Term, Name};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cell::RefCell;
use std::collections::BTreeMap;

/// The accesses of a body, with what is known wherever each of them runs.
pub struct Dependences<'a> {
    program: &'a Program,
    /// Of the body, with its axes written.
    pub effects: Effects,
    /// Those of the body and those inside it.
    axes: FxHashSet<Var>,
    unknowns: RefCell<FxHashMap<Expr, Name>>,
    /// Only to memory that the iterations write and share.
    pub sites: BTreeMap<Memory, Vec<Site<'a>>>,
}

pub struct Site<'a> {
    pub stmt: &'a Stmt,
    pub mode: Mode,
    /// As the statement names it.
    pub element: Option<&'a Element>,
    footprint: Footprint,
}

impl Site<'_> {
    /// Whether it matters which of the two comes first, if they meet. Sums of real numbers may change their rounding
    /// unless `strict_fp`, but a part of a product can overflow where the running product does not.
    pub fn conflicts(&self, other: &Self, strict_fp: bool) -> bool {
        let is_inexact = self.element.is_none_or(|element| element.buffer.ty.is_inexact());
        match self.mode {
            _ if self.mode != other.mode => true,
            Mode::Read => false,
            Mode::Write | Mode::Update(None) => true,
            Mode::Update(Some(Reduction::Sum)) => is_inexact && strict_fp,
            Mode::Update(Some(Reduction::Product)) => is_inexact,
            Mode::Update(Some(_)) => false,
        }
    }
}

impl<'a> Dependences<'a> {
    /// The variables that the body assigns are taken to be private to an iteration, as those of a map are.
    pub fn of(program: &'a Program, axes: &[Axis], body: &'a [Stmt]) -> Self {
        let mut effects = Effects::of(program, body);
        effects.writes.extend(axes.iter().map(|axis| Memory::Var(axis.var)));
        let (mut private, mut all_axes) =
            (FxHashSet::default(), axes.iter().map(|axis| axis.var).collect::<FxHashSet<_>>());
        super::walk(body, &mut |stmt| {
            private.extend(stmt.declared().map(Memory::Buffer));
            all_axes.extend(stmt.axes().iter().map(|axis| axis.var));
        });
        let mut dependences =
            Self { program, effects, axes: all_axes, unknowns: RefCell::default(), sites: BTreeMap::new() };
        let conditions = dependences.bounds(axes);
        dependences.survey(body, &conditions);
        dependences.sites.retain(|memory, _| !private.contains(memory));
        dependences
    }

    /// Every ordered pair of accesses to one memory, of which one writes.
    pub fn pairs(&self) -> impl Iterator<Item = (Memory, &Site<'a>, &Site<'a>)> {
        let all = self.sites.iter().flat_map(|(memory, sites)| {
            sites.iter().flat_map(move |first| sites.iter().map(move |second| (*memory, first, second)))
        });
        all.filter(|(_, first, second)| first.mode != Mode::Read || second.mode != Mode::Read)
    }

    /// The ways in which the two may meet with the second in a later iteration: one for each axis that may be the
    /// outermost to differ.
    pub fn across(&self, first: &Site<'_>, second: &Site<'_>, axes: &[Var]) -> impl Iterator<Item = Meeting<'static>> {
        let mut alike = self.meeting(first, second);
        let positions: Vec<_> = axes.iter().map(|axis| self.term(&(*axis).into())).collect();
        let later = positions.into_iter().map(move |position| {
            let later = alike.given(&less(position.clone(), alike.at_second(&position)));
            alike.assume_same(&position, &position);
            later
        });
        later.filter(Meeting::may_happen)
    }

    /// How the two may meet in one iteration of all these axes.
    pub fn within(&self, first: &Site<'_>, second: &Site<'_>, axes: &[Var]) -> Option<Meeting<'static>> {
        let mut alike = self.meeting(first, second);
        axes.iter().map(|axis| self.term(&(*axis).into())).for_each(|position| alike.assume_same(&position, &position));
        alike.may_happen().then_some(alike)
    }

    /// The memory in which different iterations may meet, so that their order matters.
    pub fn carried(&self, axes: &[Var], strict_fp: bool) -> impl Iterator<Item = Memory> {
        let is_carried = move |sites: &[Site<'_>]| {
            let meet =
                |a: &Site<'_>, b: &Site<'_>| a.conflicts(b, strict_fp) && self.across(a, b, axes).next().is_some();
            sites.iter().any(|first| sites.iter().any(|second| meet(first, second)))
        };
        self.sites.iter().filter(move |(_, sites)| is_carried(sites)).map(|(memory, _)| *memory)
    }

    /// The memory in which different iterations may meet at all, even by updates whose order does not matter. It may repeat.
    pub fn contended(&self, axes: &[Var]) -> impl Iterator<Item = Memory> {
        let met = self.pairs().filter(move |(_, first, second)| self.across(first, second, axes).next().is_some());
        met.map(|(memory, ..)| memory)
    }

    /// Whether the order along one axis could show, whatever the other axes do.
    pub fn orders(&self, axis: Var) -> bool {
        let position = self.term(&axis.into());
        self.effects.writes.contains(&Memory::World)
            || self.pairs().any(|(_, first, second)| {
                first.conflicts(second, false) && self.meeting(first, second).may_rise(&position, &position)
            })
    }

    /// What is true when the two touch one element.
    pub fn meeting(&self, first: &Site<'_>, second: &Site<'_>) -> Meeting<'static> {
        let are_comparable = first
            .element
            .zip(second.element)
            .is_some_and(|(a, b)| a.buffer == b.buffer && !self.effects.writes.contains(&Memory::Aim(a.buffer)));
        let anywhere = Footprint { ranges: vec![], conditions: first.footprint.conditions.clone() };
        Meeting::of(if are_comparable { &first.footprint } else { &anywhere }, &second.footprint, &varies)
    }

    /// An index or a condition, as the dependence test reads it.
    pub fn term(&self, expr: &Expr) -> Term {
        use BinaryOp::{Add, And, FloorDiv, Max, Min, Mod, Mul, Or, Sub};
        match expr {
            Expr::Int(value, _) if expr.ty() == Type::INDEX => Term::Int(*value),
            Expr::Int(value, _) if expr.ty() == Type::BOOL => Term::Bool(*value != 0),
            Expr::Unary(op @ UnaryOp::Not, a) => Term::unary(*op, self.term(a)),
            Expr::Unary(op @ UnaryOp::Neg, a) if a.ty() == Type::INDEX => Term::unary(*op, self.term(a)),
            Expr::Binary(op @ (And | Or), a, b) if a.ty() == Type::BOOL => {
                Term::binary(*op, self.term(a), self.term(b))
            }
            Expr::Binary(op, a, b)
                if a.ty() == Type::INDEX
                    && (op.is_comparison() || matches!(op, Add | Sub | Mul | Min | Max | FloorDiv | Mod)) =>
            {
                Term::binary(*op, self.term(a), self.term(b))
            }
            _ => Term::Name(self.unknown(expr)),
        }
    }

    fn unknown(&self, expr: &Expr) -> Name {
        let mut unknowns = self.unknowns.borrow_mut();
        let number = unknowns.len();
        let name = || format!("{}{number}", if self.effects.keeps(self.program, expr) { 'p' } else { VARYING }).into();
        unknowns.entry(expr.clone()).or_insert_with(name).clone()
    }

    fn survey(&mut self, list: &'a [Stmt], conditions: &[Term]) {
        for stmt in list {
            let mut accesses = vec![];
            own_accesses(self.program, stmt, &mut |access| accesses.push(access));
            accesses.retain(|access| access.is_addressed() && self.effects.writes.contains(&access.memory));
            for access in accesses {
                let subscripts = access.named.iter().flat_map(|element| &element.indices).map(|index| self.term(index));
                let footprint = Footprint::of_element(subscripts, conditions.to_vec());
                let site = Site { stmt, mode: access.mode, element: access.named, footprint };
                let known = self.sites.entry(access.memory).or_default();
                let is_same = |other: &Site<'_>| {
                    std::ptr::eq(other.stmt, stmt) && (other.mode, other.element) == (site.mode, site.element)
                };
                if !known.iter().any(is_same) {
                    known.push(site);
                }
            }
            match stmt {
                Stmt::If(condition, then, otherwise) if self.is_steady(condition) => {
                    let condition = self.term(condition);
                    self.survey(then, &[conditions, std::slice::from_ref(&condition)].concat());
                    self.survey(otherwise, &[conditions, &[not(condition)]].concat());
                }
                _ => {
                    let inner = [conditions, &self.bounds(stmt.axes())].concat();
                    stmt.bodies().into_iter().for_each(|body| self.survey(body, &inner));
                }
            }
        }
    }

    fn bounds(&self, axes: &[Axis]) -> Vec<Term> {
        let of_axis = |axis: &Axis| {
            let position = self.term(&axis.var.into());
            let from = self.is_steady(&axis.start).then(|| at_most(self.term(&axis.start), position.clone()));
            from.into_iter().chain(self.is_steady(&axis.end).then(|| less(position, self.term(&axis.end))))
        };
        axes.iter().flat_map(of_axis).collect()
    }

    /// Whether only the axes change it. Anything else may have changed between a test and the access under it.
    fn is_steady(&self, expr: &Expr) -> bool {
        let mut is_steady = true;
        super::expr_accesses(self.program, expr, &mut |access| {
            is_steady &= !self.effects.writes.contains(&access.memory)
                || matches!(access.memory, Memory::Var(var) if self.axes.contains(&var));
        });
        is_steady
    }
}

/// Begins the names of the unknowns that change within the body.
const VARYING: char = '#';

fn varies(name: &Name) -> bool {
    name.starts_with(VARYING)
}
