//! How many groups of how many threads, and whether the kernel and the device allow them.

use crate::arch::{Occupancy, Vendor, volume};
use crate::backends::DeviceInfo;
use crate::emulator::TracedWave;
use crate::fail;
use crate::image::Kernel;
use crate::launch::bind::buffer::Buffer;
use crate::launch::openmp::Teams;
use crate::launch::request::LaunchRequest;
use crate::text::{axes, counted};
use anyhow::{Result, bail};

const AXIS_NAMES: [char; 3] = ['x', 'y', 'z'];

pub struct Geometry {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub cluster: Option<[u32; 3]>,
    /// Whether the block is the kernel's launch bound, taken for lack of `--block`.
    pub block_is_launch_bound: bool,
    /// How each number came about.
    pub derivation: [String; 2],
}

impl Geometry {
    /// For a kernel that the OpenMP runtime does not size. `max_threads` is the kernel's limit.
    pub fn plain(
        request: &LaunchRequest,
        kernel: &Kernel,
        vendor: Vendor,
        max_threads: Option<u32>,
    ) -> Self {
        let (block, block_reason) = match request.block {
            Some(block) => (block, "from --block"),
            None => kernel.default_block_within(vendor, max_threads),
        };
        let cluster = request.cluster.or(kernel.required_cluster);
        let (grid, grid_reason) = match (request.grid, cluster) {
            (Some(grid), _) => (grid, "from --grid"),
            (None, Some(cluster)) => (cluster, "one cluster, with no --grid"),
            (None, None) => ([1; 3], "with no --grid"),
        };
        let derivation = [
            format!("threads: {}, {block_reason}", axes(block)),
            format!("groups: {}, {grid_reason}", axes(grid)),
        ];
        Self {
            grid,
            block,
            cluster,
            block_is_launch_bound: request.block.or(kernel.fixed_block()).is_none()
                && kernel.launch_bound().is_some(),
            derivation,
        }
    }

    pub fn of_teams(teams: Teams, request: &LaunchRequest) -> Self {
        Self {
            grid: teams.grid,
            block: teams.block,
            cluster: request.cluster,
            block_is_launch_bound: false,
            derivation: teams.derivation,
        }
    }

    pub fn threads(&self) -> u64 {
        volume(self.grid).saturating_mul(volume(self.block))
    }

    /// Refuses a default geometry that would leave most of a buffer unprocessed.
    pub fn check_coverage<'a>(
        &self,
        buffers: impl Iterator<Item = &'a Buffer>,
        kernel: &Kernel,
    ) -> Result<()> {
        let Some(largest) = buffers.max_by_key(|buffer| buffer.array.count()) else {
            return Ok(());
        };
        let (elements, threads) = (largest.array.count(), volume(self.block));
        if elements > self.threads() {
            let caveat = if kernel.triton.is_some() {
                " (a Triton program usually takes BLOCK_SIZE elements: divide by that)"
            } else {
                ""
            };
            bail!(
                "{} has {elements} elements, but the default launch has only {}, so most of it would go \
                 unprocessed. For a thread to each element add `--grid {} --block {}`{caveat}; if the kernel \
                 loops, add `--grid {}`",
                largest.name,
                counted(self.threads(), "thread"),
                elements.div_ceil(threads),
                axes(self.block),
                axes(self.grid)
            );
        }
        Ok(())
    }

    pub fn check_traced(&self, traced: TracedWave, wave_size: u32) -> Result<()> {
        let waves = volume(self.block).div_ceil(wave_size.into());
        let is_in_grid = traced
            .group
            .iter()
            .zip(self.grid)
            .all(|(&id, groups)| id < groups);
        if !is_in_grid || u64::from(traced.wave) >= waves {
            fail!(
                Refused,
                "--trace asks for {traced}, but the grid is {} and a group has {} of {wave_size} threads; \
                 both count from 0, and a group of a grid with several axes is X,Y,Z",
                axes(self.grid),
                counted(waves, "wave")
            );
        }
        Ok(())
    }

    pub fn check_kernel(&self, kernel: &Kernel, max_threads: Option<u32>) -> Result<()> {
        let (block, threads) = (axes(self.block), volume(self.block));
        if let Some(required) = kernel.fixed_block().filter(|&it| it != self.block) {
            fail!(
                Refused,
                "--block {block} was asked, but the kernel requires a block of exactly {}; leave --block out",
                axes(required)
            );
        }
        if let Some(limit) = max_threads.filter(|&limit| threads > limit.into()) {
            fail!(
                Refused,
                "--block {block} is {threads} threads, but this kernel allows at most {limit} in a group (by \
                 its launch bounds, its registers or the device); use a smaller block and more groups"
            );
        }
        let Some(cluster) = self.cluster else {
            if kernel.needs_cluster {
                fail!(
                    Refused,
                    "this kernel must be launched in clusters; add --cluster, such as --cluster 2"
                );
            }
            return Ok(());
        };
        if let Some(required) = kernel.required_cluster.filter(|&it| it != cluster) {
            fail!(
                Refused,
                "--cluster {} was asked, but the kernel requires {}; leave --cluster out",
                axes(cluster),
                axes(required)
            );
        }
        if (0..3).any(|axis| !self.grid[axis].is_multiple_of(cluster[axis])) {
            fail!(
                Refused,
                "--grid {} is not a whole number of clusters of {}; make each axis a multiple",
                axes(self.grid),
                axes(cluster)
            );
        }
        Ok(())
    }

    pub fn check_device(&self, device: &DeviceInfo) -> Result<()> {
        let id = &device.id;
        if self.cluster.is_some() && !device.cluster_launch {
            fail!(
                Refused,
                "{id} ({}) cannot launch clusters, which need an NVIDIA GPU of sm_90 or later",
                device.arch
            );
        }
        for (axis, name) in AXIS_NAMES.into_iter().enumerate() {
            let (groups, threads) = (self.grid[axis], self.block[axis]);
            if threads > device.max_block[axis] {
                fail!(
                    Refused,
                    "--block asks for {threads} threads along {name}, but {id} allows {}; use a smaller block",
                    device.max_block[axis]
                );
            }
            let by_threads = device
                .max_grid_threads
                .map_or(u32::MAX, |limits| limits[axis] / threads);
            let limit = device.max_grid[axis].min(by_threads);
            if groups > limit {
                fail!(
                    Refused,
                    "--grid asks for {groups} groups along {name}, but {id} allows {limit} of this size; \
                     use a smaller grid"
                );
            }
        }
        Ok(())
    }

    /// All groups of a cooperative launch must be resident at once. Where the occupancy is unknown,
    /// that is left to the driver to check.
    pub fn check_cooperative(
        &self,
        kernel: &Kernel,
        device: &DeviceInfo,
        occupancy: Option<&Occupancy>,
    ) -> Result<()> {
        if !device.cooperative_launch {
            fail!(
                Refused,
                "{} cannot make a cooperative launch; use a GPU for which `offload info` shows cooperative_launch",
                device.id
            );
        }
        let Some(per_unit) = occupancy.map(|fit| fit.groups_per_unit) else {
            return Ok(());
        };
        // In WGP mode the occupancy is that of a pair of compute units.
        let units = device.compute_units / if kernel.wgp_mode { 2 } else { 1 };
        let (groups, limit) = (volume(self.grid), u64::from(per_unit) * u64::from(units));
        if groups > limit {
            fail!(
                Refused,
                "a cooperative launch of {groups} groups was asked, but at most {limit} of this size are resident \
                 on {} at once ({per_unit} on each of {units} units); use --grid {limit} or fewer",
                device.id
            );
        }
        Ok(())
    }
}
