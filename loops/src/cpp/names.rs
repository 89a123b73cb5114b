//! Legal and distinct names. A name is free again once its scope has closed, so most keep the graph's spelling.

use super::Local;
use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

/// Keywords, and the macros and built-in variables that a compiler or a common header may define.
static RESERVED: LazyLock<HashSet<&str>> = LazyLock::new(|| {
    "alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t class compl \
     concept const consteval constexpr constinit const_cast continue co_await co_return co_yield decltype default \
     delete do double dynamic_cast else enum explicit export extern false float for friend goto if inline int long \
     mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected public register \
     reinterpret_cast requires restrict return short signed sizeof static static_assert static_cast struct switch \
     template this thread_local throw true try typedef typeid typename typeof union unsigned using virtual void \
     volatile wchar_t while xor xor_eq linux unix i386 errno assert stdin stdout stderr math_errhandling NULL EOF NAN \
     SNAN INFINITY BUFSIZ MAXFLOAT HUGE_VAL RAND_MAX INT_MAX INT_MIN PATH_MAX NZERO M_E M_PI M_LN2 M_SQRT2 EDOM EIO \
     ERANGE ETIME threadIdx blockIdx blockDim gridDim warpSize atomicAdd atomicCAS atomicMin atomicMax"
        .split_whitespace()
        .collect()
});

pub(crate) fn is_reserved(word: &str) -> bool {
    RESERVED.contains(word)
}

/// What a name was given to, and the name that this had before.
type Owner = (Local, Option<String>);

#[derive(Default)]
pub(super) struct Names {
    bound: HashMap<Local, String>,
    taken: HashSet<String>,
    given: Vec<(String, Option<Owner>)>,
    /// The length of `given` as each open scope began.
    scopes: Vec<usize>,
}

impl Names {
    pub fn reserve<'a>(&mut self, words: impl Iterator<Item = &'a str>) {
        self.taken.extend(words.map(str::to_owned));
    }

    pub fn get(&self, local: Local) -> Option<&str> {
        self.bound.get(&local).map(String::as_str)
    }

    pub fn fresh(&mut self, hint: &str) -> String {
        let stem = legal(hint);
        // Past the first few, numbers start from one that is likely to be free, which keeps the search short.
        let numbered = (1..8).chain(self.taken.len().max(8)..).map(|number| format!("{stem}_{number}"));
        let first = if RESERVED.contains(stem.as_str()) { format!("{stem}_") } else { stem.clone() };
        let name = [first].into_iter().chain(numbered).find(|name| !self.taken.contains(name)).unwrap_or_default();
        self.taken.insert(name.clone());
        self.given.push((name.clone(), None));
        name
    }

    pub fn bind(&mut self, local: Local, hint: &str) -> String {
        let name = self.fresh(hint);
        let hidden = self.bound.insert(local, name.clone());
        if let Some((_, owner)) = self.given.last_mut() {
            *owner = Some((local, hidden));
        }
        name
    }

    pub fn enter(&mut self) {
        self.scopes.push(self.given.len());
    }

    pub fn leave(&mut self) {
        let kept = self.scopes.pop().unwrap_or_default();
        for (name, owner) in self.given.drain(kept..).rev() {
            self.taken.remove(&name);
            match owner {
                Some((local, Some(hidden))) => self.bound.insert(local, hidden),
                Some((local, None)) => self.bound.remove(&local),
                None => None,
            };
        }
    }
}

/// Letters and digits with single underscores between them, since C++ keeps other uses of underscores for itself.
fn legal(hint: &str) -> String {
    let words: Vec<_> = hint.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let name = words.join("_");
    let is_ours = name.to_ascii_lowercase().starts_with("offlow");
    if name.starts_with(|c: char| c.is_ascii_alphabetic()) && !is_ours { name } else { format!("v{name}") }
}
