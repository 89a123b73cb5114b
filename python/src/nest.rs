//! Reads the records of `offlow._nest`, whose expressions are text.

use crate::detached;
use crate::graph::Graph;
use crate::kernels::scalar;
use offlow::arrays::Expr;
use offlow::shell::nest::{self, Home, Kind};
use offlow::shell::{Range, no_such, parse};
use offlow::{Name, Result};
use pyo3::prelude::*;

#[derive(FromPyObject)]
pub struct Nest {
    name: String,
    arguments: Vec<String>,
    symbols: Vec<(String, String)>,
    variables: Vec<Variable>,
    tables: Vec<(String, String, Vec<String>)>,
    steps: Vec<Step>,
}

#[derive(FromPyObject)]
struct Variable {
    name: String,
    kind: String,
    dtype: String,
    shape: Vec<String>,
    strides: Option<Vec<String>>,
}

/// A name, its first value and its number of values.
type Axis = (String, String, String);

#[derive(FromPyObject)]
enum Step {
    Assign { target: String, value: String, is_atomic: bool },
    Loop { iname: String, first: String, last: String, is_unrolled: bool, body: Vec<Step> },
    If { condition: String, body: Vec<Step> },
    Launch { blocks: Vec<Axis>, threads: Vec<Axis>, block_size: [u32; 3], body: Vec<Step> },
    Barrier(#[expect(dead_code, reason = "only its type matters")] Py<pyo3::types::PyString>),
}

fn index(text: &str) -> Result<Expr> {
    parse::expression(text).map(|expr| expr.simplified())
}

fn indices(texts: &[String]) -> Result<Vec<Expr>> {
    texts.iter().map(|text| index(text)).collect()
}

fn axes(axes: &[Axis]) -> Result<Vec<(Name, Range)>> {
    axes.iter().map(|(name, first, size)| Ok((name.into(), Range::sized(index(first)?, index(size)?)))).collect()
}

fn steps(given: &[Step]) -> Result<Vec<nest::Step>> {
    let step = |step: &Step| {
        Ok(match step {
            Step::Assign { target, value, is_atomic } => {
                let (target, value) = (parse::expression(target)?, parse::expression(value)?);
                if *is_atomic { nest::Step::atomic(target, &value)? } else { nest::Step::assign(target, value) }
            }
            Step::Loop { iname, first, last, is_unrolled, body } => nest::Step::Loop {
                index: iname.into(),
                first: index(first)?,
                last: index(last)?,
                is_unrolled: *is_unrolled,
                body: steps(body)?,
            },
            Step::If { condition, body } => {
                nest::Step::If { condition: parse::expression(condition)?, then: steps(body)?, otherwise: vec![] }
            }
            Step::Launch { blocks, threads, block_size, body } => nest::Step::Launch(nest::Launch {
                blocks: axes(blocks)?,
                threads: axes(threads)?,
                block_size: *block_size,
                body: steps(body)?,
            }),
            Step::Barrier(_) => nest::Step::Barrier,
        })
    };
    given.iter().map(step).collect()
}

impl Variable {
    fn read(&self) -> Result<(Name, nest::Variable)> {
        let kinds = [
            ("value", Kind::Value),
            ("array", Kind::Array),
            ("thread", Kind::Temporary(Home::Thread)),
            ("block", Kind::Temporary(Home::Block)),
            ("global", Kind::Temporary(Home::Global)),
        ];
        let unknown = || no_such("kind of variable", &self.kind, kinds.map(|(name, _)| name));
        let (_, kind) = kinds.into_iter().find(|(name, _)| *name == self.kind).ok_or_else(unknown)?;
        let (shape, strides) = (indices(&self.shape)?, self.strides.as_deref().map(indices).transpose()?);
        Ok((self.name.as_str().into(), nest::Variable { kind, dtype: scalar(&self.dtype)?, shape, strides }))
    }
}

#[pyfunction]
pub fn graph_of_nest(py: Python<'_>, given: Nest) -> PyResult<Graph> {
    detached(py, || {
        let table = |(name, dtype, values): &(String, String, Vec<String>)| {
            let values = values.iter().map(|value| literal(value)).collect::<Result<_>>()?;
            Ok((name.into(), (scalar(dtype)?, values)))
        };
        let nest = nest::Nest {
            name: given.name.as_str().into(),
            arguments: given.arguments.iter().map(Name::from).collect(),
            symbols: given
                .symbols
                .iter()
                .map(|(name, dtype)| Ok((name.into(), scalar(dtype)?)))
                .collect::<Result<_>>()?,
            variables: given.variables.iter().map(Variable::read).collect::<Result<_>>()?,
            tables: given.tables.iter().map(table).collect::<Result<_>>()?,
            steps: steps(&given.steps)?,
        };
        Ok(Graph(nest.to_sdfg()?.into()))
    })
}

fn literal(text: &str) -> Result<Expr> {
    text.parse().map(Expr::Int).or_else(|_| text.parse().map(Expr::float)).or_else(|_| parse::expression(text))
}
