//! A second run of a test under a tool, and what the tool found.

use anyhow::Result;

use crate::backend::read_any_checker;
use crate::exec::process::Worker;
use crate::model::attempt::Attempt;
use crate::model::case::Wrapper;

#[derive(Debug)]
pub struct ToolFinding {
    /// What was found, in a line.
    pub note: String,
    /// What the tool printed, for the test's log.
    pub text: String,
}

/// Runs the same test on the same device under a wrapper.
pub type Rerun<'a> = &'a mut dyn FnMut(&mut Worker, &Wrapper) -> Result<Attempt>;

/// An error is what there is to say where the tool named no fault.
pub fn under_tool(worker: &mut Worker, tool: &[String], rerun: Rerun) -> Result<ToolFinding, ToolFinding> {
    let name = tool.first().and_then(|program| program.rsplit('/').next()).unwrap_or_default();
    let nothing =
        |what: String, text| ToolFinding { note: format!("a second run under {name} {what}"), text };
    let second = rerun(worker, &Wrapper { prefix: tool.to_vec(), ..Wrapper::default() })
        .map_err(|error| nothing(format!("did not start: {error:#}"), String::new()))?;
    let text = String::from_utf8_lossy(&worker.context.evidence.read(second.log.as_deref())).into_owned();
    match read_any_checker(&text) {
        Some(flag) => Ok(ToolFinding { note: format!("{name}: {}", flag.what), text }),
        None => Err(match second.reason().filter(|_| text.trim().is_empty()) {
            Some(why) => nothing(format!("printed nothing: {why}"), text),
            None => nothing("named no fault on the device; its output is in the log".to_owned(), text),
        }),
    }
}
