//! The committed completions, man pages and docs say what the binaries do.
//! `OFFLOAD_UPDATE=1 cargo test --test cli manual` rewrites the generated files.

use crate::support::{build_dir, run};
use offload::Program;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

fn assert_current(path: &str, fresh: &str) {
    if std::env::var_os("OFFLOAD_UPDATE").is_some() {
        fs::write(path, fresh).unwrap();
    }
    assert!(
        fs::read_to_string(path).is_ok_and(|committed| committed == fresh),
        "{path} is out of date; run the tests with OFFLOAD_UPDATE=1"
    );
}

#[test]
fn completions_are_current() {
    for (shell, file) in [
        ("bash", "offload.bash"),
        ("zsh", "_offload"),
        ("fish", "offload.fish"),
    ] {
        assert_current(
            &format!("completions/{file}"),
            &run(&format!("offload completions {shell}")).exits(0).stdout,
        );
    }
}

#[test]
fn man_pages_are_current() {
    let mut main = Program::Offload.command().disable_help_subcommand(true);
    main.build();
    // `offload info` and `offload run` share their pages with the binaries of those names.
    for command in main.get_subcommands().chain([&main]) {
        let page = clap_mangen::Man::new(command.clone())
            .source(concat!("offload ", env!("CARGO_PKG_VERSION")));
        let mut roff = Vec::new();
        page.render(&mut roff).unwrap();
        assert_current(
            &format!("man/{}", page.get_filename()),
            &String::from_utf8(roff).unwrap(),
        );
    }
}

#[test]
fn every_help_has_examples() {
    for line in [
        "offload",
        "offload-info",
        "offload-run",
        "offload inspect",
        "offload bench",
        "offload doctor",
        "offload completions",
    ] {
        run(&format!("{line} --help")).exits(0).says("Examples:");
    }
}

/// Whether `actual` is `expected`, in which `...` stands for anything. Spacing is ignored.
fn resembles(actual: &str, expected: &str) -> bool {
    let [actual, expected] =
        [actual, expected].map(|text| text.split_whitespace().collect::<Vec<_>>().join(" "));
    let mut parts: Vec<_> = expected.split("...").map(str::trim).collect();
    let Some(rest) = actual.strip_prefix(parts.remove(0)) else {
        return false;
    };
    let Some(last) = parts.pop() else {
        return rest.is_empty();
    };
    let rest = parts
        .iter()
        .try_fold(rest, |rest, part| Some(rest.split_once(part)?.1));
    rest.is_some_and(|rest| rest.ends_with(last))
}

/// Runs a page's `console` blocks in a folder that looks like the repository, and gives their number.
fn run_page(page: &Path) -> usize {
    let folder = tempfile::tempdir().unwrap();
    for name in ["examples", "tests", "docs"] {
        std::os::unix::fs::symlink(fs::canonicalize(name).unwrap(), folder.path().join(name))
            .unwrap();
    }
    let path = format!(
        "{}:{}",
        build_dir().display(),
        std::env::var("PATH").unwrap()
    );
    let text = fs::read_to_string(page).unwrap();
    let blocks: Vec<_> = text
        .split("```console")
        .skip(1)
        .map(|rest| rest.split("```").next().unwrap().replace("\\\n", ""))
        .collect();
    for step in blocks.iter().flat_map(|block| block.split("\n$ ").skip(1)) {
        let (line, shown) = step.split_once('\n').unwrap_or((step, ""));
        let (shown, code) = match shown
            .trim_end()
            .strip_suffix(']')
            .and_then(|shown| shown.rsplit_once("[exit "))
        {
            Some((shown, code)) => (shown, code.parse().unwrap()),
            None => (shown, 0),
        };
        // The README's first commands pick their own devices, which differ on a machine with a GPU.
        let line = line.replace("cargo run -q --bin offload-run --", "offload-run -d emu");
        let shown = &(shown.replace(", because this machine has no AMD GPU", ""))
            .replace(", because this machine has no NVIDIA GPU", "");
        let output = Command::new("sh")
            .args(["-c", &format!("exec 2>&1; {line}")])
            .env_clear()
            .env("PATH", &path)
            .current_dir(&folder)
            .output()
            .unwrap();
        let actual = String::from_utf8_lossy(&output.stdout);
        assert!(
            output.status.code() == Some(code) && resembles(&actual, shown),
            "{}: `{line}` gave {}:\n{actual}",
            page.display(),
            output.status
        );
    }
    blocks.len()
}

#[test]
fn the_commands_in_the_docs_do_what_they_show() {
    let docs = fs::read_dir("docs")
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let pages = docs
        .filter(|path| path.extension().is_some_and(|extension| extension == "md"))
        .chain([PathBuf::from("README.md")]);
    assert!(pages.map(|page| run_page(&page)).sum::<usize>() > 10);
}
