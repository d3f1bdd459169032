"""How long a Python service waits for ten rolling features of one event, over a million keys.

push.py [KEYS]
"""

import random
import sys
import time
from datetime import datetime, timedelta

import panewise

SCHEMA = {"ts": datetime, "card": str, "amount": float}
FEATURES = {
    "n_1m": "1m: count(*)",
    "n_1h": "1h: count(*)",
    "n": "count(*)",
    "spent_1h": "1h: sum(amount)",
    "spent": "sum(amount)",
    "mean": "avg(amount)",
    "spread": "std(amount)",
    "most": "max(amount)",
    "least": "min(amount)",
    "first": "first(amount)",
}
EVENTS_A_KEY = 3
TIMED = 200_000
START = datetime(2024, 3, 4)
PACE = timedelta(milliseconds=10)


def event(number: int, card: int) -> dict[str, object]:
    return {"ts": START + number * PACE, "card": f"card-{card:07}", "amount": random.uniform(1, 500)}


def main(keys: int) -> None:
    random.seed(1)
    engine = panewise.Engine(SCHEMA, time="ts", key="card", rolling="1d", answer="arrival", metrics=FEATURES)
    filled = EVENTS_A_KEY * keys
    for first in range(0, filled, 10_000):
        engine.push([event(number, number % keys) for number in range(first, min(first + 10_000, filled))])

    waits = []
    for number in range(filled, filled + TIMED):
        row = event(number, random.randrange(keys))
        began = time.perf_counter_ns()
        (answer,) = engine.push(row)
        waits.append((time.perf_counter_ns() - began) / 1000)
        if answer["n"] <= EVENTS_A_KEY:
            sys.exit(f"a key has lost its events: {answer}")
    waits.sort()
    held = engine.stats()["keys_held"]
    print(f"{held:,} keys: median {waits[TIMED // 2]:.1f} µs, 99th percentile {waits[TIMED * 99 // 100]:.1f} µs")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000)
