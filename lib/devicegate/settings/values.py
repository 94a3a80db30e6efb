"""The kinds of value that settings hold, read as people write them."""

import re
import unicodedata
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Annotated, Any, NamedTuple
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, PlainValidator, model_validator
from pydantic.alias_generators import to_camel

from devicegate.durations import parse_duration
from devicegate.refusal import did_you_mean, quoted


class Scalar(str):
    """An unquoted YAML number, date or boolean. Text settings keep its spelling: version 17.10 is not 17.1."""

    value: object


class Rate(NamedTuple):
    limit: int
    window_ms: int


def fold(name: str) -> str:
    """A name without its letter case, spaces, dashes and underscores."""
    return re.sub(r"[\s_-]", "", name).lower()


class Section(BaseModel):
    """A closed group of settings. An empty value means the default."""

    model_config = ConfigDict(
        alias_generator=to_camel, frozen=True, str_strip_whitespace=True, coerce_numbers_to_str=True, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _known_names(cls, given: Any) -> Any:
        if given is None:
            return {}
        if not isinstance(given, dict):
            return given
        names = _ALIASES.get(cls) or _ALIASES.setdefault(cls, {fold(n): to_camel(n) for n in cls.model_fields})
        cleaned: dict[str, Any] = {}
        for name, value in given.items():
            alias = names.get(fold(str(name)))
            if alias is None:
                raise ValueError(_unknown(str(name), value, names.values()))
            if alias in cleaned:
                raise ValueError(f"{alias} is given twice")
            if value is not None:
                cleaned[alias] = value.strip() if isinstance(value, str) else value
        return cleaned


_ALIASES: dict[type, dict[str, str]] = {}


def _unknown(name: str, value: object, known: Iterable[str]) -> str:
    # In `{secret:abc}` and `{secret: a,bc}`, YAML reads the secret, or its end, as a name without a value.
    near = did_you_mean(name, known)
    if value is None or ":" in name or "=" in name:
        return (
            f"an entry has an unknown name and no value.{near} "
            "Write `name: value` with the space, and put quotes around a value with a comma."
        )
    return f"there is no setting {quoted(name)}.{near}"


def _rate(given: object) -> Rate | None:
    text = str(given).strip().lower()
    if text in ("0", "off", "false"):
        return None
    limit, _, window = (part.strip() for part in text.partition("/"))
    if not limit.isdecimal() or not window:
        raise ValueError("write it as calls/milliseconds, such as 120/60000, or as 120/1m")
    window_ms = int(window) if window.isdecimal() else round(parse_duration(window) * 1000)
    if int(limit) < 1 or window_ms < 1:
        raise ValueError("both numbers must be at least 1; leave the setting out for no limit")
    return Rate(int(limit), window_ms)


def _words(given: object) -> object:
    return given.replace(",", " ").split() if isinstance(given, str) else given


def _one_or_many(given: object) -> object:
    return [given] if isinstance(given, str | dict) else given


def _lower(given: object) -> object:
    return given.strip().lower() if isinstance(given, str) else given


def _typed(given: object) -> object:
    if isinstance(given, dict):
        return {str(name): _typed(value) for name, value in given.items()}
    if isinstance(given, list):
        return [_typed(value) for value in given]
    return given.value if isinstance(given, Scalar) else given


def _http_url(url: str) -> str:
    try:
        parts = urlsplit(url)
        good = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        good = False
    if not good or re.search(r"\s", url):
        raise ValueError("must be an http:// or https:// URL")
    return url


def _name(name: str) -> str:
    name = unicodedata.normalize("NFC", name)
    if not re.fullmatch(r"\w[\w .@()+-]{0,127}", name):
        raise ValueError("must start with a letter or digit, and hold only those, spaces and . _ - @ + ( )")
    return name


def _utc(moment: datetime) -> datetime:
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


Seconds = Annotated[float, PlainValidator(lambda given: parse_duration(str(given)))]
RateLimit = Annotated[Rate | None, PlainValidator(_rate)]
Words = Annotated[tuple[str, ...], BeforeValidator(_words)]
OneOrMany = BeforeValidator(_one_or_many)
Lower = BeforeValidator(_lower)
Capabilities = Annotated[dict[str, Any], BeforeValidator(_typed)]
HttpUrl = Annotated[str, AfterValidator(_http_url)]
Name = Annotated[str, AfterValidator(_name)]
Moment = Annotated[datetime, AfterValidator(_utc)]
