//! Finds the values of integer symbols: those given, then those that the shapes and strides of the inputs imply.

use super::{Wanted, converted, wrong_shape};
use crate::{Arrays, Layout};
use offlow_core::signature::{ParameterKind, Signature};
use offlow_core::{Container, ContainerKind, Expr, Name, Result, Scalar};
use std::collections::{BTreeMap, BTreeSet};

/// What a symbol is set to when it has to be made up.
const MADE_UP_SIZE: i64 = 16;

type Values = BTreeMap<Name, i64>;

pub(super) fn solve(signature: &Signature, wanted: &[Wanted], inputs: &Arrays, make_up: bool) -> Result<Values> {
    let mut names: BTreeSet<&Name> =
        wanted.iter().flat_map(|array| array.container.exprs()).flat_map(Expr::names).collect();
    names.extend(signature.parameters.iter().filter_map(|parameter| match &parameter.kind {
        ParameterKind::Symbol(dtype) if dtype.scalar().is_some_and(Scalar::is_integer) => Some(&parameter.name),
        _ => None,
    }));
    let mut values = Values::new();
    for (name, given) in names.iter().filter_map(|&name| Some((name, inputs.get(name)?))) {
        values.extend(converted(name, given, Scalar::I64)?.only_value().map(|value| (name.clone(), value.int())));
    }
    let shapes = wanted.iter().filter_map(|array| Some((array, inputs.get(&array.name)?.shape())));
    let extents = extents(shapes, &values)?;
    propagate(&extents, &mut values);
    if make_up {
        wanted.iter().flat_map(|array| &array.container.shape).for_each(|extent| make_up_extent(extent, &mut values));
    }
    for array in wanted {
        let Container { shape, strides, .. } = &array.container;
        let size = |extent: &Expr| usize::try_from(extent.evaluate(&|name| values.get(name).copied())?).ok();
        let layout = match inputs.get(&array.name) {
            Some(given) if given.shape().len() == shape.len() => Some(given.layout().clone()),
            _ => shape.iter().map(size).collect::<Option<Vec<_>>>().map(|shape| Layout::row_major(&shape)),
        };
        let actual = layout.into_iter().flat_map(|layout| layout.strides).map(|stride| stride as i64);
        propagate(&strides.iter().zip(actual).collect::<Vec<_>>(), &mut values);
    }
    if make_up {
        for name in names {
            values.entry(name.clone()).or_insert(MADE_UP_SIZE);
        }
    }
    Ok(values)
}

/// In `end - start`, the start becomes 0, so that the array is not empty.
fn make_up_extent(extent: &Expr, values: &mut Values) {
    for name in extent.names() {
        let is_start = extent.linear_in(name).is_some_and(|(factor, _)| factor < 0);
        values.entry(name.clone()).or_insert(if is_start { 0 } else { MADE_UP_SIZE });
    }
}

/// Each declared extent of an input, with its actual size.
pub(super) fn extents<'a>(
    shapes: impl Iterator<Item = (&'a Wanted, &'a [usize])>,
    given: &Values,
) -> Result<Vec<(&'a Expr, i64)>> {
    let mut pairs = vec![];
    for (array, shape) in shapes.filter(|(array, _)| array.container.kind != ContainerKind::Scalar) {
        let mut declared: Vec<_> = array.container.shape.iter().collect();
        let mut actual: Vec<_> = shape.iter().map(|&extent| extent as i64).collect();
        if declared.len() != actual.len() {
            declared.retain(|extent| extent.evaluate(&|name| given.get(name).copied()) != Some(1));
            actual.retain(|&extent| extent != 1);
        }
        if declared.len() != actual.len() {
            return Err(wrong_shape(array, shape, None));
        }
        pairs.extend(declared.into_iter().zip(actual));
    }
    // A bare symbol is the surest source.
    pairs.sort_by_key(|(extent, _)| extent.as_name().is_none());
    Ok(pairs)
}

pub(super) fn propagate(extents: &[(&Expr, i64)], values: &mut Values) {
    loop {
        let known = values.len();
        for &(extent, size) in extents {
            let unknown: Vec<_> = extent.names().into_iter().filter(|name| !values.contains_key(*name)).collect();
            if let [name] = unknown[..] {
                let at = |value| extent.evaluate(&|other| values.get(other).copied().or(Some(value)));
                let solution = invert(at, size);
                values.extend(solution.map(|value| (name.clone(), value)));
            }
        }
        if values.len() == known {
            return;
        }
    }
}

/// The one value at which a linear or growing function gives `size`. With several (`N // 2`) there is no answer.
fn invert(at: impl Fn(i64) -> Option<i64>, size: i64) -> Option<i64> {
    let linear = || size.checked_sub(at(0)?)?.checked_div(at(1)?.checked_sub(at(0)?)?);
    let by_bisection = || {
        let (mut low, mut high) = (0, i64::from(i32::MAX));
        while low < high {
            let middle = low.midpoint(high);
            (low, high) = if at(middle).is_some_and(|value| value < size) { (middle + 1, high) } else { (low, middle) };
        }
        low
    };
    let fits = |value: i64| at(value) == Some(size);
    let value = linear().filter(|&value| fits(value)).unwrap_or_else(by_bisection);
    (fits(value) && !fits(value + 1) && (value == 0 || !fits(value - 1))).then_some(value)
}
