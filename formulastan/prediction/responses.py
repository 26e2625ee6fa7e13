"""The display name of a model's response."""

from formulastan.model import Model


def get_response_name(model: Model) -> str:
    return str(model.response_spec.expressions["y"])
