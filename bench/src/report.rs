//! Medians and spreads, for people or as JSON.

use serde::Serialize;
use serde_json::{Value, json};

/// One figure from one run.
#[derive(Clone, Copy)]
pub struct Sample {
    pub metric: Metric,
    pub value: f64,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Metric {
    pub name: &'static str,
    pub unit: &'static str,
    pub role: Role,
    is_more_better: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// The advantage that the first subject is to have over the best other.
    Target(f64),
    /// The most that the first subject's figure is to be, whatever the others have.
    AtMost(f64),
    Compared,
    /// It shows whether the run was sound.
    Context,
}

pub struct Table {
    scenario: &'static str,
    setting: String,
    subjects: Vec<&'static str>,
    /// For each subject, the values of its runs.
    rows: Vec<(Metric, Vec<Vec<f64>>)>,
    /// Any makes the program fail, once the figures are printed.
    pub faults: Vec<String>,
}

/// How one figure stands to its target.
pub struct Verdict {
    pub scenario: &'static str,
    pub metric: &'static str,
    /// A subject, or a limit.
    pub rival: String,
    pub advantage: f64,
    pub target: f64,
}

#[derive(Serialize)]
pub struct Summary {
    pub median: f64,
    min: f64,
    max: f64,
}

#[derive(Clone, Copy)]
pub enum Style {
    Text,
    Json,
    /// Only the figures that have a target.
    JsonResults,
}

impl Metric {
    /// Less is better.
    pub const fn new(name: &'static str, unit: &'static str, role: Role) -> Self {
        Self { name, unit, role, is_more_better: false }
    }

    pub const fn rate(name: &'static str, unit: &'static str, role: Role) -> Self {
        Self { name, unit, role, is_more_better: true }
    }

    pub fn of(self, value: f64) -> Sample {
        Sample { metric: self, value }
    }

    fn target(self) -> Option<f64> {
        match self.role {
            Role::Target(target) => Some(target),
            Role::AtMost(_) => Some(1.0),
            Role::Compared | Role::Context => None,
        }
    }
}

impl Table {
    pub fn new(scenario: &'static str, setting: String, subjects: Vec<&'static str>) -> Self {
        Self { scenario, setting, subjects, rows: Vec::new(), faults: Vec::new() }
    }

    pub fn add(&mut self, subject: usize, Sample { metric, value }: Sample) {
        let row = self.rows.iter().position(|row| row.0 == metric).unwrap_or_else(|| {
            self.rows.push((metric, vec![Vec::new(); self.subjects.len()]));
            self.rows.len() - 1
        });
        self.rows[row].1[subject].push(value);
    }

    pub fn add_all(&mut self, subject: usize, samples: &[Sample]) {
        samples.iter().for_each(|&sample| self.add(subject, sample));
    }

    pub fn verdicts(&self) -> impl Iterator<Item = Verdict> {
        self.rows.iter().filter_map(|(metric, runs)| {
            let ((rival, advantage), scenario) = (self.advantage(*metric, runs)?, self.scenario);
            Some(Verdict {
                scenario,
                metric: metric.name,
                rival,
                advantage,
                target: metric.target()?,
            })
        })
    }

    pub fn print(&self, style: Style) {
        if let Style::Text = style {
            let subjects: String = self.subjects.iter().map(|name| format!("{name:26}")).collect();
            println!("\n{}: {}\n{:46}{subjects}advantage", self.scenario, self.setting, "");
        }
        for (metric, runs) in &self.rows {
            match style {
                Style::Text => println!("{}", self.text(*metric, runs)),
                Style::JsonResults if metric.target().is_none() => {}
                Style::Json | Style::JsonResults => println!("{}", self.json(*metric, runs)),
            }
        }
    }

    /// The limit or the best other subject, and the ratio of medians by which the first is ahead of it.
    fn advantage(&self, metric: Metric, runs: &[Vec<f64>]) -> Option<(String, f64)> {
        let first = runs.first().filter(|first| !first.is_empty())?;
        if let Role::AtMost(limit) = metric.role {
            return Some((format!("{limit} {}", metric.unit), limit / Summary::of(first).median));
        }
        let over = |other: &Vec<f64>| {
            let ratio = Summary::of(other).median / Summary::of(first).median;
            if metric.is_more_better { ratio.recip() } else { ratio }
        };
        let others = self.subjects.iter().copied().zip(runs).filter(|(_, runs)| !runs.is_empty());
        let others = others.skip(1).map(|(name, other)| (name.to_owned(), over(other)));
        others.min_by(|a, b| a.1.total_cmp(&b.1)).filter(|_| metric.role != Role::Context)
    }

    fn json(&self, metric: Metric, runs: &[Vec<f64>]) -> Value {
        let results = self.subjects.iter().zip(runs).filter(|(_, runs)| !runs.is_empty());
        let results = results.map(|(name, runs)| (name.to_string(), json!(Summary::of(runs))));
        let advantage =
            self.advantage(metric, runs).map(|(_, ratio)| (ratio * 100.0).floor() / 100.0);
        json!({
            "scenario": self.scenario,
            "advantage": advantage,
            "target": metric.target(),
            "metric": metric.name,
            "unit": metric.unit,
            "setting": self.setting,
            "results": serde_json::Map::from_iter(results),
        })
    }

    fn text(&self, metric: Metric, runs: &[Vec<f64>]) -> String {
        let label = format!("{}, {}", metric.name, metric.unit);
        let column = |values: &Vec<f64>| match values.is_empty() {
            true => format!("{:26}", ""),
            false => format!("{:25} ", Summary::of(values).text()),
        };
        let verdict = match (self.advantage(metric, runs), metric.target()) {
            (None, _) => String::new(),
            (Some((_, advantage)), None) => format!("{advantage:.2}"),
            (Some((rival, advantage)), Some(target)) => {
                let word = if advantage >= target { "meets" } else { "MISSES" };
                format!("{advantage:.2} over {rival}, {word} {target:.2}")
            }
        };
        format!("{label:46}{}{verdict}", String::from_iter(runs.iter().map(column)))
    }
}

impl Summary {
    pub fn of(values: &[f64]) -> Self {
        let mut sorted = values.to_vec();
        sorted.sort_by(f64::total_cmp);
        let last = sorted.len() - 1;
        let median = sorted[last / 2].midpoint(sorted[last.div_ceil(2)]);
        Self { median, min: sorted[0], max: sorted[last] }
    }

    fn text(&self) -> String {
        let Self { median, min, max } = self;
        let digits = [100.0, 10.0, 1.0].iter().filter(|&&bound| *median < bound).count();
        let spread =
            if min < max { format!(" ({min:.digits$}-{max:.digits$})") } else { String::new() };
        format!("{median:.digits$}{spread}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_advantage_is_over_the_best_rival_whichever_way_is_better() {
        let mut table = Table::new("s", String::new(), vec!["ours", "small", "large"]);
        for metric in [Metric::new, Metric::rate].map(|of| of("m", "u", Role::Target(2.0))) {
            for (subject, value) in [(0, 4.0), (0, 1.0), (0, 100.0), (1, 2.0), (2, 16.0)] {
                table.add(subject, metric.of(value));
            }
        }
        let verdicts = Vec::from_iter(table.verdicts().map(|found| (found.rival, found.advantage)));
        assert_eq!(verdicts, [("small".into(), 0.5), ("large".into(), 0.25)]);
    }

    #[test]
    fn a_limit_takes_the_place_of_the_rivals() {
        let mut table = Table::new("s", String::new(), vec!["ours", "other"]);
        let metric = Metric::new("m", "KiB", Role::AtMost(6.0));
        table.add(0, metric.of(12.0));
        table.add(1, metric.of(100.0));
        let found = table.verdicts().next().unwrap();
        assert_eq!((&*found.rival, found.advantage, found.target), ("6 KiB", 0.5, 1.0));
    }

    #[test]
    fn a_figure_that_the_first_subject_lacks_has_no_advantage() {
        let mut table = Table::new("s", String::new(), vec!["ours", "other"]);
        table.add(1, Metric::new("m", "u", Role::Target(2.0)).of(1.0));
        assert_eq!(table.verdicts().count(), 0);
    }
}
