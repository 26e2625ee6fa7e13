"""The fragments that insert the user's stanvars into a program."""

from collections.abc import Sequence
from dataclasses import dataclass

from formulastan.arrays import StanData
from formulastan.compiler.ir.fragments import Fragment
from formulastan.compiler.ir.likelihood_sum import LikelihoodSum
from formulastan.errors import UnsupportedError
from formulastan.user_stan.checking import StanCodeError
from formulastan.user_stan.stanvars import Stanvars


@dataclass(frozen=True, eq=False)
class LeadingUserCode(Fragment):
    """The stanvars that precede the priors and the likelihood."""

    template = "user/leading.stan.jinja"
    stanvars: Stanvars


@dataclass(frozen=True, eq=False)
class TrailingUserCode(Fragment):
    """The stanvars that come last in their Stan block."""

    template = "user/trailing.stan.jinja"
    stanvars: Stanvars

    def get_stan_data(self) -> StanData:
        return self.stanvars.data


@dataclass(frozen=True, eq=False)
class LikelihoodData(Fragment):
    """A likelihood's data without the likelihood, so that the user's code still has N and Y."""

    template = "user/likelihood_data.stan.jinja"
    sum: LikelihoodSum

    def get_stan_data(self) -> StanData:
        return self.sum.get_stan_data()


def check_user_code(stanvars: Stanvars, sums: Sequence[LikelihoodSum]) -> None:
    """Reject user code that would compile but have a different meaning than in brms."""
    for stanvar in stanvars.members:
        if stanvar.block != "functions" and "X" in stanvar.identifiers - {
            *stanvars.data,
            *stanvar.declarations,
        }:
            message = "A stanvar reads X, but X is centred here, and has no intercept column."
            raise StanCodeError(message, hint="Pass the columns that you need as a stanvar.")
    for stanvar in stanvars.select_blocks("likelihood") if sums else ():
        if len(sums) > 1 or sums[0].threading:
            raise UnsupportedError(
                "A stanvar in the likelihood block is not supported with threads, or where the "
                "likelihood is summed in several parts."
            )
        # At that position brms has some predictors on the link scale, and others not.
        for name, link in sums[0].factor.links.items():
            if (
                stanvar.position == "end"
                and name in stanvar.identifiers
                and link.name != "identity"
            ):
                message = f"At the end of the likelihood, the scale of {name!r} is ambiguous."
                raise StanCodeError(message, hint=f"Write linear_{name}, its linear predictor.")
