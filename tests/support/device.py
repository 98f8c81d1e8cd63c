"""A stand-in for a GPU array. It refuses to become a host array, or to mix with one."""

import dask.array
import numpy as np


def _unwrap(item):
    if isinstance(item, DeviceArray):
        return item._values
    if isinstance(item, np.ndarray) and item.ndim:
        raise TypeError("a host array met a device array")
    if isinstance(item, list | tuple):
        return type(item)(map(_unwrap, item))
    return {key: _unwrap(value) for key, value in item.items()} if isinstance(item, dict) else item


def _wrap(item):
    if isinstance(item, np.ndarray | np.generic):
        return DeviceArray(item)
    return tuple(map(_wrap, item)) if type(item) is tuple else item


def _on_device(function):
    return lambda *args, **kwargs: _wrap(function(*_unwrap(args), **_unwrap(kwargs)))


class _Namespace:
    def __init__(self, module):
        self._module = module

    def asarray(self, values, dtype=None, **_):
        values = values._values if isinstance(values, DeviceArray) else np.array(values)
        return DeviceArray(np.asarray(values, dtype))

    def __getattr__(self, name):
        item = getattr(self._module, name)
        if name in ("fft", "linalg"):
            return _Namespace(item)
        return _on_device(item) if callable(item) and not isinstance(item, type) else item


xp = _Namespace(np)


class DeviceArray(np.lib.mixins.NDArrayOperatorsMixin):
    __array_priority__ = 100

    def __init__(self, values):
        self._values = np.asarray(values)

    def get(self):
        return self._values.copy()

    def __array__(self, *_, **__):
        raise TypeError("a device array was copied to the host implicitly")

    def __array_namespace__(self, api_version=None):
        return xp

    def __array_ufunc__(self, ufunc, method, *args, **kwargs):
        if any(isinstance(arg, dask.array.Array) for arg in args):
            return NotImplemented
        return _on_device(getattr(ufunc, method))(*args, **kwargs)

    def __array_function__(self, function, types, args, kwargs):
        return _on_device(function)(*args, **kwargs)

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        item = getattr(self._values, name)
        return _on_device(item) if callable(item) else _wrap(item)

    def __getitem__(self, key):
        return DeviceArray(self._values[key if isinstance(key, np.ndarray) else _unwrap_key(key)])

    def __setitem__(self, key, value):
        self._values[_unwrap_key(key)] = _unwrap(value)

    def __len__(self):
        return len(self._values)

    def __bool__(self):
        return bool(self._values)

    def __int__(self):
        return int(self._values)

    def __float__(self):
        return float(self._values)


def _unwrap_key(key):
    """CuPy takes host arrays as indices."""
    if isinstance(key, tuple):
        return tuple(map(_unwrap_key, key))
    return key._values if isinstance(key, DeviceArray) else key


dask.array.register_chunk_type(DeviceArray)
