"""Random user input, generated from R's grammar or by mutating valid input."""

import re

from formulastan.design.transforms import R_FUNCTIONS
from formulastan.port.rules import RULES, base, dplyr, tables
from formulastan.port.rules import text as text_rules
from formulastan.priors.distribution_specs import DISTRIBUTION_SPECS

COLUMNS = "y x z f flag few some w n k count rank yes".split()
CONSTANTS = [
    *"0 1 2 3 4 0.5".split() * 2,
    *"-1 1e308 1e-320 1e999 1e12 0x1F 2L 3i TRUE FALSE T NULL NA Inf pi . Intercept".split(),
    *["'a'", '""', "'cr'", "'fs'", "'re'", "'\\0'", "'\\ud800'", "`a b`", "r'(b)'", "c()", "1:3"],
]
ATOMS = COLUMNS * 4 + CONSTANTS
OPERATORS = "+ + + + - * * / : : ^ | || & == < >= %in% %% %/% ~ = <- $ :: |> %>% %<>% &&".split()
TERMS = {
    "s": "k bs m by xt fx",
    "t2": "k bs m by d full",
    "gp": "k c by cov iso gr scale cmc",
    "gr": "by cor id cov dist pw",
    "mm": "weights scale by cor",
    "mo": "id",
    "me": "sdx gr",
    "mi": "idx",
    "arma": "time gr p q cov",
    "ar": "time gr p cov",
    "poly": "degree raw coefs",
    "bs": "df knots degree intercept Boundary.knots",
    "ns": "df knots intercept",
    "factor": "levels labels ordered",
    "scale": "center scale",
    **dict.fromkeys(
        "mmc cs offset cosy unstr car sar fcor I cbind mvbind list nlevels".split(), "x"
    ),
}
ADDITIONS = {
    **dict.fromkeys(
        "trials weights se cens rate subset mi index vint dec".split(), "x scale sigma"
    ),
    "trunc": "lb ub",
    "thres": "x gr",
}
FORMULA_FUNCTIONS = {**dict.fromkeys(filter(str.isidentifier, R_FUNCTIONS), "x"), **TERMS}
PRIOR_FUNCTIONS = dict.fromkeys(
    [
        *DISTRIBUTION_SPECS,
        "dirichlet",
        "lkj",
        "rep",
        "rep_vector",
        "constant",
        "c",
        "horseshoe",
        "R2D2",
        "exp",
    ],
    "df scale",
)
SCRIPT_FUNCTIONS = dict.fromkeys(
    (name for name in RULES if name[0].isalpha()), "x data by levels class family prior n each"
)
_DATA_PREPARATION_NAMES = {
    name for module in (base, tables, dplyr, text_rules) for name in module.RULES
}
DATA_PREPARATION_FUNCTIONS = {
    name: keys for name, keys in SCRIPT_FUNCTIONS.items() if name in _DATA_PREPARATION_NAMES
}
_VALID_PRIORS = [
    ("b", "normal(0, 1)"),
    ("b", "horseshoe(df = 3, par_ratio = 0.1)"),
    ("b", "R2D2(mean_R2 = 0.5)"),
    ("sd", "student_t(3, 0, 2.5)"),
    ("sigma", "uniform(0, 2)"),
    ("sigma", "constant(1)"),
    ("cor", "lkj(2)"),
    ("simo", "dirichlet(c(1, rep(2, 2)))"),
]
_TOKEN = re.compile(r"[\w.]+|\s+|.", re.DOTALL)
_STRAY_TOKENS = [*"()[]{},;'\"`\\#\n\0~$_é球", "[[", "function", "if", "else", "\u202e"]


def generate_expression(rng, functions, depth=3, atoms=ATOMS):
    def generate_operand():
        return generate_expression(rng, functions, depth - 1, atoms)

    selector = rng.random()
    if depth <= 0 or selector < 0.35:
        return rng.choice(atoms)
    if selector < 0.7:
        return generate_call(rng, functions, generate_operand)
    if selector < 0.9:
        return f"{generate_operand()} {rng.choice(OPERATORS)} {generate_operand()}"
    return rng.choice(["({})", "({})", "-{}", "!{}", "{}[1]", "({} | few)"]).format(
        generate_operand()
    )


def generate_call(rng, functions, generate_argument):
    name = rng.choice(list(functions))
    keys = functions[name].split()
    keywords = rng.sample(keys, min(len(keys), rng.choice([0, 0, 1, 1, 2])))
    arguments = [generate_argument() for _ in range(rng.choice([0, 1, 1, 1, 1, 2, 2, 3]))]
    return (
        f"{name}({', '.join(arguments + [f'{key} = {generate_argument()}' for key in keywords])})"
    )


def generate_formula(rng):
    def generate_argument():
        return generate_expression(rng, FORMULA_FUNCTIONS, rng.choice([0, 0, 1]))

    lhs = rng.choice(
        ["y"] * 6
        + ["rank", generate_argument(), f"k | {generate_call(rng, ADDITIONS, generate_argument)}"]
    )
    term = generate_call(rng, TERMS, generate_argument)
    rhs_options = [
        term,
        f"(x | {term})",
        f"({term} | few)",
        "x",
        generate_expression(rng, FORMULA_FUNCTIONS),
    ]
    return f"{lhs} ~ {rng.choices(rhs_options, [4, 1, 1, 1, 4])[0]}"


def generate_prior(rng):
    """Return random keyword arguments for `set_prior`."""
    class_, valid_prior = rng.choice(_VALID_PRIORS)
    generated_prior = generate_call(
        rng,
        PRIOR_FUNCTIONS,
        lambda: generate_expression(rng, PRIOR_FUNCTIONS, rng.choice([0, 0, 1]), CONSTANTS),
    )
    bound = generate_expression(rng, PRIOR_FUNCTIONS, 1, CONSTANTS) if rng.random() < 0.1 else None
    text = rng.choice(
        [generated_prior, mutate_text(rng, valid_prior), mutate_text(rng, valid_prior)]
    )
    return {"prior": text, "class_": class_, "coef": "mofew1" * (class_ == "simo"), "lb": bound}


def generate_hypothesis(rng):
    functions = dict.fromkeys("exp log plogis abs atan2 c".split(), "base")
    lhs, rhs = (generate_expression(rng, functions, 2, CONSTANTS + ["x", "z"] * 20) for _ in "lr")
    comparison = f"{lhs} {rng.choice('<>=')} {rhs}"
    return mutate_text(rng, comparison) if rng.random() < 0.2 else comparison


def generate_script(rng, functions=SCRIPT_FUNCTIONS):
    atoms = [*ATOMS, *["d", "d$x", "d$f", "d[1, ]", "a", "fit", "y ~ x"] * 6, "_", "...", ""]
    forms = ["a <- {}"] * 4 + ["{}", "d$x <- {}", "d <- d |> {}", "if (TRUE) {{ {} }}"]
    return rng.choice(forms).format(
        generate_call(
            rng,
            functions,
            lambda: generate_expression(rng, functions, rng.choice([0, 0, 2]), atoms),
        )
    )


def mutate_text(rng, text):
    """Return `text` with one or two tokens replaced, deleted or duplicated."""
    tokens = _TOKEN.findall(text)
    word_indices = [index for index, token in enumerate(tokens) if token[0].isalnum()]
    for _ in range(rng.choice([1, 1, 2])):
        if rng.random() < 0.75 and word_indices:
            tokens[rng.choice(word_indices)] = rng.choice([*ATOMS, *TERMS, *tokens])
        else:
            index = rng.randrange(len(tokens))
            tokens[index] = rng.choice(
                ["", tokens[index] * 2, rng.choice(_STRAY_TOKENS + OPERATORS)]
            )
    return "".join(tokens)
