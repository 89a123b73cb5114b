//! How far ahead of its trip, and how far behind, a loop touches an array.

use crate::analysis::{Footprint, Memory, offset_from};
use crate::ir::{Expr, Program, Var};

/// The array's elements are numbered along one dimension, in the direction that the loop walks it. Trip `k` touches those
/// from `k + least` to `k + most`.
pub struct Reach {
    pub dimension: usize,
    /// 1 or -1.
    pub direction: i64,
    pub least: Expr,
    pub most: Expr,
}

impl Reach {
    /// `footprint` is that of the loop over `var`.
    pub fn of(program: &Program, footprint: &Footprint<'_>, var: Var, memory: Memory) -> Option<Self> {
        let accesses = footprint.accesses.get(&memory)?;
        let first = accesses.first()?.element?;
        let dimension = first.indices.iter().position(|index| index.uses(var))?;
        let (direction, rest) = offset_from(&first.indices[dimension], var)?;
        (direction.abs() == 1 && footprint.effects.is_steady(program, &rest)).then_some(())?;
        let distances =
            accesses.iter().map(|access| access.element?.indices[dimension].distance_from(&first.indices[dimension]));
        let distances: Vec<_> = distances.map(|distance| Some(distance? * direction)).collect::<Option<_>>()?;
        let at = |distance: &i64| (rest.clone() * direction + *distance).simplified();
        Some(Self { dimension, direction, least: at(distances.iter().min()?), most: at(distances.iter().max()?) })
    }
}
