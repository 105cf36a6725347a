//! Looks at a backend without testing it: its tests, its probe, and what has changed.

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::{Result, bail};

use super::adapters::{self, Listed};
use super::build::Builds;
use super::fingerprint;
use super::launch::{Lab, file_id};
use super::options::Options;
use super::probe::{self, Survey};
use super::project::{Project, shown};
use super::rig::Rig;
use super::run::course::{chosen, deal};
use super::run::orders::{Orders, suites_for};
use super::run::resume::new_id;
use super::trial::{first_device, unlistable};
use crate::model::attempt::Attempt;
use crate::model::event::Observer;
use crate::model::fingerprint::Change;
use crate::model::loadout::Healthy;
use crate::policy::changes;
use crate::policy::select::{Dealer, Graph};

/// Where the backtrace goes if something crashes outside a run. It is made only then.
pub fn evidence_folder(project: &Project) -> PathBuf {
    project.state_dir.join("evidence").join(new_id())
}

/// The crash of `attempt`, and where its backtrace is.
pub fn crash_note(lab: &Lab<'_>, attempt: &Attempt) -> Option<String> {
    let crash = attempt.crash.as_ref()?;
    let file = crash.backtrace.as_ref().map(|path| format!("; see {}", shown(&lab.out.join(path))));
    Some(format!("{}{}", crash.headline(), file.unwrap_or_default()))
}

/// Builds and lists the suites of backends.
pub struct Lister<'a> {
    pub lab: &'a Lab<'a>,
    pub options: &'a Options,
    pub observer: &'a dyn Observer,
    builds: Builds,
}

impl<'a> Lister<'a> {
    pub fn new(lab: &'a Lab<'a>, options: &'a Options, observer: &'a dyn Observer) -> Self {
        Self { lab, options, observer, builds: Builds::default() }
    }

    /// By suite, the tests that a run would take, or why they cannot be listed.
    pub fn tests(&mut self, orders: &Orders) -> Result<Vec<(String, Result<Vec<String>>)>> {
        let (lab, project) = (self.lab, self.lab.project);
        let backend = project.backend(&orders.backend)?;
        let rig = Rig::prepare(project, backend, &project.pins_of(backend), self.observer, &lab.cancel)?;
        let (mut worker, mut dealer) = (lab.worker()?, self.options.shard.map(Dealer::new));
        let mut list = |suite| {
            let suite = rig.suite(project, suite)?;
            self.builds.ensure(lab, &suite, self.observer)?;
            let listing = match adapters::list(&mut worker, &rig, &suite, first_device(&rig).as_ref())? {
                Listed::Tests(listing) => listing,
                Listed::Broke(attempt) => match crash_note(lab, &attempt) {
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
            let mine = deal(dealer.as_mut(), orders, &suite, &graph, all);
            Ok(mine.into_iter().map(|index| listing.cases[index as usize].name.clone()).collect())
        };
        Ok(suites_for(project, self.options, backend)
            .map(|suite| (suite.name.clone(), list(suite)))
            .collect())
    }
}

pub fn survey(lab: &Lab<'_>, rig: &Rig) -> Result<Survey> {
    probe::survey(&mut lab.worker()?, rig, &[])
}

/// What differs now from `healthy`. Libraries that only tests load are looked at where they lay then.
pub fn changes_since(lab: &Lab<'_>, rig: &Rig, healthy: &Healthy) -> Result<Vec<Change>> {
    let mut now = fingerprint::of(lab.project, rig, &survey(lab, rig)?);
    let paths = healthy.fingerprint.libraries.keys();
    let on_disk = paths.filter_map(|path| Some((path.clone(), file_id(&lab.project.dir.join(path))?)));
    now.libraries = changes::libraries_over(now.libraries, on_disk.collect());
    Ok(changes::between(&healthy.fingerprint, &now))
}
