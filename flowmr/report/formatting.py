"""Formats numbers, durations and names for people to read."""


def number(value: float) -> str:
    """
    >>> number(1234567), number(1234.5678), number(0.000012345)
    ('1,234,567', '1,234.57', '1.23e-05')
    """
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:,.2f}" if 1 <= abs(value) < 1e15 else f"{value:.3g}"


def duration(seconds: float) -> str:
    """
    >>> [duration(seconds) for seconds in (0.0123, 1.234, 119.9, 7300)]
    ['12 ms', '1.2 s', '2 min 0 s', '2 h 1 min']
    """
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    minutes, rest = divmod(round(seconds), 60)
    if minutes == 0:
        return f"{seconds:.1f} s"
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def clipped(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def rounded(count: float) -> str:
    """
    >>> [rounded(count) for count in (12, 1234, 999_999, 56_700_000)]
    ['12', '1.2k', '1.0M', '56.7M']
    """
    for unit, size in (("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if count >= size * 0.99995:
            return f"{count / size:.1f}{unit}"
    return f"{count:.0f}"
