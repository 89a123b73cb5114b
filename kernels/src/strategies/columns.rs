//! A thread that walks along memory of its own, as in a sweep down a contiguous column, shares no cache lines with its
//! neighbours. It therefore takes a whole run into registers at once, and writes it back at once. So does any
//! thread that sweeps a column when there are too few threads to hide the wait for each element.

use super::loads::LIGHT_SIZE;
use crate::builder::Builder;
use crate::plan::Choice;
use offlow_loops::analysis::{Effects, Footprint, Memory, Scope, offset_from, size};
use offlow_loops::ir::{Axis, BinaryOp, BufferId, Element, Expr, For, Map, Stmt, Target, Update, Var};
use offlow_loops::schedule::{stage_in_variables, trip};
use std::collections::{BTreeMap, BTreeSet};

/// Iterations in a run: two sectors of double precision, or a whole line where a thread has all the registers that it can.
const RUNS: [i64; 2] = [8, 16];
/// Fewer than this on a multiprocessor cannot hide the wait for one element at a time.
const FEW_THREADS: f64 = 512.0;
/// Each takes a run's worth of registers.
const MOST_BUFFERS: usize = 8;

struct Runs {
    /// Those that the loop walks along.
    buffers: BTreeSet<BufferId>,
    len: i64,
    /// Whether one of them has its levels side by side, and the iterations before that one reaches the start of a run.
    is_contiguous: bool,
    lead: Expr,
    /// Each run asks for the inputs of the next, since few threads are left to hide the wait for them.
    loads_ahead: bool,
}

impl Builder<'_> {
    /// Needs the axes ordered by stride.
    pub fn walk_in_runs(&mut self, scope: &Scope, map: &mut Map) {
        let are_near = self.keep_columns_near(scope, map);
        let are_few = are_near || scope.count(&map.axes) < self.program.machine.times(FEW_THREADS);
        let Some(thread) = map.axes.last().map(|axis| axis.var) else { return };
        for stmt in std::mem::take(&mut map.body) {
            match &stmt {
                Stmt::For(walk)
                    if (are_near || size(&walk.body) <= LIGHT_SIZE)
                        && self.can_take_runs(walk)
                        && let Some(runs) = self.walked(walk, thread, are_few, are_near) =>
                {
                    self.note(Choice::StagedColumns);
                    map.body.extend(self.runs(walk, &runs));
                }
                _ => map.body.push(stmt),
            }
        }
    }

    pub(super) fn can_take_runs(&self, walk: &For) -> bool {
        let is_lazy = |part: &Expr| part.is_conditional() && part.has_load();
        let is_plain = |stmt: &Stmt| {
            matches!(stmt, Stmt::Assign(..) | Stmt::Update(Update { atomic: false, .. }))
                && !stmt.exprs().iter().any(|expr| expr.any(&is_lazy))
        };
        let effects = Effects::of(self.program, &walk.body);
        [&walk.axis.start, &walk.axis.end].iter().all(|bound| effects.keeps(self.program, bound))
            && walk.body.iter().all(is_plain)
    }

    fn walked(&self, walk: &For, thread: Var, are_few: bool, are_near: bool) -> Option<Runs> {
        let footprint = Footprint::of_body(self.program, std::slice::from_ref(&walk.axis), &walk.body);
        let is_steady = |expr: &Expr| footprint.effects.keeps(self.program, expr);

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
            let elements: Vec<_> =
                footprint.accesses[&memory].iter().map(|access| access.element).collect::<Option<_>>()?;
            let across = |dimension: &usize| *dimension != along;
            let others = || (0..self.program[buffer].shape.len()).filter(across);
            // Neighbouring columns may be read, as long as none is written.
            let is_one_column = others().all(|dimension| footprint.common_index(memory, dimension).is_some());
            (is_one_column || (are_few && !footprint.effects.writes.contains(&memory))).then_some(())?;
            let column: Vec<_> =
                elements.iter().flat_map(|element| others().map(|dimension| &element.indices[dimension])).collect();
            let positions = footprint.accesses[&memory]
                .iter()
                .map(|access| offset_from(&access.element?.indices[along], walk.axis.var));
            let positions: Vec<_> = positions.collect::<Option<_>>()?;
            let (direction, offset) = positions.last()?.clone();
            let is_near = |(scale, other): &(i64, Expr)| *scale == direction && other.distance_from(&offset).is_some();
            let is_own = column.iter().all(|index| is_steady(index)) && column.iter().any(|index| index.uses(thread));
            (direction.abs() == 1 && is_steady(&offset) && positions.iter().all(is_near) && is_own).then_some(())?;
            let first = (walk.axis.start.clone() * direction + offset).simplified();
            let to_border = if direction > 0 { Expr::index(0) - first } else { first + 1 };
            if self.program[buffer].strides[along].is_number(1) {
                lead.get_or_insert(to_border);
            }
            Some(buffer)
        };
        let buffers: BTreeSet<_> = footprint.accesses.keys().filter_map(|memory| is_walked(*memory)).collect();
        let is_contiguous = lead.is_some();
        let len = RUNS[usize::from(are_near && is_contiguous)];
        let lead = lead.map_or(0.into(), |to_border| Expr::binary(BinaryOp::Mod, to_border, len.into()).simplified());
        let is_long = walk.axis.extent().as_int().is_none_or(|extent| extent >= 2 * RUNS[0]);
        let runs = Runs { buffers, len, is_contiguous, lead, loads_ahead: are_near && !is_contiguous };
        (is_long && (1..=MOST_BUFFERS).contains(&runs.buffers.len())).then_some(runs)
    }

    fn runs(&mut self, walk: &For, runs: &Runs) -> Vec<Stmt> {
        let start = (walk.axis.start.clone() + runs.lead.clone()).simplified();
        let whole = ((walk.axis.end.clone() - start.clone()).at_least(0) / runs.len).simplified();
        let head = Axis { end: start.clone().at_most(walk.axis.end.clone()).simplified(), ..walk.axis.clone() };
        let rest = Axis { start: (start.clone() + whole.clone() * runs.len).simplified(), ..walk.axis.clone() };
        let axis = Axis::upto(self.program.add_index("run"), whole);
        let head = self.short_run(walk, runs, head);
        let mut body = self.run(walk, runs, start + Expr::from(axis.var) * runs.len, runs.len);
        if runs.loads_ahead {
            prefetch_next(&mut body, &axis, runs);
        }
        let whole_runs = Stmt::For(For { unroll: Some(1), ..For::new(axis, body, walk.origin.clone()) });
        [head, vec![whole_runs], self.short_run(walk, runs, rest)].concat()
    }

    fn short_run(&mut self, walk: &For, runs: &Runs, axis: Axis) -> Vec<Stmt> {
        match axis.extent().as_int() {
            Some(len) => self.run(walk, runs, axis.start, len),
            // Few threads cannot hide the waits of a long remainder.
            None if runs.len >= RUNS[0] && self.threads() == self.program.machine.warp => {
                let shorter = Runs {
                    buffers: runs.buffers.clone(),
                    len: runs.len / 4,
                    is_contiguous: false,
                    lead: 0.into(),
                    loads_ahead: false,
                };
                self.runs(&For { axis, ..walk.clone() }, &shorter)
            }
            None => vec![Stmt::For(For { axis, unroll: Some(1), ..walk.clone() })],
        }
    }

    fn run(&mut self, walk: &For, Runs { buffers, is_contiguous, .. }: &Runs, first: Expr, len: i64) -> Vec<Stmt> {
        let trip = |position| trip(self.program, &walk.body, walk.axis.var, first.clone() + position);
        let mut work: Vec<_> = (0..len).flat_map(trip).collect();
        let stored = |stmt: &Stmt| match stmt {
            Stmt::Assign(Target::Element(to), _) | Stmt::Update(Update { to: Target::Element(to), .. }) => {
                Some(to.clone())
            }
            _ => None,
        };
        let written: BTreeSet<_> = work.iter().filter_map(stored).filter(|to| buffers.contains(&to.buffer)).collect();
        let (mut loads, mut registers) = (BTreeMap::new(), BTreeMap::<Element, Var>::new());
        stage_in_variables(&mut work, &mut |element, is_read| {
            let register = || {
                let var = self.program.add_var(format!("{}_at", self.program[element.buffer].name), element.buffer.ty);
                loads.extend(is_read.then(|| (element.clone(), var)));
                var
            };
            buffers.contains(&element.buffer).then(|| *registers.entry(element.clone()).or_insert_with(register))
        });
        let loads = loads.into_iter().map(|(element, var)| Stmt::set(var, Expr::Load(element)));
        let stores = written.into_iter().map(|element| Stmt::store(element.clone(), registers[&element]));
        let mut code = loads.chain(work).chain(stores).collect();
        if *is_contiguous && self.may_guess && self.settings.strategy.wide != Some(false) {
            self.join_neighbours(&mut code);
        }
        code
    }
}

/// The requests go behind the loads with which the body of a run begins.
fn prefetch_next(body: &mut Vec<Stmt>, numbers: &Axis, runs: &Runs) {
    let loaded = |stmt: &Stmt| match stmt {
        Stmt::Assign(Target::Var(_), Expr::Load(element)) if runs.buffers.contains(&element.buffer) => {
            Some(element.clone())
        }
        _ => None,
    };
    let (now, next): (Vec<_>, _) = (body.iter().map_while(loaded).collect(), Expr::from(numbers.var) + 1);
    let requests = now.iter().map(|element| element.at(numbers.var, &next)).filter(|element| !now.contains(element));
    let requests: Vec<_> = requests.map(Stmt::Prefetch).collect();
    if !requests.is_empty() {
        body.insert(now.len(), Stmt::when(next.less(numbers.end.clone()), requests));
    }
}
