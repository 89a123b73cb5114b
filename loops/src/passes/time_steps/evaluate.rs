//! Straight-line code for the value of an element after some steps, in terms of the arrays before them.
//!
//! Inside a definition's box an element has the definition's value, and outside it has the value from before. Both are
//! computed, from subscripts clamped into their arrays, and one is chosen. Each value is computed once.

use super::stages::{Probe, Stages};
use crate::analysis::{Scope, offset_from};
use crate::ir::{Axis, BufferId, Element, Expr, Program, Stmt, Var};
use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};

/// One pass: from the carried arrays to their twins.
pub struct Sweep<'a> {
    pub stages: &'a Stages,
    pub twins: &'a BTreeMap<BufferId, BufferId>,
    /// The value of the loop's variable in the first step.
    pub first: Expr,
    pub steps: u32,
}

/// A margin wider than this is a feature inside the domain, and not its edge.
const MOST_MARGIN: i64 = 32;
const MOST_STATEMENTS: usize = 4000;

impl Sweep<'_> {
    /// The code for the points of these axes, unless it is too long. Also gives each axis without the margins in which
    /// that code's tests and clamps matter.
    pub fn at(&self, program: &mut Program, scope: &Scope, axes: &[Axis]) -> Option<(Vec<Stmt>, Vec<Axis>)> {
        let scope = scope.inside(program, axes, &[]);
        let mut evaluator = self.evaluator(program, &scope, axes);
        let indices: Vec<Expr> = axes.iter().map(|axis| axis.var.into()).collect();
        let seen = self.steps as usize * self.stages.definitions.len();
        let mut stores = vec![];
        for (&array, &twin) in self.twins {
            let value = evaluator.element(Element { buffer: array, indices: indices.clone() }, seen)?;
            let exists = indices.iter().zip(&evaluator.program[array].shape).map(|(at, len)| evaluator.below(at, len));
            let store = Stmt::store(Element { buffer: twin, indices: indices.clone() }, value);
            stores.push(Stmt::when(exists.fold(Expr::bool(true), Expr::and).simplified(), vec![store]));
        }
        Some(([evaluator.code, stores].concat(), evaluator.interior.into_inner()))
    }

    /// The code for the probes of all its steps. It reads the arrays as they are before the pass.
    pub fn probes(&self, program: &mut Program, scope: &Scope) -> Option<Vec<Stmt>> {
        let mut evaluator = self.evaluator(program, scope, &[]);
        for point in (0..self.steps as usize).map(|step| Point { step, axes: vec![] }) {
            for Probe { to, value, seen } in &self.stages.probes {
                let indices = to.indices.iter().map(|index| evaluator.index(index, &point)).collect();
                let value = evaluator.value(value, &point, *seen)?;
                evaluator.code.push(Stmt::store(Element { buffer: to.buffer, indices }, value));
            }
        }
        Some(evaluator.code)
    }

    fn evaluator<'e>(&'e self, program: &'e mut Program, scope: &'e Scope, axes: &[Axis]) -> Evaluator<'e> {
        let (code, elements, locals) = Default::default();
        let (stages, first, interior) = (self.stages, self.first.clone(), RefCell::new(axes.to_vec()));
        Evaluator { program, scope, stages, first, code, interior, elements, locals }
    }
}

/// One iteration of one map in one step.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Point {
    step: usize,
    axes: Vec<(Var, Expr)>,
}

struct Evaluator<'a> {
    program: &'a mut Program,
    scope: &'a Scope,
    stages: &'a Stages,
    first: Expr,
    code: Vec<Stmt>,
    interior: RefCell<Vec<Axis>>,
    /// By the element and the last definition, counted over all steps, that may have changed it.
    elements: HashMap<(Element, Option<usize>), Expr>,
    locals: HashMap<(Var, Point), Expr>,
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
        // A subscript outside the array gives a value that is never used.
        let fills = definition.placement.fills(self.program);
        let inside = if fills { Expr::bool(true) } else { self.is_inside(element, number, &point) };
        let is_carried = stages.carried.contains(&element.buffer);
        let is_first = stages.definitions[..number].iter().all(|earlier| earlier.placement.buffer != element.buffer);
        if !is_carried && is_first {
            // Nothing in the loop changes what lies outside the box, and it is seldom needed: the load stays lazy.
            let value = self.value(&definition.value, &point, number)?;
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
                None if self.is_below(index, &start) || self.is_below(&start, index) => Expr::bool(false),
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
                let key = (*var, point.clone());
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
            let low = if self.is_below(index, len) { index.clone() } else { index.clone().at_most(len.clone() - 1) };
            if self.is_below(&Expr::index(-1), index) { low } else { low.at_least(0) }.simplified()
        };
        let indices = element.indices.iter().zip(&self.program[element.buffer].shape).map(clamped);
        Expr::load(element.buffer, indices.collect())
    }

    fn below(&self, a: &Expr, b: &Expr) -> Expr {
        if self.is_below(a, b) { Expr::bool(true) } else { a.clone().less(b.clone()) }
    }

    /// Whether that is so at every point. If it fails only near an edge, the interior shrinks to leave that out.
    fn is_below(&self, a: &Expr, b: &Expr) -> bool {
        let slack = (b.clone() - a.clone() - 1).simplified();
        if self.scope.proves_at_most(&0.into(), &slack) {
            return true;
        }
        let is_margin = |distance: Option<i64>| distance.is_some_and(|distance| (1..=MOST_MARGIN).contains(&distance));
        for axis in self.interior.borrow_mut().iter_mut() {
            match offset_from(&slack, axis.var) {
                Some((1, rest)) => {
                    let start = (Expr::index(0) - rest).simplified();
                    if is_margin(start.distance_from(&axis.start)) {
                        axis.start = start;
                    }
                }
                Some((-1, rest)) if is_margin(axis.end.distance_from(&(rest.clone() + 1))) => {
                    axis.end = (rest + 1).simplified()
                }
                _ => {}
            }
        }
        false
    }

    fn named(&mut self, name: impl Into<offlow_core::Name>, value: Expr) -> Option<Expr> {
        if value.ty() == crate::ir::Type::INDEX && !value.any(&|part| matches!(part, Expr::Select(..) | Expr::Load(_)))
        {
            return Some(value);
        }
        let var = self.program.add_var(name, value.ty());
        self.code.push(Stmt::set(var, value));
        (self.code.len() <= MOST_STATEMENTS).then_some(var.into())
    }
}
