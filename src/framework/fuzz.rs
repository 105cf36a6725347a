//! No listing and no output may panic an adapter, or pass a test that never said so.

use std::path::Path;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::kinds::{catch2, ctest, gtest, piglit};
use super::transcript::Transcript;
use super::*;
use crate::config::suite::Suite;

const WORDS: [&str; 30] = [
    "[ RUN      ] ",
    "[       OK ] ",
    "[  FAILED  ] ",
    "A.b",
    "A.c",
    " (1 ms)",
    "\n",
    "\n",
    "\r",
    "é",
    "\\",
    "'",
    "\"",
    "##ci-orch start 0\n",
    "##ci-orch end 0 ",
    "pass",
    "x.cc:1: Failure\n",
    "Note: Google Test filter = ",
    "PIGLIT: ",
    "{\"result\": ",
    "}",
    "test cases: ",
    "|",
    "1 failed",
    "[",
    "]",
    "^",
    "-",
    "=",
    ":",
];

fn text() -> impl Strategy<Value = String> {
    prop::collection::vec(prop::sample::select(&WORDS[..]), 0..24).prop_map(|words| words.concat())
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn chunks_never_change_what_a_batch_says(text in text(), chunk in 1..9_usize) {
        let cases = ["A.b", "A.c"].map(|name| Case::batched(name.into()));
        for reader in [|cases| gtest::reader(cases, &[0, 1]), |_| hooks::reader(&[0, 1])] {
            let read = |chunk| {
                let mut transcript = Transcript::new(reader(&cases[..]));
                for piece in text.as_bytes().chunks(chunk) {
                    transcript.feed(piece, Duration::ZERO);
                }
                format!("{:?}", transcript.finish(Duration::ZERO))
            };
            prop_assert_eq!(read(chunk), read(usize::MAX));
        }
    }

    #[test]
    fn no_output_forgives_a_bad_exit(text in text()) {
        let mut results = piglit::Results::default();
        text.lines().for_each(|line| results.line(line.as_bytes()));
        prop_assert!(results.judge(1).is_failure());
        prop_assert!(catch2::Catch2.judge(&Case::default(), 1, text.as_bytes()).is_failure());
        prop_assert_eq!(gtest::reason(text.as_bytes()).is_some() && !text.contains(": Failure"), false);
    }

    #[test]
    fn any_name_or_property_is_read_or_refused(text in text()) {
        let suite: Suite = serde_json::from_str(r#"{"kind": "gtest", "path": "t"}"#).unwrap();
        let json = serde_json::json!({"testsuites": [{"name": text, "testsuite": [{"name": text}]}]});
        prop_assert_eq!(gtest::parse_list(&json.to_string(), &suite).unwrap().len(), 1);

        let properties = ["PASS_REGULAR_EXPRESSION", "ENVIRONMENT", "ENVIRONMENT_MODIFICATION"]
            .map(|name| serde_json::json!({"name": name, "value": [text]}));
        let json = serde_json::json!({"tests": [{"name": "t", "command": [text], "properties": properties}]});
        prop_assert_eq!(ctest::parse_list(&json.to_string()).unwrap().len(), 1);

        let value = text.replace('"', "&quot;");
        let xml = format!(r#"<L><Test type="cl" name="t"><option name="command" value="{value}"/></Test></L>"#);
        let _ = piglit::parse_list(&xml, Path::new("/"), &[]);
        prop_assert!(catch2::parse_list(&text, &suite).is_err());
    }
}
