//! Makes a gfxreconstruct capture of a Vulkan crash or hang, and replays it.

use std::fs;

use anyhow::{Context, Result, ensure};

use super::folder::CAPTURE;
use super::subject::{Form, Reproducer, Subject};
use crate::backend::gfxreconstruct;
use crate::exec::calls::{empty_folder, run_program, wrapped};
use crate::exec::diagnose::find_program;
use crate::exec::experiments::Place;
use crate::model::case::Command;
use crate::repro::wire::LIMIT;

const REPLAYER: &str = "gfxrecon-replay";

pub fn make(subject: &mut Subject<'_>) -> Result<Reproducer> {
    let (project, id, settings) = (subject.context.project, subject.id(), subject.settings(Place::Own)?);
    let targeted = subject.on(Place::Own)?;
    let replayer = find_program(&targeted.worker, &targeted.backend.installed, REPLAYER)
        .context("gfxreconstruct is not installed; Debian's package has that name")?;
    let file = empty_folder(targeted, "capture")?.join(CAPTURE);
    let layer = gfxreconstruct(&targeted.backend.installed.env(project, None), &file);
    let predecessors = subject.predecessors()?;
    let before = subject.after(&predecessors);

    subject.step(&format!("capturing {id}"));
    let runs = if subject.is_sporadic() { crate::policy::investigate::MOST_RUNS } else { 1 };
    for _ in 0..runs {
        let (attempt, _) = wrapped(subject.on(Place::Own)?, layer.clone(), |it| it.run_once(&id, &before))?;
        if attempt.has_failed() || subject.is_out_of_time() {
            break;
        }
    }
    let size = fs::metadata(&file).ok().context("gfxreconstruct's layer did not load")?.len();
    ensure!(size <= LIMIT, "the capture passes the limit of {} MiB", LIMIT >> 20);
    let capture = fs::read(&file)?;
    ensure!(project.secrets.mask_bytes(capture.clone()) == capture, "the capture holds a secret");

    subject.step("replaying the capture");
    let rate = subject.measure(|subject| {
        let command = Command::new([replayer.clone(), file.display().to_string()]);
        let attempt = run_program(subject.on(Place::Own)?, "replay", command, &settings)?;
        Ok((subject.is_same(&attempt), attempt))
    })?;
    subject.require(&rate, "its replay")?;
    let mut readme = subject.readme(&rate, &settings, &format!("{REPLAYER} {CAPTURE}"));
    readme.summary =
        format!("`{CAPTURE}` is a capture of a test's Vulkan calls, for gfxreconstruct to replay.");
    readme.holds = "It holds shaders, names and data from the test.".to_owned();
    Ok(Reproducer { form: Form::Capture, files: vec![(CAPTURE, capture)], readme, rate, calls: None })
}
