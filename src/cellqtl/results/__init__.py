"""The output folder: its tables, its record, and `Result`, which reads them."""
