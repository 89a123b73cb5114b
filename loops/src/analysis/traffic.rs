//! How much data a piece of parallel work must move, for the profile.

use super::{Scope, has_map, own_accesses};
use crate::ir::{Axis, BufferId, Element, Expr, Program, Stmt};
use std::collections::{BTreeMap, BTreeSet};

/// An estimate of the bytes that a statement reads and writes, if each element crosses to memory once in each pass of
/// a map. `None` if that depends on something that is not known.
pub fn bytes_moved(program: &Program, scope: &Scope, stmt: &Stmt) -> Option<f64> {
    let mut own = BTreeSet::new();
    stmt.walk(&mut |inner| own.extend(if let Stmt::Declare(buffer) = inner { Some(*buffer) } else { None }));
    Traffic { program, own: &own, axes: vec![], elements: BTreeMap::new() }.of(scope, stmt)
}

struct Traffic<'a> {
    program: &'a Program,
    /// Buffers that live and die inside the work.
    own: &'a BTreeSet<BufferId>,
    /// Those around the statement that is being counted, each with its trips.
    axes: Vec<(&'a Axis, Option<f64>)>,
    /// The most elements that one access reads, and that one writes, of each buffer.
    elements: BTreeMap<(BufferId, bool), f64>,
}

impl<'a> Traffic<'a> {
    /// Control flow around maps adds their traffic up.
    fn of(&mut self, scope: &Scope, stmt: &'a Stmt) -> Option<f64> {
        let is_parallel = matches!(stmt, Stmt::Map(map) if !map.axes.is_empty());
        if is_parallel || !stmt.bodies().into_iter().any(|body| has_map(body)) {
            self.count(scope, stmt)?;
            let bytes = |buffer: BufferId| buffer.ty.scalar().map(|ty| ty.bytes() as f64);
            return std::mem::take(&mut self.elements)
                .into_iter()
                .map(|((buffer, _), count)| Some(bytes(buffer)? * count))
                .sum();
        }
        let trips: Option<f64> = stmt.axes().iter().map(|axis| trips(scope, axis)).product();
        let (trips, scope) = (trips.filter(|_| !matches!(stmt, Stmt::While(..)))?, scope.about(stmt.axes()));
        stmt.bodies().into_iter().flatten().map(|inner| Some(trips * self.of(&scope, inner)?)).sum()
    }

    fn count(&mut self, scope: &Scope, stmt: &'a Stmt) -> Option<()> {
        let outer = self.axes.len();
        self.axes.extend(stmt.axes().iter().map(|axis| (axis, trips(scope, axis))));
        let mut accesses = vec![];
        own_accesses(self.program, stmt, &mut |access| accesses.push(access));
        for access in accesses {
            let Some(element) = access.element.filter(|element| !self.own.contains(&element.buffer)) else { continue };
            let reached = self.reached(scope, element)?;
            for (is_write, _) in
                [(false, access.reads()), (true, access.writes())].into_iter().filter(|(_, does)| *does)
            {
                let most = self.elements.entry((element.buffer, is_write)).or_default();
                *most = most.max(reached);
            }
        }
        let scope = scope.about(stmt.axes());
        stmt.bodies().into_iter().flatten().try_for_each(|inner| self.count(&scope, inner))?;
        self.axes.truncate(outer);
        Some(())
    }

    /// How many elements an access reaches. A subscript that is not made of axes may change with any of them.
    fn reached(&self, scope: &Scope, element: &Element) -> Option<f64> {
        let is_axis = |var| self.axes.iter().map(|(axis, _)| *axis).chain(scope.axes()).any(|axis| axis.var == var);
        let is_computed =
            |part: &Expr| matches!(part, Expr::Load(_)) || matches!(part, Expr::Var(var) if !is_axis(*var));
        let varies = |axis: &Axis| element.indices.iter().any(|index| index.uses(axis.var) || index.any(&is_computed));
        let points: Option<f64> = self.axes.iter().filter(|(axis, _)| varies(axis)).map(|(_, trips)| *trips).product();
        [points, scope.typical(&self.program[element.buffer].len)].into_iter().flatten().reduce(f64::min)
    }
}

fn trips(scope: &Scope, axis: &Axis) -> Option<f64> {
    scope.typical(&axis.extent()).map(|trips| trips.max(0.0))
}
