"""How every numba kernel is compiled."""

import numba

#: Serial and free of the GIL, since the caller owns the threads: ``parallel=True`` aborts under
#: dask's. Only fused multiply-adds are allowed, so NaN and infinity keep their meaning.
kernel = numba.njit(nogil=True, cache=True, fastmath={"contract"}, error_model="numpy")
