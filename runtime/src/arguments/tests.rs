use super::*;
use crate::array::tests::counting;
use offlow_core::signature::Parameter;

/// `a: float64[N + 2, M * M]` in column-major order, `__return: float64[N]`, `gain: float32`.
fn signature() -> Signature {
    let (n, m) = (Expr::name("N"), Expr::name("M"));
    let mut a = Container::array(Scalar::F64, vec![n.clone() + Expr::Int(2), m.clone() * m]);
    a.strides = vec![Expr::Int(1), a.shape[0].clone()];
    let array = |container| ParameterKind::Array { container: Box::new(container), written: true };
    let parameters = [
        ("__return", array(Container::array(Scalar::F64, vec![n]))),
        ("a", array(a)),
        ("M", ParameterKind::Symbol(Scalar::I32.into())),
        ("N", ParameterKind::Symbol(Scalar::I32.into())),
        ("gain", ParameterKind::Scalar(Scalar::F32.into())),
    ];
    let parameters = parameters.map(|(name, kind)| Parameter { name: name.into(), kind }).into();
    Signature { parameters, ..Signature::default() }
}

fn inputs(changes: impl IntoIterator<Item = (&'static str, Array)>) -> Arrays {
    let usual = [("a", counting(Scalar::F64, Layout::row_major(&[3, 4]))), ("gain", number(Number::Float(0.5)))];
    usual.into_iter().chain(changes).map(|(name, array)| (name.into(), array)).collect()
}

fn number(value: Number) -> Array {
    Array::scalar(value.widest_type(), value)
}

fn refusal(inputs: Arrays) -> String {
    Arguments::bind(&signature(), inputs).unwrap_err().message
}

#[test]
fn symbols_are_solved_and_arrays_laid_out() {
    let bound = Arguments::bind(&signature(), inputs([("unused", number(Number::Int(1)))])).unwrap();
    assert_eq!((bound.symbols()["N"], bound.symbols()["M"]), (1, 2));
    assert_eq!(bound.get("gain").unwrap().bytes(), 0.5_f32.to_ne_bytes());
    assert_eq!(bound.get("a").unwrap().bytes()[8..16], 4.0_f64.to_ne_bytes());
    assert!(bound.into_outputs().keys().eq(["a", "__return"]));
}

#[test]
fn a_bad_input_is_named() {
    assert_eq!(
        refusal(inputs([("N", number(Number::Int(2)))])),
        "input `a` has shape (3, 4), but the graph expects (N + 2, M * M), which is (4, 4)"
    );
    assert_eq!(
        refusal(inputs([("a", counting(Scalar::F32, Layout::row_major(&[3, 4])))])),
        "input `a` has type float32, but the graph expects float64"
    );
    assert!(refusal(inputs([("N", number(Number::Float(1.5)))])).starts_with("input `N` is 1.5, which does not fit"));
    assert!(refusal(inputs([]).split_off(1)).starts_with("input `a` is missing"));
}

#[test]
fn made_up_values_follow_the_seed_and_keep_what_is_given() {
    let given = || Arrays::from([("N".into(), number(Number::Int(3)))]);
    let made = |seed| Arguments::made_up(&signature(), given(), seed).unwrap().into_outputs();
    assert_eq!(made(1)["a"].shape(), [5, 256]);
    assert!(made(1) == made(1) && made(1) != made(2));
}
