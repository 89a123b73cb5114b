//! A vertical solver goes down a column and then up again. What it leaves for the way back stays in shared memory, and
//! does not go to main memory and return.
//!
//! ```text
//! map i                                          map i
//!     for k: x[i, k] = ...                 =>        for k: column[k] = ...
//!     for k: x[i, k] -= x[i, k + 1] ...              for k: column[k] -= column[k + 1] ...
//!                                                    for k: x[i, k] = column[k]
//! ```
//!
//! Few threads then fit a multiprocessor, so their loops must be light, and [take their loads in runs](super::columns).

use crate::builder::Builder;
use crate::plan::Choice;
use offlow_loops::analysis::{Cost, Effects, Footprint, Memory, Scope, written_before_read};
use offlow_loops::edit::edit_elements;
use offlow_loops::ir::{Axis, Buffer, BufferId, Builtin, Element, Expr, For, Map, Side, Space, Stmt};
use std::collections::BTreeSet;

/// Warps that keep the bus busy from one multiprocessor, if each has a run of loads in flight.
const FEWEST_WARPS: u32 = 4;
/// Of one level. Heavier work needs more threads.
const MOST_OPERATIONS: f64 = 100.0;

impl Builder<'_> {
    /// Whether it has done so. Needs the axes ordered by stride.
    pub fn keep_columns_near(&mut self, scope: &Scope, map: &mut Map) -> bool {
        let (machine, forced) = (self.program.machine, self.settings.strategy.columns);
        let is_light = |stmt: &Stmt| match stmt {
            Stmt::For(walk) => {
                self.can_take_runs(walk) && Cost::of(self.program, scope, &walk.body).operations <= MOST_OPERATIONS
            }
            _ => !stmt
                .any(&|inner| !matches!(inner, Stmt::Assign(..) | Stmt::Update(_) | Stmt::If(..) | Stmt::Declare(_))),
        };
        let walks = map.body.iter().filter(|stmt| matches!(stmt, Stmt::For(_))).count();
        if walks < 2 || map.axes.is_empty() || !map.body.iter().all(is_light) || self.draft.plan.shared_bytes > 0 {
            return false;
        }
        let mut near = map.clone();
        self.with_own_columns(&mut near, false);
        let mut with_results = near.clone();
        self.with_own_columns(&mut with_results, true);
        let (warp, effects) = (i64::from(machine.warp), Effects::of_one(self.program, &Stmt::Map(map.clone())));
        let room =
            i64::from(machine.shared_in_block.min(machine.shared_in_multiprocessor / FEWEST_WARPS - 2048)) / warp;
        let bytes =
            |buffer: &BufferId| (self.program[*buffer].len.clone().at_least(0) * buffer.ty.bytes() as i64).simplified();
        let is_column = |buffer: &BufferId| {
            let is_known =
                bytes(buffer).as_int().is_some() || (self.may_guess && effects.is_steady(self.program, &bytes(buffer)));
            is_known
                && buffer.ty.scalar().is_some()
                && self.program[*buffer].space == Space::Own
                && (forced.is_some() || !self.is_small(*buffer))
        };
        let total =
            |columns: &[BufferId]| columns.iter().fold(Expr::index(0), |sum, buffer| sum + bytes(buffer)).simplified();
        let fit = |columns: &[BufferId]| {
            total(columns).as_int().is_none_or(|total| total <= room)
                && forced.is_none_or(|most| columns.len() <= most as usize)
        };
        // A column that finds no room here is better left where it was, unless that is the thread's own memory.
        let choices = [with_results, near, map.clone()]
            .map(|map| (map.body.iter().filter_map(Stmt::declared).filter(is_column).collect::<Vec<_>>(), map));
        let mut fewer = choices[2].clone();
        while !fit(&fewer.0) {
            fewer.0.pop();
        }
        let has_all = |(columns, own): &(Vec<BufferId>, Map)| {
            own.body
                .iter()
                .filter_map(Stmt::declared)
                .all(|buffer| columns.contains(&buffer) || self.program[buffer].len.as_int().is_some())
        };
        let (mut columns, near) =
            choices.into_iter().filter(has_all).find(|(columns, _)| fit(columns)).unwrap_or(fewer);
        // Columns that stay in the cache cost little.
        let count = scope.typical(&Expr::product(map.axes.iter().map(Axis::extent)).simplified());
        let stay = count
            .zip(total(&columns).as_int())
            .is_some_and(|(count, bytes)| count * (bytes as f64) < machine.cache_bytes as f64 / 2.0);
        if columns.is_empty() || (stay && forced.is_none()) {
            return false;
        }
        // The widest come first, which keeps them all aligned.
        columns.sort_by_key(|buffer| std::cmp::Reverse(buffer.ty.bytes()));
        let starts: Vec<_> = (0..=columns.len()).map(|count| total(&columns[..count])).collect();
        for (buffer, start) in columns.iter().zip(&starts) {
            let column = &mut self.program[*buffer];
            column.space = Space::Shared(
                (Expr::from(Builtin::Thread) * buffer.ty.bytes() as i64 + start.clone() * warp).simplified(),
            );
            column.strides.iter_mut().for_each(|stride| *stride = (stride.clone() * warp).simplified());
        }
        self.draft.more_shared_bytes = starts[columns.len()].clone() * warp;
        self.require(starts[columns.len()].clone().less_or_equal(room));
        (*map, self.draft.plan.block, self.draft.plan.resident_blocks) = (near, [machine.warp, 1, 1], Some(1));
        self.note(Choice::NearColumns(columns.len()));
        true
    }

    /// Gives each iteration a copy of the column of each array that it first fills, and then reads: of those that are
    /// `needed` afterwards, or of those that are not.
    fn with_own_columns(&mut self, map: &mut Map, are_needed: bool) {
        let footprint = Footprint::of(self.program, map);
        let result = |memory: Memory| {
            let Memory::Buffer(array) = memory else { return None };
            (self.settings.confined.contains(&array) != are_needed).then_some(())?;
            let accesses = footprint.accesses.get(&memory).filter(|all| all.iter().any(|access| access.reads()))?;
            let is_common = |dimension: &usize| {
                footprint
                    .common_index(memory, *dimension)
                    .is_some_and(|index| footprint.is_fixed_by(std::slice::from_ref(index), &map.axes))
            };
            let [along] =
                (0..self.program[array].shape.len()).filter(|dimension| !is_common(dimension)).collect::<Vec<_>>()[..]
            else {
                return None;
            };
            footprint.is_partitioned(memory, &map.axes).then_some((accesses[0].element?.clone(), along))
        };
        for (mut home, along) in footprint.shared_writes().filter_map(result).collect::<Vec<_>>() {
            let Buffer { name, shape, .. } = self.program[home.buffer].clone();
            let levels = Axis::upto(self.program.add_index("level"), shape[along].clone());
            let column = self
                .program
                .add_buffer(home.buffer.ty, Buffer::temporary(name, vec![levels.end.clone()], Side::Device));
            let mut body = map.body.clone();
            edit_elements(&mut body, &mut |element| {
                if element.buffer == home.buffer {
                    *element = Element { buffer: column, indices: vec![element.indices[along].clone()] };
                }
            });
            home.indices[along] = levels.var.into();
            let store = Stmt::store(home, Expr::load(column, vec![levels.var.into()]));
            body.insert(body.iter().position(|stmt| stmt.declared().is_none()).unwrap_or(0), Stmt::Declare(column));
            body.extend(are_needed.then(|| Stmt::For(For::new(levels, vec![store], map.origin.clone()))));
            if !written_before_read(self.program, &body, BTreeSet::from([column])).is_empty() {
                map.body = body;
            }
        }
    }
}
