//! How the indices of an alias (a view, or a container of a nested graph) land in the container that it points into.

use crate::expr::polynomial::Polynomial;
use crate::{Container, Expr, Range, Subset};

/// An alias each of whose dimensions walks along one dimension of its target.
#[derive(Clone, Debug, PartialEq)]
pub struct Embedding {
    /// The target's index of the alias's first element.
    origin: Vec<Expr>,
    /// The alias's own `offset`.
    offset: Vec<Expr>,
    /// For each dimension of the alias: the target's dimension and the step along it. `None` where the extent is 1.
    axes: Vec<Option<(usize, Expr)>>,
}

impl Embedding {
    /// Matches `alias`, which points at the first element of `region` in `target`, dimension by dimension.
    ///
    /// Both layouts must be in the same symbols. `None` means a reshape or a change of type: only addresses apply.
    pub fn find(alias: &Container, target: &Container, region: &Subset) -> Option<Self> {
        if alias.dtype != target.dtype || region.rank() != target.rank() {
            return None;
        }
        let mut axes: Vec<Option<(usize, Expr)>> = vec![];
        for (extent, stride) in alias.shape.iter().zip(&alias.strides) {
            let (extent, stride) = (extent.simplified(), stride.simplified());
            if extent == Expr::Int(1) {
                axes.push(None);
                continue;
            }
            let candidates = region.0.iter().enumerate().filter_map(|(dimension, range)| {
                let taken = axes.iter().flatten().any(|(other, _)| *other == dimension);
                let own = target.strides[dimension].simplified();
                let step = [range.step.clone(), Expr::Int(1)]
                    .into_iter()
                    .find(|step| Expr::product([own.clone(), step.clone()]) == stride)?;
                let same_size = range.size() == extent;
                let alone = target.shape.iter().filter(|extent| **extent != Expr::Int(1)).count() == 1
                    && target.shape[dimension] != Expr::Int(1);
                let fits = same_size || alone || at_most(&extent, &target.shape[dimension]);
                (!taken && fits).then_some((!same_size, dimension, step))
            });
            let (_, dimension, step) = candidates.min()?;
            axes.push(Some((dimension, step)));
        }
        Some(Self { origin: region.starts(), offset: alias.offset.clone(), axes })
    }

    /// For each dimension of the alias: the target's dimension and the step along it, or `None` for an extent of 1.
    pub fn axes(&self) -> &[Option<(usize, Expr)>] {
        &self.axes
    }

    /// The target's indices for these of the alias.
    pub fn indices(&self, indices: &[Expr]) -> Vec<Expr> {
        self.subset(&Subset::point(indices.iter().cloned())).starts()
    }

    /// The target's subset for this one of the alias. Its dimensions are in the target's order.
    pub fn subset(&self, subset: &Subset) -> Subset {
        let mut mapped = Subset::point(self.origin.iter().cloned());
        for ((range, axis), offset) in subset.0.iter().zip(&self.axes).zip(&self.offset) {
            let Some((dimension, step)) = axis else { continue };
            let origin = &self.origin[*dimension];
            let place = |index: &Expr| (origin.clone() + (index.clone() + offset.clone()) * step.clone()).simplified();
            mapped.0[*dimension] = Range {
                start: place(&range.start),
                end: place(&range.end),
                step: Expr::product([range.step.clone(), step.clone()]),
                tile: range.tile.clone(),
            };
        }
        mapped
    }
}

/// Whether `a <= b` follows from sizes being non-negative.
fn at_most(a: &Expr, b: &Expr) -> bool {
    let slack = Polynomial::from(b).plus_scaled(-1, &Polynomial::from(a));
    slack.is_some_and(|slack| slack.terms().all(|(_, coefficient)| coefficient > 0))
}
