use super::*;
use crate::ir::{Axis, BinaryOp, Expr, For, Label};

fn printed(program: &Program, body: &[Stmt]) -> String {
    let mut printer = Printer::new(program, body);
    printer.function("void f()", body, &mut Sequential).unwrap();
    printer.finish()
}

#[test]
fn names_are_legal_and_distinct() {
    let mut program = Program::new("names", Default::default());
    let vars = ["int", "a.b", "a_b", "__return", "2d", "größe"].map(|name| program.add_var(name, Scalar::I32));
    let printer = Printer::new(&program, &[]);
    assert_eq!(vars.map(|var| printer.var(var)), ["int_", "a_b", "a_b_1", "return_", "v2d", "gr_e"]);
}

#[test]
fn parentheses_keep_the_order_of_operations() {
    let mut program = Program::new("order", Default::default());
    let [a, b, c] = ["a", "b", "c"].map(|name| Expr::Var(program.add_index(name)));
    let printer = Printer::new(&program, &[]);
    assert_eq!(printer.expr(&(a.clone() - (b.clone() - c.clone()))), "a - (b - c)");
    assert_eq!(printer.expr(&(a.clone() * b.clone() + c.clone() * -2)), "a * b + c * -2");
    assert_eq!(printer.expr(&Expr::binary(BinaryOp::BitAnd, 1.into(), a + b)), "1 & (a + b)");
}

#[test]
fn a_value_that_is_carried_is_declared_outside_its_loop() {
    let mut program = Program::new("scopes", Default::default());
    let [i, carried, private] = ["i", "carried", "fresh"].map(|name| program.add_index(name));
    let body = vec![Stmt::set(private, Expr::Var(carried) + i), Stmt::set(carried, private)];
    let axis = Axis { var: i, start: 0.into(), end: 4.into() };
    let body = [Stmt::For(For::new(axis, body, Origin::new("a\nloop\\", "")))];
    let expected = "void f() {
    long long carried = {};
    // a_loop_
    for (long long i = 0; i < 4; ++i) {
        const long long fresh = carried + i;
        carried = fresh;
    }
}
";
    assert_eq!(printed(&program, &body), expected);
}

#[test]
fn no_goto_jumps_over_a_declaration() {
    let mut program = Program::new("jumps", Default::default());
    let x = program.add_var("x", Scalar::I64);
    let body = [Stmt::Goto(Label(0)), Stmt::set(x, 1), Stmt::Label(Label(0))];
    assert_eq!(
        printed(&program, &body),
        "void f() {\n    long long x = {};\n    goto block_0;\n    x = 1;\n    block_0:;\n}\n"
    );
}
