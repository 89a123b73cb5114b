//! Seeded values for arguments that the caller leaves out.

use crate::{Array, Layout, Number};
use num_complex::Complex64;
use offlow_core::{Result, Scalar};

/// The SplitMix64 generator: a seed gives the same sequence on every machine and in every release.
#[derive(Clone, Debug)]
pub struct Random(u64);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(seed)
    }

    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    /// From 0 up to, but not including, 1.
    pub fn fraction(&mut self) -> f64 {
        (self.bits() >> 11) as f64 / (1_u64 << 53) as f64
    }
}

/// The values depend only on the seed, the name and the shape. Integers are 1, 2 or 3, so that they can serve as
/// indices whether those count from 0 or from 1.
pub(super) fn array(name: &str, dtype: Scalar, layout: Layout, seed: u64) -> Result<Array> {
    let mut random = Random::new(name.bytes().fold(seed, |seed, byte| Random::new(seed ^ u64::from(byte)).bits()));
    Array::from_fn(dtype, layout, || match dtype {
        Scalar::Bool => Number::Int((random.bits() % 2) as i64),
        _ if dtype.is_integer() => Number::Int((1 + random.bits() % 3) as i64),
        _ if dtype.is_float() => Number::Float(random.fraction()),
        _ => Number::Complex(Complex64::new(random.fraction(), random.fraction())),
    })
}
