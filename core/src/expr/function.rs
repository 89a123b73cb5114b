//! The functions that expressions may call.

use crate::Name;

/// Each prints as the name that a tasklet calls it by.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Function {
    Abs,
    Sqrt,
    Cbrt,
    Exp,
    Exp2,
    Expm1,
    Log,
    Log2,
    Log10,
    Log1p,
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Atan,
    Atan2,
    Sinh,
    Cosh,
    Tanh,
    Asinh,
    Acosh,
    Atanh,
    Erf,
    Erfc,
    Tgamma,
    Lgamma,
    Hypot,
    Floor,
    Ceil,
    Trunc,
    /// Halves go away from zero.
    Round,
    /// Halves go to the even neighbour.
    Nearbyint,
    Fmin,
    Fmax,
    Copysign,
    Nextafter,
    Ldexp,
    Isnan,
    Isinf,
    Isfinite,
    Signbit,
    Real,
    Imag,
    Conj,
    Heaviside,
    Gcd,
    Lcm,
    /// -1, 0 or 1; for a complex number, `z / |z|`.
    Sign,
    /// Defined by the graph's own C++ code, or not at all.
    #[strum(default)]
    Other(Name),
}

impl Function {
    /// Calls its first argument, a function of the caller's, with the others. No graph can spell it.
    pub const CALLBACK: Self = Self::Other(Name::new_static("call back"));
}
