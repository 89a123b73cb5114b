//! Buffers and labels are used only within the lists of statements that declare them.

use super::Broken;
use crate::cpp::{Local, mentions};
use crate::ir::{BufferId, BufferKind, Label, Program, Stmt};
use rustc_hash::FxHashSet;

pub fn check(program: &Program, body: &[Stmt], given: &[Local]) -> Broken {
    let given = given.iter().filter_map(|local| if let Local::Buffer(buffer) = local { Some(*buffer) } else { None });
    Scopes { program, declared: given.collect() }.list(body, &[], false)
}

struct Scopes<'a> {
    program: &'a Program,
    declared: FxHashSet<BufferId>,
}

impl Scopes<'_> {
    /// `labels` are those that a jump from here can reach.
    fn list(&mut self, list: &[Stmt], labels: &[Label], in_loop: bool) -> Broken {
        let own = list.iter().filter_map(|stmt| if let Stmt::Label(label) = stmt { Some(*label) } else { None });
        let (labels, mut declared): (Vec<_>, Vec<_>) = (labels.iter().copied().chain(own).collect(), vec![]);
        for stmt in list {
            declared.extend(stmt.declared().filter(|buffer| self.declared.insert(*buffer)));
            self.uses(stmt)?;
            match stmt {
                Stmt::Goto(label) if !labels.contains(label) => return Err("a jump cannot reach its label".into()),
                Stmt::Break | Stmt::Continue if !in_loop => return Err("a `break` or `continue` has no loop".into()),
                Stmt::Map(_) => self.list(stmt.bodies()[0], &[], false)?,
                _ => {
                    let in_loop = in_loop || !matches!(stmt, Stmt::If(..));
                    stmt.bodies().into_iter().try_for_each(|body| self.list(body, &labels, in_loop))?;
                }
            }
        }
        declared.iter().for_each(|buffer| _ = self.declared.remove(buffer));
        Ok(())
    }

    fn uses(&self, stmt: &Stmt) -> Broken {
        let mut outcome = Ok(());
        mentions(self.program, stmt, &mut |local| {
            let Local::Buffer(id) = local else { return };
            let buffer = &self.program[id];
            if matches!(buffer.kind, BufferKind::Temporary | BufferKind::Persistent) && !self.declared.contains(&id) {
                outcome =
                    Err(format!("`{}` escapes its declaration, in `{}`", buffer.name, self.program.first_line(stmt)));
            }
        });
        outcome
    }
}
