//! How many clean runs show that a sporadic failure is gone.

/// The chance that a failure which is still there stays away for that many.
const LUCK: f64 = 0.01;
pub const MAX_RUNS: u32 = 1000;

/// The failure rate is only estimated from a few tries, so the chance of a clean run is averaged over
/// all rates that fit them (Laplace's rule of succession).
pub fn clean_runs_needed(failures: u32, tries: u32) -> u32 {
    let failures = f64::from(failures.max(1));
    let tries = f64::from(tries).max(failures);
    let (mut runs, mut luck) = (0, 1.0);
    while luck >= LUCK && runs < MAX_RUNS {
        luck *= (tries - failures + 1.0 + f64::from(runs)) / (tries + 2.0 + f64::from(runs));
        runs += 1;
    }
    runs
}
