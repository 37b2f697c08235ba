//! Defines resource groups, in the spelling of StarRocks or of Doris.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use staffa_catalog::resource_groups::{Classifier, QueryType, ResourceGroup, width};
use staffa_catalog::{Catalog, Ddl};
use staffa_common::allowance::{Allowance, CpuWeight};
use staffa_common::{Error, Result};
use staffa_parser::definition::{Conditions, GroupChange};

use crate::names::check_name;

const DEFAULT_QUEUE_SIZE: usize = 1024;
const DEFAULT_QUEUE_TIMEOUT: Duration = Duration::from_secs(300);
const MAX_CPU_WEIGHT: u64 = 10_000;

/// Properties that are not honoured, with the values that leave them off.
const OFF: &[(&str, &[&str])] = &[
    ("big_query_cpu_second_limit", &["0"]),
    ("big_query_scan_rows_limit", &["0"]),
    ("cpu_hard_limit", &["-1", "100%"]),
    ("enable_memory_overcommit", &["false"]),
    ("exclusive_cpu_cores", &["0"]),
    ("max_cpu_cores", &["0"]),
    ("spill_mem_limit_threshold", &["1", "1.0", "100%"]),
    ("type", &["normal"]),
];

pub(crate) async fn change_group(catalog: &Catalog, name: String, change: GroupChange) -> Result<()> {
    check_name("resource group", &name)?;
    let snapshot = catalog.snapshot().await?;
    let old = snapshot.resource_groups.get(&name).cloned();
    let existing = || snapshot.resource_group(&name).map(|group| ResourceGroup::clone(group));
    let new = match change {
        GroupChange::Create { if_not_exists: true, or_replace: false, .. } if old.is_some() => return Ok(()),
        GroupChange::Create { or_replace: false, .. } if old.is_some() => {
            return Err(Error::invalid(format!("Resource group '{name}' already exists")));
        }
        GroupChange::Create { classifiers, properties, .. } => {
            Some(with_classifiers(with_properties(unlimited(&name), properties)?, classifiers)?)
        }
        GroupChange::Drop { if_exists: true } => None,
        GroupChange::Drop { if_exists: false } => existing().map(|_| None)?,
        GroupChange::SetProperties(properties) => Some(with_properties(existing()?, properties)?),
        GroupChange::AddClassifiers(classifiers) => Some(with_classifiers(existing()?, classifiers)?),
        GroupChange::DropClassifiers(ids) => Some(without_classifiers(existing()?, ids)?),
    };
    catalog.alter(Ddl::SetResourceGroup { name, old, new }).await
}

fn unlimited(name: &str) -> ResourceGroup {
    let (group, cpu) = (name.to_owned(), CpuWeight::UNGROUPED);
    ResourceGroup {
        id: 0,
        allowance: Arc::new(Allowance { group, cpu, memory_percent: 100.0, query_memory_bytes: None }),
        concurrency: None,
        queue_size: DEFAULT_QUEUE_SIZE,
        queue_timeout: DEFAULT_QUEUE_TIMEOUT,
        classifiers: Vec::new(),
    }
}

fn with_properties(mut group: ResourceGroup, properties: Vec<(String, String)>) -> Result<ResourceGroup> {
    for (name, value) in properties {
        let wrong = |wanted: &str| Error::invalid(format!("the property '{name}' must be {wanted}, not '{value}'"));
        let number = |least: u64, most: u64| {
            let number = value.parse().ok().filter(|number| (least..=most).contains(number));
            number.ok_or_else(|| wrong(&format!("a whole number from {least} to {most}")))
        };
        let count = || number(0, i32::MAX as u64);
        let allowance = Arc::make_mut(&mut group.allowance);
        match name.to_lowercase().as_str() {
            "cpu_weight" | "cpu_core_limit" => allowance.cpu = CpuWeight::Cores(number(1, MAX_CPU_WEIGHT)? as u32),
            "cpu_share" => allowance.cpu = CpuWeight::Shares(number(1, MAX_CPU_WEIGHT)? as u32),
            "mem_limit" | "memory_limit" => {
                allowance.memory_percent = percent(&value).ok_or_else(|| wrong("above 0% and at most 100%"))?;
            }
            "big_query_mem_limit" => {
                allowance.query_memory_bytes = Some(number(0, i64::MAX as u64)?).filter(|&bytes| bytes > 0);
            }
            "concurrency_limit" => group.concurrency = Some(count()? as usize).filter(|&limit| limit > 0),
            // In Doris zero does not mean "no limit", but that nothing runs.
            "max_concurrency" => group.concurrency = Some(count()? as usize),
            "max_queue_size" => group.queue_size = count()? as usize,
            "queue_timeout" => group.queue_timeout = Duration::from_millis(count()?),
            other if OFF.iter().any(|(known, off)| *known == other && off.contains(&&*value.to_lowercase())) => {}
            _ => return Err(Error::unsupported(format_args!("the resource group property '{name}' = '{value}'"))),
        }
    }
    Ok(group)
}

/// Reads `20%` or `0.2`.
fn percent(text: &str) -> Option<f64> {
    let percent = text.strip_suffix('%').map_or_else(|| format!("{text}e2").parse(), str::parse);
    percent.ok().filter(|&percent| percent > 0.0 && percent <= 100.0)
}

fn with_classifiers(mut group: ResourceGroup, classifiers: Vec<Conditions>) -> Result<ResourceGroup> {
    group.classifiers.extend(classifiers.into_iter().map(classifier).collect::<Result<Vec<_>>>()?);
    Ok(group)
}

fn without_classifiers(mut group: ResourceGroup, ids: Option<Vec<u64>>) -> Result<ResourceGroup> {
    if let Some(id) = ids.iter().flatten().find(|&&id| group.classifiers.iter().all(|own| own.id != id)) {
        return Err(Error::invalid(format!("resource group '{}' has no classifier {id}", group.allowance.group)));
    }
    group.classifiers.retain(|own| ids.as_ref().is_some_and(|ids| !ids.contains(&own.id)));
    Ok(group)
}

fn classifier(conditions: Conditions) -> Result<Classifier> {
    let mut classifier = Classifier::default();
    for (position, (name, values)) in conditions.iter().enumerate() {
        if conditions[..position].iter().any(|(earlier, _)| earlier == name) {
            return Err(Error::invalid(format!("'{name}' is given twice in one classifier")));
        }
        match (name.as_str(), &values[..]) {
            ("user", [user]) => classifier.user = Some(user.clone()),
            ("source_ip", [block]) => classifier.source = Some(address_block(block)?),
            ("user" | "source_ip", _) => return Err(Error::invalid(format!("'{name}' takes one value"))),
            ("db", _) => {
                let names = values.iter().flat_map(|list| list.split(','));
                classifier.databases = names.map(|name| name.trim().to_owned()).collect();
            }
            ("query_type", _) => {
                classifier.query_types = values.iter().map(|own| query_type(own)).collect::<Result<_>>()?;
                classifier.query_types.sort_unstable();
                classifier.query_types.dedup();
            }
            _ => return Err(Error::unsupported(format_args!("classifying by '{name}'"))),
        }
    }
    Ok(classifier)
}

fn query_type(name: &str) -> Result<QueryType> {
    match name.to_lowercase().as_str() {
        "select" => Ok(QueryType::Select),
        "insert" => Ok(QueryType::Insert),
        _ => Err(Error::unsupported(format_args!("the query_type '{name}'"))),
    }
}

/// Reads `10.0.0.0/8`, or one address.
fn address_block(text: &str) -> Result<(IpAddr, u32)> {
    let (address, bits) = text.split_once('/').map_or((text, None), |(address, bits)| (address, Some(bits)));
    let block = address.parse().ok().and_then(|address| {
        let bits = bits.map_or(Some(width(address)), |bits| bits.parse().ok())?;
        (bits <= width(address)).then_some((address, bits))
    });
    block.ok_or_else(|| Error::invalid(format!("source_ip '{text}' is not an address or a block such as 10.0.0.0/8")))
}
