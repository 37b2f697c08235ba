//! Every system variable, with its default and the values that it takes.

use staffa_common::session::{MAX_PACKET_BYTES, MYSQL_VERSION};

pub(crate) const CHARACTER_SET: &str = "utf8";
pub(crate) const COLLATION: &str = "utf8_general_ci";
const MAX_TIMEOUT_SECONDS: i128 = 365 * 86_400;
const UNLIMITED: i128 = i64::MAX as i128;

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Switch(bool),
    /// A switch whose other position would change what statements mean.
    FixedSwitch(bool),
    /// Takes a suffix such as `G`. Anything above `most` counts as `most`.
    Number {
        default: i128,
        least: i128,
        most: i128,
    },
    /// The first is the default.
    Choice(&'static [&'static str]),
    /// A character set or collation of UTF-8.
    Encoding(&'static str),
    Zone,
    /// The name of a resource group, or nothing.
    Group,
    SqlMode,
    /// Takes any value, and changes nothing.
    Ignored(&'static str),
    ReadOnlyText(Option<&'static str>),
    ReadOnlyNumber(i128),
}

use Kind::*;

pub(crate) const VARIABLES: &[(&str, Kind)] = &[
    // Honoured.
    ("autocommit", Switch(true)),
    ("distributed_min_rows", Number { default: 1_000_000, least: 0, most: UNLIMITED }),
    ("enable_fast_paths", Switch(true)),
    ("enable_materialized_view_rewrite", Switch(true)),
    ("enable_small_queries", Switch(true)),
    ("enable_sync_materialized_view_rewrite", Switch(true)),
    ("max_execution_time", Number { default: 0, least: 0, most: MAX_TIMEOUT_SECONDS * 1000 }),
    ("query_mem_limit", Number { default: 0, least: 0, most: UNLIMITED }),
    ("query_timeout", Number { default: 300, least: 1, most: MAX_TIMEOUT_SECONDS }),
    ("resource_group", Group),
    ("sql_mode", SqlMode),
    ("sql_select_limit", Number { default: UNLIMITED, least: 0, most: UNLIMITED }),
    ("time_zone", Zone),
    ("transaction_read_only", Switch(false)),
    // Checked, since other values would change meaning.
    ("character_set_client", Encoding(CHARACTER_SET)),
    ("character_set_connection", Encoding(CHARACTER_SET)),
    ("character_set_database", Encoding(CHARACTER_SET)),
    ("character_set_results", Encoding(CHARACTER_SET)),
    ("character_set_server", Encoding(CHARACTER_SET)),
    ("collation_connection", Encoding(COLLATION)),
    ("collation_database", Encoding(COLLATION)),
    ("collation_server", Encoding(COLLATION)),
    ("dynamic_overwrite", FixedSwitch(false)),
    ("enable_insert_strict", FixedSwitch(true)),
    ("enable_unique_key_partial_update", FixedSwitch(false)),
    ("init_connect", Choice(&[""])),
    ("sql_auto_is_null", FixedSwitch(false)),
    ("sql_dialect", Choice(&["StarRocks", "Doris"])),
    ("sql_safe_updates", FixedSwitch(false)),
    // Each statement is a transaction of its own, so the levels do not differ.
    ("transaction_isolation", Choice(&["REPEATABLE-READ", "READ-COMMITTED", "READ-UNCOMMITTED", "SERIALIZABLE"])),
    // Facts that drivers read.
    ("character_set_system", ReadOnlyText(Some(CHARACTER_SET))),
    ("language", ReadOnlyText(Some("english"))),
    ("license", ReadOnlyText(Some(""))),
    ("lower_case_table_names", ReadOnlyNumber(0)),
    ("max_allowed_packet", ReadOnlyNumber(MAX_PACKET_BYTES as i128)),
    ("performance_schema", ReadOnlyNumber(0)),
    ("protocol_version", ReadOnlyNumber(10)),
    ("read_only", ReadOnlyNumber(0)),
    ("socket", ReadOnlyText(None)),
    ("system_time_zone", ReadOnlyText(Some("UTC"))),
    ("version", ReadOnlyText(Some(MYSQL_VERSION))),
    ("version_comment", ReadOnlyText(Some(concat!("Staffa ", env!("CARGO_PKG_VERSION"))))),
    // Settings of MySQL.
    ("auto_increment_increment", Ignored("1")),
    ("default_storage_engine", Ignored("OLAP")),
    ("foreign_key_checks", Ignored("1")),
    ("group_concat_max_len", Ignored("9223372036854775807")),
    ("interactive_timeout", Ignored("3600")),
    ("max_join_size", Ignored("9223372036854775807")),
    ("net_buffer_length", Ignored("16384")),
    ("net_read_timeout", Ignored("60")),
    ("net_write_timeout", Ignored("60")),
    ("query_cache_size", Ignored("1048576")),
    ("query_cache_type", Ignored("0")),
    ("session_track_schema", Ignored("0")),
    ("session_track_system_variables", Ignored("")),
    ("sql_notes", Ignored("1")),
    ("sql_quote_show_create", Ignored("1")),
    ("unique_checks", Ignored("1")),
    ("wait_timeout", Ignored("28800")),
    // Tuning of StarRocks and Doris.
    ("batch_size", Ignored("0")),
    ("broadcast_row_limit", Ignored("0")),
    ("cbo_cte_reuse", Ignored("0")),
    ("cbo_enable_low_cardinality_optimize", Ignored("0")),
    ("cbo_max_reorder_node_use_dp", Ignored("0")),
    ("chunk_size", Ignored("0")),
    ("disable_colocate_join", Ignored("0")),
    ("disable_join_reorder", Ignored("0")),
    ("disable_streaming_preaggregations", Ignored("0")),
    ("enable_adaptive_sink_dop", Ignored("0")),
    ("enable_cost_based_join_reorder", Ignored("0")),
    ("enable_fallback_to_original_planner", Ignored("0")),
    ("enable_global_runtime_filter", Ignored("0")),
    ("enable_nereids_planner", Ignored("0")),
    ("enable_pipeline_engine", Ignored("0")),
    ("enable_pipeline_x_engine", Ignored("0")),
    ("enable_profile", Ignored("0")),
    ("enable_query_cache", Ignored("0")),
    ("enable_scan_datacache", Ignored("0")),
    ("enable_short_circuit", Ignored("0")),
    ("enable_spill", Ignored("0")),
    ("enable_sql_cache", Ignored("0")),
    ("enable_tablet_internal_parallel", Ignored("0")),
    ("enable_vectorized_engine", Ignored("0")),
    ("forward_to_leader", Ignored("0")),
    ("forward_to_master", Ignored("0")),
    ("group_commit", Ignored("off_mode")),
    ("insert_timeout", Ignored("0")),
    ("is_report_success", Ignored("0")),
    ("load_mem_limit", Ignored("0")),
    ("max_pushdown_conditions_per_column", Ignored("0")),
    ("max_scan_key_num", Ignored("0")),
    ("new_planner_agg_stage", Ignored("0")),
    ("new_planner_optimize_timeout", Ignored("0")),
    ("parallel_exchange_instance_num", Ignored("0")),
    ("parallel_fragment_exec_instance_num", Ignored("0")),
    ("parallel_pipeline_task_num", Ignored("0")),
    ("pipeline_dop", Ignored("0")),
    ("pipeline_profile_level", Ignored("0")),
    ("pipeline_sink_dop", Ignored("0")),
    ("runtime_filter_mode", Ignored("")),
    ("runtime_filter_type", Ignored("")),
    ("runtime_filter_wait_time_ms", Ignored("0")),
    ("spill_mode", Ignored("auto")),
    ("streaming_preaggregation_mode", Ignored("auto")),
];

/// Other names for variables.
pub(crate) const ALIASES: &[(&str, &str)] = &[
    ("exec_mem_limit", "query_mem_limit"),
    ("tx_isolation", "transaction_isolation"),
    ("tx_read_only", "transaction_read_only"),
    ("workload_group", "resource_group"),
];

/// The parts of `sql_mode` that are honoured, or that ask for what is always so.
pub(crate) const SQL_MODES: &[&str] = &[
    "ERROR_FOR_DIVISION_BY_ZERO",
    "ERROR_IF_OVERFLOW",
    "IGNORE_SPACE",
    "NO_AUTO_CREATE_USER",
    "NO_AUTO_VALUE_ON_ZERO",
    "NO_ENGINE_SUBSTITUTION",
    "NO_ZERO_DATE",
    "NO_ZERO_IN_DATE",
    "ONLY_FULL_GROUP_BY",
    "PIPES_AS_CONCAT",
    "STRICT_ALL_TABLES",
    "STRICT_TRANS_TABLES",
    "TRADITIONAL",
];
