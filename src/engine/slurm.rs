//! Runs each backend's shards as Slurm jobs.

use super::quarantine::Keeper;
use super::run::gather::{Record, Task};
use super::run::orders::Orders;

pub fn gather(_: &Task<'_>, _: &mut Keeper<'_>, _: &str, _: Vec<Orders>) -> anyhow::Result<Record> {
    anyhow::bail!("this executor is not built yet")
}
