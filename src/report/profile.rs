//! The text form of a profile: its totals, and the worst lines by each measure. All of it is painted.

use super::Console;
use super::finding::{function_name, place_in_image};
use super::palette::{CAUTION, FAINT, PLACE, PLAIN, STRONG};
use crate::finding::{Counts, Profile, ProfileLine, Traffic};
use crate::text::{binary_size, counted, on_one_line};
use std::cmp::Reverse;

const BAR_COLUMNS: usize = 16;

/// One way to rank lines.
struct Measure {
    title: &'static str,
    rows: usize,
    of: fn(&Counts) -> u64,
}

const MEASURES: [Measure; 4] = [
    Measure {
        title: "most instructions",
        rows: 8,
        of: |counts| counts.instructions,
    },
    Measure {
        title: "most idle lanes",
        rows: 3,
        of: |counts| counts.lanes - counts.active_lanes,
    },
    Measure {
        title: "most cache lines beyond the fewest possible",
        rows: 5,
        of: |counts| counts.memory.cache_lines - counts.memory.least_cache_lines,
    },
    Measure {
        title: "most bank conflicts",
        rows: 5,
        of: |counts| counts.memory.bank_conflicts,
    },
];

pub(super) fn describe_profile(profile: &Profile, console: &Console) -> Vec<String> {
    let row = |(label, text): (&str, Option<String>)| Some(format!("{label:<11}{}", text?));
    let mut lines = Vec::from_iter(totals(profile).into_iter().filter_map(row));
    for measure in &MEASURES {
        lines.extend(worst(profile, measure, console));
    }
    lines
}

fn totals(profile: &Profile) -> [(&'static str, Option<String>); 7] {
    let (total, memory) = (&profile.total, &profile.total.memory);
    let mut kinds = Vec::from_iter(&total.kinds);
    kinds.sort_by_key(|&(_, count)| Reverse(count));
    let name = |(kind, count): (&String, _)| format!("{count} {}", kind.replace('_', " "));
    let kinds = Vec::from_iter(kinds.into_iter().map(name)).join(", ");
    let until = if profile.complete {
        ""
    } else {
        " up to the stop"
    };
    let instructions = counted(total.instructions, "instruction");
    let lanes = percent(total.active_lanes, total.lanes);
    let coalescing = percent(memory.least_cache_lines, memory.cache_lines).map(|share| {
        let (lines, bytes) = (
            counted(memory.cache_lines, "cache line"),
            profile.cache_line_bytes,
        );
        format!(
            "{lines} of {bytes} bytes where {} would do: {share} coalesced",
            memory.least_cache_lines
        )
    });
    let conflicts = counted(memory.bank_conflicts, "bank conflict");
    let conflicts = format!("{conflicts} among {}", counted(memory.bank_turns, "turn"));
    let scalar = Traffic {
        bytes_read: memory.scalar_bytes_read,
        ..Traffic::default()
    };
    [
        (
            "profile",
            Some(format!("{instructions}{until}, counted for each wave")),
        ),
        ("kinds", Some(kinds).filter(|kinds| !kinds.is_empty())),
        (
            "lanes",
            lanes.map(|share| format!("{share} of {} active", profile.wave_size)),
        ),
        ("global", moved(memory.global, coalescing)),
        ("shared", moved(memory.shared, Some(conflicts))),
        ("private", moved(memory.private, None)),
        ("scalar", moved(scalar, None)),
    ]
}

/// Rounded down, so that only all is 100%.
fn percent(part: u64, whole: u64) -> Option<String> {
    let share = (u128::from(part) * 100).checked_div(whole.into())?;
    Some(format!("{share}%"))
}

fn moved(traffic: Traffic, remark: Option<String>) -> Option<String> {
    let parts = [
        (traffic.bytes_read, "read"),
        (traffic.bytes_written, "written"),
        (traffic.bytes_updated, "updated atomically"),
    ];
    let parts = parts.into_iter().filter(|&(bytes, _)| bytes > 0);
    let parts = Vec::from_iter(parts.map(|(bytes, verb)| format!("{} {verb}", binary_size(bytes))));
    let remark = remark.map_or(String::new(), |remark| format!("; {remark}"));
    (!parts.is_empty()).then(|| parts.join(", ") + &remark)
}

/// Nothing if no line has any of the measure.
fn worst(profile: &Profile, measure: &Measure, console: &Console) -> Vec<String> {
    let valued = profile
        .lines
        .iter()
        .map(|line| ((measure.of)(&line.counts), line));
    let mut rows = Vec::from_iter(valued.filter(|&(value, _)| value > 0));
    rows.sort_by_key(|&(value, _)| Reverse(value));
    rows.truncate(measure.rows);
    let Some(&(most, _)) = rows.first() else {
        return Vec::new();
    };
    let (palette, digits) = (console.palette(), most.to_string().len());
    let places = Vec::from_iter(rows.iter().map(|(_, line)| place(line)));
    let width = places
        .iter()
        .map(|it| it.chars().count())
        .max()
        .unwrap_or(0);
    let mut lines = vec![String::new(), palette.paint(STRONG, measure.title)];
    for (&(value, line), place) in rows.iter().zip(places) {
        let share = percent(value, (measure.of)(&profile.total)).unwrap_or_default();
        let figures = format!("  {value:>digits$} {share:>4}  ");
        let bar = match console.is_terminal() {
            true => format!("{:BAR_COLUMNS$}  ", bar(value, most)),
            false => String::new(),
        };
        let used = figures.len() + bar.chars().count() + width + 2;
        let room = console
            .width()
            .map_or(usize::MAX, |all| usize::from(all).saturating_sub(used));
        let text = String::from_iter(line.text.iter().flat_map(|text| text.chars()).take(room));
        let gap = if text.is_empty() {
            0
        } else {
            width + 2 - place.chars().count()
        };
        lines.push(
            [
                (PLAIN, figures),
                (CAUTION, bar),
                (PLACE, place),
                (FAINT, " ".repeat(gap) + &text),
            ]
            .map(|(style, text)| palette.paint(style, text))
            .concat(),
        );
    }
    lines
}

fn place(line: &ProfileLine) -> String {
    match (&line.source, &line.instruction, &line.function) {
        (Some(source), ..) => on_one_line(source),
        (None, Some(_), _) => place_in_image(line.pc, line.ptx_line),
        (None, None, Some(function)) => format!("no line, in {}", function_name(function)),
        (None, None, None) => "no line".into(),
    }
}

fn bar(value: u64, most: u64) -> String {
    let columns = (value as f64 / most as f64 * BAR_COLUMNS as f64).ceil();
    "█".repeat(columns as usize)
}
