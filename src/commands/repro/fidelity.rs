//! Tells whether a replay of passing tests gives what they saw, which is what a reproducer rests on.

use anyhow::{Result, bail};
use serde::Serialize;

use crate::backend::{Recorder, support_for};
use crate::commands::failing_test::{Request, open};
use crate::commands::replay::{missing, replay_context};
use crate::exec::calls::{record, replay, replay_settings};
use crate::exec::targeted::{Located, Targeted};
use crate::model::event::Observer;
use crate::model::exit::UsageError;
use crate::model::outcome::Status;
use crate::policy::quarantine::CrashConditions;
use crate::policy::select::is_included;
use crate::project::Project;
use crate::sys::Cancel;

#[derive(Serialize)]
pub struct Fidelity {
    /// `SUITE/NAME`.
    pub test: String,
    pub calls: usize,
    /// The first way in which the replay went otherwise.
    pub deviation: Option<String>,
}

/// `request` names a test, or a whole suite. `each` hears of each test that passes.
pub fn check(
    project: &Project,
    request: &Request,
    observer: &dyn Observer,
    cancel: &Cancel,
    each: &mut dyn FnMut(Fidelity),
) -> Result<()> {
    if support_for(project.backend(request.backend)?.kind).recorder() != Some(Recorder::OpenClLayer) {
        bail!(UsageError("--check-replay takes a backend of kind `opencl`".into()));
    }
    let context = replay_context(project, false, cancel)?;
    let (mut targeted, _) = open(&context, request, observer)?;
    let ids = match targeted.locate(request.test)? {
        Located::Test(..) => vec![request.test.to_owned()],
        _ if !targeted.ids(request.test).is_empty() => targeted.ids(request.test),
        _ => return Err(missing(&targeted, request.test)),
    };
    for id in ids {
        if matches!(targeted.locate(&id)?, Located::Test(it, case) if is_included(&it.suite, &it.tests.case(case).name))
        {
            check_test(&mut targeted, id)?.into_iter().for_each(&mut *each);
        }
    }
    Ok(())
}

fn check_test(targeted: &mut Targeted<'_>, test: String) -> Result<Option<Fidelity>> {
    let (attempt, recordings) = record(targeted, &test, &CrashConditions::default())?;
    let (settings, mut fidelity) =
        (replay_settings(targeted, &test)?, Fidelity { test, calls: 0, deviation: None });
    match recordings {
        _ if attempt.status != Status::Pass => return Ok(None),
        Err(error) => fidelity.deviation = Some(format!("{error:#}")),
        Ok(recordings) => {
            for recording in recordings {
                let results = replay(targeted, &recording.trace, &settings)?.results;
                let gap = recording.gaps.first().map(|gap| format!("the recording lacks {gap}"));
                fidelity.calls += recording.trace.opencl_calls();
                fidelity.deviation = fidelity.deviation.or(gap).or(results.first_deviation(&recording.trace));
            }
        }
    }
    Ok(Some(fidelity))
}
