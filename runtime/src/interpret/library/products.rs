//! Products and transpositions, each as a sum over labelled dimensions.

use super::tensor::{Tensor, add, multiply, strides};
use crate::Number;
use crate::interpret::memory::lattice;
use crate::interpret::{Run, failure};
use std::collections::BTreeMap;

/// An operand, with a label and an extent for each dimension.
struct Factor<'a> {
    values: &'a [Number],
    labels: Vec<usize>,
    shape: Vec<usize>,
}

impl<'a> Factor<'a> {
    fn new(tensor: &'a Tensor, labels: Vec<usize>) -> Run<Self> {
        let shape = tensor.shape_of_rank(labels.len());
        if shape.len() != labels.len() {
            return Err(failure(format!("an operand has the shape {shape:?}, but needs {} dimensions", labels.len())));
        }
        Ok(Self { values: &tensor.values, labels, shape })
    }

    /// The position in `values` of each point of a space of labels.
    fn positions(&self, space: &[usize], extents: &BTreeMap<usize, usize>) -> Vec<usize> {
        let stride_along = |label: &usize| {
            let dimensions = self.labels.iter().zip(&self.shape).zip(strides(&self.shape));
            dimensions.filter(|((own, extent), _)| *own == label && **extent != 1).map(|(_, stride)| stride).sum()
        };
        lattice(0, &space.iter().map(|label| (extents[label], stride_along(label))).collect::<Vec<_>>())
    }
}

/// The extent of each label, if the operands agree on it. An extent of 1 stands for any.
fn extents(factors: &[Factor<'_>]) -> Option<BTreeMap<usize, usize>> {
    let mut extents = BTreeMap::new();
    for (&label, &extent) in factors.iter().flat_map(|factor| factor.labels.iter().zip(&factor.shape)) {
        let known = extents.entry(label).or_insert(1);
        match (*known, extent) {
            (1, _) => *known = extent,
            (known, _) if extent != 1 && extent != known => return None,
            _ => {}
        }
    }
    Some(extents)
}

/// For each point of the `kept` labels, the sum of the factors' product over all other labels.
fn contract(factors: &[Factor<'_>], kept: &[usize]) -> Run<Vec<Number>> {
    let extents =
        extents(factors).filter(|extents| !factors.is_empty() && kept.iter().all(|k| extents.contains_key(k)));
    let shapes = || factors.iter().map(|factor| &factor.shape).collect::<Vec<_>>();
    let extents = extents.ok_or_else(|| failure(format!("operands of the shapes {:?} do not fit", shapes())))?;
    let summed: Vec<_> = extents.keys().copied().filter(|label| !kept.contains(label)).collect();
    let walks: Vec<_> =
        factors.iter().map(|f| (f.values, f.positions(kept, &extents), f.positions(&summed, &extents))).collect();
    let element = |point: usize| {
        let term = |inner: usize| walks.iter().map(|(values, a, b)| values[a[point] + b[inner]]).reduce(multiply);
        (0..walks[0].2.len()).filter_map(term).reduce(add).unwrap_or(Number::Int(0))
    };
    Ok((0..walks[0].1.len()).map(element).collect())
}

pub fn einsum(subscripts: &str, operands: &[&Tensor]) -> Run<Vec<Number>> {
    let labels = |text: &str| text.chars().filter(|c| !c.is_whitespace()).map(|c| c as usize).collect::<Vec<_>>();
    let (inputs, output) = subscripts.split_once("->").map_or((subscripts, None), |(a, b)| (a, Some(labels(b))));
    if inputs.split(',').count() != operands.len() {
        return Err(failure(format!("`{subscripts}` does not describe {} operands", operands.len())));
    }
    let factors = inputs.split(',').zip(operands).map(|(text, tensor)| Factor::new(tensor, labels(text)));
    let factors = factors.collect::<Run<Vec<_>>>()?;
    let kept = output.unwrap_or_else(|| {
        let mut all: Vec<_> = factors.iter().flat_map(|factor| factor.labels.clone()).collect();
        all.sort_unstable();
        all.chunk_by(PartialEq::eq).filter(|run| run.len() == 1).map(|run| run[0]).collect()
    });
    contract(&factors, &kept)
}

/// Dimension `k` of the result is dimension `axes[k]`.
pub fn permuted(tensor: &Tensor, axes: &[usize]) -> Run<Vec<Number>> {
    contract(&[Factor::new(tensor, (0..axes.len()).collect())?], axes)
}

pub fn tensor_dot(
    left: (&Tensor, &[usize]),
    right: (&Tensor, &[usize]),
    permutation: Option<&[usize]>,
) -> Run<Vec<Number>> {
    let rank =
        |(tensor, axes): (&Tensor, &[usize])| tensor.shape_of_rank(axes.iter().max().map_or(0, |axis| axis + 1)).len();
    let readings = [(left.0.shape.len(), right.0.shape.len()), (rank(left), rank(right))];
    let attempt = |(left_rank, right_rank): (usize, usize)| {
        let partner =
            |axis| right.1.iter().zip(left.1).find(|(own, _)| **own == axis).map_or(left_rank + axis, |(_, l)| *l);
        let factors = [
            Factor::new(left.0, (0..left_rank).collect())?,
            Factor::new(right.0, (0..right_rank).map(partner).collect())?,
        ];
        let free: Vec<_> =
            factors.iter().flat_map(|f| f.labels.clone()).filter(|label| !left.1.contains(label)).collect();
        let permute = |order: &[usize]| order.iter().filter_map(|&axis| free.get(axis).copied()).collect();
        contract(&factors, &permutation.map_or_else(|| free.clone(), permute))
    };
    attempt(readings[0]).or_else(|_| attempt(readings[1]))
}

/// NumPy's `@`. Each operand comes with whether it is transposed first.
///
/// The graph does not say which dimensions of size 1 count, so the first reading that fits the output is taken.
pub fn matrix(a: (&Tensor, bool), b: (&Tensor, bool), output: &Tensor) -> Run<Vec<Number>> {
    const ROW: usize = 100;
    const INNER: usize = 101;
    const COLUMN: usize = 102;
    fn readings((tensor, transposed): (&Tensor, bool), mut pair: [usize; 2]) -> Vec<Factor<'_>> {
        pair.rotate_left(transposed.into());
        let labels = |rank: usize| if rank == 1 { vec![INNER] } else { (ROW + 2 - rank..ROW).chain(pair).collect() };
        let mut readings: Vec<_> =
            (1..=tensor.shape.len()).filter_map(|rank| Factor::new(tensor, labels(rank)).ok()).collect();
        // A point before or after the two dimensions of a matrix may be the one that counts.
        let squeezed = tensor.squeezed();
        if let [extent] = squeezed[..] {
            let shapes = [vec![extent, 1], vec![1, extent]];
            readings.extend(shapes.map(|shape| Factor { values: &tensor.values, labels: pair.to_vec(), shape }));
        }
        readings
    }
    let inner = |factor: &Factor<'_>| factor.labels.iter().position(|label| *label == INNER).map(|at| factor.shape[at]);
    for left in readings(a, [ROW, INNER]) {
        for right in readings(b, [INNER, COLUMN]) {
            let factors = [Factor { labels: left.labels.clone(), shape: left.shape.clone(), ..left }, right];
            let Some(mut kept) = extents(&factors).filter(|_| inner(&factors[0]) == inner(&factors[1])) else {
                continue;
            };
            kept.remove(&INNER);
            if kept.values().product::<usize>() == output.values.len() {
                return contract(&factors, &kept.into_keys().collect::<Vec<_>>());
            }
        }
    }
    Err(failure(format!("{:?} times {:?} does not give {:?}", a.0.shape, b.0.shape, output.shape)))
}
