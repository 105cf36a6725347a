//! Those of a suite's `args` that CTest reads only when it runs tests, or that say where its files are.

use std::path::{Path, PathBuf};
use std::time::Duration;

#[derive(Debug, Default, PartialEq)]
pub struct CtestArguments {
    /// The build folder.
    pub folder: PathBuf,
    /// These work in any folder.
    pub for_listing: Vec<String>,
    /// For tests with no `TIMEOUT`.
    pub timeout: Option<Duration>,
    pub resource_spec_file: Option<String>,
    pub warnings: Vec<String>,
}

/// Each option that has no effect, with what to use instead.
const IGNORED: [(&str, &str); 5] = [
    ("--repeat", "the suite's `retries`, or `ci-orch run --repeat`"),
    ("--repeat-until-fail", "`ci-orch run --repeat`"),
    ("--stop-on-failure", "`ci-orch run --fail-fast`"),
    ("--rerun-failed", "`ci-orch run --rerun-failed`"),
    ("--preset", "the build folder as `path`, and the suite's `env` and `timeout`"),
];

impl CtestArguments {
    pub fn parse(args: &[String], path: &Path) -> Self {
        let mut parsed = Self { folder: path.to_owned(), ..Self::default() };
        let mut args = args.iter();
        while let Some(arg) = args.next() {
            let (option, joined) = arg.split_once('=').map_or((&**arg, None), |(a, b)| (a, Some(b)));
            let mut value = || joined.or_else(|| args.next().map(String::as_str)).unwrap_or_default();
            match option {
                "--test-dir" => parsed.folder = path.join(value()),
                "--resource-spec-file" => parsed.resource_spec_file = Some(value().to_owned()),
                "--timeout" => {
                    let limit = value().parse().ok().and_then(|it| Duration::try_from_secs_f64(it).ok());
                    parsed.timeout = limit.filter(|limit| !limit.is_zero());
                }
                _ => parsed.for_listing.push(arg.clone()),
            }
            if let Some((_, instead)) = IGNORED.iter().find(|(ignored, _)| *ignored == option) {
                parsed
                    .warnings
                    .push(format!("`{option}` in `args` reaches only CTest's listing; use {instead}"));
            }
        }
        parsed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_for_running_are_taken_out_or_warned_of() {
        let args = "-L a=b --timeout 1.5 --test-dir=sub --resource-spec-file r.json --repeat until-pass:2";
        let parsed =
            CtestArguments::parse(&Vec::from_iter(args.split(' ').map(String::from)), Path::new("/b"));
        assert_eq!(parsed.for_listing, ["-L", "a=b", "--repeat", "until-pass:2"]);
        assert_eq!((parsed.folder, parsed.timeout), ("/b/sub".into(), Some(Duration::from_millis(1500))));
        assert_eq!((parsed.resource_spec_file.as_deref(), parsed.warnings.len()), (Some("r.json"), 1));
    }
}
