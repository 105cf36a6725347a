//! Things that a suite's tests share by the slot, such as cards or ports.
//!
//! A [`ResourcePool`] knows what there is and what is in use. Each test that asks for some has a
//! [`ResourceClaim`] on it: the scheduler takes and releases the claim, and the framework tells the test what it holds.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use super::lock::lock;

/// The slots of each resource, by its type and its id.
pub type Resources = BTreeMap<String, BTreeMap<String, u64>>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ResourceNeed {
    pub group: usize,
    pub kind: String,
    /// All on one resource.
    pub slots: u64,
}

/// What meets one need.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Grant {
    /// The test's own device, by its place among the backend's.
    Device(usize),
    Id(String),
}

/// There are too few resources of this type for a test, even with nothing else running.
#[derive(Debug, PartialEq, Eq)]
pub struct Shortage(pub String);

#[derive(Debug, Default)]
pub struct ResourcePool {
    /// The types that stand for the backend's devices.
    device_kinds: Vec<String>,
    state: Mutex<PoolState>,
}

#[derive(Debug, Default)]
struct PoolState {
    /// `None` until they are described, which a test may do.
    resources: Option<Resources>,
    used: Usage,
}

type Usage = BTreeMap<(String, Grant), u64>;

impl ResourcePool {
    pub fn new(device_kinds: Vec<String>) -> Self {
        Self { device_kinds, state: Mutex::default() }
    }

    pub fn describe(&self, resources: Resources) {
        lock(&self.state).resources = Some(resources);
    }

    pub fn is_described(&self) -> bool {
        lock(&self.state).resources.is_some()
    }
}

#[derive(Debug)]
pub struct ResourceClaim {
    pool: Arc<ResourcePool>,
    pub needs: Vec<ResourceNeed>,
    /// One for each need, while the test is running.
    held: Mutex<Option<Vec<Grant>>>,
}

/// Each test has its own.
impl PartialEq for ResourceClaim {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for ResourceClaim {}

impl ResourceClaim {
    pub fn new(pool: Arc<ResourcePool>, needs: Vec<ResourceNeed>) -> Self {
        Self { pool, needs, held: Mutex::default() }
    }

    /// Whether others hold what it needs. A test that can never have enough starts, and fails.
    pub fn must_wait(&self, device: usize) -> bool {
        let state = lock(&self.pool.state);
        let fits = |used| self.allocate(state.resources.as_ref(), used, device).is_ok();
        !fits(&state.used) && fits(&Usage::new())
    }

    pub fn take(&self, device: usize) {
        let mut state = lock(&self.pool.state);
        let grants = self.allocate(state.resources.as_ref(), &state.used, device).ok().flatten();
        for (need, grant) in self.needs.iter().zip(grants.iter().flatten()) {
            *state.used.entry((need.kind.clone(), grant.clone())).or_default() += need.slots;
        }
        *lock(&self.held) = grants;
    }

    pub fn release(&self) {
        let mut state = lock(&self.pool.state);
        for (need, grant) in self.needs.iter().zip(lock(&self.held).take().into_iter().flatten()) {
            state.used.entry((need.kind.clone(), grant)).and_modify(|used| *used -= need.slots);
        }
    }

    /// What it holds or, outside a run, would get. `None` where nothing is known of the resources.
    pub fn grants(&self) -> Result<Option<Vec<Grant>>, Shortage> {
        let state = lock(&self.pool.state);
        match lock(&self.held).clone() {
            Some(held) => Ok(Some(held)),
            None => self.allocate(state.resources.as_ref(), &Usage::new(), 0),
        }
    }

    fn allocate(
        &self,
        resources: Option<&Resources>,
        used: &Usage,
        device: usize,
    ) -> Result<Option<Vec<Grant>>, Shortage> {
        let mut grants = vec![Grant::Device(device); self.needs.len()];
        let Some(resources) = resources else {
            return Ok((!self.pool.device_kinds.is_empty()).then_some(grants));
        };
        let mut by_kind = BTreeMap::<&String, Vec<usize>>::new();
        self.needs.iter().enumerate().for_each(|(at, need)| by_kind.entry(&need.kind).or_default().push(at));
        for (kind, mut places) in by_kind {
            let shortage = || Shortage(kind.clone());
            let units = resources.get(kind).ok_or_else(shortage)?;
            let in_use = |grant| used.get(&(kind.clone(), grant)).copied().unwrap_or_default();
            places.sort_by_key(|&at| Reverse(self.needs[at].slots));
            let slots: Vec<u64> = places.iter().map(|&at| self.needs[at].slots).collect();
            if self.pool.device_kinds.contains(kind) {
                // A test has one device, however many it asks for. One that overfills it has it alone.
                let (size, taken) =
                    (units.values().max().ok_or_else(shortage)?, in_use(Grant::Device(device)));
                if slots[0] > *size || (taken > 0 && taken + slots.iter().sum::<u64>() > *size) {
                    return Err(shortage());
                }
                continue;
            }
            let mut free: Vec<_> = units
                .iter()
                .map(|(id, size)| (id, size.saturating_sub(in_use(Grant::Id(id.clone())))))
                .collect();
            let mut steps = MOST_STEPS;
            let ids = pack(&slots, &mut free, &mut steps).ok_or_else(shortage)?;
            places.iter().zip(ids.into_iter().rev()).for_each(|(&at, id)| grants[at] = Grant::Id(id.clone()));
        }
        Ok(Some(grants))
    }
}

/// Packing takes exponential time at worst, and the scheduler waits for it.
const MOST_STEPS: u32 = 2_000;

/// A resource for each of `slots`, the last first. The emptiest is preferred, which spreads tests out.
fn pack<'r>(slots: &[u64], free: &mut [(&'r String, u64)], steps: &mut u32) -> Option<Vec<&'r String>> {
    let Some((&wanted, rest)) = slots.split_first() else { return Some(Vec::new()) };
    *steps = steps.checked_sub(1)?;
    let mut choices: Vec<usize> = (0..free.len()).filter(|&at| free[at].1 >= wanted).collect();
    choices.sort_by_key(|&at| Reverse(free[at].1));
    choices.dedup_by_key(|at| free[*at].1);
    choices.into_iter().find_map(|at| {
        free[at].1 -= wanted;
        let packed = pack(rest, free, steps);
        free[at].1 += wanted;
        packed.map(|mut ids| {
            ids.push(free[at].0);
            ids
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pool(device_kinds: &[&str], sizes: &[u64]) -> Arc<ResourcePool> {
        let pool = ResourcePool::new(device_kinds.iter().map(|&kind| kind.into()).collect());
        let units = sizes.iter().enumerate().map(|(id, size)| (id.to_string(), *size)).collect();
        pool.describe([("gpus".into(), units)].into());
        Arc::new(pool)
    }

    fn claim(pool: &Arc<ResourcePool>, slots: &[u64]) -> ResourceClaim {
        let need = |(group, &slots)| ResourceNeed { group, kind: "gpus".into(), slots };
        ResourceClaim::new(pool.clone(), slots.iter().enumerate().map(need).collect())
    }

    #[test]
    fn needs_are_spread_out_and_packed_where_they_must_be() {
        for (sizes, slots, ids) in [
            (&[4, 4][..], &[1, 1][..], Some("01")),
            (&[2, 4], &[1, 3], Some("01")),
            (&[4, 3], &[2, 3, 2], Some("010")),
            (&[2, 2], &[3], None),
            (&[2], &[2, 1], None),
        ] {
            let expected = ids.map(|ids| ids.chars().map(|id| Grant::Id(id.into())).collect());
            assert_eq!(claim(&pool(&[], sizes), slots).grants().ok().flatten(), expected, "{slots:?}");
        }
    }

    #[test]
    fn a_test_waits_only_for_what_can_come_free() {
        let pool = pool(&[], &[2]);
        let [first, second, huge] = [2, 1, 3].map(|slots| claim(&pool, &[slots]));
        first.take(0);
        assert!(second.must_wait(0) && !huge.must_wait(0));
        assert_eq!(huge.grants(), Err(Shortage("gpus".into())));
        first.release();
        assert!(!second.must_wait(0));
    }

    #[test]
    fn each_device_has_slots_of_its_own() {
        let pool = pool(&["gpus"], &[100]);
        let (first, second) = (claim(&pool, &[60]), claim(&pool, &[100, 100]));
        first.take(1);
        assert!(second.must_wait(1) && !second.must_wait(0));
        assert_eq!(first.grants(), Ok(Some(vec![Grant::Device(1)])));
    }
}
