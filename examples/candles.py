"""Draw half-minute candles of one symbol into candles.png. Needs polars and matplotlib."""

from pathlib import Path

import panewise
import polars as pl
from matplotlib.figure import Figure

trades = pl.read_parquet(Path(__file__).parents[1] / "testdata/trades.parquet")
metrics = {"open": "first(price)", "high": "max(price)", "low": "min(price)", "close": "last(price)"}
bars = pl.DataFrame(panewise.aggregate(trades, time="ts", size="30s", where="sym = 'ACME'", metrics=metrics))

colours = ["tab:green" if rose else "tab:red" for rose in bars["close"] >= bars["open"]]
times = bars["window_start"].dt.strftime("%H:%M:%S")
figure = Figure(figsize=(9, 4), layout="tight")
axes = figure.subplots()
axes.vlines(times, bars["low"], bars["high"], colors=colours)
axes.vlines(times, bars["open"], bars["close"], colors=colours, linewidth=12)
axes.set_title("ACME")
axes.tick_params(axis="x", rotation=60)
figure.savefig("candles.png")
