"""Running the engine over a recorded trace, on one machine or on Dask."""
