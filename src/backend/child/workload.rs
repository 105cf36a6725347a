//! What the probe and the self-tests have a device compute, and the right answers.

/// Work-items in a launch, and in one of its groups.
pub const ITEMS: usize = 1024;
pub const GROUP: usize = 64;

/// Each takes the buffers `a`, `b` and a zeroed `out`, of [`ITEMS`] words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Workload {
    /// `a` goes to the device, is copied to `out` there, and comes back. No kernel runs.
    Copy,
    Add,
    /// As `Add`, from SPIR-V.
    AddFromSpirv,
    /// Each group reverses its part of `a` through local memory.
    Reverse,
    /// Every item adds its part of `a` to `out[0]`.
    AtomicSum,
    /// One kernel sends the sums to another through an FPGA channel.
    Channel,
    /// The same through a pipe.
    Pipe,
}

impl Workload {
    pub fn expected(self, a: &[u32], b: &[u32]) -> Vec<u32> {
        match self {
            Self::Copy => a.to_vec(),
            Self::Add | Self::AddFromSpirv | Self::Channel | Self::Pipe => {
                a.iter().zip(b).map(|(a, b)| a.wrapping_add(*b)).collect()
            }
            Self::Reverse => a.chunks(GROUP).flat_map(|group| group.iter().rev().copied()).collect(),
            Self::AtomicSum => {
                let sum = a.iter().fold(0_u32, |sum, word| sum.wrapping_add(*word));
                (0..a.len()).map(|index| if index == 0 { sum } else { 0 }).collect()
            }
        }
    }
}

/// Each self-test's name, its workload, and what a backend needs among its `features` to get it.
pub const SELFTESTS: &[(&str, Workload, Option<&str>)] = &[
    ("memory", Workload::Copy, None),
    ("vector-add", Workload::Add, None),
    ("local-memory", Workload::Reverse, None),
    ("atomics", Workload::AtomicSum, None),
    ("spirv", Workload::AddFromSpirv, Some("spirv")),
    ("fpga-channels", Workload::Channel, Some("fpga")),
    ("fpga-pipes", Workload::Pipe, Some("fpga")),
];
