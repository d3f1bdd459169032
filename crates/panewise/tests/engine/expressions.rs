//! Keys that are expressions, nested values, metrics that name others, `columns(…)` and `having`.

use std::sync::Arc;

use panewise::Engine;
use panewise::arrow::array::*;
use panewise::arrow::datatypes::{Field, Int64Type};

use crate::support::*;

const ONE: &str = "size=1m; label=end";

fn structs(fields: &[(&str, &[&str])]) -> ArrayRef {
    let field = |(name, values): &(&str, &[&str])| {
        let values = typed(values, "Int64");
        (Arc::new(Field::new(*name, values.data_type().clone(), true)), values)
    };
    Arc::new(StructArray::from(fields.iter().map(field).collect::<Vec<_>>()))
}

#[test]
fn a_key_may_be_an_expression_unless_a_column_has_its_name() {
    let input = batch([
        ("t", seconds([1, 2, 3])),
        ("k", typed(&["A", "a", "b"], "Utf8")),
        ("upper(k)", typed(&["x", "x", "x"], "Utf8")),
        ("m", structs(&[("id", &["7", "8", "7"])])),
    ]);
    let keyed = |text: &str| run(&format!("{ONE}; {text}"), &input);
    assert_eq!(keyed("key=lower(k) as k; metric=k || min(k)"), ["60 a aA", "60 b bb"]);
    assert_eq!(keyed("key=upper(k); metric=count(*)"), ["60 x 3"]);
    assert_eq!(keyed("key=m.id; metric=sum(m.id) + m.id"), ["60 7 21", "60 8 16"]);
    assert_eq!(keyed("key=k as name; where=k > 'a'; metric=max(name)"), ["60 b b"]);
    assert_fails(try_run(&job("size=1m; key=kk; metric=count(*)"), &input), "did you mean \"k\"");
    assert_fails(try_run(&job("size=1m; key='k'; metric=count(*)"), &input), "is a constant");
}

#[test]
fn subscripts_count_from_one_and_give_null_outside() {
    let lists = [Some(vec![Some(1), Some(2)]), Some(vec![]), None, Some(vec![Some(3)])];
    let offsets = panewise::arrow::buffer::OffsetBuffer::from_lengths([1, 2, 0, 1]);
    let items = structs(&[("p", &["5", "6", "7", "8"])]);
    let item = Arc::new(Field::new_list_field(items.data_type().clone(), true));
    let values = typed(&["1", "2", "3"], "Int64");
    let input = batch([
        ("t", seconds(0..4)),
        ("l", Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(lists))),
        ("book", Arc::new(ListArray::new(item, offsets, items, None))),
        ("m", Arc::new(MapArray::new_from_strings(["a", "b", "b"].into_iter(), &values, &[0, 2, 2, 2, 3]).unwrap())),
    ]);
    let metrics = "metric=l[1]; metric=l[-1]; metric=l[2]; metric=book[1].p; metric=m['b']";
    assert_eq!(
        run(&format!("rolling=1rows; {metrics}"), &input),
        ["0 1 2 2 5 2", "1 null null null 6 null", "2 null null null null null", "3 3 3 null 8 3"]
    );
    for (metric, words) in
        [("l[0]", "the first is [1]"), ("l[1:2]", "slice"), ("t[1]", "needs a list"), ("l[1.5]", "integer")]
    {
        assert_fails(try_run(&job(&format!("size=1m; metric=max({metric})")), &input), words);
    }
}

#[test]
fn a_snapshot_follows_a_struct_whose_fields_move_or_grow() {
    let job = job(&format!("{ONE}; metric=first(m); metric=sum(deltas(m.a))"));
    let old = batch([("t", seconds([1])), ("m", structs(&[("a", &["1"]), ("b", &["2"])]))]);
    let (mut engine, mut snapshot) = (Engine::new(&job, old.schema()).unwrap(), vec![]);
    taken(engine.push(&old));
    engine.snapshot(&mut snapshot).unwrap();
    let fields: [(&str, &[&str]); 3] = [("b", &["0"]), ("a", &["9"]), ("c", &["0"])];
    for (count, wanted) in [(2, "60 {b: 2, a: 1} 8"), (3, "60 {b: 2, a: 1, c: null} 8")] {
        let new = batch([("t", seconds([2])), ("m", structs(&fields[..count]))]);
        let mut engine = Engine::builder(&job, new.schema()).restore(&snapshot).unwrap();
        taken(engine.push(&new));
        assert_eq!(taken(engine.flush()), [wanted]);
    }
}

#[test]
fn outside_an_aggregate_a_name_is_an_earlier_metric() {
    let input = rows(&[(1, "a", 2), (50, "a", 6)]);
    let metrics = |text: &str| run(&format!("{ONE}; step=1m; {text}"), &input);
    assert_eq!(metrics("metric=sum(v) as v; metric=v + max(v) as more; metric=more * 2"), ["60 8 14 28"]);
    assert_eq!(metrics("metric=sum(v) as V; metric=max(V) + V"), ["60 8 14"]);
    assert_eq!(run("rolling=1m; metric=sum(v) as V; metric=V - v", &input), ["1 2 0", "50 8 2"]);
    // The second has the text that names the first, and a size of its own.
    assert_eq!(run("rolling=1m; metric=count(*); metric=5s: count(*) as n", &input), ["1 1 1", "50 2 1"]);
    assert_fails(try_run(&job("size=1m; metric=sum(v) as s; metric=max(s)"), &input), "use it outside");
    assert_fails(try_run(&job("size=1m; metric=s + 1; metric=sum(v) as s"), &input), "no column \"s\"");
}

#[test]
fn columns_stands_for_each_column_whose_whole_name_matches() {
    let column = |name, value| (name, typed(&[value], "Int64"));
    let input = batch([("t", seconds([1])), column("s_\"2", "2"), column("xs_3", "3"), column("s_1", "1")]);
    let selecting = job("size=1m; label=end; metric=sum(columns('s_.*')) as all; metric=-max(columns('x.*'))");
    let output = try_run(&selecting, &input).unwrap();
    let names: Vec<_> = output.schema_ref().fields().iter().map(|field| field.name().as_str()).collect();
    assert_eq!(names, ["window_end", "s_\"2_all", "s_1_all", "-max(xs_3)"]);
    assert_eq!(text(&output), ["60 2 1 -3"]);
    assert!(selecting.mentions("s_9") && !selecting.mentions("other"));
    assert_eq!(run(&format!("{ONE}; metric=max('columns(''s'')')"), &input), ["60 columns('s')"]);

    let mut snapshot = vec![];
    Engine::new(&selecting, input.schema()).unwrap().snapshot(&mut snapshot).unwrap();
    let moved = input.project(&[0, 3, 2, 1]).unwrap();
    assert_fails(Engine::builder(&selecting, moved.schema()).restore(&snapshot), "columns(…) gave");
    for (metric, words) in
        [("max(columns('s_'))", "no column's whole name"), ("max(columns('*'))", "regular expression")]
    {
        assert_fails(options("size=1m").metric(metric).build().and_then(|job| try_run(&job, &input)), words);
    }
}

#[test]
fn having_sees_the_output_after_fill() {
    let input = rows(&[(1, "a", 4), (2, "b", 1), (35, "a", 1)]);
    let shown = |text: &str| run(&format!("key=k; size=10s; label=start; metric=max(v) as v; {text}"), &input);
    assert_eq!(shown("having=v > 2; fill=ffill"), ["0 a 4", "10 a 4", "20 a 4"]);
    assert_eq!(shown("having=count(*) = 0 and k = 'a'; fill=9"), ["10 a 9", "20 a 9"]);
    assert_eq!(shown("having=not is_final and v > 1; update=0"), ["0 a 4 false"]);
    assert_eq!(run("rolling=1m; metric=sum(v) as s; having=s > v", &input), ["2 5", "35 6"]);
    assert_fails(try_run(&job("size=1m; metric=sum(v) as s; having=s"), &input), "--having");
}

/// More windows than a shard closes in one turn, of which only the last is shown.
#[test]
fn having_may_hide_whole_chunks() {
    let keys = Arc::new(Int64Array::from_iter_values((0..200_000).map(|row| row % 2)));
    let input = batch([("t", seconds(0..200_000)), ("k", keys)]);
    let job =
        job("key=k; size=1s; label=end; lateness=unbounded; metric=count(*); having=max(t) > to_timestamp(199998)");
    let mut engine = Engine::builder(&job, input.schema()).shards(2).build().unwrap();
    taken(engine.push(&input));
    assert_eq!(taken(engine.flush()), ["200000 1 1"]);
    assert_eq!(engine.stats().windows, 1);
}

#[test]
fn text_in_a_dictionary_gives_what_plain_text_does() {
    let rng = &mut fastrand::Rng::with_seed(1);
    // No row has the last value, on which the cast would fail.
    let values = typed(&["1", "12", "null", "7", "", "oops"], "Utf8");
    let place = |_| rng.choice([None, Some(0), Some(1), Some(2), Some(3)]).unwrap();
    let packed = DictionaryArray::new((0..200).map(place).collect::<Int8Array>(), values);
    let texts: Vec<_> =
        (0..200).map(|row| packed.key(row).filter(|at| *at != 2).map(|at| ["1", "12", "", "7"][at])).collect();
    let input = |column: ArrayRef| batch([("t", seconds(0..200)), ("s", column), ("v", seconds(0..200))]);
    let packed = input(Arc::new(packed));
    let plain = input(Arc::new(StringArray::from(texts.clone())));

    type Oracle = fn(Option<&str>) -> bool;
    let conditions: [(&str, Oracle); 9] = [
        ("s = '12'", |s| s == Some("12")),
        ("s <> '12'", |s| s.is_some_and(|s| s != "12")),
        ("s in ('1', '7', '8', '9', '10')", |s| matches!(s, Some("1" | "7"))),
        ("s not in ('1', '7', '8', '9', '10')", |s| s == Some("12")),
        ("s not like '1%'", |s| s == Some("7")),
        ("s is null or s ilike '_2'", |s| matches!(s, None | Some("12"))),
        ("case when v is null then false when s = '1' then true else s = '7' end", |s| matches!(s, Some("1" | "7"))),
        ("case when s = '1' then 'x' else s end = '7'", |s| s == Some("7")),
        ("s <> '1' and cast(s as bigint) > 10", |s| s == Some("12")),
    ];
    for (condition, holds) in conditions {
        let count = texts.iter().filter(|text| holds(**text)).count();
        for options in
            [format!("where={condition}; metric=count(*)"), format!("metric=count(*) filter (where {condition})")]
        {
            let options = format!("size=1h; label=end; {options}");
            assert_eq!(run(&options, &packed), [format!("3600 {count}")], "{options}");
            // In so few rows the dictionary is unpacked first.
            assert_eq!(run(&options, &packed.slice(3, 5)), run(&options, &plain.slice(3, 5)), "{options}");
        }
    }
    let others = "size=1m; key=s || 'x'; metric=last(s); metric=max(s); metric=sum(length(s))";
    assert_eq!(run(others, &packed), run(others, &plain));
}
