//! Which variables are kept from tests, and how secrets are masked.

use std::borrow::Cow;
use std::cmp::Reverse;

use regex::bytes::Regex;

use super::case::Env;

/// Writing to these steers the CI job that runs ci-orch.
const COMMAND_FILES: [&str; 5] =
    ["GITHUB_ENV", "GITHUB_OUTPUT", "GITHUB_PATH", "GITHUB_STATE", "GITHUB_STEP_SUMMARY"];

const TOKEN_WORDS: [&str; 4] = ["TOKEN", "ACCESSTOKEN", "AUTHTOKEN", "JWT"];

const SECRET_WORDS: [&str; 7] =
    ["SECRET", "PASSWORD", "PASSWD", "PASSPHRASE", "CREDENTIALS", "APIKEY", "PAT"];

/// GitHub's tokens, which can be told by their shape wherever they came from.
const TOKEN_SHAPES: &str = "gh[pousr]_[A-Za-z0-9]{36,}|github_pat_[A-Za-z0-9_]{40,}";

/// Masking anything shorter would blank out ordinary words and numbers.
const SHORTEST_SECRET: usize = 6;

pub const MASK: &str = "***";

fn words(name: &str) -> impl DoubleEndedIterator<Item = &str> {
    name.split(['_', '-', '.'])
}

fn has_word(name: &str, wanted: &[&str]) -> bool {
    words(name).any(|word| wanted.iter().any(|other| word.eq_ignore_ascii_case(other)))
}

/// Whether a test is denied this variable of the caller's.
pub fn is_withheld(name: &str) -> bool {
    COMMAND_FILES.contains(&name) || has_word(name, &TOKEN_WORDS)
}

/// Whether this variable's name says that its value is a secret.
pub fn is_secret(name: &str) -> bool {
    has_word(name, &TOKEN_WORDS)
        || has_word(name, &SECRET_WORDS)
        || words(name).next_back().is_some_and(|word| word.eq_ignore_ascii_case("KEY"))
}

/// The password of `scheme://user:password@host`, or the lone name before the `@`, which is then a token.
fn url_credential(value: &str) -> Option<&str> {
    let authority = value.split_once("://")?.1.split('/').next()?;
    let login = authority.rsplit_once('@')?.0;
    login.split_once(':').map(|(_, password)| password).or((login.len() >= 20).then_some(login))
}

/// The secrets of an environment, to be masked in whatever is kept or shown.
#[derive(Clone)]
pub struct Secrets(Vec<Regex>);

impl Secrets {
    pub fn from_env(env: &Env) -> Self {
        let mut values: Vec<&str> = Vec::new();
        for (name, value) in env {
            // A key of many lines may be printed with other line ends. A path only says where a secret is.
            if is_secret(name) && !(value.starts_with('/') && words(name).any(names_a_file)) {
                values.extend(value.lines().map(str::trim));
            }
            values.extend(url_credential(value));
        }
        values.retain(|value| value.len() >= SHORTEST_SECRET);
        // The longest first, so that a secret that holds another is masked whole.
        values.sort_unstable_by_key(|value| (Reverse(value.len()), *value));
        values.dedup();
        let patterns = values.into_iter().map(regex::escape).chain([TOKEN_SHAPES.to_owned()]);
        Self(patterns.filter_map(|pattern| Regex::new(&pattern).ok()).collect())
    }

    fn occur_in(&self, bytes: &[u8]) -> bool {
        bytes.len() >= SHORTEST_SECRET && self.0.iter().any(|secret| secret.is_match(bytes))
    }

    pub fn mask<'t>(&self, text: &'t str) -> Cow<'t, str> {
        if !self.occur_in(text.as_bytes()) {
            return Cow::Borrowed(text);
        }
        Cow::Owned(String::from_utf8_lossy(&self.mask_bytes(text.into())).into_owned())
    }

    pub fn mask_bytes(&self, mut bytes: Vec<u8>) -> Vec<u8> {
        if self.occur_in(&bytes) {
            for secret in &self.0 {
                if let Cow::Owned(masked) = secret.replace_all(&bytes, MASK.as_bytes()) {
                    bytes = masked;
                }
            }
        }
        bytes
    }
}

fn names_a_file(word: &str) -> bool {
    ["FILE", "PATH", "DIR", "CREDENTIALS"].contains(&word)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn secrets(pairs: &[(&str, &str)]) -> Secrets {
        Secrets::from_env(&pairs.iter().map(|&(name, value)| (name.into(), value.into())).collect())
    }

    #[test]
    fn tokens_and_command_files_are_withheld() {
        for name in
            ["GITHUB_TOKEN", "INPUT_GITHUB-TOKEN", "ACTIONS_ID_TOKEN_REQUEST_URL", "SLURM_JWT", "GITHUB_ENV"]
        {
            assert!(is_withheld(name), "{name}");
        }
        for name in ["PATH", "TOKENIZERS_PARALLELISM", "MAX_TOKENS", "GITHUB_SHA"] {
            assert!(!is_withheld(name), "{name}");
        }
    }

    #[test]
    fn secrets_are_masked_whole_and_ordinary_text_stays() {
        let secrets = secrets(&[
            ("A_TOKEN", "s3cr.et"),
            ("B_PASSWORD", "s3cr.et-and-more"),
            ("PROXY", "http://me:hunter22@proxy.example/"),
            ("USE_TOKEN", "1"),
            ("TOKEN_FILE", "/run/token"),
        ]);
        let text = "1 s3cr.et-and-more s3cr.et s3crxet hunter22 /run/token";
        assert_eq!(secrets.mask(text), "1 *** *** s3crxet *** /run/token");
        assert_eq!(secrets.mask_bytes(b"\xffs3cr.et\0".to_vec()), b"\xff***\0");
    }

    #[test]
    fn a_github_token_is_known_by_its_shape() {
        assert_eq!(secrets(&[]).mask(&format!("x ghs_{} y", "a1".repeat(18))), "x *** y");
    }
}
