//! Who uses each container in each loop. A transfer can leave every loop in which nobody else contends for its data.

use crate::offload::flow::{Flow, LoopId, Nest};
use offlow_core::Name;
use std::collections::HashMap;

/// Enough of a set of users to tell whether it holds anyone besides a given one.
#[derive(Clone, Copy, Default, PartialEq)]
enum Users {
    #[default]
    Nobody,
    Only(usize),
    Several,
}

impl Users {
    fn add(&mut self, user: usize) {
        *self = if self.has_other_than(user) { Self::Several } else { Self::Only(user) };
    }

    fn has_other_than(self, user: usize) -> bool {
        self != Self::Nobody && self != Self::Only(user)
    }
}

pub(in crate::offload) struct Traffic<'a> {
    flow: &'a Flow,
    /// All users, and the writers. `None` is the whole graph.
    users: HashMap<(&'a Name, Option<LoopId>), (Users, Users)>,
}

impl<'a> Traffic<'a> {
    pub fn new(flow: &'a Flow) -> Self {
        Self { flow, users: HashMap::new() }
    }

    pub fn record(&mut self, root: &'a Name, user: usize, writes: bool, nest: Nest) {
        for around in self.flow.outwards(nest) {
            let (all, writers) = self.users.entry((root, around.innermost)).or_default();
            all.add(user);
            if writes {
                writers.add(user);
            }
        }
    }

    /// Whether the innermost loop of the nest, or the graph if there is none, writes the container.
    pub fn is_written(&self, root: &Name, nest: Nest) -> bool {
        self.users.get(&(root, nest.innermost)).is_some_and(|(_, writers)| *writers != Users::Nobody)
    }

    /// The innermost loop around a use in which another user conflicts with it, or else the whole graph.
    pub fn contended(&self, root: &Name, user: usize, writes: bool, nest: Nest) -> Nest {
        let conflicts = |around: &Nest| {
            let (all, writers) = self.users.get(&(root, around.innermost)).copied().unwrap_or_default();
            if writes { all } else { writers }.has_other_than(user)
        };
        self.flow.outwards(nest).find(conflicts).unwrap_or_default()
    }
}
