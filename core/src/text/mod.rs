//! A graph as text that people can read and that tests can compare.
//!
//! It shows meaning only: no ids, no guids, and none of the outer memlets that merely summarise the inner ones.

mod dataflow;
mod diff;

pub use dataflow::{combiner, operation};
pub use diff::{Difference, diff};

use crate::expr::{Code, Statement};
use crate::graph::{Block, BlockKind, Jump, LoopTest, Region};
use crate::{Container, ContainerKind, Expr, Lifetime, Name, Sdfg, Storage};
use std::fmt::{Display, Write};

/// The whole graph, with one element to a line.
pub fn render(sdfg: &Sdfg) -> String {
    let mut text = String::new();
    graph(sdfg).print(0, &mut text);
    text
}

/// The body of a tasklet.
pub fn code(code: &Code) -> String {
    match code {
        Code::Python(body) => {
            let mut text = String::new();
            statements(body).iter().for_each(|item| item.print(0, &mut text));
            text
        }
        Code::Cpp(text) | Code::Unsupported { text, .. } => text.clone(),
    }
}

/// One line of the text form, with the lines indented below it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Item {
    /// What the element is, and what it is called.
    head: String,
    detail: String,
    children: Vec<Item>,
}

impl Item {
    fn new(head: impl Into<String>, detail: impl Into<String>) -> Self {
        Self { head: head.into(), detail: detail.into(), children: vec![] }
    }

    fn holding(mut self, children: impl IntoIterator<Item = Self>) -> Self {
        self.children.extend(children);
        self
    }

    fn line(&self) -> String {
        words([self.head.clone(), self.detail.clone()])
    }

    fn print(&self, depth: usize, text: &mut String) {
        _ = writeln!(text, "{:width$}{}", "", self.line(), width = 2 * depth);
        self.children.iter().for_each(|child| child.print(depth + 1, text));
    }
}

fn list<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// Joins the parts that are not empty.
fn words(parts: impl IntoIterator<Item = String>) -> String {
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" ")
}

fn when(holds: bool, text: impl Display) -> String {
    if holds { text.to_string() } else { String::new() }
}

fn quoted(text: &str) -> impl Iterator<Item = Item> {
    text.lines().filter(|line| !line.trim().is_empty()).map(|line| Item::new("|", line.trim_end()))
}

fn graph(sdfg: &Sdfg) -> Item {
    Item::new("graph", &*sdfg.name).holding(contents(sdfg))
}

fn contents(sdfg: &Sdfg) -> Vec<Item> {
    let mut items: Vec<_> = sdfg.containers.iter().map(|(name, data)| container(name, data)).collect();
    items.extend(sdfg.symbols.iter().map(|(name, dtype)| Item::new(format!("symbol {name}:"), dtype.to_string())));
    items.extend(sdfg.constants.iter().map(|(name, constant)| {
        Item::new(format!("constant {name}:"), format!("{} = {}", constant.container.dtype, list(&constant.values)))
    }));
    items.sort_by(|a, b| a.head.cmp(&b.head));
    let snippets = &sdfg.snippets;
    for (stage, table) in [("global", &snippets.global), ("init", &snippets.init), ("exit", &snippets.exit)] {
        items.extend(
            table.iter().map(|(target, text)| Item::new(format!("{stage} code {target}"), "").holding(quoted(text))),
        );
    }
    items.extend(region(&sdfg.body, sdfg));
    items
}

fn container(name: &str, data: &Container) -> Item {
    let (kind, members) = match &data.kind {
        ContainerKind::Scalar => ("scalar", vec![]),
        ContainerKind::Array => ("array", vec![]),
        ContainerKind::View => ("view", vec![]),
        ContainerKind::Reference => ("reference", vec![]),
        ContainerKind::Stream { .. } => ("stream", vec![]),
        ContainerKind::Structure { .. } | ContainerKind::Containers { .. } if data.is_view() => ("view", vec![]),
        ContainerKind::Structure { members, .. } => {
            ("structure", members.iter().map(|(name, member)| container(name, member)).collect())
        }
        ContainerKind::Containers { element, .. } => ("array", vec![container("element", element)]),
    };
    let dense = Container::array(crate::Scalar::Bool, data.shape.clone());
    let differ = |a: &[Expr], b: &[Expr]| !a.iter().map(Expr::simplified).eq(b.iter().map(Expr::simplified));
    let has_shape = !matches!(data.kind, ContainerKind::Scalar | ContainerKind::Structure { .. });
    let detail = words([
        format!("{}{}", data.dtype, when(has_shape, format_args!("[{}]", list(&data.shape)))),
        when(differ(&data.strides, &dense.strides), format_args!("strides({})", list(&data.strides))),
        when(differ(&data.offset, &dense.offset), format_args!("offset({})", list(&data.offset))),
        when(
            !data.is_view() && data.total_size.simplified() != dense.total_size,
            format_args!("size({})", data.total_size),
        ),
        when(data.start_offset != 0, format_args!("start({})", data.start_offset)),
        when(data.transient && !data.is_view(), "transient"),
        when(data.storage != Storage::Default, &data.storage),
        when(data.lifetime != Lifetime::Scope, format_args!("lifetime({})", data.lifetime)),
        when(data.may_alias, "may_alias"),
    ]);
    Item::new(format!("{kind} {name}:"), detail).holding(members)
}

/// Blocks in running order. A plain jump to the next block is left out.
fn region(region: &Region, sdfg: &Sdfg) -> Vec<Item> {
    let mut order: indexmap::IndexSet<_> = region.forward_order().into_iter().collect();
    order.extend(region.blocks.node_ids());
    let mut items = vec![];
    for (position, &id) in order.iter().enumerate() {
        items.push(block(&region.blocks[id], sdfg));
        let next = order.get_index(position + 1);
        match region.blocks.outgoing(id).as_slice() {
            [] => items.extend(next.map(|_| Item::new("end", ""))),
            [only] if only.edge.is_unconditional() && Some(&only.dst) == next => {
                let set = |(name, value): &(Name, Expr)| Item::new(format!("set {name} ="), value.to_string());
                items.extend(only.edge.assignments.iter().map(set));
            }
            jumps => items.extend(jumps.iter().map(|link| jump(link.edge, &region.blocks[link.dst].label))),
        }
    }
    items
}

fn jump(jump: &Jump, target: &str) -> Item {
    let condition = when(!jump.is_unconditional(), format_args!("if {}", jump.condition));
    let set = when(!jump.assignments.is_empty(), format_args!("with {}", assignments(&jump.assignments)));
    Item::new(format!("goto {target}"), words([condition, set]))
}

pub fn assignments(all: &[(Name, Expr)]) -> String {
    list(all.iter().map(|(name, value)| format!("{name} = {value}")))
}

fn block(block: &Block, sdfg: &Sdfg) -> Item {
    let item = |kind: &str, detail: String| Item::new(format!("{kind} {}", block.label), detail);
    match &block.kind {
        BlockKind::State(state) => item("state", String::new()).holding(dataflow::state(state, sdfg)),
        BlockKind::Region(inner) => item("region", String::new()).holding(region(inner, sdfg)),
        BlockKind::Loop(repeated) => {
            let test = match repeated.test {
                LoopTest::First => "",
                LoopTest::AfterUpdate => " tested after the update",
                LoopTest::BeforeUpdate => " tested before the update",
            };
            let (init, update) = (assignments(&repeated.init), assignments(&repeated.update));
            item("loop", format!("({init}; {}; {update}){test}", repeated.condition))
                .holding(region(&repeated.body, sdfg))
        }
        BlockKind::Branch(arms) => item("branch", String::new()).holding(arms.iter().map(|arm| {
            let head = if arm.condition.is_some() { "if" } else { "else" };
            Item::new(head, list(&arm.condition)).holding(region(&arm.body, sdfg))
        })),
        BlockKind::Break => item("break", String::new()),
        BlockKind::Continue => item("continue", String::new()),
        BlockKind::Return => item("return", String::new()),
    }
}

fn statements(body: &[Statement]) -> Vec<Item> {
    let mut items = vec![];
    for statement in body {
        match statement {
            Statement::Assign { target, declared, value } => {
                let dtype = declared.as_ref().map(|dtype| format!(": {dtype}")).unwrap_or_default();
                items.push(Item::new(format!("{target}{dtype} ="), value.to_string()));
            }
            Statement::Declare { name, dtype } => items.push(Item::new(format!("{name}:"), dtype.to_string())),
            Statement::If { condition, then, otherwise } => {
                items.push(Item::new("if", condition.to_string()).holding(statements(then)));
                items.extend((!otherwise.is_empty()).then(|| Item::new("else", "").holding(statements(otherwise))));
            }
            Statement::While { condition, body } => {
                items.push(Item::new("while", condition.to_string()).holding(statements(body)));
            }
            Statement::For { variable, start, end, step, body } => items.push(
                Item::new(format!("for {variable} in"), format!("range({start}, {end}, {step})"))
                    .holding(statements(body)),
            ),
            Statement::Break => items.push(Item::new("break", "")),
            Statement::Continue => items.push(Item::new("continue", "")),
            Statement::Evaluate(call) => items.push(Item::new("", call.to_string())),
        }
    }
    items
}
