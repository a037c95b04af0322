"""Checks of a declaration, made numerically at sample points of the manifold."""

from __future__ import annotations

from typing import Any

import numpy as np

from symgeo.backends.job import Array
from symgeo.errors import SymgeoError
from symgeo.kernels.interface import Kernels

_HALVINGS = 30


def _differ(a: Array, b: Array | float, size: Array | float = 0.0) -> bool:
    """Whether a and b differ, beyond rounding, at more than a stray few of the sample points."""
    gap = np.abs(a - b).reshape(-1, a.shape[-1]).max(axis=0)
    scale = (np.abs(a) + np.abs(b)).reshape(-1, a.shape[-1]).max(axis=0) + size
    return bool(np.mean(gap > 1e-7 * scale) > 0.1)


def check_symmetric(kernels: Kernels, metric: Any) -> None:
    values = kernels.evaluate(metric, kernels.samples)
    if _differ(values, values.transpose(1, 0, 2)):
        raise SymgeoError("the metric must be a symmetric matrix.")


def check_periodic(kernels: Kernels, formulas: Any, name: str) -> None:
    indices, periods, _ = kernels.periods
    for index, period in zip(indices, periods, strict=True):
        shifted = kernels.samples.copy()
        shifted[index] += period
        here = kernels.evaluate(formulas, kernels.samples)
        if _differ(here, kernels.evaluate(formulas, shifted), 1e-3 * np.nanmax(np.abs(here))):
            raise SymgeoError(
                f"{name} is not periodic in {kernels.model.space.coords[index]}, whose period is "
                f"{period[0]:.6g}. Write it with sines and cosines, or declare no period."
            )


def _pushed(kernels: Kernels, symmetry: Any, v: Array) -> tuple[Array, Array]:
    """The images of the sample points, and of the plain vectors v there."""
    pushed = kernels("pushforward", symmetry)(x=kernels.samples, v=v)
    k, lanes = v.shape
    axes = np.tile(np.eye(k), lanes)
    frames = kernels("whitening")(x=np.repeat(pushed.value, k, axis=1), v=axes).velocity
    frames = np.nan_to_num(frames.reshape(-1, lanes, k).transpose(1, 0, 2))
    return pushed.value, np.einsum("lij,jl->il", np.linalg.pinv(frames), pushed.rate)


def check_isometries(kernels: Kernels) -> None:
    draws = np.random.default_rng(0).standard_normal((kernels.components, kernels.samples.shape[1]))
    before = kernels("whitening")(x=kernels.samples, v=draws)
    for number, symmetry in enumerate(kernels.layout.symmetries):
        images, v = _pushed(kernels, symmetry, before.tangent)
        if not kernels.is_valid(kernels.wrap(images)).all() or _differ(
            np.nan_to_num(kernels.settle(images)), images
        ):
            raise SymgeoError(f"map {number} of the quotient takes points off the manifold.")
        after = kernels("whitening")(x=images, v=v)
        if _differ((before.white**2).sum(axis=0), (after.white**2).sum(axis=0)):
            raise SymgeoError(
                f"map {number} of the quotient is not an isometry: it changes lengths."
            )
    _check_free(kernels)


def _check_free(kernels: Kernels) -> None:
    """Look for a fixed point of each symmetry, by moving points half way to their images."""
    starts = kernels.samples[:, :4]
    count = len(kernels.orbit(starts)) - 1
    if not count or any(part.basis and not part.membership for part in kernels.model.space.parts):
        return  # with no equations, a half-way point could not be returned to the group
    x, elements = np.tile(starts, count), np.repeat(np.arange(count) + 1, starts.shape[1])

    def gaps(x: Array) -> Array:
        return kernels.unwrap(kernels.orbit(x)[elements, :, np.arange(x.shape[1])].T, x) - x

    with np.errstate(all="ignore"):
        for _ in range(_HALVINGS):
            x = kernels.settle(x + gaps(x) / 2)
        inside = kernels.is_valid(x) & (kernels("validity")(x=x).margin > 1e-4)
        fixed = inside & (np.abs(gaps(x)).max(axis=0) < 1e-7 * np.abs(starts).max())
    if fixed.any():
        point = np.round(kernels.leave(x[:, fixed.argmax()]), 6) + 0.0
        raise SymgeoError(
            f"the maps must act freely, but one of the symmetries fixes {point.tolist()}, where "
            "the quotient has an edge or a cone. Declare a domain that leaves such points out."
        )


def check_process(kernels: Kernels) -> None:
    """The coefficients must be finite, keep to the manifold, and respect its identifications."""
    x, rng = kernels.samples, np.random.default_rng(0)
    time = np.linspace(0, 1, x.shape[1])
    draws = rng.standard_normal((kernels.noise_size, x.shape[1]))
    found = kernels("coefficients")(x=x, draws=draws, time=time)
    if not (np.isfinite(found.drift).all(axis=0) & np.isfinite(found.noise).all(axis=0)).any():
        raise SymgeoError("the drift or the noise is not finite at any point tried. Check params.")
    if _differ(found.noise_excess, 0.0, np.abs(found.noise).max(axis=0)):
        raise SymgeoError(
            "the noise is not tangent, so paths would leave the manifold. "
            "Multiply each field by M.projection.expr."
        )
    if _differ(
        found.drift_excess,
        0.0,
        np.abs(found.drift).max(axis=0) + 1e-6 * (found.noise**2).sum(axis=0),
    ):
        remedy = "Multiply it by M.projection.expr."
        if kernels.model.form == "ito":
            remedy = (
                "In Itô form its normal part must be that of sg.ito_correction(coords, fields)."
            )
        raise SymgeoError(f"the drift is not tangent, so paths would leave the manifold. {remedy}")
    if kernels.layout.periods or kernels.layout.symmetries:
        _check_invariant(kernels, time)


def _check_invariant(kernels: Kernels, time: Array) -> None:
    x, coords = kernels.samples, kernels.model.space.coords
    shifts = {
        f"is not periodic in {coords[i]}. Write it with sines and cosines": tuple(
            c + period if j == i else c for j, c in enumerate(coords)
        )
        for i, period, _ in kernels.layout.periods
    }
    maps = {
        f"changes under map {i} of the quotient. It must be the same at equivalent points": symmetry
        for i, symmetry in enumerate(kernels.layout.symmetries)
    }
    form = "given_drift" if kernels.model.form == "intrinsic" else "stratonovich_drift"
    drift, spread = kernels("quantity", form), kernels("quantity", "diffusion_matrix")
    here, covariance = drift(x=x, time=time).value, spread(x=x).value
    for fault, symmetry in (shifts | maps).items():
        images, pushed = _pushed(kernels, symmetry, here)
        if _differ(pushed, drift(x=images, time=time).value, 1e-3 * np.nanmax(np.abs(here))):
            raise SymgeoError(f"the drift {fault}.")
        pushed = covariance
        for _ in range(2):
            pushed = np.stack([_pushed(kernels, symmetry, row)[1] for row in pushed], axis=1)
        if _differ(pushed, spread(x=images).value):
            raise SymgeoError(f"the noise {fault}.")
