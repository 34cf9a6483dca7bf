//! One field of each device, for scripts.

use crate::backends::emu::Emulator;
use crate::backends::{Backend, DeviceInfo};
use anyhow::{Result, bail};
use serde::Serialize;
use serde_json::{Map, Value};

#[derive(Serialize)]
pub struct FieldReport {
    pub field: String,
    pub values: Vec<Reading>,
    #[serde(skip)]
    pub names_hosts: bool,
}

#[derive(Serialize)]
pub struct Reading {
    pub host: String,
    pub id: String,
    pub value: Value,
}

/// A device's JSON object.
pub fn fields(device: &DeviceInfo) -> Map<String, Value> {
    match serde_json::to_value(device) {
        Ok(Value::Object(fields)) => fields,
        _ => unreachable!("a structure with text keys serialises as an object"),
    }
}

impl FieldReport {
    /// Each device comes with its host. The field must be one that some device has, or, so that a
    /// script also works on a host with no GPU, one that the emulator has.
    pub fn new<'a>(
        field: &str,
        devices: impl Iterator<Item = (&'a str, &'a DeviceInfo)>,
        names_hosts: bool,
    ) -> Result<Self> {
        let field = field.replace('-', "_");
        let mut known = Map::from_iter(Emulator.devices()?.iter().flat_map(fields));
        let mut values = Vec::new();
        for (host, device) in devices {
            let fields = fields(device);
            values.push(Reading {
                host: host.into(),
                id: device.id.clone(),
                value: fields.get(&field).cloned().unwrap_or_default(),
            });
            known.extend(fields);
        }
        if !known.contains_key(&field) {
            let names: Vec<_> = known.keys().map(String::as_str).collect();
            bail!(
                "no device here has a field `{field}`; they have {}",
                names.join(", ")
            );
        }
        Ok(Self {
            field,
            values,
            names_hosts,
        })
    }
}
