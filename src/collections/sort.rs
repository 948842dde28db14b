//! A stable sort that is compiled once, for code that is not limited by the speed of its sorting.
//!
//! The standard sort is compiled again, at several kilobytes, for each type and each closure. This one sorts
//! indexes through a `dyn` comparison, and then moves the items.

use std::cmp::Ordering;

pub fn by<T>(items: &mut [T], compare: impl Fn(&T, &T) -> Ordering) {
    let mut sources = sorted_indexes(items.len(), &|one, other| compare(&items[one], &items[other]));
    // Follows each cycle of the permutation. An index that points to itself is in its final place.
    for start in 0..sources.len() {
        let mut at = start;
        loop {
            let source = std::mem::replace(&mut sources[at], at);
            if source == start {
                break;
            }
            items.swap(at, source);
            at = source;
        }
    }
}

pub fn by_key<T, K: Ord>(items: &mut [T], key: impl Fn(&T) -> K) {
    by(items, |one, other| key(one).cmp(&key(other)));
}

/// Empty if the items are in order already, which then costs no allocation.
#[inline(never)]
fn sorted_indexes(length: usize, compare: &dyn Fn(usize, usize) -> Ordering) -> Vec<usize> {
    if (1..length).all(|at| compare(at - 1, at).is_le()) {
        return Vec::new();
    }
    let mut indexes: Vec<_> = (0..length).collect();
    indexes.sort_by(|one, other| compare(*one, *other));
    indexes
}

#[cfg(test)]
mod tests {
    use crate::base::hash;

    #[test]
    fn it_agrees_with_the_standard_stable_sort() {
        for (length, seed) in (0..40).flat_map(|length| (0..20).map(move |seed| (length, seed))) {
            let mut ours: Vec<_> = (0..length).map(|at| (hash::pair(seed, at) % 7, at)).collect();
            let mut expected = ours.clone();
            expected.sort_by_key(|(key, _)| *key);
            super::by_key(&mut ours, |(key, _)| *key);
            assert_eq!(ours, expected);
        }
    }
}
