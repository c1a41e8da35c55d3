"""The scripts that make the figures of docs/evidence. README.md says how to run them."""
