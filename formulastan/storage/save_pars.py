"""`save_pars`, with which brms scripts select the variables whose draws a fit stores."""

from formulastan.errors import UnsupportedError
from formulastan.validation import validate_bool, validate_call


class SavePars:
    """The result of `save_pars`. It has no fields, because no variable is ever discarded."""


@validate_call("manual")
def save_pars(group: bool = True, latent: bool = False, all: bool = False) -> SavePars:
    """Accept brms's choice of the draws to store, for compatibility.

    A fit always stores every variable that its methods need, so the result has no effect.

    Parameters
    ----------
    group : bool, default True
        Whether to store group-level effects. False is not supported.
    latent : bool, default False
        In brms, whether to store the latent variables of `me()` and `mi()`.
    all : bool, default False
        In brms, whether to store all the variables of the Stan program.

    Returns
    -------
    SavePars
        The value for the `save_pars` argument of `brm`.
    """
    for name, value in {"group": group, "latent": latent, "all": all}.items():
        validate_bool(name, value)
    if not group:
        raise UnsupportedError("Discarding group-level effects is not supported.")
    return SavePars()
