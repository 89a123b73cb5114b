use super::*;

fn shown(parsed: Result<Expr>) -> String {
    parsed.map_or_else(|fault| fault.message, |expr| expr.to_string())
}

#[test]
fn python_precedence_holds() {
    for text in ["-a ** 2 * b", "a ** (-b)", "not a < b or c & 1 << d", "a if b else c if d else e", "s.m[i, j + 1].x"]
    {
        assert_eq!(shown(expression(text)), text);
    }
    assert_eq!(shown(expression("A[(i, j)] is not None")), "A[i, j] != None");
    assert_eq!(shown(expression("dace.float64(x) * math.pi + z.real()")), "float64(x) * 3.141592653589793 + real(z)");
}

#[test]
fn both_symbolic_grammars_read_alike() {
    for (text, meaning) in [
        ("-1 + symbol($N, dtype=dace.int64, positive=True)", "N - 1"),
        ("N/2 + 1/2", "(N + 1) // 2"),
        ("1/$M*$N", "N // M"),
        ("ceiling(M/2)", "(M + 1) // 2"),
        ("SymExpr(Min($N, 5i64), 5)", "min(N, 5)"),
        ("A(i) + Subscript($B, 1, $j)", "A[i] + B[1, j]"),
    ] {
        assert_eq!(shown(symbolic(text)), meaning);
    }
    assert_eq!(shown(real_in("1/$N", Generation::Dace2)), "1.0 / N");
}

#[test]
fn remainders_depend_on_spelling_and_release() {
    assert_eq!(shown(symbolic_in("a % b", Generation::Dace1)), "a % b");
    assert_eq!(shown(symbolic_in("$a % $b", Generation::Dace2)), "rem(a, b)");
    assert_eq!(shown(expression_in("Mod(a, b)", Generation::Dace1)), "rem(a, b)");
    assert_eq!(shown(expression_in("Mod(a, b)", Generation::Dace2)), "a % b");
}

#[test]
fn blocks_follow_indentation() {
    let body = statements("n: dace.int32 = 0\nfor i in range(3):\n  if i: n += 1\n  else:\n    break\n(a, b) = (b, n)");
    let body = body.unwrap();
    assert_eq!(body.len(), 6);
    let Statement::For { body, .. } = &body[1] else { panic!("not a loop") };
    assert!(matches!(&body[..], [Statement::If { otherwise, .. }] if otherwise == &[Statement::Break]));
}

#[test]
fn combiners_are_recognised_by_structure() {
    assert_eq!(combiner("(lambda a, b: (b + a))").unwrap(), Combiner::Known(Reduction::Sum));
    assert_eq!(combiner("lambda a, b: b if a < b else a").unwrap(), Combiner::Known(Reduction::Max));
    assert!(matches!(combiner("lambda a, b: a - b").unwrap(), Combiner::Custom { .. }));
}

#[test]
fn subsets_read_as_they_print() {
    for text in ["i + 1, 0:N", "N - 1:-1:-1", "0:N:4:2"] {
        assert_eq!(subset(text).unwrap().to_string(), text);
    }
}

#[test]
fn huge_expressions_are_refused() {
    // Unoptimised frames are large, so this takes a main thread's stack and not a test's.
    std::thread::Builder::new().stack_size(8 << 20).spawn(refuse_huge_expressions).unwrap().join().unwrap();
}

fn refuse_huge_expressions() {
    for (open, close) in [("(", ")"), ("-", ""), ("a[", "]"), ("f(", ")"), ("a ** ", ""), ("a if a else ", "")] {
        let text = format!("{}a{}", open.repeat(50_000), close.repeat(50_000));
        assert!(shown(expression(&text)).contains("nesting"), "{open}");
    }
    assert!(shown(expression(&"a + ".repeat(50_000))).contains("chain"));
    let doubling = format!("{}a{}", "square(".repeat(60), ")".repeat(60));
    assert!(shown(expression(&doubling)).contains("too large"));
    assert!(symbolic(&format!("{}a", "a + ".repeat(990))).is_ok());
}

#[test]
fn scrambled_text_never_panics() {
    let pieces: Vec<_> =
        "a|$N|1|0x|2.e|5i64|é|'|(|)|[|]|,|:|.|=|+=|**|/|-|\n|\n  | if | else |for | in |range|min|Attr|ceiling|#|\\"
            .split('|')
            .collect();
    let mut seed = 1_u64;
    let mut accepted = 0;
    for length in (1..12).cycle().take(20_000) {
        let mut next = || {
            seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            pieces[(seed >> 33) as usize % pieces.len()]
        };
        let text: String = (0..length).map(|_| next()).collect();
        let outcomes = [statements(&text).is_ok(), subset(&text).is_ok(), combiner(&text).is_ok()];
        accepted += usize::from(outcomes.contains(&true));
    }
    assert!(accepted > 500);
}
