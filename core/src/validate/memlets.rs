//! The rules for edges and their memlets.

use super::Checker;
use crate::graph::{Edge, Link, Memlet, Node, NodeKind, State};
use crate::{Container, ContainerKind, DataType, Diagnostic, Expr, Fault, Result, Subset};

impl Checker<'_> {
    pub(super) fn memlet(&self, state: &State, link: Link<'_, Node, Edge>) -> Result<()> {
        let (src, dst) = (&state[link.src], &state[link.dst]);
        let Some(memlet) = &link.edge.memlet else {
            let ends = [(src, &link.edge.src_connector), (dst, &link.edge.dst_connector)];
            return match ends.iter().find_map(|(node, name)| name.as_ref().filter(|_| is_tasklet(node))) {
                Some(name) => Err(Diagnostic::invalid(format!("the edge at connector `{name}` carries no data"))),
                None => Ok(()),
            };
        };
        let Some(container) = self.sdfg.container(&memlet.data) else {
            // An access node of that name has reported it already.
            let is_reported = [src, dst].iter().any(|node| node.data() == Some(&memlet.data));
            let message = format!("a memlet names `{}`, but there is no such container", memlet.data);
            return if is_reported { Ok(()) } else { Err(Diagnostic::invalid(message)) };
        };
        rank(&memlet.data, &memlet.subset, container)?;
        if state.is_summary(link) {
            return Ok(());
        }
        let (first, last) = (state.path_start(link.id), state.path_end(link.id));
        let (source, destination) = (state[first.src].data(), state[last.dst].data());
        let ends = || source.into_iter().chain(destination);
        if ends().next().is_some()
            && !ends().any(|end| memlet.names(end) || end.starts_with(&format!("{}.", memlet.data)))
        {
            let ends = ends().map(|end| end.as_str()).collect::<Vec<_>>().join("` and `");
            return Err(Diagnostic::invalid(format!(
                "a memlet names `{}`, but its path ends at `{ends}`",
                memlet.data
            )));
        }
        let binds = |node, edge| state.binds_view(edge, node, self.sdfg);
        let is_nested = |node: &Node| matches!(node.kind, NodeKind::Nested(_));
        let only_points = is_nested(src)
            || is_nested(dst)
            || last.edge.dst_connector.as_deref() == Some("set")
            || binds(first.src, first.id)
            || binds(last.dst, last.id);
        if only_points {
            return Ok(());
        }
        if let Some((source, destination)) = source.zip(destination) {
            let other = if memlet.ends(source, destination).0 == Some(&memlet.subset) && memlet.names(source) {
                destination
            } else {
                source
            };
            self.copy(memlet, container, other)?;
        }
        bounds(memlet, &memlet.data, &memlet.subset, container)
    }

    /// A copy between the memlet's container and `name`.
    fn copy(&self, memlet: &Memlet, container: &Container, name: &str) -> Result<()> {
        let Some(other) = self.sdfg.container(name) else { return Ok(()) };
        let is_plain = |data: &Container| {
            !matches!(data.kind, ContainerKind::Stream { .. } | ContainerKind::Structure { .. })
                && !matches!(data.dtype, DataType::Vector(..))
        };
        if !is_plain(container) || !is_plain(other) {
            return Ok(());
        }
        let Some(region) = &memlet.other_subset else {
            return Err(Diagnostic::invalid(format!(
                "the copy between `{}` and `{name}` has only one subset",
                memlet.data
            )));
        };
        rank(name, region, other)?;
        let (here, there) = (memlet.subset.volume(), region.volume());
        if here != there && (here.clone() - there.clone()).simplified().as_int().is_some() {
            return Err(Diagnostic::invalid(format!(
                "a copy joins `{}[{}]` and `{name}[{region}]`, which hold {here} and {there} elements",
                memlet.data, memlet.subset
            )));
        }
        bounds(memlet, name, region, other)
    }
}

fn is_tasklet(node: &Node) -> bool {
    matches!(node.kind, NodeKind::Tasklet(_))
}

fn rank(name: &str, subset: &Subset, container: &Container) -> Result<()> {
    let (given, rank) = (subset.rank(), container.rank());
    if given == rank {
        return Ok(());
    }
    Err(Diagnostic::invalid(format!(
        "memlet `{name}[{subset}]` has {given} indices, but `{name}` has {rank} dimensions"
    )))
}

/// Refuses an access that is out of bounds whatever the symbols are.
fn bounds(memlet: &Memlet, name: &str, subset: &Subset, container: &Container) -> Result<()> {
    if memlet.dynamic || memlet.allow_oob {
        return Ok(());
    }
    let layout = container.shape.iter().zip(&container.offset);
    for (dimension, (range, (extent, offset))) in subset.0.iter().zip(layout).enumerate() {
        let is_outside = |index: &Expr| {
            let (names, sizes) = (index.names(), extent.names());
            let position = || index.clone() + offset.clone();
            (names.is_empty() && matches!(position().simplified(), Expr::Int(..0)))
                || (names == sizes && matches!((position() - extent.clone()).simplified(), Expr::Int(0..)))
        };
        let reaches_end = range.step == Expr::Int(1) && range.start != range.end;
        if (is_outside(&range.start) || (reaches_end && is_outside(&range.end)))
            && !matches!(range.size(), Expr::Int(..=0))
        {
            let message =
                format!("memlet `{name}[{subset}]` is out of bounds: dimension {dimension} has {extent} elements");
            return Err(Diagnostic::new(Fault::OutOfBounds, message));
        }
    }
    Ok(())
}
