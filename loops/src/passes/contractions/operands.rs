//! Values over three groups of axes, as the batches of matrices that a library takes.
//!
//! They are gathered in temporaries, which [`matrix_products`](crate::passes::matrix_products) removes again where they
//! are plain copies. A group of several axes becomes one through an alias.

use super::uses_any;
use crate::analysis::{Scope, accesses};
use crate::edit::instance;
use crate::ir::{Axis, Buffer, BufferKind, Element, Expr, Map, Program, Slab, SlabAxis, Stmt};
use offlow_core::Scalar;

/// An operand that holds its sources more often than this, as that of a convolution does, costs more than it saves.
const MOST_COPIES: f64 = 2.0;

/// The axes that number the matrices, their rows and their columns.
type Groups<'a> = [&'a Vec<Axis>; 3];

pub struct Operands<'a> {
    pub program: &'a mut Program,
    pub scope: &'a Scope,
    /// What must run before the product.
    pub code: &'a mut Vec<Stmt>,
    pub like: &'a Map,
}

impl Operands<'_> {
    pub fn input(&mut self, name: &str, groups: Groups<'_>, value: Expr) -> Option<Slab> {
        let axes: Vec<_> = groups.into_iter().flatten().cloned().collect();
        if has_several(groups) {
            (self.scope.count(&axes) <= MOST_COPIES * self.elements_in_sources(&value)).then_some(())?;
            if let Expr::Load(source) = &value
                && let Some(slab) = self.merged(source, groups)
            {
                return Some(slab);
            }
        }
        // The temporary is laid out as its source is, so that filling it reads and writes side by side.
        let ends_in_a_row = |part: &Expr| matches!(part, Expr::Load(at) if matches!(&at.indices[..], [_, .., last] if uses_any(last, groups[1])));
        let (slab, element) = self.temporary(name, value.ty().scalar()?, groups, value.any(&ends_in_a_row))?;
        let own: Vec<_> =
            axes.iter().map(|axis| Axis { var: self.program.add_var_like(axis.var), ..axis.clone() }).collect();
        let values = axes.iter().zip(&own).map(|(old, new)| (old.var, new.var.into()));
        let body = instance(self.program, &[Stmt::store(element, value)], values);
        self.code.push(Stmt::Map(self.like.with(own, body)));
        Some(slab)
    }

    /// Declares a batch of matrices, and gives them as a slab and as the element at the axes' variables.
    pub fn temporary(
        &mut self,
        name: &str,
        ty: Scalar,
        groups: Groups<'_>,
        by_columns: bool,
    ) -> Option<(Slab, Element)> {
        let order = if by_columns { [0, 2, 1] } else { [0, 1, 2] };
        let stored: Vec<_> = order.into_iter().flat_map(|group| groups[group]).collect();
        let shape = stored.iter().map(|axis| extent(axis)).collect();
        let buffer = self.program.add_buffer(ty, Buffer::temporary(name, shape, self.like.side));
        self.code.push(Stmt::Declare(buffer));
        let indices = stored.iter().map(|axis| (Expr::from(axis.var) - axis.start.clone()).simplified()).collect();
        let element = Element { buffer, indices };
        if has_several(groups) {
            return Some((self.merged(&element, groups)?, element));
        }
        let along = |group: &Vec<Axis>| match stored.iter().position(|axis| group.contains(axis)) {
            Some(dimension) => SlabAxis { dimension, step: 1.into(), extent: extent(stored[dimension]) },
            None => SlabAxis { dimension: 0, step: 0.into(), extent: 1.into() },
        };
        let origin = Element { buffer, indices: vec![0.into(); stored.len()] };
        Some((Slab { origin, axes: groups.map(along).into() }, element))
    }

    /// The elements as they lie, if each group walks through them in even steps.
    fn merged(&mut self, element: &Element, groups: Groups<'_>) -> Option<Slab> {
        let source = &self.program[element.buffer];
        let offset = source.offset(&element.indices);
        let stride = |axis: &Axis| {
            let mut next = offset.clone();
            next.substitute(&|var| (var == axis.var).then(|| Expr::from(var) + 1));
            let stride = (next - offset.clone()).simplified();
            let is_forwards = stride.polynomial().terms().all(|(_, factor)| factor > 0) && !stride.is_number(0);
            (is_forwards && !stride.has_load() && !groups.iter().any(|group| uses_any(&stride, group)))
                .then_some(stride)
        };
        let of_group = |group: &&Vec<Axis>| {
            let strides: Vec<_> = group.iter().map(stride).collect::<Option<_>>()?;
            let spans = |at: usize, extent: Expr| strides[at - 1] == Expr::product([strides[at].clone(), extent]);
            let is_even = (1..group.len()).all(|at| spans(at, group[at].extent()) || spans(at, extent(&group[at])));
            is_even.then(|| strides.last().cloned().unwrap_or(0.into()))
        };
        let strides: Vec<_> = groups.iter().map(of_group).collect::<Option<_>>()?;
        (source.is_distinct() && source.side == self.like.side && strides[1..].contains(&1.into())).then_some(())?;

        let shape: Vec<_> = groups.iter().map(|group| Expr::product(group.iter().map(extent))).collect();
        let layout = Buffer::temporary(source.name.clone(), shape.clone(), source.side);
        let kind = BufferKind::Alias(vec![element.buffer]);
        let alias = self.program.add_buffer(element.buffer.ty, Buffer { strides, kind, ..layout });
        let mut first = element.clone();
        for index in &mut first.indices {
            index.substitute(&|var| {
                groups.into_iter().flatten().find(|axis| axis.var == var).map(|axis| axis.start.clone())
            });
            index.simplify();
        }
        self.code.push(Stmt::Aim(alias, first));
        let axes =
            shape.into_iter().enumerate().map(|(dimension, extent)| SlabAxis { dimension, step: 1.into(), extent });
        Some(Slab { origin: Element { buffer: alias, indices: vec![0.into(); 3] }, axes: axes.collect() })
    }

    fn elements_in_sources(&self, value: &Expr) -> f64 {
        let read = [Stmt::when(value.clone(), vec![])];
        let sources = accesses(self.program, &read).into_iter().filter_map(|access| access.named);
        sources.map(|source| self.scope.guess(&self.program[source.buffer].len)).sum()
    }
}

fn has_several(groups: Groups<'_>) -> bool {
    groups.iter().any(|group| group.len() > 1)
}

fn extent(axis: &Axis) -> Expr {
    axis.extent().at_least(0).simplified()
}
