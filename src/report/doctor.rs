//! The result of `doctor`.

use super::{Console, Report, table};
use crate::backends::{Diagnosis, Severity};
use crate::error::Exit;
use crate::host::doctor::{DoctorReport, Status, TestResult};
use crate::text::counted;

impl DoctorReport {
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
        let (host, errors) = (&self.host, counted(self.errors(), "error"));
        let works = format!(
            "{} passed the test launch",
            counted(self.passed(), "device")
        );
        match self.status {
            Status::Ok => format!("{works} on {host}."),
            Status::Degraded => format!("{works} on {host}, with {errors} to fix."),
            Status::NoDevice if self.lacks_named_device() => {
                format!("The device that was named was not found on {host}.")
            }
            Status::NoDevice => format!(
                "No working GPU was found on {host}. PTX and AMD kernels still run in the emulator, with -d emu."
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
    let device = (finding.device.as_ref()).map_or(String::new(), |id| format!("{id}: "));
    let fix = (cause.fix.as_ref()).map_or(String::new(), |fix| format!("\n  fix: {fix}"));
    format!("{severity}[{}]: {device}{}{fix}", cause.id, cause.reason)
}

impl Report for DoctorReport {
    fn text(&self, console: &Console) -> String {
        let mut parts =
            Vec::from_iter((!self.devices.is_empty()).then(|| self.device_table(console)));
        parts.extend(self.findings.iter().map(paragraph));
        parts.push(self.verdict());
        parts.join("\n")
    }

    fn exit(&self) -> Exit {
        self.status.exit()
    }
}
