"""Taking fixes in: the `writer` checks them, and stores them as `batches` on two nodes until their period closes."""
