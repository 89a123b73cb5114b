//! Expressions and statements in the spellings that each generation of DaCe reads.
//!
//! An expression is rewritten until its ordinary display is the spelling wanted.

use crate::expr::{BinaryOp, Combiner, Function, Statement, UnaryOp};
use crate::graph::Generation;
use crate::{DataType, Expr, Name, Scalar};
use std::collections::HashSet;
use std::fmt::Write;

fn call(name: &str, arguments: impl IntoIterator<Item = Expr>) -> Expr {
    Expr::Call(Function::Other(name.into()), arguments.into_iter().collect())
}

fn type_name(ty: Scalar) -> String {
    if ty == Scalar::Bool { "dace.bool_".into() } else { format!("dace.{ty}") }
}

/// In control flow, DaCe 2 cannot read `dace.` inside another cast.
fn unqualify_cast(expr: &mut Expr) {
    if let Expr::Call(Function::Other(name), _) = expr
        && let Some(bare) = name.strip_prefix("dace.")
    {
        *name = bare.into();
    }
}

fn non_finite(value: f64, infinity: &str) -> Expr {
    match value {
        f64::INFINITY => Expr::name(infinity),
        f64::NEG_INFINITY => Expr::unary(UnaryOp::Neg, Expr::name(infinity)),
        _ => Expr::name("nan"),
    }
}

fn respelled(expr: &Expr, respell: impl Fn(Expr) -> Expr) -> String {
    let mut expr = expr.clone();
    expr.rewrite(&mut |part| *part = respell(std::mem::replace(part, Expr::None)));
    expr.to_string()
}

/// A symbolic string, in SymPy's terms.
pub(super) fn symbolic(expr: &Expr, generation: Generation) -> String {
    use BinaryOp::*;
    let is_new = generation == Generation::Dace2;
    let symbol = |name: Name| if is_new { Expr::name(format!("${name}")) } else { Expr::Name(name) };
    respelled(expr, |part| match part {
        Expr::Name(name) => symbol(name),
        Expr::Float(value) if !value.get().is_finite() => non_finite(value.get(), "oo"),
        Expr::Unary(UnaryOp::Not, a) => call("Not", [*a]),
        Expr::Unary(UnaryOp::BitNot, a) => call("bitwise_invert", [*a]),
        Expr::Binary(Rem, a, b) if !is_new => {
            let size = call("Mod", [call("Abs", [(*a).clone()]), call("Abs", [*b])]);
            call("IfExpr", [call("Lt", [*a, 0.into()]), Expr::unary(UnaryOp::Neg, size.clone()), size])
        }
        Expr::Binary(op, a, b) => match op {
            // DaCe 2 puts the terms of a sum in order, but not those of a difference, and then finds equal sums unequal.
            Sub if is_new => {
                *a + b.as_int().and_then(i64::checked_neg).map_or_else(|| Expr::unary(UnaryOp::Neg, *b), Expr::Int)
            }
            Add | Sub | Mul | Div | Pow => Expr::Binary(op, a, b),
            FloorDiv => call("int_floor", [*a, *b]),
            Rem => call("CMod", [*a, *b]),
            BitAnd => call("bitwise_and", [*a, *b]),
            BitOr => call("bitwise_or", [*a, *b]),
            BitXor => call("bitwise_xor", [*a, *b]),
            Shl => call("left_shift", [*a, *b]),
            Shr => call("right_shift", [*a, *b]),
            And | Or if !is_new => call(&format!("{op:?}").to_uppercase(), [*a, *b]),
            Mod | Min | Max | Eq | Ne | Lt | Le | Gt | Ge | And | Or => call(&format!("{op:?}"), [*a, *b]),
        },
        Expr::Select(condition, a, b) => call("IfExpr", [*condition, *a, *b]),
        Expr::Cast(ty, a) if is_new => call(&type_name(ty), [*a]),
        Expr::Call(Function::Abs, arguments) => call("Abs", arguments),
        Expr::Call(Function::Ceil, arguments) => call("ceiling", arguments),
        Expr::Index(base, indices) => match *base {
            Expr::Name(name) if !is_new => call(&name, indices),
            Expr::Call(Function::Other(attr), mut parts) if !is_new && attr == "Attr" => {
                let member = parts.pop().map(|member| call(&member.to_string(), indices));
                call("Attr", parts.into_iter().chain(member))
            }
            base => call("Subscript", [base].into_iter().chain(indices)),
        },
        Expr::Member(base, member) => call("Attr", [*base, symbol(member)]),
        other => other,
    })
}

/// Prints the Python of tasklets and of control flow.
pub(super) struct Python {
    pub generation: Generation,
    pub in_tasklet: bool,
    /// The names that hold floating-point numbers, on which `%` does not compile.
    pub floats: HashSet<Name>,
}

impl Python {
    pub fn expression(&self, expr: &Expr) -> String {
        let is_new = self.generation == Generation::Dace2;
        respelled(expr, |part| match part {
            Expr::Float(value) if !value.get().is_finite() => non_finite(value.get(), "inf"),
            Expr::Binary(BinaryOp::Mod, a, b) => call(if is_new { "PyMod" } else { "py_mod" }, [*a, *b]),
            Expr::Binary(BinaryOp::Rem, a, b) if self.is_float(&a) || self.is_float(&b) => call("fmod", [*a, *b]),
            Expr::Binary(BinaryOp::Rem, a, b) => Expr::Binary(BinaryOp::Mod, a, b),
            Expr::Cast(ty, mut a) => {
                if !self.in_tasklet {
                    a.rewrite(&mut unqualify_cast);
                }
                call(&type_name(ty), [*a])
            }
            Expr::Call(Function::Sign, arguments) if is_new => call("sign_numpy_2", arguments),
            Expr::Call(part @ (Function::Real | Function::Imag), arguments) if arguments.len() == 1 => {
                Expr::name(format!("({}).{part}()", arguments[0]))
            }
            other => other,
        })
    }

    /// It may be asked before or after casts are respelled.
    fn is_float(&self, expr: &Expr) -> bool {
        match expr {
            Expr::Float(_) => true,
            Expr::Name(name) => self.floats.contains(name),
            Expr::Index(base, _) => self.is_float(base),
            Expr::Cast(ty, _) => ty.is_float(),
            Expr::Call(Function::Other(name), _) if name.starts_with("dace.") => name.starts_with("dace.float"),
            Expr::Call(Function::Floor | Function::Ceil | Function::Sqrt, _) => true,
            Expr::Binary(op, ..) if op.is_comparison() => false,
            _ => expr.children().into_iter().any(|child| self.is_float(child)),
        }
    }

    pub fn assignments(&self, assignments: &[(Name, Expr)]) -> String {
        let lines = assignments.iter().map(|(name, value)| format!("{name} = {}", self.expression(value)));
        lines.collect::<Vec<_>>().join("\n")
    }

    pub fn combiner(&self, combiner: &Combiner) -> String {
        match combiner {
            Combiner::Known(known) => {
                format!("lambda a, b: {}", Expr::binary(known.operator(), Expr::name("a"), Expr::name("b")))
            }
            Combiner::Custom { old, new, value } => format!("lambda {old}, {new}: {}", self.expression(value)),
        }
    }

    pub fn statements(&mut self, body: &[Statement]) -> String {
        let mut text = String::new();
        body.iter().for_each(|statement| self.statement(statement, "", &mut text));
        text.trim_end().into()
    }

    fn suite(&mut self, head: &str, body: &[Statement], indent: &str, text: &mut String) {
        _ = writeln!(text, "{indent}{head}:");
        if body.is_empty() {
            _ = writeln!(text, "{indent}    pass");
        }
        body.iter().for_each(|statement| self.statement(statement, &format!("{indent}    "), text));
    }

    fn statement(&mut self, statement: &Statement, indent: &str, text: &mut String) {
        let annotation =
            |dtype: &DataType| format!(": {}", dtype.scalar().map_or_else(|| dtype.to_string(), type_name));
        let holds_float = |dtype: &DataType| dtype.scalar().is_some_and(Scalar::is_float);
        let line = match statement {
            Statement::Assign { target, declared, value } => {
                let dtype = declared.as_ref().map(annotation).unwrap_or_default();
                let line = format!("{}{dtype} = {}", self.expression(target), self.expression(value));
                if declared.as_ref().map_or_else(|| self.is_float(value), holds_float) {
                    self.floats.extend(target.as_name().cloned());
                }
                line
            }
            Statement::Declare { name, dtype } => {
                self.floats.extend(holds_float(dtype).then(|| name.clone()));
                format!("{name}{}", annotation(dtype))
            }
            Statement::If { condition, then, otherwise } => {
                self.suite(&format!("if {}", self.expression(condition)), then, indent, text);
                if !otherwise.is_empty() {
                    self.suite("else", otherwise, indent, text);
                }
                return;
            }
            Statement::While { condition, body } => {
                return self.suite(&format!("while {}", self.expression(condition)), body, indent, text);
            }
            Statement::For { variable, start, end, step, body } => {
                let [start, end, step] = [start, end, step].map(|bound| self.expression(bound));
                return self.suite(&format!("for {variable} in range({start}, {end}, {step})"), body, indent, text);
            }
            Statement::Break => "break".into(),
            Statement::Continue => "continue".into(),
            Statement::Evaluate(call) => self.expression(call),
        };
        _ = writeln!(text, "{indent}{line}");
    }
}
