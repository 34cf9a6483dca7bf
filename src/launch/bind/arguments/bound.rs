//! The arguments once they are bound, and what the report has to say about them.

use crate::image::{Param, ParamKind, pointee};
use crate::launch::bind::buffer::Buffer;
use crate::launch::bind::typecheck::{self, Checked};
use crate::launch::blob::Place;
use crate::text::some_of;
use std::fmt;

/// One of the user's arguments, with the parameter that it went to.
pub struct Bound {
    /// Such as `arg2`.
    pub label: String,
    pub text: String,
    pub param: Param,
    pub passed: Passed,
    pub checked: Checked,
}

#[derive(PartialEq)]
pub enum Passed {
    /// An integer scalar, or a pointer given as a bare address.
    Integer(i128),
    Pointer(Place),
    /// What the entries of `ptrs=` point to.
    Table(Vec<Place>),
    Other,
}

/// The number that little-endian bytes hold, without a sign.
pub fn unsigned(bytes: &[u8]) -> i128 {
    (bytes.iter().rev()).fold(0, |bits, &byte| bits << 8 | i128::from(byte))
}

impl fmt::Display for Bound {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} `{}`", self.label, self.text)
    }
}

impl Bound {
    fn buffer_name(&self) -> Option<&str> {
        match &self.passed {
            Passed::Pointer(Place::Buffer { name, .. }) => Some(name),
            _ => None,
        }
    }

    /// A pointer may name a buffer that comes later, so its type is only known once all are bound.
    fn check_targets(&self, buffers: &[Buffer]) -> Result<Checked, String> {
        let mut param = self.param.clone();
        let entry =
            (self.param.type_name.as_deref().and_then(pointee)).filter(|it| it.ends_with('*'));
        let places = match &self.passed {
            Passed::Pointer(place) if param.kind == ParamKind::Pointer => {
                std::slice::from_ref(place)
            }
            Passed::Table(places) if entry.is_some() => {
                param.type_name = entry.map(Into::into);
                places
            }
            _ => &[],
        };
        let is_target = |buffer: &&Buffer| {
            !buffer.is_raw()
                && (places.iter())
                    .any(|it| matches!(it, Place::Buffer { name, .. } if *name == buffer.name))
        };
        (buffers.iter().filter(is_target)).try_fold(self.checked, |_, buffer| {
            typecheck::check_elements(&param, buffer.array.element)
        })
    }
}

/// A note for each reason why some arguments' types were not checked against the kernel's.
pub fn unchecked_types(bound: &[Bound], buffers: &[Buffer]) -> Vec<String> {
    let (mut sizes, mut elements, mut notes) = (Vec::new(), Vec::new(), Vec::new());
    for argument in bound {
        match argument.check_targets(buffers) {
            Ok(Checked::Type) => {}
            Ok(Checked::SizeOnly) => sizes.push(&argument.label),
            Ok(Checked::NotElements) => elements.push(&argument.label),
            Err(why) => notes.push(format!("{argument} is passed as bytes: {why}")),
        }
    }
    for (labels, reason) in [
        (sizes, "the file gives only a size for"),
        (
            elements,
            "the file gives no number type for the elements of",
        ),
    ] {
        if !labels.is_empty() {
            notes.push(format!(
                "{reason} {}, so the type is unchecked",
                some_of(&labels, ", ")
            ));
        }
    }
    notes
}

/// Buffers' names are the user's own, but one that is another parameter's suggests a wrong order.
pub fn misplaced_names(bound: &[Bound]) -> Option<String> {
    let pointers = || {
        bound
            .iter()
            .filter(|argument| argument.buffer_name().is_some())
    };
    pointers().find_map(|argument| {
        let (name, own) = (argument.buffer_name()?, argument.param.name.as_deref()?);
        let namesake = pointers().find(|other| other.param.name.as_deref() == Some(name))?;
        (namesake.buffer_name() != Some(name)).then(|| {
            format!(
                "{argument} goes to the parameter `{own}`, and the kernel's `{name}` is {}; arguments go by \
                 position, not by name",
                namesake.label
            )
        })
    })
}
