"""The sampling loop, from a period's chosen devices to its estimates.

On the leader, a `request_scheduler` releases requests at the rate that its `bidder` works out, and the `estimator`
aggregates the answers. On every node, `devices` sends the requests, the `forwarder` takes each reading to a `worker`
and its values to the leader, and `pricing` quotes what that costs. `messages` holds what the two sides exchange,
and `bulletins` is the cheaper way for samplers that need no price.
"""
