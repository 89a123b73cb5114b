//! A thread that walks along memory of its own, as in a sweep down a contiguous column, shares no cache lines with its
//! neighbours. It therefore takes a whole stretch into registers at once, and writes it back at once. So does any
//! thread that sweeps a column when there are too few threads to hide the wait for each element.

use super::loads::LIGHT_SIZE;
use crate::kernel::Builder;
use crate::plan::MULTIPROCESSORS;
use offlow_loops::analysis::{Footprint, Memory, Scope, offset_from, size};
use offlow_loops::edit::{rewrite, substitute};
use offlow_loops::ir::{Axis, BinaryOp, BufferId, Element, Expr, For, Map, Stmt, Target, Update, Var};
use std::collections::{BTreeMap, BTreeSet, HashMap};

/// Iterations in a stretch: two sectors of double precision.
const STRETCH: i64 = 8;
const MOST_BUFFERS: usize = 8;

impl Builder<'_> {
    /// Needs the axes ordered by stride.
    pub fn walk_in_stretches(&mut self, scope: &Scope, map: &mut Map) {
        let are_few = scope.count(&map.axes) < 512.0 * MULTIPROCESSORS;
        let Some(thread) = map.axes.last().map(|axis| axis.var) else { return };
        for stmt in std::mem::take(&mut map.body) {
            match &stmt {
                Stmt::For(walk) if let Some((buffers, lead)) = self.walked(walk, thread, are_few) => {
                    self.note("columns go through registers in stretches");
                    map.body.extend(self.stretches(walk, &buffers, lead));
                }
                _ => map.body.push(stmt),
            }
        }
    }

    /// The buffers that the loop walks along, and the iterations before the first of them reaches a stretch's start.
    fn walked(&self, walk: &For, thread: Var, are_few: bool) -> Option<(BTreeSet<BufferId>, i64)> {
        let is_lazy = |part: &Expr| {
            matches!(part, Expr::Select(..) | Expr::Binary(BinaryOp::And | BinaryOp::Or, ..)) && part.has_load()
        };
        let is_plain = |stmt: &Stmt| {
            matches!(stmt, Stmt::Assign(..) | Stmt::Update(Update { atomic: false, .. }))
                && !stmt.exprs().iter().any(|expr| expr.any(&is_lazy))
        };
        let footprint = Footprint::of_body(self.program, std::slice::from_ref(&walk.axis), &walk.body);
        let is_steady = |expr: &Expr| footprint.effects.keeps(self.program, expr);
        let is_long = walk.axis.extent().as_int().is_none_or(|extent| extent >= 2 * STRETCH);
        (is_long
            && is_steady(&walk.axis.start)
            && is_steady(&walk.axis.end)
            && size(&walk.body) <= LIGHT_SIZE
            && walk.body.iter().all(is_plain))
        .then_some(())?;

        let mut lead = None;
        let mut is_walked = |memory: Memory| {
            let Memory::Buffer(buffer) = memory else { return None };
            let along = footprint.accesses[&memory]
                .first()?
                .element?
                .indices
                .iter()
                .position(|index| index.uses(walk.axis.var))?;
            (are_few || self.program[buffer].strides[along].is_number(1)).then_some(())?;
            let others = (0..self.program[buffer].shape.len()).filter(|dimension| *dimension != along);
            let column: Vec<_> =
                others.map(|dimension| footprint.common_index(memory, dimension)).collect::<Option<_>>()?;
            let positions = footprint.accesses[&memory]
                .iter()
                .map(|access| offset_from(&access.element?.indices[along], walk.axis.var));
            let positions: Vec<_> = positions.collect::<Option<_>>()?;
            let (direction, offset) = positions.last()?.clone();
            let is_near = |(scale, other): &(i64, Expr)| *scale == direction && other.distance_from(&offset).is_some();
            let is_own = column.iter().all(|index| is_steady(index)) && column.iter().any(|index| index.uses(thread));
            (direction.abs() == 1 && is_steady(&offset) && positions.iter().all(is_near) && is_own).then_some(())?;
            let first = (walk.axis.start.clone() * direction + offset).simplified().as_int();
            lead = lead.or(first.map(|first| (if direction > 0 { -first } else { first + 1 }).rem_euclid(STRETCH)));
            Some(buffer)
        };
        let buffers: BTreeSet<_> = footprint.accesses.keys().filter_map(|memory| is_walked(*memory)).collect();
        (1..=MOST_BUFFERS).contains(&buffers.len()).then(|| (buffers, lead.unwrap_or(0)))
    }

    fn stretches(&mut self, walk: &For, buffers: &BTreeSet<BufferId>, lead: i64) -> Vec<Stmt> {
        let lead = if walk.axis.extent().as_int().is_some() { lead } else { 0 };
        let start = walk.axis.start.clone() + lead;
        let whole = ((walk.axis.extent() - lead).at_least(0) / STRETCH).simplified();
        let rest = Axis { start: (start.clone() + whole.clone() * STRETCH).simplified(), ..walk.axis.clone() };
        let axis = Axis::upto(self.index_var("stretch"), whole);
        let mut code = self.stretch(walk, buffers, walk.axis.start.clone(), lead);
        let body = self.stretch(walk, buffers, start + Expr::from(axis.var) * STRETCH, STRETCH);
        code.push(Stmt::For(For { axis, body, origin: walk.origin.clone(), unroll: Some(1) }));
        match rest.extent().as_int() {
            Some(len) => code.extend(self.stretch(walk, buffers, rest.start, len)),
            None => code.push(Stmt::For(For { axis: rest, ..walk.clone() })),
        }
        code
    }

    fn stretch(&mut self, walk: &For, buffers: &BTreeSet<BufferId>, first: Expr, len: i64) -> Vec<Stmt> {
        let (mut loads, mut work, mut written) = (BTreeMap::new(), vec![], BTreeSet::new());
        let mut registers: BTreeMap<Element, Var> = BTreeMap::new();
        for position in 0..len {
            let mut body = walk.body.clone();
            substitute(self.program, &mut body, &HashMap::from([(walk.axis.var, first.clone() + position)]));
            for mut stmt in body {
                let mut register = |element: &Element, is_read: bool| {
                    *registers.entry(element.clone()).or_insert_with(|| {
                        let var = self
                            .program
                            .add_var(format!("{}_at", self.program[element.buffer].name), element.buffer.ty);
                        loads.extend(is_read.then(|| (element.clone(), var)));
                        var
                    })
                };
                rewrite(std::slice::from_mut(&mut stmt), &mut |expr| match expr {
                    Expr::Load(element) if buffers.contains(&element.buffer) => *expr = register(element, true).into(),
                    _ => {}
                });
                let is_update = matches!(stmt, Stmt::Update(_));
                if let Stmt::Assign(to, _) | Stmt::Update(Update { to, .. }) = &mut stmt
                    && let Target::Element(element) = to
                    && buffers.contains(&element.buffer)
                {
                    written.insert(element.clone());
                    *to = Target::Var(register(element, is_update));
                }
                work.push(stmt);
            }
        }
        let loads = loads.into_iter().map(|(element, var)| Stmt::set(var, Expr::Load(element)));
        loads
            .chain(work)
            .chain(written.into_iter().map(|element| Stmt::store(element.clone(), registers[&element])))
            .collect()
    }
}
