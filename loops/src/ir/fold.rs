//! Constant folding, and the polynomial normal form of index arithmetic. No floating-point result changes.

use super::{BinaryOp, Expr, Reduction, Type, UnaryOp};
use offlow_core::Scalar;
use offlow_core::expr::polynomial::Polynomial;
use offlow_core::expr::{Float, floor_div, floor_mod};

pub type Poly = Polynomial<Expr>;

impl Expr {
    #[must_use]
    pub fn simplified(mut self) -> Self {
        self.simplify();
        self
    }

    pub fn simplify(&mut self) {
        // The commonest subscripts are in normal form already.
        if let Self::Binary(BinaryOp::Add | BinaryOp::Sub, a, b) = self
            && matches!(**b, Self::Int(1.., Scalar::I64))
            && !a.is_index_arithmetic()
        {
            a.simplify();
            if !a.is_index_arithmetic() && a.as_int().is_none() {
                return;
            }
        }
        if self.is_index_arithmetic() {
            *self = Self::from_polynomial(&self.polynomial_with(&|atom| atom.clone().simplified()));
            return;
        }
        self.edit_children(Self::simplify);
        if let Some(folded) = self.folded() {
            *self = folded;
        }
    }

    /// An index expression as a polynomial in whatever is not a sum or a product.
    pub fn polynomial(&self) -> Poly {
        self.polynomial_with(&Self::clone)
    }

    pub fn from_polynomial(polynomial: &Poly) -> Self {
        let term = |atoms: &[Self], coefficient: i64| {
            let scale = (coefficient != 1).then_some(Self::index(coefficient));
            scale.into_iter().chain(atoms.iter().cloned()).reduce(|a, b| a * b).unwrap_or(Self::index(1))
        };
        let sum = polynomial.terms_for_printing().into_iter().fold(None, |sum: Option<Self>, (atoms, coefficient)| {
            Some(match sum {
                None => term(atoms, coefficient),
                Some(sum) if coefficient < 0 => sum - term(atoms, -coefficient),
                Some(sum) => sum + term(atoms, coefficient),
            })
        });
        sum.unwrap_or(Self::index(0))
    }

    /// `self - other`, if that is a constant.
    pub fn distance_from(&self, other: &Self) -> Option<i64> {
        self.polynomial().plus_scaled(-1, &other.polynomial())?.as_constant()
    }

    /// The value that this reduction leaves any other unchanged by.
    pub fn identity(reduction: Reduction, ty: Scalar) -> Self {
        let extreme = |sign: f64, (least, most): (i64, i64)| {
            if ty.is_float() {
                Self::Float(Float::new(sign * f64::INFINITY), ty)
            } else {
                Self::Int(if sign < 0.0 { least } else { most }, ty)
            }
        };
        let limits = match ty {
            Scalar::Bool => (0, 1),
            _ if ty.is_signed_integer() => (i64::MIN >> (64 - 8 * ty.bytes()), i64::MAX >> (64 - 8 * ty.bytes())),
            _ => (0, wrapped(-1, ty)),
        };
        match reduction {
            Reduction::Sum | Reduction::Or | Reduction::BitOr | Reduction::BitXor => Self::number(0, ty),
            Reduction::Product | Reduction::And => Self::number(1, ty),
            Reduction::BitAnd => Self::number(-1, ty),
            Reduction::Min => extreme(1.0, limits),
            Reduction::Max => extreme(-1.0, limits),
        }
    }

    fn is_index_arithmetic(&self) -> bool {
        matches!(self, Self::Binary(BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul, ..) | Self::Unary(UnaryOp::Neg, _))
            && self.ty() == Type::INDEX
    }

    fn polynomial_with(&self, prepare: &impl Fn(&Self) -> Self) -> Poly {
        match self {
            Self::Int(value, _) if *value != i64::MIN => Poly::constant(*value),
            Self::Var(_) => Poly::atom(self.clone()),
            Self::Binary(op, a, b) if self.is_index_arithmetic() => {
                let (a, b) = (a.polynomial_with(prepare), b.polynomial_with(prepare));
                let exact = match op {
                    BinaryOp::Add => a.plus_scaled(1, &b),
                    BinaryOp::Sub => a.plus_scaled(-1, &b),
                    _ => a.times(&b),
                };
                exact.unwrap_or_else(|| {
                    Poly::atom(Self::binary(*op, Self::from_polynomial(&a), Self::from_polynomial(&b)))
                })
            }
            Self::Unary(_, a) if self.is_index_arithmetic() => Poly::constant(0)
                .plus_scaled(-1, &a.polynomial_with(prepare))
                .unwrap_or_else(|| Poly::atom(self.clone())),
            _ => match prepare(self) {
                prepared if prepared == *self => Poly::atom(prepared),
                prepared => prepared.polynomial(),
            },
        }
    }

    /// One step of folding, for an expression whose children are simplified.
    fn folded(&self) -> Option<Self> {
        match self {
            Self::Cast(to, a) => fold_cast(*to, a),
            Self::Select(condition, a, b) => match condition.as_int() {
                Some(holds) => Some(if holds != 0 { a } else { b }.as_ref().clone()),
                None => (a == b).then(|| a.as_ref().clone()),
            },
            Self::Unary(op, a) => match (op, a.as_ref()) {
                (UnaryOp::Not, Self::Int(value, _)) => Some(Self::bool(*value == 0)),
                (UnaryOp::Not, Self::Unary(UnaryOp::Not, twice)) => Some(twice.as_ref().clone()),
                (UnaryOp::Neg, Self::Int(value, ty)) => Some(Self::Int(wrapped(value.wrapping_neg(), *ty), *ty)),
                (UnaryOp::Neg, Self::Float(value, ty)) => Some(Self::Float(Float::new(-value.get()), *ty)),
                _ => None,
            },
            Self::Binary(op, a, b) => fold_binary(*op, a, b),
            _ => None,
        }
    }
}

/// `value` as a variable of this type would hold it.
fn wrapped(value: i64, ty: Scalar) -> i64 {
    let unused = 64_u32.saturating_sub(8 * ty.bytes() as u32);
    match ty {
        Scalar::Bool => (value != 0).into(),
        _ if ty.is_signed_integer() => value << unused >> unused,
        _ => ((value as u64) << unused >> unused) as i64,
    }
}

fn fold_cast(to: Scalar, operand: &Expr) -> Option<Expr> {
    let float = |value: f64| match to {
        Scalar::F64 => Some(Expr::Float(Float::new(value), to)),
        Scalar::F32 => Some(Expr::Float(Float::new(f64::from(value as f32)), to)),
        _ => None,
    };
    match operand {
        _ if operand.ty() == to.into() => Some(operand.clone()),
        Expr::Int(value, _) if to < Scalar::F16 => Some(Expr::Int(wrapped(*value, to), to)),
        Expr::Int(value, from) if (*from != Scalar::U64 || *value >= 0) && value.unsigned_abs() < 1 << 53 => {
            float(*value as f64)
        }
        Expr::Float(value, _) => float(value.get()),
        Expr::Cast(between, inner) => {
            let from = inner.ty().scalar()?;
            let widens = (from.is_signed_integer() && between.is_signed_integer() && from <= *between)
                || (from.is_float() && between.is_float() && from <= *between);
            widens.then(|| inner.as_ref().clone().cast(to))
        }
        _ => None,
    }
}

fn fold_binary(op: BinaryOp, a: &Expr, b: &Expr) -> Option<Expr> {
    let ty = a.ty().scalar().filter(|ty| *ty < Scalar::F16 && *ty != Scalar::U64)?;
    let constants = a.as_int().zip(b.as_int());
    let difference = || match constants {
        Some((a, b)) => Some(a.cmp(&b) as i64),
        // Of two numbers a step apart, the one that has wrapped is on the wrong side.
        None if ty == Scalar::I64 => a.distance_from(b).filter(|&distance| {
            distance == 0 || matches!(op, BinaryOp::Eq | BinaryOp::Ne) || (a.is_exact() && b.is_exact())
        }),
        None => None,
    };
    let integer = |operation: fn(i64, i64) -> Option<i64>| {
        Some(Expr::Int(wrapped(operation(constants?.0, constants?.1)?, ty), ty))
    };
    match op {
        BinaryOp::And | BinaryOp::Or if ty == Scalar::Bool => {
            let decisive = i64::from(op == BinaryOp::Or);
            let (constant, other) = a.as_int().map(|a| (a, b)).or(b.as_int().map(|b| (b, a)))?;
            Some(if constant == decisive { Expr::Int(decisive, ty) } else { other.clone() })
        }
        BinaryOp::Eq => Some(Expr::bool(difference()? == 0)),
        BinaryOp::Ne => Some(Expr::bool(difference()? != 0)),
        BinaryOp::Lt => Some(Expr::bool(difference()? < 0)),
        BinaryOp::Le => Some(Expr::bool(difference()? <= 0)),
        BinaryOp::Gt => Some(Expr::bool(difference()? > 0)),
        BinaryOp::Ge => Some(Expr::bool(difference()? >= 0)),
        BinaryOp::Min => Some(if difference()? < 0 { a } else { b }.clone()),
        BinaryOp::Max => Some(if difference()? < 0 { b } else { a }.clone()),
        BinaryOp::Div | BinaryOp::FloorDiv if b.as_int() == Some(1) => Some(a.clone()),
        BinaryOp::Rem | BinaryOp::Mod if b.as_int() == Some(1) => Some(Expr::Int(0, ty)),
        BinaryOp::Div | BinaryOp::FloorDiv | BinaryOp::Rem | BinaryOp::Mod if b.as_int() == Some(0) => {
            Some(Expr::Int(0, ty))
        }
        BinaryOp::Add => integer(i64::checked_add),
        BinaryOp::Sub => integer(i64::checked_sub),
        BinaryOp::Mul => integer(i64::checked_mul),
        BinaryOp::Div => integer(i64::checked_div),
        BinaryOp::Rem => integer(i64::checked_rem),
        BinaryOp::FloorDiv => integer(floor_div),
        BinaryOp::Mod => integer(floor_mod),
        BinaryOp::BitAnd => integer(|a, b| Some(a & b)),
        BinaryOp::BitOr => integer(|a, b| Some(a | b)),
        BinaryOp::BitXor => integer(|a, b| Some(a ^ b)),
        BinaryOp::And | BinaryOp::Or | BinaryOp::Pow | BinaryOp::Shl | BinaryOp::Shr => None,
    }
}
