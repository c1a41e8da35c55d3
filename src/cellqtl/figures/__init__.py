"""Plots: charts for the report and for notebooks, and the figures that commands save."""
