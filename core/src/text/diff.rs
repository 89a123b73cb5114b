//! What differs between two graphs. Elements are matched by kind, label and contents, never by guid or position.

use super::{Item, graph};
use crate::Sdfg;
use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::hash::Hash;

/// One element that was changed, added (no `old`) or removed (no `new`), as the text form shows it.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Difference {
    /// The elements around it, outermost first.
    pub path: Vec<String>,
    pub old: Option<String>,
    pub new: Option<String>,
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", if self.path.is_empty() { "graph".into() } else { self.path.join(" > ") })?;
        for (sign, text) in [('-', &self.old), ('+', &self.new)] {
            text.iter().flat_map(|text| text.lines()).try_for_each(|line| write!(f, "\n  {sign} {line}"))?;
        }
        Ok(())
    }
}

pub fn diff(old: &Sdfg, new: &Sdfg) -> Vec<Difference> {
    let (old, new, mut found) = (graph(old), graph(new), vec![]);
    found.extend(changed(&old, &new, &[]));
    compare(&old, &new, &mut vec![], &mut found);
    found
}

fn changed(old: &Item, new: &Item, path: &[String]) -> Option<Difference> {
    (old.line() != new.line()).then(|| Difference { path: path.to_vec(), old: Some(old.line()), new: Some(new.line()) })
}

fn compare(old: &Item, new: &Item, path: &mut Vec<String>, found: &mut Vec<Difference>) {
    // Dataflow has no order of its own: what must come first shows in the numbers of its access nodes.
    let is_ordered = !matches!(kind(old), "state" | "map" | "consume");
    let (old, new) = (&old.children, &new.children);
    let mut partners = vec![None; old.len()];
    pair_by(old, new, &mut partners, |item| item);
    pair_by(old, new, &mut partners, |item| &item.head);
    pair_by(old, new, &mut partners, |item| (kind(item), &item.detail, &item.children));
    if is_ordered {
        keep_longest_run(&mut partners);
    }
    let whole = |item: &Item| {
        let mut text = String::new();
        item.print(0, &mut text);
        Some(text.trim_end().to_owned())
    };
    let mut is_new = vec![true; new.len()];
    for (before, partner) in old.iter().zip(partners) {
        let Some(partner) = partner else {
            found.push(Difference { path: path.clone(), old: whole(before), new: None });
            continue;
        };
        is_new[partner] = false;
        found.extend(changed(before, &new[partner], path));
        path.push(before.head.trim_end_matches(':').into());
        compare(before, &new[partner], path, found);
        path.pop();
    }
    let added = new.iter().zip(is_new).filter(|(_, is_new)| *is_new);
    found.extend(added.map(|(after, _)| Difference { path: path.clone(), old: None, new: whole(after) }));
}

fn kind(item: &Item) -> &str {
    item.head.split(' ').next().unwrap_or_default()
}

/// Gives each old item that has no partner the first free new item with the same key.
fn pair_by<'a, K: Hash + Eq>(
    old: &'a [Item],
    new: &'a [Item],
    partners: &mut [Option<usize>],
    key: impl Fn(&'a Item) -> K,
) {
    let mut is_free = vec![true; new.len()];
    partners.iter().flatten().for_each(|&taken| is_free[taken] = false);
    let mut free: HashMap<K, VecDeque<usize>> = HashMap::new();
    for (position, item) in new.iter().enumerate().filter(|(position, _)| is_free[*position]) {
        free.entry(key(item)).or_default().push_back(position);
    }
    for (item, partner) in old.iter().zip(partners).filter(|(_, partner)| partner.is_none()) {
        *partner = free.get_mut(&key(item)).and_then(VecDeque::pop_front);
    }
}

/// Unpairs the fewest items so that the rest are in the same order on both sides.
fn keep_longest_run(partners: &mut [Option<usize>]) {
    let (mut tails, mut previous): (Vec<usize>, _) = (vec![], vec![None; partners.len()]);
    for position in (0..partners.len()).filter(|&position| partners[position].is_some()) {
        let length = tails.partition_point(|&tail| partners[tail] < partners[position]);
        previous[position] = length.checked_sub(1).map(|shorter| tails[shorter]);
        match tails.get_mut(length) {
            Some(tail) => *tail = position,
            None => tails.push(position),
        }
    }
    let mut is_kept = vec![false; partners.len()];
    std::iter::successors(tails.last().copied(), |&position| previous[position]).for_each(|kept| is_kept[kept] = true);
    partners.iter_mut().zip(is_kept).filter(|(_, is_kept)| !is_kept).for_each(|(partner, _)| *partner = None);
}
