//! The operations on arrays, each as a formula for one element of its result.

use offlow_core::expr::{BinaryOp, Reduction};
use offlow_core::{Diagnostic, Expr, Fault, Name, Result, Scalar, parse};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Form {
    pub shape: Vec<i64>,
    pub dtype: Scalar,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Operation {
    form: Form,
    pub(super) operands: Vec<Form>,
    pub(super) kind: Kind,
    /// In terms of [`axis`] and [`element`].
    pub(super) value: Expr,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    Input,
    /// A number that is passed by value.
    Value,
    /// It moves elements, and computes none.
    Rearrangement,
    /// A rearrangement in which each element comes from one of the operands.
    Concatenation,
    Arithmetic,
    /// Over further axes of these extents, numbered after the result's.
    Reduction(Reduction, Vec<i64>),
}

/// One part of a subscript.
#[derive(Clone, Copy, Debug)]
pub enum Selector<'a> {
    At(i64),
    Slice {
        start: i64,
        step: i64,
        count: i64,
    },
    NewAxis,
    /// It takes no axis and gives none, but parts the indices around it.
    Gap,
    /// Unless they are known to be in range, negative indices count from the end, and stray ones stop at the ends.
    Indices {
        array: &'a Operation,
        are_in_range: bool,
    },
}

/// The index along an axis of the result.
pub(super) fn axis(number: usize) -> Expr {
    Expr::name(format!("#{number}"))
}

pub(super) fn axis_number(name: &Name) -> Option<usize> {
    name.strip_prefix('#')?.parse().ok()
}

fn element(operand: usize, subscripts: Vec<Expr>) -> Expr {
    Expr::Index(Box::new(Expr::Int(operand as i64)), subscripts)
}

/// The operand and subscripts of an [`element`].
pub(super) fn as_element(expr: &Expr) -> Option<(usize, &[Expr])> {
    let Expr::Index(operand, subscripts) = expr else { return None };
    Some((operand.as_int()? as usize, subscripts))
}

/// The indices of the element at a row-major position.
pub(super) fn unflattened(position: &Expr, shape: &[i64]) -> Vec<Expr> {
    let index = |at: usize| {
        let steps = position.clone().floor_div(shape[at + 1..].iter().product::<i64>().max(1).into());
        if at == 0 { steps } else { Expr::binary(BinaryOp::Mod, steps, shape[at].max(1).into()) }.simplified()
    };
    (0..shape.len()).map(index).collect()
}

fn mismatch(message: String) -> Diagnostic {
    Diagnostic::new(Fault::Argument, message)
}

fn broadcast_shape<'a>(shapes: impl IntoIterator<Item = &'a [i64]>) -> Result<Vec<i64>> {
    shapes.into_iter().try_fold(vec![], |joined: Vec<i64>, shape| {
        let extent = |shape: &[i64], back: usize| shape.iter().rev().nth(back).copied().unwrap_or(1);
        let common = |back| match (extent(&joined, back), extent(shape, back)) {
            (1, extent) | (extent, 1) => Ok(extent),
            (a, b) if a == b => Ok(a),
            _ => Err(mismatch(format!("the shapes {joined:?} and {shape:?} cannot be broadcast together"))),
        };
        (0..joined.len().max(shape.len())).rev().map(common).collect()
    })
}

/// The subscripts of an operand whose last axis lines up with the one before `end`.
fn stretched(shape: &[i64], end: usize) -> Vec<Expr> {
    shape.iter().zip(end - shape.len()..).map(|(&extent, at)| if extent == 1 { 0.into() } else { axis(at) }).collect()
}

fn converted(value: Expr, from: Scalar, to: Scalar) -> Expr {
    if from == to { value } else { value.cast(to) }
}

fn clamped(index: Expr, extent: i64) -> Expr {
    Expr::binary(BinaryOp::Max, 0.into(), Expr::binary(BinaryOp::Min, index, (extent - 1).into()))
}

impl Operation {
    fn new(kind: Kind, shape: Vec<i64>, dtype: Scalar, operands: &[&Self], value: Expr) -> Result<Self> {
        if shape.iter().try_fold(1_i64, |size, &extent| size.checked_mul(extent).filter(|_| extent >= 0)).is_none() {
            return Err(mismatch(format!("an array cannot have the shape {shape:?}")));
        }
        Ok(Self {
            form: Form { shape, dtype },
            operands: operands.iter().map(|it| it.form.clone()).collect(),
            kind,
            value,
        })
    }

    pub fn shape(&self) -> &[i64] {
        &self.form.shape
    }

    pub fn dtype(&self) -> Scalar {
        self.form.dtype
    }

    pub(super) fn form(&self) -> &Form {
        &self.form
    }

    pub(super) fn size(&self) -> i64 {
        self.shape().iter().product()
    }

    pub fn is_input(&self) -> bool {
        matches!(self.kind, Kind::Input | Kind::Value)
    }

    /// An array that the caller passes. One with no axes has the shape `[1]` in the graph.
    pub fn input(shape: Vec<i64>, dtype: Scalar) -> Result<Self> {
        Self::new(Kind::Input, shape, dtype, &[], Expr::None)
    }

    /// A number that the caller passes by value.
    pub fn value(dtype: Scalar) -> Result<Self> {
        Self::new(Kind::Value, vec![], dtype, &[], Expr::None)
    }

    /// A number that is compiled in.
    pub fn literal(value: Expr, dtype: Scalar) -> Result<Self> {
        Self::new(Kind::Rearrangement, vec![], dtype, &[], value.cast(dtype))
    }

    /// `formula` is a tasklet's expression in `a`, `b` and `c`, which are the operands, each converted to its type.
    /// Its `%` is Python's.
    pub fn elementwise(formula: &str, operands: &[(&Self, Scalar)], dtype: Scalar) -> Result<Self> {
        let (shape, mut value) =
            (broadcast_shape(operands.iter().map(|(it, _)| it.shape()))?, parse::expression(formula)?);
        let position = |name: &Name| ["a", "b", "c"].iter().take(operands.len()).position(|own| own == name);
        if let Some(name) = value.names().into_iter().find(|name| position(name).is_none()) {
            return Err(mismatch(format!("`{name}` in `{formula}` is not an operand")));
        }
        value.rewrite(&mut |part| {
            if let Expr::Binary(op @ BinaryOp::Rem, ..) = part {
                *op = BinaryOp::Mod;
            }
        });
        value.substitute(&|name| {
            let (at, (operand, dtype)) = position(name).map(|at| (at, operands[at]))?;
            Some(converted(element(at, stretched(operand.shape(), shape.len())), operand.dtype(), dtype))
        });
        Self::new(Kind::Arithmetic, shape, dtype, &operands.iter().map(|(it, _)| *it).collect::<Vec<_>>(), value)
    }

    /// An array whose element at `_0`, `_1` and so on is `formula`, in which the operands are `in0`, `in1` and so on.
    /// With a reduction, further indices run over its extents. Subscripts stop at the ends of their axes.
    pub fn indexed(
        formula: &str,
        operands: &[&Self],
        (shape, dtype): (Vec<i64>, Scalar),
        reduction: Option<(Reduction, Vec<i64>)>,
    ) -> Result<Self> {
        let extents = [&shape[..], reduction.as_ref().map_or(&[], |(_, extents)| extents)].concat();
        let value = with_elements(&parse::expression(formula)?, operands, &extents)?;
        let kind = match reduction {
            Some((reduction, extents)) => Kind::Reduction(reduction, extents),
            None if as_element(&value).is_some() || operands.is_empty() => Kind::Rearrangement,
            None => Kind::Arithmetic,
        };
        Self::new(kind, shape, dtype, operands, value)
    }

    pub fn broadcast(&self, shape: Vec<i64>) -> Result<Self> {
        if broadcast_shape([self.shape(), &shape])? != shape {
            return Err(mismatch(format!("the shape {:?} cannot be broadcast to {shape:?}", self.shape())));
        }
        let value = element(0, stretched(self.shape(), shape.len()));
        Self::new(Kind::Rearrangement, shape, self.dtype(), &[self], value)
    }

    /// The product of the operands, each with a letter for each axis, reduced over the letters that `result` lacks.
    pub fn einsum(operands: &[(&Self, &str)], result: &str, reduction: Reduction, dtype: Scalar) -> Result<Self> {
        let mut extents: indexmap::IndexMap<char, i64> = result.chars().map(|letter| (letter, 1)).collect();
        if extents.len() != result.chars().count()
            || !result.chars().all(|it| operands.iter().any(|(_, own)| own.contains(it)))
        {
            return Err(mismatch(format!(
                "each letter of the result `{result}` must be there once, and belong to an operand"
            )));
        }
        let (rank, mut factors) = (extents.len(), vec![]);
        for (position, (operand, letters)) in operands.iter().enumerate() {
            if letters.chars().count() != operand.shape().len() {
                return Err(mismatch(format!(
                    "`{letters}` does not fit an operand of the shape {:?}",
                    operand.shape()
                )));
            }
            let subscript = |(letter, &extent): (char, &i64)| {
                let entry = extents.entry(letter);
                let (number, known) = (entry.index(), entry.or_insert(1));
                let clash = |_| {
                    mismatch(format!("the axis `{letter}` has {known} elements in one place and {extent} in another"))
                };
                *known = broadcast_shape([&[*known][..], &[extent]]).map_err(clash)?[0];
                Ok(if extent == 1 { 0.into() } else { axis(number) })
            };
            let subscripts = letters.chars().zip(operand.shape()).map(subscript).collect::<Result<_>>()?;
            factors.push(converted(element(position, subscripts), operand.dtype(), dtype));
        }
        let mut shape: Vec<_> = extents.into_values().collect();
        let kind = match shape.split_off(rank) {
            reduced if !reduced.is_empty() => Kind::Reduction(reduction, reduced),
            _ if factors.len() == 1 => Kind::Rearrangement,
            _ => Kind::Arithmetic,
        };
        let product =
            factors.into_iter().reduce(|a, b| a * b).ok_or_else(|| mismatch("there are no operands".into()))?;
        Self::new(kind, shape, dtype, &operands.iter().map(|(it, _)| *it).collect::<Vec<_>>(), product)
    }

    /// In row-major order.
    pub fn reshape(&self, shape: Vec<i64>) -> Result<Self> {
        let mut reshaped = Self::new(Kind::Rearrangement, shape, self.dtype(), &[self], Expr::None)?;
        if reshaped.size() != self.size() {
            return Err(mismatch(format!(
                "an array of the shape {:?} cannot take the shape {:?}",
                self.shape(),
                reshaped.shape()
            )));
        }
        // Runs of axes with as many elements on both sides are converted apart, which spares divisions.
        let (old, mut subscripts, mut position, mut size) = (self.shape(), vec![], Expr::Int(0), 1);
        for (at, &extent) in reshaped.shape().iter().enumerate().filter(|(_, extent)| **extent != 1) {
            (position, size) = (position * extent.into() + axis(at), size * extent);
            let rest = &old[subscripts.len()..];
            if let Some(count) = (1..=rest.len()).find(|&count| rest[..count].iter().product::<i64>() == size) {
                subscripts.extend(unflattened(&position, &rest[..count]));
                (position, size) = (0.into(), 1);
            }
        }
        subscripts.resize(old.len(), 0.into());
        reshaped.value = element(0, subscripts);
        Ok(reshaped)
    }

    /// The operands are this array and then the arrays of indices. Every axis needs a selector.
    pub fn select(&self, selectors: &[Selector<'_>]) -> Result<Self> {
        let arrays = selectors
            .iter()
            .filter_map(|it| if let Selector::Indices { array, .. } = it { Some(*array) } else { None });
        let operands: Vec<_> = [self].into_iter().chain(arrays).collect();
        let gathered = broadcast_shape(operands[1..].iter().map(|array| array.shape()))?;
        // The indices' axes take their place if they stand together, and otherwise go first.
        let picks = |selector: &Selector<'_>| matches!(selector, Selector::At(_) | Selector::Indices { .. });
        let runs = selectors.chunk_by(|a, b| picks(a) == picks(b)).filter(|run| picks(&run[0])).count();
        let first = selectors.iter().position(picks).filter(|_| runs == 1).unwrap_or(0);
        let gathered_end = selectors[..first].iter().filter(|it| !matches!(it, Selector::Gap)).count() + gathered.len();
        let (mut shape, mut subscripts, mut extents, mut used) = (vec![], vec![], self.shape().iter().copied(), 0);
        for (at, selector) in selectors.iter().enumerate() {
            shape.extend(gathered.iter().filter(|_| at == first));
            if let Selector::NewAxis | Selector::Gap = selector {
                shape.extend(matches!(selector, Selector::NewAxis).then_some(1));
                continue;
            }
            let extent = extents.next().ok_or_else(|| mismatch("there are too many subscripts".into()))?;
            let is_inside = |index: i64| (0..extent).contains(&index);
            subscripts.push(match *selector {
                Selector::At(index) if is_inside(index) => index.into(),
                Selector::Slice { start, step, count }
                    if count == 0 || (is_inside(start) && is_inside(start + (count - 1) * step)) =>
                {
                    shape.push(count);
                    (axis(shape.len() - 1) * step.into() + start.into()).simplified()
                }
                Selector::Indices { array, are_in_range }
                    if array.dtype().is_integer() && (extent > 0 || array.size() == 0) =>
                {
                    used += 1;
                    let index = element(used, stretched(array.shape(), gathered_end)).cast(Scalar::I64);
                    let is_negative = Expr::binary(BinaryOp::Lt, index.clone(), 0.into());
                    if are_in_range {
                        index
                    } else {
                        clamped(Expr::select(is_negative, index.clone() + extent.into(), index), extent)
                    }
                }
                _ => return Err(mismatch(format!("a subscript does not fit an axis of {extent} elements"))),
            });
        }
        if extents.next().is_some() {
            return Err(mismatch("there are too few subscripts".into()));
        }
        Self::new(Kind::Rearrangement, shape, self.dtype(), &operands, element(0, subscripts))
    }

    pub fn concatenate(operands: &[&Self], along: usize, dtype: Scalar) -> Result<Self> {
        let first = operands.first().filter(|first| along < first.shape().len());
        let mut shape =
            first.ok_or_else(|| mismatch(format!("there is no axis {along} to join along")))?.shape().to_vec();
        let mut pieces = vec![];
        shape[along] = 0;
        for (position, operand) in operands.iter().enumerate() {
            let own = operand.shape();
            if own.len() != shape.len() || (0..own.len()).any(|at| at != along && own[at] != shape[at]) {
                return Err(mismatch(format!(
                    "the shapes {:?} and {own:?} cannot be joined along axis {along}",
                    operands[0].shape()
                )));
            }
            // A subscript stays in range even where its piece is not chosen, so it may be read early.
            let mut subscripts = stretched(own, own.len());
            subscripts[along] =
                if own[along] == 1 { 0.into() } else { clamped(axis(along) - shape[along].into(), own[along]) };
            pieces.extend(
                (own[along] > 0)
                    .then(|| (shape[along], converted(element(position, subscripts), operand.dtype(), dtype))),
            );
            shape[along] += own[along];
        }
        Self::new(Kind::Concatenation, shape, dtype, operands, chosen(&pieces, along))
    }

    /// Each `(operand, its axis, the result's axis)` along which elements pass in place.
    pub fn kept_axes(&self) -> Vec<(usize, usize, usize)> {
        let mut kept = vec![];
        self.value.walk(&mut |part| {
            let Some((operand, subscripts)) = as_element(part) else { return };
            let same = |(own, subscript): (usize, &Expr)| {
                let number = axis_number(subscript.as_name()?)?;
                (*self.shape().get(number)? == self.operands[operand].shape[own]).then_some((operand, own, number))
            };
            kept.extend(subscripts.iter().enumerate().filter_map(same));
        });
        kept
    }
}

/// The formula of [`Operation::indexed`], in terms of [`axis`] and [`element`].
fn with_elements(formula: &Expr, operands: &[&Operation], extents: &[i64]) -> Result<Expr> {
    let (name, subscripts) = match formula {
        Expr::Index(base, subscripts) => (base.as_name(), &subscripts[..]),
        other => (other.as_name(), &[][..]),
    };
    let Some(name) = name else {
        let mut copy = formula.clone();
        for child in copy.children_mut() {
            *child = with_elements(child, operands, extents)?;
        }
        return Ok(copy);
    };
    let number = |prefix: &str| name.strip_prefix(prefix).and_then(|digits| digits.parse::<usize>().ok());
    if let Some(number) = number("_").filter(|&number| number < extents.len() && subscripts.is_empty()) {
        return Ok(axis(number));
    }
    let fits = |at: &usize| operands.get(*at).is_some_and(|operand| operand.shape().len() == subscripts.len());
    let at = number("in")
        .filter(fits)
        .ok_or_else(|| mismatch(format!("`{formula}` is no index or element of an operand")))?;
    let inside = |(subscript, &extent): (&Expr, &i64)| {
        let subscript = with_elements(subscript, operands, extents)?;
        let is_inside = reach(&subscript, extents).is_some_and(|[least, most]| least >= 0 && most < extent);
        Ok(if is_inside { subscript } else { clamped(subscript.cast(Scalar::I64), extent) })
    };
    Ok(element(at, subscripts.iter().zip(operands[at].shape()).map(inside).collect::<Result<_>>()?))
}

/// The least and the greatest value of a subscript, where the extents of the axes settle them.
fn reach(subscript: &Expr, extents: &[i64]) -> Option<[i64; 2]> {
    let (op, a, b) = match subscript {
        Expr::Binary(op, a, b) => (*op, a, b),
        Expr::Name(name) => return Some([0, extents.get(axis_number(name)?)? - 1]),
        other => return other.simplified().as_int().map(|value| [value; 2]),
    };
    let [low, high] = reach(b, extents)?;
    if op == BinaryOp::Mod {
        return (low > 0).then_some([0, high - 1]);
    }
    let [least, most] = reach(a, extents)?;
    match op {
        BinaryOp::Add => Some([least.checked_add(low)?, most.checked_add(high)?]),
        BinaryOp::Sub => Some([least.checked_sub(high)?, most.checked_sub(low)?]),
        BinaryOp::FloorDiv if low == high && low > 0 => Some([least.div_euclid(low), most.div_euclid(low)]),
        BinaryOp::Mul => {
            let corners =
                [least.checked_mul(low)?, least.checked_mul(high)?, most.checked_mul(low)?, most.checked_mul(high)?];
            Some([corners.into_iter().min()?, corners.into_iter().max()?])
        }
        _ => None,
    }
}

/// A search among pieces, each with its first index.
fn chosen(pieces: &[(i64, Expr)], along: usize) -> Expr {
    match pieces.split_at(pieces.len() / 2) {
        ([], rest) => rest.first().map_or(0.into(), |(_, value)| value.clone()),
        (low, high) => Expr::select(
            Expr::binary(BinaryOp::Lt, axis(along), high[0].0.into()),
            chosen(low, along),
            chosen(high, along),
        ),
    }
}
