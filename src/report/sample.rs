//! Reports and texts for this folder's tests.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::model::crash::{Crash, Site, StackFrame};
use crate::model::outcome::Outcome;
use crate::model::report::{BackendReport, Report};
use crate::model::test_result::TestResult;

pub fn seeded() -> ProptestConfig {
    ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() }
}

/// Text made of whatever means something to XML, HTML, Markdown, a terminal or a CI runner.
pub fn hostile() -> impl Strategy<Value = String> {
    let pieces = vec![
        "]]>", "]", ">", "<script>", "&", "\"", "'", "`", "```", "|", "\\", "\n", "\r", "\0", "\x1b[31m",
        "\x1b", "\u{ffff}", "\u{85}", "::", ":", "error", "##[", "#", "[", " ", "@me", "ü",
    ];
    prop::collection::vec(prop::sample::select(pieces), 0..24).prop_map(|pieces| pieces.concat())
}

pub fn test(name: &str, outcome: Outcome) -> TestResult {
    TestResult {
        backend: "acme".into(),
        suite: "unit".into(),
        name: name.to_owned(),
        outcome,
        log: Some("logs/a.txt".into()),
        ..TestResult::default()
    }
}

pub fn crashed(name: &str, signature: Option<&str>) -> TestResult {
    let frame = StackFrame {
        function: "acme_launch".into(),
        module: Some("libacme.so".into()),
        source: None,
        site: Site::Backend,
    };
    let crash = Crash {
        signal: Some("SIGSEGV".into()),
        signature: signature.map(str::to_owned),
        module: frame.module.clone(),
        function: Some(frame.function.clone()),
        why: "One test in vendor frames proves nothing.".into(),
        backtrace: Some("crashes/a.txt".into()),
        stack: vec![frame],
        ..Crash::default()
    };
    TestResult { crash: Some(Box::new(crash)), ..test(name, Outcome::Crash) }
}

pub fn report(exit_code: u8, mut tests: Vec<TestResult>) -> Report {
    tests.iter_mut().for_each(TestResult::restore_attempts);
    let backends = vec![BackendReport { name: "acme".into(), ..BackendReport::default() }];
    Report { schema: 1, exit_code, backends, tests, ..Report::default() }
}
