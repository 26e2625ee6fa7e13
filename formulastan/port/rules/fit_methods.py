"""Translation rules for methods of a fit: `summary(fit)` becomes `fit.summary()`."""

import ast

from formulastan.errors import UnsupportedError
from formulastan.fit import Fit
from formulastan.formula.syntax import Call, Literal, Name, Node, is_call, unparse
from formulastan.plots.conditional_effects import ConditionalEffects
from formulastan.port.argument_binding import BoundArguments, bind_arguments
from formulastan.port.python_ast import make_call, make_call_from
from formulastan.port.rules.api_calls import check_keywords, escape_keyword, make_api_call
from formulastan.port.rules.base import make_runtime_rule
from formulastan.port.rules.files import record_saved_fit, translate_fit_file
from formulastan.port.rules.models import add_seed, build_contrasts_keyword, translate_brm_keywords
from formulastan.port.translator import Rule, StaticType, Translator, Value, unwrap_estimates
from formulastan.validation import get_signature

# For each method: the parameters that follow the fit, in brms's order.
_METHOD_PARAMETERS = {
    "summary": "priors prob robust mc_se",
    "fixef": "summary robust probs pars",
    "ranef": "summary robust probs pars groups",
    "coef": "summary robust probs",
    "VarCorr": "sigma summary robust probs",
    "fitted": "newdata re_formula scale resp dpar nlpar ndraws draw_ids sort summary robust probs",
    "predict": """
        newdata re_formula transform resp negative_rt ndraws draw_ids sort ntrys cores summary
        robust probs
    """,
    "residuals": "newdata re_formula method type resp ndraws draw_ids sort summary robust probs",
    "posterior_epred": "newdata re_formula re.form resp dpar nlpar ndraws draw_ids",
    "posterior_predict": "newdata re_formula re.form transform resp negative_rt ndraws draw_ids",
    "posterior_linpred": "transform newdata re_formula re.form resp dpar nlpar incl_thres ndraws",
    "log_lik": "newdata re_formula resp ndraws draw_ids",
    "predictive_error": "newdata re_formula re.form method resp ndraws draw_ids",
    "predictive_interval": "prob",
    "posterior_interval": "pars variable prob",
    "pp_check": "type ndraws prefix group x newdata resp draw_ids",
    "pp_mixture": "newdata re_formula resp ndraws draw_ids",
    "conditional_effects": "effects conditions int_conditions re_formula prob robust method",
    "conditional_smooths": "smooths int_conditions prob spaghetti surface resolution too_far",
    "hypothesis": "hypothesis class group scope alpha robust seed",
    "plot": "pars combo nvariables N variable regex fixed bins",
    "mcmc_plot": "pars type variable regex fixed",
    "pairs": "pars variable regex fixed",
    "posterior_summary": "pars variable probs robust",
    "as_draws_df": "variable regex inc_warmup",
    "prior_draws": "variable pars",
    "add_criterion": "criterion model_name overwrite file",
    "reloo": "loo k_threshold",
    **dict.fromkeys(("bayes_R2", "loo_R2"), "resp summary robust probs"),
    **dict.fromkeys(("rhat", "neff_ratio", "nuts_params"), "pars"),
    **dict.fromkeys(("loo", "waic", "kfold", "bridge_sampler", "prior_summary"), ""),
    **dict.fromkeys(("variables", "ndraws", "nobs", "ngrps", "nchains", "niterations"), ""),
    **dict.fromkeys(("epred_draws", "predicted_draws", "linpred_draws"), "newdata"),
    **dict.fromkeys(("spread_draws", "gather_draws"), ""),
}
_METHOD_ALIASES = {
    "marginal_effects": "conditional_effects",
    "marginal_smooths": "conditional_smooths",
    "stanplot": "mcmc_plot",
    "prior_samples": "prior_draws",
    "parnames": "variables",
    "get_variables": "variables",
    "nsamples": "ndraws",
    "pp_expect": "posterior_epred",
    "LOO": "loo",
    "WAIC": "waic",
    "tidy_draws": "as_draws_df",
    **{f"add_{name}_draws": f"{name}_draws" for name in ("epred", "predicted", "linpred")},
}
"""Aliases of the methods of a fit."""
_DEPRECATED_ARGUMENTS = {"nsamples": "ndraws", "subset": "draw_ids", "re.form": "re_formula"}
_PLOT_METHODS = ("plot", "mcmc_plot", "pairs", "pp_check")
_RANDOM_METHODS = "predict posterior_predict predicted_draws pp_check kfold bridge_sampler".split()
_POSITIONAL_ARGUMENTS = ("hypothesis", "criterion", "effects")
_METHODS_WITH_OTHER_KEYWORDS = ("pp_check", "mcmc_plot", "kfold", "reloo", "add_criterion")
_NO_OP_ARGUMENTS = ("ask", "newpage", "cores", "save_psis", "silent", "theme", "widths")
_RESULT_TYPES = {
    **dict.fromkeys(_PLOT_METHODS, StaticType.INVISIBLE),
    **dict.fromkeys(("conditional_effects", "conditional_smooths"), StaticType.CONDITIONAL_EFFECTS),
    **dict.fromkeys(("ndraws", "nobs"), StaticType.NUMBER),
    **dict.fromkeys(
        ("summary", "loo", "waic", "kfold", "hypothesis", "bridge_sampler"), StaticType.RESULT
    ),
    "add_criterion": StaticType.FIT,
    "variables": StaticType.VECTOR,
    "prior_summary": StaticType.PRIOR_TABLE,
}


def bind_method_arguments(
    translator: Translator, node: Call, parameters: str
) -> tuple[Node, BoundArguments]:
    """Bind a generic's arguments. Return its fit (`x`, `object` or `model`) and the rest."""
    object_names = ("object", "model") if node.function == "pp_check" else ("object", "model", "x")
    object_name = next((key for key, _ in node.keywords if key in object_names), "object")
    is_added_to_data = node.function.startswith("add_") and parameters == "newdata"
    order = ["newdata", object_name] if is_added_to_data else [object_name, *parameters.split()]
    arguments = bind_arguments(node, [*order, "..."])
    translator.side_effects.needs_draws = True
    return arguments.pop_required(object_name), arguments


def _translate_fit_argument(translator: Translator, node: Call, receiver: Node) -> Value:
    value = translator.translate(receiver)
    if value.type not in (StaticType.FIT, StaticType.UNKNOWN) and not is_call(receiver, "[[", "$"):
        raise UnsupportedError(f"{node.function}() is supported only for a fit.")
    return value


def translate_keywords(translator: Translator, arguments: BoundArguments) -> dict[str, ast.expr]:
    """Translate a method's named arguments, converting deprecated names and omitting no-ops."""
    keywords: dict[str, ast.expr] = {}
    for key, value in arguments.named.items():
        name = escape_keyword(_DEPRECATED_ARGUMENTS.get(key, key))
        if key in _NO_OP_ARGUMENTS:
            translator.omit_argument(key, value)
        elif name == "compare":  # Several fits are always compared.
            if not translator.evaluate_bool(value):
                raise UnsupportedError("compare = FALSE is not supported.")
        elif name == "file":
            keywords[name] = translate_fit_file(translator, value)
        elif name == "re_formula" and unparse(value) == "NA":
            keywords[name] = ast.Constant("~0")
        else:
            keywords[name] = translator.to_python(value)
    return keywords


def _format_variable(node: Node) -> str:
    """Write a variable of `spread_draws` without the backticks that R's syntax needs."""
    match node:
        case Literal(str(text)) | Name(text):
            return text
        case Call("[", (variable, *indices)):
            return f"{_format_variable(variable)}[{', '.join(map(_format_variable, indices))}]"
    return unparse(node)


def translate_method_call(translator: Translator, node: Call) -> Value:
    """Translate a call to a brms generic as a call to the corresponding method of `Fit`."""
    name = _METHOD_ALIASES.get(node.function, node.function)
    if not hasattr(Fit, name):
        raise UnsupportedError(f"brms's {node.function}() is not supported.")
    method, parameters = getattr(Fit, name), _METHOD_PARAMETERS.get(name, "")
    receiver, arguments = bind_method_arguments(translator, node, parameters)
    fit, method_parameters = (
        _translate_fit_argument(translator, node, receiver),
        get_signature(method).parameters,
    )
    if name not in ("spread_draws", "gather_draws"):
        arguments.reject_unnamed()
    variables = [ast.Constant(_format_variable(variable)) for variable in arguments.unnamed]
    keywords = translate_keywords(translator, arguments)
    if (
        "pars" in keywords and "variable" in method_parameters and "pars" not in method_parameters
    ):  # `pars` holds regexes.
        keywords["variable"] = keywords.pop("pars")
        if name != "prior_draws":
            is_exact = "fixed" in keywords and translator.evaluate_bool(
                arguments.pop_required("fixed")
            )
            keywords.pop("fixed", None)
            keywords["regex"] = ast.Constant(not is_exact)
    has_var_keyword = any(
        parameter.kind is parameter.VAR_KEYWORD for parameter in method_parameters.values()
    )
    functions = (
        [method, Fit.predictions]
        if has_var_keyword and name not in _METHODS_WITH_OTHER_KEYWORDS
        else [method]
    )
    check_keywords(node.function, keywords, *functions)
    is_random = not keywords.keys().isdisjoint(["ndraws", "allow_new_levels"])
    if name in _RANDOM_METHODS or (is_random and ("seed" in method_parameters or has_var_keyword)):
        keywords = add_seed(translator, keywords)
    positional = [
        keywords.pop(key)
        for key in _POSITIONAL_ARGUMENTS
        if key in keywords and key in [*method_parameters][:2]
    ]
    code = make_call_from(ast.Attribute(fit.code, name), [*variables, *positional], keywords)
    return Value(code, _RESULT_TYPES.get(name, StaticType.UNKNOWN))


def _translate_update(translator: Translator, node: Call) -> Value:
    receiver, arguments = bind_method_arguments(translator, node, "formula. newdata recompile")
    original, change = translator.translate(receiver), arguments.named.pop("formula.", None)
    changes = [translator.to_python(change)] if change else []
    if original.type in (StaticType.FORMULA, StaticType.COMPONENT):
        arguments.reject_remaining()
        return Value(
            translator.call_r("update_formula", original.code, *changes), StaticType.COMPONENT
        )
    keywords = {}
    if "newdata" in arguments.named:
        data = translator.translate(arguments.pop_required("newdata"))
        keywords = {"newdata": data.code} | build_contrasts_keyword(
            translator, data.contrasts, change
        )
    keywords |= add_seed(translator, translate_brm_keywords(translator, arguments))
    translator.side_effects.runs_sampler = True
    return Value(
        make_call_from(ast.Attribute(original.code, "update"), changes, keywords), StaticType.FIT
    )


def _translate_plot(translator: Translator, node: Call) -> Value:
    receiver, arguments = bind_method_arguments(translator, node, "")
    if (value := translator.translate(receiver)).type is not StaticType.CONDITIONAL_EFFECTS:
        if value.type is StaticType.UNKNOWN and isinstance(receiver, Call):
            raise UnsupportedError("plot() is supported only for a fit or its conditional effects.")
        return translate_method_call(translator, node)
    arguments.reject_unnamed()
    check_keywords(
        "plot", keywords := translate_keywords(translator, arguments), ConditionalEffects.plot
    )
    return Value(
        make_call_from(ast.Attribute(value.code, "plot"), [], keywords), StaticType.INVISIBLE
    )


def auto_print(translator: Translator, value: Value) -> Value:
    """Translate R's auto-printing of a value that is not assigned."""
    if value.type is StaticType.CONDITIONAL_EFFECTS:
        return Value(make_call(ast.Attribute(value.code, "plot")), StaticType.INVISIBLE)
    if value.type is StaticType.INVISIBLE:
        return value
    code = unwrap_estimates(value.code) or value.code
    return Value(translator.call_builtin("print", code), StaticType.INVISIBLE)


def _translate_print(translator: Translator, node: Call) -> Value:
    arguments = bind_arguments(node, "x digits simplify")
    receiver = arguments.pop_required("x")
    for name, value in arguments.named.items():
        translator.omit_argument(name, value)
    return auto_print(translator, translator.translate(receiver))


def _translate_posterior_summary(translator: Translator, node: Call) -> Value:
    """Translate `posterior_summary` of either a fit or a table of draws."""
    receiver, arguments = bind_method_arguments(translator, node, "probs robust")
    if (value := translator.translate(receiver)).type is StaticType.FIT or {*arguments.named} - {
        "probs",
        "robust",
    }:
        return translate_method_call(translator, node)
    return Value(
        make_api_call(
            translator, "posterior_summary", [value.code], translate_keywords(translator, arguments)
        )
    )


def _translate_table_conversion(translator: Translator, node: Call) -> Value:
    value = translator.translate(bind_arguments(node, "x ...").pop_required("x"))
    if value.type is StaticType.FIT or node.function == "as_draws_matrix":
        return _translate_posterior_samples(translator, node)
    if node.function == "as.matrix" or node.children[1:]:
        raise UnsupportedError(f"`{node}` is supported only if its first argument is a fit.")
    return Value(translator.call_r("ungroup", value.code), StaticType.TABLE, value.contrasts)


def _translate_posterior_samples(translator: Translator, node: Call) -> Value:
    translator.side_effects.needs_draws = True
    return make_runtime_rule("posterior_samples", StaticType.TABLE)(translator, node)


def _translate_save_rds(translator: Translator, node: Call) -> Value:
    receiver, arguments = bind_method_arguments(translator, node, "file")
    fit, path = translator.translate(receiver), arguments.pop_required("file")
    arguments.reject_remaining()
    if fit.type is not StaticType.FIT:
        raise UnsupportedError(f"{node.function}() is supported only for a fit.")
    record_saved_fit(translator, path)
    return Value(
        translator.call_r("save_rds", fit.code, translator.to_python(path)), StaticType.INVISIBLE
    )


RULES: dict[str, Rule] = {
    **dict.fromkeys([*_METHOD_PARAMETERS, *_METHOD_ALIASES], translate_method_call),
    **dict.fromkeys(("as.data.frame", "as_tibble", "as.tibble"), _translate_table_conversion),
    **dict.fromkeys(("as.matrix", "as_draws_matrix"), _translate_table_conversion),
    **dict.fromkeys(("saveRDS", "write_rds"), _translate_save_rds),
    "posterior_samples": _translate_posterior_samples,
    "posterior_summary": _translate_posterior_summary,
    "update": _translate_update,
    "plot": _translate_plot,
    "print": _translate_print,
}
