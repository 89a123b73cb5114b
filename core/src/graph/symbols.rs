//! Which names a part of a graph reads and assigns, and the types of symbols.

use super::{Block, BlockId, BlockKind, LoopTest, Nested, Node, NodeId, NodeKind, Region, Sdfg, State};
use crate::expr::{Code, Statement, cpp_text, typing};
use crate::{DataType, Expr, Name, Scalar};
use indexmap::IndexMap;
use std::collections::{BTreeSet, HashSet};

impl Node {
    /// The names that this node defines: for a tasklet, in its code; for an entry, in its scope.
    pub fn bound_names(&self) -> BTreeSet<&Name> {
        let read_first = self.inputs.keys().filter(|name| !name.starts_with("IN_"));
        match &self.kind {
            NodeKind::MapEntry(map) => map.params.iter().map(|(name, _)| name).chain(read_first).collect(),
            NodeKind::ConsumeEntry(consume) => read_first.chain([&consume.worker]).collect(),
            NodeKind::Tasklet(tasklet) => {
                let mut names = self.inputs.keys().chain(self.outputs.keys()).collect();
                if let Code::Python(statements) = &tasklet.code {
                    add_locals(statements, &mut names);
                }
                names
            }
            _ => BTreeSet::new(),
        }
    }

    /// The names that this node's expressions take from around it. For C++ that is every identifier.
    pub fn free_names(&self) -> BTreeSet<Name> {
        let mut names: BTreeSet<Name> = self.exprs().into_iter().flat_map(Expr::names).cloned().collect();
        let texts = self.foreign_text().into_iter().chain([self.init_text()]);
        names.extend(texts.flat_map(cpp_text::identifiers).map(Name::from));
        if !names.is_empty() {
            self.bound_names().into_iter().for_each(|bound| _ = names.remove(bound));
        }
        names
    }

    /// The code of a tasklet that is not in Python.
    pub fn foreign_text(&self) -> Option<&str> {
        match &self.kind {
            NodeKind::Tasklet(tasklet) => match &tasklet.code {
                Code::Cpp(text) | Code::Unsupported { text, .. } => Some(text),
                Code::Python(_) => None,
            },
            _ => None,
        }
    }

    /// Whether it is a tasklet that calls a function of the caller's.
    pub fn calls_back(&self) -> bool {
        let mut found = false;
        if matches!(&self.kind, NodeKind::Tasklet(tasklet) if tasklet.side_effects) {
            self.exprs().into_iter().for_each(|expr| expr.walk(&mut |part| found |= part.as_callback().is_some()));
        }
        found
    }

    /// The C++ that a tasklet runs before the first call. It may name the graph's arguments and symbols.
    pub fn init_text(&self) -> &str {
        if let NodeKind::Tasklet(tasklet) = &self.kind { &tasklet.code_init } else { "" }
    }
}

fn add_locals<'a>(statements: &'a [Statement], names: &mut BTreeSet<&'a Name>) {
    for statement in statements {
        match statement {
            Statement::Assign { target, .. } => names.extend(target.as_name()),
            Statement::Declare { name, .. } => _ = names.insert(name),
            Statement::If { then, otherwise, .. } => [then, otherwise].iter().for_each(|body| add_locals(body, names)),
            Statement::While { body, .. } => add_locals(body, names),
            Statement::For { variable, body, .. } => {
                names.insert(variable);
                add_locals(body, names);
            }
            Statement::Break | Statement::Continue | Statement::Evaluate(_) => {}
        }
    }
}

impl State {
    /// The names in expressions that no map around them defines. For C++ tasklets that is every identifier.
    pub fn free_names(&self) -> BTreeSet<Name> {
        self.free_names_where(&|_| true)
    }

    /// `is_symbol` picks among the identifiers of C++ tasklets.
    fn free_names_where(&self, is_symbol: &dyn Fn(&Name) -> bool) -> BTreeSet<Name> {
        let bound = self.bindings();
        let mut free = BTreeSet::new();
        for (id, node) in self.nodes() {
            let has_cpp = node.foreign_text().is_some() || !node.init_text().is_empty();
            let is_free = |name: &Name| !bound.around(id, name) && (!has_cpp || is_symbol(name));
            free.extend(node.free_names().into_iter().filter(is_free));
        }
        for link in self.links() {
            // Volumes and outer memlets are only hints, and are often stale.
            let Some(memlet) = link.edge.memlet.as_ref().filter(|_| !self.is_summary(link)) else { continue };
            for expr in memlet.subset.exprs().chain(memlet.other_subset.iter().flat_map(|subset| subset.exprs())) {
                expr.walk(&mut |part| match part {
                    Expr::Name(name) if !free.contains(name) && !bound.after(link.src, name) => {
                        free.insert(name.clone());
                    }
                    _ => {}
                });
            }
        }
        free
    }

    pub(super) fn bindings(&self) -> Bindings {
        let entries = self.nodes().filter(|(_, node)| node.is_entry());
        let names: IndexMap<_, _> =
            entries.map(|(id, entry)| (id, entry.bound_names().into_iter().cloned().collect())).collect();
        let scopes = if names.is_empty() { None } else { self.scopes().ok() };
        Bindings { scopes: scopes.unwrap_or_default(), names }
    }
}

/// The names that the entries of a state define.
pub(super) struct Bindings {
    pub scopes: super::Scopes,
    pub names: IndexMap<NodeId, Vec<Name>>,
}

impl Bindings {
    /// Whether a scope around the node defines the name.
    pub fn around(&self, node: NodeId, name: &Name) -> bool {
        self.scopes.ancestors(node).any(|entry| self.names[&entry].contains(name))
    }

    /// Whether the name is defined on the edges that leave the node.
    pub fn after(&self, node: NodeId, name: &Name) -> bool {
        self.names.get(&node).is_some_and(|names| names.contains(name)) || self.around(node, name)
    }
}

impl Block {
    /// Every name that an expression in this block mentions, bar those that maps and tasklets define.
    pub fn names(&self) -> BTreeSet<Name> {
        let own = || self.kind.exprs().into_iter().flat_map(Expr::names).cloned().collect();
        let mut names = self.state().map_or_else(own, State::free_names);
        names.extend(self.regions().into_iter().flat_map(Region::names));
        names
    }

    /// The assignments of this block and of those inside it.
    pub fn assignments(&self) -> Vec<&(Name, Expr)> {
        let inner = self.regions().into_iter().flat_map(Region::assignments);
        match &self.kind {
            BlockKind::Loop(repeated) => repeated.init.iter().chain(inner).chain(&repeated.update).collect(),
            _ => inner.collect(),
        }
    }

    pub fn assigned_symbols(&self) -> BTreeSet<Name> {
        self.assignments().into_iter().map(|(name, _)| name.clone()).collect()
    }
}

impl Region {
    /// Every name that an expression in this region mentions, bar those that maps and tasklets define.
    pub fn names(&self) -> BTreeSet<Name> {
        let jumps = self.blocks.links().into_iter().flat_map(|link| link.edge.exprs()).flat_map(Expr::names).cloned();
        self.blocks.nodes().flat_map(|(_, block)| block.names()).chain(jumps).collect()
    }

    /// Every assignment to a symbol, at any depth.
    pub fn assignments(&self) -> Vec<&(Name, Expr)> {
        let mut all: Vec<_> = self.blocks.links().into_iter().flat_map(|link| &link.edge.assignments).collect();
        all.extend(self.blocks.nodes().flat_map(|(_, block)| block.assignments()));
        all
    }

    pub fn assigned_symbols(&self) -> BTreeSet<Name> {
        self.assignments().into_iter().map(|(name, _)| name.clone()).collect()
    }

    /// The blocks that can be reached, each before its successors unless a jump leads back: reverse postorder.
    pub fn forward_order(&self) -> Vec<BlockId> {
        let (mut order, mut seen) = (vec![], HashSet::new());
        let mut stack: Vec<_> = self.start.map(|start| (start, false)).into_iter().collect();
        while let Some((block, finished)) = stack.pop() {
            if finished {
                order.push(block);
            } else if seen.insert(block) {
                stack.push((block, true));
                stack.extend(self.blocks.outgoing(block).iter().map(|link| (link.dst, false)));
            }
        }
        order.reverse();
        order
    }
}

/// Walks control flow in order, to find the names that are read before anything can have assigned them.
struct FirstReads<'a> {
    sdfg: &'a Sdfg,
    assigned: indexmap::IndexSet<Name>,
    free: BTreeSet<Name>,
}

impl FirstReads<'_> {
    fn read(&mut self, expr: &Expr) {
        self.free.extend(expr.names().into_iter().filter(|name| !self.assigned.contains(*name)).cloned());
    }

    fn assign(&mut self, assignments: &[(Name, Expr)]) {
        for (name, value) in assignments {
            self.read(value);
            self.assigned.insert(name.clone());
        }
    }

    fn region(&mut self, region: &Region) {
        for id in region.forward_order() {
            self.block(&region.blocks[id]);
            let jumps = region.blocks.outgoing(id);
            jumps.iter().for_each(|link| self.read(&link.edge.condition));
            jumps.iter().for_each(|link| self.assign(&link.edge.assignments));
        }
    }

    fn block(&mut self, block: &Block) {
        match &block.kind {
            BlockKind::State(state) => {
                let names = state.free_names_where(&|name| self.sdfg.symbols.contains_key(name));
                self.free.extend(names.into_iter().filter(|name| !self.assigned.contains(name)));
            }
            BlockKind::Region(region) => self.region(region),
            BlockKind::Loop(repeated) => {
                self.assign(&repeated.init);
                if repeated.test == LoopTest::First {
                    self.read(&repeated.condition);
                }
                self.region(&repeated.body);
                self.assign(&repeated.update);
                self.read(&repeated.condition);
            }
            BlockKind::Branch(arms) => {
                let (before, mut in_arms) = (self.assigned.len(), vec![]);
                for arm in arms {
                    arm.condition.iter().for_each(|condition| self.read(condition));
                    self.region(&arm.body);
                    in_arms.extend(self.assigned.drain(before..));
                }
                self.assigned.extend(in_arms);
            }
            BlockKind::Break | BlockKind::Continue | BlockKind::Return => {}
        }
    }
}

impl Sdfg {
    pub fn assigned_symbols(&self) -> BTreeSet<Name> {
        self.body.assigned_symbols()
    }

    /// The symbols that whoever runs this graph must supply: those read before any assignment, and those in the
    /// layouts of arguments and of transients in use. For a nested graph they include the outer constants it reads.
    pub fn free_symbols(&self) -> BTreeSet<Name> {
        let mut reads = FirstReads { sdfg: self, assigned: Default::default(), free: BTreeSet::new() };
        reads.region(&self.body);
        let FirstReads { assigned, mut free, .. } = reads;
        let (mut used, mut parameters) = (HashSet::new(), HashSet::new());
        for (_, node) in self.body.states().flat_map(State::nodes) {
            used.extend(node.data());
            parameters.extend(if node.is_entry() { node.bound_names() } else { BTreeSet::new() });
        }
        for (name, container) in &self.containers {
            let names = container.exprs().flat_map(Expr::names);
            if !container.transient {
                free.extend(names.cloned());
            } else if used.contains(name) || free.contains(name) {
                free.extend(names.filter(|name| !assigned.contains(*name) && !parameters.contains(name)).cloned());
            }
        }
        free.retain(|name| self.container(name).is_none() && !self.constants.contains_key(name));
        free
    }

    /// Stops handing these symbols to the nested graphs that have no use for them, as DaCe's transformations may.
    pub fn stop_passing(&mut self, symbols: &BTreeSet<Name>) {
        for Nested { sdfg: inner, symbol_mapping, .. } in self.nested_mut() {
            let passed =
                symbol_mapping.iter().filter(|(_, value)| value.names().into_iter().any(|name| symbols.contains(name)));
            let passed: BTreeSet<_> = passed.map(|(name, _)| name.clone()).collect();
            if !passed.is_empty() {
                inner.stop_passing(&passed);
                let (idle, assigned) = (&passed - &inner.free_symbols(), inner.assigned_symbols());
                symbol_mapping.retain(|name, _| !idle.contains(name));
                inner.symbols.retain(|name, _| !idle.contains(name) || assigned.contains(name));
            }
        }
    }

    /// The type of every declared, assigned or free symbol. One that is not declared takes the common type of the
    /// values assigned to it; a loop's integer variable, like a map's, is `int64`, and so is one with no assignment.
    pub fn symbol_types(&self) -> IndexMap<Name, DataType> {
        let mut types = self.symbols.clone();
        for name in self.free_symbols() {
            types.entry(name).or_insert(Scalar::I64.into());
        }
        let known = types.len();
        for block in self.body.all_blocks() {
            if let BlockKind::Loop(repeated) = &block.kind {
                repeated.variable.iter().for_each(|name| _ = types.entry(name.clone()).or_insert(Scalar::I64.into()));
            }
        }
        let mut assignments = self.body.assignments();
        assignments.retain(|(name, _)| types.get_index_of(name).is_none_or(|index| index >= known));
        // Types only widen, so this ends.
        let mut changed = true;
        while std::mem::take(&mut changed) {
            for (name, value) in &assignments {
                let Some(found) = self.type_of(value, &types) else { continue };
                let joined = types.get(name).and_then(DataType::scalar).map_or(found, |before| before.join(found));
                changed |= types.insert(name.clone(), joined.into()) != Some(joined.into());
            }
        }
        assignments.iter().for_each(|(name, _)| _ = types.entry(name.clone()).or_insert(Scalar::I64.into()));
        types
    }

    /// The type of a condition or an assigned value, if it is a number whose parts have known types.
    pub fn type_of(&self, expr: &Expr, symbols: &IndexMap<Name, DataType>) -> Option<Scalar> {
        let of = |part: &Expr| self.type_of(part, symbols);
        Some(match expr {
            Expr::Name(_) | Expr::Index(..) | Expr::Member(..) => {
                let path = dotted_path(expr)?;
                let container = self.container(&path).or_else(|| Some(&self.constants.get(&path)?.container));
                container.map(|container| &container.dtype).or_else(|| symbols.get(&path))?.scalar()?
            }
            Expr::Bool(_) => Scalar::Bool,
            Expr::Int(value) => typing::integer_literal(*value),
            Expr::Float(_) => Scalar::F64,
            Expr::Imaginary(_) => Scalar::C128,
            Expr::Cast(to, _) => *to,
            Expr::Unary(op, a) => typing::unary(*op, of(a)?).result,
            Expr::Binary(op, ..) if op.is_comparison() => Scalar::Bool,
            Expr::Binary(op, a, b) => typing::binary(*op, of(a)?, of(b)?).result,
            Expr::Select(_, a, b) => typing::select(of(a)?, of(b)?),
            Expr::Call(function, arguments) => {
                typing::call(function, &arguments.iter().map(of).collect::<Option<Vec<_>>>()?)?.result
            }
            Expr::None | Expr::Text(_) | Expr::Struct(..) => return None,
        })
    }
}

/// `a.b` for `a[i].b[j]`.
fn dotted_path(expr: &Expr) -> Option<Name> {
    match expr {
        Expr::Name(name) => Some(name.clone()),
        Expr::Index(base, _) => dotted_path(base),
        Expr::Member(base, member) => Some(format!("{}.{member}", dotted_path(base)?).into()),
        _ => None,
    }
}
