//! Arguments, shared memory, checks and endings.

use super::{Rig, printed};
use serde_json::json;

scenarios! {
    fn scalars_arrive_as_their_types(rig) {
        let words = "typed out:6xf64 i8=-128 u16=0xffff i32=-3 u64=18446744073709551615 f32=2.5 f64=-inf --block 1 --print out --json";
        let report = rig.kernel(words).exits(0).valid("run");
        assert_eq!(printed(&report, "out"), &json!([-128.0, 65535.0, -3.0, 18446744073709551615.0, 2.5, "-inf"]));
    }

    fn a_structure_has_c_padding_by_value_and_in_a_variable(rig) {
        let record = "struct=i8=-1,ptr=a+4,i32=2,f32=1.5,2xi16=8,9";
        let rest = "--buffer a:4xu32=5,6,7,8 --block 1 --expect out=-1,7,1.5,9";
        rig.kernel(&format!("by_value out:4xf32 {record} {rest}")).exits(0);
        rig.kernel(&format!("through_global out:4xf32 --global settings={record} {rest}")).exits(0);
    }

    fn a_table_of_pointers_goes_in_an_argument_a_field_and_a_variable(rig) {
        let launch = |words: &str| {
            let buffers = "--buffer a:4xf32=iota --buffer b:32xf32=iota";
            rig.run(&format!("tests/fixtures/launch/tables.{} {buffers} -k {words}", rig.extension)).exits(0)
        };
        let (table, rest) = ("ptrs=a+4,b+64,0,a", "--block 4 --expect out=1,16,-1,0");
        launch(&format!("from_table out:4xf32 ptrs=a+4,b+64,null,a {rest}"));
        launch(&format!("from_field out:4xf32 struct=i32=4,{table} {rest}"));
        launch(&format!("from_variable out:4xf32 --global table={table} {rest}"));
        launch("into_table ptrs=a ptr=a+12 --block 1 --expect a=4,1,2,3");
    }

    fn a_device_variable_can_be_set_and_read_back(rig) {
        rig.kernel("count_launches out:1xi32 --global launches=i32=41 --expect out=42 --expect launches=42").exits(0);
    }

    fn all_the_shared_memory_can_be_used_and_no_more(rig) {
        let most = rig.field("shared_memory_per_group") - 16;
        // The first three lie around 48 KiB, where NVIDIA's opt-in begins.
        for bytes in [49136, 49137, 49152, most] {
            rig.kernel(&format!("last_dynamic_byte out:1xi32 u32={bytes} --dyn-shared {bytes} --expect out=42")).exits(0);
        }
        let report = rig.kernel(&format!("last_dynamic_byte out:1xi32 u32={most} --dyn-shared max --json")).exits(0).valid("run");
        assert_eq!((&report["launch"]["static_shared"], &report["launch"]["dyn_shared"]), (&json!(16), &json!(most)));
        rig.kernel(&format!("last_dynamic_byte out:1xi32 u32=1 --dyn-shared {}", most + 1))
            .exits(2)
            .says(&format!("16 static + {} dynamic", most + 1))
            .says(&format!("allows {}", most + 16));
    }

    fn a_wild_pointer_is_a_fault_with_a_report(rig) {
        let report = rig.kernel("misbehave out:1xi32 i32=2 --json").exits(4).valid("run");
        assert_eq!((&report["status"], &report["launch"]["grid"]), (&json!("fault"), &json!([1, 1, 1])));
        assert_eq!(report["findings"].as_array().unwrap().len(), 1);
    }

    fn a_parameter_of_large_alignment_arrives_whole(rig) {
        rig.stray("aligned out:33xf32 struct=32xf32=iota f32=32 --block 1 --expect out=iota").exits(0);
    }

    fn only_the_emulator_profiles(rig) {
        let finished = rig.kernel("write_range 256xi32 u32=0 u32=256 --block 256 --profile");
        match rig.is_emulator() {
            true => finished.exits(0).says("1 KiB written"),
            false => finished.exits(2).says("--profile needs the emulator").says("-d emu"),
        };
    }

    fn a_spinning_kernel_is_stopped(rig) {
        let report = rig.kernel("misbehave out:1xi32 i32=1 --timeout 0.5 --json").exits(124).valid("run");
        assert_eq!(report["status"], "timeout");
        assert!(report["error"]["message"].as_str().unwrap().contains("did not finish in 0.5 s"));
    }

    fn a_sweep_goes_on_after_a_hang_and_a_fault(rig) {
        let words = "misbehave out:1xi32 i32={MODE} --expect out={MODE} --sweep MODE=7,1,2,8 --timeout 1 --json";
        let report = rig.kernel(words).exits(124).valid("run");
        let statuses: Vec<_> = report["rows"].as_array().unwrap().iter().map(|row| &row["status"]).collect();
        assert_eq!(statuses, ["ok", "timeout", "fault", "ok"]);
    }

    fn two_half_right_points_do_not_pass_together(rig) {
        let want: Vec<_> = (1..=1024).map(|value| value.to_string()).collect();
        let words = "write_range out:1024xi32 u32={FIRST} u32={END} --grid 8 --block 128 --sweep FIRST=0,512 --sweep END=512,1024";
        let report = rig.kernel(&format!("{words} --expect out={} --json", want.join(","))).exits(1).says("512 elements never written").valid("run");
        let unwritten: Vec<_> = report["rows"].as_array().unwrap().iter().map(|row| row["buffers"][0]["never_written"].as_u64()).collect();
        assert_eq!(unwritten, [512, 0, 1024, 512].map(Some));
    }

    fn each_repeat_starts_from_the_same_buffers_and_variables(rig) {
        rig.kernel("increment y:64xi32=6 --block 64 --repeat 20 --expect y=7").exits(0).says("20 runs agree");
        rig.kernel("count_launches out:1xi32 --repeat 20 --expect out=1").exits(0);
    }

    fn a_run_that_differs_from_the_first_is_named(rig) {
        let report = rig.kernel("identify_launch out:2xu64=0 --repeat 1000 --json").exits(1).says("run 2 of 1000").valid("run");
        let finding = &report["findings"][0];
        assert_eq!((&finding["kind"], &finding["run"], &finding["first"]["index"]), (&json!("nondeterministic"), &json!(2), &json!(1)));
    }

    fn a_buffer_larger_than_one_transfer_arrives_whole(rig) {
        // The last of 2,100,000 elements lies in a last, partial piece.
        let words = "copy_bytes to:1xu32 ptr=from+8399996 u32=4 --buffer from:2100000xu32=iota --block 4";
        rig.kernel(&format!("{words} --expect to=2099999 --expect from=iota")).exits(0);
    }

    fn each_fallback_at_the_limit_and_one_byte_over(rig) {
        let most = rig.field("shared_memory_per_group") - 1024;
        let file = format!("tests/fixtures/launch/groupprivate-v4.{}", rig.extension);
        let run = |bytes: u64, fallback: &str, want: String| {
            rig.run(&format!("{file} out:6xi32 --launch-env v4 --num-teams 2 --dyn-shared {bytes} --dyn-shared-fallback {fallback} --expect out={want}"))
        };
        for fallback in ["abort", "null", "default-mem"] {
            run(most, fallback, format!("{most},0,100,{most},0,101")).exits(0);
        }
        let over = most + 1;
        run(over, "abort", "0".into()).exits(2).says(&format!("1024 static + {over} dynamic"));
        run(over, "null", "0,1,-1,0,1,-1".into()).exits(0).says("fell back to null");
        run(over, "default-mem", format!("{over},2,100,{over},2,101")).exits(0).says(&format!("fallback buffer of {} bytes", 2 * over));
    }
}
