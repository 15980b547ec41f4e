//! Two figures against the load offered, on logarithmic axes.

use super::{COLOURS, open, text};

const WIDTH: f64 = 330.0;
const HEIGHT: f64 = 240.0;
const TOP: f64 = 70.0;

struct Panel {
    title: &'static str,
    left: f64,
}

pub struct Series {
    pub name: &'static str,
    /// The load, and the figure for each panel.
    pub points: Vec<(f64, [f64; 2])>,
}

/// From one mark to another, at 1, 2 and 5 in each power of ten.
struct Axis(Vec<f64>);

pub fn lines(title: &str, load: &str, panels: [&'static str; 2], all: &[Series]) -> String {
    let mut svg = open(title, 365.0);
    for ((series, colour), x) in all.iter().zip(COLOURS).zip([70.0, 200.0, 330.0]) {
        svg += &format!("<circle cx='{}' cy='20' r='5' fill='{colour}'/>\n", x + 5.0);
        svg += &text(x + 16.0, 24.0, "start", series.name);
    }
    for (nth, (title, left)) in panels.into_iter().zip([70.0, 480.0]).enumerate() {
        svg += &text(left + WIDTH / 2.0, TOP + HEIGHT + 40.0, "middle", load);
        svg += &Panel { title, left }.draw(all, nth);
    }
    svg + "</svg>\n"
}

impl Panel {
    fn draw(&self, all: &[Series], nth: usize) -> String {
        let points = || all.iter().flat_map(|series| &series.points);
        let across = Axis::covering(points().map(|point| point.0));
        let up = Axis::covering(points().map(|point| point.1[nth]));
        let (left, right, bottom) = (self.left, self.left + WIDTH, TOP + HEIGHT);
        let (x, y) = (|n| left + across.share(n) * WIDTH, |n| bottom - up.share(n) * HEIGHT);

        let mut svg = text(left, TOP - 12.0, "start", self.title);
        for &mark in &up.0 {
            svg += &format!("<path d='M{left} {:.1}H{right}' stroke='#ddd'/>\n", y(mark));
            svg += &text(left - 8.0, y(mark) + 4.0, "end", &label(mark));
        }
        for &mark in &across.0 {
            svg += &format!("<path d='M{:.1} {TOP}V{bottom}' stroke='#ddd'/>\n", x(mark));
            svg += &text(x(mark), bottom + 18.0, "middle", &label(mark));
        }
        for (series, colour) in all.iter().zip(COLOURS) {
            let mut line = String::new();
            for (x, y) in series.points.iter().map(|point| (x(point.0), y(point.1[nth]))) {
                svg += &format!("<circle cx='{x:.1}' cy='{y:.1}' r='3' fill='{colour}'/>\n");
                line += &format!("{x:.1},{y:.1} ");
            }
            svg += &format!(
                "<polyline points='{line}' fill='none' stroke='{colour}' stroke-width='2'/>\n"
            );
        }
        svg
    }
}

fn label(mark: f64) -> String {
    if mark < 1000.0 { mark.to_string() } else { format!("{}k", mark / 1000.0) }
}

impl Axis {
    fn covering(values: impl Iterator<Item = f64> + Clone) -> Self {
        let (least, most) = (values.clone().fold(f64::MAX, f64::min), values.fold(0.0, f64::max));
        let decade = |power| [1.0, 2.0, 5.0].map(|step| step * 10_f64.powi(power) / 100.0);
        let marks: Vec<_> = (0..10).flat_map(decade).collect();
        let first = marks.iter().rposition(|&mark| mark <= least).unwrap_or(0);
        let last = marks.iter().position(|&mark| mark > most).unwrap_or(marks.len() - 1);
        Self(marks[first.min(last)..=last].into())
    }

    fn share(&self, value: f64) -> f64 {
        (value / self.0[0]).ln() / (self.0[self.0.len() - 1] / self.0[0]).ln()
    }
}
