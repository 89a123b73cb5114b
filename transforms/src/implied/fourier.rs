//! `fft-axis`: says along which axis the Fourier transforms of arrays with several axes go.
//!
//! DaCe saves `np.fft.fft(x, axis=0)` and `np.fft.fft(x)` as the same graph, so only the user knows. Afterwards each
//! transform reaches its operands through views that have the axis last.

use crate::Pass;
use offlow_core::graph::{Edge, LibraryOp, Memlet, Node, NodeId, NodeKind, State};
use offlow_core::{Container, ContainerKind, Diagnostic, Expr, Fault, Result, Sdfg};

pub const FFT_AXIS: Pass = Pass {
    name: "fft-axis",
    summary: "Names the axis of Fourier transforms over arrays of several axes, which DaCe does not save",
    options: &[
        ("axis", "counted from 0, or from the end if negative"),
        ("node", "the guid of the one transform that is meant (default: all whose axis is open)"),
    ],
    run: |sdfg, options, _| {
        let axis =
            options.value("axis")?.ok_or_else(|| Diagnostic::new(Fault::Option, "`fft-axis` needs an `axis`"))?;
        super::each_node(sdfg, &|state, id, sdfg| {
            let is_meant = options.text("node").is_none_or(|guid| state[id].guid == guid) && state.has_open_axis(id);
            if is_meant { put_axis_last(state, id, sdfg, axis).map(|()| true) } else { Ok(false) }
        })
    },
};

pub fn refuse_unknown_axis(state: &mut State, id: NodeId, _: &mut Sdfg) -> Result<bool> {
    state.refuse_open_axis(id).map(|()| false)
}

fn put_axis_last(state: &mut State, id: NodeId, sdfg: &mut Sdfg, axis: i64) -> Result<()> {
    let links = state.incoming(id).into_iter().chain(state.outgoing(id));
    let operands: Vec<_> =
        links.filter_map(|link| Some((link.id, link.src, link.dst, link.edge.memlet.clone()?))).collect();
    for (edge, source, destination, memlet) in operands {
        let rank = memlet.subset.rank() as i64;
        if !(-rank..rank).contains(&axis) {
            return Err(Diagnostic::new(
                Fault::Option,
                format!("`{}` has {rank} axes, so there is no axis {axis}", memlet.data),
            ));
        }
        let axis = axis.rem_euclid(rank) as usize;
        let viewed = sdfg.container(&memlet.data).ok_or_else(|| Diagnostic::invalid("an operand is no container"))?;
        let mut shape = memlet.subset.sizes();
        let steps = viewed.strides.iter().zip(&memlet.subset.0);
        let mut strides: Vec<_> =
            steps.map(|(stride, range)| Expr::product([stride.clone(), range.step.clone()])).collect();
        if shape[axis] == Expr::Int(1) {
            return Err(Diagnostic::unsupported(format!(
                "a Fourier transform along an axis of `{}` that has one element",
                memlet.data
            )));
        }
        shape[axis..].rotate_left(1);
        strides[axis..].rotate_left(1);
        let dense = Container::array(viewed.dtype.clone(), shape).transient();
        let view = Container { kind: ContainerKind::View, strides, storage: viewed.storage.clone(), ..dense };
        let name = sdfg.fresh_name(&format!("{}_axis_last", memlet.data));
        let (whole, between) = (view.whole(), state.add_node(Node::access(name.clone())));
        sdfg.containers.insert(name.clone(), view);
        let binding = Memlet { other_subset: Some(whole.clone()), wcr: None, ..memlet.clone() };
        let through = Memlet { wcr: memlet.wcr, ..Memlet::new(name, whole) };
        let Edge { src_connector, dst_connector, .. } = state.remove_edge(edge).unwrap_or_default();
        let (src_connector, dst_connector) = (src_connector.as_deref(), dst_connector.as_deref());
        if destination == id {
            state[between].inputs.insert("views".into(), None);
            state.add_edge(source, between, Edge::new(src_connector, Some("views"), binding));
            state.add_edge(between, id, Edge::new(None, dst_connector, through));
        } else {
            state[between].outputs.insert("views".into(), None);
            state.add_edge(id, between, Edge::new(src_connector, None, through));
            state.add_edge(between, destination, Edge::new(Some("views"), dst_connector, binding));
        }
    }
    if let NodeKind::Library(library) = &mut state[id].kind
        && let LibraryOp::Fft { along_last_axis, .. } = &mut library.op
    {
        *along_last_axis = true;
    }
    Ok(())
}
