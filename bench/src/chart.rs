//! The charts, as SVG. Their labels are this program's own, so nothing needs escaping.

mod lines;

pub use self::lines::{Series, lines};
use crate::report::Verdict;

const COLOURS: [&str; 3] = ["#1668b8", "#c2570c", "#3f8a4b"];

const LABEL_WIDTH: f64 = 380.0;
const BAR_WIDTH: f64 = 400.0;
const ROW_HEIGHT: f64 = 26.0;

/// One bar for each advantage, growing from 1 on a logarithmic axis, with a mark at its target.
pub fn advantages(verdicts: &[Verdict]) -> String {
    let powers = verdicts.iter().flat_map(|verdict| [verdict.advantage, verdict.target]);
    let powers = powers.chain([1.0]).filter(|ratio| ratio.is_normal()).map(f64::log2);
    let first = powers.clone().fold(0.0, f64::min).floor();
    let last = powers.fold(1.0, f64::max).ceil();
    let x = |ratio: f64| {
        LABEL_WIDTH + (ratio.log2().clamp(first, last) - first) / (last - first) * BAR_WIDTH
    };
    let (top, bottom) = (50.0, 50.0 + ROW_HEIGHT * verdicts.len() as f64);

    let title = "How many times better Tidings is than the best peer, or than a limit";
    let mut svg = open(title, bottom + 34.0);
    svg += &text(
        16.0,
        26.0,
        "start",
        &format!("{title}. Black marks are targets; orange bars miss theirs."),
    );
    for ratio in (first as i32..=last as i32).map(|power| 2_f64.powi(power)) {
        svg += &format!("<path d='M{:.1} {top}V{bottom}' stroke='#ddd'/>\n", x(ratio));
        svg += &text(x(ratio), bottom + 18.0, "middle", &format!("{ratio}×"));
    }
    for (row, Verdict { scenario, metric, rival, advantage, target }) in verdicts.iter().enumerate()
    {
        let (y, colour) = (top + ROW_HEIGHT * row as f64, COLOURS[usize::from(advantage < target)]);
        let label = format!("<tspan font-weight='bold'>{scenario}</tspan>: {metric} ({rival})");
        svg += &text(LABEL_WIDTH - 12.0, y + 17.0, "end", &label);
        let (from, to, middle) = (x(1.0), x(*advantage), y + 13.0);
        svg += &format!(
            "<path d='M{from:.1} {middle}H{to:.1}' stroke='{colour}' stroke-width='16'/>\n"
        );
        svg += &format!(
            "<path d='M{:.1} {}v22' stroke='#000' stroke-width='2'/>\n",
            x(*target),
            y + 2.0
        );
        svg +=
            &text(x(advantage.max(*target)) + 8.0, y + 17.0, "start", &format!("{advantage:.2}×"));
    }
    svg + "</svg>\n"
}

fn open(title: &str, height: f64) -> String {
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 840 {height}' \
         font-family='sans-serif' font-size='12' fill='#222'>\n\
         <title>{title}</title>\n<rect width='840' height='{height}' fill='#fff'/>\n"
    )
}

fn text(x: f64, y: f64, anchor: &str, text: &str) -> String {
    format!("<text x='{x:.1}' y='{y:.1}' text-anchor='{anchor}'>{text}</text>\n")
}
