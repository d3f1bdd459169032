//! A look-up table, and the columns by which rows find their match in it, as the user states them.

use super::metric::{split_top_level, unquote};
use crate::Result;
use crate::error::refuse;

#[derive(Clone, Debug)]
pub(crate) struct StatedLookup {
    /// Its path, or the name of a table in memory.
    pub table: String,
    pub on: Vec<Match>,
}

/// Two columns whose values must be equal.
#[derive(Clone, Debug)]
pub(crate) struct Match {
    pub of_input: String,
    pub of_table: String,
}

impl Match {
    fn parse(text: &str) -> Result<Self> {
        let name = |text: &str| unquote(text).unwrap_or_else(|| text.into());
        match split_top_level(text, '=')[..] {
            [both] => Ok(Self { of_input: name(both), of_table: name(both) }),
            [of_input, of_table] => Ok(Self { of_input: name(of_input), of_table: name(of_table) }),
            _ => refuse!("`--on {text:?}` is not COL or COL=ITS_COL; for several columns, write them as a=x,b=y"),
        }
    }
}

impl StatedLookup {
    /// One table is matched by all of `on`. Several take one each, in order.
    pub fn pair(tables: &[String], on: &[String]) -> Result<Vec<Self>> {
        let lookup = |table: &String, on: &[String]| {
            let on = on.iter().flat_map(|text| split_top_level(text, ',')).map(Match::parse);
            Ok(Self { table: table.clone(), on: on.collect::<Result<_>>()? })
        };
        match (tables, on) {
            ([], [_, ..]) => {
                refuse!("--on says how rows match a --lookup, and there is none; the event time is --time")
            }
            ([_, ..], []) => {
                refuse!("--lookup needs the column by which a row finds its match; add it, as in `--on sym`")
            }
            ([only], _) => Ok(vec![lookup(only, on)?]),
            _ if tables.len() != on.len() => refuse!(
                "with several tables, give one --on for each --lookup, in the same order; two columns are written as `--on a,b`"
            ),
            _ => tables.iter().zip(on.chunks(1)).map(|(table, on)| lookup(table, on)).collect(),
        }
    }
}
