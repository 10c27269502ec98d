"""What is too large for a tab's state, kept in the server's memory under keys."""

import secrets
import threading
from collections import OrderedDict
from typing import Generic, TypeVar

Item = TypeVar("Item")


class Store(Generic[Item]):
    """The `most` recently used items. Keys cannot be guessed, so only their tab can ask for one."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._items: OrderedDict[str, Item] = OrderedDict()
        self._lock = threading.Lock()

    def add(self, item: Item) -> str:
        """Keep the item, and return its key."""
        key = secrets.token_hex(16)
        with self._lock:
            self._items[key] = item
            if len(self._items) > self._most:
                self._items.popitem(last=False)
        return key

    def get(self, key: str) -> Item | None:
        """The item; None if it has made way for others, or the server has been restarted."""
        with self._lock:
            if key in self._items:
                self._items.move_to_end(key)
            return self._items.get(key)
