//! A graph reduced to what decides its cost: sites, which are stretches of straight code, and how often each runs.

use super::domain::Domain;
use super::formula::{Formula, Poly};
use offlow_core::{Expr, Name, Scalar};
use std::cell::RefCell;
use std::collections::BTreeMap;

/// What one visit to a site does.
#[derive(Debug, Default)]
pub(super) struct Site {
    pub operations: BTreeMap<(Name, Scalar), i64>,
    pub flops: i64,
    pub integer_operations: i64,
    pub traffic: Vec<Traffic>,
    /// The flops on its longest chain.
    pub depth: i64,
    /// The counter that a probed run keeps its visits in.
    pub counter: Option<usize>,
}

/// One element of an array, read or written.
#[derive(Clone, Debug)]
pub(super) struct Traffic {
    pub array: Name,
    pub access: Access,
    pub bytes: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Access {
    Read,
    Write,
    Combine,
}

impl Site {
    pub fn bytes(&self, wanted: impl Fn(&Traffic) -> bool) -> i64 {
        self.traffic.iter().filter(|traffic| wanted(traffic)).map(|traffic| traffic.bytes).sum()
    }
}

#[derive(Debug)]
pub(super) enum Work {
    Site(usize),
    Sequence(Vec<Work>),
    /// Each part waits only for the earlier ones that it lists.
    Flow(Vec<(Work, Vec<usize>)>),
    Within(Frame, Box<Work>),
    /// The data picks one.
    Either(Vec<Work>),
    /// Arms that loop variables pick, each with the disjoint sets of bounds under which it runs.
    Cases(Vec<(Vec<Vec<Poly>>, Work)>),
    /// The map of this number.
    Map(usize, Box<Work>),
    /// The steps that combine a map's conflicting writes. They add to the depth alone.
    Combining(Formula),
}

#[derive(Debug)]
pub(super) enum Frame {
    Repeat {
        variable: Name,
        first: Expr,
        last: Expr,
        is_parallel: bool,
    },
    /// It may be cut short, or not run at all.
    Perhaps,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Bound {
    Least,
    Most,
    BothArms,
}

/// A weight for each point of each domain.
#[derive(Clone, Default)]
pub(super) struct Tally(BTreeMap<Domain, i64>);

impl Tally {
    fn add(&mut self, other: Self) {
        for (domain, weight) in other.0 {
            let sum = self.0.entry(domain).or_default();
            *sum = sum.saturating_add(weight);
        }
    }

    fn narrowed(&self, variable: Option<&Name>, bounds: &[Poly]) -> Self {
        let narrow = |(domain, weight): (&Domain, &i64)| {
            let variables = domain.variables.iter().chain(variable).cloned().collect();
            (Domain { variables, bounds: [&domain.bounds, bounds].concat() }, *weight)
        };
        Self(self.0.iter().map(narrow).collect())
    }

    pub fn once() -> Self {
        Self([(Domain::default(), 1)].into())
    }
}

impl Frame {
    fn bounds(variable: &Name, first: &Expr, last: &Expr) -> Vec<Poly> {
        let own = || Expr::Name(variable.clone());
        [own() - first.clone(), last.clone() - own()].iter().flat_map(super::domain::non_negative).collect()
    }
}

/// One step from a piece of work out towards the whole graph.
#[derive(Clone, Copy)]
pub(super) enum Around<'a> {
    Frame(&'a Frame),
    Case(&'a [Vec<Poly>]),
}

impl Work {
    pub const NOTHING: Self = Self::Sequence(vec![]);

    pub fn is_nothing(&self) -> bool {
        matches!(self, Self::Sequence(parts) if parts.is_empty())
    }

    pub fn sequence(mut parts: Vec<Self>) -> Self {
        parts.retain(|part| !part.is_nothing());
        if parts.len() == 1 { parts.remove(0) } else { Self::Sequence(parts) }
    }

    pub fn within(self, frame: Frame) -> Self {
        if self.is_nothing() { self } else { Self::Within(frame, Box::new(self)) }
    }

    /// Visits each piece with what is around it, outermost first.
    pub fn visit<'a>(&'a self, around: &mut Vec<Around<'a>>, visit: &mut dyn FnMut(&'a Self, &[Around<'a>])) {
        visit(self, around);
        let mut enter = |step: Option<Around<'a>>, part: &'a Self| {
            around.extend(step);
            part.visit(around, visit);
            around.truncate(around.len() - usize::from(step.is_some()));
        };
        match self {
            Self::Site(_) | Self::Combining(_) => {}
            Self::Sequence(parts) => parts.iter().for_each(|part| enter(None, part)),
            Self::Flow(parts) => parts.iter().for_each(|(part, _)| enter(None, part)),
            Self::Within(frame, part) => enter(Some(Around::Frame(frame)), part),
            Self::Either(arms) => arms.iter().for_each(|arm| enter(Some(Around::Frame(&Frame::Perhaps)), arm)),
            Self::Cases(arms) => arms.iter().for_each(|(cases, arm)| enter(Some(Around::Case(cases)), arm)),
            Self::Map(_, part) => enter(None, part),
        }
    }
}

/// Adds up work. It remembers the size of each domain, since most recur.
pub(super) struct Counter<'a> {
    sites: &'a [Site],
    sizes: RefCell<BTreeMap<Domain, Formula>>,
}

impl<'a> Counter<'a> {
    pub fn new(sites: &'a [Site]) -> Self {
        Self { sites, sizes: RefCell::default() }
    }

    /// The sum over a whole run.
    pub fn total(&self, tally: Tally, around: &[Around<'_>], bound: Bound) -> Formula {
        let tally = around.iter().rev().fold(tally, |tally, step| Self::outside(tally, *step, bound));
        let mut sizes = self.sizes.borrow_mut();
        let mut size = |domain| sizes.entry(domain).or_insert_with_key(|domain| domain.sum(&1.into())).clone();
        tally.0.into_iter().map(|(domain, weight)| size(domain) * weight.into()).sum()
    }

    fn outside(tally: Tally, step: Around<'_>, bound: Bound) -> Tally {
        match step {
            _ if tally.0.is_empty() => tally,
            Around::Frame(Frame::Repeat { variable, first, last, .. }) => {
                tally.narrowed(Some(variable), &Frame::bounds(variable, first, last))
            }
            Around::Frame(Frame::Perhaps) if bound == Bound::Least => Tally::default(),
            Around::Frame(Frame::Perhaps) => tally,
            Around::Case(cases) => Self::all(cases.iter().map(|bounds| tally.narrowed(None, bounds))),
        }
    }

    fn all(parts: impl Iterator<Item = Tally>) -> Tally {
        let mut sum = Tally::default();
        parts.for_each(|part| sum.add(part));
        sum
    }

    pub fn tally(&self, work: &Work, bound: Bound, weight: &dyn Fn(&Site) -> i64) -> Tally {
        let of = |part: &Work| self.tally(part, bound, weight);
        match work {
            Work::Site(site) => match weight(&self.sites[*site]) {
                0 => Tally::default(),
                weight => Tally([(Domain::default(), weight)].into()),
            },
            Work::Combining(_) => Tally::default(),
            Work::Sequence(parts) => Self::all(parts.iter().map(of)),
            Work::Flow(parts) => Self::all(parts.iter().map(|(part, _)| of(part))),
            Work::Within(frame, part) => Self::outside(of(part), Around::Frame(frame), bound),
            Work::Either(arms) if bound == Bound::BothArms => Self::all(arms.iter().map(of)),
            Work::Either(arms) => arms.iter().map(of).reduce(|a, b| self.pick(a, b, bound)).unwrap_or_default(),
            Work::Cases(arms) => {
                Self::all(arms.iter().map(|(cases, arm)| Self::outside(of(arm), Around::Case(cases), bound)))
            }
            Work::Map(_, part) => of(part),
        }
    }

    /// The cheaper or the dearer. Where that depends on a symbol or a loop variable, each where it is so.
    fn pick(&self, a: Tally, b: Tally, bound: Bound) -> Tally {
        let ordered = |cheap, dear| if bound == Bound::Least { cheap } else { dear };
        if a.0.is_empty() || b.0.is_empty() {
            return if a.0.is_empty() { ordered(a, b) } else { ordered(b, a) };
        }
        let gap = self.total(a.clone(), &[], bound) - self.total(b.clone(), &[], bound);
        let Some(gap) = gap.numerator() else { return ordered(Tally::default(), Self::all([a, b].into_iter())) };
        if gap.terms().all(|(_, coefficient)| coefficient > 0) {
            return ordered(b, a);
        }
        if gap.terms().all(|(_, coefficient)| coefficient < 0) {
            return ordered(a, b);
        }
        let (ahead, behind) = ([gap.clone()], [Poly::from(&(Expr::Int(-1) - gap.to_expr()))]);
        let (for_a, for_b) = if bound == Bound::Least { (behind, ahead) } else { (ahead, behind) };
        Self::all([a.narrowed(None, &for_a), b.narrowed(None, &for_b)].into_iter())
    }

    /// The flops on the longest chain, with loops as they are written and each map's iterations side by side.
    pub fn depth(&self, work: &Work) -> Formula {
        let deepest = |depths: &mut dyn Iterator<Item = Formula>| depths.fold(0.into(), Formula::max);
        match work {
            Work::Site(site) => self.sites[*site].depth.into(),
            Work::Combining(steps) => steps.clone(),
            Work::Sequence(parts) => parts.iter().map(|part| self.depth(part)).sum(),
            Work::Flow(parts) => {
                let mut ends: Vec<Formula> = vec![];
                for (part, before) in parts {
                    ends.push(deepest(&mut before.iter().map(|&at| ends[at].clone())) + self.depth(part));
                }
                deepest(&mut ends.into_iter())
            }
            Work::Within(frame, part) => Self::depth_outside(self.depth(part), Around::Frame(frame)),
            Work::Either(arms) => deepest(&mut arms.iter().map(|arm| self.depth(arm))),
            Work::Cases(arms) => deepest(&mut arms.iter().map(|(_, arm)| self.depth(arm))),
            Work::Map(_, part) => self.depth(part),
        }
    }

    pub fn depth_outside(depth: Formula, step: Around<'_>) -> Formula {
        let Around::Frame(Frame::Repeat { variable, first, last, is_parallel }) = step else { return depth };
        let deepest = || depth.with(variable, first).max(depth.with(variable, last));
        if !is_parallel {
            let trips = Domain { variables: vec![variable.clone()], bounds: Frame::bounds(variable, first, last) };
            // A sum with no closed form is bounded by its deepest trip.
            return Some(trips.sum(&depth))
                .filter(|sum| *sum != Formula::UNKNOWN)
                .unwrap_or_else(|| trips.sum(&deepest()));
        }
        let is_empty = (last.clone() - first.clone()).simplified().as_int().is_some_and(|span| span < 0);
        if is_empty { 0.into() } else { deepest() }
    }
}
