//! One field of each device, for scripts.

use crate::backends::DeviceInfo;
use crate::error::Exit;
use crate::report::{Console, Report};
use anyhow::{Result, bail};
use serde::Serialize;
use serde_json::{Map, Value};

#[derive(Serialize)]
pub struct FieldReport {
    field: String,
    values: Vec<Reading>,
    #[serde(skip)]
    names_hosts: bool,
}

#[derive(Serialize)]
struct Reading {
    host: String,
    id: String,
    value: Value,
}

/// A device's JSON object.
pub fn fields(device: &DeviceInfo) -> Map<String, Value> {
    match serde_json::to_value(device) {
        Ok(Value::Object(fields)) => fields,
        _ => unreachable!("a structure with text keys serialises as an object"),
    }
}

/// A value with no quotes or brackets, as the flags that take such values spell it.
pub fn bare(value: &Value) -> String {
    match value {
        Value::String(text) => text.replace('\n', " "),
        Value::Array(items) if items.iter().all(Value::is_number) => {
            items.iter().map(bare).collect::<Vec<_>>().join(",")
        }
        other => other.to_string(),
    }
}

impl FieldReport {
    /// Each device comes with its host. The field must be one that some device has, or, so that a
    /// script also works on a host with no GPU, one that `example` has.
    pub fn new<'a>(
        field: &str,
        devices: impl Iterator<Item = (&'a str, &'a DeviceInfo)>,
        example: Option<&DeviceInfo>,
        names_hosts: bool,
    ) -> Result<Self> {
        let field = field.replace('-', "_");
        let mut known = example.map(fields).unwrap_or_default();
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

    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }
}

impl Report for FieldReport {
    fn text(&self, _console: &Console) -> String {
        let line = |Reading { host, id, value }: &Reading| match self.names_hosts {
            true => format!("{host} {id} {}\n", bare(value)),
            false => format!("{}\n", bare(value)),
        };
        self.values.iter().map(line).collect()
    }

    fn exit(&self) -> Exit {
        Exit::Fine
    }
}
