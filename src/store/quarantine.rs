//! This runner's copy of the quarantine: a row for each bug.

use anyhow::{Context, Result};
use rusqlite::{Connection, OptionalExtension, params};
use serde::{Deserialize, Serialize};

use crate::policy::quarantine::{Bug, Writeup};

pub const SCHEMA: &str = "
CREATE TABLE IF NOT EXISTS bugs (
    key TEXT PRIMARY KEY,
    standing INTEGER NOT NULL,
    record TEXT NOT NULL
);
CREATE INDEX IF NOT EXISTS standing_bugs ON bugs (key) WHERE standing;
CREATE TABLE IF NOT EXISTS writeups (
    bug TEXT PRIMARY KEY,
    title TEXT NOT NULL,
    markdown TEXT NOT NULL
);
CREATE TABLE IF NOT EXISTS own_logins (login TEXT PRIMARY KEY);
";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct BugRecord {
    /// What the issue held when it was last read, with the outbox applied.
    pub bug: Bug,
    pub issue: Option<IssueLink>,
    /// Counts what was taken from the issue, so that a slow reader cannot put back an older state.
    pub revision: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct IssueLink {
    pub repo: String,
    pub number: u64,
    pub url: String,
    /// Its state was edited away, and has to be written again.
    pub damaged: bool,
}

fn select(db: &Connection, sql: &str, params: impl rusqlite::Params) -> Result<Vec<BugRecord>> {
    let mut query = db.prepare_cached(sql)?;
    let rows = query.query_map(params, |row| row.get::<_, String>(0))?;
    rows.map(|row| serde_json::from_str(&row?).context("a quarantine in the state folder is damaged"))
        .collect()
}

/// The bugs that have entries.
pub fn active(db: &Connection) -> Result<Vec<BugRecord>> {
    select(db, "SELECT record FROM bugs WHERE standing ORDER BY key", [])
}

pub fn all(db: &Connection) -> Result<Vec<BugRecord>> {
    select(db, "SELECT record FROM bugs ORDER BY key", [])
}

pub fn get(db: &Connection, key: &str) -> Result<Option<BugRecord>> {
    Ok(select(db, "SELECT record FROM bugs WHERE key = ?1", [key])?.pop())
}

pub fn put(db: &Connection, record: &BugRecord) -> Result<()> {
    let row = params![record.bug.key, !record.bug.entries.is_empty(), serde_json::to_string(record)?];
    db.execute("INSERT OR REPLACE INTO bugs (key, standing, record) VALUES (?1, ?2, ?3)", row)?;
    Ok(())
}

/// Forgets all but the latest released bugs. Their issues still know them.
pub fn forget_old(db: &Connection) -> Result<()> {
    Ok(db.execute_batch(
        "DELETE FROM bugs WHERE rowid IN (
             SELECT rowid FROM bugs WHERE NOT standing AND key NOT IN (SELECT bug FROM outbox)
             ORDER BY rowid DESC LIMIT -1 OFFSET 200);
         DELETE FROM writeups WHERE bug NOT IN (SELECT key FROM bugs WHERE standing);",
    )?)
}

pub fn writeup(db: &Connection, key: &str) -> Result<Option<Writeup>> {
    let read = |row: &rusqlite::Row<'_>| Ok(Writeup { title: row.get(0)?, markdown: row.get(1)? });
    Ok(db.query_row("SELECT title, markdown FROM writeups WHERE bug = ?1", [key], read).optional()?)
}

pub fn put_writeup(db: &Connection, key: &str, writeup: &Writeup) -> Result<()> {
    let row = [key, &writeup.title, &writeup.markdown];
    db.execute("INSERT OR REPLACE INTO writeups (bug, title, markdown) VALUES (?1, ?2, ?3)", row)?;
    Ok(())
}

/// The logins under which this runner's issues appeared. An app's token cannot be asked for its own.
pub fn own_logins(db: &Connection) -> Result<Vec<String>> {
    let mut query = db.prepare("SELECT login FROM own_logins")?;
    Ok(query.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?)
}

pub fn add_own_login(db: &Connection, login: &str) -> Result<()> {
    db.execute("INSERT OR IGNORE INTO own_logins (login) VALUES (?1)", [login])?;
    Ok(())
}
