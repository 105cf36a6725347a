//! ROCm's two layers of device masks. A device's id is what selects it in the lower one, ROCr's.

use crate::model::case::Env;

pub const ROCR: &str = "ROCR_VISIBLE_DEVICES";
/// Its numbers are places among the devices that ROCr shows.
pub const HIP: &str = "HIP_VISIBLE_DEVICES";
/// HIP obeys it where its own is unset.
pub const CUDA: &str = "CUDA_VISIBLE_DEVICES";

/// The ids of the devices that `env` lets HIP list, in its order. `None` where nothing is hidden.
pub fn visible(env: &Env) -> Option<Vec<String>> {
    let lower: Option<Vec<String>> = env.get(ROCR).map(|mask| {
        let mut ids: Vec<String> = Vec::new();
        for entry in mask.split(',').map(str::trim) {
            // ROCr stops at an entry that is malformed or repeated.
            if !(is_uuid(entry) || entry.parse::<u32>().is_ok()) || ids.iter().any(|id| id == entry) {
                break;
            }
            ids.push(entry.to_owned());
        }
        ids
    });
    let Some(upper) = env.get(HIP).or(env.get(CUDA)) else { return lower };
    let id_of = |entry: &str| match entry.parse::<usize>().ok().filter(|place| place.to_string() == entry) {
        Some(place) => lower.as_ref().map_or(Some(entry.to_owned()), |ids| ids.get(place).cloned()),
        None => is_uuid(entry).then(|| entry.to_owned()),
    };
    // HIP stops at an entry that names no device, and passes over one that is repeated.
    let mut ids: Vec<String> = Vec::new();
    for id in upper.split(',').map_while(id_of) {
        if !ids.contains(&id) {
            ids.push(id);
        }
    }
    Some(ids)
}

fn is_uuid(entry: &str) -> bool {
    entry.get(..4).is_some_and(|start| start.eq_ignore_ascii_case("GPU-"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// `-` is a mask that is unset.
    fn ids(masks: [&str; 3]) -> Option<Vec<String>> {
        let set = [ROCR, HIP, CUDA].into_iter().zip(masks).filter(|(_, mask)| *mask != "-");
        visible(&set.map(|(name, mask)| (name.to_owned(), mask.to_owned())).collect())
    }

    #[test]
    fn the_upper_mask_counts_within_the_lower() {
        for (masks, expected) in [
            (["-", "-", "-"], "all"),
            (["3, 1", "-", "-"], "3 1"),
            (["2,2,1", "-", "-"], "2"),
            (["", "-", "-"], ""),
            (["-", "", "1"], ""),
            (["-", "2,2,0", "1"], "2 0"),
            (["-", "-", "1"], "1"),
            (["4,GPU-ab,6", "2,1", "-"], "6 GPU-ab"),
            (["4,5", "1,2,0", "-"], "5"),
            (["-", "0,-1,1", "-"], "0"),
        ] {
            assert_eq!(ids(masks).map_or("all".to_owned(), |ids| ids.join(" ")), expected, "{masks:?}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 256, rng_seed: RngSeed::Fixed(5), ..ProptestConfig::default() })]
        #[test]
        fn no_number_widens_the_lower_mask(lower in "[0-3,é ]{0,9}", upper in "[0-3,é ]{0,9}") {
            for id in ids([&lower, &upper, "-"]).unwrap() {
                prop_assert!(lower.split(',').any(|entry| entry.trim() == id));
            }
        }
    }
}
