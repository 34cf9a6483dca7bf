//! What is said of each kernel. The expected values are those of the fixtures' sources.

use super::*;
use serde_json::json;

const BUILDS: [&str; 4] = [
    "kernels-gfx942.hsaco",
    "kernels-sm_80.cubin",
    "kernels-sm_80.ptx",
    "zstd.fatbin --arch sm_100",
];

#[test]
fn parameters_get_their_types_from_the_mangled_name() {
    for file in BUILDS {
        let saxpy = kernel(&format!("{file} -k saxpy"));
        assert_eq!(
            saxpy["demangled"],
            "saxpy(int, float, float const*, float*)"
        );
        assert_eq!(column(&saxpy["params"], "offset"), json!([0, 4, 8, 16]));
        assert_eq!(
            column(&saxpy["params"], "kind"),
            json!(["integer", "float", "pointer", "pointer"])
        );
        let fill = kernel(&format!("{file} -k fill"));
        assert_eq!(column(&fill["params"], "size"), json!([8, 8, 16, 8]));
        assert_eq!(
            column(&fill["params"], "type"),
            json!([
                "double*",
                "double",
                "demo::Pair",
                "demo::Traits<double>::Pointer"
            ])
        );
    }
}

#[test]
fn a_type_that_the_name_leaves_open_is_not_guessed() {
    assert_eq!(
        kernel("kernels-sm_80.cubin -k fill")["params"][3]["kind"],
        "unknown"
    );
    assert_eq!(
        kernel("kernels-sm_80.cubin -k tile")["params"][0]["kind"],
        "unknown"
    );
    assert_eq!(
        kernel("zstd.fatbin --arch sm_100 -k tile")["params"][0]["kind"],
        "pointer"
    );
}

#[test]
fn static_shared_memory_leaves_out_the_drivers_reserve() {
    for file in [
        "kernels-gfx942.hsaco",
        "kernels-sm_80.cubin",
        "cuda-rdc.o",
        "zstd.fatbin --arch sm_90",
        "zstd.fatbin --arch sm_100",
    ] {
        let tile = kernel(&format!("{file} -k tile"));
        assert_eq!(
            [&tile["static_shared"], &tile["max_threads"]],
            [400, 128],
            "{file}"
        );
        assert_eq!(
            kernel(&format!("{file} -k dynamic"))["static_shared"],
            0,
            "{file}"
        );
    }
}

#[test]
fn ptx_shows_which_kernel_uses_dynamic_shared_memory() {
    assert_eq!(
        kernel("kernels-sm_80.ptx -k dynamic")["uses_dyn_shared"],
        true
    );
    assert_eq!(
        kernel("kernels-sm_80.ptx -k tile")["uses_dyn_shared"],
        false
    );
}

#[test]
fn every_code_object_version_gives_the_same_interface() {
    for version in 2..=6 {
        let report = report(&format!("local-v{version}.hsaco"), 0);
        let image = images(&report).next().unwrap();
        let scale = &image["kernels"][0];
        assert_eq!(image["code_object_version"], version);
        assert_eq!(
            column(&scale["params"], "name"),
            json!(["data", "staged", "factor", "count"])
        );
        assert_eq!(column(&scale["params"], "offset"), json!([0, 8, 12, 16]));
        assert_eq!(
            column(&scale["params"], "kind"),
            json!(["pointer", "shared-pointer", "float", "integer"])
        );
        assert_eq!(scale["required_block"], json!([64, 2, 1]));
        assert_eq!(scale["uses_dyn_shared"], false);
    }
}

#[test]
fn host_services_belong_to_the_kernels_that_reach_them() {
    for (name, services) in [
        ("prints", json!(["printf"])),
        ("asserts", json!(["assert"])),
        ("silent", json!([])),
    ] {
        let report = report(&format!("services.fatbin -k {name}"), 0);
        let found: Vec<_> = images(&report)
            .map(|image| &image["kernels"][0]["host_services"])
            .collect();
        assert_eq!(found, [&services, &services]);
    }
    inspect("services.fatbin -k clustered")
        .exits(0)
        .says("clusters of 2");
}

#[test]
fn tritons_own_pointers_are_told_from_the_users_in_every_version() {
    for (version, trailing) in [("3.2.0", 0), ("3.3.1", 1), ("3.6.0", 2)] {
        for (backend, threads) in [("cuda", 128), ("hip", 256)] {
            let add = kernel(&format!("triton/{version}-{backend}"));
            assert_eq!(
                column(&add["params"], "automatic"),
                json!([vec![false; 3], vec![true; trailing]].concat())
            );
            assert_eq!([&add["threads"], &add["dyn_shared"]], [threads, 16]);
        }
    }
}

#[test]
fn a_sidecar_that_is_cut_or_from_another_build_is_refused() {
    let (cubin, sidecar) = (
        fixture("triton/3.2.0-cuda/add.cubin"),
        fixture("triton/3.6.0-cuda/add.json"),
    );
    for (json, message) in [
        (&sidecar[..], "another build"),
        (
            br#"{"name": "mul", "num_warps": 4, "shared": 0}"#,
            "add.json: it describes the kernel mul",
        ),
        (&sidecar[..200], "cannot read Triton's"),
    ] {
        inspect_in(
            folder(&[("add.cubin", &cubin), ("add.json", json)]).path(),
            "add.cubin",
        )
        .exits(2)
        .says(message);
    }
    inspect_in(
        folder(&[("add.cubin", &cubin), ("add.json", b"[1]")]).path(),
        "add.cubin",
    )
    .exits(0);
}

#[test]
fn a_printed_run_line_runs() {
    for selection in [
        "compressed.bundle --arch gfx90a:xnack- -k saxpy",
        "compressed.bundle --arch gfx90a:xnack- -k fill",
        "pressure-40.hsaco -k pressure",
    ] {
        let line = kernel(selection)["run"].as_str().unwrap().to_owned();
        let (device, chosen) = match selection.contains("--arch") {
            true => ("", "emu:gfx90a"),
            false => ("-d emu", "emu:gfx1030"),
        };
        support::finish(
            support::command(&format!("{line} {device} --dry-run")).current_dir(FIXTURES),
        )
        .exits(0)
        .says(chosen);
    }
}

#[test]
fn filters_that_match_nothing_say_what_there_is() {
    inspect("zstd.fatbin -k saxpi")
        .exits(2)
        .says("no kernel matches `saxpi`")
        .says("saxpy(int");
    inspect("zstd.fatbin --arch gfx942")
        .exits(2)
        .says("sm_100f, sm_80, sm_90a");
    inspect("zstd.fatbin --arch h100")
        .exits(2)
        .says("not a GPU target");
}

#[test]
fn a_name_cannot_drive_the_terminal() {
    let mut cubin = fixture("kernels-sm_80.cubin");
    for at in memchr::memmem::find_iter(&cubin.clone(), b"dynamic\0") {
        cubin = patched(cubin, at, b"\x1b[2J\nhi");
    }
    for copies in [1, 5] {
        let file = bundle(&vec![("cuda-sm_80", &cubin[..]); copies]);
        let shown = inspect_bytes(&file, "").exits(0).says(r"\u{1b}[2J\nhi");
        assert!(!shown.stdout.contains('\x1b'));
    }
}

#[test]
fn json_escapes_what_a_name_holds() {
    for name in ["dyn\"mic", "dyn\\mic", "dyn\x1fmic", "dyné\x7fc"] {
        let mut cubin = fixture("kernels-sm_80.cubin");
        for at in memchr::memmem::find_iter(&cubin.clone(), b"dynamic\0") {
            cubin = patched(cubin, at, name.as_bytes());
        }
        let report = inspect_bytes(&cubin, "-k dyn --json").exits(0).json();
        let kernel = &report["files"][0]["images"][0]["kernels"][0];
        assert_eq!([&kernel["name"], &kernel["demangled"]], [name; 2]);
        assert!(kernel["run"].as_str().unwrap().contains(name));
    }
}

#[test]
fn each_target_shows_the_parameter_names_of_its_own_build() {
    let report = report("../types/targets.bundle", 0);
    let name = |image: &Value| {
        format!(
            "{} {}",
            image["arch"], image["kernels"][0]["params"][0]["name"]
        )
    };
    let mut names = Vec::from_iter(images(&report).map(|image| name(image).replace('"', "")));
    names.sort();
    assert_eq!(names, ["gfx1100 narrow", "gfx90a values", "gfx942 values"]);
}

#[test]
fn a_constructor_is_no_kernel_of_the_users() {
    let report = report("constructor.hsaco", 0);
    let kernels = list(&report["files"][0]["images"][0]["kernels"]);
    let users: Vec<_> = kernels
        .iter()
        .filter(|kernel| kernel["role"] == "user")
        .map(|kernel| &kernel["name"])
        .collect();
    assert_eq!((users, kernels.len()), (vec![&json!("read")], 3));
}

#[test]
fn an_extracted_triton_binary_keeps_its_sidecar() {
    let out = folder(&[]);
    inspect(&format!(
        "triton/3.6.0-hip --extract {}",
        out.path().display()
    ))
    .exits(0);
    inspect_in(out.path(), ".").exits(0).says("dynamic 16");
}
