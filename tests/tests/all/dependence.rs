//! The dependence test against enumeration. "No" must be true, and "perhaps" should seldom be wrong.

use offlow_core::affine::Constraints;
use offlow_core::expr::polynomial::Polynomial;
use offlow_tests::random::Dice;

const UNKNOWNS: usize = 4;

/// A coefficient for each unknown, then one for the product of the first two, then the constant.
type Row = [i64; UNKNOWNS + 2];

fn polynomial(row: Row) -> Polynomial<usize> {
    let product = Polynomial::atom(0).times(&Polynomial::atom(1)).unwrap();
    let terms = (0..UNKNOWNS).map(Polynomial::atom).chain([product, Polynomial::constant(1)]);
    terms.zip(row).fold(Polynomial::constant(0), |sum, (term, factor)| sum.plus_scaled(factor, &term).unwrap())
}

fn value(row: &Row, point: [i64; UNKNOWNS]) -> i64 {
    row.iter().zip(point.into_iter().chain([point[0] * point[1], 1])).map(|(factor, term)| factor * term).sum()
}

#[test]
fn no_is_never_said_of_constraints_that_some_point_meets() {
    let (mut impossible, mut proved) = (0, 0);
    for seed in 0..2000 {
        let mut dice = Dice::new(seed);
        let (least, count) = (dice.between(-2, 1), dice.between(1, 5));
        let mut constraints = Constraints::default();
        for unknown in (0..UNKNOWNS).map(Polynomial::atom) {
            constraints.at_most(&Polynomial::constant(least), &unknown);
            constraints.less(&unknown, &Polynomial::constant(least + count));
        }
        let mut rows = vec![];
        for _ in 0..dice.between(1, 4) {
            let mut row: Row = std::array::from_fn(|_| if dice.chance(60) { dice.between(-4, 4) } else { 0 });
            row[UNKNOWNS] *= i64::from(dice.chance(10));
            let is_equation = dice.chance(50);
            let require = if is_equation { Constraints::equal } else { Constraints::at_most };
            require(&mut constraints, &polynomial(row), &Polynomial::constant(0));
            rows.push((row, is_equation));
        }
        let mut points = (0..count.pow(UNKNOWNS as u32))
            .map(|n| std::array::from_fn(|axis| least + n / count.pow(axis as u32) % count));
        let meets = |point| {
            rows.iter()
                .all(|(row, is_equation)| if *is_equation { value(row, point) == 0 } else { value(row, point) <= 0 })
        };
        let (can_hold, may_hold) = (points.any(meets), constraints.may_hold());
        assert!(may_hold || !can_hold, "seed {seed}: {rows:?} can hold");
        impossible += usize::from(!can_hold);
        proved += usize::from(!may_hold);
    }
    assert!(impossible > 500 && proved * 10 > impossible * 8, "it proved {proved} of {impossible}");
}
