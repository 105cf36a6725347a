//! What a job did towards its end, which tells a slow test from one that hangs.

use std::time::{Duration, Instant};

use crate::sandbox::job::Activity;
use crate::sandbox::proc;

const INTERVALS: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(1));
/// On a host with many processes, sampling must stay a small share of the time.
const WAIT_PER_COST: u32 = 200;
/// A job that only polls for something stays below this share of one processor.
const BUSY_SHARE: f64 = 0.1;

pub struct ActivityWatch {
    interval: Duration,
    next_sample: Instant,
    /// The job's processor time at two moments, the later one last.
    samples: [(Instant, Duration); 2],
    last_output: Instant,
}

impl ActivityWatch {
    pub fn new(timeout: Duration) -> Self {
        let (now, interval) = (Instant::now(), (timeout / 8).clamp(INTERVALS.0, INTERVALS.1));
        Self { interval, next_sample: now + interval, samples: [(now, Duration::ZERO); 2], last_output: now }
    }

    pub fn saw_output(&mut self) {
        self.last_output = Instant::now();
    }

    /// Takes a sample if one is due, and gives the time until the next.
    pub fn tick(&mut self) -> Duration {
        let now = Instant::now();
        if now >= self.next_sample {
            self.samples = [self.samples[1], (now, proc::processor_time(&proc::descendants()))];
            self.next_sample = now + self.interval.max(now.elapsed() * WAIT_PER_COST);
        }
        self.next_sample - now
    }

    pub fn read(&self) -> Activity {
        let (tree, (then, before)) = (proc::descendants(), self.samples[0]);
        let cpu = proc::processor_time(&tree);
        let is_busy = cpu.saturating_sub(before) > then.elapsed().mul_f64(BUSY_SHARE);
        Activity { cpu, silent: self.last_output.elapsed(), is_busy }
    }
}
