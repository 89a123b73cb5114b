//! What a call's arguments say about those that it leaves out.

use super::Kernel;
use super::bounds::{Bound, linear, substituted};
use offlow_core::{Diagnostic, Expr, Fault, Name, Result};
use std::collections::BTreeMap;

impl Kernel {
    /// The shape of each output that is not among the `given` arrays. Parameters that are not in `values` are solved
    /// from those arrays' shapes.
    pub fn missing_outputs(
        &self,
        given: &BTreeMap<Name, Vec<usize>>,
        mut values: BTreeMap<Name, i64>,
    ) -> Result<Vec<(Name, Vec<usize>)>> {
        let shapes = given.iter().filter_map(|(name, shape)| Some(self.variables.get(name)?.shape.iter().zip(shape)));
        let equations: Vec<_> =
            shapes.flatten().map(|(extent, &size)| Bound::from(&(extent.clone() - (size as i64).into()))).collect();
        let solve = |values: &BTreeMap<Name, i64>| {
            equations.iter().find_map(|equation| {
                let equation = substituted(equation, &|name| values.get(name).copied().map(Expr::Int));
                let name = super::bounds::names(&equation).next()?.clone();
                let (slope, rest) = linear(&equation, &Expr::Name(name.clone()))?;
                Some((name, -rest.as_constant()?.checked_div(slope)?))
            })
        };
        while let Some((name, value)) = solve(&values) {
            values.insert(name, value);
        }
        let missing =
            self.arguments().into_iter().filter(|argument| argument.is_output && !given.contains_key(&argument.name));
        let sized = |argument: super::Argument| {
            let size = |extent: &Expr| {
                let unknown = format!(
                    "`{}` needs {extent} elements on an axis, which the arguments do not settle",
                    argument.name
                );
                let size = extent.evaluate(&|name| values.get(name).copied()).map(|size| size.max(0) as usize);
                size.ok_or_else(|| {
                    Diagnostic::new(Fault::Argument, unknown).help("pass the array, or the parameters of its shape")
                })
            };
            Ok((argument.name.clone(), argument.shape.iter().flatten().map(size).collect::<Result<_>>()?))
        };
        missing.map(sized).collect()
    }
}
