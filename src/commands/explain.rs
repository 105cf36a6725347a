//! Investigates one test on demand. It reads the state folder, and adds only its logs.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};

use super::replay::{KEPT, missing};
use crate::exec::experiments::{
    FailedTest, LocalExperimenter, Setting, TestedBackend, healthy_pins, investigate,
};
use crate::exec::installed_backend::InstalledBackend;
use crate::exec::probe::{self, OnFailure};
use crate::exec::process::{ExecContext, Worker};
use crate::exec::targeted::{ListedSuite, Located, Targeted};
use crate::model::attempt::{Attempt, Purpose};
use crate::model::code::CodeFingerprint;
use crate::model::event::{Event, Observer};
use crate::model::investigation::Investigation;
use crate::model::masking::mask_record;
use crate::model::report::{BackendReport, Report};
use crate::model::test_result::TestResult;
use crate::model::text::count;
use crate::policy::blame;
use crate::policy::investigate::{MOST_RUNS, Program, needs_experiments};
use crate::policy::judge::{Known, deciding, judge};
use crate::policy::quarantine::CrashConditions;
use crate::project::Project;
use crate::quarantine;
use crate::report::commands::add_commands_of;
use crate::store::evidence::new_folder;
use crate::sys::Cancel;

pub struct Request<'a> {
    pub backend: &'a str,
    pub device: Option<&'a str>,
    /// `SUITE/NAME`.
    pub test: &'a str,
    pub budget: Duration,
}

/// The test with its investigation, and the folder of its logs. A test that does not fail is an error.
pub fn explain(
    project: &Project,
    request: &Request,
    observer: &dyn Observer,
    cancel: &Cancel,
) -> Result<(TestResult, PathBuf)> {
    let (backend, store) = (project.backend(request.backend)?, project.store()?);
    let installed = InstalledBackend::prepare(project, backend, &project.pins_of(backend), observer, cancel)?;
    let out = new_folder(&project.state_dir.join("replays"), KEPT);
    let context = ExecContext::new(project, &out, false, cancel)?;
    let mut worker = Worker::new(&context)?;
    observer.event(Event::Step(&format!("probing {}", backend.name)));
    let mut tested =
        TestedBackend::of(&installed, probe::survey(&mut worker, &installed, &[], OnFailure::Report)?)?;
    if let Some(wanted) = request.device {
        tested.devices = vec![wanted.into()];
    }
    let mut targeted = Targeted::on_devices(worker, installed, tested.devices.clone(), Purpose::Replay);
    let (listed, case) = match targeted.locate(request.test)? {
        Located::Test(listed, case) => (listed, case),
        Located::Missing => return Err(missing(&targeted, request.test)),
        Located::Crashed(attempt) => {
            bail!("the suite broke while it listed its tests: {}", attempt.reason().unwrap_or_default())
        }
    };
    observer.event(Event::Step(&format!("running {}", request.test)));
    let (mut test, predecessors) = reproduce(&mut targeted, (&listed, case), request)?;

    let healthy = store.last_healthy(&backend.name)?.as_ref().and_then(healthy_pins);
    let setting = Setting {
        last_healthy: Vec::from_iter(healthy.map(|pins| (backend.name.clone(), pins))),
        set_aside: quarantine::listed(project)?.into_iter().filter(|entry| entry.test.is_none()).collect(),
        builds: targeted.builds.clone(),
        tested: vec![tested.clone()],
        unusable: Vec::new(),
    };
    let (mut investigation, mut attempts) = (Investigation::default(), Vec::new());
    if let Some((attempt, Some(failure))) =
        deciding(&test).filter(|(attempt, it)| it.is_some_and(|it| needs_experiments(attempt, it)))
    {
        let files =
            attempt.loaded.as_ref().map(|loaded| CodeFingerprint::of(loaded, 0).own).unwrap_or_default();
        let program =
            Program { command: listed.tests.program_key(case, listed.suite.path.as_deref()), files };
        let failed = FailedTest {
            test: &test,
            failure,
            driver: tested.driver,
            program,
            predecessors,
            elsewhere: Vec::new(),
        };
        let own = context.for_experiments(request.budget)?;
        (investigation, attempts) =
            investigate(&mut LocalExperimenter::new(&own, &setting, observer), failed, None);
    } else {
        investigation.conclusion.why = "It failed outside the test, so it was not run again".to_owned();
    }
    test.investigation = Some(Box::new(investigation));
    test.attempts.append(&mut attempts);

    let backends = vec![BackendReport { name: backend.name.clone(), ..BackendReport::default() }];
    let mut report = Report { backends, tests: vec![test], ..Report::default() };
    blame::settle(&mut report, &project.matrix.quarantine);
    let mut test = report.tests.remove(0);
    add_commands_of(&mut test, project.matrix_flag().as_deref());
    // A bundle is made from a run, and this is none.
    if let Some((found, detail)) =
        test.investigation.as_mut().zip(test.detail.as_ref()).filter(|(it, _)| it.proof.is_some())
    {
        found.next.clone_from(&detail.replay);
    }
    mask_record(&project.secrets, &mut test);
    Ok((test, context.evidence.out.clone()))
}

/// Runs the test until it fails: alone, then after the rest of its suite, then alone again. Its baseline does
/// not count. Gives the tests that ran before it too.
fn reproduce(
    targeted: &mut Targeted<'_>,
    (listed, case): (&ListedSuite, u32),
    request: &Request,
) -> Result<(TestResult, Vec<String>)> {
    let (began, mut alone) = (std::time::Instant::now(), Vec::<Attempt>::new());
    let mut runs = 0;
    while runs == 0 || (runs < MOST_RUNS && began.elapsed() < request.budget / 2) {
        runs += 1;
        let last = if runs == 2 { listed.all_predecessors(case) } else { Vec::new() };
        let before = CrashConditions { last, ..CrashConditions::default() };
        let Some(mut test) = targeted.test(request.test, &before)?.and_then(|run| run.target) else {
            bail!("a fixture that {} needs failed; `ci-orch replay` shows how", request.test)
        };
        test.attempts.retain(|attempt| !attempt.purpose.is_experiment());
        if test.attempts.iter().any(|attempt| attempt.status.is_failure()) {
            if before.last.is_empty() {
                test.attempts.splice(..0, alone);
            }
            test.attempts.iter_mut().for_each(|it| it.failures.retain(|_| it.status.is_failure()));
            judge(&mut test, Known::default());
            return Ok((test, before.last));
        }
        alone.extend(test.attempts.into_iter().filter(|_| before.last.is_empty()));
    }
    bail!(
        "{} did not fail on {} in {}, so there is nothing to explain",
        request.test,
        request.backend,
        count(runs as usize, "run")
    )
}
