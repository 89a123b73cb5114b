//! DaCe's own expansion of a reduction for the GPU ends in a call of `warpReduce`, whose result thread 0 stores.
//!
//! ```text
//! map t:  acc = ...; acc = warpReduce(acc)          map t:  acc = ...; parts[t] = acc
//! if threadIdx.x == 0: out = acc              =>    out = parts[0] + parts[1] + ...
//! ```

use super::threads::{as_map, position_in};
use offlow_core::expr::{Code, Reduction, Statement};
use offlow_core::graph::{Memlet, Node, NodeId, NodeKind, State, Tasklet};
use offlow_core::{Container, Diagnostic, Expr, Name, Result, Sdfg, Subset};

const WARP: i64 = 32;

pub fn through_an_array(state: &mut State, id: NodeId, sdfg: &mut Sdfg) -> Result<bool> {
    let call =
        state[id].foreign_text().and_then(|text| text.strip_prefix("__out = dace::warpReduce<dace::ReductionType::"));
    let Some((kind, _)) = call.and_then(|rest| rest.trim_end().strip_suffix(">::reduce(__a);")?.split_once(',')) else {
        return Ok(false);
    };
    let reduction = match kind {
        "Sum" => Reduction::Sum,
        "Product" => Reduction::Product,
        "Min" => Reduction::Min,
        "Max" => Reduction::Max,
        _ => return Err(Diagnostic::unsupported(format!("a warp reduction of the kind `{kind}`"))),
    };
    rewrite(state, id, sdfg, reduction).map(|()| true).ok_or_else(|| {
        Diagnostic::unsupported("a warp reduction must end a map of one warp's threads, and serve one tasklet after it")
    })
}

fn rewrite(state: &mut State, id: NodeId, sdfg: &mut Sdfg, reduction: Reduction) -> Option<()> {
    let threads = as_map(&state[state.scopes().ok()?.parent(id)?])?;
    let count =
        Expr::product(threads.params.iter().map(|(_, range)| range.size())).as_int().filter(|&it| it == WARP)?;
    let [inner] = state.outgoing(id)[..] else { return None };
    let [outer] = state.edges_after(inner.id)[..] else { return None };
    let [read] = state.outgoing(outer.dst)[..] else { return None };
    let dtype = sdfg.container(state[outer.dst].data()?)?.dtype.clone();
    let (parts, own) = (sdfg.fresh_name("parts"), Subset::point([position_in(threads)]));
    let container = Container::array(dtype, vec![count.into()]).transient();
    let (result, reader, connector) = (outer.dst, read.dst, read.edge.dst_connector.clone()?);

    for (edge, subset) in [(inner.id, own), (outer.id, container.whole()), (read.id, container.whole())] {
        state.edge_mut(edge).memlet = Some(Memlet::new(parts.clone(), subset));
    }
    sdfg.containers.insert(parts.clone(), container);
    state[result] = Node::access(parts);
    state[id].kind =
        NodeKind::Tasklet(Tasklet::new("part", Code::Python(vec![Statement::assign("__out", Expr::name("__a"))])));

    let part = |thread: i64| Expr::Index(Box::new(Expr::Name(connector.clone())), vec![thread.into()]);
    let total = (1..count).fold(part(0), |total, next| Expr::binary(reduction.operator(), total, part(next)));
    state[reader].inputs.insert(connector.clone(), None);
    let NodeKind::Tasklet(Tasklet { code: Code::Python(code), .. }) = &mut state[reader].kind else { return None };
    for expr in code.iter_mut().flat_map(Statement::exprs_mut) {
        expr.substitute(&|name: &Name| (*name == connector).then(|| total.clone()));
        expr.rewrite(&mut |part| match part {
            Expr::Member(base, _) if **base == Expr::name("threadIdx") => *part = Expr::Int(0),
            _ => {}
        });
    }
    Some(())
}
