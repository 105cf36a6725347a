//! The experiment on a test's recorded calls: its objects' lifetimes, padded buffers, and a replay without it.

use anyhow::{Result, bail};

use crate::exec::calls::{ReplaySettings, record, replay, replay_settings};
use crate::exec::targeted::Targeted;
use crate::model::attempt::Attempt;
use crate::model::investigation::{CallFindings, Flag, FlagEffect};
use crate::model::outcome::Status;
use crate::policy::quarantine::CrashConditions;
use crate::repro::lifetimes::use_after_release;
use crate::repro::padding::Padded;
use crate::repro::recording::Recording;
use crate::repro::trace::Trace;

/// Replays that must all end well before the calls are said not to bring a crash.
const CLEAN_REPLAYS: usize = 3;

/// The first write past the end of a buffer, and whether all buffers were checked.
pub fn overflow(
    targeted: &mut Targeted<'_>,
    trace: &Trace,
    settings: &ReplaySettings,
) -> Result<(Option<String>, bool)> {
    let Some(padded) = Padded::of(trace) else { return Ok((None, false)) };
    let results = replay(targeted, &padded.trace, settings)?.results;
    Ok((padded.overflow(&results), padded.is_fully_checked(&results)))
}

/// `pads` asks for padded buffers.
pub fn examine(
    targeted: &mut Targeted<'_>,
    (id, before): (&str, &CrashConditions),
    pads: bool,
) -> Result<(Attempt, Option<Flag>, CallFindings)> {
    let (attempt, recordings) = record(targeted, id, before)?;
    let (recordings, mut settings) = (recordings?, replay_settings(targeted, id)?);
    let limit = targeted.conditions.time_limit_ms.map(|ms| std::time::Duration::from_millis(ms.into()));
    settings.time_limit = limit.map_or(settings.time_limit, |limit| limit.min(settings.time_limit));
    if let Some(gap) = recordings.iter().flat_map(|it| &it.gaps).next() {
        bail!("the recording lacks {gap}");
    }
    let mut findings = CallFindings::default();
    if let Some(what) = recordings.iter().find_map(|it| use_after_release(&it.trace)) {
        return Ok((attempt, Some(Flag { what, effect: FlagEffect::Anything }), findings));
    }
    for Recording { trace, .. } in recordings.iter().filter(|_| pads && attempt.status != Status::Timeout) {
        match overflow(targeted, trace, &settings)? {
            (Some(what), _) => {
                return Ok((attempt, Some(Flag { what, effect: FlagEffect::CorruptsMemory }), findings));
            }
            (None, is_checked) => findings.has_padded |= is_checked,
        }
    }
    // A replay has one thread, so it cannot bring a race between two.
    if let [Recording { trace, threads: ..=1, .. }] = &recordings[..]
        && attempt.status == Status::Crash
    {
        let trace = trace.without(|call| call.name() == "result").finished();
        for _ in 0..CLEAN_REPLAYS {
            let replayed = replay(targeted, &trace, &settings)?;
            let is_clean = replayed.attempt.status == Status::Pass
                && replayed.results.other_codes(&trace).next().is_none();
            findings.reproduces = (is_clean || replayed.attempt.status == Status::Crash).then_some(!is_clean);
            if !is_clean {
                break;
            }
        }
    }
    Ok((attempt, None, findings))
}
