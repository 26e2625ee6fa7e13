"""A program for the mode search, whose gradient has a bounded cost at extreme points.

Stan differentiates the negative binomial's log CDF with a series in shape / (shape + mean). As that
ratio tends to 1 the series takes minutes, and an optimizer visits such points. There, the functions
below use the reflection I(x; a, b) = 1 - I(1 - x; b, a) of the incomplete beta function.
"""

import re
from itertools import product

_SLOW_CALL = re.compile(r"\b(neg_binomial(?:_2)?_lc?cdf)(?=\s*\()")
_FUNCTIONS_BLOCK = re.compile(r"^functions\s*\{", re.MULTILINE)
_REAL_TYPES = ("real", "vector", "row_vector", "array[] real")

# The reflected series has about `mu` terms, and loses its digits where the lower tail is tiny. That
# tail is then close to the geometric series that starts with the probabilities of `y` and `y - 1`.
_SCALAR_FUNCTION = """
real search_{tail}_tail(int y, real mu, real phi) {{
  real log_tail;
  if (y < 0 || 4 * mu > phi) {{
    log_tail = neg_binomial_2_{suffix}(y | mu, phi);
  }} else if (mu > y + 1 && neg_binomial_2_lpmf(y | mu, phi) < -15) {{
    real ratio = y / (phi + y - 1) * (1 + phi / mu);
    log_tail = {complement}(neg_binomial_2_lpmf(y | mu, phi) - log1m(ratio));
  }} else {{
    log_tail = beta_{reflected_suffix}(mu / (mu + phi) | y + 1.0, phi);
  }}
  return log_tail;
}}"""
_SCALAR_FUNCTIONS = _SCALAR_FUNCTION.format(
    tail="lower", suffix="lcdf", complement="", reflected_suffix="lccdf"
) + _SCALAR_FUNCTION.format(
    tail="upper", suffix="lccdf", complement="log1m_exp", reflected_suffix="lcdf"
)


def build_search_code(code: str) -> str | None:
    """Replace the slow calls in the Stan program `code`. Return None if it has none."""
    if not (names := sorted(set(_SLOW_CALL.findall(code)))):
        return None
    definitions = _SCALAR_FUNCTIONS + "".join(
        _define_overload(name, types)
        for name in names
        for types in product(("int", "array[] int"), _REAL_TYPES, _REAL_TYPES)
    )
    code = _SLOW_CALL.sub(r"search_\1", code)
    if block := _FUNCTIONS_BLOCK.search(code):
        return code[: block.end()] + definitions + code[block.end() :]
    return f"functions {{{definitions}\n}}\n{code}"


def _define_overload(name: str, types: tuple[str, ...]) -> str:
    """Define the replacement of the function `name` for arguments of the Stan `types`."""
    arguments = dict(zip(("y", "first", "second"), types, strict=True))
    containers = [key for key, type_ in arguments.items() if type_ not in ("int", "real")]
    y, first, second = (f"{key}[i]" if key in containers else key for key in arguments)
    mu, phi = (first, second) if "_2_" in name else (f"{first} / {second}", first)
    call = f"search_{'upper' if name.endswith('lccdf') else 'lower'}_tail({y}, {mu}, {phi})"
    body = f"return {call};"
    if containers:
        body = f"real total = 0; for (i in 1:size({containers[0]})) total += {call}; return total;"
    signature = ", ".join(f"{type_} {key}" for key, type_ in arguments.items())
    return f"\nreal search_{name}({signature}) {{ {body} }}"
