//! What a run was asked for, and what it works with.

use crate::config::options::Options;
use crate::exec::process::ExecContext;
use crate::model::event::Observer;

pub struct RunTask<'a> {
    pub context: &'a ExecContext<'a>,
    pub options: &'a Options,
    pub observer: &'a dyn Observer,
}
