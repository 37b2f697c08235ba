//! Proposes materialized views from the grouped queries that no view answered.
//!
//! The log is in memory on each frontend. It keeps no query's text, only a tally for each shape.

mod estimate;
mod proposals;
mod shape;
mod statement;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use staffa_parser::sqlparser::ast::Query;

use self::shape::Needs;
use crate::context::QueryContext;

/// Past this many shapes, the one that ran longest ago is forgotten.
const MAX_SHAPES: usize = 256;

/// The queries that need the same of a view, and what they have cost.
pub struct Shape {
    needs: Needs,
    runs: AtomicU64,
    micros: AtomicU64,
    /// The log's `arrivals` at the latest run.
    last_run: AtomicU64,
    is_logged: AtomicBool,
}

impl Shape {
    /// `None` unless the query groups the rows of one table. It must have been bound without error.
    pub fn of(query: &Query, context: &QueryContext) -> Option<Arc<Self>> {
        let needs = Needs::of(query, context)?;
        let logged = context.engine.advisor.shapes.lock().get(&needs).cloned();
        let (runs, micros, last_run, is_logged) = Default::default();
        Some(logged.unwrap_or_else(|| Arc::new(Self { needs, runs, micros, last_run, is_logged })))
    }
}

#[derive(Default)]
pub struct Advisor {
    shapes: Mutex<HashMap<Needs, Arc<Shape>>>,
    /// How many shapes have entered the log.
    arrivals: AtomicU64,
}

impl Advisor {
    pub fn record(&self, shape: &Arc<Shape>, elapsed: Duration) {
        let logged = (!shape.is_logged.load(Relaxed)).then(|| self.log(shape));
        let shape = logged.as_ref().unwrap_or(shape);
        shape.runs.fetch_add(1, Relaxed);
        shape.micros.fetch_add(elapsed.as_micros() as u64, Relaxed);
        shape.last_run.store(self.arrivals.load(Relaxed), Relaxed);
    }

    /// Gives the shape that the log has for these needs, which may be an earlier one.
    fn log(&self, shape: &Arc<Shape>) -> Arc<Shape> {
        let mut shapes = self.shapes.lock();
        if let Some(earlier) = shapes.get(&shape.needs) {
            return earlier.clone();
        }
        if shapes.len() == MAX_SHAPES
            && let Some(oldest) = shapes.values().min_by_key(|own| own.last_run.load(Relaxed)).cloned()
        {
            oldest.is_logged.store(false, Relaxed);
            shapes.remove(&oldest.needs);
        }
        self.arrivals.fetch_add(1, Relaxed);
        shape.is_logged.store(true, Relaxed);
        shapes.insert(shape.needs.clone(), shape.clone());
        shape.clone()
    }
}
