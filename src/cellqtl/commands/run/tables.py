"""The tables of `run`. They are declared in `results`, since every analysis reads them."""

from cellqtl.results.tables import RUN_TABLES

TABLES = RUN_TABLES
