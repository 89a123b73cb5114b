//! Removes what nothing reads: values of variables and temporaries, stores that are overwritten, and empty statements.
//!
//! ```text
//! map i: unused[i] = x[i]    =>    map i: y[i] = x[i]
//! map i: y[i] = x[i]
//! ```
//!
//! Variables that the statements do not assign, and buffers that they do not declare, are taken to be read elsewhere.

use crate::Pass;
use crate::analysis::{Effects, Memory, Mode, own_accesses, walk};
use crate::edit::on_body;
use crate::ir::{BufferKind, Program, Stmt, Target};
use rustc_hash::{FxHashMap, FxHashSet};

/// Stores that are looked at for one that hides an earlier. It keeps the pass linear.
const MOST_REMEMBERED: usize = 32;

pub const PASS: Pass =
    Pass { name: "dead-code", run: |program, _| on_body(program, |program, body| remove_dead_code(program, body)) };

pub fn remove_dead_code(program: &Program, body: &mut Vec<Stmt>) {
    let mut reads = FxHashMap::default();
    walk(body, &mut |stmt| match stmt {
        Stmt::Assign(Target::Var(var), _) => _ = reads.insert(Memory::Var(*var), 0),
        Stmt::Declare(buffer) if program[*buffer].kind == BufferKind::Temporary => {
            _ = reads.insert(Memory::Buffer(*buffer), 0)
        }
        Stmt::Aim(alias, _) => _ = reads.insert(Memory::Aim(*alias), 0),
        _ => {}
    });
    let mut pass = DeadCode { program, reads, has_changed: true };
    walk(body, &mut |stmt| pass.count(stmt, 1));
    while std::mem::take(&mut pass.has_changed) {
        pass.list(body);
    }
    remove_unused_declarations(program, body);
}

struct DeadCode<'p> {
    program: &'p Program,
    /// Of each memory that is ours to remove.
    reads: FxHashMap<Memory, isize>,
    has_changed: bool,
}

impl DeadCode<'_> {
    fn count(&mut self, stmt: &Stmt, step: isize) {
        own_accesses(self.program, stmt, &mut |access| {
            if let Some(count) = self.reads.get_mut(&access.memory).filter(|_| access.mode == Mode::Read) {
                *count += step;
            }
        });
    }

    /// Goes backwards, so that a chain of dead values goes in one sweep.
    fn list(&mut self, list: &mut Vec<Stmt>) {
        // What is assigned later, before anything can read it.
        let mut overwritten: Vec<Target> = vec![];
        let mut kept = Vec::with_capacity(list.len());
        while let Some(mut stmt) = list.pop() {
            stmt.bodies_mut().into_iter().for_each(|body| self.list(body));
            let effects = Effects::of_one(self.program, &stmt);
            if matches!(&stmt, Stmt::Assign(to, _) if overwritten.contains(to)) || self.is_idle(&stmt, &effects) {
                stmt.walk(&mut |inner| self.count(inner, -1));
                self.has_changed = true;
                continue;
            }
            if let Stmt::Assign(to, _) = &stmt {
                overwritten.push(to.clone());
            }
            let recent = overwritten.len().saturating_sub(MOST_REMEMBERED);
            overwritten.drain(..recent);
            overwritten.retain(|to| !effects.jumps && self.is_hidden_from(to, &effects));
            kept.push(stmt);
        }
        list.extend(kept.into_iter().rev());
    }

    fn is_hidden_from(&self, to: &Target, effects: &Effects) -> bool {
        match to {
            Target::Var(var) => !effects.reads.contains(&Memory::Var(*var)),
            Target::Element(element) => {
                self.program[element.buffer].is_distinct()
                    && !effects.reads.contains(&Memory::Buffer(element.buffer))
                    && element.indices.iter().all(|index| effects.keeps(self.program, index))
            }
        }
    }

    fn is_idle(&self, stmt: &Stmt, effects: &Effects) -> bool {
        match stmt {
            Stmt::Assign(to, value) if to.value() == *value => true,
            Stmt::Assign(..) | Stmt::Update(_) | Stmt::Aim(..) | Stmt::Transfer(..) | Stmt::Call(_) => {
                effects.writes.iter().all(|memory| self.reads.get(memory) == Some(&0))
            }
            Stmt::For(_) | Stmt::Map(_) | Stmt::If(..) => {
                stmt.bodies().into_iter().flatten().all(|inner| match inner {
                    Stmt::Declare(buffer) => self.program[*buffer].kind == BufferKind::Temporary,
                    _ => false,
                })
            }
            _ => false,
        }
    }
}

fn remove_unused_declarations(program: &Program, body: &mut Vec<Stmt>) {
    fn retain(list: &mut Vec<Stmt>, is_used: &impl Fn(&Stmt) -> bool) {
        list.retain(is_used);
        list.iter_mut().flat_map(Stmt::bodies_mut).for_each(|inner| retain(inner, is_used));
    }
    let mut used = FxHashSet::default();
    walk(body, &mut |stmt| {
        if !matches!(stmt, Stmt::Declare(_)) {
            own_accesses(program, stmt, &mut |access| _ = access.is_addressed() && used.insert(access.memory));
        }
    });
    retain(body, &|stmt| !matches!(stmt, Stmt::Declare(buffer) if !used.contains(&Memory::Buffer(*buffer))));
}
