//! Medians and spreads, for people or as JSON.

use serde::Serialize;
use serde_json::json;

/// One figure from one run.
pub struct Sample {
    pub metric: Metric,
    pub value: f64,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Metric {
    pub name: &'static str,
    pub unit: &'static str,
    pub role: Role,
}

/// Where subjects are compared, less is better.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// The advantage to reach: the best other subject's median over the first subject's.
    Target(f64),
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
}

#[derive(Serialize)]
pub struct Summary {
    pub median: f64,
    min: f64,
    max: f64,
}

impl Metric {
    pub const fn new(name: &'static str, unit: &'static str, role: Role) -> Self {
        Self { name, unit, role }
    }

    pub fn of(self, value: f64) -> Sample {
        Sample { metric: self, value }
    }
}

impl Table {
    pub fn new(scenario: &'static str, setting: String, subjects: Vec<&'static str>) -> Self {
        Self { scenario, setting, subjects, rows: Vec::new() }
    }

    pub fn add(&mut self, subject: usize, Sample { metric, value }: Sample) {
        let row = self.rows.iter().position(|row| row.0 == metric).unwrap_or_else(|| {
            self.rows.push((metric, vec![Vec::new(); self.subjects.len()]));
            self.rows.len() - 1
        });
        self.rows[row].1[subject].push(value);
    }

    pub fn print(&self, json: bool) {
        if !json {
            let subjects: String = self.subjects.iter().map(|name| format!("{name:26}")).collect();
            println!("\n{}: {}\n{:46}{subjects}advantage", self.scenario, self.setting, "");
        }
        for (metric, runs) in &self.rows {
            let summaries: Vec<_> = runs.iter().map(|values| Summary::of(values)).collect();
            let best_other = summaries[1..].iter().map(|other| other.median).reduce(f64::min);
            let advantage = best_other.filter(|_| metric.role != Role::Context);
            let advantage = advantage.map(|other| other / summaries[0].median);
            let target = if let Role::Target(target) = metric.role { Some(target) } else { None };
            if json {
                let results = self.subjects.iter().zip(&summaries);
                let results = results.map(|(name, summary)| (name.to_string(), json!(summary)));
                let line = json!({
                    "scenario": self.scenario,
                    "setting": self.setting,
                    "metric": metric.name,
                    "unit": metric.unit,
                    "results": serde_json::Map::from_iter(results),
                    "advantage": advantage,
                    "target": target,
                });
                println!("{line}");
            } else {
                let label = format!("{}, {}", metric.name, metric.unit);
                let figures: String = summaries.iter().map(Summary::column).collect();
                println!("{label:46}{figures}{}", verdict(advantage, target));
            }
        }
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

    fn column(&self) -> String {
        let digits = if self.median < 10.0 { 2 } else { 1 };
        let Self { median, min, max } = self;
        format!("{:25} ", format!("{median:.digits$} ({min:.digits$}-{max:.digits$})"))
    }
}

fn verdict(advantage: Option<f64>, target: Option<f64>) -> String {
    match (advantage, target) {
        (None, _) => String::new(),
        (Some(advantage), None) => format!("{advantage:.2}"),
        (Some(advantage), Some(target)) => {
            let word = if advantage >= target { "meets" } else { "MISSES" };
            format!("{advantage:.2}, {word} {target:.2}")
        }
    }
}
