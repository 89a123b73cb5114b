//! The steps that one thread runs without waiting, as one tasklet in a map.

use super::graph::Builder;
use super::{Home, Kind, Step, as_element};
use crate::mapped::{Port, element, mapped};
use offlow_core::expr::{Code, Combiner, Reduction, Statement};
use offlow_core::graph::{Block, Map, Memlet, NodeKind, Tasklet};
use offlow_core::{Expr, Extra, Name, Sdfg, Subset};
use std::collections::BTreeSet;

/// A longer loop is left to the compiler.
const MOST_UNROLLED: i64 = 64;

/// Each way of using a variable has a connector of its own.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Use {
    Read,
    Write,
    Update(Reduction),
}

impl Use {
    pub fn is_write(self) -> bool {
        self != Self::Read
    }

    fn connector(self, variable: &Name) -> Name {
        match self {
            Self::Read => format!("__in_{variable}"),
            Self::Write => format!("__out_{variable}"),
            Self::Update(reduction) => format!("__{reduction}_{variable}"),
        }
        .into()
    }
}

pub(super) fn uses(name: &Name, steps: &[Step]) -> BTreeSet<Use> {
    let mut found = BTreeSet::new();
    for step in steps.iter().flat_map(Step::all) {
        let mut read = step.own_exprs();
        if let Step::Assign { target, reduction, value } = step
            && let Some((written, subscripts)) = as_element(target)
        {
            found.extend((written == name).then(|| reduction.map_or(Use::Write, Use::Update)));
            read = subscripts.iter().chain([value]).collect();
        }
        found.extend(read.iter().any(|expr| expr.names().contains(name)).then_some(Use::Read));
    }
    found
}

impl Builder<'_> {
    pub fn phase(&self, map: Map, steps: &[Step], sdfg: &mut Sdfg) -> Block {
        let (mut code, mut ports) = (vec![], vec![]);
        for name in self.nest.used(steps) {
            let variable = &self.nest.variables[&name];
            if self.is_local(&name) {
                code.push(Statement::Declare { dtype: variable.dtype.into(), name });
            } else if variable.kind == Kind::Value {
                let only = Memlet::new(name.clone(), Subset::point([0.into()]));
                ports.push(Port::new(Use::Read.connector(&name), only, false));
            } else {
                // Two phases that each have such an array must not share a container.
                let is_private = variable.home() == Home::Thread && !self.spread.contains(&name);
                let data = if is_private { sdfg.fresh_name(&name) } else { name.clone() };
                sdfg.containers.entry(data.clone()).or_insert_with(|| self.container(&name));
                for kind in uses(&name, steps) {
                    let mut port = Port::pointer(kind.connector(&name), &data, kind.is_write(), sdfg);
                    if let Use::Update(reduction) = kind {
                        port.memlet.wcr = Some(Combiner::Known(reduction));
                    }
                    ports.push(Port { is_private, ..port });
                }
            }
        }
        code.extend(self.statements(steps));
        let tasklet = Tasklet::new(map.label.clone(), Code::Python(code));
        mapped(map, Extra::default(), NodeKind::Tasklet(tasklet), ports, sdfg)
    }

    fn is_local(&self, name: &Name) -> bool {
        let variable = &self.nest.variables[name];
        variable.shape.is_empty() && variable.home() == Home::Thread && !self.spread.contains(name)
    }

    fn statements(&self, steps: &[Step]) -> Vec<Statement> {
        let of = |step: &Step| match step {
            Step::Assign { target, reduction, value } => vec![self.assignment(target, *reduction, value)],
            Step::If { condition, then, otherwise } => vec![Statement::If {
                condition: self.lowered(condition, Use::Read),
                then: self.statements(then),
                otherwise: self.statements(otherwise),
            }],
            Step::Loop { index, first: Expr::Int(first), last: Expr::Int(last), is_unrolled: true, body }
                if last.saturating_sub(*first) < MOST_UNROLLED =>
            {
                let body = self.statements(body);
                let trip = |value: i64| {
                    let mut copy = body.clone();
                    let exprs = copy.iter_mut().flat_map(Statement::exprs_mut);
                    exprs.for_each(|it| it.substitute(&|name| (name == index).then_some(value.into())));
                    copy
                };
                (*first..=*last).flat_map(trip).collect()
            }
            Step::Loop { index, first, last, body, .. } => vec![Statement::For {
                variable: index.clone(),
                start: self.lowered(first, Use::Read),
                end: self.lowered(&(last.clone() + 1.into()).simplified(), Use::Read),
                step: 1.into(),
                body: self.statements(body),
            }],
            Step::Barrier | Step::Launch(_) => vec![],
        };
        steps.iter().flat_map(of).collect()
    }

    fn assignment(&self, target: &Expr, reduction: Option<Reduction>, value: &Expr) -> Statement {
        let mut value = self.lowered(value, Use::Read);
        if let (Some(reduction), Some(_)) = (reduction, target.as_name().filter(|name| self.is_local(name))) {
            value = Expr::binary(reduction.operator(), target.clone(), value);
        }
        Statement::Assign {
            target: self.lowered(target, reduction.map_or(Use::Write, Use::Update)),
            declared: None,
            value,
        }
    }

    /// With connectors in the place of variables. `kind` is how the outermost is used.
    fn lowered(&self, expr: &Expr, kind: Use) -> Expr {
        let is_stored = |(name, _): &(&Name, _)| self.nest.variables.contains_key(*name) && !self.is_local(name);
        let Some((name, subscripts)) = as_element(expr).filter(is_stored) else {
            let mut copy = expr.clone();
            copy.children_mut().into_iter().for_each(|child| *child = self.lowered(child, Use::Read));
            return copy;
        };
        let threads = self.threads.filter(|_| self.spread.contains(name)).unwrap_or_default().iter();
        let threads = threads.map(|(own, range)| (Expr::Name(own.clone()) - range.start.clone()).simplified());
        let subscripts = subscripts.iter().map(|subscript| self.lowered(subscript, Use::Read)).chain(threads);
        element(kind.connector(name), subscripts.collect(), &self.container(name))
    }
}
