//! A loop kernel.

use crate::detached;
use crate::graph::Graph;
use offlow::kernels::{self, KernelText};
use offlow::{Name, Scalar};
use pyo3::prelude::*;
use std::collections::BTreeMap;

#[pyclass(frozen, module = "offlow._native")]
pub struct Kernel(kernels::Kernel);

/// Name, type, shape, whether it is read, and whether it is written.
type Argument = (String, Option<String>, Option<Vec<String>>, bool, bool);

pub fn scalar(name: &str) -> offlow::Result<Scalar> {
    name.parse().map_err(|_| {
        offlow::shell::no_such("type", name, ["float32", "float64", "int32", "int64", "complex128", "bool"])
    })
}

fn texts(items: &[impl ToString]) -> Vec<String> {
    items.iter().map(ToString::to_string).collect()
}

fn named<T>(entries: BTreeMap<String, T>) -> BTreeMap<Name, T> {
    entries.into_iter().map(|(name, value)| (name.into(), value)).collect()
}

#[pymethods]
impl Kernel {
    #[new]
    fn new(
        py: Python<'_>,
        name: &str,
        domain: &str,
        instructions: &str,
        declarations: &str,
        assumptions: &str,
    ) -> PyResult<Self> {
        let text = KernelText { name: Some(name), domain, instructions, declarations, assumptions, origin: None };
        detached(py, || kernels::Kernel::new(text)).map(Self)
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn text(&self, py: Python<'_>) -> PyResult<String> {
        detached(py, || Ok(self.0.to_string()))
    }

    fn arguments(&self) -> Vec<Argument> {
        let plain = |it: kernels::Argument| {
            (
                it.name.into(),
                it.dtype.map(|it| it.to_string()),
                it.shape.as_deref().map(texts),
                it.is_input,
                it.is_output,
            )
        };
        self.0.arguments().into_iter().map(plain).collect()
    }

    fn inames(&self) -> Vec<(&str, String)> {
        self.0.inames().map(|(name, tag)| (name, tag.to_string())).collect()
    }

    fn grids(&self, py: Python<'_>) -> PyResult<Vec<(Vec<String>, Vec<u32>)>> {
        Ok(detached(py, || self.0.grids())?.into_iter().map(|grid| (texts(&grid.blocks), grid.threads)).collect())
    }

    fn missing_outputs(
        &self,
        py: Python<'_>,
        shapes: BTreeMap<String, Vec<usize>>,
        values: BTreeMap<String, i64>,
    ) -> PyResult<Vec<(String, Vec<usize>)>> {
        let missing = detached(py, || self.0.missing_outputs(&named(shapes), named(values)))?;
        Ok(missing.into_iter().map(|(name, shape)| (name.into(), shape)).collect())
    }

    fn add_dtypes(&self, py: Python<'_>, dtypes: Vec<(String, String)>) -> PyResult<Self> {
        let typed = || {
            dtypes.iter().map(|(name, dtype)| Ok((name.as_str(), scalar(dtype)?))).collect::<offlow::Result<Vec<_>>>()
        };
        detached(py, || self.0.add_dtypes(typed()?)).map(Self)
    }

    fn infer_unknown_types(&self, py: Python<'_>) -> PyResult<Self> {
        detached(py, || self.0.infer_unknown_types()).map(Self)
    }

    fn split_iname(
        &self,
        py: Python<'_>,
        iname: &str,
        size: u32,
        tags: [String; 2],
        slabs: [u32; 2],
    ) -> PyResult<Self> {
        detached(py, || self.0.split_iname_with_slabs(iname, size, [tags[0].parse()?, tags[1].parse()?], slabs))
            .map(Self)
    }

    fn tag_inames(&self, py: Python<'_>, tags: &str) -> PyResult<Self> {
        detached(py, || self.0.tag_inames(tags)).map(Self)
    }

    fn prioritize_loops(&self, py: Python<'_>, inames: &str) -> PyResult<Self> {
        detached(py, || self.0.prioritize_loops(inames)).map(Self)
    }

    fn add_prefetch(&self, py: Python<'_>, array: &str, sweep: &str) -> PyResult<Self> {
        detached(py, || self.0.add_prefetch(array, sweep)).map(Self)
    }

    fn fix_parameters(&self, py: Python<'_>, values: BTreeMap<String, i64>) -> PyResult<Self> {
        detached(py, || self.0.fix_parameters(values.iter().map(|(name, value)| (name.as_str(), *value)))).map(Self)
    }

    fn assume(&self, py: Python<'_>, assumptions: &str) -> PyResult<Self> {
        detached(py, || self.0.assume(assumptions)).map(Self)
    }

    fn preprocess(&self, py: Python<'_>) -> PyResult<Self> {
        detached(py, || self.0.preprocess()).map(Self)
    }

    fn scheduled(&self, py: Python<'_>) -> PyResult<Self> {
        detached(py, || self.0.scheduled()).map(Self)
    }

    fn to_graph(&self, py: Python<'_>) -> PyResult<Graph> {
        detached(py, || offlow::Graph::from_kernel(&self.0)).map(Graph)
    }
}
