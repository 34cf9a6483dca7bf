//! The parameters, memory and variables that the OpenMP runtime on the device expects from the host.

use super::device_environment::{DeviceEnvironment, memory_pools};
use super::launch_environment::{LaunchEnvironment, LaunchEnvironmentSummary};
use super::refusals::check_mode;
use super::team_reduction::TeamReduction;
use crate::backends::select::Choice;
use crate::image::{ExecutionMode, Image, Kernel, Param};
use crate::launch::blob::{Blob, RuntimeBuffers};
use crate::launch::request::{EnvironmentLayout, Fallback, LaunchRequest};
use anyhow::Result;
use serde::{Deserialize, Serialize};

/// The parameters that the runtime fills, not the user. A kernel that is not OpenMP's has none.
pub struct RuntimeParams {
    /// Absent from the kernels of compilers that are older than the structure.
    environment: Option<LaunchEnvironment>,
    reduction: Option<TeamReduction>,
}

impl RuntimeParams {
    /// Also refuses a kernel of an unknown mode, whose parameters are unknown too.
    pub fn find(request: &LaunchRequest, image: &Image, kernel: &Kernel) -> Result<Self> {
        // A recording has the values that its own runtime gave.
        if request.params.is_some() && request.given_count() == kernel.params.len() {
            return Ok(Self {
                environment: None,
                reduction: None,
            });
        }
        check_mode(kernel)?;
        let environment = LaunchEnvironment::find(request, image, kernel)?;
        let param = environment.as_ref().map(|environment| environment.param);
        let reduction = TeamReduction::find(kernel, param, request.given_count())?;
        Ok(Self {
            environment,
            reduction,
        })
    }

    /// [`Kernel::user_params`], corrected by what only the request tells: the layout of
    /// `--launch-env`, and the number of reduction variables.
    pub fn user_params<'a>(&self, kernel: &'a Kernel) -> &'a [Param] {
        let param = self
            .environment
            .as_ref()
            .map(|environment| environment.param);
        match (param, &self.reduction) {
            (_, Some(reduction)) => {
                &kernel.params[usize::from(param == Some(0))..reduction.params.start]
            }
            (Some(0), None) => &kernel.params[1..],
            (Some(last), None) => &kernel.params[..last],
            (None, None) => kernel.user_params(),
        }
    }

    /// Why the kernel could not tell that its dynamic shared memory did not fit, if it could not.
    pub fn why_no_fallback(&self) -> Option<&'static str> {
        match self
            .environment
            .as_ref()
            .filter(|it| it.is_read)
            .map(|it| it.layout)
        {
            None => {
                Some("this kernel has no OpenMP launch environment through which to learn of one")
            }
            Some(EnvironmentLayout::V3) => Some(
                "the launch environment of LLVM 22 and earlier has no field through which the kernel could learn \
                 of one (for an image of a later LLVM, name its layout with --launch-env)",
            ),
            Some(_) => None,
        }
    }
}

/// What was written for the OpenMP runtime on the device.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Summary {
    pub mode: ExecutionMode,
    pub device_environment: Option<DeviceEnvironment>,
    pub launch_environment: Option<LaunchEnvironmentSummary>,
    pub memory_pool_bytes: Option<u64>,
}

/// A launch whose teams and shared memory are settled.
pub struct Setup<'a> {
    pub request: &'a LaunchRequest,
    pub image: &'a Image,
    pub kernel: &'a Kernel,
    pub choice: &'a Choice,
    pub params: &'a RuntimeParams,
    /// False if an earlier launch from the image has given it its memory pools.
    pub starts_module: bool,
    pub teams: u64,
    /// The dynamic shared bytes that were asked for, those that the launch has, and why they differ.
    pub requested_shared: u64,
    pub dynamic_shared: u32,
    pub fallback: Option<Fallback>,
}

#[derive(Default)]
pub struct Supplied {
    pub variables: Vec<(String, Blob)>,
    pub heap_bytes: Option<u64>,
    /// `None` for a kernel that is not OpenMP's.
    pub summary: Option<Summary>,
    pub notes: Vec<String>,
}

impl Supplied {
    /// Drops the variables that have a value from elsewhere.
    pub fn leave_out(&mut self, has_value: impl Fn(&str) -> bool) {
        self.variables.retain(|(symbol, _)| !has_value(symbol));
        if let Some(summary) = &mut self.summary {
            summary
                .device_environment
                .take_if(|it| has_value(&it.symbol));
        }
    }
}

impl Setup<'_> {
    /// The runtime's variables belong to the image, so they are written whichever kernel runs.
    pub fn supply(
        &self,
        buffers: &mut RuntimeBuffers,
        arguments: &mut Blob,
        user_variables: &[(String, Blob)],
    ) -> Result<Supplied> {
        let (image, kernel, teams) = (self.image, self.kernel, self.teams);
        let variables = &self.request.variables;
        let mut supplied = Supplied::default();
        if kernel.openmp.is_some() {
            supplied.heap_bytes = variables.number("LIBOMPTARGET_HEAP_SIZE")?;
        }
        let device_environment =
            DeviceEnvironment::new(image, self.choice, variables, self.dynamic_shared)?;
        let encoded = device_environment
            .iter()
            .map(|it| (it.symbol.clone(), it.encode()));
        supplied.variables.extend(encoded);
        let memory_pool_bytes = (self.starts_module)
            .then(|| memory_pools(image, supplied.heap_bytes, buffers, &mut supplied.variables))
            .flatten();
        let Some(region) = &kernel.openmp else {
            return Ok(supplied);
        };
        let mut launch_environment = None;
        if let Some(environment) = &self.params.environment {
            let shared = (self.requested_shared, self.fallback);
            let (value, summary) =
                environment.build(region.environment.as_ref(), teams, shared, buffers)?;
            arguments.put(kernel.params[environment.param].offset as usize, value);
            launch_environment = Some(summary);
        }
        if let Some(reduction) = &self.params.reduction {
            let bytes = reduction.supply(kernel, teams, buffers, arguments);
            if let Some(summary) = &mut launch_environment {
                summary.reduction_bytes += bytes;
            }
            if let count @ 2.. = reduction.variables {
                supplied.notes.push(format!(
                    "the arguments leave room for the buffers of {count} reduction variables, which were supplied"
                ));
            }
        }
        for name in unset_links(image, user_variables) {
            supplied.notes.push(format!(
                "{name} is null, as no host program maps that `declare target link` variable; set it with \
                 --buffer and --global {name}=ptr=NAME"
            ));
        }
        supplied.summary = Some(Summary {
            mode: region.mode,
            device_environment,
            launch_environment,
            memory_pool_bytes,
        });
        Ok(supplied)
    }
}

/// The pointers through which the image reaches host-mapped variables, and which the user has not set.
pub fn unset_links(image: &Image, set: &[(String, Blob)]) -> Vec<String> {
    let names = image.variables().map(|variable| variable.name.to_string());
    let links = names.filter(|name| name.ends_with("_decl_tgt_ref_ptr"));
    links
        .filter(|link| set.iter().all(|(name, _)| name != link))
        .collect()
}
