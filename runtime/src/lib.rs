//! Compiles, caches, loads and calls programs; the emulator and the graph interpreter.
