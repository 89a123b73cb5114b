//! Whether two strided arrays share an element.

use super::fault;
use crate::Layout;
use crate::system::Address;
use offlow_core::{Diagnostic, Name};
use std::collections::BTreeMap;

/// The question is hard in general. A search that takes longer than this answers yes.
const MOST_STEPS: u32 = 10_000;

/// Two arguments that may share an element, of which the graph writes one.
#[derive(Clone, Debug)]
pub struct Overlap {
    /// The written one comes first.
    pub names: [Name; 2],
    /// Whether each element of one is the same element of the other.
    pub is_same_array: bool,
    /// Whether the caller answers for the outcome.
    pub is_vouched_for: bool,
}

impl Overlap {
    pub fn refusal(&self) -> Diagnostic {
        let [written, other] = &self.names;
        let (first, second) = (written.min(other), written.max(other));
        fault(format!("`{first}` and `{second}` overlap in memory, and the graph writes `{written}`"))
            .help("pass a copy of one of them")
    }
}

/// The bytes of an array, from its address on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Footprint {
    element_bytes: usize,
    /// For each dimension of more than one element, its stride in bytes and its last index.
    axes: Vec<(usize, usize)>,
    /// From the start to the end.
    pub reach: usize,
}

impl Footprint {
    pub fn new(layout: &Layout, element_bytes: usize) -> Self {
        let long = layout.strides.iter().zip(&layout.shape).filter(|(_, extent)| **extent > 1);
        let axes = long.map(|(stride, extent)| (stride.saturating_mul(element_bytes), extent - 1)).collect();
        Self { element_bytes, axes, reach: layout.reach().saturating_mul(element_bytes) }
    }

    /// A byte is in both if the steps to it from the start of one and from the end of the other make up the distance.
    pub fn meets(&self, address: Address, other: &Self, other_address: Address) -> bool {
        let Some(distance) = other_address.saturating_add(other.reach).checked_sub(address + 1) else { return false };
        let mut terms = BTreeMap::from([(1, self.element_bytes + other.element_bytes - 2)]);
        for &(stride, last) in self.axes.iter().chain(&other.axes).filter(|(stride, _)| *stride > 0) {
            *terms.entry(stride).or_default() += last;
        }
        may_add_up(&terms.into_iter().collect::<Vec<_>>(), distance, &mut { MOST_STEPS })
    }
}

/// Whether `total` is a sum of the strides, each taken at most its number of times. The strides rise.
fn may_add_up(terms: &[(usize, usize)], total: usize, steps: &mut u32) -> bool {
    let Some((&(stride, most), smaller)) = terms.split_last() else { return total == 0 };
    let rest = smaller.iter().map(|(stride, most)| stride.saturating_mul(*most)).fold(0, usize::saturating_add);
    (total.saturating_sub(rest).div_ceil(stride)..=most.min(total / stride)).any(|count| {
        *steps = steps.saturating_sub(1);
        *steps == 0 || may_add_up(smaller, total - count * stride, steps)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Random;
    use std::collections::BTreeSet;

    #[test]
    fn arrays_meet_exactly_when_they_share_a_byte() {
        let mut random = Random::new(1);
        let mut array = || {
            let mut below = |limit: u64| (random.bits() % limit) as usize;
            let (address, bytes) = (100 + below(40), 1 << below(3));
            let (shape, strides) = (0..below(4)).map(|_| (1 + below(4), below(12))).unzip();
            let layout = Layout { shape, strides, capacity: 0 };
            let all = layout.positions().flat_map(|at| (0..bytes).map(move |byte| address + at * bytes + byte));
            (address, Footprint::new(&layout, bytes), all.collect::<BTreeSet<_>>())
        };
        for _ in 0..3000 {
            let (a, b) = (array(), array());
            assert_eq!(a.1.meets(a.0, &b.1, b.0), !a.2.is_disjoint(&b.2), "{a:?} and {b:?}");
        }
    }
}
