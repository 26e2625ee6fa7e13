"""Validation of the `brm` arguments that configure the compiler and the sampler."""

from dataclasses import asdict

from formulastan.backends import BACKENDS, config, validate_algorithm
from formulastan.backends.config import SamplerConfig
from formulastan.compiler.options import CompileOptions
from formulastan.compiler.threads import Threading, threading
from formulastan.errors import ArgumentError
from formulastan.refits.options import BrmOptions
from formulastan.storage.save_pars import SavePars
from formulastan.validation import validate_bool, validate_choice, validate_integer


def parse_configuration(arguments: BrmOptions) -> tuple[CompileOptions, SamplerConfig]:
    """Validate `arguments`, apply the defaults, and return the compiler and sampler options."""
    sample_prior = arguments.get("sample_prior", "no")
    if isinstance(sample_prior, bool):
        sample_prior = "yes" if sample_prior else "no"
    validate_choice(sample_prior, ["no", "yes", "only"], "value of sample_prior")
    if not isinstance(save_pars := arguments.get("save_pars"), SavePars | None):
        raise ArgumentError(f"save_pars must come from save_pars(); got {save_pars!r}.")
    silent, refresh = arguments.get("silent", 1), arguments.get("refresh")
    if validate_integer("silent", int(silent) if isinstance(silent, bool) else silent, 0, 2) == 2:
        refresh = 0
    chain_count = validate_integer("chains", arguments.get("chains", 4))
    backend = validate_choice(arguments.get("backend", "stanli"), BACKENDS, "backend")
    core_count, threads = arguments.get("cores"), arguments.get("threads")
    settings = SamplerConfig(
        backend,
        chain_count,
        *config.resolve_iterations(arguments.get("iter"), arguments.get("warmup")),
        validate_integer("thin", arguments.get("thin", 1)),
        None if core_count is None else validate_integer("cores", core_count),
        config.resolve_seed(arguments.get("seed")),
        config.parse_control(arguments.get("control")),
        *config.parse_init(arguments.get("init"), arguments.get("init_r", 2), chain_count),
        None if refresh is None else validate_integer("refresh", refresh, minimum=0),
        validate_algorithm(arguments.get("algorithm", "sampling"), backend),
    )
    options = CompileOptions(
        threads if isinstance(threads, Threading) else threading(threads),
        validate_bool("normalize", arguments.get("normalize", True)),
        prior_only=sample_prior == "only",
        prior_draws=sample_prior == "yes",
        reformulate=validate_bool("reformulate", arguments.get("reformulate", True)),
    )
    return options, settings


def update_configuration(
    options: CompileOptions, settings: SamplerConfig, changes: BrmOptions, keep_init: bool
) -> tuple[CompileOptions, SamplerConfig]:
    """Apply `changes` to a fit's compiler and sampler options. The seed is not inherited."""
    arguments: BrmOptions = {
        "sample_prior": "only" if options.prior_only else options.prior_draws,
        "threads": options.threading,
        "normalize": options.normalize,
        "reformulate": options.reformulate,
        "algorithm": settings.algorithm,
        "backend": settings.backend,
        "chains": settings.chains,
        "thin": settings.thin,
        "cores": settings.cores,
        "refresh": settings.refresh,
    }
    arguments |= {"init_r": settings.init_radius} if settings.init_radius else {"init": 0}
    if settings.inits and keep_init and changes.get("chains") in (None, settings.chains):
        arguments["init"] = settings.inits
    if settings.warmup is not None and "iter" not in changes:
        arguments |= {"iter": settings.warmup + settings.samples, "warmup": settings.warmup}
    arguments |= changes
    if arguments["algorithm"] == "sampling":
        arguments["control"] = asdict(
            config.parse_control(changes.get("control"), settings.control)
        )
    return parse_configuration(arguments)
