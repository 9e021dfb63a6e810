"""Names in the cells of a CSV file, where a spreadsheet must take them for text."""

import re

# A spreadsheet reads these in its own language. Here are English, German, Dutch and the larger Romance languages.
TRUTH_VALUES = "true|false|wahr|falsch|waar|onwaar|vrai|faux|verdadero|verdadeiro|vero|falso"
MONTHS = (  # how their names begin
    "jan|ene|gen|f[eé][bv]|m[aä]r|mrz|maa|mrt|a[pbv]r|ma[yig]|mei|ju[nli]|giu|lug|aug|ago|ao[uû]|se[pt]|o[cktu]t|nov"
    "|d[eéi][cz]"
)
WEEKDAYS = "d[io]|fr|gi|j[eu]|lu|m[aeio]|qu|s[aáeou]|t[ehu]|v[eir]|w[eo]|z[ao]"  # how theirs begin
NOT_TEXT = re.compile(
    rf"""\s*(
        [=+\-@'\#\u2212\uff1d\uff0b\uff0d\uff20]  # a formula or an error value, in wide characters too; our own mark
        | (R?\$|[(€£¥₹.,\s])*[+-]?\d  # a number, a sum of money, a date or a time
        | ({TRUTH_VALUES})\s*$
        | (({WEEKDAYS})\w*[ .,]+)?(({MONTHS})[^\W\d]*[ ./-]*\d | \d+[./-]\d | \d+[ ./-]*({MONTHS}))
    )""",
    re.IGNORECASE | re.VERBOSE,
)


def as_text(name: str) -> str:
    """Quotes are not enough: a spreadsheet runs "=A1" all the same, and makes 7 of "007"."""
    return f"'{name}" if NOT_TEXT.match(name) else name
