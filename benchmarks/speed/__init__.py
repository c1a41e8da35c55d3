"""Time and memory, for docs/evidence/speed.md."""
