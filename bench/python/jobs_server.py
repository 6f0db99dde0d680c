"""The Python server of the overload scenarios."""

import time

from serving import run

from rdma_rpc import Server, batched

# As in load/jobs.ts.
JOB_SECONDS = 1 / 250
JOBS_IN_BATCH = 4
THREADS = 4


async def echo(entry: object, _: object) -> object:
    return entry


async def compute(*_: object) -> None:
    """The two kinds of load/jobs.ts. This one fills the event loop."""
    end = time.perf_counter() + JOB_SECONDS
    while time.perf_counter() < end:
        pass


def wait(*_: object) -> None:
    """This one fills the threads."""
    time.sleep(THREADS * JOB_SECONDS)


@batched(max_size=JOBS_IN_BATCH)
def batch_of_jobs(jobs: list[None], _: object) -> list[None]:
    time.sleep(JOBS_IN_BATCH * JOB_SECONDS)
    return jobs


async def serve_rdma_rpc(address: str) -> tuple[object, str]:
    server = Server(threads=THREADS)
    server.method("jobs/echo")(echo)
    server.method("jobs/compute")(compute)
    server.method("jobs/await")(wait)
    server.method("jobs/batch")(batch_of_jobs)
    return server, await server.listen(address)


run(serve_rdma_rpc)
