//! `PROPERTIES`. Those that only tune StarRocks or Doris are accepted and ignored. The catalog reads those
//! that place replicas. Any other is refused by name.

use staffa_catalog::placement::is_placement_property;
use staffa_catalog::{Catalog, Ddl};
use staffa_common::ids::TableId;
use staffa_common::{Error, Result};

pub(crate) const SEQUENCE_COLUMN: &str = "function_column.sequence_col";

const TUNING: &str = "\
    base_compaction_forbidden_time_ranges binlog.max_bytes binlog.max_history_nums binlog.ttl_seconds \
    bloom_filter_columns bloom_filter_fpp bucket_size compaction_policy compaction_strategy \
    compression datacache.enable datacache.partition_duration disable_auto_compaction enable_async_write_back \
    enable_duplicate_without_keys_by_default enable_load_profile enable_mow_light_delete enable_persistent_index \
    enable_single_replica_compaction enable_unique_key_merge_on_write enable_unique_key_skip_bitmap_column \
    estimate_partition_size fast_schema_evolution file_bundling file_cache_ttl_seconds group_commit_data_bytes \
    group_commit_interval_ms in_memory inverted_index_storage_format is_being_synced light_schema_change \
    min_load_replica_num mutable_bucket_num persistent_index_type primary_index_cache_expire_sec replicated_storage \
    row_store_columns row_store_page_size short_key skip_write_index_on_load \
    storage_cooldown_time storage_cooldown_ttl storage_format storage_medium storage_page_size storage_volume \
    store_row_column time_series_compaction_file_count_threshold time_series_compaction_goal_size_mbytes \
    time_series_compaction_time_threshold_seconds write_quorum";

/// Properties that change meaning, with the value that leaves them off.
const OFF: &[(&str, &str)] = &[
    ("binlog.enable", "false"),
    ("dynamic_partition.enable", "false"),
    ("partition_live_number", "-1"),
    ("partition_ttl_number", "-1"),
];

/// `ALTER TABLE ... SET`
pub(crate) async fn set_properties(catalog: &Catalog, table: TableId, properties: Vec<(String, String)>) -> Result<()> {
    check_table_properties(&properties)?;
    if !properties.iter().any(|(name, _)| is_placement_property(name)) {
        return Ok(());
    }
    catalog.alter(Ddl::SetReplicas { table, properties }).await
}

pub(crate) fn check_table_properties(properties: &[(String, String)]) -> Result<()> {
    properties.chunks(1).filter(|one| !is_placement_property(&one[0].0)).try_for_each(check_properties)
}

pub(crate) fn check_properties(properties: &[(String, String)]) -> Result<()> {
    for (name, value) in properties {
        let lower = name.to_lowercase();
        let is_tuning = TUNING.split(' ').any(|known| known == lower.trim_start_matches("default."));
        if !is_tuning && !OFF.contains(&(&lower, &value.to_lowercase())) {
            return Err(Error::unsupported(format_args!("the property '{name}'")));
        }
    }
    Ok(())
}
