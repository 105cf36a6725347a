//! Packs the evidence of one crash for someone who may not see the project's source.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::path::Path;

use anyhow::Result;
use regex::Regex;
use serde_json::{Value, json};

use crate::model::crash::{Crash, Rule};
use crate::model::exit::UsageError;
use crate::model::report::{BackendReport, Report};
use crate::model::text::{count, file_stem};
use crate::project::{Project, shown};
use crate::report::digest::{blame_word, stack_lines};
use crate::report::text::some_of;
use crate::store::reports::{locate, read_report};
use crate::sys::write_atomically;

/// The version of `crash.json`.
const SCHEMA: u32 = 1;
const SHORTEST_PREFIX: usize = 4;
const RUNS_SEARCHED: u32 = 200;
/// The occurrences whose backtrace and output are packed. The rest are only named.
const MOST_PACKED: usize = 10;

/// A file of a bundle.
pub struct Packed {
    pub name: String,
    pub bytes: Vec<u8>,
}

/// One time that the crash was seen.
struct Occurrence<'r> {
    backend: &'r str,
    /// `SUITE/NAME`, or `probe`.
    test: String,
    crash: &'r Crash,
    log: Option<&'r str>,
    command: Option<&'r str>,
}

fn occurrences(report: &Report) -> Vec<Occurrence<'_>> {
    let probe =
        |backend, crash, log, command| Occurrence { backend, test: "probe".into(), crash, log, command };
    let mut all = Vec::new();
    for finding in report.findings.iter().filter(|finding| finding.rule == Some(Rule::BrokenProbe)) {
        let (log, command) = (finding.log.as_deref(), finding.command.as_deref());
        all.extend(finding.crash.as_ref().map(|crash| probe(&*finding.backend, crash, log, command)));
    }
    for backend in &report.backends {
        let crash =
            backend.crash.as_ref().filter(|crash| all.iter().all(|it| it.crash.backtrace != crash.backtrace));
        all.extend(crash.map(|crash| probe(&*backend.name, crash, backend.log.as_deref(), None)));
    }
    let of_tests = report.tests.iter().flat_map(|test| {
        test.attempts
            .iter()
            .filter(|it| !it.purpose.is_investigation())
            .map(|attempt| (&*test.backend, test.id(), attempt))
    });
    let others =
        report.other_attempts.iter().map(|other| (&*other.backend, other.subject.clone(), &other.attempt));
    let mut seen: BTreeSet<_> =
        all.iter().map(|it| (it.backend, it.test.clone(), &it.crash.signature)).collect();
    for (backend, test, attempt) in of_tests.chain(others) {
        for crash in
            attempt.all_crashes().filter(|crash| seen.insert((backend, test.clone(), &crash.signature)))
        {
            all.push(Occurrence {
                backend,
                test: test.clone(),
                crash,
                log: attempt.log.as_deref(),
                command: attempt.command.as_deref(),
            });
        }
    }
    all
}

/// The files of a bundle, from the report in `from`, or else from the newest run that saw the crash.
pub fn gather(project: &Project, signature: &str, from: Option<&Path>) -> Result<Vec<Packed>> {
    if signature.len() < SHORTEST_PREFIX || !signature.chars().all(|digit| digit.is_ascii_hexdigit()) {
        let fix = format!("give at least {SHORTEST_PREFIX} of the hex digits that a run printed");
        return Err(UsageError(format!("`{signature}` is not a signature; {fix}")).into());
    }
    let wanted = signature.to_lowercase();
    let folders = match from {
        Some(folder) => vec![folder.to_owned()],
        None => project.store()?.recent_runs(RUNS_SEARCHED)?.into_iter().map(|run| run.out).collect(),
    };
    let mut others = BTreeSet::new();
    for out in &folders {
        let report = match read_report(out) {
            Ok(report) => report,
            Err(error) if from.is_some() => return Err(error),
            // Old reports are pruned, and people move them.
            Err(_) => continue,
        };
        let (found, rest): (Vec<_>, Vec<_>) = occurrences(&report).into_iter().partition(|it| {
            it.crash.signature.as_ref().is_some_and(|signature| signature.starts_with(&wanted))
        });
        match signatures(&found).len() {
            0 => others.extend(signatures(&rest)),
            1 => return pack(project, &report, out, &found),
            _ => {
                let all = some_of(signatures(&found).into_iter(), 5);
                return Err(UsageError(format!("`{signature}` fits several crashes: {all}")).into());
            }
        }
    }
    let place = from.map_or_else(|| "the reports of recent runs".to_owned(), shown);
    let known = if others.is_empty() { "none".to_owned() } else { some_of(others.into_iter(), 5) };
    let fix = "For a report from another machine, give its folder with --from";
    Err(UsageError(format!("there is no crash `{signature}` in {place} (known: {known}). {fix}")).into())
}

fn signatures(occurrences: &[Occurrence]) -> BTreeSet<String> {
    occurrences.iter().filter_map(|it| it.crash.signature.clone()).collect()
}

fn pack(project: &Project, report: &Report, out: &Path, found: &[Occurrence]) -> Result<Vec<Packed>> {
    let read =
        |path: Option<&str>| Some(String::from_utf8_lossy(&fs::read(locate(out, path?)?).ok()?).into_owned());
    let mut files: Vec<Packed> = Vec::new();
    let mut seen = Vec::new();
    for (at, it) in found.iter().enumerate() {
        let stem = file_stem(&[it.backend, &it.test, &at.to_string()]);
        let mut add = |folder: &str, text: Option<String>| {
            let name = format!("{folder}/{stem}.txt");
            files.push(Packed { name: name.clone(), bytes: text?.into() });
            Some(name)
        };
        let packed = at < MOST_PACKED;
        let backtrace = read(it.crash.backtrace.as_deref().filter(|_| packed));
        let backtrace = add("backtraces", backtrace.as_deref().map(without_source_lines));
        let output = add("output", read(it.log.filter(|_| packed)));
        seen.push(json!({
            "backend": it.backend, "test": it.test, "command": it.command, "backtrace": backtrace, "output": output,
        }));
    }
    let backends: Vec<&BackendReport> =
        report.backends.iter().filter(|backend| found.iter().any(|it| it.backend == backend.name)).collect();
    let crash = Crash { backtrace: None, ..found[0].crash.clone() };
    let environments: Vec<Value> = backends.iter().map(|backend| environment(project, backend)).collect();
    let run = json!({"started": report.run.started, "ci_orch": report.run.version});
    let described =
        json!({"schema": SCHEMA, "run": run, "crash": crash, "seen": seen, "backends": environments});
    files.insert(0, Packed { name: "README.txt".into(), bytes: readme(found, &backends).into() });
    files.insert(
        1,
        Packed {
            name: "crash.json".into(),
            bytes: (serde_json::to_string_pretty(&described)? + "\n").into(),
        },
    );

    // The login and the query of a pin's address are often what grants access to it.
    let access = Regex::new(r#"(https?://)(?:[^/\s"@]+@)?([^\s"?\\]+)(?:\?[^\s"\\]*)?"#)?;
    for file in &mut files {
        let text = String::from_utf8_lossy(&file.bytes);
        file.bytes = access.replace_all(&project.secrets.mask(&text), "$1$2").into_owned().into();
    }
    Ok(files)
}

/// gdb quotes the line where a program stopped, after its number and a tab.
fn without_source_lines(backtrace: &str) -> String {
    let is_source =
        |line: &str| line.split_once('\t').is_some_and(|(number, _)| number.parse::<u32>().is_ok());
    backtrace.split_inclusive('\n').filter(|line| !is_source(line)).collect()
}

fn environment(project: &Project, backend: &BackendReport) -> Value {
    let pins = project.backend(&backend.name).ok().map(|entry| project.pins_of(entry));
    // The pin file may have moved on since that run.
    let sources = pins.filter(|pins| pins.versions() == backend.pins);
    json!({
        "name": backend.name,
        "platform": backend.platform,
        "device": backend.device,
        "driver": backend.driver,
        "pins": backend.pins,
        "pin_sources": sources,
        "environment": backend.fingerprint,
        "changes_since_healthy": backend.changes,
        "health": backend.health,
    })
}

fn readme(found: &[Occurrence], backends: &[&BackendReport]) -> String {
    let crash = found[0].crash;
    let mut lines = vec![crash.headline(), String::new()];
    lines.extend(crash.signature.iter().map(|signature| format!("Signature: {signature}")));
    lines.push(format!("Blame: {}. {}", blame_word(crash.blame), crash.why));
    lines.push(format!("Seen {}, first in {}.", count(found.len(), "time"), found[0].test));
    lines.extend(found[0].command.map(|command| format!("Command: {command}")));
    lines.push(String::new());
    lines.extend(stack_lines(crash, usize::MAX));
    for backend in backends {
        lines.extend([String::new(), format!("Backend {}", backend.name)]);
        let host = backend.fingerprint.as_ref().map(|it| format!("{}, Linux {}", it.os, it.kernel));
        let facts = [("device", &backend.device), ("driver", &backend.driver), ("host", &host)];
        lines.extend(facts.iter().filter_map(|(name, value)| Some(format!("  {name}: {}", value.as_ref()?))));
        lines.extend(backend.pins.iter().map(|(name, version)| format!("  pin {name}: {version}")));
        lines.extend(backend.changes.iter().map(|change| format!("  since it was last healthy: {change}")));
    }
    lines.push(
        "\ncrash.json lists the libraries that were loaded, with their build ids, and the variables.".into(),
    );
    lines.push("backtraces/ has the stacks of all threads, and output/ what was printed.\n".into());
    lines.join("\n")
}

/// Writes an archive of the kind that `path` is named as, whole or not at all.
pub fn write(files: &[Packed], path: &Path) -> Result<()> {
    let write = || -> Result<()> {
        let bytes = match path.extension().and_then(|extension| extension.to_str()) {
            Some("zip") => zip(files)?,
            Some("tar") => tar(files, Vec::new())?,
            _ => tar(files, flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default()))?
                .finish()?,
        };
        write_atomically(path, |file| Ok(file.write_all(&bytes)?))
    };
    write().map_err(|error| UsageError(format!("cannot write {}: {error}", path.display())).into())
}

fn tar<W: Write>(files: &[Packed], sink: W) -> Result<W> {
    let mut archive = tar::Builder::new(sink);
    for file in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(file.bytes.len() as u64);
        header.set_mode(0o644);
        header.set_mtime(jiff::Timestamp::now().as_second().unsigned_abs());
        archive.append_data(&mut header, Path::new("crash").join(&file.name), &file.bytes[..])?;
    }
    Ok(archive.into_inner()?)
}

fn zip(files: &[Packed]) -> Result<Vec<u8>> {
    let mut archive = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for file in files {
        archive.start_file(format!("crash/{}", file.name), zip::write::SimpleFileOptions::default())?;
        archive.write_all(&file.bytes[..])?;
    }
    Ok(archive.finish()?.into_inner())
}
