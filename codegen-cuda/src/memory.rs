//! Where a buffer that is declared inside a kernel lives.

use crate::builtins;
use crate::kernel::Builder;
use offlow_loops::Team;
use offlow_loops::analysis::{Effects, Memory, Scope, accesses, walk};
use offlow_loops::edit::nest_of_loops;
use offlow_loops::ir::{Axis, Buffer, BufferId, Element, Expr, Origin, Reduction, Side, Stmt, Type};
use std::collections::BTreeSet;

pub const SHARED_IN_MULTIPROCESSOR: u32 = 200 << 10;
/// What every GPU gives a block unasked.
pub const SHARED_IN_BLOCK: u32 = 48 << 10;
/// The start of shared memory is for reductions across a block: the widest number, for the result and 32 warps.
const REDUCTION_BYTES: u32 = 16 * 33;
const MOST_LOCAL_BYTES: i64 = 8 << 10;

#[derive(Clone, Debug)]
pub enum Home {
    /// At this byte of the block's shared memory.
    Shared(Expr),
    /// At this element of a buffer that the host reserves for all teams.
    Scratch(Element),
    /// Allocated by the thread: the last resort, for a size that depends on the data.
    Heap,
}

impl Builder<'_> {
    /// Finds a home for each buffer that the statements declare, one for each team.
    pub fn place_buffers(&mut self, team: Team, scope: &Scope, body: &[Stmt]) {
        for stmt in body {
            match stmt {
                Stmt::Declare(buffer) => self.place(team, scope, *buffer),
                _ => {
                    let scope = scope.about(stmt.axes());
                    stmt.bodies().into_iter().for_each(|inner| self.place_buffers(team, &scope, inner));
                }
            }
        }
    }

    /// The small buffers of a team that only the code between its maps writes, and that are not aliased. Each member
    /// can keep its own copy of these.
    pub fn replicated_buffers(&self, body: &[Stmt]) -> BTreeSet<Memory> {
        let mut replicated = BTreeSet::new();
        walk(body, &mut |stmt| match stmt {
            Stmt::Declare(buffer) if self.bytes(*buffer).is_some_and(|bytes| bytes <= 512) => {
                replicated.insert(Memory::Buffer(*buffer));
            }
            Stmt::Declare(_) | Stmt::For(_) | Stmt::While(..) | Stmt::If(..) => {}
            _ => {
                let is_divided = matches!(stmt, Stmt::Map(_) | Stmt::Scan(_) | Stmt::Raw(_));
                let is_atomic = matches!(stmt, Stmt::Update(update) if update.atomic);
                for access in accesses(self.program, std::slice::from_ref(stmt)) {
                    if access.writes() && (is_divided || is_atomic || access.element.is_none()) {
                        replicated.remove(&access.memory);
                    }
                }
            }
        });
        replicated
    }

    pub fn reduce_block(&mut self, reduction: Reduction, value: Expr) -> Expr {
        self.code.synchronises = true;
        self.code.shared_bytes = self.code.shared_bytes.max(REDUCTION_BYTES);
        builtins::reduce_block(self.threads(), reduction, value)
    }

    /// The first byte of that much shared memory, if the block's total stays within `limit`.
    pub fn take_shared(&mut self, bytes: i64, limit: u32) -> Option<i64> {
        let start = self.code.shared_bytes.max(REDUCTION_BYTES).next_multiple_of(16);
        self.code.shared_bytes = u32::try_from(bytes).ok()?.checked_add(start).filter(|end| *end <= limit)?;
        Some(start.into())
    }

    /// Device memory that the host reserves before the launch.
    pub fn scratch(&mut self, name: &str, ty: Type, len: Expr) -> BufferId {
        let buffer = self.program.add_buffer(ty, Buffer::temporary(name, vec![len], Side::Device));
        self.code.preparation.push(Stmt::Declare(buffer));
        buffer
    }

    fn bytes(&self, buffer: BufferId) -> Option<i64> {
        self.program[buffer].len.as_int()?.max(1).checked_mul(buffer.ty.scalar()?.bytes() as i64)
    }

    fn place(&mut self, team: Team, scope: &Scope, buffer: BufferId) {
        let len = self.program[buffer].len.as_int();
        if team == Team::Thread
            && len.is_some_and(|len| len.saturating_mul(buffer.ty.bytes() as i64) <= MOST_LOCAL_BYTES)
        {
            return;
        }
        let bytes = self.bytes(buffer).filter(|_| matches!(team, Team::Lanes(_) | Team::Block));
        let all_teams = bytes.map(|bytes| bytes.saturating_mul(self.teams_in_block(team)));
        let home = if let Some((bytes, start)) =
            bytes.zip(all_teams.and_then(|all| self.take_shared(all, SHARED_IN_BLOCK)))
        {
            Home::Shared((self.team_in_block(team) * bytes + start).simplified())
        } else if let Some(len) = self.greatest_len(scope, buffer) {
            self.has_few_blocks = true;
            let teams =
                if team == Team::Grid { 1.into() } else { Expr::from(self.block_count) * self.teams_in_block(team) };
            let name = format!("all_{}", self.program[buffer].name);
            let all = self.scratch(&name, buffer.ty, teams * len.clone());
            Home::Scratch(Element { buffer: all, indices: vec![(self.team_in_grid(team) * len).simplified()] })
        } else {
            Home::Heap
        };
        self.code.homes.insert(buffer, home);
    }

    /// The most elements that the buffer ever has, which the host finds by running the loops that its size depends on.
    fn greatest_len(&mut self, scope: &Scope, buffer: BufferId) -> Option<Expr> {
        let len = self.program[buffer].len.clone();
        let axes = sizing_axes(self.program, &self.effects, scope.axes().skip(self.host_depth).collect(), &len)?;
        if axes.is_empty() {
            return Some(len.at_least(1).simplified());
        }
        let most = self.index_var("most");
        let widen = vec![Stmt::set(most, len.at_least(most))];
        self.code.preparation.push(Stmt::set(most, 1));
        self.code.preparation.extend(nest_of_loops(axes, widen, &Origin::default()));
        Some(most.into())
    }
}

/// The axes of a kernel that a length depends on, outermost first, or `None` if the host cannot work it out from them.
pub fn sizing_axes(
    program: &offlow_loops::ir::Program,
    kernel: &Effects,
    axes: Vec<&Axis>,
    len: &Expr,
) -> Option<Vec<Axis>> {
    let mut needed = vec![len.clone()];
    let mut used: Vec<Axis> = vec![];
    for axis in axes.into_iter().rev() {
        if needed.iter().any(|expr| expr.uses(axis.var)) {
            needed.extend([axis.start.clone(), axis.end.clone()]);
            used.insert(0, axis.clone());
        }
    }
    let is_unknown = |expr: &Expr| match expr {
        Expr::Var(var) => kernel.writes.contains(&Memory::Var(*var)) && used.iter().all(|axis| axis.var != *var),
        Expr::Load(element) => program[element.buffer].side == Side::Device,
        _ => false,
    };
    (!needed.iter().any(|expr| expr.any(&is_unknown))).then_some(used)
}
