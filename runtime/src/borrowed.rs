//! Arguments that stay in the caller's memory, on either side.

use crate::system::Address;
use crate::{Array, Layout, Number};
use cudarc::driver::{CudaSlice, DevicePtr, DevicePtrMut};
use offlow_core::Scalar;
use std::marker::PhantomData;

/// A type that the elements of an array can have.
///
/// # Safety
/// It must be laid out as its [`Scalar`] is.
pub unsafe trait Element: Copy {
    const TYPE: Scalar;
}

/// One argument of a call.
#[derive(Clone, Debug)]
pub enum Value<'a> {
    Array(ArrayRef<'a>),
    /// A number, and the type that it is given in.
    Number(Number, Scalar),
}

/// An array of the caller's. It is used in place.
#[derive(Clone, Debug)]
pub struct ArrayRef<'a> {
    pub(crate) address: Address,
    pub(crate) dtype: Scalar,
    pub(crate) shape: Vec<usize>,
    /// In bytes.
    pub(crate) strides: Vec<isize>,
    /// The GPU that it is on, if it is not on the host.
    pub(crate) gpu: Option<u32>,
    pub(crate) writable: bool,
    pub(crate) checked: Checked,
    memory: PhantomData<&'a mut [u8]>,
}

/// How much of an array's description is compared with the graph. The caller vouches for the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Checked {
    Everything,
    TypeAndStrides,
    /// The shape, if there is one, only suggests values for the symbols that are left out.
    Nothing,
}

/// A CUDA stream of the caller's.
#[derive(Clone, Copy, Debug)]
pub struct Stream(pub(crate) usize);

impl Stream {
    /// # Safety
    /// The handle must be that of a stream in the call's context, or 0 for the default stream. The device arrays of a
    /// call on it must stay allocated until the stream has done that call's work.
    pub unsafe fn from_raw(handle: usize) -> Self {
        Self(handle)
    }
}

impl<'a> ArrayRef<'a> {
    /// An input on the host, dense and row-major. Panics unless the shape has as many elements as the slice.
    pub fn input<T: Element>(elements: &'a [T], shape: &[usize]) -> Self {
        Self::dense::<T>(elements.as_ptr() as Address, elements.len(), shape, None, false)
    }

    /// As [`Self::input`], for an array that the program may write.
    pub fn output<T: Element>(elements: &'a mut [T], shape: &[usize]) -> Self {
        Self::dense::<T>(elements.as_mut_ptr() as Address, elements.len(), shape, None, true)
    }

    /// As [`Self::input`], for a buffer of cudarc.
    pub fn cudarc_input<T: Element>(buffer: &'a CudaSlice<T>, shape: &[usize]) -> Self {
        let address = buffer.device_ptr(buffer.stream()).0 as Address;
        Self::dense::<T>(address, buffer.len(), shape, Some(buffer.ordinal() as u32), false)
    }

    /// As [`Self::output`], for a buffer of cudarc.
    pub fn cudarc_output<T: Element>(buffer: &'a mut CudaSlice<T>, shape: &[usize]) -> Self {
        let (stream, length, gpu) = (buffer.stream().clone(), buffer.len(), buffer.ordinal() as u32);
        Self::dense::<T>(buffer.device_ptr_mut(&stream).0 as Address, length, shape, Some(gpu), true)
    }

    /// As [`Self::input`], for a buffer of cust in the calling thread's context.
    #[cfg(feature = "cust")]
    pub fn cust_input<T: Element + cust::memory::DeviceCopy>(
        buffer: &'a cust::memory::DeviceSlice<T>,
        shape: &[usize],
    ) -> Self {
        let gpu = crate::cuda::driver::current_gpu().unwrap_or(0);
        Self::dense::<T>(buffer.as_device_ptr().as_raw() as Address, buffer.len(), shape, Some(gpu), false)
    }

    /// As [`Self::output`], for a buffer of cust in the calling thread's context.
    #[cfg(feature = "cust")]
    pub fn cust_output<T: Element + cust::memory::DeviceCopy>(
        buffer: &'a mut cust::memory::DeviceSlice<T>,
        shape: &[usize],
    ) -> Self {
        Self { writable: true, ..Self::cust_input(buffer, shape) }
    }

    /// Any array. Its strides are in bytes, and `gpu` is `None` for the host.
    ///
    /// # Safety
    /// The memory must hold such an array for `'a`, and nothing else may write it, or read it if it is `writable`,
    /// during a call.
    pub unsafe fn from_raw(
        address: usize,
        dtype: Scalar,
        shape: Vec<usize>,
        strides: Vec<isize>,
        gpu: Option<u32>,
        writable: bool,
    ) -> Self {
        Self { address, dtype, shape, strides, gpu, writable, checked: Checked::Everything, memory: PhantomData }
    }

    /// Memory that is laid out as the graph says, or the value of a parameter that is a pointer or a callback.
    /// `shape` may be empty. It serves only to solve the symbols that a call leaves out.
    ///
    /// # Safety
    /// As for [`Self::from_raw`], with the layout that the graph declares. It may overlap other arguments only where
    /// that makes no two iterations of a map meet.
    pub unsafe fn at_address(address: usize, shape: Vec<usize>, gpu: Option<u32>) -> Self {
        let (dtype, checked) = (Scalar::U8, Checked::Nothing);
        Self { address, dtype, shape, strides: vec![], gpu, writable: true, checked, memory: PhantomData }
    }

    /// The part that begins at these leading indices, and has whatever shape the graph declares.
    ///
    /// # Safety
    /// As for [`Self::at_address`], for the elements that the graph touches.
    #[must_use]
    pub unsafe fn starting_at(self, indices: impl IntoIterator<Item = isize>) -> Self {
        let offset = indices.into_iter().zip(&self.strides).map(|(index, stride)| index * stride).sum();
        Self { address: self.address.wrapping_add_signed(offset), checked: Checked::TypeAndStrides, ..self }
    }

    /// The same memory with its dimensions in the opposite order, which makes a row-major array column-major.
    #[must_use]
    pub fn transposed(mut self) -> Self {
        self.shape.reverse();
        self.strides.reverse();
        self
    }

    /// The GPU that it is on, if it is not on the host.
    pub fn gpu(&self) -> Option<u32> {
        self.gpu
    }

    pub(crate) fn is_absent(&self) -> bool {
        self.address == 0 && self.checked == Checked::Nothing
    }

    fn dense<T: Element>(address: Address, length: usize, shape: &[usize], gpu: Option<u32>, writable: bool) -> Self {
        let layout = Layout::row_major(shape);
        assert_eq!(layout.capacity, length, "an array of shape {shape:?} does not have {length} elements");
        Self::laid_out(address, T::TYPE, &layout, gpu, writable)
    }

    fn laid_out(address: Address, dtype: Scalar, layout: &Layout, gpu: Option<u32>, writable: bool) -> Self {
        let strides = layout.strides.iter().map(|stride| (stride * dtype.bytes()) as isize).collect();
        let (shape, checked) = (layout.shape.clone(), Checked::Everything);
        Self { address, dtype, shape, strides, gpu, writable, checked, memory: PhantomData }
    }
}

impl<'a> From<ArrayRef<'a>> for Value<'a> {
    fn from(array: ArrayRef<'a>) -> Self {
        Self::Array(array)
    }
}

impl<'a> From<&'a mut Array> for Value<'a> {
    fn from(array: &'a mut Array) -> Self {
        let address = array.bytes_mut().as_mut_ptr() as Address;
        ArrayRef::laid_out(address, array.dtype(), array.layout(), None, true).into()
    }
}

macro_rules! elements {
    ($($ty:ty: $scalar:ident),*) => {$(
        // SAFETY: that is the scalar's layout.
        unsafe impl Element for $ty {
            const TYPE: Scalar = Scalar::$scalar;
        }

        impl From<$ty> for Value<'_> {
            fn from(value: $ty) -> Self {
                // SAFETY: the type has no padding.
                let bytes = unsafe { std::slice::from_raw_parts((&raw const value).cast(), size_of::<$ty>()) };
                Self::Number(Number::load(Scalar::$scalar, bytes), Scalar::$scalar)
            }
        }
    )*};
}

elements!(bool: Bool, i8: I8, u8: U8, i16: I16, u16: U16, i32: I32, u32: U32, i64: I64, u64: U64, half::f16: F16, f32: F32,
    f64: F64, num_complex::Complex32: C64, num_complex::Complex64: C128);
