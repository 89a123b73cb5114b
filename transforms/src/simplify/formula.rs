//! Scalar dataflow as plain assignments, such as `C[i, j] = decay[0] * C[i, j] + total[0]`.

use super::steps::Step;
use offlow_core::expr::{BinaryOp, Code, Combiner, Function, Statement, UnaryOp};
use offlow_core::graph::{Edge, Memlet, Node, NodeId, NodeKind, State, Tasklet};
use offlow_core::{Container, ContainerKind, Expr, Name, Sdfg, Subset};
use std::collections::HashMap;

/// Sets one element. In `value`, every read of a container is an [`Expr::Index`], that of a scalar too.
#[derive(Clone, Debug)]
pub struct Formula {
    pub label: Name,
    pub data: Name,
    pub indices: Vec<Expr>,
    pub wcr: Option<Combiner>,
    pub value: Expr,
}

pub fn element(data: &Name, indices: Vec<Expr>) -> Expr {
    Expr::Index(Box::new(Expr::Name(data.clone())), indices)
}

/// The container and the indices, if this reads an element of one.
pub fn as_element<'a>(expr: &'a Expr, sdfg: &Sdfg) -> Option<(&'a Name, &'a [Expr])> {
    let Expr::Index(base, indices) = expr else { return None };
    base.as_name().filter(|name| sdfg.containers.contains_key(*name)).map(|name| (name, indices.as_slice()))
}

/// Whether any part of an expression passes the test.
pub fn holds_any(expr: &Expr, test: impl Fn(&Expr) -> bool) -> bool {
    let mut found = false;
    expr.walk(&mut |part| found = found || test(part));
    found
}

/// Whether this is integer arithmetic on symbols, of the kind that subsets and ranges may hold.
pub fn is_index_arithmetic(expr: &Expr, sdfg: &Sdfg) -> bool {
    use BinaryOp::{Add, FloorDiv, Max, Min, Mod, Mul, Sub};
    !holds_any(expr, |part| match part {
        Expr::Name(name) => {
            let declared =
                sdfg.constants.get(name).map(|constant| &constant.container.dtype).or(sdfg.symbols.get(name));
            let is_integer = declared.is_none_or(|dtype| dtype.scalar().is_some_and(|scalar| scalar.is_integer()));
            sdfg.containers.contains_key(name) || !is_integer
        }
        Expr::Int(_) | Expr::Unary(UnaryOp::Neg, _) => false,
        Expr::Binary(op, ..) => !matches!(op, Add | Sub | Mul | FloorDiv | Mod | Min | Max),
        _ => true,
    })
}

/// Whether a container is plain memory that holds numbers.
pub fn is_plain(container: &Container) -> bool {
    matches!(container.kind, ContainerKind::Scalar | ContainerKind::Array) && container.dtype.scalar().is_some()
}

/// An expression of control flow as the value of a formula, which reads every element whether it needs it or not.
pub fn as_dataflow(value: &Expr, sdfg: &Sdfg) -> Option<Expr> {
    let mut value = value.clone();
    match &value {
        Expr::Name(name) => {
            let Some(container) = sdfg.container(name) else { return Some(value) };
            let is_scalar = container.kind == ContainerKind::Scalar && sdfg.containers.contains_key(name);
            return (is_scalar && is_plain(container)).then(|| element(name, vec![Expr::Int(0)]));
        }
        Expr::Index(..) => {
            let (data, indices) = as_element(&value, sdfg)?;
            let container = &sdfg.containers[data];
            let fits = is_plain(container) && container.rank() == indices.len();
            let plain = fits && indices.iter().all(|index| is_index_arithmetic(index, sdfg));
            return plain.then(|| element(data, indices.iter().map(Expr::simplified).collect()));
        }
        Expr::Select(..) | Expr::Binary(BinaryOp::And | BinaryOp::Or, ..) => return None,
        Expr::Call(Function::Other(_), _) | Expr::Member(..) | Expr::Struct(..) | Expr::Text(_) | Expr::None => {
            return None;
        }
        _ => {}
    }
    for child in value.children_mut() {
        *child = as_dataflow(child, sdfg)?;
    }
    Some(value)
}

impl Formula {
    pub fn new(data: &Name, indices: Vec<Expr>, value: Expr) -> Self {
        Self { label: format!("set_{data}").into(), data: data.clone(), indices, wcr: None, value }
    }

    pub fn scalar(data: &Name, value: Expr) -> Self {
        Self::new(data, vec![Expr::Int(0)], value)
    }

    pub fn target(&self) -> Expr {
        element(&self.data, self.indices.clone())
    }

    /// What a tasklet computes, if it is one assignment to one element from single elements.
    pub fn of_tasklet(state: &State, id: NodeId, sdfg: &Sdfg) -> Option<Self> {
        let node = &state[id];
        let NodeKind::Tasklet(tasklet) = &node.kind else { return None };
        let Code::Python(code) = &tasklet.code else { return None };
        let [Statement::Assign { target: Expr::Name(output), declared: None, value }] = code.as_slice() else {
            return None;
        };
        let foreign =
            [&tasklet.code_global, &tasklet.code_init, &tasklet.code_exit].iter().any(|text| !text.is_empty());
        let beyond_formulas = holds_any(value, |part| match part {
            Expr::Name(name) => !node.inputs.contains_key(name) && (name == output || sdfg.container(name).is_some()),
            Expr::Index(base, _) => base.as_name().is_none_or(|name| node.inputs.contains_key(name)),
            Expr::Call(Function::Other(_), _) | Expr::Member(..) | Expr::Struct(..) | Expr::Text(_) | Expr::None => {
                true
            }
            _ => false,
        });
        if tasklet.side_effects || foreign || !tasklet.state_fields.is_empty() || beyond_formulas {
            return None;
        }
        let indices = |memlet: &Memlet, declared: &Option<_>| {
            let same_type =
                declared.as_ref().is_none_or(|ty| Some(ty) == sdfg.container(&memlet.data).map(|c| &c.dtype));
            point(&memlet.data, &memlet.subset, sdfg).filter(|_| same_type && !memlet.allow_oob)
        };
        let mut reads = HashMap::new();
        for link in state.incoming(id) {
            let Some(memlet) = &link.edge.memlet else { continue };
            let connector = link.edge.dst_connector.as_ref()?;
            reads.insert(connector, element(&memlet.data, indices(memlet, node.inputs.get(connector)?)?));
        }
        let outgoing = state.outgoing(id);
        let mut writes = outgoing.iter().filter_map(|link| link.edge.memlet.as_ref());
        let (Some(written), None) = (writes.next(), writes.next()) else { return None };
        let mut value = value.clone();
        value.substitute(&|name| reads.get(name).cloned());
        let indices = indices(written, node.outputs.get(output)?)?;
        Some(Self {
            label: tasklet.label.clone(),
            data: written.data.clone(),
            indices,
            wcr: written.wcr.clone(),
            value,
        })
    }

    /// A whole state in an order in which it can run, if it holds only such tasklets and copies of one element.
    pub fn of_state(state: &State, sdfg: &Sdfg) -> Option<Vec<Self>> {
        let is_scalar_work = |node: &Node| match &node.kind {
            NodeKind::Access(access) => sdfg.containers.get(&access.data).is_some_and(is_plain) && !access.setzero,
            kind => matches!(kind, NodeKind::Tasklet(_)),
        };
        if !state.nodes().all(|(_, node)| is_scalar_work(node)) {
            return None;
        }
        let mut formulas = vec![];
        for id in state.topological_order()? {
            let Some(destination) = state[id].data() else {
                formulas.push(Self::of_tasklet(state, id, sdfg)?);
                continue;
            };
            for link in state.incoming(id) {
                let Some((source, memlet)) = state[link.src].data().zip(link.edge.memlet.as_ref()) else { continue };
                let (from, to) = memlet.ends(source, destination);
                let value = element(source, point(source, from?, sdfg)?);
                let copy = Self::new(destination, point(destination, to?, sdfg)?, value);
                formulas.push(Self { wcr: memlet.wcr.clone(), ..copy });
            }
        }
        Some(formulas)
    }

    /// A state that holds this formula alone.
    pub fn into_step(self, sdfg: &Sdfg) -> Step {
        let mut builder = StateBuilder::default();
        builder.add(&self, sdfg);
        Step::state(self.label, builder.state)
    }

    /// The connector and the memlet of each element that is read, and the value in terms of those connectors.
    pub fn with_connectors(&self, sdfg: &Sdfg) -> (Vec<(Name, Memlet)>, Expr) {
        let mut inputs: Vec<(Name, Memlet)> = vec![];
        let mut value = self.value.clone();
        value.rewrite(&mut |part| {
            let Some((data, indices)) = as_element(part, sdfg) else { return };
            let memlet = Memlet::new(data.clone(), Subset::point(indices.iter().cloned()));
            let position = inputs.iter().position(|(_, known)| *known == memlet).unwrap_or_else(|| {
                let number = inputs.len();
                inputs.push((sdfg.fresh_name(&format!("{}_in{number}", data.replace('.', "_"))), memlet));
                number
            });
            *part = Expr::Name(inputs[position].0.clone());
        });
        (inputs, value)
    }
}

fn point(data: &Name, subset: &Subset, sdfg: &Sdfg) -> Option<Vec<Expr>> {
    let container = sdfg.containers.get(data).filter(|container| is_plain(container))?;
    let reads_data =
        |index: &Expr| holds_any(index, |part| part.as_name().is_some_and(|n| sdfg.container(n).is_some()));
    let indices = subset.starts();
    (subset.is_point() && subset.rank() == container.rank() && !indices.iter().any(reads_data)).then_some(indices)
}

/// Draws formulas as dataflow. None may write what an earlier one reads or writes.
#[derive(Default)]
pub struct StateBuilder {
    pub state: State,
    latest: HashMap<Name, NodeId>,
}

impl StateBuilder {
    pub fn add(&mut self, formula: &Formula, sdfg: &Sdfg) {
        let (inputs, value) = formula.with_connectors(sdfg);
        let written = Subset::point(formula.indices.iter().cloned());
        let same_type = |read: &Memlet| sdfg.containers[&read.data].dtype == sdfg.containers[&formula.data].dtype;
        let (source, edge) = match inputs.as_slice() {
            [(connector, read)]
                if value.as_name() == Some(connector)
                    && formula.wcr.is_none()
                    && read.data != formula.data
                    && same_type(read) =>
            {
                let copy = Memlet::copy(read.data.clone(), read.subset.clone(), written);
                (self.reader(&read.data), Edge::new(None, None, copy))
            }
            _ => {
                let output = sdfg.fresh_name(&format!("{}_out", formula.data.replace('.', "_")));
                let code = Code::Python(vec![Statement::assign(output.clone(), value)]);
                let mut node = Node::new(NodeKind::Tasklet(Tasklet::new(formula.label.clone(), code)));
                node.inputs.extend(inputs.iter().map(|(connector, _)| (connector.clone(), None)));
                node.outputs.insert(output.clone(), None);
                let sources: Vec<_> = inputs.iter().map(|(_, read)| self.reader(&read.data)).collect();
                let tasklet = self.state.add_node(node);
                for (source, (connector, read)) in sources.into_iter().zip(inputs) {
                    self.state.add_edge(source, tasklet, Edge::new(None, Some(&connector), read));
                }
                let memlet = Memlet { wcr: formula.wcr.clone(), ..Memlet::new(formula.data.clone(), written) };
                (tasklet, Edge::new(Some(&output), None, memlet))
            }
        };
        let target = self.state.add_node(Node::access(formula.data.clone()));
        self.state.add_edge(source, target, edge);
        self.latest.insert(formula.data.clone(), target);
    }

    fn reader(&mut self, data: &Name) -> NodeId {
        *self.latest.entry(data.clone()).or_insert_with(|| self.state.add_node(Node::access(data.clone())))
    }
}
