"""What a node takes over HTTP and WebSocket. Past these it refuses at once."""

BODY_BYTES = 16 << 20  # a batch of fixes or readings, or one WebSocket message from a gateway
SMALL_BODY_BYTES = 2 << 20  # anything else, and whatever a single device sends
BYTES_IN_FLIGHT = 48 << 20  # all bodies that are being read or stored
BODY_WAIT_S = 120.0
IDLE_S = 300.0  # between the requests of one connection
BATCH_FIXES = 250_000
CONTAINERS = 300_000  # lists and objects in one body
VALUES = 3_000_000  # in all its lists and objects
FIELDS = 1_000  # of one object
PHONE_FIXES = 2_000
ID_CHARS = 256
SOCKETS = 20_000
SOCKET_WINDOW = 16  # messages of one WebSocket that may await their answers; then reading pauses
SOCKET_DEVICES = 100_000  # that one gateway's WebSocket can be pushed requests for
DEVICE_REQUESTS_PER_S = 1_000  # for one device's token
BATCH_READINGS = 10_000
