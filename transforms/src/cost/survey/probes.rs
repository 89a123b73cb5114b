//! The tasklets and statements that count visits while a graph runs.

use crate::cost::COUNTERS;
use offlow_core::expr::{BinaryOp, Code, Combiner, Reduction, Statement};
use offlow_core::graph::{Block, BlockKind, Edge, Memlet, Node, NodeId, NodeKind, Scopes, State, Tasklet};
use offlow_core::{Container, Expr, Name, Range, Scalar, Sdfg, Subset};

fn local(counter: usize) -> Name {
    format!("__visits_{counter}").into()
}

fn connector(counter: usize) -> Name {
    format!("__visited_{counter}").into()
}

pub(super) fn increment(counter: usize) -> Statement {
    Statement::assign(local(counter), Expr::Name(local(counter)) + 1.into())
}

/// A tasklet's code, between the statements that start its counts and those that send them out.
pub(super) fn around(code: Vec<Statement>, counters: &[usize]) -> Vec<Statement> {
    let starts = counters.iter().map(|&counter| Statement::assign(local(counter), Expr::Int(0).cast(Scalar::I64)));
    let ends = counters.iter().map(|&counter| Statement::assign(connector(counter), Expr::Name(local(counter))));
    starts.chain(code).chain(ends).collect()
}

pub(super) fn volume(sizes: Vec<Expr>) -> Expr {
    let factor = |size: Expr| Expr::binary(BinaryOp::Max, size.cast(Scalar::I64), 0.into());
    sizes.into_iter().map(factor).fold(1.into(), |product, factor| product * factor)
}

/// A state that counts its visits.
pub(super) fn block(counter: usize) -> Block {
    let mut state = State::default();
    add(&mut state, &Scopes::default(), None, counter, 1.into());
    Block::new(local(counter), BlockKind::State(state))
}

/// Adds `amount` to a counter on each visit to a scope.
pub(super) fn add(state: &mut State, scopes: &Scopes, scope: Option<NodeId>, counter: usize, amount: Expr) {
    let code = Code::Python(vec![Statement::assign(connector(counter), amount)]);
    let id = state.add_node(Node::new(NodeKind::Tasklet(Tasklet::new(local(counter), code))));
    if let Some(entry) = scope {
        state.add_edge(entry, id, Edge::default());
    }
    lead_out(state, scopes, (id, scope), connector(counter), Range::point((counter as i64).into()));
}

pub(super) fn connect_counter(state: &mut State, scopes: &Scopes, tasklet: NodeId, counter: usize) {
    lead_out(
        state,
        scopes,
        (tasklet, scopes.parent(tasklet)),
        connector(counter),
        Range::point((counter as i64).into()),
    );
}

/// The range is set by [`declare`], once the counters are numbered.
pub(super) fn connect_graph(state: &mut State, scopes: &Scopes, nested: NodeId) {
    lead_out(state, scopes, (nested, scopes.parent(nested)), COUNTERS.into(), Range::inclusive(0.into(), Expr::None));
}

fn lead_out(
    state: &mut State,
    scopes: &Scopes,
    (mut from, mut scope): (NodeId, Option<NodeId>),
    mut output: Name,
    range: Range,
) {
    let memlet = Memlet { wcr: Some(Combiner::Known(Reduction::Sum)), ..Memlet::new(COUNTERS, Subset(vec![range])) };
    state[from].outputs.insert(output.clone(), None);
    while let Some(entry) = scope {
        let exit = scopes.exit(entry);
        let [inward, outward] =
            ["IN", "OUT"].map(|side| Name::from(format!("{side}_{COUNTERS}{}", state[exit].inputs.len())));
        state[exit].inputs.insert(inward.clone(), None);
        state[exit].outputs.insert(outward.clone(), None);
        state.add_edge(from, exit, Edge::new(Some(&output), Some(&inward), memlet.clone()));
        (from, output, scope) = (exit, outward, scopes.parent(entry));
    }
    let counters = state.add_node(Node::access(COUNTERS));
    state.add_edge(from, counters, Edge::new(Some(&output), None, memlet));
}

/// Declares the counters in each graph that has probes.
pub(super) fn declare(sdfg: &mut Sdfg, count: usize) {
    if count == 0 {
        return;
    }
    let (array, mut has_probes) = (Container::array(Scalar::I64, vec![(count as i64).into()]), false);
    for state in sdfg.body.states_mut() {
        for memlet in state.edges_mut().filter_map(|edge| edge.memlet.as_mut()).filter(|it| it.data == COUNTERS) {
            has_probes = true;
            if memlet.subset.0[0].end == Expr::None {
                (memlet.subset, memlet.dynamic) = (array.whole(), true);
            }
        }
    }
    if has_probes {
        sdfg.containers.insert(COUNTERS.into(), array);
        sdfg.nested_mut().for_each(|nested| declare(&mut nested.sdfg, count));
    }
}
