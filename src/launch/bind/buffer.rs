//! The user's buffers, and what is to become of each after the launch.

use super::syntax::Arrays;
use crate::data::{Array, Changes, Tolerance, shape_text};
use crate::launch::file::Recorded;
use crate::launch::request::Request;
use crate::text::some_of;
use anyhow::{Context, Result, bail, ensure};
use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

/// More elements than this are of use only to a program, which reads a saved file faster.
const PRINT_LIMIT: u64 = 1 << 24;

#[derive(Clone, Debug)]
pub struct Buffer {
    pub name: String,
    /// What it holds before the launch.
    pub array: Arc<Array>,
    /// Set when it is this device variable of the image, not an allocation.
    pub symbol: Option<String>,
    /// The position of the launch whose image has `symbol`. Unless it is recorded, it is set just ahead of that launch.
    pub step: usize,
    pub recorded: Option<RecordedBuffer>,
    /// It is the main side's, and the other side has not declared it.
    pub is_offered: bool,
    /// It is compared with nothing.
    pub is_ignored: bool,
    pub print: bool,
    pub saves: Vec<PathBuf>,
    pub expected: Option<Arc<Array>>,
    /// How far the result may differ from `expected`.
    pub tolerance: Tolerance,
}

/// A buffer that is part of a recording.
#[derive(Clone, Debug)]
pub struct RecordedBuffer {
    pub address: u64,
    /// Nothing gave it a type, so it is bytes, to which no tolerance applies.
    pub is_raw: bool,
    /// It starts with the user's contents, not the recording's.
    pub is_replaced: bool,
    /// Set if it should end as it did in this recording.
    pub reference: Option<Arc<Recorded>>,
    /// Its recorded contents, while results that they hold already are spoilt in [`Buffer::array`].
    pub unspoilt: Option<Arc<Array>>,
}

impl Buffer {
    pub fn new(name: String, array: Arc<Array>) -> Self {
        Self {
            name,
            array,
            symbol: None,
            step: 0,
            recorded: None,
            is_offered: false,
            is_ignored: false,
            print: false,
            saves: Vec::new(),
            expected: None,
            tolerance: Tolerance::default(),
        }
    }

    /// The same contents for the other side of `--against`, with nothing to be done about them yet.
    pub fn as_input(&self) -> Self {
        Self {
            recorded: (self.recorded.clone()).map(|it| RecordedBuffer {
                reference: None,
                ..it
            }),
            is_offered: self.recorded.is_none(),
            ..Self::new(self.name.clone(), self.array.clone())
        }
    }

    /// Lets a buffer that the main side offers stand for one that the other side declares.
    pub fn accept_as(&mut self, declared: &Self) -> Result<()> {
        let [main, other] = [&*self, declared].map(Self::shape_text);
        ensure!(
            main == other && declared.symbol.is_none(),
            "{} is {other} here but {main} on the main side; make them alike, or name them apart",
            self.name
        );
        self.is_offered = false;
        Ok(())
    }

    pub fn shape_text(&self) -> String {
        shape_text(&self.array.shape, self.array.element)
    }

    pub fn is_raw(&self) -> bool {
        self.recorded.as_ref().is_some_and(|it| it.is_raw)
    }

    /// The recording whose result it is checked against, and its address there.
    pub fn reference(&self) -> Option<(&Recorded, u64)> {
        let recorded = self.recorded.as_ref()?;
        Some((recorded.reference.as_deref()?, recorded.address))
    }

    /// False only if it is no part of a recording, or none of the changes is to it.
    pub fn is_touched_by(&self, changes: &Changes) -> bool {
        (self.recorded.as_ref()).is_some_and(|it| changes.may_touch(it.address, self.array.bytes()))
    }

    /// Makes a recorded buffer start with the user's contents.
    pub fn replace(&mut self, array: Arc<Array>) {
        self.array = array;
        if let Some(recorded) = &mut self.recorded {
            (recorded.is_raw, recorded.is_replaced) = (false, true);
        }
    }

    pub fn is_replaced(&self) -> bool {
        self.recorded.as_ref().is_some_and(|it| it.is_replaced)
    }

    pub fn is_spoilt(&self) -> bool {
        (self.recorded.as_ref()).is_some_and(|it| it.unspoilt.is_some())
    }

    /// Makes it start with these changes to the recording's contents, unless it starts with others.
    pub fn spoil(&mut self, recorded: &Recorded, spoils: &[Arc<Changes>]) -> Result<()> {
        let mut data = vec![recorded.before.clone()];
        data.extend(spoils.iter().filter(|it| self.is_touched_by(it)).cloned());
        let is_wanted = data.len() > 1 && !self.array.is_poisoned();
        if let Some(own) = self
            .recorded
            .as_mut()
            .filter(|it| is_wanted && !it.is_replaced)
        {
            let (element, shape) = (self.array.element, self.array.shape.clone());
            let spoilt = Array::recorded(element, shape, data, own.address)?;
            own.unspoilt = Some(std::mem::replace(&mut self.array, spoilt.into()));
        }
        Ok(())
    }

    pub fn unspoil(&mut self) {
        if let Some(array) = self.recorded.as_mut().and_then(|it| it.unspoilt.take()) {
            self.array = array;
        }
    }

    pub fn is_checked(&self) -> bool {
        self.expected.is_some() || self.reference().is_some()
    }

    /// Whether it is a variable that a launch after the first sets.
    pub fn is_set_later(&self) -> bool {
        self.step > 0 && self.recorded.is_none()
    }

    /// Which of `tolerance` applies to it.
    pub fn share_of(&self, tolerance: Tolerance, floats_are_compared: bool) -> Tolerance {
        match self.is_raw() {
            true => Tolerance::default(),
            false => tolerance.for_type(self.array.element, floats_are_compared),
        }
    }

    /// The contents before the launch, from byte `offset` on.
    pub fn initial(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        self.array.read_for_upload(offset, bytes)?;
        self.avoid_expected(offset, bytes)
    }

    /// Where `--expect` would accept the poison as a value, that element gets another one, so that
    /// a kernel which writes nothing cannot pass. The poison of the wider floats is a NaN with a
    /// payload of its own and needs no such care.
    fn avoid_expected(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        let element = self.array.element;
        let poison_is_a_value =
            self.array.is_poisoned() && (!element.is_float() || element.size() == 1);
        let Some(expected) = self.expected.as_ref().filter(|_| poison_is_a_value) else {
            return Ok(());
        };
        let mut wanted = vec![0; bytes.len()];
        expected.read(offset, &mut wanted)?;
        let poison = element.poison();
        let far_from_poison = poison ^ (0xc0 << (8 * element.size() - 8));
        let accepts_poison = self.tolerance.verdicts(element, bytes, &wanted);
        element.store_each(bytes, |index| {
            if accepts_poison[index as usize] {
                far_from_poison
            } else {
                poison
            }
        });
        Ok(())
    }

    /// What the piece that is `now` held before the launch. Only one that has changed is made again, in `scratch`.
    pub fn before<'a>(
        &self,
        offset: u64,
        now: &'a [u8],
        scratch: &'a mut Vec<u8>,
    ) -> Result<&'a [u8]> {
        if self.array.is_intact(offset, now) {
            return Ok(now);
        }
        scratch.resize(now.len(), 0);
        self.array.read(offset, scratch)?;
        self.avoid_expected(offset, scratch)?;
        Ok(scratch)
    }
}

/// The position of the buffer that a flag or a `ptr=` names.
pub fn position(buffers: &[Buffer], name: &str) -> Result<usize> {
    if let Some(position) = buffers.iter().position(|buffer| buffer.name == name) {
        return Ok(position);
    }
    let names: Vec<_> = buffers.iter().map(|buffer| &buffer.name).collect();
    ensure!(
        !names.is_empty(),
        "there is no buffer named `{name}`, nor any other; make one as {name}:1024xf32"
    );
    bail!(
        "there is no buffer named `{name}`; the buffers are {} (a device variable is one once --global sets it)",
        some_of(&names, ", ")
    )
}

/// Applies `--print`, `--save`, `--expect` and `--ignore`, and a recording's own result.
pub fn attach_outputs(
    buffers: &mut [Buffer],
    request: &Request,
    arrays: &mut Arrays,
) -> Result<()> {
    for name in &request.prints {
        let buffer = &mut buffers[position(buffers, name).context("--print")?];
        let count = buffer.array.count();
        ensure!(
            count <= PRINT_LIMIT,
            "--print {name}: it has {count} elements, and the limit is {PRINT_LIMIT}; use --save"
        );
        buffer.print = true;
    }
    for (name, path) in &request.saves {
        let buffer = &mut buffers[position(buffers, name).context("--save")?];
        buffer.saves.push(path.clone());
    }
    for (name, value) in &request.expects {
        let stream = position(buffers, name).with_context(|| expect_origin(request))?;
        let buffer = &mut buffers[stream];
        if buffer.expected.is_some() {
            bail!("--expect names {name} twice; give one value for it");
        }
        let key = format!(
            "expect {name} {} {stream} {} {:?} {value}",
            request.seed, buffer.array.element, buffer.array.shape
        );
        let expected = arrays.get(key, || {
            Array::expected(name, &buffer.array, value, request.seed, stream as u64)
        });
        let origin = match buffer.is_raw() {
            true => format!(
                "--expect {name}, which is bytes until --view {name}=SHAPExTYPE gives it a type"
            ),
            false => format!("--expect {name}"),
        };
        buffer.expected = Some(expected.context(origin)?);
    }
    mark_ignored(buffers, request).context("--ignore")?;
    for buffer in buffers
        .iter_mut()
        .filter(|it| it.expected.is_none() && !it.is_ignored)
    {
        if let Some(recorded) = buffer.recorded.as_mut().filter(|_| request.checks_recorded) {
            recorded.reference = request.recorded.clone();
        }
        // Otherwise the result is made from what the buffer began with, which spares unpacking that again.
        if let Some((recorded, address)) = buffer.reference().filter(|_| buffer.array.is_poisoned())
        {
            let (array, data) = (
                &buffer.array,
                [&recorded.before, &recorded.after].map(Arc::clone),
            );
            let result = Array::recorded(array.element, array.shape.clone(), data.into(), address)?;
            buffer.expected = Some(result.into());
        }
    }
    let checks_floats = (buffers.iter()).any(|it| it.is_checked() && it.array.element.is_float());
    for buffer in buffers.iter_mut() {
        buffer.tolerance = buffer.share_of(request.tolerance, checks_floats);
    }
    refuse_tolerance_on_bytes(buffers, request)
}

/// In TOML a key that follows the table `[expect]` falls into it, whatever was meant.
fn expect_origin(request: &Request) -> String {
    (request.launch_file.as_ref()).map_or("--expect".into(), |file| {
        format!(
            "--expect, or a key below [expect] in {} (others go above the first table)",
            file.display()
        )
    })
}

/// `all` is every buffer that has no `--expect`, unless one has that name.
fn mark_ignored(buffers: &mut [Buffer], request: &Request) -> Result<()> {
    for name in &request.ignores {
        match position(buffers, name) {
            Ok(position) => {
                let buffer = &mut buffers[position];
                ensure!(
                    buffer.expected.is_none(),
                    "--expect names {name} too; leave one out"
                );
                buffer.is_ignored = true;
            }
            Err(_) if name == "all" => {
                (buffers.iter_mut()).for_each(|it| it.is_ignored = it.expected.is_none())
            }
            // Another build may lack it.
            Err(_) if (request.recorded.as_ref()).is_some_and(|it| it.has_variable(name)) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

fn refuse_tolerance_on_bytes(buffers: &[Buffer], request: &Request) -> Result<()> {
    let Some(recorded) =
        (request.recorded.as_ref()).filter(|_| request.tolerance != Tolerance::default())
    else {
        return Ok(());
    };
    let is_result = |buffer: &&Buffer| match &buffer.recorded {
        _ if buffer.is_ignored || buffer.expected.is_some() => !buffer.is_ignored,
        Some(_) => buffer.is_touched_by(&recorded.after),
        None => true,
    };
    let results: Vec<_> = buffers.iter().filter(is_result).collect();
    if let Some(largest) = results.iter().max_by_key(|it| it.array.bytes())
        && results.iter().all(|it| it.is_raw())
    {
        bail!(
            "a tolerance is for numbers, and the recording has only bytes for its results; give all their type with \
             --view f32, or one with --view {}=bf16",
            largest.name
        );
    }
    Ok(())
}

/// Gives the other side's buffers what decides their poison on the main side, and what they are held to between
/// launches.
pub fn match_checks(buffers: &mut [Buffer], main: &[Buffer]) {
    let main: HashMap<_, _> = main.iter().map(|it| (&it.name, it)).collect();
    for buffer in buffers {
        if let Some(main) = main
            .get(&buffer.name)
            .filter(|it| it.shape_text() == buffer.shape_text())
        {
            (buffer.expected, buffer.tolerance) = (main.expected.clone(), main.tolerance);
            if let Some((own, main)) = buffer.recorded.as_mut().zip(main.recorded.as_ref()) {
                own.reference.clone_from(&main.reference);
            }
        }
    }
}
