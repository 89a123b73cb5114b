//! Expressions: names are resolved, and C++'s implicit conversions are spelled out.

use super::Lowerer;
use super::frame::{Named, Pointer};
use crate::ir::{BinaryOp, Composite, Element, Expr, Function, Slab, Type, UnaryOp};
use offlow_core::connectors::subscripted_dimensions;
use offlow_core::expr::typing::{self, LiteralPower};
use offlow_core::{DataType, Diagnostic, Expr as Source, Name, Result, Scalar};

/// A power is written as a product only up to this many nodes.
const LARGEST_PRODUCT: usize = 512;

#[derive(Clone, Copy, PartialEq)]
enum Integers {
    /// As their declarations and literals say.
    Declared,
    /// All 64 bits wide.
    Wide,
}

impl Lowerer<'_> {
    /// A value in a tasklet, a condition or an assignment.
    pub(super) fn value(&mut self, expr: &Source) -> Result<Expr> {
        Ok(self.typed(expr, Integers::Declared)?.simplified())
    }

    /// The value of a symbolic expression, which may not be an integer.
    pub(super) fn symbol_value(&mut self, expr: &Source) -> Result<Expr> {
        Ok(self.typed(expr, Integers::Wide)?.simplified())
    }

    /// A subscript, a bound or a size.
    pub(super) fn index(&mut self, expr: &Source) -> Result<Expr> {
        let value = self.typed(expr, Integers::Wide)?;
        Ok(self.convert(value, Type::INDEX)?.simplified())
    }

    pub(super) fn indices(&mut self, exprs: &[Source]) -> Result<Vec<Expr>> {
        exprs.iter().map(|expr| self.index(expr)).collect()
    }

    pub(super) fn value_as(&mut self, expr: &Source, ty: Type) -> Result<Expr> {
        let value = self.typed(expr, Integers::Declared)?;
        Ok(self.convert(value, ty)?.simplified())
    }

    pub(super) fn condition(&mut self, expr: &Source) -> Result<Expr> {
        self.value_as(expr, Type::BOOL)
    }

    fn typed(&mut self, expr: &Source, integers: Integers) -> Result<Expr> {
        let value = match expr {
            Source::Bool(value) => Expr::bool(*value),
            Source::Int(value) => Expr::Int(*value, typing::integer_literal(*value)),
            Source::Float(value) => Expr::Float(*value, Scalar::F64),
            Source::Imaginary(value) => self
                .construct(Scalar::C128.into(), vec![Expr::number(0, Scalar::F64), Expr::Float(*value, Scalar::F64)]),
            Source::None => Expr::Composite(Composite::Null, self.ty(&DataType::Opaque("void*".into()))?, vec![]),
            Source::Text(_) => {
                return Err(Diagnostic::unsupported("a string can only be passed to a call that stands alone"));
            }
            Source::Name(name) => self.read(name, &[])?,
            Source::Index(base, indices) => match self.path(base) {
                Some(name) => self.read(&name, indices)?,
                None => {
                    let base = self.typed(base, Integers::Declared)?;
                    self.subscript(base, indices)?
                }
            },
            Source::Member(base, member) => match self.path(expr) {
                Some(name) => self.read(&name, &[])?,
                None => {
                    let base = self.typed(base, Integers::Declared)?;
                    self.field(base, member)?
                }
            },
            Source::Struct(name, fields) => self.record(name, fields)?,
            Source::Cast(to, operand) => {
                let operand = self.typed(operand, integers)?;
                match self.dtype(operand.ty()) {
                    DataType::Vector(_, lanes) => {
                        let ty = self.ty(&DataType::Vector(*to, lanes))?;
                        self.convert(operand, ty)?
                    }
                    _ => self.convert(operand, (*to).into())?,
                }
            }
            Source::Unary(op, operand) => {
                let operand = self.typed(operand, integers)?;
                match operand.ty().scalar() {
                    Some(ty) => Expr::unary(*op, operand.cast(typing::unary(*op, ty).operands)),
                    None if *op == UnaryOp::Not => Expr::unary(*op, self.convert(operand, Type::BOOL)?),
                    None => Expr::unary(*op, operand),
                }
            }
            Source::Binary(op, a, b) => self.operation(*op, a, b, integers)?,
            Source::Select(condition, a, b) => {
                let (condition, a, b) =
                    (self.condition(condition)?, self.typed(a, integers)?, self.typed(b, integers)?);
                let ty = a.ty().scalar().zip(b.ty().scalar()).map_or(a.ty(), |(a, b)| typing::select(a, b).into());
                Expr::select(condition, self.convert(a, ty)?, self.convert(b, ty)?)
            }
            Source::Call(Function::Other(name), arguments) => self.foreign_call(name, arguments)?,
            Source::Call(function, arguments) => {
                let arguments = arguments.iter().map(|argument| self.typed(argument, integers));
                let arguments = arguments.collect::<Result<Vec<_>>>()?;
                self.call(function, arguments)?
            }
        };
        let widens = integers == Integers::Wide && value.ty().scalar().is_some_and(Scalar::is_integer);
        Ok(if widens { value.cast(Scalar::I64) } else { value })
    }

    /// The name that `a` or `a.b` stands for, if it is bound.
    pub(super) fn path(&self, expr: &Source) -> Option<Name> {
        fn dotted(expr: &Source) -> Option<Name> {
            match expr {
                Source::Name(name) => Some(name.clone()),
                Source::Member(base, member) => Some(format!("{}.{member}", dotted(base)?).into()),
                _ => None,
            }
        }
        dotted(expr).filter(|name| self.frame.get(name).is_some())
    }

    fn read(&mut self, name: &Name, indices: &[Source]) -> Result<Expr> {
        let (element, ty) = match self.frame.get(name).cloned() {
            None if self.foreign.defines(name) => return Ok(self.foreign_value(name)),
            None => return Err(self.frame.unknown(name)),
            Some(Named::Value(value) | Named::Known(_, value)) => return self.subscript(value, indices),
            Some(Named::Variable(var)) => return self.subscript(var.into(), indices),
            Some(Named::Data(slab)) => (self.container_element(name, &slab, indices)?, slab.origin.buffer.ty),
            Some(Named::Pointer(pointer)) => (self.pointer_element(name, &pointer, indices)?, pointer.ty),
        };
        if self.queues.contains_key(&element.buffer) {
            return Err(Diagnostic::unsupported(format!("an expression reads the stream `{name}`")));
        }
        self.convert(Expr::Load(element), ty)
    }

    pub(super) fn container_element(&mut self, name: &str, slab: &Slab, indices: &[Source]) -> Result<Element> {
        if indices.is_empty() {
            let first = self.frame.container(name).map_or(vec![], |container| container.whole().starts());
            return Ok(slab.element(&self.indices(&first)?));
        }
        if indices.len() != slab.axes.len() {
            let (given, rank) = (indices.len(), slab.axes.len());
            return Err(Diagnostic::invalid(format!("`{name}` has {rank} dimensions, but gets {given} subscripts")));
        }
        Ok(slab.element(&self.indices(indices)?))
    }

    pub(super) fn pointer_element(&mut self, name: &str, pointer: &Pointer, indices: &[Source]) -> Result<Element> {
        let mut positions = vec![Expr::index(0); pointer.subset.rank()];
        if !indices.is_empty() {
            let dimensions = subscripted_dimensions(&pointer.subset, indices.len()).ok_or_else(|| {
                Diagnostic::invalid(format!("{} subscripts do not fit `{name}[{}]`", indices.len(), pointer.subset))
            })?;
            for (dimension, index) in dimensions.into_iter().zip(indices) {
                positions[dimension] = self.index(index)?;
            }
        }
        Ok(pointer.region.element(&positions))
    }

    /// A lane of a vector, or what a pointer points at. A number is its own only element.
    fn subscript(&mut self, value: Expr, indices: &[Source]) -> Result<Expr> {
        let ty = match (self.dtype(value.ty()), indices) {
            (DataType::Vector(element, _), [_]) => element.into(),
            (DataType::Pointer(target), [_]) => self.ty(&target)?,
            _ => return Ok(value),
        };
        Ok(Expr::Composite(Composite::Lane, ty, vec![value, self.index(&indices[0])?]))
    }

    fn field(&mut self, base: Expr, member: &Name) -> Result<Expr> {
        match (base.ty(), member.as_str()) {
            (Type::Number(_), "real") => self.call(&Function::Real, vec![base]),
            (Type::Number(_), "imag") => self.call(&Function::Imag, vec![base]),
            _ => self.member(base, member),
        }
    }

    fn record(&mut self, name: &Name, given: &[(Name, Source)]) -> Result<Expr> {
        let is_it = |dtype: &&DataType| matches!(dtype, DataType::Struct { name: own, .. } if own == name);
        let declared = self.frame.sdfg.containers.values().map(|container| &container.dtype);
        let dtype = declared.chain(&self.types).find(is_it).cloned();
        let ty = self.ty(&dtype.ok_or_else(|| Diagnostic::invalid(format!("no struct is called `{name}`")))?)?;
        let part = |this: &mut Self, (field, ty): (Name, Type)| match given.iter().find(|(name, _)| *name == field) {
            Some((_, value)) => this.value_as(value, ty),
            None => Ok(this.zero(ty)),
        };
        let parts = self.fields(ty)?.into_iter().map(|field| part(self, field)).collect::<Result<_>>()?;
        Ok(self.construct(ty, parts))
    }

    pub(super) fn zero(&self, ty: Type) -> Expr {
        ty.scalar().map_or(Expr::Composite(Composite::Zero, ty, vec![]), |ty| Expr::number(0, ty))
    }

    fn operation(&mut self, op: BinaryOp, a: &Source, b: &Source, integers: Integers) -> Result<Expr> {
        // Every container has memory.
        if let (BinaryOp::Eq | BinaryOp::Ne, (Source::None, other) | (other, Source::None)) = (op, (a, b))
            && let Some(name) = self.path(other)
            && matches!(self.frame.get(&name), Some(Named::Data(_) | Named::Known(..) | Named::Pointer(_)))
        {
            return Ok(Expr::bool(op == BinaryOp::Ne));
        }
        let left = self.typed(a, integers)?;
        if op == BinaryOp::Pow
            && let Some(power) = typing::literal_power(b).and_then(|power| self.power(&left, power))
        {
            return Ok(power);
        }
        let right = self.typed(b, integers)?;
        self.binary(op, left, right)
    }

    pub(super) fn binary(&self, op: BinaryOp, left: Expr, right: Expr) -> Result<Expr> {
        let has_operator = matches!(op, BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul | BinaryOp::Div);
        let is_vector = |operand: &Expr| matches!(self.dtype(operand.ty()), DataType::Vector(..));
        if !has_operator && (is_vector(&left) || is_vector(&right)) {
            let ty = if is_vector(&left) { left.ty() } else { right.ty() };
            return self.by_lane(ty, &[left, right], |mut lane| self.binary(op, lane.remove(0), lane.remove(0)));
        }
        let ty = match (left.ty(), right.ty()) {
            (Type::Number(a), Type::Number(b)) => typing::binary(op, a, b).operands.into(),
            _ if matches!(op, BinaryOp::And | BinaryOp::Or) => Type::BOOL,
            (Type::Number(_), named) | (named, _) => named,
        };
        let needs_integers =
            matches!(op, BinaryOp::BitAnd | BinaryOp::BitOr | BinaryOp::BitXor | BinaryOp::Shl | BinaryOp::Shr);
        if needs_integers && !self.number_type(ty)?.is_integer() {
            return Err(Diagnostic::invalid(format!("a bitwise operator is applied to a `{}`", self.dtype(ty))));
        }
        let types = left.ty().scalar().zip(right.ty().scalar());
        let if_negative = types.and_then(|(a, b)| typing::outcome_if_negative(op, a, b));
        let if_negative =
            if_negative.map(|(signed, outcome)| ([&left, &right][signed].clone().cast(Scalar::I64).less(0), outcome));
        let result = Expr::binary(op, self.convert(left, ty)?, self.convert(right, ty)?);
        Ok(match if_negative {
            Some((is_negative, outcome)) => Expr::select(is_negative, Expr::bool(outcome), result),
            None => result,
        })
    }

    fn power(&self, base: &Expr, power: LiteralPower) -> Option<Expr> {
        let LiteralPower::Product(count) = power else { return self.call(&Function::Sqrt, vec![base.clone()]).ok() };
        let (ty, mut size) = (base.ty().scalar()?.promoted(), 0);
        base.walk(&mut |_| size += 1);
        let factors = std::iter::repeat_n(base.clone().cast(ty), count.unsigned_abs() as usize);
        if size * factors.len() > LARGEST_PRODUCT {
            return Some(Expr::binary(BinaryOp::Pow, base.clone().cast(ty), Expr::number(count.into(), ty)));
        }
        let product = factors.reduce(|a, b| a * b).unwrap_or(Expr::number(1, ty));
        Some(if count < 0 { Expr::number(1, ty) / product } else { product })
    }

    fn call(&self, function: &Function, arguments: Vec<Expr>) -> Result<Expr> {
        if let Some(vector) = self.vector_among(&arguments) {
            return self.by_lane(vector, &arguments, |lane| self.call(function, lane));
        }
        let types = arguments.iter().map(|argument| self.number_type(argument.ty())).collect::<Result<Vec<_>>>()?;
        let typing = typing::call(function, &types)
            .ok_or_else(|| Diagnostic::invalid(format!("`{function}` cannot take {} arguments", types.len())))?;
        Ok(Expr::Call(function.clone(), arguments.into_iter().map(|argument| argument.cast(typing.operands)).collect()))
    }

    /// A call of the graph's own C++. Its type is unknown, so its value is taken as a `float64` or wider.
    fn foreign_call(&mut self, name: &Name, arguments: &[Source]) -> Result<Expr> {
        let callee = self.foreign_function(name)?;
        let mut values = vec![];
        for argument in arguments {
            values.push(match argument.as_name().and_then(|name| self.frame.get(name)) {
                Some(Named::Pointer(pointer)) => Expr::Address(pointer.region.origin.clone()),
                _ => self.value(argument)?,
            });
        }
        let ty = values.iter().filter_map(|value| value.ty().scalar()).fold(Scalar::F64, Scalar::join);
        Ok(Expr::Foreign(callee.into(), ty, Some(values)))
    }
}
