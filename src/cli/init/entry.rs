//! What `init` found, as it goes into the matrix.

/// A backend or a suite to write into the matrix.
pub struct Entry {
    pub name: String,
    /// What it is, in a few words.
    pub what: String,
    /// Lines of `key: value`.
    pub keys: Vec<String>,
}

/// `text` as YAML reads it back.
pub fn scalar(text: &str) -> String {
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphabetic() || "/.".contains(c))
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-./".contains(c))
        && !["null", "true", "false"].contains(&&*text.to_lowercase());
    if is_plain { text.to_owned() } else { serde_json::Value::from(text).to_string() }
}
