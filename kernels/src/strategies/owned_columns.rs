//! A matrix that is summed along its rows and down its columns is read once. Each thread of a block keeps to the same
//! columns in every row, so its part of the row, and its sums, stay in registers.
//!
//! ```text
//! map i                                    for each of this block's rows i
//!     map j: s += A[i, j] * x[j]     =>        a0, a1 = A[i, thread], A[i, thread + 512]
//!     map j: y[j] += A[i, j] * s               s = the block's sum of a0 * x0 + a1 * x1
//!                                              y0 += a0 * s;  y1 += a1 * s
//!                                          y[thread] += y0;  y[thread + 512] += y1
//! ```
//!
//! Needs rows of a known length that the registers can hold.

use super::loads::LIGHT_SIZE;
use crate::builder::{Builder, Draft};
use crate::choose::power_of_two;
use crate::plan::Choice;
use offlow_loops::Team;
use offlow_loops::analysis::{Effects, Memory, Scope, accesses, is_straight, size};
use offlow_loops::edit::{edit_elements, instance, numbered, walk_mut};
use offlow_loops::ir::{Axis, Buffer, Builtin, Element, Expr, Map, Reduction, Side, Stmt, Target, Update};
use offlow_loops::schedule::guarded;

/// On a multiprocessor. Each may then have 128 registers.
const THREADS: u32 = 512;
/// Of one array in each thread.
const MOST_BYTES: i64 = 128;
/// A block's sums cost it as much as a row does.
const FEWEST_ROWS: f64 = 16.0;

pub struct Owned {
    columns: Axis,
    /// In terms of the columns' variable.
    sum: Element,
    reduction: Reduction,
    threads: i64,
    /// Columns of each thread.
    rounds: i64,
}

impl Builder<'_> {
    pub fn owned_columns(&self, scope: &Scope, map: &Map) -> Option<Owned> {
        let [(array, reduction)] = self.scattered(map)[..] else { return None };
        let updates = |stmt: &&Stmt| Effects::of_one(self.program, stmt).touches(Memory::Buffer(array));
        let [Stmt::Map(Map { axes, body, .. })] = map.body.iter().filter(updates).collect::<Vec<_>>()[..] else {
            return None;
        };
        let ([columns], effects) = (&axes[..], Effects::of_one(self.program, &Stmt::Map(map.clone()))) else {
            return None;
        };
        let elements = accesses(self.program, body).into_iter().filter_map(|access| access.element);
        let [sum] = elements.filter(|element| element.buffer == array).collect::<Vec<_>>()[..] else { return None };
        let is_own = |index: &Expr| *index == columns.var.into() || effects.is_steady(self.program, index);
        let is_certain =
            body.iter().any(|stmt| matches!(stmt, Stmt::Update(Update { to: Target::Element(to), .. }) if to == sum));
        let is_row = |stmt: &Stmt| match stmt {
            Stmt::Map(row) => {
                matches!(&row.axes[..], [axis] if axis.start == columns.start && axis.end == columns.end)
                    && row.body.iter().all(is_straight)
            }
            _ => is_straight(stmt),
        };
        let is_regular = is_certain
            && sum.indices.iter().all(is_own)
            && map.body.iter().all(is_row)
            && size(&map.body) <= LIGHT_SIZE;
        let (extent, forced) =
            (columns.extent().as_int().filter(|_| columns.start.as_int().is_some())?, self.settings.strategy.bins);
        let most_rounds = MOST_BYTES / array.ty.bytes() as i64;
        let threads = i64::from(power_of_two(2.0 * extent as f64 / most_rounds as f64, 64, THREADS));
        let rounds = (extent + threads - 1) / threads;
        let blocks = self.program.machine.times(f64::from(THREADS) / threads as f64);
        let pays = forced.unwrap_or(scope.count(&map.axes) >= FEWEST_ROWS * blocks);
        (is_regular && pays && (1..=most_rounds).contains(&rounds) && map.block_size.is_none()).then(|| Owned {
            columns: columns.clone(),
            sum: sum.clone(),
            reduction,
            threads,
            rounds,
        })
    }

    pub fn with_columns_in_registers(mut self, scope: &Scope, mut map: Map, owned: Owned) -> Draft {
        let Owned { columns, sum, reduction, threads, rounds } = owned;
        let resident = THREADS / threads as u32;
        (self.draft.plan.block, self.draft.plan.resident_blocks, self.has_few_blocks) =
            ([threads as u32, 1, 1], Some(resident), true);
        let name = self.program[sum.buffer].name.clone();
        self.note(Choice::OwnedColumns(name.clone()));
        let parts = self.program.add_buffer(sum.buffer.ty, Buffer::temporary(name, vec![rounds.into()], Side::Device));
        let part = |round: i64| Element { buffer: parts, indices: vec![round.into()] };
        let column = |thread: Expr, round: i64| (columns.start.clone() + thread + round * threads).simplified();
        let exists = |column: Expr, round: i64| {
            if round + 1 < rounds { Expr::bool(true) } else { column.less(columns.end.clone()) }
        };

        for stmt in &mut map.body {
            let Stmt::Map(row) = stmt else { continue };
            let thread = Axis::upto(self.program.add_index("thread"), threads);
            let of_round = |round| {
                let column = column(thread.var.into(), round);
                let mut body = instance(self.program, &row.body, [(row.axes[0].var, column.clone())]);
                edit_elements(&mut body, &mut |element| {
                    if element.buffer == sum.buffer {
                        *element = part(round);
                    }
                });
                walk_mut(&mut body, &mut |stmt| match stmt {
                    Stmt::Update(Update { to: Target::Element(to), atomic, .. }) if to.buffer == parts => {
                        *atomic = false
                    }
                    _ => {}
                });
                guarded(exists(column, round), body)
            };
            *row = row.with(vec![thread.clone()], (0..rounds).flat_map(of_round).collect());
        }
        let blocks =
            numbered(&map.axes, &0.into()).0.at_most(Expr::from(Builtin::Multiprocessors) * i64::from(resident));
        let (mut before, mut after) = (vec![Stmt::Declare(parts)], vec![]);
        for round in 0..rounds {
            before.extend(sum.buffer.ty.scalar().map(|ty| Stmt::store(part(round), Expr::identity(reduction, ty))));
            let column = column(Builtin::Thread.into(), round);
            let update = Stmt::update(Target::Element(sum.clone()), reduction, Expr::Load(part(round)), true);
            after.extend(guarded(
                exists(column.clone(), round),
                instance(self.program, &[update], [(columns.var, column)]),
            ));
        }
        let body = self.over_grid(Team::Block, scope, map);
        self.finish([before, body, after].concat(), blocks.simplified())
    }
}
