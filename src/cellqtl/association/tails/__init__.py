"""How small a p-value the donors can support, where the t test's assumptions are in doubt."""
