//! The text form of a sweep: a table with a row for each point.

use super::finding::describe_finding;
use super::palette::Palette;
use super::run::{describe_buffer, write_values};
use super::{Console, Report, json_word, table, timing};
use crate::error::{Exit, Failure};
use crate::launch::sweep::SweepOutcome;
use crate::launch::{BufferOutcome, Outcome, Status};
use crate::text::{axes, printable, some_of};
use std::io::{self, Write};

type Column = (&'static str, fn(&Outcome) -> Option<String>);

/// A column that no row has a value for is left out.
const COLUMNS: [Column; 14] = [
    ("status", |outcome| Some(outcome.status.word())),
    ("grid", |outcome| Some(axes(outcome.launch.as_ref()?.grid))),
    ("block", |outcome| {
        Some(axes(outcome.launch.as_ref()?.block))
    }),
    ("shared", |outcome| {
        let launch = outcome.launch.as_ref()?;
        Some((launch.static_shared + u64::from(launch.dyn_shared)).to_string())
    }),
    ("occupancy", |outcome| {
        let occupancy = outcome.launch.as_ref()?.occupancy.as_ref()?;
        Some(format!("{:.0}%", occupancy.percent))
    }),
    ("changed", |outcome| {
        let counts = outcome.buffers.iter().filter_map(|buffer| buffer.changed);
        counts.reduce(|a, b| a + b).map(|count| count.to_string())
    }),
    ("still poison", |outcome| {
        let count: u64 = outcome.buffers.iter().flat_map(|it| it.never_written).sum();
        (count > 0).then(|| count.to_string())
    }),
    ("median", |outcome| {
        Some(timing::duration(outcome.timing.as_ref()?.median_us))
    }),
    ("spread", |outcome| {
        Some(timing::duration(outcome.timing.as_ref()?.spread_us))
    }),
    ("samples", |outcome| {
        Some(outcome.timing.as_ref()?.samples.to_string())
    }),
    ("cache", |outcome| {
        Some(json_word(&outcome.timing.as_ref()?.cache))
    }),
    ("rate", |outcome| timing::rates(outcome.timing.as_ref()?)),
    ("against", |outcome| {
        Some(timing::ratio_cell(
            outcome.timing.as_ref()?.against.as_ref()?.ratio?,
        ))
    }),
    ("baseline", |outcome| {
        Some(timing::ratio_cell(
            outcome.timing.as_ref()?.baseline.as_ref()?.ratio,
        ))
    }),
];

impl Report for SweepOutcome {
    /// Without the values of `--print`, which only [`Self::write_text`] adds.
    fn text(&self, console: &Console) -> String {
        Vec::from_iter(lines(self, console).into_iter().map(|(text, _)| text)).join("\n")
    }

    fn write_text(&self, console: &Console, out: &mut dyn Write) -> io::Result<()> {
        for (text, printed) in lines(self, console) {
            write!(out, "{}", printable(&text))?;
            printed.map_or(Ok(()), |buffer| write_values(buffer, out))?;
            writeln!(out)?;
        }
        Ok(())
    }

    fn exit(&self) -> Exit {
        Failure::exit(self.error.as_ref())
    }
}

/// Each line, with the buffer whose values follow it.
fn lines<'a>(
    sweep: &'a SweepOutcome,
    console: &Console,
) -> Vec<(String, Option<&'a BufferOutcome>)> {
    let plain = |text| (text, None);
    if sweep.rows.is_empty() {
        return vec![plain(verdict(sweep))];
    }
    let launched = sweep.rows.iter().filter(|row| row.outcome.device.is_some());
    let devices = distinct("device ", launched.map(|row| row.outcome.device_line()));
    let mut lines = Vec::from_iter(devices.into_iter().map(plain));
    lines.push(plain(points_table(sweep, console)));
    for row in &sweep.rows {
        let outcome = &row.outcome;
        let printed = outcome.buffers.iter().filter(|it| it.values.is_some());
        let is_unexplained = outcome.findings.is_empty() || outcome.status == Status::Timeout;
        let failure = outcome.error.iter().filter(|_| is_unexplained);
        let details = (printed.filter_map(|it| Some((describe_buffer(it, false)?, Some(it)))))
            .chain(
                outcome
                    .findings
                    .iter()
                    .map(|it| plain(describe_finding(it, Palette::default()))),
            )
            .chain(failure.map(|failure| plain(failure.message.clone())));
        let label = row.point.label();
        lines.extend(details.map(|(detail, printed)| (format!("{label}: {detail}"), printed)));
    }
    lines.extend(closing_lines(sweep).into_iter().map(plain));
    lines
}

fn closing_lines(sweep: &SweepOutcome) -> Vec<String> {
    let outcomes = || sweep.rows.iter().map(|row| &row.outcome);
    let not_checked = outcomes().flat_map(|outcome| outcome.not_checked.clone());
    let mut lines = distinct("not checked: ", not_checked);
    let notes = outcomes().flat_map(|outcome| outcome.notes.clone());
    lines.extend(distinct("note: ", notes));
    for row in &sweep.rows {
        let warnings = row.outcome.warnings.iter();
        lines.extend(warnings.map(|text| format!("warning: {}: {text}", row.point.label())));
    }
    if sweep.best_is_unchecked() {
        lines.push("warning: with no --expect, the best point may be one that skips work".into());
    }
    lines.push(verdict(sweep));
    lines
}

fn points_table(sweep: &SweepOutcome, console: &Console) -> String {
    let has_values = |(_, cell): &Column| sweep.rows.iter().any(|row| cell(&row.outcome).is_some());
    let columns: Vec<_> = COLUMNS.into_iter().filter(has_values).collect();
    let mut grid = table(console);
    let names = sweep.rows[0].point.0.iter().map(|(name, _)| &**name);
    grid.set_header(names.chain(columns.iter().map(|(title, _)| *title)));
    for (index, row) in sweep.rows.iter().enumerate() {
        let cells = columns.iter().map(|(_, cell)| cell(&row.outcome));
        let mut cells: Vec<_> = cells.map(Option::unwrap_or_default).collect();
        if sweep.tied.contains(&index) {
            cells[0] += ", tie";
        } else if sweep.best == Some(index) {
            cells[0] += ", best";
        }
        grid.add_row(row.point.0.iter().map(|(_, value)| value).chain(&cells));
    }
    grid.to_string()
}

fn verdict(sweep: &SweepOutcome) -> String {
    let outcomes = || sweep.rows.iter().map(|row| &row.outcome);
    let passed = || outcomes().filter(|outcome| outcome.status == Status::Ok);
    let is_dry = outcomes().any(|outcome| outcome.dry_run);
    let verb = if is_dry { "would launch" } else { "passed" };
    let (status, count, total) = (sweep.status.word(), passed().count(), sweep.rows.len());
    let mut line = format!("{status}: {count} of {total} points {verb}");
    if !is_dry && passed().any(|outcome| !outcome.result_checked) {
        line += ", but no result was checked";
    }
    let label = |&index: &usize| sweep.rows[index].point.label();
    let tied: Vec<_> = sweep.tied.iter().map(label).collect();
    match &sweep.best {
        Some(best) if tied.is_empty() => line += &format!("; the best is {}", label(best)),
        Some(_) => line += &format!("; the fastest is a tie of {}", some_of(&tied, ", ")),
        None => {}
    }
    if let (Some(_), Some(interruption)) = (sweep.signal, &sweep.error) {
        line += &format!("; {}", interruption.message);
    }
    line
}

/// A line for each text that has not come before.
fn distinct(prefix: &str, texts: impl Iterator<Item = String>) -> Vec<String> {
    let mut seen = std::collections::HashSet::new();
    let texts = texts.filter(|text| seen.insert(text.clone()));
    texts.map(|text| format!("{prefix}{text}")).collect()
}
