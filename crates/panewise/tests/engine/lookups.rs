//! Look-up tables.

use panewise::arrow::array::RecordBatch;
use panewise::{Engine, Result};

use crate::support::*;

fn looked_up(text: &str, table: RecordBatch, input: &RecordBatch) -> Result<(Vec<String>, u64)> {
    let mut engine = Engine::new(&options(text).lookup_table("table", table).build()?, input.schema())?;
    drop(engine.push(input)?);
    let output = engine.flush()?.into_batch()?;
    Ok((sorted_text(&output), engine.stats().unmatched_rows))
}

#[test]
fn its_columns_serve_as_keys_filters_and_arguments() {
    let table = batch([
        ("k", typed(&["a", "b", "c", "null", "null"], "LargeUtf8")),
        ("site", typed(&["n", "n", "s", "x", "y"], "Utf8")),
        ("price", typed(&["2", "3", "0", "1", "1"], "Int32")),
    ]);
    for kind in ["Utf8", "Utf8View", "Dictionary(Int8, Utf8)"] {
        let keys = typed(&["a", "b", "c", "d", "null"], kind);
        let input = batch([("t", seconds(0..5)), ("k", keys), ("v", typed(&["1", "10", "100", "5", "7"], "Int64"))]);
        let job = "on=k; key=site; size=1m; where=price is distinct from 0; metric=sum(v); metric=sum(v * price)";
        assert_eq!(
            looked_up(job, table.clone(), &input).unwrap(),
            (vec!["0 60 n 11 32".into(), "0 60 null 12 null".into()], 2)
        );
    }
}

#[test]
fn several_columns_match_by_value_across_types() {
    let table = batch([
        ("id", typed(&["1", "1", "x"], "Utf8")),
        ("name", typed(&["a", "b", "a"], "Utf8")),
        ("w", typed(&["10", "20", "30"], "Int64")),
    ]);
    let input = rows(&[(0, "a", 1), (1, "b", 1), (2, "b", 2)]);
    assert_eq!(
        looked_up("on=v=id; on=k=name; size=1m; metric=sum(w)", table, &input).unwrap(),
        (vec!["0 60 30".into()], 1)
    );
}

#[test]
fn a_match_that_is_not_certain_is_refused() {
    let input = rows(&[(0, "a", 7)]);
    let refused = |table, words| assert_fails(looked_up("on=v=id; size=1m; metric=count(*)", table, &input), words);
    refused(batch([("id", typed(&["7", "8", "7"], "Int8"))]), "two rows with id=7");
    refused(batch([("id", typed(&["007"], "Utf8"))]), "could be either");
    refused(batch([("id", typed(&["true"], "Boolean"))]), "none would match");
    refused(batch([("id", typed(&["7"], "Int8")), ("K", typed(&["x"], "Utf8"))]), "the input has a column");
    refused(batch([("di", typed(&["7"], "Int8"))]), "in the table");
    assert_fails(try_run(&job("lookup=table.csv; on=k; size=1m; metric=count(*)"), &input), "is a path");
}
