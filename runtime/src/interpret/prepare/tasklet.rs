//! Tasklets: their connectors and their statements.

use super::Preparer;
use super::cpp::Stage;
use super::dataflow::Dataflow;
use super::expression::{Rules, Target};
use super::names::{Meaning, Port};
use super::value::{Value, binary};
use crate::interpret::program::{Bounds, Form, Repeat, Step, Term};
use offlow_core::connectors::{Connector, Mode};
use offlow_core::expr::{BinaryOp, Code, Function, Statement};
use offlow_core::graph::{LoopTest, NodeId, Tasklet};
use offlow_core::{ContainerKind, DataType, Diagnostic, Expr, Name, Result, Scalar};
use std::collections::BTreeMap;
use std::rc::Rc;

/// What the statements of one tasklet share.
#[derive(Default)]
struct Body<'a> {
    connectors: Vec<Name>,
    /// The further edges of outputs that are written at once.
    echoes: Vec<(Name, Rc<Port<'a>>)>,
    /// Every local so far. Python can read one after the block that C++ confines it to.
    locals: BTreeMap<Name, Value>,
}

impl<'a> Preparer<'a> {
    pub(super) fn tasklet(
        &mut self,
        flow: &Dataflow<'a>,
        id: NodeId,
        tasklet: &'a Tasklet,
        steps: &mut Vec<Step>,
    ) -> Result<()> {
        let node = &flow.state[id];
        self.tasklet_snippets(tasklet)?;
        let [inputs, outputs] = Self::wires(flow, id);
        let mut connectors = BTreeMap::new();
        for (name, memlet, end) in inputs.into_iter().filter(|(name, ..)| !name.is_empty()) {
            let source = self.names.get(&Self::consumed_name(end)).cloned();
            let meaning = match source.map_or_else(|| self.container_at(flow, end, Some(memlet)), Ok)? {
                Meaning::Data(_) => {
                    let port = self.port(flow, memlet, end)?;
                    self.input(&name, node.inputs.get(&name).and_then(Option::as_ref), port, steps)?
                }
                other => other,
            };
            connectors.insert(name, meaning);
        }
        let (mut body, mut stores, mut written) = (Body::default(), vec![], BTreeMap::new());
        for (name, memlet, end) in outputs.into_iter().filter(|(name, ..)| !name.is_empty()) {
            if let structure @ Meaning::Structure(_) = self.container_at(flow, end, Some(memlet))? {
                written.insert(name, structure);
                continue;
            }
            let port = self.port(flow, memlet, end)?;
            let declared = node.outputs.get(&name).and_then(Option::as_ref);
            let Connector { mode, dtype } = Connector::output(declared, memlet, port.data.container);
            let port = Port { dtype, ..port };
            // C++ cannot combine or push as it assigns, so that is done afterwards.
            let at_once_in_cpp = mode == Mode::Immediate && matches!(tasklet.code, Code::Cpp(_));
            let mode =
                if at_once_in_cpp && (memlet.wcr.is_some() || port.data.is_stream()) { Mode::Value } else { mode };
            let is_reference =
                at_once_in_cpp && (declared.is_some() || port.data.container.kind == ContainerKind::Scalar);
            match (mode, written.get(&name).cloned()) {
                (_, Some(Meaning::Variable(value))) => stores.push((port.target(vec![])?, value)),
                (_, Some(_)) => body.echoes.push((name, Rc::new(port))),
                (Mode::Value, None) => {
                    let start = match connectors.get(&name) {
                        Some(Meaning::Variable(input)) => input.clone().to(&port.dtype)?,
                        _ => Value::poison(&port.dtype)?,
                    };
                    let value = self.hold(&name, start, steps)?;
                    stores.push((port.target(vec![])?, value.clone()));
                    written.insert(name, Meaning::Variable(value));
                }
                (_, None) if is_reference => _ = written.insert(name, Meaning::Variable(port.target(vec![])?.value)),
                (_, None) => _ = written.insert(name, Meaning::Port(Rc::new(port))),
            }
        }
        connectors.append(&mut written);
        body.connectors = connectors.keys().cloned().collect();
        self.scoped(|this| {
            connectors.iter().for_each(|(name, meaning)| this.names.define(name, meaning.clone()));
            match &tasklet.code {
                Code::Python(statements) => {
                    this.statements(statements, &mut body).map(|mut own| steps.append(&mut own))
                }
                Code::Cpp(text) => this.cpp(text, Stage::Tasklet(&body.connectors), steps),
                Code::Unsupported { reason, .. } => Err(Diagnostic::unsupported(reason)),
            }
        })?;
        stores.into_iter().try_for_each(|(target, value)| self.write(&target, value, steps))
    }

    fn input(
        &mut self,
        name: &Name,
        declared: Option<&DataType>,
        port: Port<'a>,
        steps: &mut Vec<Step>,
    ) -> Result<Meaning<'a>> {
        let Connector { mode, dtype } = Connector::input(declared, port.memlet, port.data.container);
        let port = Port { dtype, ..port };
        if mode == Mode::Pointer {
            return Ok(Meaning::Port(Rc::new(port)));
        }
        let Target { value, stream, .. } = port.target(vec![])?;
        steps.extend(stream.map(Step::Pop));
        if !(port.memlet.dynamic || port.memlet.allow_oob) {
            return Ok(Meaning::Variable(self.hold(name, value.to(&port.dtype)?, steps)?));
        }
        // An access that may not happen may lie out of bounds, as long as its value is not used.
        let variable = self.variable(&format!("{}[{}]", port.data.name, port.memlet.subset), &port.dtype)?;
        steps.extend(variable.try_assign(value)?);
        Ok(Meaning::Variable(variable))
    }

    fn statements(&mut self, statements: &[Statement], body: &mut Body<'a>) -> Result<Vec<Step>> {
        let mut steps = vec![];
        self.scoped(|this| statements.iter().try_for_each(|statement| this.statement(statement, body, &mut steps)))?;
        Ok(steps)
    }

    fn statement(&mut self, statement: &Statement, body: &mut Body<'a>, steps: &mut Vec<Step>) -> Result<()> {
        let step = match statement {
            Statement::Assign { target, declared, value } => {
                return self.assignment(target, declared.as_ref(), value, body, steps);
            }
            Statement::Declare { name, dtype } => {
                if !matches!(self.names.get(name), Some(Meaning::Variable(_) | Meaning::Port(_))) {
                    let local = self.local(name, dtype, body)?;
                    self.assign(&local, Value::poison(dtype)?, steps)?;
                }
                return Ok(());
            }
            Statement::If { condition, then, otherwise } => {
                let condition = self.code(condition, body)?.number()?;
                Step::Branch(vec![
                    (condition, self.statements(then, body)?),
                    (Term::index(1), self.statements(otherwise, body)?),
                ])
            }
            Statement::While { condition, body: inner } => {
                let (condition, body) = (self.code(condition, body)?.number()?, self.statements(inner, body)?);
                Step::Repeat(Box::new(Repeat { test: LoopTest::First, condition, body, update: vec![] }))
            }
            Statement::For { variable: name, start, end, step, body: inner } => {
                let mut index = |expr| self.code(expr, body)?.number().map(|term| term.to(Scalar::I64));
                let (start, end, step) = (index(start)?, index(end)?, index(step)?);
                let direction = Term { ty: Scalar::I64, form: Form::Call(Function::Sign, Rc::new([step.clone()])) };
                let bounds = Bounds { start, end: binary(BinaryOp::Sub, end, direction), step, tile: Term::index(1) };
                let variable = self.machine.add_variable(name);
                let body = self.scoped(|this| {
                    this.names
                        .define(name, Meaning::Local(Term { ty: Scalar::I64, form: Form::Variable(variable) }.into()));
                    this.statements(inner, body)
                })?;
                Step::For { variable, bounds: Box::new(bounds), unordered: false, body }
            }
            Statement::Break => Step::Break,
            Statement::Continue => Step::Continue,
            // The functions that the interpreter knows have no effect, and it refuses the others.
            Statement::Evaluate(call) => return self.code(call, body).map(drop),
        };
        steps.push(step);
        Ok(())
    }

    fn code(&mut self, expr: &Expr, body: &Body<'a>) -> Result<Value> {
        self.scoped(|this| {
            for name in expr.names() {
                if let (None, Some(local)) = (this.names.get(name), body.locals.get(name)) {
                    this.names.define(name, Meaning::Local(local.clone()));
                }
            }
            this.value(expr, Rules::Code)
        })
    }

    fn local(&mut self, name: &Name, dtype: &DataType, body: &mut Body<'a>) -> Result<Value> {
        let earlier = body.locals.get(name).filter(|local| local.dtype == *dtype).cloned();
        let local = earlier.map_or_else(|| self.variable(name, dtype), Ok)?;
        body.locals.insert(name.clone(), local.clone());
        self.names.define(name, Meaning::Local(local.clone()));
        Ok(local)
    }

    fn assignment(
        &mut self,
        target: &Expr,
        declared: Option<&DataType>,
        value: &Expr,
        body: &mut Body<'a>,
        steps: &mut Vec<Step>,
    ) -> Result<()> {
        let mut value = self.code(value, body)?;
        if let Expr::Name(name) = target
            && !matches!(self.names.get(name), Some(Meaning::Local(_) | Meaning::Port(_)))
            && !body.connectors.contains(name)
        {
            self.local(name, declared.unwrap_or(&value.dtype), body)?;
        }
        let name = if let Expr::Index(base, _) = target { base.as_name() } else { target.as_name() };
        let Some((name, Meaning::Port(port))) = name.and_then(|name| Some((name, self.names.get(name)?))) else {
            let target = self.target(target, Rules::Code)?;
            return self.write(&target, value, steps);
        };
        let echoes = body.echoes.iter().filter(|(other, _)| other == name).map(|(_, port)| port.clone());
        let ports: Vec<_> = [port.clone()].into_iter().chain(echoes).collect();
        value = self.hold(name, value.to(&ports[0].dtype)?, steps)?;
        for port in ports {
            let target = self.scoped(|this| {
                this.names.define(name, Meaning::Port(port));
                this.target(target, Rules::Code)
            })?;
            self.write(&target, value.clone(), steps)?;
        }
        Ok(())
    }
}
