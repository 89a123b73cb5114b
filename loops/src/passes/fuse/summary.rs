//! What fusion needs to know of a statement. The summaries of two maps merge as the maps do, so a long chain of
//! fusions never reads its growing body again.

use crate::analysis::{Effects, Memory, Mode, accesses, offset_from, size};
use crate::ir::{Combine, Expr, Program, Stmt, Update, Var};
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::slice::from_ref;

pub struct Summary {
    pub effects: Effects,
    /// Of the bodies, as are the fields below.
    pub size: usize,
    pub has_custom_update: bool,
    pub patterns: BTreeMap<Memory, Pattern>,
}

/// What all the accesses to one memory have in common.
pub struct Pattern {
    pub mode: Option<Mode>,
    /// By dimension.
    subscripts: Vec<Option<Expr>>,
}

impl Pattern {
    fn merge(&mut self, other: Self) {
        self.mode = self.mode.filter(|_| self.mode == other.mode);
        self.subscripts.truncate(other.subscripts.len());
        for (own, theirs) in self.subscripts.iter_mut().zip(other.subscripts) {
            own.take_if(|own| Some(&*own) != theirs.as_ref());
        }
    }
}

impl Summary {
    pub fn of(program: &Program, stmt: &Stmt) -> Self {
        let body = if let Stmt::Map(map) = stmt { map.body.as_slice() } else { &[] };
        Self { effects: Effects::of(program, from_ref(stmt)), ..Self::of_body(program, body) }
    }

    pub fn of_body(program: &Program, body: &[Stmt]) -> Self {
        let is_custom = |stmt: &Stmt| matches!(stmt, Stmt::Update(Update { combine: Combine::Custom(_), .. }));
        let has_custom_update = crate::analysis::any(body, is_custom);
        let mut summary =
            Self { effects: Effects::default(), size: size(body), has_custom_update, patterns: BTreeMap::new() };
        for access in accesses(program, body) {
            let subscripts = access.element.into_iter().flat_map(|element| element.indices.iter().cloned().map(Some));
            summary.effects.note(&access);
            summary.note(access.memory, Pattern { mode: Some(access.mode), subscripts: subscripts.collect() });
        }
        summary
    }

    pub fn merge(&mut self, other: Self) {
        self.effects.add(&other.effects);
        self.size += other.size;
        self.has_custom_update |= other.has_custom_update;
        other.patterns.into_iter().for_each(|(memory, pattern)| self.note(memory, pattern));
    }

    fn note(&mut self, memory: Memory, pattern: Pattern) {
        match self.patterns.entry(memory) {
            Entry::Occupied(known) => known.into_mut().merge(pattern),
            Entry::Vacant(slot) => _ = slot.insert(pattern),
        }
    }

    /// The memory that the bodies of both touch.
    pub fn common(&self, other: &Self) -> Vec<Memory> {
        let (few, many) = if self.patterns.len() < other.patterns.len() { (self, other) } else { (other, self) };
        few.patterns.keys().copied().filter(|memory| many.patterns.contains_key(memory)).collect()
    }

    /// Each way in which an axis partitions the memory: the dimension, the scale and the offset.
    pub fn partitions(&self, program: &Program, memory: Memory, axis: Var) -> Vec<(usize, i64, Expr)> {
        let along = |(dimension, subscript): (usize, &Option<Expr>)| {
            let (scale, offset) = offset_from(subscript.as_ref()?, axis)?;
            self.effects.keeps(program, &offset).then_some((dimension, scale, offset))
        };
        self.patterns[&memory].subscripts.iter().enumerate().filter_map(along).collect()
    }
}
