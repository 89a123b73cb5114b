//! Speed against arithmetic intensity, as a picture.

use crate::{Analysis, Build, Report};
use std::fmt::Write;

/// The whole run and each of its kernels, under the limits of the processor.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Roofline {
    pub device: String,
    pub peak_gb_per_s: Option<f64>,
    pub peak_gflops: Option<f64>,
    pub points: Vec<RooflinePoint>,
}

#[derive(Clone, Debug, serde::Serialize)]
pub struct RooflinePoint {
    pub name: String,
    /// Flops for each byte: of those that the profile counted, and else of those that the graph shows.
    pub intensity: f64,
    pub gflops: f64,
}

const SIZE: [f64; 2] = [760.0, 460.0];
const MARGIN: f64 = 60.0;
const LEGEND_WIDTH: f64 = 260.0;
const MOST_POINTS: usize = 20;

impl Roofline {
    /// From a run with a profile. Work with no flops has no place in it.
    pub fn new(analysis: &Analysis, build: &Build, report: &Report) -> Self {
        let point = |name: &str, flops: i64, bytes: i64, ms: f64| {
            let (intensity, gflops) = (flops as f64 / bytes as f64, flops as f64 / ms / 1e6);
            (intensity.is_normal() && gflops.is_normal()).then(|| RooflinePoint {
                name: name.into(),
                intensity,
                gflops,
            })
        };
        let profile = report.profile.as_deref().unwrap_or_default();
        let kernels = profile.iter().filter_map(|entry| {
            let guids = &build.launches.iter().find(|launch| launch.kernel == entry.name)?.guids;
            let maps = || analysis.maps.iter().filter(|map| map.outermost && guids.contains(&map.guid));
            let flops = maps().filter_map(|map| map.costs.flops.best()).sum();
            let drawn = || maps().filter_map(|map| map.costs.bytes.best()).sum();
            point(&entry.name, flops, entry.bytes.map_or_else(drawn, |bytes| bytes as i64), entry.total_ms)
        });
        let fastest = report.run_ms.iter().copied().fold(f64::INFINITY, f64::min);
        let totals = analysis.total.flops.best().zip(analysis.total.bytes.best());
        let whole = totals.and_then(|(flops, bytes)| point("whole run, bytes as drawn", flops, bytes, fastest));
        Self {
            device: report.device.clone(),
            peak_gb_per_s: None,
            peak_gflops: None,
            points: whole.into_iter().chain(kernels).take(MOST_POINTS).collect(),
        }
    }

    /// Both axes are logarithmic.
    pub fn svg(&self) -> String {
        let decades = |values: Vec<f64>| {
            let exponents = || values.iter().map(|value| value.log10());
            (exponents().fold(0.0, f64::min).floor() as i32 - 1, exponents().fold(0.0, f64::max).ceil() as i32 + 1)
        };
        let ridge = self.peak_gflops.zip(self.peak_gb_per_s).map(|(flops, bytes)| flops / bytes);
        let across = decades(self.points.iter().map(|point| point.intensity).chain(ridge).collect());
        let up =
            decades(self.points.iter().map(|it| it.gflops).chain(self.peak_gflops.or(self.peak_gb_per_s)).collect());
        let share = |value: f64, (low, high): (i32, i32)| (value.log10() - f64::from(low)) / f64::from(high - low);
        let [width, height] = SIZE.map(|size| size - 2.0 * MARGIN);
        let (x, y) = (|value| share(value, across) * width, |value| (1.0 - share(value, up)) * height);

        let (mut plot, mut labels) = (String::new(), String::new());
        let mut text = |[x, y]: [f64; 2], anchor: &str, words: &str| {
            let words = words.replace('&', "&amp;").replace('<', "&lt;");
            _ = writeln!(labels, r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}">{words}</text>"#);
        };
        for tick in (across.0..=across.1).map(|exponent| 10_f64.powi(exponent)) {
            _ = writeln!(plot, r##"<path d="M{:.1} 0V{height}" stroke="#ddd"/>"##, x(tick));
            text([x(tick), height + 18.0], "middle", &tick.to_string());
        }
        for tick in (up.0..=up.1).map(|exponent| 10_f64.powi(exponent)) {
            _ = writeln!(plot, r##"<path d="M0 {:.1}H{width}" stroke="#ddd"/>"##, y(tick));
            text([-6.0, y(tick) + 4.0], "end", &tick.to_string());
        }
        let roof = |intensity: f64| {
            self.peak_gb_per_s.map(|rate| rate * intensity).into_iter().chain(self.peak_gflops).reduce(f64::min)
        };
        let corners = [Some(10_f64.powi(across.0)), ridge, Some(10_f64.powi(across.1))].into_iter().flatten();
        let corners: Vec<_> = corners.filter_map(|at| Some(format!("{:.1},{:.1}", x(at), y(roof(at)?)))).collect();
        _ = writeln!(
            plot,
            r##"<polyline points="{}" fill="none" stroke="#333" stroke-width="2"/>"##,
            corners.join(" ")
        );
        for (number, point) in (1..).zip(&self.points) {
            let [left, top] = [x(point.intensity), y(point.gflops)];
            _ = writeln!(plot, r##"<circle cx="{left:.1}" cy="{top:.1}" r="5" fill="#2f6fb7"/>"##);
            text([left + 8.0, top + 4.0], "start", &number.to_string());
            text([width + 20.0, f64::from(number) * 17.0], "start", &format!("{number}  {}", point.name));
        }
        text([width / 2.0, height + 42.0], "middle", "flops for each byte");
        text([0.0, -20.0], "start", &format!("GFLOP/s on {}", self.device));
        format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{}\" height=\"{}\" font-family=\"sans-serif\" font-size=\"12\">\n\
             <rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n<g transform=\"translate({MARGIN} {MARGIN})\">\n\
             <svg width=\"{width}\" height=\"{height}\">\n{plot}</svg>\n{labels}</g>\n</svg>\n",
            SIZE[0] + LEGEND_WIDTH,
            SIZE[1],
        )
    }
}
