//! One time step as a list of definitions: each says what a box of one array becomes.

use super::masks::straightened;
use crate::analysis::{Effects, Memory, Placement, Uses, own_accesses};
use crate::ir::{BinaryOp, BufferId, BufferKind, Element, Expr, For, Map, Program, Side, Stmt, Target, Var};
use std::collections::{BTreeSet, HashMap};

pub struct Definition {
    pub placement: Placement,
    pub value: Expr,
}

/// A store that only notes something of a step, in an array that the loop never reads.
pub struct Probe {
    pub to: Element,
    pub value: Expr,
    /// The number of definitions that its loads see.
    pub seen: usize,
}

pub struct Stages {
    pub time: Var,
    /// A load in a definition's value sees the definitions before it.
    pub definitions: Vec<Definition>,
    pub probes: Vec<Probe>,
    /// The maps' variables: each one's value, and the number of definitions that its loads see.
    pub locals: HashMap<Var, (Expr, usize)>,
    /// The arrays whose values pass from one step to the next. Others are rewritten before they are read.
    pub carried: BTreeSet<BufferId>,
    /// Covers every carried array.
    pub domain: Vec<Expr>,
    /// Whether no array that the step reads is empty.
    pub has_elements: Expr,
    /// An array that is not carried is used after the loop, so the last step must be an original one.
    pub leaves_results_elsewhere: bool,
    /// A map of the step, with no axes or body.
    pub template: Map,
}

impl Stages {
    pub fn of(program: &mut Program, uses: &Uses, time: &For) -> Option<Self> {
        let straight = |stmt: &Stmt| match stmt {
            Stmt::Map(map) if map.side == Side::Device => {
                Some(map.with(map.axes.clone(), straightened(program, &map.body)?))
            }
            _ => None,
        };
        let maps: Vec<_> =
            time.body.iter().filter(|stmt| stmt.declared().is_none()).map(straight).collect::<Option<_>>()?;
        let program = &*program;
        let mut stages = Self {
            time: time.axis.var,
            definitions: vec![],
            probes: vec![],
            locals: HashMap::new(),
            carried: BTreeSet::new(),
            domain: vec![],
            has_elements: Expr::bool(true),
            leaves_results_elsewhere: false,
            template: maps.first()?.with(vec![], vec![]),
        };
        let mut read = BTreeSet::new();
        let mut in_use = BTreeSet::new();
        for map in &maps {
            let Effects { reads, writes, .. } = Effects::of(program, &map.body);
            in_use.extend(reads.into_iter().chain(writes.into_iter().filter(|_| !map.axes.is_empty())));
        }
        maps.iter().try_for_each(|map| stages.add(program, map, &in_use, &mut read))?;
        let declared: Vec<_> = time.body.iter().filter_map(Stmt::declared).collect();
        let inside = Uses::of(program, &time.body);
        for Definition { placement, .. } in &stages.definitions {
            let (array, memory) = (placement.buffer, Memory::Buffer(placement.buffer));
            let moves = placement
                .dimensions
                .iter()
                .any(|extent| extent.start.uses(stages.time) || extent.end.uses(stages.time));
            let writers = stages.definitions.iter().filter(|other| other.placement.buffer == array).count();
            if declared.contains(&array) {
                // It starts afresh in each step, and does not exist before the loop.
                let is_fresh =
                    stages.definitions.iter().find(|first| first.placement.buffer == array)?.placement.fills(program);
                let is_steady = !program[array].shape.iter().any(|extent| extent.uses(stages.time));
                (is_fresh && is_steady && !stages.carried.contains(&array)).then_some(())?;
            } else if moves || (writers > 1 && !stages.is_filled_first(program, array)) {
                stages.carried.insert(array);
            } else if !stages.carried.contains(&array) {
                let is_read_elsewhere = uses.counts(memory).0 > inside.counts(memory).0;
                stages.leaves_results_elsewhere |= is_read_elsewhere || program[array].kind != BufferKind::Temporary;
            }
        }
        stages.domain = stages.common_domain(program)?;
        let extents = read
            .iter()
            .chain(&stages.carried)
            .filter(|array| !declared.contains(array))
            .flat_map(|array| &program[*array].shape);
        let extents: BTreeSet<_> = extents.collect();
        stages.has_elements = extents
            .into_iter()
            .fold(Expr::bool(true), |all, extent| all.and(Expr::index(0).less(extent.clone())))
            .simplified();
        let is_written = |array: &BufferId| stages.definitions.iter().any(|one| one.placement.buffer == *array);
        let has_plain_bounds = [&time.axis.start, &time.axis.end].iter().all(|bound| !bound.has_load());
        (has_plain_bounds && declared.iter().all(is_written)).then_some(stages)
    }

    pub fn is_filled_first(&self, program: &Program, array: BufferId) -> bool {
        self.definitions
            .iter()
            .find(|first| first.placement.buffer == array)
            .is_some_and(|first| first.placement.fills(program))
    }

    /// What is not `in_use` is only stored to, and by single threads.
    fn add(
        &mut self,
        program: &Program,
        map: &Map,
        in_use: &BTreeSet<Memory>,
        read: &mut BTreeSet<BufferId>,
    ) -> Option<()> {
        let effects = Effects::of_one(program, &Stmt::Map(map.clone()));
        let has_plain_bounds = map.axes.iter().all(|axis| !axis.start.has_load() && !axis.end.has_load());
        (map.block_size.is_none() && has_plain_bounds).then_some(())?;
        self.template.origin.add(&map.origin);
        for stmt in &map.body {
            let Stmt::Assign(to, value) = stmt.clone() else { return None };
            (!value.any(&|part| self.is_unsafe_to_repeat(program, &effects, map, part))).then_some(())?;
            own_accesses(program, stmt, &mut |access| {
                read.extend(access.element.filter(|_| access.reads()).map(|at| at.buffer))
            });
            match &to {
                Target::Var(var) => self.locals.insert(*var, (value, self.definitions.len())).is_none().then_some(())?,
                Target::Element(element) if !in_use.contains(&Memory::Buffer(element.buffer)) => {
                    Placement::of(program, &effects, &[], element)?;
                    self.probes.push(Probe { to: element.clone(), value, seen: self.definitions.len() });
                }
                Target::Element(element) => {
                    let is_first = self.definitions.iter().all(|earlier| earlier.placement.buffer != element.buffer);
                    if is_first && read.contains(&element.buffer) {
                        self.carried.insert(element.buffer);
                    }
                    self.definitions
                        .push(Definition { placement: Placement::of(program, &effects, &map.axes, element)?, value });
                }
            }
        }
        Some(())
    }

    /// A pass also evaluates values outside their boxes, from clamped subscripts, and then throws them away.
    fn is_unsafe_to_repeat(&self, program: &Program, effects: &Effects, map: &Map, part: &Expr) -> bool {
        let is_local = |part: &Expr| matches!(part, Expr::Var(var) if effects.writes.contains(&Memory::Var(*var)) && map.axes.iter().all(|axis| axis.var != *var));
        match part {
            Expr::Load(element) => {
                !program[element.buffer].is_distinct()
                    || element.indices.iter().any(|index| index.has_load() || index.any(&is_local))
            }
            Expr::Var(var) => is_local(part) && !self.locals.contains_key(var),
            Expr::Binary(BinaryOp::Div | BinaryOp::FloorDiv | BinaryOp::Rem | BinaryOp::Mod, _, divisor) => {
                !divisor.ty().is_inexact() && divisor.as_int().is_none_or(|divisor| divisor <= 0)
            }
            _ => part.is_opaque(),
        }
    }

    /// A pass writes the carried arrays whole, so they must be of about one shape, and mostly rewritten anyway.
    fn common_domain(&self, program: &Program) -> Option<Vec<Expr>> {
        let is_near = |a: &Expr, b: &Expr| a.distance_from(b).is_some_and(|distance| distance.abs() <= 16);
        let mut domain = program[*self.carried.first()?].shape.clone();
        for &array in &self.carried {
            let shape = &program[array].shape;
            let is_main = |one: &&Definition| {
                let mut extents = one.placement.dimensions.iter().zip(shape);
                one.placement.buffer == array
                    && extents.all(|(extent, len)| is_near(&(extent.end.clone() - extent.start.clone()), len))
            };
            self.definitions.iter().find(is_main)?;
            (shape.len() == domain.len() && shape.iter().zip(&domain).all(|(a, b)| is_near(a, b))).then_some(())?;
            domain
                .iter_mut()
                .zip(shape)
                .for_each(|(most, len)| *most = most.clone().at_least(len.clone()).simplified());
        }
        (!domain.is_empty()).then_some(domain)
    }
}
