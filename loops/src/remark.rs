//! What the optimiser did, as values. Their text is for `--explain`.

use crate::ir::Origin;
use offlow_core::Name;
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
    Levels,
    /// Of this many steps.
    Panels(i64),
    /// A loop works on a transposed copy of this array.
    Transposed(Name),
    TiledFronts,
    /// With this many steps in a pass.
    GhostZones(i64),
    StepsInAPass(u32),
    CutIntoKernels(usize),
    Resident,
    Overlapped,
    Parallel,
    /// A loop became this many.
    Fissioned(usize),
    Scan,
    TupleReduction,
    LastWriter,
    Fronts,
    /// A long loop is left to one thread, for a dependence through this variable or array.
    Sequential(Option<Name>),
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
            Rewrite::Levels => {
                write!(f, "the loops over levels around map {it} are one sweep, with its temporaries in registers")
            }
            Rewrite::Panels(steps) => write!(f, "loop {it} runs in panels of {steps} steps"),
            Rewrite::Transposed(array) => write!(f, "loop {it} works on a transposed copy of `{array}`"),
            Rewrite::TiledFronts => write!(f, "the fronts of loop {it} run in tiles"),
            Rewrite::GhostZones(steps) => write!(f, "loop {it} takes {steps} steps at a time, on tiles that overlap"),
            Rewrite::Spread => write!(f, "the blocks of map {it} are spread over all threads"),
            Rewrite::StepsInAPass(steps) => write!(f, "loop {it} takes {steps} of its steps in each pass over memory"),
            Rewrite::CutIntoKernels(count) => {
                write!(f, "map {it} is over the size budget; kernels made of it: {count}")
            }
            Rewrite::Parallel => write!(f, "loop {it} runs in parallel"),
            Rewrite::Fissioned(parts) => write!(f, "loop {it} is split into {parts}"),
            Rewrite::Scan => write!(f, "loop {it} is a scan of its composed steps"),
            Rewrite::TupleReduction => write!(f, "loop {it} is a reduction of its composed steps"),
            Rewrite::LastWriter => write!(f, "loop {it} runs in parallel, and the last trip to write an element wins"),
            Rewrite::Fronts => write!(f, "the nest of loop {it} runs front by front"),
            Rewrite::Sequential(Some(name)) => {
                write!(f, "loop {it} stays sequential: its trips depend on each other through `{name}`")
            }
            Rewrite::Sequential(None) => write!(f, "loop {it} stays sequential"),
            Rewrite::Overlapped => write!(f, "the interior of map {it} runs while its halos travel"),
            Rewrite::Resident => write!(f, "the loop around {it} stays on the device"),
        }
    }
}
