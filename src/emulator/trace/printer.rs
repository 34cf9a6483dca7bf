//! Words the steps of a trace.

use super::TracedWave;
use super::lanes::{Notation, list};
use super::recorder::{Ending, Step, Value};
use crate::emulator::engine::frontend::Frontend;
use crate::emulator::engine::instruction::{File, Role};
use crate::emulator::findings::Sites;
use crate::text::{counted, on_one_line};
use std::collections::HashMap;
use std::io::{self, BufWriter, Write};
use std::sync::mpsc::Receiver;

/// Values follow their instruction at this column if they fit in a line, and else each takes a line of its own.
const VALUE_COLUMN: usize = 56;
const LINE_COLUMNS: usize = 120;
const VALUE_INDENT: usize = 14;

/// What is the same each time that an instruction runs.
struct Heading {
    instruction: String,
    source: Option<String>,
}

impl Heading {
    fn of(pc: u64, sites: &Sites) -> Self {
        let location = sites.location(pc);
        let text = sites.dispatch.frontend.instruction_text(pc);
        let with_text = |source| match &location.text {
            Some(text) => format!("{source}: {}", text.trim()),
            None => source,
        };
        Self {
            instruction: match location.ptx_line {
                Some(line) => format!("  {line:8}  {text}"),
                None => format!("  {:#8x}  {text}", location.pc),
            },
            source: location
                .source
                .clone()
                .map(with_text)
                .map(|line| on_one_line(&line)),
        }
    }
}

/// Returns when every sender has gone, or at the first failure to write.
pub fn print(
    wave: TracedWave,
    sites: &Sites,
    steps: Receiver<Step>,
    out: impl Write,
) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, out);
    let (mut headings, mut source) = (HashMap::new(), None);
    let (mut count, mut ending) = (0u64, Ending::Ran);
    writeln!(out, "trace of {wave}")?;
    loop {
        let step = match steps.try_recv() {
            Ok(step) => step,
            // The wave may be held up for long, so the reader gets what there is.
            Err(_) => match out.flush().map(|()| steps.recv())? {
                Ok(step) => step,
                Err(_) => break,
            },
        };
        let heading = headings
            .entry(step.pc)
            .or_insert_with(|| Heading::of(step.pc, sites));
        if let Some(line) = heading
            .source
            .as_ref()
            .filter(|&line| source.as_ref() != Some(line))
        {
            writeln!(out, "{line}")?;
            source = Some(line.clone());
        }
        print_step(
            &heading.instruction,
            &step,
            sites.dispatch.frontend,
            &mut out,
        )?;
        (count, ending) = (count + 1, step.ending);
    }
    let instructions = counted(count, "instruction");
    match (count, ending) {
        (0, _) => writeln!(
            out,
            "end of the trace: the run stopped before the wave started"
        ),
        (_, Ending::EndsWave) => {
            writeln!(out, "end of the trace: the wave ended after {instructions}")
        }
        (_, Ending::Ran) => writeln!(
            out,
            "end of the trace: the run stopped after {instructions}"
        ),
        (_, Ending::Unfinished) => writeln!(
            out,
            "end of the trace: the run stopped in the last of {instructions}"
        ),
    }?;
    out.flush()
}

fn print_step(
    instruction: &str,
    step: &Step,
    frontend: &dyn Frontend,
    out: &mut impl Write,
) -> io::Result<()> {
    let reads = step.reads.iter().map(|value| (value, "="));
    let writes = step.writes.iter().map(|value| (value, "<-"));
    let mut items = Vec::new();
    for (value, sign) in reads.chain(writes) {
        for item in items_of(value, sign, (frontend, step.pc)) {
            if !items.contains(&item) {
                items.push(item);
            }
        }
    }
    let line = format!("{instruction:0$}  {1}", VALUE_COLUMN - 2, items.join("; "));
    if line.len() <= LINE_COLUMNS || items.is_empty() {
        return writeln!(out, "{}", line.trim_end());
    }
    writeln!(out, "{instruction}")?;
    items
        .iter()
        .try_for_each(|item| writeln!(out, "{:VALUE_INDENT$}{item}", ""))
}

/// `v1 = [...]` for each register, or for each pair that is one number.
fn items_of(value: &Value, sign: &str, (frontend, pc): (&dyn Frontend, u64)) -> Vec<String> {
    let used = &value.used;
    let is_number =
        used.kind.words() == 2 || used.role == Role::Address || used.file != File::Vector;
    let step = if is_number && value.words.len() == 2 {
        2
    } else {
        1
    };
    // Of a register that is not used whole, only a half or a byte is cut out.
    let (shift, bits) = match (used.bits.trailing_zeros(), used.bits.count_ones()) {
        (shift @ (0 | 8 | 16 | 24), bits @ (8 | 16)) if used.bits >> shift == (1 << bits) - 1 => {
            (shift, bits)
        }
        _ => (0, 32 * step as u32),
    };
    let suffix = match (shift, bits) {
        (_, 8) => format!(".b{}", shift / 8),
        (0, 16) => ".l".to_owned(),
        (_, 16) => ".h".to_owned(),
        _ => String::new(),
    };
    let notation = match used.file {
        File::LaneMask => Notation::Mask,
        // A pair is mostly a mask or an address.
        File::Scalar if bits == 64 && !used.kind.is_float() => Notation::Mask,
        _ => Notation::of(used.kind, bits),
    };
    let item = |(first, words): (u16, &[Vec<u32>])| {
        let number = |lane: usize| {
            let whole = words
                .iter()
                .rfold(0, |high: u64, word| high << 32 | u64::from(word[lane]));
            whole >> shift & u64::MAX >> (64 - bits)
        };
        let text = match used.file {
            File::Vector => {
                let lanes = (0..words[0].len())
                    .map(|lane| (value.lanes >> lane & 1 != 0).then(|| number(lane)));
                list(&Vec::from_iter(lanes), notation)
            }
            _ => notation.text(number(0)),
        };
        let name = frontend.registers_name(pc, used.file, first..first + step as u16)?;
        Some(format!("{name}{suffix} {sign} {text}"))
    };
    let firsts = used.registers.clone().step_by(step);
    firsts
        .zip(value.words.chunks(step))
        .filter_map(item)
        .collect()
}
