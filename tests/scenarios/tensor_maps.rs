//! Tensor maps as arguments, on a GPU from its driver and in the emulator from `offload`'s own encoding.

use super::Rig;

scenarios! {
    fn a_tensor_map_arrives_by_value_by_pointer_in_a_field_and_in_a_variable(rig) {
        let map = "tensormap=a,box=4x8";
        // What an H100's driver wrote for this map, after the address.
        let words = ["0x390,0x10,0,0,0,0,0x3f,0x1f,0,0,0,0x7000000,3,0"; 4].join(",");
        rig.run(&format!(
            "tests/fixtures/launch/tables.ptx -k map_words out:56xu32 {map} {map} struct=i32=1,{map} \
             --global constant_map={map} --buffer a:32x64xf32=0 --block 1 --expect out={words}"
        ))
        .exits(0);
    }
}
