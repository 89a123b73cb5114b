//! A graph that is called on the caller's own arrays.

use crate::shell::no_such;
use crate::switches::switches;
use crate::{
    Array, Arrays, CompileOptions, Diagnostic, Fault, Graph, Layout, Name, Number, Program, Report, Result, Scalar,
    Signature, Stream, Target, Value,
};
use offlow_core::expr::{Code, cpp_text::identifiers};
use offlow_core::graph::{NodeKind, Snippets, State, Tasklet};
use offlow_core::signature::ParameterKind;
use offlow_core::{Lifetime, Sdfg};
use offlow_runtime::{Binder, Bound, Form, Order, Overlap};
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

/// Programs with sizes compiled in. Calls at further sizes share one that takes any.
const MOST_SPECIALISED: usize = 4;

/// A graph as a function of arrays on the host or on a GPU, which it uses in place.
///
/// It compiles at the first call, when it knows the sizes and which arrays are on the device.
pub struct Function {
    graph: Graph,
    options: CompileOptions,
    binder: Binder,
    /// What one call leaves for the next must not be spread over several programs, so the first takes all calls.
    keeps_state: bool,
    communicates: bool,
    /// The positions of the integers that configure the graph.
    switches: Vec<usize>,
    variants: Vec<Variant>,
    /// How many of them are there only because a switch changed.
    reconfigured: usize,
    /// The pairs of arguments that are known to work as one array.
    in_place: HashSet<[Name; 2]>,
    /// The form of the last call, and the variant that took it.
    last: Option<(Arc<Form>, usize)>,
}

struct Variant {
    /// Those that are compiled in.
    sizes: BTreeMap<Name, i64>,
    /// Likewise, by their positions.
    switches: Vec<(usize, i64)>,
    /// The arguments that may overlap.
    aliased: BTreeSet<Name>,
    absent: Vec<Name>,
    on_device: Vec<Name>,
    gpu: Option<u32>,
    program: Program,
    order: Order,
}

/// An array that a call needs for its result.
#[derive(Clone, Debug)]
pub struct Returned {
    /// In the signature.
    pub position: usize,
    pub dtype: Scalar,
    pub layout: Layout,
}

impl Graph {
    /// Validates the graph and settles the target, which may not be the interpreter.
    pub fn function(&self, options: &CompileOptions) -> Result<Function> {
        if options.target == Target::Interpret {
            return Err(Diagnostic::new(Fault::Option, "a function is compiled, so its target cannot be `interpret`"));
        }
        let (target, _) = crate::program::resolve(options, &mut Default::default())?;
        let (graph, signature, keeps_state) = crate::with_deep_stack(|| {
            let graph = self.valid_copy(options.offload.validation)?;
            // Flattening takes away the init code that only reads sizes from structures.
            let keeps_state = keeps_state(&*offlow_transforms::flattened(&graph)?);
            Ok((graph.into(), self.signature(), keeps_state))
        })?;
        Ok(Function {
            switches: if keeps_state { vec![] } else { switches(self.sdfg(), &signature) },
            reconfigured: 0,
            binder: Binder::new(signature, options.constants.clone()),
            keeps_state,
            communicates: self.sdfg().communicates(),
            graph,
            options: CompileOptions { target, ..options.clone() },
            variants: vec![],
            in_place: HashSet::new(),
            last: None,
        })
    }
}

fn adapted(graph: &Graph, aliased: &BTreeSet<Name>, absent: &[Name]) -> Result<Graph> {
    let mut flat = offlow_transforms::flattened(graph.sdfg())?.into_owned();
    flat.containers.iter_mut().for_each(|(name, container)| container.may_alias |= aliased.contains(name));
    absent.iter().for_each(|name| flat.leave_out(name));
    Ok(flat.into())
}

/// Whether a call may leave something for the next: in persistent data, or in a variable of the graph's own C++.
fn keeps_state(sdfg: &Sdfg) -> bool {
    let outlives_a_call = |lifetime| matches!(lifetime, Lifetime::Persistent | Lifetime::External | Lifetime::Global);
    let has_lasting_data = |sdfg: &Sdfg| {
        sdfg.containers.values().any(|container| container.transient && outlives_a_call(container.lifetime))
    };
    anywhere(sdfg, &has_lasting_code) || (anywhere(sdfg, &has_lasting_data) && offlow_loops::remembers_data(sdfg))
}

/// Whether the graph, or one nested in it, passes the test.
fn anywhere(sdfg: &Sdfg, test: &impl Fn(&Sdfg) -> bool) -> bool {
    let mut nodes = sdfg.body.states().flat_map(State::nodes);
    test(sdfg) || nodes.any(|(_, node)| matches!(&node.kind, NodeKind::Nested(nested) if anywhere(&nested.sdfg, test)))
}

fn has_lasting_code(sdfg: &Sdfg) -> bool {
    let Snippets { global, init, exit } = &sdfg.snippets;
    let remembers = |tasklet: &Tasklet| {
        !tasklet.state_fields.is_empty()
            || [&tasklet.code_global, &tasklet.code_init, &tasklet.code_exit].iter().any(|text| !text.trim().is_empty())
            || matches!(&tasklet.code, Code::Cpp(text) if identifiers(text).any(|word| word == "static"))
    };
    let mut nodes = sdfg.body.states().flat_map(State::nodes);
    [global, init, exit].into_iter().flat_map(|texts| texts.values()).any(|text| !text.trim().is_empty())
        || nodes.any(|(_, node)| matches!(&node.kind, NodeKind::Tasklet(tasklet) if remembers(tasklet)))
}

impl Function {
    pub fn signature(&self) -> &Signature {
        self.binder.signature()
    }

    /// Never [`Target::Auto`].
    pub fn target(&self) -> Target {
        self.options.target
    }

    /// Whether a call may leave something for the next, in persistent data or in the graph's own C++.
    pub fn keeps_state(&self) -> bool {
        self.keeps_state
    }

    /// Runs the graph to its end. Symbols that are left out are solved from shapes and strides, and `__return*` arrays
    /// that are left out are made on the host and returned.
    pub fn call<'a>(&mut self, arguments: impl IntoIterator<Item = (&'a str, Value<'a>)>) -> Result<Arrays> {
        let names: Vec<_> = self.signature().parameters.iter().map(|parameter| parameter.name.clone()).collect();
        let (mut returned, mut values) = (Arrays::new(), vec![None; names.len()]);
        for (name, value) in arguments {
            let unknown =
                || Diagnostic { fault: Fault::Argument, ..no_such("argument", name, names.iter().map(Name::as_str)) };
            values[names.iter().position(|known| known == name).ok_or_else(unknown)?] = Some(value);
        }
        let needed = self.returns(&values)?;
        for Returned { position, dtype, layout } in &needed {
            returned.insert(names[*position].clone(), Array::zeros(*dtype, layout.clone())?);
        }
        for (needed, array) in needed.iter().zip(returned.values_mut()) {
            values[needed.position] = Some(array.into());
        }
        self.call_in_order(&values, None)?;
        Ok(returned)
    }

    /// The `__return*` arrays that `values` leaves out. It has a place for each parameter of the signature.
    pub fn returns(&mut self, values: &[Option<Value<'_>>]) -> Result<Vec<Returned>> {
        let form = self.binder.form(values)?;
        Ok(form.returns.iter().cloned().map(|(position, dtype, layout)| Returned { position, dtype, layout }).collect())
    }

    /// The values of the symbols in the arrays' layouts, and the bytes from the start of each array to its end.
    pub fn sizes(&mut self, values: &[Option<Value<'_>>]) -> Result<(BTreeMap<Name, i64>, Vec<usize>)> {
        self.binder.form(values).map(|form| (form.sizes.clone(), form.reaches().collect()))
    }

    /// As [`Self::call`], with a place for each parameter of the signature, and with every array given.
    ///
    /// On a stream, it returns once the work is queued and the arrays on the host are up to date. If the graph communicates
    /// with other ranks, a fault ends them all, since they may be waiting for this one.
    pub fn call_in_order(&mut self, values: &[Option<Value<'_>>], stream: Option<Stream>) -> Result<()> {
        let outcome = self.call_alone(values, stream);
        if let (Err(fault), true) = (&outcome, self.communicates) {
            crate::ranks::end_job(fault);
        }
        outcome
    }

    fn call_alone(&mut self, values: &[Option<Value<'_>>], stream: Option<Stream>) -> Result<()> {
        let bound = self.binder.bind(values)?;
        let aliased = self.aliased(&bound.overlaps)?;
        let position = match &self.last {
            Some((form, at)) if Arc::ptr_eq(form, &bound.form) && self.suits(&self.variants[*at], &bound, &aliased) => {
                *at
            }
            _ => self.variant_for(&bound, aliased)?,
        };
        self.last = Some((bound.form.clone(), position));
        let Variant { program, order, .. } = &mut self.variants[position];
        program.executable()?.call(&bound, order, stream, self.keeps_state)
    }

    /// The program that took the last call.
    pub fn program(&self) -> Option<&Program> {
        self.last.as_ref().map(|&(_, position)| &self.variants[position].program)
    }

    /// The counts of the last call, and what its program cost to build.
    pub fn report(&self) -> Option<Report> {
        self.program().map(Program::last_call)
    }

    /// The arguments that overlap, if the call may go ahead with them.
    fn aliased(&mut self, overlaps: &[Overlap]) -> Result<BTreeSet<Name>> {
        for overlap @ Overlap { names, .. } in overlaps {
            let is_foreseen = |only: &Variant| names.iter().all(|name| only.aliased.contains(name));
            if self.keeps_state && !self.variants.iter().all(is_foreseen) {
                return Err(overlap.refusal().help("a graph that keeps state allows only what its first call did"));
            } else if overlap.is_vouched_for || (overlap.is_same_array && self.in_place.contains(names)) {
                continue;
            }
            let is_safe = || Ok(offlow_transforms::flattened(self.graph.sdfg())?.works_in_place(names));
            if !(overlap.is_same_array && crate::with_deep_stack::<Result<bool>>(is_safe)?) {
                return Err(overlap.refusal());
            }
            self.in_place.insert(names.clone());
        }
        Ok(overlaps.iter().flat_map(|overlap| overlap.names.clone()).collect())
    }

    /// The symbols that a new program gets compiled in.
    fn fixed_sizes(&self, form: &Form) -> BTreeMap<Name, i64> {
        let is_stride = |name: &Name| {
            let mut strides = self.graph.sdfg().containers.values().flat_map(|container| &container.strides);
            strides.any(|stride| stride.as_name() == Some(name))
        };
        // Which dimension is contiguous seldom changes, and decides how threads are laid out.
        let is_fixed = |name: &Name, size: i64| match self.variants.len() - self.reconfigured {
            _ if self.keeps_state => false,
            ..MOST_SPECIALISED => true,
            count => count < 2 * MOST_SPECIALISED && size == 1 && is_stride(name),
        };
        form.sizes.clone().into_iter().filter(|(name, size)| is_fixed(name, *size)).collect()
    }

    fn switch(&self, bound: &Bound<'_>, position: usize) -> Option<i64> {
        let (ParameterKind::Scalar(dtype) | ParameterKind::Symbol(dtype)) = &self.signature().parameters[position].kind
        else {
            return None;
        };
        dtype.scalar().map(|dtype| Number::load(dtype, &bound.bytes(position)[..dtype.bytes()]).int())
    }

    /// In all that the form of a call leaves open.
    fn suits(&self, variant: &Variant, bound: &Bound<'_>, aliased: &BTreeSet<Name>) -> bool {
        variant.aliased == *aliased && variant.switches.iter().all(|&(at, value)| self.switch(bound, at) == Some(value))
    }

    /// Those for a new program. One that has changed may do so in every call, so it is never compiled in again.
    fn steady_switches(&self, bound: &Bound<'_>) -> Vec<(usize, i64)> {
        let given = self.switches.iter().filter_map(|&at| Some((at, self.switch(bound, at)?)));
        given.filter(|switch| self.variants.iter().all(|variant| variant.switches.contains(switch))).collect()
    }

    fn variant_for(&mut self, bound: &Bound<'_>, aliased: BTreeSet<Name>) -> Result<usize> {
        let form = &*bound.form;
        let has_form = |variant: &Variant| {
            (&variant.on_device, variant.gpu, &variant.absent) == (&form.on_device, form.gpu, &form.absent)
                && variant.sizes.iter().all(|(name, size)| form.sizes.get(name) == Some(size))
        };
        let fits = |variant: &Variant| has_form(variant) && self.suits(variant, bound, &aliased);
        if self.keeps_state && self.variants.iter().any(|only| only.absent != form.absent) {
            let message = "a graph that keeps state must be given `None` for the same arrays in every call";
            return Err(Diagnostic::new(Fault::Argument, message));
        }
        if let Some(position) = self.variants.iter().position(|variant| self.keeps_state || fits(variant)) {
            return Ok(position);
        }
        let twin = self.variants.iter().find(|variant| has_form(variant) && variant.aliased == aliased);
        let (sizes, has_twin) =
            (twin.map_or_else(|| self.fixed_sizes(form), |twin| twin.sizes.clone()), twin.is_some());
        let (switches, mut options) = (self.steady_switches(bound), self.options.clone());
        options.constants.extend(sizes.clone());
        options
            .constants
            .extend(switches.iter().map(|&(at, value)| (self.signature().parameters[at].name.clone(), value)));
        options.offload.device_data.extend(form.on_device.iter().cloned());
        options.gpu = form.gpu.or(options.gpu);
        let mut program = match aliased.is_empty() && form.absent.is_empty() {
            true => self.graph.compile(&options),
            false => crate::with_deep_stack(|| adapted(&self.graph, &aliased, &form.absent)?.compile(&options)),
        }?;
        let order = program.executable()?.order(self.binder.signature())?;
        let (absent, on_device, gpu) = (form.absent.clone(), form.on_device.clone(), form.gpu);
        self.reconfigured += usize::from(has_twin);
        self.variants.push(Variant { sizes, switches, aliased, absent, on_device, gpu, program, order });
        Ok(self.variants.len() - 1)
    }
}
