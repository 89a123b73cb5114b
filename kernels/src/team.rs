//! One iteration of a map, as the members of its team run it.
//!
//! All members compute the same variables and take the same branches. The leader alone writes memory outside the
//! inner maps, whose iterations are shared out. Barriers go where [`hazards`](crate::hazards) finds them needed.

use crate::builder::{Builder, evaluate, evaluate_bounds};
use crate::choose;
use crate::hazards::{Owner, Section, Touches};
use crate::strategies::loads::LIGHT_SIZE;
use offlow_loops::Team;
use offlow_loops::analysis::{Effects, Memory, Scope, accesses, escapes, has_map, offset_from, size, walk};
use offlow_loops::edit::{nest_of_loops, on_one_thread, reduced_vars, walk_mut};
use offlow_loops::ir::{
    Axis, Builtin, Combine, Element, Exchange, Expr, Map, Origin, Reduction, Stmt, Target, UnaryOp, Var,
};
use offlow_loops::schedule::reorder;
use std::collections::{BTreeMap, BTreeSet};
use std::slice::from_ref;

impl Builder<'_> {
    pub fn iteration(&mut self, team: Team, scope: &Scope, body: Vec<Stmt>) -> Vec<Stmt> {
        if team == Team::Thread { self.alone(body) } else { self.team_code(team, scope, body) }
    }

    /// The statements for one thread, which runs maps as loops.
    pub fn alone(&mut self, body: Vec<Stmt>) -> Vec<Stmt> {
        let mut private = BTreeSet::new();
        walk(&body, &mut |stmt| {
            if let Stmt::Declare(buffer) = stmt {
                private.insert(Memory::Buffer(*buffer));
            }
        });
        self.place_own_buffers(&body);
        let mut body = on_one_thread(body);
        walk_mut(&mut body, &mut |stmt| {
            // An array stays in registers only if all its subscripts become constants.
            if let Stmt::For(repeated) = stmt
                && let Some(trips @ 1..=8) = repeated.axis.extent().as_int()
                && size(&repeated.body) <= LIGHT_SIZE
            {
                repeated.unroll = repeated.unroll.or(Some(trips as u32));
            }
            let is_private = || Effects::of_one(self.program, stmt).writes.is_subset(&private);
            if matches!(stmt, Stmt::Update(_))
                && is_private()
                && let Stmt::Update(update) = stmt
            {
                update.atomic = false;
            }
        });
        body
    }

    pub fn team_code(&mut self, team: Team, scope: &Scope, body: Vec<Stmt>) -> Vec<Stmt> {
        let Some(barrier) = self.barrier(team) else { return self.alone(body) };
        let replicated = self.replicated_buffers(&body);
        let mut uses = BTreeMap::new();
        accesses(self.program, &body).iter().for_each(|access| *uses.entry(access.memory).or_default() += 1);
        let mut sharing = Sharing {
            effects: Effects::of(self.program, &body),
            reduced: reduced_vars(&body).iter().map(|(var, _)| *var).collect(),
            builder: self,
            team,
            barrier,
            replicated,
            private: BTreeSet::new(),
            uses,
        };
        let mut section = sharing.list(scope, body);
        // The team's next iteration uses the same private memory.
        if team != Team::Grid && section.leaves_pending(|memory| sharing.private.contains(&memory)) {
            section.code.push(sharing.barrier);
        }
        section.code
    }
}

struct Sharing<'b, 'a> {
    builder: &'b mut Builder<'a>,
    team: Team,
    barrier: Stmt,
    /// Of the whole iteration.
    effects: Effects,
    /// Variables that a map further out reduces. Each member has a part of its own.
    reduced: BTreeSet<Var>,
    /// Buffers that each member has an equal copy of.
    replicated: BTreeSet<Memory>,
    /// Buffers that the team has one of.
    private: BTreeSet<Memory>,
    uses: BTreeMap<Memory, usize>,
}

impl Sharing<'_, '_> {
    fn list(&mut self, scope: &Scope, list: Vec<Stmt>) -> Section {
        let mut section = Section::default();
        let mut list = self.unwrapped(scope, list);
        if has_map(&list) && size(&list) <= 2 * LIGHT_SIZE {
            // What the code after a map reads of unchanging arrays can be on its way while the map runs.
            let is_unchanging = |element: &Element| !self.effects.writes.contains(&Memory::Buffer(element.buffer));
            let (first, rest) = self.builder.loads_first(list, &is_unchanging);
            list = [first, rest].concat();
        }
        for stmt in list {
            for part in self.with_plain_header(stmt) {
                let next = self.statement(scope, part);
                section.then(next, &self.barrier);
            }
        }
        section
    }

    /// Opens each map that has no axes and holds other maps, unless it is work for one block of a grid.
    fn unwrapped(&self, scope: &Scope, list: Vec<Stmt>) -> Vec<Stmt> {
        let open = |stmt| match stmt {
            Stmt::Map(map)
                if choose::is_wrapper(&map)
                    && !(self.team == Team::Grid && choose::suits_one_block(self.builder.program, scope, &map)) =>
            {
                self.unwrapped(scope, map.body)
            }
            _ => vec![stmt],
        };
        list.into_iter().flat_map(open).collect()
    }

    /// Moves loads out of a statement's bounds or condition, so that a barrier can follow them.
    fn with_plain_header(&mut self, mut stmt: Stmt) -> Vec<Stmt> {
        let is_divided =
            has_map(from_ref(&stmt)) || escapes(&stmt) || (self.needs_leader(&stmt) && !self.suits_leader(&stmt));
        let program = &mut *self.builder.program;
        let before = match &mut stmt {
            _ if !is_divided => vec![],
            Stmt::For(repeated) => evaluate_bounds(program, std::slice::from_mut(&mut repeated.axis)),
            Stmt::Map(map) => evaluate_bounds(program, &mut map.axes),
            Stmt::If(condition, ..) => evaluate(program, "taken", condition).into_iter().collect(),
            Stmt::While(condition, body) => {
                if let Some(test) = evaluate(program, "goes_on", condition) {
                    let ends = Expr::unary(UnaryOp::Not, std::mem::replace(condition, Expr::bool(true)));
                    body.splice(0..0, [test, Stmt::when(ends, vec![Stmt::Break])]);
                }
                vec![]
            }
            _ => vec![],
        };
        before.into_iter().chain([stmt]).collect()
    }

    fn statement(&mut self, scope: &Scope, mut stmt: Stmt) -> Section {
        match stmt {
            Stmt::Map(map) => return self.map(scope, map),
            Stmt::Declare(buffer) => {
                if !self.replicated.contains(&Memory::Buffer(buffer)) {
                    self.private.insert(Memory::Buffer(buffer));
                    self.builder.place_common_buffer(self.team, buffer);
                }
                return Section::new(vec![stmt], Touches::default());
            }
            _ => {}
        }
        let needs_leader = self.needs_leader(&stmt);
        let is_simple = stmt.bodies().is_empty();
        if is_simple || !has_map(from_ref(&stmt)) {
            if needs_leader && (is_simple || self.suits_leader(&stmt)) {
                let touches = self.touches(from_ref(&stmt), |_| Owner::Leader);
                let is_leader = self.builder.member(self.team).equals(0);
                return Section::new(vec![Stmt::when(is_leader, self.builder.alone(vec![stmt]))], touches);
            } else if !needs_leader && (is_simple || !escapes(&stmt)) {
                let touches = if escapes(&stmt) {
                    Touches::everything()
                } else {
                    self.touches(from_ref(&stmt), |_| Owner::Anyone)
                };
                return Section::new(on_one_thread(vec![stmt]), touches);
            }
        }
        let scope = scope.about(stmt.axes());
        let is_branch = matches!(stmt, Stmt::If(..));
        let mut whole: Option<Section> = None;
        for body in stmt.bodies_mut() {
            let part = self.list(&scope, std::mem::take(body));
            let mut part = if is_branch { part } else { part.repeated(&self.barrier) };
            *body = std::mem::take(&mut part.code);
            whole = Some(whole.map(|first| first.either(&part)).unwrap_or(part));
        }
        let mut whole = whole.unwrap_or_default();
        whole.code = vec![stmt];
        whole
    }

    fn is_common(&self, memory: Memory) -> bool {
        match memory {
            Memory::Var(var) => self.reduced.contains(&var),
            Memory::Aim(_) => false,
            _ => !self.replicated.contains(&memory),
        }
    }

    fn needs_leader(&self, stmt: &Stmt) -> bool {
        Effects::of_one(self.builder.program, stmt).writes.into_iter().any(|memory| self.is_common(memory))
    }

    /// Whether the other members need nothing that the statement computes.
    fn suits_leader(&self, stmt: &Stmt) -> bool {
        let own = accesses(self.builder.program, from_ref(stmt));
        let is_confined =
            |memory| Some(&own.iter().filter(|access| access.memory == memory).count()) == self.uses.get(&memory);
        !escapes(stmt)
            && own
                .iter()
                .filter(|access| access.writes())
                .all(|access| self.is_common(access.memory) || is_confined(access.memory))
    }

    fn touches(&self, body: &[Stmt], owner: impl Fn(Option<&Element>) -> Owner) -> Touches {
        let mut touches = Touches::default();
        let mut declared = BTreeSet::new();
        walk(body, &mut |stmt| {
            if let Stmt::Declare(buffer) = stmt {
                declared.insert(Memory::Buffer(*buffer));
            }
        });
        for access in accesses(self.builder.program, body) {
            let memory = access.memory;
            let matters = self.effects.writes.contains(&memory) && !declared.contains(&memory);
            if matters && access.is_addressed() && self.is_common(memory) {
                touches.note(memory, owner(access.element), access.writes());
            }
        }
        touches
    }

    fn map(&mut self, scope: &Scope, mut map: Map) -> Section {
        let (mut before, mut parts) = (vec![], vec![]);
        let reduced: BTreeMap<_, _> =
            reduced_vars(&map.body).into_iter().map(|(var, update)| (var, update.combine.clone())).collect();
        for (var, combine) in reduced {
            let (Combine::Known(reduction), Some(ty)) = (combine, var.ty.scalar()) else { continue };
            let part = self.builder.program.add_var_like(var);
            walk_mut(&mut map.body, &mut |stmt| match stmt {
                Stmt::Update(update) if update.to == Target::Var(var) => update.to = Target::Var(part),
                _ => {}
            });
            before.push(Stmt::set(part, Expr::identity(reduction, ty)));
            parts.push((var, part, reduction));
        }
        let mut section = Section::new(before, Touches::default());
        section.then(self.shared_out(scope, map), &self.barrier);
        for (var, part, reduction) in parts {
            section.then(self.combined(part, reduction), &self.barrier);
            let update = self.statement(scope, Stmt::update(Target::Var(var), reduction, part, false));
            section.then(update, &self.barrier);
        }
        section
    }

    fn shared_out(&mut self, scope: &Scope, map: Map) -> Section {
        let builder = &mut *self.builder;
        let (mut map, inner_team) = match self.team {
            Team::Grid => builder.planned(scope, map, false),
            _ => (map, Team::Thread),
        };
        if inner_team != Team::Thread {
            let touches = self.touches(&map.body, |_| Owner::Anyone);
            return Section::new(self.builder.over_grid(inner_team, scope, map), touches);
        }
        reorder(builder.program, scope, &mut map);
        // When the fastest axis can occupy the team alone, each member keeps to its own columns from map to map.
        let members =
            scope.typical(&builder.members(self.team)).unwrap_or(builder.program.machine.times(builder.threads()));
        let enough = (0.75 * members).min(32768.0);
        let is_wide = map.axes.last().is_some_and(|axis| scope.trips(axis) >= enough);
        let shared = map.axes.split_off(if is_wide { map.axes.len() - 1 } else { 0 });
        let touches = self.touches(&map.body, |element| match (shared.as_slice(), element) {
            ([axis], Some(element)) => self.owner(axis, element),
            ([], _) => Owner::Leader,
            _ => Owner::Anyone,
        });
        let builder = &mut *self.builder;
        let body = builder.alone(map.body);
        // An extent that varies is often well above its typical value.
        let is_fixed = shared.iter().all(|axis| axis.extent().as_int().is_some());
        let rounds = scope.count(&shared) * if is_fixed { 1.0 } else { 1.5 } / members;
        let code = match shared.as_slice() {
            [] => vec![Stmt::when(builder.member(self.team).equals(0), body)],
            _ => builder.strided(&shared, builder.member(self.team), builder.members(self.team), body, rounds),
        };
        Section::new(nest_of_loops(map.axes, code, &Origin::default()), touches)
    }

    fn owner(&self, axis: &Axis, element: &Element) -> Owner {
        let by_index = |(dimension, index)| {
            let (_, rest) = offset_from(index, axis.var).filter(|(scale, _)| *scale == 1)?;
            let offset = (rest + axis.start.clone()).simplified();
            self.effects.keeps(self.builder.program, &offset).then_some(Owner::ByIndex(dimension, offset))
        };
        element.indices.iter().enumerate().find_map(by_index).unwrap_or(Owner::Anyone)
    }

    /// Leaves every member with the combination of all their parts.
    fn combined(&mut self, part: Var, reduction: Reduction) -> Section {
        if let Team::Lanes(lanes) = self.team {
            let total = Stmt::collective(part, Exchange::ReduceLanes(lanes, reduction), part);
            return Section::new(vec![total], Touches::default());
        }
        let across_block = self.builder.reduce_block(reduction, part);
        if self.team == Team::Block {
            return Section::barrier(vec![across_block]);
        }
        let builder = &mut *self.builder;
        let parts = builder.scratch("parts", part.ty, builder.draft.block_count.into());
        let at = |index| Element { buffer: parts, indices: vec![index] };
        let touch = |writes| {
            let mut touches = Touches::default();
            touches.note(Memory::Buffer(parts), Owner::Anyone, writes);
            touches
        };
        let publish =
            Stmt::when(builder.member(Team::Block).equals(0), vec![Stmt::store(at(Expr::from(Builtin::Block)), part)]);
        let mut section = Section::new(vec![across_block.clone(), publish], touch(true));
        let other = builder.program.add_index("other");
        let add = Stmt::update(Target::Var(part), reduction, Expr::Load(at(other.into())), false);
        let (member, members) = (builder.member(Team::Block), builder.members(Team::Block));
        let mut gather: Vec<_> =
            part.ty.scalar().map(|ty| Stmt::set(part, Expr::identity(reduction, ty))).into_iter().collect();
        gather.extend(builder.strided(
            &[Axis::upto(other, Expr::from(Builtin::Blocks))],
            member,
            members,
            vec![add],
            1.0,
        ));
        gather.push(across_block);
        section.then(Section::new(gather, touch(false)), &self.barrier);
        section
    }
}
