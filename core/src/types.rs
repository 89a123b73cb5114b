//! Element types.

use crate::Name;

/// A number or a truth value. The names are DaCe's and NumPy's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::Display, strum::EnumString)]
pub enum Scalar {
    #[strum(to_string = "bool", serialize = "bool_")]
    Bool,
    #[strum(to_string = "int8")]
    I8,
    #[strum(to_string = "uint8")]
    U8,
    #[strum(to_string = "int16")]
    I16,
    #[strum(to_string = "uint16")]
    U16,
    #[strum(to_string = "int32")]
    I32,
    #[strum(to_string = "uint32")]
    U32,
    #[strum(to_string = "int64")]
    I64,
    #[strum(to_string = "uint64")]
    U64,
    #[strum(to_string = "float16")]
    F16,
    #[strum(to_string = "float32")]
    F32,
    #[strum(to_string = "float64")]
    F64,
    #[strum(to_string = "complex64")]
    C64,
    #[strum(to_string = "complex128")]
    C128,
}

impl Scalar {
    pub fn bytes(self) -> usize {
        match self {
            Self::Bool | Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 | Self::F16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 | Self::C64 => 8,
            Self::C128 => 16,
        }
    }

    pub fn is_signed_integer(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    pub fn is_unsigned_integer(self) -> bool {
        matches!(self, Self::U8 | Self::U16 | Self::U32 | Self::U64)
    }

    pub fn is_integer(self) -> bool {
        self.is_signed_integer() || self.is_unsigned_integer()
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::F32 | Self::F64)
    }

    pub fn is_complex(self) -> bool {
        matches!(self, Self::C64 | Self::C128)
    }

    /// The type of a complex number's parts; any other type is its own.
    pub fn real(self) -> Self {
        match self {
            Self::C64 => Self::F32,
            Self::C128 => Self::F64,
            other => other,
        }
    }

    /// The type that arithmetic on this one is done in, as in C.
    pub fn promoted(self) -> Self {
        match self {
            Self::F16 => Self::F32,
            other => other.max(Self::I32),
        }
    }

    /// The narrowest type that ranks above both, with no promotion.
    pub fn join(self, other: Self) -> Self {
        match (self.min(other), self.max(other)) {
            (Self::F64, Self::C64) => Self::C128,
            (_, wider) => wider,
        }
    }

    /// C's usual arithmetic conversions.
    pub fn common(self, other: Self) -> Self {
        self.promoted().join(other.promoted())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum DataType {
    Scalar(Scalar),
    Pointer(Box<DataType>),
    Vector(Scalar, u32),
    /// Laid out as in C.
    Struct {
        name: Name,
        fields: Vec<(Name, DataType)>,
    },
    /// A C++ type known only by its spelling.
    Opaque(String),
    /// A type that can be saved but not computed with, as the JSON text that the file held.
    Unsupported {
        name: Name,
        json: String,
    },
}

impl DataType {
    pub fn scalar(&self) -> Option<Scalar> {
        match self {
            Self::Scalar(scalar) => Some(*scalar),
            _ => None,
        }
    }
}

impl From<Scalar> for DataType {
    fn from(scalar: Scalar) -> Self {
        Self::Scalar(scalar)
    }
}

impl std::fmt::Display for DataType {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Scalar(scalar) => write!(f, "{scalar}"),
            Self::Pointer(target) => write!(f, "{target}*"),
            Self::Vector(element, lanes) => write!(f, "{element}x{lanes}"),
            Self::Struct { name, .. } | Self::Unsupported { name, .. } => write!(f, "{name}"),
            Self::Opaque(spelling) => write!(f, "{spelling}"),
        }
    }
}
