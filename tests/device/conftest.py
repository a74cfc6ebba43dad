from tests.web.served import served  # noqa: F401
