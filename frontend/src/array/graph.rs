//! From a plan to its graph: a state with one map for each kernel.

use super::operation::Kind;
use super::plan::{Definition, Kernel, Local, Plan, local_name, local_number};
use super::{ArrayId, Program, Tags};
use crate::identity;
use crate::mapped::{Port, element, mapped};
use offlow_core::expr::{Code, Combiner, Statement};
use offlow_core::graph::{Block, Map, Memlet, NodeKind, Region, Tasklet};
use offlow_core::{Container, Diagnostic, Expr, Extra, Fault, Name, Range, Result, Sdfg, Subset};
use std::collections::{BTreeMap, BTreeSet};

const RESULT: &str = "__result";
const DEFAULT_BLOCK: u32 = 256;

impl Program {
    /// The arrays that get a kernel, in the order that they run, each with the arrays that it computes.
    pub fn kernels(&self, outputs: &[ArrayId]) -> Vec<(ArrayId, Vec<ArrayId>)> {
        Plan::new(self, outputs)
            .kernels
            .into_iter()
            .rev()
            .map(|it| (it.array, it.members.into_iter().collect()))
            .collect()
    }

    /// The inputs are its arguments, in order, and it returns the outputs, which must be distinct and computed.
    ///
    /// `retagged` has tags that take the place of a kernel's own. They do not change what is stored.
    pub fn to_sdfg(&self, name: &str, outputs: &[ArrayId], retagged: &BTreeMap<ArrayId, Tags>) -> Result<Sdfg> {
        let is_computed = |id: &ArrayId| self.nodes.get_index(id.0).is_some_and(|node| node.input.is_none());
        if !outputs.iter().all(is_computed) || outputs.iter().collect::<BTreeSet<_>>().len() != outputs.len() {
            return Err(Diagnostic::new(Fault::Argument, "the outputs must be distinct, and none of them an input"));
        }
        retagged.values().try_for_each(Tags::check)?;
        let stored: BTreeSet<_> = self.kernels(outputs).into_iter().map(|(array, _)| array).collect();
        let nodes = self.nodes.iter().enumerate().map(|(at, node)| {
            let (id, mut node) = (ArrayId(at), node.clone());
            // A block size keeps the loop optimiser from dissolving a kernel that was asked for.
            let is_asked_for = node.tags.wants_a_kernel() && !outputs.contains(&id);
            let is_kept = is_asked_for && !matches!(node.operation.kind, Kind::Reduction(..));
            node.tags =
                retagged.get(&id).map_or(node.tags, |tags| Tags { stored: Some(stored.contains(&id)), ..tags.clone() });
            node.tags.block_size = node.tags.block_size.or(is_kept.then_some(DEFAULT_BLOCK));
            // Arrays that their new tags make equal keep their numbers.
            node.tags.labels.push(at.to_string());
            node
        });
        let program = Self { nodes: nodes.collect(), inputs: self.inputs, arguments: self.arguments.clone() };
        let mut builder = Builder { plan: Plan::new(&program, outputs), sdfg: Sdfg::new(name), names: BTreeMap::new() };
        builder.declare(outputs);
        let blocks: Vec<_> = builder.plan.kernels.iter().rev().flat_map(|kernel| builder.blocks(kernel)).collect();
        Ok(Sdfg { body: Region::sequence(blocks), ..builder.sdfg })
    }
}

struct Builder<'a> {
    plan: Plan<'a>,
    sdfg: Sdfg,
    /// The container of each array that has one.
    names: BTreeMap<ArrayId, Name>,
}

/// An array with no axes has one element.
fn padded(subscripts: &[Expr]) -> Vec<Expr> {
    if subscripts.is_empty() { vec![0.into()] } else { subscripts.to_vec() }
}

impl Builder<'_> {
    fn declare(&mut self, outputs: &[ArrayId]) {
        let nodes = &self.plan.program.nodes;
        let inputs = (0..nodes.len()).map(ArrayId).filter(|id| nodes[id.0].input.is_some());
        for id in inputs.chain(self.plan.kernels.iter().rev().map(|kernel| kernel.array)) {
            let (node, output) = (&nodes[id.0], outputs.iter().position(|output| *output == id));
            let name: Name = match (node.input, output) {
                (Some(number), _) if let Some(name) = self.plan.program.arguments.get(number) => name.clone(),
                (Some(number), _) => format!("input{number}").into(),
                (_, Some(number)) => format!("__return_{number}").into(),
                _ => format!("{}_stored{}", node.tags.name.as_deref().unwrap_or("array"), id.0).into(),
            };
            let (shape, dtype) = (node.operation.shape(), node.operation.dtype());
            let container = match node.operation.kind {
                Kind::Value => Container::scalar(dtype),
                _ => Container::array(
                    dtype,
                    if shape.is_empty() { &[1] } else { shape }.iter().map(|&it| it.into()).collect(),
                ),
            };
            self.sdfg.arg_names.extend(node.input.map(|_| name.clone()));
            self.sdfg
                .containers
                .insert(name.clone(), Container { transient: node.input.is_none() && output.is_none(), ..container });
            self.names.insert(id, name);
        }
    }

    fn blocks(&self, kernel: &Kernel) -> Vec<Block> {
        let node = &self.plan.program.nodes[kernel.array.0];
        let (tags, rank) = (&node.tags, kernel.subscripts.len());
        let label = tags.name.clone().unwrap_or_else(|| format!("array{}", kernel.array.0).into());
        let block = |label: Name, params: &[(Name, i64)], code, mut ports: Vec<Port>, reduction: Option<_>| {
            let once = [("position".into(), 1)];
            let params = if params.is_empty() { &once } else { params };
            let params =
                params.iter().map(|(name, extent)| (name.clone(), Range::sized(0.into(), (*extent).into()))).collect();
            let written = Memlet::new(self.names[&kernel.array].clone(), Subset::point(padded(&kernel.subscripts)));
            ports.push(Port::new(RESULT.into(), Memlet { wcr: reduction.map(Combiner::Known), ..written }, true));
            let mut extra = Extra::default();
            if let [labels @ .., _] = &tags.labels[..]
                && !labels.is_empty()
            {
                extra.insert("offlow_tags", labels.into());
            }
            let map = Map {
                label: label.clone(),
                params,
                block_size: tags.block_size.map(|size| [size, 1, 1]),
                ..Map::default()
            };
            mapped(map, extra, NodeKind::Tasklet(Tasklet::new(label, Code::Python(code))), ports, &self.sdfg)
        };
        let start = kernel.reduction.map(|reduction| {
            let code = vec![Statement::assign(RESULT, identity(reduction, node.operation.dtype()))];
            block(format!("{label}_start").into(), &kernel.params[..rank], code, vec![], None)
        });
        let (code, ports) = self.code(kernel);
        start.into_iter().chain([block(label, &kernel.params, code, ports, kernel.reduction)]).collect()
    }

    /// The kernel's locals, each after those that it uses.
    fn in_order(&self, root: usize) -> Vec<usize> {
        let (mut order, mut seen, mut stack) = (vec![], BTreeSet::new(), vec![(root, false)]);
        while let Some((local, is_ready)) = stack.pop() {
            if is_ready {
                order.push(local);
            } else if seen.insert(local) {
                let Local { definition, subscripts, .. } = &self.plan.locals[local];
                let exprs = match definition {
                    Definition::Load => subscripts.iter().collect(),
                    Definition::Formula(value) | Definition::Fold(_, _, (_, value)) => vec![value],
                    Definition::Choice(condition, [(_, then), (_, otherwise)]) => vec![condition, then, otherwise],
                };
                stack.push((local, true));
                stack
                    .extend(exprs.into_iter().flat_map(Expr::names).filter_map(local_number).map(|used| (used, false)));
            }
        }
        order
    }

    fn code(&self, kernel: &Kernel) -> (Vec<Statement>, Vec<Port>) {
        let (mut bodies, mut ports) = (BTreeMap::<usize, Vec<Statement>>::new(), vec![]);
        let top = self.plan.locals[kernel.root].scope;
        for number in self.in_order(kernel.root) {
            let (local, name) = (&self.plan.locals[number], local_name(number));
            let dtype = self.plan.program.nodes[local.array.0].operation.dtype();
            let set = |value: Expr| Statement::Assign {
                target: Expr::Name(name.clone()),
                declared: Some(dtype.into()),
                value,
            };
            let mut ending = |scope: &usize, value| {
                [bodies.remove(scope).unwrap_or_default(), vec![Statement::assign(name.clone(), value)]].concat()
            };
            let statements = match &local.definition {
                Definition::Load => vec![set(self.load(number, local.scope == top, &mut ports))],
                Definition::Formula(value) => vec![set(value.clone())],
                Definition::Choice(condition, arms) => {
                    let [then, otherwise] = arms.each_ref().map(|(scope, value)| ending(scope, value.clone()));
                    vec![
                        Statement::Declare { name: name.clone(), dtype: dtype.into() },
                        Statement::If { condition: condition.clone(), then, otherwise },
                    ]
                }
                Definition::Fold(reduction, loops, (scope, value)) => {
                    let body =
                        ending(scope, Expr::binary(reduction.operator(), Expr::Name(name.clone()), value.clone()));
                    let around = |body, (variable, extent): &(Name, i64)| {
                        vec![Statement::For {
                            variable: variable.clone(),
                            start: 0.into(),
                            end: (*extent).into(),
                            step: 1.into(),
                            body,
                        }]
                    };
                    [vec![set(identity(*reduction, dtype))], loops.iter().rev().fold(body, around)].concat()
                }
            };
            bodies.entry(local.scope).or_default().extend(statements);
        }
        let result = Statement::assign(RESULT, Expr::Name(local_name(kernel.root)));
        ([bodies.remove(&top).unwrap_or_default(), vec![result]].concat(), ports)
    }

    /// An element that the map's parameters pick, and that is always read, has a memlet of its own.
    fn load(&self, number: usize, is_always_read: bool, ports: &mut Vec<Port>) -> Expr {
        let Local { array, subscripts, .. } = &self.plan.locals[number];
        let (data, is_direct) =
            (&self.names[array], !subscripts.iter().flat_map(Expr::names).any(|name| name.starts_with("__")));
        if subscripts.is_empty() || (is_always_read && is_direct) {
            let connector = Name::from(format!("__in{number}"));
            ports.push(Port::new(
                connector.clone(),
                Memlet::new(data.clone(), Subset::point(padded(subscripts))),
                false,
            ));
            return Expr::Name(connector);
        }
        let connector = Name::from(format!("__all{}", array.0));
        if !ports.iter().any(|port| port.connector == connector) {
            ports.push(Port::pointer(connector.clone(), data, false, &self.sdfg));
        }
        element(connector, subscripts.clone(), &self.sdfg.containers[data])
    }
}
