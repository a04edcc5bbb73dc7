import pytest

from support.tiering import store_config


@pytest.fixture
def store(tmp_path):
    """The directory that the nodes of new_tiered_broker and new_tiered_cluster use as their store."""
    return tmp_path.resolve() / "store"


@pytest.fixture
def new_tiered_broker(new_broker, store):
    return lambda config=None, **options: new_broker(
        store_config(store) | (config or {}), **options
    )


@pytest.fixture
def new_tiered_cluster(new_cluster, store):
    def new(brokers, config=None, **options):
        return new_cluster(brokers, store_config(store) | (config or {}), **options)

    return new
