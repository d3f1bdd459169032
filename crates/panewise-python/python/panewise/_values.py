"""Python's times and decimals as the whole numbers that Arrow stores, and back. The native side calls these."""

from dataclasses import dataclass
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from functools import cache
from typing import Any
from zoneinfo import ZoneInfo

_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
_WALL_CLOCK_EPOCH = _EPOCH.replace(tzinfo=None)


def _ticks(span: timedelta, tick: int) -> int:
    """How often ``span`` holds ``tick`` nanoseconds."""
    nanoseconds = (span.days * 86_400 + span.seconds) * 1_000_000_000 + span.microseconds * 1000
    if type(span) is not timedelta:
        nanoseconds += getattr(span, "nanoseconds", 0)
    if nanoseconds % tick:
        raise ValueError("it is finer than that unit; round it, or give the engine a finer unit")
    return nanoseconds // tick


def _span(nanoseconds: int) -> timedelta:
    if nanoseconds % 1000:
        # Python's own times end at the microsecond.
        import pandas as pd

        span: timedelta = pd.Timedelta(nanoseconds, "ns")
        return span
    return timedelta(0, 0, nanoseconds // 1000)


def _zone(name: str) -> tzinfo | None:
    if name == "UTC":
        return timezone.utc
    return datetime.strptime(name, "%z").tzinfo if name[0] in "+-" else ZoneInfo(name)


class _Timestamps:
    def __init__(self, tick: int, zone: str | None) -> None:
        self._tick = tick
        self._zone = _zone(zone) if zone else None
        self._epoch = _EPOCH if zone else _WALL_CLOCK_EPOCH

    def whole(self, value: object) -> int:
        if isinstance(value, int):
            return value
        if not isinstance(value, datetime):
            raise TypeError("give a datetime, or an integer in that unit")
        if self._zone is None and value.tzinfo is not None:
            raise ValueError('it has a zone; build the engine with a type such as "timestamp[us, UTC]"')
        if self._zone is not None and value.tzinfo is None:
            raise ValueError("it has no zone; give it a tzinfo")
        return _ticks(value - self._epoch, self._tick)

    def value(self, whole: int) -> datetime:
        # In this order, so that a span of pandas keeps its nanoseconds.
        moment = _span(whole * self._tick) + self._epoch
        return moment if self._zone is None else moment.astimezone(self._zone)


@dataclass
class _Durations:
    tick: int

    def whole(self, value: object) -> int:
        if not isinstance(value, timedelta):
            raise TypeError("give a timedelta")
        return _ticks(value, self.tick)

    def value(self, whole: int) -> timedelta:
        return _span(whole * self.tick)


@dataclass
class _Times:
    tick: int

    def whole(self, value: object) -> int:
        if not isinstance(value, time) or value.tzinfo is not None:
            raise TypeError("give a time without a zone")
        return _ticks(datetime.combine(_WALL_CLOCK_EPOCH, value) - _WALL_CLOCK_EPOCH, self.tick)

    def value(self, whole: int) -> time | timedelta:
        span = _span(whole * self.tick)
        # A time cannot say 24:00, nor a nanosecond.
        return (_WALL_CLOCK_EPOCH + span).time() if type(span) is timedelta and span.days == 0 else span


@dataclass
class _Dates:
    ticks_a_day: int

    def whole(self, value: object) -> int:
        if not isinstance(value, date) or isinstance(value, datetime):
            raise TypeError("give a date")
        return (value.toordinal() - _EPOCH.toordinal()) * self.ticks_a_day

    def value(self, whole: int) -> date:
        return date.fromordinal(_EPOCH.toordinal() + whole // self.ticks_a_day)


@dataclass
class _Decimals:
    precision: int
    scale: int

    def whole(self, value: object) -> int:
        if isinstance(value, bool) or not isinstance(value, Decimal | int | float):
            raise TypeError("give a Decimal")
        # A float stands for the digits that it is printed with.
        numerator, denominator = Decimal(str(value)).as_integer_ratio()
        whole, rest = divmod(numerator * 10 ** max(self.scale, 0), denominator * 10 ** max(-self.scale, 0))
        if rest or abs(whole) >= 10**self.precision:
            raise ValueError("it has too many digits; round it, or give the engine a wider type")
        return int(whole)

    def value(self, whole: int) -> Decimal:
        return Decimal(f"{whole}e{-self.scale}")


_KINDS = {"timestamp": _Timestamps, "duration": _Durations, "time": _Times, "date": _Dates, "decimal": _Decimals}


@cache
def meaning(kind: str, *details: Any) -> object:
    return _KINDS[kind](*details)
