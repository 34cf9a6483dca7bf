//! What `ptrs=` and `tensormap=` refuse. Exit 2 for PTX on `cuda` shows that no driver was asked.

use crate::support::{Finished, run};

const TABLES: &str = "offload-run tests/fixtures/launch/tables";

#[test]
fn a_table_is_checked_entry_by_entry() {
    let launch = |arguments: &str| {
        let rest = "--buffer a:4xf32=1 --buffer n:4xi32=1 --block 1";
        run(&format!(
            "{TABLES}.hsaco -d emu -k from_table {arguments} {rest}"
        ))
    };
    for (arguments, message) in [
        ("1xf32 ptrs=a,c", "no buffer named `c`"),
        ("1xf32 ptrs=a,a+20", "past the end of a"),
        ("1xf32 ptrs=a,,a", "an entry is empty"),
        (
            "ptrs=a ptrs=a",
            "a table of pointers, but the parameter is float*",
        ),
    ] {
        launch(arguments).exits(2).says(message);
    }
    let typed = launch("1xf32 ptrs=a").exits(0);
    assert!(!typed.stdout.contains("note"), "{typed}");
    launch("1xf32 ptrs=a,n")
        .exits(0)
        .says("passed as bytes: it is a buffer of i32, but the parameter is float const*");
}

fn with_map(image: &str, buffer: &str, map: &str) -> Finished {
    let others = "null struct=48xu32=0";
    run(&format!(
        "{TABLES}.{image} -k map_words 56xu32 {map} {others} --buffer a:{buffer} --block 1"
    ))
}

#[test]
fn each_limit_of_a_tensor_map_is_named() {
    for (buffer, map, message) in [
        ("64x64xf16", "a", "give the box"),
        ("64x64xf16", "b,box=8x8", "no buffer named `b`"),
        ("64x64xf16", "box=8x8", "a buffer's name comes first"),
        ("64x64xf16", "a,box=8,8", "lists are written as 64x32"),
        ("64x64xf16", "a,box=8x8,box=8x8", "given twice"),
        (
            "64x64xf16",
            "a,box=8x8,swizzle=16",
            "one of 32, 64, 128 bytes",
        ),
        (
            "64x64xf16",
            "a,box=8x8,l2-promotion=32",
            "one of 64, 128, 256 bytes",
        ),
        ("64x64xf16", "a,box=8x8,type=f4", "tf32"),
        (
            "4096xf16",
            "a,box=8x8",
            "one number for each axis of the tensor, which is 4096",
        ),
        ("2x2x2x2x2x8xf16", "a,box=1x1x1x1x1x8", "has 6 axes"),
        (
            "64x60xf16",
            "a,box=8x8",
            "a stride of 120 bytes is no multiple of 16",
        ),
        ("64x64xf16", "a,box=257x8", "may have 1 to 256"),
        ("64x64xf32", "a,box=229x256", "holds at most 233472"),
        ("64x64xf16", "a,box=0x8", "may have 1 to 256"),
        ("64x64xf16", "a,box=8x4", "a multiple of 8 elements"),
        ("64x64xf16", "a,box=8x64,swizzle=64", "at most 32 elements"),
        (
            "64x64xf16",
            "a,box=8x8,element-strides=9x1",
            "may be 1 to 8",
        ),
        ("64x64xf16", "a,box=8x8,interleave=16", "3 axes or more"),
        (
            "4x4x8xf16",
            "a,box=1x1x8,interleave=32,swizzle=32",
            "no multiple of 32",
        ),
        ("64x64xi32", "a,box=8x8,fill=nan", "only floats"),
        ("64x64xf16", "a+16,box=8x8", "give shape= too"),
        (
            "64x64xf16",
            "a+8,shape=8x8,box=8x8",
            "8 bytes past a multiple of 16",
        ),
        (
            "64x64xf16",
            "a+16,shape=64x64,box=8x8",
            "8192 bytes from byte 16 of a",
        ),
        ("64x64xf16", "a-16,shape=8x8,box=8x8", "from byte -16"),
        ("64x64xf16", "a,shape=0x8,box=8x8", "at least one element"),
        (
            "64x64xf16",
            "a,shape=8x8,strides=1x8,box=8x8",
            "the last stride must be 1",
        ),
        (
            "16xu8",
            "a,shape=1x16,strides=1099511627776x1,box=1x16",
            "fewer than 2^40",
        ),
        ("4294967312xu8", "a,box=16", "1 to 2^32"),
    ] {
        with_map("ptx -d cuda", buffer, &format!("tensormap={map}"))
            .exits(2)
            .says(message);
    }
}

#[test]
fn a_tensor_map_goes_only_where_one_is_taken() {
    with_map("ptx -d cuda", "8x8xf32", "ptr=a")
        .exits(2)
        .says("write tensormap=NAME")
        .says("tensormap=tensor1,box=16x16 --buffer tensor1:");
    with_map("hsaco -d emu", "8x8xf32", "tensormap=a,box=8x8")
        .exits(2)
        .says("this image is for gfx90a");
    run(&format!(
        "{TABLES}.ptx -k from_variable tensormap=a,box=4 --buffer a:4xf32"
    ))
    .exits(2)
    .says("it is a tensor map, but the parameter is float*");
}
