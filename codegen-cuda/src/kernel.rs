//! Turns a map into the statements that each thread runs, and the shape of their launch.

use crate::builtins::{self, WARP};
use crate::memory::{Home, SHARED_IN_BLOCK};
use crate::{CudaOptions, plan};
use offlow_core::Scalar;
use offlow_loops::Team;
use offlow_loops::analysis::{Scope, has_map};
use offlow_loops::edit::{numbered, sequential};
use offlow_loops::ir::{Axis, Buffer, BufferId, BufferKind, Element, Expr, Map, Origin, Program, Side, Stmt, Var};
use std::collections::HashMap;

/// The most threads that a multiprocessor holds at once.
pub const RESIDENT_THREADS: u32 = 2048;

/// A kernel, ready to print.
pub struct KernelCode {
    pub origin: Origin,
    pub body: Vec<Stmt>,
    /// A condition on the host, without which this kernel would be wrong.
    pub requires: Expr,
    /// Host code that must run before the launch.
    pub preparation: Vec<Stmt>,
    pub blocks: Expr,
    /// Stands for `blocks` in the preparation.
    pub block_count: Var,
    /// The bytes of global memory that the preparation reserves for each block.
    pub scratch_in_block: Expr,
    pub block: [u32; 3],
    pub shared_bytes: u32,
    pub cooperative: bool,
    pub synchronises: bool,
    /// Of the buffers that the body declares, apart from plain local arrays.
    pub homes: HashMap<BufferId, Home>,
    /// The step of each loop that has one other than 1.
    pub steps: HashMap<Var, Expr>,
    pub notes: Vec<String>,
}

pub struct Builder<'a> {
    pub program: &'a mut Program,
    pub options: &'a CudaOptions,
    pub code: KernelCode,
    /// Each block has costs of its own, so there should be no more of them than can run at once.
    pub has_few_blocks: bool,
}

impl KernelCode {
    /// Only if it `may_guess` does the kernel require anything.
    pub fn of_map(program: &mut Program, options: &CudaOptions, scope: &Scope, map: Map, may_guess: bool) -> Self {
        let mut builder = Builder::new(program, options, &map.origin, [WARP, 1, 1]);
        let (mut map, team) = builder.planned(scope, map, true);
        builder.code.block = plan::block(builder.program, scope, &map, team, &options.strategy);
        if team == Team::Grid {
            let blocks = plan::resident_blocks(builder.program, scope, &map, builder.threads());
            builder.code.cooperative = true;
            builder.note("one kernel with barriers across the grid");
            let body = builder.team_code(Team::Grid, scope, sequential(map));
            builder.limit_local_arrays(&body);
            return builder.finish(body, blocks);
        }
        let bins = builder.gather_in_bins(scope, &mut map, team, may_guess);
        // Few blocks with that much shared memory fit on a multiprocessor, so they had better be large.
        if builder.code.shared_bytes > SHARED_IN_BLOCK / 2 && map.block_size.is_none() {
            builder.code.block[0] = options.strategy.threads.unwrap_or(512);
        }
        let map = builder.arranged(scope, map, team);
        let teams = numbered(&map.axes, &Expr::index(0)).0;
        let body = builder.over_grid(team, scope, map);
        let needed = teams.ceil_div(builder.teams_in_block(team));
        let blocks = needed.at_most(builder.most_blocks()).simplified();
        let body = builder.around_bins(bins, body);
        builder.finish(body, blocks)
    }
}

impl<'a> Builder<'a> {
    pub fn new(program: &'a mut Program, options: &'a CudaOptions, origin: &Origin, block: [u32; 3]) -> Self {
        let code = KernelCode {
            origin: origin.clone(),
            body: vec![],
            requires: Expr::bool(true),
            preparation: vec![],
            blocks: Expr::index(0),
            block_count: program.add_index("blocks"),
            scratch_in_block: Expr::index(0),
            block,
            shared_bytes: 0,
            cooperative: false,
            synchronises: false,
            homes: HashMap::new(),
            steps: HashMap::new(),
            notes: vec![],
        };
        Self { program, options, code, has_few_blocks: false }
    }

    pub fn finish(self, body: Vec<Stmt>, blocks: Expr) -> KernelCode {
        KernelCode { body, blocks, ..self.code }
    }

    /// What the members of a team wait for each other with. A kernel asks for the grid's only once.
    pub fn barrier(&mut self, team: Team) -> Option<Stmt> {
        Some(match team {
            Team::Thread => return None,
            Team::Lanes(lanes) => builtins::sync_lanes(lanes),
            Team::Block => builtins::sync_block(),
            Team::Grid => {
                let counter = Buffer::temporary("arrivals", vec![], Side::Device);
                let buffer = self.program.add_buffer(Scalar::U32, Buffer { kind: BufferKind::Persistent, ..counter });
                self.code.preparation.push(Stmt::Declare(buffer));
                builtins::sync_grid(Element { buffer, indices: vec![] })
            }
        })
    }

    pub fn note(&mut self, note: impl Into<String>) {
        let note = note.into();
        if !self.code.notes.contains(&note) {
            self.code.notes.push(note);
        }
    }

    pub fn index_var(&mut self, name: &str) -> Var {
        self.program.add_index(name)
    }

    pub fn threads(&self) -> u32 {
        self.code.block.iter().product()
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
        let thread = builtins::thread(self.code.block);
        match team {
            Team::Thread => Expr::index(0),
            Team::Lanes(lanes) => thread % i64::from(lanes),
            Team::Block => thread,
            Team::Grid => builtins::block() * i64::from(self.threads()) + thread,
        }
    }

    pub fn members(&self, team: Team) -> Expr {
        match team {
            Team::Thread => Expr::index(1),
            Team::Lanes(lanes) => Expr::index(lanes.into()),
            Team::Block => Expr::index(self.threads().into()),
            Team::Grid => builtins::blocks() * i64::from(self.threads()),
        }
    }

    /// This thread's team's position in its block.
    pub fn team_in_block(&self, team: Team) -> Expr {
        match team {
            Team::Thread | Team::Lanes(_) => (builtins::thread(self.code.block) / self.members(team)).simplified(),
            Team::Block | Team::Grid => Expr::index(0),
        }
    }

    pub fn team_in_grid(&self, team: Team) -> Expr {
        match team {
            Team::Grid => Expr::index(0),
            _ => (builtins::block() * self.teams_in_block(team) + self.team_in_block(team)).simplified(),
        }
    }

    /// The map with its reductions split, and the team that each of its iterations gets.
    pub fn planned(&mut self, scope: &Scope, map: Map, is_outermost: bool) -> (Map, Team) {
        let (map, team) = self.split_reductions(scope, map);
        let team = plan::team(self.program, scope, &map, team, &self.options.strategy, is_outermost);
        match team {
            _ if map.axes.is_empty() && !has_map(&map.body) => self.note("one thread"),
            Team::Thread => self.note("a thread for each iteration"),
            Team::Lanes(lanes) => self.note(format!("{lanes} lanes for each iteration")),
            Team::Block => self.note("a block for each iteration"),
            Team::Grid => {}
        }
        (map, team)
    }

    /// Gives the map's iterations to the teams of the grid.
    pub fn over_grid(&mut self, team: Team, scope: &Scope, map: Map) -> Vec<Stmt> {
        let inner = scope.about(&map.axes);
        let body = self.iteration(team, &inner, map.body);
        if !self.code.cooperative {
            self.limit_local_arrays(&body);
        }
        let number = self.index_var("iteration");
        let (count, coordinates) = numbered(&map.axes, &number.into());
        let first = self.team_in_grid(team);
        let is_one_round = !self.code.cooperative && !self.has_few_blocks;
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
                let teams = builtins::blocks() * self.teams_in_block(team);
                self.strided(&map.axes, first, teams.simplified(), body, 1.0)
            }
        }
    }

    /// A loop over every `step`th point of the axes, from point number `first`. It has about this many `rounds`.
    pub fn strided(&mut self, axes: &[Axis], first: Expr, step: Expr, body: Vec<Stmt>, rounds: f64) -> Vec<Stmt> {
        if let [axis] = axes {
            return self.in_flight(axis.clone(), first, step, body, rounds.ceil());
        }
        let number = self.index_var("iteration");
        let (count, coordinates) = numbered(axes, &number.into());
        self.in_flight(Axis::upto(number, count), first, step, [coordinates, body].concat(), rounds.ceil())
    }

    fn most_blocks(&self) -> Expr {
        if !self.has_few_blocks {
            return Expr::index(i32::MAX.into());
        }
        let by_memory = crate::memory::SHARED_IN_MULTIPROCESSOR / (self.code.shared_bytes + 1024);
        Expr::multiprocessors() * i64::from((RESIDENT_THREADS / self.threads()).min(by_memory).clamp(1, 16))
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
