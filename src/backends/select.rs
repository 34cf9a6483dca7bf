//! What `--device` names, and which device a launch gets.

use super::cuda::Cuda;
use super::emu::Emulator;
use super::hsa::Hsa;
use super::{Backend, DeviceInfo, Unavailable};
use crate::arch::{Target, Vendor, device_clause};
use crate::error::ErrorKind;
use crate::watchdog;
use anyhow::Result;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

/// The back ends for real GPUs.
pub const HARDWARE: &[&dyn Backend] = &[
    &Cuda,
    &Hsa,
    #[cfg(feature = "hip")]
    &super::hip::Hip,
];

/// Those that a launch tries, in this order, when it names none. HIP would offer HSA's GPUs again.
const AUTOMATIC: [&dyn Backend; 2] = [&Cuda, &Hsa];

/// Back ends that need the Cargo feature of the same name. A build without it still knows the name.
const OPTIONAL: [&str; 1] = ["hip"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Selector {
    /// `gpu`: any real one.
    AnyGpu,
    /// `cuda`, `emu`: any device of that back end.
    Backend(String),
    /// `cuda:0`, `emu:gfx1030`.
    Id(String),
    /// In the full lower-case form, `0000:3b:00.0`.
    PciAddress(String),
    /// A UUID or the start of one, as `CUDA_VISIBLE_DEVICES` also allows.
    Uuid(String),
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.to_lowercase();
        let (backend, rest) = lower
            .split_once(':')
            .map_or((&*lower, None), |(backend, rest)| (backend, Some(rest)));
        let is_uuid = |rest: &str| {
            !rest.is_empty() && rest.chars().all(|c| c.is_ascii_hexdigit() || c == '-')
        };
        let is_emulator = backend == Emulator.name();
        let is_hardware =
            OPTIONAL.contains(&backend) || HARDWARE.iter().any(|own| own.name() == backend);
        let uuid = lower.strip_prefix("gpu-").or(lower.strip_prefix("mig-"));
        let id = |index: u32| Self::Id(format!("{backend}:{index}"));
        match rest {
            None if backend == "gpu" => Some(Self::AnyGpu),
            None if is_hardware || is_emulator => Some(Self::Backend(backend.into())),
            Some(index) if is_hardware => index.parse().ok().map(id),
            Some(arch) if is_emulator && arch.starts_with("gfx") => Some(Self::Id(lower.clone())),
            // `sm_90a` names code, and its processor is sm_90.
            Some(arch) if is_emulator => {
                let target = arch.parse::<Target>().ok();
                target.map(|target| Self::Id(format!("{backend}:{}", target.arch())))
            }
            _ if uuid.is_some_and(is_uuid) => Some(Self::Uuid(text.into())),
            _ => pci_address(&lower).map(Self::PciAddress),
        }
        .ok_or_else(|| {
            format!(
                "`{text}` names no device: use cuda:0, hsa:0, hip:0, a PCI address, a UUID, gpu, emu, \
                 emu:sm_90 or emu:gfx90a, as `offload info` lists them"
            )
        })
    }
}

/// `lspci` leaves the domain out, and `nvidia-smi` writes it with eight digits.
fn pci_address(text: &str) -> Option<String> {
    let (slot, function) = text.split_once('.')?;
    let hex = |part| u32::from_str_radix(part, 16).ok();
    let parts: Vec<_> = slot.split(':').map(hex).collect::<Option<_>>()?;
    let (domain, bus, device) = match parts[..] {
        [bus, device] => (0, bus, device),
        [domain, bus, device] => (domain, bus, device),
        _ => return None,
    };
    Some(format!(
        "{domain:04x}:{bus:02x}:{device:02x}.{:x}",
        hex(function)?
    ))
}

impl fmt::Display for Selector {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AnyGpu => formatter.write_str("gpu"),
            Self::Backend(text) | Self::Id(text) | Self::PciAddress(text) | Self::Uuid(text) => {
                formatter.write_str(text)
            }
        }
    }
}

impl Selector {
    pub fn matches(&self, device: &DeviceInfo) -> bool {
        match self {
            Self::AnyGpu => !device.is_emulated(),
            Self::Backend(name) => device.backend == *name,
            Self::Id(id) => device.id == *id,
            Self::PciAddress(address) => device.pci_address.as_ref() == Some(address),
            Self::Uuid(start) => (device.uuid.as_ref())
                .is_some_and(|uuid| uuid.to_lowercase().starts_with(&start.to_lowercase())),
        }
    }

    /// The back end that the selector names, if it names one.
    pub fn backend(&self) -> Option<&str> {
        match self {
            Self::Backend(text) | Self::Id(text) => text.split(':').next(),
            _ => None,
        }
    }

    pub fn is_emulator(&self) -> bool {
        self.backend() == Some(Emulator.name())
    }

    /// Whose code the back end that it names runs, if it names one that this build has. For the emulator it is that of
    /// the first device that it allows, which a file with both vendors' code gets.
    pub fn vendor(&self) -> Option<Vendor> {
        self.backend()?;
        let backend = self.backends().ok()?[0];
        let first = || {
            backend
                .devices()
                .ok()?
                .into_iter()
                .find(|it| self.matches(it))
        };
        backend.vendor().or_else(|| Some(first()?.vendor))
    }

    /// The back ends that could have such a device.
    pub fn backends(&self) -> Result<Vec<&'static dyn Backend>> {
        let Some(name) = self.backend() else {
            return Ok(HARDWARE.to_vec());
        };
        let mut all = HARDWARE.iter().copied().chain([&Emulator as &dyn Backend]);
        match all.find(|backend| backend.name() == name) {
            Some(backend) => Ok(vec![backend]),
            None => Err(ErrorKind::NoDevice.error(format!(
                "this build has no {name} back end; use -d hsa:N, or install with `--features {name}`"
            ))),
        }
    }
}

/// The device for a launch.
#[derive(Clone)]
pub struct Choice {
    pub backend: &'static dyn Backend,
    pub device: DeviceInfo,
    /// The devices of this back end that the process can see, this one included.
    pub device_count: u32,
    /// Why the emulator stands in, when the user did not ask for it.
    pub emulated_because: Option<String>,
}

/// The first device that the selector allows and that `fits` accepts. `vendors` are
/// those with an image in the file; no other vendor's driver is started unless it is asked for.
/// `timeout` is the user's, which sets how long each driver gets to answer.
pub fn choose_within(
    selector: Option<&Selector>,
    vendors: &[Vendor],
    timeout: Option<Duration>,
    fits: &dyn Fn(&DeviceInfo) -> Result<(), String>,
) -> Result<Choice> {
    let allowed = selector.unwrap_or(&Selector::AnyGpu);
    let mut search = Search {
        selector: allowed,
        vendors: vendors.into(),
        fits,
        objections: Vec::new(),
    };
    let backends = if *allowed == Selector::AnyGpu {
        let is_wanted =
            |backend: &&dyn Backend| vendors.iter().any(|&it| backend.vendor() == Some(it));
        AUTOMATIC.into_iter().filter(is_wanted).collect()
    } else {
        allowed.backends()?
    };
    let (mut absent, may_stand_in) = (Vec::new(), selector.is_none());
    for backend in backends {
        // The driver stays loaded in this process, ready for `Backend::open`.
        let ask = move || match may_stand_in.then(|| backend.absence()).flatten() {
            Some(why) => Err(why),
            None => Ok(backend.devices()),
        };
        let unanswered = |why| Ok(Err(Unavailable::unanswered(backend.name(), why)));
        match watchdog::within(watchdog::driver_limit(timeout), ask).unwrap_or_else(unanswered) {
            Ok(listed) => {
                if let Some(choice) = search.among(backend, listed)? {
                    return Ok(choice);
                }
            }
            Err(why) => absent.push((backend, why)),
        }
    }
    let emulator = Selector::Backend(Emulator.name().into());
    search.selector = &emulator;
    for (backend, why) in absent {
        search.objections.push(format!("{}: {why}", backend.name()));
        search.vendors = Vec::from_iter(backend.vendor());
        if let Some(mut choice) = search.among(&Emulator, Emulator.devices())? {
            choice.emulated_because = Some(why);
            return Ok(choice);
        }
    }
    let emulator_fits = Emulator
        .devices()?
        .iter()
        .any(|device| fits(device).is_ok());
    let advice = match emulator_fits && !allowed.is_emulator() {
        true => "\nTo run it in the emulator instead, add `-d emu`.",
        false => "",
    };
    Err(ErrorKind::NoDevice.error(format!(
        "no device can run this kernel:\n  {}{advice}",
        search.objections.join("\n  ")
    )))
}

struct Search<'a> {
    selector: &'a Selector,
    /// Those whose devices count, where the selector leaves that open.
    vendors: Vec<Vendor>,
    fits: &'a dyn Fn(&DeviceInfo) -> Result<(), String>,
    objections: Vec<String>,
}

impl Search<'_> {
    fn among(
        &mut self,
        backend: &'static dyn Backend,
        listed: Result<Vec<DeviceInfo>, Unavailable>,
    ) -> Result<Option<Choice>> {
        let name = backend.name();
        let devices = match listed {
            Ok(devices) => devices,
            Err(Unavailable { reason, fix, .. }) => {
                let fix = fix.map_or(String::new(), |fix| format!("; {fix}"));
                self.objections.push(format!("{name}: {reason}{fix}"));
                return Ok(None);
            }
        };
        let mut named: Vec<_> = devices
            .iter()
            .filter(|device| self.selector.matches(device))
            .collect();
        let is_wanted = |device: &&DeviceInfo| self.vendors.contains(&device.vendor);
        if named.iter().any(is_wanted) {
            named.retain(is_wanted);
        }
        if let (Selector::Uuid(start), [_, _, ..]) = (self.selector, &named[..]) {
            anyhow::bail!(ambiguous_uuid(start, &named));
        }
        let count = devices.len() as u32;
        let mut objections = Vec::new();
        for device in named {
            let Err(why) = (self.fits)(device) else {
                return Ok(Some(Choice {
                    backend,
                    device: device.clone(),
                    device_count: if device.is_emulated() { 1 } else { count },
                    emulated_because: None,
                }));
            };
            objections.push((device, why));
        }
        let ids: Vec<_> = devices.iter().map(|device| &*device.id).collect();
        let (selector, ids) = (self.selector, ids.join(", "));
        match &objections[..] {
            [] => (self.objections).push(format!("{name}: there is no {selector}, only {ids}")),
            // One line stands for all the emulator's targets, so it must not name the first alone.
            [(first, why), _, ..] if first.is_emulated() => {
                // Of several launches, the one that no target runs is to blame.
                let is_general =
                    |(it, why): &&(&DeviceInfo, String)| !why.contains(&device_clause(&it.arch));
                let why = objections.iter().find(is_general).map_or(why, |it| &it.1);
                let mut line = why.replace(&device_clause(&first.arch), "");
                if line != *why {
                    let targets: Vec<_> = objections.iter().map(|(it, _)| &*it.arch).collect();
                    line += &format!(", and the emulator runs only {}", targets.join(", "));
                }
                self.objections.push(format!("{name}: {line}"));
            }
            _ => {
                for (device, why) in objections {
                    self.objections.push(format!("{}: {why}", device.id));
                }
            }
        }
        Ok(None)
    }
}

/// The partitions of one AMD GPU can share its UUID, and then a longer prefix would not help.
fn ambiguous_uuid(start: &str, devices: &[&DeviceInfo]) -> String {
    let (count, mut list) = (devices.len(), String::new());
    for device in devices {
        list += &format!("\n  {}", device.id);
        for name in [&device.pci_address, &device.uuid].into_iter().flatten() {
            list += &format!("  {name}");
        }
    }
    if devices.iter().all(|device| device.uuid == devices[0].uuid) {
        format!(
            "{count} devices share the UUID {start}, as partitions of one GPU do; \
             name one by number or address:{list}"
        )
    } else {
        format!("{count} devices have a UUID that starts with {start}; name one of them:{list}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn partitions_that_share_a_uuid_are_listed_by_number_and_address() {
        let mut devices = Emulator.devices().unwrap();
        for (index, device) in devices.iter_mut().enumerate() {
            device.id = format!("hsa:{index}");
            device.pci_address = Some(format!("0000:01:00.{index}"));
            device.uuid = Some(format!("GPU-ab{}", index / 2));
        }
        let shared = ambiguous_uuid("GPU-ab0", &[&devices[0], &devices[1]]);
        assert!(shared.contains("share the UUID") && shared.contains("hsa:1  0000:01:00.1"));
        let distinct = ambiguous_uuid("GPU-ab", &[&devices[1], &devices[2]]);
        assert!(!distinct.contains("share") && distinct.contains("GPU-ab1"));
    }
}
