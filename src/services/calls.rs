//! The functions that PTX declares and NVIDIA's driver supplies. The emulator calls them for one thread at a time.

use super::channel::Host;
use super::format::{Format, Kind, MAX_CALL_BYTES, Value, check_length, number};
use super::output::Stream;
use super::stop::Served;
use crate::emulator::ptx::Call;
use crate::finding::{Finding, FindingKind};

/// What `cudaLimitMallocHeapSize` is until a program sets it.
pub const DEFAULT_HEAP_BYTES: u64 = 8 << 20;

pub fn answer(call: &Call, host: &mut Host, heap_bytes: u64) -> Served<u64> {
    match (call.name, call.arguments) {
        ("vprintf", &[format, arguments, ..]) => print(call, format, arguments, host),
        ("__assertfail", &[condition, file, line, function, ..]) => {
            let text = |address| {
                Ok::<_, Box<Finding>>(String::from_utf8_lossy(&string(call, address)?).into_owned())
            };
            let (condition, file, function) = (text(condition)?, text(file)?, text(function)?);
            let [group, thread] =
                [call.group, call.thread].map(|[x, y, z]| format!("[{x},{y},{z}]"));
            let line = line as u32;
            let message = format!(
                "{file}:{line}: {function}: block: {group}, thread: {thread} Assertion `{condition}` failed.\n"
            );
            host.output.print(Stream::Error, message.as_bytes(), None);
            Err(Finding::new(FindingKind::Trap, "an assertion failed").into())
        }
        ("malloc", &[bytes]) => Ok(host.heap.allocate_within(host.memory, bytes, heap_bytes)),
        ("free", &[address]) => host.heap.free(host.memory, address).map(|()| 0),
        (name, _) => {
            let message = format!(
                "the kernel calls `{name}`, and of the driver's functions the emulator has only vprintf, __assertfail, \
                 malloc and free"
            );
            Err(Finding::new(FindingKind::Unsupported, message).into())
        }
    }
}

/// Each argument lies at the next multiple of its size. Gives their number, as CUDA's `printf` does.
fn print(call: &Call, format: u64, arguments: u64, host: &mut Host) -> Served<u64> {
    if format == 0 {
        return Ok(-1i32 as u32 as u64);
    }
    let format = string(call, format)?;
    let format = Format::parse(&format)?;
    if let Some(conversion) = format.first_beyond_cuda() {
        host.output.warn_once(&format!(
            "on a GPU, printf garbles the kernel's `{}` and what follows it: NVIDIA's takes at most 32 arguments, the \
             lengths h, l and ll, and no `.*`",
            conversion.escape_ascii()
        ));
    }
    let (mut offset, mut fetched, mut bytes) = (0u64, Vec::new(), 0);
    for slot in format.slots() {
        let size = if slot.kind == Kind::Int { 4 } else { 8 };
        offset = offset.next_multiple_of(size);
        let (address, word) = (arguments.wrapping_add(offset), &mut [0; 8][..size as usize]);
        if (call.read)(address, word) < word.len() {
            return unreadable(call, "an argument", address);
        }
        offset += size;
        let bits = number(word);
        let text = (slot.kind == Kind::String && bits != 0)
            .then(|| string(call, bits))
            .transpose()?;
        bytes += text.as_ref().map_or(0, Vec::len);
        check_length(bytes)?;
        fetched.push((bits, text));
    }
    let values = (fetched.iter())
        .map(|(bits, text)| text.as_deref().map_or(Value::Bits(*bits), Value::String));
    host.output
        .print(Stream::Out, &format.render(values)?, None);
    Ok(fetched.len() as u64)
}

/// The C string at a generic address, without its NUL.
fn string(call: &Call, address: u64) -> Served<Vec<u8>> {
    let (mut text, mut piece) = (Vec::new(), [0; 256]);
    while text.len() <= MAX_CALL_BYTES {
        let next = address.wrapping_add(text.len() as u64);
        let count = (call.read)(next, &mut piece);
        match piece[..count].iter().position(|&byte| byte == 0) {
            Some(end) => return Ok([&text, &piece[..end]].concat()),
            None if count == 0 => return unreadable(call, "a string", next),
            None => text.extend(&piece[..count]),
        }
    }
    check_length(text.len()).map(|()| text)
}

fn unreadable<T>(call: &Call, what: &str, address: u64) -> Served<T> {
    let message = format!(
        "{} reads {what} at address {address:#x}, which is out of bounds",
        call.name
    );
    let mut finding = Finding::new(FindingKind::GlobalOutOfBounds, message);
    finding.address = Some(address);
    Err(finding.into())
}
