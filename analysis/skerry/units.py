"""Bandwidths, times and sizes, spelled as the program spells them."""

import math
import re

from skerry.errors import InputError

NUMBER = r"(?:\d+(?:_\d+)*\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
PREFIXES = {"": 1, "k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12, "ki": 2**10, "mi": 2**20, "gi": 2**30}
WEIGHT_SUFFIXES = {"": 1, "k": 1e3, "m": 1e6, "b": 1e9, "g": 1e9, "t": 1e12}
DAY = 86400
YEAR = 365.25 * DAY
SECONDS = {
    name: factor
    for factor, names in {
        1e-9: "ns",
        1e-6: "us µs",
        1e-3: "ms",
        1: "s sec secs second seconds",
        60: "min mins minute minutes",
        3600: "h hour hours",
        DAY: "d",
    }.items()
    for name in names.split()
}


def _split(text: str) -> tuple[float, str]:
    found = re.fullmatch(rf"\+?({NUMBER})\s*(\D*)", text.strip())
    return (float(found[1]), found[2]) if found else (math.nan, "")


def _bits(unit: str) -> float:
    # The case of a lone b counts only where the writer has minded the case of the prefix too.
    minds_case = unit != "kb/s" and (len(unit) <= 3 or unit[0] == "k" or unit[0].isupper())
    spellings = {"(?i:bits?/s|bit)|bps": 1, "(?i:bytes?/s)": 8} | (
        {"b/s": 1, "B/s|Bps": 8} if minds_case else {}
    )
    for spelling, bits in spellings.items():
        if found := re.fullmatch(rf"(\w*?)(?:{spelling})", unit):
            return bits * PREFIXES.get(found[1].lower(), math.nan)
    return math.nan


def parse_bandwidth(text: str) -> float:
    """In bits per second."""
    number, unit = _split(str(text))
    if not 1 <= (value := number * _bits(unit)) < math.inf:
        raise InputError(f"a bandwidth needs a clear unit, as in 100Mbit/s or 12.5MB/s, got {text!r}")
    return value


def parse_seconds(text: str) -> float:
    number, unit = _split(str(text))
    if not math.isfinite(value := number * SECONDS.get(unit.lower(), math.nan)):
        raise InputError(f"a time needs a unit, as in 50ms or 0.1s, got {text!r}")
    return value


def parse_weights(value: float | str) -> int:
    """A model's size, such as 8e9, 8B or 35,000,000."""
    text = str(value).strip()
    # No model has a fraction of a weight, so groups of three digits are thousands.
    if grouped := re.fullmatch(r"([1-9]\d{0,2}([,.'\u2019\s])\d{3}(?:\2\d{3})*)(?:(?!\2)[.,]0+)?", text):
        text = re.sub(r"\D", "", grouped[1])
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}\s*[a-zA-Z]", text):
        raise InputError(f"the comma in {value!r} may mark thousands or decimals; write all its digits")
    number, unit = _split(text.replace(",", "."))
    count = number * WEIGHT_SUFFIXES.get(unit.lower(), math.nan)
    if not 1 <= count < 1e18 or (count < 1e4 and not math.isclose(count, round(count))):
        raise InputError(f"a number of weights is written as 8e9, 8B or 8000000000, got {value!r}")
    return round(count)


def format_weights(count: float) -> str:
    rounded = float(f"{count:.3g}")
    suffix = next((name for name in "TBMk" if rounded >= WEIGHT_SUFFIXES[name.lower()]), "")
    return f"{rounded / WEIGHT_SUFFIXES[suffix.lower()]:g}{suffix}"


def format_bytes(count: float) -> str:
    for unit, size in {"TB": 1e12, "GB": 1e9, "MB": 1e6, "kB": 1e3}.items():
        if count >= size:
            return f"{count / size:,.1f} {unit}"
    return f"{count:.0f} B"


def format_bandwidth(bits_per_s: float) -> str:
    size, prefix = next(
        ((size, p) for size, p in [(1e9, "G"), (1e6, "M"), (1e3, "k")] if bits_per_s >= size), (1, "")
    )
    return f"{bits_per_s / size:.12g}{prefix}bit/s"


def _three_digits(value: float) -> str:
    return f"{value:.{max(0, 2 - math.floor(math.log10(value / 0.9995)))}f}"


def duration_unit(seconds: float) -> tuple[float, str]:
    """The factor and the unit of a duration under a minute."""
    return (1e6, "µs") if 0 < seconds < 1e-3 else (1e3, "ms") if seconds < 1 else (1, "s")


def format_duration(seconds: float) -> str:
    """For people, as the program prints it: 50.0 ms, 30.2 s, 4m05s, 1h02m or 3.50 days."""
    if not math.isfinite(seconds):
        return "-"
    if seconds < 60:
        factor, unit = duration_unit(seconds)
        return f"{seconds * factor:.1f} {unit}"
    if seconds >= 2 * YEAR:
        return f"{_three_digits(seconds / YEAR)} years"
    if seconds >= 2 * DAY:
        return f"{_three_digits(seconds / DAY)} days"
    minutes, rest = divmod(math.floor(seconds + 0.5), 60)
    return f"{minutes}m{rest:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


def format_exact_duration(seconds: float) -> str:
    """The same with any further digits that it has, since a rounded setting would pass for another."""
    if seconds < 60:
        factor, unit = duration_unit(seconds)
        return f"{round(float(seconds * factor), 9)} {unit}"
    minutes, rest = divmod(round(seconds, 6), 60)
    hours, minutes = divmod(int(minutes), 60)
    if seconds >= 2 * DAY and seconds % DAY == 0 and seconds < 2 * YEAR:
        return format_duration(seconds)
    last = f"{rest:09.6f}".rstrip("0").rstrip(".") + "s"
    return f"{hours}h{minutes:02}m{last if rest else ''}" if hours else f"{minutes}m{last}"


def format_seconds(seconds: float) -> str:
    """As the value of an option."""
    return f"{seconds:.12g}s" if round(seconds, 12) >= 1 else f"{1e3 * seconds:.12g}ms"
