import datetime

import pytest
from openpyxl.styles.numbers import BUILTIN_FORMATS

from ra2fd_jax.data.formats.number_formats import AmbiguousCellError, format_cell

EPOCH = datetime.datetime(1899, 12, 30)
EVENING_SERIAL = 45323 + 18 / 24 + 5 / 1440  # 1 February 2024, 18:05.


@pytest.mark.parametrize(
    ("value", "number_format", "expected"),
    [
        (5.0, "General", "5"),
        (0.1 + 0.2, "General", "0.3"),
        (441632960123, "General", "441632960123"),
        (-1e-7, "@", "-0.0000001"),
        (7, "000", "007"),
        (1.5, "0.00", "1.50"),
        (2.675, "0.00", "2.68"),
        (2.5, "0", "3"),
        (-0.001, "0.00", "0.00"),
        (0.5, "#.##", ".5"),
        (0.125, "0.0%", "12.5%"),
        (12, '0"%"', "12%"),
        (3, '0.0" days"', "3.0 days"),
        (-1234.5, '"£"#,##0.00', "-£1,234.50"),
        (-1234.5, r"#,##0.00\ [$€-407];[Red]\-#,##0.00\ [$€-407]", "-1,234.50 €"),
        (-20, "#,##0_);(#,##0)", "(20)"),
        (0, '0;-0;"free"', "free"),
        (0, BUILTIN_FORMATS[42], "$-"),
        (1234.5, BUILTIN_FORMATS[44], "$1,234.50"),
        (0.375, "h:mm", "9:00"),
        (0, "h:mm AM/PM", "12:00 AM"),
        (90 / 86_400, "mm:ss", "01:30"),
        (EVENING_SERIAL, r"yyyy\-mm\-dd\ hh:mm:ss", "2024-02-01 18:05:00"),
        (EVENING_SERIAL, "DD.MM.YY", "01.02.24"),
        (EVENING_SERIAL, "[$-409]ddd, mmmm d, yyyy h:mm AM/PM;@", "Thu, February 1, 2024 6:05 PM"),
    ],
)
def test_format_cell_returns_displayed_text(value, number_format, expected):
    assert format_cell(value, number_format, EPOCH) == expected


@pytest.mark.parametrize(
    ("value", "number_format", "message"),
    [
        (1e15, "General", "only 15 digits"),
        (EVENING_SERIAL, BUILTIN_FORMATS[14], "depends on the system locale"),
        (EVENING_SERIAL, "[$-F800]dddd, mmmm dd, yyyy", "depends on the system locale"),
        (EVENING_SERIAL, "[$-407]d. mmmm yyyy", "cannot be applied"),
        (EVENING_SERIAL, "[$-1070000]d/m/yyyy", "cannot be applied"),
        (0.5, "yyyy-mm-dd", "cannot be applied"),
        (1e12, "yyyy-mm-dd", "cannot be applied"),
        (-1, "h:mm", "cannot be applied"),
        (1.5, "[h]:mm", "cannot be applied"),
        (1.5, "# ?/?", "cannot be applied"),
        (1500, "0.00E+00", "cannot be applied"),
        (1500, "#,##0,", "cannot be applied"),
        (5550100, "000-0000", "cannot be applied"),
        (6, "[>5]0;0.0", "cannot be applied"),
    ],
)
def test_ambiguous_cells_are_rejected(value, number_format, message):
    with pytest.raises(AmbiguousCellError, match=message):
        format_cell(value, number_format, EPOCH)
