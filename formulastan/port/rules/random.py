"""Translation rules for random number generators. Like fits, they take seeds from `set.seed`."""

import ast

from formulastan.errors import UnsupportedError
from formulastan.formula.syntax import Call
from formulastan.port.rules.base import make_runtime_rule
from formulastan.port.rules.models import add_seed
from formulastan.port.translator import Rule, StaticType, Translator, Value

RANDOM_FUNCTIONS = ("rnorm", "runif", "rpois", "rbinom")


def _translate_random_call(translator: Translator, node: Call) -> Value:
    if "seed" in dict(node.keywords):
        raise UnsupportedError(f"{node.function}() takes no seed.", hint="Use set.seed().")
    value = make_runtime_rule(node.function, StaticType.NUMBERS)(translator, node)
    assert isinstance(value.code, ast.Call)
    value.code.keywords += [ast.keyword(*pair) for pair in add_seed(translator, {}).items()]
    translator.side_effects.comments.append("These random numbers are not the ones that R draws.")
    return value


RULES: dict[str, Rule] = dict.fromkeys(RANDOM_FUNCTIONS, _translate_random_call)
