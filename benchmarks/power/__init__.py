"""True eGenes by workflow, for docs/evidence/power.md and papers.md."""
