"""Cis-eQTL mapping: plan the work, test the genes, merge, and correct over genes."""
