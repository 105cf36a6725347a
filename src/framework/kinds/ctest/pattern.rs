//! CMake's regular expressions.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use regex::bytes::{Regex, RegexBuilder};

#[derive(Clone, Debug, Default)]
pub struct Patterns(Vec<Arc<(String, Regex)>>);

/// Compiles each pattern once, since thousands of tests often share one.
#[derive(Default)]
pub struct Compiler(RefCell<HashMap<String, Arc<(String, Regex)>>>);

impl Compiler {
    pub fn compile(&self, patterns: Vec<String>) -> Result<Patterns, String> {
        let mut known = self.0.borrow_mut();
        let compile = |pattern: String| {
            if let Some(compiled) = known.get(&pattern) {
                return Ok(compiled.clone());
            }
            let build = |text: String| {
                RegexBuilder::new(&text).unicode(false).dot_matches_new_line(true).build().ok()
            };
            let regex = translate(&pattern).and_then(build).ok_or_else(|| {
                format!("`{pattern}` is not a regular expression; fix this test's properties")
            })?;
            Ok(known.entry(pattern.clone()).or_insert(Arc::new((pattern, regex))).clone())
        };
        patterns.into_iter().map(compile).collect::<Result<_, _>>().map(Patterns)
    }
}

impl Patterns {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The first pattern found in `text[from..]`. `$` matches only `at_end`, and `^` only at byte zero.
    pub fn find(&self, text: &[u8], from: usize, at_end: bool) -> Option<&str> {
        let found = self.0.iter().find(|pattern| {
            (at_end || !pattern.0.ends_with('$')) && pattern.1.is_match_at(text, from.min(text.len()))
        });
        found.map(|pattern| pattern.0.as_str())
    }
}

/// CMake has no counted repeats and no classes such as `\d`, and a backslash in brackets is itself.
fn translate(pattern: &str) -> Option<String> {
    let mut regex = String::new();
    let literal = |regex: &mut String, byte: u8| regex.push_str(&format!("\\x{byte:02x}"));
    let mut bytes = pattern.bytes().peekable();
    while let Some(byte) = bytes.next() {
        match byte {
            // CMake refuses a repeat of a repeat, which would be a lazy one here.
            b'*' | b'+' | b'?' if regex.ends_with(['*', '+', '?']) => return None,
            b'^' | b'$' | b'.' | b'*' | b'+' | b'?' | b'|' | b'(' | b')' => regex.push(byte.into()),
            b'\\' => literal(&mut regex, bytes.next().unwrap_or(byte)),
            b'[' => {
                regex.push('[');
                regex.extend(bytes.next_if_eq(&b'^').map(char::from));
                bytes.next().into_iter().for_each(|first| literal(&mut regex, first));
                while let Some(byte) = bytes.next() {
                    match byte {
                        b']' => {
                            regex.push(']');
                            break;
                        }
                        b'-' if bytes.peek() != Some(&b']') => regex.push('-'),
                        _ => literal(&mut regex, byte),
                    }
                }
            }
            _ => literal(&mut regex, byte),
        }
    }
    Some(regex)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_mean_what_they_mean_to_cmake() {
        for (pattern, text, matches) in [
            ("a.*b", "a\nb", true),
            ("^b", "a\nb", false),
            (r"\d", "d", true),
            (r"\d", "1", false),
            ("a{2}", "a{2}", true),
            (r"[\]x", r"\x", true),
            ("[]a-c-]+!", "]b-!", true),
            ("[^0-9]é", "xé", true),
            (r"\[  SKIPPED \]", "[  SKIPPED ]", true),
        ] {
            let patterns = Compiler::default().compile(vec![pattern.into()]).unwrap();
            assert_eq!(patterns.find(text.as_bytes(), 0, true).is_some(), matches, "{pattern}");
        }
        for wrong in ["(", "a+?"] {
            assert!(Compiler::default().compile(vec![wrong.into()]).is_err());
        }
    }
}
