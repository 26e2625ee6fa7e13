"""Random combinations of all families, addition terms, terms, priors and model structures."""

import random
from dataclasses import dataclass

import numpy as np
import pandas as pd

from formulastan import (
    bf,
    brm,
    brmsfamily,
    default_prior,
    mixture,
    mvbf,
    nlf,
    param,
    set_prior,
    threading,
)
from tests.likelihoods import (
    COMPOSED_FAMILIES,
    FAMILIES_WITH_CDF,
    FAMILY_DATA,
    ORDINAL_RESPONSES,
    UNIVARIATE_FAMILIES,
    select_response_column,
)
from tests.models import KINSHIP


def _simulate_data():
    rng, row_index = np.random.default_rng(2), np.arange(len(FAMILY_DATA))
    proportions, counts = (
        rng.dirichlet([4, 5, 6], len(row_index)),
        rng.multinomial(7, [1 / 3] * 3, len(row_index)),
    )
    responses = FAMILY_DATA[["inside", "from_0", "up_to_1", "k", "yes", "rank", "code"]].assign(
        label=rng.choice(["no", "so so", "yes"], len(row_index)),
        gappy=FAMILY_DATA.inside.mask(row_index % 11 == 3),
        **{f"share{name}": column for name, column in zip("abc", proportions.T, strict=True)},
        **{f"count{name}": column for name, column in zip("abc", counts.T, strict=True)},
    )
    second_responses = responses.sample(frac=1, random_state=1, ignore_index=True).add_suffix("2")
    order = rng.permutation(row_index)
    return pd.concat(
        [FAMILY_DATA[["x", "z", "f", "flag", "w", "kind"]], responses, second_responses], axis=1
    ).assign(
        **{name: rng.uniform(-1, 1, len(row_index)) for name in ("u", "v", "r", "q", "noisy")},
        n=FAMILY_DATA.n + 1,
        error=rng.uniform(0.05, 0.15, len(row_index)),
        partial=np.where(row_index % 13 == 5, np.nan, rng.normal(size=len(row_index))),
        step=rng.permutation(row_index) % 5 / 4,
        dose=rng.permutation(row_index) % 4,
        g=order % 6,
        side=np.where(order % 6 < 3, "left", "right"),
        size=1 + order % 6 / 5,
        h=rng.permutation(row_index) % 5,
        peer=rng.permutation(row_index) % 5,
        unit=order // 4,
        time=order % 4,
        seen=row_index % 5 != 0,
    )


DATA = _simulate_data()
_ADJACENCY = 1.0 * (np.abs(np.subtract.outer(DATA.index, DATA.index)) == 1)
DATA2 = {
    "A": KINSHIP,
    "ring": pd.DataFrame(_ADJACENCY[:6, :6]),
    "W": _ADJACENCY / 2,
    "V": np.eye(len(DATA)) + _ADJACENCY / 3,
}

# A formula uses at most one term from each list, so that its coefficients are identified.
TERMS = [
    ["x", "x * flag", "poly(x, 2)", "0 + f", "x:f", "scale(x) + f", "splines::ns(x, df = 2)"],
    ["offset(z / 10)"],
    [
        *("(1 | g)", "(z | g)", "(z || g)", "(1 | p | g)", "(z | p | g)", "(1 | g / flag)"),
        *("(z | gr(g, by = side))", "(z || gr(g, by = side))", "(1 | gr(g, pw = size))"),
        *("(1 | gr(g, cov = A))", "(z | gr(g, cov = A))", '(z | gr(g, dist = "student"))'),
    ],
    ["(1 | h)", "(1 | mm(h, peer))", "(mmc(u, v) | mm(h, peer, weights = cbind(z, size)))"],
    [
        *("s(u, k = 4)", 's(u, by = side, bs = "cr", k = 4)', 's(u, bs = "cc", k = 4)'),
        *("t2(u, v, k = 3)", 's(u, side, bs = "fs", k = 4)', 's(side, bs = "re")'),
    ],
    ["gp(step)", "gp(r, k = 4)", "gp(r, k = 3, by = side)", "gp(r, q, k = 2, iso = FALSE)"],
    ["mo(dose)", "mo(dose) * z", "mo(dose) + (mo(dose) | peer)"],
    ["me(noisy, error)", "me(noisy, error) * q", "me(size, 0.1, gr = g)"],
    ['car(ring, gr = g, type = "icar")', 'car(ring, gr = g, type = "bym2")', "car(ring, gr = g)"],
]
_TERM_WEIGHTS = [6, 1, 5, 2, 3, 2, 2, 1, 0.5]
ARMA_TERMS = ["ar(time, unit)", "ma(time, unit)", "arma(time, unit, p = 2)"]
TEMPORAL_COVARIANCE_TERMS = ["ar(time, unit, cov = TRUE)", "cosy(time, unit)", "unstr(time, unit)"]
SPATIAL_TERMS = ["sar(W)", 'sar(W, type = "error")', "fcor(V)"]
UNORDERED_RESPONSES = {
    "categorical": "label",
    **dict.fromkeys(["multinomial", "dirichlet_multinomial"], "count"),
    **dict.fromkeys(["dirichlet", "dirichlet2", "logistic_normal"], "share"),
}
MIXTURES = [
    ("gaussian", "gaussian"),
    ("gaussian", "student", "gaussian"),
    ("lognormal", "gamma"),
    ("poisson", "poisson"),
    ("negbinomial", "zero_inflated_poisson"),
    ("binomial", "binomial"),
]


@dataclass
class RandomModel:
    """A model determined by `seed`. `str()` shows its formulas, families and priors."""

    seed: int

    def __post_init__(self):
        self.rng, self.description_lines = random.Random(self.seed), []
        self.has_tau, self.is_pointwise, self.supports_threading = False, True, True
        self.has_autocorrelation = self.has_latent_rows = self.has_noisy_response = False
        self.formula = self.generate_formula()
        self.threads = (
            threading(2, grainsize=17)
            if self.supports_threading and self.draw_bernoulli(0.3)
            else None
        )

    def __str__(self):
        return "\n".join(
            [f"seed {self.seed}, threads: {self.threads}", *map(str, self.description_lines)]
        )

    def brm(self, **options):
        options = {"data2": DATA2, "threads": self.threads, "refresh": 0, **options}
        return brm(self.formula, DATA, prior=self.generate_priors(), **options)

    def draw_bernoulli(self, probability):
        return self.rng.random() < probability

    def generate_formula(self):
        match self.rng.choices(["one", "several", "rescor", "imputed"], [12, 3, 2, 2])[0]:
            case "one":
                self.has_tau = self.draw_bernoulli(0.15)
                return self.generate_response_formula()
            case "several":
                return mvbf(
                    self.generate_response_formula(),
                    self.generate_response_formula("2", may_subset=True),
                    rescor=False,
                )
            case "rescor":
                name = self.rng.choice(["gaussian", "student"])
                members = (
                    self.generate_response_formula(k, name=name, is_correlated=True)
                    for k in ("", "2")
                )
                return mvbf(*members, rescor=True)
        self.has_latent_rows = self.has_noisy_response = self.draw_bernoulli(0.3)
        mi_term = self.rng.choice(["mi(partial)", "mi(partial) * q"])
        self.description_lines.append(
            imputation_formula := f"partial | mi({'error' * self.has_noisy_response}) ~ z"
        )
        return mvbf(
            self.generate_response_formula(mi_term=mi_term), bf(imputation_formula), rescor=False
        )

    def generate_response_formula(
        self, suffix="", name=None, is_correlated=False, may_subset=False, mi_term=None
    ):
        family = self.generate_family(name)
        base_family = family.components[0] if family.components else family
        y = self.select_response(base_family, suffix)
        additions = ["subset(seen)"] * (may_subset and self.draw_bernoulli(0.4))
        additions += self.generate_additions(family, y, is_correlated)
        y = "gappy" + suffix if "mi()" in additions else y
        lhs = f"{y} | {' + '.join(additions)}" if additions else y
        main_terms = [self.generate_rhs(max_terms=3), *filter(None, [mi_term])]
        bf_arguments, nonlinear_formulas = {}, []
        for dpar in family.dpars * (family.name != "logistic_normal"):
            if not dpar.takes_main_formula and self.should_predict(dpar, additions, is_correlated):
                bf_arguments[dpar.display_name] = f"~ {self.generate_rhs(max_terms=2)}"
        if is_nonlinear := self.draw_bernoulli(0.15):
            bf_arguments |= {
                "a": f"~ {' + '.join(main_terms)}",
                "c": self.generate_second_nlpar(),
            }
            main_terms = [self.rng.choice(["a + c * z / 4", "a * exp(c * z / 4)"])]
        elif (
            family.name in ORDINAL_RESPONSES
            and "thres(gr = side)" not in additions
            and self.draw_bernoulli(0.4)
        ):
            main_terms.append(self.rng.choice(["cs(q)", "(cs(1) | side)"]))
        if len(family.components) == 2 and self.draw_bernoulli(0.4):
            bf_arguments["theta2"] = f"~ {self.generate_rhs(max_terms=1)}"
        if not is_nonlinear and self.draw_bernoulli(0.15):
            bf_arguments |= self.rng.choice([{"center": False}, {"decomp": "QR"}, {"cmc": False}])
        if "sigma" in bf_arguments and self.draw_bernoulli(0.3):
            bf_arguments["d"] = bf_arguments.pop("sigma")
            nonlinear_formulas.append("sigma ~ d + z / 10")
        if self.has_tau:
            bf_arguments["tau"] = param("exponential(1)")
        if autocor := self.generate_autocor_term(family, additions, is_correlated):
            bf_arguments["autocor"] = f"~ {autocor}"
        text = f"{lhs} ~ {' + '.join(main_terms)}"
        links = {dpar.display_name: dpar.links[0] for dpar in family.dpars}
        name = [component.name for component in family.components] or family.name
        self.description_lines.append(f"{name} {links} {family.arguments}")
        self.description_lines += [
            text,
            *(f"{key} {value}" for key, value in bf_arguments.items()),
            *nonlinear_formulas,
        ]
        formula = bf(text, **bf_arguments, family=family, nl=is_nonlinear)
        return formula + nlf(*nonlinear_formulas) if nonlinear_formulas else formula

    def generate_family(self, name):
        family_groups = [
            ["gaussian", "student"],
            ["bernoulli", "binomial", "poisson", "negbinomial"],
        ]
        family_groups += [
            [*UNIVARIATE_FAMILIES, *COMPOSED_FAMILIES],
            [*ORDINAL_RESPONSES],
            [*UNORDERED_RESPONSES],
            MIXTURES,
        ]
        name = name or self.rng.choice(self.rng.choices(family_groups, [4, 2, 6, 3, 2, 2])[0])
        if name in MIXTURES:
            return mixture(*name, order="none" if self.draw_bernoulli(0.5) else None)
        options = {
            dpar.link_argument: self.rng.choice(dpar.links)
            for dpar in brmsfamily(name).dpars
            if self.draw_bernoulli(0.25)
        }
        if name in ORDINAL_RESPONSES and self.draw_bernoulli(0.4):
            options["threshold"] = self.rng.choice(["equidistant", "sum_to_zero"])
        return brmsfamily(name, **options)

    def select_response(self, family, suffix):
        if family.name == "categorical":
            return "label" + suffix
        if stem := UNORDERED_RESPONSES.get(family.name):
            return f"cbind({', '.join(stem + name + suffix for name in 'abc')})"
        return select_response_column(family) + suffix

    def generate_additions(self, family, y, is_correlated):
        names = {component.name for component in family.components or [family]}
        required = ["trials(n)"] * bool(
            any("binomial" in name and "neg" not in name for name in names)
        )
        required += ["trials(7)"] * ("multinomial" in family.name)
        required += ["dec(flag)"] * (family.name == "wiener")
        candidates = [self.rng.choice(["weights(w)", "weights(z)"][is_correlated:])]
        if names <= {*FAMILIES_WITH_CDF} and not is_correlated:
            candidates += [
                f"cens(kind, {y} + 1)",
                self.rng.choice(["trunc(ub = 6)", "trunc(lb = 0)"]),
            ]
        if names <= {"gaussian", "student", "skew_normal"}:
            candidates.append(self.rng.choice(["se(z / 5)", "se(error, sigma = TRUE)"]))
        if names <= {"poisson", "negbinomial", "geometric", "hurdle_poisson"}:
            candidates.append("rate(z)")
        if family.name in ORDINAL_RESPONSES:
            candidates.append(self.rng.choice(["thres(gr = side)", "thres(4)"]))
        if family.name == "cox":
            candidates.append("bhaz(gr = side)")
        selected = [addition for addition in candidates if self.draw_bernoulli(0.2)]
        is_continuous = names <= {"gaussian", "student", "lognormal", "gamma", "beta"}
        may_impute = is_continuous and not any(
            "cens" in addition or "(w)" in addition for addition in selected
        )
        return required + selected + ["mi()"] * (may_impute and self.draw_bernoulli(0.15))

    def should_predict(self, dpar, additions, is_correlated):
        is_absent = dpar.display_name.startswith("sigma") and "se(z / 5)" in additions
        is_shared = is_correlated and dpar.display_name == "nu"
        return not (
            is_absent or is_shared or dpar.display_name.startswith("theta")
        ) and self.draw_bernoulli(0.3)

    def generate_rhs(self, max_terms):
        kinds = self.rng.choices(range(len(TERMS)), _TERM_WEIGHTS, k=self.rng.randint(1, max_terms))
        text = " + ".join(self.rng.choice(TERMS[kind]) for kind in sorted(set(kinds)))
        self.has_latent_rows |= "me(" in text
        return text

    def generate_second_nlpar(self):
        user_parameters = [param("normal(0, 0.3)"), param("beta(2, 3)", per="h")]
        return self.rng.choice(["~ 1", f"~ {self.generate_rhs(max_terms=1)}", *user_parameters])

    def generate_autocor_term(self, family, additions, is_correlated):
        has_residuals = family.name in ("gaussian", "student")
        if (
            family.components
            or family.name in UNORDERED_RESPONSES
            or not self.draw_bernoulli(0.1 + 0.15 * has_residuals)
        ):
            return None
        terms = [ARMA_TERMS[0], *TEMPORAL_COVARIANCE_TERMS]
        if has_residuals:
            other_additions = {*additions} - {"mi()", "subset(seen)"}
            terms = ARMA_TERMS * all(
                addition.startswith(("weights", "trunc")) for addition in other_additions
            )
            terms += TEMPORAL_COVARIANCE_TERMS * (
                not is_correlated and other_additions <= {"se(error, sigma = TRUE)"}
            )
            terms += SPATIAL_TERMS * (not is_correlated and {*additions} <= {"mi()"})
        if not terms:
            return None
        term = self.rng.choice(terms)
        self.is_pointwise &= not has_residuals or term in ARMA_TERMS
        self.has_autocorrelation = True
        self.has_latent_rows |= not has_residuals
        self.supports_threading &= not has_residuals
        return term

    def generate_priors(self):
        rng, table = random.Random(self.seed), default_prior(self.formula, DATA, data2=DATA2)
        key_columns = ["class", "group", "resp", "dpar", "nlpar"]
        priors = []
        for row in table[(table.coef == "") & (table.group == "")].to_dict("records"):
            prior_key = {key.replace("class", "class_"): row[key] for key in key_columns}
            options = self.list_prior_options(row)
            if options and (row["prior"] == "(flat)" or rng.random() < 0.3):
                text, bounds = rng.choice(options)
                priors.append(set_prior(text, **prior_key, **bounds))
                self.description_lines.append(
                    (text, {k: v for k, v in prior_key.items() if v}, bounds)
                )
        return priors

    def list_prior_options(self, row):
        hierarchical = [("normal(0, tau)", {})] * 3 * self.has_tau
        if row["class"] == "b" and row["nlpar"]:
            return [("normal(0.3, 0.5)", {})] * 3 + [("normal(0.3, 0.5)", {"lb": 0}), *hierarchical]
        shrinkage = [("horseshoe(3)", {}), ("R2D2()", {})]
        if row["class"] == "b":
            alternatives = [("normal(0, 1)", {"lb": -1, "ub": 2}), ("constant(0.01)", {}), ("", {})]
            return [("normal(0, 0.5)", {})] * 5 + alternatives + shrinkage + hierarchical
        if row["class"] in ("sd", "sds", "sdgp", "sigma"):
            return [
                ("exponential(3)", {}),
                ("constant(0.3)", {}),
                ("normal(0, 1)", {"ub": 2}),
                *hierarchical,
            ]
        return []
