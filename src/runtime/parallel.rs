//! Does the same work on many things at once.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;

use anyhow::Result;

/// How many downloads run at once, at each level: pins, and the files of one pin.
pub const DOWNLOADS: usize = 4;

/// How many threads suit work that keeps a processor busy.
pub fn processors() -> usize {
    thread::available_parallelism().map_or(1, usize::from).min(16)
}

/// The results in the order of `items`, or the error of the first that failed. None starts after a failure.
pub fn try_map<'i, T: Sync, R: Send>(
    items: &'i [T],
    threads: usize,
    work: impl Fn(&'i T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let (next, failed) = (AtomicUsize::new(0), AtomicBool::new(false));
    let take_turns = || {
        let mut done = Vec::new();
        while !failed.load(Ordering::Relaxed) {
            let at = next.fetch_add(1, Ordering::Relaxed);
            let Some(result) = items.get(at).map(&work) else { break };
            failed.fetch_or(result.is_err(), Ordering::Relaxed);
            done.push((at, result));
        }
        done
    };
    let mut done = thread::scope(|scope| {
        // Where no thread can be had, this one does all the work.
        let others = (1..threads.min(items.len()))
            .flat_map(|_| thread::Builder::new().spawn_scoped(scope, take_turns));
        let (others, mut done): (Vec<_>, _) = (others.collect(), take_turns());
        for other in others {
            done.extend(other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        done
    });
    done.sort_by_key(|(at, _)| *at);
    done.into_iter().map(|(_, result)| result).collect()
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn work_overlaps_and_keeps_its_order() {
        let all_at_once = Barrier::new(3);
        let doubled = try_map(&[1, 2, 3], 3, |n| {
            all_at_once.wait();
            Ok(n * 2)
        });
        assert_eq!(doubled.unwrap(), [2, 4, 6]);
    }

    #[test]
    fn the_first_failure_is_the_error() {
        let failed = try_map(&[1, 2, 3, 4], 2, |&n| if n > 1 { anyhow::bail!("{n}") } else { Ok(n) });
        assert_eq!(failed.unwrap_err().to_string(), "2");
    }
}
