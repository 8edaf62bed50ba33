"""Findings and outcomes back from the JSON in which the cache keeps them."""

from __future__ import annotations

from typing import Any

from numlint.model.finding import Edit, Finding, Fix, Note, Outcome, Proof, Span


def finding_from(data: dict[str, Any]) -> Finding:
    return Finding(
        **_fields(
            data,
            span=Span(*data["span"]),
            notes=tuple(Note(Span(*span), *rest) for span, *rest in data["notes"]),
            fixes=tuple(map(_fix_from, data["fixes"])),
            outcome=outcome_from(data["outcome"]),
        )
    )


def outcome_from(data: dict[str, Any]) -> Outcome:
    return Outcome(**_fields(data, proof=data["proof"] and Proof(**_fields(data["proof"]))))


def _fix_from(data: dict[str, Any]) -> Fix:
    return Fix(**_fields(data, edits=tuple(Edit(Span(*span), text) for span, text in data["edits"])))


def _fields(data: dict[str, Any], **decoded: object) -> dict[str, Any]:
    return {name: _with_tuples(value) for name, value in data.items()} | decoded


def _with_tuples(value: object) -> object:
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value
