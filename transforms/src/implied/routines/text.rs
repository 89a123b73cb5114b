//! Finds the one call in a tasklet's C++, among the handles, constants and workspaces that DaCe puts around it.

use offlow_core::expr::{BinaryOp, Float};
use offlow_core::{Expr, Name, parse};
use std::collections::{HashMap, VecDeque};

/// Each with whether its first argument is a handle. Otherwise that is the order of the matrices.
const LIBRARIES: [(&str, bool); 5] =
    [("cblas_", false), ("mkl_", false), ("LAPACKE_", false), ("cublas", true), ("cusolverDn", true)];
/// The ends of the names of calls that compute nothing.
const PREPARATIONS: [&str; 3] = ["SetStream", "SetPointerMode", "_bufferSize"];
/// The variable of the loop that DaCe writes for a batch.
const BATCH_INDEX: &str = "__ib";

pub struct Call {
    /// In lower case, without the library and the letter of the type.
    pub routine: String,
    pub is_row_major: bool,
    /// The connector that takes the returned value.
    pub result: Option<Name>,
    /// The trips of a loop around it.
    pub batch: Option<Expr>,
    /// Those that have not been taken yet.
    arguments: VecDeque<String>,
    locals: HashMap<String, String>,
}

/// `dace::blas::f(a, g(b, c))` gives `f` and the two arguments.
fn as_call(text: &str) -> Option<(&str, Vec<&str>)> {
    let (name, list) = text.trim().strip_suffix(')')?.split_once('(')?;
    let (mut arguments, mut depth, mut start) = (vec![], 0_usize, 0);
    for (at, letter) in list.char_indices() {
        match letter {
            '(' => depth += 1,
            ')' => depth = depth.checked_sub(1)?,
            ',' if depth == 0 => arguments.push(list[std::mem::replace(&mut start, at + 1)..at].trim()),
            _ => {}
        }
    }
    arguments.push(list[start..].trim());
    Some((name.trim().rsplit("::").next()?, arguments))
}

/// Without the casts to pointers, such as `(double *)`, and the brackets that are then left around a name.
fn without_casts(text: &str) -> String {
    let mut text = text.replace(" *)", "*)");
    while let Some((open, close)) = text.find("*)").and_then(|close| Some((text[..close].rfind('(')?, close))) {
        text.replace_range(open..close + 2, "");
    }
    text.trim().trim_start_matches(['&', '*']).to_owned()
}

/// The trips and the body of `for (int __ib = 0; __ib < trips; ++__ib) { body }`.
fn as_batch(code: &str) -> Option<(Expr, &str)> {
    let rest = code.trim().strip_prefix(&format!("for (int {BATCH_INDEX} = 0; {BATCH_INDEX} < "))?;
    let (trips, body) = rest.split_once(&format!("; ++{BATCH_INDEX}) {{"))?;
    Some((parse::symbolic(trips).ok()?, body.strip_suffix('}')?))
}

impl Call {
    /// The calls of one function in code that does more. Their factors are declared there as `type name = value;`.
    pub fn all_of(function: &str, code: &str) -> Vec<Self> {
        let declarations = code.split(';').filter_map(|statement| statement.split_once(" = "));
        let named =
            declarations.filter_map(|(left, value)| Some((left.rsplit(' ').next()?.into(), value.trim().into())));
        let locals: HashMap<_, _> = named.collect();
        let call = |(at, _)| {
            let mut ends = code[at..].match_indices(')').map(|(end, _)| &code[at..=at + end]);
            let whole = ends.find(|text| text.matches('(').count() == text.matches(')').count())?;
            let arguments = as_call(whole)?.1.into_iter().map(String::from).collect();
            let (routine, locals) = (function.into(), locals.clone());
            Some(Self { routine, is_row_major: true, result: None, batch: None, arguments, locals })
        };
        code.match_indices(&format!("{function}(")).filter_map(call).collect()
    }

    /// Passes over some arguments.
    pub fn after(mut self, count: usize) -> Self {
        self.arguments.drain(..count.min(self.arguments.len()));
        self
    }

    pub fn only_one_in(code: &str) -> Option<Self> {
        LIBRARIES.iter().find(|(prefix, _)| code.contains(prefix))?;
        let (batch, code) = as_batch(code).map_or((None, code), |(trips, body)| (Some(trips), body));
        let (mut calls, mut locals) = (vec![], HashMap::new());
        for statement in code.split(';').map(str::trim).filter(|statement| !statement.is_empty()) {
            let assignment = statement.split_once('=').filter(|(left, _)| !left.contains('('));
            let (left, mut value) = assignment.map_or((None, statement), |(left, value)| (Some(left.trim()), value));
            if let Some((_, name)) = left.and_then(|left| left.rsplit_once([' ', '&', '*'])) {
                locals.insert(name.to_owned(), value.trim().to_owned());
                continue;
            }
            while let Some((_, checked)) = as_call(value).filter(|(name, _)| name.starts_with("Check")) {
                value = checked[0];
            }
            match as_call(value) {
                Some((name, _)) if PREPARATIONS.iter().any(|end| name.ends_with(end)) => {}
                Some((name, _)) if name.starts_with("cudaMalloc") || name == "cudaFree" => {}
                Some((name, arguments)) => calls.push((left, name, arguments)),
                None if statement.ends_with("* __dace_workspace") => {}
                None => return None,
            }
        }
        let [(result, name, arguments)] = &calls[..] else { return None };
        let (typed, has_handle) = LIBRARIES.iter().find_map(|(prefix, it)| Some((name.strip_prefix(prefix)?, *it)))?;
        let routine = if typed.ends_with("Ex") { typed } else { typed.get(1..)? }.to_lowercase();
        let mut arguments: VecDeque<_> = arguments.iter().map(|&argument| argument.to_owned()).collect();
        let first = if has_handle || routine != "dot" { arguments.pop_front()? } else { String::new() };
        let is_row_major = matches!(&*first, "CblasRowMajor" | "LAPACK_ROW_MAJOR" | "'R'");
        if batch.is_some() && routine != "gemm" {
            return None;
        }
        Some(Self { routine, is_row_major, result: result.map(Name::from), batch, arguments, locals })
    }

    pub fn word(&mut self) -> Option<String> {
        self.arguments.pop_front()
    }

    pub fn size(&mut self) -> Option<Expr> {
        parse::symbolic(&self.word()?).ok()
    }

    pub fn is_transposed(&mut self) -> Option<bool> {
        match self.word()?.as_str() {
            "CblasNoTrans" | "CUBLAS_OP_N" | "'N'" => Some(false),
            "CblasTrans" | "CUBLAS_OP_T" | "'T'" => Some(true),
            _ => None,
        }
    }

    /// `alpha` or `beta`, by value or by address.
    pub fn factor(&mut self) -> Option<Expr> {
        let given = without_casts(&self.word()?);
        let text = self.locals.get(&given).unwrap_or(&given);
        let real = |text: &str| {
            let literal = text.strip_suffix('f').filter(|digits| digits.parse::<f64>().is_ok());
            parse::expression(literal.unwrap_or(text)).ok().map(|value| match value {
                Expr::Float(value) if [0.0, 1.0].contains(&value.get()) => Expr::Int(value.get() as i64),
                other => other,
            })
        };
        let is_type = |name: &str| name == "double" || name.starts_with("float") || name.starts_with("complex");
        match as_call(text) {
            _ if text.ends_with("Pone()") => Some(Expr::Int(1)),
            _ if text.ends_with("Zero()") => Some(Expr::Int(0)),
            Some((name, parts)) if is_type(name) => match parts[..] {
                [value] => real(value),
                [re, im] => Some(real(re)? + Expr::binary(BinaryOp::Mul, real(im)?, Expr::Imaginary(Float::new(1.0)))),
                _ => None,
            },
            // A cast in the manner of C.
            _ => real(
                text.strip_prefix('(')
                    .and_then(|rest| rest.split_once(')'))
                    .filter(|it| is_type(it.0))
                    .map_or(text, |it| it.1),
            ),
        }
    }

    /// A connector, and the elements by which the loop of a batch advances it.
    pub fn stepping_pointer(&mut self) -> Option<(Name, Expr)> {
        let text = without_casts(&self.word()?);
        let (name, offset) = text.split_once('+').unwrap_or((&text, "0"));
        let offset = parse::symbolic(offset).ok()?;
        let at = |index: i64| {
            let mut offset = offset.clone();
            offset.substitute(&|name| (name == BATCH_INDEX).then_some(Expr::Int(index)));
            offset.simplified()
        };
        let is_even = at(0) == Expr::Int(0) && at(2) == (at(1) * 2.into()).simplified();
        is_even.then(|| (name.trim_matches([' ', '(', ')']).into(), at(1)))
    }

    pub fn pointer(&mut self) -> Option<Name> {
        self.stepping_pointer().filter(|(_, step)| *step == Expr::Int(0)).map(|(name, _)| name)
    }

    /// The strides of a matrix's rows and columns.
    pub fn strides(&self, leading: Expr, is_transposed: bool) -> [Expr; 2] {
        if self.is_row_major != is_transposed { [leading, Expr::Int(1)] } else { [Expr::Int(1), leading] }
    }
}
