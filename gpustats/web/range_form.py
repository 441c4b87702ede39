"""The range controls of Overview and Usage: what the URL asks for, and what is wrong with it."""

import time
from collections.abc import Sequence
from datetime import date
from typing import NamedTuple

from gpustats.web import ranges
from gpustats.web.inputs import OPEN_JOB, Inputs


class TimeField(NamedTuple):
    name: str
    label: str
    value: str
    error: str

    @property
    def input_type(self) -> str:
        """A date picker drops whatever is not a date, so a time or a mistake gets a text box."""
        try:
            is_date = not self.value or date.fromisoformat(self.value).isoformat() == self.value
        except ValueError:
            is_date = False
        return "date" if is_date else "text"


class RangeForm:
    """Reads a page's range. While there are `errors`, the page shows its controls and no figures."""

    def __init__(self, inputs: Inputs, default: str, offered: Sequence[str]) -> None:
        self.inputs = inputs
        self.offered = offered
        self.errors = inputs.errors  # shared, so that a refusal here sets the page's status
        self.preset = self._read_preset(default)  # "" for chosen dates
        self.range = ranges.of_preset(self.preset or default, time.time())
        if not self.preset:
            try:
                self.range = ranges.of_dates(inputs.asked, default, time.time())
            except ValueError as error:
                self.refuse("from", str(error))

    def refuse(self, name: str, reason: str) -> None:
        self.errors.setdefault(name, reason.rstrip(".") + ".")

    def _read_preset(self, default: str) -> str:
        if self.typed("from") or self.typed("to"):
            return ""
        preset = self.typed("range").lower() or default
        if preset not in ranges.PRESETS:
            self.refuse("range", f"There is no range {preset[:40]!r}. Choose one of these, or give dates")
            return default
        return preset

    def typed(self, name: str) -> str:
        return self.inputs.typed.get(name, [""])[-1].strip()

    @property
    def current_preset(self) -> str:
        return "" if "range" in self.errors else self.preset

    @property
    def presets(self) -> dict[str, str]:
        shown = {*self.offered, self.preset}
        return {name: label for name, label in ranges.PRESETS.items() if name in shown}

    @property
    def time_fields(self) -> list[TimeField]:
        """From and To. Under a preset they are empty, so that pressing Show keeps the preset."""
        fields = []
        for name, label in (("from", "From"), ("to", "To")):
            value = self.typed(name)
            if value and not self.errors:
                value = self.range.query[name]
            fields.append(TimeField(name, label, value, self.errors.get(name, "")))
        return fields

    @property
    def has_several_clusters(self) -> bool:
        """Whether the figures are of more clusters than the menu could show as chosen."""
        return isinstance(self.inputs.asked.get("cluster"), tuple)

    @property
    def hidden_fields(self) -> list[tuple[str, str]]:
        """The rest of the URL, which pressing Show must keep, but for the open job."""
        not_kept = ["range", "from", "to", OPEN_JOB]
        if not self.has_several_clusters:
            not_kept.append("cluster")
        fields = []
        if self.typed("range") and self.current_preset:
            fields.append(("range", self.preset))
        for name, values in self.inputs.typed.items():
            if name not in not_kept:
                fields.extend((name, value) for value in values)
        return fields
