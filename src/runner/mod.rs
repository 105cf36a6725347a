//! Workers that run the tests of a run, on this host or through Slurm.

pub mod backend_plan;
pub mod condition;
pub mod course;
pub mod dispatch;
pub mod gather;
pub mod lane;
pub mod ledger;
pub mod result;
pub mod shift;
pub mod slurm;
pub mod watch;
