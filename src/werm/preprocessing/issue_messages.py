"""Describe the columns that screening dropped, or kept although they may not be features."""

from collections import defaultdict
from collections.abc import Hashable, Mapping

from werm.preprocessing.screening import REPORTED_ISSUES, ColumnIssue
from werm.utils.messages import format_items


def format_issue_warnings(
    dropped: Mapping[Hashable, str], suspects: Mapping[Hashable, str], include_option: str | None
) -> list[str]:
    """Describe the inferences that a user should check.

    Args:
        dropped: For each dropped column, the value of its `ColumnIssue`.
        suspects: The same for the columns that are used.
        include_option: The name of the option that overrides them, if the caller has one.
    """
    messages = [
        f"Dropped: {names} ({reason}).{_format_override_hint(reason, include_option)}"
        for reason, names in _group_by_reason(dropped).items()
        if reason in REPORTED_ISSUES
    ]
    hint = f", and otherwise name it in {include_option}" if include_option else ""
    return messages + [
        f"Used as a feature: {names} ({reason}). Leave it out if it is not one{hint}."
        for reason, names in _group_by_reason(suspects).items()
    ]


def format_issue_notes(dropped: Mapping[Hashable, str]) -> list[str]:
    """Describe the `dropped` columns that need no warning, such as constants."""
    return [
        f"Dropped: {names} ({reason})."
        for reason, names in _group_by_reason(dropped).items()
        if reason not in REPORTED_ISSUES
    ]


def _format_override_hint(reason: str, include_option: str | None) -> str:
    if not include_option or reason == ColumnIssue.NO_FREQUENT_TERM:
        return ""
    hint = f" To use such a column, name it in {include_option}."
    if reason == ColumnIssue.DISTINCT_TEXT:
        hint += f" To use its words, name it in {include_option.replace('include', 'text')}."
    return hint


def _group_by_reason(reasons: Mapping[Hashable, str]) -> dict[str, str]:
    names = defaultdict(list)
    for name, reason in reasons.items():
        names[reason].append(repr(name))
    return {reason: format_items(group) for reason, group in names.items()}
