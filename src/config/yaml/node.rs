//! The tree, and the mistakes that are placed in it.

use std::collections::HashSet;

#[derive(Clone, Debug)]
pub struct YamlNode {
    /// How many nodes come before it in the file.
    pub at: usize,
    pub value: YamlValue,
}

#[derive(Clone, Debug)]
pub enum YamlValue {
    /// Nothing, `~` or `null`, as it was spelled.
    Null(String),
    Scalar(String),
    List(Vec<YamlNode>),
    Map(Vec<(YamlNode, YamlNode)>),
}

/// A mistake in the file.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Problem {
    pub(super) place: YamlPlace,
    pub(super) message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum YamlPlace {
    Unknown,
    Node(usize),
    LineColumn(usize, usize),
}

impl YamlNode {
    pub fn problem(&self, message: impl Into<String>) -> Problem {
        Problem { place: YamlPlace::Node(self.at), message: message.into() }
    }

    /// A scalar's spelling; empty for a list or a map.
    pub fn text(&self) -> &str {
        match &self.value {
            YamlValue::Null(text) | YamlValue::Scalar(text) => text,
            YamlValue::List(_) | YamlValue::Map(_) => "",
        }
    }

    pub fn items(&self) -> &[YamlNode] {
        if let YamlValue::List(items) = &self.value { items } else { &[] }
    }

    pub fn entries(&self) -> &[(YamlNode, YamlNode)] {
        if let YamlValue::Map(entries) = &self.value { entries } else { &[] }
    }

    pub fn get(&self, key: &str) -> Option<&YamlNode> {
        self.entries().iter().find(|(name, _)| name.text() == key).map(|(_, value)| value)
    }

    /// The same text for the same data, whatever its layout and the order of its keys.
    pub fn canonical(&self) -> String {
        match &self.value {
            YamlValue::Null(text) | YamlValue::Scalar(text) => format!("{}:{text}", text.len()),
            YamlValue::List(items) => format!("[{}]", items.iter().map(Self::canonical).collect::<String>()),
            YamlValue::Map(_) => self.canonical_without(&[]),
        }
    }

    pub fn canonical_without(&self, keys: &[&str]) -> String {
        let kept = self.entries().iter().filter(|(key, _)| !keys.contains(&key.text()));
        let mut entries: Vec<_> = kept.map(|(key, value)| key.canonical() + &value.canonical()).collect();
        entries.sort();
        format!("{{{}}}", entries.concat())
    }

    pub(super) fn merge(&mut self) -> Result<(), Problem> {
        let entries = match &mut self.value {
            YamlValue::List(items) => return items.iter_mut().try_for_each(Self::merge),
            YamlValue::Map(entries) => entries,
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
        let sources = if let YamlValue::List(sources) = merged.value { sources } else { vec![merged] };
        for source in sources {
            let YamlValue::Map(inherited) = source.value else {
                return Err(key.problem("`<<` takes a map or a list of maps, such as `<<: *defaults`"));
            };
            entries.extend(inherited.into_iter().filter(|(key, _)| seen.insert(key.text().to_owned())));
        }
        Ok(())
    }
}
