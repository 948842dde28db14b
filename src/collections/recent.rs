//! A map that keeps only its latest entries.

use std::collections::HashMap;

/// Keeps at least the latest `N` entries, and at most twice as many. Two generations bound it without any
/// bookkeeping of age.
pub struct RecentMap<V, const N: usize> {
    newer: HashMap<u64, V>,
    older: HashMap<u64, V>,
}

impl<V, const N: usize> Default for RecentMap<V, N> {
    fn default() -> Self {
        Self { newer: HashMap::new(), older: HashMap::new() }
    }
}

impl<V, const N: usize> RecentMap<V, N> {
    pub fn get(&self, key: u64) -> Option<&V> {
        self.newer.get(&key).or_else(|| self.older.get(&key))
    }

    pub fn contains(&self, key: u64) -> bool {
        self.get(key).is_some()
    }

    pub fn insert(&mut self, key: u64, value: V) {
        self.newer.insert(key, value);
        if self.newer.len() >= N {
            self.older = std::mem::take(&mut self.newer);
        }
    }
}
