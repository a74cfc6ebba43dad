"""Reading what devices send, whether over HTTP, MQTT, Kafka or GTFS-realtime."""
