//! Binds the expressions in a Stream Load's `columns`, as a new session of its user would.

use std::sync::Arc;

use staffa_common::session::Parameter;
use staffa_common::{DataType, Value};
use staffa_http::BindFor;
use staffa_schema::Variables;
use staffa_sql::{QueryContext, computations};

use crate::frontend::Frontend;

pub fn load_binder(frontend: Arc<Frontend>) -> BindFor {
    Box::new(move |user, zone, now_micros| {
        let (frontend, user) = (frontend.clone(), Arc::<str>::from(user));
        Arc::new(move |fields, assignments| {
            let snapshot = frontend.catalog.current();
            let mut variables = Variables::new(&snapshot);
            let zone = Parameter { data_type: DataType::STRING, value: Value::text(zone.to_string()) };
            variables.set("time_zone", Some(zone), &snapshot)?;
            let context = QueryContext {
                snapshot,
                database: None,
                variables: Arc::new(variables),
                user_variables: Arc::default(),
                parameters: Vec::new(),
                is_preparing: false,
                user: user.clone(),
                connection_id: 0,
                now_micros,
                processes: Arc::new(Vec::new),
                engine: frontend.engine.clone(),
                allowance: None,
                cancellation: Default::default(),
                listing: None,
            };
            computations(fields, assignments, &context)
        })
    })
}
