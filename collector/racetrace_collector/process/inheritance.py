"""How tracing reaches every child process, whatever environment it is given. children.c applies these rules there."""

import os
from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import NamedTuple

RULES_VARIABLE = "RACETRACE_RULES"
RULE_START = "\x1f"


class Action(StrEnum):
    SET = "S"
    """Unless the variable has a value."""
    PREPEND = "P"
    APPEND = "A"
    """To a list with colons between its items, unless it is there."""


class Rule(NamedTuple):
    action: Action
    name: str
    value: str


def encode(rules: Iterable[Rule]) -> str:
    return "".join(f"{RULE_START}{rule.action}{rule.name}={rule.value}" for rule in rules)


def traced_environment(given: Mapping[str, str], rules: str) -> dict[str, str]:
    """`given`, with all that a traced process needs. Rules that it carries itself come from an inner racetrace."""
    environment = {RULES_VARIABLE: rules, **given}
    for rule in environment[RULES_VARIABLE].split(RULE_START)[1:]:
        action, (name, _, value) = rule[0], rule[1:].partition("=")
        if not (old := environment.get(name)):
            environment[name] = value
        elif action != Action.SET and value not in old:
            environment[name] = os.pathsep.join((value, old) if action == Action.PREPEND else (old, value))
    return environment
