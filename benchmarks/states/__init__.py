"""`interact` along cell states and between conditions."""
