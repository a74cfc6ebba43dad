"""Closing periods across nodes, so that any node may fail at any moment.

Each node holds one shard of a flow: the devices and routine in its tiles. The log's leader coordinates. It sends an
order; every node seals its batches and runs `period.close_period` on its shard, swapping parcels with the others;
each writes what it received to the shard's journal, on two nodes; and the coordinator commits the result.

Only that commit counts. After any failure the coordinator orders the period again, and each shard is rebuilt as last
committed, by replaying its journal from a checkpoint.
"""
