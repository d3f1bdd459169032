//! Numeric rules, types, users' functions and refusals.

use std::sync::Arc;

use panewise::arrow::array::*;
use panewise::arrow::datatypes::{DataType, Field, Float64Type};
use panewise::datafusion_common::ScalarValue;
use panewise::datafusion_expr::{ColumnarValue, Volatility, col, create_udf, lit};
use panewise::{Engine, Error, aggregate_fn, call};

use crate::support::*;

/// One window's metric over the column `v`.
fn of(metric: &str, values: &[&str], kind: &str) -> panewise::Result<String> {
    let input = batch([("t", seconds(0..values.len() as i64)), ("v", typed(values, kind))]);
    let output = try_run(&options("size=1h").metric(format!("{metric} as m")).build()?, &input)?;
    Ok(text(&output.project(&[2])?).concat())
}

#[test]
fn numeric_rules_and_types() {
    for (metric, values, kind, expected) in [
        ("sum(v * v)", &["100", "100"][..], "Int8", "20000"),
        ("sum(v)", &["18446744073709551614", "1"], "UInt64", "18446744073709551615"),
        ("sum(v) / count(*)", &["1", "2"], "Int64", "1.5"),
        ("1.5 / sum(v)", &["0"], "Int64", "null"),
        ("sum(v % 0)", &["3"], "Int64", "null"),
        ("sum(v) / sum(v - v)", &["1.10"], "Decimal128(9, 2)", "null"),
        ("sum(v)", &["0.10", "0.20"], "Decimal128(9, 2)", "0.30"),
        ("avg(v)", &["0.10", "0.40"], "Decimal256(50, 2)", "0.25"),
        ("max(v)", &["-0.10", "-0.20"], "Decimal128(9, 2)", "-0.10"),
        ("max(-v)", &["NaN", "4"], "Float32", "NaN"),
        ("count(*) filter (where -v > 5)", &["NaN", "4"], "Float64", "1"),
        ("nunique(v)", &["0.0", "-0.0", "null"], "Float64", "2"),
        ("med(v)", &["inf", "inf"], "Float64", "inf"),
        ("min(v)", &["2024-01-02", "1969-01-01"], "Date32", "1969-01-01"),
        ("mode(v)", &["true", "false", "true"], "Boolean", "true"),
        ("sum(v)", &["true", "false", "true"], "Boolean", "2"),
        ("last(v)", &["a", "b"], "Dictionary(Int8, Utf8)", "b"),
        ("searchK(v, 2)", &["b", "a", "c"], "Utf8View", "b"),
        ("first(named_struct('a', v))", &["7"], "Int64", "{a: 7}"),
        ("array_agg(distinct v order by v desc)", &["1", "3", "1"], "Int64", "[3, 1]"),
        ("string_agg(v, '-')", &["a", "b"], "Utf8", "a-b"),
        ("percentile_cont(0.5) within group (order by v)", &["1", "2"], "Float64", "1.5"),
        ("first_value(v) ignore nulls", &["null", "2"], "Int64", "2"),
        ("sum(v * v) filter (where v < 9)", &["9223372036854775807", "2"], "Int64", "4"),
        ("count(*) / date_part('epoch', window_end - window_start)", &["1"; 9], "Int64", "0.0025"),
    ] {
        assert_eq!(of(metric, values, kind).unwrap_or_else(|error| error.to_string()), expected, "{metric}");
    }
}

#[test]
fn overflow_names_the_metric() {
    for metric in [
        "sum(v)",
        "max(v + 1)",
        "max(v) * 2",
        "min(-(-v - 1))",
        "max(cumsum(v))",
        "count(*) + (9223372036854775807 + 1)",
    ] {
        assert_fails(of(metric, &["9223372036854775807", "1"], "Int64"), "overflow in metric \"m\"");
    }
}

#[test]
fn variance_and_correlation_keep_their_digits_after_a_spike() {
    for spike in [1e15, f64::NAN, f64::INFINITY] {
        let x =
            Float64Array::from_iter_values((0..600).map(|row| if row == 0 { spike } else { 1e9 + f64::from(row % 2) }));
        let y = Float64Array::from_iter_values((0..600).map(|row| 1e9 + f64::from(row % 4 == 1)));
        let input = batch([("t", seconds(0..600)), ("x", Arc::new(x)), ("y", Arc::new(y))]);
        let output = try_run(&job("size=200s; step=20s; metric=varp(x) as v; metric=corr(x, y) as r"), &input).unwrap();
        for (name, exact) in [("v", 0.25), ("r", (1.0_f64 / 3.0).sqrt())] {
            let after = &output[name].as_primitive::<Float64Type>().values()[10..];
            assert!(after.iter().all(|value| (value - exact).abs() < 1e-12), "{name} after {spike}: {after:?}");
        }
    }
}

#[test]
fn a_column_named_like_a_metric_gets_advice_that_works() {
    let first = options("size=1m; metric=count(*)").build().unwrap();
    let output = Engine::new(&first, rows(&[]).schema()).unwrap().output_schema().clone();
    let roll_up = |metric: &str| {
        let job = panewise::Job::builder().time("window_start").size("1h").label("end").metric(metric).build()?;
        Engine::new(&job, output.clone())
    };
    assert_fails(roll_up("count(*)"), r#"last("count(*)")"#);
    assert!(roll_up(r#"last("count(*)")"#).is_ok() && roll_up("(count(*))").is_ok());
}

#[test]
fn bad_jobs_are_refused_with_the_cause() {
    let deep = format!("size=1m; metric=sum({}v)", "v + ".repeat(300));
    let long = format!("size=1m; metric=sum({}v{})", "(".repeat(5000), ")".repeat(5000));
    for (text, words) in [
        ("size=1m; metric=sum(vv)", "did you mean \"v\""),
        ("size=1m; metric=summ(v)", "\"sum\""),
        ("size=1m; metric=sum(max(v))", "nested"),
        ("size=1m; metric=v + sum(v)", "outside any aggregate"),
        ("size=1m; metric=sum(v * random())", "not immutable"),
        ("size=1m; metric=max(now())", "not immutable"),
        ("size=1m; metric=prev(sum(v))", "inside an aggregate"),
        ("size=1m; metric=avg(k)", "needs numbers"),
        ("size=1m; metric=quantile(v, 1.5)", "from 0 to 1"),
        ("size=1m; metric=sum(v) as k; key=k", "two columns"),
        ("size=1m; step=20s; metric=30s: sum(v)", "multiples of the step"),
        ("size=1m; metric=sum(v); fill=1.5", "not null, ffill, linear or a value"),
        ("size=1m; metric=sum(v); update=7s", "must divide"),
        ("size=1m; metric=sum(v); emit_early=1m", "less than --lateness"),
        ("gap=1m; metric=sum(v); update=0", "does not go with --gap"),
        ("size=1000d; step=1s; metric=sum(v)", "more than 10000000 windows"),
        (&deep, "200 deep"),
        (&long, "recursion limit"),
    ] {
        let outcome = options(text).build().and_then(|job| Engine::new(&job, rows(&[]).schema()));
        assert!(matches!(outcome, Err(Error::Job(_))), "{text:.60}");
        assert_fails(outcome, words);
    }
}

#[test]
fn an_expr_keeps_datafusions_division_and_shares_state() {
    let total = || datafusion_functions_aggregate::expr_fn::sum(col("V"));
    let job = options("size=1m; metric=avg(v); metric=count(v)")
        .metric((total() / lit(2)).alias("half"))
        .metric(call("wavg", vec![col("v"), col("v")]).unwrap());
    let (job, input) =
        (job.where_expr(col("v").lt(lit(9))).build().unwrap(), rows(&[(1, "a", 1), (2, "a", 4), (3, "a", 9)]));
    assert_eq!(text(&try_run(&job, &input).unwrap()), ["0 60 2.5 2 2 3.4"]);
    assert_eq!(Engine::new(&job, input.schema()).unwrap().explain().matches("exact_sum").count(), 1);
}

#[test]
fn users_functions_get_rows_in_order_and_may_give_structs() {
    let fields = vec![Field::new("a", DataType::Int64, true), Field::new("b", DataType::Int64, true)];
    let ends = aggregate_fn("ends", DataType::Struct(fields.clone().into()), move |columns| {
        let ends = vec![columns[0].slice(0, 1), columns[0].slice(columns[0].len() - 1, 1)];
        Ok(ScalarValue::Struct(Arc::new(StructArray::new(fields.clone().into(), ends, None))))
    });
    let same = create_udf(
        "same",
        vec![DataType::Int64],
        DataType::Int64,
        Volatility::Immutable,
        Arc::new(|args: &[ColumnarValue]| Ok(args[0].clone())),
    );
    let job = options("size=1m; metric=Ends(same(v)) as (open, close)")
        .aggregate_function(ends)
        .scalar_function(same)
        .build()
        .unwrap();
    let output = try_run(&job, &rows(&[(5, "a", 2), (9, "a", 3), (1, "a", 1)])).unwrap();
    assert_eq!((text(&output), output.schema().field(3).name().as_str()), (vec!["0 60 1 3".into()], "close"));
}

#[test]
fn a_users_error_or_panic_names_the_metric() {
    let fails = aggregate_fn("f", DataType::Int64, |_| Err("no luck".into()));
    let panics = aggregate_fn("f", DataType::Int64, |_| panic!("no luck"));
    for function in [fails, panics] {
        let job = options("size=1m; metric=f(v) as mine").aggregate_function(function).build().unwrap();
        ["metric \"mine\"", "no luck"]
            .into_iter()
            .for_each(|words| assert_fails(try_run(&job, &rows(&[(1, "a", 1)])), words));
    }
}

#[test]
fn keys_and_times_of_every_kind() {
    for kind in [
        "Int8",
        "UInt64",
        "Float32",
        "Boolean",
        "Decimal128(5, 0)",
        "LargeUtf8",
        "Utf8View",
        "Binary",
        "Dictionary(UInt8, Utf8)",
    ] {
        let input = batch([
            ("t", seconds(0..4)),
            ("k", typed(&["1", "null", "0", "1"], kind)),
            ("j", typed(&["7"; 4], "Int32")),
        ]);
        for keys in ["key=k", "key=k; key=j"] {
            let output = try_run(&job(&format!("{keys}; size=1m; metric=count(*) as n")), &input).unwrap();
            assert_eq!(
                (output["n"].as_ref(), output["k"].null_count()),
                (&Int64Array::from(vec![2, 1, 1]) as &dyn Array, 1),
                "{kind}"
            );
        }
    }
    let views = batch([("t", seconds(0..90)), ("k", typed(&["a", "b", "a"].repeat(30), "Utf8View"))]);
    assert_eq!(run("key=k; size=1h; metric=count(*)", &views), ["0 3600 a 60", "0 3600 b 30"]);
    let far = Engine::new(&job("size=1s; metric=count(*)"), views.schema()).unwrap().format_time(1 << 60);
    assert_eq!(far, (1_i64 << 60).to_string());
    let end = |value: &str, kind: &str, more: &str| {
        run(&format!("{more}; label=end; metric=count(*)"), &batch([("t", typed(&[value], kind))]))
    };
    assert_eq!(end("23:59:30", "Time32(s)", "size=1m"), ["00:00:00 1"]);
    assert_eq!(end("61", "Int32", "size=1h; time_unit=min"), ["7200 1"]);
    assert_eq!(end("1.25", "Float64", "size=250ms; time_unit=s"), ["1500000 1"]);
    assert_eq!(end("1970-01-01T01:00:01+01:00", "Utf8", "size=2s; tz=UTC"), ["2000000000 1"]);
}
