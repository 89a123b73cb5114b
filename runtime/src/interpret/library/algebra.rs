//! Factorisations and the Fourier transform, by their textbook algorithms.

use super::tensor::Tensor;
use crate::Number;
use crate::interpret::{Run, failure};
use num_complex::Complex64;

type Rows = Vec<Vec<Complex64>>;

fn rows(values: &[Number], count: usize) -> Rows {
    values.chunks((values.len() / count).max(1)).map(|row| row.iter().map(|value| value.complex()).collect()).collect()
}

fn square(matrix: &Tensor) -> Run<Rows> {
    match matrix.shape_of_rank(2)[..] {
        [a, b] if a == b && a > 0 => Ok(rows(&matrix.values, a)),
        _ => Err(failure(format!("a matrix of the shape {:?} is not square", matrix.shape))),
    }
}

fn numbers(rows: Rows) -> Vec<Number> {
    rows.into_iter().flatten().map(Number::Complex).collect()
}

/// A matrix that is not positive definite gives NaN.
pub fn cholesky(matrix: &Tensor, lower: bool) -> Run<Vec<Number>> {
    let adjoint = |m: Rows| (0..m.len()).map(|i| m.iter().map(|row| row[i].conj()).collect()).collect::<Rows>();
    let a = if lower { square(matrix)? } else { adjoint(square(matrix)?) };
    let mut factor = vec![vec![Complex64::ZERO; a.len()]; a.len()];
    for i in 0..a.len() {
        for j in 0..=i {
            let rest = a[i][j] - (0..j).map(|k| factor[i][k] * factor[j][k].conj()).sum::<Complex64>();
            factor[i][j] = if i == j { rest.re.sqrt().into() } else { rest / factor[j][j].re };
        }
    }
    Ok(numbers(if lower { factor } else { adjoint(factor) }))
}

/// Gauss-Jordan elimination with partial pivoting.
pub fn solve(matrix: &Tensor, right_sides: &[Number]) -> Run<Vec<Number>> {
    let mut system = square(matrix)?;
    let size = system.len();
    if right_sides.is_empty() || !right_sides.len().is_multiple_of(size) {
        return Err(failure(format!("{} values are no right-hand side for {size} equations", right_sides.len())));
    }
    system.iter_mut().zip(rows(right_sides, size)).for_each(|(row, right)| row.extend(right));
    for column in 0..size {
        let largest = (column..size).max_by(|&a, &b| system[a][column].norm().total_cmp(&system[b][column].norm()));
        system.swap(column, largest.unwrap_or(column));
        let pivot: Vec<_> = system[column].iter().map(|value| value / system[column][column]).collect();
        for row in &mut system {
            let factor = row[column];
            row.iter_mut().zip(&pivot).for_each(|(value, pivot)| *value -= factor * pivot);
        }
        system[column] = pivot;
    }
    Ok(numbers(system.into_iter().map(|row| row[size..].to_vec()).collect()))
}

pub fn inverse(matrix: &Tensor) -> Run<Vec<Number>> {
    let size = square(matrix)?.len();
    solve(matrix, &(0..size * size).map(|at| Number::Int((at / size == at % size).into())).collect::<Vec<_>>())
}

/// Along the last dimension.
pub fn fourier(input: &Tensor, inverse: bool) -> Vec<Number> {
    let size = input.squeezed().last().map_or(1, |extent| (*extent).max(1));
    let turn = if inverse { std::f64::consts::TAU } else { -std::f64::consts::TAU };
    let roots: Vec<_> = (0..size).map(|k| Complex64::cis(turn * k as f64 / size as f64)).collect();
    let transform = |line: &[Number]| {
        (0..size)
            .map(|k| line.iter().enumerate().map(|(j, value)| value.complex() * roots[j * k % size]).sum())
            .collect()
    };
    numbers(input.values.chunks(size).map(transform).collect())
}
