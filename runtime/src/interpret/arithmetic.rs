//! Operators and functions on numbers of one type, with C's results. Where C has none, integers do as in NumPy.

use super::Run;
use crate::Number;
use num_complex::Complex64;
use offlow_core::expr::{BinaryOp, Function, UnaryOp};
use offlow_core::{Diagnostic, Scalar};
use std::cmp::Ordering;

fn undefined(operation: impl std::fmt::Debug, ty: Scalar) -> Box<Diagnostic> {
    Box::new(Diagnostic::unsupported(format!("the operation {operation:?} is not defined on {ty}")))
}

pub fn unary(op: UnaryOp, ty: Scalar, value: Number) -> Run<Number> {
    Ok(match (op, value) {
        (UnaryOp::Not, _) => Number::Int((!value.is_true()).into()),
        (UnaryOp::Neg, Number::Int(a)) => Number::Int(a.wrapping_neg()).convert(ty, ty),
        (UnaryOp::Neg, Number::Float(a)) => Number::Float(-a),
        (UnaryOp::Neg, Number::Complex(a)) => Number::Complex(-a),
        (UnaryOp::BitNot, Number::Int(a)) => Number::Int(!a).convert(ty, ty),
        (UnaryOp::BitNot, _) => return Err(undefined(op, ty)),
    })
}

pub fn binary(op: BinaryOp, ty: Scalar, a: Number, b: Number) -> Run<Number> {
    use BinaryOp::*;
    let truth = |holds: bool| Ok(Number::Int(holds as i64));
    let result = match (op, a, b) {
        (Eq, ..) => return truth(a == b),
        (Ne, ..) => return truth(a != b),
        (Lt, ..) => return truth(order(ty, a, b).is_some_and(Ordering::is_lt)),
        (Le, ..) => return truth(order(ty, a, b).is_some_and(Ordering::is_le)),
        (Gt, ..) => return truth(order(ty, a, b).is_some_and(Ordering::is_gt)),
        (Ge, ..) => return truth(order(ty, a, b).is_some_and(Ordering::is_ge)),
        (And, ..) => return truth(a.is_true() && b.is_true()),
        (Or, ..) => return truth(a.is_true() || b.is_true()),
        (Min, ..) => return Ok(if order(ty, b, a) == Some(Ordering::Less) { b } else { a }),
        (Max, ..) => return Ok(if order(ty, a, b) == Some(Ordering::Less) { b } else { a }),
        (_, Number::Int(a), Number::Int(b)) => Number::Int(integer(op, ty, a, b)?),
        (_, Number::Float(a), Number::Float(b)) => Number::Float(real(op, ty, a, b)?),
        _ => Number::Complex(complex(op, ty, a.complex(), b.complex())?),
    };
    Ok(if let Scalar::I64 | Scalar::F64 = ty { result } else { result.convert(ty, ty) })
}

fn order(ty: Scalar, a: Number, b: Number) -> Option<Ordering> {
    match (a, b) {
        (Number::Int(a), Number::Int(b)) => Some(exact(ty, a).cmp(&exact(ty, b))),
        _ => a.float().partial_cmp(&b.float()),
    }
}

fn exact(ty: Scalar, bits: i64) -> i128 {
    if let Scalar::U64 = ty { bits as u64 as i128 } else { bits as i128 }
}

fn integer(op: BinaryOp, ty: Scalar, a: i64, b: i64) -> Run<i64> {
    use BinaryOp::*;
    Ok(match op {
        Add => a.wrapping_add(b),
        Sub => a.wrapping_sub(b),
        Mul => a.wrapping_mul(b),
        Div | FloorDiv | Rem | Mod if b == 0 => 0,
        Div | FloorDiv | Rem | Mod => {
            let (a, b) = (exact(ty, a), exact(ty, b));
            let rounds_down = matches!(op, FloorDiv | Mod) && a % b != 0 && (a < 0) != (b < 0);
            let quotient = a / b - i128::from(rounds_down);
            (if let Div | FloorDiv = op { quotient } else { a - quotient * b }) as i64
        }
        Pow if exact(ty, b) < 0 && a.unsigned_abs() != 1 => 0,
        Pow => (0..64)
            .rev()
            .fold(1_i64, |power, bit| power.wrapping_mul(power).wrapping_mul([1, a][(b >> bit) as usize & 1])),
        BitAnd => a & b,
        BitOr => a | b,
        BitXor => a ^ b,
        Shl => ((a as u128) << (b as u64).min(64)) as i64,
        Shr => (exact(ty, a) >> (b as u64).min(64)) as i64,
        _ => return Err(undefined(op, ty)),
    })
}

fn real(op: BinaryOp, ty: Scalar, a: f64, b: f64) -> Run<f64> {
    use BinaryOp::*;
    let rounds_down = || a % b != 0.0 && (a < 0.0) != (b < 0.0);
    Ok(match op {
        Add => a + b,
        Sub => a - b,
        Mul => a * b,
        Div => a / b,
        FloorDiv if b == 0.0 => a / b,
        FloorDiv => ((a - a % b) / b).round() - f64::from(rounds_down()),
        Rem => a % b,
        Mod if a % b == 0.0 => 0.0_f64.copysign(b),
        Mod => a % b + if rounds_down() { b } else { 0.0 },
        Pow => a.powf(b),
        _ => return Err(undefined(op, ty)),
    })
}

fn complex(op: BinaryOp, ty: Scalar, a: Complex64, b: Complex64) -> Run<Complex64> {
    Ok(match op {
        BinaryOp::Add => a + b,
        BinaryOp::Sub => a - b,
        BinaryOp::Mul => a * b,
        BinaryOp::Div if b.im == 0.0 => a / b.re,
        BinaryOp::Div => a.fdiv(b),
        BinaryOp::Pow => a.powc(b),
        _ => return Err(undefined(op, ty)),
    })
}

/// A function of one argument ignores `b`. The caller converts the result.
pub fn call(function: &Function, ty: Scalar, a: Number, b: Number) -> Run<Number> {
    match a {
        Number::Int(a) => integer_call(function, exact(ty, a), exact(ty, b.int())).map(|n| Number::Int(n as i64)),
        Number::Float(a) => real_call(function, ty, a, b.float()).map(Number::Float),
        Number::Complex(a) => complex_call(function, a).map(Number::Complex),
    }
    .ok_or_else(|| undefined(function, ty))
}

fn integer_call(function: &Function, a: i128, b: i128) -> Option<i128> {
    fn gcd(a: i128, b: i128) -> i128 {
        if b == 0 { a.abs() } else { gcd(b, a % b) }
    }
    Some(match function {
        Function::Abs => a.abs(),
        Function::Real | Function::Conj => a,
        Function::Imag => 0,
        Function::Sign => a.signum(),
        Function::Gcd => gcd(a, b),
        Function::Lcm => a.checked_div(gcd(a, b)).unwrap_or(0).wrapping_mul(b).wrapping_abs(),
        _ => return None,
    })
}

fn real_call(function: &Function, ty: Scalar, a: f64, b: f64) -> Option<f64> {
    use Function::*;
    Some(match function {
        Abs => a.abs(),
        Sqrt => a.sqrt(),
        Cbrt => a.cbrt(),
        Exp => a.exp(),
        Exp2 => a.exp2(),
        Expm1 => a.exp_m1(),
        Log => a.ln(),
        Log2 => a.log2(),
        Log10 => a.log10(),
        Log1p => a.ln_1p(),
        Sin => a.sin(),
        Cos => a.cos(),
        Tan => a.tan(),
        Asin => a.asin(),
        Acos => a.acos(),
        Atan => a.atan(),
        Atan2 => a.atan2(b),
        Sinh => a.sinh(),
        Cosh => a.cosh(),
        Tanh => a.tanh(),
        Asinh => libm::asinh(a),
        Acosh => libm::acosh(a),
        Atanh => libm::atanh(a),
        Erf => libm::erf(a),
        Erfc => libm::erfc(a),
        Tgamma => libm::tgamma(a),
        Lgamma => libm::lgamma(a),
        Hypot => a.hypot(b),
        Floor => a.floor(),
        Ceil => a.ceil(),
        Trunc => a.trunc(),
        Round => a.round(),
        Nearbyint => a.round_ties_even(),
        Fmin => a.min(b),
        Fmax => a.max(b),
        Copysign => a.copysign(b),
        Nextafter if ty == Scalar::F32 => libm::nextafterf(a as f32, b as f32).into(),
        Nextafter => libm::nextafter(a, b),
        Ldexp => libm::ldexp(a, b as i32),
        Isnan => a.is_nan().into(),
        Isinf => a.is_infinite().into(),
        Isfinite => a.is_finite().into(),
        Signbit => a.is_sign_negative().into(),
        Real | Conj => a,
        Imag => 0.0,
        Heaviside if a == 0.0 => b,
        Heaviside => (a.signum() + 1.0) / 2.0,
        Sign if a == 0.0 => 0.0,
        Sign => a.signum(),
        Gcd | Lcm | Other(_) => return None,
    })
}

fn complex_call(function: &Function, z: Complex64) -> Option<Complex64> {
    use Function::*;
    Some(match function {
        Abs => z.norm().into(),
        Sqrt => z.sqrt(),
        Exp => z.exp(),
        Exp2 => z.exp2(),
        Expm1 => z.exp() - 1.0,
        Log => z.ln(),
        Log2 => z.log2(),
        Log10 => z.log10(),
        Log1p => (z + 1.0).ln(),
        Sin => z.sin(),
        Cos => z.cos(),
        Tan => z.tan(),
        Asin => z.asin(),
        Acos => z.acos(),
        Atan => z.atan(),
        Sinh => z.sinh(),
        Cosh => z.cosh(),
        Tanh => z.tanh(),
        Asinh => z.asinh(),
        Acosh => z.acosh(),
        Atanh => z.atanh(),
        Isnan => f64::from(z.is_nan()).into(),
        Isinf => f64::from(z.re.is_infinite() || z.im.is_infinite()).into(),
        Isfinite => f64::from(z.is_finite()).into(),
        Real => z.re.into(),
        Imag => z.im.into(),
        Conj => z.conj(),
        Round => Complex64::new(z.re.round(), z.im.round()),
        Nearbyint => Complex64::new(z.re.round_ties_even(), z.im.round_ties_even()),
        Sign if z.norm() == 0.0 => z,
        Sign => z / z.norm(),
        _ => return None,
    })
}
