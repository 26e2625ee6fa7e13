"""The translation rule for each supported R function and operator."""

from formulastan.port.rules import (
    base,
    dplyr,
    draws,
    estimands,
    fallback,
    files,
    fit_methods,
    marginal_means,
    model_comparison,
    model_components,
    models,
    operators,
    priors,
    random,
    reshaping,
    tables,
    text,
)

# A rule in a later table overrides a rule of the same name in an earlier one.
_RULE_TABLES = (
    fallback.RULES,
    operators.RULES,
    base.RULES,
    text.RULES,
    dplyr.RULES,
    tables.RULES,
    reshaping.RULES,
    files.RULES,
    priors.RULES,
    model_components.RULES,
    models.RULES,
    fit_methods.RULES,
    draws.RULES,
    model_comparison.RULES,
    random.RULES,
    estimands.RULES,
    marginal_means.RULES,
)

RULES = {name: rule for rules in _RULE_TABLES for name, rule in rules.items()}
