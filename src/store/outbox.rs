//! The updates that GitHub has not seen, oldest first.

use anyhow::{Context, Result};
use rusqlite::Connection;

use crate::policy::quarantine::Update;

pub const SCHEMA: &str = "
CREATE TABLE IF NOT EXISTS outbox (
    position INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    bug TEXT NOT NULL,
    body TEXT NOT NULL
);
";

pub fn push(db: &Connection, update: &Update) -> Result<()> {
    let row = [&update.id, &update.bug, &serde_json::to_string(update)?];
    db.execute("INSERT OR IGNORE INTO outbox (id, bug, body) VALUES (?1, ?2, ?3)", row)?;
    Ok(())
}

/// All that wait, or those of one bug.
pub fn waiting(db: &Connection, bug: Option<&str>) -> Result<Vec<Update>> {
    let mut query =
        db.prepare_cached("SELECT body FROM outbox WHERE ?1 IS NULL OR bug = ?1 ORDER BY position")?;
    let rows = query.query_map([bug], |row| row.get::<_, String>(0))?;
    rows.map(|row| serde_json::from_str(&row?).context("the outbox in the state folder is damaged")).collect()
}

pub fn len(db: &Connection) -> Result<usize> {
    Ok(db.query_row("SELECT count(*) FROM outbox", [], |row| row.get::<_, u32>(0))? as usize)
}

/// The keys of the bugs that have updates waiting.
pub fn bugs(db: &Connection) -> Result<Vec<String>> {
    let mut query = db.prepare_cached("SELECT bug FROM outbox GROUP BY bug ORDER BY min(position)")?;
    Ok(query.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?)
}

pub fn remove(db: &Connection, updates: &[Update]) -> Result<()> {
    for update in updates {
        db.execute("DELETE FROM outbox WHERE id = ?1", [&update.id])?;
    }
    Ok(())
}
