"""Writes trips.csv: five days of simulated cab trips in Dublin, with a match on two evenings in three."""

import polars as pl

from dense.simulate.cabs import Cabs

fixes = Cabs(devices=150, days=5).fixes(120)
lat, lon = fixes.lat - fixes.lat.mean() + 53.35, fixes.lon - fixes.lon.mean() - 6.26
track = pl.DataFrame({"cab": fixes.device, "time": fixes.time_us, "lat": lat, "lon": lon})
track = track.with_columns(pl.col("time").cast(pl.Datetime("us", "UTC")), pl.col("lat", "lon").round(6))
stands = pl.Series(fixes.speed) < 1
stops = track.with_columns(stands=stands).sort("cab", "time").filter(pl.col("stands") & ~pl.col("stands").shift())
ends = pl.col("time", "lat", "lon")
trips = stops.select(ends.shift().over("cab").name.prefix("pickup_"), ends.name.prefix("dropoff_")).drop_nulls()
trips.sort("dropoff_time").write_csv("trips.csv", datetime_format="%FT%TZ")
