//! The text form of a launch's outcome.

use super::finding::describe_finding;
use super::palette::{BAD, CAUTION, GOOD, PLAIN, Palette};
use super::profile::describe_profile;
use super::{Console, Report, json_word, timing};
use crate::arch::volume;
use crate::data::{Number, Tolerance, shape_text};
use crate::error::Exit;
use crate::finding::Stopped;
use crate::launch::{
    BufferOutcome, LaunchOutcome, LaunchSummary, Outcome, RecordingSummary, Status, openmp, sum_of,
};
use crate::text::{axes, binary_size, counted, on_one_line, some_of};
use std::io::{self, Write};

impl Report for Outcome {
    /// Without the values of `--print`, which only [`Self::write_text`] adds.
    fn text(&self, console: &Console) -> String {
        self.page(console).lines.join("\n")
    }

    fn write_text(&self, console: &Console, out: &mut dyn Write) -> io::Result<()> {
        let page = self.page(console);
        for (index, line) in page.lines.iter().enumerate() {
            write!(out, "{line}")?;
            if let Some((_, buffer)) = page.printed.iter().find(|(line, _)| *line == index) {
                write_values(buffer, out)?;
            }
            writeln!(out)?;
        }
        Ok(())
    }

    fn exit(&self) -> Exit {
        Outcome::exit(self)
    }
}

impl Outcome {
    fn page(&self, console: &Console) -> Page<'_> {
        let palette = console.palette();
        let mut page = Page::default();
        self.describe_plan(&mut page);
        page.gap();
        for buffer in &self.buffers {
            if buffer.values.is_some() {
                page.printed.push((page.lines.len(), buffer));
            }
            page.extend(describe_buffer(buffer, self.dry_run));
        }
        page.gap();
        for (number, step) in (1..).zip(&self.launches) {
            if let Some(profile) = &step.profile {
                page.row(&format!("kernel {number}"), &step.demangled);
                page.lines.extend(describe_profile(profile, console));
                page.gap();
            }
        }
        if let Some(profile) = self.profile.as_ref().filter(|_| self.launches.len() == 1) {
            page.lines.extend(describe_profile(profile, console));
            page.gap();
        }
        let findings = self.findings.iter();
        page.lines
            .extend(findings.map(|finding| describe_finding(finding, palette)));
        page.extend(self.stopped.and_then(describe_stop));
        if let Some(measured) = &self.timing {
            page.extend(timing::describe(measured, console));
        }
        page.gap();
        let not_checked = Some(self.not_checked.join("; ")).filter(|text| !text.is_empty());
        for (label, style, texts) in [
            ("not checked", PLAIN, not_checked.as_slice()),
            ("note", PLAIN, &self.notes),
            ("warning", CAUTION, &self.warnings),
        ] {
            let line = |text| palette.paint(style, label) + ": " + &palette.paint(PLAIN, text);
            page.lines.extend(texts.iter().map(line));
        }
        let style = match (&self.error, self.result_checked) {
            (Some(_), _) => BAD,
            (None, true) => GOOD,
            (None, false) => PLAIN,
        };
        page.lines.push(palette.paint(style, self.verdict()));
        page
    }
}

#[derive(Default)]
struct Page<'a> {
    /// Each is [painted](Palette::paint).
    lines: Vec<String>,
    /// The buffers of `--print`, each with the index of the line that its values follow.
    printed: Vec<(usize, &'a BufferOutcome)>,
}

impl Page<'_> {
    fn extend(&mut self, lines: impl IntoIterator<Item = String>) {
        let plain = |line| Palette::default().paint(PLAIN, line);
        self.lines.extend(lines.into_iter().map(plain));
    }

    fn row(&mut self, label: &str, text: impl AsRef<str>) {
        self.extend([format!("{label:<11}{}", text.as_ref())]);
    }

    fn gap(&mut self) {
        if self.lines.last().is_some_and(|line| !line.is_empty()) {
            self.lines.push(String::new());
        }
    }
}

impl Outcome {
    pub(super) fn device_line(&self) -> String {
        let id = self.device.as_deref().unwrap_or_default();
        match (&self.emulated_because, self.emulated) {
            (Some(why), _) => format!("{id}, the built-in emulator, because {why}"),
            (None, Some(true)) => format!("{id}, the built-in emulator"),
            _ => format!("{id}, {}", self.device_name.as_deref().unwrap_or_default()),
        }
    }

    fn describe_plan(&self, page: &mut Page) {
        let Some(last) = self.launches.last() else {
            return;
        };
        page.row("device", self.device_line());
        if let Some(recording) = &self.recording {
            page.row("recording", describe_recording(recording));
        }
        match &self.launches[..] {
            [only] => describe_step("kernel", only, page),
            several => {
                for (number, step) in (1..).zip(several) {
                    page.gap();
                    describe_step(&format!("kernel {number}"), step, page);
                    if self.dry_run {
                        step.launch
                            .derivation
                            .iter()
                            .for_each(|line| page.row("", line));
                    }
                }
                page.gap();
            }
        }
        if let Some(other) = &self.against {
            page.row("against", other.to_string());
        }
        if self.dry_run && self.launches.len() == 1 {
            page.gap();
            page.extend(last.launch.derivation.iter().cloned());
        }
    }

    fn verdict(&self) -> String {
        if let Some(failure) = &self.error {
            return format!("{}: {}", self.status.word(), failure.message);
        }
        if self.dry_run {
            return "dry run: nothing was launched".into();
        }
        let checked = self.buffers.iter().filter(|it| it.as_expected.is_some());
        let mut passed: Vec<_> = checked
            .map(|buffer| format!("{} is as expected", buffer.name))
            .collect();
        if self.buffers.iter().any(|it| it.as_recorded.is_some()) {
            let within = describe_tolerance(self.tolerance);
            let is_whole = self.buffers.iter().all(|it| it.as_recorded.is_some());
            let what = if is_whole { "all" } else { "all other" };
            let ignored = self
                .buffers
                .iter()
                .filter(|it| it.as_recorded.or(it.as_expected).is_none());
            let ignored: Vec<_> = ignored.map(|it| &it.name).collect();
            passed.push(match &ignored[..] {
                [] => format!("{what} memory is as recorded{within}"),
                _ => format!(
                    "memory is as recorded{within}, leaving out {}",
                    some_of(&ignored, ", ")
                ),
            });
        }
        passed.extend(self.against.is_some().then(|| "both sides agree".into()));
        passed.extend((self.runs > 1).then(|| format!("{} runs agree", self.runs)));
        let mut line = if !self.result_checked {
            let who = if self.launches.len() > 1 {
                "kernels"
            } else {
                "kernel"
            };
            format!("ok: the {who} finished, but no result was checked")
        } else {
            format!("ok: {}", passed.join(", "))
        };
        let poisoned = self.buffers.iter().filter_map(|buffer| {
            let left = buffer.never_written.filter(|&left| left > 0)?;
            let all = counted(buffer.shape.iter().product::<u64>(), "element");
            Some(format!("{left} of {all} of {}", buffer.name))
        });
        let poisoned: Vec<_> = poisoned.collect();
        if !poisoned.is_empty() {
            line += &format!("; still poison: {}", some_of(&poisoned, ", "));
        }
        line
    }
}

impl Status {
    pub(super) fn word(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

/// Nothing if there is only one group.
fn describe_stop(stopped: Stopped) -> Option<String> {
    let Stopped {
        groups_finished: finished,
        groups_under_way: under_way,
        groups_not_started: not_started,
    } = stopped;
    let total = finished + under_way + not_started;
    (total > 1).then(|| {
        format!("of {total} groups, {finished} finished, {under_way} stopped and {not_started} never started")
    })
}

/// Such as `128 MiB from NVIDIA H200 (sm_90, CUDA 13.0)`.
pub(super) fn describe_recording(recording: &RecordingSummary) -> String {
    let source = &recording.source;
    let facts =
        [&source.target, &source.driver].map(|it| Some(it.clone()).filter(|it| !it.is_empty()));
    let (mut text, facts) = (binary_size(recording.bytes), listed(facts));
    text.extend((!source.device.is_empty()).then(|| format!(" from {}", source.device)));
    text.extend((!facts.is_empty()).then(|| format!(" ({facts})")));
    on_one_line(&text)
}

/// Nothing for an exact comparison. A recording may bring its own tolerance, which the user has then not seen.
fn describe_tolerance(Tolerance { rtol, atol, ulp }: Tolerance) -> String {
    let parts = [
        (rtol > 0.0).then(|| format!("rtol {rtol:e}")),
        (atol > 0.0).then(|| format!("atol {atol:e}")),
        (ulp > 0).then(|| format!("{ulp} ULP")),
    ];
    let parts = Vec::from_iter(parts.into_iter().flatten());
    match parts.is_empty() {
        true => String::new(),
        false => format!(" within {}", parts.join(" and ")),
    }
}

fn describe_step(label: &str, step: &LaunchOutcome, page: &mut Page) {
    page.row(label, format!("{} ({})", step.demangled, step.target));
    describe_launch(&step.launch, page);
    if let Some(summary) = &step.openmp {
        describe_openmp(summary, page);
    }
    for (label, kernels) in [
        ("before", &step.launch.constructors),
        ("after", &step.launch.destructors),
    ] {
        if !kernels.is_empty() {
            page.row(label, kernels.join(", "));
        }
    }
}

fn describe_launch(launch: &LaunchSummary, page: &mut Page) {
    let shaped = |lengths: [u32; 3], noun| match lengths {
        [count, 1, 1] => counted(count, noun),
        _ => format!("{} ({})", counted(volume(lengths), noun), axes(lengths)),
    };
    let mut shape = format!(
        "{} of {}, warp size {}",
        shaped(launch.grid, "group"),
        shaped(launch.block, "thread"),
        launch.warp_size
    );
    if let Some(cluster) = launch.cluster {
        shape += &format!(", in clusters of {}", axes(cluster));
    }
    shape.extend(launch.cooperative.then_some(", cooperative"));
    page.row("launch", shape);

    let (sum, limit) = (sum_of(&launch.shared_users), launch.shared_limit);
    let total = launch.static_shared + u64::from(launch.dyn_shared);
    let mut shared = format!("{sum} = {total} of {limit} bytes per group");
    if let Some(fallback) = launch.dyn_shared_fallback.as_ref().map(json_word) {
        shared += &format!("; the request did not fit, and fell back to {fallback}");
    }
    page.row("shared", shared);
    if let Some(fit) = &launch.occupancy {
        let (percent, unit, limit) = (fit.percent, &fit.unit, &fit.limited_by);
        let groups = counted(fit.groups_per_unit, "group");
        let bound = launch.registers.map_or("at most ", |_| "");
        let text = format!("{bound}{percent:.0}%, {groups} per {unit}, limited by {limit}");
        page.row("occupancy", text);
    }
}

fn describe_openmp(summary: &openmp::Summary, page: &mut Page) {
    let pool = summary.memory_pool_bytes.map_or(String::new(), |bytes| {
        format!(", memory pool of {}", binary_size(bytes))
    });
    page.row("openmp", format!("{} mode{pool}", json_word(&summary.mode)));
    let dynamic_size = |bytes| format!("dynamic size {bytes}");
    if let Some(written) = &summary.device_environment {
        let device = written.device_number.zip(written.device_count);
        let fields = [
            Some(format!("debug {}", written.debug_kind)),
            device.map(|(number, count)| format!("device {number} of {count}")),
            written.dynamic_shared.map(dynamic_size),
            written.clock_hz.map(|hz| format!("clock {hz} Hz")),
            written.resident_warps.map(|warps| counted(warps, "warp")),
        ];
        page.row("", format!("{}: {}", written.symbol, listed(fields)));
    }
    if let Some(written) = &summary.launch_environment {
        let buffer = |name, bytes| (bytes > 0).then(|| format!("{name} buffer of {bytes} bytes"));
        let fields = [
            Some(format!("layout {}", json_word(&written.layout))),
            (written.assumed).then(|| "assumed (--launch-env overrides it)".into()),
            (!written.allocated).then(|| "not needed".into()),
            buffer("reduction", written.reduction_bytes),
            written.dynamic_shared.map(dynamic_size),
            (written.fallback_kind).map(|kind| format!("fallback kind {kind}")),
            buffer("fallback", written.fallback_bytes.unwrap_or(0)),
        ];
        page.row("", format!("launch environment: {}", listed(fields)));
    }
}

fn listed(parts: impl IntoIterator<Item = Option<String>>) -> String {
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

/// Nothing for a buffer that the kernel left alone, unless it holds poison or is printed or saved.
pub(super) fn describe_buffer(buffer: &BufferOutcome, dry_run: bool) -> Option<String> {
    let shape = shape_text(&buffer.shape, buffer.element);
    let title = format!("{} ({shape}", buffer.name);
    let Some(changed) = buffer.changed else {
        if buffer.values.is_some() {
            return Some(format!("{title}, as it was at the stop, not a result):"));
        }
        return dry_run.then(|| format!("{title}, {})", binary_size(buffer.bytes)));
    };
    let unwritten = buffer.never_written.filter(|&count| count > 0);
    if changed == 0 && unwritten.is_none() && buffer.values.is_none() && buffer.saved.is_empty() {
        return None;
    }
    let facts = listed([
        Some(title),
        Some(format!("{changed} changed")),
        unwritten.map(|count| format!("{count} still poison")),
        (!buffer.saved.is_empty()).then(|| format!("saved to {}", buffer.saved.join(" and "))),
    ]);
    let values = match buffer.values {
        Some(_) => String::new(),
        None => {
            let start = buffer.preview_start;
            let before = (start > 0).then(|| format!(" ... from [{start}]"));
            let is_cut = start + (buffer.preview.len() as u64) < buffer.shape.iter().product();
            let (shown, after) = (numbers(&buffer.preview), if is_cut { ", ..." } else { "" });
            format!("{} {shown}{after}", before.unwrap_or_default())
        }
    };
    Some(format!("{facts}):{values}"))
}

/// What follows the line of [`describe_buffer`] for a buffer of `--print`.
pub(super) fn write_values(buffer: &BufferOutcome, out: &mut dyn Write) -> io::Result<()> {
    let Some(values) = &buffer.values else {
        return Ok(());
    };
    let (row_start, row_length) = match buffer.shape[..] {
        [_, .., length] => ("\n  ", length),
        _ => (" ", u64::MAX),
    };
    let mut index = 0;
    values.try_for_each(
        |error| error,
        |number| {
            let separator = if index % row_length == 0 {
                row_start
            } else {
                ", "
            };
            index += 1;
            write!(out, "{separator}{number}")
        },
    )
}

fn numbers(values: &[Number]) -> String {
    listed(values.iter().map(|value| Some(value.to_string())))
}
