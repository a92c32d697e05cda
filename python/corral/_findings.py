"""The findings of a run: what to know before trusting its results."""

from typing import Any, NamedTuple

from . import _native

MAX_LISTED_RECORDINGS = 5


class Finding(NamedTuple):
    """A row of `Results.findings`."""

    kind: str
    """The category, such as `line_noise`. Unlike the message, it is stable between versions."""
    message: str
    recordings: tuple[str, ...] = ()
    """In a study, the names of the recordings that have the finding."""

    def __str__(self) -> str:
        names = list(self.recordings[:MAX_LISTED_RECORDINGS])
        if len(self.recordings) > len(names):
            names.append(f"and {len(self.recordings) - len(names)} more")
        return f"{', '.join(names)}: {self.message}" if names else self.message


class QualityWarning(UserWarning):
    """What corral assumed or left out, or what in the signal may distort the results."""

    @property
    def finding(self) -> Finding:
        """The finding that caused the warning."""
        finding: Finding = self.args[0]
        return finding


def list_findings(record: dict[str, Any]) -> list[Finding]:
    """Return the findings in the contents of a `run.json`."""
    return [
        Finding(entry["kind"], _native.rewrite_flags(entry["message"]), tuple(entry.get("recordings", ())))
        for entry in record["findings"]
    ]
