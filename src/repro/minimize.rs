//! Finds the few items of a list that matter.

/// The search was ended from outside. What it had found by then holds.
#[derive(Debug, PartialEq, Eq)]
pub struct Stopped;

/// Drops halves, then quarters and so on down to single items, for as long as the rest `is_enough`.
/// Earlier items go first. For `k` items that matter among `n`, it asks about `2 k log n` times.
pub fn minimize<T: Clone>(
    items: &mut Vec<T>,
    mut is_enough: impl FnMut(&[T]) -> Result<bool, Stopped>,
) -> Result<(), Stopped> {
    let mut size = items.len();
    while size > 0 {
        let mut start = 0;
        while start < items.len() {
            let rest = [&items[..start], &items[items.len().min(start + size)..]].concat();
            if is_enough(&rest)? {
                *items = rest;
            } else {
                start += size;
            }
        }
        size = if size == 1 { 0 } else { size.min(items.len()).div_ceil(2) };
    }
    Ok(())
}
