//! Running totals in two kernels. Each warp has one stretch of the axis: the first kernel totals the stretches, and the
//! second scans each, starting from the totals before it.

use crate::builder::{Builder, Draft, Settings};
use crate::plan::Choice;
use offlow_loops::Team;
use offlow_loops::analysis::{Footprint, any};
use offlow_loops::edit::{instance, nest_of_loops};
use offlow_loops::ir::{
    Axis, Buffer, BufferId, Builtin, Element, Exchange, Expr, Map, Origin, Program, Scan, Side, Stmt, Target, Var,
};

const WARP: u32 = 32;
const THREADS: u32 = 256;
const WARPS: i64 = (THREADS / WARP) as i64;
/// Values that a lane has in flight at once.
const ITEMS: i64 = 4;
const ROUND: i64 = ITEMS * WARP as i64;

/// Both kernels run the body, so one that does more than compute the value runs before them, as this map.
pub fn take_effects(program: &Program, scan: &mut Scan) -> Option<Map> {
    let has_effects = Footprint::of_body(program, &[], &scan.body).shared_writes().next().is_some();
    (has_effects || any(&scan.body, |stmt| matches!(stmt, Stmt::Declare(_) | Stmt::Map(_) | Stmt::Label(_)))).then(
        || {
            let value = std::mem::replace(&mut scan.value, Expr::Load(scan.to.clone()));
            let body = [std::mem::take(&mut scan.body), vec![Stmt::store(scan.to.clone(), value)]].concat();
            Map::new(vec![scan.axis.clone()], body, Side::Device, scan.origin.clone())
        },
    )
}

pub fn drafts(program: &mut Program, settings: Settings, scan: Scan, host: &mut Vec<Stmt>) -> Vec<Draft> {
    let Some(ty) = scan.to.buffer.ty.scalar() else { return vec![] };
    let (blocks, len) = (program.add_index("blocks"), program.add_index("stretch"));
    let count = scan.axis.extent().at_least(0);
    let most = Expr::from(Builtin::Multiprocessors) * i64::from(program.machine.resident_threads / THREADS);
    host.push(Stmt::set(blocks, count.clone().ceil_div(WARPS * ROUND).at_most(most)));
    host.push(Stmt::set(len, count.ceil_div(Expr::from(blocks).at_least(1) * (WARPS * ROUND)) * ROUND));
    let totals = program.add_buffer(ty, Buffer::temporary("totals", vec![Expr::from(blocks) * WARPS], Side::Device));
    host.push(Stmt::Declare(totals));
    let stretches = Stretches { identity: Expr::identity(scan.reduction, ty), scan, len, totals };
    let draft = |pass: fn(&Stretches, &mut Builder<'_>) -> Vec<Stmt>| {
        let mut builder = Builder::new(program, settings, &stretches.scan.origin, false);
        builder.draft.plan.block = [THREADS, 1, 1];
        let body = pass(&stretches, &mut builder);
        builder.finish(body, blocks.into())
    };
    [Stretches::total_each, Stretches::scan_each].map(draft).into()
}

struct Stretches {
    scan: Scan,
    identity: Expr,
    len: Var,
    totals: BufferId,
}

impl Stretches {
    fn total_each(&self, builder: &mut Builder<'_>) -> Vec<Stmt> {
        builder.note(Choice::ScanTotals);
        let total = builder.program.add_var("total", self.identity.ty());
        let rounds = self.rounds(builder, |_, value, _| vec![self.add(total, value.into())]);
        let whole = Stmt::collective(total, Exchange::ReduceLanes(WARP, self.scan.reduction), total);
        let store = Stmt::store(self.total_of(builder.team_in_grid(Team::Lanes(WARP))), total);
        let finish = vec![whole, Stmt::when(builder.member(Team::Lanes(WARP)).equals(0), vec![store])];
        [vec![Stmt::set(total, self.identity.clone())], rounds, finish].concat()
    }

    fn scan_each(&self, builder: &mut Builder<'_>) -> Vec<Stmt> {
        builder.note(Choice::Scan);
        let carry = builder.program.add_var("carry", self.identity.ty());
        let (earlier, own) = (builder.program.add_index("earlier"), builder.program.add_index("earlier"));
        let add_total = |warp: Var| vec![self.add(carry, Expr::Load(self.total_of(warp.into())))];
        let first_warp = Expr::from(Builtin::Block) * WARPS;
        let (member, members) = (builder.member(Team::Block), builder.members(Team::Block));
        let mut body = vec![Stmt::set(carry, self.identity.clone())];
        body.extend(builder.strided(
            &[Axis::upto(earlier, first_warp.clone())],
            member,
            members,
            add_total(earlier),
            8.0,
        ));
        body.push(builder.reduce_block(self.scan.reduction, carry));
        let in_block = Axis { var: own, start: first_warp, end: builder.team_in_grid(Team::Lanes(WARP)) };
        body.extend(nest_of_loops(vec![in_block], add_total(own), &Origin::default()));
        body.extend(self.rounds(builder, |to, value, is_inside| {
            vec![
                Stmt::collective(value, Exchange::ScanWarp(self.scan.reduction), value),
                Stmt::set(value, Expr::binary(self.scan.reduction.operator(), carry.into(), value.into())),
                Stmt::when(is_inside, vec![Stmt::store(to, value)]),
                Stmt::collective(carry, Exchange::FromLastLane, value),
            ]
        }));
        body
    }

    /// A loop along the warp's stretch. `consume` gets each point's element and value, and whether it is on the axis.
    fn rounds(&self, builder: &mut Builder<'_>, consume: impl Fn(Element, Var, Expr) -> Vec<Stmt>) -> Vec<Stmt> {
        let (scan, round) = (&self.scan, builder.program.add_index("round"));
        let (mut loads, mut uses) = (vec![], vec![]);
        for item in 0..ITEMS {
            let (point, value) =
                (builder.program.add_index("point"), builder.program.add_var("value", self.identity.ty()));
            let is_inside = Expr::from(point).less(scan.axis.end.clone());
            let compute = [scan.body.clone(), vec![Stmt::set(value, scan.value.clone())]].concat();
            loads.extend([
                Stmt::set(point, (builder.member(Team::Lanes(WARP)) + round + item * i64::from(WARP)).simplified()),
                Stmt::set(value, self.identity.clone()),
                Stmt::when(
                    is_inside.clone(),
                    instance(builder.program, &compute, [(scan.axis.var, point.into()), (value, value.into())]),
                ),
            ]);
            let mut to = scan.to.clone();
            to.indices
                .iter_mut()
                .for_each(|index| index.substitute(&|var| (var == scan.axis.var).then(|| point.into())));
            uses.extend(consume(to, value, is_inside));
        }
        let start = scan.axis.start.clone() + builder.team_in_grid(Team::Lanes(WARP)) * self.len;
        let stretch = Axis { var: round, end: (start.clone() + self.len).at_most(scan.axis.end.clone()), start };
        builder.strided(&[stretch], 0.into(), ROUND.into(), [loads, uses].concat(), 1.0)
    }

    fn add(&self, total: Var, value: Expr) -> Stmt {
        Stmt::update(Target::Var(total), self.scan.reduction, value, false)
    }

    fn total_of(&self, warp: Expr) -> Element {
        Element { buffer: self.totals, indices: vec![warp] }
    }
}
