//! Seeded random loop nests give the same results after the passes that restructure them.
//!
//! `OFFLOW_TEST_PROGRAMS=N` runs that many.

use crate::loop_to_map::FOR_A_GPU;
use offlow_runtime::Random;
use offlow_tests::program::{checked, nesting, program};

/// Integers, so that any reordering that is allowed is exact.
const PROLOGUE: &str = "
in x, y: int64[N + 2]
in A, B: int64[N + 2, N + 2]
in out: int64[4]
in mode: int32
tmp s, t, u: int64
tmp row: int64[N + 2]
sym k: int64
k = 1
s[0] = 1; t[0] = 2; u[0] = 3
map j=0:N + 2 | row[j] = j
";

struct Writer {
    random: Random,
    variables: Vec<&'static str>,
    text: String,
}

impl Writer {
    fn below(&mut self, count: usize) -> usize {
        (self.random.bits() % count as u64) as usize
    }

    fn pick<'a>(&mut self, choices: &[&'a str]) -> &'a str {
        choices[self.below(choices.len())]
    }

    /// Variables run from 1 to `N`. The one that `depth` loops enclose is the likeliest.
    fn index(&mut self, depth: usize) -> String {
        let variables = self.variables.clone();
        let Some(usual) = variables.get(variables.len().saturating_sub(depth + 1)) else {
            return self.pick(&["0", "1", "k"]).into();
        };
        match self.below(20) {
            0 | 1 => format!("{usual} - 1"),
            2 => format!("{usual} + 1"),
            3 => self.pick(&["0", "1", "N", "k"]).into(),
            4 => self.pick(&variables).into(),
            _ => (*usual).into(),
        }
    }

    fn element(&mut self) -> String {
        match self.pick(&["x", "y", "row", "A", "B", "A", "s", "t", "u"]) {
            name @ ("A" | "B") => format!("{name}[{}, {}]", self.index(1), self.index(0)),
            name @ ("s" | "t" | "u") => format!("{name}[0]"),
            name => format!("{name}[{}]", self.index(0)),
        }
    }

    fn statement(&mut self) -> String {
        let (target, a, b) = (self.element(), self.element(), self.element());
        match self.below(8) {
            0 => format!("{target} = {target} + {a} % 7"),
            1 => format!("{target} = max({target}, {a})"),
            2 => format!("{target} += {a} % 5"),
            3 => format!("{target} = {}", self.index(0)),
            4 => format!("{target} = {a}"),
            _ => format!("{target} = (3 * {a} + {b}) % 101"),
        }
    }

    fn body(&mut self, depth: usize) {
        for _ in 0..=self.below(3) {
            self.text += &" ".repeat(depth);
            let unused = ["i", "j", "l"].get(self.variables.len()).copied();
            let choice = if depth == 0 { 0 } else { self.below(16) };
            match (choice, unused) {
                (0..=3, Some(variable)) => {
                    let outer = self.variables.last().unwrap_or(&"1");
                    let triangular = format!("{outer}..N + 1");
                    let range = self.pick(&[
                        "1..N + 1",
                        "1..N + 1",
                        "1..N + 1",
                        "2..N",
                        "N..0 step -1",
                        "1..N + 1 step 2",
                        &triangular,
                    ]);
                    self.text += &format!("for {variable} in {range}:\n");
                    self.variables.push(variable);
                    self.body(depth + 1);
                    self.variables.pop();
                }
                (4 | 5, _) if depth < 4 => {
                    let choices =
                        [format!("{} % 2 == 0", self.element()), format!("{} > 2", self.index(0)), "mode == 1".into()];
                    let condition = &choices[self.below(3)];
                    self.text += &format!("if {condition}:\n");
                    match self.below(12) {
                        0 => self.text += &format!("{} break\n", " ".repeat(depth)),
                        1 => self.text += &format!("{} continue\n", " ".repeat(depth)),
                        _ => self.body(depth + 1),
                    }
                    if self.below(2) == 0 {
                        self.text += &format!("{}else:\n", " ".repeat(depth));
                        self.body(depth + 1);
                    }
                }
                (6, _) => {
                    let line = format!("k = {} % N + 1\n", self.element());
                    self.text += &line;
                }
                (7, _) => {
                    let line = format!("map m=0:N + 2 | row[m] = A[{}, m]\n", self.index(0));
                    self.text += &line;
                }
                _ => {
                    let line = if self.below(4) == 0 {
                        [self.statement(), self.statement()].join("; ")
                    } else {
                        self.statement()
                    };
                    self.text += &format!("{line}\n");
                }
            }
        }
    }
}

pub fn random_program(seed: u64) -> String {
    let mut writer = Writer { random: Random::new(seed), variables: vec![], text: PROLOGUE.into() };
    writer.body(0);
    let epilogue = writer.pick(&["", "", "out[0] = s[0]; out[1] = k", "out[2] = t[0]; out[3] = row[1]"]);
    writer.text + epilogue
}

#[test]
fn loops_keep_their_results() {
    let count = std::env::var("OFFLOW_TEST_PROGRAMS").map_or(150, |count| count.parse().unwrap());
    let mut maps = 0;
    for seed in 0..count {
        let text = random_program(seed);
        let passes = if seed % 4 == 0 { "raise-control-flow loop-to-map" } else { FOR_A_GPU };
        let outcome = std::panic::catch_unwind(|| nesting(&checked(&program(&text), passes).0));
        let found = outcome.unwrap_or_else(|_| panic!("seed {seed}:\n{text}"));
        maps += ["map i", "map l", "map column"].iter().map(|head| found.matches(head).count() as u64).sum::<u64>();
    }
    assert!(maps > count / 5, "only {maps} loops became maps");
}
