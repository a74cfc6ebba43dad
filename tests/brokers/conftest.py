from tests.brokers.servers import kafka, mosquitto  # noqa: F401
from tests.web.served import served  # noqa: F401
