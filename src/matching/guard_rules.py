"""Where in a document the guard has work to do, in the form that a plan carries."""

import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

# In place of a language's number: strings that can always grow, so only a whole one can repeat.
ENDLESS = -1


class Site(NamedTuple):
    """One kind of object or array in the schema. Its children are the names of other sites.

    A language is a numbered set of texts in `GuardRules.grammar`: those that a key or a unique item
    can be. From it the guard learns when a prefix can only lead to a duplicate.
    """

    is_object: bool
    named: Mapping[str, Sequence[str]]  # By declared key, or by position in a tuple.
    others: Sequence[str]
    # An object's undeclared keys; a set's items by position, the last for all the rest.
    languages: Sequence[int] = ()


class GuardRules(NamedTuple):
    """The sites of one schema, and those at its root. A plan carries them as JSON text."""

    roots: Sequence[str] = ()
    sites: Mapping[str, Site] = {}
    grammar: str = ""  # Of all the languages, each behind its selector.
    any_order: bool = False  # Whether some object can have its keys in several orders.

    def dump(self) -> str:
        return json.dumps(self, ensure_ascii=False, separators=(",", ":"))

    @classmethod
    def load(cls, text: str) -> "GuardRules":
        rules = cls(*json.loads(text))
        return rules._replace(sites={name: Site(*site) for name, site in rules.sites.items()})
