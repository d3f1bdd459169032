"""Python's dates, times of day, spans and decimals as the whole numbers that Arrow stores, and back.

The native side calls these.
"""

from dataclasses import dataclass
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from typing import Any
from zoneinfo import ZoneInfo

_EPOCH = datetime(1970, 1, 1)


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


def zone(name: str) -> tzinfo | None:
    if name == "UTC":
        return timezone.utc
    return datetime.strptime(name, "%z").tzinfo if name[0] in "+-" else ZoneInfo(name)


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
        return _ticks(datetime.combine(_EPOCH, value) - _EPOCH, self.tick)

    def value(self, whole: int) -> time | timedelta:
        span = _span(whole * self.tick)
        # A time cannot say 24:00, nor a nanosecond.
        return (_EPOCH + span).time() if type(span) is timedelta and span.days == 0 else span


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


_KINDS = {"duration": _Durations, "time": _Times, "date": _Dates, "decimal": _Decimals}


def meaning(kind: str, *details: Any) -> object:
    return _KINDS[kind](*details)
