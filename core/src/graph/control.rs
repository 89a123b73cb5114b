//! Control flow: blocks, and the jumps between them.

use super::{Digraph, Id, State};
use crate::{Expr, Extra, Name};

pub type BlockId = Id<Block>;
pub type JumpId = Id<Jump>;

/// Runs from `start`. After each block the first jump whose condition holds is taken; with none, the region ends.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Region {
    pub blocks: Digraph<Block, Jump>,
    /// `None` only if there are no blocks.
    pub start: Option<BlockId>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Jump {
    /// `Expr::Bool(true)` if there is none.
    pub condition: Expr,
    /// Symbols set, in order, once the jump is taken.
    pub assignments: Vec<(Name, Expr)>,
    pub extra: Extra,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Block {
    pub label: Name,
    /// Empty for a new block; the writer derives one.
    pub guid: Name,
    pub kind: BlockKind,
    pub extra: Extra,
}

#[derive(Clone, Debug, PartialEq)]
pub enum BlockKind {
    State(State),
    Region(Region),
    Loop(Box<Loop>),
    /// The first arm whose condition holds runs.
    Branch(Vec<Arm>),
    Break,
    /// Runs the update in a loop that tests first; goes straight to the test, or the body, in the others.
    Continue,
    /// Leaves this graph only.
    Return,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Loop {
    pub variable: Option<Name>,
    pub init: Vec<(Name, Expr)>,
    pub condition: Expr,
    pub update: Vec<(Name, Expr)>,
    pub test: LoopTest,
    pub body: Region,
}

/// When a loop tests its condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoopTest {
    /// Test, body, update.
    First,
    /// Body, update, test.
    AfterUpdate,
    /// Body, test, update.
    BeforeUpdate,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Arm {
    /// `None` for a final `else`.
    pub condition: Option<Expr>,
    pub label: Name,
    pub body: Region,
    pub extra: Extra,
}

impl Default for Jump {
    fn default() -> Self {
        Self { condition: Expr::Bool(true), assignments: vec![], extra: Extra::default() }
    }
}

impl Jump {
    pub fn is_unconditional(&self) -> bool {
        self.condition == Expr::Bool(true)
    }
}

impl Block {
    pub fn new(label: impl Into<Name>, kind: BlockKind) -> Self {
        Self { label: label.into(), guid: Name::default(), kind, extra: Extra::default() }
    }

    pub fn state(&self) -> Option<&State> {
        match &self.kind {
            BlockKind::State(state) => Some(state),
            _ => None,
        }
    }

    /// The regions directly inside this block.
    pub fn regions(&self) -> Vec<&Region> {
        match &self.kind {
            BlockKind::Region(region) => vec![region],
            BlockKind::Loop(repeated) => vec![&repeated.body],
            BlockKind::Branch(arms) => arms.iter().map(|arm| &arm.body).collect(),
            _ => vec![],
        }
    }

    pub fn regions_mut(&mut self) -> Vec<&mut Region> {
        match &mut self.kind {
            BlockKind::Region(region) => vec![region],
            BlockKind::Loop(repeated) => vec![&mut repeated.body],
            BlockKind::Branch(arms) => arms.iter_mut().map(|arm| &mut arm.body).collect(),
            _ => vec![],
        }
    }
}

impl Region {
    /// Blocks that run one after another.
    pub fn sequence(blocks: impl IntoIterator<Item = Block>) -> Self {
        let mut region = Self::default();
        let ids: Vec<_> = blocks.into_iter().map(|block| region.blocks.add_node(block)).collect();
        for pair in ids.windows(2) {
            region.blocks.add_edge(pair[0], pair[1], Jump::default());
        }
        region.start = ids.first().copied();
        region
    }

    /// Every block, each before those inside it. Nested graphs are not entered.
    pub fn all_blocks(&self) -> Vec<&Block> {
        let mut all = vec![];
        for (_, block) in self.blocks.nodes() {
            all.push(block);
            all.extend(block.regions().into_iter().flat_map(Self::all_blocks));
        }
        all
    }

    /// Every state at any depth. Nested graphs are not entered.
    pub fn states(&self) -> impl Iterator<Item = &State> {
        self.all_blocks().into_iter().filter_map(Block::state)
    }

    pub fn states_mut(&mut self) -> Vec<&mut State> {
        let mut states = vec![];
        for block in self.blocks.nodes_mut() {
            if matches!(block.kind, BlockKind::State(_)) {
                states.extend(if let BlockKind::State(state) = &mut block.kind { Some(state) } else { None });
            } else {
                states.extend(block.regions_mut().into_iter().flat_map(Self::states_mut));
            }
        }
        states
    }
}
