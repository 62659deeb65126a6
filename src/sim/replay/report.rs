//! A comparison's results, as tables.

use comfy_table::Table;
use serde::Serialize;

use super::outcome::Summary;
use crate::sim::table;

/// One workload on one number of pods, with one seed.
#[derive(Serialize)]
pub(super) struct Cell {
    pub(super) workload: String,
    pub(super) pods: usize,
    pub(super) seed: u64,
    /// The requests a second of each of a row's `runs`.
    pub(super) rates: Vec<f64>,
    pub(super) rows: Vec<Row>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Row {
    pub(super) policy: String,
    /// Within the SLO. `None` if it was not searched for.
    pub(super) highest_rate: Option<f64>,
    pub(super) runs: Vec<Summary>,
}

impl Cell {
    pub(super) fn table(&self) -> Table {
        let title = format!("{}, {} pods, seed {}", self.workload, self.pods, self.seed);
        let mut table = table(&[
            &title,
            "Highest rate",
            "At rate",
            "First token mean, s",
            "p50",
            "p99",
            "Worst",
            "ms a token",
            "Cache hits",
            "In SLO",
            "Refused",
        ]);
        for (row, (rate, run)) in self
            .rows
            .iter()
            .flat_map(|row| self.rates.iter().zip(&row.runs).map(move |it| (row, it)))
        {
            let times = [
                *rate,
                run.first_token_mean,
                run.first_token_p50,
                run.first_token_p99,
                run.first_token_max,
            ];
            let names = [
                row.policy.clone(),
                row.highest_rate.map_or(String::new(), |it| format!("{it:.2}")),
            ];
            let rest = [
                format!("{:.0}", run.time_per_token * 1e3),
                format!("{:.0}%", run.cache_hits * 100.0).replace("NaN%", ""),
                format!("{:.0}%", run.within_slo * 100.0),
                run.refused.to_string(),
            ];
            table.add_row(names.into_iter().chain(times.map(|it| format!("{it:.2}"))).chain(rest));
        }
        table
    }
}

/// Each policy's figures over the first policy's, as geometric means over the cells.
pub(super) struct Ratios {
    pub(super) policies: Vec<String>,
    pub(super) columns: Vec<Column>,
}

pub(super) struct Column {
    pub(super) title: String,
    pub(super) is_higher_better: bool,
    pub(super) ratios: Vec<f64>,
}

impl Ratios {
    /// `labels` name the runs.
    pub(super) fn new(cells: &[Cell], labels: &[String]) -> Self {
        let policies: Vec<_> =
            cells.iter().take(1).flat_map(|it| &it.rows).map(|it| it.policy.clone()).collect();
        let column = |title: String, is_higher_better, figure: &dyn Fn(&Row) -> Option<f64>| {
            let mean = |policy: usize| {
                let logarithm =
                    |cell: &Cell| Some((figure(&cell.rows[policy])? / figure(&cell.rows[0])?).ln());
                Some((cells.iter().map(logarithm).sum::<Option<f64>>()? / cells.len() as f64).exp())
            };
            let ratios = (0..policies.len()).map(mean).collect::<Option<_>>()?;
            Some(Column { title, is_higher_better, ratios })
        };
        let times = labels.iter().enumerate().filter_map(|(run, label)| {
            column(format!("Mean first token at {label}"), false, &|row| {
                Some(row.runs.get(run)?.first_token_mean)
            })
        });
        let columns = column("Highest rate in the SLO".into(), true, &|row| row.highest_rate)
            .into_iter()
            .chain(times)
            .collect();
        Self { policies, columns }
    }

    pub(super) fn table(&self) -> Table {
        let titles = self.columns.iter().map(|it| it.title.as_str());
        let mut table = table(
            &["Simulated, relative to the first"].into_iter().chain(titles).collect::<Vec<_>>(),
        );
        for (row, policy) in self.policies.iter().enumerate() {
            table.add_row(
                [policy.clone()]
                    .into_iter()
                    .chain(self.columns.iter().map(|it| format!("{:.3}", it.ratios[row]))),
            );
        }
        table
    }
}
