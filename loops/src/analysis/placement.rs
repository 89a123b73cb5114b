//! A store that gives each point of a map's box one element of a buffer, seen from the buffer's side.

use super::{Effects, Scope, offset_from};
use crate::ir::{Axis, BufferId, Element, Expr, Program, Var};

#[derive(Clone, Debug)]
pub struct Placement {
    pub buffer: BufferId,
    pub dimensions: Vec<Extent>,
}

/// The subscripts that are stored in one dimension.
#[derive(Clone, Debug, PartialEq)]
pub struct Extent {
    pub start: Expr,
    pub end: Expr,
    /// The subscript is this axis plus this offset. Without one, it is `start`.
    pub axis: Option<(Var, Expr)>,
}

impl Placement {
    /// `effects` are the map's, its axes included.
    pub fn of(program: &Program, effects: &Effects, axes: &[Axis], to: &Element) -> Option<Self> {
        let extent = |index: &Expr| {
            let Some(axis) = axes.iter().find(|axis| index.uses(axis.var)) else {
                let fixed = Extent { start: index.clone(), end: (index.clone() + 1).simplified(), axis: None };
                return effects.is_steady(program, index).then_some(fixed);
            };
            let (scale, offset) = offset_from(index, axis.var)?;
            let [start, end] = [&axis.start, &axis.end].map(|bound| (bound.clone() + offset.clone()).simplified());
            (scale == 1 && effects.is_steady(program, &offset)).then_some(Extent {
                start,
                end,
                axis: Some((axis.var, offset)),
            })
        };
        let dimensions: Vec<_> = to.indices.iter().map(extent).collect::<Option<_>>()?;
        let is_used_once = |axis: &Axis| to.indices.iter().filter(|index| index.uses(axis.var)).count() == 1;
        (axes.iter().all(is_used_once) && program[to.buffer].is_distinct())
            .then_some(Self { buffer: to.buffer, dimensions })
    }

    /// Whether every element of the buffer is stored.
    pub fn fills(&self, program: &Program) -> bool {
        let fills = |(extent, len): (&Extent, &Expr)| {
            extent.start.is_number(0) && extent.end.as_count().distance_from(len.as_count()) == Some(0)
        };
        self.dimensions.iter().zip(&program[self.buffer].shape).all(fills)
    }

    pub fn proves_covers(&self, scope: &Scope, element: &Element) -> bool {
        self.dimensions
            .iter()
            .zip(&element.indices)
            .all(|(extent, index)| scope.proves_within(index, &extent.start, &extent.end))
    }

    /// The value of each axis in the iteration that stores this element.
    pub fn axes_at(&self, indices: &[Expr]) -> Vec<(Var, Expr)> {
        let value = |(extent, index): (&Extent, &Expr)| {
            let (var, offset) = extent.axis.as_ref()?;
            Some((*var, (index.clone() - offset.clone()).simplified()))
        };
        self.dimensions.iter().zip(indices).filter_map(value).collect()
    }

    pub fn offsets(&self) -> impl Iterator<Item = &Expr> {
        self.dimensions.iter().map(|extent| extent.axis.as_ref().map_or(&extent.start, |(_, offset)| offset))
    }
}
