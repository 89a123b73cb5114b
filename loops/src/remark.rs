//! What the optimiser did, as values. Their text is for `--explain`.

use crate::ir::Origin;
use std::fmt;

#[derive(Clone, Debug, PartialEq)]
pub struct Remark {
    /// The loop, map or product that it is about.
    pub subject: Origin,
    pub rewrite: Rewrite,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Rewrite {
    Distributed,
    Contraction,
    /// A product does the work of this many maps too.
    FoldedIntoProduct(usize),
    Batched,
    /// A loop runs inside this map.
    Sunk(Origin),
    Reduction,
    Search,
    Spread,
    StepsInAPass(u32),
    CutIntoKernels(usize),
    Resident,
}

impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let it = self.subject.label();
        match &self.rewrite {
            Rewrite::Distributed => write!(f, "map {it} is split around the maps inside it"),
            Rewrite::Contraction => write!(f, "the sum in map {it} is a matrix product"),
            Rewrite::FoldedIntoProduct(maps) => write!(f, "product {it} takes in {maps} of the maps around it"),
            Rewrite::Batched => write!(f, "the products in loop {it} run as a batch"),
            Rewrite::Sunk(map) => write!(f, "loop {it} runs inside map {}", map.label()),
            Rewrite::Reduction => write!(f, "loop {it} is a reduction"),
            Rewrite::Search => write!(f, "map {it} looks for the place of an extremum"),
            Rewrite::Spread => write!(f, "the blocks of map {it} are spread over all threads"),
            Rewrite::StepsInAPass(steps) => write!(f, "loop {it} takes {steps} of its steps in each pass over memory"),
            Rewrite::CutIntoKernels(count) => {
                write!(f, "map {it} is over the size budget; kernels made of it: {count}")
            }
            Rewrite::Resident => write!(f, "the loop around {it} stays on the device"),
        }
    }
}
