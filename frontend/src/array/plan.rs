//! Decides which arrays are stored, and what each kernel computes.
//!
//! It goes from the results back to the inputs. Each use of an array asks for one element, and equal requests in one
//! kernel share a local. An array is computed in place only for a bounded number of requests, so code grows linearly.

use super::operation::{Kind, as_element, axis_number, unflattened};
use super::{ArrayId, Node, Program};
use indexmap::IndexMap;
use offlow_core::expr::Reduction;
use offlow_core::{Expr, Name};
use std::collections::BTreeSet;

/// A reduction up to this long is a loop of each thread's own.
const LONGEST_SERIAL: i64 = 48;
/// Operations that are repeated sooner than stored.
const MOST_REPEATED: usize = 3;
const MOST_LOCALS: usize = 600;
const MOST_NESTING: usize = 12;
const LARGEST_SUBSCRIPTS: usize = 120;

/// A map that writes one array.
pub(super) struct Kernel {
    pub array: ArrayId,
    pub params: Vec<(Name, i64)>,
    /// The element that an iteration writes.
    pub subscripts: Vec<Expr>,
    /// It combines into that element, which another map has set.
    pub reduction: Option<Reduction>,
    /// The local with the value.
    pub root: usize,
    /// The arrays that it computes.
    pub members: BTreeSet<ArrayId>,
    locals: usize,
}

/// One element of one array, in one kernel.
pub(super) struct Local {
    pub array: ArrayId,
    pub subscripts: Vec<Expr>,
    /// The innermost that holds all its uses.
    pub scope: usize,
    pub definition: Definition,
    kernel: usize,
    /// How often it is computed.
    count: f64,
    is_in_reduction: bool,
}

pub(super) enum Definition {
    Load,
    /// In terms of other locals.
    Formula(Expr),
    /// A condition, and the scope and value of each arm.
    Choice(Expr, [(usize, Expr); 2]),
    /// Loops, with the scope and value of their body.
    Fold(Reduction, Vec<(Name, i64)>, (usize, Expr)),
}

pub(super) struct Plan<'a> {
    pub program: &'a Program,
    /// Each before those that it reads from.
    pub kernels: Vec<Kernel>,
    pub locals: Vec<Local>,
    /// The parent of each scope, and its depth.
    pub scopes: Vec<(Option<usize>, usize)>,
    /// For each array, the local of each kernel and subscripts.
    requests: Vec<IndexMap<(usize, Vec<Expr>), usize>>,
}

pub(super) fn local_name(local: usize) -> Name {
    format!("__v{local}").into()
}

pub(super) fn local_number(name: &Name) -> Option<usize> {
    name.strip_prefix("__v")?.parse().ok()
}

impl<'a> Plan<'a> {
    pub fn new(program: &'a Program, outputs: &[ArrayId]) -> Self {
        let (kernels, locals, scopes) = Default::default();
        let mut plan = Self { program, kernels, locals, scopes, requests: vec![IndexMap::new(); program.nodes.len()] };
        // The operations that computing each array in place would take, if nothing optional were stored.
        let mut weights: Vec<usize> = vec![];
        for Node { operation, operands, .. } in &program.nodes {
            let inner =
                operands.iter().filter(|id| !outputs.contains(id) && !program.nodes[id.0].tags.wants_a_kernel());
            weights.push(match operation.kind {
                Kind::Reduction(..) => MOST_REPEATED + 1,
                _ => inner
                    .fold(usize::from(operation.kind == Kind::Arithmetic), |sum, id| sum.saturating_add(weights[id.0])),
            });
        }
        for (id, node) in program.nodes.iter().enumerate().rev().map(|(at, node)| (ArrayId(at), node)) {
            let uses: Vec<_> = std::mem::take(&mut plan.requests[id.0]).into_values().collect();
            if node.input.is_some() || (uses.is_empty() && !outputs.contains(&id)) {
                continue;
            }
            if outputs.contains(&id) || !plan.may_inline(node, &uses, weights[id.0]) {
                plan.add_kernel(id, node);
            } else {
                uses.into_iter().for_each(|local| plan.define(local, node, true));
            }
        }
        plan
    }

    fn may_inline(&self, Node { operation, tags, .. }: &Node, uses: &[usize], weight: usize) -> bool {
        let uses = || uses.iter().map(|&local| &self.locals[local]);
        let is_crowded = |local: &Local| {
            let mut size = 0;
            local.subscripts.iter().for_each(|subscript| subscript.walk(&mut |_| size += 1));
            size > LARGEST_SUBSCRIPTS || self.scopes[local.scope].1 > 2 * MOST_NESTING
        };
        if tags.wants_a_kernel() || uses().any(is_crowded) {
            return false;
        }
        let is_repeated = uses().map(|local| local.count).sum::<f64>() > 1.01 * operation.size() as f64;
        match &operation.kind {
            _ if operation.operands.is_empty() => true,
            _ if tags.stored == Some(false) => uses().len() <= 256,
            _ if uses().any(|local| self.kernels[local.kernel].locals > MOST_LOCALS) => false,
            Kind::Rearrangement => uses().len() <= 32,
            _ if uses().len() > 4 => false,
            Kind::Reduction(_, extents) if extents.iter().product::<i64>() > LONGEST_SERIAL => false,
            _ => {
                !is_repeated
                    || (weight <= MOST_REPEATED
                        && (operation.size() == 1 || !uses().any(|local| local.is_in_reduction)))
            }
        }
    }

    fn add_kernel(&mut self, array: ArrayId, node: &Node) {
        let (shape, tags) = (node.operation.shape(), &node.tags);
        let (reduction, reduced) = match &node.operation.kind {
            Kind::Reduction(reduction, extents) if extents.iter().product::<i64>() > LONGEST_SERIAL => {
                (Some(*reduction), &extents[..])
            }
            _ => (None, &[][..]),
        };
        let extents = [shape, reduced].concat();
        let named = |(at, extent): (usize, &i64)| {
            (format!("{}_{at}", tags.roles.get(at).and_then(Option::as_deref).unwrap_or("axis")).into(), *extent)
        };
        let mut params: Vec<(Name, i64)> = extents.iter().enumerate().map(named).collect();
        let mut indices: Vec<_> = params.iter().map(|(name, _)| Expr::Name(name.clone())).collect();
        // A block of a given size runs over all the elements in turn, whatever their shape.
        if params.is_empty() || (tags.block_size.is_some() && params.len() > 1 && reduction.is_none()) {
            params = vec![("position".into(), extents.iter().product())];
            indices = unflattened(&Expr::name("position"), &extents);
        }
        let (subscripts, root, count) =
            (indices[..shape.len()].to_vec(), self.locals.len(), extents.iter().product::<i64>() as f64);
        let (kernel, scope, is_in_reduction) = (self.kernels.len(), self.open(None), reduction.is_some());
        self.kernels.push(Kernel { array, params, subscripts, reduction, root, members: BTreeSet::new(), locals: 0 });
        self.locals.push(Local {
            array,
            subscripts: indices,
            scope,
            definition: Definition::Load,
            kernel,
            count,
            is_in_reduction,
        });
        self.define(root, node, reduction.is_none());
    }

    fn open(&mut self, parent: Option<usize>) -> usize {
        self.scopes.push((parent, parent.map_or(0, |parent| self.scopes[parent].1 + 1)));
        self.scopes.len() - 1
    }

    /// With `folds`, a reduction gets loops; without, its subscripts cover the reduced axes too.
    fn define(&mut self, local: usize, node: &Node, folds: bool) {
        let Local { array, kernel, scope, .. } = self.locals[local];
        self.kernels[kernel].members.insert(array);
        let (mut indices, mut loops) = (self.locals[local].subscripts.clone(), vec![]);
        if let (Kind::Reduction(_, extents), true) = (&node.operation.kind, folds) {
            loops = extents
                .iter()
                .enumerate()
                .map(|(at, extent)| (Name::from(format!("__k{local}_{at}")), *extent))
                .collect();
            indices.extend(loops.iter().map(|(name, _)| Expr::Name(name.clone())));
        }
        let mut value = node.operation.value.clone();
        value.substitute(&|name| axis_number(name).map(|number| indices[number].clone()));
        self.locals[local].definition = match node.operation.kind {
            Kind::Reduction(reduction, _) if folds => {
                let (body, user) = (self.open(Some(scope)), &mut self.locals[local]);
                user.count *= loops.iter().map(|(_, extent)| *extent as f64).product::<f64>();
                user.is_in_reduction = true;
                Definition::Fold(reduction, loops, (body, self.resolved(value, local, body)))
            }
            _ => self.definition(value, local, scope),
        };
    }

    /// What only one arm of a choice needs is computed in that arm.
    fn definition(&mut self, value: Expr, user: usize, scope: usize) -> Definition {
        let Expr::Select(condition, then, otherwise) = value else {
            return Definition::Formula(self.resolved(value, user, scope));
        };
        let is_concatenation = self.program.nodes[self.locals[user].array.0].operation.kind == Kind::Concatenation;
        if let Some(truth) = is_concatenation.then(|| condition.simplified().as_int()).flatten() {
            return self.definition(*if truth != 0 { then } else { otherwise }, user, scope);
        }
        let condition = self.resolved(*condition, user, scope);
        let arms = [*then, *otherwise].map(|arm| {
            let own = self.open(Some(scope));
            (own, self.resolved(arm, user, if self.scopes[own].1 > MOST_NESTING { scope } else { own }))
        });
        Definition::Choice(condition, arms)
    }

    /// With locals in the place of the operands' elements.
    fn resolved(&mut self, mut value: Expr, user: usize, scope: usize) -> Expr {
        let Local { array, kernel, count, is_in_reduction, .. } = self.locals[user];
        let node = &self.program.nodes[array.0];
        if node.operation.kind == Kind::Concatenation && matches!(value, Expr::Select(..)) {
            let (definition, subscripts) = (self.definition(value, user, scope), vec![]);
            self.locals.push(Local { array, subscripts, scope, definition, kernel, count, is_in_reduction });
            return Expr::Name(local_name(self.locals.len() - 1));
        }
        value.rewrite(&mut |part| {
            let Some((operand, subscripts)) = as_element(part) else { return };
            let (array, subscripts): (_, Vec<_>) =
                (node.operands[operand], subscripts.iter().map(Expr::simplified).collect());
            let share = self.program.nodes[array.0].operation.size() as f64 / node.operation.size().max(1) as f64;
            let count = if node.operation.kind == Kind::Concatenation { count * share } else { count };
            let local = *self.requests[array.0].entry((kernel, subscripts.clone())).or_insert(self.locals.len());
            if local == self.locals.len() {
                self.kernels[kernel].locals += 1;
                self.locals.push(Local {
                    array,
                    subscripts,
                    scope,
                    definition: Definition::Load,
                    kernel,
                    count,
                    is_in_reduction,
                });
            }
            let (scope, known) = (self.common_scope(self.locals[local].scope, scope), &mut self.locals[local]);
            (known.scope, known.count, known.is_in_reduction) =
                (scope, known.count.max(count), known.is_in_reduction || is_in_reduction);
            *part = Expr::Name(local_name(local));
        });
        value
    }

    fn common_scope(&self, mut a: usize, mut b: usize) -> usize {
        while a != b {
            let deeper = if self.scopes[a].1 > self.scopes[b].1 { &mut a } else { &mut b };
            *deeper = self.scopes[*deeper].0.unwrap_or(*deeper);
        }
        a
    }
}
