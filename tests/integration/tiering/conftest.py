import pytest

from support.tiering import WAITING_FETCHES, store_config


@pytest.fixture
def store(tmp_path):
    """The store of the nodes that new_tiered_broker and new_tiered_cluster start."""
    return tmp_path.resolve() / "store"


@pytest.fixture
def new_tiered_broker(new_broker, store):
    return lambda config=None, **options: new_broker(
        store_config(store) | WAITING_FETCHES | (config or {}), **options
    )


@pytest.fixture
def new_tiered_cluster(new_cluster, store):
    def new(brokers, config=None, **options):
        return new_cluster(
            brokers, store_config(store) | WAITING_FETCHES | (config or {}), **options
        )

    return new
