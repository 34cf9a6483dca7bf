//! Comparisons of times, for a device with a clock. The differences are large enough to show on a busy one.

use super::Rig;
use crate::support::{Finished, finish};
use serde_json::{Value, json};

fn bench(rig: &Rig, words: &str) -> Finished {
    let line = format!("offload bench -d {} --cache warm {words}", rig.device);
    finish(&mut (rig.command)(&line))
}

fn image(rig: &Rig) -> String {
    let path = format!("tests/fixtures/launch/kernels.{}", rig.extension);
    std::fs::canonicalize(path).unwrap().display().to_string()
}

pub fn each_side_is_timed_with_its_own_geometry(rig: &Rig) {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, launch: &str| {
        let (path, image) = (folder.path().join(name), image(rig));
        let text = format!("format = 1\n[[launch]]\nfile = '{image}'\n{launch}");
        std::fs::write(&path, text).unwrap();
        path.display().to_string()
    };
    let copy = "kernel = 'copy_bytes'\nargs = ['to:4096xu8=0', 'from:4096xu8=7', 'u32=4096']";
    let alone = write("alone.toml", &format!("{copy}\nblock = 1"));
    let together = write("together.toml", &format!("{copy}\nblock = 64"));
    for (ours, theirs, verdict) in [(&alone, &together, "slower"), (&together, &alone, "faster")] {
        let words = format!("{ours} --against {theirs} --samples 12 --json");
        let timing = &bench(rig, &words).exits(0).valid("run")["timing"];
        let against = &timing["against"];
        assert_eq!(
            [
                &against["verdict"],
                &against["rounds"],
                &timing["samples"],
                &against["timing"]["samples"]
            ],
            [&json!(verdict), &json!(12), &json!(12), &json!(12)],
            "{against}"
        );
    }
    bench(rig, &format!("{together} --against {alone} --samples 3"))
        .exits(0)
        .says("the other side: median")
        .says("takes at least 6 samples");

    // This kernel faults if it sees what an earlier launch wrote, in its buffer or in the module that the sides share.
    let [one, other] = ["one", "other"].map(|name| {
        write(
            &format!("{name}.toml"),
            "kernel = 'only_once'\nargs = ['flag:1xi32=0']\nblock = 1",
        )
    });
    let csv = bench(rig, &format!("{one} --against {other} --samples 8 --csv"));
    csv.exits(0).says(",best,against_median_us,ratio,");
}

pub fn a_baseline_gates_a_slowdown(rig: &Rig) {
    let file = tempfile::NamedTempFile::new().unwrap();
    let copy = |count: &str| {
        let buffers = "to:2048xu8=0 from:2048xu8=7";
        format!(
            "{} -k copy_bytes {buffers} u32={count} --block 1 --samples 15",
            image(rig)
        )
    };
    let gate = |old: &Value, words: &str| {
        std::fs::write(&file, old.to_string()).unwrap();
        bench(
            rig,
            &format!("{words} --baseline {}", file.path().display()),
        )
    };
    let save = |words: &str| bench(rig, &format!("{words} --json")).exits(0).valid("run");
    let (short, long) = (copy("1"), copy("2048"));
    let (quick, slow) = (save(&short), save(&long));

    gate(&slow, &short)
        .exits(0)
        .says("faster than the baseline");
    let report = gate(&quick, &format!("{long} --json"))
        .exits(1)
        .valid("run");
    assert_eq!(report["timing"]["baseline"]["verdict"], "slower");
    gate(&quick, &format!("{long} --max-slowdown 10000000%")).exits(0);
    let mut noisy = quick.clone();
    noisy["timing"]["samples_us"] = json!([0, 0, 1, 1e9, 1e9]);
    gate(&noisy, &long).exits(0).says("within the noise");

    for (key, value, message) in [
        ("/device_name", "Another GPU", "timed on Another GPU"),
        ("/launches/0/demangled", "other", "another kernel"),
        ("/buffers/0/type", "i8", "its buffers were `2048xi8"),
        ("/timing/cache", "cold", "give --cache cold"),
    ] {
        let mut old = slow.clone();
        *old.pointer_mut(key).unwrap() = value.into();
        gate(&old, &short).exits(2).reports(message);
    }

    let sweep = format!("{} --sweep N=1,2048", copy("{N}"));
    let mut swapped = save(&sweep);
    swapped["rows"][0]["point"]["N"] = "2048".into();
    swapped["rows"][1]["point"]["N"] = "1".into();
    let report = gate(&swapped, &format!("{sweep} --json"))
        .exits(1)
        .valid("run");
    assert_eq!(
        [0, 1].map(|row| &report["rows"][row]["status"]),
        ["ok", "failed"]
    );
}
