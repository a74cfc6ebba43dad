"""Writes city.parquet: a day of the simulated city, with what each phone hears in the column sound_db."""

import polars as pl

from dense.simulate.city import City

city = City(devices=1000, days=1)
fixes = city.fixes()
columns = {"id": fixes.device, "time": fixes.time_us // 10**6, "lat": fixes.lat, "lon": fixes.lon}
pl.DataFrame(columns | {"sound_db": city.readings_db(fixes.time_us, fixes.device)}).write_parquet("city.parquet")
