"""The analyses of a finished run, for docs/evidence/analyses.md."""
