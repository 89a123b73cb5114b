import jax
import jax.numpy as jnp


def program(omega, phi, charge, NY, NX, SWEEPS):
    fronts = NY + NX - 1
    i = jnp.arange(NY)

    def skew(grid):
        """Each anti-diagonal as a contiguous row: result[i + j, i] is grid[i, j]."""
        return jnp.pad(grid, ((0, 0), (0, NY))).ravel()[: NY * fronts].reshape(NY, fronts).T

    def unskew(rows):
        return jnp.pad(rows.T.ravel(), (0, NY)).reshape(NY, NX + NY)[:, :NX]

    def sweep(_, old):
        def front(behind, d):
            here, ahead = old[d], old[d + 1]
            target = 0.25 * (jnp.roll(behind, 1) + jnp.roll(ahead, -1) + behind + ahead + source[d])
            inner = (i > 0) & (i < NY - 1) & (d - i > 0) & (d - i < NX - 1)
            new = jnp.where(inner, here + omega * (target - here), here)
            return new, new

        return old.at[1:-1].set(jax.lax.scan(front, old[0], jnp.arange(1, fronts - 1), unroll=4)[1])

    source = skew(charge)
    return {"phi": unskew(jax.lax.fori_loop(0, SWEEPS, sweep, skew(phi)))}
