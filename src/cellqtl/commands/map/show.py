"""`map` prints what `run` does."""

from cellqtl.commands.run.show import summary as summary
