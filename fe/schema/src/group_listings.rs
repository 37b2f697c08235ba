//! What `SHOW` and information_schema say of resource groups.

use staffa_catalog::resource_groups::{Classifier, ResourceGroup};
use staffa_common::Result;
use staffa_common::allowance::CpuWeight;

use crate::SystemContext;
use crate::rows::{Row, row};

pub(crate) const WORKLOAD_COLUMNS: &str = "Id:int, Name, cpu_weight:int, cpu_share:int, memory_limit, \
    big_query_mem_limit:int, max_concurrency:int, max_queue_size:int, queue_timeout:int, running_query_num:int, \
    waiting_query_num:int";

/// The weight in StarRocks' scale and in Doris'. A group has it in one of them.
fn weights(group: &ResourceGroup) -> Row {
    match group.allowance.cpu {
        CpuWeight::Cores(weight) => row![weight, None::<u32>],
        CpuWeight::Shares(weight) => row![None::<u32>, weight],
    }
}

fn limits(group: &ResourceGroup) -> Row {
    let (allowance, timeout) = (&group.allowance, group.queue_timeout.as_millis() as u64);
    let memory = format!("{}%", allowance.memory_percent);
    [weights(group), row![memory, allowance.query_memory_bytes, group.concurrency, group.queue_size, timeout]].concat()
}

/// One row for each group, with its statements on this frontend.
pub(crate) fn workload_groups(context: &SystemContext) -> Vec<Row> {
    let processes = (context.processes)();
    let describe = |(name, group): (&String, &ResourceGroup)| {
        let members = processes.iter().filter(|process| process.resource_group.as_ref() == Some(name));
        let count = |is_queued: bool| members.clone().filter(|process| process.is_queued == is_queued).count();
        [row![group.id, name], limits(group), row![count(false), count(true)]].concat()
    };
    context.catalog.resource_groups.iter().map(|(name, group)| describe((name, group))).collect()
}

/// One row for each classifier, or for a group that has none.
pub(crate) fn resource_groups(only: Option<&str>, context: &SystemContext) -> Result<(&'static str, Vec<Row>)> {
    only.map(|name| context.catalog.resource_group(name)).transpose()?;
    let mut rows = Vec::new();
    for (name, group) in
        context.catalog.resource_groups.iter().filter(|(name, _)| only.is_none_or(|only| only == *name))
    {
        let classifiers =
            group.classifiers.iter().map(classifier_text).chain(group.classifiers.is_empty().then(String::new));
        rows.extend(classifiers.map(|classifier| [row![name, group.id], limits(group), row![classifier]].concat()));
    }
    let columns = "name, id:int, cpu_weight:int, cpu_share:int, mem_limit, big_query_mem_limit:int, \
        concurrency_limit:int, max_queue_size:int, queue_timeout:int, classifiers";
    Ok((columns, rows))
}

fn classifier_text(classifier: &Classifier) -> String {
    let Classifier { id, user, query_types, source, databases } = classifier;
    let types: Vec<_> = query_types.iter().map(|own| format!("{own:?}").to_uppercase()).collect();
    let parts = [
        Some(format!("id={id}, weight={:.2}", classifier.weight())),
        user.as_ref().map(|user| format!("user={user}")),
        (!types.is_empty()).then(|| format!("query_type in ({})", types.join(", "))),
        source.map(|(address, bits)| format!("source_ip={address}/{bits}")),
        (!databases.is_empty()).then(|| format!("db='{}'", databases.join(","))),
    ];
    format!("({})", parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
}
