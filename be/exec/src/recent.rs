//! Remembers something about each of the last few dictionaries or segments that an operator met.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::workers::thread_count;

pub struct Recent<T>(Mutex<VecDeque<(u64, Arc<T>)>>);

impl<T> Default for Recent<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Recent<T> {
    pub fn get(&self, id: u64, create: impl FnOnce() -> T) -> Arc<T> {
        let mut recent = self.0.lock();
        if let Some((_, known)) = recent.iter().find(|(own, _)| *own == id) {
            return known.clone();
        }
        let created = Arc::new(create());
        recent.truncate(2 * thread_count());
        recent.push_front((id, created.clone()));
        created
    }
}
