//! The spike as an SVG: rate and latency against the load offered, on logarithmic axes.

use super::Step;

const COLOURS: [&str; 2] = ["#1668b8", "#c2570c"];

const WIDTH: f64 = 330.0;
const HEIGHT: f64 = 240.0;
const TOP: f64 = 70.0;

/// Whole powers of ten that cover some values.
#[derive(Clone, Copy)]
struct Axis {
    first: i32,
    last: i32,
}

/// Each subject's name and its steps.
pub fn draw(subjects: &[(&str, &[Step]); 2]) -> String {
    let mut svg = String::from(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 840 365' \
         font-family='sans-serif' font-size='12' fill='#222'>\n\
         <title>A rising load of debits on one wallet</title>\n\
         <rect width='840' height='365' fill='#fff'/>\n",
    );
    for (((name, _), colour), x) in subjects.iter().zip(COLOURS).zip([70, 200]) {
        svg += &format!("<circle cx='{}' cy='20' r='5' fill='{colour}'/>\n", x + 5);
        svg += &format!("<text x='{}' y='24' font-size='14'>{name}</text>\n", x + 16);
    }
    svg += &panel(70.0, "Debits answered a second", subjects, |step| step.rate);
    svg += &panel(480.0, "99th percentile latency, ms", subjects, |step| step.p99_ms);
    svg + "</svg>\n"
}

fn panel(left: f64, title: &str, subjects: &[(&str, &[Step]); 2], of: fn(&Step) -> f64) -> String {
    let steps = || subjects.iter().flat_map(|(_, steps)| *steps);
    let across = Axis::covering(steps().map(|step| step.offered as f64));
    let up = Axis::covering(steps().map(of));
    let (right, bottom) = (left + WIDTH, TOP + HEIGHT);
    let (x, y) = (|n| left + across.share(n) * WIDTH, |n| bottom - up.share(n) * HEIGHT);
    let text = |x: f64, y: f64, anchor, text: &str| {
        format!("<text x='{x:.1}' y='{y:.1}' text-anchor='{anchor}'>{text}</text>\n")
    };

    let mut svg = text(left, TOP - 12.0, "start", title);
    svg += &text(left + WIDTH / 2.0, bottom + 40.0, "middle", "Requests offered a second");
    for mark in up.marks() {
        svg += &format!("<path d='M{left} {:.1}H{right}' stroke='#ddd'/>\n", y(mark));
        svg += &text(left - 8.0, y(mark) + 4.0, "end", &label(mark));
    }
    for mark in across.marks().chain([400.0, 2000.0].into_iter().filter(|&n| across.holds(n))) {
        svg += &format!("<path d='M{:.1} {TOP}V{bottom}' stroke='#ddd'/>\n", x(mark));
        svg += &text(x(mark), bottom + 18.0, "middle", &label(mark));
    }
    for ((_, steps), colour) in subjects.iter().zip(COLOURS) {
        let mut line = String::new();
        for (x, y) in steps.iter().map(|step| (x(step.offered as f64), y(of(step)))) {
            svg += &format!("<circle cx='{x:.1}' cy='{y:.1}' r='3' fill='{colour}'/>\n");
            line += &format!("{x:.1},{y:.1} ");
        }
        svg += &format!(
            "<polyline points='{line}' fill='none' stroke='{colour}' stroke-width='2'/>\n"
        );
    }
    svg
}

fn label(mark: f64) -> String {
    if mark < 1000.0 { mark.to_string() } else { format!("{}k", mark / 1000.0) }
}

impl Axis {
    fn covering(values: impl Iterator<Item = f64> + Clone) -> Self {
        let first = values.clone().fold(f64::MAX, f64::min).log10().floor() as i32;
        Self { first, last: (values.fold(0.0, f64::max).log10().ceil() as i32).max(first + 1) }
    }

    fn share(self, value: f64) -> f64 {
        (value.log10() - f64::from(self.first)) / f64::from(self.last - self.first)
    }

    fn holds(self, value: f64) -> bool {
        (0.0..=1.0).contains(&self.share(value))
    }

    fn marks(self) -> impl Iterator<Item = f64> {
        (self.first..=self.last).map(|power| 10_f64.powi(power))
    }
}
