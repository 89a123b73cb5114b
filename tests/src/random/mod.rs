//! Random valid graphs, and the checks that they go through.
//!
//! Every graph is free of races, stays within bounds and reads only what was written. Its numbers are small whole
//! ones, in floats too, so results are exact in any order and are compared exactly. Some inputs hold extreme values
//! as well.

mod check;
mod context;
mod control;
mod dataflow;
mod dice;
mod loops;
mod shapes;

pub use check::{Failure, Stage, check, check_build, check_pipeline, shrink};
pub use dice::Dice;

use crate::build::{container, sequence};
use context::{Context, Extent, Mode, Slot};
use offlow::{Arguments, Array, Arrays, Name, Number, OffloadOptions, Scalar};
use offlow_core::data::Ownership;
use offlow_core::graph::{Block, BlockKind, NodeKind, Region};
use offlow_core::{Container, Expr, Sdfg};
use offlow_loops::Strategy;
use offlow_runtime::Layout;

/// A graph with its inputs and its pins.
#[derive(Clone, Debug)]
pub struct Sample {
    /// It also settles the choices of the checks, such as the order of passes.
    pub seed: u64,
    pub sdfg: Sdfg,
    pub inputs: Arrays,
    pub offload: OffloadOptions,
    /// The kernel strategy to force.
    pub strategy: Option<&'static str>,
}

struct Generator {
    dice: Dice,
    dtype: Scalar,
    /// The values of `N` and `M`.
    sizes: [i64; 2],
    /// The graph that is being filled.
    sdfg: Sdfg,
    /// How many names have been given out.
    named: usize,
    /// How many more pieces of work the graph may get.
    budget: i64,
}

use Extent::{M, N, Three};

const INPUTS: [(&str, &[Extent]); 6] =
    [("a", &[N]), ("b", &[M]), ("A", &[N, M]), ("B", &[M, N]), ("C", &[N, N]), ("alpha", &[])];
const OUTPUTS: [(&str, &[Extent]); 8] = [
    ("u", &[N]),
    ("v", &[N]),
    ("w", &[M]),
    ("X", &[N, M]),
    ("Y", &[N, M]),
    ("Z", &[N, N]),
    ("T", &[Three, N, M]),
    ("s", &[]),
];

impl Sample {
    pub fn new(seed: u64) -> Self {
        let mut dice = Dice::new(seed);
        let dtype = *dice.pick(&[Scalar::F64, Scalar::F64, Scalar::F64, Scalar::I64, Scalar::I32, Scalar::F32]);
        let mut sizes = [(); 2].map(|()| if dice.chance(12) { dice.between(1, 2) } else { dice.between(3, 9) });
        if dtype != Scalar::F32 && dice.chance(20) {
            sizes[dice.below(2)] = *dice.pick(&[31, 32, 33, 37, 65, 70]);
        }
        let budget = dice.between(2, 9);
        let mut generator = Generator { dice, dtype, sizes, sdfg: Generator::empty_graph(), named: 0, budget };
        let context = generator.arguments();
        let blocks = generator.blocks(&context, 6);
        generator.sdfg.body = sequence(blocks);
        let (inputs, offload) = (generator.inputs(&context), generator.pins());
        let strategy = generator.dice.any(Strategy::FORCED).copied().filter(|_| generator.dice.chance(70));
        let sample = Self { seed, sdfg: generator.sdfg, inputs, offload, strategy };
        let data: Vec<_> = context.slots.iter().map(|slot| slot.name.as_str()).collect();
        if generator.dice.chance(30) { sample.with_extremes(dtype, &data, &mut generator.dice) } else { sample }
    }

    /// Puts NaN, infinities, zeros or the limits of the type among the data, unless the order of a map would then show.
    fn with_extremes(self, dtype: Scalar, data: &[&str], dice: &mut Dice) -> Self {
        let most = i64::MAX >> (64 - 8 * dtype.bytes());
        let extremes = match dtype.is_float() {
            true => [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.0, -0.0].map(Number::Float),
            false => [most, -most - 1, most / 2 + 1, -most, 0].map(Number::Int),
        };
        let mut hostile = self.clone();
        for name in data {
            let array = &mut hostile.inputs[*name];
            let mut values = array.values().collect::<Vec<_>>().into_iter();
            let value = || values.next().filter(|_| !dice.chance(4)).unwrap_or_else(|| *dice.pick(&extremes));
            *array = Array::from_fn(dtype, array.layout().clone(), value).expect("the array is small");
        }
        if hostile.expected().is_ok() { hostile } else { self }
    }

    /// One graph that runs all of these in turn, each on data of its own. It needs only one compile.
    pub fn batch(samples: &[Self]) -> Self {
        let mut all = Self { sdfg: Sdfg::new("batch"), inputs: Arrays::new(), ..samples[0].clone() };
        let (mut blocks, options) = (vec![], &mut all.offload);
        [&mut options.host_maps, &mut options.host_data, &mut options.device_data].into_iter().for_each(Vec::clear);
        for Self { seed, sdfg, inputs, offload, .. } in samples {
            let own = |name: &Name| Name::from(format!("g{seed}_{name}"));
            let mut sdfg = sdfg.clone();
            let shared: Vec<_> =
                sdfg.containers.keys().chain(sdfg.symbols.keys()).cloned().chain(sdfg.assigned_symbols()).collect();
            sdfg.rename(&|name| shared.contains(name).then(|| own(name)));
            relabel_maps(&mut sdfg, &own);
            all.sdfg.containers.extend(sdfg.containers);
            all.sdfg.symbols.extend(sdfg.symbols);
            all.inputs.extend(inputs.iter().map(|(name, array)| (own(name), array.clone())));
            options.host_maps.extend(offload.host_maps.iter().map(own));
            options.host_data.extend(offload.host_data.iter().map(own));
            options.device_data.extend(offload.device_data.iter().map(own));
            blocks.push(Block::new(format!("seed_{seed}"), BlockKind::Region(sdfg.body)));
        }
        all.sdfg.body = Region::sequence(blocks);
        all
    }

    pub fn arguments(&self) -> offlow::Result<Arguments> {
        Arguments::bind(&self.sdfg.signature(), self.inputs.clone())
    }
}

fn relabel_maps(sdfg: &mut Sdfg, own: &dyn Fn(&Name) -> Name) {
    for node in sdfg.body.states_mut().into_iter().flat_map(|state| state.nodes_mut()) {
        match &mut node.kind {
            NodeKind::MapEntry(map) => map.label = own(&map.label),
            NodeKind::Nested(nested) => relabel_maps(&mut nested.sdfg, own),
            _ => {}
        }
    }
}

fn map_labels(sdfg: &Sdfg) -> Vec<Name> {
    let nodes = sdfg.body.states().flat_map(|state| state.nodes());
    let own = nodes
        .filter_map(|(_, node)| if let NodeKind::MapEntry(map) = &node.kind { Some(map.label.clone()) } else { None });
    own.chain(sdfg.nested().flat_map(|nested| map_labels(&nested.sdfg))).collect()
}

impl Generator {
    fn empty_graph() -> Sdfg {
        let mut sdfg = Sdfg::new("random");
        sdfg.symbols.extend(["N", "M"].map(|name| (name.into(), Scalar::I64.into())));
        sdfg
    }

    fn fresh(&mut self, stem: &str) -> String {
        self.named += 1;
        format!("{stem}{}", self.named)
    }

    /// Declares a container, in one of several layouts, and returns its slot.
    fn declare(&mut self, name: &str, extents: &[Extent], dtype: Scalar, transient: bool) -> Slot {
        let shape: Vec<_> = extents.iter().map(Extent::to_string).collect();
        let by_value = extents.is_empty() && (name == "alpha" || (transient && self.dice.chance(80)));
        let mut declared =
            container(dtype, &if extents.is_empty() && !by_value { "1".into() } else { shape.join(", ") });
        let mut base = 0;
        match self.dice.below(10) {
            _ if extents.is_empty() => {}
            0 | 1 => {
                let reversed: Vec<_> = declared.shape.iter().rev().cloned().collect();
                declared.strides = Container::array(dtype, reversed).strides.into_iter().rev().collect();
            }
            2 => {
                let padded =
                    Container::array(dtype, declared.shape.iter().map(|extent| extent.clone() + 1.into()).collect());
                (declared.strides, declared.total_size) = (padded.strides, padded.total_size);
            }
            3 => (base, declared.offset) = (1, vec![Expr::Int(-1); extents.len()]),
            _ => {}
        }
        self.sdfg.containers.insert(name.into(), Container { transient, ..declared });
        Slot::new(name, extents, base)
    }

    fn arguments(&mut self) -> Context {
        if self.dice.chance(30) {
            self.sdfg.symbols.values_mut().for_each(|dtype| *dtype = Scalar::I32.into());
        }
        let mut context = Context::new(Slot { mode: Mode::Fixed, ..self.declare("index", &[N], Scalar::I32, false) });
        for (name, extents) in INPUTS {
            if name == "a" || self.dice.chance(60) {
                context.slots.push(Slot { mode: Mode::Fixed, ..self.declare(name, extents, self.dtype, false) });
            }
        }
        let certain = self.dice.below(OUTPUTS.len() - 1);
        for (position, (name, extents)) in OUTPUTS.into_iter().enumerate() {
            if position == certain || self.dice.chance(45) {
                context.slots.push(self.declare(name, extents, self.dtype, false));
            }
        }
        context
    }

    fn size(&self, extent: Extent) -> i64 {
        match extent {
            N => self.sizes[0],
            M => self.sizes[1],
            Three => 3,
        }
    }

    fn inputs(&mut self, context: &Context) -> Arrays {
        let symbols = ["N", "M"].into_iter().zip(self.sizes);
        let mut inputs: Arrays =
            symbols.map(|(name, size)| (name.into(), Array::scalar(Scalar::I64, Number::Int(size)))).collect();
        for slot in context.slots.iter().chain([&context.index]) {
            let shape: Vec<_> = slot.axes.iter().map(|axis| self.size(axis.extent) as usize).collect();
            // An index must suit every dimension.
            let (dtype, least, most) = match slot.name == context.index.name {
                true => (Scalar::I32, 0, self.sizes[0].min(self.sizes[1]).min(3) - 1),
                false => (self.dtype, -4, 9),
            };
            let array =
                Array::from_fn(dtype, Layout::row_major(&shape), || Number::Int(self.dice.between(least, most)));
            inputs.insert(slot.name.as_str().into(), array.expect("the array is small"));
        }
        inputs
    }

    fn pins(&mut self) -> OffloadOptions {
        let dice = &mut self.dice;
        let mut options = OffloadOptions {
            simplify: dice.chance(85),
            register_transients: dice.chance(85),
            sequential_innermaps: dice.chance(85),
            permissive: dice.chance(10),
            block_size: dice.chance(10).then(|| *dice.pick(&[[32, 1, 1], [8, 4, 1], [64, 2, 1], [5, 3, 2]])),
            ..OffloadOptions::default()
        };
        if dice.chance(35) {
            options.host_maps = map_labels(&self.sdfg).into_iter().filter(|_| dice.chance(25)).collect();
        }
        let (pins_data, holds_data) = (dice.chance(25), dice.chance(25));
        for (name, container) in &self.sdfg.containers {
            if pins_data && container.ownership() == Ownership::Owned && dice.chance(20) {
                options.host_data.push(name.clone());
            } else if holds_data && !container.transient && name != "alpha" && dice.chance(60) {
                options.device_data.push(name.clone());
            }
        }
        options
    }
}
