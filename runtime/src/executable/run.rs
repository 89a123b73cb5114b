//! Timed runs on arrays that offlow holds on the host.

use super::{Backend, Executable};
use crate::processor::Rows;
use crate::system::Address;
use crate::table::{Counters, Profile, ProfileEntry, Slot};
use crate::{Arguments, Array};
use offlow_core::signature::{Parameter, ParameterKind};
use offlow_core::{Diagnostic, Fault, Name, Result};
use std::time::Instant;

#[derive(Clone, Debug, Default)]
pub struct Runs {
    /// Of each run, from the call until the device is idle.
    pub run_ms: Vec<f64>,
    /// Of the last run.
    pub counters: Counters,
    pub peak_device_bytes: u64,
    pub profile: Option<Vec<ProfileEntry>>,
}

/// An argument, and where the program finds it.
struct Placed<'a> {
    name: &'a Name,
    array: &'a mut Array,
    written: bool,
    on_device: Option<Address>,
    /// What a written array on the host held at first, if there is to be another run.
    original: Option<Vec<u8>>,
    /// The same for an array on the device, if there is room. The GPU then does not fall idle between runs.
    spare: Option<Address>,
    /// What the first run left in a written array, if later runs may differ.
    first_result: Option<Vec<u8>>,
}

impl Placed<'_> {
    fn host(&mut self) -> Address {
        self.array.bytes_mut().as_mut_ptr() as Address
    }

    /// All of it, if it has a twin on the device.
    fn rows(&mut self) -> Option<Rows> {
        let bytes = self.array.bytes().len();
        self.on_device.filter(|_| bytes > 0).map(|device| Rows::one(device, self.host(), bytes))
    }
}

impl Executable {
    /// Runs `repeat` times, and once more if `profile`, each time from the inputs as they were given. What the program
    /// takes on the device is put there before the clock starts, and read back after it stops.
    ///
    /// The graph's init code runs before the first run, and its exit code after the last. Nothing can undo what its own C++
    /// remembers in between, so the results of such a graph are those of the first run.
    ///
    /// The arguments must have been bound to this program's graph, with the sizes that were compiled in.
    pub fn run(&mut self, arguments: &mut Arguments, repeat: usize, profile: bool) -> Result<Runs> {
        let _entered = self.enter()?;
        let rounds = repeat + usize::from(profile);
        let mut given: std::collections::HashMap<_, _> = arguments.iter_mut().collect();
        let (mut placed, mut addresses) = (vec![], vec![]);
        for (position, Parameter { name, kind }) in self.signature.parameters.iter().enumerate() {
            let Some((name, array)) = given.remove_entry(name) else {
                return Err(Diagnostic::new(Fault::Argument, format!("input `{name}` is missing")));
            };
            let (written, is_device) = match kind {
                ParameterKind::Array { container, written } => (*written, container.storage.is_device()),
                _ => (false, false),
            };
            let mut twin = || self.session.device()?.reserve(Slot::Argument(position), array.bytes().len(), false);
            let on_device = (is_device && !matches!(self.backend, Backend::Host)).then(&mut twin).transpose()?;
            let original = (written && on_device.is_none() && rounds > 1).then(|| array.bytes().to_vec());
            let mut argument = Placed { name, array, written, on_device, original, spare: None, first_result: None };
            addresses.push(on_device.unwrap_or(argument.host()));
            placed.push(argument);
        }
        let extent = |argument: &mut Placed<'_>| argument.host()..argument.host() + argument.array.bytes().len();
        self.session.named = placed.iter_mut().map(|argument| (argument.name.clone(), extent(argument))).collect();
        let runs = self.timed_runs(&mut placed, &addresses, repeat, profile);
        self.session.finish();
        for argument in &placed {
            if let Some(spare) = argument.spare {
                // SAFETY: it was allocated at the array's size, and nothing else knows of it.
                unsafe { self.session.device()?.processor.free(spare, argument.array.bytes().len()) };
            }
        }
        let runs = runs?;
        for argument in placed.iter_mut().filter(|argument| argument.written) {
            match argument.first_result.take() {
                Some(result) => argument.array.bytes_mut().copy_from_slice(&result),
                None => self.read_back(argument)?,
            }
        }
        Ok(Runs { counters: self.counters(), peak_device_bytes: self.peak_device_bytes(), ..runs })
    }

    fn timed_runs(
        &mut self,
        placed: &mut [Placed<'_>],
        addresses: &[Address],
        repeat: usize,
        profile: bool,
    ) -> Result<Runs> {
        let (mut runs, rounds) = (Runs::default(), repeat + usize::from(profile));
        for round in 0..rounds {
            self.restore(placed, round == 0)?;
            self.session.profile = (round == repeat).then(Profile::default);
            let started = Instant::now();
            // SAFETY: binding gave each argument the type and the layout of its parameter.
            let outcome = unsafe { self.session.call(self.entry, addresses) }.and_then(|()| self.wait());
            match self.session.profile.take() {
                None => runs.run_ms.push(started.elapsed().as_secs_f64() * 1e3),
                Some(profile) => {
                    let peak = if let Backend::Cuda(gpu) = &self.backend { Some(gpu.peak_gb_per_s) } else { None };
                    runs.profile = Some(profile.finish(peak));
                }
            }
            outcome?;
            if round == 0 && rounds > 1 && self.has_graph_code {
                placed.iter_mut().filter(|it| it.written).try_for_each(|argument| self.keep_result(argument))?;
            }
        }
        Ok(runs)
    }

    fn read_back(&mut self, argument: &mut Placed<'_>) -> Result<()> {
        // SAFETY: the twin was reserved at the array's size.
        argument.rows().map_or(Ok(()), |rows| unsafe { self.session.device()?.processor.download(rows) })
    }

    fn keep_result(&mut self, argument: &mut Placed<'_>) -> Result<()> {
        // The host's array is what a twin on the device is restored from.
        let mut result = argument.array.bytes().to_vec();
        self.read_back(argument)?;
        argument.array.bytes_mut().swap_with_slice(&mut result);
        argument.first_result = Some(result);
        Ok(())
    }

    /// Puts the inputs in place, and drops what an earlier run left for later ones.
    fn restore(&mut self, placed: &mut [Placed<'_>], is_first: bool) -> Result<()> {
        self.session.host.reset()?;
        if let Some(device) = &mut self.session.device {
            device.reset()?;
        }
        for argument in placed.iter_mut().filter(|argument| is_first || argument.written) {
            if let Some(rows) = argument.rows() {
                let (device, bytes) = (&mut self.session.device()?.processor, argument.array.bytes().len());
                let twin = argument.on_device.unwrap_or_default();
                // SAFETY: the twin and the spare both have the array's size.
                unsafe {
                    if let Some(spare) = argument.spare
                        && device.duplicate(twin, spare, bytes)?
                    {
                        continue;
                    }
                    device.upload(rows)?;
                    // By the second run, the program has all the memory that it needs.
                    if !is_first && argument.spare.is_none() {
                        argument.spare = device.allocate(bytes).ok();
                        argument.spare.map(|spare| device.duplicate(spare, twin, bytes)).transpose()?;
                    }
                }
            } else if let Some(original) = argument.original.as_ref().filter(|_| !is_first) {
                argument.array.bytes_mut().copy_from_slice(original);
            }
        }
        self.wait()
    }
}
