//! Which of the runtime's slots each buffer gets. Temporaries whose lives do not overlap share one.

use indexmap::IndexMap;
use offlow_loops::cpp::{Local, mentions};
use offlow_loops::ir::{BufferId, BufferKind, Expr, Parameter, Program, Side, Stmt, Target, Var};
use std::collections::{HashMap, HashSet};

/// Host arrays up to this many bytes stand on the stack, until they add up to the second figure.
const LARGEST_ON_STACK: i64 = 4 << 10;
const MOST_ON_STACK: i64 = 256 << 10;

/// A slot whose size is known as the program starts.
pub struct Pooled {
    /// The first buffer of the branch that it belongs to. A branch that is not taken reserves nothing.
    branch: Option<BufferId>,
    pub side: Side,
    pub zeroed: bool,
    pub members: Vec<BufferId>,
}

#[derive(Default)]
pub struct Slots {
    pool: Vec<Pooled>,
    pooled: HashSet<BufferId>,
    /// Those whose sizes are known only where they are declared.
    own: HashMap<BufferId, usize>,
}

pub enum Home {
    Pool,
    Slot(usize),
}

impl Slots {
    /// Plans the buffers that are declared outside every map.
    pub fn plan(program: &Program) -> Self {
        let mut survey = Survey::new(program);
        survey.list(&program.body);
        let mut lives: Vec<_> =
            survey.lives.iter().map(|(id, life)| (life.first.min(life.last), life.last, *id)).collect();
        lives.sort_unstable();
        let (mut slots, mut own, mut on_stack) = (Self::default(), vec![], 0);
        // For each slot of the pool: when it is free again, and the size of its largest member if that is a constant.
        let mut tenancies: Vec<(usize, Option<i64>)> = vec![];
        for (first, last, id) in lives {
            let buffer = &program[id];
            let bytes = buffer.len.as_int().map(|len| len.saturating_mul(id.ty.bytes() as i64));
            let is_kept = buffer.kind == BufferKind::Persistent;
            let branch = survey.lives[&id].branch.filter(|_| !is_kept);
            let is_small = bytes.is_some_and(|bytes| bytes <= LARGEST_ON_STACK && on_stack < MOST_ON_STACK);
            if buffer.side == Side::Host && !is_kept && (is_small || buffer.shape.is_empty()) {
                on_stack += bytes.unwrap_or(0);
            } else if !survey.is_known_at_start(&buffer.len) {
                own.push(id);
            } else {
                // The waste of sharing a slot, where the sizes allow it at all.
                let waste = |slot: usize| match (bytes, tenancies[slot].1) {
                    (Some(bytes), Some(held)) => Some((bytes > held, bytes.abs_diff(held))),
                    _ => slots.pool[slot]
                        .members
                        .iter()
                        .all(|other| program[*other].len == buffer.len)
                        .then_some((false, 0)),
                };
                let is_alike = |pooled: &Pooled| (pooled.side, pooled.branch) == (buffer.side, branch);
                let is_free = |&slot: &usize| !is_kept && tenancies[slot].0 < first && is_alike(&slots.pool[slot]);
                let best = (0..tenancies.len()).filter(is_free).filter_map(|slot| Some((waste(slot)?, slot))).min();
                let slot = best.map_or(tenancies.len(), |(_, slot)| slot);
                if best.is_none() {
                    slots.pool.push(Pooled { branch, side: buffer.side, zeroed: is_kept, members: vec![] });
                    tenancies.push((0, None));
                }
                tenancies[slot] = (if is_kept { usize::MAX } else { last }, bytes.max(tenancies[slot].1));
                slots.pool[slot].members.push(id);
                slots.pooled.insert(id);
            }
        }
        slots.own = own.into_iter().zip(slots.pool.len()..).collect();
        slots
    }

    /// The slots of a branch, or those of the whole program, with their numbers. Branches take turns at the same ones.
    pub fn pool(&self, branch: Option<BufferId>) -> impl Iterator<Item = (usize, &Pooled)> {
        let first = branch.map_or(0, |_| self.pool.iter().filter(|pooled| pooled.branch.is_none()).count());
        (first..).zip(self.pool.iter().filter(move |pooled| pooled.branch == branch))
    }

    pub fn home(&self, buffer: BufferId) -> Option<Home> {
        self.own.get(&buffer).map(|slot| Home::Slot(*slot)).or(self.pooled.contains(&buffer).then_some(Home::Pool))
    }

    /// A slot for a buffer that is declared inside a map that runs on one thread.
    pub fn add(&mut self, buffer: BufferId) -> usize {
        let next = self.pool.len() + self.own.len();
        *self.own.entry(buffer).or_insert(next)
    }
}

/// The numbers of the first and the last statement during which a buffer holds values.
struct Life {
    first: usize,
    last: usize,
    /// How many repeated stretches are around its declaration.
    depth: usize,
    branch: Option<BufferId>,
}

/// A loop, or a list of statements with labels.
struct Stretch {
    first: usize,
    /// The buffers from further out that it uses.
    used: HashSet<BufferId>,
}

struct Survey<'p> {
    program: &'p Program,
    lives: IndexMap<BufferId, Life>,
    stretches: Vec<Stretch>,
    count: usize,
    in_map: bool,
    in_branch: bool,
    /// Parameters that nothing changes.
    steady: HashSet<Var>,
}

impl<'p> Survey<'p> {
    fn new(program: &'p Program) -> Self {
        let value =
            |parameter: &Parameter| if let Parameter::Value { var, .. } = parameter { Some(*var) } else { None };
        let steady = program.parameters.iter().filter_map(value).collect();
        Self { program, lives: IndexMap::new(), stretches: vec![], count: 0, in_map: false, in_branch: false, steady }
    }

    fn is_known_at_start(&self, size: &Expr) -> bool {
        !size.any(&|part| matches!(part, Expr::Load(_)) || matches!(part, Expr::Var(var) if !self.steady.contains(var)))
    }

    fn list(&mut self, list: &[Stmt]) {
        if list.iter().any(|stmt| matches!(stmt, Stmt::Label(_))) {
            // A jump may lead back to a use without passing the declaration again.
            let (outer, known, first) = (self.stretches.len(), self.lives.len(), self.count);
            self.repeated(|this| list.iter().for_each(|stmt| this.statement(stmt)));
            for life in self.lives.values_mut().skip(known).filter(|life| life.depth == outer + 1) {
                (life.first, life.last) = (first, self.count);
            }
        } else {
            list.iter().for_each(|stmt| self.statement(stmt));
        }
    }

    fn branch(&mut self, list: &[Stmt]) {
        let is_outermost = !std::mem::replace(&mut self.in_branch, true);
        self.list(list);
        self.in_branch = !is_outermost;
        let first = list.iter().find_map(Stmt::declared);
        for id in list.iter().filter_map(Stmt::declared).filter(|_| is_outermost) {
            self.lives.entry(id).and_modify(|life| life.branch = first.filter(|_| life.depth == 0));
        }
    }

    fn repeated(&mut self, visit: impl FnOnce(&mut Self)) {
        self.stretches.push(Stretch { first: self.count, used: HashSet::new() });
        visit(self);
        let Some(Stretch { first, used }) = self.stretches.pop() else { return };
        for id in used {
            let life = &mut self.lives[&id];
            (life.first, life.last) = (life.first.min(first), self.count);
        }
    }

    fn statement(&mut self, stmt: &Stmt) {
        self.count += 1;
        let program = self.program;
        match stmt {
            Stmt::Declare(id) if !self.in_map => {
                self.lives.entry(*id).or_insert(Life {
                    first: usize::MAX,
                    last: 0,
                    depth: self.stretches.len(),
                    branch: None,
                });
            }
            _ => mentions(program, stmt, &mut |local| self.note(local)),
        }
        if let Stmt::Assign(Target::Var(var), _) = stmt {
            self.steady.remove(var);
        }
        match stmt {
            Stmt::If(_, then, otherwise) => [then, otherwise].into_iter().for_each(|list| self.branch(list)),
            _ if stmt.bodies().is_empty() => {}
            _ => {
                let outer = self.in_map;
                self.in_map |= matches!(stmt, Stmt::Map(_));
                self.repeated(|this| {
                    mentions(program, stmt, &mut |local| this.note(local));
                    stmt.bodies().into_iter().for_each(|body| this.list(body));
                });
                self.in_map = outer;
            }
        }
    }

    fn note(&mut self, local: Local) {
        let Local::Buffer(id) = local else { return };
        if let BufferKind::Alias(targets) = &self.program[id].kind {
            targets.iter().for_each(|target| self.note(Local::Buffer(*target)));
        } else if let Some(life) = self.lives.get_mut(&id) {
            (life.first, life.last) = (life.first.min(self.count), self.count);
            if let Some(outermost) = self.stretches.get_mut(life.depth) {
                outermost.used.insert(id);
            }
        }
    }
}
