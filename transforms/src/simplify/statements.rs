//! Joins scalar work that front ends spread over many temporaries and states.
//!
//! Needs straight control flow. Afterwards a scalar or a symbol that was set once and read once, in the same run of
//! scalar states, is gone: its value stands where it was read. Each such run is in as few states as its order allows.

use super::dead::Uses;
use super::formula::{Formula, StateBuilder, as_dataflow, as_element, holds_any, is_plain};
use super::steps::{Step, edit_chains, mentions};
use offlow_core::expr::{BinaryOp, typing};
use offlow_core::{Expr, Lifetime, Name, Scalar, Sdfg};
use std::collections::{HashMap, HashSet};
use std::mem::take;

/// Values stop growing here, which keeps the pass linear and tasklets readable.
const MOST_OPERATIONS: usize = 120;
const MOST_HELD: usize = 16;

pub fn join(sdfg: &mut Sdfg, is_nested: bool) -> bool {
    super::declare_symbols(sdfg);
    let uses = Uses::of(sdfg);
    let mut body = take(&mut sdfg.body);
    let joiner = Joiner { sdfg, uses, is_nested };
    let changed = edit_chains(&mut body, &mut |steps| joiner.chain(steps));
    sdfg.body = body;
    changed
}

enum Line {
    Formula(Formula),
    Set(Name, Expr),
}

impl Line {
    fn parts(&self) -> (&Name, &Expr) {
        match self {
            Self::Formula(formula) => (&formula.data, &formula.value),
            Self::Set(name, value) => (name, value),
        }
    }
}

struct Joiner<'a> {
    sdfg: &'a Sdfg,
    uses: Uses,
    is_nested: bool,
}

impl Joiner<'_> {
    fn chain(&self, steps: Vec<Step>) -> (Vec<Step>, bool) {
        let (mut result, mut changed) = (vec![], false);
        let (mut run, mut lines) = (vec![], vec![]);
        for step in steps.into_iter().map(Some).chain([None]) {
            let found = match &step {
                Some(Step::Set(name, value)) => Some(vec![Line::Set(name.clone(), value.clone())]),
                Some(Step::Run(block)) => (block.state().and_then(|state| Formula::of_state(state, self.sdfg)))
                    .map(|formulas| formulas.into_iter().map(Line::Formula).collect()),
                None => None,
            };
            if let Some(found) = found {
                lines.extend(found);
                run.extend(step.filter(|step| !step.is_empty_state()));
                continue;
            }
            let (count, has_merged) = (lines.len(), self.merge_equal_symbols(&mut lines));
            let joined = self.forwarded(take(&mut lines));
            let is_shorter = joined.len() < count;
            let rebuilt = self.steps(joined);
            let is_better = is_shorter || has_merged || rebuilt.len() < run.len();
            changed |= is_better;
            result.extend(if is_better { rebuilt } else { take(&mut run) });
            result.extend(step);
            run.clear();
        }
        (result, changed)
    }

    /// One name for all containers that may be the same memory.
    fn memory(&self, name: &Name) -> Name {
        let shared = self.sdfg.containers.get(name).is_some_and(|container| {
            container.may_alias || !is_plain(container) || (self.is_nested && !container.transient)
        });
        if shared { Name::default() } else { name.clone() }
    }

    /// Front ends read `index[i]` into one symbol for a load and another for the store. With one, an update shows.
    fn merge_equal_symbols(&self, lines: &mut [Line]) -> bool {
        let (mut held, mut same) = (Vec::<(Name, Expr)>::new(), HashMap::<Name, Name>::new());
        let mut changed = false;
        for line in lines {
            if let Line::Formula(formula) = line {
                for expr in formula.indices.iter_mut().chain([&mut formula.value]) {
                    changed |= !same.is_empty() && expr.names().into_iter().any(|name| same.contains_key(name));
                    expr.substitute(&|name| same.get(name).cloned().map(Expr::Name));
                }
            }
            let (target, value) = line.parts();
            let is_hit = |name: &Name| self.memory(name) == self.memory(target);
            held.retain(|(symbol, value)| symbol != target && !value.names().into_iter().any(is_hit));
            same.retain(|symbol, first| symbol != target && first != target);
            if matches!(line, Line::Set(..)) && as_element(value, self.sdfg).is_some() && !mentions(value, target) {
                let types = &self.sdfg.symbols;
                match held.iter().find(|(first, known)| known == value && types.get(first) == types.get(target)) {
                    Some((first, _)) => _ = same.insert(target.clone(), first.clone()),
                    None => held.push((target.clone(), value.clone())),
                }
                held.drain(..held.len().saturating_sub(MOST_HELD));
            }
        }
        changed
    }

    fn forwarded(&self, lines: Vec<Line>) -> Vec<Line> {
        let mut kept: Vec<Option<Line>> = vec![];
        let mut last_write: HashMap<Name, usize> = HashMap::new();
        for mut line in lines {
            for name in line.parts().1.names().into_iter().cloned().collect::<Vec<_>>() {
                let Some(&position) = last_write.get(&name).filter(|_| self.is_temporary(&name)) else { continue };
                let Some(earlier) = &kept[position] else { continue };
                let is_intact = |read: &Name| last_write.get(&self.memory(read)).is_none_or(|&last| last < position);
                if earlier.parts().1.names().into_iter().all(is_intact) && self.forward(earlier, &mut line) {
                    kept[position] = None;
                }
            }
            last_write.insert(self.memory(line.parts().0), kept.len());
            kept.push(Some(line));
        }
        kept.into_iter().flatten().collect()
    }

    fn is_temporary(&self, name: &Name) -> bool {
        let is_private = self.sdfg.containers.get(name).is_none_or(|container| {
            let is_brief = matches!(container.lifetime, Lifetime::Scope | Lifetime::State | Lifetime::Sdfg);
            container.transient && is_brief && container.shape.iter().all(|extent| *extent == Expr::Int(1))
        });
        is_private
            && !self.sdfg.constants.contains_key(name)
            && self.uses.writes(name) == 1
            && self.uses.reads(name) == 1
    }

    /// Puts the value that `earlier` stores where `later` reads it, if that is a legal place for it.
    fn forward(&self, earlier: &Line, later: &mut Line) -> bool {
        let sdfg = self.sdfg;
        let name = earlier.parts().0;
        let reads_data = |value: &Expr| value.names().into_iter().any(|name| sdfg.container(name).is_some());
        let (value, reader) = match (earlier, later) {
            (Line::Formula(Formula { wcr: Some(_), .. }), _) | (Line::Set(..), Line::Set(..)) => return false,
            // Control flow that reads data would tie that data to the side that runs it.
            (Line::Formula(formula), Line::Set(..)) if reads_data(&formula.value) => return false,
            (Line::Formula(formula), Line::Set(_, reader) | Line::Formula(Formula { value: reader, .. })) => {
                (Some(formula.value.clone()), reader)
            }
            (Line::Set(_, value), Line::Formula(formula)) => (as_dataflow(value, sdfg), &mut formula.value),
        };
        let dtype = sdfg.containers.get(name).map(|container| &container.dtype).or(sdfg.symbols.get(name));
        let Some((mut value, dtype)) = value.zip(dtype.and_then(|dtype| dtype.scalar())) else { return false };
        // Symbols are computed with in 64 bits, however they are declared.
        let dtype = if matches!(earlier, Line::Set(..)) && dtype.is_signed_integer() { Scalar::I64 } else { dtype };
        let is_it = |part: &Expr| match part {
            Expr::Index(base, _) => base.as_name() == Some(name),
            other => other.as_name() == Some(name),
        };
        let in_subscript = holds_any(
            reader,
            |part| matches!(part, Expr::Index(_, indices) if indices.iter().any(|index| holds_any(index, is_it))),
        );
        let mentions = count(reader, |part| part.as_name() == Some(name));
        let operations = |expr: &Expr| count(expr, |part| matches!(part, Expr::Binary(..) | Expr::Call(..)));
        let is_cheap = mentions == 1 || as_element(&value, sdfg).is_some();
        if in_subscript || !is_cheap || operations(reader) + operations(&value) > MOST_OPERATIONS {
            return false;
        }
        // A literal exponent has a meaning of its own.
        let may_be_exponent = typing::literal_power(&value).is_some()
            && holds_any(
                reader,
                |part| matches!(part, Expr::Binary(BinaryOp::Pow, _, exponent) if holds_any(exponent, is_it)),
            );
        let has_power = holds_any(&value, |part| matches!(part, Expr::Binary(BinaryOp::Pow, ..)));
        if may_be_exponent {
            return false;
        } else if has_power || sdfg.type_of(&value, &sdfg.symbols) != Some(dtype) {
            value = value.cast(dtype);
        }
        replace(reader, &is_it, &value);
        true
    }

    fn steps(&self, lines: Vec<Line>) -> Vec<Step> {
        let mut steps = vec![];
        let mut open: Option<(Name, StateBuilder)> = None;
        let (mut touched, mut writers) = (HashSet::new(), HashMap::new());
        for line in lines {
            let (target, value) = line.parts();
            let is_unordered = |read: &Name| writers.get(&self.memory(read)).is_some_and(|writer| writer != read);
            if matches!(line, Line::Set(..))
                || touched.contains(&self.memory(target))
                || value.names().into_iter().any(is_unordered)
            {
                steps.extend(open.take().map(|(label, builder)| Step::state(label, builder.state)));
                (touched, writers) = Default::default();
            }
            match line {
                Line::Set(name, value) => steps.push(Step::Set(name, value)),
                Line::Formula(formula) => {
                    touched.extend(formula.value.names().into_iter().chain([&formula.data]).map(|n| self.memory(n)));
                    writers.insert(self.memory(&formula.data), formula.data.clone());
                    let label = || format!("compute_{}", formula.data.replace('.', "_")).into();
                    open.get_or_insert_with(|| (label(), StateBuilder::default())).1.add(&formula, self.sdfg);
                }
            }
        }
        steps.extend(open.map(|(label, builder)| Step::state(label, builder.state)));
        steps
    }
}

fn count(expr: &Expr, test: impl Fn(&Expr) -> bool) -> usize {
    let mut count = 0;
    expr.walk(&mut |part| count += usize::from(test(part)));
    count
}

fn replace(expr: &mut Expr, is_it: &dyn Fn(&Expr) -> bool, value: &Expr) {
    if is_it(expr) {
        *expr = value.clone();
    } else {
        expr.children_mut().into_iter().for_each(|child| replace(child, is_it, value));
    }
}
