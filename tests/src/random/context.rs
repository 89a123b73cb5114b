//! What may be read and written at one point of a graph, such that nothing races or leaves its bounds.

use super::Dice;

/// Sums are the commonest.
const OPERATORS: [&str; 7] = ["+", "+", "+", "+", "min", "max", "*"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Extent {
    N,
    M,
    Three,
}

impl std::fmt::Display for Extent {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if *self == Self::Three { write!(f, "3") } else { write!(f, "{self:?}") }
    }
}

/// The variable of a loop or a map.
#[derive(Clone)]
pub struct Counter {
    pub name: String,
    pub extent: Extent,
    /// How far it stays from the first index, and from the last.
    pub margins: [i64; 2],
    /// The dimension that it is meant for, in the container that its loop is about.
    pub axis: Option<usize>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// Never written, so its values stay small enough to multiply.
    Fixed,
    Read,
    Write,
    /// Only combined into, by this operator. With `shared`, several iterations of a map may do so at once.
    Combine {
        operator: &'static str,
        shared: bool,
    },
}

#[derive(Clone)]
pub struct Axis {
    pub extent: Extent,
    /// The only index that this iteration may touch.
    pub pinned: Option<String>,
    /// A nested graph's window has left it out.
    pub dropped: bool,
}

/// A container, as far as it may be used.
#[derive(Clone)]
pub struct Slot {
    pub name: String,
    pub axes: Vec<Axis>,
    /// The first index.
    pub base: i64,
    pub mode: Mode,
}

impl Slot {
    pub fn new(name: &str, extents: &[Extent], base: i64) -> Self {
        let axes = extents.iter().map(|&extent| Axis { extent, pinned: None, dropped: false }).collect();
        Self { name: name.into(), axes, base, mode: Mode::Write }
    }

    pub fn is_readable(&self) -> bool {
        !matches!(self.mode, Mode::Combine { .. })
    }

    pub fn is_writable(&self) -> bool {
        !matches!(self.mode, Mode::Fixed | Mode::Read)
    }

    /// The dimensions that are not pinned, with their numbers.
    pub fn free(&self) -> Vec<(usize, Extent)> {
        self.axes
            .iter()
            .enumerate()
            .filter(|(_, axis)| axis.pinned.is_none())
            .map(|(at, axis)| (at, axis.extent))
            .collect()
    }

    pub fn free_extents(&self) -> Vec<Extent> {
        self.free().into_iter().map(|(_, extent)| extent).collect()
    }

    /// A memlet. `subscript` gives an index or a slice, counted from 0, for each free dimension.
    pub fn at(&self, mut subscript: impl FnMut(usize, Extent) -> String) -> String {
        let shifted = |text: String| {
            let bound = |(position, part): (usize, &str)| {
                if position < 2 && self.base != 0 { format!("{part} + {}", self.base) } else { part.into() }
            };
            text.split(':').enumerate().map(bound).collect::<Vec<String>>().join(":")
        };
        let kept = self.axes.iter().enumerate().filter(|(_, axis)| !axis.dropped);
        let parts: Vec<_> =
            kept.map(|(at, axis)| shifted(axis.pinned.clone().unwrap_or_else(|| subscript(at, axis.extent)))).collect();
        format!("{}[{}]", self.name, if parts.is_empty() { "0".into() } else { parts.join(", ") })
    }

    pub fn whole(&self) -> String {
        self.at(|_, extent| format!("0:{extent}"))
    }

    /// Pins a dimension to each counter, so that different iterations touch different elements.
    fn pinned_to(&self, counters: &[Counter], dice: &mut Dice, exactly: bool) -> Option<Self> {
        let mut slot = self.clone();
        for counter in counters {
            let fitting: Vec<_> =
                slot.free().into_iter().filter(|(_, extent)| *extent == counter.extent).map(|(at, _)| at).collect();
            let at = counter.axis.filter(|axis| fitting.contains(axis)).or_else(|| dice.any(fitting))?;
            slot.axes[at].pinned = Some(match dice.below(10) {
                0 if !exactly => format!("{} - 1 - {}", counter.extent, counter.name),
                1 if !exactly => counter.near(dice),
                _ => counter.name.clone(),
            });
        }
        Some(slot)
    }
}

impl Counter {
    /// Itself, or a neighbour within its margins.
    pub fn near(&self, dice: &mut Dice) -> String {
        self.plus(dice.between(-self.margins[0], self.margins[1]))
    }

    pub fn plus(&self, offset: i64) -> String {
        match offset {
            0 => self.name.clone(),
            1.. => format!("{} + {offset}", self.name),
            _ => format!("{} - {}", self.name, -offset),
        }
    }
}

#[derive(Clone)]
pub struct Context {
    /// Inner scopes only add to this list, so a position in it stays valid.
    pub slots: Vec<Slot>,
    /// Integers that are valid indices in every dimension.
    pub index: Slot,
    pub counters: Vec<Counter>,
    /// Symbols that hold such an index.
    pub small: Vec<String>,
    /// Other symbols that have a value.
    pub values: Vec<String>,
    /// Those of them that this graph may assign again.
    pub assignable: Vec<String>,
    /// At most how often this point is reached.
    pub trips: i64,
    /// A `break` here would leave a loop.
    pub in_loop: bool,
    pub is_nested: bool,
}

impl Context {
    pub fn new(index: Slot) -> Self {
        Self {
            slots: vec![],
            index,
            counters: vec![],
            small: vec![],
            values: vec![],
            assignable: vec![],
            trips: 1,
            in_loop: false,
            is_nested: false,
        }
    }

    pub fn symbols(&self) -> Vec<String> {
        self.counters.iter().map(|counter| &counter.name).chain(&self.small).chain(&self.values).cloned().collect()
    }

    /// The position of a slot that suits.
    pub fn find(&self, dice: &mut Dice, suits: impl Fn(&Slot) -> bool) -> Option<usize> {
        let suiting: Vec<_> = (0..self.slots.len()).filter(|&at| suits(&self.slots[at])).collect();
        // The newest is likely a transient, which is only of interest if something reads it.
        if dice.chance(30) { suiting.last().copied() } else { dice.any(suiting) }
    }

    /// An index into a dimension of this extent.
    pub fn subscript(&self, dice: &mut Dice, extent: Extent) -> String {
        let (own, other) = (dice.any(self.counters.iter().filter(|c| c.extent == extent)), dice.any(&self.counters));
        match (dice.below(24), own, other) {
            (0, Some(own), _) => format!("{extent} - 1 - {}", own.name),
            (1, Some(own), _) => format!("{} // 2", own.name),
            (2, Some(own), _) => format!("min({} + 1, {extent} - 1)", own.name),
            (3, Some(own), _) => format!("max({} - 1, 0)", own.name),
            (4, _, Some(other)) => format!("Mod(2 * {} + 1, {extent})", other.name),
            (5..=7, ..) if !self.small.is_empty() => dice.pick(&self.small).clone(),
            (9.., Some(own), _) => own.near(dice),
            _ => dice.pick(&["0".into(), format!("{extent} - 1"), format!("{extent} // 2")]).clone(),
        }
    }

    pub fn element(&self, dice: &mut Dice, slot: &Slot) -> String {
        slot.at(|_, extent| self.subscript(dice, extent))
    }

    /// All of one dimension, at some point of the others.
    pub fn line(&self, dice: &mut Dice, slot: &Slot, along: usize) -> String {
        slot.at(|axis, extent| if axis == along { format!("0:{extent}") } else { self.subscript(dice, extent) })
    }

    /// Makes iterations over these counters independent, but for what they combine. `target` stays writable.
    pub fn divide(&mut self, dice: &mut Dice, counters: &[Counter], is_map: bool, target: usize, exactly: bool) {
        for (position, slot) in self.slots.iter_mut().enumerate().filter(|(_, slot)| slot.is_writable()) {
            let pinned = slot.pinned_to(counters, dice, exactly);
            if position != target && dice.chance(70) && slot.mode == Mode::Write {
                slot.mode = Mode::Read;
            } else if let Some(pinned) = pinned.filter(|_| exactly || dice.chance(90)) {
                *slot = pinned;
            } else {
                slot.mode = match slot.mode {
                    Mode::Combine { operator, shared } => Mode::Combine { operator, shared: shared || is_map },
                    _ => Mode::Combine { operator: OPERATORS[dice.below(OPERATORS.len())], shared: is_map },
                };
                // A row sum: the counters that fit still pick the element.
                let fitting = counters.iter().filter(|_| dice.chance(80)).collect::<Vec<_>>();
                for counter in fitting {
                    *slot = slot.pinned_to(std::slice::from_ref(counter), dice, true).unwrap_or(slot.clone());
                }
            }
        }
    }
}
