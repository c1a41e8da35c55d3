"""From cells to samples and their phenotypes."""
