//! NVIDIA's compute-sanitizer and GPU core dumps: how to use them, and how to read what they print.

use std::path::Path;

use regex::Regex;

use crate::backend::checker::Checker;
use crate::backend::fault_tools::{DumpTrigger, FaultTools, finding, groups};
use crate::model::case::{Env, Wrapper};
use crate::model::investigation::{Flag, FlagEffect};

/// With memory, a dump is as large as what the test allocated.
const SMALL_DUMP: &str = "skip_global_memory,skip_shared_memory,skip_local_memory,skip_constbank_memory";

pub const TOOLS: FaultTools = FaultTools {
    toolkit: ("CUDA_HOME", "/usr/local/cuda"),
    driver_library: "libcuda",
    mentions_fault,
    read_assert,
    sanitizer: "compute-sanitizer",
    sanitizer_args: &["--print-limit=3", "--report-api-errors=no"],
    dump_variables,
    debugger: "cuda-gdb",
    debugger_commands: |dump| {
        vec![format!("target cudacore {}", dump.display()), "info cuda kernels".into(), "bt 16".into()]
    },
    read_dump,
};

pub const CHECKER: Checker = Checker {
    name: TOOLS.sanitizer,
    fix: "it comes with the CUDA toolkit",
    replaces_driver: false,
    wrapper: |host| {
        let args = TOOLS.sanitizer_args.iter().map(ToString::to_string);
        let prefix = std::iter::once((host.find_program)(TOOLS.sanitizer)?).chain(args);
        Some(Wrapper {
            prefix: prefix.chain([format!("--log-file={}", host.log.display())]).collect(),
            env: Env::new(),
        })
    },
    read: |text| read_sanitizer(text).map(|what| Flag { what, effect: FlagEffect::Anything }),
    has_checked: |text| text.contains("ERROR SUMMARY: 0 errors"),
};

fn dump_variables(trigger: DumpTrigger, folder: &Path) -> Env {
    let switch = match trigger {
        DumpTrigger::Fault => "CUDA_ENABLE_COREDUMP_ON_EXCEPTION",
        DumpTrigger::Pipe => "CUDA_ENABLE_USER_TRIGGERED_COREDUMP",
    };
    let env = [
        (switch, "1".to_owned()),
        ("CUDA_COREDUMP_GENERATION_FLAGS", SMALL_DUMP.to_owned()),
        ("CUDA_COREDUMP_FILE", format!("{}/core.%p", folder.display())),
        ("CUDA_COREDUMP_PIPE", format!("{}/pipe.%p", folder.display())),
    ];
    Env::from(env.map(|(name, value)| (name.to_owned(), value)))
}

/// Whether a test reports a fault in a kernel: by its text, its name, or its number as GoogleTest shows it.
fn mentions_fault(output: &str) -> bool {
    let pattern = "illegal (memory access|instruction)|misaligned address|device-side assert|unspecified launch failure\
        |cudaError(Illegal|Misaligned|Assert|LaunchFailure|HardwareStack|InvalidPc|InvalidAddressSpace)\
        |CUDA_ERROR_(ILLEGAL_|MISALIGNED_|ASSERT|LAUNCH_FAILED|HARDWARE_STACK|INVALID_PC|INVALID_ADDRESS_SPACE)\
        |(Which is:|[Ee]rror|[Ee]rror code|code=) ?7(00|10|1[4-9])([^0-9]|$)";
    groups::<0>(pattern, output).is_some()
}

/// A failed `assert` in a kernel says all by itself.
fn read_assert(output: &str) -> Option<String> {
    let pattern = r"(?m)^(.+?:[0-9]+): (.+): block: \[[0-9,]+\], thread: \[[0-9,]+\] Assertion (.+) failed";
    let [place, function, condition] = groups(pattern, output)?;
    Some(finding(&format!("assertion {condition} failed"), function, place))
}

fn read_sanitizer(text: &str) -> Option<String> {
    let pattern =
        r"(?m)^=+ (\S.*)\n=+ +at (.+?)(?:\+0x[0-9a-f]+)?(?: in (\S+:[0-9]+))?\r?\n((?:=+ +\S.*\n)*)";
    let [what, function, place, rest] = groups(pattern, text)?;
    // The kernel is the outermost of the device's frames.
    let outermost = rest.lines().rfind(|line| line.contains("Device Frame:"));
    let kernel =
        outermost.and_then(|line| groups(r"Device Frame: ?(.+?)(?:\+0x[0-9a-f]+| in \S+$|$)", line.trim()));
    let cause = groups(r" is (misaligned|out of bounds)", rest).map(|[cause]| format!(" ({cause})"));
    Some(finding(
        &format!("{what}{}", cause.unwrap_or_default()),
        kernel.map_or(function, |[name]| name),
        place,
    ))
}

fn read_dump(text: &str) -> Option<String> {
    let frames =
        Regex::new(r"(?m)^#[0-9]+ +(?:0x[0-9a-f]+ in )?(.+?)(?:<<<.*>>>)? \(.*?\)(?: at (\S+:[0-9]+))?\r?$")
            .ok()?;
    let frames: Vec<_> = frames.captures_iter(text).collect();
    let place = frames.iter().find_map(|frame| frame.get(2)).map_or("", |place| place.as_str());
    // A fault is noticed late, so the thread may have gone on from where it happened.
    let place = groups(r"was triggered at PC .*\((\S+:[0-9]+)\)", text).map_or(place, |[place]| place);
    let kernel = frames.iter().rfind(|frame| frame[0].contains("<<<"))?.get(1)?.as_str();
    let what = groups(r"CUDA Exception: (.+)", text).map_or("still running", |[what]| what);
    Some(finding(what, kernel, place))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::backend::fault_tools::LONGEST_FINDING;

    #[test]
    fn the_tools_real_output_gives_the_kernel_file_and_line() {
        let sanitizer = include_str!("../../../../tests/fixtures/gpu/sanitizer-illegal.txt");
        for text in [sanitizer.to_owned(), sanitizer.replace('\n', "\r\n")] {
            assert_eq!(
                read_sanitizer(&text).unwrap(),
                "Invalid __global__ write of size 4 bytes (out of bounds) in kernel wild_write, at faults.cu:7"
            );
        }
        assert_eq!(
            read_dump(include_str!("../../../../tests/fixtures/gpu/core-misaligned.txt")).unwrap(),
            "Warp Misaligned Address in kernel quiet_write, at faults.cu:7"
        );
        assert_eq!(
            read_dump(include_str!("../../../../tests/fixtures/gpu/core-spin.txt")).unwrap(),
            "still running in kernel spin, at faults.cu:19"
        );
        let assert = "a.cu:14: void check(int): block: [0,0,0], thread: [0,0,0] Assertion `v == 1` failed.";
        assert_eq!(read_assert(assert).unwrap(), "assertion `v == 1` failed in kernel check, at a.cu:14");
    }

    #[test]
    fn a_clean_run_names_nothing() {
        assert_eq!(read_sanitizer("========= COMPUTE-SANITIZER\n========= ERROR SUMMARY: 0 errors\n"), None);
        assert_eq!(read_dump("No CUDA kernels.\nNo stack.\n"), None);
        assert!(mentions_fault("  cudaDeviceSynchronize()\n    Which is: 700\n"));
        assert!(!mentions_fault("    Which is: 7000\nerror 701"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 16, rng_seed: RngSeed::Fixed(6), ..ProptestConfig::default() })]
        #[test]
        fn a_finding_is_one_short_line(what in "[A-Z][^\n]{0,600}", name in "[^\n]{1,40}") {
            let found = read_sanitizer(&format!("=== {what}\n===   at k{name}+0x1 in a.cu:1\n")).unwrap();
            prop_assert!(found.chars().count() <= LONGEST_FINDING && !found.contains(char::is_control));
        }
    }
}
