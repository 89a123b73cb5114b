//! The panel below the picture: problems, copies, code, differences and costs.

use super::pane::{Shown, Target};
use super::{App, style};
use crate::scene::Flow;
use egui::{ScrollArea, Ui};
use offlow::{Diagnostic, Place};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Tab {
    Problems,
    Copies,
    Kernels,
    Host,
    Differences,
    Costs,
}

fn rows(ui: &mut Ui, count: usize, if_none: &str, mut row: impl FnMut(&mut Ui, usize)) {
    if count == 0 {
        ui.weak(if_none);
        return;
    }
    ui.spacing_mut().item_spacing.y = 0.0;
    ScrollArea::vertical().id_salt(if_none).auto_shrink(false).show_rows(ui, style::ROW, count, |ui, rows| {
        rows.for_each(|index| row(ui, index));
    });
}

impl App {
    /// Each with whether it is an error.
    pub(super) fn problems(&self) -> Vec<(&Diagnostic, bool)> {
        let faults = self.documents.get(self.active).and_then(|document| document.version.as_deref());
        let (failure, warnings) = match self.offloaded.as_ref().filter(|_| self.active == 0) {
            Some(Ok(offloading)) => (None, &offloading.warnings[..]),
            Some(Err(error)) => (Some(error), &[][..]),
            None => (None, &[][..]),
        };
        let errors = faults.into_iter().flat_map(|version| &version.faults).chain(failure);
        errors.map(|error| (error, true)).chain(warnings.iter().map(|warning| (warning, false))).collect()
    }

    pub(super) fn drawer(&mut self, ui: &mut Ui, shown: &Shown, tab: Tab) {
        let (scene, palette) = (&shown.version.scene, self.theme.palette());
        let mut chosen = None;
        match tab {
            Tab::Kernels => self.listing(ui, 0),
            Tab::Host => self.listing(ui, 1),
            Tab::Problems => {
                let problems = self.problems();
                rows(ui, problems.len(), "The graph is valid.", |ui, index| {
                    let (problem, is_error) = problems[index];
                    let level = if is_error { ("error    ", palette.alarm) } else { ("warning  ", palette.device) };
                    let place = format!("  {}", problem.place);
                    let row =
                        style::entry(ui, false, [level, (&problem.message, palette.ink), (&place, palette.muted)]);
                    if row.on_hover_text(problem.to_string()).clicked() {
                        chosen = Some(Target::Element(scene.locate(&problem.place)));
                    }
                });
            }
            Tab::Copies => {
                let copies: Vec<_> =
                    scene.links.iter().enumerate().filter(|(_, link)| matches!(link.flow, Flow::Transfer(_))).collect();
                rows(ui, copies.len(), "This graph copies nothing between host and device.", |ui, row| {
                    let (index, link) = copies[row];
                    let loops = scene.ancestors(link.owner).filter(|&id| scene[id].kind == crate::Kind::Loop).count();
                    let repeats = if loops > 0 {
                        format!("in {}  ", super::counted(loops, "loop", "loops"))
                    } else {
                        String::new()
                    };
                    let (way, name) =
                        (format!("{:<11}", link.label[0]), format!("{:<18}  ", scene[link.from.element].name));
                    let parts = [
                        (&*way, palette.copy),
                        (&name, palette.ink),
                        (&repeats, palette.alarm),
                        (&link.reason, palette.muted),
                    ];
                    if style::entry(ui, self.panes[self.active].selection == Some(Target::Link(index)), parts).clicked()
                    {
                        chosen = Some(Target::Link(index));
                    }
                });
            }
            Tab::Differences => rows(ui, self.differences.len(), "The graphs are the same.", |ui, index| {
                let difference = &self.differences[index];
                let side = |sign, text: &Option<String>| {
                    text.iter().flat_map(|text| text.lines().next()).map(|line| format!("{sign} {line}  ")).collect()
                };
                let (old, new, path): (String, String, _) =
                    (side('-', &difference.old), side('+', &difference.new), difference.path.join(" > "));
                let row =
                    style::entry(ui, false, [(&*old, palette.alarm), (&new, palette.accent), (&path, palette.muted)]);
                if row.on_hover_text(difference.to_string()).clicked() {
                    // Each step of the path is a kind and a label.
                    let steps = difference.path.iter().chain(difference.old.as_ref().or(difference.new.as_ref()));
                    let path = steps.filter_map(|step| step.split_whitespace().nth(1)).map(Into::into).collect();
                    chosen = Some(Target::Element(scene.locate(&Place { path, guid: None })));
                }
            }),
            Tab::Costs => rows(ui, self.heat.ranking.len(), "Nothing has a cost.", |ui, index| {
                let cost = &self.heat.ranking[index];
                let (share, name) = (format!("{:>5.1}%  ", 100.0 * cost.share), format!("{:<36}  ", cost.name));
                let lost = if cost.elements.is_empty() { "  (not found in this graph)" } else { "" };
                let parts = [
                    (&*share, palette.alarm),
                    (&name, palette.ink),
                    (&cost.figures, palette.muted),
                    (lost, palette.muted),
                ];
                if style::entry(ui, false, parts).clicked() && self.active == 0 {
                    chosen = cost.elements.first().copied().map(Target::Element);
                }
            }),
        }
        chosen.into_iter().for_each(|target| self.pane().reveal(ui.ctx(), target));
    }
}
