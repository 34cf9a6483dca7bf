//! When the waves of a group have fenced, for either race check's kind of time.

/// Past this many between two barriers, all of a wave's earlier writes are taken to be fenced.
const MAX_FENCES: usize = 1024;

#[derive(Clone, Default)]
struct Wave {
    /// They rise.
    times: Vec<u64>,
    forgotten: u64,
}

pub struct Fences(Vec<Wave>);

impl Fences {
    pub fn new(waves: usize) -> Self {
        Self(vec![Wave::default(); waves])
    }

    pub fn clear(&mut self) {
        for wave in &mut self.0 {
            wave.times.clear();
            wave.forgotten = 0;
        }
    }

    pub fn add(&mut self, wave: usize, time: u64) {
        let Wave { times, forgotten } = &mut self.0[wave];
        if times.len() == MAX_FENCES {
            times.clear();
            *forgotten = time;
        } else if times.last() != Some(&time) {
            times.push(time);
        }
    }

    /// Whether the wave fenced after a write, and no later than its flag.
    pub fn lie_between(&self, wave: usize, write: u64, flag: u64) -> bool {
        let Wave { times, forgotten } = &self.0[wave];
        let next = times.get(times.partition_point(|&time| time <= write));
        write < *forgotten || next.is_some_and(|&time| time <= flag)
    }
}
