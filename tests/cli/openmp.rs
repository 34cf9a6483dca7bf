//! OpenMP images in the emulator.

mod advice;
mod limits;
mod rocm;

use crate::scenarios::openmp::run_folder;
use crate::scenarios::{Rig, printed};
use crate::support::{command, finish, run};
use serde_json::json;

const FIXTURES: &str = "tests/fixtures/openmp";

macro_rules! folders {
    ($($test:ident: $folder:literal,)*) => {
        $(#[test] fn $test() {
            run_folder(&Rig::emulator(), $folder, "--check");
        })*
    };
}

folders! {
    llvm_13_samples_give_their_results: "llvm13-gfx906",
    llvm_14_wave64_samples_give_their_results: "llvm14-gfx90a",
    llvm_14_wave32_samples_give_their_results: "llvm14-gfx1030",
    llvm_15_samples_give_their_results: "llvm15-gfx90a",
    llvm_16_samples_give_their_results: "llvm16-gfx90a",
    llvm_19_wave64_samples_give_their_results: "llvm19-gfx90a",
    llvm_19_wave32_samples_give_their_results: "llvm19-gfx1030",
    llvm_19_rdna3_samples_give_their_results: "llvm19-gfx1100",
    llvm_14_ptx_samples_give_their_results: "llvm14-sm_80",
    llvm_19_ptx_samples_give_their_results: "llvm19-sm_80",
    llvm_22_samples_give_their_results: "llvm22-gfx90a",
}

#[test]
fn the_image_is_taken_from_an_executable_old_or_new() {
    for llvm in [14, 19] {
        let words = "-k main_l8 i32=3 y:3xf32=1 f32=2 x:3xf32=iota --trip-count 3 --expect y=1,3,5";
        run(&format!(
            "offload-run -d emu {FIXTURES}/llvm{llvm}-gfx90a/saxpy.host {words}"
        ))
        .exits(0);
    }
}

/// The teams and threads of a dry run.
fn geometry(image: &str, words: &str, variables: &[(&str, &str)]) -> [u64; 2] {
    let line = format!("offload-run -d emu {FIXTURES}/{image}.hsaco {words} --dry-run --json");
    let report = finish(command(&line).envs(variables.iter().copied()))
        .exits(0)
        .valid("run");
    ["grid", "block"].map(|key| report["launch"][key][0].as_u64().unwrap())
}

#[test]
fn the_generic_modes_extra_warp_is_the_kernels_own() {
    let words = "4xi32=0 --num-teams 2 --thread-limit 64";
    assert_eq!(geometry("llvm19-gfx90a/generic", words, &[]), [2, 128]);
    assert_eq!(geometry("llvm19-gfx1030/generic", words, &[]), [2, 96]);
    assert_eq!(geometry("llvm19-gfx90a/genspmd", words, &[]), [2, 64]);
}

#[test]
fn several_teams_need_the_image_or_the_user_to_say_so() {
    let default_teams = Rig::emulator().field("default_teams");
    assert_eq!(
        geometry("llvm19-gfx90a/info", "6xi32", &[]),
        [default_teams, 256]
    );
    assert_eq!(geometry("llvm19-gfx90a/heap", "1xi32", &[]), [1, 256]);
    assert_eq!(geometry("llvm14-gfx90a/info", "6xi32", &[]), [1, 256]);
    assert_eq!(
        geometry(
            "llvm19-gfx90a/info",
            "6xi32 --grid 5 --block 33",
            &[("OMP_NUM_TEAMS", "2")]
        ),
        [5, 33]
    );
}

#[test]
fn what_the_host_program_would_compute_or_map_is_asked_for() {
    let hosted = format!("offload-run -d emu {FIXTURES}/hosted-gfx90a.hsaco out:2xi32=0");
    run(&format!("{hosted} -k computed i32=5 i32=40"))
        .exits(2)
        .says("add --num-teams");
    run(&format!("{hosted} -k computed i32=5 i32=40 --num-teams 5"))
        .exits(2)
        .says("add --thread-limit");
    run(&format!(
        "{hosted} -k computed i32=5 i32=40 --num-teams 5 --thread-limit 40 --expect out=5,40"
    ))
    .exits(0);
    run(&format!("{hosted} -k linked"))
        .exits(4)
        .says("mapped_decl_tgt_ref_ptr is null");
    let mapped = "--buffer m:1xi32=3 --global mapped_decl_tgt_ref_ptr=ptr=m";
    run(&format!("{hosted} -k linked {mapped} --expect out=3,0")).exits(0);
}

#[test]
fn a_second_axis_is_refused_since_the_runtime_would_repeat_the_loop() {
    run(&format!(
        "offload-run -d emu {FIXTURES}/llvm19-gfx90a/reduce.hsaco i32=9 1xi64=0 --grid 1,2"
    ))
    .exits(2)
    .says("along x alone");
}

#[test]
fn the_older_amd_variables_hold_only_for_images_of_their_time() {
    let saxpy = |llvm: u32, flags: &str, variable| {
        geometry(
            &format!("llvm{llvm}-gfx90a/saxpy"),
            &format!("i32=1 1xf32 f32=1 1xf32 --thread-limit 100 {flags}"),
            &[variable],
        )[0]
    };
    let (team_limit, max_default) = (("OMP_TEAM_LIMIT", "7"), ("OMP_MAX_TEAMS_DEFAULT", "5"));
    assert_eq!(saxpy(14, "--trip-count 200", team_limit), 7);
    assert_eq!(saxpy(14, "--num-teams 9", team_limit), 9);
    assert_eq!(saxpy(14, "--trip-count 2000", max_default), 5);
    assert_eq!(saxpy(14, "--num-teams 9", max_default), 5);
    for llvm in [16, 19] {
        assert_eq!(saxpy(llvm, "--trip-count 2000", team_limit), 20);
        assert_eq!(saxpy(llvm, "--num-teams 9", max_default), 9);
    }
}

#[test]
fn a_dry_run_says_how_each_number_came_about() {
    let line = format!(
        "offload-run -d emu {FIXTURES}/llvm19-gfx90a/saxpy.hsaco i32=1 1xf32 f32=1 1xf32 --trip-count 1000 --dry-run"
    );
    finish(command(&line).env("OMP_NUM_TEAMS", "7"))
        .exits(0)
        .says("threads: 256 by the vendor's default, then 32 to spread a short loop")
        .says("teams: 32 to cover 1000 iterations, then 7 as capped by OMP_NUM_TEAMS");
}

#[test]
fn the_device_environment_is_written_by_its_size() {
    let show = |bytes: u32| {
        let line = format!(
            "offload-run -d emu tests/fixtures/launch/environment-{bytes}.hsaco out:{}xu32 \
             --dyn-shared 256 --print out --json",
            bytes / 4
        );
        finish(command(&line).env("LIBOMPTARGET_DEVICE_RTL_DEBUG", "5"))
    };
    assert_eq!(printed(&show(12).exits(0).json(), "out"), &json!([5, 1, 0]));
    assert_eq!(
        printed(&show(24).exits(0).json(), "out"),
        &json!([5, 1, 0, 0, 256, 0])
    );
    let rig = Rig::emulator();
    let (clock, warps) = (
        rig.field("timer_hz"),
        rig.field("compute_units") * rig.field("max_warps_per_unit"),
    );
    assert_eq!(
        printed(&show(48).exits(0).json(), "out"),
        &json!([5, 1, 0, 256, clock, 0, 0, 0, 0, 0, warps, 0])
    );
    show(20)
        .exits(2)
        .says("has 20 bytes, a layout that offload does not know");
}

#[test]
fn an_unoptimised_build_runs_although_it_carries_an_rpc_client() {
    for level in ["O0", "O1"] {
        let words = "i32=3 y:3xf32=1 f32=2 x:3xf32=iota --trip-count 3 --expect y=1,3,5";
        run(&format!(
            "offload-run -d emu {FIXTURES}/unoptimised/saxpy-{level}.hsaco {words}"
        ))
        .exits(0);
    }
}

#[test]
fn a_generic_team_that_would_skip_its_parallel_region_is_refused() {
    for llvm in [14, 19] {
        let line = format!(
            "offload-run -d emu {FIXTURES}/llvm{llvm}-gfx90a/generic.hsaco out:4xi32=0 --num-teams 3"
        );
        run(&format!("{line} --block 63"))
            .exits(2)
            .says("--block 64 or more");
        finish(command(&line).env("OMP_TEAMS_THREAD_LIMIT", "32"))
            .exits(2)
            .says("no workers");
        // One warp is enough: the main thread runs the region alone.
        run(&format!("{line} --block 64 --expect out=3,3,1,3")).exits(0);
    }
}

#[test]
fn a_geometry_that_llvm_13_gets_wrong_is_refused() {
    let folder = format!("offload-run -d emu {FIXTURES}/llvm13-gfx906");
    let reduce = format!("{folder}/reduce.hsaco i32=100 sum:1xi64=0 --expect sum=4950");
    run(&format!("{reduce} --grid 64"))
        .exits(2)
        .says("--grid 63 or fewer");
    run(&format!("{reduce} --grid 63")).exits(0);
    let generic = format!("{folder}/genspmd.hsaco out:4xi32=0 --num-teams 1");
    run(&format!("{generic} --block 128"))
        .exits(2)
        .says("--block 65");
    run(&format!("{generic} --block 1"))
        .exits(2)
        .says("--block 65");
    run(&format!("{generic} --block 65 --expect out=1,64,64,1")).exits(0);
}

#[test]
fn a_bare_kernel_is_not_given_one_team_for_a_larger_buffer() {
    let bare = format!(
        "offload-run -d emu {FIXTURES}/stand-ins/hazards.hsaco -k bare out:512xi32 --expect out=iota"
    );
    run(&bare).exits(2).says("--grid 2");
    run(&format!("{bare} --num-teams 2")).exits(0);
}

#[test]
fn a_layout_that_the_launch_depends_on_is_never_assumed() {
    // The same kernel, from a snapshot of LLVM 23.
    let mut image = std::fs::read("tests/fixtures/launch/groupprivate-v3.hsaco").unwrap();
    let version = image
        .windows(16)
        .position(|text| text == b"clang version 22")
        .unwrap();
    image[version + 14..][..4].copy_from_slice(b"23.0");
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("snapshot.hsaco");
    std::fs::write(&path, image).unwrap();
    let line = format!(
        "offload-run -d emu {} out:3xi32 --num-teams 1 --dyn-shared 64",
        path.display()
    );
    run(&line)
        .exits(2)
        .says("--launch-env with one of v3, v3-groupprivate, v4");
    run(&format!(
        "{line} --launch-env v3-groupprivate --expect out=64,0,100"
    ))
    .exits(0);
}

#[test]
fn each_launch_environment_layout_reaches_its_kernel() {
    let words = "out:3xi32 --num-teams 1 --dyn-shared 1MiB --dyn-shared-fallback default-mem \
                 --expect out=1048576,2,100";
    run(&format!(
        "offload-run -d emu tests/fixtures/launch/groupprivate-v3.hsaco {words} \
         --launch-env v3-groupprivate"
    ))
    .exits(0);
    // The shorter kernel environment reveals this one.
    run(&format!(
        "offload-run -d emu tests/fixtures/launch/groupprivate-v5.hsaco {words}"
    ))
    .exits(0)
    .says("layout v5");
}

#[test]
fn an_image_that_cannot_see_a_fallback_is_refused_one() {
    for (llvm, why) in [
        (14, "no OpenMP launch environment"),
        (19, "LLVM 22 and earlier"),
    ] {
        let line = format!(
            "offload-run -d emu {FIXTURES}/llvm{llvm}-gfx90a/dynshared.hsaco i32=1 3xi32 --dyn-shared-fallback null"
        );
        run(&format!("{line} --dyn-shared 65537"))
            .exits(2)
            .says("No fallback is possible")
            .says(why);
        run(&format!("{line} --dyn-shared 256")).exits(0);
    }
}

#[test]
fn static_memory_over_the_limit_is_refused_whatever_the_fallback() {
    let line = "offload-run -d emu tests/fixtures/launch/locals.hsaco 3xi32 shared=64KiB shared=8 \
                --dyn-shared-fallback default-mem";
    run(line).exits(2).says("no fallback can help");
}
