//! How a tasklet sees the data at its connectors: as a value or through a pointer, and when it is stored.

use crate::graph::Memlet;
use crate::{Container, ContainerKind, DataType, Subset};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// A local. An input is read before the body; an output is stored after it, whether or not it was assigned.
    Value,
    /// An output of one element. Each assignment stores, combines or pushes at once; with none, nothing is written.
    Immediate,
    /// Points at the subset's first element, which is also what the bare name means in Python.
    Pointer,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Connector {
    pub mode: Mode,
    /// The type of the value, or of what is pointed at. Loads and stores convert to and from the container's.
    pub dtype: DataType,
}

impl Connector {
    /// An input. On a stream, reading the value pops it.
    pub fn input(declared: Option<&DataType>, memlet: &Memlet, container: &Container) -> Self {
        let single = container.kind == ContainerKind::Scalar || memlet.subset.is_point();
        let (mode, dtype) = match declared {
            Some(DataType::Pointer(target)) if declared != Some(&container.dtype) => (Mode::Pointer, target.as_ref()),
            Some(dtype @ DataType::Vector(..)) => (Mode::Value, dtype),
            Some(dtype) => (if single { Mode::Value } else { Mode::Pointer }, dtype),
            None => (if single { Mode::Value } else { Mode::Pointer }, &container.dtype),
        };
        Self { mode, dtype: dtype.clone() }
    }

    pub fn output(declared: Option<&DataType>, memlet: &Memlet, container: &Container) -> Self {
        let connector = Self::input(declared, memlet, container);
        let pushes = matches!(container.kind, ContainerKind::Stream { .. });
        match connector.mode {
            Mode::Value if memlet.dynamic || pushes => Self { mode: Mode::Immediate, ..connector },
            _ => connector,
        }
    }
}

/// The dimensions of `subset` that `count` subscripts on its connector walk along, or `None` if they do not fit.
///
/// Each subscript counts steps from the start of its range. Dimensions of size 1 are skipped, unless all are given.
pub fn subscripted_dimensions(subset: &Subset, count: usize) -> Option<Vec<usize>> {
    let wide: Vec<_> = (0..subset.rank()).filter(|&dimension| !subset.0[dimension].is_point()).collect();
    if wide.len() == count {
        Some(wide)
    } else {
        (count == subset.rank() || (wide.is_empty() && count < subset.rank()))
            .then(|| (subset.rank() - count..subset.rank()).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Expr, Range, Scalar};

    fn row() -> Subset {
        Subset(vec![Range::point(Expr::name("i")), Range::sized(Expr::Int(0), Expr::name("N"))])
    }

    #[test]
    fn the_subset_and_the_dynamic_flag_pick_the_mode() {
        let array = Container::array(Scalar::F32, vec![Expr::name("N"); 2]);
        let element = Memlet::new("A", Subset::point([Expr::Int(0), Expr::Int(1)]));
        let dynamic = Memlet { dynamic: true, ..element.clone() };
        let pointer = DataType::Pointer(Box::new(Scalar::F32.into()));
        assert_eq!(Connector::output(None, &element, &array).mode, Mode::Value);
        assert_eq!(Connector::input(None, &dynamic, &array).mode, Mode::Value);
        assert_eq!(Connector::output(None, &dynamic, &array).mode, Mode::Immediate);
        assert_eq!(Connector::input(None, &Memlet::new("A", row()), &array).mode, Mode::Pointer);
        assert_eq!(
            Connector::input(Some(&pointer), &element, &array),
            Connector { mode: Mode::Pointer, dtype: Scalar::F32.into() }
        );
    }

    #[test]
    fn subscripts_skip_dimensions_of_size_one() {
        assert_eq!(subscripted_dimensions(&row(), 1), Some(vec![1]));
        assert_eq!(subscripted_dimensions(&row(), 2), Some(vec![0, 1]));
        assert_eq!(subscripted_dimensions(&row(), 3), None);
    }
}
