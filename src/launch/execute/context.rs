//! The files, devices and modules that stay open from one launch to the next.

use super::instance::Instance;
use super::snapshot::Snapshot;
use crate::backends::select::{self, Choice, Selector};
use crate::backends::{Device, DeviceInfo, ModuleId};
use crate::data::Changes;
use crate::finding::Completion;
use crate::image::Image;
use crate::launch::bind::buffer::Buffer;
use crate::launch::bind::kernel::KernelFile;
use crate::launch::bind::syntax::Arrays;
use crate::launch::plan::{self, Function, Plan};
use crate::launch::request::{LaunchRequest, Request};
use crate::watchdog;
use anyhow::Result;
use std::collections::hash_map::{Entry, HashMap};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

/// A launch's file and kernel.
type Source = (PathBuf, Option<String>);

/// A request's sources and device.
type Key = (Vec<Source>, Option<Selector>);

/// Each distinct source of a request, opened.
type Files = Vec<(Source, KernelFile)>;

/// Changes that spoil the results which a recording holds already, or why its build could not show them.
pub type Spoils = Result<Vec<Arc<Changes>>, String>;

/// A request that has passed the checks which need no driver.
pub struct Validated {
    /// Empty if the kernels are loaded already.
    files: Files,
    pub buffers: Vec<Buffer>,
}

#[derive(Default)]
pub struct Context {
    devices: HashMap<String, OpenDevice>,
    functions: Vec<(Key, Choice, Vec<Function>)>,
    pub arrays: Arrays,
    /// By all that they depend on, so that a sweep's points share them.
    pub spoils: HashMap<String, Spoils>,
    /// Whether a plan may run after another, so that the modules' variables must be put back.
    restores_variables: bool,
    /// Set after a fault or a time-out on a real GPU: nothing more can run in this process.
    pub needs_new_process: bool,
    /// Set once a sweep's worker has answered for a point, after which it cannot start over.
    pub has_reported: bool,
}

struct OpenDevice {
    device: Box<dyn Device>,
    modules: Vec<Module>,
}

/// An image on a device. All the kernels that are launched from it share its variables.
pub struct Module {
    file: PathBuf,
    image: Rc<Image>,
    id: ModuleId,
    /// The variables as they were after loading.
    pub initial: Snapshot,
}

impl Context {
    pub fn new(restores_variables: bool) -> Self {
        Self {
            restores_variables,
            ..Self::default()
        }
    }

    /// Opens the request's files, unless their kernels are loaded, and makes the checks that need no driver. `main` has
    /// the main side's buffers if this is the other side of `--against`.
    pub fn validate(&mut self, request: &Request, main: Option<&[Buffer]>) -> Result<Validated> {
        let mut files = Files::new();
        let recorded = request.recorded.as_ref().and_then(|it| it.target());
        let mut likeliest = HashMap::new();
        let loaded = self.find(request).map(|(_, functions)| functions);
        for launch in request.launches.iter().filter(|_| loaded.is_none()) {
            if let Entry::Vacant(new) = likeliest.entry(source(launch)) {
                let file =
                    launch.blame(KernelFile::open(&launch.file, launch.kernel.as_deref()))?;
                new.insert(
                    launch.blame(file.likeliest(request.device.as_ref(), recorded.as_ref()))?,
                );
                files.push((source(launch), file));
            }
        }
        let kernels: Vec<_> = match &loaded {
            Some(functions) => functions.iter().map(|it| &it.selected).collect(),
            None => (request.launches.iter().map(|it| &likeliest[&source(it)])).collect(),
        };
        let buffers = plan::validate(request, &kernels, main, &mut self.arrays)?;
        Ok(Validated { files, buffers })
    }

    pub fn plan(
        &mut self,
        request: &Request,
        validated: Validated,
        main: Option<&[Buffer]>,
    ) -> Result<Plan> {
        let loaded = match self.find(request) {
            Some(loaded) => loaded,
            None => self.load_all(request, &validated.files)?,
        };
        self.reserve(request, &loaded.0);
        Plan::new(request, loaded, main, &mut self.arrays)
    }

    fn find(&self, request: &Request) -> Option<(Choice, Vec<Function>)> {
        let wanted = key(request);
        let (_, choice, functions) = self.functions.iter().rfind(|(key, ..)| *key == wanted)?;
        Some((choice.clone(), functions.clone()))
    }

    /// Keeps a recording's addresses free, in a new process if that is needed and nothing is lost by it.
    fn reserve(&self, request: &Request, choice: &Choice) {
        if let Some(recorded) = &request.recorded
            && !choice.backend.reserve(&recorded.regions())
            && self.devices.is_empty()
            && !self.has_reported
        {
            watchdog::start_again();
        }
    }

    /// Chooses a device that can run every launch, and loads their kernels.
    fn load_all(&mut self, request: &Request, files: &Files) -> Result<(Choice, Vec<Function>)> {
        let fits = |device: &DeviceInfo| {
            files.iter().try_for_each(|((path, _), file)| {
                file.best_for(device)
                    .map(drop)
                    .map_err(|why| match files.len() {
                        1 => why,
                        _ => format!("{}: {why}", path.display()),
                    })
            })
        };
        let (selector, vendors) = (request.device.as_ref(), files[0].1.vendors());
        let mut choice = select::choose_within(selector, &vendors, request.timeout, &fits)?;
        // PTX would otherwise get the oldest processor that runs it, whose limits the launch may pass.
        if let Some(recorded) = &request.recorded
            && choice.device.is_emulated()
        {
            let arch = recorded.keys.source.target.split(':').next();
            let is_alike = |device: &DeviceInfo| {
                Some(&*device.arch) == arch
                    && selector.is_none_or(|selector| selector.matches(device))
                    && fits(device).is_ok()
            };
            let alike = choice
                .backend
                .devices()
                .into_iter()
                .flatten()
                .find(is_alike);
            choice.device = alike.unwrap_or(choice.device);
        }
        self.reserve(request, &choice);
        let mut loaded = HashMap::new();
        for (source, file) in files {
            loaded.insert(source, self.load(&choice, &source.0, file)?);
        }
        let functions = (request.launches.iter()).map(|launch| loaded[&source(launch)].clone());
        let functions: Vec<_> = functions.collect();
        (self.functions).push((key(request), choice.clone(), functions.clone()));
        Ok((choice, functions))
    }

    fn load(&mut self, choice: &Choice, path: &Path, file: &KernelFile) -> Result<Function> {
        let selected = file.load_for(&choice.device)?;
        let OpenDevice { device, modules } = match self.devices.entry(choice.device.id.clone()) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(unopened) => unopened.insert(OpenDevice {
                device: choice.backend.open(&choice.device)?,
                modules: Vec::new(),
            }),
        };
        let image = &selected.image;
        // Two spellings of one path must not give two sets of variables.
        let path = path.canonicalize().unwrap_or_else(|_| path.into());
        let known = modules
            .iter()
            .find(|module| module.file == path && module.image.bytes == image.bytes);
        let module = known.map_or_else(|| device.load(image), |module| Ok(module.id))?;
        let loaded = device.kernel(module, selected.kernel())?;
        if known.is_none() {
            let variables = self
                .restores_variables
                .then(|| device.variables(module, image));
            modules.push(Module {
                file: path,
                image: image.clone(),
                id: module,
                initial: Snapshot::take(&mut **device, variables.transpose()?.unwrap_or_default())?,
            });
        }
        Ok(Function {
            selected,
            module,
            loaded,
        })
    }

    /// The device that the plan is for, and the modules that its steps use.
    pub fn open(&mut self, plan: &Plan) -> (&mut dyn Device, Vec<&Module>) {
        let open = self
            .devices
            .get_mut(&plan.choice.device.id)
            .expect("loading opened the device");
        let is_used = |module: &&Module| {
            plan.steps
                .iter()
                .any(|step| step.function.module == module.id)
        };
        (
            &mut *open.device,
            open.modules.iter().filter(is_used).collect(),
        )
    }

    /// Launches a fresh instance of the plan, and again as long as the device's checks ask for that. Then gives
    /// the instance and its completion to `examine`.
    pub fn launch(
        &mut self,
        plan: &Plan,
        mut examine: impl FnMut(&Instance, &mut dyn Device, Completion) -> Result<Completion>,
    ) -> Result<Completion> {
        let mut leads = vec![None; plan.steps.len()];
        loop {
            let completion = self.with_instance(plan, |instance, device| {
                match instance.launch(device, &mut leads)? {
                    completion if completion.leads.is_some() => Ok(completion),
                    completion => examine(instance, device, completion),
                }
            })?;
            if completion.leads.is_none() {
                return Ok(completion);
            }
        }
    }

    /// Runs `body` on a fresh instance of the plan, between the constructors and the destructors.
    /// The completion is the first that did not finish, or else `body`'s.
    pub fn with_instance(
        &mut self,
        plan: &Plan,
        body: impl FnOnce(&mut Instance, &mut dyn Device) -> Result<Completion>,
    ) -> Result<Completion> {
        let mut instance = Instance::new(plan, !plan.choice.device.is_emulated());
        let (device, modules) = self.open(plan);
        let run = || {
            for module in modules {
                device.reset(module.id)?;
                device.clear_heap(module.id);
                module.initial.restore(device)?;
            }
            let constructed = instance.set_up(device, |_| None)?;
            if !constructed.is_finished() {
                return Ok(constructed);
            }
            let completion = body(&mut instance, device)?;
            if !completion.is_finished() {
                return Ok(completion);
            }
            let destructed = instance.run_destructors(device)?;
            Ok(if destructed.is_finished() {
                completion
            } else {
                destructed
            })
        };
        let result: Result<Completion> = run();
        let freed = self.release(instance);
        result.and_then(|completion| freed.map(|()| completion))
    }

    /// Frees the instance's memory, unless its device answers no more calls.
    pub fn release(&mut self, instance: Instance) -> Result<()> {
        let (device, _) = self.open(instance.plan);
        let freed = device.is_usable().then(|| instance.free(device));
        self.needs_new_process |= !matches!(freed, Some(Ok(())));
        freed.unwrap_or(Ok(()))
    }
}

fn source(launch: &LaunchRequest) -> Source {
    (launch.file.clone(), launch.kernel.clone())
}

fn key(request: &Request) -> Key {
    let sources = request.launches.iter().map(source);
    (sources.collect(), request.device.clone())
}
