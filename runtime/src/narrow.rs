//! The bits of `bfloat16` and of the two `float8` types.

use offlow_core::Scalar;

pub(crate) struct Narrow {
    exponent_bits: i32,
    fraction_bits: i32,
    /// With none, the highest exponent holds numbers too, and what overflows is NaN.
    has_infinity: bool,
}

impl Narrow {
    pub fn of(ty: Scalar) -> Self {
        let (exponent_bits, fraction_bits) = match ty {
            Scalar::F8E4M3 => (4, 3),
            Scalar::F8E5M2 => (5, 2),
            _ => (8, 7),
        };
        Self { exponent_bits, fraction_bits, has_infinity: ty != Scalar::F8E4M3 }
    }

    fn sign(&self) -> u16 {
        1 << (self.exponent_bits + self.fraction_bits)
    }

    /// The lowest bits that are no finite number.
    fn overflow(&self) -> u16 {
        self.sign() - if self.has_infinity { 1 << self.fraction_bits } else { 1 }
    }

    /// That of the least normal number.
    fn least_exponent(&self) -> i32 {
        2 - (1 << (self.exponent_bits - 1))
    }

    pub fn value(&self, bits: u16) -> f64 {
        let rest = bits & (self.sign() - 1);
        let steps = (i32::from(rest >> self.fraction_bits) - 1).max(0);
        let size = match rest.cmp(&self.overflow()) {
            std::cmp::Ordering::Less => {
                let units = i32::from(rest) - (steps << self.fraction_bits);
                libm::ldexp(units.into(), self.least_exponent() + steps - self.fraction_bits)
            }
            std::cmp::Ordering::Equal if self.has_infinity => f64::INFINITY,
            _ => f64::NAN,
        };
        if bits == rest { size } else { -size }
    }

    /// Ties go to even.
    pub fn nearest(&self, value: f64) -> u16 {
        let sign = if value.is_sign_negative() { self.sign() } else { 0 };
        if value.is_nan() {
            return sign | self.overflow() | (1 << (self.fraction_bits - 1));
        }
        let exponent = libm::ilogb(value).clamp(self.least_exponent(), 1024);
        let units = libm::ldexp(value.abs(), self.fraction_bits - exponent).round_ties_even();
        let rest = f64::from((exponent - self.least_exponent()) << self.fraction_bits) + units;
        sign | rest.min(self.overflow().into()) as u16
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_number_has_its_own_bits_and_ties_go_to_even() {
        for (ty, greatest) in
            [(Scalar::BF16, 255.0 * 2_f64.powi(120)), (Scalar::F8E4M3, 448.0), (Scalar::F8E5M2, 57344.0)]
        {
            let narrow = Narrow::of(ty);
            assert_eq!(narrow.value(narrow.overflow() - 1), greatest);
            for bits in 1..narrow.overflow() {
                assert_eq!(narrow.nearest(-narrow.value(bits)), bits | narrow.sign());
                assert_eq!(narrow.nearest(narrow.value(bits - 1).midpoint(narrow.value(bits))), bits & !1);
            }
            assert_eq!(narrow.nearest(f64::INFINITY), narrow.overflow());
        }
    }
}
