"""Nexmark's queries in SQL, for DuckDB to check the jobs' answers and for Flink to be timed on."""

from dataclasses import dataclass

TABLES = {
    "people": "id bigint, name string, email string, card string, city string, state string, ts timestamp(3), "
    "extra string",
    "auctions": "id bigint, item string, description string, initial_bid bigint, reserve bigint, ts timestamp(3), "
    "expires timestamp(3), seller bigint, category bigint, extra string",
    "bids": "auction bigint, bidder bigint, price bigint, channel string, url string, ts timestamp(3), extra string",
    "codes": "code bigint, label string",
}


@dataclass(frozen=True)
class Query:
    duckdb: str
    # Where Flink's differs.
    flink: str | None = None
    # SQL over `answer` that both answers go through, where the query leaves a tie or a time open.
    compared: str = "from answer"


def _counts(*calls: tuple[str, str]) -> str:
    ranges = {"low": "price < 10000", "middle": "price >= 10000 and price < 1000000", "high": "price >= 1000000"}
    filters = {"all": "", **{name: f" filter (where {condition})" for name, condition in ranges.items()}}
    return ", ".join(f"{call}{only} as {name}_{what}" for call, what in calls for name, only in filters.items())


def _tumbling(table: str, time: str = "ts") -> str:
    return f"table(tumble(table {table}, descriptor({time}), interval '10' second))"


def _ranked(columns: str, rows: str, window: str, most: int) -> str:
    return f"select {columns} from (select *, row_number() over ({window}) as place from {rows}) where place <= {most}"


_BIDS = ("count(*)", "bids")
_ALL_COUNTS = _counts(_BIDS, ("count(distinct bidder)", "bidders"), ("count(distinct auction)", "auctions"))
_PRICES = "min(price) as least, max(price) as most, avg(price) as mean, sum(price) as total"
_DAY = "date_format(ts, 'yyyy-MM-dd')"
_PERIOD = "time_bucket(interval 10 seconds, ts)"
_AUCTION = (
    "item, description, initial_bid, reserve, expires, seller, category, a.ts as opened, a.extra as auction_extra"
)
_IN_TIME = "auctions a join bids b on a.id = b.auction and b.ts between a.ts and a.expires"
_HOPPING = (
    "select window_start, window_end, auction, count(*) as bids "
    "from table(hop(table bids, descriptor(ts), interval '2' second, interval '10' second)) "
    "group by window_start, window_end, auction"
)
_CHANNELS = (
    "case lower(channel) when 'apple' then '0' when 'google' then '1' when 'facebook' then '2' when 'baidu' then '3'"
)
_HAS_CHANNEL = "lower(channel) in ('apple', 'google', 'facebook', 'baidu')"
_CHANNEL_ID = "regexp_extract(url, '(&|^)channel_id=([^&]*)', 2)"

QUERIES = {
    0: Query("select ts, auction, bidder, price, extra from bids"),
    1: Query("select ts, auction, bidder, 0.908 * price as euros, extra from bids"),
    2: Query("select auction, price from bids where mod(auction, 123) = 0"),
    3: Query(
        "select a.id as auction, name, city, state from auctions a join people p on seller = p.id "
        "where category = 10 and state in ('or', 'id', 'ca')"
    ),
    4: Query(
        "select category, avg(winning) as mean "
        f"from (select category, max(price) as winning from {_IN_TIME} group by id, category) group by category"
    ),
    5: Query(
        "from (select time_bucket(interval 2 seconds, ts) + to_seconds(later) as window_end, auction, count(*) as bids "
        "from bids, range(2, 12, 2) steps(later) group by 1, 2) "
        "qualify bids = max(bids) over (partition by window_end)",
        f"select c.window_end, auction, bids from ({_HOPPING}) c "
        "join (select window_start, window_end, max(bids) as most "
        f"from ({_HOPPING}) group by window_start, window_end) m "
        "on c.window_start = m.window_start and c.window_end = m.window_end and bids >= most",
    ),
    7: Query(
        f"select ts, auction, bidder, price, extra from bids qualify price = max(price) over (partition by {_PERIOD})",
        # Flink ranks within a window only by row_number(), which drops ties. That is far faster than a join.
        _ranked(
            "ts, auction, bidder, price, extra",
            _tumbling("bids"),
            "partition by window_start, window_end order by price desc",
            1,
        ),
    ),
    8: Query(
        f"select id, name, period from (select id, name, {_PERIOD} as period from people) "
        f"join (select distinct seller as id, {_PERIOD} as period from auctions) using (id, period)",
        f"select id, name, p.window_start from (select id, name, window_start, window_end from {_tumbling('people')} "
        "group by id, name, window_start, window_end) p "
        f"join (select seller, window_start, window_end from {_tumbling('auctions')} "
        "group by seller, window_start, window_end) a "
        "on id = seller and p.window_start = a.window_start and p.window_end = a.window_end",
    ),
    9: Query(
        _ranked(
            "*",
            f"(select auction, {_AUCTION}, price as winning, bidder as winner, b.ts as won, b.extra as winning_extra "
            f"from {_IN_TIME})",
            "partition by auction order by winning desc, won",
            1,
        ),
        compared="select auction, item, description, initial_bid, reserve, expires, seller, category, opened, "
        "auction_extra, winning, won from answer",
    ),
    10: Query(
        "select ts, auction, bidder, price, extra, strftime(ts, '%Y-%m-%d') as dt, strftime(ts, '%H:%M') as hm "
        "from bids",
        f"select ts, auction, bidder, price, extra, {_DAY}, date_format(ts, 'HH:mm') from bids",
    ),
    11: Query(
        "select bidder, min(ts) as window_start, max(ts) + interval 10 seconds as window_end, count(*) as bids "
        "from (select *, sum(begins::int) over (partition by bidder order by ts) as visit from ("
        "select *, ts - lag(ts, 1, '2000-01-01') over (partition by bidder order by ts) >= interval 10 seconds "
        "as begins from bids)) group by bidder, visit",
        "select bidder, count(*), session_start(ts, interval '10' second), session_end(ts, interval '10' second) "
        "from bids group by bidder, session(ts, interval '10' second)",
    ),
    12: Query(
        "select bidder, count(*) as bids from bids group by bidder",
        f"select bidder, count(*), window_start, window_end from {_tumbling('bids', 'arrived')} "
        "group by bidder, window_start, window_end",
        compared="select bidder, sum(bids) as bids from answer group by bidder",
    ),
    13: Query("select ts, auction, bidder, price, label from bids join codes on mod(auction, 10000) = code"),
    14: Query(
        "select ts, auction, bidder, 0.908 * price as euros, "
        "case when hour(ts) between 8 and 18 then 'day' when hour(ts) in (7, 19) then 'other' else 'night' end "
        "as daytime, extra, char_length(extra) - char_length(replace(extra, 'c', '')) as cs "
        "from bids where 0.908 * price > 1000000 and 0.908 * price < 50000000"
    ),
    15: Query(
        f"select date_trunc('day', ts) as window_start, {_ALL_COUNTS} from bids group by 1",
        f"select {_DAY}, {_ALL_COUNTS} from bids group by {_DAY}",
    ),
    16: Query(
        f"select channel, date_trunc('day', ts) as window_start, strftime(max(ts), '%H:%M') as hm, {_ALL_COUNTS} "
        "from bids group by 1, 2",
        f"select channel, {_DAY}, date_format(max(ts), 'HH:mm'), {_ALL_COUNTS} from bids group by channel, {_DAY}",
    ),
    17: Query(
        f"select auction, date_trunc('day', ts) as window_start, {_counts(_BIDS)}, {_PRICES} from bids group by 1, 2",
        f"select auction, {_DAY}, {_counts(_BIDS)}, min(price), max(price), avg(price), sum(price) "
        f"from bids group by auction, {_DAY}",
    ),
    18: Query(
        _ranked(
            "auction, bidder, price, channel, url, ts as latest, extra",
            "bids",
            "partition by bidder, auction order by ts desc",
            1,
        ),
        compared="select auction, bidder, latest from answer",
    ),
    19: Query(
        _ranked(
            "auction, bidder, price, channel, url, ts, extra, place",
            "bids",
            "partition by auction order by price desc",
            10,
        ),
        compared="select auction, price, place from answer",
    ),
    20: Query(
        f"select b.ts, auction, bidder, price, channel, url, b.extra as bid_extra, {_AUCTION} "
        "from bids b join auctions a on auction = id where category = 10"
    ),
    21: Query(
        f"select auction, bidder, price, channel, {_CHANNELS} else {_CHANNEL_ID} end as channel_id from bids "
        f"where {_HAS_CHANNEL} or regexp_matches(url, '(&|^)channel_id=')",
        f"select auction, bidder, price, channel, {_CHANNELS} else {_CHANNEL_ID} end from bids "
        f"where {_HAS_CHANNEL} or {_CHANNEL_ID} is not null",
    ),
    22: Query(
        "select auction, bidder, price, channel, split_part(url, '/', 4) as dir1, split_part(url, '/', 5) as dir2, "
        "split_part(url, '/', 6) as dir3 from bids",
        "select auction, bidder, price, channel, split_index(url, '/', 3), split_index(url, '/', 4), "
        "split_index(url, '/', 5) from bids",
    ),
}
