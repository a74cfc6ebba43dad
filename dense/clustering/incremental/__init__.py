"""DBSCAN kept up to date as devices arrive, move and leave."""
