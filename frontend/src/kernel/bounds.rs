//! Sets of integer points, each given as bounds: polynomials that are at least zero.

use super::{Kernel, Names};
use offlow_core::affine::Constraints;
use offlow_core::expr::polynomial::Polynomial;
use offlow_core::expr::{BinaryOp, UnaryOp};
use offlow_core::{Expr, Name, Result};

pub(super) type Bound = Polynomial<Expr>;

/// A projection keeps no more than this, which only loosens it.
const MOST_BOUNDS: usize = 64;

pub(super) fn at_most(a: &Expr, b: &Expr) -> Bound {
    Bound::from(&(b.clone() - a.clone()))
}

pub(super) fn less(a: &Expr, b: &Expr) -> Bound {
    at_most(&(a.clone() + 1.into()), b)
}

/// What follows if a condition has this truth. `is_index` says which comparisons may be used.
pub(super) fn implied(condition: &Expr, truth: bool, is_index: &dyn Fn(&Expr) -> bool) -> Vec<Bound> {
    use BinaryOp::{And, Eq, Ge, Gt, Le, Lt, Ne, Or};
    let (op, a, b) = match condition {
        Expr::Unary(UnaryOp::Not, inner) => return implied(inner, !truth, is_index),
        Expr::Binary(op, a, b) => (*op, &**a, &**b),
        _ => return vec![],
    };
    match (op, truth) {
        (And, true) | (Or, false) => [a, b].into_iter().flat_map(|side| implied(side, truth, is_index)).collect(),
        _ if !is_index(a) || !is_index(b) => vec![],
        (Le, true) | (Gt, false) => vec![at_most(a, b)],
        (Lt, true) | (Ge, false) => vec![less(a, b)],
        (Ge, true) | (Lt, false) => vec![at_most(b, a)],
        (Gt, true) | (Le, false) => vec![less(b, a)],
        (Eq, true) | (Ne, false) => vec![at_most(a, b), at_most(b, a)],
        _ => vec![],
    }
}

/// The bound as a comparison that has no negative terms.
pub(super) fn condition(bound: &Bound) -> Expr {
    let slopes = || bound.terms().filter(|(atoms, _)| !atoms.is_empty()).map(|(_, slope)| slope.abs());
    let common = slopes().min().filter(|least| slopes().all(|slope| slope % least == 0));
    let bound = Bound::from(&bound.to_expr().floor_div(common.unwrap_or(1).into()));
    let side = |sign: i64| {
        let terms = bound.terms().filter(|(_, coefficient)| coefficient.signum() == sign);
        terms.fold(Expr::Int(0), |sum, (atoms, by)| sum + Expr::product(atoms.iter().cloned()) * by.abs().into())
    };
    match bound.terms().any(|(atoms, coefficient)| atoms.is_empty() && coefficient == -1) {
        true => Expr::binary(BinaryOp::Lt, (side(-1) - 1.into()).simplified(), side(1).simplified()),
        false => Expr::binary(BinaryOp::Le, side(-1).simplified(), side(1).simplified()),
    }
}

pub(super) fn names(bound: &Bound) -> impl Iterator<Item = &Name> {
    bound.terms().flat_map(|(atoms, _)| atoms).flat_map(Expr::names)
}

pub(super) fn substituted(bound: &Bound, value_of: &impl Fn(&Name) -> Option<Expr>) -> Bound {
    let mut expr = bound.to_expr();
    expr.substitute(value_of);
    Bound::from(&expr)
}

/// The coefficient of an atom and the other terms, if it appears in no other way.
pub(super) fn linear(bound: &Bound, atom: &Expr) -> Option<(i64, Bound)> {
    let (coefficient, rest) = bound.divide(&Bound::atom(atom.clone()));
    let is_hidden = atom.as_name().is_some_and(|name| names(&rest).any(|other| other == name));
    coefficient.as_constant().filter(|_| !is_hidden).map(|coefficient| (coefficient, rest))
}

/// What the divisions, remainders and extremes in these bounds are known to satisfy.
pub(super) fn definitions(bounds: &[Bound]) -> Vec<Bound> {
    let mut facts = vec![];
    for atom in bounds.iter().flat_map(Bound::terms).flat_map(|(atoms, _)| atoms) {
        atom.walk(&mut |part| match part {
            Expr::Binary(op @ (BinaryOp::FloorDiv | BinaryOp::Mod), a, b) if b.as_int().is_some_and(|by| by > 0) => {
                let rest = (**a).clone() - (**a).clone().floor_div((**b).clone()) * (**b).clone();
                facts.extend([at_most(&0.into(), &rest), less(&rest, b)]);
                facts.extend([at_most(part, &rest), at_most(&rest, part)].into_iter().filter(|_| *op == BinaryOp::Mod));
            }
            Expr::Binary(BinaryOp::Mod, _, b) => facts.extend([at_most(&0.into(), part), less(part, b)]),
            Expr::Binary(BinaryOp::Min, a, b) => facts.extend([at_most(part, a), at_most(part, b)]),
            Expr::Binary(BinaryOp::Max, a, b) => facts.extend([at_most(a, part), at_most(b, part)]),
            _ => {}
        });
    }
    facts.sort();
    facts.dedup();
    facts
}

/// `false` only if no point satisfies them all.
pub(super) fn may_hold(bounds: &[Bound]) -> bool {
    let (mut system, zero) = (Constraints::default(), Bound::constant(0));
    let all = [bounds, &definitions(bounds)].concat();
    for bound in &all {
        match zero.plus_scaled(-1, bound).is_some_and(|opposite| all.contains(&opposite)) {
            true => system.equal(&zero, bound),
            false => system.at_most(&zero, bound),
        }
    }
    system.may_hold()
}

pub(super) fn proves(facts: &[Bound], bound: &Bound) -> bool {
    facts.contains(bound) || !may_hold(&[facts, &[less(&bound.to_expr(), &0.into())]].concat())
}

/// Without those that follow from the facts and the rest.
pub(super) fn essential(mut bounds: Vec<Bound>, facts: &[Bound]) -> Vec<Bound> {
    for at in (0..bounds.len()).rev() {
        if proves(&[facts, &bounds[..at], &bounds[at + 1..]].concat(), &bounds[at]) {
            bounds.remove(at);
        }
    }
    bounds
}

/// The shadow of a set, once every atom that is not `kept` is left out.
pub(super) fn projected(mut bounds: Vec<Bound>, kept: &dyn Fn(&Expr) -> bool) -> Vec<Bound> {
    bounds.retain(|bound| bound.terms().all(|(atoms, _)| atoms.len() < 2 || atoms.iter().all(kept)));
    loop {
        let Some(atom) =
            bounds.iter().flat_map(Bound::terms).flat_map(|(atoms, _)| atoms).find(|it| !kept(it)).cloned()
        else {
            return bounds;
        };
        let slope = |bound: &Bound| bound.terms().find(|(atoms, _)| *atoms == [atom.clone()]).map_or(0, |(_, by)| by);
        let sloped: Vec<_> = bounds.extract_if(.., |bound| slope(bound) != 0).collect();
        for low in sloped.iter().filter(|bound| slope(bound) > 0) {
            let combined = |high: &Bound| low.times(&Bound::constant(-slope(high)))?.plus_scaled(slope(low), high);
            bounds.extend(sloped.iter().filter(|bound| slope(bound) < 0).filter_map(combined));
        }
        bounds.retain(|bound| bound.as_constant().is_none());
        bounds.sort();
        bounds.dedup();
        bounds.truncate(MOST_BOUNDS);
    }
}

/// The values that a name is at least, and those that it is at most.
pub(super) fn limits(bounds: &[Bound], name: &Name) -> [Vec<Expr>; 2] {
    let mut limits = [vec![], vec![]];
    for (slope, rest) in bounds.iter().filter_map(|bound| linear(bound, &Expr::Name(name.clone()))) {
        let (side, limit) = match slope {
            0 => continue,
            1.. => (0, (Expr::Int(slope - 1) - rest.to_expr()).floor_div(slope.into())),
            _ => (1, rest.to_expr().floor_div((-slope).into())),
        };
        limits[side].push(limit.simplified());
    }
    limits
}

/// The greatest or the least of some values, without those that the facts rule out.
pub(super) fn extreme(op: BinaryOp, values: Vec<Expr>, facts: &[Bound]) -> Option<Expr> {
    let beats = |a: &Expr, b: &Expr| proves(facts, &if op == BinaryOp::Max { at_most(b, a) } else { at_most(a, b) });
    let mut kept: Vec<Expr> = vec![];
    for value in values {
        if !kept.iter().any(|other| beats(other, &value)) {
            kept.retain(|other| !beats(&value, other));
            kept.push(value);
        }
    }
    kept.into_iter().reduce(|a, b| Expr::binary(op, a, b))
}

impl Kernel {
    /// Whether the bound speaks of no inames but these.
    pub(super) fn is_within(&self, bound: &Bound, inames: &Names) -> bool {
        names(bound).all(|name| inames.contains(name) || !self.inames.contains_key(name))
    }

    /// The bounds of an iname inside the loops of `outer`. Only where the domain gives none directly are they derived,
    /// so that an empty inner loop takes no points from an outer one.
    pub(super) fn range(&self, iname: &Name, outer: &Names) -> Result<Vec<Bound>> {
        let (own, mut known) = (Expr::Name(iname.clone()), outer.clone());
        known.insert(iname.clone());
        let side = |bounds: &[Bound], sign: i64| -> Vec<Bound> {
            let faces = |bound: &&Bound| linear(bound, &own).is_some_and(|(slope, _)| slope.signum() == sign);
            bounds.iter().filter(faces).filter(|bound| self.is_within(bound, &known)).cloned().collect()
        };
        let mut range = vec![];
        for (sign, word) in [(1, "lower"), (-1, "upper")] {
            let mut found = side(&self.domain, sign);
            if found.is_empty() {
                found = side(&projected(self.domain.clone(), &|atom| self.inames_in([atom]).is_subset(&known)), sign);
            }
            if found.is_empty() {
                return Err(self.inames[iname].span.invalid(format!("the iname `{iname}` has no {word} bound")));
            }
            range.extend(found);
        }
        Ok(range)
    }

    /// The points at which an instruction in these inames runs.
    pub(super) fn points(&self, inames: &Names) -> Result<Vec<Bound>> {
        let mut bounds: Vec<_> = self.domain.iter().filter(|bound| self.is_within(bound, inames)).cloned().collect();
        for iname in inames {
            let new: Vec<_> = self.range(iname, inames)?.into_iter().filter(|bound| !bounds.contains(bound)).collect();
            bounds.extend(new);
        }
        Ok(bounds)
    }
}
