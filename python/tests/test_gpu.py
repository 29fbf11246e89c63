"""CUDA tensors as windows and as buffers. Without a GPU these fail."""

import sys
import time

import numpy as np
import pytest
from support import REPOSITORY, eventually, python, succeed

import farwin

pytestmark = pytest.mark.gpu

SIZE = 64 << 20
OWNER = f"""
    import torch
    cache = torch.zeros({SIZE}, dtype=torch.uint8, device="cuda")
    window = farwin.publish("cache", cache)
"""


@pytest.fixture
def torch():
    import torch

    torch.cuda.init()
    return torch


@pytest.fixture
def owned(transport, start_peer):
    owner = start_peer(OWNER)
    return owner, farwin.open(owner.get("window.ticket"))


def test_a_kernel_of_the_owner_sees_scattered_blocks_after_their_notification(torch, transport, owned):
    (owner, remote), chance = owned, np.random.default_rng(0)
    mine = torch.randint(0, 256, (SIZE,), dtype=torch.uint8, device="cuda")
    # The last has more blocks than one launch takes.
    for count, size in [(4096, 16 << 10), (300, 70_001), (3, 1), (40_000, 24)]:
        here, there = chance.permutation(count), chance.permutation(count)
        owner.run("cache.zero_(); torch.cuda.synchronize()")
        owner.start(
            "window.next_notification() and (cache.long() * torch.arange(len(cache)).cuda()).sum().item()",
            "eval",
        )
        remote.put_blocks(mine, here * size, there * size, size, notify=b"")
        expected, back = torch.zeros_like(mine), torch.zeros_like(mine)
        expected[: count * size].view(count, size)[there] = mine[: count * size].view(count, size)[here]
        assert owner.finish() == (expected.long() * torch.arange(SIZE).cuda()).sum().item()
        remote.get_blocks(back, here * size, there * size, size).wait()
        assert torch.equal(back[: count * size], mine[: count * size]) and not back[count * size :].any()
    assert remote.on_gpu and remote.reach == {"shm": "mapped", "tcp": "link"}[transport]


def test_a_transfer_comes_after_the_work_on_the_current_stream(torch, owned):
    (_, remote), stream = owned, torch.cuda.Stream()
    mine = torch.zeros(SIZE, dtype=torch.uint8, device="cuda")
    prepared = remote.prepare(mine, [0], [0], SIZE)
    # Loading a kernel waits for those that run.
    mine.fill_(1)
    torch.cuda._sleep(1)
    prepared.put().wait()
    for value, context in enumerate([torch.cuda.stream(stream), torch.cuda.stream(None)], 2):
        with context:
            torch.cuda._sleep(10**9)
            mine.fill_(value)
            transfer = prepared.put()
            assert not torch.cuda.current_stream().query(), "posting has waited for the stream"
        transfer.wait()
        assert (remote[...] == value).all()


def test_so_does_one_with_a_tensor_of_any_other_library(torch, owned):
    class Foreign:
        def __dlpack__(self, **options):
            return mine.__dlpack__(**options)

        def __dlpack_device__(self):
            return mine.__dlpack_device__()

    (_, remote), mine = owned, torch.ones(4096, dtype=torch.uint8, device="cuda")
    local = farwin.register(Foreign())
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**9)
        mine.fill_(7)
        remote.put_blocks(local, [0], [0], 4096).wait()
    assert (remote[:4096] == 7).all()


def test_slices_and_atomics_work_on_a_gpu(torch, share):
    weights = torch.arange(24, dtype=torch.float32, device="cuda").reshape(4, 6)
    _, remote = share(weights)
    remote[1:3, ::2] = torch.full((2, 3), -1.0, device="cuda")
    assert remote.fetch_add((0, 5), torch.tensor(2.0, device="cuda")).wait() == 5
    assert (remote[...] == weights.cpu().numpy()).all() and weights[2, 4] == -1 and weights[0, 5] == 7
    assert torch.equal(remote.get(np.s_[:, 1], out=torch.empty(4, device="cuda")).wait(), weights[:, 1])
    remote[0] = torch.ones(1, dtype=torch.float16, device="cuda")
    assert (weights[0] == 1).all()


def test_a_guest_spoils_no_graph_that_its_owner_is_capturing(owned):
    owner, remote = owned
    owner.run("cache.add_(1); graph = torch.cuda.CUDAGraph(); capture = torch.cuda.graph(graph)")
    owner.run("capture.__enter__(); cache.add_(1)")
    remote[::4096] = 5
    assert remote[...].sum() == SIZE + 4 * SIZE // 4096
    owner.run("capture.__exit__(None, None, None); graph.replay()")
    assert owner.get("cache[:2].tolist()") == [6, 2]


def test_unmapping_holds_up_no_other_window_while_a_kernel_runs(torch, start_peer, share):
    owner, mine = start_peer(OWNER), torch.zeros(8, dtype=torch.uint8, device="cuda")
    remote, (_, other) = farwin.open(owner.get("window.ticket")), share(np.zeros(1, np.int64))
    remote.put_blocks(mine, [0], [0], 8).wait()
    torch.cuda._sleep(10**10)
    owner.start("window.close()")
    eventually(lambda: remote.stale)
    assert other.fetch_add(0).wait() == 0 and not torch.cuda.current_stream().query()
    owner.finish()


@pytest.mark.parametrize(
    "published", ["cache[: len(cache) // 2]", "cache, read_only=True", "cache[:64].clone()"]
)
def test_a_guest_maps_nothing_that_would_open_more_than_was_published(torch, start_peer, published):
    owner = start_peer(OWNER + f"    cache.fill_(3); part = farwin.publish('part', {published})")
    remote = farwin.open(owner.get("part.ticket"))
    found = remote.get(out=torch.empty(remote.shape, dtype=torch.uint8, device="cuda")).wait()
    assert (found == 3).all() and (remote.transport, remote.reach) == ("shm", "link")


@pytest.mark.parametrize("end", ["closed", "killed"])
def test_a_stale_handle_keeps_none_of_the_owners_memory(torch, start_peer, end):
    size, mine = 8 << 30, torch.zeros(8, dtype=torch.uint8, device="cuda")
    owner = start_peer(OWNER.replace(str(SIZE), str(size)))
    remote = farwin.open(owner.get("window.ticket"))
    remote.put_blocks(mine, [0], [0], 8).wait()
    assert remote.reach == "mapped"
    free = torch.cuda.mem_get_info()[0]
    if end == "closed":
        owner.run("window.close(); del cache; torch.cuda.empty_cache()")
    else:
        owner.kill()
    eventually(lambda: remote.stale and torch.cuda.mem_get_info()[0] > free + size * 0.9)


def test_a_guest_goes_on_when_its_owner_is_killed_in_mid_transfer(torch, owned, start_peer):
    (owner, remote), mine = owned, torch.full((SIZE,), 5, dtype=torch.uint8, device="cuda")
    blocks = mine, np.arange(0, SIZE, 1 << 15), np.arange(0, SIZE, 1 << 15), 1 << 14
    remote.put_blocks(*blocks).wait()
    transfers = [remote.put_blocks(*blocks) for _ in range(200)]
    owner.process.kill()
    with pytest.raises(farwin.StaleError):
        while True:
            transfers.append(remote.put_blocks(*blocks))
            transfers.pop(0).wait()
    assert all(transfer.done(None) for transfer in transfers)
    again = start_peer(OWNER)
    farwin.open(again.get("window.ticket")).put_blocks(*blocks).wait()
    assert again.get("cache.sum().item()") == mine.sum().item() // 2


def test_an_owner_goes_on_when_its_guest_is_killed_in_mid_transfer(torch, owned, start_peer):
    owner, remote = owned
    guest = start_peer(f"import torch; remote = farwin.open({owner.get('window.ticket')!r})")
    guest.run(
        f"mine = torch.ones({SIZE}, dtype=torch.uint8, device='cuda'); at = np.arange(0, {SIZE}, 1 << 15)"
    )
    guest.start("while True: remote.put_blocks(mine, at, at, 1 << 14).wait()")
    eventually(lambda: remote[0] == 1)
    guest.kill()
    time.sleep(0.2)  # What it had sent may still be arriving.
    remote[...] = torch.full((SIZE,), 2, dtype=torch.uint8, device="cuda")
    assert owner.get("cache.sum().item()") == 2 * SIZE


def test_a_gpu_that_has_failed_is_an_error_at_both_ends(torch, start_peer, monkeypatch):
    monkeypatch.setenv("FARWIN_TRANSPORT", "tcp")
    owner, memory = start_peer(OWNER), np.zeros(SIZE, np.uint8)
    with farwin.publish("host", memory) as window:
        remote = farwin.open(owner.get("window.ticket"))
        owner.run(f"cache.fill_(1); local = farwin.register(cache); host = farwin.open({window.ticket!r})")
        with pytest.raises(RuntimeError, match="assert"):
            owner.run(f"cache[torch.tensor([{SIZE}], device='cuda')].item()")
        with pytest.raises(farwin.Error, match="GPU"):
            owner.run("host.put_blocks(cache, [0], [0], 8).wait()")
        for size in (8, SIZE):
            with pytest.raises(farwin.Error, match="GPU"):
                remote.get_blocks(memory, [0], [0], size).wait()
            with pytest.raises(farwin.Error, match="GPU"):
                owner.run(f"host.put_blocks(local, [0], [0], {size}).wait()")
        owner.run("host[0] = 4")
        assert memory[0] == 4 and not memory[1:].any()


def test_a_program_that_uses_no_gpu_does_not_load_its_driver(torch):
    script = """
        import farwin, numpy, pathlib
        window = farwin.publish("w", numpy.ones(8))
        print(farwin.open(window.ticket)[0], "libcuda" in pathlib.Path("/proc/self/maps").read_text())
    """
    assert python(script) == "1.0 False\n"


@pytest.mark.parametrize(
    ("example", "words"), [("kv_cache", "every byte was right"), ("weights", "version 40")]
)
def test_the_examples_run_on_cuda_tensors(transport, example, words):
    assert words in succeed(sys.executable, REPOSITORY / f"examples/python/{example}.py", "--device", "cuda")
