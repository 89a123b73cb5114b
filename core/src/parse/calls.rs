//! What each function name means: an operator, a cast, a known function, or a short formula of those.

use super::expression::{Arguments, Parser};
use super::{Dialect, size};
use crate::expr::{BinaryOp, Function, UnaryOp};
use crate::graph::Generation;
use crate::{Expr, Result, Scalar};

const MODULES: [&str; 7] = ["dace", "math", "dace.math", "dace.dtypes", "numpy", "np", "std"];

/// Functions that need no operator of their own: name, number of arguments, and the value in terms of `a`, `b`, `c`.
const FORMULAS: [(&str, usize, &str); 26] = [
    ("int_ceil", 2, "(a + b - 1) // b"),
    ("ifloor", 1, "int64(floor(a))"),
    ("iround", 1, "int32(round(a))"),
    ("sgn", 1, "int32(a > 0) - int32(a < 0)"),
    // Fortran's EXPONENT.
    ("frexp", 1, super::statement::EXPONENT),
    ("reciprocal", 1, "1 / a"),
    ("rsqrt", 1, "1 / sqrt(a)"),
    ("square", 1, "a * a"),
    ("fma", 3, "a * b + c"),
    ("deg2rad", 1, "a * 0.017453292519943295"),
    ("radians", 1, "a * 0.017453292519943295"),
    ("rad2deg", 1, "a * 57.29577951308232"),
    ("degrees", 1, "a * 57.29577951308232"),
    ("np_float_pow", 2, "(a * 1.0) ** (b * 1.0)"),
    ("complex", 2, "a + b * 1j"),
    ("IfExpr", 3, "b if a else c"),
    ("ITE", 3, "b if a else c"),
    ("Xor", 2, "bool(a) != bool(b)"),
    ("bitwise_set", 2, "a | 1 << b"),
    ("bitwise_clear", 2, "a & ~(1 << b)"),
    ("bitwise_test", 2, "(a >> b & 1) != 0"),
    ("bitwise_extract", 3, "a >> b & (1 << c) - 1"),
    // Fortran's ISHFT, on default integers: zeros come in from either side.
    ("bitwise_shift", 2, "a << b if b >= 0 else int32(uint32(a) >> -b)"),
    ("logical_left_shift", 2, "a << b"),
    ("logical_not", 1, "not a"),
    ("negative", 1, "-a"),
];

/// A type as tasklets and casts name it.
pub(crate) fn scalar_named(name: &str) -> Option<Scalar> {
    match name {
        "int" => Some(Scalar::I32),
        "long" => Some(Scalar::I64),
        "half" => Some(Scalar::F16),
        "float" => Some(Scalar::F32),
        "double" => Some(Scalar::F64),
        "complex" => Some(Scalar::C128),
        _ => name.strip_suffix("_t").unwrap_or(name).parse().ok(),
    }
}

fn dotted(expr: &Expr) -> Option<String> {
    match expr {
        Expr::Name(name) => Some(name.to_string()),
        Expr::Member(base, member) => Some(format!("{}.{member}", dotted(base)?)),
        _ => None,
    }
}

fn is_module(expr: &Expr) -> bool {
    dotted(expr).is_some_and(|path| MODULES.contains(&path.as_str()))
}

/// The last part of `f`, `math.f` or `dace.f`.
pub(super) fn unqualified(expr: &Expr) -> Option<&str> {
    match expr {
        Expr::Name(name) => Some(name),
        Expr::Member(module, name) if is_module(module) => Some(name),
        _ => None,
    }
}

pub(super) fn module_constant(module: &Expr, name: &str) -> Option<Expr> {
    let value = match name {
        "pi" => std::f64::consts::PI,
        "e" => std::f64::consts::E,
        "inf" => f64::INFINITY,
        "nan" => f64::NAN,
        _ => return None,
    };
    is_module(module).then(|| Expr::float(value))
}

fn operator(name: &str, dialect: Dialect) -> Option<BinaryOp> {
    use BinaryOp::*;
    Some(match name {
        "min" | "Min" => Min,
        "max" | "Max" => Max,
        "int_floor" | "int_floor_ni" | "py_floor" => FloorDiv,
        "Mod" if dialect == Dialect::Python(Generation::Dace1) => Rem,
        "Mod" | "py_mod" | "PyMod" | "FtnModulo" | "Modulo" | "Modulo_float" => Mod,
        "CMod" | "FtnMod" | "Mod_float" | "fmod" | "cpp_mod" | "rem" => Rem,
        "pow" | "ipow" | "Pow" | "power" => Pow,
        "bitwise_and" | "BitwiseAnd" => BitAnd,
        "bitwise_or" | "BitwiseOr" => BitOr,
        "bitwise_xor" | "BitwiseXor" => BitXor,
        "left_shift" | "LeftShift" => Shl,
        "right_shift" | "RightShift" => Shr,
        "Eq" | "Is" => Eq,
        "Ne" | "IsNot" => Ne,
        "Lt" => Lt,
        "Le" => Le,
        "Gt" => Gt,
        "Ge" => Ge,
        "AND" | "And" => And,
        "OR" | "Or" => Or,
        _ => return None,
    })
}

fn function(name: &str) -> Option<Function> {
    let name = match name {
        "Abs" | "fabs" | "absolute" => "abs",
        "ceiling" => "ceil",
        "ROUND" => "round",
        "rint" => "nearbyint",
        "sign_numpy_2" => "sign",
        "conjugate" => "conj",
        "re" => "real",
        "im" => "imag",
        "gamma" => "tgamma",
        "arcsin" => "asin",
        "arccos" => "acos",
        "arctan" => "atan",
        "arctan2" => "atan2",
        other => other,
    };
    name.parse().ok().filter(|function| !matches!(function, Function::Other(_)))
}

impl Parser<'_> {
    pub(super) fn call(&mut self, callee: Expr, Arguments { positional, keywords }: Arguments) -> Result<Expr> {
        let mut arguments = positional;
        if let Some(lambda) = self.lambdas.iter().rfind(|lambda| callee.as_name() == Some(&lambda.name)) {
            if lambda.parameters.len() != arguments.len() || !keywords.is_empty() {
                return Err(self.fault(&format!("`{callee}` takes {} arguments, by position", lambda.parameters.len())));
            }
            let mut value = lambda.value.clone();
            value.substitute(&|name| Some(arguments[lambda.parameters.iter().position(|own| own == name)?].clone()));
            return self.grow_by(size(&value)).map(|()| value);
        }
        let Some(spelled) = unqualified(&callee) else { return self.method(callee, arguments) };
        let (name, symbolic) = (spelled.strip_prefix("__").unwrap_or(spelled), self.dialect.is_symbolic());
        if symbolic && matches!(name, "symbol" | "SymExpr") && !arguments.is_empty() {
            return Ok(arguments.swap_remove(0));
        }
        if !keywords.is_empty() {
            return match arguments.is_empty() {
                true => Ok(Expr::Struct(name.strip_prefix("DACESTRUCT_").unwrap_or(spelled).into(), keywords)),
                false => Err(self.fault("keyword arguments are not supported")),
            };
        }
        if let Some((.., formula)) = FORMULAS.iter().find(|known| (known.0, known.1) == (name, arguments.len())) {
            return self.formula(formula, &arguments);
        }
        // DaCe's front end writes `int_floor` for a `//` of symbols. Called on data, it is the runtime's C division.
        let reads_data = |argument: &Expr| argument.names().into_iter().any(|name| self.data.contains(name));
        let truncates = name == "int_floor" && arguments.iter().any(reads_data);
        if let Some(op) = if truncates { Some(BinaryOp::Div) } else { operator(name, self.dialect) } {
            let chains = crate::expr::Reduction::of(op).is_some();
            let fits = arguments.len() == 2 || chains;
            let chain = arguments.into_iter().reduce(|a, b| Expr::binary(op, a, b)).filter(|_| fits);
            return chain.ok_or_else(|| self.fault(&format!("`{name}` takes two arguments")));
        }
        Ok(match (name, scalar_named(name), arguments.as_slice()) {
            (_, Some(ty), [_]) => arguments.remove(0).cast(ty),
            (_, Some(ty), [_, _]) if ty.is_complex() => self.formula("a + b * 1j", &arguments)?.cast(ty),
            ("Not", _, [_]) => Expr::unary(UnaryOp::Not, arguments.remove(0)),
            ("bitwise_invert" | "bitwise_not" | "BitwiseNot", _, [_]) => {
                Expr::unary(UnaryOp::BitNot, arguments.remove(0))
            }
            ("Subscript", _, [_, _, ..]) => Expr::Index(Box::new(arguments.remove(0)), arguments),
            ("Attr", _, [base, member]) => attribute(base.clone(), member),
            _ => match function(name) {
                Some(function) => Expr::Call(function, arguments),
                None if symbolic && !arguments.is_empty() => Expr::Index(Box::new(callee), arguments),
                None => Expr::Call(Function::Other(dotted(&callee).unwrap_or_default().into()), arguments),
            },
        })
    }

    fn method(&self, callee: Expr, arguments: Vec<Expr>) -> Result<Expr> {
        match callee {
            Expr::Member(value, name) if arguments.is_empty() && matches!(&*name, "real" | "imag" | "conjugate") => {
                Ok(Expr::Call(function(&name).unwrap_or(Function::Conj), vec![*value]))
            }
            Expr::Member(..) if self.dialect.is_symbolic() && !arguments.is_empty() => {
                Ok(Expr::Index(Box::new(callee), arguments))
            }
            _ => Err(self.fault(&format!("`{:.40}` cannot be called", callee.to_string()))),
        }
    }

    /// `formula`, with these arguments for `a`, `b` and `c`.
    pub(super) fn formula(&mut self, formula: &str, arguments: &[Expr]) -> Result<Expr> {
        let mut expr = super::expression(formula)?;
        expr.substitute(&|name| arguments.get(usize::from(name.as_bytes()[0] - b'a')).cloned());
        self.grow_by(size(&expr).saturating_sub(arguments.iter().map(size).sum())).map(|()| expr)
    }
}

/// `Attr(s, m)`, where `m` may itself be subscripted or have members.
fn attribute(base: Expr, member: &Expr) -> Expr {
    match member {
        Expr::Index(inner, indices) => Expr::Index(Box::new(attribute(base, inner)), indices.clone()),
        Expr::Member(inner, name) => Expr::Member(Box::new(attribute(base, inner)), name.clone()),
        other => Expr::Member(Box::new(base), other.to_string().into()),
    }
}
