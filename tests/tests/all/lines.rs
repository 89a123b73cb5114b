//! Loops whose steps rework whole rows or columns, as orthogonalisations do.

use crate::blocked::{all_say, declared, explained};
use crate::kernels::check;

const LARGE: [i64; 3] = [6000, 2500, 1];
const SMALL: [i64; 3] = [45, 22, 1];
const FORCED: &str = "panel=4,parallel=true,gather=false";

/// Of the columns of `A`, into `B`.
const GRAM_SCHMIDT: &str = "
for k in 0..M:
  s[0] = 0.0
  for i in 0..N:
    s[0] = s[0] + A[i, k] * A[i, k]
  map i=0:N | B[i, k] = A[i, k] / sqrt(s[0])
  for j in k+1..M:
    r[0] = 0.0
    for i in 0..N:
      r[0] = r[0] + B[i, k] * A[i, j]
    C[k, j] = r[0]
    for i in 0..N:
      A[i, j] = A[i, j] - B[i, k] * r[0]";

/// Every step overwrites the reflector `x` and its norm.
const HOUSEHOLDER: &str = "
for k in 0..M:
  map i=k:N | x[i] = A[i, k]
  if A[k, k] >= 0.5:
    x[k] = x[k] + 2.0
  s[0] = 0.0
  map i=k:N | s[0] += x[i] * x[i]
  for j in k..M:
    r[0] = 0.0
    for i in k..N:
      r[0] = r[0] + x[i] * A[i, j]
    for i in k..N:
      A[i, j] = A[i, j] - 2.0 * r[0] / s[0] * x[i]";

/// Each row catches up with all those before it.
const LOOKING_BACK: &str = "
for j in 0..M:
  for k in 0..j:
    r[0] = 0.0
    for i in 0..N:
      r[0] = r[0] + S[k, i] * S[j, i]
    for i in 0..N:
      S[j, i] = S[j, i] - r[0] * S[k, i]
  s[0] = 0.0
  for i in 0..N:
    s[0] = s[0] + S[j, i] * S[j, i]
  for i in 0..N:
    S[j, i] = S[j, i] / sqrt(s[0])";

#[test]
fn orthogonalisations_run_in_panels() {
    let largest_overlap = GRAM_SCHMIDT.replace("r[0] + B[i, k] * A[i, j]", "max(r[0], 0.1 * B[i, k] * A[i, j])");
    let programs = [GRAM_SCHMIDT, HOUSEHOLDER, LOOKING_BACK, &largest_overlap];
    all_say("in panels", [LARGE, SMALL], FORCED, &programs);
}

#[test]
fn a_matrix_that_stays_in_the_cache_needs_no_panels() {
    assert!(!explained(declared(GRAM_SCHMIDT), &[600, 250], "").contains("in panels"));
}

#[test]
fn lines_that_a_later_step_needs_do_not_wait() {
    let looks_at_the_last = GRAM_SCHMIDT.replace("A[i, k] / sqrt(s[0])", "(A[i, k] + A[i, M - 1]) / sqrt(s[0])");
    let changes_old_pivots = format!("{GRAM_SCHMIDT}\n  map i=0:N | B[i, k] = 0.5 * B[i, k]");
    let uses_a_neighbour = GRAM_SCHMIDT.replace("C[k, j] = r[0]", "C[k + 1, j] = r[0] + C[k, j - 1]");
    for text in [looks_at_the_last, changes_old_pivots, uses_a_neighbour] {
        assert!(!explained(declared(&text), &LARGE, "").contains("in panels"), "{text}");
        check(declared(&text), SMALL, true, FORCED);
    }
}

#[test]
fn columns_that_are_walked_again_and_again_become_rows() {
    let phrase = "transposed copy of `A`";
    for (text, are_compiled_in) in [(GRAM_SCHMIDT, true), (HOUSEHOLDER, false)] {
        assert!(explained(declared(text), &[600, 250], "").contains(phrase), "{text}");
        assert!(
            explained(declared(text), if are_compiled_in { &[45, 34] } else { &[] }, "parallel=true").contains(phrase)
        );
        check(declared(text), [45, 34, 1], are_compiled_in, "parallel=true");
    }
    let walls = "for t in 0..K:\n  map i=0:N, j=1:M | B[i, j] = sin(A[i, j - 1])\n  map i=0:N | A[i, 0] = B[i, M - 1]\n  map i=0:N, j=1:M | A[i, j] = B[i, j]";
    for text in [LOOKING_BACK, walls] {
        assert!(!explained(declared(text), &[600, 250, 100_000], "").contains("transposed"), "{text}");
    }
}
