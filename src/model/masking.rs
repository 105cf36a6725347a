//! Masks secrets in records and events, on their way to a file, a terminal or GitHub.
//!
//! Until then a run works with the true text, so that a secret's value never changes a verdict.

use std::borrow::Cow;

use super::event::{Event, Observer};
use super::secrets::Secrets;
use super::visit::{Field, Visit};

pub fn mask_record(secrets: &Secrets, record: &mut impl Visit) {
    record.visit(&mut |field, text| {
        if field == Field::Text
            && let Cow::Owned(masked) = secrets.mask(text)
        {
            *text = masked;
        }
    });
}

pub fn masked<T: Visit + Clone>(secrets: &Secrets, record: &T) -> T {
    let mut copy = record.clone();
    mask_record(secrets, &mut copy);
    copy
}

/// Passes events on with their secrets masked.
pub struct MaskingObserver<'a>(pub &'a Secrets, pub &'a dyn Observer);

impl Observer for MaskingObserver<'_> {
    fn event(&self, event: Event<'_>) {
        let Self(secrets, observer) = self;
        match event {
            Event::Step(text) => observer.event(Event::Step(&secrets.mask(text))),
            Event::Warning(text) => observer.event(Event::Warning(&secrets.mask(text))),
            Event::Backend(backend) => observer.event(Event::Backend(&masked(secrets, backend))),
            Event::TestFinished(test) if test.has_more_to_say() => {
                observer.event(Event::TestFinished(&masked(secrets, test)));
            }
            _ => observer.event(event),
        }
    }
}
