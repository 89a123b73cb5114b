//! Walks a graph once, to reduce it to [`Work`] and, if asked, to put probes in it.
//!
//! A site is *unclaimed* until the stretch of code that it lies in has been walked. That stretch then claims it, and
//! gets one probe for all its sites if their visits cannot be counted beforehand.

mod code;
mod conditions;
mod control;
mod dataflow;
mod probes;

use super::CostTable;
use super::domain::{self, varies};
use super::work::{Access, Frame, Site, Traffic, Work};
use indexmap::IndexMap;
use offlow_core::expr::{BinaryOp, UnaryOp};
use offlow_core::{
    ContainerKind, DataType, Diagnostic, Expr, Fault, Name, Place, Range, Result, Scalar, Sdfg, Storage,
};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Probing {
    Nothing,
    Uncertain,
    Everything,
}

pub(super) struct MapFacts {
    pub label: Name,
    pub place: Place,
    pub outermost: bool,
    pub sites: std::ops::Range<usize>,
}

pub(super) struct Survey<'a> {
    pub table: &'a CostTable,
    pub work: Work,
    pub sites: Vec<Site>,
    pub maps: Vec<MapFacts>,
    /// The transient arrays outside maps.
    pub transients: BTreeSet<Name>,
    probing: Probing,
    counters: usize,
    unclaimed: Vec<usize>,
    /// The places of each operation that has no cost.
    unpriced: BTreeMap<Name, BTreeSet<String>>,
    /// They may give invented symbols too.
    sizes: BTreeMap<Name, i64>,
    /// What each invented symbol stands for.
    invented: BTreeMap<Name, String>,
}

/// One graph, without its body.
struct Graph<'a> {
    sdfg: &'a Sdfg,
    symbols: IndexMap<Name, DataType>,
    /// The outermost name of each container whose elements are in memory.
    arrays: BTreeMap<Name, Name>,
}

/// What is known at one point of the walk.
#[derive(Clone)]
struct Context<'a> {
    graph: &'a Graph<'a>,
    /// Integers, in terms of the outermost graph's symbols and of loop variables.
    values: BTreeMap<Name, Expr>,
    place: Place,
    /// How many loop variables are open.
    level: usize,
    /// The data has a say in how often this point is reached.
    is_uncertain: bool,
    is_in_map: bool,
}

impl<'a> Survey<'a> {
    /// Fails with one error for all the operations that have no cost.
    pub fn of(sdfg: &mut Sdfg, table: &'a CostTable, sizes: &BTreeMap<Name, i64>, probing: Probing) -> Result<Self> {
        let (sites, maps, transients, unclaimed, unpriced, invented) = Default::default();
        let work = Work::NOTHING;
        let mut survey = Self {
            table,
            work,
            sites,
            maps,
            transients,
            probing,
            counters: 0,
            unclaimed,
            unpriced,
            sizes: sizes.clone(),
            invented,
        };
        let written = sdfg.written_containers();
        let scalars = sdfg.containers.iter().filter(|(name, container)| {
            let is_integer = container.dtype.scalar().is_some_and(Scalar::is_integer);
            container.kind == ContainerKind::Scalar && is_integer && !container.transient && !written.contains(*name)
        });
        let given = sdfg.free_symbols().into_iter().chain(scalars.map(|(name, _)| name.clone()));
        let value = |name: Name| (name.clone(), sizes.get(&name).map_or(Expr::Name(name), |&size| size.into()));
        let values = given.map(value).collect();
        survey.work = survey.graph(sdfg, values, BTreeMap::new(), None)?;
        probes::declare(sdfg, survey.counters);
        if survey.unpriced.is_empty() {
            return Ok(survey);
        }
        let line = |(operation, places): (&Name, &BTreeSet<String>)| {
            places.iter().map(|place| format!("\n  `{operation}` at {place}")).collect::<String>()
        };
        let message = format!("these operations have no cost:{}", survey.unpriced.iter().map(line).collect::<String>());
        Err(Diagnostic::new(Fault::Option, message).help("give each a cost, such as `--cost NAME=1`"))
    }

    pub fn notes(&self) -> Vec<String> {
        let is_used = |name: &str| self.sites.iter().flat_map(|site| site.operations.keys()).any(|(it, _)| it == name);
        let unused = self.table.own_operations().filter(|name| !is_used(name));
        let unused = unused.map(|name| format!("`{name}` has a cost, but the graph has no such operation"));
        self.invented.iter().map(|(name, meaning)| format!("`{name}` is {meaning}")).chain(unused).collect()
    }

    /// `passed` has the outer names of the containers that come from outside; `None` is for one that is no array there.
    fn graph(
        &mut self,
        sdfg: &mut Sdfg,
        mut values: BTreeMap<Name, Expr>,
        passed: BTreeMap<Name, Option<Name>>,
        outer: Option<&Context<'_>>,
    ) -> Result<Work> {
        let (symbols, is_in_map) = (sdfg.symbol_types(), outer.is_some_and(|outer| outer.is_in_map));
        values.retain(|name, _| symbols.get(name).is_none_or(|ty| ty.scalar().is_some_and(Scalar::is_integer)));
        for (name, constant) in &sdfg.constants {
            if let [value @ Expr::Int(_)] = &constant.values[..] {
                values.insert(name.clone(), value.clone());
            }
        }
        let mut arrays = BTreeMap::new();
        for (name, container) in &sdfg.containers {
            let is_register = container.total_size == Expr::Int(1) && container.transient && !container.is_view();
            let is_register =
                is_register || container.kind == ContainerKind::Scalar || container.storage == Storage::Register;
            let own = || if outer.is_some() { format!("{}.{name}", sdfg.name).into() } else { name.clone() };
            let Some(known_as) = passed.get(name).cloned().unwrap_or_else(|| (!is_register).then(own)) else {
                continue;
            };
            if container.transient && container.kind == ContainerKind::Array && !is_in_map {
                self.transients.insert(known_as.clone());
            }
            arrays.insert(name.clone(), known_as);
        }
        let mut body = std::mem::take(&mut sdfg.body);
        let graph = Graph { sdfg, symbols, arrays };
        let (place, level, is_uncertain) =
            outer.map(|it| (it.place.clone(), it.level, it.is_uncertain)).unwrap_or_default();
        let work =
            self.region(&mut body, &mut Context { graph: &graph, values, place, level, is_uncertain, is_in_map });
        sdfg.body = body;
        work
    }

    /// Notes one operation, and returns what it adds to a chain of flops.
    fn operation(&mut self, site: &mut Site, operation: Name, dtype: Scalar, context: &Context<'_>) -> i64 {
        let cost = self.table.cost(&operation, dtype).unwrap_or_else(|| {
            self.unpriced.entry(operation.clone()).or_default().insert(context.place.to_string());
            0
        });
        *site.operations.entry((operation, dtype)).or_default() += 1;
        let is_floating = dtype.is_float() || dtype.is_complex();
        *(if is_floating { &mut site.flops } else { &mut site.integer_operations }) += cost;
        if is_floating { cost } else { 0 }
    }

    fn add(&mut self, site: Site) -> Work {
        if site.operations.is_empty() && site.traffic.is_empty() {
            return Work::NOTHING;
        }
        self.unclaimed.push(self.sites.len());
        self.sites.push(site);
        Work::Site(self.sites.len() - 1)
    }

    /// Claims the sites that were added since `mark` were unclaimed. Returns their counter, if they need a probe.
    fn claim(&mut self, mark: usize, context: &Context<'_>) -> Option<usize> {
        let sites = self.unclaimed.split_off(mark);
        let is_wanted =
            self.probing == Probing::Everything || (self.probing == Probing::Uncertain && context.is_uncertain);
        if sites.is_empty() || !is_wanted {
            return None;
        }
        sites.into_iter().for_each(|site| self.sites[site].counter = Some(self.counters));
        self.counters += 1;
        Some(self.counters - 1)
    }

    /// Opens a loop over `range`, in which `name` is its variable. The frames come innermost first.
    fn open(&mut self, name: &Name, range: Option<&Range>, is_parallel: bool, context: &mut Context<'_>) -> Vec<Frame> {
        let known =
            range.and_then(|it| Some([context.value(&it.start)?, context.value(&it.end)?, context.value(&it.step)?]));
        let variable = domain::variable(context.level);
        context.level += 1;
        let Some([start, end, step]) = known else {
            let label = context.place.path.last().map_or("loop", Name::as_str);
            let label = label.replace(|letter: char| !letter.is_alphanumeric(), "_");
            let numbered = (1..)
                .map(|number| if number == 1 { format!("trips_{label}") } else { format!("trips_{label}_{number}") });
            let trips = numbered.map(Name::from).find(|name| !self.invented.contains_key(name)).unwrap_or_default();
            self.invented.insert(
                trips.clone(),
                format!("the mean number of trips of {}, which the data decides", context.place),
            );
            context.values.remove(name);
            context.is_uncertain = true;
            let last = self.sizes.get(&trips).map_or(Expr::Name(trips), |&count| count.into());
            return vec![Frame::Repeat { variable, first: 1.into(), last, is_parallel }, Frame::Perhaps];
        };
        let own = Expr::Name(variable.clone());
        let (value, first, last) = match step.as_int() {
            Some(1) => (own, start, end),
            Some(-1) => (own, end, start),
            Some(down @ ..=-2) => (start.clone() + own * step, 0.into(), (start - end).floor_div((-down).into())),
            _ => (start.clone() + own * step.clone(), 0.into(), (end - start).floor_div(step)),
        };
        context.values.insert(name.clone(), value);
        vec![Frame::Repeat { variable, first, last, is_parallel }]
    }
}

impl Context<'_> {
    fn at(&self, label: &str, guid: &Name) -> Self {
        let mut inner = self.clone();
        inner.place.path.push(label.into());
        inner.place.guid = Some(guid.clone()).filter(|guid| !guid.is_empty()).or(inner.place.guid);
        inner
    }

    fn uncertain(&self) -> Self {
        Self { is_uncertain: true, ..self.clone() }
    }

    /// An integer expression in terms of symbols and loop variables, if the data has no say in it.
    fn value(&self, expr: &Expr) -> Option<Expr> {
        use BinaryOp::{Add, FloorDiv, Max, Min, Mod, Mul, Pow, Sub};
        let value = match expr {
            Expr::Int(_) => expr.clone(),
            Expr::Name(name) => self.values.get(name)?.clone(),
            Expr::Cast(Scalar::I32 | Scalar::I64, a) => self.value(a)?,
            Expr::Index(base, indices) if indices[..] == [Expr::Int(0)] => self.values.get(base.as_name()?)?.clone(),
            Expr::Unary(UnaryOp::Neg, a) => Expr::unary(UnaryOp::Neg, self.value(a)?),
            Expr::Binary(op @ (Add | Sub | Mul | FloorDiv | Mod | Min | Max | Pow), a, b) => {
                Expr::binary(*op, self.value(a)?, self.value(b)?)
            }
            Expr::Binary(op, a, b) if !op.is_comparison() => {
                Expr::binary(*op, self.value(a).filter(|a| !varies(a))?, self.value(b)?).simplified().as_int()?.into()
            }
            _ => return None,
        };
        // Chains of assignments can double an expression at each step.
        let (value, mut size) = (value.simplified(), 0);
        value.walk(&mut |_| size += 1);
        (size <= 200).then_some(value)
    }

    fn set(&mut self, name: &Name, value: &Expr) {
        let is_integer = self.graph.symbols.get(name).is_none_or(|ty| ty.scalar().is_some_and(Scalar::is_integer));
        match self.value(value).filter(|_| is_integer) {
            Some(value) => self.values.insert(name.clone(), value),
            None => self.values.remove(name),
        };
    }

    fn forget(&mut self, names: &BTreeSet<Name>) {
        self.values.retain(|name, _| !names.contains(name));
    }

    /// One element of a container, if that is in memory.
    fn traffic(&self, data: &Name, access: Access) -> Option<Traffic> {
        let bytes = element_type(&self.graph.sdfg.container(data)?.dtype).bytes() as i64;
        Some(Traffic { array: self.graph.arrays.get(data)?.clone(), access, bytes })
    }
}

/// What is not made of one kind of number counts as `float64`.
fn element_type(dtype: &DataType) -> Scalar {
    match dtype {
        DataType::Scalar(scalar) | DataType::Vector(scalar, _) => *scalar,
        DataType::Pointer(target) => element_type(target),
        _ => Scalar::F64,
    }
}

fn within(work: Work, frames: Vec<Frame>) -> Work {
    frames.into_iter().fold(work, Work::within)
}
