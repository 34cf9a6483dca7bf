//! The groups of a launch, and each one's place.

use crate::arch::volume;

#[derive(Clone, Copy)]
pub struct Grid {
    /// Threads along each axis. They need not be a whole number of groups.
    threads: [u64; 3],
    block: [u32; 3],
    groups: [u32; 3],
    /// Groups along each axis of a cluster. They divide those of the grid.
    cluster: [u32; 3],
}

impl Grid {
    pub fn new(threads: [u32; 3], block: [u32; 3]) -> Self {
        Self {
            threads: threads.map(u64::from),
            block,
            groups: [0, 1, 2].map(|axis| threads[axis].div_ceil(block[axis])),
            cluster: [1; 3],
        }
    }

    /// A grid of whole groups.
    pub fn of_groups(groups: [u32; 3], block: [u32; 3]) -> Self {
        Self {
            threads: [0, 1, 2].map(|axis| u64::from(groups[axis]) * u64::from(block[axis])),
            block,
            groups,
            cluster: [1; 3],
        }
    }

    pub fn in_clusters(self, cluster: [u32; 3]) -> Self {
        Self { cluster, ..self }
    }

    #[inline(always)]
    pub fn cluster_size(&self) -> usize {
        volume(self.cluster) as usize
    }

    /// The index of the group that starts after so many others. Those of a cluster start one after another.
    pub fn starting(&self, earlier: u64) -> u64 {
        let size = self.cluster_size() as u64;
        let clusters = [0, 1, 2].map(|axis| self.groups[axis] / self.cluster[axis]);
        let cluster = coordinates(earlier / size, clusters);
        let first = [0, 1, 2].map(|axis| cluster[axis] * self.cluster[axis]);
        self.peer_of(linear(first, self.groups), (earlier % size) as usize)
    }

    /// A group's place in its cluster.
    pub fn rank_of(&self, index: u64) -> usize {
        let id = coordinates(index, self.groups);
        let within = [0, 1, 2].map(|axis| id[axis] % self.cluster[axis]);
        linear(within, self.cluster) as usize
    }

    /// The index of the group of this rank in the cluster of group `index`.
    pub fn peer_of(&self, index: u64, rank: usize) -> u64 {
        let offset = |rank: usize| linear(coordinates(rank as u64, self.cluster), self.groups);
        index - offset(self.rank_of(index)) + offset(rank)
    }

    pub fn group_count(&self) -> u64 {
        volume(self.groups)
    }

    /// For a group of full size; one at the grid's edge may have fewer.
    pub fn threads_per_group(&self) -> usize {
        volume(self.block) as usize
    }

    pub fn placement(&self, index: u64) -> Placement {
        let id = coordinates(index, self.groups);
        let size = [0, 1, 2].map(|axis| {
            let block = u64::from(self.block[axis]);
            block.min(self.threads[axis] - u64::from(id[axis]) * block) as u32
        });
        Placement { index, id, size }
    }
}

#[inline(always)]
fn coordinates(index: u64, shape: [u32; 3]) -> [u32; 3] {
    let [x, y, _] = shape.map(u64::from);
    // Division is slow next to a short group, and a grid of one row needs none.
    let id = match index < x {
        true => [index, 0, 0],
        false => [index % x, index / x % y, index / (x * y)],
    };
    id.map(|id| id as u32)
}

fn linear(id: [u32; 3], shape: [u32; 3]) -> u64 {
    let ([x, y, z], [width, height, _]) = (id.map(u64::from), shape.map(u64::from));
    x + width * (y + height * z)
}

/// One group's place in the grid.
#[derive(Clone, Copy, Default)]
pub struct Placement {
    pub index: u64,
    pub id: [u32; 3],
    /// Threads along each axis. The last group along one may have fewer than the others.
    pub size: [u32; 3],
}

impl Placement {
    pub fn threads(&self) -> usize {
        self.size.iter().product::<u32>() as usize
    }

    pub fn thread_id(&self, thread: usize) -> [u32; 3] {
        let ([x, y, _], thread) = (self.size, thread as u32);
        [thread % x, thread / x % y, thread / (x * y)]
    }
}
