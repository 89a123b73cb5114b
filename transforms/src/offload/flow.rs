//! One graph's control flow, flattened to points and arcs, with how often each runs and where a state can be added.

use super::min_cut::Cost;
use offlow_core::expr::{BinaryOp, UnaryOp};
use offlow_core::graph::{Block, BlockId, BlockKind, Jump, JumpId, Loop, LoopTest, Region, State};
use offlow_core::{Expr, Name, Sdfg};
use std::collections::{HashMap, HashSet};

pub(super) type PointId = usize;
pub(super) type RegionId = usize;
pub(super) type LoopId = usize;

/// A block at any depth. It stays good while blocks are only added.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct BlockRef {
    pub region: RegionId,
    pub id: BlockId,
}

/// A place for a new state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Site {
    /// After the jump's assignments.
    Jump(RegionId, JumpId),
    /// Where none of the block's jumps is taken.
    Otherwise(BlockRef),
    /// Before the conditions of the block's jumps.
    After(BlockRef),
    Before(BlockRef),
    Start(RegionId),
}

impl Site {
    pub fn region(self) -> RegionId {
        match self {
            Self::Jump(region, _) | Self::Start(region) => region,
            Self::Otherwise(block) | Self::After(block) | Self::Before(block) => block.region,
        }
    }
}

/// The loops and branches around a point.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Nest {
    pub innermost: Option<LoopId>,
    pub loops: u32,
    /// Those loops that are not evidently short.
    pub long_loops: u32,
    branches: u32,
}

impl Nest {
    /// How often it runs, in a scale where one more loop outweighs any number of branches.
    pub fn frequency(self) -> Cost {
        1 << (14 * self.loops.min(5) + 8 - self.branches.min(8))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Role {
    Junction,
    State,
    /// The conditions of a branch.
    Choice,
    LoopInit,
    /// A loop's condition or its update.
    LoopStep,
    /// The conditions or the assignments of the jumps that leave the block.
    Jumps,
}

pub(super) struct Point {
    pub role: Role,
    pub block: Option<BlockRef>,
    pub nest: Nest,
    /// The names whose values its expressions read. Empty for a state.
    pub reads: Vec<Name>,
    pub assigns: Vec<Name>,
    /// Indices into [`Flow::arcs`].
    pub outgoing: Vec<usize>,
    pub incoming: Vec<usize>,
}

pub(super) struct Arc {
    pub from: PointId,
    pub to: PointId,
    pub site: Option<Site>,
    pub nest: Nest,
}

/// The points of a block: it is entered at the first, and left at the last.
#[derive(Clone, Copy)]
pub(super) struct Span {
    pub block: BlockRef,
    pub first: PointId,
    pub last: PointId,
}

#[derive(Default)]
pub(super) struct Flow {
    pub points: Vec<Point>,
    pub arcs: Vec<Arc>,
    /// Each before those inside it.
    pub spans: Vec<Span>,
    /// For each region but the outermost: its block, and its index among that block's regions.
    regions: Vec<Option<(BlockRef, usize)>>,
    /// For each loop, what is around it.
    loops: Vec<Nest>,
}

/// Where `break` and `continue` lead.
#[derive(Default)]
struct Escapes {
    breaks: Vec<PointId>,
    continues: Vec<PointId>,
}

impl Flow {
    pub const ENTRY: PointId = 0;
    pub const EXIT: PointId = 1;

    pub fn of(sdfg: &Sdfg) -> Self {
        let mut flow = Self::default();
        let [entry, exit] = [(); 2].map(|()| flow.point(Role::Junction, None, Nest::default()));
        let end = flow.add_region(&sdfg.body, None, entry, Nest::default(), &mut Escapes::default());
        flow.arc(end, exit, None, Nest::default());
        flow
    }

    fn point(&mut self, role: Role, block: Option<BlockRef>, nest: Nest) -> PointId {
        let (reads, assigns, outgoing, incoming) = Default::default();
        self.points.push(Point { role, block, nest, reads, assigns, outgoing, incoming });
        self.points.len() - 1
    }

    fn evaluating<'e>(
        &mut self,
        role: Role,
        block: BlockRef,
        nest: Nest,
        exprs: impl IntoIterator<Item = &'e Expr>,
    ) -> PointId {
        let point = self.point(role, Some(block), nest);
        self.points[point].reads = exprs.into_iter().flat_map(Expr::values_read).cloned().collect();
        point
    }

    fn assigning(&mut self, role: Role, block: BlockRef, nest: Nest, assignments: &[(Name, Expr)]) -> PointId {
        let point = self.evaluating(role, block, nest, assignments.iter().map(|(_, value)| value));
        self.points[point].assigns = assignments.iter().map(|(name, _)| name.clone()).collect();
        point
    }

    fn arc(&mut self, from: PointId, to: PointId, site: Option<Site>, nest: Nest) {
        self.points[from].outgoing.push(self.arcs.len());
        self.points[to].incoming.push(self.arcs.len());
        self.arcs.push(Arc { from, to, site, nest });
    }

    fn new_loop(&mut self, around: Nest, is_short: bool) -> Nest {
        self.loops.push(around);
        Nest {
            innermost: Some(self.loops.len() - 1),
            loops: around.loops + 1,
            long_loops: around.long_loops + u32::from(!is_short),
            ..around
        }
    }

    /// Returns the point at which the region ends.
    fn add_region(
        &mut self,
        region: &Region,
        owner: Option<(BlockRef, usize)>,
        from: PointId,
        nest: Nest,
        escapes: &mut Escapes,
    ) -> PointId {
        let number = self.regions.len();
        self.regions.push(owner);
        let order = region.forward_order();
        let nests = self.nests_of_cycles(region, &order, nest);
        let end = self.point(Role::Junction, None, nest);
        let (mut arrivals, mut jumps) = (HashMap::new(), vec![]);
        for &id in &order {
            let (block, nest) = (BlockRef { region: number, id }, nests[&id]);
            let arrival = self.point(Role::Junction, Some(block), nest);
            arrivals.insert(id, arrival);
            let span = self.add_block(&region.blocks[id], block, nest, escapes);
            self.arc(arrival, span.first, Some(Site::Before(block)), nest);
            let leaving = region.blocks.outgoing(id);
            let test = self.evaluating(Role::Jumps, block, nest, leaving.iter().map(|link| &link.edge.condition));
            self.arc(span.last, test, Some(Site::After(block)), nest);
            for link in &leaving {
                let taken = match link.edge.assignments.as_slice() {
                    [] => test,
                    assignments => self.assigning(Role::Jumps, block, nest, assignments),
                };
                if taken != test {
                    self.arc(test, taken, None, nest);
                }
                jumps.push((taken, link.id, link.dst, self.around_both(nest, nests[&link.dst])));
            }
            if leaving.is_empty() {
                self.arc(test, end, None, nest);
            } else if region.may_find_no_jump(id) {
                self.arc(test, end, Some(Site::Otherwise(block)), self.points[end].nest);
            }
        }
        for (taken, jump, target, nest) in jumps {
            self.arc(taken, arrivals[&target], Some(Site::Jump(number, jump)), nest);
        }
        self.arc(from, region.start.map_or(end, |start| arrivals[&start]), Some(Site::Start(number)), nest);
        end
    }

    /// Counts each cycle of jumps as a loop.
    fn nests_of_cycles(&mut self, region: &Region, order: &[BlockId], nest: Nest) -> HashMap<BlockId, Nest> {
        let position: HashMap<_, _> = order.iter().enumerate().map(|(position, &id)| (id, position)).collect();
        let mut nests: HashMap<_, _> = order.iter().map(|&id| (id, nest)).collect();
        for (start, &header) in order.iter().enumerate() {
            let later =
                |id: BlockId| region.blocks.predecessors(id).filter(|before| position.get(before) >= Some(&start));
            let mut pending: Vec<_> = later(header).collect();
            if pending.is_empty() {
                continue;
            }
            let mut body = HashSet::from([header]);
            while let Some(id) = pending.pop() {
                pending.extend(body.insert(id).then(|| later(id)).into_iter().flatten());
            }
            let inside = self.new_loop(nests[&header], false);
            nests.extend(body.into_iter().map(|id| (id, inside)));
        }
        nests
    }

    fn around_both(&self, a: Nest, b: Nest) -> Nest {
        match if a.loops < b.loops { (b.innermost, a) } else { (a.innermost, b) } {
            (Some(deeper), other) if Some(deeper) != other.innermost => self.around_both(self.loops[deeper], other),
            (_, other) => other,
        }
    }

    fn add_block(&mut self, content: &Block, block: BlockRef, nest: Nest, escapes: &mut Escapes) -> Span {
        let first = self.points.len();
        let number = self.spans.len();
        self.spans.push(Span { block, first, last: first });
        if content.state().is_some() {
            self.point(Role::State, Some(block), nest);
            return self.spans[number];
        }
        self.point(Role::Junction, Some(block), nest);
        let mut ends = vec![];
        match &content.kind {
            BlockKind::State(_) => {}
            BlockKind::Region(region) => ends.push(self.add_region(region, Some((block, 0)), first, nest, escapes)),
            BlockKind::Loop(repeated) => ends = self.add_loop(repeated, block, first, nest),
            BlockKind::Branch(arms) => {
                let choice = self.evaluating(Role::Choice, block, nest, content.kind.exprs());
                self.arc(first, choice, None, nest);
                let inside = Nest { branches: nest.branches + 1, ..nest };
                for (index, arm) in arms.iter().enumerate() {
                    ends.push(self.add_region(&arm.body, Some((block, index)), choice, inside, escapes));
                }
                ends.extend(arms.iter().all(|arm| arm.condition.is_some()).then_some(choice));
            }
            BlockKind::Break => escapes.breaks.push(first),
            BlockKind::Continue => escapes.continues.push(first),
            BlockKind::Return => self.arc(first, Self::EXIT, None, nest),
        }
        let last = self.point(Role::Junction, Some(block), nest);
        ends.into_iter().for_each(|end| self.arc(end, last, None, nest));
        self.spans[number].last = last;
        self.spans[number]
    }

    /// Returns the points from which the loop is left.
    fn add_loop(&mut self, repeated: &Loop, block: BlockRef, from: PointId, around: Nest) -> Vec<PointId> {
        let nest = self.new_loop(around, is_short(repeated));
        let init = self.assigning(Role::LoopInit, block, around, &repeated.init);
        let test = self.evaluating(Role::LoopStep, block, nest, [&repeated.condition]);
        let update = self.assigning(Role::LoopStep, block, nest, &repeated.update);
        let head = self.point(Role::Junction, Some(block), nest);
        let mut escapes = Escapes::default();
        let end = self.add_region(&repeated.body, Some((block, 0)), head, nest, &mut escapes);
        let (arcs, resume) = match repeated.test {
            LoopTest::First => ([(init, test), (test, head), (end, update), (update, test)], update),
            LoopTest::AfterUpdate => ([(init, head), (end, update), (update, test), (test, head)], test),
            LoopTest::BeforeUpdate => ([(init, head), (end, test), (test, update), (update, head)], head),
        };
        let continues = escapes.continues.into_iter().map(|point| (point, resume));
        arcs.into_iter().chain(continues).chain([(from, init)]).for_each(|(from, to)| self.arc(from, to, None, nest));
        [vec![test], escapes.breaks].concat()
    }

    /// This nest, and then what is around each of its loops in turn.
    pub fn outwards(&self, nest: Nest) -> impl Iterator<Item = Nest> + '_ {
        std::iter::successors(Some(nest), |nest| Some(self.loops[nest.innermost?]))
    }

    pub fn successors(&self, point: PointId) -> impl Iterator<Item = PointId> + '_ {
        self.points[point].outgoing.iter().map(|&arc| self.arcs[arc].to)
    }

    /// Each state that can be reached, in forward order.
    pub fn states(&self) -> impl Iterator<Item = (PointId, BlockRef)> + '_ {
        let states = self.points.iter().enumerate().filter(|(_, point)| point.role == Role::State);
        states.filter_map(|(id, point)| Some((id, point.block?)))
    }

    /// For each arc, whether it can be reached from one of `starts` over arcs and points that let it through.
    pub fn arcs_from(
        &self,
        starts: impl IntoIterator<Item = PointId>,
        follows: impl Fn(usize) -> bool,
        passes: impl Fn(PointId) -> bool,
    ) -> Vec<bool> {
        let mut reached = vec![false; self.arcs.len()];
        let mut pending: Vec<_> = starts.into_iter().collect();
        while let Some(point) = pending.pop() {
            for &arc in &self.points[point].outgoing {
                if follows(arc) && !std::mem::replace(&mut reached[arc], true) && passes(self.arcs[arc].to) {
                    pending.push(self.arcs[arc].to);
                }
            }
        }
        reached
    }

    pub fn region<'a>(&self, sdfg: &'a Sdfg, region: RegionId) -> &'a Region {
        self.regions[region].map_or(&sdfg.body, |(owner, index)| self.block(sdfg, owner).regions()[index])
    }

    pub fn region_mut<'a>(&self, sdfg: &'a mut Sdfg, region: RegionId) -> &'a mut Region {
        match self.regions[region] {
            None => &mut sdfg.body,
            Some((owner, index)) => self.block_mut(sdfg, owner).regions_mut().swap_remove(index),
        }
    }

    pub fn block<'a>(&self, sdfg: &'a Sdfg, block: BlockRef) -> &'a Block {
        &self.region(sdfg, block.region).blocks[block.id]
    }

    pub fn block_mut<'a>(&self, sdfg: &'a mut Sdfg, block: BlockRef) -> &'a mut Block {
        &mut self.region_mut(sdfg, block.region).blocks[block.id]
    }

    pub fn state<'a>(&self, sdfg: &'a Sdfg, block: BlockRef) -> &'a State {
        self.block(sdfg, block).state().expect("the block is a state")
    }

    pub fn state_mut<'a>(&self, sdfg: &'a mut Sdfg, block: BlockRef) -> &'a mut State {
        match &mut self.block_mut(sdfg, block).kind {
            BlockKind::State(state) => state,
            _ => unreachable!("the block is a state"),
        }
    }

    /// The block that holds a region.
    pub fn owner(&self, region: RegionId) -> Option<BlockRef> {
        self.regions[region].map(|(owner, _)| owner)
    }

    /// A number that orders sites as the graph reads.
    pub fn position(&self, site: Site) -> Option<PointId> {
        self.arcs.iter().find(|arc| arc.site == Some(site)).map(|arc| arc.from)
    }

    /// The body of a loop.
    pub fn body_of(&self, block: BlockRef) -> Option<RegionId> {
        self.regions.iter().position(|owner| *owner == Some((block, 0)))
    }

    /// The labels from the outermost block to this one.
    pub fn labels(&self, sdfg: &Sdfg, block: Option<BlockRef>) -> Vec<Name> {
        let outwards = std::iter::successors(block, |block| self.owner(block.region));
        let mut labels: Vec<_> = outwards.map(|block| self.block(sdfg, block).label.clone()).collect();
        labels.reverse();
        labels
    }

    /// Adds blocks at their sites. Those at one site run in the order given.
    pub fn insert(&self, sdfg: &mut Sdfg, mut blocks: Vec<(Site, Block)>) {
        // In the order of `Site`, no insertion moves a jump that a later one names.
        blocks.sort_by_key(|(site, _)| *site);
        let mut previous = None;
        for (site, block) in blocks {
            let number = site.region();
            let region = self.region_mut(sdfg, number);
            let new = region.blocks.add_node(block);
            match previous {
                Some((same, id)) if same == site => link(region, Site::After(BlockRef { region: number, id }), new),
                _ => link(region, site, new),
            }
            previous = Some((site, new));
        }
    }
}

/// Whether a loop counts between two nearby numbers.
fn is_short(repeated: &Loop) -> bool {
    const SHORT: u64 = 16;
    let number = |value: Option<&Expr>| value?.simplified().as_int();
    let ends = repeated.counting().and_then(|counting| number(counting.start).zip(number(counting.bound())));
    ends.is_some_and(|(start, end)| start.abs_diff(end) <= SHORT)
}

fn link(region: &mut Region, site: Site, new: BlockId) {
    let blocks = &mut region.blocks;
    match site {
        Site::Jump(_, jump) => {
            let (src, dst) = (blocks.link(jump).src, blocks.link(jump).dst);
            blocks.reconnect(jump, src, new);
            blocks.add_edge(new, dst, Jump::default());
        }
        Site::Otherwise(block) => {
            let failed = blocks
                .outgoing(block.id)
                .into_iter()
                .map(|link| Expr::unary(UnaryOp::Not, link.edge.condition.clone()));
            let condition = failed.reduce(|a, b| Expr::binary(BinaryOp::And, a, b)).unwrap_or(Expr::Bool(true));
            blocks.add_edge(block.id, new, Jump { condition, ..Jump::default() });
        }
        Site::After(block) => {
            for (jump, dst) in blocks.outgoing(block.id).iter().map(|link| (link.id, link.dst)).collect::<Vec<_>>() {
                blocks.reconnect(jump, new, dst);
            }
            blocks.add_edge(block.id, new, Jump::default());
        }
        Site::Before(block) => {
            for (jump, src) in blocks.incoming(block.id).iter().map(|link| (link.id, link.src)).collect::<Vec<_>>() {
                blocks.reconnect(jump, src, new);
            }
            blocks.add_edge(new, block.id, Jump::default());
            region.start = region.start.map(|start| if start == block.id { new } else { start });
        }
        Site::Start(_) => {
            if let Some(start) = region.start.replace(new) {
                blocks.add_edge(new, start, Jump::default());
            }
        }
    }
}
