//! CUDA's built-in values, and the functions of `offlow_device.h`, as expressions of the loop form.

use offlow_loops::ir::{Element, Expr, Reduction, Stmt, Type};

pub const WARP: u32 = 32;

fn index(text: &str) -> Expr {
    Expr::Intrinsic(text.into(), Type::INDEX, vec![])
}

/// A thread's position in a block of this shape.
pub fn thread(block: [u32; 3]) -> Expr {
    index(if block[1..] == [1, 1] { "offlow::thread_x()" } else { "offlow::thread_xyz()" })
}

pub fn block() -> Expr {
    index("offlow::block()")
}

pub fn blocks() -> Expr {
    index("offlow::blocks()")
}

pub fn sync_lanes(lanes: u32) -> Stmt {
    Stmt::Effect(index(&format!("offlow::sync_lanes<{lanes}>()")))
}

pub fn sync_block() -> Stmt {
    Stmt::Effect(index("__syncthreads()"))
}

/// `arrivals` starts as zero, and no other launch may use it at the same time.
pub fn sync_grid(arrivals: Element) -> Stmt {
    Stmt::Effect(Expr::Intrinsic("offlow::sync_grid({0})".into(), Type::INDEX, vec![Expr::Address(arrivals)]))
}

/// An atomic update that strategies leave as it is.
pub fn atomic(to: Element, reduction: Reduction, value: Expr) -> Stmt {
    let ty = value.ty();
    let call = format!("offlow::atomic({{0}}, {{1}}, {})", functor(reduction));
    Stmt::Effect(Expr::Intrinsic(call.into(), ty, vec![Expr::Address(to), value]))
}

/// The type that combines two values in this way.
pub fn functor(reduction: Reduction) -> String {
    format!("offlow::{reduction:?}()")
}

fn collective(function: &str, reduction: Reduction, value: Expr) -> Expr {
    Expr::Intrinsic(format!("offlow::{function}({{0}}, {})", functor(reduction)).into(), value.ty(), vec![value])
}

/// Every lane gets the combination of all their values.
pub fn reduce_lanes(lanes: u32, reduction: Reduction, value: Expr) -> Expr {
    collective(&format!("reduce_lanes<{lanes}>"), reduction, value)
}

/// Every thread of the block gets the combination of all their values. It is a barrier too.
pub fn reduce_block(threads: u32, reduction: Reduction, value: Expr) -> Expr {
    collective(&format!("reduce_block<{threads}>"), reduction, value)
}

/// Each lane of a warp gets the combination of its value and those before it.
pub fn scan_warp(reduction: Reduction, value: Expr) -> Expr {
    collective("scan_warp", reduction, value)
}

pub fn from_last_lane(value: Expr) -> Expr {
    Expr::Intrinsic("offlow::from_last_lane({0})".into(), value.ty(), vec![value])
}
