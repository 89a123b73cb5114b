import jax
import jax.numpy as jnp

LIQUID, ICE, RAIN, SNOW = range(4)


def eliminate(matrix, amount):
    """Gaussian elimination without pivoting; each entry is a vector over the columns."""
    for pivot in range(3):
        for row in range(pivot + 1, 4):
            factor = matrix[row][pivot] / matrix[pivot][pivot]
            for column in range(pivot + 1, 4):
                matrix[row][column] -= factor * matrix[pivot][column]
            amount[row] -= factor * amount[pivot]
    for back in reversed(range(4)):
        for known in range(back + 1, 4):
            amount[back] -= matrix[back][known] * amount[known]
        amount[back] /= matrix[back][back]
    return amount


def program(
    dt,
    land,
    pressure,
    thickness,
    temperature,
    vapour,
    water,
    tend_t,
    tend_q,
    tend_water,
    cover,
    precipitation,
    NLEV,
    NCOL,
):
    threshold = jnp.where(land != 0, 5.5e-4, 2.5e-4)

    def level(k, state):
        falling, overhead, out = state
        t, q, p, mass, before = temperature[k], vapour[k], pressure[k], thickness[k] / 9.81, water[:, k]
        density = p / (287.0 * t)
        amount = [before[s] + falling[s] * dt / mass for s in range(4)]

        wet = jnp.clip((t - 250.0) / 23.0, 0.0, 1.0) ** 2
        over_water = 611.2 * jnp.exp(17.5 * (t - 273.0) / (t - 32.2))
        over_ice = 611.2 * jnp.exp(22.6 * (t - 273.0) / (t + 0.7))
        saturated = 0.622 * (wet * over_water + (1.0 - wet) * over_ice) / p
        latent = wet * 2490.0 + (1.0 - wet) * 2820.0
        excess = (q - saturated) / (1.0 + latent * saturated * 5400.0 / (t * t))
        humidity = jnp.minimum(q / saturated, 1.0)
        cloud = jnp.where(humidity > 0.75, 1.0 - jnp.sqrt((1.0 - humidity) / 0.25), 0.0)
        overhead = jnp.maximum(cloud, 0.9 * overhead)

        condensing = excess > 0.0
        to_liquid = jnp.where(condensing, wet * excess, jnp.maximum(0.5 * wet * excess, -amount[LIQUID]))
        to_ice = jnp.where(condensing, (1.0 - wet) * excess, jnp.maximum(0.5 * (1.0 - wet) * excess, -amount[ICE]))
        drying = -0.4 * excess * overhead * (density * amount[RAIN] + 1e-12) ** 0.58 * dt
        to_rain = jnp.where(condensing, 0.0, -jnp.minimum(amount[RAIN], drying))
        amount = [amount[LIQUID] + to_liquid, amount[ICE] + to_ice, amount[RAIN] + to_rain, amount[SNOW]]

        drizzle = dt * (
            1.7e-4 * (1.0 - jnp.exp(-((amount[LIQUID] / threshold) ** 2))) + 6.7 * (amount[RAIN] + 1e-12) ** 1.15
        )
        clumping = dt * 1e-3 * jnp.exp(0.025 * (t - 273.0))
        melting = jnp.where(t > 273.0, dt * 2e-3 * (t - 273.0), 0.0)
        freezing = jnp.where(t > 273.0, 0.0, dt * 1e-5 * (jnp.exp(0.12 * (273.0 - t)) - 1.0))
        thin = (1.2 / density) ** 0.4
        speed = [0.0, 0.15 * thin, 4.0 * thin, thin]

        stay = [1.0 + v * density * dt / mass for v in speed]
        amount = eliminate(
            [
                [stay[LIQUID] + drizzle + freezing, -melting, 0.0, 0.0],
                [-freezing, stay[ICE] + clumping + melting, 0.0, 0.0],
                [-drizzle, 0.0, stay[RAIN] + freezing, -melting],
                [0.0, -clumping, -freezing, stay[SNOW] + melting],
            ],
            amount,
        )

        frozen = freezing * (amount[LIQUID] + amount[RAIN]) - melting * (amount[ICE] + amount[SNOW])
        falling = [v * density * a for v, a in zip(speed, amount)]
        rows = {
            "tend_t": (2490.0 * (to_liquid + to_rain) + 2820.0 * to_ice + 330.0 * frozen) / dt,
            "tend_q": -(to_liquid + to_ice + to_rain) / dt,
            "tend_water": (jnp.stack(amount) - before) / dt,
            "cover": overhead,
            "precipitation": falling[ICE] + falling[RAIN] + falling[SNOW],
        }
        out = {name: jax.lax.dynamic_update_index_in_dim(out[name], row, k, row.ndim - 1) for name, row in rows.items()}
        return falling, overhead, out

    zero = jnp.zeros(NCOL)
    out = {"tend_t": tend_t, "tend_q": tend_q, "tend_water": tend_water, "cover": cover, "precipitation": precipitation}
    return jax.lax.fori_loop(0, NLEV, level, ([zero] * 4, zero, out))[2]
