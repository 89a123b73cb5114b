//! Compares results with what is expected of them.

use crate::{Array, Arrays, Number};
use offlow_core::Name;

/// The first array that differs.
#[derive(Clone, Debug, PartialEq)]
pub struct Mismatch {
    pub name: Name,
    /// Completes a sentence that begins with the name.
    pub detail: String,
}

impl std::fmt::Display for Mismatch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "`{}` {}", self.name, self.detail)
    }
}

/// Integers must be equal. Other numbers may be off by `tolerance` of their array, times their own size plus that of
/// its largest finite value. NaN matches NaN.
pub fn compare(actual: &Arrays, expected: &Arrays, tolerance: impl Fn(&Array) -> f64) -> Result<(), Mismatch> {
    expected.iter().try_for_each(|(name, wanted)| {
        let detail =
            actual.get(name).map_or(Some("is missing".into()), |got| difference(got, wanted, tolerance(wanted)));
        detail.map_or(Ok(()), |detail| Err(Mismatch { name: name.clone(), detail }))
    })
}

fn difference(got: &Array, wanted: &Array, tolerance: f64) -> Option<String> {
    if got.element_count() != wanted.element_count() {
        return Some(format!("has the shape {:?}, not {:?}", got.shape(), wanted.shape()));
    }
    if got.dtype() == wanted.dtype() && got.layout() == wanted.layout() && got.bytes() == wanted.bytes() {
        return None;
    }
    let size = |value: Number| value.complex().norm();
    let scale = wanted.values().map(size).filter(|size| size.is_finite()).fold(0.0, f64::max);
    let agrees = |a: Number, b: Number| match (a.complex(), b.complex()) {
        _ if matches!(b, Number::Int(_)) => a == b || (!matches!(a, Number::Int(_)) && a.float() == b.float()),
        (a, b) if a.is_finite() && b.is_finite() => (a - b).norm() <= tolerance * (b.norm() + scale),
        (a, b) => a == b || (a.is_nan() && b.is_nan()),
    };
    let mut wrong = got.values().zip(wanted.values()).enumerate().filter(|(_, (a, b))| !agrees(*a, *b));
    let (mut position, (a, b)) = wrong.next()?;
    let mut index = wanted.shape().to_vec();
    for extent in index.iter_mut().rev() {
        (*extent, position) = (position % *extent, position / *extent);
    }
    let (count, all) = (1 + wrong.count(), wanted.element_count());
    Some(format!("differs in {count} of {all} elements, first at {index:?}, which is {a} and should be {b}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Layout;
    use offlow_core::Scalar;

    fn arrays(values: [f64; 4]) -> Arrays {
        let mut values = values.into_iter().map(Number::Float);
        let array = Array::from_fn(Scalar::F64, Layout::row_major(&[2, 2]), || values.next().unwrap());
        Arrays::from([("A".into(), array.unwrap())])
    }

    #[test]
    fn rounding_passes_but_a_wrong_value_or_a_nan_is_named() {
        let expected = arrays([1.0, f64::NAN, 3.0, f64::INFINITY]);
        let check = |values| compare(&arrays(values), &expected, |_| 1e-9).map_err(|found| found.to_string());
        assert_eq!(check([1.0 + 1e-12, f64::NAN, 3.0, f64::INFINITY]), Ok(()));
        assert_eq!(
            check([1.0, f64::NAN, f64::NAN, 4.0]).unwrap_err(),
            "`A` differs in 2 of 4 elements, first at [1, 0], which is NaN and should be 3.0"
        );
    }
}
