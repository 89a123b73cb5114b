//! Shrinks a graph for as long as it keeps a property.

use super::drop_unused;
use offlow_core::expr::{Code, Statement};
use offlow_core::graph::{Block, BlockId, BlockKind, Edge, EdgeId, Jump, NodeId, NodeKind, Region, State};
use offlow_core::validate::validate;
use offlow_core::{Expr, Name, Result, Sdfg};

/// Returns a graph that is still `interesting`, and that no single cut leaves so. It has no more faults than `sdfg`.
///
/// Cuts are tried in runs that halve in length, so a large graph with a small core takes few trials.
pub fn reduce(sdfg: &Sdfg, mut interesting: impl FnMut(&Sdfg) -> Result<bool>) -> Result<Sdfg> {
    let (mut best, faults) = (sdfg.clone(), validate(sdfg).len());
    loop {
        let mut progressed = false;
        for kind in [Kind::Blocks, Kind::Nodes, Kind::Details] {
            let mut length = if kind == Kind::Details { 1 } else { (Cuts::count(&best, kind) / 2).max(1) };
            while length > 0 {
                let mut skipped = 0;
                while let Some(candidate) = Cuts::apply(&best, kind, skipped, length) {
                    if candidate != best && validate(&candidate).len() <= faults && interesting(&candidate)? {
                        (best, progressed) = (candidate, true);
                    } else {
                        skipped += length;
                    }
                }
                length /= 2;
            }
        }
        if !progressed {
            return Ok(best);
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// Whole states, loops and branches.
    Blocks,
    /// Maps, tasklets, calls and copies.
    Nodes,
    /// Conditions, assignments, inputs, and the parts of expressions.
    Details,
}

/// Walks the possible cuts of one kind in order, and makes a run of them.
struct Cuts {
    kind: Kind,
    seen: usize,
    chosen: std::ops::Range<usize>,
}

impl Cuts {
    fn count(sdfg: &Sdfg, kind: Kind) -> usize {
        let mut cuts = Self { kind, seen: 0, chosen: 0..0 };
        cuts.graph(&mut sdfg.clone());
        cuts.seen
    }

    fn apply(sdfg: &Sdfg, kind: Kind, skipped: usize, length: usize) -> Option<Sdfg> {
        let (mut cuts, mut candidate) = (Self { kind, seen: 0, chosen: skipped..skipped + length }, sdfg.clone());
        cuts.graph(&mut candidate);
        (cuts.seen > skipped).then_some(candidate)
    }

    /// Whether to make the next cut, if it is of the kind in hand.
    fn takes(&mut self, kind: Kind) -> bool {
        self.seen += usize::from(kind == self.kind);
        kind == self.kind && self.chosen.contains(&(self.seen - 1))
    }

    fn graph(&mut self, sdfg: &mut Sdfg) {
        self.region(&mut sdfg.body);
        if self.takes(Kind::Details) {
            drop_unused(sdfg);
        }
    }

    fn region(&mut self, region: &mut Region) {
        for id in region.blocks.node_ids() {
            let is_empty = region.blocks[id].state().is_some_and(|state| state.node_count() == 0);
            if (!is_empty || can_bypass(region, id)) && self.takes(Kind::Blocks) {
                region.blocks[id].kind = BlockKind::State(State::default());
                bypass(region, id);
            } else {
                self.block(&mut region.blocks[id].kind);
            }
        }
        for jump in region.blocks.edges_mut() {
            jump.assignments.retain(|_| !self.takes(Kind::Details));
        }
    }

    fn block(&mut self, kind: &mut BlockKind) {
        match kind {
            BlockKind::State(state) => self.state(state),
            BlockKind::Region(region) => self.region(region),
            BlockKind::Loop(repeated) => match self.takes(Kind::Details) {
                true => *kind = BlockKind::Region(first_trip(std::mem::take(&mut repeated.body), &repeated.init)),
                false => self.region(&mut repeated.body),
            },
            BlockKind::Branch(arms) => match arms.iter().position(|_| self.takes(Kind::Details)) {
                Some(kept) => *kind = BlockKind::Region(arms.swap_remove(kept).body),
                None => arms.iter_mut().for_each(|arm| self.region(&mut arm.body)),
            },
            BlockKind::Break | BlockKind::Continue | BlockKind::Return => {}
        }
    }

    fn state(&mut self, state: &mut State) {
        let Ok(scopes) = state.scopes() else { return };
        for id in state.node_ids() {
            if !state.contains(id) || state[id].is_exit() {
                continue;
            }
            if self.takes(Kind::Nodes) {
                let inside =
                    if state[id].is_entry() { [scopes.inside(id), vec![scopes.exit(id)]].concat() } else { vec![] };
                inside.into_iter().chain([id]).for_each(|node| remove(state, node));
                continue;
            }
            match &mut state[id].kind {
                NodeKind::Nested(nested) => {
                    self.graph(&mut nested.sdfg);
                    disconnect_unused(state, id);
                }
                NodeKind::Tasklet(tasklet) => {
                    if let Code::Python(statements) = &mut tasklet.code {
                        self.statements(statements);
                        disconnect_unused(state, id);
                    }
                }
                _ => {}
            }
        }
        for id in state.node_ids() {
            let mut edges = state.incoming(id).into_iter().chain(state.outgoing(id));
            if state[id].data().is_some() && edges.all(|link| link.edge.memlet.is_none()) {
                remove(state, id);
            }
        }
    }

    fn statements(&mut self, statements: &mut [Statement]) {
        for statement in statements {
            if let Statement::Assign { value, .. } = statement {
                self.expression(value);
            }
        }
    }

    /// An expression may give way to one of its operands.
    fn expression(&mut self, expr: &mut Expr) {
        if matches!(expr, Expr::Index(..) | Expr::Member(..)) {
            return;
        }
        match expr.children().into_iter().find(|_| self.takes(Kind::Details)).cloned() {
            Some(operand) => *expr = operand,
            None => expr.children_mut().into_iter().for_each(|operand| self.expression(operand)),
        }
    }
}

/// Whether an empty block only hands control on.
fn can_bypass(region: &Region, id: BlockId) -> bool {
    let is_plain = |jump: &Jump| jump.is_unconditional() && jump.assignments.is_empty();
    match (&region.blocks.incoming(id)[..], &region.blocks.outgoing(id)[..]) {
        ([before], []) => is_plain(before.edge) && region.blocks.outgoing(before.src).len() == 1,
        ([], [after]) => is_plain(after.edge) && region.blocks.incoming(after.dst).len() == 1,
        ([before], [after]) => is_plain(after.edge) && after.dst != id && region.blocks.outgoing(before.src).len() == 1,
        _ => false,
    }
}

fn bypass(region: &mut Region, id: BlockId) {
    if !can_bypass(region, id) {
        return;
    }
    let next = region.blocks.successors(id).next();
    let before = region.blocks.incoming(id).first().map(|link| (link.id, link.src));
    if let Some(((jump, source), next)) = before.zip(next) {
        region.blocks.reconnect(jump, source, next);
    }
    region.blocks.remove_node(id);
    if region.start == Some(id) {
        region.start = next;
    }
}

fn first_trip(mut body: Region, init: &[(Name, Expr)]) -> Region {
    let label = format!("init_{}", body.blocks.node_count());
    let first = body.blocks.add_node(Block::new(label, BlockKind::State(State::default())));
    if let Some(second) = body.start.replace(first) {
        body.blocks.add_edge(first, second, Jump { assignments: init.to_vec(), ..Jump::default() });
    }
    body
}

/// Cuts the connectors that a tasklet's code, or a nested graph, no longer has a use for.
fn disconnect_unused(state: &mut State, id: NodeId) {
    let is_used = |name: &Name| match &state[id].kind {
        NodeKind::Nested(nested) => nested.sdfg.containers.contains_key(name),
        NodeKind::Tasklet(tasklet) => match &tasklet.code {
            Code::Python(code) => code.iter().flat_map(Statement::exprs).any(|expr| expr.names().contains(name)),
            _ => true,
        },
        _ => true,
    };
    let inputs = state.incoming(id).into_iter().map(|link| (link.id, &link.edge.dst_connector));
    let outputs = state.outgoing(id).into_iter().map(|link| (link.id, &link.edge.src_connector));
    let unused = inputs.chain(outputs).filter(|(_, connector)| connector.as_ref().is_some_and(|name| !is_used(name)));
    unused.map(|(edge, _)| edge).collect::<Vec<_>>().into_iter().for_each(|edge| empty_path(state, edge));
}

/// Makes an edge only order its ends, and so the rest of its path, as far as nothing else uses that.
fn empty_path(state: &mut State, edge: EdgeId) {
    let before = state.edges_before(edge).into_iter().filter(|before| state.edges_after(before.id).len() == 1);
    let after = state.edges_after(edge).into_iter().filter(|after| state.edges_before(after.id).len() == 1);
    let rest: Vec<_> = before.chain(after).map(|link| link.id).collect();
    let (src, dst) = (state.link(edge).src, state.link(edge).dst);
    let Edge { src_connector, dst_connector, .. } = std::mem::take(state.edge_mut(edge));
    if let Some(name) =
        src_connector.filter(|name| state.outgoing(src).iter().all(|l| l.edge.src_connector.as_ref() != Some(name)))
    {
        state[src].outputs.shift_remove(&name);
    }
    if let Some(name) =
        dst_connector.filter(|name| state.incoming(dst).iter().all(|l| l.edge.dst_connector.as_ref() != Some(name)))
    {
        state[dst].inputs.shift_remove(&name);
    }
    rest.into_iter().for_each(|edge| empty_path(state, edge));
}

/// Whatever came before the node still comes before whatever came after it.
fn remove(state: &mut State, id: NodeId) {
    if !state.contains(id) {
        return;
    }
    let edges: Vec<_> = state.incoming(id).into_iter().chain(state.outgoing(id)).map(|link| link.id).collect();
    edges.into_iter().for_each(|edge| empty_path(state, edge));
    let (before, after): (Vec<_>, Vec<_>) = (state.predecessors(id).collect(), state.successors(id).collect());
    state.remove_node(id);
    for (&src, &dst) in before.iter().flat_map(|src| after.iter().map(move |dst| (src, dst))) {
        if !state.successors(src).any(|known| known == dst) {
            state.add_edge(src, dst, Edge::default());
        }
    }
}
