//! What follows the message for a wrong argument.

use crate::backends::select::Selector;
use crate::image::{ExampleCommand, Param, TensorDescriptor, example_arguments};
use crate::launch::bind::kernel::Selected;
use crate::launch::bind::typecheck;
use crate::launch::request::{Fallback, LaunchRequest, SharedSize};
use crate::text::counted;
use clap::ValueEnum;

/// The kernel's parameters, and a command line to paste and edit.
pub fn usage(
    request: &LaunchRequest,
    device: Option<&Selector>,
    selected: &Selected,
    params: &[Param],
) -> String {
    let kernel = selected.kernel();
    let mut lines = vec![format!("{} takes:", kernel.demangled())];
    if kernel.params_are_unlisted {
        let bytes = counted(kernel.argument_bytes, "byte");
        lines.push(format!(
            "  {bytes} of arguments that the file does not list; give each with its type"
        ));
    } else if params.is_empty() {
        lines.push("  no arguments".into());
    } else {
        for (index, (param, descriptor)) in kernel.as_arguments(params).into_iter().enumerate() {
            let text = match descriptor {
                Some(TensorDescriptor { rank, element, .. }) => {
                    let name = param.name.iter().map(|name| format!(" `{name}`"));
                    format!(
                        "a tensor descriptor{} of rank {rank} over {element}",
                        String::from_iter(name)
                    )
                }
                None => typecheck::describe(param),
            };
            lines.push(format!("  arg{index}: {text}"));
        }
    }
    if kernel.openmp.is_some() && params.iter().any(|param| param.type_name.is_none()) {
        lines.push(
            "OpenMP records types only under -g, so the line below guesses. Give the region's variables in the \
             order in which it first uses them: each scalar with its exact type, such as i32=7 or f32=2, and a \
             buffer for each mapped one."
                .into(),
        );
    }
    if kernel.triton.is_some() {
        lines.push("Triton leaves out constexpr arguments, None, and integers that were 1 when it compiled.".into());
    }
    if request.place.is_some() {
        lines.push(r#"In a launch file `args` is an array with a string for each, such as ["i32=7", "ptr=x"]."#.into());
    } else {
        lines.push(format!(
            "Edit and run:\n  {}",
            command_line(request, device, selected, params)
        ));
    }
    lines.join("\n")
}

/// It keeps every flag that shapes the launch, and none about data, since the buffers are new.
fn command_line(
    request: &LaunchRequest,
    device: Option<&Selector>,
    selected: &Selected,
    params: &[Param],
) -> String {
    let kernel = selected.kernel();
    let device = device.map(ToString::to_string);
    let command = ExampleCommand {
        file: &request.file.to_string_lossy(),
        kernel: request.kernel.as_deref(),
        device: device.as_deref(),
        grid: request.grid,
        block: request.block,
        cluster: request.cluster,
        dyn_shared: match request.dynamic_shared {
            Some(SharedSize::Bytes(bytes)) => Some(bytes),
            _ => None,
        },
        trip_count: request.clauses.trip_count,
        thread_limit: request.clauses.thread_limit,
        num_teams: request.clauses.num_teams,
        takes_vectors: kernel.takes_vectors(),
    };
    let elements = command.elements(kernel, selected.image.target.vendor());
    // Where the file shows that the kernel needs a size, the command has `max` already.
    let adds_max = request.dynamic_shared == Some(SharedSize::Max) && !kernel.uses_dynamic_shared;
    let fallback = Some(request.fallback).filter(|&it| it != Fallback::default());
    let flags = [
        adds_max.then(|| " --dyn-shared max".into()),
        request.cooperative.then(|| " --cooperative".into()),
        request.stack_bytes.map(|bytes| format!(" --stack {bytes}")),
        choice("--dyn-shared-fallback", fallback),
        choice("--launch-env", request.launch_environment),
    ];
    let mut line = command.line(
        kernel,
        elements,
        &example_arguments(kernel, params, elements),
    );
    line.extend(flags.into_iter().flatten());
    line
}

fn choice(flag: &str, value: Option<impl ValueEnum>) -> Option<String> {
    Some(format!(
        " {flag} {}",
        value?.to_possible_value()?.get_name()
    ))
}
