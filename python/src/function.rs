//! A compiled graph, called by DaCe's rules.

use crate::arrays::{self, Library};
use crate::ctrl_c::stoppable;
use crate::turns::{Ticket, Turns};
use crate::{detached, plain, raised};
use offlow::{CompileOptions, Diagnostic, Fault, Name, Number, ParameterKind, Returned, Scalar, Stream, Value};
use pyo3::prelude::*;
use pyo3::types::{PyComplex, PyDict, PyFloat, PyMapping, PyString, PyTuple};
use std::collections::HashMap;

/// A compiled graph. Call it with arrays and numbers, by position or by name.
#[pyclass(frozen, module = "offlow")]
pub struct Function {
    turns: Turns,
    /// The options of offload as Python gave them, for pickling.
    offload: Py<PyAny>,
    name: Name,
    /// The name of each parameter, and whether it is an array.
    parameters: Vec<(Name, bool)>,
    positional: Vec<Name>,
    /// The parameters that each accepted name gives: itself, its members, or none if the graph has no use for it.
    keywords: HashMap<Name, Vec<usize>>,
    /// The parameters that are returned, in order.
    returned: Vec<usize>,
}

/// The arguments of one call.
struct Call<'py, 'a> {
    py: Python<'py>,
    function: &'a Function,
    values: Vec<Option<Value<'a>>>,
    /// For each array: the object, and the capsule that keeps its memory alive.
    arrays: Vec<Option<[Bound<'py, PyAny>; 2]>>,
    /// The library of the first array on a GPU, and that GPU.
    device: Option<(Library<'py>, u32)>,
    /// Whether arrays on the GPU come from several libraries, each with a current stream of its own.
    is_mixed: bool,
}

impl Function {
    pub fn new(function: offlow::Function, graph: offlow::Graph, options: CompileOptions, offload: Py<PyAny>) -> Self {
        let (sdfg, signature) = (graph.sdfg(), function.signature().parameters.iter());
        let parameters: Vec<_> =
            signature.map(|it| (it.name.clone(), matches!(it.kind, ParameterKind::Array { .. }))).collect();
        let arguments = sdfg.containers.iter().filter(|(_, container)| !container.transient).map(|(name, _)| name);
        let accepted = arguments.chain(&sdfg.arg_names).chain(sdfg.symbols.keys());
        let mut keywords: HashMap<_, _> = accepted.map(|name| (name.clone(), vec![])).collect();
        for (position, (name, _)) in parameters.iter().enumerate() {
            for owner in name.split_once('.').map(|(owner, _)| owner.into()).into_iter().chain([name.clone()]) {
                keywords.entry(owner).or_default().push(position);
            }
        }
        let mut returned: Vec<_> =
            (0..parameters.len()).filter(|&at| parameters[at].0.starts_with("__return")).collect();
        returned.sort_by_key(|&at| parameters[at].0.len());
        let (name, positional) = (sdfg.name.clone(), sdfg.arg_names.clone());
        Self { turns: Turns::new(function, graph, options), offload, name, parameters, positional, keywords, returned }
    }

    fn ticket(&self, py: Python<'_>) -> PyResult<Ticket> {
        self.turns.ticket(py).map_err(|fault| raised(py, fault))
    }
}

#[pymethods]
impl Function {
    #[pyo3(signature = (*args, **kwargs))]
    fn __call__<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, count) = (args.py(), self.parameters.len());
        let mut call = Call {
            py,
            function: self,
            values: vec![None; count],
            arrays: vec![None; count],
            device: None,
            is_mixed: false,
        };
        if args.len() > self.positional.len() {
            let (name, most, given) = (&self.name, self.positional.len(), args.len());
            return Err(call.fault(format!("`{name}` takes {most} arguments by position, but was given {given}")));
        }
        self.positional.iter().zip(args).try_for_each(|(name, object)| call.give(name, &object))?;
        for (name, object) in kwargs.into_iter().flatten() {
            call.give(name.cast::<PyString>()?.to_str()?, &object)?;
        }
        let ticket = self.ticket(py)?;
        if !self.returned.is_empty() {
            let values = &call.values;
            ticket.briefly(py, |function| function.returns(values))?.into_iter().try_for_each(|it| call.make(it))?;
        }
        let (stream, values) = (call.stream()?, &call.values);
        stoppable(py, || ticket.wait()?.call_in_order(values, stream))?;
        let results = self.returned.iter().filter_map(|&at| call.arrays[at].take()).map(|[object, _]| object);
        let mut results: Vec<_> = results.collect();
        Ok(match self.returned[..] {
            [] => py.None().into_bound(py),
            [only] if self.parameters[only].0 == "__return" => results.remove(0),
            _ => PyTuple::new(py, results)?.into_any(),
        })
    }

    /// `"cuda"` or `"cpu"`: what it runs on.
    #[getter]
    fn target(&self) -> String {
        self.turns.options.target.to_string()
    }

    /// Whether a call may leave something for the next, in persistent data or in the graph's own C++.
    #[getter]
    fn keeps_state(&self) -> bool {
        self.turns.keeps_state
    }

    /// The launches and copies of the last call, and what its program cost to build. `None` before the first call.
    #[getter]
    fn report<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        plain(py, &self.ticket(py)?.briefly(py, |function| Ok(function.report()))?)
    }

    /// What runs where and why, in the program that took the last call.
    #[getter]
    fn explanation(&self, py: Python<'_>) -> PyResult<Option<String>> {
        self.ticket(py)?.briefly(py, |function| Ok(function.program().map(|it| it.build().explanation.join("\n"))))
    }

    /// A copy is compiled from the same graph, and so has a new state.
    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<(Bound<'py, PyAny>, Bound<'py, PyTuple>)> {
        let Turns { graph, options, .. } = &self.turns;
        let constants: HashMap<_, _> = options.constants.iter().map(|(name, value)| (name.as_str(), *value)).collect();
        let recipe = (detached(py, || graph.to_json(None))?, self.target(), &self.offload, constants);
        Ok((py.import("offlow._compile")?.getattr("_unpickled")?, recipe.into_pyobject(py)?))
    }

    fn __repr__(&self) -> String {
        format!("<offlow.Function {}({}) on {}>", self.name, self.positional.join(", "), self.target())
    }
}

impl<'py> Call<'py, '_> {
    fn fault(&self, message: String) -> PyErr {
        raised(self.py, Diagnostic::new(Fault::Argument, message))
    }

    fn give(&mut self, name: &str, object: &Bound<'py, PyAny>) -> PyResult<()> {
        let Function { keywords, parameters, .. } = self.function;
        let Some(positions) = keywords.get(name) else {
            let unknown = offlow::shell::no_such("argument", name, keywords.keys().map(Name::as_str));
            return Err(raised(self.py, Diagnostic { fault: Fault::Argument, ..unknown }));
        };
        for &position in positions {
            let members = parameters[position].0[name.len()..].split('.').skip(1);
            if let Some(object) = members.into_iter().try_fold(object.clone(), |owner, name| member(&owner, name)) {
                self.set(position, object)?;
            }
        }
        Ok(())
    }

    fn set(&mut self, position: usize, object: Bound<'py, PyAny>) -> PyResult<()> {
        let (name, is_array) = &self.function.parameters[position];
        if self.values[position].is_some() {
            return Err(self.fault(format!("`{name}` was given twice")));
        }
        let mismatch = |wanted: &str| {
            Ok::<_, PyErr>(format!("`{name}` is a {}, but the graph expects {wanted}", object.get_type().name()?))
        };
        if !is_array {
            let Some(number) = number(&object) else { return Err(self.fault(mismatch("a number")?)) };
            self.values[position] = Some(number);
            return Ok(());
        }
        let Some(library) = Library::of(&object)? else { return Err(self.fault(mismatch("an array")?)) };
        let capsule = library
            .export(&object)
            .map_err(|error| self.fault(format!("`{name}` cannot be used in place: {error}")))?;
        // SAFETY: the capsule is kept beside the value, until the call ends.
        let array = unsafe { arrays::read(&capsule, || library.says_writable(&object)) }
            .map_err(|problem| self.fault(format!("`{name}` {problem}")))?;
        match (&self.device, array.gpu()) {
            (Some((first, _)), Some(_)) => self.is_mixed |= !first.0.is(&library.0),
            (None, Some(gpu)) => self.device = Some((library, gpu)),
            (_, None) => {}
        }
        (self.values[position], self.arrays[position]) = (Some(array.into()), Some([object, capsule]));
        Ok(())
    }

    /// Makes an array to return, where the device's arrays are if there are any.
    fn make(&mut self, Returned { position, dtype, layout }: Returned) -> PyResult<()> {
        static NEW_ARRAY: pyo3::sync::PyOnceLock<Py<PyAny>> = pyo3::sync::PyOnceLock::new();
        let (library, gpu) = self.device.as_ref().map(|(library, gpu)| (&library.0, *gpu)).unzip();
        let form = (library, gpu, dtype.to_string(), layout.shape, layout.strides, layout.capacity);
        self.set(position, NEW_ARRAY.import(self.py, "offlow._arrays", "new_array")?.call1(form)?)
    }

    /// With no stream, a call waits for all the GPU's earlier work, and then for its own.
    fn stream(&self) -> PyResult<Option<Stream>> {
        let Some((library, gpu)) = self.device.as_ref().filter(|_| !self.is_mixed) else { return Ok(None) };
        // SAFETY: it is the library's current stream, and such a library does not reuse an array's memory before that
        // stream has done with it.
        Ok(library.stream(*gpu)?.map(|handle| unsafe { Stream::from_raw(handle) }))
    }
}

/// A structure is a mapping, or any object with those attributes. A member that is absent is reported if it is needed.
fn member<'py>(owner: &Bound<'py, PyAny>, name: &str) -> Option<Bound<'py, PyAny>> {
    if owner.cast::<PyMapping>().is_ok() { owner.get_item(name).ok() } else { owner.getattr(name).ok() }
}

fn number<'a>(object: &Bound<'_, PyAny>) -> Option<Value<'a>> {
    if let Ok(real) = object.cast::<PyFloat>() {
        return Some(real.value().into());
    }
    if let Ok(complex) = object.cast::<PyComplex>() {
        return Some(Value::Number(
            Number::Complex(offlow::Complex64::new(complex.real(), complex.imag())),
            Scalar::C128,
        ));
    }
    let integer =
        || object.extract::<i64>().map(Value::from).or_else(|_| object.extract::<u64>().map(Value::from)).ok();
    // NumPy's other scalars, and arrays of one element, know their own value.
    let item = || object.call_method0("item").ok().filter(|item| !item.hasattr("item").unwrap_or(true));
    integer().or_else(|| number(&item()?))
}
