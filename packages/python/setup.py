"""The two extensions are optional: without a compiler, or without rdma-core's headers, their links are left out."""

import os
import sys
import sysconfig
from glob import glob

from setuptools import Extension, setup

WERROR = ["-Werror"] if os.environ.get("RDMA_RPC_WERROR") else []
# Free-threaded Python has no stable ABI.
IS_STABLE = not sysconfig.get_config_var("Py_GIL_DISABLED")


def link(name: str, libraries: list[str]) -> Extension:
    return Extension(
        f"rdma_rpc.links._{name}",
        [f"native/{name}.cc"],
        depends=glob("native/*.h"),
        libraries=libraries,
        define_macros=[("Py_LIMITED_API", "0x030B0000")] if IS_STABLE else [],
        py_limited_api=IS_STABLE,
        extra_compile_args=["-std=c++20", "-g0", "-Wall", "-Wextra", *WERROR],
        optional=not os.environ.get("RDMA_RPC_REQUIRE_EXTENSIONS"),
    )


setup(
    ext_modules=[link("shm", []), link("rdma", ["ibverbs", "rdmacm"])] if sys.platform == "linux" else [],
    options={"bdist_wheel": {"py_limited_api": "cp311"} if IS_STABLE else {}},
)
