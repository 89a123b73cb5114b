//! Whether a value is still needed after a step.

use super::effects::{Effects, Setting};
use crate::simplify::steps::{Escapes, Step};
use offlow_core::{Lifetime, Name, Sdfg};
use std::cell::OnceCell;

/// A step, with its effects once they have been asked for.
pub struct Pending {
    pub step: Step,
    effects: OnceCell<(Effects, bool)>,
}

impl Pending {
    pub fn new(step: Step) -> Self {
        Self { step, effects: OnceCell::new() }
    }

    pub fn into_parts(self, sdfg: &Sdfg, setting: &Setting) -> (Step, Effects) {
        let effects =
            self.effects.into_inner().map_or_else(|| Effects::of(&self.step, sdfg, setting), |(known, _)| known);
        (self.step, effects)
    }

    /// Also whether control may escape from the step.
    fn effects(&self, sdfg: &Sdfg, setting: &Setting) -> &(Effects, bool) {
        self.effects.get_or_init(|| {
            let escapes = matches!(&self.step, Step::Run(block) if Escapes::of_block(block).any());
            (Effects::of(&self.step, sdfg, setting), escapes)
        })
    }
}

/// What may run after a step.
#[derive(Clone, Copy)]
pub enum Later<'a> {
    /// The end of the graph.
    Nothing,
    Anything,
    /// These steps, last first.
    Steps(&'a [Pending], &'a Later<'a>),
    /// More trips of a loop.
    Trips(&'a Effects, &'a Later<'a>),
}

impl Later<'_> {
    pub fn reads(&self, name: &Name, sdfg: &Sdfg, setting: &Setting) -> bool {
        let outlives_graph = sdfg.container(name).is_some_and(|container| {
            !container.transient || !matches!(container.lifetime, Lifetime::Scope | Lifetime::State | Lifetime::Sdfg)
        });
        let named_by_exit = || sdfg.snippets.exit.values().any(|text| text.contains(name.as_str()));
        if outlives_graph || named_by_exit() {
            return true;
        }
        let (mut later, mut may_skip) = (self, false);
        loop {
            later = match later {
                Self::Nothing => return false,
                Self::Anything => return true,
                Self::Trips(effects, _) if effects.is_exposed(name, sdfg) => return true,
                Self::Trips(_, outer) => outer,
                Self::Steps(steps, outer) => {
                    for (effects, escapes) in steps.iter().rev().map(|pending| pending.effects(sdfg, setting)) {
                        may_skip |= escapes;
                        if effects.is_exposed(name, sdfg) {
                            return true;
                        } else if !may_skip && effects.overwrites(name, sdfg) {
                            return false;
                        }
                    }
                    outer
                }
            };
        }
    }
}
