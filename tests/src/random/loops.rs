//! Random programs of the kinds that scientists write as plain loops, each with the small changes that they make.
//!
//! As in the other random graphs, every number is a small whole one, so results are exact in any order.

use super::{Dice, Sample};
use crate::program::program;
use offlow::{Array, Arrays, Number, OffloadOptions, Scalar};
use offlow_loops::Strategy;
use offlow_runtime::Layout;

const DECLARATIONS: &str = "
in x, y, z, sign: T[N]
in u, out: T[M]
in A, B, C, wet: T[N, M]
in S, P: T[N, N]
in F: T[N, 3, M]
in G: T[3, M, N]
in notes: T[K]
in results: T[4]
in index: int32[N]
tmp s, r: T
tmp U, V: T[N, M]
tmp W: T[N + 1, M]
tmp species: T[3]
sym at, count: int64
";

impl Sample {
    pub fn of_loops(seed: u64) -> Self {
        let mut writer = Writer { dice: Dice::new(seed), lines: vec![] };
        let kinds = [
            Writer::recurrence,
            Writer::search,
            Writer::nest,
            Writer::factorisation,
            Writer::product,
            Writer::time_loop,
            Writer::columns,
        ];
        writer.dice.pick(&kinds)(&mut writer);
        let Writer { mut dice, lines } = writer;
        let dtype = *dice.pick(&[Scalar::F64, Scalar::F64, Scalar::I64, Scalar::I32]);
        let mut sdfg = program(&(DECLARATIONS.replace(": T", &format!(": {dtype}")) + &lines.join("\n")));
        let used = sdfg.body.names();
        let touched: Vec<_> = sdfg.body.states().flat_map(|state| state.accesses().into_keys().cloned()).collect();
        sdfg.containers.retain(|name, _| used.contains(name) || touched.contains(name));

        let mut size = || if dice.chance(15) { dice.between(3, 6) } else { dice.between(17, 37) };
        let sizes = [("N", size()), ("M", size()), ("K", *dice.pick(&[1, 4, 9, 18]))];
        let mut inputs: Arrays =
            sizes.iter().map(|(name, size)| ((*name).into(), Array::scalar(Scalar::I64, Number::Int(*size)))).collect();
        for (name, container) in sdfg.containers.iter().filter(|(_, container)| !container.transient) {
            let extent = |extent: &offlow_core::Expr| {
                sizes.iter().find(|(name, _)| extent.to_string() == *name).map(|(_, size)| *size).or(extent.as_int())
            };
            let shape: Vec<_> = container.shape.iter().filter_map(extent).map(|extent| extent as usize).collect();
            let (least, most) = match name.as_str() {
                "index" => (0, sizes[1].1 - 1),
                "sign" | "wet" => (-1, 1),
                _ => (-4, 9),
            };
            let dtype = container.dtype.scalar().expect("a number");
            let array = Array::from_fn(dtype, Layout::row_major(&shape), || Number::Int(dice.between(least, most)));
            inputs.insert(name.clone(), array.expect("the array is small"));
        }
        let offload = OffloadOptions { device_args: dice.chance(70), ..OffloadOptions::default() };
        let strategy = dice.any(Strategy::FORCED).copied().filter(|_| dice.chance(75));
        let sample = Self { seed, sdfg, inputs, offload, strategy };
        // Subscripts and signs must stay what they are.
        let data = ["x", "y", "A", "B", "S", "F"]
            .into_iter()
            .filter(|name| sample.inputs.contains_key(*name))
            .collect::<Vec<_>>();
        if dice.chance(25) { sample.with_extremes(dtype, &data, &mut dice) } else { sample }
    }
}

struct Writer {
    dice: Dice,
    lines: Vec<String>,
}

impl Writer {
    /// Each line of the text goes this deep, or deeper if it is indented.
    fn write(&mut self, depth: usize, text: &str) {
        self.lines.extend(text.lines().map(|line| "  ".repeat(depth) + line));
    }

    fn one_of(&mut self, depth: usize, texts: &[&str]) {
        let text = *self.dice.pick(texts);
        self.write(depth, text);
    }

    /// A loop up or down, which stays `margin` from both ends. Returns the sign of a step back.
    fn either_way(&mut self, depth: usize, variable: &str, extent: &str, margin: i64) -> char {
        let is_upwards = self.dice.chance(70);
        let range = if is_upwards {
            format!("{margin}..{extent}-{margin}")
        } else {
            format!("{extent}-{margin}-1..{margin}-1 step -1")
        };
        self.write(depth, &format!("for {variable} in {range}:"));
        if is_upwards { '-' } else { '+' }
    }

    /// Opens a mask now and then. Returns the depth of what follows.
    fn perhaps_under(&mut self, depth: usize, mask: &str) -> usize {
        let is_masked = self.dice.chance(30);
        self.write(depth, &if is_masked { format!("if {mask}:") } else { String::new() });
        depth + usize::from(is_masked)
    }

    fn recurrence(&mut self) {
        let (in_rows, in_scalar) = (self.dice.chance(25), self.dice.chance(45));
        let (depth, [term, own]) =
            (usize::from(in_rows), if in_rows { ["A[i, j]", "B[i@, j]"] } else { ["x[i]", "y[i@]"] });
        self.write(0, if in_rows { "for j in 0..M:" } else { "" });
        self.write(depth, "s[0] = 1\nr[0] = 0");
        let back = self.either_way(depth, "i", "N", 2);
        let [own, last, older] = ["", "1", "2"]
            .map(|trips| own.replace('@', &if trips.is_empty() { String::new() } else { format!(" {back} {trips}") }));
        let (next, last) = if in_scalar { ("s[0]".into(), "s[0]".into()) } else { (own.clone(), last) };
        let steps = [
            format!("{last} + {term}"),
            format!("{term} - {last}"),
            format!("sign[i] * {last} + {term}"),
            format!("max({last}, {term})"),
            format!("min(max({last} + {term}, -3), 20)"),
            format!("({last} + {term} if sign[i] != 0 else {term})"),
            format!("{last} - {older} + {term}"),
            format!("py_mod({last} * {last} + {term}, 7)"),
        ];
        let (inner, step) = (self.perhaps_under(depth + 1, "sign[i] >= 0"), self.dice.pick(&steps));
        self.write(inner, &format!("{next} = {step}"));
        let side = [
            "",
            &format!("{own} = {next}"),
            &format!("r[0] = max(r[0], {next})"),
            &format!("r[0] = r[0] + {next}\n{own} = {next}"),
        ];
        self.one_of(depth + 1, &side);
        self.one_of(depth + 1, &["", &format!("{} = 2 * {next}", if in_rows { "C[i, j]" } else { "z[i]" })]);
        self.write(depth, if in_rows { "u[j] = s[0] + r[0]" } else { "results[0] = s[0]\nresults[1] = r[0]" });
    }

    fn search(&mut self) {
        self.write(0, "s[0] = 2\nr[0] = 0\nat = -1\ncount = 0");
        self.either_way(0, "i", "N", 0);
        let (inner, beats) = (self.perhaps_under(1, "sign[i] != 0"), *self.dice.pick(&[">", ">=", "<", "<="]));
        let kinds = [
            &format!("if x[i] {beats} s[0]:\n  s[0] = x[i]\n  at = i"),
            &format!("for j in 0..M:\n  if A[i, j] {beats} s[0]:\n    s[0] = A[i, j]\n    at = i\n    count = j"),
            "if x[i] > 2:\n  y[count] = 2 * x[i]\n  z[count] = i\n  count = count + 1",
            "if x[i] > 2:\n  count = count + 1\n  y[N - count] = x[i]",
            "if x[i] > 2:\n  y[count // 2] = x[i]\n  count = count + 1",
            "if x[i] > 4:\n  at = i",
            "at = index[i]\nout[at] = 3 * x[i]",
            "at = index[i]\nout[at] = x[i]\nu[M - 1 - at] = i",
            "at = index[i]\nout[at] = py_mod(2 * out[at] + x[i], 11)",
        ];
        self.one_of(inner, &kinds);
        self.one_of(1, &["", "", "r[0] = r[0] + x[i]"]);
        self.write(0, "results[0] = s[0]\nresults[1] = r[0]\nresults[2] = at\nresults[3] = count");
    }

    fn nest(&mut self) {
        let depth = usize::from(self.dice.chance(50));
        self.write(0, if depth > 0 { "for t in 0..K:" } else { "" });
        self.either_way(depth, "i", "N", 1);
        self.one_of(depth + 1, &["", "", "S[i, 0] = S[i, 1]", "y[i] = S[i - 1, i]"]);
        self.one_of(depth + 1, &["for j in 1..N-1:", "for j in N-2..0 step -1:", "for j in 1..i:", "for j in i..N-1:"]);
        let mut neighbour = || format!("S[i + {}, j + {}]", self.dice.between(-1, 1), self.dice.between(-1, 1));
        let value = format!("py_mod({} + 2 * {} + {} + P[i, j], 13)", neighbour(), neighbour(), neighbour());
        let inner = self.perhaps_under(depth + 2, "P[j, i] > 0");
        self.write(inner, &format!("s[0] = {value}"));
        let residual = if depth > 0 { "notes[t] = notes[t] + s[0]" } else { "results[0] = max(results[0], s[0])" };
        self.one_of(inner, &["", residual]);
        self.write(inner, "S[i, j] = s[0]");
        self.one_of(depth + 1, &["", "", "S[i, N - 1] = S[i, N - 2]", "z[i] = S[i, i]"]);
    }

    fn factorisation(&mut self) {
        let kinds = [
            "for i in 1..N:\n  for k in 0..i:\n    S[i, k] = py_mod(S[i, k] + S[k, k], 5)\n    for j in k+1..N:\n      S[i, j] = py_mod(S[i, j] - S[i, k] * S[k, j], 7)",
            "for i in 0..N:\n  for j in 0..i:\n    s[0] = 0\n    map k=0:j | s[0] += S[i, k] * S[j, k]\n    S[i, j] = py_mod(S[i, j] - s[0] + S[j, j], 7)\n  S[i, i] = py_mod(S[i, i] + S[i, 0], 5)",
            "for j in 0..N:\n  for i in j..N:\n    for k in 0..j:\n      S[i, j] = S[i, j] - S[i, k] * S[j, k]\n    S[i, j] = py_mod(S[i, j], 5)",
            "for i in N-2..-1 step -1:\n  for j in i+1..N:\n    for k in i..j:\n      S[i, j] = min(S[i, j], S[i, k] + S[k + 1, j] + x[k])",
            "for k in 0..N:\n  for i in 0..N:\n    for j in 0..N:\n      if S[i, k] + S[k, j] < S[i, j]:\n        S[i, j] = max(S[i, k] + S[k, j], -9)\n        P[i, j] = P[k, j]",
            "for i in 0..N:\n  s[0] = x[i]\n  for k in 0..i:\n    s[0] = s[0] - S[i, k] * y[k]\n  y[i] = py_mod(s[0], 7)",
            "for i in N-1..-1 step -1:\n  s[0] = 0\n  map k=i+1:N | s[0] += S[i, k] * y[k]\n  y[i] = py_mod(x[i] - s[0], 7)",
        ];
        self.one_of(0, &kinds);
    }

    fn product(&mut self) {
        let (loops, statement): (&[&str], _) = match self.dice.below(6) {
            0 => (&["i in 0..N", "j in 0..N", "p in 0..3", "k in 0..M"], "S[i, j] = S[i, j] + F[i, p, k] * G[p, k, j]"),
            1 => (
                &["i in 0..N", "j in 0..M", "p in 0..3", "k in 0..N"],
                "F[i, p, j] = F[i, p, j] - S[k, i] * G[p, j, k]",
            ),
            2 => (&["i in 0..N", "j in 0..M"], "for k in 0..i+1:\n  B[i, j] = B[i, j] + S[i, k] * A[k, j]"),
            3 => (&["i in 0..N"], "for k in i..N:\n  for j in 0..M:\n    B[i, j] = B[i, j] + A[k, j] * S[k, i]"),
            4 => (&["i in 0..N"], "map j=0:N-i, k=0:M | S[i + j, i] += A[i, k] * B[i + j, k]"),
            _ => (
                &["t in 0..1"],
                "map i=0:N, j=0:M | y[i] += A[i, j] * u[j]; map i=0:N, j=0:M | out[j] += x[i] * A[i, j]",
            ),
        };
        for (depth, header) in self.dice.shuffled(loops).into_iter().enumerate() {
            self.write(depth, &format!("for {header}:"));
        }
        self.write(loops.len(), statement);
    }

    fn time_loop(&mut self) {
        self.write(0, "for t in 0..K:");
        for (from, to) in [("A", "B"), ("B", "A")] {
            self.write(1, "for i in 1..N-1:\n  for j in 1..M-1:");
            let inner = self.perhaps_under(3, "wet[i, j] > 0");
            self.write(
                inner,
                &format!("{to}[i, j] = py_mod({from}[i - 1, j] + {from}[i, j + 1] + 2 * {from}[i + 1, j - 1], 11)"),
            );
            if inner > 3 {
                self.one_of(3, &["", &format!("else:\n  {to}[i, j] = {from}[i, j]")]);
            }
            self.one_of(
                1,
                &["", "", &format!("notes[t] = {to}[1, 2]"), &format!("{to}[2, 1] = {to}[2, 1] + py_mod(t, 3)")],
            );
        }
    }

    /// Levels are the first dimension.
    fn columns(&mut self) {
        self.write(0, "species[0] = 1; species[1] = 2; species[2] = x[0]");
        self.write(0, "map k=0:N, c=0:M | U[k, c] = A[k, c] + 1\nmap k=0:N+1, c=0:M | W[k, c] = 0\nmap k=0:N, c=0:M | V[k, c] = 3");
        self.one_of(0, &["", "map c=0:M | u[c] = 1", "map k=1:N, c=0:M | U[k, c] = U[k, c] + wet[k - 1, c]"]);
        let depth = self.perhaps_under(0, "K > 2");
        self.write(depth, "for c in 0..M:\n  s[0] = 0");
        let back = self.either_way(depth + 1, "k", "N", 1);
        let other =
            self.dice.pick(&["U[k, c]", "U[k - 1, c]", "U[k + 1, c]", "U[0, c]", "u[c]", "species[py_mod(k, 3)]"]);
        self.write(depth + 2, &format!("s[0] = py_mod(s[0] * U[k, c] + {other} + W[k, c] + V[k {back} 1, c], 7)"));
        let inner = self.perhaps_under(depth + 2, "wet[k, c] > 0");
        self.write(inner, "V[k, c] = s[0]\nW[k + 1, c] = s[0] + species[2]");
        self.one_of(depth + 2, &["", "U[k, c] = s[0]", "B[k, c] = s[0]"]);
        let after = [
            "map k=0:N, c=0:M | C[k, c] = V[k, c] + W[k + 1, c]",
            "map k=1:N, c=0:M | C[k, c] = V[k - 1, c] + U[k, c]",
            "map c=0:M | out[c] = V[N - 1, c]",
            "map k=0:N, c=1:M | C[k, c] = V[k, c - 1]",
            "for k in 1..N:\n  map c=0:M | B[k, c] = py_mod(B[k - 1, c] + W[k, c] + V[k, c], 5)",
        ];
        (0..2).for_each(|_| self.one_of(0, &after));
    }
}
