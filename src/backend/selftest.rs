//! The built-in tests of each kind of backend: their names, inputs and right answers.

use super::protocol::{Task, child_command};
use crate::config::backend::BackendKind::{Cuda, LevelZero, Opencl};
use crate::config::backend::{Backend, BackendKind};
use crate::model::case::Command;

pub struct SelfTest {
    pub name: String,
    /// Exit 77 is a skip.
    pub command: Command,
}

pub fn selftests(backend: &Backend) -> Vec<SelfTest> {
    let applies = |check: &&Check| {
        check.kinds.contains(&backend.kind)
            && check.feature.is_none_or(|needed| backend.features.iter().any(|feature| feature == needed))
    };
    let test = |check: &Check| {
        let command = child_command(backend, Task::SelfTest(check.name))?;
        Some(SelfTest { name: check.name.to_owned(), command })
    };
    CHECKS.iter().filter(applies).filter_map(test).collect()
}

/// Work-items in a launch, and in one of its groups.
pub(super) const ITEMS: usize = 1024;
pub(super) const GROUP: usize = 64;

/// Each takes the buffers `a`, `b` and a zeroed `out`, of [`ITEMS`] words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Work {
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

impl Work {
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

pub(super) struct Check {
    pub name: &'static str,
    pub work: Work,
    kinds: &'static [BackendKind],
    /// Listed only for a backend with this among its `features`.
    feature: Option<&'static str>,
}

pub(super) const CHECKS: &[Check] = &[
    Check { name: "memory", work: Work::Copy, kinds: &[Opencl, Cuda, LevelZero], feature: None },
    Check { name: "vector-add", work: Work::Add, kinds: &[Opencl, Cuda, LevelZero], feature: None },
    Check { name: "local-memory", work: Work::Reverse, kinds: &[Opencl, Cuda], feature: None },
    Check { name: "atomics", work: Work::AtomicSum, kinds: &[Opencl, Cuda], feature: None },
    Check { name: "spirv", work: Work::AddFromSpirv, kinds: &[Opencl], feature: Some("spirv") },
    Check { name: "fpga-channels", work: Work::Channel, kinds: &[Opencl], feature: Some("fpga") },
    Check { name: "fpga-pipes", work: Work::Pipe, kinds: &[Opencl], feature: Some("fpga") },
];
