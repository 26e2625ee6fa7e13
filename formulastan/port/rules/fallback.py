"""Fallback rules for the other supported brms functions. Only the first argument may be unnamed."""

import formulastan
from formulastan.fit import Fit
from formulastan.formula.syntax import Call
from formulastan.port.argument_binding import bind_arguments
from formulastan.port.brms_exports import BRMS_EXPORTS
from formulastan.port.rules.api_calls import make_api_call
from formulastan.port.rules.fit_methods import translate_keywords, translate_method_call
from formulastan.port.translator import Rule, Translator, Value


def _translate_function_call(translator: Translator, node: Call) -> Value:
    arguments = bind_arguments(node, "x ...")
    first_argument = translator.to_python(arguments.pop_required("x"))
    arguments.reject_unnamed()
    return Value(
        make_api_call(
            translator, node.function, [first_argument], translate_keywords(translator, arguments)
        )
    )


RULES: dict[str, Rule] = {
    **{name: _translate_function_call for name in dir(formulastan) if name in BRMS_EXPORTS},
    **{name: translate_method_call for name in BRMS_EXPORTS if callable(getattr(Fit, name, None))},
}
