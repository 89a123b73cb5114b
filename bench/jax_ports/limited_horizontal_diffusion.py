import jax.numpy as jnp


def program(theta, viscosity, smoothed, NZ, NY, NX):
    def shifted(dy, dx):
        return theta[:, 2 + dy : NY - 2 + dy, 2 + dx : NX - 2 + dx]

    def laplacian(dy, dx):
        return (
            shifted(dy, dx + 1)
            + shifted(dy, dx - 1)
            + shifted(dy + 1, dx)
            + shifted(dy - 1, dx)
            - 4.0 * shifted(dy, dx)
        )

    def flux(low, high):
        raw = laplacian(*high) - laplacian(*low)
        return jnp.where(raw * (shifted(*high) - shifted(*low)) < 0.0, raw, 0.0)

    here = (0, 0)
    divergence = flux(here, (0, 1)) - flux((0, -1), here) + flux(here, (1, 0)) - flux((-1, 0), here)
    return {"smoothed": smoothed.at[:, 2:-2, 2:-2].set(shifted(*here) - viscosity[:, 2:-2, 2:-2] * divergence)}
