//! The result of `doctor`.

use super::{Console, Report, table};
use crate::backends::survey::{Checkup, Diagnosis, Severity, TestResult};
use crate::error::Exit;
use crate::text::counted;
use serde::Serialize;

#[derive(Serialize)]
pub struct DoctorReport {
    host: String,
    status: Status,
    devices: Vec<TestedDevice>,
    findings: Vec<Diagnosis>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Status {
    Ok,
    /// A GPU works, and something else does not.
    Degraded,
    NoDevice,
}

#[derive(Serialize)]
struct TestedDevice {
    id: String,
    backend: String,
    name: String,
    arch: String,
    pci_address: Option<String>,
    uuid: Option<String>,
    test: TestResult,
}

impl DoctorReport {
    pub fn new(host: String, checkup: Checkup) -> Self {
        let Checkup { devices, findings } = checkup;
        let status = if !devices.iter().any(|(_, test)| *test == TestResult::Passed) {
            Status::NoDevice
        } else if findings
            .iter()
            .any(|finding| finding.severity == Severity::Error)
        {
            Status::Degraded
        } else {
            Status::Ok
        };
        let devices = devices.into_iter().map(|(device, test)| TestedDevice {
            id: device.id,
            backend: device.backend,
            name: device.name,
            arch: device.arch,
            pci_address: device.pci_address,
            uuid: device.uuid,
            test,
        });
        Self {
            host,
            status,
            devices: devices.collect(),
            findings,
        }
    }

    fn device_table(&self, console: &Console) -> String {
        let mut table = table(console);
        table.set_header(["device", "name", "arch", "PCI address", "test launch"]);
        for device in &self.devices {
            let test = match device.test {
                TestResult::Passed => "passed",
                TestResult::Failed => "FAILED",
            };
            let address = device.pci_address.as_deref().unwrap_or("unknown");
            table.add_row([&device.id, &device.name, &device.arch, address, test]);
        }
        table.to_string()
    }

    fn verdict(&self) -> String {
        let passed = self
            .devices
            .iter()
            .filter(|device| device.test == TestResult::Passed)
            .count();
        let errors = self
            .findings
            .iter()
            .filter(|finding| finding.severity == Severity::Error)
            .count();
        let works = format!("{} passed the test launch", counted(passed, "device"));
        match self.status {
            Status::Ok => format!("{works} on {}.", self.host),
            Status::Degraded => format!(
                "{works} on {}, with {} to fix.",
                self.host,
                counted(errors, "error")
            ),
            Status::NoDevice
                if self
                    .findings
                    .iter()
                    .any(|finding| finding.cause.id == "device-not-found") =>
            {
                format!("The device that was named was not found on {}.", self.host)
            }
            Status::NoDevice => format!(
                "No working GPU was found on {}. AMD kernels still run in the emulator, with -d emu.",
                self.host
            ),
        }
    }
}

fn paragraph(finding: &Diagnosis) -> String {
    let severity = match finding.severity {
        Severity::Error => "error",
        Severity::Warning => "warning",
        Severity::Note => "note",
    };
    let cause = &finding.cause;
    let device = finding
        .device
        .as_ref()
        .map(|id| format!("{id}: "))
        .unwrap_or_default();
    let fix = cause
        .fix
        .as_ref()
        .map(|fix| format!("\n  fix: {fix}"))
        .unwrap_or_default();
    format!("{severity}[{}]: {device}{}{fix}", cause.id, cause.reason)
}

impl Report for DoctorReport {
    fn text(&self, console: &Console) -> String {
        let devices = (!self.devices.is_empty()).then(|| self.device_table(console));
        let findings = self.findings.iter().map(paragraph);
        let parts: Vec<_> = devices
            .into_iter()
            .chain(findings)
            .chain([self.verdict()])
            .collect();
        parts.join("\n")
    }

    fn exit(&self) -> Exit {
        match self.status {
            Status::Ok => Exit::Fine,
            Status::Degraded => Exit::CheckFailed,
            Status::NoDevice => Exit::NoDevice,
        }
    }
}
