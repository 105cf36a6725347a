//! Follows the memory that the program reads and writes with no call: results, mappings, SVM and USM.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use crate::driver::HeldEvent;
use crate::recorder::Recorder;
use crate::shared::layout::Layout;
use crate::shared::wire::{Id, Value, hash};

const WORD: usize = size_of::<usize>();

#[derive(Default)]
pub struct Memory {
    /// By address.
    pub allocations: BTreeMap<usize, Allocation>,
    /// The program's own blocks that have taken results, by address and size.
    blocks: HashMap<(usize, usize), Id>,
    /// With whether the program may write to each.
    pub mappings: Vec<(Area, bool)>,
    pub pending: Vec<Pending>,
    /// The allocation in each argument of each kernel.
    pub arguments: BTreeMap<(Id, usize), usize>,
}

#[derive(Default)]
pub struct Allocation {
    pub id: Id,
    pub size: usize,
    /// The program may use it without mapping it.
    pub is_shared: bool,
    /// Its address was stored somewhere, so any kernel may use it.
    pub is_indirect: bool,
    /// What a replay has in it, once a command has used it.
    pub known: Option<Vec<u8>>,
    /// The commands that use it and have not ended.
    pub users: usize,
}

/// Some memory, as this process and as a replay find it.
#[derive(Clone, Copy)]
pub struct Area {
    pub address: usize,
    pub id: Id,
    pub offset: usize,
    pub layout: Layout,
}

/// What changes when a command ends.
#[derive(Default)]
pub struct Effects {
    pub results: Option<Area>,
    /// The shared allocations that it uses, by address and id.
    pub shared: Vec<(usize, Id)>,
}

pub struct Pending {
    pub event: Arc<HeldEvent>,
    pub id: Id,
    pub effects: Effects,
}

impl Area {
    pub fn pointer(&self, further: usize) -> Value {
        Value::Pointer(self.id, (self.offset + further) as u64)
    }
}

impl Memory {
    /// The address of the allocation that holds `address`, and the area from there on.
    pub fn allocation_at(&self, address: usize, layout: Layout) -> Option<(usize, Area)> {
        let (&start, found) = self.allocations.range(..=address).next_back()?;
        let area = Area { address, id: found.id, offset: address - start, layout };
        (area.offset < found.size).then_some((start, area))
    }

    /// Where a command that has not ended will put results.
    pub fn awaited_at(&self, address: usize) -> Option<Value> {
        let mut areas = self.pending.iter().rev().filter_map(|pending| pending.effects.results);
        let area =
            areas.find(|area| address.checked_sub(area.address).is_some_and(|at| at < area.layout.end()))?;
        Some(area.pointer(address - area.address))
    }

    /// Each place in `bytes` that holds the address of an allocation, with that address.
    fn addresses_in(&mut self, bytes: &[u8]) -> Vec<(usize, Value)> {
        let words = if self.allocations.is_empty() { &[] } else { bytes.as_chunks().0 };
        let found = words.iter().enumerate().filter_map(|(at, word)| {
            let (start, area) = self.allocation_at(usize::from_ne_bytes(*word), Layout::default())?;
            self.allocations.get_mut(&start)?.is_indirect = true;
            Some((at * WORD, area.pointer(0)))
        });
        found.collect()
    }
}

impl Recorder {
    fn allocate(&mut self, size: usize) -> Id {
        let id = self.new_id();
        self.add("allocate", id, vec![Value::Number(size as u64)]);
        id
    }

    /// A replay uses one block again where the program did, so that it needs no more memory.
    pub fn block(&mut self, address: usize, layout: Layout) -> Area {
        let key = (address, layout.end());
        let id = self.memory.blocks.get(&key).copied().unwrap_or_else(|| self.allocate(layout.end()));
        self.memory.blocks.insert(key, id);
        Area { address, id, offset: 0, layout }
    }

    /// Data for a call. Addresses in it are others in a replay.
    pub fn data(&mut self, bytes: Vec<u8>) -> Value {
        if self.memory.addresses_in(&bytes).is_empty() {
            return Value::Bytes(bytes);
        }
        let area = Area { address: 0, id: self.allocate(bytes.len()), offset: 0, layout: Layout::default() };
        self.store(&area, 0, bytes);
        area.pointer(0)
    }

    pub fn store(&mut self, area: &Area, offset: usize, mut bytes: Vec<u8>) {
        let addresses = self.memory.addresses_in(&bytes);
        addresses.iter().for_each(|(at, _)| bytes[*at..at + WORD].fill(0));
        self.add("store", 0, vec![area.pointer(offset), Value::Bytes(bytes)]);
        for (at, address) in addresses {
            self.add("store address", 0, vec![area.pointer(offset + at), address]);
        }
    }

    /// A command is about to use an allocation. Records what the program has written to it.
    pub fn hand_over(&mut self, start: usize, effects: &mut Effects) {
        let Some(found) = self.memory.allocations.get_mut(&start).filter(|found| found.is_shared) else {
            return;
        };
        let (id, size) = (found.id, found.size);
        if effects.shared.contains(&(start, id)) {
            return;
        }
        effects.shared.push((start, id));
        found.users += 1;
        // While the device uses it, the program's writes cannot be told from the device's.
        if found.users > 1 {
            return;
        }
        let (known, now) = (found.known.take().unwrap_or_default(), self.read(start, size));
        let differs = |at: &usize| known.get(*at) != now.get(*at);
        if let Some((first, last)) = (0..now.len()).find(differs).zip((0..now.len()).rfind(differs)) {
            let (first, end) = (first / WORD * WORD, (last + 1).next_multiple_of(WORD).min(now.len()));
            let area = Area { address: start, id, offset: 0, layout: Layout::default() };
            self.store(&area, first, now[first..end].to_vec());
        }
        self.memory.allocations.entry(start).and_modify(|found| found.known = Some(now));
    }

    /// A command has ended, or was refused.
    pub fn take_back(&mut self, effects: Effects, has_run: bool) {
        for area in effects.results.iter().filter(|_| has_run) {
            for (offset, size) in area.layout.parts() {
                self.result(area.pointer(offset), self.read(area.address + offset, size));
            }
        }
        for (start, id) in effects.shared {
            let Some(found) = self.memory.allocations.get_mut(&start).filter(|found| found.id == id) else {
                continue;
            };
            found.users -= 1;
            if found.users == 0 && has_run {
                let size = found.size;
                let now = self.read(start, size);
                self.memory.allocations.entry(start).and_modify(|found| found.known = Some(now.clone()));
                self.result(Value::Pointer(id, 0), now);
            }
        }
    }

    fn result(&mut self, place: Value, bytes: Vec<u8>) {
        // Addresses differ from run to run.
        if !bytes.is_empty() && self.memory.addresses_in(&bytes).is_empty() {
            self.add(
                "result",
                0,
                vec![place, Value::Number(bytes.len() as u64), Value::Number(hash(&bytes))],
            );
        }
    }

    /// Records what the program has written to a mapping, and forgets it.
    pub fn unmap(&mut self, address: usize) -> Option<Area> {
        let at = self.memory.mappings.iter().rposition(|(area, _)| area.address == address)?;
        let (area, is_written) = self.memory.mappings.remove(at);
        let is_this = |results: &mut Area| (results.id, results.offset) == (area.id, area.offset);
        let mut pending = self.memory.pending.iter_mut();
        let was_ready = pending.all(|pending| pending.effects.results.take_if(is_this).is_none());
        for (offset, size) in area.layout.parts().into_iter().filter(|_| is_written && was_ready) {
            self.store(&area, offset, self.read(address + offset, size));
        }
        Some(area)
    }
}
