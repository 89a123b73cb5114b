//! How soon a graph is on show, and what a frame costs while it pans.
//!
//! `cargo bench -p offlow-viewer --features app -- [GRAPH]...` measures these files and a made-up graph of 50,000 nodes.
//! A frame is the whole window at 1920 by 1080, up to the triangles that go to the graphics driver.

use egui::{Event, Key, Modifiers, PointerButton, RawInput, pos2, vec2};
use offlow::Graph;
use offlow_core::Scalar;
use offlow_tests::build::{container, count, graph, state};
use offlow_viewer::{App, Theme, ViewOptions};
use rustix::time::{ClockId, clock_gettime};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

const FRAMES: usize = 60;
/// Each is 2.2 times nearer than the last, from the whole graph on.
const ZOOM_LEVELS: usize = 8;

fn cpu_ms(clock: ClockId) -> f64 {
    let time = clock_gettime(clock);
    time.tv_sec as f64 * 1e3 + time.tv_nsec as f64 / 1e6
}

/// 250 loops of 20 states, each with 10 nodes.
fn made_up() -> Graph {
    let step = || {
        state(|flow| {
            flow.map("smooth", "i=1:N", |flow| _ = flow.tasklet(&["a=A[i]", "b=B[i - 1]"], "c = a + b", &["c=C[i]"]));
            flow.map("total", "i=0:N", |flow| _ = flow.tasklet(&["c=C[i]"], "s = c * c", &["s=S[0] +"]));
        })
    };
    let loops = (0..250).map(|_| count("t", "0", "t < N", 1, (0..20).map(|_| step()).collect())).collect();
    graph(&["N"], ["A", "B", "C", "S"].map(|name| (name, container(Scalar::F64, "N"))), loops).into()
}

struct Window {
    ctx: egui::Context,
    app: App,
}

impl Window {
    /// Returns the milliseconds of this thread's time.
    fn frame(&mut self, events: Vec<Event>) -> f64 {
        let screen_rect = Some(egui::Rect::from_min_size(egui::Pos2::ZERO, vec2(1920.0, 1080.0)));
        let started = cpu_ms(ClockId::ThreadCPUTime);
        let mut output =
            self.ctx.run_ui(RawInput { screen_rect, events, ..RawInput::default() }, |ui| self.app.show(ui));
        output.textures_delta.clear();
        std::hint::black_box(self.ctx.tessellate(output.shapes, output.pixels_per_point));
        cpu_ms(ClockId::ThreadCPUTime) - started
    }

    fn wait_until(&mut self, is_done: impl Fn(&App) -> bool) {
        while !is_done(&self.app) && self.app.activity().is_some() {
            std::thread::sleep(Duration::from_millis(16));
            self.frame(vec![]);
        }
    }

    /// Drags in a circle. Returns the times of the frames, sorted.
    fn pan(&mut self) -> Vec<f64> {
        let at = |frame: usize| {
            pos2(900.0, 500.0) + 300.0 * egui::Vec2::angled(frame as f32 / FRAMES as f32 * std::f32::consts::TAU)
        };
        let button = |pressed| Event::PointerButton {
            pos: at(0),
            button: PointerButton::Primary,
            pressed,
            modifiers: Modifiers::NONE,
        };
        self.frame(vec![Event::PointerMoved(at(0)), button(true)]);
        let mut times: Vec<_> = (1..=FRAMES).map(|frame| self.frame(vec![Event::PointerMoved(at(frame))])).collect();
        self.frame(vec![button(false)]);
        times.sort_by(f64::total_cmp);
        times
    }

    fn zoom_in(&mut self) {
        let key = |pressed| Event::Key {
            key: Key::Plus,
            physical_key: None,
            pressed,
            repeat: false,
            modifiers: Modifiers::NONE,
        };
        (0..3).for_each(|_| _ = self.frame(vec![key(true), key(false)]));
    }
}

fn measure(path: &Path) -> offlow::Result<Window> {
    let clocks = || (Instant::now(), cpu_ms(ClockId::ProcessCPUTime));
    let report = |what: &str, (wall, cpu): (Instant, f64)| {
        println!("  {what}: {} ms, {:.0} ms of CPU", wall.elapsed().as_millis(), cpu_ms(ClockId::ProcessCPUTime) - cpu);
    };
    println!("{}", path.file_name().unwrap_or_default().display());
    let started = clocks();
    let picture = offlow_viewer::svg(Graph::load(path)?.sdfg(), Theme::Light);
    report(&format!("read and drawn as SVG ({} kB)", picture.len() / 1000), started);

    let (started, ctx) = (clocks(), egui::Context::default());
    let app = App::new(&ctx, ViewOptions { graphs: vec![path.into()], ..ViewOptions::default() });
    let mut window = Window { ctx, app };
    window.wait_until(App::has_picture);
    report("first picture", started);
    print!("  frames while panning, median/slowest ms of CPU, from far to near:");
    for _ in 0..ZOOM_LEVELS {
        let times = window.pan();
        print!(" {:.1}/{:.1}", times[FRAMES / 2], times[FRAMES - 1]);
        window.zoom_in();
    }
    println!();
    Ok(window)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let large = folder.path().join("50000-nodes.sdfg");
    made_up().save(&large, None)?;
    let files = std::env::args().skip(1).filter(|argument| !argument.starts_with("--")).map(PathBuf::from);
    for path in files {
        // The window offloads in the background, which must not count towards the next graph.
        measure(&path)?.wait_until(|_| false);
    }
    measure(&large)?;
    Ok(())
}
