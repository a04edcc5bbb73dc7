"""The client side of SASL GSSAPI (RFC 4752), using the system's Kerberos library and the credential
cache that KRB5CCNAME names."""

import ctypes
import ctypes.util
from ctypes import byref, c_size_t, c_uint32, c_void_p

_MUTUAL = 2
_NO_SECURITY_LAYER = b"\x01\0\0\0"


class _Buffer(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("data", c_void_p))

    def __bytes__(self):
        return ctypes.string_at(self.data, self.size)


def _as_buffer(data):
    return byref(_Buffer(len(data), ctypes.cast(data, c_void_p)))


class Initiator:
    def __init__(self, service):
        self._library = ctypes.CDLL(ctypes.util.find_library("gssapi_krb5"))
        self._name, self._context = c_void_p(), c_void_p()
        kind = c_void_p.in_dll(self._library, "GSS_C_NT_HOSTBASED_SERVICE")
        service = service.encode()
        self._call("gss_import_name", _as_buffer(service), kind, byref(self._name))

    def _call(self, function, *arguments):
        major = getattr(self._library, function)(byref(c_uint32()), *arguments)
        assert major in (0, 1), f"{function} gave {major:#x}"

    def step(self, token=b""):
        out = _Buffer()
        target = (None, byref(self._context), self._name, None, _MUTUAL, 0, None)
        self._call("gss_init_sec_context", *target, _as_buffer(token), None, byref(out), None, None)
        return bytes(out)

    def choose_no_layer(self, offer):
        out = _Buffer()
        self._call("gss_unwrap", self._context, _as_buffer(offer), byref(_Buffer()), None, None)
        self._call(
            "gss_wrap", self._context, 0, 0, _as_buffer(_NO_SECURITY_LAYER), None, byref(out)
        )
        return bytes(out)
