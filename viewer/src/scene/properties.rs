//! Every property of each part of a graph, as text. Those that are empty or switched off are left out.

use super::Properties;
use offlow_core::expr::Code;
use offlow_core::graph::{Arm, Block, BlockKind, Connectors, Edge, Jump, LoopTest, Map, Node, NodeKind, Passing};
use offlow_core::{Container, ContainerKind, Extra, Sdfg, text};
use std::fmt::Display;

impl Properties {
    fn of(extra: &Extra) -> Self {
        Self { known: vec![], extra: extra.clone() }
    }

    fn with(mut self, name: &'static str, value: impl Display) -> Self {
        let value = value.to_string();
        self.known.extend((!value.trim().is_empty()).then(|| (name, value.trim_end().into())));
        self
    }

    fn flag(self, name: &'static str, is_set: bool) -> Self {
        self.with(name, if is_set { "yes" } else { "" })
    }

    fn list(self, name: &'static str, items: impl IntoIterator<Item = impl Display>) -> Self {
        self.with(name, joined(items, ", "))
    }

    fn lines(self, name: &'static str, items: impl IntoIterator<Item = impl Display>) -> Self {
        self.with(name, joined(items, "\n"))
    }

    fn connectors(self, name: &'static str, all: &Connectors) -> Self {
        self.list(
            name,
            all.iter().map(|(name, dtype)| dtype.as_ref().map_or(name.to_string(), |dtype| format!("{name}: {dtype}"))),
        )
    }

    fn contents(self, sdfg: &Sdfg) -> Self {
        let typed = |(name, own): (_, &Container)| format!("{name}: {}[{}]", own.dtype, joined(&own.shape, ", "));
        self.list("argument order", &sdfg.arg_names)
            .lines("arguments", sdfg.containers.iter().filter(|(_, own)| !own.transient).map(typed))
            .lines("transients", sdfg.containers.iter().filter(|(_, own)| own.transient).map(typed))
            .lines("symbols", sdfg.symbols.iter().map(|(name, dtype)| format!("{name}: {dtype}")))
            .lines(
                "constants",
                sdfg.constants.iter().map(|(name, own)| format!("{name} = {}", joined(&own.values, ", "))),
            )
            .lines("global code", sdfg.snippets.global.values())
            .lines("init code", sdfg.snippets.init.values())
            .lines("exit code", sdfg.snippets.exit.values())
    }
}

fn joined(items: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

pub(super) fn ranges(map: &Map) -> String {
    joined(map.params.iter().map(|(name, range)| format!("{name} = {range}")), ", ")
}

pub(super) fn is_pinned(node: &Node) -> bool {
    match &node.kind {
        NodeKind::MapEntry(map) => map.host_map,
        NodeKind::Library(library) => library.host_map,
        _ => false,
    }
}

pub(super) fn graph(sdfg: &Sdfg) -> Properties {
    Properties::of(&sdfg.extra).contents(sdfg)
}

pub(super) fn container(own: &Container) -> Properties {
    let all = Properties::of(&own.extra);
    match &own.kind {
        ContainerKind::Scalar => all.with("container", "scalar"),
        ContainerKind::Array => all.with("container", "array"),
        ContainerKind::View => all.with("container", "view"),
        ContainerKind::Reference => all.with("container", "reference"),
        ContainerKind::Stream { buffer_size } => all.with("container", "stream").with("buffer size", buffer_size),
        ContainerKind::Structure { members, .. } => all.with("container", "structure").list("members", members.keys()),
        ContainerKind::Containers { element, .. } => all.with("container", format_args!("array of {}", element.dtype)),
    }
    .with("type", &own.dtype)
    .list("shape", &own.shape)
    .list("strides", &own.strides)
    .list("offset", &own.offset)
    .with("total size", &own.total_size)
    .list("start offset", Some(own.start_offset).filter(|&start| start != 0))
    .flag("transient", own.transient)
    .with("storage", &own.storage)
    .with("lifetime", own.lifetime)
    .flag("may alias", own.may_alias)
}

pub(super) fn block(block: &Block) -> Properties {
    let all = Properties::of(&block.extra).with("guid", &block.guid);
    let BlockKind::Loop(repeated) = &block.kind else { return all };
    let test = match repeated.test {
        LoopTest::First => "first",
        LoopTest::AfterUpdate => "after the update",
        LoopTest::BeforeUpdate => "before the update",
    };
    all.list("variable", &repeated.variable)
        .with("start", text::assignments(&repeated.init))
        .with("condition", &repeated.condition)
        .with("update", text::assignments(&repeated.update))
        .with("tested", test)
}

pub(super) fn arm(arm: &Arm) -> Properties {
    Properties::of(&arm.extra).list("condition", &arm.condition)
}

pub(super) fn jump(jump: &Jump) -> Properties {
    let assignments = jump.assignments.iter().map(|(name, value)| format!("{name} = {value}"));
    Properties::of(&jump.extra).with("condition", &jump.condition).lines("assignments", assignments)
}

/// A node, with its exit if it opens a scope.
pub(super) fn node(node: &Node, exit: Option<&Node>) -> Properties {
    let all = Properties::of(&node.extra);
    match &node.kind {
        NodeKind::Access(access) => all.flag("set to zero", access.setzero),
        NodeKind::Tasklet(tasklet) => match &tasklet.code {
            Code::Python(_) => all.with("language", "Python"),
            Code::Cpp(_) => all.with("language", "C++"),
            Code::Unsupported { language, reason, .. } => all.with("language", language).with("unsupported", reason),
        }
        .with("code", text::code(&tasklet.code))
        .flag("side effects", tasklet.side_effects)
        .with("global code", &tasklet.code_global)
        .with("init code", &tasklet.code_init)
        .with("exit code", &tasklet.code_exit)
        .lines("state fields", &tasklet.state_fields),
        NodeKind::MapEntry(map) => all.with("ranges", ranges(map)).list("block size", map.block_size.iter().flatten()),
        NodeKind::ConsumeEntry(consume) => all
            .with("workers", format_args!("{} = 0:{}", consume.worker, consume.workers))
            .list("until", &consume.condition)
            .with("chunk size", consume.chunk_size),
        NodeKind::Exit(_) => all,
        NodeKind::Nested(nested) => all
            .with("graph", &nested.sdfg.name)
            .lines("symbol mapping", nested.symbol_mapping.iter().map(|(name, value)| format!("{name} = {value}")))
            .with("passing", if nested.passing == Passing::Whole { "whole containers" } else { "windows" })
            .flag("never inlined", nested.no_inline)
            .contents(&nested.sdfg),
        NodeKind::Library(library) => all.with("operation", text::operation(&library.op)),
    }
    .list("schedule", node.schedule())
    .flag("pinned to the host", is_pinned(node))
    .connectors("inputs", &node.inputs)
    .connectors("outputs", &exit.unwrap_or(node).outputs)
    .with("guid", &node.guid)
    .list("guid of the exit", exit.map(|exit| &exit.guid))
}

pub(super) fn edge(edge: &Edge) -> Properties {
    let all = Properties::of(&edge.extra);
    match &edge.memlet {
        None => all,
        Some(memlet) => all
            .with("data", &memlet.data)
            .with("subset", &memlet.subset)
            .list("other subset", &memlet.other_subset)
            .list("volume", &memlet.volume)
            .list("accumulates by", memlet.wcr.as_ref().map(text::combiner))
            .flag("not atomic", memlet.wcr_nonatomic)
            .flag("dynamic", memlet.dynamic)
            .flag("may be out of bounds", memlet.allow_oob),
    }
    .list("from connector", &edge.src_connector)
    .list("to connector", &edge.dst_connector)
}
