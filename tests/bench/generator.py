"""Python bindings for generator.c, which documents each kind of load. Times are in seconds.

A script is a pair of a client and the concatenated request frames that it sends."""

import contextlib
import ctypes
import functools
import os
import socket
import struct
import weakref
from ctypes import c_int64

from bench.measure import LIBRARIES
from support.util import WAIT_SECONDS

_SO_TIMESTAMPNS = 35  # The socket module does not name it.


_tls_sessions = weakref.WeakKeyDictionary()


class _Script(ctypes.Structure):
    _fields_ = (
        ("fd", c_int64),
        ("frames", ctypes.c_char_p),
        ("size", c_int64),
        ("tls", ctypes.c_void_p),
        ("progress", c_int64 * 4),
    )


@functools.cache
def _library():
    return ctypes.CDLL(LIBRARIES / "generator.so")


def _call(name, *arguments):
    function = getattr(_library(), name)
    function.restype = c_int64
    result = function(*(c_int64(each) if isinstance(each, int) else each for each in arguments))
    if result < 0:
        raise OSError(-result, f"the load failed: {os.strerror(-result)}")
    return result


def start_tls(client):
    """Does a handshake on a new client of a TLS listener, and returns the client. Only the loads in
    this module can then use it."""
    _library().start_tls.restype = ctypes.c_void_p
    client.socket.setblocking(True)
    session = _library().start_tls(c_int64(client.socket.fileno()))
    assert session, "the TLS handshake failed"
    _tls_sessions[client] = session
    weakref.finalize(client, _library().free_tls, ctypes.c_void_p(session))
    return client


@contextlib.contextmanager
def _as_c_scripts(scripts):
    for client, _ in scripts:
        client.socket.setblocking(True)
        for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
            client.socket.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", WAIT_SECONDS, 0))
    fields = ((c.socket.fileno(), f, len(f), _tls_sessions.get(c)) for c, f in scripts)
    yield (_Script * len(scripts))(*fields)
    for client, _ in scripts:
        client.socket.settimeout(WAIT_SECONDS)


def saturate(scripts, turns):
    """Returns the bytes received."""
    with _as_c_scripts(scripts) as array:
        return _call("saturate", array, len(scripts), turns)


def probe(scripts, turns, pause):
    times = (c_int64 * turns)()
    with _as_c_scripts(scripts) as array:
        _call("probe", array, len(scripts), turns, int(pause * 1e9), times)
    return [each / 1e9 for each in times]


def stamp_arrivals(client):
    """Prepares a client for probe_arrival. The kernel needs a moment to start the timestamps."""
    client.socket.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)


def probe_arrival(script, turns, pause):
    times = (c_int64 * turns)()
    with _as_c_scripts([script]) as array:
        _call("probe_arrival", array, turns, int(pause * 1e9), times)
    return [each / 1e9 for each in times]


def deliver(consumer, producer, turns, pause):
    """Returns the times, and the bytes received."""
    times = (c_int64 * turns)()
    with _as_c_scripts([consumer, producer]) as array:
        size = _call("deliver", array, turns, int(pause * 1e9), times)
    return [each / 1e9 for each in times], size


def reconnect(port, request, turns):
    """Returns the bytes received."""
    return _call("reconnect", ctypes.byref(_Script(-1, request, len(request))), port, turns)
