"""Open files of earlier formats. No other package knows what an earlier release did.

Formats 1 to 3 store a model's inputs, so `rebuild_legacy_fit` builds the model again. Later
formats store its state, so `upgrade_document` only rewrites the JSON document.
"""

from collections.abc import Callable

from formulastan.storage.archive import Json, UnknownSchemaError
from formulastan.storage.migrations.legacy_fit import rebuild_legacy_fit

__all__ = ["FIRST_STATE_VERSION", "get_current_version", "rebuild_legacy_fit", "upgrade_document"]

FIRST_STATE_VERSION = 4

STATE_MIGRATIONS: list[Callable[[list[Json]], None]] = []
"""Entry k edits a document's `objects` in place, from format 4 + k to the next."""


def get_current_version() -> int:
    return FIRST_STATE_VERSION + len(STATE_MIGRATIONS)


def upgrade_document(document: dict[str, Json]) -> None:
    """Convert a document of format 4 or later to the current format, in place."""
    if document["version"] > get_current_version():
        raise UnknownSchemaError(f"format {document['version']}")
    for migrate in STATE_MIGRATIONS[document["version"] - FIRST_STATE_VERSION :]:
        migrate(document["objects"])
