//! The daemon's log on standard error: a JSON object a line, or plain words on a terminal.

use std::io::{IsTerminal, Write};

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::report::text::{for_log, one_line};

pub fn info(event: &str, fields: Value) {
    write("info", event, fields);
}

pub fn warn(event: &str, fields: Value) {
    write("warn", event, fields);
}

fn write(level: &str, event: &str, fields: Value) {
    let mut stderr = std::io::stderr().lock();
    let line = line(stderr.is_terminal(), Timestamp::now(), level, event, fields);
    let _ = stderr.write_all(line.as_bytes());
}

fn line(for_people: bool, now: Timestamp, level: &str, event: &str, fields: Value) -> String {
    let fields = fields.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    if for_people {
        let words = fields.map(|(name, value)| match value.as_str() {
            Some(text) if text.contains('\n') => {
                format!("  {name}:\n    {}", for_log(text).replace('\n', "\n    "))
            }
            Some(text) => format!("  {name}={}", one_line(text)),
            None => format!("  {name}={}", one_line(&value.to_string())),
        });
        return format!("{} {level} {event}{}\n", now.strftime("%H:%M:%SZ"), words.collect::<String>());
    }
    let mut record = json!({"time": format!("{now:.3}"), "level": level, "event": event});
    for (name, value) in fields {
        record[name] = value.clone();
    }
    format!("{record}\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_is_one_line_whatever_it_quotes() {
        let fields = json!({"test": "a\nb", "absent": null});
        assert_eq!(
            line(false, Timestamp::UNIX_EPOCH, "warn", "crash", fields),
            "{\"time\":\"1970-01-01T00:00:00.000Z\",\"level\":\"warn\",\"event\":\"crash\",\"test\":\"a\\nb\"}\n"
        );
    }
}
