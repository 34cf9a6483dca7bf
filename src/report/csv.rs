//! Timings as CSV, a row for each point.

use crate::launch::Outcome;
use crate::launch::sweep::SweepOutcome;
use serde_json::Value;

/// Each column's title, and where a row's JSON has its value.
const COLUMNS: [(&str, &str); 22] = [
    ("status", "/status"),
    ("device", "/device"),
    ("kernel", "/demangled"),
    ("grid_x", "/launch/grid/0"),
    ("grid_y", "/launch/grid/1"),
    ("grid_z", "/launch/grid/2"),
    ("block_x", "/launch/block/0"),
    ("block_y", "/launch/block/1"),
    ("block_z", "/launch/block/2"),
    ("dyn_shared", "/launch/dyn_shared"),
    ("occupancy_percent", "/launch/occupancy/percent"),
    ("cache", "/timing/cache"),
    ("median_us", "/timing/median_us"),
    ("spread_us", "/timing/spread_us"),
    ("min_us", "/timing/min_us"),
    ("max_us", "/timing/max_us"),
    ("samples", "/timing/samples"),
    ("bytes_per_second", "/timing/bytes_per_second"),
    ("operations_per_second", "/timing/operations_per_second"),
    ("warnings", "/warnings"),
    ("error", "/error/message"),
    ("finding", "/findings/0/message"),
];

/// The columns that follow `best`, if any row was compared.
const COMPARISONS: [(&str, &str); 8] = [
    ("against_median_us", "/timing/against/timing/median_us"),
    ("ratio", "/timing/against/ratio"),
    ("ratio_low", "/timing/against/ratio_low"),
    ("ratio_high", "/timing/against/ratio_high"),
    ("verdict", "/timing/against/verdict"),
    ("baseline_median_us", "/timing/baseline/median_us"),
    ("baseline_ratio", "/timing/baseline/ratio"),
    ("baseline_verdict", "/timing/baseline/verdict"),
];

pub fn table(sweep: &SweepOutcome) -> String {
    let mut timings = sweep.rows.iter().flat_map(|row| &row.outcome.timing);
    let compares = timings.any(|timing| timing.against.is_some() || timing.baseline.is_some());
    let comparisons = if compares { &COMPARISONS[..] } else { &[] };
    let swept = sweep.rows.iter().take(1).flat_map(|row| &row.point.0);
    let titles = swept
        .map(|(name, _)| &**name)
        .chain(COLUMNS.map(|(title, _)| title));
    let mut lines = vec![line(
        titles
            .chain(["best"])
            .chain(comparisons.iter().map(|(title, _)| *title))
            .map(Into::into),
    )];
    for (index, row) in sweep.rows.iter().enumerate() {
        // No column shows a buffer, and the values of `--print` would take far too much memory.
        let json = serde_json::json!(Outcome {
            buffers: Vec::new(),
            ..row.outcome.clone()
        });
        let values = row.point.0.iter().map(|(_, value)| value.clone());
        let cell =
            |&(_, pointer): &(&str, &str)| json.pointer(pointer).map_or(String::new(), plain);
        let is_best = sweep.best == Some(index) || sweep.tied.contains(&index);
        lines.push(line(
            values
                .chain(COLUMNS.iter().map(cell))
                .chain([is_best.to_string()])
                .chain(comparisons.iter().map(cell)),
        ));
    }
    lines.join("\n")
}

fn plain(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(values) => values.iter().map(plain).collect::<Vec<_>>().join("; "),
        other => other.to_string(),
    }
}

fn line(cells: impl Iterator<Item = String>) -> String {
    cells.map(field).collect::<Vec<_>>().join(",")
}

/// A spreadsheet would run text that starts like a formula, so it gets the apostrophe that makes it text.
fn field(mut text: String) -> String {
    let is_number = text.parse::<f64>().is_ok_and(f64::is_finite);
    if text.trim_start().starts_with(['=', '+', '-', '@']) && !is_number {
        text.insert(0, '\'');
    }
    if text.contains([',', '"', '\n', ';']) {
        format!("\"{}\"", text.replace('"', "\"\""))
    } else {
        text
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn text_stays_text() {
        let cells = ["=cmd|' /C calc'!A0", "-3", "-O2", "f(int, \"x\")"].map(String::from);
        assert_eq!(
            super::line(cells.into_iter()),
            r#"'=cmd|' /C calc'!A0,-3,'-O2,"f(int, ""x"")""#
        );
    }
}
