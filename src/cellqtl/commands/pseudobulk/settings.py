"""The settings of `pseudobulk`, which `run` has too."""

from cellqtl.settings.samples import PseudobulkSettings as PseudobulkSettings
