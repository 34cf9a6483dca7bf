//! Recordings of launches that write what was there already, as in a loop. A build that does not must fail.

use super::Rig;
use super::launch_files::{Folder, USUAL, floats, words};
use std::fs;

/// A recording of one allocation with these named buffers. `launches` has each one's kernel, threads and parameters.
/// The folder also has a copy of the kernels, as `other`.
pub fn recording(
    extension: &str,
    launches: &[(&str, u32, &str)],
    buffers: &str,
    [before, after]: [&[u64]; 2],
) -> Folder {
    let folder = Folder::new(extension);
    fs::copy(folder.at("kernels"), folder.at("other")).unwrap();
    let launches = launches.iter().map(|(kernel, threads, params)| {
        format!("[[launch]]\nfile = 'kernels'\nkernel = '{kernel}'\nblock = {threads}\nparams = [{params}]\n")
    });
    let text = format!(
        "format = 1\n{}[recording]\nbefore = 'before.data'\nafter = 'after.data'\nsource = {{}}\n\
         memory = [{{ address = '{USUAL:#x}', bytes = {}, buffers = {{ {buffers} }} }}]",
        String::from_iter(launches),
        8 * before.len()
    );
    folder.write("launch.toml", text);
    folder.write_data("before.data", 4096, &[(USUAL, words(before))]);
    let changes = (before != after).then(|| (USUAL, words(after)));
    folder.write_data("after.data", 4096, changes.as_slice());
    folder
}

/// The first launch copies the word `x` to the first of the two words of `y`, and the second raises `count`.
pub fn repeated_copy(extension: &str, before: [u64; 4]) -> Folder {
    let [x, _, neighbour, count] = before;
    let launches = [
        ("copy_bytes", 1, "'ptr=y', 'ptr=x', '08000000'"),
        ("increment", 1, "'ptr=count'"),
    ];
    let memory = [&before[..], &[x, x, neighbour, count + 1]];
    recording(extension, &launches, "x = 0, y = 8, count = 24", memory)
}

/// A launch file for the build `other`, with each launch's kernel and arguments.
fn other_launches(folder: &Folder, launches: &[(&str, &str)]) -> String {
    let launches = launches.iter().map(|(kernel, args)| {
        format!("[[launch]]\nfile = 'other'\nkernel = '{kernel}'\nblock = 1\nargs = [{args}]\n")
    });
    folder.write(
        "other.toml",
        format!("format = 1\n{}", String::from_iter(launches)),
    )
}

/// A launch file that does as [`repeated_copy`], but for only so many bytes.
fn short_copy(folder: &Folder, bytes: u32) -> String {
    let copy = format!("'ptr=y', 'ptr=x', 'u32={bytes}'");
    other_launches(
        folder,
        &[("copy_bytes", &copy), ("increment", "'ptr=count'")],
    )
}

scenarios! {
    fn a_build_must_write_a_result_that_was_there_already(rig) {
        // All of the result is there, or is zeros, or only its second half is there.
        for before in [[7 << 32 | 7, 7 << 32 | 7, 9, 0], [0, 0, 9, 0], [7 << 32 | 7, 7 << 32, 9, 0]] {
            let folder = repeated_copy(rig.extension, before);
            let dir = folder.at("");
            rig.run(&format!("{dir} --against {}", short_copy(&folder, 4)))
                .exits(1)
                .says("in 4 of 16 elements")
                .says("y was spoilt first");
        }
        let folder = repeated_copy(rig.extension, [7, 7, 9, 0]);
        let dir = folder.at("");
        rig.run(&format!("{dir} --with {}", folder.at("other")))
            .exits(0)
            .says("writes to y what was there already");
        let lazy = format!("{} --against {dir}", short_copy(&folder, 0));
        rig.run(&lazy).exits(1).says("y differs from");
        rig.run(&format!("{lazy} --ignore y")).exits(0);
    }

    fn a_result_is_told_from_an_input_in_the_same_buffer(rig) {
        let launch = [("copy_bytes", 1, "'ptr=x+8', 'ptr=x', '08000000'")];
        let folder = recording(rig.extension, &launch, "x = 0", [&[7, 7]; 2]);
        let dir = folder.at("");
        rig.run(&dir).exits(0).says("all memory is as recorded");
        rig.run(&format!("{dir} ptr=x+8 ptr=x u32=0")).exits(1).says("x differs from the recording");
    }

    fn a_result_is_found_beside_an_input_that_another_result_needs(rig) {
        let launches = [
            ("copy_bytes", 1, "'ptr=x+8', 'ptr=x', '08000000'"),
            ("copy_bytes", 1, "'ptr=y', 'ptr=x', '08000000'"),
        ];
        // Zeros in `x` give zeros, so they show only that it has an input. The second result is zero anyway.
        for input in [7 << 32 | 900, 5 << 32] {
            let folder = recording(rig.extension, &launches, "x = 0, y = 16", [&[input, input, 1], &[input; 3]]);
            let dir = folder.at("");
            rig.run(&format!("{dir} --with {}", folder.at("other"))).exits(0).says("writes to x what");
            let copies = ["'ptr=x+12', 'ptr=x+4', 'u32=4'", "'ptr=y', 'ptr=x', 'u32=8'"];
            let lazy = other_launches(&folder, &copies.map(|args| ("copy_bytes", args)));
            rig.run(&format!("{dir} --against {lazy}")).exits(1).says("in 4 of 16 elements");
        }
    }

    fn a_result_is_found_in_a_buffer_that_is_passed_as_const(rig) {
        // The copy runs on from `y` into the first word of `x`.
        let launch = [("copy_bytes", 1, "'ptr=y', 'ptr=x+8', '10000000'")];
        let folder = recording(rig.extension, &launch, "y = 0, x = 8", [&[0, 6, 5, 6], &[5, 6, 5, 6]]);
        rig.run(&format!("{} ptr=y ptr=x+8 u32=16", folder.at(""))).exits(0);
        rig.run(&format!("{} ptr=y ptr=x+8 u32=8", folder.at(""))).exits(1).says("x was spoilt first");
    }

    fn the_search_for_results_outlasts_its_faults(rig) {
        // The kernel reads the float ahead of its allocation once the count in `settings` is 0.
        let (out, settings) = (USUAL + (8 << 20), USUAL + (1 << 30));
        let launch = [("through_global", 1, &*format!("'{:016x}'", out.swap_bytes()))];
        let folder = recording(rig.extension, &launch, "", [&[0]; 2]);
        folder.edit("} }]", &format!(
            "}} }}, {{ address = '{out:#x}', bytes = 16 }}]\n\
             variable = [{{ file = 'kernels', name = 'settings', address = '{settings:#x}', bytes = 32 }}]"
        ));
        let before = [
            (USUAL, words(&[5])),
            (out, floats(&[3.0, 5.0, 0.0, 4.0])),
            (settings, words(&[3, USUAL, 1, 4 << 16])),
        ];
        folder.write_data("before.data", 4096, &before);
        let dir = folder.at("");
        rig.run(&dir).exits(0).says("writes to memory1 what was there already");
        rig.run(&format!("{dir} -k nothing null")).exits(1).says("memory1 differs from the recording in 16 of 16");
    }
}
