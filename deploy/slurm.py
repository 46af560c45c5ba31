"""Run a scalek command on workers that SLURM starts.

    python deploy/slurm.py --jobs 4 --queue compute -- choose-k /scratch/data.zarr -k 2:12

The scheduler runs in this process. On a shared network anyone could send it code, so it takes
only TLS connections, with a certificate that is made for this run.
"""

import argparse
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from dask_jobqueue import SLURMCluster
from distributed import Client

import scalek.cli


def parse(words: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--jobs", type=int, default=2, help="SLURM jobs, one node each")
    parser.add_argument("--cores", type=int, default=8, help="for each job")
    parser.add_argument("--memory", default="32GB", help="for each job")
    parser.add_argument("--gpus", type=int, default=0, help="for each job; needs dask-cuda")
    parser.add_argument("--walltime", default="01:00:00")
    parser.add_argument("--queue")
    parser.add_argument("--account")
    parser.add_argument("--interface", help="of the cluster's own network, such as ib0")
    parser.add_argument(
        "--dry-run", action="store_true", help="print the job script, and submit nothing"
    )
    parser.add_argument("command", nargs="*", help="what would follow `scalek`")
    return parser.parse_args(words)


def open_cluster(options: argparse.Namespace, secrets: str) -> SLURMCluster:
    """`secrets` is a private folder that the nodes can read, for the workers' keys."""
    gpu_settings = {
        "worker_command": "dask_cuda.cli",  # Starts a worker for each GPU.
        "job_extra_directives": [f"--gres=gpu:{options.gpus}"],
    }
    return SLURMCluster(
        cores=options.cores,
        processes=1,
        memory=options.memory,
        walltime=options.walltime,
        queue=options.queue,
        account=options.account,
        interface=options.interface,
        security=True,
        shared_temp_directory=secrets,
        scheduler_options={"dashboard_address": "127.0.0.1:0"},
        worker_extra_args=["--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
        **(gpu_settings if options.gpus else {}),
    )


def main(words: Sequence[str]) -> int:
    options = parse(words)
    with (
        tempfile.TemporaryDirectory(prefix=".scalek-tls-", dir=Path.home()) as secrets,
        open_cluster(options, secrets) as cluster,
    ):
        if options.dry_run:
            print(cluster.job_script())
            return 0
        cluster.scale(jobs=options.jobs)
        with Client(cluster) as client:
            client.wait_for_workers(1)
            return scalek.cli.main(
                [*options.command, "--backend", "dask-cupy" if options.gpus else "dask"]
            )


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
