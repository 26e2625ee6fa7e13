"""The registry of families."""

from types import ModuleType

from formulastan.families.builtin import categories, counts, positive, proportions, real
from formulastan.families.family import Family, FamilyLike
from formulastan.families.selection import selection_beta_binomial
from formulastan.families.wrappers import WRAPPERS
from formulastan.type_aliases import Scalar
from formulastan.validation import validate_choice


def _list_families(module: ModuleType) -> list[Family]:
    """Return the families that `module` defines or imports, in order."""
    return [value for value in vars(module).values() if isinstance(value, Family)]


_BUILTIN_FAMILIES = [
    *_list_families(real),
    *_list_families(positive),
    *_list_families(proportions),
    *_list_families(counts),
    *_list_families(categories),
    selection_beta_binomial,
]
# If two families share a name, as `gamma` and `Gamma` do, the first is registered.
FAMILIES = {
    family.name: next(first for first in _BUILTIN_FAMILIES if first.name == family.name)
    for family in _BUILTIN_FAMILIES
}

_ALIASES = {"normal": "gaussian", "inverse_gaussian": "inverse.gaussian"}
_PREFIX_ALIASES = {"zi_": "zero_inflated_", "hu_": "hurdle_"}


def _look_up_family(name: object) -> Family:
    """Look up a family. A wrapper prefix, as in "zero_inflated_geometric", applies the wrapper."""
    if isinstance(name, str):
        name = _ALIASES.get(name := name.lower(), name)
        name = _PREFIX_ALIASES.get(name[:3], name[:3]) + name[3:]
        for prefix, wrapper in WRAPPERS.items():
            base_name = _ALIASES.get(base_name := name.removeprefix(f"{prefix}_"), base_name)
            if name not in FAMILIES and base_name in FAMILIES:
                return wrapper(FAMILIES[base_name])
    return FAMILIES[validate_choice(name, FAMILIES, "family")]


def brmsfamily(family: FamilyLike, link: str | None = None, **options: Scalar | None) -> Family:
    """Look up a family by name, and set its links and options.

    Parameters
    ----------
    family : str, Family or pair
        A name such as "poisson" or "hurdle_weibull", a family, or a (family, link) pair.
    link : str, optional
        The link of the main parameter, `mu`. Defaults to the family's own.
    **options : str or float
        `link_<dpar>`, the link of another parameter, such as `link_sigma`; `threshold` and
        `hurdle` for ordinal families; `refcat` for unordered categories; `success_value`,
        `failure_value`, `stay_value` and `scale` for `selection_beta_binomial`.

    Returns
    -------
    Family

    Examples
    --------
    >>> brmsfamily("student", "log", link_sigma="softplus")
    student(link='log')
    """
    if isinstance(family, list | tuple) and len(family) == 2:
        family, link = family
    if not isinstance(family, Family):
        family = _look_up_family(family)
    return family(link, **options)
