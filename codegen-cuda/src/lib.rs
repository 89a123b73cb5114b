//! Kernel strategies, launch shapes and CUDA source.
