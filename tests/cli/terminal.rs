//! Output to a terminal.

use crate::support::{command, finish};
use std::fs::File;
use std::io::Read;
use std::os::fd::FromRawFd;
use std::ptr::null_mut;

/// The side that reads what is shown, and the side that a program writes to.
#[allow(unsafe_code)]
fn terminal(columns: u16) -> (File, File) {
    let mut size = libc::winsize {
        ws_row: 24,
        ws_col: columns,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    let (mut screen, mut device) = (0, 0);
    // SAFETY: on success the call stores two new descriptors, which the files then own.
    unsafe {
        assert_eq!(
            libc::openpty(
                &mut screen,
                &mut device,
                null_mut(),
                null_mut(),
                &raw mut size
            ),
            0
        );
        (File::from_raw_fd(screen), File::from_raw_fd(device))
    }
}

#[test]
fn a_narrow_terminal_gets_progress_a_table_that_fits_and_no_colour() {
    let (mut screen, device) = terminal(44);
    let mut sweep = command(
        "offload run -d emu examples/reverse.hsaco 64xi32=0 --block {B} --dyn-shared 256 --sweep B=2,64",
    );
    finish(
        sweep
            .env("NO_COLOR", "1")
            .env("TERM", "xterm")
            .stdout(device.try_clone().unwrap())
            .stderr(device),
    )
    .exits(0);
    drop(sweep);

    // Reading ends in an error once the other side is closed and drained.
    let mut bytes = Vec::new();
    let _ = screen.read_to_end(&mut bytes);
    let shown = String::from_utf8(bytes).unwrap();
    let (progress, report) = shown.rsplit_once("\x1b[K").unwrap();
    assert!(
        progress.contains("1/2 points") && !report.contains('\x1b'),
        "{shown}"
    );
    let table: Vec<_> = report
        .lines()
        .filter(|line| line.starts_with('│'))
        .collect();
    assert!(
        table.len() >= 3 && table.iter().all(|line| line.chars().count() <= 44),
        "{report}"
    );
}
