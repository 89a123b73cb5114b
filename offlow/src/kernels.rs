//! Loop kernels, written as text and transformed step by step.
//!
//! ```
//! use offlow::kernels::{Tag, make_kernel};
//! use offlow::{CompileOptions, Graph, Scalar, Target};
//!
//! let kernel = make_kernel("{[i]: 0 <= i < n}", "y[i] = 2 * x[i]")?
//!     .split_iname("i", 128, Tag::Block(0), Tag::Thread(0))?
//!     .add_dtypes([("x", Scalar::F32)])?;
//! let code = Graph::from_kernel(&kernel)?.code(&CompileOptions { target: Target::Cuda, ..Default::default() })?;
//! assert_eq!(code.build.launches[0].block, [128, 1, 1]);
//! # Ok::<(), offlow::Diagnostic>(())
//! ```

pub use offlow_frontend::kernel::{Argument, Grid, Kernel, KernelText, Tag, make_kernel};

use crate::{Arguments, Array, Arrays, CompileOptions, Graph, Layout, Name, Number, Program, Report, Result, Scalar};
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

impl Graph {
    /// It needs the types of the kernel's inputs.
    pub fn from_kernel(kernel: &Kernel) -> Result<Self> {
        kernel.to_sdfg().map(Self::from)
    }
}

/// Calls a kernel on arrays, which supply the types that it lacks. It compiles once for each set of types.
pub struct Runner {
    kernel: Kernel,
    options: CompileOptions,
    compiled: BTreeMap<Vec<(Name, Scalar)>, (Kernel, Graph, Program)>,
}

/// The types that these inputs give to the arguments that have none.
pub fn types_from(kernel: &Kernel, inputs: &Arrays) -> Vec<(Name, Scalar)> {
    let open = kernel.arguments().into_iter().filter(|argument| argument.dtype.is_none());
    open.filter_map(|argument| inputs.get(&argument.name).map(|array| (argument.name, array.dtype()))).collect()
}

impl Runner {
    pub fn new(kernel: Kernel, options: CompileOptions) -> Self {
        Self { kernel, options, compiled: BTreeMap::new() }
    }

    /// Numbers are arrays with no axes. Parameters are solved from shapes, and outputs that are left out start as zeros.
    /// It returns the outputs.
    pub fn call(&mut self, mut inputs: Arrays) -> Result<(Arrays, Report)> {
        let (kernel, graph, program) = match self.compiled.entry(types_from(&self.kernel, &inputs)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let typed = self
                    .kernel
                    .add_dtypes(new.key().iter().map(|(name, dtype)| (name.as_str(), *dtype)))?
                    .scheduled()?;
                let graph = Graph::from_kernel(&typed)?;
                let program = graph.compile(&self.options)?;
                new.insert((typed, graph, program))
            }
        };
        let shapes = inputs.iter().map(|(name, array)| (name.clone(), array.shape().to_vec())).collect();
        let integer = |(name, array): (&Name, &Array)| match array.only_value().filter(|_| array.shape().is_empty())? {
            Number::Int(value) => Some((name.clone(), value)),
            _ => None,
        };
        let mut outputs = kernel.arguments();
        outputs.retain(|argument| argument.is_output);
        for (name, shape) in kernel.missing_outputs(&shapes, inputs.iter().filter_map(integer).collect())? {
            let dtype = outputs.iter().find(|output| output.name == name).and_then(|output| output.dtype);
            inputs.insert(name, Array::zeros(dtype.unwrap_or(Scalar::F64), Layout::row_major(&shape))?);
        }
        let mut arguments = Arguments::bind(&graph.signature(), inputs)?;
        let report = program.run(&mut arguments, 1)?;
        let mut arrays = arguments.into_outputs();
        arrays.retain(|name, _| outputs.iter().any(|output| output.name == *name));
        Ok((arrays, report))
    }
}
