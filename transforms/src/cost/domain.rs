//! Counts the integer points of a loop nest, with its guards.
//!
//! Numbers are exact. A formula holds once the symbols are large enough that no loop is empty.

use super::formula::{Formula, Poly, ends_non_negative, mentions, with};
use offlow_core::affine::Constraints;
use offlow_core::expr::BinaryOp;
use offlow_core::{Expr, Name};

/// How many pieces, or values of an outer variable, one count may take.
const MOST_STEPS: u32 = 20_000;

/// The points at which every bound is at least zero.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Domain {
    /// Innermost first.
    pub variables: Vec<Name>,
    pub bounds: Vec<Poly>,
}

/// The variable of a loop at this level of nesting. No symbol has such a name.
pub(super) fn variable(level: usize) -> Name {
    format!("#{level}").into()
}

pub(super) fn varies(expr: &Expr) -> bool {
    expr.names().iter().any(|name| name.starts_with('#'))
}

/// Bounds that together say `slack >= 0`, without the divisions and extremes that can be spelled out.
pub(super) fn non_negative(slack: &Expr) -> Vec<Poly> {
    let poly = Poly::from(slack);
    for (atoms, coefficient) in poly.terms() {
        let [atom @ Expr::Binary(op, a, b)] = atoms else { continue };
        let (a, b, scale) = ((**a).clone(), (**b).clone(), Expr::Int(coefficient));
        let rest = || slack.clone() - scale.clone() * atom.clone();
        match (op, coefficient, b.as_int()) {
            (BinaryOp::Min, 1.., _) | (BinaryOp::Max, ..0, _) => {
                return [a, b].into_iter().flat_map(|side| non_negative(&(rest() + scale.clone() * side))).collect();
            }
            (BinaryOp::FloorDiv, 1, Some(1..)) => return non_negative(&(a + b * rest())),
            (BinaryOp::FloorDiv, -1, Some(1..)) => return non_negative(&(b * (rest() + 1.into()) - 1.into() - a)),
            _ => {}
        }
    }
    vec![poly]
}

/// The coefficient of a variable and the other terms, if that is all there is to it.
fn linear(bound: &Poly, variable: &Name) -> Option<(i64, Poly)> {
    let (coefficient, rest) = bound.divide(&Poly::atom(Expr::Name(variable.clone())));
    Some((coefficient.as_constant()?, rest)).filter(|(_, rest)| !involves(rest, variable))
}

fn involves(bound: &Poly, variable: &Name) -> bool {
    bound.terms().any(|(atoms, _)| mentions(atoms, variable))
}

fn system<'a>(bounds: impl IntoIterator<Item = &'a Poly>) -> Constraints<Expr> {
    let mut system = Constraints::default();
    bounds.into_iter().for_each(|bound| system.at_most(&Poly::constant(0), bound));
    system
}

/// `a - b - gap`
fn excess(a: &Poly, b: &Poly, gap: i64) -> Option<Poly> {
    a.plus_scaled(-1, b)?.plus_scaled(-1, &Poly::constant(gap))
}

impl Domain {
    /// The sum of `weight` over the points.
    pub fn sum(&self, weight: &Formula) -> Formula {
        let mut domain = self.clone();
        while let Some(joined) = weight.number().and_then(|_| domain.with_tiles_joined()) {
            domain = joined;
        }
        domain.sum_somehow(weight, &mut { MOST_STEPS })
    }

    fn sum_somehow(self, weight: &Formula, steps: &mut u32) -> Formula {
        let closed = self.clone().eliminate(weight.clone(), steps).filter(|sum| *sum != Formula::UNKNOWN);
        closed.or_else(|| self.enumerate(weight, steps)).unwrap_or(Formula::UNKNOWN)
    }

    /// Takes the outermost variable's values one by one.
    fn enumerate(mut self, weight: &Formula, steps: &mut u32) -> Option<Formula> {
        let variable = self.variables.pop()?;
        let alone = self.bounds.iter().filter_map(|bound| linear(bound, &variable));
        let alone: Vec<_> = alone.filter_map(|(factor, rest)| Some((factor, rest.as_constant()?))).collect();
        let first = alone.iter().filter(|(factor, _)| *factor > 0).map(|(by, rest)| -rest.div_euclid(*by)).max()?;
        let last = alone.iter().filter(|(factor, _)| *factor < 0).map(|(by, rest)| rest.div_euclid(-by)).min()?;
        *steps = steps.checked_sub(last.saturating_sub(first).max(0).try_into().ok()?)?;
        let slice = |value: i64| {
            let bounds = self.bounds.iter().map(|bound| with(bound, &variable, &value.into())).collect();
            let slice = Self { variables: self.variables.clone(), bounds };
            Some(slice.sum_somehow(&weight.with(&variable, &value.into()), steps)).filter(|it| *it != Formula::UNKNOWN)
        };
        (first..=last).map(slice).sum()
    }

    fn eliminate(mut self, weight: Formula, steps: &mut u32) -> Option<Formula> {
        if self.bounds.iter().any(|bound| bound.as_constant().is_some_and(|slack| slack < 0)) {
            return Some(0.into());
        }
        self.bounds.retain(|bound| bound.as_constant().is_none());
        self.bounds.sort();
        self.bounds.dedup();
        if self.variables.is_empty() {
            return Some(self.at_large_sizes(weight));
        }
        let variable = self.variables.remove(0);
        if self.bounds.iter().filter(|bound| involves(bound, &variable)).count() > 2 {
            *steps = steps.checked_sub(1)?;
            if !system(&self.bounds).may_hold() {
                return Some(0.into());
            }
            self.drop_implied(|bound| involves(bound, &variable));
        }
        let (mut firsts, mut lasts) = (vec![], vec![]);
        for bound in self.bounds.extract_if(.., |bound| involves(bound, &variable)) {
            let (factor, rest) = linear(&bound, &variable)?;
            let limit = rest.to_expr().floor_div(factor.abs().into());
            match factor > 0 {
                true => firsts.push(Poly::from(&(Expr::Int(0) - limit))),
                false => lasts.push(Poly::from(&limit)),
            }
        }
        let mut sum = (!firsts.is_empty() && !lasts.is_empty()).then_some(Formula::from(0))?;
        // One piece for each pair of bounds that can be the tightest. A tie goes to the earlier.
        for (low, first) in firsts.iter().enumerate() {
            for (high, last) in lasts.iter().enumerate() {
                let above = firsts.iter().enumerate().map(|(at, other)| excess(first, other, (at < low).into()));
                let below = lasts.iter().enumerate().map(|(at, other)| excess(other, last, (at < high).into()));
                let mut piece = self.clone();
                piece.bounds.extend(above.chain(below).chain([excess(last, first, 0)]).collect::<Option<Vec<_>>>()?);
                sum = sum + piece.eliminate(weight.summed(&variable, first, last), steps)?;
            }
        }
        Some(sum)
    }

    /// The weight, times a comparison for each bound that large sizes do not settle.
    fn at_large_sizes(mut self, weight: Formula) -> Formula {
        let fails = |bound: &Poly| excess(&Poly::constant(0), bound, 1).is_some_and(|it| ends_non_negative(&it));
        self.bounds.retain(|bound| !ends_non_negative(bound));
        if self.bounds.iter().any(fails) || !system(&self.bounds).may_hold() {
            return 0.into();
        }
        self.drop_implied(|_| true);
        let truth = |bound: &Poly| Poly::atom(Expr::binary(BinaryOp::Ge, bound.to_expr(), 0.into())).into();
        self.bounds.iter().map(truth).fold(weight, |weight, truth| weight * truth)
    }

    fn drop_implied(&mut self, may_go: impl Fn(&Poly) -> bool) {
        for at in (0..self.bounds.len()).rev() {
            let others = || system(self.bounds[..at].iter().chain(&self.bounds[at + 1..]));
            if may_go(&self.bounds[at]) && others().proves_at_most(&Poly::constant(0), &self.bounds[at]) {
                self.bounds.remove(at);
            }
        }
    }

    /// The same number of points with one variable fewer, if one only numbers the tiles of another.
    fn with_tiles_joined(&self) -> Option<Self> {
        let pairs = self.variables.iter().flat_map(|tile| self.variables.iter().map(move |inner| (tile, inner)));
        pairs.filter(|(tile, inner)| tile != inner).find_map(|(tile, inner)| {
            let shared = || self.bounds.iter().filter(|bound| involves(bound, tile) && involves(bound, inner));
            // Where the inner variable counts from the tile's start, it is made to count from zero.
            let mut sizes = shared().filter_map(|bound| Some(linear(bound, tile)?.0 / linear(bound, inner)?.0));
            let shifted = |size: i64| {
                let offset = Expr::Name(inner.clone()) - Expr::Int(size) * Expr::Name(tile.clone());
                let bounds = self.bounds.iter().map(|bound| with(bound, inner, &offset)).collect();
                Self { variables: self.variables.clone(), bounds }.without_tile(tile, inner)
            };
            shared().next()?;
            self.clone().without_tile(tile, inner).or_else(|| sizes.find_map(shifted))
        })
    }

    /// Needs two bounds that say `tile = position // size`.
    fn without_tile(mut self, tile: &Name, inner: &Name) -> Option<Self> {
        let (low, high, size, position) = self.bounds.iter().find_map(|low| {
            let (factor, position) =
                linear(low, tile).filter(|(factor, rest)| *factor < -1 && involves(rest, inner))?;
            let high = excess(&Poly::constant(-factor), low, 1).filter(|high| self.bounds.contains(high))?;
            Some((low.clone(), high, -factor, position.to_expr()))
        })?;
        self.drop_implied(|bound| involves(bound, tile) && *bound != low && *bound != high);
        let restated = |bound: &Poly| match linear(bound, tile)? {
            (0, _) => Some(bound.clone()),
            (1, rest) => Some(Poly::from(&(position.clone() + rest.to_expr() * size.into()))),
            (-1, rest) => Some(Poly::from(&(rest.to_expr() * size.into() + (size - 1).into() - position.clone()))),
            _ => None,
        };
        let others = self.bounds.iter().filter(|bound| **bound != low && **bound != high);
        self.bounds = others.map(restated).collect::<Option<_>>()?;
        self.variables.retain(|variable| variable != tile);
        Some(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use offlow_core::parse;

    fn count(variables: &str, bounds: &[&str]) -> String {
        let bounds = bounds.iter().flat_map(|text| non_negative(&parse::expression(text).unwrap())).collect();
        Domain { variables: variables.split(' ').map(Name::from).collect(), bounds }.sum(&1.into()).to_string()
    }

    #[test]
    fn simplices_have_closed_forms() {
        assert_eq!(count("j i", &["i", "N - 1 - i", "j", "i - j"]), "N * (N + 1) / 2");
        assert_eq!(
            count("k j i", &["i", "N - 1 - i", "j", "i - 1 - j", "k", "j - 1 - k"]),
            "N * (N - 1) * (N - 2) / 6"
        );
    }

    #[test]
    fn tiles_leave_no_trace() {
        assert_eq!(count("i o", &["o", "(N - 1) // 16 - o", "i", "15 - i", "N - 1 - i - 16 * o"]), "N");
        assert_eq!(count("i o", &["o", "(N - 1) // 16 - o", "i - 16 * o", "min(N - 1, 16 * o + 15) - i"]), "N");
    }

    #[test]
    fn numbers_are_exact_where_no_formula_is() {
        let expected: i64 = (0..50).map(|i| (i * i / 7).min(90) + 1).sum();
        assert_eq!(count("j i", &["i", "49 - i", "j", "min(i * i // 7, 90) - j"]), expected.to_string());
        assert_eq!(count("j i", &["i", "9 - i", "j - 6", "i - j"]), "10");
    }
}
