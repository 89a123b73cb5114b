//! An assignment outside any launch: one tasklet, whose memlets name the very elements that it touches.
//!
//! ```text
//! h[bin[i]] = h[bin[i]] + w[i]   =>   at = bin[i];  tasklet reads h[at], w[i] and writes h[at]
//! ```

use super::graph::Builder;
use crate::is_arithmetic;
use crate::mapped::{Port, element};
use offlow_core::expr::{BinaryOp, Code, Reduction, Statement};
use offlow_core::graph::{Block, BlockKind, Edge, Jump, Memlet, Node, NodeKind, Region, State, Tasklet};
use offlow_core::{Expr, Name, Scalar, Sdfg, Subset};
use std::collections::BTreeMap;

const RESULT: &str = "__result";

impl Builder<'_> {
    pub fn serial(&mut self, target: &Expr, reduction: Option<Reduction>, value: &Expr, sdfg: &mut Sdfg) -> Block {
        let label = self.label();
        let mut value =
            reduction.map_or(value.clone(), |it| Expr::binary(it.operator(), target.clone(), value.clone()));
        let (name, subscripts) = self.nest.access(target).map(|(name, all)| (name.clone(), all)).unwrap_or_default();
        // A subscript that depends on data is read into a symbol first.
        let (mut subscripts, mut assignments) = (subscripts.to_vec(), vec![]);
        for (axis, subscript) in subscripts.iter_mut().enumerate().filter(|(_, it)| !self.is_symbolic(it)) {
            let symbol = Name::from(format!("__{label}_at{axis}"));
            sdfg.symbols.insert(symbol.clone(), Scalar::I64.into());
            assignments.push((symbol.clone(), self.steering(subscript, sdfg)));
            *subscript = Expr::Name(symbol);
        }
        if !assignments.is_empty() {
            let same = Expr::Index(Box::new(Expr::Name(name.clone())), subscripts.clone());
            value.rewrite(&mut |part| part.clone_from(&if part == target { same.clone() } else { part.clone() }));
        }
        let mut ports = vec![];
        let code = vec![Statement::assign(RESULT, self.read(&value, false, &mut ports, sdfg))];
        ports.push(Port::new(RESULT.into(), point(&name, &subscripts), true));
        let work =
            Block::new(label.clone(), BlockKind::State(state(Tasklet::new(label.clone(), Code::Python(code)), ports)));
        if assignments.is_empty() {
            return work;
        }
        let mut region = Region::sequence([Block::new(format!("before_{label}"), BlockKind::State(State::default()))]);
        let work = region.blocks.add_node(work);
        region.start.map(|before| region.blocks.add_edge(before, work, Jump { assignments, ..Jump::default() }));
        Block::new(format!("scatter_{label}"), BlockKind::Region(region))
    }

    fn is_symbolic(&self, subscript: &Expr) -> bool {
        is_arithmetic(subscript, &|name| !self.nest.variables.contains_key(name))
    }

    /// With connectors in the place of variables. What `is_optional` is read only if a condition holds.
    fn read(&self, expr: &Expr, is_optional: bool, ports: &mut Vec<Port>, sdfg: &Sdfg) -> Expr {
        let Some((name, subscripts)) = self.nest.access(expr).filter(|(name, _)| sdfg.containers.contains_key(*name))
        else {
            let chooses = matches!(expr, Expr::Select(..) | Expr::Binary(BinaryOp::And | BinaryOp::Or, ..));
            let mut copy = expr.clone();
            for (position, child) in copy.children_mut().into_iter().enumerate() {
                *child = self.read(child, is_optional || (chooses && position > 0), ports, sdfg);
            }
            return copy;
        };
        let (connector, is_direct) =
            (format!("__in{}", ports.len()).into(), subscripts.iter().all(|it| self.is_symbolic(it)));
        let port = match is_direct {
            true => {
                let dynamic = is_optional && !subscripts.is_empty();
                Port::new(connector, Memlet { dynamic, allow_oob: dynamic, ..point(name, subscripts) }, false)
            }
            false => Port::pointer(connector, name, false, sdfg),
        };
        let known = ports.iter().position(|other| other.memlet == port.memlet && other.dtype == port.dtype);
        let connector = known.map_or(&port, |at| &ports[at]).connector.clone();
        ports.extend(known.is_none().then_some(port));
        if is_direct {
            return Expr::Name(connector);
        }
        let subscripts = subscripts.iter().map(|subscript| self.read(subscript, is_optional, ports, sdfg)).collect();
        element(connector, subscripts, &sdfg.containers[name])
    }
}

fn point(name: &Name, subscripts: &[Expr]) -> Memlet {
    let subscripts =
        if subscripts.is_empty() { vec![0.into()] } else { subscripts.iter().map(Expr::simplified).collect() };
    Memlet::new(name.clone(), Subset::point(subscripts))
}

fn state(tasklet: Tasklet, ports: Vec<Port>) -> State {
    let (mut state, mut accesses) = (State::default(), BTreeMap::new());
    let work = state.add_node(Node::new(NodeKind::Tasklet(tasklet)));
    for Port { connector, dtype, memlet, is_output, .. } in ports {
        let data = memlet.data.clone();
        let access = *accesses.entry((data.clone(), is_output)).or_insert_with(|| state.add_node(Node::access(data)));
        if is_output {
            state.add_edge(work, access, Edge::new(Some(&connector), None, memlet));
            state[work].outputs.insert(connector, dtype);
        } else {
            state.add_edge(access, work, Edge::new(None, Some(&connector), memlet));
            state[work].inputs.insert(connector, dtype);
        }
    }
    state
}
