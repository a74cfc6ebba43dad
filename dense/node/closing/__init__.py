"""Closing periods across nodes, so that any node may fail at any moment.

Each flow has its own coordinator, which chooses a crew of as many nodes as the flow needs. Each of those holds one
shard: the devices and routine in its tiles. The coordinator sends an order; the crew seal their batches and run
`period.close_period` on their shards, swapping parcels; each writes what it received to the shard's journal, on two
nodes; and the coordinator commits the result.

Only that commit counts. After any failure the coordinator orders the period again, and each shard is rebuilt as last
committed, by replaying its journal from a checkpoint.
"""
