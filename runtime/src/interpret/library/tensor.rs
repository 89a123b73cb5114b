//! The values of an operand.

use crate::interpret::memory::lattice;
use crate::interpret::{Run, failure};
use crate::{Layout, Number};
use offlow_core::Scalar;

#[derive(Clone)]
pub struct Tensor {
    pub ty: Scalar,
    pub shape: Vec<usize>,
    /// For each dimension, whether the graph fixes its size at 1. Only those are ever dropped.
    pub is_point: Vec<bool>,
    /// In row-major order.
    pub values: Vec<Number>,
}

impl Tensor {
    pub fn flat(&self) -> Self {
        Self { shape: vec![self.values.len()], is_point: vec![false], ..self.clone() }
    }

    pub fn squeezed(&self) -> Vec<usize> {
        self.shape_of_rank(0)
    }

    /// The shape with points dropped, outermost first, while there are more dimensions than `rank`.
    pub fn shape_of_rank(&self, rank: usize) -> Vec<usize> {
        let mut excess = self.shape.len().saturating_sub(rank);
        let mut kept = vec![];
        for (&extent, &is_point) in self.shape.iter().zip(&self.is_point) {
            if is_point && excess > 0 {
                excess -= 1;
            } else {
                kept.push(extent);
            }
        }
        kept
    }

    /// The values, repeated by NumPy's rules to fill the shape of `like`.
    pub fn broadcast(&self, like: &Self) -> Run<Vec<Number>> {
        let readings = [(self.shape_of_rank(like.shape.len()), like.shape.clone()), (self.squeezed(), like.squeezed())];
        let repeated = readings.iter().find_map(|(own, wanted)| self.repeated(own, wanted));
        repeated.ok_or_else(|| failure(format!("the shape {:?} does not broadcast to {:?}", self.shape, like.shape)))
    }

    /// The values, read as having the shape `own`, and repeated to fill `wanted`.
    pub fn repeated(&self, own: &[usize], wanted: &[usize]) -> Option<Vec<Number>> {
        let mut axes: Vec<_> = wanted.iter().map(|&extent| (extent, 0)).collect();
        let aligned = &mut axes[wanted.len().checked_sub(own.len())?..];
        for ((axis, &extent), stride) in aligned.iter_mut().zip(own).zip(strides(own)) {
            match extent {
                1 => {}
                _ if extent == axis.0 => axis.1 = stride,
                _ => return None,
            }
        }
        Some(lattice(0, &axes).into_iter().map(|position| self.values[position]).collect())
    }
}

pub fn strides(shape: &[usize]) -> Vec<i64> {
    Layout::row_major(shape).strides.into_iter().map(|stride| stride as i64).collect()
}

pub fn add(a: Number, b: Number) -> Number {
    match (a, b) {
        (Number::Int(a), Number::Int(b)) => Number::Int(a.wrapping_add(b)),
        (Number::Complex(_), _) | (_, Number::Complex(_)) => Number::Complex(a.complex() + b.complex()),
        _ => Number::Float(a.float() + b.float()),
    }
}

pub fn multiply(a: Number, b: Number) -> Number {
    match (a, b) {
        (Number::Int(a), Number::Int(b)) => Number::Int(a.wrapping_mul(b)),
        (Number::Complex(_), _) | (_, Number::Complex(_)) => Number::Complex(a.complex() * b.complex()),
        _ => Number::Float(a.float() * b.float()),
    }
}
