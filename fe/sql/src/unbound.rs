//! What DataFusion's SQL planner is told: the tables that `lower` found, and functions that accept anything.
//!
//! Calls and constants have no type at this stage, so none of DataFusion's own typing rules come into play.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use arrow::datatypes::{DataType as ArrowType, SchemaRef};
use datafusion::common::config::ConfigOptions;
use datafusion::common::{Result, TableReference, internal_err};
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::provider_as_source;
use datafusion::functions_window::all_default_window_functions;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::planner::ContextProvider;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, ColumnarValue, HigherOrderUDF, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, TableSource, TypeSignature, Volatility, WindowUDF,
};

use crate::typing::is_aggregate;

pub fn any_arguments(volatility: Volatility) -> Signature {
    Signature::one_of(vec![TypeSignature::VariadicAny, TypeSignature::Nullary], volatility)
}

pub fn window_function(name: &str) -> Option<Arc<WindowUDF>> {
    static ALL: LazyLock<Vec<Arc<WindowUDF>>> = LazyLock::new(all_default_window_functions);
    ALL.iter().find(|function| function.name() == name).cloned()
}

pub fn work_table(name: &str, schema: SchemaRef) -> Arc<dyn TableSource> {
    provider_as_source(Arc::new(CteWorkTable::new(name, schema)))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Unbound {
    name: String,
    signature: Signature,
}

impl Unbound {
    fn new(name: &str) -> Self {
        Self { name: name.to_owned(), signature: any_arguments(Volatility::Immutable) }
    }
}

macro_rules! untyped {
    () => {
        fn name(&self) -> &str {
            &self.name
        }

        fn signature(&self) -> &Signature {
            &self.signature
        }

        fn return_type(&self, _: &[ArrowType]) -> Result<ArrowType> {
            Ok(ArrowType::Null)
        }
    };
}

impl ScalarUDFImpl for Unbound {
    untyped!();

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        internal_err!("{} was never bound", self.name)
    }
}

impl AggregateUDFImpl for Unbound {
    untyped!();

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        internal_err!("{} was never bound", self.name)
    }

    fn supports_null_handling_clause(&self) -> bool {
        true
    }
}

pub struct Provider<'a> {
    pub tables: &'a HashMap<TableReference, Arc<dyn TableSource>>,
    pub options: &'a ConfigOptions,
}

impl ContextProvider for Provider<'_> {
    fn get_table_source(&self, name: TableReference) -> Result<Arc<dyn TableSource>> {
        self.tables.get(&name).cloned().map_or_else(|| datafusion::common::plan_err!("Unknown table '{name}'"), Ok)
    }

    fn create_cte_work_table(&self, name: &str, schema: SchemaRef) -> Result<Arc<dyn TableSource>> {
        Ok(work_table(name, schema))
    }

    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        (!is_aggregate(name) && window_function(name).is_none()).then(|| Arc::new(ScalarUDF::from(Unbound::new(name))))
    }

    fn get_aggregate_meta(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        is_aggregate(name).then(|| Arc::new(AggregateUDF::from(Unbound::new(name))))
    }

    fn get_window_meta(&self, name: &str) -> Option<Arc<WindowUDF>> {
        window_function(name)
    }

    fn get_higher_order_meta(&self, _: &str) -> Option<Arc<HigherOrderUDF>> {
        None
    }

    /// Every constant reaches the planner as a variable.
    fn get_variable_type(&self, _: &[String]) -> Option<ArrowType> {
        Some(ArrowType::Null)
    }

    fn options(&self) -> &ConfigOptions {
        self.options
    }

    fn udf_names(&self) -> Vec<String> {
        Vec::new()
    }

    fn higher_order_function_names(&self) -> Vec<String> {
        Vec::new()
    }

    fn udaf_names(&self) -> Vec<String> {
        Vec::new()
    }

    fn udwf_names(&self) -> Vec<String> {
        Vec::new()
    }
}
