//! YAML as a tree that keeps each scalar's own spelling and each node's place.
//!
//! This is the only user of `serde_yaml`. Read straight into structs, it ignores merge keys and lets a
//! repeated key win; read into its `Value`, it turns `12.10` into 12.1.

mod node;
mod read;
mod typed;

use self::node::YamlPlace;
pub use self::node::{Problem, YamlNode, YamlValue};

impl Problem {
    /// The message with the file, line and column, and the line itself.
    pub fn render(&self, file: &str, text: &str) -> String {
        let position = match self.place {
            YamlPlace::Unknown => None,
            YamlPlace::Node(at) => read::locate(text, at),
            YamlPlace::LineColumn(line, column) => Some((line, column)),
        };
        let Some((line, column)) = position else {
            return format!("{file}: {}", self.message);
        };
        let mut rendered = format!("{file}:{line}:{column}: {}", self.message);
        if let Some(source) = text.lines().nth(line.saturating_sub(1)).filter(|source| source.len() < 200) {
            let source = source.replace(char::is_control, " ");
            let margin = line.to_string().len();
            rendered += &format!("\n {line} | {source}\n {:margin$} | {:>column$}", "", "^");
        }
        rendered
    }
}

/// Reads one document, with its merge keys applied.
pub fn parse(text: &str) -> Result<YamlNode, Problem> {
    let mut root = read::tree(text)?;
    root.merge()?;
    Ok(root)
}
