"""The options that several commands share. These modules import nothing numerical, which keeps `--help` quick."""
