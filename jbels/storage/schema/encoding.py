"""The names on disk of an encoder, and of the sources that it has read."""

from jbels.data.encoding import categories, encoder, features, fields, imputation, roles
from jbels.data.fingerprint import Fingerprint
from jbels.storage.schema.entry import Entry

RECORDS = {
    "encoder": Entry(
        encoder.Encoder,
        "roles columns features labels role_fields",
        {"target_offsets": [], "markers_everywhere": True},
    ),
    "roles": Entry(
        roles.Roles,
        "target task weight time label_time group ignore categorical decimal day_first",
        {"missing": [], "not_missing": []},
    ),
    "features": Entry(
        features.Features, "fields offset total count", {"extended": False, "rings": None}
    ),
    "rings": Entry(imputation.Rings, "centre reach total count"),
    "field": Entry(
        fields.Field,
        "kind unit day_first clock calendar slot categories",
        {"hash_slot": None, "gap_slot": None, "per_second": 1.0},
    ),
    "labels": Entry(categories.Labels, "values index", {"from_text": False}),
    "source": Entry(Fingerprint, "name first head head_rows rows sums"),
}
