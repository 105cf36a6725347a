//! Tells a pin that was only locked from one that changed.
//!
//! The key of a backend's pins covers their checksums, and is stored in quarantines and histories. Beside it lies a
//! [`PinIdentity`] for each pin, except in what an older version stored.

use serde::{Deserialize, Serialize};

use super::text::short_hash;

/// Up to this many locked pins, any of them may have been locked since a key was stored; beyond it, all or none.
const MAX_COMBINED: usize = 10;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PinIdentity {
    pub key: String,
    /// Its key without its checksums.
    pub unlocked: String,
    /// A hash of its archives' hashes, where a lock or an install has told them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content: Option<String>,
}

impl PinIdentity {
    fn is_locked(&self) -> bool {
        self.key != self.unlocked
    }

    fn continues(&self, then: &Self) -> bool {
        self.unlocked == then.unlocked
            && match (&self.content, &then.content) {
                (Some(now), Some(then)) => now == then,
                _ => self.key == then.key || !then.is_locked(),
            }
    }
}

/// Whether the pins of `now` are those of `then`, locked since or not. Each is a key, and the identities beside it.
pub fn are_same_pins(then: (&str, &[PinIdentity]), now: (&str, &[PinIdentity])) -> bool {
    match (then, now) {
        ((stored, []), (key, pins)) | ((stored, _), (key, pins @ [])) => {
            stored == key || keys_before_locking(pins).iter().any(|key| key == stored)
        }
        ((_, then), (_, now)) => then.len() == now.len() && now.iter().zip(then).all(|(a, b)| a.continues(b)),
    }
}

/// The keys that these pins had while some of them were not yet locked.
pub fn keys_before_locking(pins: &[PinIdentity]) -> Vec<String> {
    let locked: Vec<usize> = (0..pins.len()).filter(|&at| pins[at].is_locked()).collect();
    if locked.len() > MAX_COMBINED {
        return vec![short_hash(pins.iter().map(|pin| &pin.unlocked))];
    }
    let key_without = |subset: usize| {
        let is_left_out = |at| locked.iter().enumerate().any(|(bit, &it)| it == at && subset >> bit & 1 == 1);
        short_hash(
            pins.iter().enumerate().map(|(at, pin)| if is_left_out(at) { &pin.unlocked } else { &pin.key }),
        )
    };
    (1..1 << locked.len()).map(key_without).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `a` is an unlocked pin, `a:1` one that was installed with content 1, and `a=1` one locked to that.
    fn pins(text: &str) -> (String, Vec<PinIdentity>) {
        let pin = |word: &str| PinIdentity {
            key: if word.contains('=') { word } else { &word[..1] }.into(),
            unlocked: word[..1].into(),
            content: word.get(2..).map(Into::into),
        };
        let pins: Vec<_> = text.split(' ').map(pin).collect();
        (short_hash(pins.iter().map(|pin| &pin.key)), pins)
    }

    #[test]
    fn locking_changes_nothing_but_other_content_does() {
        // The last column is for a key that was stored alone.
        for (then, now, same, by_key) in [
            ("a:1", "a", true, true),
            ("a:1", "a=1", true, true),
            ("a=1", "a=1", true, true),
            ("a=1 b:2 c:3", "a=1 b=2 c", true, true),
            ("a:1 b:2", "a=1 b=2", true, true),
            ("a:1", "a=2", false, true),
            ("a:1", "a:2", false, true),
            ("a=1", "a=2", false, false),
            ("a=1 b:2", "a=3 b=2", false, false),
            ("a=1", "a", false, false),
            ("a=1", "a:1", true, false),
            ("a:1", "b=1", false, false),
            ("a:1", "a=1 b=2", false, false),
        ] {
            let ((stored, earlier), (key, later)) = (pins(then), pins(now));
            assert_eq!(are_same_pins((&stored, &earlier), (&key, &later)), same, "{then} to {now}");
            assert_eq!(are_same_pins((&stored, &[]), (&key, &later)), by_key, "the key of {then} to {now}");
        }
    }
}
