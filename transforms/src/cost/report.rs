//! The outcome of an analysis.

use super::formula::Formula;
use super::survey::Survey;
use super::work::{Access, Around, Bound, Counter, Site, Tally, Work};
use offlow_core::Name;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::Range;

/// In JSON a number, a string or null.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum Amount {
    Number(i64),
    /// In Python's notation. It holds once the symbols are large enough that no loop is empty.
    Formula(String),
    /// It has no closed form, or is past 64 bits.
    Unknown,
}

/// A count, for each way that conditions on the data may go.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Bounds {
    pub least: Amount,
    /// With the dearer arm of each conditional.
    pub most: Amount,
    /// What a warp pays whose threads take different arms.
    pub both_arms: Amount,
    /// What the given inputs really do.
    pub exact: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Costs {
    /// Operations on floating-point values, each times its cost.
    pub flops: Bounds,
    /// Likewise on integers and truth values. Subscripts and arithmetic on indices alone are free.
    pub integer_operations: Bounds,
    /// Every read and write of an array's element, as if there were no cache.
    pub bytes: Bounds,
    pub bytes_read: Bounds,
    pub bytes_written: Bounds,
    /// Flops for each byte: from the exact counts if there are any, and else from `most`.
    pub intensity: Option<f64>,
    /// The flops on the longest chain, with loops as they are written.
    pub depth: Amount,
    pub operations: Vec<OperationCount>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct OperationCount {
    pub operation: String,
    pub dtype: String,
    /// Of one.
    pub cost: i64,
    pub count: Bounds,
}

/// The costs of a map over the whole run, with those of the maps inside it.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct MapCosts {
    pub label: String,
    /// Labels from the outermost block inwards.
    pub place: Vec<String>,
    /// That of the map, or of the library node that it stands for.
    pub guid: String,
    /// No other map is around it.
    pub outermost: bool,
    #[serde(flatten)]
    pub costs: Costs,
}

/// A transient array, and what its values cost if they are kept, or made anew for each read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Intermediate {
    pub name: String,
    pub stored: Price,
    pub recomputed: Price,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Price {
    pub flops: Amount,
    pub bytes: Amount,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Analysis {
    #[serde(flatten)]
    pub total: Costs,
    pub maps: Vec<MapCosts>,
    pub intermediates: Vec<Intermediate>,
    /// What the invented symbols stand for, and costs that went unused.
    pub notes: Vec<String>,
    /// If sizes were given, the same analysis without them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub formulas: Option<Box<Analysis>>,
}

impl Amount {
    pub fn number(&self) -> Option<i64> {
        if let Self::Number(number) = self { Some(*number) } else { None }
    }

    fn of(formula: &Formula) -> Self {
        match formula.number() {
            Some(number) => Self::Number(number),
            None if *formula == Formula::UNKNOWN => Self::Unknown,
            None => Self::Formula(formula.to_string()),
        }
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Formula(formula) => formula.fmt(f),
            Self::Unknown => "unknown".fmt(f),
        }
    }
}

impl Bounds {
    /// The exact count if there is one, and else `most` if that is a number.
    pub fn best(&self) -> Option<i64> {
        self.exact.or(self.most.number())
    }
}

struct Reporter<'a> {
    survey: &'a Survey<'a>,
    counter: Counter<'a>,
    /// The visits to each site, if every arm is taken.
    visits: Vec<Formula>,
    /// The visits to each site in the probed run.
    exact: Option<Vec<i64>>,
}

impl Survey<'_> {
    fn reporter(&self) -> Reporter<'_> {
        let (counter, mut visits) = (Counter::new(&self.sites), vec![Formula::from(0); self.sites.len()]);
        self.work.visit(&mut vec![], &mut |work, around| {
            if let Work::Site(site) = work {
                visits[*site] = counter.total(Tally::once(), around, Bound::BothArms);
            }
        });
        Reporter { survey: self, counter, visits, exact: None }
    }

    pub(super) fn knows_unprobed_visits(&self) -> bool {
        let visits = self.reporter().visits;
        self.sites.iter().zip(visits).all(|(site, visits)| site.counter.is_some() || visits.number().is_some())
    }

    pub(super) fn report(&self, counters: Option<&[i64]>) -> Analysis {
        let mut reporter = self.reporter();
        reporter.exact = counters.and_then(|counters| {
            let visits = |(site, visits): (&Site, &Formula)| match site.counter {
                Some(counter) => counters.get(counter).copied(),
                None => visits.number(),
            };
            self.sites.iter().zip(&reporter.visits).map(visits).collect()
        });
        let mut maps = vec![];
        self.work.visit(&mut vec![], &mut |work, around| {
            let Work::Map(number, body) = work else { return };
            let map = &self.maps[*number];
            maps.push(MapCosts {
                label: map.label.to_string(),
                place: map.place.path.iter().map(Name::to_string).collect(),
                guid: map.place.guid.as_deref().unwrap_or_default().into(),
                outermost: map.outermost,
                costs: reporter.costs(body, around, map.sites.clone()),
            });
        });
        let total = reporter.costs(&self.work, &[], 0..self.sites.len());
        Analysis { total, maps, intermediates: reporter.intermediates(), notes: self.notes(), formulas: None }
    }
}

impl Reporter<'_> {
    fn costs(&self, work: &Work, around: &[Around<'_>], sites: Range<usize>) -> Costs {
        let mut is_certain = !around.iter().any(|step| matches!(step, Around::Frame(super::work::Frame::Perhaps)));
        work.visit(&mut vec![], &mut |part, _| {
            is_certain &= !matches!(part, Work::Either(_) | Work::Within(super::work::Frame::Perhaps, _));
        });
        let bounds = |weight: &dyn Fn(&Site) -> i64| {
            let amount =
                |bound| Amount::of(&self.counter.total(self.counter.tally(work, bound, weight), around, bound));
            let most = amount(Bound::Most);
            let [least, both_arms] =
                [Bound::Least, Bound::BothArms].map(|bound| if is_certain { most.clone() } else { amount(bound) });
            let exact = self.exact.as_ref().and_then(|visits| {
                let add =
                    |sum: i64, at: usize| sum.checked_add(visits[at].checked_mul(weight(&self.survey.sites[at]))?);
                sites.clone().try_fold(0, add)
            });
            Bounds { least, most, both_arms, exact }
        };
        let kinds: BTreeSet<_> = self.survey.sites[sites.clone()].iter().flat_map(|it| it.operations.keys()).collect();
        let operations = kinds.into_iter().map(|kind @ (operation, dtype)| OperationCount {
            operation: operation.to_string(),
            dtype: dtype.to_string(),
            cost: self.survey.table.cost(operation, *dtype).unwrap_or_default(),
            count: bounds(&|site| site.operations.get(kind).copied().unwrap_or_default()),
        });
        let (flops, bytes) = (bounds(&|site| site.flops), bounds(&|site| site.bytes(|_| true)));
        let depth = around.iter().rev().fold(self.counter.depth(work), |depth, it| Counter::depth_outside(depth, *it));
        Costs {
            integer_operations: bounds(&|site| site.integer_operations),
            bytes_read: bounds(&|site| site.bytes(|traffic| traffic.access == Access::Read)),
            bytes_written: bounds(&|site| site.bytes(|traffic| traffic.access != Access::Read)),
            intensity: flops.best().zip(bytes.best().filter(|&bytes| bytes > 0)).map(|(a, b)| a as f64 / b as f64),
            depth: Amount::of(&depth),
            operations: operations.collect(),
            flops,
            bytes,
        }
    }

    /// The sum over some sites, from the exact counts if there are any.
    fn sum(&self, sites: &BTreeSet<usize>, weight: impl Fn(&Site) -> i64) -> Formula {
        let visits = |at: usize| self.exact.as_ref().map_or_else(|| self.visits[at].clone(), |exact| exact[at].into());
        sites.iter().map(|&at| visits(at) * weight(&self.survey.sites[at]).into()).sum()
    }

    /// An array's makers are the outermost maps that write it. What else they make is charged to it too.
    fn intermediates(&self) -> Vec<Intermediate> {
        let outermost = || self.survey.maps.iter().filter(|map| map.outermost);
        let map_of: BTreeMap<_, _> = outermost().flat_map(|map| map.sites.clone().map(|at| (at, &map.sites))).collect();
        let mut uses = BTreeMap::<&Name, [BTreeSet<usize>; 2]>::new();
        for (at, site) in self.survey.sites.iter().enumerate() {
            for traffic in site.traffic.iter().filter(|traffic| self.survey.transients.contains(&traffic.array)) {
                let [readers, makers] = uses.entry(&traffic.array).or_default();
                match traffic.access {
                    Access::Read => _ = readers.insert(at),
                    _ => makers.extend(map_of.get(&at).map_or(at..at + 1, |&sites| sites.clone())),
                }
            }
        }
        let compare = |(name, [readers, makers]): (&&Name, &[BTreeSet<usize>; 2])| {
            let own =
                |sites, access| self.sum(sites, |site| site.bytes(|it| it.array == **name && it.access == access));
            let (read, written) = (own(readers, Access::Read), own(makers, Access::Write));
            let flops = self.sum(makers, |site| site.flops);
            let fetched = self.sum(makers, |site| site.bytes(|it| it.access == Access::Read));
            let moved = fetched.clone() + written.clone() + own(makers, Access::Combine) + read.clone();
            let for_each_read = |once: &Formula| match (once.number(), read.number(), written.number()) {
                (Some(once), Some(read), Some(written @ 1..)) => {
                    let scaled = i128::from(once) * i128::from(read) / i128::from(written);
                    scaled.try_into().map_or(Amount::Unknown, Amount::Number)
                }
                _ => Amount::of(&(once.clone() * read.clone()).over(&written)),
            };
            Intermediate {
                name: name.to_string(),
                recomputed: Price { flops: for_each_read(&flops), bytes: for_each_read(&fetched) },
                stored: Price { flops: Amount::of(&flops), bytes: Amount::of(&moved) },
            }
        };
        uses.iter().filter(|(_, sites)| sites.iter().all(|sites| !sites.is_empty())).map(compare).collect()
    }
}
