"""Translation rules for `brm` and for the functions that take the same arguments."""

import ast
from collections.abc import Mapping
from dataclasses import replace

import formulastan
from formulastan.errors import UnsupportedError
from formulastan.formula.syntax import EMPTY, Call, Literal, Name, Node, is_call
from formulastan.port.argument_binding import BoundArguments, bind_arguments
from formulastan.port.python_ast import make_dict
from formulastan.port.rules.api_calls import check_keyword_names, make_api_call
from formulastan.port.rules.files import translate_fit_file
from formulastan.port.rules.model_components import find_formula_names
from formulastan.port.translator import DOTS, Rule, StaticType, Translator, Value
from formulastan.validation import get_keyword_names

_BRM_PARAMETERS = """
    formula data family prior autocor data2 cov_ranef sample_prior sparse knots drop_unused_levels
    stanvars stan_funs fit save_pars save_ranef save_mevars save_all_pars init inits chains iter
    warmup thin cores threads opencl normalize control algorithm backend future silent seed
    save_model stan_model_args file file_compress file_refit empty rename ...
"""
# For each R function: its name in formulastan, and its parameters in brms's order.
_MODEL_FUNCTIONS = {
    "brm": ("brm", _BRM_PARAMETERS),
    "brm_multiple": ("brm_multiple", "formula data family prior data2 autocor sample_prior ..."),
    **{
        prefix + name: (name, "formula data family prior autocor data2 ...")
        for name in ("stancode", "standata")
        for prefix in ("", "make_")
    },
    **dict.fromkeys(
        ("default_prior", "get_prior"),
        ("default_prior", "formula data family autocor data2 knots ..."),
    ),
}
BRM_OPTIONS = {
    "mc.cores": "cores",
    **{
        f"brms.{name}": name
        for name in "backend threads normalize algorithm chains iter file_refit save_pars".split()
    },
}
"""For each R option, the parameter of `brm` whose default it sets."""
SEED_SETTING = "the seed"
_SAVE_PARS = {"save_all_pars": "all", "save_mevars": "latent", "save_ranef": "group"}
# For each deprecated correlation structure that takes a matrix: its term, parameters and type.
_MATRIX_STRUCTURES = {
    "cor_car": ("car", "W formula type", None),
    "cor_icar": ("car", "W formula", "icar"),
    "cor_sar": ("sar", "W type", None),
    "cor_lagsar": ("sar", "W", "lag"),
    "cor_errorsar": ("sar", "W", "error"),
    "cor_fixed": ("fcor", "V", None),
}
_CONTROL_ARGUMENTS = ("adapt_delta", "max_treedepth", "step_size")
_NO_OP_ARGUMENTS = """
    future stan_model_args file_compress open_progress show_messages show_exceptions recompile
    verbose opencl opencl_ids sample_file diagnostic_file output_dir output_basename save_dso
    save_warmup parallel_chains save_cmdstan_config save_metric
""".split()


def build_contrasts_keyword(
    translator: Translator, data_contrasts: Mapping[str, ast.expr], formula: Node | None
) -> dict[str, ast.expr]:
    """Build the `contrasts` keyword from R's option and the factors that `formula` may use."""
    formula_names = find_formula_names(translator, formula) if formula else None
    used = {
        name: contrasts
        for name, contrasts in data_contrasts.items()
        if formula_names is None or name in formula_names
    }
    if not (defaults := translator.read_setting("contrasts")):
        return {"contrasts": make_dict(used)} if used else {}
    return {"contrasts": ast.BinOp(defaults, ast.BitOr(), make_dict(used)) if used else defaults}


def add_seed(translator: Translator, keywords: dict[str, ast.expr]) -> dict[str, ast.expr]:
    """Add the next seed to `keywords` if the script has called `set.seed`."""
    if "seed" not in keywords and (seeds := translator.read_setting(SEED_SETTING)):
        return keywords | {"seed": translator.call_builtin("next", seeds)}
    return keywords


def _convert_matrix_structure(node: Call) -> tuple[Node, Node]:
    """Convert the deprecated `cor_car(W, ~ 1 | g)` to the equivalent term and its `data2`."""
    term, parameters, structure_type = _MATRIX_STRUCTURES[node.function]
    arguments = bind_arguments(node, parameters)
    matrix = arguments.pop_required(parameters.split()[0])
    options = ({"type": Literal(structure_type)} if structure_type else {}) | arguments.named
    match options.pop("formula", None):
        case Call("~", (Call("|", (Literal(1.0), group)),)):
            options["gr"] = group
        case None | Call("~", (Literal(1.0),)):
            pass
        case _:
            raise UnsupportedError(f"The formula of {node.function}() must be `~ 1 | group`.")
    formula = Call("~", (Call(term, (Name("M"),), tuple(options.items())),))
    return formula, Call("list", (), (("M", matrix),))


def translate_brm_keywords(
    translator: Translator, arguments: BoundArguments
) -> dict[str, ast.expr]:
    """Translate the arguments of `brm`, converting deprecated ones to their replacements."""
    named = arguments.named
    arguments.reject_unnamed()
    for name in [name for name in named if name in _NO_OP_ARGUMENTS]:
        translator.omit_argument(name, named.pop(name))
    for function, target, new_names in [
        ("save_pars", "save_pars", _SAVE_PARS),
        ("list", "control", {name: name for name in _CONTROL_ARGUMENTS}),
    ]:
        if moved := tuple(
            (new_name, named.pop(old_name))
            for old_name, new_name in new_names.items()
            if old_name in named
        ):
            target_call = named.get(target, Call(function))
            if not is_call(target_call, function):
                raise UnsupportedError(
                    f"{arguments.function_name}(): pass {moved[0][0]!r} inside `{target}`."
                )
            named[target] = replace(target_call, keywords=target_call.keywords + moved)
    if (
        is_call(autocor := named.get("autocor", EMPTY), *_MATRIX_STRUCTURES)
        and "data2" not in named
    ):
        named["autocor"], named["data2"] = _convert_matrix_structure(autocor)
    if "seed" in named and is_call(named["seed"], "sample", "sample.int"):
        translator.omit_argument("seed", named.pop("seed"))  # The default seed is also random.
    if "inits" in named and "init" in named:
        raise UnsupportedError(
            f"{arguments.function_name}(): pass either `init` or `inits`, not both."
        )
    if named.get("chains") == Literal(0.0):  # brms then only compiles, for a later update().
        del named["chains"]
        named["empty"] = Literal(True)
    if named.get("control") == Call("list"):
        del named["control"]
    keywords = {
        "init" if key == "inits" else key: translate_fit_file(translator, argument)
        if key == "file"
        else translator.to_python(argument)
        for key, argument in named.items()
    }
    is_multiple = arguments.function_name == "brm_multiple"
    accepted_names = get_keyword_names(formulastan.brm_multiple if is_multiple else formulastan.brm)
    check_keyword_names(arguments.function_name, keywords, accepted_names or [])
    return keywords


def _translate_model_call(translator: Translator, node: Call) -> Value:
    name, parameters = _MODEL_FUNCTIONS[node.function]
    renamed = tuple(
        ("formula" if key == "object" else key, argument) for key, argument in node.keywords
    )
    unnamed = tuple(argument for argument in node.arguments if argument != Name(DOTS))
    has_dots = unnamed != node.arguments
    arguments = bind_arguments(replace(node, arguments=unnamed, keywords=renamed), parameters)
    formula = arguments.pop_required("formula")
    formula_code = translator.to_python(formula)
    result_type = {
        "brm": StaticType.FIT,
        "brm_multiple": StaticType.FIT,
        "default_prior": StaticType.PRIOR_TABLE,
    }.get(name)
    if len(node.children) == 1 and result_type is not StaticType.FIT:
        return Value(
            make_api_call(translator, name, [formula_code], {}), result_type or StaticType.UNKNOWN
        )
    if stan_file := arguments.named.get("save_model") if name == "brm" else None:
        other_keywords = tuple(pair for pair in node.keywords if pair[1] is not stan_file)
        fit = translator.to_python(replace(node, keywords=other_keywords))
        return Value(
            translator.call_r("save_model", fit, translator.to_python(stan_file)), StaticType.FIT
        )
    data = (
        None
        if has_dots and "data" not in arguments.named
        else translator.translate(arguments.pop_required("data"))
    )
    keywords = ({"data": data.code} if data else {}) | translate_brm_keywords(translator, arguments)
    keywords |= build_contrasts_keyword(translator, data.contrasts if data else {}, formula)
    for option, argument in BRM_OPTIONS.items():
        applies = result_type is StaticType.FIT or argument in ("threads", "normalize")
        if applies and argument not in keywords and (value := translator.read_setting(option)):
            keywords[argument] = value
    if result_type is StaticType.FIT:
        keywords, translator.side_effects.runs_sampler = add_seed(translator, keywords), True
    code = make_api_call(translator, name, [formula_code], keywords)
    if has_dots:  # `...` belongs to an enclosing function, so the user supplies it as a dict.
        translator.symbols.get_identifier(DOTS, stem="dots")
        code.keywords.append(ast.keyword(None, translator.read_variable(DOTS, node.span).code))
    return Value(code, result_type or StaticType.UNKNOWN)


RULES: dict[str, Rule] = dict.fromkeys(_MODEL_FUNCTIONS, _translate_model_call)
