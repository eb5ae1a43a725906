"""The order of copies and waits, on stand-ins for CUDA's streams. No data reaches a GPU here."""

import threading
from contextlib import contextmanager, nullcontext

import pytest
import torch

from fairkernels.density.transfer import download_behind, upload_ahead

GPU = torch.device("cuda")


class Stream:
    def __init__(self, log):
        self.log, self.events = log, 0

    def record_event(self):
        self.events += 1
        return Event(self.log, self.events)

    def wait_event(self, event):
        self.log.append(f"stream waits {event.number}")


class Event:
    def __init__(self, log, number):
        self.log, self.number = log, number

    def synchronize(self):
        self.log.append(f"host waits {self.number}")


@pytest.fixture
def log(monkeypatch):
    log = []
    compute = Stream(log)
    monkeypatch.setattr(torch.cuda, "Stream", lambda device: Stream(log))
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: compute)
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    monkeypatch.setattr(torch.cuda, "stream", nullcontext)
    return log


def test_a_chunk_is_pinned_off_the_main_thread_and_used_after_its_copy(log, monkeypatch):
    staged, empty = [], torch.empty

    def pinned(shape, dtype, pin_memory):
        staged.append((pin_memory, threading.current_thread() is threading.main_thread()))
        return empty(shape, dtype=dtype)

    monkeypatch.setattr(torch, "empty", pinned)
    monkeypatch.setattr(torch.Tensor, "to", lambda tensor, device, non_blocking: tensor)
    for rows, probs in upload_ahead(((torch.tensor([k]), None) for k in (1, 2)), GPU):
        log.append(f"use {rows.item()} {probs}")
    assert log == ["stream waits 1", "use 1 None", "stream waits 2", "use 2 None"]
    assert staged == [(True, False)] * 2


def test_chunks_are_read_on_the_callers_stream(log, monkeypatch):
    entered, seen = [], []

    @contextmanager
    def stream(which):
        entered.append(which)
        yield
        entered.pop()

    def chunks():
        for k in (1, 2):
            seen.append(list(entered))
            yield (k,)

    monkeypatch.setattr(torch.cuda, "stream", stream)
    assert list(upload_ahead(chunks(), GPU)) == [(1,), (2,)]
    assert seen == [[torch.cuda.current_stream(GPU)]] * 2


def test_a_result_is_waited_for_after_the_next_is_queued_and_before_it_is_read(log):
    def results():
        for k in (1, 2):
            log.append(f"queue {k}")
            yield (torch.tensor([k]),)

    for (value,) in download_behind(results(), GPU):
        log.append(f"read {value.item()}")
    assert log == ["queue 1", "queue 2", "host waits 1", "read 1", "host waits 2", "read 2"]
