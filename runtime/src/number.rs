//! One number of any element type, and its conversions, which are C's.

use crate::narrow::Narrow;
use half::f16;
use num_complex::Complex64;
use offlow_core::Scalar;
use std::fmt;

/// The value of an element. Truth values are integers, and a `uint64` is held as its bits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Int(i64),
    Float(f64),
    Complex(Complex64),
}

impl Number {
    /// The element of this type at the start of `bytes`.
    pub fn load(ty: Scalar, bytes: &[u8]) -> Self {
        macro_rules! read {
            ($ty:ty, $at:expr) => {
                <$ty>::from_ne_bytes(*bytes[$at..].first_chunk().expect("a whole element"))
            };
        }
        match ty {
            Scalar::Bool => Self::Int((bytes[0] != 0) as i64),
            Scalar::I8 => Self::Int(bytes[0] as i8 as i64),
            Scalar::U8 => Self::Int(bytes[0] as i64),
            Scalar::I16 => Self::Int(read!(i16, 0) as i64),
            Scalar::U16 => Self::Int(read!(u16, 0) as i64),
            Scalar::I32 => Self::Int(read!(i32, 0) as i64),
            Scalar::U32 => Self::Int(read!(u32, 0) as i64),
            Scalar::I64 | Scalar::U64 => Self::Int(read!(i64, 0)),
            Scalar::F16 => Self::Float(read!(f16, 0).to_f64()),
            Scalar::BF16 => Self::Float(Narrow::of(ty).value(read!(u16, 0))),
            Scalar::F8E4M3 | Scalar::F8E5M2 => Self::Float(Narrow::of(ty).value(bytes[0].into())),
            Scalar::F32 => Self::Float(read!(f32, 0) as f64),
            Scalar::F64 => Self::Float(read!(f64, 0)),
            Scalar::C64 => Self::Complex(Complex64::new(read!(f32, 0) as f64, read!(f32, 4) as f64)),
            Scalar::C128 => Self::Complex(Complex64::new(read!(f64, 0), read!(f64, 8))),
        }
    }

    /// Writes this number as an element of this type, at the start of `bytes`.
    pub fn store(self, ty: Scalar, bytes: &mut [u8]) {
        macro_rules! write {
            ($at:expr, $value:expr) => {
                *bytes[$at..].first_chunk_mut().expect("a whole element") = $value.to_ne_bytes()
            };
        }
        match ty {
            Scalar::Bool => bytes[0] = self.is_true() as u8,
            Scalar::I8 | Scalar::U8 => bytes[0] = self.int() as u8,
            Scalar::I16 | Scalar::U16 => write!(0, self.int() as u16),
            Scalar::I32 | Scalar::U32 => write!(0, self.int() as u32),
            Scalar::I64 | Scalar::U64 => write!(0, self.int()),
            Scalar::F16 => write!(0, f16::from_f64(self.float())),
            Scalar::BF16 => write!(0, Narrow::of(ty).nearest(self.float())),
            Scalar::F8E4M3 | Scalar::F8E5M2 => bytes[0] = Narrow::of(ty).nearest(self.float()) as u8,
            Scalar::F32 => write!(0, self.float() as f32),
            Scalar::F64 => write!(0, self.float()),
            Scalar::C64 => (write!(0, self.complex().re as f32), write!(4, self.complex().im as f32)).0,
            Scalar::C128 => (write!(0, self.complex().re), write!(8, self.complex().im)).0,
        }
    }

    /// C's conversion of a value of type `from`.
    #[must_use]
    pub fn convert(self, from: Scalar, to: Scalar) -> Self {
        let real = || match (self, from) {
            (Self::Int(bits), Scalar::U64) => bits as u64 as f64,
            _ => self.float(),
        };
        match to {
            Scalar::Bool => Self::Int(self.is_true() as i64),
            Scalar::I8 => Self::Int(self.int() as i8 as i64),
            Scalar::U8 => Self::Int(self.int() as u8 as i64),
            Scalar::I16 => Self::Int(self.int() as i16 as i64),
            Scalar::U16 => Self::Int(self.int() as u16 as i64),
            Scalar::I32 => Self::Int(self.int() as i32 as i64),
            Scalar::U32 => Self::Int(self.int() as u32 as i64),
            Scalar::U64 if !matches!(self, Self::Int(_)) && self.float() > 0.0 => Self::Int(self.float() as u64 as i64),
            Scalar::I64 | Scalar::U64 => Self::Int(self.int()),
            Scalar::F16 => Self::Float(f16::from_f64(real()).to_f64()),
            Scalar::BF16 | Scalar::F8E4M3 | Scalar::F8E5M2 => {
                Self::Float(Narrow::of(to).value(Narrow::of(to).nearest(real())))
            }
            Scalar::F32 => Self::Float(real() as f32 as f64),
            Scalar::F64 => Self::Float(real()),
            Scalar::C64 => Self::Complex(Complex64::new(real() as f32 as f64, self.complex().im as f32 as f64)),
            Scalar::C128 => Self::Complex(Complex64::new(real(), self.complex().im)),
        }
    }

    /// Truncated, if it is not an integer.
    pub fn int(self) -> i64 {
        match self {
            Self::Int(value) => value,
            _ => self.float() as i64,
        }
    }

    /// The real part.
    pub fn float(self) -> f64 {
        match self {
            Self::Int(value) => value as f64,
            Self::Float(value) => value,
            Self::Complex(value) => value.re,
        }
    }

    pub fn complex(self) -> Complex64 {
        match self {
            Self::Complex(value) => value,
            _ => Complex64::new(self.float(), 0.0),
        }
    }

    pub fn is_true(self) -> bool {
        match self {
            Self::Int(value) => value != 0,
            Self::Float(value) => value != 0.0,
            Self::Complex(value) => value.re != 0.0 || value.im != 0.0,
        }
    }

    /// The widest type of this kind of number.
    pub fn widest_type(self) -> Scalar {
        match self {
            Self::Int(_) => Scalar::I64,
            Self::Float(_) => Scalar::F64,
            Self::Complex(_) => Scalar::C128,
        }
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Int(value) => write!(f, "{value}"),
            Self::Float(value) => write!(f, "{value:?}"),
            Self::Complex(value) => write!(f, "({:?}{:+?}j)", value.re, value.im),
        }
    }
}
