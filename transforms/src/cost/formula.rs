//! Polynomials with rational coefficients: what counts are made of.

use offlow_core::expr::polynomial::Polynomial;
use offlow_core::expr::{BinaryOp, Function};
use offlow_core::{Expr, Name};
use std::fmt;
use std::ops::{Add, Mul, Sub};

pub(super) type Poly = Polynomial<Expr>;

/// A numerator over a positive denominator, in lowest terms. It is unknown after an overflow or a sum with no closed
/// form, and so is all that is computed from it.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Formula(Option<(Poly, i64)>);

fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a.abs() } else { gcd(b, a % b) }
}

pub(super) fn mentions(atoms: &[Expr], name: &Name) -> bool {
    atoms.iter().any(|atom| atom.names().contains(name))
}

fn monomial(atoms: impl IntoIterator<Item = Expr>, coefficient: i64) -> Option<Poly> {
    atoms.into_iter().try_fold(Poly::constant(coefficient), |product, atom| product.times(&Poly::atom(atom)))
}

/// Whether the added terms outgrow the subtracted ones as the symbols grow.
pub(super) fn ends_non_negative(poly: &Poly) -> bool {
    let outgrows = |large: &[Expr], small: &[Expr]| {
        let times = |atoms: &[Expr], atom: &Expr| atoms.iter().filter(|other| *other == atom).count();
        small.iter().all(|atom| times(large, atom) >= times(small, atom))
    };
    poly.terms().all(|(small, own)| own > 0 || poly.terms().any(|(large, other)| other > 0 && outgrows(large, small)))
}

/// `None` unless the division leaves nothing over.
fn quotient(dividend: &Poly, divisor: &Poly) -> Option<Poly> {
    let leading = |poly: &Poly| {
        let (atoms, coefficient) = poly.terms().max_by_key(|(atoms, _)| (atoms.len(), *atoms))?;
        monomial(atoms.to_vec(), coefficient)
    };
    let (by, mut rest, mut result) = (leading(divisor)?, dividend.clone(), Poly::constant(0));
    while let Some(term) = leading(&rest) {
        let (step, _) = Some(term.divide(&by)).filter(|(_, left)| left.as_constant() == Some(0))?;
        (rest, result) = (rest.plus_scaled(-1, &step.times(divisor)?)?, result.plus_scaled(1, &step)?);
    }
    Some(result)
}

impl Formula {
    pub const UNKNOWN: Self = Self(None);

    fn fraction(parts: impl FnOnce() -> Option<(Poly, i64)>) -> Self {
        Self(parts().map(|(numerator, denominator)| {
            let common = numerator.terms().fold(denominator, |common, (_, coefficient)| gcd(common, coefficient));
            (if common == 1 { numerator } else { numerator.divide(&Poly::constant(common)).0 }, denominator / common)
        }))
    }

    /// It has the formula's sign.
    pub fn numerator(&self) -> Option<&Poly> {
        self.0.as_ref().map(|(numerator, _)| numerator)
    }

    pub fn number(&self) -> Option<i64> {
        self.0.as_ref().filter(|(_, denominator)| *denominator == 1)?.0.as_constant()
    }

    /// The steps of a tree that combines this many values.
    pub fn logarithm(count: &Expr) -> Self {
        match count.simplified() {
            Expr::Int(count) => i64::from((count.max(1) as u64).next_power_of_two().ilog2()).into(),
            count => Poly::atom(Expr::Call(Function::Ceil, vec![Expr::Call(Function::Log2, vec![count])])).into(),
        }
    }

    /// The larger once the symbols are large; where neither is, a bound on both.
    pub fn max(self, other: Self) -> Self {
        let Some((gap, denominator)) = (self.clone() - other.clone()).0 else { return Self::UNKNOWN };
        if ends_non_negative(&gap) {
            return self;
        }
        if Poly::constant(0).plus_scaled(-1, &gap).is_some_and(|gap| ends_non_negative(&gap)) {
            return other;
        }
        let excess = gap.terms().filter(|(_, coefficient)| *coefficient > 0);
        excess
            .fold(other, |sum, (atoms, by)| sum + Self::fraction(|| Some((monomial(atoms.to_vec(), by)?, denominator))))
    }

    /// Unknown unless the quotient is a polynomial.
    pub fn over(&self, divisor: &Self) -> Self {
        Self::fraction(|| {
            let ((a, b), (c, d)) = (self.0.as_ref()?, divisor.0.as_ref()?);
            let content = c.terms().fold(0, |common, (_, coefficient)| gcd(common, coefficient));
            let exact = quotient(a, &c.divide(&Poly::constant(content.max(1))).0)?;
            Some((exact.times(&Poly::constant(*d))?, b.checked_mul(content)?))
        })
    }

    pub fn with(&self, name: &Name, value: &Expr) -> Self {
        Self::fraction(|| self.0.as_ref().map(|(numerator, denominator)| (with(numerator, name, value), *denominator)))
    }

    /// The sum over `first <= variable <= last`, which holds if that range is not reversed.
    pub fn summed(&self, variable: &Name, first: &Poly, last: &Poly) -> Self {
        let Some((numerator, denominator)) = &self.0 else { return Self::UNKNOWN };
        let (first, past) = (Self::from(first.clone()), Self::from(last.clone()) + 1.into());
        numerator.terms().fold(0.into(), |sum, (atoms, coefficient)| {
            let (own, others): (Vec<_>, Vec<_>) = atoms.iter().cloned().partition(|it| it.as_name() == Some(variable));
            if mentions(&others, variable) {
                return Self::UNKNOWN;
            }
            let factor = Self::fraction(|| Some((monomial(others, coefficient)?, *denominator)));
            sum + factor * (past.powers_below(own.len()) - first.powers_below(own.len()))
        })
    }

    /// `0^power + 1^power + ... + (self - 1)^power`, from the telescoping sum of the next power.
    fn powers_below(&self, power: usize) -> Self {
        let (mut sums, mut next_power) = (Vec::<Self>::new(), Self::from(1));
        for order in 1..=power as i64 + 1 {
            next_power = next_power * self.clone();
            let (mut sum, mut binomial) = (next_power.clone(), 1);
            for (lower, earlier) in (0..).zip(&sums) {
                sum = sum - earlier.clone() * binomial.into();
                binomial = binomial * (order - lower) / (lower + 1);
            }
            sums.push(sum * Self(Some((Poly::constant(1), order))));
        }
        sums.pop().unwrap_or(Self::UNKNOWN)
    }
}

pub(super) fn with(poly: &Poly, name: &Name, value: &Expr) -> Poly {
    let mut expr = poly.to_expr();
    expr.substitute(&|other| (other == name).then(|| value.clone()));
    expr.rewrite(&mut |part| {
        if let Expr::Call(Function::Ceil, arguments) = part
            && let [Expr::Call(Function::Log2, count)] = &arguments[..]
            && let Some(steps) = count.first().and_then(|count| Formula::logarithm(count).0)
        {
            *part = steps.0.to_expr();
        }
    });
    Poly::from(&expr)
}

impl From<Poly> for Formula {
    fn from(poly: Poly) -> Self {
        Self(Some((poly, 1)))
    }
}

impl From<i64> for Formula {
    fn from(value: i64) -> Self {
        Poly::constant(value).into()
    }
}

impl Add for Formula {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self::fraction(|| {
            let ((a, b), (c, d)) = (self.0?, other.0?);
            let left = if d == 1 { a } else { a.times(&Poly::constant(d))? };
            Some((left.plus_scaled(b, &c)?, b.checked_mul(d)?))
        })
    }
}

impl Sub for Formula {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        self + other * Self::from(-1)
    }
}

impl Mul for Formula {
    type Output = Self;
    fn mul(self, other: Self) -> Self {
        if self.number() == Some(0) || other.number() == Some(0) {
            return 0.into();
        }
        Self::fraction(|| {
            let ((a, b), (c, d)) = (self.0?, other.0?);
            Some((a.times(&c)?, b.checked_mul(d)?))
        })
    }
}

impl std::iter::Sum for Formula {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(0.into(), Self::add)
    }
}

/// In Python's notation, with the factors `symbol + small number` taken out.
impl fmt::Display for Formula {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some((numerator, denominator)) = &self.0 else { return write!(f, "unknown") };
        let content = numerator.terms().fold(0, |common, (_, coefficient)| gcd(common, coefficient)).max(1);
        let mut rest = numerator.divide(&Poly::constant(content)).0;
        let mut factors: Vec<_> = (content != 1).then_some(Expr::Int(content)).into_iter().collect();
        let atoms: std::collections::BTreeSet<_> = numerator.terms().flat_map(|(atoms, _)| atoms).collect();
        for shift in [0, 1, -1, 2, -2, 3, -3, 4, -4].into_iter().filter(|_| numerator.terms().count() <= 32) {
            for factor in atoms.iter().filter_map(|&it| Poly::constant(shift).plus_scaled(1, &Poly::atom(it.clone()))) {
                let mut power = 0;
                while let Some(smaller) = quotient(&rest, &factor) {
                    (rest, power) = (smaller, power + 1);
                }
                match power {
                    0 => {}
                    1 => factors.push(factor.to_expr()),
                    _ => factors.push(Expr::binary(BinaryOp::Pow, factor.to_expr(), power.into())),
                }
            }
        }
        factors.extend((rest.as_constant() != Some(1)).then(|| rest.to_expr()));
        let product = factors.into_iter().reduce(Expr::mul).unwrap_or(Expr::Int(1));
        match denominator {
            1 => write!(f, "{product}"),
            _ => write!(f, "{}", Expr::binary(BinaryOp::Div, product, Expr::Int(*denominator))),
        }
    }
}
