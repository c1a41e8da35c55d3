"""The same mapping on several machines, as shards or on Dask."""
