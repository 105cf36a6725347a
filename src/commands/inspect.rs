//! Looks at a backend without testing it: its tests, its probe, and what has changed.

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::{Result, bail};

use crate::config::options::Options;
use crate::exec::adapters::ListOutcome;
use crate::exec::build::Builds;
use crate::exec::installed_backend::InstalledBackend;
use crate::exec::launch::{ExecContext, file_id};
use crate::exec::probe::Survey;
use crate::exec::trial::{first_device, unlistable};
use crate::exec::{adapters, fingerprint, probe};
use crate::model::attempt::Attempt;
use crate::model::code::Healthy;
use crate::model::event::Observer;
use crate::model::fingerprint::Change;
use crate::policy::changes;
use crate::policy::select::{Graph, ShardAssigner};
use crate::project::{Project, shown};
use crate::runner::backend_plan::{BackendPlan, suites_for};
use crate::runner::course::{chosen, deal};
use crate::store::runs::new_id;

/// Where the backtrace goes if something crashes outside a run. It is made only then.
pub fn evidence_folder(project: &Project) -> PathBuf {
    project.state_dir.join("evidence").join(new_id())
}

/// The crash of `attempt`, and where its backtrace is.
pub fn crash_note(context: &ExecContext<'_>, attempt: &Attempt) -> Option<String> {
    let crash = attempt.crash.as_ref()?;
    let file = crash.backtrace.as_ref().map(|path| format!("; see {}", shown(&context.out.join(path))));
    Some(format!("{}{}", crash.headline(), file.unwrap_or_default()))
}

/// Builds and lists the suites of backends.
pub struct Lister<'a> {
    pub context: &'a ExecContext<'a>,
    pub options: &'a Options,
    pub observer: &'a dyn Observer,
    builds: Builds,
}

impl<'a> Lister<'a> {
    pub fn new(context: &'a ExecContext<'a>, options: &'a Options, observer: &'a dyn Observer) -> Self {
        Self { context, options, observer, builds: Builds::default() }
    }

    /// By suite, the tests that a run would take, or why they cannot be listed.
    pub fn tests(&mut self, orders: &BackendPlan) -> Result<Vec<(String, Result<Vec<String>>)>> {
        let (context, project) = (self.context, self.context.project);
        let backend = project.backend(&orders.backend)?;
        let installed = InstalledBackend::prepare(
            project,
            backend,
            &project.pins_of(backend),
            self.observer,
            &context.cancel,
        )?;
        let (mut worker, mut assigner) = (context.worker()?, self.options.shard.map(ShardAssigner::new));
        let mut list = |suite| {
            let suite = installed.suite(project, suite)?;
            self.builds.ensure(context, &suite, self.observer)?;
            let listing =
                match adapters::list(&mut worker, &installed, &suite, first_device(&installed).as_ref())? {
                    ListOutcome::Tests(listing) => listing,
                    ListOutcome::Broke(attempt) => match crash_note(context, &attempt) {
                        Some(note) => bail!("suite {} crashed while it listed its tests: {note}", suite.name),
                        None => bail!("{}", unlistable(&suite, &attempt, None)),
                    },
                };
            let graph = Graph::new(&listing.cases);
            let all = chosen(
                self.options,
                &suite,
                &graph,
                orders.history.get(&suite.name).unwrap_or(&HashMap::new()),
            )?;
            let mine = deal(assigner.as_mut(), orders, &suite, &graph, all);
            Ok(mine.into_iter().map(|index| listing.cases[index as usize].name.clone()).collect())
        };
        Ok(suites_for(project, self.options, backend)
            .map(|suite| (suite.name.clone(), list(suite)))
            .collect())
    }
}

pub fn survey(context: &ExecContext<'_>, installed: &InstalledBackend) -> Result<Survey> {
    probe::survey(&mut context.worker()?, installed, &[])
}

/// What differs now from `healthy`. Libraries that only tests load are looked at where they lay then.
pub fn changes_since(
    context: &ExecContext<'_>,
    installed: &InstalledBackend,
    healthy: &Healthy,
) -> Result<Vec<Change>> {
    let mut now = fingerprint::of(context.project, installed, &survey(context, installed)?);
    let paths = healthy.fingerprint.libraries.keys();
    let on_disk = paths.filter_map(|path| Some((path.clone(), file_id(&context.project.dir.join(path))?)));
    now.libraries = changes::libraries_over(now.libraries, on_disk.collect());
    Ok(changes::between(&healthy.fingerprint, &now))
}
