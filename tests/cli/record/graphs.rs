//! Launches in graphs. The program's graph adds 1, multiplies by the factor, prints a line, and adds 2.

use super::{Desk, listed};
use serde_json::json;

#[test]
fn a_node_counts_when_its_graph_is_launched() {
    assert_eq!(
        listed("capture=1 graph=disabled"),
        json!({"add": 4, "add_one": 1, "scale": 1})
    );
}

#[test]
fn a_node_is_recorded_as_the_program_last_set_it() {
    let desk = Desk::new();
    for (change, after_node, at_end) in [
        ("none", [3, 192], "5 to 194"),
        ("node", [30, 219], "32 to 221"),
        ("disabled", [0, 189], "2 to 191"),
        ("child", [3, 192], "15 to 204"),
        ("whole", [3, 192], "15 to 204"),
    ] {
        let finished = desk
            .record("-k scale", &format!("factor=3 graph={change}"))
            .exits(0);
        assert_eq!(
            finished.stdout,
            format!("host node\nstatus 0, x is {at_end}\n")
        );
        assert_eq!(desk.replayed(""), after_node, "{change}");
    }
}

#[test]
fn several_nodes_of_one_launch_are_recorded_in_their_order() {
    let desk = Desk::new();
    desk.record("--count 3", "factor=3 graph=child")
        .exits(0)
        .reports("x is 15 to 204");
    assert_eq!(desk.replayed(""), [13, 202]);
}

#[test]
fn a_capture_in_another_stream_is_not_spoilt() {
    Desk::new()
        .record("-k add_one", "capture=5")
        .exits(0)
        .reports("capture 0\nstatus 0, x is 16 to 79");
}

#[test]
fn a_graph_that_cannot_be_copied_runs_whole() {
    let finished = Desk::new()
        .record("-k scale", "factor=3 graph=conditional")
        .exits(2);
    finished
        .reports("x is 5 to 194")
        .complains("cannot be taken apart")
        .complains("conditional nodes of a graph");
    let finished = Desk::new()
        .record("-k scale", "factor=3 graph=disabled-updated")
        .exits(2);
    finished
        .reports("x is 2 to 191")
        .complains("nodes were disabled");
}
