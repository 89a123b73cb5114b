//! Binds a caller's arrays to the parameters of a program.
//!
//! Afterwards every array has the type and the layout of its container, and every scalar and symbol is a 0-d array
//! of its parameter's type.

mod binder;
mod made_up;
mod overlap;
mod symbols;

pub use binder::{Binder, Bound, Form};
pub use made_up::Random;
pub use overlap::Overlap;

use crate::{Array, Arrays, Layout, Number};
use offlow_core::data::Ownership;
use offlow_core::signature::{ParameterKind, Signature};
use offlow_core::{Container, ContainerKind, DataType, Diagnostic, Expr, Fault, Name, Result, Scalar};
use std::collections::{BTreeMap, BTreeSet};

/// The values of a program's parameters. The members of a structure go by dotted names.
#[derive(Clone, Debug, Default)]
pub struct Arguments {
    values: Arrays,
    symbols: BTreeMap<Name, i64>,
    outputs: BTreeSet<Name>,
}

/// An array parameter, or a member of a structure parameter.
struct Wanted {
    name: Name,
    container: Container,
    /// A structure may have many members that the graph never touches, so these may be left out.
    is_member: bool,
}

impl Arguments {
    /// Symbols left out are solved from shapes, and `__return*` arrays are allocated. Unused inputs are dropped.
    pub fn bind(signature: &Signature, inputs: Arrays) -> Result<Self> {
        Self::assemble(signature, inputs, None)
    }

    /// As [`Self::bind`], with seeded values for whatever `given` leaves out.
    pub fn made_up(signature: &Signature, given: Arrays, seed: u64) -> Result<Self> {
        Self::assemble(signature, given, Some(seed))
    }

    pub fn get(&self, name: &str) -> Option<&Array> {
        self.values.get(name)
    }

    /// The value of a symbol, or of a scalar argument that is an integer.
    pub fn integer(&self, name: &str) -> Option<i64> {
        let scalar = || self.get(name).filter(|array| array.dtype().is_integer())?.only_value();
        self.symbols.get(name).copied().or_else(|| scalar().map(crate::Number::int))
    }

    pub fn get_mut(&mut self, name: &str) -> Option<&mut Array> {
        self.values.get_mut(name)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&Name, &mut Array)> {
        self.values.iter_mut()
    }

    /// The integer symbols, given or solved.
    pub fn symbols(&self) -> &BTreeMap<Name, i64> {
        &self.symbols
    }

    /// Every argument, in a form that binds again.
    pub fn into_inputs(self) -> Arrays {
        self.values
    }

    /// The arguments that are passed by address.
    pub fn into_outputs(mut self) -> Arrays {
        self.values.retain(|name, _| self.outputs.contains(name));
        self.values
    }

    fn assemble(signature: &Signature, mut inputs: Arrays, seed: Option<u64>) -> Result<Self> {
        let mut wanted = vec![];
        for parameter in &signature.parameters {
            if let ParameterKind::Array { container, .. } = &parameter.kind {
                add_leaves(parameter.name.clone(), container, false, &mut wanted);
            }
        }
        let mut bound =
            Self { symbols: symbols::solve(signature, &wanted, &inputs, seed.is_some())?, ..Self::default() };
        // What is wrong with an input comes before what follows from it for a returned array.
        wanted.sort_by_key(|array| array.name.starts_with("__return"));
        for array in &wanted {
            if let Some(value) = bound.array(array, inputs.swap_remove(&array.name), seed)? {
                bound.outputs.insert(array.name.clone());
                bound.values.insert(array.name.clone(), value);
            }
        }
        for parameter in &signature.parameters {
            if let ParameterKind::Scalar(dtype) | ParameterKind::Symbol(dtype) = &parameter.kind {
                let zero =
                    signature.unused.contains(&parameter.name).then(|| Array::scalar(Scalar::I64, Number::Int(0)));
                let value = bound.value(&parameter.name, dtype, inputs.get(&parameter.name).or(zero.as_ref()), seed)?;
                bound.values.insert(parameter.name.clone(), value);
            }
        }
        // The members of a structure that the graph never touches come back as they were.
        for (name, member) in inputs.into_iter().filter(|(name, given)| name.contains('.') && !given.shape().is_empty())
        {
            if !bound.values.contains_key(&name) {
                bound.outputs.insert(name.clone());
                bound.values.insert(name, member);
            }
        }
        Ok(bound)
    }

    fn array(&self, wanted: &Wanted, given: Option<Array>, seed: Option<u64>) -> Result<Option<Array>> {
        let Wanted { name, container, is_member } = wanted;
        let is_returned = name.starts_with("__return");
        let form = element_type(name, &container.dtype).and_then(|dtype| Ok((dtype, self.layout(wanted)?)));
        let Some(given) = given else {
            return match (form, seed) {
                (Ok((dtype, layout)), _) if is_returned => Array::zeros(dtype, layout).map(Some),
                (Ok((dtype, layout)), Some(seed)) => made_up::array(name, dtype, layout, seed).map(Some),
                _ if *is_member => Ok(None),
                (Err(fault), _) if is_returned || seed.is_some() => Err(fault),
                _ => Err(missing(name, format!("a {} array of shape {}", container.dtype, list(&container.shape)))),
            };
        };
        let (dtype, layout) = form?;
        if container.kind == ContainerKind::Scalar {
            return converted(name, &given, dtype).map(Some);
        }
        // These have no type of their own in a file.
        let is_rounded = dtype.is_narrow_float() && dtype != Scalar::F16 && given.dtype() == Scalar::F32;
        let given = if is_rounded { given.to_type(dtype)? } else { given };
        if given.dtype() != dtype {
            let message = format!("input `{name}` has type {}, but the graph expects {dtype}", given.dtype());
            return Err(fault(message).help(format!("convert it with `.astype(numpy.{dtype})`")));
        }
        let long = |shape: &[usize]| shape.iter().copied().filter(|extent| *extent != 1).collect::<Vec<_>>();
        if long(given.shape()) != long(&layout.shape) {
            return Err(wrong_shape(wanted, given.shape(), Some(&layout.shape)));
        }
        given.into_layout(layout).map(Some)
    }

    fn value(&self, name: &Name, dtype: &DataType, given: Option<&Array>, seed: Option<u64>) -> Result<Array> {
        let dtype = element_type(name, dtype)?;
        match (given, self.symbols.get(name), seed) {
            (Some(given), ..) => converted(name, given, dtype),
            (_, Some(&solved), _) => converted(name, &Array::scalar(Scalar::I64, Number::Int(solved)), dtype),
            (.., Some(seed)) => made_up::array(name, dtype, Layout::row_major(&[]), seed),
            _ => Err(missing(name, format!("one {dtype}")).help(how_to_give(name))),
        }
    }

    fn layout(&self, Wanted { name, container, .. }: &Wanted) -> Result<Layout> {
        if container.kind == ContainerKind::Scalar {
            return Ok(Layout::row_major(&[]));
        }
        let size = |expr: &Expr| {
            let value = expr.evaluate(&|symbol| self.symbols.get(symbol).copied()).ok_or_else(|| {
                match expr.names().into_iter().find(|symbol| !self.symbols.contains_key(*symbol)) {
                    Some(symbol) => missing(symbol, format!("it to lay out `{name}`")).help(how_to_give(symbol)),
                    None => fault(format!("the size `{expr}` of `{name}` has no value")),
                }
            })?;
            usize::try_from(value).map_err(|_| fault(format!("the size `{expr}` of `{name}` is negative: {value}")))
        };
        let sizes = |exprs: &[Expr]| exprs.iter().map(size).collect::<Result<Vec<_>>>();
        let (shape, strides) = (sizes(&container.shape)?, sizes(&container.strides)?);
        Ok(Layout { shape, strides, capacity: size(&container.total_size).unwrap_or(0) })
    }
}

fn add_leaves(name: Name, container: &Container, is_member: bool, leaves: &mut Vec<Wanted>) {
    if let ContainerKind::Structure { members, ownership: Ownership::Owned } = &container.kind {
        members.iter().for_each(|(member, inner)| add_leaves(format!("{name}.{member}").into(), inner, true, leaves));
        return;
    }
    let mut container = container.clone();
    if let DataType::Vector(element, lanes) = container.dtype {
        split_elements(&mut container, element, lanes.into());
    }
    leaves.push(Wanted { name, container, is_member });
}

/// Makes the parts of each element a last dimension.
fn split_elements(container: &mut Container, part: Scalar, count: i64) {
    let scaled = container.strides.iter_mut().chain([&mut container.total_size]);
    scaled.for_each(|size| *size = size.clone() * count.into());
    container.shape.push(count.into());
    container.strides.push(Expr::Int(1));
    container.dtype = part.into();
}

fn element_type(name: &str, dtype: &DataType) -> Result<Scalar> {
    let refusal = || format!("the argument `{name}` has type `{dtype}`, which an array of numbers cannot supply");
    dtype.scalar().ok_or_else(|| Diagnostic::unsupported(refusal()))
}

/// One value, in another type that can hold it. A real number may be rounded to a narrower one.
fn converted(name: &str, given: &Array, dtype: Scalar) -> Result<Array> {
    let value = given.only_value().ok_or_else(|| {
        fault(format!("input `{name}` has shape {}, but the graph expects one {dtype}", list(given.shape())))
    })?;
    Ok(Array::scalar(dtype, fitted(name, value, given.dtype(), dtype)?))
}

fn fitted(name: &str, value: Number, given: Scalar, dtype: Scalar) -> Result<Number> {
    let result = value.convert(given, dtype);
    let is_kept = match result {
        _ if given == dtype => true,
        Number::Int(_) => {
            let real = |number: Number, from| number.convert(from, Scalar::C128);
            result.convert(dtype, given) == value && real(result, dtype) == real(value, given)
        }
        Number::Float(_) => value.complex().im == 0.0,
        Number::Complex(_) => true,
    };
    if !is_kept {
        return Err(fault(format!("input `{name}` is {value}, which does not fit its type in the graph, {dtype}")));
    }
    Ok(result)
}

fn fault(message: String) -> Diagnostic {
    Diagnostic::new(Fault::Argument, message)
}

fn missing(name: &str, expected: String) -> Diagnostic {
    fault(format!("input `{name}` is missing: the graph expects {expected}"))
}

fn how_to_give(name: &str) -> String {
    format!("add it to the inputs as a 0-d array, or pass `-D {name}=VALUE`")
}

fn wrong_shape(wanted: &Wanted, given: &[usize], sizes: Option<&[usize]>) -> Diagnostic {
    let (name, declared) = (&wanted.name, list(&wanted.container.shape));
    let sizes = sizes.map(list).filter(|sizes| *sizes != declared).map(|sizes| format!(", which is {sizes}"));
    let (shape, sizes) = (list(given), sizes.unwrap_or_default());
    fault(format!("input `{name}` has shape {shape}, but the graph expects {declared}{sizes}"))
}

fn list(items: &[impl ToString]) -> String {
    format!("({})", items.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "))
}

#[cfg(test)]
mod tests;
