import gc

from hypothesis import HealthCheck, settings

from tests.browser import browser, page, phone  # noqa: F401

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# These files take longest, and mostly wait on real processes. They start early, or the last would run alone.
_SLOWEST = "test_last_release.py", "test_docs.py", "test_deploy.py", "test_package_steps.py", "test_phone.py"


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.name not in _SLOWEST)


def pytest_collection_finish():
    """Collect garbage as a node does. The libraries and tests are millions of objects that would be scanned often."""
    gc.freeze()
    gc.set_threshold(10_000)
