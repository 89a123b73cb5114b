//! One tree for symbolic expressions and for the expressions of tasklets and control flow.
//!
//! An operator here has one meaning; the reader picks it from the spelling and the DaCe release. Shapes, subsets and
//! ranges are computed in 64-bit integers, and hold no [`BinaryOp::Div`]: the reader puts exact fractions over one
//! denominator. Tasklets, conditions and assignments follow the rules in [`typing`].

mod code;
pub mod cpp_text;
mod display;
mod function;
pub mod polynomial;
pub mod typing;
pub mod update;

pub use code::{Code, Combiner, Reduction, Statement};
pub use function::Function;

use crate::{Name, Scalar};
use std::collections::BTreeSet;

/// A floating-point literal that is compared by its bits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Float(u64);

impl Float {
    pub fn new(value: f64) -> Self {
        Self(value.to_bits())
    }

    pub fn get(self) -> f64 {
        f64::from_bits(self.0)
    }
}

impl std::fmt::Debug for Float {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.get().fmt(f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Expr {
    /// A symbol, map parameter, constant, connector, local or container.
    Name(Name),
    Bool(bool),
    /// A literal above `i64::MAX` is a cast of its bits to `uint64`.
    Int(i64),
    Float(Float),
    Imaginary(Float),
    /// A string, which a tasklet can only pass to a function.
    Text(Name),
    /// The null pointer.
    None,
    Unary(UnaryOp, Box<Expr>),
    Binary(BinaryOp, Box<Expr>, Box<Expr>),
    /// Condition, value if true, value if false. Only the chosen value is evaluated.
    Select(Box<Expr>, Box<Expr>, Box<Expr>),
    Cast(Scalar, Box<Expr>),
    Call(Function, Vec<Expr>),
    Index(Box<Expr>, Vec<Expr>),
    Member(Box<Expr>, Name),
    /// A value of the named struct type.
    Struct(Name, Vec<(Name, Expr)>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum UnaryOp {
    Neg,
    Not,
    BitNot,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum BinaryOp {
    Add,
    Sub,
    Mul,
    /// C's division: integers truncate.
    Div,
    FloorDiv,
    /// C's remainder, with the sign of the dividend.
    Rem,
    /// Python's remainder, with the sign of the divisor.
    Mod,
    Pow,
    /// `b < a ? b : a`
    Min,
    /// `a < b ? b : a`
    Max,
    BitAnd,
    BitOr,
    BitXor,
    Shl,
    Shr,
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
    /// Short-circuits, and gives `bool`.
    And,
    /// Short-circuits, and gives `bool`.
    Or,
}

impl BinaryOp {
    pub fn is_comparison(self) -> bool {
        matches!(self, Self::Eq | Self::Ne | Self::Lt | Self::Le | Self::Gt | Self::Ge)
    }
}

/// `a // b` on integers, or `None` where that has no value.
pub fn floor_div(a: i64, b: i64) -> Option<i64> {
    let quotient = a.checked_div(b)?;
    Some(quotient - i64::from(a % b != 0 && (a < 0) != (b < 0)))
}

/// Python's `a % b` on integers, or `None` where that has no value.
pub fn floor_mod(a: i64, b: i64) -> Option<i64> {
    a.checked_sub(floor_div(a, b)?.checked_mul(b)?)
}

/// The children of `$expr`, borrowed the way that `$expr` is.
macro_rules! children {
    ($expr:expr, $iter:ident, $unbox:ident) => {
        match $expr {
            Self::Name(_)
            | Self::Bool(_)
            | Self::Int(_)
            | Self::Float(_)
            | Self::Imaginary(_)
            | Self::Text(_)
            | Self::None => vec![],
            Self::Unary(_, a) | Self::Cast(_, a) | Self::Member(a, _) => vec![a.$unbox()],
            Self::Binary(_, a, b) => vec![a.$unbox(), b.$unbox()],
            Self::Select(a, b, c) => vec![a.$unbox(), b.$unbox(), c.$unbox()],
            Self::Call(_, arguments) => arguments.$iter().collect(),
            Self::Index(base, indices) => [base.$unbox()].into_iter().chain(indices).collect(),
            Self::Struct(_, fields) => fields.$iter().map(|(_, value)| value).collect(),
        }
    };
}

impl Expr {
    pub fn name(name: impl Into<Name>) -> Self {
        Self::Name(name.into())
    }

    pub fn float(value: f64) -> Self {
        Self::Float(Float::new(value))
    }

    pub fn unary(op: UnaryOp, operand: Self) -> Self {
        Self::Unary(op, Box::new(operand))
    }

    pub fn binary(op: BinaryOp, left: Self, right: Self) -> Self {
        Self::Binary(op, Box::new(left), Box::new(right))
    }

    pub fn select(condition: Self, then: Self, otherwise: Self) -> Self {
        Self::Select(Box::new(condition), Box::new(then), Box::new(otherwise))
    }

    #[must_use]
    pub fn cast(self, to: Scalar) -> Self {
        Self::Cast(to, Box::new(self))
    }

    #[must_use]
    pub fn floor_div(self, divisor: Self) -> Self {
        Self::binary(BinaryOp::FloorDiv, self, divisor)
    }

    /// The simplified product of integer expressions.
    pub fn product(factors: impl IntoIterator<Item = Self>) -> Self {
        factors.into_iter().fold(Self::Int(1), |product, factor| product * factor).simplified()
    }

    /// `(a, rest)` such that this is `a × name + rest`, where `rest` does not mention the name.
    pub fn linear_in(&self, name: &str) -> Option<(i64, Self)> {
        use polynomial::Polynomial;
        let (quotient, rest) = Polynomial::from(self).divide(&Polynomial::atom(Self::name(name)));
        let (factor, rest, mut mentions) = (quotient.as_constant()?, rest.to_expr(), false);
        rest.walk(&mut |part| mentions |= part.as_name().is_some_and(|other| other == name));
        (!mentions).then_some((factor, rest))
    }

    pub fn as_int(&self) -> Option<i64> {
        match self {
            Self::Int(value) => Some(*value),
            _ => None,
        }
    }

    /// The callee and the arguments, if it calls a function of the caller's.
    pub fn as_callback(&self) -> Option<(&Self, &[Self])> {
        match self {
            Self::Call(function, operands) if *function == Function::CALLBACK => operands.split_first(),
            _ => None,
        }
    }

    pub fn as_name(&self) -> Option<&Name> {
        match self {
            Self::Name(name) => Some(name),
            _ => None,
        }
    }

    pub fn children(&self) -> Vec<&Self> {
        children!(self, iter, as_ref)
    }

    pub fn children_mut(&mut self) -> Vec<&mut Self> {
        children!(self, iter_mut, as_mut)
    }

    /// Visits this expression and then everything inside it.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Self)) {
        visit(self);
        self.children().into_iter().for_each(|child| child.walk(visit));
    }

    /// Visits everything inside this expression and then the expression itself.
    pub fn rewrite(&mut self, edit: &mut impl FnMut(&mut Self)) {
        self.children_mut().into_iter().for_each(|child| child.rewrite(edit));
        edit(self);
    }

    pub fn names(&self) -> BTreeSet<&Name> {
        let mut names = BTreeSet::new();
        self.walk(&mut |expr| names.extend(expr.as_name()));
        names
    }

    /// The names whose values are read: all but those that are only compared with `None`.
    pub fn values_read(&self) -> Vec<&Name> {
        match self {
            Self::Name(name) => vec![name],
            Self::Binary(_, a, b) if **a == Self::None || **b == Self::None => vec![],
            _ => self.children().into_iter().flat_map(Self::values_read).collect(),
        }
    }

    /// Replaces names, all at once.
    pub fn substitute(&mut self, value_of: &impl Fn(&Name) -> Option<Self>) {
        self.rewrite(&mut |expr| {
            if let Some(value) = expr.as_name().and_then(value_of) {
                *expr = value;
            }
        });
    }

    /// The normal form of an *integer* expression, in which equal polynomials are equal trees.
    #[must_use]
    pub fn simplified(&self) -> Self {
        match self {
            Self::Int(_) | Self::Name(_) => self.clone(),
            _ => polynomial::Polynomial::from(self).to_expr(),
        }
    }

    /// The value of an integer expression, if `value_of` knows enough of its names.
    pub fn evaluate(&self, value_of: &impl Fn(&Name) -> Option<i64>) -> Option<i64> {
        let mut known = self.clone();
        known.substitute(&|name| value_of(name).map(Self::Int));
        known.simplified().as_int()
    }
}

impl From<i64> for Expr {
    fn from(value: i64) -> Self {
        Self::Int(value)
    }
}

macro_rules! operators {
    ($($op:ident $method:ident),*) => {$(
        impl std::ops::$op for Expr {
            type Output = Self;
            fn $method(self, other: Self) -> Self {
                Self::binary(BinaryOp::$op, self, other)
            }
        }
    )*};
}
operators!(Add add, Sub sub, Mul mul);
