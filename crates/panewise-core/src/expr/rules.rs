//! What a job says about all of its expressions.

use datafusion_expr::Expr;

use crate::time::{Ambiguous, Zone, is_text};
use crate::{Job, Result, message};

/// How expressions read times and order text.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    /// The zone in which every zoned time is seen; each one's own without it.
    zone: Option<Zone>,
    ambiguous: Ambiguous,
    /// The columns that are ordered by letter, in lower case.
    stated_text: Vec<String>,
}

impl Rules {
    /// Those of `job`.
    pub fn of(job: &Job) -> Result<Self> {
        let zone =
            job.time.tz.as_deref().map(Zone::named).transpose().map_err(|error| error.within(message!("--tz")))?;
        Ok(Self { zone, ambiguous: job.time.ambiguous, stated_text: vec![] }.with_stated_text(job.stated_text()))
    }

    /// The same, with more columns that are ordered by letter.
    #[must_use]
    pub fn with_stated_text(mut self, columns: &[String]) -> Self {
        self.stated_text.extend(columns.iter().map(|name| name.to_lowercase()));
        self
    }

    pub(crate) fn zone(&self) -> Option<&Zone> {
        self.zone.as_ref()
    }

    /// What becomes of a local time that the clocks showed twice, or skipped.
    pub fn ambiguous(&self) -> Ambiguous {
        self.ambiguous
    }

    /// Whether the user has said that the text of `expr` is text: by a cast, or by the types of its columns.
    pub(crate) fn orders_by_letter(&self, expr: &Expr) -> bool {
        match expr {
            Expr::Column(column) => self.stated_text.contains(&column.name.to_lowercase()),
            Expr::Cast(cast) if is_text(cast.field.data_type()) => true,
            Expr::AggregateFunction(call) => call.params.args.iter().any(|arg| self.orders_by_letter(arg)),
            Expr::Case(case) => case.when_then_expr.iter().any(|(_, then)| self.orders_by_letter(then)),
            other => super::children(other).into_iter().any(|part| self.orders_by_letter(part)),
        }
    }
}
