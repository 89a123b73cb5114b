//! Expressions, with no more parentheses than C++ and its readers need.

use super::{Printer, scalar_name};
use crate::ir::{BinaryOp, BufferKind, Composite, Element, Expr, Operand, Type, UnaryOp};
use offlow_core::Scalar;

/// How tightly a piece of text holds together, loosest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Level {
    Select,
    Or,
    And,
    Bits,
    Comparison,
    Sum,
    Product,
    Prefix,
    Atom,
}

/// What is to become of a signed sum or product that does not fit its type.
#[derive(Clone, Copy, PartialEq)]
enum Overflow {
    Wraps,
    Never,
}

struct Text(Level, String);

impl Text {
    fn at(self, level: Level) -> String {
        if self.0 < level { format!("({})", self.1) } else { self.1 }
    }
}

impl Printer<'_> {
    /// Text of exactly the expression's type, fit to be an argument.
    pub fn expr(&self, expr: &Expr) -> String {
        self.text(expr).1
    }

    /// Text for a place that converts it anyway, such as the right of an assignment. Small literals go unmarked.
    pub fn value(&self, expr: &Expr) -> String {
        self.unmarked(expr, Overflow::Wraps).1
    }

    /// An index that can stand next to any operator.
    pub fn operand(&self, expr: &Expr) -> String {
        self.unmarked(expr, Overflow::Never).at(Level::Atom)
    }

    /// Text for a subscript, a bound or a size, whose sums and products are taken not to overflow.
    pub fn index(&self, expr: &Expr) -> String {
        self.unmarked(expr, Overflow::Never).1
    }

    /// Indices or literals, with commas between them.
    pub fn list<'e>(&self, values: impl IntoIterator<Item = &'e Expr>) -> String {
        values.into_iter().map(|value| self.index(value)).collect::<Vec<_>>().join(", ")
    }

    pub fn element(&self, element: &Element) -> String {
        let name = self.buffer(element.buffer);
        if self.by_value.contains(&element.buffer) || (self.dumping && element.indices.is_empty()) {
            name
        } else if self.dumping {
            format!("{name}[{}]", self.list(&element.indices))
        } else {
            format!("{name}[{}]", self.index(&self.program[element.buffer].offset(&element.indices)))
        }
    }

    pub fn address(&self, element: &Element) -> String {
        let buffer = &self.program[element.buffer];
        let is_plain = !self.dumping && !self.by_value.contains(&element.buffer);
        let address = if is_plain && buffer.offset(&element.indices).as_int() == Some(0) {
            self.buffer(element.buffer)
        } else {
            format!("&{}", self.element(element))
        };
        match buffer.kind {
            BufferKind::Constant(_) => format!("const_cast<{}*>({address})", self.type_name(element.buffer.ty)),
            _ => address,
        }
    }

    /// The expression as the right side of `<`.
    pub(super) fn bound(&self, expr: &Expr) -> String {
        self.unmarked(expr, Overflow::Never).at(Level::Sum)
    }

    fn unmarked(&self, expr: &Expr, overflow: Overflow) -> Text {
        match expr {
            Expr::Int(value, Scalar::I64) if i32::try_from(*value).is_ok() => integer(*value, Scalar::I32),
            _ => self.marked(expr, overflow),
        }
    }

    fn marked(&self, expr: &Expr, overflow: Overflow) -> Text {
        match expr {
            Expr::Binary(op, a, b) => self.binary(*op, a, b, expr, overflow),
            _ => self.text(expr),
        }
    }

    fn text(&self, expr: &Expr) -> Text {
        match expr {
            Expr::Var(var) => Text(Level::Atom, self.var(*var)),
            Expr::Int(value, Scalar::I64) if self.dumping => signed(value.to_string()),
            Expr::Int(value, ty) => integer(*value, *ty),
            Expr::Float(value, ty) => float(value.get(), *ty),
            Expr::Load(element) => Text(Level::Atom, self.element(element)),
            Expr::Address(element) => Text(Level::Prefix, self.address(element)),
            Expr::Unary(UnaryOp::Neg, operand) if may_overflow(expr) && !self.dumping => {
                self.call("negate", [&**operand])
            }
            Expr::Unary(op, operand) => {
                let sign = match op {
                    UnaryOp::Neg => "-",
                    UnaryOp::Not => "!",
                    UnaryOp::BitNot => "~",
                };
                let text = Text(Level::Prefix, format!("{sign}{}", self.text(operand).at(Level::Atom)));
                if *op == UnaryOp::Not { text } else { narrowed(text, expr) }
            }
            Expr::Binary(op, a, b) => self.binary(*op, a, b, expr, Overflow::Wraps),
            Expr::Select(condition, a, b) => {
                let [condition, a, b] = [condition, a, b].map(|part| self.text(part).at(Level::Or));
                Text(Level::Select, format!("{condition} ? {a} : {b}"))
            }
            Expr::Cast(to, operand) => match operand.ty().scalar() {
                Some(from) if from.is_complex() && *to == Scalar::Bool => self.call("is_nonzero", [&**operand]),
                Some(from) if from.is_complex() && !to.is_complex() => cast(*to, self.call("real", [&**operand])),
                _ => cast(*to, self.text(operand)),
            },
            Expr::Call(function, arguments) => self.call(&function.to_string(), arguments),
            Expr::Composite(operation, ty, arguments) => self.composite(operation, *ty, arguments),
            Expr::Foreign(name, ty, None) => cast(*ty, Text(Level::Atom, name.to_string())),
            Expr::Foreign(name, ty, Some(arguments)) => {
                cast(*ty, Text(Level::Atom, format!("{name}({})", self.arguments(arguments))))
            }
            Expr::Builtin(builtin) => Text(Level::Atom, (self.spell)(*builtin).into()),
            Expr::Operand(Operand::Old, _) => Text(Level::Atom, "offlow_old".into()),
            Expr::Operand(Operand::New, _) => Text(Level::Atom, "offlow_new".into()),
        }
    }

    fn binary(&self, op: BinaryOp, a: &Expr, b: &Expr, whole: &Expr, overflow: Overflow) -> Text {
        use BinaryOp::*;
        use Level::{Bits, Comparison, Prefix, Product, Sum};
        if let Some(function) = guarded(op, b, whole, overflow).filter(|_| !self.dumping) {
            return self.call(function, [a, b]);
        }
        let overflow = if matches!(op, Add | Sub | Mul) { overflow } else { Overflow::Wraps };
        // The level of the result, and those that its left and right operands need.
        let (sign, level, left, right) = match op {
            Rem if a.ty().scalar().is_some_and(Scalar::is_float) => return self.call("fmod", [a, b]),
            FloorDiv => return narrowed(self.call("floor_div", [a, b]), whole),
            Mod => return narrowed(self.call("floor_mod", [a, b]), whole),
            Pow => return narrowed(self.call("pow", [a, b]), whole),
            Min => return self.call("min", [a, b]),
            Max => return self.call("max", [a, b]),
            Add => ("+", Sum, Sum, Product),
            Sub => ("-", Sum, Sum, Product),
            Mul => ("*", Product, Product, Prefix),
            Div => ("/", Product, Product, Prefix),
            Rem => ("%", Product, Product, Prefix),
            BitAnd => ("&", Bits, Prefix, Prefix),
            BitOr => ("|", Bits, Prefix, Prefix),
            BitXor => ("^", Bits, Prefix, Prefix),
            Shl => ("<<", Bits, Prefix, Prefix),
            Shr => (">>", Bits, Prefix, Prefix),
            Eq => ("==", Comparison, Sum, Sum),
            Ne => ("!=", Comparison, Sum, Sum),
            Lt => ("<", Comparison, Sum, Sum),
            Le => ("<=", Comparison, Sum, Sum),
            Gt => (">", Comparison, Sum, Sum),
            Ge => (">=", Comparison, Sum, Sum),
            And => ("&&", Level::And, Level::And, Comparison),
            Or if matches!(a, Expr::Binary(Or, ..)) => ("||", Level::Or, Level::Or, Comparison),
            Or => ("||", Level::Or, Comparison, Comparison),
        };
        // One marked operand is enough to give the operation its type.
        let first = if matches!(op, Shl | Shr) || b.as_int().is_some() {
            self.marked(a, overflow)
        } else {
            self.unmarked(a, overflow)
        };
        let text = Text(level, format!("{} {sign} {}", first.at(left), self.unmarked(b, overflow).at(right)));
        if op.is_comparison() || matches!(op, And | Or) { text } else { narrowed(text, whole) }
    }

    fn call<'e>(&self, name: &str, arguments: impl IntoIterator<Item = &'e Expr>) -> Text {
        let namespace = if self.dumping { "" } else { "offlow::" };
        Text(Level::Atom, format!("{namespace}{name}({})", self.arguments(arguments)))
    }

    fn arguments<'e>(&self, arguments: impl IntoIterator<Item = &'e Expr>) -> String {
        arguments.into_iter().map(|argument| self.expr(argument)).collect::<Vec<_>>().join(", ")
    }

    fn composite(&self, operation: &Composite, ty: Type, arguments: &[Expr]) -> Text {
        let (ty, first) = (self.type_name(ty), || self.text(&arguments[0]).at(Level::Atom));
        let text = match operation {
            Composite::Construct => format!("{ty}{{{}}}", self.arguments(arguments)),
            Composite::Zero => format!("offlow::zero<{ty}>()"),
            Composite::Null => "nullptr".into(),
            Composite::Convert => return Text(Level::Prefix, format!("({ty}){}", first())),
            Composite::Field(name) => format!("{}.{name}", first()),
            Composite::PointedField(name) => format!("{}->{name}", first()),
            Composite::Lane => format!("{}[{}]", first(), self.arguments(&arguments[1..])),
            Composite::WithLane => format!("{}.with({})", first(), self.arguments(&arguments[1..])),
            Composite::SizeOf(sized) => format!("offlow_int(sizeof({}))", self.type_name(*sized)),
            Composite::IsAligned(bytes) => format!("offlow::is_aligned<{bytes}>({})", self.arguments(arguments)),
        };
        Text(Level::Atom, text)
    }
}

/// The function of the prelude that gives an integer operation its meaning, where C++ leaves it undefined.
fn guarded(op: BinaryOp, right: &Expr, whole: &Expr, overflow: Overflow) -> Option<&'static str> {
    let ty = whole.ty().scalar().filter(|ty| ty.is_integer())?;
    let wraps = || overflow == Overflow::Wraps && may_overflow(whole);
    let is_within_width = right.as_int().is_some_and(|count| (0..8 * ty.bytes() as i64).contains(&count));
    Some(match op {
        BinaryOp::Add if wraps() => "add",
        BinaryOp::Sub if wraps() => "subtract",
        // Two `uint16` are multiplied as `int`.
        BinaryOp::Mul if wraps() || ty == Scalar::U16 => "multiply",
        BinaryOp::Div if !right.is_evidently_positive() => "divide",
        BinaryOp::Rem if !right.is_evidently_positive() => "remainder_of",
        BinaryOp::Shl if ty.is_signed_integer() || !is_within_width => "shift_left",
        BinaryOp::Shr if !is_within_width => "shift_right",
        _ => return None,
    })
}

/// Whether C++ may assume that this does not wrap, though it can.
fn may_overflow(arithmetic: &Expr) -> bool {
    matches!(arithmetic.ty().scalar(), Some(Scalar::I32 | Scalar::I64)) && !arithmetic.is_exact()
}

/// Undoes C's promotion of narrow operands.
fn narrowed(text: Text, expr: &Expr) -> Text {
    match expr.ty().scalar() {
        Some(ty) if ty != ty.promoted() => cast(ty, text),
        _ => text,
    }
}

fn cast(to: Scalar, operand: Text) -> Text {
    match scalar_name(to) {
        name if name.contains(' ') => Text(Level::Prefix, format!("({name}){}", operand.at(Level::Prefix))),
        name => Text(Level::Atom, format!("{name}({})", operand.1)),
    }
}

fn signed(text: String) -> Text {
    Text(if text.starts_with('-') { Level::Prefix } else { Level::Atom }, text)
}

fn integer(value: i64, ty: Scalar) -> Text {
    match ty {
        Scalar::Bool => signed((value != 0).to_string()),
        Scalar::I32 if value == i64::from(i32::MIN) => Text(Level::Sum, format!("{} - 1", value + 1)),
        Scalar::I64 if value == i64::MIN => Text(Level::Sum, format!("{}LL - 1", value + 1)),
        Scalar::I32 => signed(value.to_string()),
        Scalar::I64 => signed(format!("{value}LL")),
        Scalar::U32 => signed(format!("{}U", value as u32)),
        Scalar::U64 => signed(format!("{}ULL", value as u64)),
        _ => cast(ty, signed(value.to_string())),
    }
}

fn float(value: f64, ty: Scalar) -> Text {
    let text = match ty {
        _ if value.is_nan() => signed("OFFLOW_NAN".into()),
        _ if value.is_infinite() => signed(format!("{}OFFLOW_INFINITY", if value < 0.0 { "-" } else { "" })),
        Scalar::F32 if (value as f32).is_finite() => return signed(format!("{:?}f", value as f32)),
        _ => signed(format!("{value:?}")),
    };
    if ty == Scalar::F64 { text } else { cast(ty, text) }
}
