"""Gene annotations: where genes and their exons lie, and on which genome build."""
