//! An AMD code object in the emulator: what a GPU's runtime and firmware do for its launches.

use super::code::{Code, Stage};
use super::host::{GridSync, Host};
use crate::arch::amd_abi::{KernelDescriptor, QueueFacts, ServiceAddresses};
use crate::arch::{Target, volume};
use crate::backends::amd::{
    self,
    statics::{Layout, loaded_at},
};
use crate::backends::{DeviceInfo, Launch, LoadedKernel, Region};
use crate::emulator::{self, AddressSpace, CodeObject};
use crate::fail;
use crate::finding::Completion;
use crate::image::{Image, Kernel};
use crate::services::Services;
use anyhow::{Context, Result};

/// Enough for the fields of an `amd_queue_t` that device code reads.
const QUEUE_BYTES: usize = 256;
const QUEUE_APERTURES_OFFSET: usize = 64;

pub struct AmdCode {
    object: CodeObject,
    /// The OpenMP runtime of LLVM 13 and 14 has races of its own.
    has_racy_runtime: bool,
    /// Whether SRAM ECC is on, if the image was built for one setting.
    sramecc: Option<bool>,
}

impl AmdCode {
    pub fn load(image: &Image, space: &mut AddressSpace) -> Result<Self> {
        if let Some(version @ ..4) = image.code_object_version {
            fail!(
                NoDevice,
                "the emulator runs code objects of version 4 and later, and this is version \
                 {version}; compile with -mcode-object-version=5"
            );
        }
        Ok(Self {
            object: CodeObject::load(&image.bytes, space)?,
            has_racy_runtime: matches!(image.llvm_version(), Some(..=14)),
            sramecc: [false, true].into_iter().find(|&on| {
                Target::amd(image.target.arch(), Some(on), None).selects(&image.target)
            }),
        })
    }

    /// With its address.
    fn descriptor(
        &self,
        kernel: &Kernel,
        space: &mut AddressSpace,
    ) -> Result<(u64, KernelDescriptor)> {
        let symbol = format!("{}.kd", kernel.name);
        let found = self.object.symbol(&symbol)?;
        let (address, _) =
            found.with_context(|| format!("the code object does not export `{symbol}`"))?;
        let bytes = &*space.bytes_mut(address, KernelDescriptor::BYTES)?;
        Ok((address, KernelDescriptor::from_bytes(bytes.try_into()?)))
    }
}

/// Opens the services of a launch, and gives their addresses.
fn begin_services(
    services: &mut Services,
    launch: &Launch,
    space: &mut AddressSpace,
) -> Result<ServiceAddresses> {
    /// More than the scheduler keeps under way with any number of threads, unless the launch is cooperative.
    const RESIDENT_WAVES: u64 = 1 << 16;

    let most = if launch.cooperative {
        u64::MAX
    } else {
        RESIDENT_WAVES
    };
    let waves = amd::wave_count(launch).min(most);
    let setup = services.begin(&space.arena, launch.kernel, waves)?;
    // The first run has printed its text.
    if launch.leads.is_some() {
        services.mute();
    }
    for (address, bytes) in setup.writes {
        space
            .bytes_mut(address, bytes.len())?
            .copy_from_slice(&bytes);
    }
    Ok(setup.addresses)
}

impl Code for AmdCode {
    fn services(&self, image: &Image) -> Result<Services> {
        Services::new(image, |name| {
            Ok(self.object.symbol(name)?.map(|(address, _)| address))
        })
    }

    fn kernel(
        &mut self,
        kernel: &Kernel,
        space: &mut AddressSpace,
        device: &DeviceInfo,
    ) -> Result<LoadedKernel> {
        let (address, descriptor) = self.descriptor(kernel, space)?;
        Ok(amd::loaded(
            kernel,
            address,
            descriptor.static_shared.into(),
            device,
        ))
    }

    fn global(&self, name: &str) -> Result<Option<Region>> {
        let found = Layout::of(self.object.file())?.variable(name)?;
        Ok(found.map(|variable| loaded_at(self.object.base(), variable)))
    }

    fn variables(&self) -> Result<Vec<Region>> {
        let parts = Layout::of(self.object.file())?.changeable().into_iter();
        Ok(parts
            .map(|part| loaded_at(self.object.base(), part))
            .collect())
    }

    fn run(
        &self,
        launch: &Launch,
        stage: &mut Stage,
        services: &mut Services,
        options: emulator::Options,
    ) -> Result<Completion> {
        let kernel = self.descriptor(launch.kernel, stage.space)?;
        let apertures =
            [emulator::SHARED_APERTURE, emulator::PRIVATE_APERTURE].map(|base| (base >> 32) as u32);
        let mut queue = [0; QUEUE_BYTES];
        queue[QUEUE_APERTURES_OFFSET..][..8]
            .copy_from_slice(apertures.map(u32::to_le_bytes).as_flattened());
        let address = stage.place(&queue, "the queue")?;
        let mut addresses = begin_services(services, launch, stage.space)?;
        let grid_sync = launch
            .cooperative
            .then(|| GridSync::allocate(stage, volume(launch.grid) as u32));
        let grid_sync = grid_sync.transpose()?;
        addresses.grid_sync = grid_sync.map_or(0, |sync| sync.address);
        let packet = amd::packet(
            launch,
            kernel,
            (QueueFacts { address, apertures }, addresses),
            |arguments| stage.place(&arguments, "the argument block"),
        )?;
        let packet_address = stage.place(&packet.to_bytes(), "the dispatch packet")?;
        let host = Host::new(stage.space, services, grid_sync);
        let sources = self.object.sources(launch.file);
        let options = emulator::Options {
            scheduling: emulator::Scheduling {
                host: host.as_ref().map(|host| host as _),
                ..options.scheduling
            },
            excuses_static_shared: options.check && options.is_openmp && self.has_racy_runtime,
            sources: Some(&sources),
            sramecc: self.sramecc,
            queue_address: address,
            grid_barrier: grid_sync.map(|sync| sync.address + GridSync::HARDWARE_BARRIER),
            ..options
        };
        let processor = &stage.device.arch;
        Ok(emulator::dispatch(
            stage.space,
            processor,
            &packet,
            packet_address,
            &options,
        ))
    }
}
