"""The inputs of a study, joined by donor and by gene."""
