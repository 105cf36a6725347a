//! Writes `tracing` events to standard error: the daemon's log, and what `--verbose` adds.
//!
//! An event of the daemon has a field `event`. A field `fields` holds a JSON object of further ones.

use std::fmt::Debug;
use std::io::IsTerminal;
use std::sync::Mutex;
use std::time::Instant;

use indicatif::MultiProgress;
use jiff::Timestamp;
use serde_json::{Map, Value, json};
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use super::output::warn;
use crate::model::lock::lock;
use crate::model::secrets::Secrets;
use crate::project::own_env;
use crate::report::text::{for_log, one_line};

static BARS: Mutex<Option<MultiProgress>> = Mutex::new(None);

/// From now on, events are written above these bars.
pub fn write_above(bars: &MultiProgress) {
    *lock(&BARS) = Some(bars.clone());
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LogFormat {
    /// `debug: 0.012s message`.
    Command,
    /// A JSON object a line, or plain words on a terminal.
    Daemon,
}

pub fn start(format: LogFormat, verbose: bool) {
    if verbose || format == LogFormat::Daemon {
        // Other crates' events may quote headers and URLs whole.
        let ours = Targets::new().with_target("ci_orch", if verbose { Level::DEBUG } else { Level::INFO });
        let logger = Logger { format, secrets: Secrets::from_env(&own_env()), start: Instant::now() };
        // An error only says that this was done already.
        let _ =
            tracing::subscriber::set_global_default(tracing_subscriber::registry().with(logger).with(ours));
    }
}

struct Logger {
    format: LogFormat,
    secrets: Secrets,
    start: Instant,
}

impl<S: Subscriber> Layer<S> for Logger {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let level = event.metadata().level().as_str().to_lowercase();
        let mut fields = EventFields::default();
        event.record(&mut fields);
        let mut fields = fields.0;
        fields.values_mut().for_each(|value| self.secrets.mask_json(value));
        let line = match self.format {
            LogFormat::Daemon if std::io::stderr().is_terminal() => {
                format!("{} {level} {}", Timestamp::now().strftime("%H:%M:%SZ"), in_words(fields))
            }
            LogFormat::Daemon => json_line(Timestamp::now(), &level, fields),
            LogFormat::Command => {
                format!("{level}: {:.3}s {}", self.start.elapsed().as_secs_f64(), in_words(fields))
            }
        };
        let bars = lock(&BARS).clone();
        match bars {
            Some(bars) => bars.suspend(|| warn(&line)),
            None => warn(&line),
        }
    }
}

#[derive(Default)]
struct EventFields(Map<String, Value>);

impl Visit for EventFields {
    fn record_u64(&mut self, field: &Field, value: u64) {
        self.0.insert(field.name().into(), value.into());
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.insert(field.name().into(), value.into());
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        let text = format!("{value:?}");
        match (field.name(), serde_json::from_str(&text)) {
            ("fields", Ok(Value::Object(more))) => {
                self.0.extend(more.into_iter().filter(|(_, it)| !it.is_null()))
            }
            _ => self.record_str(field, &text),
        }
    }
}

fn in_words(mut fields: Map<String, Value>) -> String {
    let title = fields.shift_remove("event").or_else(|| fields.shift_remove("message")).unwrap_or_default();
    let words = fields.iter().map(|(name, value)| match value.as_str() {
        Some(text) if text.contains('\n') => format!("  {name}:\n    {}", text.replace('\n', "\n    ")),
        Some(text) => format!("  {name}={}", one_line(text)),
        None => format!("  {name}={value}"),
    });
    for_log(&format!("{}{}\n", one_line(title.as_str().unwrap_or_default()), words.collect::<String>()))
}

fn json_line(now: Timestamp, level: &str, fields: Map<String, Value>) -> String {
    let mut record = json!({"time": format!("{now:.3}"), "level": level, "event": "debug"});
    for (name, value) in fields {
        record[name] = value;
    }
    // The same JSON, in which no CI runner finds a command.
    format!("{record}\n").replace("##", r"#\u0023")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_holds_no_command_whatever_it_quotes() {
        let fields = json!({"event": "crash", "test": "##[a\n::b", "n": 1}).as_object().unwrap().clone();
        assert_eq!(
            json_line(Timestamp::UNIX_EPOCH, "warn", fields.clone()).trim_end(),
            r##"{"time":"1970-01-01T00:00:00.000Z","level":"warn","event":"crash","test":"#\u0023[a\n::b","n":1}"##
        );
        assert_eq!(in_words(fields), "crash  test:\n    ## [a\n    : :b  n=1\n");
    }
}
