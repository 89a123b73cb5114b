//! A region with no choices in it, seen as a list.

use offlow_core::graph::{Arm, Block, BlockId, BlockKind, Jump, LoopTest, Region, State};
use offlow_core::{Expr, Extra, Name};
use std::collections::{HashMap, HashSet};

#[derive(Clone, Debug)]
pub enum Step {
    Run(Block),
    Set(Name, Expr),
}

impl Step {
    pub fn state(label: impl Into<Name>, state: State) -> Self {
        Self::Run(Block::new(label, BlockKind::State(state)))
    }

    /// Runs `steps` only if `condition` holds.
    pub fn only_if(label: &str, condition: Expr, steps: Vec<Self>) -> Self {
        let (body, extra) = (from_steps(steps), Extra::default());
        let arm = Arm { condition: Some(condition), label: format!("{label}_body").into(), body, extra };
        Self::Run(Block::new(label, BlockKind::Branch(vec![arm])))
    }

    pub fn is_empty_state(&self) -> bool {
        matches!(self, Self::Run(block) if is_empty_state(block))
    }

    /// Whether control never reaches the next step.
    pub fn leaves(&self) -> bool {
        matches!(self, Self::Run(Block { kind: BlockKind::Break | BlockKind::Continue | BlockKind::Return, .. }))
    }
}

pub fn is_empty_state(block: &Block) -> bool {
    block.state().is_some_and(|state| state.node_count() == 0)
}

/// The blocks in the order in which they run, each with the jump after it. `None` if a jump has a condition or goes back.
pub fn chain(region: &Region) -> Option<Vec<(BlockId, Option<&Jump>)>> {
    let mut order = vec![];
    let mut next = region.start;
    while let Some(id) = next {
        let link = region.blocks.outgoing(id).first().copied();
        if order.len() == region.blocks.node_count() || link.is_some_and(|link| !link.edge.is_unconditional()) {
            return None;
        }
        order.push((id, link.map(|link| link.edge)));
        next = link.map(|link| link.dst);
    }
    Some(order)
}

/// Takes a [`chain`] apart. Any other region becomes the one step.
pub fn into_steps(mut region: Region) -> Vec<Step> {
    let Some(order) = chain(&region) else {
        return vec![Step::Run(Block::new("jumps", BlockKind::Region(region)))];
    };
    let order: Vec<_> = order.into_iter().map(|(id, jump)| (id, jump.cloned().unwrap_or_default())).collect();
    let mut steps = vec![];
    for (id, jump) in order {
        steps.extend(region.blocks.remove_node(id).map(Step::Run));
        steps.extend(jump.assignments.into_iter().map(|(name, value)| Step::Set(name, value)));
    }
    steps
}

/// The chain of these steps, with empty states only where assignments need them.
pub fn from_steps(steps: impl IntoIterator<Item = Step>) -> Region {
    let mut builder = Builder::default();
    let (first, _) = builder.path(steps);
    Region { start: Some(first), ..builder.region }
}

/// Replaces the steps of a region.
pub fn edit_steps(region: &mut Region, edit: impl FnOnce(Vec<Step>) -> Vec<Step>) {
    *region = from_steps(edit(into_steps(std::mem::take(region))));
}

/// Replaces the steps of every region that is a [`chain`], innermost first. `edit` also says whether it changed them.
pub fn edit_chains(region: &mut Region, edit: &mut dyn FnMut(Vec<Step>) -> (Vec<Step>, bool)) -> bool {
    let inner = region.blocks.nodes_mut().flat_map(Block::regions_mut);
    let mut changed = inner.fold(false, |changed, inner| changed | edit_chains(inner, edit));
    if chain(region).is_some() {
        let before = region.blocks.node_count();
        edit_steps(region, |steps| {
            let (steps, edited) = edit(steps);
            changed |= edited;
            steps
        });
        changed |= region.blocks.node_count() < before;
    }
    changed
}

/// Adds blocks to a region, and keeps their labels apart.
#[derive(Default)]
pub struct Builder {
    pub region: Region,
    labels: HashSet<Name>,
    repeats: HashMap<Name, usize>,
}

impl Builder {
    fn add(&mut self, mut block: Block) -> BlockId {
        let base = block.label.clone();
        while !self.labels.insert(block.label.clone()) {
            let count = self.repeats.entry(base.clone()).or_default();
            *count += 1;
            block.label = format!("{base}_{count}").into();
        }
        self.region.blocks.add_node(block)
    }

    /// Adds a chain, and returns its first and last blocks.
    pub fn path(&mut self, steps: impl IntoIterator<Item = Step>) -> (BlockId, BlockId) {
        let blank = || Block::new("assign", BlockKind::State(State::default()));
        let mut blocks: Vec<(Block, Vec<(Name, Expr)>)> = vec![];
        for step in steps.into_iter().filter(|step| !step.is_empty_state()) {
            match (step, blocks.last_mut()) {
                (Step::Run(block), _) => blocks.push((block, vec![])),
                (Step::Set(name, value), Some((_, set))) if set.iter().all(|other| commute(other, &name, &value)) => {
                    set.push((name, value));
                }
                (Step::Set(name, value), _) => blocks.push((blank(), vec![(name, value)])),
            }
        }
        if blocks.last().is_none_or(|(_, assignments)| !assignments.is_empty()) {
            blocks.push((blank(), vec![]));
        }
        let added: Vec<_> = blocks.into_iter().map(|(block, assignments)| (self.add(block), assignments)).collect();
        let ids: Vec<_> = added.iter().map(|(id, _)| *id).collect();
        for ((id, assignments), &next) in added.into_iter().zip(&ids[1..]) {
            self.region.blocks.add_edge(id, next, Jump { assignments, ..Jump::default() });
        }
        (ids[0], ids[ids.len() - 1])
    }
}

/// Whether two assignments can run in either order, and so share a jump.
pub fn commute((first, first_value): &(Name, Expr), second: &Name, second_value: &Expr) -> bool {
    first != second && !mentions(first_value, second) && !mentions(second_value, first)
}

pub fn mentions(expr: &Expr, name: &str) -> bool {
    let mut found = false;
    expr.walk(&mut |part| found |= part.as_name().is_some_and(|other| other == name));
    found
}

/// The ways in which control can leave a block other than by reaching its end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Escapes {
    pub breaks: bool,
    pub continues: bool,
    pub returns: bool,
}

impl Escapes {
    pub fn of_block(block: &Block) -> Self {
        let inside = block.regions().into_iter().map(Self::of).fold(Self::default(), Self::or);
        match block.kind {
            BlockKind::Break => Self { breaks: true, ..inside },
            BlockKind::Continue => Self { continues: true, ..inside },
            BlockKind::Return => Self { returns: true, ..inside },
            BlockKind::Loop(_) => Self { returns: inside.returns, ..Self::default() },
            _ => inside,
        }
    }

    pub fn of(region: &Region) -> Self {
        region.blocks.nodes().map(|(_, block)| Self::of_block(block)).fold(Self::default(), Self::or)
    }

    pub fn any(self) -> bool {
        self != Self::default()
    }

    fn or(self, other: Self) -> Self {
        Self {
            breaks: self.breaks || other.breaks,
            continues: self.continues || other.continues,
            returns: self.returns || other.returns,
        }
    }
}

/// The block that does what reaching the end of this block's regions does, if there is one.
pub fn shortcut_in(block: &Block) -> Option<BlockKind> {
    matches!(&block.kind, BlockKind::Loop(repeated) if repeated.test == LoopTest::First).then_some(BlockKind::Continue)
}

/// Removes the assignments that jumps make to some symbols, at any depth.
pub fn remove_assignments(region: &mut Region, is_removed: &dyn Fn(&Name) -> bool) {
    region.blocks.edges_mut().for_each(|jump| jump.assignments.retain(|(name, _)| !is_removed(name)));
    region.blocks.nodes_mut().flat_map(Block::regions_mut).for_each(|inner| remove_assignments(inner, is_removed));
}

/// Visits the conditions, assigned values and loop statements at any depth: every expression outside states.
pub fn edit_control(region: &mut Region, edit: &mut dyn FnMut(&mut Expr)) {
    region.blocks.edges_mut().flat_map(Jump::exprs_mut).for_each(&mut *edit);
    for block in region.blocks.nodes_mut() {
        block.kind.exprs_mut().into_iter().for_each(&mut *edit);
        block.regions_mut().into_iter().for_each(|inner| edit_control(inner, edit));
    }
}
