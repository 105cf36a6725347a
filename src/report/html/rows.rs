//! Every result of a run as compact JSON, which the page's script filters and draws.
//!
//! `{"backend", "suite"}` starts a group, and `[name, outcome, milliseconds, log?]` is a result in it.

use std::io::{self, Write};
use std::sync::Arc;

use crate::model::outcome::Outcome;
use crate::model::test_result::TestResult;
use crate::report::text::one_line;

/// In a larger run, the logs of passing tests get no link, which would triple the page's size.
const SMALL_RUN: usize = 5000;

/// Writes rows as they come, fit to stand inside a `<script>` element.
pub struct Writer<W> {
    sink: W,
    all_logs: bool,
    group: Option<(Arc<str>, Arc<str>)>,
}

impl<W: Write> Writer<W> {
    pub fn new(mut sink: W, tests: usize) -> io::Result<Self> {
        sink.write_all(b"[")?;
        Ok(Self { sink, all_logs: tests <= SMALL_RUN, group: None })
    }

    pub fn add(&mut self, test: &TestResult) -> io::Result<()> {
        if self.group.as_ref().is_none_or(|(backend, suite)| *backend != test.backend || *suite != test.suite)
        {
            let comma = if self.group.is_some() { "," } else { "" };
            let (backend, suite) = (quoted(&test.backend)?, quoted(&test.suite)?);
            write!(self.sink, "{comma}{{\"backend\":{backend},\"suite\":{suite}}}")?;
            self.group = Some((test.backend.clone(), test.suite.clone()));
        }
        // `Outcome::ALL` gives the order, which the script shares.
        let outcome = Outcome::ALL.iter().position(|&outcome| outcome == test.outcome).unwrap_or_default();
        write!(self.sink, ",[{},{outcome},{}", quoted(&test.name)?, test.duration_ms)?;
        if let Some(log) = test.log.as_ref().filter(|_| self.all_logs || test.outcome != Outcome::Pass) {
            write!(self.sink, ",{}", quoted(log)?)?;
        }
        self.sink.write_all(b"]")
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.sink.write_all(b"]")
    }
}

fn quoted(text: &str) -> io::Result<String> {
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~') && !b"\"\\<".contains(&byte)) {
        return Ok(["\"", text, "\""].concat());
    }
    Ok(serde_json::to_string(&one_line(text))?.replace('<', "\\u003c"))
}
