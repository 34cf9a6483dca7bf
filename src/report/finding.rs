//! The text form of a finding. All of it is [painted](Palette::paint).

use super::json_word;
use super::palette::{BAD, FAINT, PLACE, PLAIN, Palette, STRONG};
use crate::finding::FindingKind::{self, MissingWait, RegisterOutOfRange, UninitializedRegister};
use crate::finding::{Finding, Location, Site};
use crate::text::{counted, first_of, on_one_line};

/// How many further places of one bug the text names. The JSON has more.
const SHOWN_ALSO: usize = 4;
/// The name of a C++ template can fill a page.
const FUNCTION_CHARACTERS: usize = 80;

pub(super) fn describe_finding(finding: &Finding, palette: Palette) -> String {
    let kind = palette.paint(BAD, json_word(&finding.kind));
    let message = palette.paint(PLAIN, finding.message.replace('\n', "\n  "));
    let (mut lines, mut shown) = (vec![format!("{kind}: {message}")], None);
    for (label, site) in [
        ("at", &finding.site),
        ("and", &finding.other_site),
        ("used at", &finding.use_site),
    ] {
        let Some(site) = site else { continue };
        lines.push(format!(
            "{label} {}",
            describe_site(site, finding.kind, palette)
        ));
        let line = site.location.line();
        if std::mem::replace(&mut shown, line) != line {
            lines.extend(quote(&site.location, palette));
        }
    }
    lines.extend(repetitions(finding).map(|text| palette.paint(PLAIN, text)));
    lines.join("\n  ")
}

/// How often the bug fired, and where else. The message of a finding with no site has its own count.
fn repetitions(finding: &Finding) -> Option<String> {
    let count = finding.count.filter(|&count| count > 1);
    let mut text = counted(count.filter(|_| finding.site.is_some())?, "time");
    let also = Vec::from_iter(finding.also.iter().map(|site| short_place(&site.location)));
    if !also.is_empty() {
        text += &format!(", also at {}", first_of(SHOWN_ALSO, &also, ", "));
    }
    Some(text)
}

pub(super) fn place_in_image(pc: u64, ptx_line: Option<u64>) -> String {
    ptx_line.map_or_else(|| format!("pc {pc:#x}"), |line| format!("PTX line {line}"))
}

fn short_place(location: &Location) -> String {
    match location.line() {
        Some((file, line)) => on_one_line(&format!("{file}:{line}")),
        None => place_in_image(location.pc, location.ptx_line),
    }
}

fn describe_site(site: &Site, kind: FindingKind, palette: Palette) -> String {
    let [thread, group] = [site.thread, site.group].map(|position| match position {
        [x, 0, 0] => x.to_string(),
        [x, y, z] => format!("({x},{y},{z})"),
    });
    // Registers mean little beside a source line, unless the finding is about them.
    let has_operands = site.location.line().is_none()
        || matches!(
            kind,
            MissingWait | RegisterOutOfRange | UninitializedRegister
        );
    let instruction = palette.paint(
        STRONG,
        if has_operands {
            &site.assembly
        } else {
            &site.instruction
        },
    );
    let place = describe_location(&site.location, palette);
    format!("thread {thread} of group {group}: {instruction} ({place})")
}

fn describe_location(location: &Location, palette: Palette) -> String {
    let place = |place: &String| palette.paint(PLACE, on_one_line(place));
    let function = location.function.as_ref().map(|name| {
        let mut text = format!("in {}", function_name(name));
        if let Some(path) = &location.library_source {
            let file = path.rsplit('/').next().unwrap_or(path);
            text += &format!(" at {}", on_one_line(file));
        }
        text
    });
    let own = location
        .source
        .as_ref()
        .filter(|_| location.called_from.is_none());
    let parts = [
        Some(place_in_image(location.pc, location.ptx_line)),
        function,
        own.map(place),
        (location.near.as_ref()).map(|near| format!("with no line, after {}", place(near))),
        (location.called_from.as_ref()).map(|caller| format!("called from {}", place(caller))),
    ];
    Vec::from_iter(parts.into_iter().flatten()).join(", ")
}

pub(super) fn function_name(name: &str) -> String {
    match name.char_indices().nth(FUNCTION_CHARACTERS) {
        Some((end, _)) => on_one_line(&name[..end]) + "...",
        None => on_one_line(name),
    }
}

/// The source line, after its number.
fn quote(location: &Location, palette: Palette) -> Option<String> {
    let ((_, number), text) = (location.line()?, location.text.as_ref()?);
    let margin = palette.paint(FAINT, format!("{number:>6} |"));
    Some(format!("{margin} {}", palette.paint(PLAIN, text)))
}
