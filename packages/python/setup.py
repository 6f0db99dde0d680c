"""The extension is optional: without a compiler only tcp:// works, and without rdma-core's headers rdma:// does not.

native/core links to the C++ that the Node.js addon is built from. An sdist holds a copy.
"""

import os
import sys
import sysconfig
from glob import glob

from setuptools import Extension, setup

WERROR = ["-Werror"] if os.environ.get("RDMA_RPC_WERROR") else []
# Free-threaded Python has no stable ABI.
IS_STABLE = not sysconfig.get_config_var("Py_GIL_DISABLED")

NATIVE = Extension(
    "rdma_rpc._native",
    sorted(glob("native/**/*.cc", recursive=True)),
    depends=glob("native/**/*.h", recursive=True),
    include_dirs=["native"],
    libraries=["dl"],
    define_macros=[("Py_LIMITED_API", "0x030B0000")] if IS_STABLE else [],
    py_limited_api=IS_STABLE,
    extra_compile_args=["-std=gnu++17", "-O2", "-g0", "-fvisibility=hidden", "-Wall", "-Wextra", *WERROR],
    optional=not os.environ.get("RDMA_RPC_REQUIRE_EXTENSIONS"),
)

setup(
    ext_modules=[NATIVE] if sys.platform == "linux" else [],
    options={"bdist_wheel": {"py_limited_api": "cp311"} if IS_STABLE else {}},
)
