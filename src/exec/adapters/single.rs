//! Runs a test that has a process of its own.

use anyhow::Result;

use super::{Progress, Work, judge, without_running};
use crate::exec::launch::{Reader, Worker};
use crate::framework::{ReportedStatus, TestCommand};
use crate::sandbox::{AfterOutput, End};

pub fn run(worker: &mut Worker, work: &Work, place: usize, progress: &mut dyn FnMut(Progress)) -> Result<()> {
    let (project, framework, case) = (worker.context.project, work.framework(), work.case(place));
    let TestCommand { command, notes } = match framework.command(work.suite, case, &work.host(project)) {
        Ok(command) => command,
        Err(why) => {
            progress(Progress::Finished(place, without_running(&ReportedStatus::fail(format!("{why:#}")))));
            return Ok(());
        }
    };
    let command = work.wrap(command);
    progress(Progress::Started(place));

    let mut stream_judge = framework.stream_judge(case);
    let mut read = stream_judge.as_mut().map(|judge| {
        |bytes: &[u8]| judge.feed(bytes).map_or(AfterOutput::Continue, AfterOutput::RestartTimeout)
    });
    let reader: Reader = read.as_mut().map(|read| read as _);
    let mut launched = worker.launch(&work.launch(place, &command), reader)?;
    if launched.end == End::Cancelled {
        return Ok(());
    }
    launched.notes.extend(notes);
    let attempt = judge(project, launched, |code, output| match stream_judge {
        Some(judge) => judge.finish(code),
        None => framework.judge(case, code, output),
    });
    progress(Progress::Finished(place, attempt));
    Ok(())
}
