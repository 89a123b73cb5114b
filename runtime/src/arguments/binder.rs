//! Checks borrowed arguments against a signature. Nothing is copied or converted but single numbers, so an array that
//! does not fit is an error.
//!
//! What depends only on types, shapes and strides is remembered, so that a repeated call costs little.

use super::symbols::{extents, propagate};
use super::{Arguments, Wanted, add_leaves, converted, element_type, fault, list, wrong_shape};
use crate::system::Address;
use crate::{Array, ArrayRef, Layout, Number, Value};
use offlow_core::signature::{Parameter, ParameterKind, Signature};
use offlow_core::{Diagnostic, Expr, Name, Result, Scalar};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

const MOST_FORMS: usize = 256;

/// What the types, shapes and strides of a call's arguments imply.
#[derive(Debug, Default)]
pub struct Form {
    /// The symbols in the layouts of arguments.
    pub sizes: BTreeMap<Name, i64>,
    /// The arrays that are on a GPU, and which GPU that is.
    pub on_device: Vec<Name>,
    pub gpu: Option<u32>,
    /// The `__return*` arrays that were not given: their positions, and how they must be made.
    pub returns: Vec<(usize, Scalar, Layout)>,
    /// The bytes from the start of each array to its end.
    pub(crate) reaches: Vec<usize>,
}

/// Arguments that have passed the checks.
pub struct Bound<'a> {
    pub form: Arc<Form>,
    pub(crate) values: &'a [Option<Value<'a>>],
    /// For each parameter that is passed by value, that value in its own type.
    pub(crate) numbers: Vec<u128>,
}

pub struct Binder {
    signature: Signature,
    constants: BTreeMap<Name, i64>,
    /// The array parameters, which come first in a signature.
    arrays: Vec<Wanted>,
    /// The positions of the symbols in their layouts.
    sizes: Vec<usize>,
    forms: HashMap<Vec<i64>, Arc<Form>>,
}

impl Binder {
    /// The signature must have no structures. A call may leave out the `constants`, and must not contradict them.
    pub fn new(signature: Signature, constants: BTreeMap<Name, i64>) -> Self {
        let mut arrays = vec![];
        for Parameter { name, kind } in &signature.parameters {
            if let ParameterKind::Array { container, .. } = kind {
                add_leaves(name.clone(), container, false, &mut arrays);
            }
        }
        let names: BTreeSet<_> =
            arrays.iter().flat_map(|array| array.container.exprs()).flat_map(Expr::names).collect();
        let sizes =
            (0..signature.parameters.len()).filter(|&at| names.contains(&signature.parameters[at].name)).collect();
        Self { signature, constants, arrays, sizes, forms: HashMap::new() }
    }

    pub fn signature(&self) -> &Signature {
        &self.signature
    }

    /// `values` has a place for each parameter.
    pub fn form(&mut self, values: &[Option<Value<'_>>]) -> Result<Arc<Form>> {
        assert_eq!(values.len(), self.signature.parameters.len(), "there must be a place for each parameter");
        let mut key = Vec::with_capacity(16 * self.arrays.len());
        for value in values[..self.arrays.len()].iter().chain(self.sizes.iter().map(|&at| &values[at])) {
            match value {
                None => key.push(-1),
                Some(Value::Number(number, _)) => key.extend([-2, number.int(), number.float().to_bits() as i64]),
                Some(Value::Array(array)) => {
                    key.extend([
                        array.shape.len() as i64,
                        array.dtype as i64,
                        array.gpu.map_or(-1, i64::from),
                        array.writable.into(),
                    ]);
                    key.extend(
                        array
                            .shape
                            .iter()
                            .map(|&extent| extent as i64)
                            .chain(array.strides.iter().map(|&stride| stride as i64)),
                    );
                }
            }
        }
        if let Some(form) = self.forms.get(&key) {
            return Ok(form.clone());
        }
        let form = Arc::new(self.examine(values)?);
        if self.forms.len() >= MOST_FORMS {
            self.forms.clear();
        }
        self.forms.insert(key, form.clone());
        Ok(form)
    }

    /// As [`Self::form`], but every array must be given.
    pub fn bind<'a>(&mut self, values: &'a [Option<Value<'a>>]) -> Result<Bound<'a>> {
        let form = self.form(values)?;
        if let Some(&(position, ..)) = form.returns.first() {
            return Err(missing(&self.arrays[position].name));
        }
        self.check_addresses(&form, values)?;
        let mut numbers = vec![0; values.len()];
        for ((Parameter { name, kind }, value), number) in
            self.signature.parameters.iter().zip(values).zip(&mut numbers)
        {
            if let ParameterKind::Scalar(dtype) | ParameterKind::Symbol(dtype) = kind {
                let solved = form
                    .sizes
                    .get(name)
                    .or(self.constants.get(name))
                    .map(|&size| Value::Number(Number::Int(size), Scalar::I64));
                let value = number_in(
                    name,
                    value.as_ref().or(solved.as_ref()).ok_or_else(|| missing(name))?,
                    element_type(name, dtype)?,
                )?;
                self.check_constant(name, &value)?;
                bytemuck::bytes_of_mut(number)[..value.bytes().len()].copy_from_slice(value.bytes());
            }
        }
        Ok(Bound { form, values, numbers })
    }

    fn check_constant(&self, name: &Name, given: &Array) -> Result<()> {
        match (self.constants.get(name), given.only_value()) {
            (Some(&constant), Some(given)) if given.int() != constant => {
                Err(fault(format!("`{name}` is {given}, but the program was compiled for {constant}")))
            }
            _ => Ok(()),
        }
    }

    fn examine(&self, values: &[Option<Value<'_>>]) -> Result<Form> {
        let mut given = vec![];
        for (Wanted { name, .. }, value) in self.arrays.iter().zip(values) {
            given.push(match value {
                Some(Value::Array(array)) => Some(array),
                Some(Value::Number(..)) => {
                    return Err(fault(format!("`{name}` is a number, but the graph expects an array")));
                }
                None if name.starts_with("__return") => None,
                None => return Err(missing(name)),
            });
        }
        let solved = Arguments { symbols: self.solve(values, &given)?, ..Arguments::default() };
        let mut form = Form { reaches: vec![0; given.len()], ..Form::default() };
        for (position, (wanted, given)) in self.arrays.iter().zip(given).enumerate() {
            let dtype = element_type(&wanted.name, &wanted.container.dtype)?;
            let layout =
                solved.layout(wanted).map_err(|fault| fault.help("sizes that no shape implies are passed by name"))?;
            let Some(array) = given else {
                form.returns.push((position, dtype, layout));
                continue;
            };
            check_array(wanted, array, dtype, &layout)?;
            if self.is_written(position) && !array.writable {
                return Err(fault(format!("`{}` is read-only, but the graph writes it", wanted.name)));
            }
            form.reaches[position] = layout.reach() * dtype.bytes();
            if let Some(gpu) = array.gpu {
                if *form.gpu.get_or_insert(gpu) != gpu {
                    return Err(fault(format!("`{}` and `{}` are on different GPUs", form.on_device[0], wanted.name)));
                }
                form.on_device.push(wanted.name.clone());
            }
        }
        Ok(Form { sizes: solved.symbols, ..form })
    }

    /// Shapes are believed before strides.
    fn solve(&self, values: &[Option<Value<'_>>], given: &[Option<&ArrayRef<'_>>]) -> Result<BTreeMap<Name, i64>> {
        let mut sizes = self.constants.clone();
        for (name, value) in
            self.sizes.iter().filter_map(|&at| Some((&self.signature.parameters[at].name, values[at].as_ref()?)))
        {
            let size = number_in(name, value, Scalar::I64)?;
            self.check_constant(name, &size)?;
            sizes.extend(size.only_value().map(|size| (name.clone(), size.int())));
        }
        let arrays = || self.arrays.iter().zip(given).filter_map(|(wanted, array)| Some((wanted, (*array)?)));
        let mut pairs = extents(arrays().map(|(wanted, array)| (wanted, &array.shape[..])), &sizes)?;
        propagate(&pairs, &mut sizes);
        for (wanted, array) in arrays().filter(|(wanted, array)| wanted.container.rank() == array.shape.len()) {
            let strides = array.strides.iter().map(|stride| (stride / array.dtype.bytes() as isize) as i64);
            pairs.extend(wanted.container.strides.iter().zip(strides));
        }
        propagate(&pairs, &mut sizes);
        Ok(sizes)
    }

    fn is_written(&self, position: usize) -> bool {
        matches!(self.signature.parameters[position].kind, ParameterKind::Array { written: true, .. })
    }

    fn check_addresses(&self, form: &Form, values: &[Option<Value<'_>>]) -> Result<()> {
        let mut spans: Vec<(Address, Address, usize)> = Vec::with_capacity(form.reaches.len());
        for (position, (&reach, value)) in
            form.reaches.iter().zip(values).enumerate().filter(|(_, (reach, _))| **reach > 0)
        {
            let Some(Value::Array(array)) = value else { continue };
            if array.address % array.dtype.bytes() != 0 {
                return Err(fault(format!(
                    "`{}` is not aligned to the size of its elements",
                    self.arrays[position].name
                )));
            }
            spans.push((array.address, array.address + reach, position));
        }
        spans.sort_unstable();
        for (at, &(_, end, first)) in spans.iter().enumerate() {
            for &(.., second) in spans[at + 1..].iter().take_while(|(start, ..)| *start < end) {
                let is_expected = self.arrays[first].container.may_alias && self.arrays[second].container.may_alias;
                if let Some(written) = [first, second].into_iter().find(|&at| self.is_written(at) && !is_expected) {
                    let [first, second, written] = [first, second, written].map(|at| &self.arrays[at].name);
                    let message =
                        format!("`{first}` and `{second}` overlap in memory, and the graph writes `{written}`");
                    return Err(fault(message).help("pass a copy of one of them"));
                }
            }
        }
        Ok(())
    }
}

fn check_array(wanted: &Wanted, array: &ArrayRef<'_>, dtype: Scalar, layout: &Layout) -> Result<()> {
    let name = &wanted.name;
    if array.dtype != dtype {
        return Err(fault(format!("`{name}` has type {}, but the graph expects {dtype}", array.dtype)));
    }
    let expected: Vec<_> = layout.strides.iter().map(|stride| (stride * dtype.bytes()) as isize).collect();
    let long_axes = |shape: &[usize], strides: &[isize]| -> (Vec<_>, Vec<_>) {
        shape.iter().copied().zip(strides.iter().copied()).filter(|(extent, _)| *extent != 1).unzip()
    };
    let (given, needed) = (long_axes(&array.shape, &array.strides), long_axes(&layout.shape, &expected));
    if given.0 != needed.0 {
        return Err(wrong_shape(wanted, &array.shape, Some(&layout.shape)));
    }
    if given.1 != needed.1 && !layout.shape.contains(&0) {
        let message = format!(
            "`{name}` has strides of {} bytes, but the graph expects {}",
            list(&array.strides),
            list(&expected)
        );
        let order = if layout.agrees_with(&Layout::row_major(&layout.shape)) {
            "a contiguous copy in C order"
        } else {
            "a copy with those strides"
        };
        return Err(fault(message).help(format!("pass {order}")));
    }
    Ok(())
}

fn number_in(name: &str, value: &Value<'_>, dtype: Scalar) -> Result<Array> {
    match value {
        Value::Number(number, given) => converted(name, &Array::scalar(*given, *number), dtype),
        Value::Array(_) => Err(fault(format!("`{name}` is an array, but the graph expects one {dtype}"))),
    }
}

fn missing(name: &str) -> Diagnostic {
    fault(format!("the argument `{name}` is missing"))
}
