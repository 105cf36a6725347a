//! YAML as a tree that keeps each scalar's own spelling and each node's place.
//!
//! This is the only user of `serde_yaml`. Read straight into structs, it ignores merge keys and lets a
//! repeated key win; read into its `Value`, it turns `12.10` into 12.1.

mod read;
mod typed;

use std::collections::HashSet;

use serde::de::DeserializeOwned;

#[derive(Clone, Debug)]
pub struct Node {
    /// How many nodes come before it in the file.
    pub at: usize,
    pub value: Value,
}

#[derive(Clone, Debug)]
pub enum Value {
    /// Nothing, `~` or `null`, as it was spelled.
    Null(String),
    Scalar(String),
    List(Vec<Node>),
    Map(Vec<(Node, Node)>),
}

/// A mistake in the file.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Problem {
    place: Place,
    message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Place {
    Unknown,
    Node(usize),
    LineColumn(usize, usize),
}

impl Problem {
    /// The message with the file, line and column, and the line itself.
    pub fn render(&self, file: &str, text: &str) -> String {
        let position = match self.place {
            Place::Unknown => None,
            Place::Node(at) => read::locate(text, at),
            Place::LineColumn(line, column) => Some((line, column)),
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
pub fn parse(text: &str) -> Result<Node, Problem> {
    let mut root = read::tree(text)?;
    root.merge()?;
    Ok(root)
}

impl Node {
    pub fn problem(&self, message: impl Into<String>) -> Problem {
        Problem { place: Place::Node(self.at), message: message.into() }
    }

    pub fn typed<T: DeserializeOwned>(&self) -> Result<T, Problem> {
        T::deserialize(self).map_err(|problem| problem.or_at(self))
    }

    /// A scalar's spelling; empty for a list or a map.
    pub fn text(&self) -> &str {
        match &self.value {
            Value::Null(text) | Value::Scalar(text) => text,
            Value::List(_) | Value::Map(_) => "",
        }
    }

    pub fn items(&self) -> &[Node] {
        if let Value::List(items) = &self.value { items } else { &[] }
    }

    pub fn entries(&self) -> &[(Node, Node)] {
        if let Value::Map(entries) = &self.value { entries } else { &[] }
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        self.entries().iter().find(|(name, _)| name.text() == key).map(|(_, value)| value)
    }

    /// The same text for the same data, whatever its layout and the order of its keys.
    pub fn canonical(&self) -> String {
        match &self.value {
            Value::Null(text) | Value::Scalar(text) => format!("{}:{text}", text.len()),
            Value::List(items) => format!("[{}]", items.iter().map(Self::canonical).collect::<String>()),
            Value::Map(_) => self.canonical_without(&[]),
        }
    }

    pub fn canonical_without(&self, keys: &[&str]) -> String {
        let kept = self.entries().iter().filter(|(key, _)| !keys.contains(&key.text()));
        let mut entries: Vec<_> = kept.map(|(key, value)| key.canonical() + &value.canonical()).collect();
        entries.sort();
        format!("{{{}}}", entries.concat())
    }

    fn merge(&mut self) -> Result<(), Problem> {
        let entries = match &mut self.value {
            Value::List(items) => return items.iter_mut().try_for_each(Self::merge),
            Value::Map(entries) => entries,
            _ => return Ok(()),
        };
        let mut seen = HashSet::new();
        for (key, value) in entries.iter_mut() {
            if !seen.insert(key.text().to_owned()) {
                return Err(key.problem(format!("`{}` is given twice; remove or rename one", key.text())));
            }
            value.merge()?;
        }
        let Some(index) = entries.iter().position(|(key, _)| key.text() == "<<") else {
            return Ok(());
        };
        let (key, merged) = entries.remove(index);
        let sources = if let Value::List(sources) = merged.value { sources } else { vec![merged] };
        for source in sources {
            let Value::Map(inherited) = source.value else {
                return Err(key.problem("`<<` takes a map or a list of maps, such as `<<: *defaults`"));
            };
            entries.extend(inherited.into_iter().filter(|(key, _)| seen.insert(key.text().to_owned())));
        }
        Ok(())
    }
}
