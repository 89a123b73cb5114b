//! One graph on show: which boxes are closed, where the camera is, and what is selected.

use super::document::Version;
use super::job::Job;
use crate::draw::{Mark, Overlay};
use crate::geometry::{Point, Rect};
use crate::scene::Flow;
use crate::{Id, Kind, Layout, Scene};
use offlow::Result;
use std::collections::HashSet;
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Target {
    Element(Id),
    Link(usize),
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Camera {
    /// It keeps the whole graph in view.
    #[default]
    Whole,
    /// It moves to this element in the next frame.
    Seeking {
        id: Id,
        zoom: f32,
    },
    At {
        centre: Point,
        zoom: f32,
    },
}

pub(super) struct Shown {
    pub version: Arc<Version>,
    pub layout: Layout,
    /// The rows of the outline, with their depths.
    pub rows: Vec<(Id, usize)>,
}

#[derive(Default)]
pub(super) struct Pane {
    pub shown: Option<Arc<Shown>>,
    pub camera: Camera,
    pub selection: Option<Target>,
    pub overlay: Overlay,
    pub arranging: Job<Shown>,
    /// Lit while nothing is selected: what a search found, or what differs from another graph.
    lit: Vec<Id>,
    wanted: Option<Arc<Version>>,
    /// By key, so that boxes stay closed in other versions.
    closed: HashSet<u64>,
    /// Goes to the selection once the layout is there.
    is_revealing: bool,
}

impl Pane {
    pub fn show(&mut self, ctx: &egui::Context, version: &Arc<Version>) {
        if !self.wanted.as_ref().is_some_and(|wanted| Arc::ptr_eq(wanted, version)) {
            self.wanted = Some(version.clone());
            self.arrange(ctx);
        }
    }

    fn arrange(&mut self, ctx: &egui::Context) {
        let (Some(version), closed) = (self.wanted.clone(), self.closed.clone()) else { return };
        self.arranging = Job::start(ctx, "Laying out", move || {
            let scene = &version.scene;
            let layout = Layout::new(scene, |id| closed.contains(&scene[id].key));
            let is_row = |&id: &Id| {
                layout.spots[id].is_shown && (!scene[id].children.is_empty() || scene[id].kind == Kind::Library)
            };
            let rows =
                (1..scene.elements.len()).filter(is_row).map(|id| (id, scene.ancestors(id).count() - 1)).collect();
            Ok(Shown { version, layout, rows })
        });
    }

    /// Returns whether another version has come on show.
    pub fn update(&mut self) -> Result<bool> {
        let Some(new) = self.arranging.finished().transpose()?.map(Arc::new) else { return Ok(false) };
        let old = self.shown.replace(new.clone());
        let is_other = old.as_ref().is_none_or(|old| !Arc::ptr_eq(&old.version, &new.version));
        if let Some(old) = old {
            let before = self.selected_element(&old.version.scene);
            let after = before
                .and_then(|id| if is_other { new.version.scene.counterpart(&old.version.scene[id]) } else { Some(id) });
            // What is selected stays where it is on the screen.
            let frames = before.and_then(|id| old.layout.frame(id)).zip(after.and_then(|id| new.layout.frame(id)));
            match (&mut self.camera, frames) {
                (Camera::At { centre, .. }, Some((from, to))) => *centre = *centre + to.min - from.min,
                _ if old.layout.bounds() == new.layout.bounds() && !is_other => {}
                (Camera::At { centre, .. }, None) if new.layout.bounds().holds(Rect::at(*centre, Point::default())) => {
                }
                _ if self.is_revealing && !is_other => {}
                _ => self.camera = Camera::Whole,
            }
            if is_other {
                (self.selection, self.lit, self.overlay.heat) = (after.map(Target::Element), vec![], vec![]);
            }
        }
        if std::mem::take(&mut self.is_revealing) {
            self.seek();
        }
        self.mark();
        Ok(is_other)
    }

    pub fn selected_element(&self, scene: &Scene) -> Option<Id> {
        self.selection.map(|target| match target {
            Target::Element(id) => id,
            Target::Link(link) => scene.links[link].to.element,
        })
    }

    pub fn select(&mut self, target: Option<Target>) {
        self.selection = target;
        self.mark();
    }

    pub fn light(&mut self, elements: Vec<Id>) {
        self.lit = elements;
        self.mark();
    }

    /// Selects something, opens whatever hides it, and moves to it.
    pub fn reveal(&mut self, ctx: &egui::Context, target: Target) {
        let Some(shown) = self.shown.clone() else { return };
        let scene = &shown.version.scene;
        self.select(Some(target));
        let around = self.selected_element(scene).into_iter().flat_map(|id| scene.ancestors(id));
        if around.filter(|&around| self.closed.remove(&scene[around].key)).count() > 0 {
            self.arrange(ctx);
        }
        self.is_revealing = self.arranging.activity().is_some();
        if !self.is_revealing {
            self.seek();
        }
    }

    fn seek(&mut self) {
        let zoom = if let Camera::At { zoom, .. } = self.camera { zoom } else { 0.0 };
        if let Some(id) = self.shown.as_ref().and_then(|shown| self.selected_element(&shown.version.scene)) {
            self.camera = Camera::Seeking { id, zoom };
        }
    }

    pub fn toggle(&mut self, ctx: &egui::Context, id: Id) {
        let Some(shown) = self.shown.clone().filter(|shown| id != 0 && !shown.version.scene[id].children.is_empty())
        else {
            return;
        };
        let key = shown.version.scene[id].key;
        if !self.closed.remove(&key) {
            self.closed.insert(key);
        }
        self.select(Some(Target::Element(id)));
        self.arrange(ctx);
    }

    /// Opens this many levels of boxes, and closes those below.
    pub fn open_levels(&mut self, ctx: &egui::Context, levels: usize) {
        let Some(Version { scene, .. }) = self.wanted.as_deref() else { return };
        let is_deep = |&id: &Id| !scene[id].children.is_empty() && scene.ancestors(id).nth(levels).is_some();
        self.closed = (1..scene.elements.len()).filter(is_deep).map(|id| scene[id].key).collect();
        self.camera = Camera::Whole;
        self.arrange(ctx);
    }

    fn mark(&mut self) {
        let Some(Shown { version, layout, .. }) = self.shown.as_deref() else { return };
        let scene = &version.scene;
        let (mut elements, mut links) = (vec![Mark::None; scene.elements.len()], vec![Mark::None; scene.links.len()]);
        let container = match self.selection {
            Some(Target::Element(id)) if scene[id].kind == Kind::Data => scene[id].data.first(),
            Some(Target::Link(link)) if scene.links[link].flow != Flow::Jump => scene.links[link].data.first(),
            _ => None,
        };
        let uses = |data: &[usize]| {
            container.is_some_and(|&own| data.iter().any(|&other| scene.data[other].root == scene.data[own].root))
        };
        let mut raise = |id: Id, mark: Mark| {
            // A closed box takes the marks of what it hides.
            let seen = [id].into_iter().chain(scene.ancestors(id)).find(|&id| layout.spots[id].is_shown).unwrap_or(0);
            elements[seen] = elements[seen].max(mark);
        };
        (0..scene.elements.len()).filter(|&id| uses(&scene[id].data)).for_each(|id| raise(id, Mark::Lit));
        self.lit.iter().filter(|_| container.is_none()).for_each(|&id| raise(id, Mark::Lit));
        version
            .faults
            .iter()
            .take(MOST_MARKED_FAULTS)
            .for_each(|fault| raise(scene.locate(&fault.place), Mark::Faulty));
        for (index, link) in scene.links.iter().enumerate().filter(|(_, link)| uses(&link.data)) {
            links[index] = Mark::Lit;
            if !layout.spots[link.owner].is_open {
                raise(link.owner, Mark::Lit);
            }
        }
        match self.selection {
            Some(Target::Element(id)) => raise(id, Mark::Selected),
            Some(Target::Link(link)) => scene.path(link).into_iter().for_each(|link| links[link] = Mark::Selected),
            None => {}
        }
        (self.overlay.elements, self.overlay.links) = (elements, links);
    }
}

/// Finding the place of a fault is a search, and this runs at every click.
const MOST_MARKED_FAULTS: usize = 200;
