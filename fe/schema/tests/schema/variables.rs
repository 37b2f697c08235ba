//! System variables.

use std::time::Duration;

use staffa_catalog::state::CatalogState;
use staffa_common::session::Parameter;
use staffa_common::text::format_value;
use staffa_common::{DataType, ErrorKind, Value};
use staffa_schema::Variables;

use crate::Server;

fn text(text: &str) -> Option<Parameter> {
    Some(Parameter { data_type: DataType::STRING, value: Value::text(text) })
}

fn shown(variables: &Variables, name: &str) -> String {
    let Parameter { data_type, value } = variables.get(name).unwrap();
    format_value(&value, data_type)
}

#[test]
fn drivers_find_the_variables_that_they_read() {
    let variables = Variables::new(&CatalogState::default());
    let names = "auto_increment_increment character_set_client character_set_connection character_set_results \
        character_set_server character_set_database collation_server collation_connection init_connect interactive_timeout \
        license lower_case_table_names max_allowed_packet net_write_timeout performance_schema sql_mode system_time_zone \
        time_zone transaction_isolation wait_timeout query_cache_size query_cache_type tx_isolation language \
        transaction_read_only version_comment sql_select_limit socket AUTOCOMMIT";
    assert_eq!(names.split(' ').filter(|name| variables.get(name).is_err()).collect::<Vec<_>>(), [""; 0]);
    assert_eq!(variables.get("wait_timeout"), Ok(Parameter { data_type: DataType::BigInt, value: Value::Int(28_800) }));
    assert_eq!(variables.get("nonesuch").unwrap_err().kind, ErrorKind::UnknownVariable);
    assert_eq!(variables.query_timeout(), Duration::from_secs(300));
    assert_eq!((variables.sql_select_limit(), variables.query_mem_limit()), (None, None));
    assert!(
        variables.autocommit()
            && variables.enable_fast_paths()
            && !variables.pipes_as_concat()
            && !variables.read_only()
    );
}

#[test]
fn values_are_checked_and_take_effect() {
    let catalog = CatalogState::default();
    let mut variables = Variables::new(&catalog);
    for (name, given, stored) in [
        ("autocommit", "OFF", "0"),
        ("enable_fast_paths", "false", "0"),
        ("time_zone", "+8:00", "+08:00"),
        ("sql_mode", ",pipes_as_concat, NO_ENGINE_SUBSTITUTION", "NO_ENGINE_SUBSTITUTION,PIPES_AS_CONCAT"),
        ("exec_mem_limit", "2G", "2147483648"),
        ("max_execution_time", "1500", "1500"),
        ("sql_select_limit", "18446744073709551615", "9223372036854775807"),
        ("sql_select_limit", "10", "10"),
        ("tx_read_only", "on", "1"),
        ("pipeline_dop", "8", "8"),
    ] {
        variables.set(name, text(given), &catalog).unwrap();
        assert_eq!(shown(&variables, name), stored);
    }
    for (name, given, message) in [
        ("autocommit", "2", "Variable 'autocommit' can't be set to the value of '2'"),
        ("query_timeout", "0", "Variable 'query_timeout' can't be set to the value of '0'"),
        ("time_zone", "Mars", "unknown time zone 'Mars'"),
        ("sql_mode", "ANSI_QUOTES", "sql_mode = 'ANSI_QUOTES' is not supported"),
        ("character_set_client", "latin1", "character_set_client = 'latin1' is not supported"),
        ("dynamic_overwrite", "true", "dynamic_overwrite = 'true' is not supported"),
        ("version", "9", "Variable 'version' is a read only variable"),
    ] {
        let error = variables.set(name, text(given), &catalog).unwrap_err();
        assert!(error.message.starts_with(message), "{error}");
    }
    assert!(
        !variables.autocommit()
            && !variables.enable_fast_paths()
            && variables.pipes_as_concat()
            && variables.read_only()
    );
    assert_eq!((variables.sql_select_limit(), variables.query_mem_limit()), (Some(10), Some(2 << 30)));
    assert_eq!(
        (variables.query_timeout(), variables.time_zone().to_local(0)),
        (Duration::from_millis(1500), 8 * 3_600_000_000)
    );
    variables
        .set("character_set_results", Some(Parameter { data_type: DataType::Null, value: Value::Null }), &catalog)
        .unwrap();
    assert_eq!(shown(&variables, "character_set_results"), "NULL");
}

#[tokio::test]
async fn globals_reach_new_sessions_and_default() {
    let Server { catalog, .. } = &Server::start().await;
    let mut old = Variables::new(&catalog.current());
    Variables::set_global(catalog, "Time_Zone", text("asia/tokyo")).await.unwrap();
    Variables::set_global(catalog, "time_zone", text("Mars")).await.unwrap_err();
    assert_eq!(shown(&old, "time_zone"), "UTC");
    assert_eq!(shown(&Variables::new(&catalog.current()), "time_zone"), "Asia/Tokyo");
    old.set("time_zone", None, &catalog.current()).unwrap();
    assert_eq!(old.time_zone().to_string(), "Asia/Tokyo");
    Variables::set_global(catalog, "time_zone", None).await.unwrap();
    assert_eq!(Variables::global(&catalog.current(), "time_zone").ok(), text("UTC"));
}
