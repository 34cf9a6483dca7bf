//! Makes an argument block of the `params` of a recording, which are bytes and pointers.

use super::bound::{Bound, Passed, unsigned};
use crate::fail;
use crate::image::{Kernel, Param, ParamKind};
use crate::launch::bind::syntax::pointer;
use crate::launch::bind::typecheck::Checked;
use crate::launch::blob::{Blob, Place};
use crate::launch::file::Recorded;
use crate::text::some_of;
use anyhow::{Context, Result};

/// The argument block, with the addresses of the recording. An empty parameter is left for a runtime to fill.
pub fn arguments(params: &[String], kernel: &Kernel, recorded: Option<&Recorded>) -> Result<Blob> {
    let parse = |(index, text): (usize, &String)| {
        param(text, recorded).with_context(|| format!("parameter {index} of `params`"))
    };
    let mut values: Vec<_> = (params.iter().enumerate().map(parse)).collect::<Result<_>>()?;
    let sizes = values.iter().map(|value| value.bytes.len());
    let fits = |(size, param): (usize, &Param)| [0, param.size as usize].contains(&size);
    if kernel.params_are_unlisted && sizes.clone().eq([kernel.argument_bytes as usize]) {
        return Ok(values.remove(0));
    }
    if values.len() != kernel.params.len() || !sizes.clone().zip(&kernel.params).all(fits) {
        let wanted: Vec<_> = kernel.params.iter().map(|param| param.size).collect();
        fail!(
            Refused,
            "the recorded parameters have [{}] bytes, and those of {} have [{}]; give a kernel with other parameters \
             its own arguments, such as i32=7 ptr=arg1",
            some_of(&Vec::from_iter(sizes), ", "),
            kernel.demangled(),
            some_of(&wanted, ", ")
        );
    }
    let mut block = Blob::for_params(&kernel.params);
    for (param, value) in kernel.params.iter().zip(values) {
        block.put(param.offset as usize, value);
    }
    Ok(block)
}

/// What the block gives each of these parameters. A pointer counts as its recorded address, whose low bits a replay keeps.
pub fn bound(block: &Blob, params: &[Param]) -> Vec<Bound> {
    let bind = |(index, param): (usize, &Param)| {
        let start = param.offset as usize;
        let value = (block.bytes.get(start..start + param.size as usize)).map_or(0, unsigned);
        let (text, passed) = match param.kind {
            ParamKind::Integer => (value.to_string(), Passed::Integer(value)),
            ParamKind::Pointer => (format!("{value:#x}"), Passed::Integer(value)),
            _ => (String::new(), Passed::Other),
        };
        Bound {
            label: format!("the recorded arg{index}"),
            text,
            param: param.clone(),
            passed,
            checked: Checked::Type,
        }
    };
    params.iter().enumerate().map(bind).collect()
}

fn param(text: &str, recorded: Option<&Recorded>) -> Result<Blob> {
    let mut whole = Blob::default();
    for word in text.split_whitespace() {
        let part = match word.strip_prefix("ptr=") {
            Some(target) => {
                let blob = pointer(target)?;
                let address = match (&blob.pointers[..], recorded) {
                    ([(_, Place::Buffer { name, offset })], Some(recorded)) => {
                        (recorded.address_of(name)).map(|at| at.wrapping_add_signed(*offset))
                    }
                    _ => None,
                };
                address.map_or(blob, Blob::from)
            }
            None => (hexadecimal(word).map(Blob::from)).with_context(|| {
                format!("`{word}` is neither pairs of hexadecimal digits nor ptr=NAME")
            })?,
        };
        whole.put(whole.bytes.len(), part);
    }
    Ok(whole)
}

fn hexadecimal(word: &str) -> Option<Vec<u8>> {
    let digit = |byte: u8| char::from(byte).to_digit(16);
    let (pairs, []) = word.as_bytes().as_chunks() else {
        return None;
    };
    let byte = |&[high, low]: &[u8; 2]| Some((digit(high)? << 4 | digit(low)?) as u8);
    pairs.iter().map(byte).collect()
}
