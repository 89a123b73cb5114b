//! Lets loops in vectors call the C library's functions, where the library has versions of them for vectors.

use offlow_loops::analysis::walk;
use offlow_loops::ir::{BinaryOp, Expr, Program, Stmt};
use std::collections::BTreeSet;

/// Names, numbers of arguments, and the minor version of glibc that first has them for x86-64.
const FUNCTIONS: [(&str, usize, u32); 3] = [
    ("cos exp log sin", 1, 22),
    ("pow", 2, 22),
    ("acos acosh asin asinh atan atanh cbrt cosh erf erfc exp2 expm1 log10 log1p log2 sinh tan tanh", 1, 35),
];

/// Declarations of the functions that the program's maps call.
pub fn declarations(program: &Program) -> String {
    let mut called = BTreeSet::new();
    let mut note = |expr: &Expr| match expr {
        Expr::Call(function, _) => _ = called.insert(function.to_string()),
        Expr::Binary(BinaryOp::Pow, ..) => _ = called.insert("pow".into()),
        _ => {}
    };
    walk(&program.body, &mut |stmt| {
        if let Stmt::Map(map) = stmt {
            walk(&map.body, &mut |stmt| stmt.exprs().into_iter().for_each(|expr| expr.walk(&mut note)));
        }
    });
    let mut text = String::new();
    for (names, arity, version) in FUNCTIONS {
        let declaration = |name: &str| {
            [("double", ""), ("float", "f")].map(|(ty, suffix)| {
                let parameters = vec![ty; arity].join(", ");
                format!(
                    "extern \"C\" {ty} {name}{suffix}({parameters}) noexcept __attribute__((simd(\"notinbranch\")));\n"
                )
            })
        };
        let lines: String = names.split(' ').filter(|name| called.contains(*name)).flat_map(declaration).collect();
        if !lines.is_empty() {
            text += &format!("#if __GLIBC__ == 2 && __GLIBC_MINOR__ >= {version}\n{lines}#endif\n");
        }
    }
    if text.is_empty() {
        return text;
    }
    format!(
        "#if defined(__x86_64__) && defined(__linux__) && !defined(__clang__)\n#include <features.h>\n{text}#endif\n\n"
    )
}
