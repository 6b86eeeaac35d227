"""The names on disk of an encoder, and of the sources that it has read."""

from jbels.data.encoding import (
    calendars,
    categories,
    encoder,
    features,
    fields,
    history_slots,
    imputation,
    roles,
)
from jbels.data.fingerprint import Fingerprint
from jbels.storage.schema.entry import Entry

RECORDS = {
    "encoder": Entry(
        encoder.Encoder,
        "roles columns features labels role_fields",
        {"target_offsets": []},
    ),
    "roles": Entry(
        roles.Roles,
        "target task weight time label_time group ignore categorical decimal day_first",
        {"missing": [], "not_missing": [], "text": [], "history": None, "series": None},
    ),
    "features": Entry(
        features.Features,
        "fields offset total count rings",
        {"extended": False, "history": history_slots.HistorySlots},
    ),
    "history_slots": Entry(history_slots.HistorySlots, "enabled histories ids texts scores"),
    "key_slots": Entry(history_slots.KeySlots, "columns slot amounts"),
    "rings": Entry(imputation.Rings, "centre reach total count"),
    "field": Entry(
        fields.Field,
        "kind unit day_first clock calendar slot categories",
        {"hash_slot": None, "gap_slot": None, "per_second": 1.0}
        | {"sparse": False, "words": "", "word_slot": None, "zone": calendars.Zone, "months": None}
        | {"reading": "", "is_unix_time": False, "id_form": "", "period": "", "ends_day": False},
    ),
    "zone": Entry(calendars.Zone, "name offset span naive"),
    "months": Entry(calendars.Months, "origin length slack"),
    "labels": Entry(categories.Labels, "values index", {"from_text": False}),
    "source": Entry(
        Fingerprint,
        "name first head head_rows rows sums",
        {"places": None, "files": list, "stamp": ""},
    ),
}
