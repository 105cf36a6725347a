//! Past crashes, by signature.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use rusqlite::params;

use super::{RESULTS, result_of};
use crate::model::crash::Crash;
use crate::model::test_result::TestResult;
use crate::store::Store;

/// Where and when one signature was seen.
#[derive(Debug, Default)]
pub struct CrashHistory {
    pub signature: String,
    pub backends: BTreeSet<String>,
    /// How many tests and probes crashed so, by the key of the run.
    pub runs: BTreeMap<i64, u32>,
}

/// The last crash of a signature in a run.
pub struct CrashExample {
    pub backend: String,
    pub crash: Crash,
    pub log: Option<String>,
}

/// The crashes of probes, which are kept in the heads of runs.
const PROBES: &str = r#"FROM runs, json_each(head, '$.backends') AS backend WHERE instr(head, '"crash":{')"#;

impl Store {
    /// Every signature since the run with the key `first`; the last seen comes first.
    pub fn crash_histories(&self, first: i64) -> Result<Vec<CrashHistory>> {
        let mut query = self.db().prepare(&format!(
            "SELECT signature, run, backend, count(*)
             FROM results INDEXED BY results_by_signature CROSS JOIN tests ON tests.key = test
             WHERE signature IS NOT NULL AND run >= ?1 AND results.outcome != 'xfail' GROUP BY 1, 2, 3
             UNION ALL
             SELECT value ->> '$.crash.signature' AS signature, runs.key, value ->> 'name', 1
             {PROBES} AND runs.key >= ?1 AND signature IS NOT NULL"
        ))?;
        let mut all = BTreeMap::<String, CrashHistory>::new();
        let mut rows = query.query([first])?;
        while let Some(row) = rows.next()? {
            let seen = all.entry(row.get(0)?).or_default();
            *seen.runs.entry(row.get(1)?).or_default() += row.get::<_, u32>(3)?;
            seen.backends.insert(row.get(2)?);
        }
        let mut all: Vec<_> =
            all.into_iter().map(|(signature, seen)| CrashHistory { signature, ..seen }).collect();
        all.sort_by_key(|seen| std::cmp::Reverse(seen.runs.last_key_value().map(|(&run, &n)| (run, n))));
        Ok(all)
    }

    /// The tests that crashed with `signature` in a run.
    pub fn crashed_tests(&self, signature: &str, run: i64, limit: u32) -> Result<Vec<TestResult>> {
        let mut query =
            self.db().prepare_cached(&format!("{RESULTS} WHERE signature = ? AND run = ? LIMIT ?"))?;
        query.query_and_then(params![signature, run, limit], result_of)?.collect()
    }

    pub fn example(&self, signature: &str, run: i64) -> Result<Option<CrashExample>> {
        if let Some(test) = self.crashed_tests(signature, run, 1)?.pop() {
            let backend = test.backend.to_string();
            return Ok(test.crash.map(|crash| CrashExample { backend, crash: *crash, log: test.log }));
        }
        let mut query = self.db().prepare_cached(&format!(
            "SELECT value ->> 'name', value -> 'crash', value ->> 'log'
             {PROBES} AND runs.key = ? AND value ->> '$.crash.signature' = ?"
        ))?;
        let mut examples = query.query_and_then(params![run, signature], |row| {
            let crash = serde_json::from_str(row.get_ref(1)?.as_str()?)?;
            Ok(CrashExample { backend: row.get(0)?, crash, log: row.get(2)? })
        })?;
        examples.next().transpose()
    }
}
