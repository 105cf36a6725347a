//! What a job does on its node, and the files through which it talks to its submitter.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::config::options::Options;
use crate::exec::installed_backend::InstalledBackend;
use crate::exec::launch::ExecContext;
use crate::exec::trial::{Rounds, Trial};
use crate::model::event::Silent;
use crate::model::exit;
use crate::model::report::Shard;
use crate::project::Project;
use crate::runner::backend_plan::BackendPlan;
use crate::runner::gather;
use crate::runner::gather::{Record, Task};
use crate::store::journal::Journal;
use crate::sys::Cancel;

pub const SPEC: &str = "brief.json";
pub const OUTPUT: &str = "--output=job-%A_%a.txt";
pub const JOURNAL: &str = "journal.jsonl";
/// Slurm ends a job by signalling each of its processes, so tests can die this much sooner than ci-orch.
pub const SIGNAL_SKEW: Duration = Duration::from_millis(500);

/// What all jobs of an array are told.
#[derive(Serialize, Deserialize)]
pub struct JobSpec {
    pub version: String,
    pub matrix: PathBuf,
    /// Hashes of the matrix and the pins.
    pub subject: [String; 2],
    pub options: Options,
    pub shards: u32,
    pub orders: BackendPlan,
    /// Done in place of the tests.
    pub recheck: Option<Recheck>,
}

#[derive(Serialize, Deserialize)]
pub struct Recheck {
    pub rounds: u32,
    pub device: Option<String>,
    pub tests: Vec<String>,
}

impl JobSpec {
    pub fn new(project: &Project, options: Options, shards: u32, orders: BackendPlan) -> Self {
        let version = env!("CARGO_PKG_VERSION").to_owned();
        Self {
            version,
            matrix: project.file.clone(),
            subject: subject(project),
            options,
            shards,
            orders,
            recheck: None,
        }
    }
}

fn subject(project: &Project) -> [String; 2] {
    [project.matrix_key.clone(), project.pins.key()]
}

/// What a job leaves when it has come to its end.
#[derive(Serialize, Deserialize)]
pub enum Outcome {
    Tested {
        node: String,
        record: Box<Record>,
    },
    Rechecked(Rounds),
    /// This would happen on any node.
    Failed(String),
}

pub fn outcome_file(folder: &Path, job: &str) -> PathBuf {
    folder.join(format!("job-{job}.json"))
}

pub fn read<T: DeserializeOwned>(file: &Path) -> Result<T> {
    let parse = || anyhow::Ok(serde_json::from_slice(&fs::read(file)?)?);
    parse().with_context(|| format!("cannot read {}", file.display()))
}

/// The file appears whole or not at all.
pub fn write(file: &Path, value: &impl Serialize) -> Result<()> {
    let draft = file.with_extension("draft");
    let fill = || {
        let mut sink = BufWriter::new(File::create(&draft)?);
        serde_json::to_writer(&mut sink, value)?;
        sink.flush()?;
        anyhow::Ok(fs::rename(&draft, file)?)
    };
    fill().with_context(|| format!("cannot write {}", file.display()))
}

pub fn run(folder: &Path, cancel: &Cancel) -> Result<u8> {
    let variable = |name: &str| {
        std::env::var(name).with_context(|| format!("{name} is not set; only Slurm starts this command"))
    };
    let index: u32 = variable("SLURM_ARRAY_TASK_ID")?.parse()?;
    let id = format!("{}_{index}", variable("SLURM_ARRAY_JOB_ID")?);
    let outcome = load(folder).and_then(|(spec, project)| match &spec.recheck {
        Some(recheck) => run_recheck(&project, &spec.orders.backend, recheck, folder, cancel),
        None => test(&project, spec, index, &folder.join(index.to_string()), cancel),
    });
    let is_clean = matches!(&outcome, Ok(Outcome::Tested { record, .. }) if record.report.errors.is_empty() && record.report.findings.is_empty());
    if !is_clean {
        std::thread::sleep(SIGNAL_SKEW);
    }
    // With no outcome the job counts as lost, and its successor goes on from the journal.
    if let Some(signal) = cancel.signal() {
        return Ok(exit::stopped_by(signal));
    }
    write(
        &outcome_file(folder, &id),
        &outcome.unwrap_or_else(|error| Outcome::Failed(format!("{error:#}"))),
    )?;
    Ok(exit::OK)
}

fn load(folder: &Path) -> Result<(JobSpec, Project)> {
    let spec: JobSpec = read(&folder.join(SPEC))?;
    if spec.version != env!("CARGO_PKG_VERSION") {
        bail!("the submitter is ci-orch {}, and this node has another version", spec.version);
    }
    let project = Project::load(Some(&spec.matrix))?;
    if subject(&project) != spec.subject {
        bail!("the matrix or its pins changed after the job was submitted");
    }
    Ok((spec, project))
}

fn test(project: &Project, spec: JobSpec, index: u32, out: &Path, cancel: &Cancel) -> Result<Outcome> {
    let cpus = project.env.get("SLURM_CPUS_ON_NODE").and_then(|cpus| cpus.parse().ok());
    let options = Options {
        shard: Some(Shard { index, count: spec.shards }),
        jobs: spec.options.jobs.or(cpus),
        ..spec.options
    };
    // The job before this one may still be dying.
    let journal = loop {
        match Journal::claim(&out.join(JOURNAL))? {
            Some(journal) => break journal,
            None if cancel.signal().is_some() => bail!("stopped by a signal"),
            None => std::thread::sleep(SIGNAL_SKEW),
        }
    };
    let context = ExecContext::new(project, out, options.keep_temp, cancel)?;
    let task = Task { context: &context, options: &options, observer: &Silent, in_job: true };
    let record = gather::gather(&task, &journal, vec![spec.orders])?;
    Ok(Outcome::Tested { node: project.host.clone(), record: Box::new(record) })
}

fn run_recheck(
    project: &Project,
    backend: &str,
    recheck: &Recheck,
    out: &Path,
    cancel: &Cancel,
) -> Result<Outcome> {
    let (backend, context) = (project.backend(backend)?, ExecContext::new(project, out, false, cancel)?);
    let installed = InstalledBackend::prepare(project, backend, &project.pins_of(backend), &Silent, cancel)?;
    Trial::new(&context, &installed, recheck.device.as_deref())?
        .rounds(&recheck.tests, recheck.rounds)
        .map(Outcome::Rechecked)
}
