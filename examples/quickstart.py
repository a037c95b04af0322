"""Declare a surface, derive its geometry, simulate data on it and recover their centre."""

import matplotlib.pyplot as plt
import numpy as np
import sympy as sp

import symgeo as sg

x, y, z = sp.symbols("x y z", real=True)
a, b = sp.symbols("a b", positive=True)
equation = sp.Eq(x**2 + (y / a) ** 2 + (z / b) ** 2, 1)
egg = sg.LevelSet((x, y, z), [equation], params={a: 0.8, b: 0.5})
top, t = [0, 0, 0.5], 0.1

print(f"The surface {equation.lhs} = 1, with a = 0.8 and b = 0.5")
print("  scalar curvature   ", egg.scalar_curvature.expr)
print(f"  at {top}      {egg.scalar_curvature(top):.5g}")
print("  Brownian drift in z", egg.laplace_beltrami_drift.expr[2])

data = sg.simulate(egg, top, t, paths=200, save="end", rng=1).end
print(f"\nSimulated {len(data)} Brownian paths from {top} to t = {t}.\n")

centre = sg.diffusion_mean(egg, data, rng=1)
print(centre.summary())
miss = np.linalg.norm(centre.mean - top)
print(f"The estimate is {miss:.3f} from the truth, or {miss / centre.stderr:.1f} standard errors.")

centre.plot()
plt.savefig("quickstart.png", dpi=150)
print("Saved quickstart.png")
