"""Fuzz tests: any text gives a result or a `FormulastanError`.

Increase `EXAMPLE_COUNT` locally for a longer search.
"""

import random
from contextlib import suppress
from pathlib import Path

import pytest

import formulastan as fs
from formulastan.formula.parser import parse
from formulastan.formula.syntax import unparse
from tests import random_text as text
from tests.models import CASES, DATA, KINSHIP

EXAMPLE_COUNT = 150
SMALL_DATA = DATA[:60].assign(**{"a b": DATA.x[:60] ** 2})
STRING_FORMULA_CASES = [case for case in CASES.values() if isinstance(case.formula, str)]
SCRIPT = (Path(__file__).parent / "golden" / "script.R").read_text(encoding="utf-8")

pytestmark = pytest.mark.filterwarnings("ignore")


def check_property(generate, run_example, example_count=EXAMPLE_COUNT):
    """Assert that `run_example` accepts some inputs and raises only `FormulastanError`."""
    rng, accepted_count = random.Random(0), 0
    for _ in range(example_count):
        example = generate(rng)
        print(ascii(example))  # On failure, the last line printed is the failing input.
        with suppress(fs.FormulastanError):
            run_example(example)
            accepted_count += 1
    assert 0 < accepted_count < example_count


def generate_code_and_data(formula, family=None, **options):
    fit = fs.brm(formula, SMALL_DATA, family, empty=True, **options)
    return fit.stancode(), fit.standata()


def test_printed_syntax_tree_round_trips_through_parser():
    def assert_round_trip(formula):
        printed = unparse(parse(formula))
        try:
            assert unparse(parse(printed)) == printed
        except fs.FormulaError:
            pytest.fail(printed)

    check_property(
        lambda rng: text.mutate_text(rng, text.generate_formula(rng)),
        assert_round_trip,
        5 * EXAMPLE_COUNT,
    )


def test_fuzz_generated_formulas():
    families = {"rank ": "cumulative", "k | t": "binomial"}
    check_property(
        text.generate_formula,
        lambda formula: generate_code_and_data(formula, families.get(formula[:5])),
    )


def test_fuzz_mutated_formulas():
    def generate(rng):
        case = rng.choice(STRING_FORMULA_CASES)
        return text.mutate_text(rng, case.formula), case.family

    check_property(
        generate, lambda arguments: generate_code_and_data(*arguments, data2={"A": KINSHIP})
    )


def test_fuzz_nonlinear_formulas():
    check_property(
        lambda rng: text.generate_expression(
            rng, text.FORMULA_FUNCTIONS, atoms=text.ATOMS + ["a"] * 40
        ),
        lambda rhs: generate_code_and_data(fs.bf(f"y ~ a + {rhs}", "a ~ 1", nl=True)),
    )


def test_fuzz_priors():
    check_property(
        text.generate_prior,
        lambda arguments: generate_code_and_data(
            "y ~ x + mo(few) + (x | f)", prior=fs.set_prior(**arguments)
        ),
    )


def test_fuzz_hypotheses():
    draws = {
        "b_Intercept": SMALL_DATA.y,
        "b_x": SMALL_DATA.x,
        "b_z": SMALL_DATA.z,
        "sigma": SMALL_DATA.z,
    }
    fit = fs.brm("y ~ x + z", SMALL_DATA, empty=True).with_draws(draws)
    check_property(
        text.generate_hypothesis,
        lambda hypothesis: repr(fit.hypothesis(hypothesis)),
        2 * EXAMPLE_COUNT,
    )


def test_fuzz_ported_scripts_compile():
    def generate(rng):
        return rng.choice(
            [text.generate_script(rng), text.mutate_text(rng, rng.choice(SCRIPT.split("\n\n")))]
        )

    check_property(
        generate, lambda script: compile(fs.port_r(script), "port", "exec"), 5 * EXAMPLE_COUNT
    )


def test_ported_script_with_lone_surrogate_encodes_as_utf8():
    assert b"ud800" in fs.port_r("options('\\ud800' = 1, mc.cores = 2)").encode()


def test_fuzz_data_preparation_scripts():
    env = {"d": SMALL_DATA, "a": [1, 2, 3], **SMALL_DATA}
    check_property(
        lambda rng: text.generate_script(rng, text.DATA_PREPARATION_FUNCTIONS),
        lambda script: fs.run_r(script, env),
        5 * EXAMPLE_COUNT,
    )


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("stancode(y ~ `a b`(), d)", "is not available"),
        ("stancode(1e308 ~ x, d)", "too large"),
        ("stancode(y ~ gp(I(x * 1e-300)), d)", "does not vary"),
        ("abs(d)", "Cannot compute this"),
        ("select(d, a = c())", "only for one column"),
    ],
)
def test_unusual_invalid_scripts_raise_specific_errors(script, message):
    with pytest.raises(fs.FormulastanError, match=message):
        fs.run_r(script, {"d": SMALL_DATA})


@pytest.mark.parametrize("basis", ["poly(z, 1, raw = TRUE)", "poly(z, 1)", "ns(z, 1)"])
def test_single_column_basis_multiplies_elementwise(basis):
    basis_column, product = (
        generate_code_and_data(f"y ~ 0 + I({basis} * {multiplier})")[1]["X"] for multiplier in "1x"
    )
    assert product == pytest.approx(basis_column * SMALL_DATA[["x"]].to_numpy())
