//! Reads arrays in place, from the capsules that their libraries export: NumPy's own, or DLPack's.

use offlow::{ArrayRef, Gpu, Scalar};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyTuple};
use std::ffi::{CStr, c_int, c_void};

/// An `offlow._arrays.Library`.
pub struct Library<'py>(pub Bound<'py, PyTuple>);

impl<'py> Library<'py> {
    /// `None` if the object is no array.
    pub fn of(object: &Bound<'py, PyAny>) -> PyResult<Option<Self>> {
        static KNOWN: PyOnceLock<Py<PyDict>> = PyOnceLock::new();
        let (py, kind) = (object.py(), object.get_type());
        let known = KNOWN.get_or_init(py, || PyDict::new(py).unbind()).bind(py);
        let library = match known.get_item(&kind)? {
            Some(library) => library,
            None => {
                let library = py.import("offlow._arrays")?.call_method1("library_of", (&kind,))?;
                known.set_item(kind, &library)?;
                library
            }
        };
        Ok(library.cast_into().ok().map(Self))
    }

    /// A capsule that describes the array, and keeps it alive.
    pub fn export(&self, array: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        self.0.get_item(0)?.call1((array,))
    }

    /// Whether an array may be written, if its capsule does not say.
    pub fn says_writable(&self, array: &Bound<'py, PyAny>) -> bool {
        self.0.get_item(3).and_then(|ask| ask.call1((array,))?.is_truthy()).unwrap_or(false)
    }

    /// The library's current stream on a GPU, if it has such a thing.
    pub fn stream(&self, gpu: u32) -> PyResult<Option<usize>> {
        self.0.get_item(1)?.call1((gpu,))?.extract()
    }
}

/// `PyArrayInterface`.
#[repr(C)]
struct NumpyArray {
    two: c_int,
    rank: c_int,
    kind: u8,
    item_bytes: c_int,
    flags: c_int,
    shape: *const isize,
    strides: *const isize,
    data: usize,
}

const NUMPY_NATIVE_ORDER: c_int = 0x200;
const NUMPY_WRITABLE: c_int = 0x400;

/// `DLTensor`, which is also how `DLManagedTensor` starts.
#[repr(C)]
struct Tensor {
    data: usize,
    device_kind: i32,
    device: u32,
    rank: i32,
    kind: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

/// `DLManagedTensorVersioned`.
#[repr(C)]
struct VersionedTensor {
    version: [u32; 2],
    manager: [*const c_void; 2],
    flags: u64,
    tensor: Tensor,
}

/// Read-only, or a copy that the library made.
const DLPACK_NOT_WRITABLE: u64 = 0b11;

/// A fault completes a sentence about the argument. Before version 1, DLPack cannot say whether an array `is_writable`.
///
/// # Safety
/// The capsule must come from [`Library::export`], and outlive `'a`.
pub unsafe fn read<'a>(
    capsule: &Bound<'_, PyAny>,
    object: &Bound<'_, PyAny>,
    is_writable: impl FnOnce() -> bool,
) -> Result<ArrayRef<'a>, String> {
    use pyo3::ffi::{PyCapsule_GetPointer, PyCapsule_IsValid};
    let named = |name: Option<&CStr>| {
        let (capsule, name) = (capsule.as_ptr(), name.map_or(std::ptr::null(), CStr::as_ptr));
        // SAFETY: both take any object, and the second is called only on a capsule of that name.
        unsafe { (PyCapsule_IsValid(capsule, name) != 0).then(|| PyCapsule_GetPointer(capsule, name)) }
    };
    // SAFETY: a capsule's name says what it holds, and the caller keeps it alive.
    unsafe {
        if let Some(array) = named(None) {
            return from_numpy(&*array.cast(), object);
        }
        if let Some(tensor) = named(Some(c"dltensor")) {
            return from_dlpack(&*tensor.cast(), is_writable());
        }
        match named(Some(c"dltensor_versioned")).map(|managed| &*managed.cast::<VersionedTensor>()) {
            Some(managed) if managed.version[0] == 1 => {
                from_dlpack(&managed.tensor, managed.flags & DLPACK_NOT_WRITABLE == 0)
            }
            _ => Err("is not exported in a form of DLPack that offlow knows".into()),
        }
    }
}

/// The bytes of a record are a last dimension.
unsafe fn from_numpy<'a>(array: &NumpyArray, object: &Bound<'_, PyAny>) -> Result<ArrayRef<'a>, String> {
    let of_type = |key: &str| object.getattr("dtype").and_then(|dtype| dtype.getattr(key)).ok();
    let is_record = array.kind == b'V' && of_type("names").is_some_and(|names| !names.is_none());
    // NumPy sets no flags for records.
    let says = |key: &str| of_type(key).is_some_and(|flag| flag.is_truthy().unwrap_or(false));
    if !(array.flags & NUMPY_NATIVE_ORDER != 0 || is_record && says("isnative")) {
        return Err("has its bytes in another machine's order".into());
    }
    let is_writable = || object.getattr("flags").and_then(|flags| flags.getattr("writeable")?.is_truthy());
    let writable = if is_record { is_writable().unwrap_or(false) } else { array.flags & NUMPY_WRITABLE != 0 };
    // The narrow types of `ml_dtypes` have only their names to go by.
    let named = || of_type("name")?.extract::<String>().ok()?.parse().ok().filter(|ty: &Scalar| ty.is_narrow_float());
    let dtype = match is_record {
        true => Scalar::U8,
        false => scalar(array.kind, array.item_bytes as usize).or_else(|fault| named().ok_or(fault))?,
    };
    // SAFETY: both lists have `rank` entries, and the caller vouches for the memory.
    unsafe {
        let shape = (0..array.rank as usize).map(|axis| *array.shape.add(axis) as usize);
        let shape = shape.chain(is_record.then_some(array.item_bytes as usize)).collect();
        let strides = (0..array.rank as usize).map(|axis| *array.strides.add(axis)).chain(is_record.then_some(1));
        Ok(ArrayRef::from_raw(array.data, dtype, shape, strides.collect(), None, writable))
    }
}

unsafe fn from_dlpack<'a>(tensor: &Tensor, writable: bool) -> Result<ArrayRef<'a>, String> {
    let gpu = match tensor.device_kind {
        // Ordinary and pinned.
        1 | 3 => None,
        2 => Some(tensor.device),
        // Of managed memory, DLPack always says that it is on GPU 0.
        13 => Gpu::index_of(tensor.data).or(Some(tensor.device)),
        _ => return Err("is on a device that is not a CUDA GPU".into()),
    };
    let kind = b"iuf??cb".get(usize::from(tensor.kind)).filter(|_| tensor.lanes == 1 && tensor.bits.is_multiple_of(8));
    let dtype = match (tensor.kind, tensor.bits, tensor.lanes) {
        (4, 16, 1) => Scalar::BF16,
        (10, 8, 1) => Scalar::F8E4M3,
        (12, 8, 1) => Scalar::F8E5M2,
        _ => scalar(*kind.unwrap_or(&b'?'), usize::from(tensor.bits / 8))?,
    };
    // SAFETY: both lists have `rank` entries, and the caller vouches for the memory.
    unsafe {
        let shape: Vec<_> = (0..tensor.rank as usize).map(|axis| *tensor.shape.add(axis) as usize).collect();
        let stride = |axis: usize| match tensor.strides.is_null() {
            true => shape[axis + 1..].iter().product::<usize>() as isize,
            false => *tensor.strides.add(axis) as isize,
        };
        let strides = (0..shape.len()).map(|axis| stride(axis) * dtype.bytes() as isize).collect();
        Ok(ArrayRef::from_raw(tensor.data + tensor.byte_offset as usize, dtype, shape, strides, gpu, writable))
    }
}

/// `kind` is NumPy's letter.
fn scalar(kind: u8, bytes: usize) -> Result<Scalar, String> {
    use Scalar::*;
    let family: &[Scalar] = match kind {
        b'b' => &[Bool],
        b'i' => &[I8, I16, I32, I64],
        b'u' => &[U8, U16, U32, U64],
        b'f' => &[F16, F32, F64],
        b'c' => &[C64, C128],
        _ => &[],
    };
    family
        .iter()
        .copied()
        .find(|ty| ty.bytes() == bytes)
        .ok_or_else(|| "has a type of element that offlow does not compute with".into())
}
