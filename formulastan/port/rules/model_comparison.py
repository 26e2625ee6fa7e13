"""Translation rules for functions that compare or combine several fits."""

import ast

from formulastan.formula.syntax import Call, Node, is_call, unparse
from formulastan.port.argument_binding import bind_arguments
from formulastan.port.rules.api_calls import make_api_call
from formulastan.port.rules.fit_methods import (
    bind_method_arguments,
    translate_keywords,
    translate_method_call,
)
from formulastan.port.translator import Rule, StaticType, Translator, Value

_COMPARISONS = "loo_compare model_weights post_prob pp_average".split()


def _get_model_name(node: Node) -> str:
    while is_call(node, "loo", "waic", "kfold") and node.arguments:
        node = node.arguments[0]
    return unparse(node)


def _translate_comparison(translator: Translator, node: Call) -> Value:
    first_model, arguments = bind_method_arguments(translator, node, "")
    models, keywords = [first_model, *arguments.unnamed], translate_keywords(translator, arguments)
    name = node.function if node.function in _COMPARISONS else "loo_compare"
    if name != node.function:
        keywords["criterion"] = ast.Constant(node.function.lower())
    names = [_get_model_name(model) for model in models]
    if len(set(names)) == len(names) > 1:
        keywords.setdefault("model_names", ast.List([*map(ast.Constant, names)]))
    return Value(make_api_call(translator, name, map(translator.to_python, models), keywords))


def _translate_criterion(translator: Translator, node: Call) -> Value:
    """Translate an information criterion: `loo(a)` is a method call, `loo(a, b)` a comparison."""
    return (_translate_comparison if node.arguments[1:] else translate_method_call)(
        translator, node
    )


def _translate_multi_fit_call(translator: Translator, node: Call) -> Value:
    """Translate `bayes_factor` or `combine_models`."""
    arguments = bind_arguments(node, "x1 x2 log ..." if node.function == "bayes_factor" else "...")
    required_fits = [
        arguments.pop_required(key) for key in ("x1", "x2") if node.function == "bayes_factor"
    ]
    translator.side_effects.needs_draws = True
    fits = [translator.to_python(model) for model in (*required_fits, *arguments.unnamed)]
    code = make_api_call(translator, node.function, fits, translate_keywords(translator, arguments))
    return Value(code, StaticType.UNKNOWN if required_fits else StaticType.FIT)


RULES: dict[str, Rule] = {
    **dict.fromkeys(_COMPARISONS, _translate_comparison),
    **dict.fromkeys(("loo", "LOO", "waic", "WAIC", "kfold"), _translate_criterion),
    **dict.fromkeys(("bayes_factor", "combine_models"), _translate_multi_fit_call),
}
