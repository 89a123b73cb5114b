//! Operations on arrays, and the programs that they are joined into.

use crate::graph::Graph;
use crate::kernels::scalar;
use crate::{detached, raised};
use offlow::arrays::{self, ArrayId, Expr, Reduction, Selector};
use offlow::{Diagnostic, Fault, Name};
use pyo3::prelude::*;
use pyo3::types::PyEllipsis;
use std::collections::BTreeMap;

#[pyclass(frozen, eq, hash, module = "offlow._native")]
#[derive(PartialEq, Hash)]
pub struct Operation(arrays::Operation);

#[derive(FromPyObject)]
enum Subscript<'py> {
    At(i64),
    /// Start, step and count.
    Slice(i64, i64, i64),
    /// With whether they are in range.
    Indices(PyRef<'py, Operation>, bool),
    Gap(#[expect(dead_code, reason = "only its type matters")] Bound<'py, PyEllipsis>),
}

fn made(py: Python<'_>, make: impl FnOnce() -> offlow::Result<arrays::Operation>) -> PyResult<Operation> {
    make().map(Operation).map_err(|fault| raised(py, fault))
}

fn reduction_named(name: &str) -> offlow::Result<Reduction> {
    name.parse().map_err(|_| Diagnostic::new(Fault::Argument, format!("there is no reduction `{name}`")))
}

#[pymethods]
impl Operation {
    #[getter]
    fn shape(&self) -> &[i64] {
        self.0.shape()
    }

    #[getter]
    fn dtype(&self) -> String {
        self.0.dtype().to_string()
    }

    #[getter]
    fn is_input(&self) -> bool {
        self.0.is_input()
    }

    fn kept_axes(&self) -> Vec<(usize, usize, usize)> {
        self.0.kept_axes()
    }

    #[staticmethod]
    fn input(py: Python<'_>, shape: Vec<i64>, dtype: &str) -> PyResult<Self> {
        made(py, || arrays::Operation::input(shape, scalar(dtype)?))
    }

    #[staticmethod]
    fn value(py: Python<'_>, dtype: &str) -> PyResult<Self> {
        made(py, || arrays::Operation::value(scalar(dtype)?))
    }

    #[staticmethod]
    fn integer(py: Python<'_>, value: i64, dtype: &str) -> PyResult<Self> {
        made(py, || arrays::Operation::literal(Expr::Int(value), scalar(dtype)?))
    }

    #[staticmethod]
    fn fraction(py: Python<'_>, value: f64, dtype: &str) -> PyResult<Self> {
        made(py, || arrays::Operation::literal(Expr::float(value), scalar(dtype)?))
    }

    #[staticmethod]
    fn elementwise(
        py: Python<'_>,
        formula: &str,
        operands: Vec<(PyRef<'_, Self>, String)>,
        dtype: &str,
    ) -> PyResult<Self> {
        let typed =
            || operands.iter().map(|(it, dtype)| Ok((&it.0, scalar(dtype)?))).collect::<offlow::Result<Vec<_>>>();
        made(py, || arrays::Operation::elementwise(formula, &typed()?, scalar(dtype)?))
    }

    #[staticmethod]
    fn einsum(
        py: Python<'_>,
        operands: Vec<(PyRef<'_, Self>, String)>,
        result: &str,
        reduction: &str,
        dtype: &str,
    ) -> PyResult<Self> {
        let operands: Vec<_> = operands.iter().map(|(it, letters)| (&it.0, letters.as_str())).collect();
        made(py, || arrays::Operation::einsum(&operands, result, reduction_named(reduction)?, scalar(dtype)?))
    }

    #[staticmethod]
    fn indexed(
        py: Python<'_>,
        formula: &str,
        operands: Vec<PyRef<'_, Self>>,
        shape: Vec<i64>,
        dtype: &str,
        reduction: Option<(String, Vec<i64>)>,
    ) -> PyResult<Self> {
        let operands: Vec<_> = operands.iter().map(|it| &it.0).collect();
        made(py, || {
            let reduction = reduction.map(|(name, extents)| reduction_named(&name).map(|it| (it, extents)));
            arrays::Operation::indexed(formula, &operands, (shape, scalar(dtype)?), reduction.transpose()?)
        })
    }

    #[staticmethod]
    fn concatenate(py: Python<'_>, operands: Vec<PyRef<'_, Self>>, axis: usize, dtype: &str) -> PyResult<Self> {
        made(py, || {
            arrays::Operation::concatenate(&operands.iter().map(|it| &it.0).collect::<Vec<_>>(), axis, scalar(dtype)?)
        })
    }

    fn broadcast(&self, py: Python<'_>, shape: Vec<i64>) -> PyResult<Self> {
        made(py, || self.0.broadcast(shape))
    }

    fn reshape(&self, py: Python<'_>, shape: Vec<i64>) -> PyResult<Self> {
        made(py, || self.0.reshape(shape))
    }

    /// `None` is a new axis.
    fn select(&self, py: Python<'_>, subscripts: Vec<Option<Subscript<'_>>>) -> PyResult<Self> {
        let selectors = subscripts.iter().map(|subscript| match subscript {
            None => Selector::NewAxis,
            Some(Subscript::Gap(_)) => Selector::Gap,
            Some(Subscript::At(index)) => Selector::At(*index),
            &Some(Subscript::Slice(start, step, count)) => Selector::Slice { start, step, count },
            Some(Subscript::Indices(array, are_in_range)) => {
                Selector::Indices { array: &array.0, are_in_range: *are_in_range }
            }
        });
        made(py, || self.0.select(&selectors.collect::<Vec<_>>()))
    }
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Tags {
    name: Option<String>,
    block_size: Option<u32>,
    stored: Option<bool>,
    roles: Vec<Option<String>>,
    labels: Vec<String>,
}

impl From<Tags> for arrays::Tags {
    fn from(Tags { name, block_size, stored, roles, labels }: Tags) -> Self {
        Self {
            name: name.map(Name::from),
            block_size,
            stored,
            roles: roles.into_iter().map(|it| it.map(Name::from)).collect(),
            labels,
        }
    }
}

/// Python knows each array by its number.
#[pyclass(module = "offlow._native")]
pub struct Program {
    program: arrays::Program,
    ids: BTreeMap<usize, ArrayId>,
}

impl Program {
    fn ids(&self, numbers: impl IntoIterator<Item = usize>) -> offlow::Result<Vec<ArrayId>> {
        let id = |number| {
            self.ids
                .get(&number)
                .copied()
                .ok_or_else(|| Diagnostic::new(Fault::Argument, format!("there is no array {number}")))
        };
        numbers.into_iter().map(id).collect()
    }
}

#[pymethods]
impl Program {
    #[new]
    #[pyo3(signature = (arguments = vec![]))]
    fn new(arguments: Vec<String>) -> Self {
        let program = arrays::Program::with_arguments(arguments.into_iter().map(Name::from).collect());
        Self { program, ids: BTreeMap::new() }
    }

    fn push(&mut self, py: Python<'_>, operation: &Operation, operands: Vec<usize>, tags: Tags) -> PyResult<usize> {
        let pushed =
            self.ids(operands).and_then(|operands| self.program.push(operation.0.clone(), operands, tags.into()));
        let id = pushed.map_err(|fault| raised(py, fault))?;
        self.ids.insert(id.index(), id);
        Ok(id.index())
    }

    fn kernels(&self, py: Python<'_>, outputs: Vec<usize>) -> PyResult<Vec<(usize, Vec<usize>)>> {
        let kernels = detached(py, || Ok(self.program.kernels(&self.ids(outputs)?)))?;
        Ok(kernels
            .into_iter()
            .map(|(array, members)| (array.index(), members.into_iter().map(ArrayId::index).collect()))
            .collect())
    }

    fn to_graph(
        &self,
        py: Python<'_>,
        name: &str,
        outputs: Vec<usize>,
        retagged: BTreeMap<usize, Tags>,
    ) -> PyResult<Graph> {
        detached(py, || {
            let retagged =
                self.ids(retagged.keys().copied())?.into_iter().zip(retagged.into_values().map(Into::into)).collect();
            Ok(Graph(self.program.to_sdfg(name, &self.ids(outputs)?, &retagged)?.into()))
        })
    }
}
