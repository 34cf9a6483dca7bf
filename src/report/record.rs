//! The text of `record`: the list of kernels, or what was recorded and how it replayed.

use super::{Console, Report};
use crate::error::Exit;
use crate::image::short_name;
use crate::record::{KernelUse, NAME_WIDTH, Shape, Summary, Verdict};
use crate::text::{axes, binary_size, counted, first_of, on_one_line, shell_word};
use comfy_table::{CellAlignment, Table, presets};

/// The most geometries that are shown for one kernel, and launches for one recording.
const MOST_GEOMETRIES: usize = 4;
const MOST_LAUNCHES: usize = 20;

impl Report for Summary {
    fn text(&self, console: &Console) -> String {
        // In a pipe a name stays whole, for `grep`.
        let width = console
            .width()
            .map_or(usize::MAX, |columns| usize::from(columns).max(120) - 65);
        let mut lines = Vec::new();
        if let Some(kernels) = self.kernels.as_ref().filter(|kernels| !kernels.is_empty()) {
            lines.push(listing(kernels, width));
        }
        if let Some(recording) = &self.recording {
            lines.push(format!(
                "recorded {}: {} of device memory, stored in {}",
                on_one_line(&recording.path),
                binary_size(recording.memory_bytes),
                binary_size(recording.stored_bytes)
            ));
            let launches = (recording.launches.iter()).map(|launch| {
                format!(
                    "{}  {}",
                    short_name(&launch.demangled, width.min(NAME_WIDTH)),
                    shape_text(launch.shape)
                )
            });
            lines.push(format!(
                "  {}",
                first_of(MOST_LAUNCHES, &Vec::from_iter(launches), "\n  ")
            ));
            lines.extend(
                recording
                    .not_replayable
                    .iter()
                    .map(|why| format!("not replayable: {why}")),
            );
        }
        if let Some((replay, recording)) = self.replay.as_ref().zip(self.recording.as_ref()) {
            let path = shell_word(&recording.path);
            lines.push(match replay.verdict {
                Verdict::Matched => {
                    format!("replay: matched bit for bit; try `offload bench {path}`")
                }
                Verdict::Differed => {
                    format!("replay: DIFFERED from the program; see `offload run {path}`")
                }
                Verdict::Unchanged => String::from(
                    "replay: shows nothing, since the launch changed no byte in the program, and was not seen to \
                     write any. Try another --nth"
                ),
                Verdict::Failed if replay.went_as_in_program => {
                    format!("replay: the kernel does not finish here either; see `offload run {path}`")
                }
                Verdict::Failed => format!("replay: FAILED; see `offload run {path}`"),
            });
            lines.extend(
                (replay.problems.iter())
                    .filter(|_| replay.verdict != Verdict::Unchanged)
                    .map(|problem| format!("  {}", problem.replace('\n', "\n    "))),
            );
            lines.extend(
                replay
                    .possible_causes
                    .iter()
                    .map(|cause| format!("  possible cause: {cause}")),
            );
        }
        lines.extend(self.notes.iter().map(|note| format!("note: {note}")));
        if self.error.is_some() {
            lines.push("nothing was recorded".into());
        }
        lines.join("\n")
    }

    fn exit(&self) -> Exit {
        self.exit()
    }
}

fn shape_text(shape: Shape) -> String {
    let mut text = format!("--grid {} --block {}", axes(shape.grid), axes(shape.block));
    text.extend(
        shape
            .cluster
            .map(|cluster| format!(" --cluster {}", axes(cluster))),
    );
    text.extend((shape.dyn_shared > 0).then(|| format!(" --dyn-shared {}", shape.dyn_shared)));
    text
}

/// A line for each of a kernel's commonest geometries.
fn listing(kernels: &[KernelUse], name_width: usize) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.set_header([
        "launches",
        "in graphs",
        "--nth",
        "grid",
        "block",
        "cluster",
        "dyn-shared",
    ]);
    let mut names = vec!["kernel".to_owned()];
    for kernel in kernels {
        let mut geometries = Vec::from_iter(&kernel.geometries);
        geometries.sort_by_key(|it| std::cmp::Reverse(it.launches));
        let shown = if geometries.len() > MOST_GEOMETRIES {
            MOST_GEOMETRIES - 1
        } else {
            geometries.len()
        };
        let (shown, rest) = geometries.split_at(shown);
        for it in shown {
            let Shape {
                grid,
                block,
                cluster,
                dyn_shared,
            } = it.shape;
            let counts =
                [it.launches, it.launches_in_graphs, it.nth].map(|count| count.to_string());
            let shape = [
                axes(grid),
                axes(block),
                cluster.map_or("-".into(), axes),
                dyn_shared.to_string(),
            ];
            table.add_row(counts.into_iter().chain(shape));
        }
        if !rest.is_empty() {
            let launches: u64 = rest.iter().map(|it| it.launches).sum();
            let in_graphs: u64 = rest.iter().map(|it| it.launches_in_graphs).sum();
            table.add_row([
                launches.to_string(),
                in_graphs.to_string(),
                String::new(),
                format!("{} others", rest.len()),
            ]);
        }
        names.resize(
            table.row_count() + 1,
            short_name(&kernel.demangled, name_width),
        );
    }
    for column in table.column_iter_mut() {
        column.set_cell_alignment(CellAlignment::Right);
        column.set_padding((0, 2));
    }
    let mut text = String::from_iter(
        table
            .lines()
            .zip(names)
            .map(|(row, name)| format!("{row}{name}\n")),
    );
    let launches: u64 = kernels.iter().map(|kernel| kernel.launches).sum();
    let plural = if launches == 1 { "" } else { "es" };
    text.push_str(&format!(
        "{launches} launch{plural} of {}",
        counted(kernels.len(), "kernel")
    ));
    text
}
