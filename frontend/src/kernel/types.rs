//! Types flow forward from the inputs.
//!
//! A literal takes the type of what it meets, if it fits; alone, a fraction is `float32`. `float32` with a 32-bit integer
//! stays `float32`, and with a 64-bit one gives `float64`. Dividing integers gives `float64`.
//!
//! A value that is `float32` only because of its literals, such as `0.1 * i`, is *weak*. It is computed in single precision
//! only where it meets that, and else in double.

use super::reductions::as_reduction;
use super::text::{Span, choices};
use super::{Instruction, Kernel, Role, Variable};
use offlow_core::expr::{BinaryOp, Function, Reduction, UnaryOp, typing};
use offlow_core::{Diagnostic, Expr, Fault, Name, Result, Scalar};
use std::collections::BTreeMap;

/// An expression with every conversion spelled out.
#[derive(Clone)]
pub(super) struct Typed {
    expr: Expr,
    pub dtype: Scalar,
    /// It is made of literals, and is computed in full precision until it meets something else.
    is_literal: bool,
    /// If it is weak, the same in double precision.
    wide: Option<Expr>,
}

fn joined(a: Scalar, b: Scalar) -> Scalar {
    use Scalar::{C64, C128, F32, F64, I16, I32, I64};
    let (narrow, wide) = (a.min(b), a.max(b));
    match wide {
        F32 | C64 if narrow.is_integer() && narrow.bytes() == 8 => {
            if wide == F32 {
                F64
            } else {
                C128
            }
        }
        _ if wide.is_unsigned_integer() && narrow.is_signed_integer() => {
            [I16, I32, I64][(wide.bytes().ilog2() as usize).min(2)]
        }
        _ => a.join(b),
    }
}

fn is_single(dtype: Scalar) -> bool {
    matches!(dtype.real(), Scalar::F16 | Scalar::F32)
}

impl Typed {
    fn plain(expr: Expr, dtype: Scalar) -> Self {
        Self { expr, dtype, is_literal: false, wide: None }
    }

    pub fn is_weak(&self) -> bool {
        is_single(self.dtype) && (self.is_literal || self.wide.is_some())
    }

    /// A weak value as one of double precision, and any other as it is.
    fn widened(&self) -> Self {
        let dtype = self.dtype.join(Scalar::F64);
        match &self.wide {
            Some(wide) => Self::plain(wide.clone(), dtype),
            None if self.is_weak() => Self::plain(self.clone().to(dtype), dtype),
            None => self.clone(),
        }
    }

    /// Whether it is an integer literal that the type can hold.
    fn fits(&self, dtype: Scalar) -> bool {
        let bits = 8 * dtype.bytes() as u32 - u32::from(dtype.is_signed_integer());
        let least = if dtype.is_signed_integer() { -(1_i128 << bits) } else { 0 };
        match self.expr.simplified().as_int() {
            Some(value) => (self.dtype == Scalar::I32 || bits >= 63) && (least..1 << bits).contains(&value.into()),
            None => self.dtype == Scalar::I32,
        }
    }

    pub fn to(self, dtype: Scalar) -> Expr {
        if self.wide.is_some() && !is_single(dtype) {
            return self.widened().to(dtype);
        }
        let is_already = match self.is_literal {
            true => {
                matches!((&self.expr, dtype), (Expr::Float(_), Scalar::F64))
                    || (dtype == Scalar::I32 && self.dtype == dtype)
            }
            false => self.dtype == dtype,
        };
        if is_already { self.expr } else { self.expr.cast(dtype) }
    }

    fn common(values: &[Self]) -> Scalar {
        let of = |is_literal| values.iter().filter(|it| it.is_literal == is_literal).map(|it| it.dtype).reduce(joined);
        let all_fit = |own| values.iter().all(|it| !it.is_literal || (it.dtype.is_integer() && it.fits(own)));
        match (of(false), of(true)) {
            (Some(own), Some(literal)) if own.is_complex() || (own.is_float() && !literal.is_complex()) => own,
            (Some(own), Some(_)) if own.is_integer() && all_fit(own) => own,
            (own, literal) => own.into_iter().chain(literal).reduce(joined).unwrap_or(Scalar::I32),
        }
    }

    /// `build` is given the operands as `operands`, and its result has the type `dtype`.
    fn combined(values: Vec<Self>, operands: Scalar, dtype: Scalar, build: impl FnOnce(Vec<Expr>) -> Expr) -> Self {
        let is_literal = values.iter().all(|value| value.is_literal);
        let operands = if is_literal && operands >= Scalar::F16 { operands.join(Scalar::F64) } else { operands };
        Self {
            expr: build(values.into_iter().map(|value| value.to(operands)).collect()),
            dtype,
            is_literal,
            wide: None,
        }
    }
}

impl Kernel {
    /// A name that is not a variable's, or a clash with an earlier type, is an error.
    pub fn add_dtypes<'a>(&self, dtypes: impl IntoIterator<Item = (&'a str, Scalar)>) -> Result<Self> {
        let mut kernel = self.edited();
        for (name, dtype) in
            dtypes.into_iter().flat_map(|(names, dtype)| names.split(',').map(move |name| (name.trim(), dtype)))
        {
            let unknown = || Diagnostic::new(Fault::Option, format!("the kernel has no variable `{name}`"));
            let variable = kernel
                .variables
                .get_mut(name)
                .ok_or_else(|| unknown().help(choices("variables", name, self.variables.keys())))?;
            let may_widen = variable.role == Role::Parameter && dtype.is_integer();
            if let Some(earlier) = variable.dtype.replace(dtype).filter(|earlier| *earlier != dtype && !may_widen) {
                return Err(variable
                    .span
                    .fault(Fault::Option, format!("`{name}` is already {earlier}, so it cannot be {dtype}")));
            }
        }
        Ok(kernel)
    }

    /// Gives each written variable the type of its values. An input with no type is an error.
    pub fn infer_unknown_types(&self) -> Result<Self> {
        let mut kernel = self.clone();
        let is_open = |name: &&Name| self.variables[*name].dtype.is_none();
        let mut is_changing = true;
        while std::mem::take(&mut is_changing) {
            for instruction in &self.instructions {
                let (Some(name), Some((_, value))) = (instruction.written().filter(is_open), instruction.assignment())
                else {
                    continue;
                };
                let Ok(Typed { dtype, .. }) = kernel.typed(value, &instruction.span) else { continue };
                kernel.variables.entry(name.clone()).and_modify(|variable| {
                    let wider = variable.dtype.map_or(dtype, |earlier| joined(earlier, dtype));
                    is_changing |= variable.dtype.replace(wider) != Some(wider);
                });
            }
        }
        kernel.widen_weak_temporaries(|name| is_open(&name));
        let is_written = |name: &Name| self.instructions.iter().any(|instruction| instruction.written() == Some(name));
        let inputs: Vec<_> = self.variables.keys().filter(|name| is_open(name) && !is_written(name)).collect();
        if let Some(first) = inputs.first() {
            let names: Vec<_> = inputs.iter().map(|name| format!("`{name}`")).collect();
            return Err(untyped(&self.variables[*first].span, &names.join(", ")));
        }
        for instruction in &kernel.instructions {
            instruction.exprs().try_for_each(|expr| kernel.typed(expr, &instruction.span).map(drop))?;
        }
        let is_fraction =
            |name: &&Name| kernel.variables.get(*name).and_then(|it| it.dtype).is_some_and(|it| !it.is_integer());
        let fraction = kernel.domain.iter().flat_map(super::bounds::names).find(is_fraction).cloned();
        match fraction {
            Some(name) => {
                Err(kernel.variables[&name].span.invalid(format!("`{name}` bounds a loop, so it must be an integer")))
            }
            None => Ok(kernel),
        }
    }

    /// A temporary whose values are all weak is held in double precision, and is weak itself.
    fn widen_weak_temporaries(&mut self, is_open: impl Fn(&Name) -> bool) {
        let is_candidate = |(name, variable): &(&Name, &mut Variable)| {
            is_open(name) && matches!(variable.role, Role::Temporary(_)) && variable.dtype.is_some_and(is_single)
        };
        let mut weak = BTreeMap::new();
        for (name, variable) in self.variables.iter_mut().filter(is_candidate) {
            weak.insert(name.clone(), variable.dtype);
            (variable.is_weak, variable.dtype) = (true, variable.dtype.map(|dtype| dtype.join(Scalar::F64)));
        }
        loop {
            let gets_single = |instruction: &Instruction| {
                let name = instruction.written().filter(|name| weak.contains_key(*name))?;
                let value = self.typed(instruction.assignment()?.1, &instruction.span).ok()?;
                (is_single(value.dtype) && !value.is_weak()).then(|| name.clone())
            };
            let Some(name) = self.instructions.iter().find_map(gets_single) else { return };
            let dtype = weak.remove(&name).flatten();
            self.variables.entry(name).and_modify(|variable| (variable.is_weak, variable.dtype) = (false, dtype));
        }
    }

    pub(super) fn typed(&self, expr: &Expr, span: &Span) -> Result<Typed> {
        let literal = |dtype| Typed { expr: expr.clone(), dtype, is_literal: true, wide: None };
        let stored = |expr: Expr, name: &Name, dtype: Scalar| match self.variables.get(name) {
            Some(variable) if variable.is_weak => {
                let single = if dtype.is_complex() { Scalar::C64 } else { Scalar::F32 };
                Typed { wide: Some(expr.clone()), ..Typed::plain(expr.cast(single), single) }
            }
            _ => Typed::plain(expr, dtype),
        };
        let of_variable = |name: &Name| match self.variables.get(name) {
            Some(variable) => variable.dtype.ok_or_else(|| untyped(&span.word(name), &format!("`{name}`"))),
            None => Ok(Scalar::I32),
        };
        match expr {
            Expr::Bool(_) => return Ok(Typed::plain(expr.clone(), Scalar::Bool)),
            Expr::Int(value) => {
                return Ok(literal(if i32::try_from(*value).is_ok() { Scalar::I32 } else { Scalar::I64 }));
            }
            Expr::Float(_) => return Ok(literal(Scalar::F32)),
            Expr::Imaginary(_) => return Ok(literal(Scalar::C64)),
            Expr::Name(name) => return Ok(stored(expr.clone(), name, of_variable(name)?)),
            Expr::Index(base, subscripts) => {
                let subscript = |subscript: &Expr| match self.typed(subscript, span)? {
                    _ if self.is_index(subscript) => Ok(subscript.simplified()),
                    typed if typed.dtype.is_integer() => Ok(typed.expr),
                    typed => Err(span
                        .word(&base.to_string())
                        .invalid(format!("the subscript `{subscript}` is {}, and not an integer", typed.dtype))),
                };
                let element = Expr::Index(base.clone(), subscripts.iter().map(subscript).collect::<Result<_>>()?);
                let name = base.as_name().cloned().unwrap_or_default();
                return Ok(stored(element, &name, of_variable(&name)?));
            }
            _ => {}
        }
        let values = expr.children().into_iter().map(|child| self.typed(child, span)).collect::<Result<Vec<_>>>()?;
        Self::weak_operation(expr, values).map_err(|dtype| span.invalid(format!("`{expr}` has no meaning for {dtype}")))
    }

    /// An operation whose only fractions are weak gives a weak result.
    fn weak_operation(expr: &Expr, values: Vec<Typed>) -> Result<Typed, Scalar> {
        // A condition's type does not reach the result.
        let operands = &values[usize::from(matches!(expr, Expr::Select(..)))..];
        let is_weak = operands.iter().any(Typed::is_weak)
            && operands.iter().all(|it| it.is_weak() || it.dtype < Scalar::F16)
            && !matches!(expr, Expr::Cast(..));
        let wide = is_weak.then(|| Self::operation(expr, values.iter().map(Typed::widened).collect())).transpose()?;
        let typed = Self::operation(expr, values)?;
        Ok(match wide {
            Some(wide) if !is_single(typed.dtype) && !typed.is_literal => wide,
            Some(wide) if !typed.is_literal => Typed { wide: Some(wide.expr), ..typed },
            _ => typed,
        })
    }

    /// Fails with the type that the operation is not defined on.
    fn operation(expr: &Expr, mut values: Vec<Typed>) -> Result<Typed, Scalar> {
        use BinaryOp::{And, BitAnd, BitOr, BitXor, Div, Eq, FloorDiv, Max, Min, Mod, Ne, Or, Pow, Shl, Shr};
        let rebuilt = |children: Vec<Expr>| {
            let mut rebuilt = expr.clone();
            rebuilt.children_mut().into_iter().rev().zip(children.into_iter().rev()).for_each(|(old, new)| *old = new);
            rebuilt
        };
        let (common, is_u64) = (Typed::common(&values), |value: &Typed| value.dtype == Scalar::U64);
        let number = if common == Scalar::Bool { Scalar::I32 } else { common };
        let (operands, dtype) = match expr {
            Expr::Cast(dtype, _) => {
                return Ok(Typed::plain(values.remove(0).to(*dtype), *dtype));
            }
            Expr::Select(..) => {
                let condition = values.remove(0).to(Scalar::Bool);
                let dtype = Typed::common(&values);
                return Ok(Typed::combined(values, dtype, dtype, |arms| rebuilt([vec![condition], arms].concat())));
            }
            _ if let Some((reduction, ..)) = as_reduction(expr) => {
                let dtype = match (reduction, values[values.len() - 1].dtype) {
                    (Reduction::And | Reduction::Or, _) => Scalar::Bool,
                    (Reduction::Min | Reduction::Max, dtype) if dtype.is_complex() => return Err(dtype),
                    (_, Scalar::Bool) => Scalar::I32,
                    (_, dtype) => dtype,
                };
                return Ok(Typed::plain(expr.clone(), dtype));
            }
            Expr::Unary(UnaryOp::Not, _) | Expr::Binary(And | Or, ..) => (Scalar::Bool, Scalar::Bool),
            Expr::Unary(UnaryOp::BitNot, _) | Expr::Binary(BitAnd | BitOr | BitXor | Shl | Shr, ..)
                if common >= Scalar::F16 =>
            {
                return Err(common);
            }
            Expr::Binary(op, ..) if op.is_comparison() && common == Scalar::I64 && values.iter().any(is_u64) => {
                // No type holds both, but a negative number is below any that is unsigned.
                let signed = usize::from(is_u64(&values[0]));
                let is_negative = Expr::binary(BinaryOp::Lt, values[signed].clone().to(Scalar::I64), 0.into());
                let below = rebuilt([1, 0].map(|at| Expr::Int((at == signed).into())).into());
                let otherwise = rebuilt(values.into_iter().map(|value| value.to(Scalar::U64)).collect());
                return Ok(Typed::plain(Expr::select(is_negative, below, otherwise), Scalar::Bool));
            }
            Expr::Binary(Eq | Ne, ..) => (common, Scalar::Bool),
            Expr::Binary(op, ..)
                if common.is_complex() && (op.is_comparison() || matches!(op, FloorDiv | Mod | Min | Max)) =>
            {
                return Err(common);
            }
            Expr::Binary(op, ..) if op.is_comparison() => (common, Scalar::Bool),
            Expr::Binary(Div, ..) if common < Scalar::F16 => (Scalar::F64, Scalar::F64),
            Expr::Binary(Pow, _, exponent) if typing::literal_power(exponent).is_some() => {
                values.pop();
                return Ok(Typed::combined(values, number, number, |base| {
                    rebuilt([base, vec![(**exponent).clone()]].concat())
                }));
            }
            Expr::Call(Function::Ldexp, _) => return Err(common),
            Expr::Call(function, _) => {
                let typing = typing::call(function, &vec![number; values.len()]).ok_or(common)?;
                (typing.operands, typing.result)
            }
            _ => (number, number),
        };
        Ok(Typed::combined(values, operands, dtype, rebuilt))
    }
}

fn untyped(span: &Span, names: &str) -> Diagnostic {
    span.fault(Fault::Argument, format!("no type is known for {names}"))
        .help("give the inputs their types with `add_dtypes`, or `--type`")
}
