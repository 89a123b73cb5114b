//! Values of any element type. A struct or a vector is the list of its numbers.

use super::Preparer;
use crate::Number;
use crate::interpret::memory::POISON;
use crate::interpret::program::{Element, Form, Step, Term};
use offlow_core::expr::{BinaryOp, typing};
use offlow_core::{DataType, Diagnostic, Result, Scalar};
use std::rc::Rc;

#[derive(Clone)]
pub struct Value {
    pub dtype: DataType,
    pub parts: Vec<Term>,
}

/// How a type lies in memory, as in C.
pub struct Packing {
    /// Each number, with its offset.
    pub parts: Vec<(Scalar, usize)>,
    pub bytes: usize,
    alignment: usize,
}

impl Packing {
    pub fn of(dtype: &DataType) -> Result<Self> {
        let lanes = |ty: Scalar, count: usize| {
            let parts = (0..count).map(|lane| (ty, lane * ty.bytes())).collect();
            Ok(Self { parts, bytes: count * ty.bytes(), alignment: ty.real().bytes() })
        };
        match dtype {
            DataType::Scalar(ty) => lanes(*ty, 1),
            DataType::Vector(ty, count @ 1..) => lanes(*ty, *count as usize),
            DataType::Struct { fields, .. } if !fields.is_empty() => {
                let mut whole = Self { parts: vec![], bytes: 0, alignment: 1 };
                for (_, field) in fields {
                    let field = Self::of(field)?;
                    let start = whole.bytes.next_multiple_of(field.alignment);
                    whole.parts.extend(field.parts.iter().map(|(ty, offset)| (*ty, start + offset)));
                    (whole.bytes, whole.alignment) = (start + field.bytes, whole.alignment.max(field.alignment));
                }
                Ok(Self { bytes: whole.bytes.next_multiple_of(whole.alignment), ..whole })
            }
            _ => Err(Diagnostic::unsupported(format!("the interpreter cannot compute with the type `{dtype}`"))),
        }
    }
}

impl From<Term> for Value {
    fn from(term: Term) -> Self {
        Self { dtype: term.ty.into(), parts: vec![term] }
    }
}

impl Value {
    fn of_parts(dtype: &DataType, mut form: impl FnMut(Scalar, usize) -> Form) -> Result<Self> {
        let parts = Packing::of(dtype)?.parts.into_iter().map(|(ty, offset)| Term { ty, form: form(ty, offset) });
        Ok(Self { dtype: dtype.clone(), parts: parts.collect() })
    }

    pub fn stored(element: &Rc<Element>, dtype: &DataType) -> Result<Self> {
        Self::of_parts(dtype, |_, offset| Form::Stored(element.clone(), offset))
    }

    /// What an uninitialised variable holds.
    pub fn poison(dtype: &DataType) -> Result<Self> {
        Self::of_parts(dtype, |ty, _| Form::Constant(Number::load(ty, &[POISON; 16])))
    }

    pub fn number(mut self) -> Result<Term> {
        match self.dtype {
            DataType::Scalar(_) => Ok(self.parts.remove(0)),
            other => Err(Diagnostic::invalid(format!("a value of type `{other}` is used as a number"))),
        }
    }

    /// A number fills every lane of a vector.
    pub fn to(self, dtype: &DataType) -> Result<Self> {
        let wanted = Packing::of(dtype)?.parts;
        if wanted.len() != self.parts.len() && self.parts.len() != 1 {
            return Err(Diagnostic::invalid(format!("a value of type `{}` is used as `{dtype}`", self.dtype)));
        }
        let parts = self.parts.into_iter().cycle().zip(wanted).map(|(part, (ty, _))| part.to(ty)).collect();
        Ok(Self { dtype: dtype.clone(), parts })
    }

    /// Steps that set this variable, or leave it without a value if `value` cannot be read.
    pub fn try_assign(&self, value: Self) -> Result<Vec<Step>> {
        let step = |(target, part): (&Term, Term)| Step::TryAssign(target.clone(), part);
        Ok(self.parts.iter().zip(value.to(&self.dtype)?.parts).map(step).collect())
    }

    pub fn field(&self, name: &str) -> Result<Self> {
        let mut start = 0;
        for (field, dtype) in if let DataType::Struct { fields, .. } = &self.dtype { fields.as_slice() } else { &[] } {
            let end = start + Packing::of(dtype)?.parts.len();
            if field == name {
                return Ok(Self { dtype: dtype.clone(), parts: self.parts[start..end].to_vec() });
            }
            start = end;
        }
        Err(Diagnostic::invalid(format!("the type `{}` has no field `{name}`", self.dtype)))
    }

    /// Applies an operation on numbers to numbers, or to vectors lane by lane.
    pub fn lanewise(operands: &[Self], operation: impl Fn(Vec<Term>) -> Result<Term>) -> Result<Self> {
        let is_vector = |operand: &&Self| matches!(operand.dtype, DataType::Vector(..));
        let Some(lanes) = operands.iter().find(is_vector).map(|vector| vector.parts.len()) else {
            return Ok(operation(operands.iter().cloned().map(Self::number).collect::<Result<_>>()?)?.into());
        };
        let lane = |lane: usize| {
            operation(operands.iter().map(|value| value.parts[lane % value.parts.len()].clone()).collect())
        };
        let parts = (0..lanes).map(lane).collect::<Result<Vec<_>>>()?;
        Ok(Self { dtype: DataType::Vector(parts[0].ty, lanes as u32), parts })
    }
}

pub fn binary(op: BinaryOp, left: Term, right: Term) -> Term {
    let typing = typing::binary(op, left.ty, right.ty);
    let if_negative = typing::outcome_if_negative(op, left.ty, right.ty).map(|(signed, outcome)| {
        let is_negative = binary(BinaryOp::Lt, [&left, &right][signed].clone(), Term::index(0));
        (is_negative, Term::index(outcome.into()).to(Scalar::Bool))
    });
    let operands = Rc::new([left.to(typing.operands), right.to(typing.operands)]);
    let result = Term { ty: typing.result, form: Form::Binary(op, operands) };
    match if_negative {
        Some((is_negative, outcome)) => {
            Term { ty: result.ty, form: Form::Select(Rc::new([is_negative, outcome, result])) }
        }
        None => result,
    }
}

impl Preparer<'_> {
    pub(super) fn variable(&mut self, name: &str, dtype: &DataType) -> Result<Value> {
        Value::of_parts(dtype, |_, _| Form::Variable(self.machine.add_variable(name)))
    }

    /// A new variable that starts with this value.
    pub(super) fn hold(&mut self, name: &str, value: Value, steps: &mut Vec<Step>) -> Result<Value> {
        let variable = self.variable(name, &value.dtype)?;
        steps.extend(variable.parts.iter().zip(value.parts).map(|(target, part)| Step::Assign(target.clone(), part)));
        Ok(variable)
    }

    pub(super) fn assign(&mut self, target: &Value, value: Value, steps: &mut Vec<Step>) -> Result<()> {
        let mut value = value.to(&target.dtype)?;
        if value.parts.len() > 1 {
            // A later part may read what an earlier one replaces.
            value = self.hold("a value", value, steps)?;
        }
        steps.extend(target.parts.iter().zip(value.parts).map(|(target, part)| Step::Assign(target.clone(), part)));
        Ok(())
    }
}
