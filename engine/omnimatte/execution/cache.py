"""The cache of stage results, with dependencies traced at run time.

While a stage runs, each stage that it calls is recorded with the digest of its result. A stored result is valid while
those digests are unchanged, so a recomputed result that comes out equal leaves its dependents valid. These are
"verifying traces" with early cutoff (Mokhov, Mitchell and Peyton Jones, "Build Systems a la Carte", 2018).
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from operator import itemgetter
from typing import Any, Protocol

import cachetools

from omnimatte.execution import records
from omnimatte.execution.stages import STAGES, CachePolicy, OnUpdate, Scope
from omnimatte.execution.store import Entry, StageKey, Store, get_file_name

Digests = list[tuple[StageKey, str]]
_MISSING: Any = object()
_STORED = CachePolicy.DISK_AND_MEMORY, CachePolicy.DISK, CachePolicy.SCRATCH
# The in-memory LRU cache of small disk results, which many frames read. A larger one saves reads on long flow chains.
MEMORY_CACHE_BYTES = 160 * 2**20
MAX_MEMORY_CACHE_ITEM_BYTES = 4 * 2**20
_ITEM_OVERHEAD_BYTES = 1000


class Context(Protocol):
    @property
    def cache(self) -> "Cache": ...


class Deferred(BaseException):
    """The running task needs the result `key`, which another task computes. It is no error, so no stage catches it."""

    def __init__(self, key: StageKey) -> None:
        self.key = key


class _ThreadState(threading.local):
    dependencies: dict[StageKey, str] | None = None  # of the stage that is being computed
    accessed_keys: set[StageKey] | None = None
    own_keys: Collection[StageKey] | None = None
    pass_index = 0


def _measure_distance(key: StageKey, other_key: StageKey) -> float:
    """Return the number of frames between two results of one stage. It is infinite if other arguments differ."""
    index, other_index = key[-1], other_key[-1]
    if key[:-1] == other_key[:-1] and isinstance(index, int) and isinstance(other_index, int):
        return abs(index - other_index)
    return float("inf")


class Cache:
    """One process's view of the stored results during one run. It is thread-safe."""

    def __init__(
        self,
        store: Store,
        scratch_store: Store,
        base_digest: str,
        thread_count: int,
        updated_indices: frozenset[int] | None = None,
    ) -> None:
        """`base_digest` covers what every result depends on without calling a stage."""
        self.store, self._scratch_store = store, scratch_store
        self._base_digest, self.thread_count = base_digest, thread_count
        self.updated_indices = updated_indices  # the frames of `--update`; None pins nothing
        self._digests: dict[StageKey, str] = {}  # of the results known to be valid
        self._journal: Digests = []  # the same, in the order in which they became known
        self._verified: set[StageKey] = set()  # results whose stored bytes are known to match their digest
        self._values: defaultdict[Any, dict[StageKey, Any]] = defaultdict(dict)  # by stage name
        self._pass_indices: dict[StageKey, int] = {}  # the pass that computed each RECENT value
        self._memory_cache = cachetools.LRUCache[StageKey, tuple[Any, int]](MEMORY_CACHE_BYTES, itemgetter(1))
        self._key_locks: dict[StageKey, threading.Lock] = {}
        self._memory_lock, self._thread_state = threading.Lock(), _ThreadState()

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker process gets an empty view of the same stores, for one thread."""
        return Cache, (self.store, self._scratch_store, self._base_digest, 1, self.updated_indices)

    def get_value(self, job: Context, key: StageKey) -> Any:
        """Load or compute a result, and record it as a dependency of the stage that this thread is computing."""
        self._record_access(key)
        with self._get_lock(key):
            value = self._load(key) if self._is_valid(job, key, self.ensure_result) else _MISSING
            if value is _MISSING:
                value = self._compute(job, key)
            if (dependencies := self._thread_state.dependencies) is not None:
                dependencies.setdefault(key, self._digests[key])
        return value

    def ensure_result(self, job: Context, key: StageKey) -> str:
        """Compute a result unless it is valid, and return its digest. A valid result is not loaded."""
        self._record_access(key)
        if key not in self._digests:
            with self._get_lock(key):
                if not self._is_valid(job, key, self.ensure_result):
                    self._compute(job, key)
        return self._digests[key]

    def get_valid_digest(self, job: Context, key: StageKey) -> str | None:
        """Return the digest of a valid result, or None. Only input stages are evaluated for it."""
        if STAGES[key[0]].policy is CachePolicy.INPUT:
            return self.ensure_result(job, key)
        with self._get_lock(key):
            return self._digests[key] if self._is_valid(job, key, self.get_valid_digest) else None

    def is_pinned(self, key: StageKey) -> bool:
        """Whether `--update` keeps a stored result valid even if its dependencies have changed."""
        declaration, frame = STAGES[key[0]].declaration, key[-1]
        if self.updated_indices is None or declaration.on_update is OnUpdate.RECOMPUTE:
            return False
        if declaration.on_update is OnUpdate.KEEP:
            return True
        if not isinstance(frame, int):
            return False
        return self.updated_indices.isdisjoint([frame, frame + 1] if declaration.scope is Scope.FRAME_PAIR else [frame])

    def is_pinned_and_stale(self, job: Context, key: StageKey) -> bool:
        """Whether a result is valid only because it is pinned."""
        entry = self.store.read_entry(key) if self.is_pinned(key) else None
        return entry is not None and self._has_changed_dependency(job, entry, self.get_valid_digest)

    def list_stale_files(self, job: Context) -> list[str]:
        """Return the names of the store's files that are damaged, or are not valid for the inputs of `job`."""

        def is_valid_file(file_name: str) -> bool:
            key = self.store.read_key(file_name)
            try:
                return key is not None and self.get_valid_digest(job, key) is not None
            except LookupError:  # its key names a stage, an object or a hole that this job does not have
                return False

        unchecked = self.store.list_file_names() - {get_file_name(key) for key in self._digests}
        return [file_name for file_name in sorted(unchecked) if not is_valid_file(file_name)]

    @contextmanager
    def track_task(self, pass_index: int, own_keys: Collection[StageKey] | None) -> Iterator[set[StageKey]]:
        """Run a task of the scheduler on this thread, and yield the set of the stored results that it accesses.

        Unless `own_keys` is None, the task raises `Deferred` rather than compute the result of another task.
        """
        state = self._thread_state
        state.accessed_keys = accessed_keys = set[StageKey]()
        state.pass_index, state.own_keys = pass_index, own_keys
        try:
            yield accessed_keys
        finally:
            state.accessed_keys = state.own_keys = None

    def is_up_to_date(self, key: StageKey) -> bool:
        """Whether the result is already known to be valid. No file is read."""
        return key in self._digests

    @property
    def digest_count(self) -> int:
        return len(self._journal)

    def get_digests_from(self, start: int) -> Digests:
        """Return the valid results that have become known since `digest_count` was `start`."""
        return self._journal[start:]

    def add_digests(self, digests: Digests) -> None:
        """Accept these results as valid. Another process of the same run has checked or computed them."""
        for key, digest in digests:
            if key not in self._digests:
                self._set_digest(key, digest)

    def release_memory(self, finished_pass_count: int | None = None) -> bool:
        """Drop the RECENT values that the first `finished_pass_count` passes computed, and return whether any were.

        With None, drop all in-memory copies of RECENT and DISK results.
        """
        with self._memory_lock:
            if finished_pass_count is None:
                self._memory_cache.clear()
            expired_keys = [
                key
                for key, pass_index in self._pass_indices.items()
                if finished_pass_count is None or pass_index < finished_pass_count
            ]
            for key in expired_keys:
                del self._values[key[0]][key], self._pass_indices[key]
        return bool(expired_keys)

    def _record_access(self, key: StageKey) -> None:
        if (accessed_keys := self._thread_state.accessed_keys) is not None and STAGES[key[0]].policy in _STORED:
            accessed_keys.add(key)

    def _set_digest(self, key: StageKey, digest: str) -> None:
        self._digests[key] = digest
        self._journal.append((key, digest))

    def _get_lock(self, key: StageKey) -> threading.Lock:
        return self._key_locks.get(key) or self._key_locks.setdefault(key, threading.Lock())

    @staticmethod
    def _has_changed_dependency(
        job: Context, entry: Entry, get_digest: Callable[[Context, StageKey], str | None]
    ) -> bool:
        return any(get_digest(job, key) != recorded_digest for key, recorded_digest in entry.dependencies)

    def _is_valid(self, job: Context, key: StageKey, get_digest: Callable[[Context, StageKey], str | None]) -> bool:
        if key in self._digests:
            return True
        entry = None if STAGES[key[0]].policy is CachePolicy.INPUT else self.store.read_entry(key)
        if entry is None or entry.base_digest != self._base_digest:
            return False
        if not self.is_pinned(key) and self._has_changed_dependency(job, entry, get_digest):
            return False
        self._set_digest(key, entry.digest)
        return True

    def _keep_in_memory(self, key: StageKey, value: Any) -> Any:
        declaration = STAGES[key[0]].declaration
        if declaration.policy in (CachePolicy.INPUT, CachePolicy.DISK_AND_MEMORY):
            self._values[key[0]][key] = value
        elif declaration.policy is CachePolicy.RECENT:
            with self._memory_lock:
                values = self._values[key[0]]
                values[key], self._pass_indices[key] = value, self._thread_state.pass_index
                if len(values) > self.thread_count + declaration.extra_recent_count:
                    farthest = max(values, key=lambda other_key: _measure_distance(key, other_key))
                    del values[farthest], self._pass_indices[farthest]
        return value

    def _unpack(self, key: StageKey, packed: records.PackedRecord) -> Any:
        definition = STAGES[key[0]]
        value, array_bytes = records.unpack_record(packed, definition.result_type)
        if definition.policy is CachePolicy.DISK and array_bytes <= MAX_MEMORY_CACHE_ITEM_BYTES:
            with self._memory_lock:
                self._memory_cache[key] = value, array_bytes + len(packed.body) + _ITEM_OVERHEAD_BYTES
        return value

    def _load(self, key: StageKey) -> Any:
        """Return a valid result from memory or disk, or `_MISSING` if it was evicted or is damaged."""
        policy = STAGES[key[0]].policy
        if policy not in _STORED or key in self._values[key[0]]:
            return self._values[key[0]].get(key, _MISSING)
        with self._memory_lock:
            if cached := self._memory_cache.get(key):
                return cached[0]
        packed = (self._scratch_store if policy is CachePolicy.SCRATCH else self.store).read_record(key)
        if packed is None or (key not in self._verified and packed.digest != self._digests[key]):
            return _MISSING
        self._verified.add(key)
        return self._keep_in_memory(key, self._unpack(key, packed))

    def _compute(self, job: Context, key: StageKey) -> Any:
        definition = STAGES[key[0]]
        own_keys = self._thread_state.own_keys
        if own_keys is not None and definition.is_task and key not in own_keys and key not in self._digests:
            raise Deferred(key)
        caller_dependencies = self._thread_state.dependencies
        self._thread_state.dependencies = traced = dict[StageKey, str]()
        try:
            value = definition.function(job, *key[1:])
        finally:
            self._thread_state.dependencies = caller_dependencies
        dependencies = list(traced.items())

        if definition.policy is CachePolicy.INPUT:
            digest = records.hash_record(value)
        elif definition.policy in (CachePolicy.RECENT, CachePolicy.UNCACHED):
            digest = records.hash_record([self._base_digest, key, dependencies])
            self.store.write(key, Entry(self._base_digest, dependencies, digest), None)
        else:
            packed = records.pack_record(value, definition.declaration.store_float16)
            digest = packed.digest
            entry = Entry(self._base_digest, dependencies, digest)
            if definition.policy is CachePolicy.SCRATCH:
                self._scratch_store.write(key, entry, packed)
            self.store.write(key, entry, None if definition.policy is CachePolicy.SCRATCH else packed)
            self._verified.add(key)
            value = self._unpack(key, packed)  # a fresh run must see the same rounding as a cached one
        if self._digests.get(key) != digest:
            self._set_digest(key, digest)
        return self._keep_in_memory(key, value)
