//! Remembers something about each of the last few dictionaries that an operator met.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use staffa_segment::Dictionary;

use crate::workers::thread_count;

pub struct PerDictionary<T>(Mutex<VecDeque<(u64, Arc<T>)>>);

impl<T> Default for PerDictionary<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> PerDictionary<T> {
    pub fn get(&self, dictionary: &Dictionary, create: impl FnOnce() -> T) -> Arc<T> {
        let mut recent = self.0.lock();
        if let Some((_, known)) = recent.iter().find(|(id, _)| *id == dictionary.id()) {
            return known.clone();
        }
        let created = Arc::new(create());
        recent.truncate(2 * thread_count());
        recent.push_front((dictionary.id(), created.clone()));
        created
    }
}
