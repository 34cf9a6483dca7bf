//! Launch files, and recordings that are made here as `docs/replay.md` describes them.

use super::{Rig, printed};
use serde_json::json;
use std::fs;
use std::path::Path;
use tempfile::TempDir;

/// A folder for a launch file, with copies of the fixtures that it launches.
pub struct Folder(TempDir);

impl Folder {
    pub fn new(extension: &str) -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        for stem in ["kernels", "tables"] {
            let from = format!("tests/fixtures/launch/{stem}.{extension}");
            fs::copy(from, folder.at(stem)).unwrap();
        }
        folder
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn at(&self, name: &str) -> String {
        self.path().join(name).display().to_string()
    }

    /// Gives the file's path.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        fs::write(self.at(name), contents).unwrap();
        self.at(name)
    }

    pub fn edit(&self, from: &str, to: &str) {
        let text = fs::read_to_string(self.at("launch.toml")).unwrap();
        assert!(text.contains(from), "no {from:?} in {text}");
        self.write("launch.toml", text.replacen(from, to, 1));
    }

    /// A data file in which each stretch has all its units. They must rise.
    pub fn write_data(&self, name: &str, unit: usize, stretches: &[(u64, Vec<u8>)]) {
        let (mut file, mut index) = (
            [*b"offload1", (unit as u64).to_le_bytes()].concat(),
            Vec::new(),
        );
        for (address, bytes) in stretches {
            let mask = vec![0xff; bytes.len().div_ceil(8 * unit)];
            let frame = zstd::bulk::compress(&[&mask[..], bytes].concat(), 1).unwrap();
            let lengths = bytes.len() as u64 | (frame.len() as u64) << 32;
            index.extend([*address, file.len() as u64, lengths]);
            file.extend(frame);
        }
        index.push(stretches.len() as u64);
        self.write(name, [file, words(&index)].concat());
    }
}

pub fn words(values: &[u64]) -> Vec<u8> {
    values.iter().flat_map(|it| it.to_le_bytes()).collect()
}

pub fn floats(values: &[f32]) -> Vec<u8> {
    values.iter().flat_map(|it| it.to_le_bytes()).collect()
}

/// Where a program's memory might have been, and where no device can put it.
pub const USUAL: u64 = 0x7e3a_0020_0000;
pub const UNREACHABLE: u64 = 1 << 56;

/// The first launch copies a table of pointers. The program then changes a value and the copy's last pointer. The
/// second launch follows a variable to the copy, and gathers what that points to.
fn with_pointers(extension: &str, base: u64, gathered: [f32; 4]) -> Folder {
    let (folder, far, variable) = (Folder::new(extension), base + (6 << 20), base + (1 << 30));
    let table = words(&[base, base + 8, 0, base + 12]);
    let memory = |first, copy: Vec<u8>, out: [f32; 4]| {
        let values = floats(&[first, 2.0, 3.0, 4.0]);
        (base, [values, table.clone(), copy, floats(&out)].concat())
    };
    let before = [
        memory(1.0, vec![0; 32], [0.0; 4]),
        (far, floats(&[7.0])),
        (variable, words(&[base + 48])),
    ];
    folder.write_data("before.data", 4096, &before);
    let writes = [(base, floats(&[10.0, 2.0])), (base + 72, words(&[far]))];
    folder.write_data("writes2.data", 8, &writes);
    let overwritten = [
        (base, floats(&[1.0, 2.0])),
        (base + 72, words(&[base + 12])),
    ];
    folder.write_data("overwritten2.data", 8, &overwritten);
    let after = memory(10.0, words(&[base, base + 8, 0, far]), gathered);
    folder.write_data("after.data", 4096, &[after]);
    let text = format!(
        r#"format = 1
        [[launch]]
        file = "kernels"
        kernel = "copy_bytes"
        block = 32
        params = ["ptr=copy", "ptr=rows", "20000000"]
        [[launch]]
        file = "tables"
        kernel = "from_variable"
        block = 4
        params = ["ptr=out"]
        writes = "writes2.data"
        overwritten = "overwritten2.data"
        [recording]
        before = "before.data"
        after = "after.data"
        source = {{}}
        memory = [
            {{ address = "{base:#x}", bytes = 96, buffers = {{ rows = 16, copy = 48, out = 80 }} }},
            {{ address = "{far:#x}", bytes = 4 }},
        ]
        variable = [{{ file = "tables", name = "table", address = "{variable:#x}", bytes = 8 }}]"#
    );
    folder.write("launch.toml", text);
    folder
}

scenarios! {
    fn launches_share_buffers_and_the_variables_of_their_image(rig) {
        let launch = |kernel, out: &str, more| {
            format!("[[launch]]\nfile = 'kernels'\nkernel = '{kernel}'\nblock = 1\nargs = ['{out}']\n{more}\n")
        };
        // Each count is the variable that may be set, raised by 1, plus the number of earlier counts.
        let text = [
            "format = 1\nbuffers = ['counts:3xi32']\nrepeat = 2\n".into(),
            launch("count_launches", "ptr=counts", "global = ['launches=i32=100']"),
            launch("count_launches", "ptr=counts+4", "").replace("'kernels", "'./kernels"),
            launch("count_launches", "ptr=counts+8", "global = ['launches=i32=10']"),
            launch("increment", "ptr=counts", ""),
            "[expect]\ncounts = [102, 103, 13]\nlaunches = 11".into(),
        ];
        let folder = Folder::new(rig.extension);
        let file = folder.write("counts.toml", text.concat());
        let report = rig.run(&format!("{file} --json")).exits(0).valid("run");
        assert_eq!((&report["runs"], report["launches"].as_array().unwrap().len()), (&json!(2), 4));
    }

    fn a_write_past_a_recorded_allocation_is_found(rig) {
        let folder = with_pointers(rig.extension, USUAL, [10.0, 3.0, -1.0, 7.0]);
        folder.edit(r#""ptr=copy", "ptr=rows", "20000000""#, r#""ptr=out+16", "ptr=rows", "01000000""#);
        rig.run(&folder.at("")).exits(4).says("global-out-of-bounds");
    }

    fn a_recording_replays_with_pointers_in_memory_and_in_a_variable(rig) {
        for base in [USUAL, UNREACHABLE] {
            let folder = with_pointers(rig.extension, base, [10.0, 3.0, -1.0, 7.0]);
            let line = format!("{} --repeat 2 --view copy=u64 --print copy --print out --json", folder.at(""));
            let report = rig.run(&line).exits(0).valid("run");
            assert_eq!(*printed(&report, "out"), json!([10.0, 3.0, -1.0, 7.0]));
            assert_eq!(*printed(&report, "copy"), json!([base, base + 8, 0, base + (6 << 20)]));
            if base == UNREACHABLE || rig.device == "emu" || rig.device.starts_with("cuda") {
                assert_eq!(report["recording"]["at_recorded_addresses"], base == USUAL);
            }
        }
        // A copy that stops short shows in no final result, since the program goes on to set the last pointer.
        let short = with_pointers(rig.extension, UNREACHABLE, [10.0, 3.0, -1.0, 7.0]);
        short.edit("20000000", "18000000");
        rig.run(&short.at("")).exits(1).says("copy differs from the recording after launch 1");
        let wrong = with_pointers(rig.extension, UNREACHABLE, [10.0, 3.0, -1.0, 4.0]);
        let replay = rig.run(&wrong.at("")).exits(1);
        replay.says("out differs from the recording in 1 of 4").says("out[3] is 7, expected 4");
    }
}
