//! Turns a map into the statements that each thread runs, and the shape of their launch.

use crate::choose;
use crate::hoist::hoist_from_sweeps;
use crate::memory::SHARED_UNASKED;
use crate::plan::{Choice, KernelPlan};
use offlow_core::Scalar;
use offlow_loops::analysis::{Scope, has_map, size};
use offlow_loops::edit::{numbered, sequential};
use offlow_loops::ir::{
    Axis, Barrier, Buffer, BufferId, BufferKind, Builtin, Element, Expr, Map, Origin, Program, Side, Stmt, Var,
};
use offlow_loops::{Strategy, Team};
use std::collections::BTreeSet;

/// For blocks that take so much shared memory that few of them fit on a multiprocessor.
const LARGE_BLOCK: u32 = 512;
/// A body above this size takes all the registers that a thread can have, and capping them costs more in spills than
/// it gains in threads. Small blocks then leave less of the card idle in the last wave.
const PHYSICS_SIZE: usize = 1500;
const PHYSICS_BLOCK: u32 = 128;
/// What every card holds of blocks, however small they are.
const MOST_RESIDENT_BLOCKS: u32 = 16;

pub struct Settings {
    pub strategy: Strategy,
    pub strict_fp: bool,
    /// The temporaries that the host declares for this work alone.
    pub confined: BTreeSet<BufferId>,
}

/// A kernel, with what the host must do for it.
pub struct Draft {
    pub plan: KernelPlan,
    /// A condition on the host, without which this kernel would be wrong.
    pub requires: Expr,
    /// Host code that must run before the launch.
    pub preparation: Vec<Stmt>,
    pub blocks: Expr,
    /// Stands for `blocks` in the preparation.
    pub block_count: Var,
    /// The bytes of global memory that the preparation reserves for each block.
    pub scratch_in_block: Expr,
    /// The bytes of shared memory that follow the plan's, and that only the host can work out.
    pub more_shared_bytes: Expr,
    /// It works on tiles, and so spends much of its time on subscripts.
    pub is_bound_by_indices: bool,
}

pub struct Builder<'a> {
    pub program: &'a mut Program,
    pub settings: Settings,
    pub draft: Draft,
    /// Only then may the kernel require anything.
    pub may_guess: bool,
    /// Each block has costs of its own, so there should be no more of them than can run at once.
    pub has_few_blocks: bool,
    /// The shared memory that the buffers of its teams may take in a block.
    pub shared_limit: u32,
}

impl<'a> Builder<'a> {
    pub fn new(program: &'a mut Program, settings: Settings, origin: &Origin, may_guess: bool) -> Self {
        let draft = Draft {
            plan: KernelPlan { origin: origin.clone(), block: [program.machine.warp, 1, 1], ..KernelPlan::default() },
            requires: Expr::bool(true),
            preparation: vec![],
            blocks: Expr::index(0),
            block_count: program.add_index("blocks"),
            scratch_in_block: Expr::index(0),
            more_shared_bytes: Expr::index(0),
            is_bound_by_indices: false,
        };
        Self { program, settings, draft, may_guess, has_few_blocks: false, shared_limit: SHARED_UNASKED }
    }

    pub fn map(mut self, scope: &Scope, map: Map) -> Draft {
        if let Some(product) = self.as_product(scope, &map) {
            return self.in_patches(scope, product);
        }
        let is_on_blocks = map.is_on_blocks;
        if is_on_blocks {
            self.shared_limit = self.program.machine.shared_in_block;
            // Otherwise the compiler spares registers for other blocks, and has few loads in flight.
            self.draft.plan.resident_blocks = Some(1);
            self.draft.is_bound_by_indices = true;
        }
        let (mut map, team) = self.planned(scope, map, true);
        self.draft.plan.block = choose::block(self.program, scope, &map, team, &self.settings.strategy);
        if team == Team::Grid {
            return self.on_whole_grid(scope, map);
        }
        if team == Team::Block
            && let Some(owned) = self.owned_columns(scope, &map)
        {
            return self.with_columns_in_registers(scope, map, owned);
        }
        if team == Team::Thread && map.block_size.is_none() && size(&map.body) > PHYSICS_SIZE {
            self.draft.plan.block[0] = self.settings.strategy.threads.unwrap_or(self.threads().min(PHYSICS_BLOCK));
        }
        let bins = self.gather_in_bins(scope, &mut map, team);
        if self.draft.plan.shared_bytes > SHARED_UNASKED / 2 && map.block_size.is_none() {
            self.draft.plan.block[0] = self.settings.strategy.threads.unwrap_or(LARGE_BLOCK);
        }
        let map = self.arranged(scope, map, team);
        let teams = numbered(&map.axes, &Expr::index(0)).0;
        let body = self.over_grid(team, scope, map);
        let blocks = teams.ceil_div(self.teams_in_block(team)).at_most(self.most_blocks()).simplified();
        let mut body = self.around_bins(bins, body);
        if team == Team::Thread {
            self.straighten_divisions(&mut body);
        }
        if is_on_blocks {
            hoist_from_sweeps(self.program, &mut body);
        }
        self.finish(body, blocks)
    }

    fn on_whole_grid(mut self, scope: &Scope, map: Map) -> Draft {
        let blocks = choose::resident_blocks(self.program, scope, &map, self.threads());
        self.draft.plan.cooperative = true;
        self.note(Choice::Team(Team::Grid));
        let body = self.team_code(Team::Grid, scope, sequential(map));
        self.limit_local_arrays(&body);
        self.finish(body, blocks)
    }

    pub fn finish(mut self, body: Vec<Stmt>, blocks: Expr) -> Draft {
        self.draft.plan.body = body;
        Draft { blocks, ..self.draft }
    }

    pub fn require(&mut self, condition: Expr) {
        if !self.draft.requires.any(&|part| *part == condition) {
            self.draft.requires = self.draft.requires.clone().and(condition).simplified();
        }
    }

    /// What the members of a team wait for each other with. A kernel asks for the grid's only once.
    pub fn barrier(&mut self, team: Team) -> Option<Stmt> {
        Some(Stmt::Barrier(match team {
            Team::Thread => return None,
            Team::Lanes(lanes) => Barrier::Lanes(lanes),
            Team::Block => Barrier::Block,
            Team::Grid => {
                let counter = Buffer::temporary("arrivals", vec![], Side::Device);
                let buffer = self.program.add_buffer(Scalar::U32, Buffer { kind: BufferKind::Persistent, ..counter });
                self.draft.preparation.push(Stmt::Declare(buffer));
                Barrier::Grid(Element { buffer, indices: vec![] })
            }
        }))
    }

    pub fn note(&mut self, choice: Choice) {
        if !self.draft.plan.choices.contains(&choice) {
            self.draft.plan.choices.push(choice);
        }
    }

    pub fn threads(&self) -> u32 {
        self.draft.plan.threads()
    }

    pub fn teams_in_block(&self, team: Team) -> i64 {
        match team {
            Team::Thread => self.threads().into(),
            Team::Lanes(lanes) => (self.threads() / lanes).into(),
            Team::Block | Team::Grid => 1,
        }
    }

    /// This thread's position in its team.
    pub fn member(&self, team: Team) -> Expr {
        let thread = Expr::from(Builtin::Thread);
        match team {
            Team::Thread => Expr::index(0),
            Team::Lanes(lanes) => thread % i64::from(lanes),
            Team::Block => thread,
            Team::Grid => Expr::from(Builtin::Block) * i64::from(self.threads()) + thread,
        }
    }

    pub fn members(&self, team: Team) -> Expr {
        match team {
            Team::Thread => Expr::index(1),
            Team::Lanes(lanes) => Expr::index(lanes.into()),
            Team::Block => Expr::index(self.threads().into()),
            Team::Grid => Expr::from(Builtin::Blocks) * i64::from(self.threads()),
        }
    }

    /// This thread's team's position in its block.
    pub fn team_in_block(&self, team: Team) -> Expr {
        match team {
            Team::Thread | Team::Lanes(_) => (Expr::from(Builtin::Thread) / self.members(team)).simplified(),
            Team::Block | Team::Grid => Expr::index(0),
        }
    }

    pub fn team_in_grid(&self, team: Team) -> Expr {
        match team {
            Team::Grid => Expr::index(0),
            _ => (Expr::from(Builtin::Block) * self.teams_in_block(team) + self.team_in_block(team)).simplified(),
        }
    }

    /// The map with its reductions split, and the team that each of its iterations gets.
    pub fn planned(&mut self, scope: &Scope, map: Map, is_outermost: bool) -> (Map, Team) {
        let (map, team) = self.split_reductions(scope, map);
        let team = choose::team(self.program, scope, &map, team, &self.settings.strategy, is_outermost);
        match team {
            _ if map.axes.is_empty() && !has_map(&map.body) => self.note(Choice::OneThread),
            Team::Thread | Team::Lanes(_) | Team::Block => self.note(Choice::Team(team)),
            Team::Grid => {}
        }
        (map, team)
    }

    /// Gives the map's iterations to the teams of the grid.
    pub fn over_grid(&mut self, team: Team, scope: &Scope, map: Map) -> Vec<Stmt> {
        let inner = scope.about(&map.axes);
        let body = self.iteration(team, &inner, map.body);
        if !self.draft.plan.cooperative {
            self.limit_local_arrays(&body);
        }
        let number = self.program.add_index("iteration");
        let (count, coordinates) = numbered(&map.axes, &number.into());
        let first = self.team_in_grid(team);
        let is_one_round = !self.draft.plan.cooperative && !self.has_few_blocks;
        match count.as_int().filter(|count| is_one_round && *count < i64::from(i32::MAX)) {
            Some(count) => {
                let mut body = [coordinates, body].concat();
                // With no next iteration, nothing waits for the last barrier.
                body.pop_if(|last| map.block_size.is_some() && self.barrier(team).as_ref() == Some(last));
                let is_exact = count % self.teams_in_block(team) == 0;
                let guarded = if is_exact { body } else { vec![Stmt::when(Expr::from(number).less(count), body)] };
                [vec![Stmt::set(number, first)], guarded].concat()
            }
            None => {
                let teams = Expr::from(Builtin::Blocks) * self.teams_in_block(team);
                self.strided(&map.axes, first, teams.simplified(), body, 1.0)
            }
        }
    }

    /// A loop over every `step`th point of the axes, from point number `first`. It has about this many `rounds`.
    pub fn strided(&mut self, axes: &[Axis], first: Expr, step: Expr, body: Vec<Stmt>, rounds: f64) -> Vec<Stmt> {
        if let [axis] = axes {
            return self.in_flight(axis.clone(), first, step, body, rounds.ceil());
        }
        let number = self.program.add_index("iteration");
        let (count, coordinates) = numbered(axes, &number.into());
        self.in_flight(Axis::upto(number, count), first, step, [coordinates, body].concat(), rounds.ceil())
    }

    fn most_blocks(&self) -> Expr {
        if !self.has_few_blocks {
            return Expr::index(i32::MAX.into());
        }
        let machine = &self.program.machine;
        let by_memory = machine.blocks_with(self.draft.plan.shared_bytes);
        let resident = (machine.resident_threads / self.threads()).min(by_memory).clamp(1, MOST_RESIDENT_BLOCKS);
        Expr::from(Builtin::Multiprocessors) * i64::from(resident)
    }
}

/// Moves bounds that read memory into variables, so that they are read once, and here.
pub fn evaluate_bounds(program: &mut Program, axes: &mut [Axis]) -> Vec<Stmt> {
    let bounds = axes.iter_mut().flat_map(|axis| [("first", &mut axis.start), ("last", &mut axis.end)]);
    bounds.filter_map(|(name, bound)| evaluate(program, name, bound)).collect()
}

/// Moves the expression into a variable, if it reads memory.
pub fn evaluate(program: &mut Program, name: &str, expr: &mut Expr) -> Option<Stmt> {
    expr.any(&|expr| matches!(expr, Expr::Load(_))).then(|| {
        let var = program.add_var(name, expr.ty());
        Stmt::set(var, std::mem::replace(expr, var.into()))
    })
}
