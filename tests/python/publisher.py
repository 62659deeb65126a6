"""Publishes cache events through libzmq, framed as vLLM's or SGLang's are.

Usage: publisher.py vllm|sglang bind|connect ADDRESS TOPIC [REPLAY_ADDRESS]

Each line of standard input is a JSON object: `events` to publish as a batch, which is only kept for
replay if `lost` is set; or `frames` of text, to send as they are.
"""

import hashlib
import io
import json
import sys

import msgspec
import zmq

engine, action, address, topic, *replay_address = sys.argv[1:]
is_vllm = engine == "vllm"


class Event(msgspec.Struct, array_like=not is_vllm, omit_defaults=True, tag=True):
    pass


class BlockStored(Event):
    block_hashes: list
    parent_block_hash: bytes | int | None
    token_ids: list
    block_size: int
    lora_id: int | None = None
    medium: str | None = None


class BlockRemoved(Event):
    block_hashes: list
    medium: str | None = None


class AllBlocksCleared(Event):
    pass


def hashes(tokens):
    digests = [
        hashlib.sha256(str(tokens[:end]).encode()).digest()
        for end in range(16, len(tokens) + 1, 16)
    ]
    return digests if is_vllm else [int.from_bytes(it[:8], "big", signed=True) for it in digests]


def build(kind, tokens):
    if kind == "store":
        # The second run hangs from the first, as a prompt's chunks do.
        first, *rest = hashes(tokens)
        return [
            BlockStored([first], None, tokens[:16], 16, medium="GPU"),
            BlockStored(rest, first, tokens[16 : 16 + 16 * len(rest)], 16, medium="GPU"),
        ]
    if kind == "evict":
        return [BlockRemoved(hashes(tokens)[::-1], medium="GPU")]
    return [AllBlocksCleared()]


context, poller, batches = zmq.Context(), zmq.Poller(), []
live, replay = context.socket(zmq.PUB), context.socket(zmq.ROUTER)
getattr(live, action)(f"tcp://{address}")
for each in replay_address:
    replay.bind(f"tcp://{each}")
commands = io.FileIO(0)
poller.register(0, zmq.POLLIN)
poller.register(replay, zmq.POLLIN)

while True:
    ready = dict(poller.poll())
    if replay in ready and 0 not in ready:  # a replay follows the commands that came before it
        client, _, start = replay.recv_multipart()
        head = [client, b"", topic.encode()] if is_vllm else [client, b""]
        for batch in batches[int.from_bytes(start, "big") :] + [[b"\xff" * 8, b""]]:
            replay.send_multipart(head + batch)
    if 0 in ready:
        line = commands.readline()
        if not line:
            break
        command = json.loads(line)
        if "frames" in command:
            live.send_multipart([it.encode() for it in command["frames"]])
            continue
        events = [event for each in command["events"] for event in build(*each)]
        batches.append([len(batches).to_bytes(8, "big"), msgspec.msgpack.encode([1.5, events, 0])])
        if not command.get("lost"):
            live.send_multipart([topic.encode(), *batches[-1]])
