//! What another build needs to stand in for a recording's own.

use super::emulate;
use crate::scenarios::launch_files::{Folder, USUAL, words};
use crate::scenarios::spoilt::recording;
use std::fs;

/// A build of `image` in which the variable has another name must not pass the recording in `dir`. Without the check
/// of that variable it exits with `code`.
fn needs_variable(dir: &str, image: &str, variable: &str, code: i32) {
    let folder = Folder::new("hsaco");
    let mut image = fs::read(format!("{dir}/{image}")).unwrap();
    for at in Vec::from_iter(memchr::memmem::find_iter(
        &image,
        &format!("\0{variable}\0"),
    )) {
        image[at + 1].make_ascii_uppercase();
    }
    let renamed = folder.write("renamed.hsaco", image);
    for flag in ["--with", "--against"] {
        let line = format!("{dir} {flag} {renamed}");
        emulate(&line)
            .exits(2)
            .says(&format!("writes {variable}, which"))
            .says(&format!("--ignore {variable}"));
        emulate(&format!("{line} --ignore {variable}")).exits(code);
    }
}

#[test]
fn a_result_in_a_variable_that_the_build_lacks_does_not_pass() {
    needs_variable("tests/fixtures/format-1/hip", "image1.hsaco", "total", 0);
}

const VARIABLE: u64 = USUAL + (1 << 30);

/// Gives the launches' images the variable `launches`, with these values, from [`VARIABLE`] on.
fn add_variables(folder: &Folder, memory: &[u64], values: &[(&str, u32)]) {
    let (mut keys, mut before) = (String::new(), vec![(USUAL, words(memory))]);
    for (address, (file, value)) in (VARIABLE..).step_by(256).zip(values) {
        keys += &format!(
            "{{ file = '{file}', name = 'launches', address = '{address:#x}', bytes = 4 }},"
        );
        before.push((address, value.to_le_bytes().into()));
    }
    folder.edit("source =", &format!("variable = [{keys}]\nsource ="));
    folder.write_data("before.data", 4096, &before);
}

#[test]
fn a_result_that_a_lacking_variable_held_already_does_not_pass() {
    let copy = format!("'{:016x}', 'ptr=x', '04000000'", VARIABLE.swap_bytes());
    let launches = [("copy_bytes", 1, &*copy), ("increment", 1, "'ptr=y'")];
    let folder = recording("hsaco", &launches, "x = 0, y = 8", [&[7, 0], &[7, 1]]);
    add_variables(&folder, &[7, 0], &[("kernels", 7)]);
    // The launch has the variable's address, which then leads nowhere.
    needs_variable(&folder.at(""), "kernels", "launches", 4);
}

#[test]
fn one_build_does_not_stand_in_for_two_images_whose_variables_differ() {
    for (second, code, message) in [
        (7, 0, "as recorded"),
        (8, 2, "each have a variable launches"),
    ] {
        let launches = [("increment", 1, "'ptr=y'"); 2];
        let folder = recording("hsaco", &launches, "y = 0", [&[0], &[2]]);
        folder.edit("file = 'kernels'", "file = 'other'");
        add_variables(&folder, &[0], &[("kernels", 7), ("other", second)]);
        let dir = folder.at("");
        emulate(&dir).exits(0);
        emulate(&format!("{dir} --with tests/fixtures/launch/kernels.hsaco"))
            .exits(code)
            .says(message);
    }
}

#[test]
fn an_image_that_is_kept_keeps_its_variable() {
    let launches = [
        ("increment", 1, "'ptr=y'"),
        ("copy_bytes", 1, "'ptr=y', 'ptr=y', '00000000'"),
    ];
    let folder = recording("hsaco", &launches, "y = 0", [&[0], &[1]]);
    folder.edit("file = 'kernels'", "file = 'other'");
    add_variables(&folder, &[0], &[("kernels", 7), ("other", 8)]);
    let mut image = fs::read(folder.at("other")).unwrap();
    for at in Vec::from_iter(memchr::memmem::find_iter(&image, "copy_bytes")) {
        image[at] = b'p';
    }
    let build = folder.write("without-copy.hsaco", image);
    emulate(&format!("{} --with {build}", folder.at("")))
        .exits(0)
        .says("lacks the kernel of launch 2");
}

#[test]
fn recorded_arguments_are_held_to_what_another_triton_build_assumes() {
    let build = "tests/fixtures/types/triton/total-3.5.1-hip";
    for (count, code, message) in [
        (16_u32, 0, "as recorded"),
        (9, 2, "arg2 `9`: Triton compiled"),
    ] {
        let null = "'0000000000000000'";
        let params = format!(
            "'ptr=x', 'ptr=y', '{:08x}', '0000803f', {null}, {null}",
            count.swap_bytes()
        );
        let (before, mut after) = (
            [2.0_f32.to_bits().into(); 10],
            [2.0_f32.to_bits().into(); 10],
        );
        after[8] = 16.0_f32.to_bits().into();
        let folder = recording(
            "hsaco",
            &[("total", 256, &params)],
            "x = 0, y = 64",
            [&before, &after],
        );
        fs::copy(format!("{build}/total.hsaco"), folder.at("kernels")).unwrap();
        emulate(&format!("{} --with {build}", folder.at("")))
            .exits(code)
            .says(message);
    }
}
