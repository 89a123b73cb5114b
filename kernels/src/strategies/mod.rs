//! Ways to reshape a map before its iterations go to teams. Each gives an equivalent map, or kernels of its own.

mod bins;
mod columns;
pub mod loads;
mod reuse;
mod rows;
mod split;
mod tiles;
mod vectors;
