//! Flattens a map over a few wide blocks, each of which first works out its own bounds for the maps inside it.
//!
//! ```text
//! map b                                   map b, lane in 0..width
//!     n = count[b]                  =>        n = count[b]
//!     map i in 0..n: A[b, i] = 0              for i in lane..n step width: A[b, i] = 0
//! ```
//!
//! Weather codes are written so. With one thread block for each of them, most of the card would be idle. Afterwards
//! each inner map is a kernel over all blocks and the full width of its arrays, and every thread works out the bounds.

use super::distribute::{distribute, is_ours_to_split, is_possible};
use crate::analysis::{Effects, Memory, accesses, has_map, offset_from};
use crate::edit::{Site, each_list, instance, nest_of_loops, reduced_vars, walk_mut};
use crate::ir::{Axis, Buffer, Element, Expr, Map, Program, Side, Stmt, Target, UnaryOp, Var};
use crate::schedule::stage_in_elements;
use crate::{Context, Pass, Rewrite};
use std::slice::from_ref;

/// With this many blocks for each multiprocessor the card is full as it is, and each block keeps its data in one cache.
const ENOUGH_BLOCKS: f64 = 16.0;
/// A narrower block does not fill two warps.
const LEAST_WIDTH: f64 = 64.0;

pub const PASS: Pass = Pass { name: "spread-blocks", run: flatten_ragged_blocks };

fn flatten_ragged_blocks(program: &mut Program, context: &mut Context) {
    let is_forced = context.strategy.split;
    each_list(program, &mut |program, site, list| {
        for stmt in std::mem::take(list) {
            match &stmt {
                Stmt::Map(map) if let Some(flat) = flattened(program, site, map, is_forced) => {
                    context.remark(&map.origin, Rewrite::Spread);
                    distribute(program, flat, list);
                }
                _ => list.push(stmt),
            }
        }
    });
}

/// The same map, with a body that `distribute` can split.
fn flattened(program: &mut Program, site: &Site, map: &Map, is_forced: bool) -> Option<Map> {
    if !is_ours_to_split(site, map) {
        return None;
    }
    let blocks = |axis: &Axis| {
        let dimension = || dimension_walked(program, &map.body, axis.var, &|_| true);
        site.scope.typical(&axis.extent()).or_else(|| site.scope.typical(&dimension()?)).unwrap_or(1.0)
    };
    if !is_forced && map.axes.iter().map(blocks).product::<f64>() >= program.machine.times(ENOUGH_BLOCKS) {
        return None;
    }
    let mut body = map.body.clone();
    keep_reductions_in_memory(program, &mut body);
    let whole = Effects::of_one(program, &Stmt::Map(map.with(map.axes.clone(), body.clone())));
    let mut splitter = Splitter {
        program,
        site,
        outer: map,
        whole,
        levels: vec![],
        parts: vec![],
        confined: vec![],
        has_ragged_map: false,
        is_forced,
    };
    splitter.split(Expr::bool(true), &body)?;
    let Splitter { parts, has_ragged_map, .. } = splitter;
    Some(map.with(map.axes.clone(), parts)).filter(|flat| (has_ragged_map || is_forced) && is_possible(program, flat))
}

/// The extent of a dimension that the variable steps through, in an element that passes the test.
fn dimension_walked(program: &Program, body: &[Stmt], var: Var, test: &dyn Fn(&Element) -> bool) -> Option<Expr> {
    accesses(program, body).into_iter().filter_map(|access| access.element).filter(|element| test(element)).find_map(
        |element| {
            let is_step =
                |index: &Expr| offset_from(index, var).is_some_and(|(scale, rest)| scale == 1 && !rest.has_load());
            Some(program[element.buffer].shape[element.indices.iter().position(is_step)?].clone())
        },
    )
}

/// Replaces each variable that an inner map reduces by a buffer, which can pass from one kernel to the next.
fn keep_reductions_in_memory(program: &mut Program, body: &mut Vec<Stmt>) {
    let mut reduced = reduced_by_maps(body);
    let outside: Vec<_> = reduced_vars(body).into_iter().map(|(var, _)| var).collect();
    reduced.retain(|var| !outside.contains(var));
    reduced.sort_unstable();
    reduced.dedup();
    for var in reduced {
        let buffer = program.add_buffer(var.ty, Buffer::temporary(program.var_name(var).clone(), vec![], Side::Device));
        let element = Element { buffer, indices: vec![] };
        walk_mut(body, &mut |stmt| match stmt {
            Stmt::Update(update) if update.to == Target::Var(var) => update.atomic = true,
            _ => {}
        });
        stage_in_elements(body, &|other| (other == var).then(|| element.clone()));
        body.insert(0, Stmt::Declare(buffer));
    }
}

/// The variables that the outermost maps of the list reduce, under branches too.
fn reduced_by_maps(list: &[Stmt]) -> Vec<Var> {
    let of_statement = |stmt: &Stmt| -> Vec<_> {
        match stmt {
            Stmt::Map(map) => reduced_vars(&map.body).into_iter().map(|(var, _)| var).collect(),
            _ => stmt.bodies().into_iter().flat_map(|inner| reduced_by_maps(inner)).collect(),
        }
    };
    list.iter().flat_map(of_statement).collect()
}

/// A list of statements that is being split: the condition under which it runs, and what each part of it repeats.
struct Level {
    condition: Expr,
    repeated: Vec<Stmt>,
}

struct Splitter<'a> {
    program: &'a mut Program,
    site: &'a Site,
    outer: &'a Map,
    whole: Effects,
    levels: Vec<Level>,
    parts: Vec<Stmt>,
    /// The variables whose values belong to one part, and are lost to the others.
    confined: Vec<Memory>,
    has_ragged_map: bool,
    is_forced: bool,
}

impl Splitter<'_> {
    /// Returns the statements that were repeated, or `None` if the list cannot be split.
    fn split(&mut self, condition: Expr, body: &[Stmt]) -> Option<Vec<Stmt>> {
        self.levels.push(Level { condition, repeated: vec![] });
        let mut run = vec![];
        for stmt in body {
            let effects = Effects::of_one(self.program, stmt);
            if effects.jumps || self.confined.iter().any(|memory| effects.touches(*memory)) {
                return None;
            }
            let earlier = Effects::of(self.program, &run);
            let stands_alone = has_map(from_ref(stmt)) || stmt.declared().is_some();
            if !stands_alone
                && (!self.is_repeatable(&effects) || variables(&earlier).any(|memory| effects.touches(memory)))
            {
                run.push(stmt.clone());
                continue;
            }
            self.close(std::mem::take(&mut run));
            if self.confined.iter().any(|memory| effects.touches(*memory)) {
                return None;
            }
            let repeated = match stmt {
                Stmt::Declare(_) => {
                    self.parts.push(stmt.clone());
                    continue;
                }
                Stmt::Map(map) => {
                    self.add_map(map)?;
                    continue;
                }
                Stmt::If(condition, then, otherwise) if stands_alone => {
                    self.is_repeatable(&Effects::of_one(self.program, &Stmt::when(condition.clone(), vec![])))
                        .then_some(())?;
                    let negated = Expr::unary(UnaryOp::Not, condition.clone());
                    Stmt::If(condition.clone(), self.split(condition.clone(), then)?, self.split(negated, otherwise)?)
                }
                _ if stands_alone => return None,
                _ => stmt.clone(),
            };
            self.levels.last_mut()?.repeated.push(repeated);
        }
        self.close(run);
        Some(self.levels.pop()?.repeated)
    }

    /// Whether a statement only sets variables, from memory that the map leaves alone.
    fn is_repeatable(&self, effects: &Effects) -> bool {
        let is_variable = |memory: &Memory| matches!(memory, Memory::Var(_));
        effects.writes.iter().all(is_variable)
            && effects.reads.iter().all(|memory| is_variable(memory) || !self.whole.writes.contains(memory))
    }

    /// The statements, after all that is repeated before them and under the conditions around them.
    fn in_context(&mut self, body: Vec<Stmt>) -> Vec<Stmt> {
        let around = |inner: Vec<Stmt>, level: &Level| {
            vec![Stmt::when(level.condition.clone(), [level.repeated.clone(), inner].concat())]
        };
        instance(self.program, &self.levels.iter().rev().fold(body, around), [])
    }

    fn close(&mut self, run: Vec<Stmt>) {
        if !run.is_empty() {
            self.confined.extend(variables(&Effects::of(self.program, &run)));
            let part = self.in_context(run);
            self.parts.extend(part);
        }
    }

    fn add_map(&mut self, map: &Map) -> Option<()> {
        let (mut axes, mut body) = (vec![], map.body.clone());
        for axis in &map.axes {
            if self.is_known(&axis.start) && self.is_known(&axis.end) {
                axes.push(axis.clone());
                continue;
            }
            // An array with a dimension for the blocks as well is as wide as one block. Rows of a sparse matrix are not.
            let is_blocked = |element: &Element| {
                let has_block = |index: &Expr| self.outer.axes.iter().any(|block| index.uses(block.var));
                element.indices.iter().any(|index| has_block(index) && !index.uses(axis.var))
                    || self.parts.contains(&Stmt::Declare(element.buffer))
            };
            let width = dimension_walked(self.program, &map.body, axis.var, &is_blocked)
                .filter(|width| self.is_known(width))?;
            let is_triangular = self.site.scope.about(&self.outer.axes).typical(&axis.extent()).is_some()
                || self.outer.axes.iter().any(|block| offset_from(&axis.extent(), block.var).is_some());
            let is_narrow = self.site.scope.typical(&width).is_some_and(|width| width < LEAST_WIDTH);
            if (is_triangular || is_narrow) && !self.is_forced {
                return None;
            }
            // The width is only an estimate, so a thread goes round again if the bounds are further apart.
            let (width, [lane, round]) =
                (width.at_least(1).simplified(), [(); 2].map(|()| self.program.add_var_like(axis.var)));
            let first = axis.start.clone() + Expr::from(lane);
            let rounds = Axis::upto(round, (axis.end.clone() - first.clone()).ceil_div(width.clone()));
            body.insert(0, Stmt::set(axis.var, first + Expr::from(round) * width.clone()));
            body = nest_of_loops(vec![rounds], body, &map.origin);
            axes.push(Axis::upto(lane, width));
            self.has_ragged_map = true;
        }
        let body = self.in_context(body);
        self.parts.push(Stmt::Map(map.with(axes, body)));
        Some(())
    }

    /// Whether the host can work it out before the launch.
    fn is_known(&self, expr: &Expr) -> bool {
        self.whole.is_steady(self.program, expr)
    }
}

/// The variables that are written.
fn variables(effects: &Effects) -> impl Iterator<Item = Memory> + '_ {
    effects.writes.iter().copied().filter(|memory| matches!(memory, Memory::Var(_) | Memory::Aim(_)))
}
