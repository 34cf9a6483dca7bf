//! Sets a device variable for `--global`.

use super::Call;
use crate::data::Array;
use crate::image::{Image, demangle};
use crate::launch::bind::buffer::Buffer;
use crate::launch::bind::syntax::{Argument, Parser, by_value};
use crate::launch::blob::Blob;
use crate::text::{counted, some_of};
use anyhow::{Result, bail, ensure};
use std::sync::Arc;

impl Call {
    pub(super) fn add_variable(
        &mut self,
        parser: &mut Parser,
        image: &Image,
        (symbol, text): (&str, &str),
        is_last: bool,
    ) -> Result<()> {
        let readable = |name: &str| demangle(name).unwrap_or_else(|| name.into());
        let Some(variable) = image
            .variables()
            .find(|variable| variable.name == symbol || readable(variable.name) == symbol)
        else {
            let is_users = |name: &&str| !name.starts_with("__") && !name.contains(['.', '$']);
            let names: Vec<_> = image
                .variables()
                .map(|variable| variable.name)
                .filter(is_users)
                .map(readable)
                .collect();
            let listed = some_of(&names, ", ");
            let listed = if names.is_empty() { "none" } else { &listed };
            bail!("the image has no device variable of that name; it has {listed}");
        };
        let is_recorded =
            |it: &Buffer| it.recorded.is_some() && it.symbol.as_deref() == Some(variable.name);
        let recorded = self.buffers.iter().position(is_recorded);
        // Ahead of the first launch, numbers become what the recorded variable starts with.
        let replaced = recorded.filter(|_| self.position == 0);
        let is_set = self.variables.iter().any(|(name, _)| name == variable.name)
            || replaced.is_some_and(|at| self.buffers[at].is_replaced());
        ensure!(!is_set, "it is set twice; give one value");
        let argument = match parser.parse(Some(symbol), text, self.stream())? {
            Argument::TensorMap(request) => Argument::ByValue(Blob::tensor_map(request)),
            argument => argument,
        };
        let mut as_buffer = |array: Arc<Array>| {
            if let Some(at) = replaced {
                self.buffers[at].replace(array.clone());
                return Ok(array.bytes());
            }
            if !is_last || recorded.is_some() {
                self.variables
                    .push((variable.name.into(), by_value(&array)?));
                return Ok(array.bytes());
            }
            let mut buffer = Buffer::new(symbol.into(), array.clone());
            (buffer.symbol, buffer.step) = (Some(variable.name.into()), self.position);
            self.add(buffer).map(|_| array.bytes())
        };
        let bytes = match argument {
            Argument::Scalar(element, bits) => as_buffer(Arc::new(Array::scalar(element, bits)))?,
            Argument::Buffer { name: None, array } => as_buffer(array)?,
            Argument::Pointer(blob) | Argument::Table(blob, _) | Argument::ByValue(blob) => {
                let bytes = blob.bytes.len() as u64;
                self.variables.push((variable.name.into(), blob));
                bytes
            }
            _ => {
                bail!("give a scalar, an unnamed array, struct=, bytes=, ptr=, ptrs= or tensormap=")
            }
        };
        ensure!(
            bytes == variable.size,
            "the value has {}, but the variable has {}",
            counted(bytes, "byte"),
            variable.size
        );
        Ok(())
    }
}
