"""Days are ISO strings, which sort in order. Times are minutes after midnight."""

from datetime import date, timedelta

Day = str


def add(day: Day, days: int) -> Day:
    return (date.fromisoformat(day) + timedelta(days)).isoformat()


def between(start: Day, end: Day) -> int:
    return (date.fromisoformat(end) - date.fromisoformat(start)).days


def clock(time: int) -> str:
    return f"{time // 60:02}:{time % 60:02}"
