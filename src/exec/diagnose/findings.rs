//! Reads the kernel, file and line out of what the tools print.

use regex::Regex;

const LONGEST_FINDING: usize = 400;

/// The groups of the first match.
fn groups<'t, const N: usize>(pattern: &str, text: &'t str) -> Option<[&'t str; N]> {
    let found = Regex::new(pattern).ok()?.captures(text)?;
    Some(std::array::from_fn(|index| found.get(index + 1).map_or("", |group| group.as_str().trim())))
}

/// For example `misaligned address in kernel scale, at a.cu:7`.
fn finding(what: &str, kernel: &str, place: &str) -> String {
    let kernel = kernel.replace("(anonymous namespace)::", "");
    let kernel = kernel.trim_start_matches("void ").split('(').next().unwrap_or_default();
    // An assert names the function that holds it, which in a lambda has no name.
    let kernel = if matches!(kernel, "" | "operator") { "code" } else { kernel };
    let place = if place.is_empty() { String::new() } else { format!(", at {place}") };
    format!("{what} in kernel {kernel}{place}")
        .chars()
        .filter(|c| !c.is_control())
        .take(LONGEST_FINDING)
        .collect()
}

/// Whether a test reports a fault in a kernel: by its text, its name, or its number as GoogleTest shows it.
pub fn mentions_device_fault(output: &str) -> bool {
    let pattern = "illegal (memory access|instruction)|misaligned address|device-side assert|unspecified launch failure\
        |cudaError(Illegal|Misaligned|Assert|LaunchFailure|HardwareStack|InvalidPc|InvalidAddressSpace)\
        |CUDA_ERROR_(ILLEGAL_|MISALIGNED_|ASSERT|LAUNCH_FAILED|HARDWARE_STACK|INVALID_PC|INVALID_ADDRESS_SPACE)\
        |(Which is:|[Ee]rror|[Ee]rror code|code=) ?7(00|10|1[4-9])([^0-9]|$)";
    groups::<0>(pattern, output).is_some()
}

/// A failed `assert` in a kernel says all by itself.
pub fn of_device_assert(output: &str) -> Option<String> {
    let pattern = r"(?m)^(.+?:[0-9]+): (.+): block: \[[0-9,]+\], thread: \[[0-9,]+\] Assertion (.+) failed";
    let [place, function, condition] = groups(pattern, output)?;
    Some(finding(&format!("assertion {condition} failed"), function, place))
}

pub fn of_sanitizer(text: &str) -> Option<String> {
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

pub fn of_gpu_core(text: &str) -> Option<String> {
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

pub fn of_oclgrind(text: &str) -> Option<String> {
    let place = r"\n\s*Kernel: (.+)\n(?:\s+\S.*\n){0,4}?\s+At line ([0-9]+).* of (.+):";
    let first = |what: &str| groups(&format!("(?m)^({what}.*){place}"), text);
    // A bad write explains a crash elsewhere better than the bad reads that came before it.
    let [what, kernel, line, file] = first("Invalid write").or_else(|| first(r"\S"))?;
    Some(finding(what.split(" at ").next().unwrap_or(what), kernel, &format!("{file}:{line}")))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn the_tools_real_output_gives_the_kernel_file_and_line() {
        let sanitizer = include_str!("../../../tests/fixtures/gpu/sanitizer-illegal.txt");
        for text in [sanitizer.to_owned(), sanitizer.replace('\n', "\r\n")] {
            assert_eq!(
                of_sanitizer(&text).unwrap(),
                "Invalid __global__ write of size 4 bytes (out of bounds) in kernel wild_write, at faults.cu:7"
            );
        }
        assert_eq!(
            of_gpu_core(include_str!("../../../tests/fixtures/gpu/core-misaligned.txt")).unwrap(),
            "Warp Misaligned Address in kernel quiet_write, at faults.cu:7"
        );
        assert_eq!(
            of_gpu_core(include_str!("../../../tests/fixtures/gpu/core-spin.txt")).unwrap(),
            "still running in kernel spin, at faults.cu:19"
        );
        let assert = "a.cu:14: void check(int): block: [0,0,0], thread: [0,0,0] Assertion `v == 1` failed.";
        assert_eq!(
            of_device_assert(assert).unwrap(),
            "assertion `v == 1` failed in kernel check, at a.cu:14"
        );
    }

    #[test]
    fn a_clean_run_names_nothing() {
        assert_eq!(of_sanitizer("========= COMPUTE-SANITIZER\n========= ERROR SUMMARY: 0 errors\n"), None);
        assert_eq!(of_gpu_core("No CUDA kernels.\nNo stack.\n"), None);
        assert!(mentions_device_fault("  cudaDeviceSynchronize()\n    Which is: 700\n"));
        assert!(!mentions_device_fault("    Which is: 7000\nerror 701"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 16, rng_seed: RngSeed::Fixed(6), ..ProptestConfig::default() })]
        #[test]
        fn a_finding_is_one_short_line(what in "[A-Z][^\n]{0,600}", name in "[^\n]{1,40}") {
            let found = of_sanitizer(&format!("=== {what}\n===   at k{name}+0x1 in a.cu:1\n")).unwrap();
            prop_assert!(found.chars().count() <= LONGEST_FINDING && !found.contains(char::is_control));
        }
    }
}
