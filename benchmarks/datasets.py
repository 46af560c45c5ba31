"""The data that the benchmarks run on."""

import gzip
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist


def reference(name: str) -> Path:
    folder = os.environ.get("SCALEK_REFERENCE_DATA")
    if not folder:
        raise FileNotFoundError("SCALEK_REFERENCE_DATA is not set")
    return Path(folder) / name


def mixture(n: int, d: int, components: int, dtype: str = "float32", seed: int = 0) -> np.ndarray:
    """Gaussians of uneven size whose means are spread no wider than their own noise."""
    rng = np.random.default_rng(seed)
    means = rng.standard_normal((components, d), dtype=np.float32)
    shares = rng.uniform(1, 3, components)
    X = rng.standard_normal((n, d), dtype=np.float32)
    X += means[rng.choice(components, n, p=shares / shares.sum())]
    return X.astype(dtype, copy=False)


def skin() -> np.ndarray:
    return np.load(reference("optima/skin_segmentation.npz"))["X"].astype(np.float32, order="C")


def birch1() -> np.ndarray:
    return np.load(reference("sipu/birch1.npz"))["X"].astype(np.float64, order="C")


def landsat() -> np.ndarray:
    import rasterio

    path = reference("gridded/RGB.byte.tif")
    with rasterio.open(path) as image:
        pixels = image.read().reshape(3, -1).T
    return pixels[pixels.all(axis=1)].astype(np.float32, order="C")


def fashion() -> np.ndarray:
    parts = [
        np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=16)
        for path in (FASHION_MNIST / f"{part}-images-idx3-ubyte.gz" for part in ("train", "t10k"))
    ]
    return np.concatenate(parts).reshape(-1, 784).astype(np.float32)


@dataclass(frozen=True)
class Case:
    name: str
    load: Callable[[], np.ndarray]
    k: int


def mixture_case(n: int, d: int, k: int, dtype: str = "float32") -> Case:
    return Case(f"mixture {n:,} x {d} {dtype}, k={k}", partial(mixture, n, d, 2 * k, dtype), k)


KMEANS_CASES = [
    Case("skin, k=25", skin, 25),
    Case("Landsat, k=8", landsat, 8),
    Case("birch1 float64, k=100", birch1, 100),
    Case("Fashion-MNIST, k=10", fashion, 10),
    Case("Fashion-MNIST, k=256", fashion, 256),
    *(
        mixture_case(n, d, k, dtype)
        for n, d, k in [(10_000_000, 3, 8), (2_000_000, 16, 16), (1_000_000, 32, 100)]
        for dtype in ("float32", "float64")
    ),
    mixture_case(500_000, 128, 256),
    mixture_case(100_000, 768, 1024),
]
