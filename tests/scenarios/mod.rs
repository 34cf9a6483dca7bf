//! Tests that must give the same answer on every back end. Each suite runs them on its own rig.
#![allow(dead_code, reason = "each test suite uses its own part of this module")]

use crate::support::{Finished, command, finish};
use serde_json::Value;
use std::process::Command;

pub type Named = &'static [(&'static str, fn(&Rig))];

/// Lists tests with their names.
#[macro_export]
macro_rules! named {
    ($($name:ident),* $(,)?) => {
        &[$((stringify!($name), $name)),*]
    };
}

/// Declares scenarios, lists them in `ALL`, and makes each a test on the emulator in a suite that
/// has the standard harness.
macro_rules! scenarios {
    ($(fn $name:ident($rig:ident) $body:block)*) => {
        $(fn $name($rig: &Rig) $body)*

        pub const ALL: super::Named = crate::named![$($name),*];

        mod emulated {
            $(#[test] fn $name() {
                super::$name(&super::Rig::emulator());
            })*
        }
    };
}

pub mod bench;
pub mod driver_calls;
pub mod guards;
pub mod launch;
pub mod launch_files;
pub mod openmp;
pub mod ptx_memory;
pub mod services;
pub mod spoilt;
pub mod tensor_maps;

pub struct Rig<'a> {
    /// What `-d` gets.
    pub device: String,
    /// The extension of the fixtures that the device runs: `hsaco` for gfx90a, or `ptx`.
    pub extension: &'static str,
    /// Makes a command line into a command that can reach the device.
    pub command: Box<dyn Fn(&str) -> Command + 'a>,
}

impl Rig<'_> {
    pub fn new(device: &str, extension: &'static str) -> Self {
        Self {
            device: device.into(),
            extension,
            command: Box::new(command),
        }
    }

    pub fn emulator() -> Self {
        Self::new("emu", "hsaco")
    }

    /// `offload-run` with these words, on the rig's device.
    pub fn run(&self, words: &str) -> Finished {
        finish(&mut (self.command)(&format!(
            "offload-run -d {} {words}",
            self.device
        )))
    }

    /// A kernel of `tests/fixtures/launch/kernels.hip`: its name, then its arguments and flags.
    pub fn kernel(&self, words: &str) -> Finished {
        self.run(&format!(
            "tests/fixtures/launch/kernels.{} -k {words}",
            self.extension
        ))
    }

    /// As [`Self::kernel`], for `guards.hip`.
    pub fn stray(&self, words: &str) -> Finished {
        self.run(&format!(
            "tests/fixtures/launch/guards.{} -k {words}",
            self.extension
        ))
    }

    pub fn is_emulator(&self) -> bool {
        self.device.starts_with("emu")
    }

    pub fn field(&self, name: &str) -> u64 {
        let device = if self.device == "emu" {
            "emu:gfx90a"
        } else {
            &self.device
        };
        let line = format!("offload-info -d {device} --get {name}");
        finish(&mut (self.command)(&line))
            .exits(0)
            .stdout
            .trim()
            .parse()
            .unwrap()
    }
}

/// The elements of a buffer that `--print` put into a JSON report.
pub fn printed<'a>(report: &'a Value, name: &str) -> &'a Value {
    let buffers = report["buffers"].as_array().unwrap();
    &buffers
        .iter()
        .find(|buffer| buffer["name"] == name)
        .unwrap()["values"]
}
