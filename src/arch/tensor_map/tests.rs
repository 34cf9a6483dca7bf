//! Holds the encoding and the limits to `answers.txt`, which `scripts/cuda-tensor-map-table.py` printed on
//! an H200 with driver 580.178.

use super::*;
use std::collections::HashMap;

/// Each line of this kind, as the rest of its question and then its answers.
fn lines(kind: &str) -> Vec<Vec<&'static str>> {
    let rests = (include_str!("answers.txt").lines()).filter_map(|line| line.strip_prefix(kind));
    let lines = Vec::from_iter(rests.map(|rest| rest.split('|').map(str::trim).collect()));
    assert!(!lines.is_empty());
    lines
}

fn bytes(words: &str) -> [u8; BYTES] {
    let mut map = [0; BYTES];
    for (word, place) in words.split(' ').zip(map.chunks_mut(4)) {
        place.copy_from_slice(&u32::from_str_radix(word, 16).unwrap().to_le_bytes());
    }
    map
}

fn numbers(list: &str) -> Vec<u64> {
    let number = |text: &str| match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).unwrap(),
        None => text.parse().unwrap(),
    };
    list.split_terminator(',').map(number).collect()
}

fn map_with(changes: &str) -> TensorMap {
    let pairs = (lines("base")[0][0].split(' ')).chain(changes.split_whitespace());
    let fields: HashMap<_, _> = pairs.map(|pair| pair.split_once('=').unwrap()).collect();
    let at = |key, index: usize| numbers(fields[key])[index];
    let mut elements = (0..).map_while(Element::of_ptx);
    let element = elements.find(|&it| it as u64 == at("type", 0)).unwrap();
    let axis = |index: usize| Axis {
        length: at("lengths", index),
        stride: (index.checked_sub(1)).map_or(element.bytes(), |ordinal| at("strides", ordinal)),
        box_length: at("box", index),
        element_stride: at("steps", index),
    };
    TensorMap {
        address: at("address", 0),
        element,
        axes: (0..numbers(fields["lengths"]).len()).map(axis).collect(),
        interleave: Interleave::ALL[at("interleave", 0) as usize],
        swizzle: Swizzle::ALL[at("swizzle", 0) as usize],
        l2_promotion: L2Promotion::ALL[at("l2", 0) as usize],
        fill: [Fill::Zero, Fill::Nan][at("fill", 0) as usize],
    }
}

#[test]
fn maps_are_refused_written_and_read_as_the_driver_has_them() {
    for line in lines("tiled") {
        let map = map_with(line[0]);
        assert_eq!(map.check().is_err(), line[1] == "refused", "{line:?}");
        if line[1] != "refused" {
            assert_eq!(map.encode(), bytes(line[1]), "{line:?}");
            assert_eq!(TensorMap::decode(&bytes(line[1])), Ok(map));
        }
    }
}

#[test]
fn an_im2col_map_is_known_by_name() {
    let why = TensorMap::decode(&bytes(lines("im2col")[0][1])).unwrap_err();
    assert!(why.contains("im2col"));
}

#[test]
fn replacing_a_field_changes_the_bits_that_the_gpu_changes() {
    for line in lines("replace") {
        let (name, operands) = line[0].split_once(' ').unwrap();
        let mut operands = numbers(operands);
        let value = operands.pop().unwrap();
        let field = Field::named(name, operands.pop().map(|it| it as usize)).unwrap();
        for (byte, changed) in [(0, line[1]), (0xff, line[2])] {
            let mut map = [byte; BYTES];
            field.replace(&mut map, value);
            assert_eq!(map.map(|now| now ^ byte), bytes(changed), "{line:?}");
        }
    }
}
