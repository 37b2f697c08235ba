//! Plans by their statement's text, less its literals. Results are never kept: each run binds its own snapshot.
//!
//! A text's shape gives the places of its *guards*: the literals that shaped the plan. Shape and guards give a template.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use quick_cache::sync::Cache;
use staffa_common::Value;
use staffa_common::time_zone::TimeZone;

use crate::context::QueryContext;
use crate::literals::{GAP, Literals, take_literals};
use crate::planned::Planned;
use crate::sizes::Sizes;
use crate::template::{Instance, REVIEW_MICROS, Template};

const SHAPES: usize = 8192;
const TEMPLATES: usize = 4096;
const PLANS: usize = 1024;
/// A longer statement is seldom sent twice, and its plan is large.
const MAX_TEXT_BYTES: usize = 16 << 10;

/// Everything that a template depends on.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Key {
    /// The user, the database and the shape. For a template, then its guards.
    bytes: Vec<u8>,
    time_zone: TimeZone,
    pipes_as_concat: bool,
    uses_views: bool,
    definitions_version: u64,
}

impl Key {
    /// `None` if plans of this statement are not kept.
    pub fn of<'a>(text: &'a str, context: &'a QueryContext) -> Option<(Self, Literals<'a>)> {
        const ROOM_BYTES: usize = 128;
        let (variables, parameters) = (&context.variables, &context.parameters);
        let parameter_bytes: usize =
            parameters.iter().map(|own| if let Value::Bytes(bytes) = &own.value { bytes.len() } else { 16 }).sum();
        if !variables.enable_fast_paths() || text.len() + parameter_bytes > MAX_TEXT_BYTES {
            return None;
        }
        let mut bytes = Vec::with_capacity(text.len() + ROOM_BYTES);
        for name in [&*context.user, context.database.as_deref().unwrap_or_default()] {
            bytes.extend_from_slice(name.as_bytes());
            bytes.push(GAP);
        }
        let literals = take_literals(text, parameters, &mut bytes);
        bytes.extend([GAP, u8::from(parameters.is_empty())]);
        let key = Self {
            bytes,
            time_zone: variables.time_zone(),
            pipes_as_concat: variables.pipes_as_concat(),
            uses_views: variables.enable_materialized_view_rewrite(),
            definitions_version: context.snapshot.definitions_version,
        };
        Some((key, literals))
    }

    fn guarded(mut self, guards: &[usize], literals: &Literals) -> Self {
        for &place in guards {
            self.bytes.extend((place as u32).to_le_bytes());
            literals.list[place].write(&mut self.bytes);
        }
        self
    }
}

/// A plan, and the sizes of its tables when its joins were ordered.
type Entry = (Arc<Planned>, Arc<Sizes>);

pub struct PlanCache {
    guards: Cache<Key, Arc<[usize]>>,
    templates: Cache<Key, Arc<Template>>,
    /// What pipelines run, by a template's id and values.
    plans: Cache<(u128, Vec<Value>), Entry>,
}

impl Default for PlanCache {
    fn default() -> Self {
        Self { guards: Cache::new(SHAPES), templates: Cache::new(TEMPLATES), plans: Cache::new(PLANS) }
    }
}

impl PlanCache {
    pub fn instance(&self, text: &str, context: &QueryContext) -> Option<Instance> {
        let (key, literals) = Key::of(text, context)?;
        let guards = self.guards.get(&key)?;
        let template = self.templates.get(&key.guarded(&guards, &literals))?;
        let (now, review_at) = (context.now_micros, &template.review_at);
        // One statement makes the review, and the others go on meanwhile.
        let reviews = now >= review_at.load(Relaxed) && now >= review_at.swap(now + REVIEW_MICROS, Relaxed);
        if (reviews && !template.sizes.still_hold(&template.tables, &context.snapshot)) || now >= template.valid_until {
            return None;
        }
        let values =
            template.parameters.iter().map(|own| literals.list[own.literal].as_type(own.data_type, own.is_negated));
        Some(Instance { values: values.collect::<Option<_>>()?, template })
    }

    pub fn insert_template(&self, key: Key, literals: &Literals, guards: Vec<usize>, template: &Arc<Template>) {
        self.templates.insert(key.clone().guarded(&guards, literals), template.clone());
        self.guards.insert(key, guards.into());
    }

    pub fn plan(&self, instance: &Instance, context: &QueryContext) -> Option<Arc<Planned>> {
        let (planned, sizes) = self.plans.get(&(instance.template.id, instance.values.clone()))?;
        // One table has no join order to go stale.
        let is_current = planned.tables.len() < 2 || sizes.still_hold(&planned.tables, &context.snapshot);
        is_current.then_some(planned)
    }

    pub fn insert_plan(&self, planned: &Arc<Planned>, context: &QueryContext) {
        let key = (planned.id, planned.instance.values.clone());
        self.plans.insert(key, (planned.clone(), Sizes::of(&planned.tables, &context.snapshot).into()));
    }
}
