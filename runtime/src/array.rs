//! A typed, strided array in host memory.

use crate::Number;
use indexmap::IndexMap;
use offlow_core::{Diagnostic, Fault, Name, Result, Scalar};

/// Arrays by name, as an `.npz` file holds them.
pub type Arrays = IndexMap<Name, Array>;

/// Where the elements of an array lie in its memory. Everything is counted in elements.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    /// Empty for a single value.
    pub shape: Vec<usize>,
    pub strides: Vec<usize>,
    /// The size of the memory, padding included.
    pub capacity: usize,
}

impl Layout {
    /// Dense, with the last index varying fastest.
    pub fn row_major(shape: &[usize]) -> Self {
        let mut layout = Self::column_major(&shape.iter().rev().copied().collect::<Vec<_>>());
        layout.shape.reverse();
        layout.strides.reverse();
        layout
    }

    /// Dense, with the first index varying fastest.
    pub fn column_major(shape: &[usize]) -> Self {
        let mut strides = vec![];
        let mut capacity = 1_usize;
        for &extent in shape {
            strides.push(capacity);
            capacity = capacity.saturating_mul(extent);
        }
        Self { shape: shape.to_vec(), strides, capacity }
    }

    /// The position of each element, in row-major order of the indices.
    pub fn positions(&self) -> impl Iterator<Item = usize> + use<> {
        positions(self.shape.iter().copied().zip(self.strides.iter().copied()).collect())
    }

    /// Whether both put every element in the same position.
    pub(crate) fn agrees_with(&self, other: &Self) -> bool {
        self.long_axes() == other.long_axes()
    }

    /// The extent and stride of each dimension whose extent is not 1.
    fn long_axes(&self) -> Vec<(usize, usize)> {
        self.shape.iter().copied().zip(self.strides.iter().copied()).filter(|(extent, _)| *extent != 1).collect()
    }

    /// One more than the last position in use.
    pub(crate) fn reach(&self) -> usize {
        if self.shape.contains(&0) {
            return 0;
        }
        let spans = self.long_axes().into_iter().map(|(extent, stride)| (extent - 1).saturating_mul(stride));
        spans.fold(1, usize::saturating_add)
    }
}

fn positions(axes: Vec<(usize, usize)>) -> impl Iterator<Item = usize> {
    let count = axes.iter().map(|(extent, _)| extent).product();
    let mut indices = vec![0; axes.len()];
    let mut next = 0;
    (0..count).map(move |_: usize| {
        let position = next;
        for (index, (extent, stride)) in indices.iter_mut().zip(&axes).rev() {
            if *index + 1 < *extent {
                *index += 1;
                next += stride;
                break;
            }
            next -= std::mem::take(index) * stride;
        }
        position
    })
}

#[derive(Clone, PartialEq)]
pub struct Array {
    dtype: Scalar,
    layout: Layout,
    /// In words that are aligned for every element type.
    memory: Vec<u128>,
}

impl Array {
    /// Fails if there is not enough memory. A capacity too small for the strides is raised.
    pub fn zeros(dtype: Scalar, mut layout: Layout) -> Result<Self> {
        layout.capacity = layout.capacity.max(layout.reach());
        let words = layout.capacity.saturating_mul(dtype.bytes()).div_ceil(size_of::<u128>());
        let memory = bytemuck::allocation::try_zeroed_vec(words).map_err(|()| {
            Diagnostic::new(Fault::Run, format!("not enough memory for a {dtype} array of shape {:?}", layout.shape))
        })?;
        Ok(Self { dtype, layout, memory })
    }

    /// A 0-d array.
    pub fn scalar(dtype: Scalar, value: Number) -> Self {
        let mut array = Self { dtype, layout: Layout::row_major(&[]), memory: vec![0] };
        value.store(dtype, array.bytes_mut());
        array
    }

    /// An array whose elements are taken from `next`, in row-major order.
    pub fn from_fn(dtype: Scalar, layout: Layout, mut next: impl FnMut() -> Number) -> Result<Self> {
        let mut array = Self::zeros(dtype, layout)?;
        for position in array.layout.positions() {
            next().store(dtype, &mut array.bytes_mut()[position * dtype.bytes()..]);
        }
        Ok(array)
    }

    pub fn dtype(&self) -> Scalar {
        self.dtype
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    pub fn shape(&self) -> &[usize] {
        &self.layout.shape
    }

    pub fn element_count(&self) -> usize {
        self.shape().iter().product()
    }

    /// The whole memory, padding included, aligned to 16 bytes.
    pub fn bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.memory)[..self.layout.capacity * self.dtype.bytes()]
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(&mut self.memory)[..self.layout.capacity * self.dtype.bytes()]
    }

    /// The elements, in row-major order of their indices.
    pub fn values(&self) -> impl Iterator<Item = Number> + '_ {
        let bytes = self.bytes();
        self.layout.positions().map(move |position| Number::load(self.dtype, &bytes[position * self.dtype.bytes()..]))
    }

    /// The element of an array that has exactly one.
    pub fn only_value(&self) -> Option<Number> {
        (self.element_count() == 1).then(|| Number::load(self.dtype, self.bytes()))
    }

    /// The same elements in another layout, whose shape may differ in dimensions of size 1.
    /// Nothing is copied if they are already in place.
    pub(crate) fn into_layout(self, layout: Layout) -> Result<Self> {
        if self.layout.agrees_with(&layout) && layout.capacity <= self.layout.capacity {
            return Ok(Self { layout: Layout { capacity: self.layout.capacity, ..layout }, ..self });
        }
        self.to_layout(layout)
    }

    pub(crate) fn to_type(&self, dtype: Scalar) -> Result<Self> {
        let mut values = self.values().map(|value| value.convert(self.dtype, dtype));
        Self::from_fn(dtype, Layout::row_major(self.shape()), || values.next().unwrap_or(Number::Int(0)))
    }

    pub(crate) fn to_layout(&self, layout: Layout) -> Result<Self> {
        let mut copy = Self::zeros(self.dtype, layout)?;
        let (mut from, mut to) = (self.layout.long_axes(), copy.layout.long_axes());
        // Dimensions that are contiguous on both sides move in one piece.
        let mut run = 1;
        while let Some(axis) = from.iter().zip(&to).position(|(a, b)| a.1 == run && b.1 == run) {
            from.remove(axis);
            run *= to.remove(axis).0;
        }
        let (size, source, target) = (self.dtype.bytes(), self.bytes(), copy.bytes_mut());
        for (from, to) in positions(from).zip(positions(to)).filter(|_| run > 0) {
            target[to * size..][..run * size].copy_from_slice(&source[from * size..][..run * size]);
        }
        Ok(copy)
    }
}

impl std::fmt::Debug for Array {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}{:?} ", self.dtype, self.shape())?;
        f.debug_list().entries(self.values().take(8)).finish_non_exhaustive()
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    /// 0, 1, 2, ... in row-major order.
    pub(crate) fn counting(dtype: Scalar, layout: Layout) -> Array {
        let mut numbers = 0..;
        Array::from_fn(dtype, layout, || Number::Int(numbers.next().unwrap())).unwrap()
    }

    #[test]
    fn a_new_layout_keeps_every_element() {
        let array = counting(Scalar::U8, Layout::row_major(&[2, 3]));
        assert_eq!(array.to_layout(Layout::column_major(&[2, 1, 3])).unwrap().bytes(), [0, 3, 1, 4, 2, 5]);
        let padded = Layout { shape: vec![2, 3], strides: vec![4, 1], capacity: 8 };
        assert_eq!(array.into_layout(padded).unwrap().bytes(), [0, 1, 2, 0, 3, 4, 5, 0]);
    }

    #[test]
    fn an_array_too_large_for_memory_is_an_error() {
        assert!(Array::zeros(Scalar::F64, Layout::row_major(&[1 << 40, 1 << 40])).is_err());
    }
}
