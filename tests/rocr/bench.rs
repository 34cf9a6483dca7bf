//! `bench --against` and `--baseline` through the HSA back end. The fake driver's clock is the host's.

use crate::scenarios::bench::{
    a_baseline_gates_a_slowdown, each_side_is_timed_with_its_own_geometry,
};
use crate::suite::test;
use libtest_mimic::Trial;

pub fn trials() -> Vec<Trial> {
    let on_gpu = |name| {
        test(name)
            .with_recent_runtime()
            .with_images_for(&["gfx90a"])
    };
    let mut trials =
        on_gpu("each_side_is_timed_with_its_own_geometry").on_each_gpu(|machine, gpu| {
            each_side_is_timed_with_its_own_geometry(&machine.rig(&gpu.id))
        });
    trials.extend(
        on_gpu("a_baseline_gates_a_slowdown")
            .on_each_gpu(|machine, gpu| a_baseline_gates_a_slowdown(&machine.rig(&gpu.id))),
    );
    trials
}
