//! The host program: control flow, copies, launches and OpenMP maps.
