//! What `inspect` says of a launch file or a recording. It needs no device, and gives values as the file has them.

use super::bind::buffer::Buffer;
use super::bind::recorded;
use super::file::{DEFAULT_MAX_BYTES, Document, Launch, Recorded, Value, Values};
use super::summary::RecordingSummary;
use super::sweep;
use crate::backends::Region;
use crate::data::ElementType;
use crate::data::parallel::{in_order, pieces};
use crate::image::demangle;
use anyhow::{Context, Result};
use serde::Serialize;
use std::collections::BTreeSet;
use std::path::PathBuf;

#[derive(Debug, Serialize)]
pub struct Description {
    pub path: String,
    pub format: u32,
    pub launches: Vec<DescribedLaunch>,
    pub buffers: Vec<String>,
    pub expect: Vec<String>,
    pub sweep: Vec<String>,
    pub recording: Option<RecordingSummary>,
    /// A recording's buffers, and then its variables.
    pub recorded: Vec<RecordedPart>,
    /// Each image that is launched from at any point of the file's sweep, with its kernel.
    #[serde(skip)]
    pub sources: BTreeSet<(PathBuf, Option<String>)>,
}

#[derive(Debug, Serialize)]
pub struct DescribedLaunch {
    pub file: Option<String>,
    pub kernel: Option<String>,
    pub demangled: Option<String>,
    /// The keys that shape it, as they would be given as flags.
    pub flags: Vec<String>,
    /// Its `args`, or its `params`.
    pub arguments: Vec<String>,
    pub globals: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct RecordedPart {
    pub name: String,
    pub is_variable: bool,
    pub address: u64,
    pub bytes: u64,
    /// Not counted in a recording that is over the default of `--max-size`.
    pub changed_bytes: Option<u64>,
}

fn texts<const ARE_PAIRS: bool>(values: &Values<ARE_PAIRS>) -> Vec<String> {
    values.0.iter().map(|value| value.text.clone()).collect()
}

impl Description {
    pub fn of(document: &Document) -> Result<Self> {
        let (keys, recorded) = (&document.keys, Recorded::open(document)?);
        let mut sources = BTreeSet::new();
        let templates = [toml::to_string(keys)?];
        for point in sweep::points(&texts(&keys.sweep), &templates, &[])? {
            let text = |value: &Value| point.substitute(&value.text);
            for launch in &keys.launches {
                if let Some(file) = &launch.file {
                    let path = document.image(&text(file)).context(document.place(file))?;
                    sources.insert((path, launch.kernel.as_ref().map(text)));
                }
            }
        }
        Ok(Self {
            path: document.path.display().to_string(),
            format: keys.format.text.parse()?,
            launches: keys.launches.iter().map(DescribedLaunch::of).collect(),
            buffers: texts(&keys.buffers),
            expect: texts(&keys.expect),
            sweep: texts(&keys.sweep),
            recording: recorded.as_ref().map(RecordingSummary::of),
            recorded: (recorded.as_ref().map(parts).transpose()?).unwrap_or_default(),
            sources,
        })
    }
}

impl DescribedLaunch {
    fn of(launch: &Launch) -> Self {
        let text = |value: &Option<Value>| Some(value.as_ref()?.text.clone());
        let keys = [
            ("grid", &launch.grid),
            ("block", &launch.block),
            ("cluster", &launch.cluster),
            ("dyn-shared", &launch.dyn_shared),
            ("stack", &launch.stack),
            ("num-teams", &launch.num_teams),
            ("thread-limit", &launch.thread_limit),
            ("trip-count", &launch.trip_count),
            ("dyn-shared-fallback", &launch.dyn_shared_fallback),
            ("launch-env", &launch.launch_env),
        ];
        let flags = keys.map(|(key, value)| Some(format!("--{key} {}", text(value)?)));
        let flags = (flags.into_iter()).chain([launch.cooperative.then(|| "--cooperative".into())]);
        Self {
            file: text(&launch.file),
            kernel: text(&launch.kernel),
            demangled: text(&launch.kernel).map(|name| demangle(&name).unwrap_or(name)),
            flags: flags.flatten().collect(),
            arguments: texts(launch.params.as_ref().unwrap_or(&launch.args)),
            globals: texts(&launch.global),
        }
    }
}

fn parts(recorded: &Recorded) -> Result<Vec<RecordedPart>> {
    let of_buffer = |buffer: Buffer| {
        let (address, bytes) = (buffer.recorded?.address, buffer.array.bytes());
        Some((buffer.name, Region { address, bytes }, false))
    };
    let buffers = recorded::plain_buffers(recorded)?.into_iter();
    let variables = recorded.keys.variables.iter().map(|variable| {
        let name = demangle(&variable.name).unwrap_or_else(|| variable.name.clone());
        (name, variable.region(), true)
    });
    let is_small = recorded.bytes() <= DEFAULT_MAX_BYTES;
    let part = |(name, region, is_variable): (_, Region, _)| {
        Ok(RecordedPart {
            name,
            is_variable,
            address: region.address,
            bytes: region.bytes,
            changed_bytes: (is_small.then(|| changed_bytes(recorded, region))).transpose()?,
        })
    };
    let all = buffers.filter_map(of_buffer).chain(variables);
    all.map(part).collect()
}

fn changed_bytes(recorded: &Recorded, region: Region) -> Result<u64> {
    let mut touched: Vec<_> = pieces(region.bytes).collect();
    touched.retain(|&(offset, length)| {
        (recorded.after).may_touch(region.address + offset, length as u64)
    });
    let count = |(offset, length), (before, after): &mut (Vec<u8>, Vec<u8>)| {
        recorded.read_before(region.address + offset, length, before)?;
        after.clone_from(before);
        recorded.after.apply(region.address + offset, after)?;
        Ok(ElementType::U8.count_differing(after, before))
    };
    let mut total = 0;
    in_order(touched.into_iter().map(Ok), count, |count| {
        total += count;
        Ok(())
    })?;
    Ok(total)
}
