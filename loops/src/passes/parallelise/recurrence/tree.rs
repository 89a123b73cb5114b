//! Writes a scan as maps, so that every team and both processors can run it.
//!
//! A *block* scans a row of items, which are trips or the summaries of tiles. Each of its lanes composes a run of them,
//! and each group composes some lanes. The states then pass down again: from group to group, from lane to lane, and
//! from item to item. A long loop is cut into tiles, which are blocks of trips, and one more block scans their summaries.

use super::monoid::{Monoid, as_assignments};
use crate::analysis::Cost;
use crate::edit::{instance, numbered};
use crate::ir::{Axis, Buffer, BufferId, Element, Expr, For, Map, Program, Side, Stmt, Var};
use crate::passes::parallelise::Place;
use crate::passes::parallelise::nest::Nest;
use crate::schedule::guarded;
use std::collections::BTreeSet;

/// Lanes in a group, and groups in a block.
const FAN: i64 = 16;
/// Trips in a lane of a tile. Four doubles are one sector of memory.
const RUN: i64 = 4;
/// A dearer step gets a lane to itself.
const LIGHT_STEP: f64 = 200.0;
/// One block takes up to this many trips in the time of the two launches that tiles would add.
const MOST_FOR_ONE_BLOCK: f64 = 8192.0;

pub struct Scan<'a> {
    pub nest: &'a Nest,
    pub side: Side,
    pub monoid: Monoid,
    /// Advances the states by one trip, and does nothing else.
    pub step: Vec<Stmt>,
    /// The whole of a trip, unless that is all it does.
    pub body: Option<Vec<Stmt>>,
}

impl Scan<'_> {
    pub fn code(self, program: &mut Program, at: &Place, is_tiny: bool) -> Vec<Stmt> {
        let scope = &at.scope;
        let trips = numbered(&self.nest.axes, &Expr::index(0)).0;
        let is_light = Cost::of(program, &scope.about(&self.nest.axes), &self.nest.body).total() <= LIGHT_STEP;
        let is_short = match scope.typical(&trips) {
            _ if is_tiny => false,
            Some(trips) => trips <= MOST_FOR_ONE_BLOCK && is_light,
            // Several scans at once have a block each, which is never far from the best.
            None => !at.is_alone(),
        };
        let (fan, run) = if is_tiny { (2, 2) } else { (FAN, if is_light { RUN } else { 1 }) };
        let shared = [&self.monoid.running[..], &self.monoid.states, &self.monoid.given, &self.monoid.results].concat();
        let mut writer = Writer { program, scan: &self, trips, fan, shared: shared.into_iter().collect() };
        if self.side == Side::Host || is_short { writer.in_one_block() } else { writer.in_tiles(run) }
    }
}

/// An array for each of some variables.
struct Table {
    vars: Vec<Var>,
    buffers: Vec<BufferId>,
}

impl Table {
    fn declare(&self) -> Vec<Stmt> {
        self.buffers.iter().copied().map(Stmt::Declare).collect()
    }

    fn store(&self, row: impl Into<Expr>) -> Vec<Stmt> {
        let indices = vec![row.into().simplified()];
        self.buffers
            .iter()
            .zip(&self.vars)
            .map(|(buffer, var)| Stmt::store(Element { buffer: *buffer, indices: indices.clone() }, *var))
            .collect()
    }

    fn load(&self, into: &[Var], row: impl Into<Expr>) -> Vec<Stmt> {
        let indices = vec![row.into().simplified()];
        self.buffers
            .iter()
            .zip(into)
            .map(|(buffer, var)| Stmt::set(*var, Expr::load(*buffer, indices.clone())))
            .collect()
    }
}

/// What a block scans.
#[derive(Clone, Copy)]
enum Items<'a> {
    Trips,
    /// The summaries of tiles of this many trips, and where the state at the start of each goes.
    Tiles {
        summaries: &'a Table,
        starts: Option<&'a Table>,
        trips: i64,
    },
}

struct Block<'a> {
    items: Items<'a>,
    /// The number of its first item, and of the items in a lane.
    first: Expr,
    run: Expr,
    lanes: Table,
    groups: Table,
}

struct Writer<'a> {
    program: &'a mut Program,
    scan: &'a Scan<'a>,
    trips: Expr,
    fan: i64,
    /// The variables through which the pieces of code talk to each other.
    shared: BTreeSet<Var>,
}

impl Writer<'_> {
    fn in_one_block(&mut self) -> Vec<Stmt> {
        let run = self.trips.clone().ceil_div(self.fan * self.fan);
        let block = self.block(Items::Trips, 0.into(), run);
        self.whole_row(&block)
    }

    fn in_tiles(&mut self, run: i64) -> Vec<Stmt> {
        let (monoid, trips) = (&self.scan.monoid, self.fan * self.fan * run);
        let count = self.trips.clone().ceil_div(trips);
        let summaries = self.table(&monoid.running, count.clone());
        let starts = self.scan.body.as_ref().map(|_| self.table(&monoid.states, count.clone()));

        let mut code = summaries.declare();
        let tile = self.program.add_index("tile");
        let block = self.block(Items::Trips, Expr::from(tile) * trips, run.into());
        let total = self.composed(self.fan, |this, group| this.add_row(&block.groups, group.into()));
        let summarise = [self.upwards(&block), total, summaries.store(tile)].concat();
        code.push(self.over_tiles(Axis::upto(tile, count.clone()), &summarise));

        code.extend(starts.iter().flat_map(Table::declare));
        let items = Items::Tiles { summaries: &summaries, starts: starts.as_ref(), trips };
        let block = self.block(items, 0.into(), count.clone().ceil_div(self.fan * self.fan));
        code.extend(self.whole_row(&block));

        if let Some(starts) = &starts {
            let block = self.block(Items::Trips, Expr::from(tile) * trips, run.into());
            let finish = [self.upwards(&block), starts.load(&monoid.states, tile), self.downwards(&block)].concat();
            code.push(self.over_tiles(Axis::upto(tile, count), &finish));
        }
        code
    }

    /// A block that takes the states from before the loop to after it.
    fn whole_row(&mut self, block: &Block<'_>) -> Vec<Stmt> {
        let states = &self.scan.monoid.states;
        let (firsts, lasts) = (
            states.iter().map(|state| self.program.add_var_like(*state)).collect::<Vec<_>>(),
            self.table(states, 1.into()),
        );
        let copy =
            |to: &[Var], from: &[Var]| to.iter().zip(from).map(|(to, from)| Stmt::set(*to, *from)).collect::<Vec<_>>();
        let body = [self.upwards(block), copy(states, &firsts), self.downwards(block), lasts.store(0)].concat();
        [copy(&firsts, states), lasts.declare(), vec![self.map(vec![], &body)], lasts.load(states, 0)].concat()
    }

    fn block<'a>(&mut self, items: Items<'a>, first: Expr, run: Expr) -> Block<'a> {
        let [lanes, groups] =
            [self.fan * self.fan, self.fan].map(|rows| self.table(&self.scan.monoid.running, rows.into()));
        Block { items, first, run, lanes, groups }
    }

    /// Fills the block's tables of summaries.
    fn upwards(&mut self, block: &Block<'_>) -> Vec<Stmt> {
        let (monoid, fan) = (&self.scan.monoid, self.fan);
        let [lane, group] = ["lane", "group"].map(|name| self.program.add_index(name));
        let items = self.along_lane(block, lane, |this, item| match block.items {
            Items::Trips => this.trip(&monoid.add_step, item),
            Items::Tiles { summaries, .. } => this.add_row(summaries, item),
        });
        let of_lane = [self.start(), items, block.lanes.store(lane)].concat();
        let lanes = self.composed(fan, |this, member| this.add_row(&block.lanes, Expr::from(group) * fan + member));
        let of_group = [lanes, block.groups.store(group)].concat();
        let maps = vec![
            self.map(vec![Axis::upto(lane, fan * fan)], &of_lane),
            self.map(vec![Axis::upto(group, fan)], &of_group),
        ];
        [block.lanes.declare(), block.groups.declare(), maps].concat()
    }

    /// Takes the states across the block, and gives each item the states before it, if it needs them.
    fn downwards(&mut self, block: &Block<'_>) -> Vec<Stmt> {
        let (states, fan) = (&self.scan.monoid.states, self.fan);
        let [group_starts, lane_starts] = [fan, fan * fan].map(|rows| self.table(states, rows.into()));
        let is_needed = self.scan.body.is_some();
        let across_groups = self.looped(0.into(), fan.into(), |this, group| {
            let note = if is_needed { group_starts.store(group) } else { vec![] };
            [note, this.advance(block, &block.groups, group.into(), fan)].concat()
        });
        let Some(body) = &self.scan.body else { return across_groups };
        let [group, lane] = ["group", "lane"].map(|name| self.program.add_index(name));
        let across_lanes = self.looped(0.into(), fan.into(), |this, member| {
            let lane = Expr::from(group) * fan + member;
            [lane_starts.store(lane.clone()), this.advance(block, &block.lanes, lane, 1)].concat()
        });
        let of_groups =
            self.map(vec![Axis::upto(group, fan)], &[group_starts.load(states, group), across_lanes].concat());
        let of_lanes = self.across_items(block, lane, lane_starts.load(states, lane), body);
        [group_starts.declare(), lane_starts.declare(), across_groups, vec![of_groups], of_lanes].concat()
    }

    /// Takes the states along each lane, from its `start`.
    fn across_items(&mut self, block: &Block<'_>, lane: Var, start: Vec<Stmt>, body: &[Stmt]) -> Vec<Stmt> {
        let (scan, lanes) = (self.scan, self.fan * self.fan);
        let in_lanes = |this: &mut Self, visit: &dyn Fn(&mut Self, Expr) -> Vec<Stmt>| {
            let along = this.along_lane(block, lane, visit);
            this.map(vec![Axis::upto(lane, lanes)], &[start.clone(), along].concat())
        };
        match (block.items, block.run.as_int().filter(|run| (2..=RUN).contains(run))) {
            (Items::Tiles { summaries, starts: Some(starts), trips }, _) => vec![in_lanes(self, &|this, item| {
                [starts.store(item.clone()), this.apply_row(summaries, item.clone(), item * trips, trips.into())]
                    .concat()
            })],
            // Neighbouring lanes would each store to a part of another sector, which takes several times as long. So
            // they only note the states, and neighbouring trips then go to neighbouring threads.
            (_, Some(run)) if scan.side == Side::Device => {
                let (befores, step) =
                    (self.table(&scan.monoid.states, (lanes * run).into()), as_assignments(scan.step.clone()));
                let note = in_lanes(self, &|this, trip| {
                    [befores.store(trip.clone() - block.first.clone()), this.trip(&step, trip)].concat()
                });
                let offset = self.program.add_index("offset");
                let trip = (block.first.clone() + offset).simplified();
                let whole = [befores.load(&scan.monoid.states, offset), self.trip(body, trip.clone())].concat();
                let each =
                    self.map(vec![Axis::upto(offset, lanes * run)], &guarded(trip.less(self.trips.clone()), whole));
                [befores.declare(), vec![note, each]].concat()
            }
            _ => vec![in_lanes(self, &|this, trip| this.trip(body, trip))],
        }
    }

    /// Applies a summary of the block's, which stands for so many lanes.
    fn advance(&mut self, block: &Block<'_>, table: &Table, row: Expr, lanes: i64) -> Vec<Stmt> {
        let trips_in_item = if let Items::Tiles { trips, .. } = block.items { trips } else { 1 };
        let first = (block.first.clone() + row.clone() * block.run.clone() * lanes) * trips_in_item;
        self.apply_row(table, row, first, block.run.clone() * (lanes * trips_in_item))
    }

    /// Applies the summary of `count` trips, or takes those one by one where that would be wrong.
    fn apply_row(&mut self, table: &Table, row: Expr, first: Expr, count: Expr) -> Vec<Stmt> {
        let Monoid { given, apply_given, states, results, is_tame, .. } = &self.scan.monoid;
        let take = states.iter().zip(results).map(|(state, result)| Stmt::set(*state, *result)).collect();
        let is_tame = is_tame.iter().cloned().fold(Expr::bool(true), Expr::and).simplified();
        let mut code = [table.load(given, row), apply_given.clone()].concat();
        if is_tame.is_number(1) {
            return [code, take].concat();
        }
        let (step, end) = (as_assignments(self.scan.step.clone()), (first.clone() + count).at_most(self.trips.clone()));
        let axis = Axis { var: self.program.add_rare_index("n"), start: first.simplified(), end: end.simplified() };
        let one_trip = self.trip(&step, axis.var.into());
        let one_by_one = For { unroll: Some(1), ..For::new(axis, one_trip, Default::default()) };
        code.push(Stmt::If(is_tame, take, vec![Stmt::For(one_by_one)]));
        code
    }

    fn add_row(&mut self, table: &Table, row: Expr) -> Vec<Stmt> {
        let add = Nest::copy(self.program, &self.scan.monoid.add_given, &self.shared, []);
        [table.load(&self.scan.monoid.given, row), add].concat()
    }

    fn start(&self) -> Vec<Stmt> {
        let Monoid { running, identity, .. } = &self.scan.monoid;
        running.iter().zip(identity).map(|(part, value)| Stmt::set(*part, value.clone())).collect()
    }

    fn composed(&mut self, count: i64, add: impl Fn(&mut Self, Var) -> Vec<Stmt>) -> Vec<Stmt> {
        [self.start(), self.looped(0.into(), count.into(), add)].concat()
    }

    fn along_lane(&mut self, block: &Block<'_>, lane: Var, visit: impl Fn(&mut Self, Expr) -> Vec<Stmt>) -> Vec<Stmt> {
        let first = (block.first.clone() + block.run.clone() * lane).simplified();
        let end = match block.items {
            Items::Trips => self.trips.clone(),
            Items::Tiles { trips, .. } => self.trips.clone().ceil_div(trips),
        };
        // A short run is unrolled, and for that its length must be the same in all lanes.
        if block.run.as_int().is_none_or(|run| run > RUN) {
            return self.looped(first.clone(), (first + block.run.clone()).at_most(end), |this, item| {
                visit(this, item.into())
            });
        }
        self.looped(0.into(), block.run.clone(), |this, offset| {
            let item = (first.clone() + offset).simplified();
            guarded(item.clone().less(end.clone()), visit(this, item))
        })
    }

    /// Statements about the loop's variables, at the trip with this number.
    fn trip(&mut self, code: &[Stmt], number: Expr) -> Vec<Stmt> {
        let coordinates = numbered(&self.scan.nest.axes, &number).1;
        Nest::copy(self.program, &[&coordinates[..], code].concat(), &self.shared, [])
    }

    fn looped(&mut self, start: Expr, end: Expr, body: impl Fn(&mut Self, Var) -> Vec<Stmt>) -> Vec<Stmt> {
        let var = self.program.add_index("n");
        let axis = Axis { var, start: start.simplified(), end: end.simplified() };
        vec![Stmt::For(For::new(axis, body(self, var), Default::default()))]
    }

    fn table(&mut self, vars: &[Var], rows: Expr) -> Table {
        let array = |var: &Var| {
            let buffer = Buffer::temporary(self.program.var_name(*var).clone(), vec![rows.clone()], self.scan.side);
            self.program.add_buffer(var.ty, buffer)
        };
        Table { vars: vars.to_vec(), buffers: vars.iter().map(array).collect() }
    }

    /// Whatever the body assigns becomes the map's own.
    fn map(&mut self, axes: Vec<Axis>, body: &[Stmt]) -> Stmt {
        let map = Stmt::Map(Map::new(axes, body.to_vec(), self.scan.side, self.scan.nest.origin.clone()));
        instance(self.program, &[map], []).remove(0)
    }

    fn over_tiles(&mut self, tiles: Axis, body: &[Stmt]) -> Stmt {
        let mut stmt = self.map(vec![tiles], body);
        if let Stmt::Map(map) = &mut stmt {
            map.block_size = Some([(self.fan * self.fan) as u32, 1, 1]);
        }
        stmt
    }
}
