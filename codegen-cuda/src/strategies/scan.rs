//! Running totals in two kernels. Each warp has one stretch of the axis: the first kernel totals the stretches, and the
//! second scans each, starting from the totals before it.

use crate::Generator;
use crate::builtins::{self, WARP};
use crate::kernel::{Builder, RESIDENT_THREADS, evaluate_bounds};
use offlow_core::Result;
use offlow_loops::Team;
use offlow_loops::analysis::{Footprint, Scope, any};
use offlow_loops::edit::{instance, nest_of_loops};
use offlow_loops::ir::{Axis, Buffer, BufferId, Element, Expr, Map, Origin, Scan, Side, Stmt, Target, Var};

const THREADS: u32 = 256;
const WARPS: i64 = (THREADS / WARP) as i64;
/// Values that a lane has in flight at once.
const ITEMS: i64 = 4;
const ROUND: i64 = ITEMS * WARP as i64;

impl Generator<'_> {
    pub(crate) fn scan(&mut self, scope: &Scope, mut scan: Scan, host: &mut Vec<Stmt>) -> Result<()> {
        host.extend(evaluate_bounds(self.program, std::slice::from_mut(&mut scan.axis)));
        let on_device =
            |axes, body| Map { axes, body, side: Side::Device, origin: scan.origin.clone(), block_size: None };
        let ty = scan.to.buffer.ty;
        let identity = ty.scalar().filter(|_| !(self.options.strict_fp && ty.is_inexact()));
        let Some(identity) = identity.map(|ty| Expr::identity(scan.reduction, ty)) else {
            return self.map(scope, on_device(vec![], vec![Stmt::Scan(scan.clone())]), host);
        };
        // Both kernels run the body, so one that does more than compute the value runs before them.
        let has_effects = Footprint::of_body(self.program, &[], &scan.body).shared_writes().next().is_some();
        if has_effects || any(&scan.body, |stmt| matches!(stmt, Stmt::Declare(_) | Stmt::Map(_) | Stmt::Label(_))) {
            let body = [std::mem::take(&mut scan.body), vec![Stmt::store(scan.to.clone(), scan.value)]].concat();
            self.map(scope, on_device(vec![scan.axis.clone()], body), host)?;
            scan.value = Expr::Load(scan.to.clone());
        }
        let (blocks, len) = (self.program.add_index("blocks"), self.program.add_index("stretch"));
        let count = scan.axis.extent().at_least(0);
        let most = Expr::multiprocessors() * i64::from(RESIDENT_THREADS / THREADS);
        host.push(Stmt::set(blocks, count.clone().ceil_div(WARPS * ROUND).at_most(most)));
        host.push(Stmt::set(len, count.ceil_div(Expr::from(blocks).at_least(1) * (WARPS * ROUND)) * ROUND));
        let totals =
            self.program.add_buffer(ty, Buffer::temporary("totals", vec![Expr::from(blocks) * WARPS], Side::Device));
        host.push(Stmt::Declare(totals));
        let stretches = Stretches { scan, identity, len, totals };
        for pass in [Stretches::total_each, Stretches::scan_each] {
            let mut builder = Builder::new(self.program, self.options, &stretches.scan.origin, [THREADS, 1, 1]);
            builder.code.synchronises = true;
            let body = pass(&stretches, &mut builder);
            let code = builder.finish(body, blocks.into());
            self.launch(code, host)?;
        }
        Ok(())
    }
}

struct Stretches {
    scan: Scan,
    identity: Expr,
    len: Var,
    totals: BufferId,
}

impl Stretches {
    fn total_each(&self, builder: &mut Builder<'_>) -> Vec<Stmt> {
        builder.note("the total of each warp's stretch of a scan");
        let total = builder.program.add_var("total", self.identity.ty());
        let rounds = self.rounds(builder, |_, value, _| vec![self.add(total, value.into())]);
        let whole = builtins::reduce_lanes(WARP, self.scan.reduction, total.into());
        let store = Stmt::store(self.total_of(builder.team_in_grid(Team::Lanes(WARP))), total);
        let finish =
            vec![Stmt::set(total, whole), Stmt::when(builder.member(Team::Lanes(WARP)).equals(0), vec![store])];
        [vec![Stmt::set(total, self.identity.clone())], rounds, finish].concat()
    }

    fn scan_each(&self, builder: &mut Builder<'_>) -> Vec<Stmt> {
        builder.note("a scan of each warp's stretch");
        let carry = builder.program.add_var("carry", self.identity.ty());
        let (earlier, own) = (builder.index_var("earlier"), builder.index_var("earlier"));
        let add_total = |warp: Var| vec![self.add(carry, Expr::Load(self.total_of(warp.into())))];
        let first_warp = builtins::block() * WARPS;
        let (member, members) = (builder.member(Team::Block), builder.members(Team::Block));
        let mut body = vec![Stmt::set(carry, self.identity.clone())];
        body.extend(builder.strided(
            &[Axis::upto(earlier, first_warp.clone())],
            member,
            members,
            add_total(earlier),
            8.0,
        ));
        body.push(Stmt::set(carry, builder.reduce_block(self.scan.reduction, carry.into())));
        let in_block = Axis { var: own, start: first_warp, end: builder.team_in_grid(Team::Lanes(WARP)) };
        body.extend(nest_of_loops(vec![in_block], add_total(own), &Origin::default()));
        body.extend(self.rounds(builder, |to, value, is_inside| {
            let scanned = builtins::scan_warp(self.scan.reduction, value.into());
            vec![
                Stmt::set(value, Expr::binary(self.scan.reduction.operator(), carry.into(), scanned)),
                Stmt::when(is_inside, vec![Stmt::store(to, value)]),
                Stmt::set(carry, builtins::from_last_lane(value.into())),
            ]
        }));
        body
    }

    /// A loop along the warp's stretch. `consume` gets each point's element and value, and whether it is on the axis.
    fn rounds(&self, builder: &mut Builder<'_>, consume: impl Fn(Element, Var, Expr) -> Vec<Stmt>) -> Vec<Stmt> {
        let (scan, round) = (&self.scan, builder.index_var("round"));
        let (mut loads, mut uses) = (vec![], vec![]);
        for item in 0..ITEMS {
            let (point, value) = (builder.index_var("point"), builder.program.add_var("value", self.identity.ty()));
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
