//! Graph passes: simplification, parallelisation and offload.
