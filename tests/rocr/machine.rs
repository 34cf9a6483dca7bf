//! A machine on which a test runs commands: a staged one over the fake driver, or the real one.

use crate::scenarios::Rig;
use crate::support::{self, Finished};
use serde_json::Value;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use tempfile::TempDir;

pub struct Machine {
    /// What the fake driver shows as `/`. The real machine has none.
    staged: Option<TempDir>,
    /// Searched for libraries before the system's folders.
    pub libraries: Vec<PathBuf>,
}

/// `cargo test --test rocr` builds no example, so the suite asks for this one itself.
static FAKE_DRIVER: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = support::build_dir();
    if let Some(cargo) = std::env::var_os("CARGO") {
        let mut build = Command::new(cargo);
        build.args(["build", "--quiet", "--example", "fake_kfd", "--target-dir"]);
        build.arg(folder.parent().unwrap());
        // In this suite's own profile, what `cargo test` has built is used as it is.
        let profile = match folder.ends_with("release") {
            true => "release",
            false => "test",
        };
        build.args(["--profile", profile]);
        build.args(cfg!(feature = "hip").then_some("--features=hip"));
        assert!(build.status().unwrap().success());
    }
    folder.join("examples/libfake_kfd.so")
});

impl Machine {
    /// A machine with these GPUs, on which they are `hsa:0` and up, and with the runtime in that folder.
    pub fn staged(processors: &[&str], runtime: &Path) -> Self {
        let root = TempDir::new().unwrap();
        let made = Command::new("tests/fake-kfd/make-machine")
            .arg(root.path())
            .args(processors)
            .status();
        assert!(made.unwrap().success());
        Self {
            staged: Some(root),
            libraries: vec![runtime.into()],
        }
    }

    pub fn real() -> Self {
        Self {
            staged: None,
            libraries: Vec::new(),
        }
    }

    /// Adds the stand-in for NVIDIA's library.
    pub fn with_fake_cuda(mut self) -> Self {
        self.libraries.push(crate::drivers::fake_cuda().into());
        self
    }

    /// One of the package's binaries, as [`support::command`] takes it. Words such as `NAME=value`
    /// before the binary set variables.
    pub fn command(&self, line: &str) -> Command {
        let mut words: Vec<_> = line.split_whitespace().collect();
        let settings: Vec<_> = words
            .iter()
            .map_while(|word| word.split_once('='))
            .collect();
        words.drain(..settings.len());
        let mut command = support::command(&words.join(" "));
        self.enter(&mut command).envs(settings);
        command
    }

    pub fn run(&self, line: &str) -> Finished {
        support::finish(&mut self.command(line))
    }

    /// For the shared scenarios, on this device.
    pub fn rig(&self, device: &str) -> Rig<'_> {
        Rig {
            command: Box::new(|line| self.command(line)),
            ..Rig::new(device, "hsaco")
        }
    }

    /// As [`Machine::run`], with the runtime changed as `tests/fixtures/amd/altered-runtime.c` lists.
    pub fn run_altered(&self, alteration: &str, line: &str) -> Finished {
        const LIBRARY: &str = "libhsa-runtime64.so.1";

        let prefix = TempDir::new().unwrap();
        let folder = prefix.path().join("lib");
        fs::create_dir(&folder).unwrap();
        let built = Command::new("cc")
            .args([
                "-shared",
                "-fPIC",
                "-w",
                "tests/fixtures/amd/altered-runtime.c",
                "-Wl,--no-as-needed",
            ])
            .arg(self.libraries[0].join(LIBRARY))
            .arg("-o")
            .arg(folder.join(LIBRARY))
            .status();
        assert!(built.unwrap().success());
        let mut command = self.command(line);
        support::finish(
            command
                .env("ROCM_PATH", prefix.path())
                .env("ALTERATION", alteration),
        )
    }

    /// Makes any program run on this machine.
    pub fn enter<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        let Some(root) = &self.staged else {
            return command;
        };
        for (name, _) in std::env::vars_os() {
            let text = name.to_string_lossy();
            if text.starts_with("HSA_") || text.ends_with("_VISIBLE_DEVICES") || text == "ROCM_PATH"
            {
                command.env_remove(name);
            }
        }
        let search = |first: &[PathBuf], variable| {
            let rest = std::env::var_os(variable).unwrap_or_default();
            std::env::join_paths(first.iter().cloned().chain(std::env::split_paths(&rest))).unwrap()
        };
        command
            .env("LD_PRELOAD", &*FAKE_DRIVER)
            // These GPUs have no textures, and HIP 6 crashes when it asks about them.
            .env("HSA_DISABLE_IMAGE", "1")
            .env("FAKE_KFD_ROOT", root.path())
            .env("FAKE_KFD_LOG", self.file("/dispatches.jsonl"))
            .env(
                "LD_LIBRARY_PATH",
                search(&self.libraries, "LD_LIBRARY_PATH"),
            )
            .env("PATH", search(&[self.file("/bin")], "PATH"))
    }

    /// Where a file of the staged machine, such as `/dev/kfd`, really is.
    pub fn file(&self, path: &str) -> PathBuf {
        self.staged.as_ref().unwrap().path().join(&path[1..])
    }

    /// Appends a line to a file of the staged machine, making it if need be. The settings of a
    /// device node are listed in `tests/fake-kfd/machine.rs`.
    pub fn set(&self, path: &str, line: &str) {
        let path = self.file(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let mut file = fs::File::options()
            .create(true)
            .append(true)
            .open(path)
            .unwrap();
        writeln!(file, "{line}").unwrap();
    }

    /// Puts one on the PCI bus, with no driver, and gives its folder.
    pub fn add_nvidia_gpu(&self) -> &'static str {
        let slot = "/sys/bus/pci/devices/0000:3b:00.0";
        self.set(&format!("{slot}/vendor"), "0x10de");
        self.set(&format!("{slot}/class"), "0x030200");
        slot
    }

    /// Gives the first GPU this many bytes.
    pub fn set_vram(&self, bytes: u64) {
        let bank = "/sys/devices/virtual/kfd/kfd/topology/nodes/1/mem_banks/0/properties";
        self.set(bank, &format!("size_in_bytes {bytes}"));
    }

    pub fn remove(&self, path: &str) {
        let path = self.file(path);
        fs::remove_file(&path)
            .or_else(|_| fs::remove_dir_all(&path))
            .unwrap();
    }

    /// The dispatches since the last call, without the runtime's own: the packet's `header`,
    /// `setup`, `workgroup_size`, `grid_size`, `private_segment_size` and `group_segment_size`,
    /// `gpu`, `kernarg_in_vram`, and `kernarg` as an array of bytes.
    pub fn take_dispatches(&self) -> Vec<Value> {
        let log = self.file("/dispatches.jsonl");
        let lines = fs::read_to_string(&log).unwrap_or_default();
        fs::write(&log, "").unwrap();
        lines
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }
}
