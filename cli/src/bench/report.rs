//! The figures, as a table or as JSON.

use std::io::{self, Write};

use farwin::TransportKind;
use serde_json::json;

use super::case::{Case, name};
use super::measure::Figures;
use crate::inspect::text::{bytes, count, table};

const METHOD: &str = "\
Times under 3 µs are means of groups that last that long. Put, get and accumulate are issued in
bursts for their rates; the others go one at a time.";

pub struct Report {
    pub transport: TransportKind,
    pub reason: String,
    /// What the limits are of.
    pub path: String,
    pub rows: Vec<Row>,
}

pub struct Row {
    pub case: Case,
    pub figures: Figures,
    /// In seconds.
    pub limit: Option<f64>,
}

impl Row {
    pub fn bytes_per_second(&self) -> f64 {
        self.figures.rate * self.case.bytes as f64
    }
}

impl Report {
    pub fn print_table(&self) -> io::Result<()> {
        let Self { transport, reason, path, rows } = self;
        writeln!(io::stdout(), "route: {transport} ({reason})\nlimit: {path}\n")?;
        let line = |row: &Row| {
            let Row { case, figures: Figures { latency, rate }, limit } = *row;
            [
                name(case.operation),
                bytes(case.bytes as u64),
                name(case.memory),
                time(latency.median),
                time(latency.p99),
                limit.map_or("-".into(), time),
                limit.map_or("-".into(), |limit| format!("{:.2}", latency.median / limit)),
                bytes(row.bytes_per_second() as u64),
                count(rate),
            ]
            .join("\t")
        };
        let heading = "OPERATION\tSIZE\tMEMORY\tMEDIAN\tP99\tLIMIT\tRATIO\tBYTES/S\tOPS/S";
        table(heading, rows.iter().map(line))?;
        writeln!(io::stdout(), "\n{METHOD}")
    }

    pub fn print_json(&self) -> io::Result<()> {
        let result = |row: &Row| {
            json!({
                "operation": name(row.case.operation),
                "bytes": row.case.bytes,
                "memory": name(row.case.memory),
                "medianSeconds": row.figures.latency.median,
                "p99Seconds": row.figures.latency.p99,
                "limitSeconds": row.limit,
                "bytesPerSecond": row.bytes_per_second(),
                "operationsPerSecond": row.figures.rate,
            })
        };
        let report = json!({
            "transport": self.transport.to_string(),
            "reason": self.reason,
            "limit": self.path,
            "method": METHOD.replace('\n', " "),
            "results": Vec::from_iter(self.rows.iter().map(result)),
        });
        writeln!(io::stdout(), "{report}")
    }
}

pub fn time(seconds: f64) -> String {
    let units = [(1e-9, "ns"), (1e-6, "µs"), (1e-3, "ms")];
    let (scale, unit) =
        units.into_iter().find(|(scale, _)| seconds / scale < 999.5).unwrap_or((1.0, "s"));
    let decimals = usize::from(seconds / scale < 99.95);
    format!("{:.decimals$} {unit}", seconds / scale)
}
