"""What the leader does with each published period. `control` keeps a `lead` for every application.

Its `desk` asks for readings in `rounds`, at the rate that its `bidder` wins, and its `estimator` sums them up. Its
`outbox` tells the sinks, and `retention` deletes old history.
"""
