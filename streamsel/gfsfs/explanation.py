"""The explanation of the decision on one column."""

from typing import Any, Literal, Self

import msgspec

from streamsel.gfsfs.events import FeatureSelected, LeakReason

Outcome = Literal[
    "selected",
    "pinned",
    "whole_group",
    "irrelevant",
    "not_significant",
    "redundant",
    "group_redundant",
    "over_cap",
    "unjudged",
]

LEAK_PREDICATES: dict[LeakReason | None, str] = {
    "near_copy": "nearly determines the target by itself",
    "target_encoding": "has values that are means of the target over the same rows",
    None: "probably contains the target",
}
"""Completes a sentence about a suspected leak. The key None is for an unknown reason."""


class Explanation(msgspec.Struct, frozen=True, kw_only=True):
    """The decision on one column. It prints as text.

    Attributes
    ----------
    feature : str
    outcome : str
        One of the outcomes in docs/python.md.
    bits, p_value : float or None
        The column's mutual information with the target, and its p-value. None if it was not tested.
    other : str or None
        The member or group that caused its rejection or removal. For a selected column, its partner
        in an interaction, or its whole group.
    displaced : bool
        Whether it was selected until `other` arrived.
    residual_bits : float or None
        For a candidate that is not selected, its conditional mutual information given the
        selection at the time of the decision.
    conditional_bits : float or None
        For a selected column, what it adds to all the others. Otherwise `residual_bits`.
    suspected_leak : {"near_copy", "target_encoding"} or None
        For a selected column, why it probably contains the target.
    """

    feature: str
    outcome: Outcome
    bits: float | None = None
    p_value: float | None = None
    other: str | None = None
    displaced: bool = False
    residual_bits: float | None = None
    conditional_bits: float | None = None
    suspected_leak: LeakReason | None = None

    @classmethod
    def from_event(cls, event: FeatureSelected, conditional_bits: float | None) -> Self:
        """Explain the column that `event` selected."""
        reason = event.reason
        return cls(
            feature=event.feature,
            outcome=reason if reason == "pinned" or reason == "whole_group" else "selected",
            bits=event.bits,
            p_value=event.p_value,
            other=event.group if reason == "whole_group" else event.partner,
            conditional_bits=conditional_bits,
            suspected_leak=event.suspected_leak,
        )

    def __str__(self) -> str:
        if self.outcome == "unjudged":
            return (
                f"{self.feature!r} was not evaluated: coverage was reached, or its group is open."
            )
        statistics = f"{_format_bits(self.bits)}, p {format_p_value(self.p_value or 0.0, '= ')}"
        text = f"{self.feature!r} ({statistics}) {self._describe_outcome()}."
        if reason := self.suspected_leak:
            text += f" It is a suspected leak ({reason}): it {LEAK_PREDICATES[reason]}."
        return text

    def _repr_pretty_(self, printer: Any, _cycle: bool) -> None:
        printer.text(str(self))

    def _describe_outcome(self) -> str:
        residual = _format_bits(self.residual_bits)
        other = ("group " if self.outcome == "group_redundant" else "") + repr(self.other)
        match self.outcome, self.displaced:
            case "selected", _:
                text = f"is selected together with {other}" if self.other else "is selected"
                if self.conditional_bits is None:
                    return text
                return f"{text}, and adds {_format_bits(self.conditional_bits)} to the others"
            case "pinned", _:
                return "is selected because it was pinned"
            case "whole_group", _:
                return f"is selected with its whole group {other}; the statistics are the group's"
            case "irrelevant", _ if self.p_value == 1:
                return "is irrelevant: it has no information, like a constant, id or row number"
            case "irrelevant", _:
                return "is irrelevant: it is not significant after multiple-testing correction"
            case "not_significant", _:
                return "passed screening, but is not significant among all the columns so far"
            case _, True if self.residual_bits is None:
                return f"was deselected with its whole group, which was displaced by {other}"
            case "over_cap", True:
                return f"was evicted at the cap by {other}: it adds {residual} to the selection"
            case "over_cap", False:
                return f"is relevant, but over the cap: it adds {residual} to the selection"
            case _, True:
                return f"was displaced by {other}: it adds {residual} to the selection"
            case _:
                return f"is redundant: it adds {residual} to the selection, which has {other}"


def format_p_value(p_value: float, prefix: str = "") -> str:
    """Format a p-value after `prefix`, or as an upper bound if it may have underflowed."""
    return f"{prefix}{p_value:.2g}" if p_value > 1e-300 else "< 1e-300"


def _format_bits(bits: float | None) -> str:
    return f"{max(0.0, bits or 0.0):.4f} bits"
