//! What is written, and what is never lost.

use super::Desk;
use crate::support::finish;
use std::fs;
use std::os::unix::fs::PermissionsExt;

#[test]
fn a_recording_is_private_and_tells_nothing_of_the_process() {
    let desk = Desk::new();
    finish(
        desk.command("offload record -o r/ program add=1 word=hunter2")
            .env("TOKEN", "hunter2"),
    )
    .exits(0);
    let mode = |path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!(mode(desk.path("r")), 0o700);
    for entry in fs::read_dir(desk.path("r")).unwrap() {
        let path = entry.unwrap().path();
        assert!(!String::from_utf8_lossy(&fs::read(&path).unwrap()).contains("hunter2"));
        assert_eq!(mode(path), 0o600);
    }
}

#[test]
fn an_old_recording_stays_until_a_new_one_is_whole() {
    let desk = Desk::new();
    desk.record("", "add=1").exits(0);
    desk.record("--count 2", "add=2 raise=15")
        .complains("a signal ended the program after 1 of the 2 launches");
    desk.record("-k add --max-size 1MiB", "add_one size=2 add=3")
        .exits(2);
    assert_eq!(desk.names(), ["r"]);
    desk.record("--count 2", "add=4 kill-parent=9");
    assert_eq!(desk.replayed(""), [1, 64]);
    desk.record("", "add=5").exits(0);
    assert_eq!(desk.replayed(""), [5, 68]);
}

#[test]
fn an_interruption_keeps_the_launches_so_far_if_they_replace_nothing() {
    let desk = Desk::new();
    desk.record("--count 9", "add=1 add=2 raise=15")
        .complains("after 2 of the 9 launches");
    assert_eq!(desk.replayed(""), [3, 66]);
}

#[test]
fn a_place_that_holds_something_else_is_refused_before_the_program_starts() {
    let desk = Desk::new();
    desk.record("", "add=1").exits(0);
    fs::write(desk.path("r/faster.cubin"), "mine").unwrap();
    for (place, reason) in [
        ("r", "holds faster.cubin, which is no part of a recording"),
        (".", "cannot be the working folder"),
        ("r/faster.cubin", "it is a file"),
        ("missing/r", "missing does not exist"),
    ] {
        let finished = desk
            .run(&format!("offload record -o {place} program add=1"))
            .exits(2);
        assert_eq!(finished.complains(reason).stdout, "");
    }
}

#[test]
fn a_stretch_that_damage_has_moved_within_the_memory_is_refused() {
    let desk = Desk::new();
    desk.record("--count 2", "size=1 add=1 set=9 add=2")
        .exits(0);
    for name in ["before", "after", "writes2", "overwritten2"] {
        let path = desk.path(&format!("r/{name}.data"));
        let sound = fs::read(&path).unwrap();
        // The stand-in driver's allocations lie at 0x30 << 40.
        let count = usize::from(sound[sound.len() - 8]);
        let entry = (0..count)
            .map(|at| sound.len() - 8 - 24 * (count - at))
            .find(|&at| sound[at + 5] == 0x30);
        let mut damaged = sound.clone();
        damaged[entry.unwrap()] ^= 16;
        fs::write(&path, damaged).unwrap();
        desk.run("offload run r -d emu")
            .exits(2)
            .says(&format!("{name}.data is damaged"));
        fs::write(&path, sound).unwrap();
    }
}
