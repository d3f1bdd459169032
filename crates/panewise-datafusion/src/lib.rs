//! Panewise inside DataFusion: a [`DataFrame`] method, and a function in SQL's `FROM`.
//!
//! ```
//! # #[tokio::main] async fn main() -> datafusion::error::Result<()> {
//! let context = datafusion::prelude::SessionContext::new();
//! panewise_datafusion::register(&context)?;
//! context.sql("create table trades as values (timestamp '2024-03-04 09:30:01', 'A', 10.5)").await?;
//! let bars = context
//!     .sql("select * from panewise(trades, time => 'column1', key => 'column2', size => '1m', metrics => ['avg(column3) as p'])")
//!     .await?;
//! assert_eq!(bars.count().await?, 1);
//! # Ok(()) }
//! ```

mod arrival;
mod event_time;
mod exec;
mod node;
mod partitions;
mod planner;
mod replay;
mod running;
mod sort;
mod sql;

use std::sync::Arc;

use datafusion::dataframe::DataFrame;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::SortExpr;
use datafusion::prelude::SessionContext;
use panewise::Job;
pub use planner::PanewisePlanner;

/// Makes `panewise(…)` and [`DataFrameExt`] work in `context`.
///
/// It replaces the context's query planner. One that has a planner of its own should set it again
/// afterwards, with a [`PanewisePlanner`] among its extensions.
pub fn register(context: &SessionContext) -> Result<()> {
    let state = SessionStateBuilder::new_from_existing(context.state()).with_session_id(context.session_id());
    *context.state_ref().write() = state.with_query_planner(Arc::new(planner::Planner)).build();
    context.register_relation_planner(Arc::new(sql::Relation(context.state().catalog_list().clone())))
}

/// Windowed metrics over a [`DataFrame`] whose context has had [`register`] called.
pub trait DataFrameExt {
    /// Runs `job` on the rows in event-time order. An unstated lateness is unbounded.
    fn panewise(self, job: &Job) -> Result<DataFrame>;

    /// Runs `job` on the rows as if they had arrived in the order `order_by`.
    fn panewise_ordered(self, job: &Job, order_by: Vec<SortExpr>) -> Result<DataFrame>;
}

impl DataFrameExt for DataFrame {
    fn panewise(self, job: &Job) -> Result<DataFrame> {
        self.panewise_ordered(job, vec![])
    }

    fn panewise_ordered(self, job: &Job, order_by: Vec<SortExpr>) -> Result<DataFrame> {
        let (state, input) = self.into_parts();
        let job = state
            .scalar_functions()
            .values()
            .cloned()
            .fold(job.to_builder(), |job, function| job.scalar_function(function));
        let job =
            state.aggregate_functions().values().cloned().fold(job, |job, function| job.aggregate_function(function));
        let schema = input.schema().clone();
        let plan = node::plan(input, &job.build().map_err(failure)?, vec![], order_by, |text| {
            state.create_logical_expr(text, &schema)
        })?;
        Ok(DataFrame::new(state, plan))
    }
}

fn failure(error: panewise::Error) -> DataFusionError {
    match error {
        panewise::Error::Job(message) => DataFusionError::Plan(message.into()),
        other => DataFusionError::External(other.into()),
    }
}
