//! Puts the files that a kernel includes into its source. The layer is built from this too.

use std::path::{Path, PathBuf};

const DEEPEST: usize = 64;
const LONGEST_SOURCE: usize = 16 << 20;

/// The words of a program's build options. Quotes keep a word together, and stay in it.
pub fn option_words(options: &str) -> Vec<&str> {
    let mut is_quoted = false;
    let is_gap = move |c: char| {
        is_quoted ^= c == '"';
        c.is_whitespace() && !is_quoted
    };
    options.split(is_gap).filter(|word| !word.is_empty()).collect()
}

/// The folders that `-I` names, and the other options.
pub fn split_options(options: &str) -> (Vec<PathBuf>, Vec<&str>) {
    let (mut words, mut folders, mut others) = (option_words(options).into_iter(), Vec::new(), Vec::new());
    while let Some(word) = words.next() {
        match word.strip_prefix("-I") {
            Some("") => folders.extend(words.next()),
            Some(folder) => folders.push(folder),
            None => others.push(word),
        }
    }
    (folders.into_iter().map(|folder| folder.trim_matches('"').into()).collect(), others)
}

fn directive<'l>(line: &'l str, name: &str) -> Option<&'l str> {
    Some(line.trim_start().strip_prefix('#')?.trim_start().strip_prefix(name)?.trim())
}

pub struct Includer<'a> {
    /// To be searched in this order.
    pub folders: &'a [PathBuf],
    /// The names of the headers that the program passes as objects.
    pub passed: &'a [String],
    pub read: &'a dyn Fn(&Path) -> Option<String>,
}

impl Includer<'_> {
    /// A line whose file is not found stays, since it may be switched off or name one of the compiler's own.
    pub fn expand(&self, source: &str) -> Result<String, String> {
        let mut text = String::new();
        self.append(source, &mut Vec::new(), &mut text).map(|()| text)
    }

    fn append(&self, source: &str, open: &mut Vec<PathBuf>, text: &mut String) -> Result<(), String> {
        if open.len() > DEEPEST || text.len() > LONGEST_SOURCE {
            return Err(format!(
                "includes that nest over {DEEPEST} deep or pass {} MiB",
                LONGEST_SOURCE >> 20
            ));
        }
        let is_once = |line: &str| directive(line, "pragma") == Some("once");
        let guard = open.last().filter(|_| source.lines().any(is_once));
        let guard = guard.map(|_| format!("ONCE_{:X}", super::wire::hash(source.as_bytes())));
        text.extend(guard.iter().map(|name| format!("#ifndef {name}\n#define {name}\n")));
        for line in source.split_inclusive('\n').filter(|line| guard.is_none() || !is_once(line)) {
            match directive(line, "include").map(|rest| self.find(rest, open.last())).transpose()?.flatten() {
                // Only a guard can have ended this, so it adds nothing.
                Some((file, _)) if open.contains(&file) => {}
                Some((file, content)) => {
                    open.push(file);
                    self.append(&(content.trim_end().to_owned() + "\n"), open, text)?;
                    open.pop();
                }
                None => text.push_str(line),
            }
        }
        text.push_str(if guard.is_some() { "#endif\n" } else { "" });
        Ok(())
    }

    fn find(&self, rest: &str, from: Option<&PathBuf>) -> Result<Option<(PathBuf, String)>, String> {
        let Some(quoted) = rest.strip_prefix(['"', '<']) else {
            return Err(format!("a file that is included through the macro {rest}"));
        };
        let name = quoted.split(['"', '>']).next().unwrap_or_default();
        let beside = from.and_then(|file| file.parent()).filter(|_| rest.starts_with('"'));
        let mut folders = beside.into_iter().chain(self.folders.iter().map(PathBuf::as_path));
        let read = |folder: &Path| Some((folder.join(name), (self.read)(&folder.join(name))?));
        Ok(if self.passed.iter().any(|passed| passed == name) { None } else { folders.find_map(read) })
    }
}
