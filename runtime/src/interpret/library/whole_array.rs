//! Fortran's and NumPy's operations along one dimension of an array.

use super::tensor::{Tensor, strides};
use crate::Number;
use crate::interpret::memory::lattice;
use crate::interpret::{Run, arithmetic, failure};
use offlow_core::expr::BinaryOp;

/// The positions of each line along `axis`. With no axis, the whole array is one line.
fn lines(tensor: &Tensor, axis: Option<usize>) -> Run<Vec<Vec<usize>>> {
    let Some(axis) = axis else { return Ok(vec![(0..tensor.values.len()).collect()]) };
    let shape = &tensor.shape;
    if axis >= shape.len() {
        return Err(failure(format!("an array of the shape {shape:?} has no dimension {axis}")));
    }
    let mut others: Vec<_> = shape.iter().copied().zip(strides(shape)).collect();
    let along = others.remove(axis);
    Ok(lattice(0, &others).into_iter().map(|start| lattice(start as i64, &[along])).collect())
}

pub fn fold(input: &Tensor, axis: Option<usize>, summary: impl Fn(&[Number]) -> Number) -> Run<Vec<Number>> {
    let values = |line: &Vec<usize>| line.iter().map(|&position| input.values[position]).collect::<Vec<_>>();
    Ok(lines(input, axis)?.iter().map(|line| summary(&values(line))).collect())
}

pub fn rotate(input: &Tensor, axis: usize, shift: i64) -> Run<Vec<Number>> {
    let mut rotated = input.values.clone();
    for line in lines(input, Some(axis))? {
        for (index, &position) in line.iter().enumerate() {
            rotated[position] = input.values[line[(index as i64 + shift).rem_euclid(line.len() as i64) as usize]];
        }
    }
    Ok(rotated)
}

/// Repeats the input along a new dimension.
pub fn spread(input: &Tensor, axis: usize, output: &Tensor) -> Run<Vec<Number>> {
    let attempt = |wanted: &Vec<usize>| {
        let mut own = wanted.clone();
        *own.get_mut(axis)? = 1;
        (own.iter().product::<usize>() == input.values.len()).then(|| input.repeated(&own, wanted))?
    };
    let spread = [output.shape.clone(), output.squeezed()].iter().find_map(attempt);
    spread.ok_or_else(|| failure(format!("the shape {:?} does not spread to {:?}", input.shape, output.shape)))
}

/// Finds where the least or the largest value lies.
pub struct Search {
    pub largest: bool,
    pub one_based: bool,
    pub last_tie: bool,
}

impl Search {
    /// With no axis, the result is an index for each dimension, or a flat one if the output has one element.
    /// With nothing to choose from, it is one less than the first index.
    pub fn run(&self, input: &Tensor, mask: Option<&Tensor>, axis: Option<usize>, output: &Tensor) -> Run<Vec<Number>> {
        let mask = mask.map(|mask| mask.broadcast(input)).transpose()?;
        let beats = match (self.largest, self.last_tie) {
            (true, true) => BinaryOp::Ge,
            (true, false) => BinaryOp::Gt,
            (false, true) => BinaryOp::Le,
            (false, false) => BinaryOp::Lt,
        };
        let mut found = vec![];
        for line in lines(input, axis)? {
            let mut best: Option<usize> = None;
            for index in (0..line.len()).filter(|&index| mask.as_ref().is_none_or(|mask| mask[line[index]].is_true())) {
                let compare = |best: usize| {
                    arithmetic::binary(beats, input.ty, input.values[line[index]], input.values[line[best]])
                };
                if best.map(compare).transpose()?.is_none_or(Number::is_true) {
                    best = Some(index);
                }
            }
            found.push(best);
        }
        if axis.is_none() && output.values.len() > 1 {
            let shape = input.shape_of_rank(output.values.len());
            let index = |(extent, stride): (&usize, i64)| found[0].map(|flat| flat / stride as usize % extent);
            found = shape.iter().zip(strides(&shape)).map(index).collect();
        }
        let first = i64::from(self.one_based);
        Ok(found.into_iter().map(|index| Number::Int(first + index.map_or(-1, |index| index as i64))).collect())
    }
}
