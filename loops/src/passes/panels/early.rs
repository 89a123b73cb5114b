//! Sums the terms that no step of a panel changes, for all its steps at once.

use super::{Panel, Window};
use crate::analysis::{Dependences, Memory, Mode, offset_from};
use crate::edit::instance;
use crate::ir::{Axis, Buffer, Combine, Element, Expr, For, Map, Program, Reduction, Side, Stmt, Target, Update};
use crate::schedule::hull;
use std::slice::from_ref;

/// Leaves each sum that grows with the steps only its latest terms. Returns the code that must run before the panel.
pub fn take_settled_terms(program: &mut Program, panel: &Panel, body: &mut Vec<Stmt>) -> Option<(Vec<Stmt>, Window)> {
    let steps = Stmt::For(For::new(panel.steps.clone(), body.clone(), Default::default()));
    let mut sums = Sums { program, panel, steps, before: vec![], window: None };
    sums.list(body, None);
    Some((sums.before, sums.window?))
}

pub fn is_sum(stmt: &Stmt) -> bool {
    matches!(stmt, Stmt::Map(map) if matches!(map.body[..], [Stmt::Update(_)]) && map.axes.len() == 1)
}

struct Sums<'a> {
    program: &'a mut Program,
    panel: &'a Panel,
    /// The panel as it was.
    steps: Stmt,
    before: Vec<Stmt>,
    window: Option<Window>,
}

/// The axis of a sum, cut where it stood at the panel's first step.
struct Cut {
    settled: Axis,
    latest: Axis,
    window: Window,
}

impl Sums<'_> {
    /// `rows` are the axes of the kernel around the list, if there is one.
    fn list(&mut self, list: &mut Vec<Stmt>, rows: Option<&[Axis]>) {
        for mut stmt in std::mem::take(list) {
            let around = rows.unwrap_or_default();
            match &mut stmt {
                Stmt::Map(map) => match self.shorten(map, around) {
                    Some(start) if rows.is_some() && start.axes.is_empty() => list.extend(start.body),
                    Some(start) => list.push(Stmt::Map(start)),
                    None => self.list(&mut map.body, Some(&[around, &map.axes].concat())),
                },
                Stmt::If(_, then, otherwise) => [then, otherwise].into_iter().for_each(|arm| self.list(arm, rows)),
                _ => {}
            }
            list.push(stmt);
        }
    }

    /// Returns the map that adds the early part in place of the terms that the sum has lost.
    fn shorten(&mut self, sum: &mut Map, around: &[Axis]) -> Option<Map> {
        let [Stmt::Update(update @ Update { combine: Combine::Known(reduction), .. })] = sum.body.as_slice() else {
            return None;
        };
        let is_summed = |axis: &Axis| !update.to.indices().iter().any(|index| index.uses(axis.var));
        let (at, cut) = sum
            .axes
            .iter()
            .enumerate()
            .find_map(|(at, axis)| Some((at, self.cut(axis).filter(|_| is_summed(axis))?)))?;
        let own_rows = [&sum.axes[..at], &sum.axes[at + 1..]].concat();
        let steps = from_ref(&self.panel.steps);
        let rows: Vec<_> = around.iter().chain(&own_rows).map(|row| hull(row, steps)).collect::<Option<_>>()?;
        let is_fixed =
            |axis: &Axis| [&axis.start, &axis.end].iter().all(|bound| self.panel.effects.keeps(self.program, bound));
        (*reduction != Reduction::Product && rows.iter().chain([&cut.settled]).all(is_fixed)).then_some(())?;
        let axes = [steps, &rows].concat();
        self.is_settled(&update.value, &[&axes[..], from_ref(&cut.settled)].concat()).then_some(())?;

        let ty = update.value.ty().scalar()?;
        let shape = [self.panel.width.into()]
            .into_iter()
            .chain(rows.iter().map(|row| row.extent().at_least(0).simplified()))
            .collect();
        let buffer = self.program.add_buffer(ty, Buffer::temporary("early", shape, Side::Device));
        let early = Element {
            buffer,
            indices: axes.iter().map(|axis| (Expr::from(axis.var) - axis.start.clone()).simplified()).collect(),
        };
        let part = self.program.add_var("part", ty);
        let terms =
            sum.with(vec![cut.settled], vec![Stmt::update(Target::Var(part), *reduction, update.value.clone(), false)]);
        let body =
            vec![Stmt::set(part, Expr::identity(*reduction, ty)), Stmt::Map(terms), Stmt::store(early.clone(), part)];
        // The bounds speak of the panel alone, so all its variables can be renamed.
        self.before.extend(
            [vec![Stmt::Declare(buffer)], instance(self.program, &[Stmt::Map(sum.with(axes, body))], [])].concat(),
        );

        let start = sum.with(own_rows, vec![Stmt::Update(Update { value: Expr::Load(early), ..update.clone() })]);
        let Some(Stmt::Map(start)) = instance(self.program, &[Stmt::Map(start)], []).pop() else { return None };
        sum.axes[at] = cut.latest;
        self.window.get_or_insert(cut.window);
        Some(start)
    }

    fn cut(&self, axis: &Axis) -> Option<Cut> {
        let Panel { steps, width, .. } = self.panel;
        let at_first = |bound: &Expr, slope: i64| {
            let (_, rest) = offset_from(bound, steps.var).filter(|(scale, _)| *scale == slope)?;
            Some((steps.start.clone() * slope + rest).simplified())
        };
        let between = |start: Expr, end: Expr| Axis { var: axis.var, start: start.simplified(), end: end.simplified() };
        let (start, end) = (axis.start.clone(), axis.end.clone());
        let (settled, latest, first) = match (at_first(&end, 1), at_first(&start, -1)) {
            (Some(cut), None) => {
                (between(start.clone(), cut.clone()), between(start.at_least(cut.clone()), end), cut - 1)
            }
            (None, Some(cut)) => {
                (between(cut.clone(), end.clone()), between(start, end.at_most(cut.clone())), cut - (width + 1))
            }
            _ => return None,
        };
        Some(Cut { settled, latest, window: Window { first: first.simplified(), len: width + 2 } })
    }

    /// Whether the term exists at every point of the axes, and no step of the panel changes it there.
    fn is_settled(&mut self, term: &Expr, axes: &[Axis]) -> bool {
        let (program, scope) = (&*self.program, self.panel.scope.inside(self.program, axes, &[]));
        let is_unknown = |part: &Expr| match part {
            Expr::Var(var) => {
                self.panel.effects.writes.contains(&Memory::Var(*var)) && axes.iter().all(|axis| axis.var != *var)
            }
            Expr::Load(at) => !at
                .indices
                .iter()
                .zip(&program[at.buffer].shape)
                .all(|(index, len)| scope.proves_within(index, &0.into(), len)),
            _ => part.is_opaque(),
        };
        if term.any(&is_unknown) {
            return false;
        }
        let reads = Map::new(axes.to_vec(), vec![Stmt::when(term.clone(), vec![])], Side::Device, Default::default());
        let both = [instance(self.program, &[Stmt::Map(reads)], []), vec![self.steps.clone()]].concat();
        let (dependences, reader) = (Dependences::of(self.program, &[], &both), &both[0].bodies()[0][0]);
        let mut overtaken =
            dependences.pairs().filter(|(_, read, write)| std::ptr::eq(read.stmt, reader) && write.mode != Mode::Read);
        !overtaken.any(|(_, read, write)| dependences.meeting(read, write).may_happen())
    }
}
