//! The text form of what `inspect` says of a launch file or a recording.

use super::run::describe_recording;
use super::{Console, table};
use crate::launch::{DescribedLaunch, Description, RecordedPart};
use crate::text::{binary_size, counted, on_one_line, some_of};

/// Longer parameters are structures, of which only the pointers are worth showing.
const LONGEST_ARGUMENT: usize = 40;

pub fn describe(description: &Description, console: &Console) -> String {
    let launches = match description.launches.len() {
        1 => "1 launch".into(),
        count => format!("{count} launches"),
    };
    let path = on_one_line(&description.path);
    let mut lines = vec![match &description.recording {
        Some(recording) => {
            let source = describe_recording(recording);
            format!("{path}: a recording of {launches}, {source}")
        }
        None => format!("{path}: a launch file of {launches}"),
    }];
    let mut row = |label: &str, texts: &[String]| {
        let text = on_one_line(&texts.join(" "));
        lines.extend((!text.is_empty()).then(|| format!("  {label:<10} {text}")));
    };
    row("sweep", &description.sweep);
    row("buffers", &description.buffers);
    for (number, launch) in (1..).zip(&description.launches) {
        row(&format!("launch {number}"), &[title(launch)]);
        row("", &launch.flags);
        let is_raw = description.recording.is_some();
        let shown = |text: &String| if is_raw { abridged(text) } else { text.clone() };
        row("", &Vec::from_iter(launch.arguments.iter().map(shown)));
        row("global", &launch.globals);
    }
    row("expect", &description.expect);
    for warning in description.recording.iter().flat_map(|it| it.warnings()) {
        row("warning", &[warning]);
    }
    if !description.recorded.is_empty() {
        lines.push(parts_table(&description.recorded, console));
    }
    lines.join("\n")
}

fn title(launch: &DescribedLaunch) -> String {
    let kernel = launch.demangled.as_deref().unwrap_or("the kernel");
    format!(
        "{kernel} of {}",
        launch.file.as_deref().unwrap_or("no file")
    )
}

fn abridged(param: &str) -> String {
    let (mut pointers, digits): (Vec<_>, Vec<_>) =
        (param.split_whitespace()).partition(|word| word.starts_with("ptr="));
    if param.len() <= LONGEST_ARGUMENT && pointers.len() + digits.len() == 1 {
        return param.into();
    }
    let bytes = counted(digits.concat().len() / 2 + 8 * pointers.len(), "byte");
    pointers.sort_unstable();
    pointers.dedup();
    match &pointers[..] {
        [] if digits.is_empty() => "(the runtime's)".into(),
        [] => format!("({bytes})"),
        _ => format!("({bytes} with {})", some_of(&pointers, " ")),
    }
}

/// Variables that stayed as they were are only counted, since a library's image has hundreds.
fn parts_table(parts: &[RecordedPart], console: &Console) -> String {
    let (quiet, shown): (Vec<_>, Vec<_>) =
        (parts.iter()).partition(|part| part.is_variable && part.changed_bytes == Some(0));
    let mut grid = table(console);
    grid.set_header(["buffer", "address", "size", "bytes changed"]);
    for part in shown {
        let kind = if part.is_variable { " (variable)" } else { "" };
        grid.add_row([
            on_one_line(&part.name) + kind,
            format!("{:#x}", part.address),
            binary_size(part.bytes),
            (part.changed_bytes).map_or("-".into(), |count| count.to_string()),
        ]);
    }
    let mut text = grid.to_string();
    if !quiet.is_empty() {
        let names = Vec::from_iter(quiet.iter().map(|part| on_one_line(&part.name)));
        text += &format!("\nunchanged variables: {}", some_of(&names, ", "));
    }
    text
}
