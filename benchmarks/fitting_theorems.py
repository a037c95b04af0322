"""The theorems of Said and Manton, by simulation."""

import numpy as np
import sympy as sp
from timing import quick, table

import symgeo as sg

GAP = 0.01
PARAMS = a, b, c = sp.symbols("a b c", real=True)


def induced(manifold, fields, values):
    """Equation (82): a group's generators give both the drift and the noise."""
    drift = sum((p * field for p, field in zip(PARAMS, fields, strict=True)), 0 * fields[0])
    return sg.Diffusion.stratonovich(
        manifold, drift, fields, dict(zip(PARAMS, values, strict=True))
    )


def sphere():
    M = sg.Sphere(2)
    fields = [sp.eye(3)[:, i].cross(sp.Matrix(M.coords)) for i in range(3)]
    return induced(M, fields, (0.3, -0.5, 0.8))


def disc():
    """SL(2, R) acts on the disc by the fields iz, (1 − z²)/2 and i(1 + z²)/2."""
    M = sg.PoincareDisc()
    z = M.coords[0] + sp.I * M.coords[1]
    generators = sp.I * z, (1 - z**2) / 2, sp.I * (1 + z**2) / 2
    fields = [sp.Matrix(sp.expand(g).as_real_imag()) for g in generators]
    return induced(M, fields, (0.8, 0.3, -0.2))


def estimates(X, paths, **options):
    """Each replicate's errors and standard errors. A replicate is one path, or a batch of them."""
    times = np.arange(paths.shape[-2]) * GAP
    fits = [sg.fit(X, times, path, **({"method": "continuous"} | options)) for path in paths]
    errors = np.array([list(f.params.values()) for f in fits]) - list(X.params.values())
    return errors, np.array([list(f.stderr.values()) for f in fits])


def simulate(X, start, duration, paths):
    times = np.arange(round(duration / GAP) + 1) * GAP
    return sg.simulate(X, start, times, paths=paths, rng=0).points


def coverage(errors, stderr):
    return f"{np.mean(np.abs(errors) < 1.96 * stderr):.1%}"


def numbers(array):
    return ", ".join(f"{value:.2f}" for value in array)


if __name__ == "__main__":
    replicates, durations = (30, (5, 20)) if quick(__doc__) else (500, (10, 40, 160))
    X = sphere()
    information = sg.fisher_information(X, rng=0)
    print(
        f"{replicates} replicates: a variance has a relative error of "
        f"{np.sqrt(2 / replicates):.0%}. On the sphere under SO(3) the information is within "
        f"{np.abs(information - np.eye(3) * 2 / 3).max():.4f} of (2/3)·I.\n"
    )
    paths = simulate(X, [0, 0, 1], durations[-1], replicates)

    def convergence():
        for duration in durations:
            errors, stderr = estimates(X, paths[:, : round(duration / GAP) + 1])
            size = np.sqrt(np.mean(errors**2))
            spectrum = np.linalg.eigvals(duration * errors.T @ errors / replicates @ information)
            scaled = f"{size * np.sqrt(duration):.3f}"
            yield (
                duration,
                f"{size:.3f}",
                scaled,
                numbers(np.sort(spectrum.real)),
                coverage(errors, stderr),
            )

    table(
        ["T", "RMS error", "× √T (theory 1.225)", "Eigenvalues of T·cov·I", "95% intervals cover"],
        convergence(),
        "The error falls as 1/√T, with covariance I⁻¹/T",
    )

    def estimating_functions():
        position = sp.Matrix(X.coords)
        score = [sp.eye(3)[:, i].cross(position) for i in range(3)]
        for name, options in {
            "the score": {},
            "the score, by Le Jan-Watanabe": {"method": "le-jan-watanabe"},
            "the score × (1 + z)": {"estimating_fields": [(1 + position[2]) * k for k in score]},
            "the score × x²": {"estimating_fields": [position[0] ** 2 * k for k in score]},
        }.items():
            errors, stderr = estimates(X, paths, **options)
            seen, claimed = (durations[-1] * np.mean(v**2, axis=0) for v in (errors, stderr))
            yield name, numbers(seen), numbers(claimed), coverage(errors, stderr)

    table(
        ["Estimating function", "T·variance", "T·sandwich variance", "95% intervals cover"],
        estimating_functions(),
        "No estimating function beats the score, whose T·variance is 1.5",
    )

    # Paths run to the rim, so a replicate is many short ones.
    Y = disc()
    batches = simulate(Y, [0.3, 0], 1, 40 * replicates).reshape(replicates, 40, -1, 2)

    def on_the_disc():
        for method in ("continuous", "le-jan-watanabe"):
            errors, stderr = estimates(Y, batches, method=method)
            ratios = errors / stderr
            yield method, numbers(ratios.mean(0)), numbers(ratios.std(0)), coverage(errors, stderr)

    table(
        ["Method", "Mean of error / s.e.", "Its standard deviation", "95% intervals cover"],
        on_the_disc(),
        "The disc under SL(2, R)",
    )
