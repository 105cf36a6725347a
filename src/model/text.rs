//! Small text helpers.

use std::fmt::Write;
use std::time::Duration;

use sha2::{Digest, Sha256};

/// Twelve hex digits that identify `parts`. Stored keys depend on this staying as it is.
pub fn short_hash<P: AsRef<[u8]>>(parts: impl IntoIterator<Item = P>) -> String {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update(part);
        hasher.update([0]);
    }
    hex::encode(&hasher.finalize()[..6])
}

/// `word` as a shell reads it back.
pub fn shell_word(word: &str) -> String {
    let plain = |c: char| c.is_ascii_alphanumeric() || "_-+=./:@,%".contains(c);
    if !word.is_empty() && word.chars().all(plain) {
        word.to_owned()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

pub fn shell_line<S: AsRef<str>>(argv: &[S]) -> String {
    let words: Vec<_> = argv.iter().map(|word| shell_word(word.as_ref())).collect();
    words.join(" ")
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// A file name that is safe everywhere, and differs where `parts` do.
pub fn file_stem(parts: &[&str]) -> String {
    let readable: String = parts
        .join("-")
        .chars()
        .map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' })
        .take(80)
        .collect();
    format!("{readable}-{}", short_hash(parts))
}

/// `unknown WHAT`, with the nearest of `known`, or all of them where none is near.
pub fn unknown_name<S: AsRef<str>>(what: &str, name: &str, known: impl IntoIterator<Item = S>) -> String {
    let known: Vec<String> = known.into_iter().map(|s| s.as_ref().to_owned()).collect();
    let likeness = |other: &str| strsim::jaro_winkler(&name.to_lowercase(), &other.to_lowercase());
    let nearest = known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    let mut message = format!("unknown {what} `{name}`");
    let _ = match nearest {
        None => write!(message, "; there are none"),
        Some(near) if likeness(near) > 0.75 || known.len() > 40 => {
            write!(message, "; did you mean `{near}`?")
        }
        Some(_) => write!(message, "; use one of: {}", known.join(", ")),
    };
    message
}

/// `1 test`, `2 tests`.
pub fn count(n: usize, noun: &str) -> String {
    let ending = match n {
        1 => "",
        _ if noun.ends_with("sh") || noun.ends_with('s') => "es",
        _ => "s",
    };
    format!("{n} {noun}{ending}")
}

/// `412ms`, `3.1s`, `2m05s`, `3h07m`, `12d`.
pub fn span(duration: Duration) -> String {
    match duration.as_secs() {
        0 => format!("{}ms", duration.as_millis()),
        1..60 => format!("{:.1}s", duration.as_secs_f64()),
        s @ 60..3600 => format!("{}m{:02}s", s / 60, s % 60),
        s @ 3600..172_800 => format!("{}h{:02}m", s / 3600, s % 3600 / 60),
        s => format!("{}d", s / 86_400),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_reads_quoted_words_back() {
        let words = ["plain", "", "two words", "it's", "$(x) `y`", "naïve\n"];
        assert_eq!(shlex::split(&shell_line(&words)).unwrap(), words);
    }

    #[test]
    fn the_nearest_name_is_offered() {
        let known = ["timeout", "retries"];
        assert_eq!(unknown_name("key", "timout", known), "unknown key `timout`; did you mean `timeout`?");
        assert_eq!(unknown_name("key", "zzz", known), "unknown key `zzz`; use one of: timeout, retries");
    }

    #[test]
    fn names_that_clean_up_alike_get_different_files() {
        assert_ne!(file_stem(&["a/b"]), file_stem(&["a b"]));
        assert!(!file_stem(&["../../x"]).contains(['/', '.']));
    }
}
