//! Where the members of a team must wait for each other: between two accesses to one memory, one of them a write,
//! unless the same member makes both.

use offlow_loops::analysis::Memory;
use offlow_loops::ir::{Expr, Stmt};
use std::collections::{BTreeMap, BTreeSet};

/// Who makes an access.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    Anyone,
    Leader,
    /// The subscript in this dimension, less this offset, counts round the members.
    ByIndex(usize, Expr),
}

#[derive(Clone, Debug, Default)]
pub struct Touches {
    /// Each with whether it writes.
    by_memory: BTreeMap<Memory, BTreeSet<(Owner, bool)>>,
    /// A jump leads to code that is not known here.
    everything: bool,
}

impl Touches {
    pub fn everything() -> Self {
        Self { everything: true, ..Self::default() }
    }

    pub fn note(&mut self, memory: Memory, owner: Owner, writes: bool) {
        self.by_memory.entry(memory).or_default().insert((owner, writes));
    }

    fn add(&mut self, other: &Self) {
        for (memory, touches) in &other.by_memory {
            self.by_memory.entry(*memory).or_default().extend(touches.iter().cloned());
        }
        self.everything |= other.everything;
    }

    fn races_with(&self, later: &Self) -> bool {
        let race = |(a, a_writes): &(Owner, bool), (b, b_writes): &(Owner, bool)| {
            (*a_writes || *b_writes) && (a != b || *a == Owner::Anyone)
        };
        (later.everything && !self.by_memory.is_empty())
            || later.by_memory.iter().any(|(memory, later)| {
                self.by_memory.get(memory).into_iter().flatten().any(|a| later.iter().any(|b| race(a, b)))
            })
    }
}

/// Statements of a team, with the accesses that no barrier among them orders.
#[derive(Default)]
pub struct Section {
    pub code: Vec<Stmt>,
    /// Those that may come before the first barrier.
    head: Touches,
    /// Those that may come after the last.
    tail: Touches,
    /// Every way through it passes a barrier.
    is_sealed: bool,
}

impl Section {
    pub fn new(code: Vec<Stmt>, touches: Touches) -> Self {
        let tail = Touches { everything: false, ..touches.clone() };
        Self { code, head: touches, tail, is_sealed: false }
    }

    /// Code that is a barrier, or has one.
    pub fn barrier(code: Vec<Stmt>) -> Self {
        Self { code, is_sealed: true, ..Self::default() }
    }

    pub fn then(&mut self, next: Self, barrier: &Stmt) {
        if self.tail.races_with(&next.head) {
            self.seal(barrier);
        }
        if !self.is_sealed {
            self.head.add(&next.head);
        }
        if next.is_sealed {
            self.tail = Touches::default();
        }
        self.tail.add(&next.tail);
        self.is_sealed |= next.is_sealed;
        for stmt in next.code {
            match (self.code.last_mut(), stmt) {
                (Some(Stmt::If(before, joined, none)), Stmt::If(same, more, nor))
                    if *before == same && is_about_threads(before) && none.is_empty() && nor.is_empty() =>
                {
                    joined.extend(more);
                }
                (_, stmt) => self.code.push(stmt),
            }
        }
    }

    /// Makes it safe to run again and again, or not at all.
    pub fn repeated(mut self, barrier: &Stmt) -> Self {
        if self.tail.races_with(&self.head) {
            self.seal(barrier);
        }
        Self { is_sealed: false, ..self }
    }

    /// One of the two runs. The code is left to the caller.
    pub fn either(mut self, other: &Self) -> Self {
        self.head.add(&other.head);
        self.tail.add(&other.tail);
        Self { is_sealed: self.is_sealed && other.is_sealed, ..self }
    }

    pub fn leaves_pending(&self, test: impl Fn(Memory) -> bool) -> bool {
        self.tail.by_memory.keys().any(|memory| test(*memory))
    }

    fn seal(&mut self, barrier: &Stmt) {
        self.code.push(barrier.clone());
        self.tail = Touches::default();
        self.is_sealed = true;
    }
}

/// Whether the condition depends on nothing but which thread this is.
fn is_about_threads(condition: &Expr) -> bool {
    !condition.any(&|expr| matches!(expr, Expr::Var(_) | Expr::Load(_)))
}
