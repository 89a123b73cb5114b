//! Ways to reshape a map before its iterations go to teams. Each gives an equivalent map, or kernels of its own.

mod bins;
mod rows;
mod scan;
mod split;
mod tiles;
