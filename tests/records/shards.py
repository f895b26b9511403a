"""Spreading a file's records over several, as a user might between two starts of a run."""

from harness.records.framing import frame, read_frames


def reshard(path, count=2, *, dealt=False):
    """Replaces `path` with shards, and returns their pattern. `dealt` is round-robin."""
    with open(path, "rb") as file:
        records = [frame(found.payload) for found in read_frames(file)]
    path.unlink()
    each = -(-len(records) // count)
    for n in range(count):
        shard = records[n::count] if dealt else records[n * each : (n + 1) * each]
        path.with_name(f"{path.name}-{n:05}-of-{count:05}").write_bytes(b"".join(shard))
    return f"{path}-*"


def reading(reader, pattern):
    return f"{reader}_input_reader.tf_record_input_reader.input_path={pattern}"
