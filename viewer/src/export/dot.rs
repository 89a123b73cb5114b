//! The DOT language of Graphviz. Open boxes become clusters.

use crate::scene::{End, Flow};
use crate::theme::Palette;
use crate::{Id, Kind, Layout, Scene, Theme};
use std::fmt::Write;

pub(super) fn write(scene: &Scene, layout: &Layout, theme: Theme) -> String {
    let palette @ Palette { background, ink, muted, .. } = theme.palette();
    let font = format!("fontname=monospace fontsize=11 fontcolor=\"{ink}\"");
    let text = format!(
        "digraph {} {{\ngraph [compound=true labeljust=l bgcolor=\"{background}\" {font}]\nnode [style=filled {font}]\n\
         edge [color=\"{muted}\" {font}]\n",
        quoted(&scene[0].caption)
    );
    let mut dot = Dot { scene, layout, palette, text };
    dot.contents(0);
    dot.text + "}\n"
}

struct Dot<'a> {
    scene: &'a Scene,
    layout: &'a Layout,
    palette: &'a Palette,
    text: String,
}

fn quoted(lines: &[String]) -> String {
    let lines: Vec<_> = lines.iter().map(|line| line.replace('\\', "\\\\").replace('"', "\\\"")).collect();
    format!("\"{}\"", lines.join("\\n"))
}

impl Dot<'_> {
    fn contents(&mut self, id: Id) {
        self.scene[id].children.iter().for_each(|&child| self.element(child));
        for link in self.scene[id].links.iter().map(|&link| &self.scene.links[link]) {
            let ((from, tail), (to, head)) = (self.end(id, link.from, true), self.end(id, link.to, false));
            let style = match link.flow {
                Flow::Accumulation => " style=dashed".into(),
                Flow::Order => " style=dotted".into(),
                Flow::Transfer(_) => format!(" penwidth=2.5 color=\"{}\"", self.palette.copy),
                Flow::Jump | Flow::Memlet => String::new(),
            };
            _ = writeln!(self.text, "{from} -> {to} [label={}{style}{tail}{head}]", quoted(&link.label));
        }
    }

    /// The node at one end of a link, and the attribute that stops the link at a cluster's border.
    fn end(&self, owner: Id, End { element, .. }: End, is_source: bool) -> (String, String) {
        let (is_open, is_map) = (self.layout.spots[element].is_open, self.scene[element].kind == Kind::Map);
        let is_exit = is_open && is_map && is_source != (element == owner);
        let border = format!(" {}=cluster{element}", if is_source { "ltail" } else { "lhead" });
        (
            format!("n{element}{}", if is_exit { "_exit" } else { "" }),
            if is_open && !is_map { border } else { String::new() },
        )
    }

    fn element(&mut self, id: Id) {
        let (element, Palette { paper, border, .. }) = (&self.scene[id], self.palette);
        let hue = if element.on_device { self.palette.device } else { self.palette.host };
        let colours = format!("color=\"{hue}\" fillcolor=\"{}\"", paper.mixed(hue, 0.16));
        let note = Some(element.note.clone()).filter(|note| !note.is_empty());
        let label = quoted(&note.into_iter().chain(element.caption.clone()).collect::<Vec<_>>());
        if !self.layout.spots[id].is_open {
            let shape = match element.kind {
                Kind::Data => "ellipse",
                Kind::Tasklet => "octagon",
                Kind::Library => "note",
                Kind::Map => "hexagon",
                Kind::Entry => "trapezium",
                Kind::Exit => "invtrapezium",
                _ => "box",
            };
            _ = writeln!(self.text, "n{id} [shape={shape} label={label} {colours}]");
            return;
        }
        _ = writeln!(self.text, "subgraph cluster{id} {{\ngraph [style=rounded color=\"{border}\"]");
        _ = match element.kind {
            Kind::Map => writeln!(
                self.text,
                "label=\"\"\nn{id} [shape=trapezium label={label} {colours}]\nn{id}_exit [shape=invtrapezium label=\"\" {colours}]"
            ),
            _ => writeln!(self.text, "label={label}\nn{id} [shape=point style=invis]"),
        };
        self.contents(id);
        self.text += "}\n";
    }
}
