//! Which iterations of a map touch which elements.
//!
//! An axis *partitions* a buffer when, in one dimension, every access has the same subscript, and that subscript is
//! the axis, scaled, plus something that does not change. Two values of the axis then never meet in that buffer.

use super::{Access, Effects, Memory, accesses};
use crate::ir::{Axis, BufferId, Expr, Map, Program, Stmt, Var};
use std::collections::{BTreeMap, BTreeSet};

/// `(scale, rest)` such that the index is `scale × var + rest`, where `rest` does not use `var` and `scale` is not 0.
pub fn offset_from(index: &Expr, var: Var) -> Option<(i64, Expr)> {
    if !index.uses(var) {
        return None;
    }
    let polynomial = index.polynomial();
    let (_, scale) = polynomial.terms().find(|(atoms, _)| *atoms == [Expr::Var(var)])?;
    let rest = Expr::from_polynomial(&polynomial.plus_scaled(-scale, &Expr::Var(var).polynomial())?);
    (!rest.uses(var)).then_some((scale, rest))
}

/// The accesses of a map's body, by memory.
pub struct Footprint<'a> {
    program: &'a Program,
    /// Its axes count as written.
    pub effects: Effects,
    pub accesses: BTreeMap<Memory, Vec<Access<'a>>>,
    /// Buffers that each iteration has its own of.
    pub private: BTreeSet<BufferId>,
}

impl<'a> Footprint<'a> {
    pub fn of(program: &'a Program, map: &'a Map) -> Self {
        Self::of_body(program, &map.axes, &map.body)
    }

    pub fn of_body(program: &'a Program, axes: &[Axis], body: &'a [Stmt]) -> Self {
        let mut footprint =
            Self { program, effects: Effects::default(), accesses: BTreeMap::new(), private: BTreeSet::new() };
        footprint.effects.writes.extend(axes.iter().map(|axis| Memory::Var(axis.var)));
        for access in accesses(program, body) {
            footprint.effects.note(&access);
            footprint.accesses.entry(access.memory).or_default().push(access);
        }
        super::walk(body, &mut |stmt| {
            if let Stmt::Declare(buffer) = stmt {
                footprint.private.insert(*buffer);
            }
        });
        footprint
    }

    /// The addressed memory that the iterations write and do not own.
    pub fn shared_writes(&self) -> impl Iterator<Item = Memory> + '_ {
        self.effects.writes.iter().copied().filter(|memory| match memory {
            Memory::Buffer(buffer) => !self.private.contains(buffer),
            Memory::Var(_) | Memory::Aim(_) => false,
            Memory::Overlapping | Memory::World => true,
        })
    }

    /// The subscript that every access to the memory has in this dimension.
    pub fn common_index(&self, memory: Memory, dimension: usize) -> Option<&'a Expr> {
        let mut indices = self.accesses.get(&memory)?.iter().map(|access| access.element?.indices.get(dimension));
        let first = indices.next()??;
        indices.all(|index| index == Some(first)).then_some(first)
    }

    /// Each way in which the axis partitions the memory: the dimension, the scale and the offset.
    pub fn partitions(&self, memory: Memory, var: Var) -> Vec<(usize, i64, Expr)> {
        let Memory::Buffer(buffer) = memory else { return vec![] };
        let along = |dimension| {
            let (scale, rest) = offset_from(self.common_index(memory, dimension)?, var)?;
            self.effects.keeps(self.program, &rest).then_some((dimension, scale, rest))
        };
        (0..self.program[buffer].shape.len()).filter_map(along).collect()
    }

    pub fn is_partitioned(&self, memory: Memory, axes: &[Axis]) -> bool {
        axes.iter().all(|axis| !self.partitions(memory, axis.var).is_empty())
    }

    /// Whether the subscripts depend on nothing that changes in the map, apart from these axes.
    pub fn is_fixed_by(&self, indices: &[Expr], axes: &[Axis]) -> bool {
        let mut fixed = true;
        for index in indices {
            super::expr_accesses(self.program, index, &mut |access| {
                fixed &= !self.effects.writes.contains(&access.memory)
                    || axes.iter().any(|axis| access.memory == Memory::Var(axis.var));
            });
        }
        fixed
    }
}
