//! The table's mappings, against plain loops. They run on the emulator, which checks every address.

use super::transfer::{Axis, Transfer};
use super::{Memory, Slot};
use crate::emulator::tests::emulator;
use crate::processor::{Device, Matrices, Part, Product, Rows};
use crate::{Kernels, Number, Random};
use num_complex::Complex64;
use offlow_core::Scalar;

struct Bench {
    memory: Memory<dyn Device>,
    random: Random,
    ty: Scalar,
    slots: i32,
}

/// Column-major, row-major, padded, with no unit stride, and backwards.
const LAYOUTS: [fn([i64; 3]) -> [i64; 3]; 5] = [
    |[_, rows, columns]| [rows * columns, 1, rows],
    |[_, rows, columns]| [rows * columns, columns, 1],
    |[_, rows, columns]| [(rows + 1) * (columns + 3), columns + 3, 1],
    |[batches, rows, _]| [1, 2 * batches, 2 * batches * rows],
    |[_, rows, columns]| [-rows * columns, -1, rows],
];
const TYPES: [Scalar; 4] = super::TYPES;

fn indices([batches, rows, columns]: [i64; 3]) -> Vec<[i64; 3]> {
    (0..batches * rows * columns).map(|at| [at / columns / rows, at / columns % rows, at % columns]).collect()
}

impl Bench {
    fn new(ty: Scalar, kernels: &Kernels) -> Self {
        Self { memory: Memory::new(Box::new(emulator(kernels))), random: Random::new(1), ty, slots: 0 }
    }

    fn matrices(&mut self, extents: [i64; 3], layout: usize) -> Matrices {
        let (strides, size) = (LAYOUTS[layout % LAYOUTS.len()](extents), self.ty.bytes());
        let spans = || extents.iter().zip(strides).map(|(extent, stride)| (extent - 1).max(0) * stride);
        let (before, all) = (-spans().filter(|&span| span < 0).sum::<i64>(), 1 + spans().map(i64::abs).sum::<i64>());
        self.slots += 1;
        let start = self.memory.reserve(Slot::Program(self.slots), all as usize * size, false).unwrap();
        let matrices = Matrices { data: start + before as usize * size, extents, strides };
        for index in indices(extents) {
            let value = Complex64::new(self.random.fraction() - 0.5, self.random.fraction() - 0.5);
            self.set(&matrices, index, value);
        }
        matrices
    }

    fn element(&self, matrices: &Matrices, index: [i64; 3]) -> *mut [u8] {
        std::ptr::slice_from_raw_parts_mut(matrices.address(self.ty, index) as *mut u8, self.ty.bytes())
    }

    fn set(&mut self, matrices: &Matrices, index: [i64; 3], value: Complex64) {
        // SAFETY: the emulator's memory is the host's to read and write.
        Number::Complex(value).store(self.ty, unsafe { &mut *self.element(matrices, index) });
    }

    fn get(&self, matrices: &Matrices, index: [i64; 3]) -> Complex64 {
        // SAFETY: as above.
        Number::load(self.ty, unsafe { &*self.element(matrices, index) }).complex()
    }

    fn values(&self, matrices: &Matrices) -> Vec<Complex64> {
        indices(matrices.extents).into_iter().map(|index| self.get(matrices, index)).collect()
    }

    fn times(&self, a: &Matrices, b: &Matrices, adjust: fn(Complex64) -> Complex64) -> Vec<Complex64> {
        let term = |[at, row, column]: [i64; 3], k| self.get(a, [at, row, k]) * adjust(self.get(b, [at, k, column]));
        let sum = |index| (0..a.extents[2]).map(|k| term(index, k)).sum();
        indices([a.extents[0], a.extents[1], b.extents[2]]).into_iter().map(sum).collect()
    }

    #[track_caller]
    fn assert_near(&self, actual: &[Complex64], expected: &[Complex64]) {
        let tolerance = if self.ty.real() == Scalar::F32 { 1e-4 } else { 1e-12 };
        assert_eq!(actual.len(), expected.len());
        assert!(actual.iter().zip(expected).all(|(a, e)| (a - e).norm() < tolerance), "{actual:?} is not {expected:?}");
    }

    fn check_product(&mut self, a: Matrices, b: Matrices, c: Matrices, beta: f64) {
        let old = self.values(&c).into_iter().map(|old| if beta == 0.0 { 0.0.into() } else { beta * old });
        let expected: Vec<_> = self.times(&a, &b, |b| b).iter().zip(old).map(|(sum, old)| 1.5 * sum + old).collect();
        // SAFETY: the matrices were made here.
        unsafe { self.memory.gemm(Product { ty: self.ty, alpha: 1.5.into(), beta: beta.into(), a, b, c }).unwrap() };
        self.assert_near(&self.values(&c), &expected);
    }
}

fn benches() -> impl Iterator<Item = Bench> {
    TYPES.into_iter().map(|ty| Bench::new(ty, &Kernels::default()))
}

#[test]
fn products_take_any_strides() {
    for mut bench in benches() {
        for [batch, m, n, k] in [[1, 3, 4, 2], [2, 3, 2, 4], [1, 1, 3, 2], [2, 3, 1, 2], [1, 1, 1, 3], [1, 2, 3, 0]] {
            for mix in 0..125 {
                let (a, c) = (bench.matrices([batch, m, k], mix), bench.matrices([batch, m, n], mix / 25));
                let mut b = bench.matrices([batch, k, n], mix / 5);
                b.strides[0] *= mix as i64 % 2;
                bench.check_product(a, b, c, -0.5);
            }
        }
    }
}

#[test]
fn a_matrix_times_its_transpose_fills_both_triangles() {
    for mut bench in benches() {
        for (n, mix) in (0..25).map(|mix| (4, mix)).chain([(131, 6)]) {
            let (a, c) = (bench.matrices([1, n, 2], mix), bench.matrices([1, n, n], mix / 5));
            bench.set(&c, [0, 0, 1], f64::NAN.into());
            bench.check_product(a, a.transposed(), c, 0.0);
        }
    }
}

#[test]
fn factors_and_solutions_multiply_back() {
    for mut bench in benches() {
        for layout in 0..2 * LAYOUTS.len() {
            let (ty, lower, square) = (bench.ty, layout % 2 == 0, [2, 4, 4]);
            let (seed, a, b) =
                (bench.matrices(square, 0), bench.matrices(square, layout), bench.matrices([2, 4, 3], layout / 2));
            let (original, sides) = (bench.values(&seed), bench.values(&b));
            // SAFETY: the matrices were made here.
            unsafe { bench.memory.solve(ty, &seed, &b).unwrap() };
            assert_eq!(bench.values(&seed), original);
            bench.assert_near(&bench.times(&seed, &b, |x| x), &sides);

            for (index, value) in indices(square).into_iter().zip(bench.times(&seed, &seed.transposed(), |x| x.conj()))
            {
                bench.set(&a, index, value + f64::from(index[1] == index[2]));
            }
            let hermitian = bench.values(&a);
            // SAFETY: as above.
            unsafe { bench.memory.cholesky(ty, &a, lower).unwrap() };
            let factor = if lower { a } else { a.transposed() };
            assert_eq!(bench.get(&factor, [1, 0, 3]), 0.0.into());
            let product = bench.times(&factor, &factor.transposed(), |x| x.conj());
            bench.assert_near(
                &product.iter().map(|x| if lower { *x } else { x.conj() }).collect::<Vec<_>>(),
                &hermitian,
            );
        }
    }
}

#[test]
fn a_matrix_with_no_factors_is_an_error() {
    let mut bench = Bench::new(Scalar::F64, &Kernels::default());
    let (a, b) = (bench.matrices([1, 2, 2], 0), bench.matrices([1, 2, 1], 0));
    indices(a.extents).into_iter().for_each(|index| bench.set(&a, index, 1.0.into()));
    // SAFETY: the matrices were made here.
    unsafe {
        assert!(bench.memory.solve(Scalar::F64, &a, &b).unwrap_err().message.contains("singular"));
        assert!(bench.memory.cholesky(Scalar::F64, &a, true).unwrap_err().message.contains("not positive definite"));
    }
}

#[test]
fn transforms_agree_with_their_definition() {
    for mut bench in benches().filter(|bench| bench.ty.is_complex()) {
        for (layout, sign) in (0..LAYOUTS.len()).zip([-1.0, 1.0].into_iter().cycle()) {
            let (from, to) = (bench.matrices([2, 3, 7], layout), bench.matrices([2, 3, 7], layout + 1));
            let turn = |steps: i64| Complex64::cis(sign * std::f64::consts::TAU * steps as f64 / 7.0);
            let sum = |[at, row, k]: [i64; 3]| (0..7).map(|j| bench.get(&from, [at, row, j]) * turn(j * k)).sum();
            let expected: Vec<_> = indices(to.extents).into_iter().map(sum).collect();
            // SAFETY: the matrices were made here.
            unsafe { bench.memory.fft(bench.ty, &from, &to, sign > 0.0).unwrap() };
            bench.assert_near(&bench.values(&to), &expected);
        }
    }
}

#[test]
fn the_gpus_copy_kernel_copies_clears_and_keeps_to_its_part() {
    for (ty, part, clears) in
        [(Scalar::F32, Part::Whole, false), (Scalar::C128, Part::Above, false), (Scalar::F64, Part::Below, true)]
    {
        let mut bench = Bench::new(ty, &crate::cuda::copy_kernel());
        let (from, to) = (bench.matrices([2, 19, 18], 4), bench.matrices([2, 19, 18], 2));
        let expected = indices(to.extents).into_iter().map(|index @ [_, row, column]| {
            match [true, row < column, row > column][part as usize] {
                true if clears => 0.0.into(),
                is_copied => bench.get(if is_copied { &from } else { &to }, index),
            }
        });
        let expected: Vec<_> = expected.collect();
        // SAFETY: the matrices were made here.
        let start = |launch: &_| unsafe { bench.memory.processor.launch(launch) };
        crate::cuda::with_copy_launch(0, ty, &to, (!clears).then_some(&from), part, start).unwrap();
        assert_eq!(bench.values(&to), expected);
    }
}

#[test]
fn transfers_take_any_strides() {
    let mut bench = Bench::new(Scalar::F64, &Kernels::default());
    for extents in [[2, 3, 4], [1, 5, 1], [3, 1, 2]] {
        for (mix, upload) in (0..25).flat_map(|mix| [(mix, true), (mix, false)]) {
            let (device, shape) = (bench.matrices(extents, mix), bench.matrices(extents, mix / 5));
            let mut buffer = vec![0.25_f64; 400];
            let host = Matrices { data: buffer[200..].as_mut_ptr() as usize, ..shape };
            indices(extents).into_iter().for_each(|index| bench.set(&host, index, bench.get(&shape, index)));
            let expected = bench.values(if upload { &host } else { &device });
            let axes = (0..3).map(|axis| {
                let [device, host] = [device, host].map(|side| side.strides[axis] as isize * 8);
                Axis { extent: extents[axis] as usize, device, host }
            });
            let transfer =
                Transfer { device: device.data, host: host.data, axes: axes.collect(), element_bytes: 8, upload };
            // SAFETY: both boxes were made here.
            unsafe { transfer.run(&mut *bench.memory.processor).unwrap() };
            assert_eq!((bench.values(&device), bench.values(&host)), (expected.clone(), expected));
            assert_eq!(buffer.iter().filter(|&&value| value != 0.25).count(), device.count());
        }
    }
}

#[test]
fn a_copy_past_an_allocation_is_an_error() {
    let mut bench = Bench::new(Scalar::F64, &Kernels::default());
    let (device, host) = (bench.matrices([1, 2, 2], 0), [0_u8; 40]);
    // SAFETY: the emulator checks the device's side.
    let outcome = unsafe { bench.memory.processor.upload(Rows::one(device.data, host.as_ptr() as usize, 40)) };
    assert!(outcome.unwrap_err().message.contains("outside the device's memory"));
}
