//! Straight-line code for the value of an element after some steps, in terms of the arrays before them.
//!
//! Inside a definition's box an element has the definition's value, and outside it has the value from before. Both are
//! computed, from subscripts clamped into their arrays, and one is chosen. Each value is computed once.

use super::stages::Stages;
use crate::analysis::Scope;
use crate::ir::{Axis, BufferId, Element, Expr, Program, Stmt, Var};
use std::collections::{BTreeMap, HashMap};

/// `None` if that takes more than `budget` statements.
#[expect(clippy::too_many_arguments)]
pub fn after_steps(
    program: &mut Program,
    scope: &Scope,
    stages: &Stages,
    twins: &BTreeMap<BufferId, BufferId>,
    axes: &[Axis],
    first: Expr,
    steps: u32,
    budget: usize,
) -> Option<Vec<Stmt>> {
    let mut evaluator = Evaluator {
        program,
        scope,
        stages,
        first,
        budget,
        code: vec![],
        elements: HashMap::new(),
        locals: HashMap::new(),
    };
    let indices: Vec<Expr> = axes.iter().map(|axis| axis.var.into()).collect();
    let mut stores = vec![];
    for (&array, &twin) in twins {
        let value = evaluator
            .element(Element { buffer: array, indices: indices.clone() }, steps as usize * stages.definitions.len())?;
        let exists =
            indices.iter().zip(&evaluator.program[array].shape).map(|(index, len)| evaluator.below(index, len));
        let exists = exists.fold(Expr::bool(true), Expr::and).simplified();
        stores.push(Stmt::when(exists, vec![Stmt::store(Element { buffer: twin, indices: indices.clone() }, value)]));
    }
    Some([evaluator.code, stores].concat())
}

/// One iteration of one map in one step.
struct Point {
    step: usize,
    axes: Vec<(Var, Expr)>,
}

struct Evaluator<'a> {
    program: &'a mut Program,
    scope: &'a Scope,
    stages: &'a Stages,
    first: Expr,
    budget: usize,
    code: Vec<Stmt>,
    /// By the element and the last definition, counted over all steps, that may have changed it.
    elements: HashMap<(Element, Option<usize>), Expr>,
    locals: HashMap<(Var, usize, Vec<(Var, Expr)>), Expr>,
}

impl Evaluator<'_> {
    /// The element's value after this many definitions.
    fn element(&mut self, element: Element, seen: usize) -> Option<Expr> {
        let definitions = &self.stages.definitions;
        let last = (0..seen).rev().find(|at| definitions[at % definitions.len()].placement.buffer == element.buffer);
        let key = (element, last);
        if let Some(known) = self.elements.get(&key) {
            return Some(known.clone());
        }
        let value = match last {
            Some(last) => self.defined(&key.0, last)?,
            None => self.load(&key.0),
        };
        let value = self.named(self.program[key.0.buffer].name.clone(), value)?;
        self.elements.insert(key, value.clone());
        Some(value)
    }

    fn defined(&mut self, element: &Element, at: usize) -> Option<Expr> {
        let stages = self.stages;
        let (step, number) = (at / stages.definitions.len(), at % stages.definitions.len());
        let definition = &stages.definitions[number];
        let mut point = Point { step, axes: definition.placement.axes_at(&element.indices) };
        point.axes =
            point.axes.iter().map(|(var, value)| (*var, self.index(value, &Point { step, axes: vec![] }))).collect();
        let inside = self.is_inside(element, number, &point);
        let is_carried = stages.carried.contains(&element.buffer);
        let is_first = stages.definitions[..number].iter().all(|earlier| earlier.placement.buffer != element.buffer);
        if !is_carried && is_first {
            // Nothing in the loop changes what lies outside the box, and it is seldom needed: the load stays lazy.
            let value = self.value(&definition.value, &point, number)?;
            let fills = definition.placement.fills(self.program);
            return Some(if fills { value } else { Expr::select(inside, value, self.load(element)).simplified() });
        }
        if let Some(source) = self.only_source(number) {
            return self.through_source(element, source, inside, &point, at);
        }
        let value = self.value(&definition.value, &point, number)?;
        Some(if inside.is_number(1) { value } else { Expr::select(inside, value, self.element(element.clone(), at)?) })
    }

    /// The one element that a definition reads of the arrays that the loop writes, if that is of its own array.
    fn only_source(&self, number: usize) -> Option<Element> {
        let definition = &self.stages.definitions[number];
        let (mut sources, mut has_locals) = (vec![], false);
        definition.value.walk(&mut |part| match part {
            Expr::Load(source) if self.stages.definitions.iter().any(|one| one.placement.buffer == source.buffer) => {
                sources.push(source)
            }
            Expr::Var(var) => has_locals |= self.stages.locals.contains_key(var),
            _ => {}
        });
        let [source] = sources[..] else { return None };
        (source.buffer == definition.placement.buffer && !has_locals).then(|| source.clone())
    }

    /// Chooses between subscripts and not between values, so that a boundary condition does not double the work.
    fn through_source(
        &mut self,
        element: &Element,
        source: Element,
        inside: Expr,
        point: &Point,
        at: usize,
    ) -> Option<Expr> {
        let number = at % self.stages.definitions.len();
        let definition = &self.stages.definitions[number];
        let inside = self.named("inside", inside)?;
        let mut indices = vec![];
        for ((own, read), extent) in element.indices.iter().zip(&source.indices).zip(&definition.placement.dimensions) {
            let is_own = extent.axis.is_none() && extent.start == *read;
            let read = if is_own { own.clone() } else { self.index(read, point) };
            indices.push(self.named("at", Expr::select(inside.clone(), read, own.clone()).simplified())?);
        }
        let before = self.element(Element { buffer: element.buffer, indices }, at)?;
        let mut value = definition.value.clone();
        let stand_in = self.program.add_var("before", before.ty());
        value.rewrite(&mut |part| {
            if matches!(part, Expr::Load(read) if *read == source) {
                *part = stand_in.into();
            }
        });
        self.code.push(Stmt::set(stand_in, before.clone()));
        Some(Expr::select(inside, self.value(&value, point, number)?, before).simplified())
    }

    fn is_inside(&self, element: &Element, number: usize, point: &Point) -> Expr {
        let extents = self.stages.definitions[number].placement.dimensions.iter();
        let within = element.indices.iter().zip(extents).map(|(index, extent)| {
            let (start, end) = (self.index(&extent.start, point), self.index(&extent.end, point));
            match extent.axis {
                Some(_) => self.below(&(start - 1).simplified(), index).and(self.below(index, &end)),
                None => index.clone().equals(start),
            }
        });
        within.fold(Expr::bool(true), Expr::and).simplified()
    }

    fn value(&mut self, expr: &Expr, point: &Point, seen: usize) -> Option<Expr> {
        match expr {
            Expr::Load(element) => {
                let indices = element.indices.iter().map(|index| self.index(index, point)).collect();
                self.element(
                    Element { buffer: element.buffer, indices },
                    point.step * self.stages.definitions.len() + seen,
                )
            }
            Expr::Var(var) => {
                let Some((value, seen)) = self.stages.locals.get(var) else { return Some(self.index(expr, point)) };
                let key = (*var, point.step, point.axes.clone());
                if !self.locals.contains_key(&key) {
                    let value = self.value(value, point, *seen)?;
                    let value = self.named(self.program.var_name(*var).clone(), value)?;
                    self.locals.insert(key.clone(), value);
                }
                self.locals.get(&key).cloned()
            }
            _ => {
                let mut copy = expr.clone();
                for (new, old) in copy.children_mut().into_iter().zip(expr.children()) {
                    *new = self.value(old, point, seen)?;
                }
                Some(copy)
            }
        }
    }

    fn index(&self, index: &Expr, point: &Point) -> Expr {
        let mut index = index.clone();
        index.substitute(&|var| {
            let time = (var == self.stages.time).then(|| self.first.clone() + point.step as i64);
            time.or_else(|| point.axes.iter().find(|(axis, _)| *axis == var).map(|(_, value)| value.clone()))
        });
        index.simplified()
    }

    fn load(&self, element: &Element) -> Expr {
        let clamped = |(index, len): (&Expr, &Expr)| {
            let last = (len.clone() - 1).simplified();
            let low = if self.scope.proves_at_most(index, &last) { index.clone() } else { index.clone().at_most(last) };
            if self.scope.proves_at_most(&0.into(), index) { low } else { low.at_least(0) }.simplified()
        };
        Expr::load(
            element.buffer,
            element.indices.iter().zip(&self.program[element.buffer].shape).map(clamped).collect(),
        )
    }

    fn below(&self, a: &Expr, b: &Expr) -> Expr {
        if self.scope.proves_at_most(&(a.clone() + 1), b) { Expr::bool(true) } else { a.clone().less(b.clone()) }
    }

    fn named(&mut self, name: impl Into<offlow_core::Name>, value: Expr) -> Option<Expr> {
        if value.ty() == crate::ir::Type::INDEX && !value.any(&|part| matches!(part, Expr::Select(..) | Expr::Load(_)))
        {
            return Some(value);
        }
        let var = self.program.add_var(name, value.ty());
        self.code.push(Stmt::set(var, value));
        (self.code.len() <= self.budget).then_some(var.into())
    }
}
