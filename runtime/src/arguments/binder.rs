//! Checks borrowed arguments against a signature. Nothing is copied or converted but single numbers, so an array that
//! does not fit is an error.
//!
//! What depends only on types, shapes and strides is remembered, so that a repeated call costs little.

use super::overlap::{Footprint, Overlap};
use super::symbols::{extents, propagate};
use super::{Arguments, Wanted, add_leaves, element_type, fault, fitted, list, split_elements, wrong_shape};
use crate::borrowed::Checked;
use crate::{ArrayRef, Layout, Number, Value};
use offlow_core::signature::{Parameter, ParameterKind, Signature};
use offlow_core::{DataType, Diagnostic, Expr, Name, Result, Scalar};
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
    /// The arrays that were given as null pointers.
    pub absent: Vec<Name>,
    /// The `__return*` arrays that were not given: their positions, and how they must be made.
    pub returns: Vec<(usize, Scalar, Layout)>,
    pub(crate) footprints: Vec<Footprint>,
}

impl Form {
    /// The bytes from the start of each array to its end.
    pub fn reaches(&self) -> impl Iterator<Item = usize> {
        self.footprints.iter().map(|footprint| footprint.reach)
    }
}

/// Arguments that have passed the checks.
pub struct Bound<'a> {
    pub form: Arc<Form>,
    /// The program must have been made for these.
    pub overlaps: Vec<Overlap>,
    /// Whether a written array has elements of another among its own.
    pub(crate) interleaves: bool,
    pub(crate) values: &'a [Option<Value<'a>>],
    /// For each parameter that is passed by value, that value in its own type.
    pub(crate) numbers: Vec<u128>,
}

impl Bound<'_> {
    /// The bytes of the parameter at this position, which is passed by value.
    pub fn bytes(&self, position: usize) -> &[u8] {
        bytemuck::bytes_of(&self.numbers[position])
    }
}

pub struct Binder {
    signature: Signature,
    constants: BTreeMap<Name, i64>,
    /// The array parameters, which come first in a signature.
    arrays: Vec<Wanted>,
    /// The positions of the symbols in their layouts.
    sizes: Vec<usize>,
    /// The positions of the other values, which a form says nothing about.
    others: Vec<usize>,
    forms: HashMap<Vec<i64>, Arc<Form>>,
    last: Option<Last>,
    /// Kept for its memory.
    key: Vec<i64>,
}

/// The form of the last call, which is most often that of the next.
struct Last {
    key: Vec<i64>,
    form: Arc<Form>,
    /// Its sizes, as [`Bound::numbers`] has them.
    numbers: Option<Vec<u128>>,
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
        for Wanted { container, .. } in &mut arrays {
            if let (DataType::Struct { .. }, Some((bytes, _))) = (&container.dtype, container.dtype.packing()) {
                split_elements(container, Scalar::U8, bytes as i64);
            }
        }
        let names: BTreeSet<_> =
            arrays.iter().flat_map(|array| array.container.exprs()).flat_map(Expr::names).collect();
        let (sizes, others) =
            (arrays.len()..signature.parameters.len()).partition(|&at| names.contains(&signature.parameters[at].name));
        Self { signature, constants, arrays, sizes, others, forms: HashMap::new(), last: None, key: vec![] }
    }

    pub fn signature(&self) -> &Signature {
        &self.signature
    }

    /// `values` has a place for each parameter.
    pub fn form(&mut self, values: &[Option<Value<'_>>]) -> Result<Arc<Form>> {
        assert_eq!(values.len(), self.signature.parameters.len(), "there must be a place for each parameter");
        let key = &mut self.key;
        key.clear();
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
                        array.checked as i64,
                        array.is_absent().into(),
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
        if let Some(last) = self.last.as_ref().filter(|last| last.key == *key) {
            return Ok(last.form.clone());
        }
        let form = self.forms.get(&self.key).cloned().map_or_else(|| self.examine(values).map(Arc::new), Ok)?;
        if self.forms.len() >= MOST_FORMS {
            self.forms.clear();
        }
        self.forms.insert(self.key.clone(), form.clone());
        self.last = Some(Last { key: self.key.clone(), form: form.clone(), numbers: None });
        Ok(form)
    }

    /// As [`Self::form`], but every array must be given.
    pub fn bind<'a>(&mut self, values: &'a [Option<Value<'a>>]) -> Result<Bound<'a>> {
        let form = self.form(values)?;
        if let Some(&(position, ..)) = form.returns.first() {
            return Err(missing(&self.arrays[position].name));
        }
        let (overlaps, interleaves) = self.overlaps(&form, values)?;
        let known = self.last.as_ref().and_then(|last| last.numbers.clone());
        let mut numbers = match known {
            Some(numbers) => numbers,
            None => {
                let mut numbers = vec![0; values.len()];
                self.convert(&self.sizes, &form, values, &mut numbers)?;
                self.last.iter_mut().for_each(|last| last.numbers = Some(numbers.clone()));
                numbers
            }
        };
        self.convert(&self.others, &form, values, &mut numbers)?;
        Ok(Bound { form, overlaps, interleaves, values, numbers })
    }

    /// Puts the values at these positions among the `numbers`, each in its own type.
    fn convert(
        &self,
        positions: &[usize],
        form: &Form,
        values: &[Option<Value<'_>>],
        numbers: &mut [u128],
    ) -> Result<()> {
        for &at in positions {
            let (Parameter { name, kind }, value) = (&self.signature.parameters[at], &values[at]);
            let (ParameterKind::Scalar(dtype) | ParameterKind::Symbol(dtype)) = kind else { continue };
            let solved = || {
                let unused = || self.signature.unused.contains(name).then_some(&0);
                let size = form.sizes.get(name).or_else(|| self.constants.get(name)).or_else(unused);
                size.map(|&size| Value::from(size)).ok_or_else(|| missing(name))
            };
            let (value, dtype) = match value {
                Some(Value::Array(pointer)) if dtype.is_address() && pointer.checked == Checked::Nothing => {
                    (Number::Int(pointer.address as i64), Scalar::U64)
                }
                None if dtype.is_address() => return Err(missing(name)),
                _ => {
                    let dtype = element_type(name, dtype)?;
                    (number_in(name, &value.clone().map_or_else(solved, Ok)?, dtype)?, dtype)
                }
            };
            self.check_constant(name, value)?;
            value.store(dtype, bytemuck::bytes_of_mut(&mut numbers[at]));
        }
        Ok(())
    }

    fn check_constant(&self, name: &Name, given: Number) -> Result<()> {
        match self.constants.get(name) {
            Some(&constant) if given.int() != constant => {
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
        let mut form = Form { footprints: vec![Footprint::default(); given.len()], ..Form::default() };
        for (position, (wanted, given)) in self.arrays.iter().zip(given).enumerate() {
            let dtype = match given {
                Some(array) if array.checked == Checked::Nothing && wanted.container.dtype.is_address() => Scalar::U64,
                _ => element_type(&wanted.name, &wanted.container.dtype)?,
            };
            let layout =
                solved.layout(wanted).map_err(|fault| fault.help("sizes that no shape implies are passed by name"))?;
            let Some(array) = given else {
                if let ParameterKind::Array { container, .. } = &self.signature.parameters[position].kind
                    && matches!(container.dtype, DataType::Struct { .. })
                {
                    return Err(missing(&wanted.name).help("offlow makes no array of records: pass one by that name"));
                }
                form.returns.push((position, dtype, layout));
                continue;
            };
            check_array(wanted, array, dtype, &layout)?;
            if self.is_written(position) && !array.writable {
                return Err(fault(format!("`{}` is read-only, but the graph writes it", wanted.name)));
            }
            if !wanted.container.is_all_memory() {
                form.footprints[position] = Footprint::new(&layout, dtype.bytes());
            }
            if array.is_absent() {
                form.absent.push(wanted.name.clone());
            } else if let Some(gpu) = array.gpu {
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
            self.check_constant(name, size)?;
            sizes.insert(name.clone(), size.int());
        }
        let arrays = || self.arrays.iter().zip(given).filter_map(|(wanted, array)| Some((wanted, (*array)?)));
        let shapes = |checked| {
            let picked = arrays().filter(move |(_, array)| array.checked == checked);
            picked.map(|(wanted, array)| (wanted, &array.shape[..]))
        };
        let mut pairs = extents(shapes(Checked::Everything), &sizes)?;
        for (wanted, shape) in shapes(Checked::Nothing).filter(|(_, shape)| !shape.is_empty()) {
            pairs.extend(extents([(wanted, shape)].into_iter(), &sizes).unwrap_or_default());
        }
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

    /// The pairs that share an element, and whether any that are written share a stretch of memory at all.
    fn overlaps(&self, form: &Form, values: &[Option<Value<'_>>]) -> Result<(Vec<Overlap>, bool)> {
        let mut placed = Vec::with_capacity(form.footprints.len());
        for (position, (footprint, value)) in form.footprints.iter().zip(values).enumerate() {
            let Some(Value::Array(array)) = value else { continue };
            if footprint.reach == 0 || array.is_absent() {
                continue;
            } else if array.address % array.dtype.bytes() != 0 {
                let name = &self.arrays[position].name;
                return Err(fault(format!("`{name}` is not aligned to the size of its elements")));
            }
            placed.push((array, footprint, position));
        }
        placed.sort_unstable_by_key(|(array, _, position)| (array.address, *position));
        let (mut overlaps, mut interleaves) = (vec![], false);
        for (at, &(a, of_a, first)) in placed.iter().enumerate() {
            for &(b, of_b, second) in placed[at + 1..].iter().take_while(|(b, ..)| b.address - a.address < of_a.reach) {
                let pair = if self.is_written(first) { [first, second] } else { [second, first] };
                if !self.is_written(pair[0]) || pair.iter().all(|&at| self.arrays[at].container.may_alias) {
                    continue;
                }
                interleaves = true;
                overlaps.extend(of_a.meets(a.address, of_b, b.address).then(|| Overlap {
                    names: pair.map(|at| self.arrays[at].name.clone()),
                    is_same_array: a.address == b.address && of_a == of_b,
                    is_vouched_for: a.checked != Checked::Everything && b.checked != Checked::Everything,
                }));
            }
        }
        Ok((overlaps, interleaves))
    }
}

fn check_array(wanted: &Wanted, array: &ArrayRef<'_>, dtype: Scalar, layout: &Layout) -> Result<()> {
    let name = &wanted.name;
    if array.checked == Checked::Nothing {
        return Ok(());
    } else if array.dtype != dtype {
        return Err(fault(format!("`{name}` has type {}, but the graph expects {dtype}", array.dtype)));
    }
    let expected: Vec<_> = layout.strides.iter().map(|stride| (stride * dtype.bytes()) as isize).collect();
    let long_axes = |shape: &[usize], strides: &[isize]| -> (Vec<_>, Vec<_>) {
        shape.iter().copied().zip(strides.iter().copied()).filter(|(extent, _)| *extent != 1).unzip()
    };
    let is_part = array.checked == Checked::TypeAndStrides && array.shape.len() == layout.shape.len();
    let shape = if is_part { &layout.shape } else { &array.shape };
    let (given, needed) = (long_axes(shape, &array.strides), long_axes(&layout.shape, &expected));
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

fn number_in(name: &str, value: &Value<'_>, dtype: Scalar) -> Result<Number> {
    match value {
        Value::Number(number, given) => fitted(name, *number, *given, dtype),
        Value::Array(_) => Err(fault(format!("`{name}` is an array, but the graph expects one {dtype}"))),
    }
}

fn missing(name: &str) -> Diagnostic {
    fault(format!("the argument `{name}` is missing"))
}
