import jax.numpy as jnp


def program(
    dtime,
    cfl_limit,
    diffusion,
    vn,
    w,
    wgtfac_e,
    slope_n,
    dz_e,
    wgtfac_c,
    dz_c,
    coriolis,
    inv_dual,
    inv_primal,
    rbf,
    c_lin_e,
    e_bln_c,
    c_aw_v,
    geofac_rot,
    vt,
    vn_ie,
    ddt_vn,
    ddt_w,
    max_cfl,
    NPROMA,
    NLEV,
    NBC,
    NBE,
    NBV,
    **tables,
):
    # Fields are held as (point, level), so that a neighbour's column is one contiguous row.
    def by_point(field):
        return field.transpose(2, 0, 1).reshape(-1, field.shape[1])

    def by_block(field):
        return field.reshape(-1, NPROMA, field.shape[1]).transpose(1, 2, 0)

    def at(field, name, n):
        point = (tables[f"{name}_blk"][:, :, n] - 1) * NPROMA + tables[f"{name}_idx"][:, :, n] - 1
        return field.at[point.T.ravel()].get(mode="promise_in_bounds")

    def weighted(weights, field, name):
        weights = by_point(weights)
        return sum(weights[:, n, None] * at(field, name, n) for n in range(weights.shape[1]))

    def interfaces(weight, field):
        return weight[:, 1:] * field[:, 1:] + (1.0 - weight[:, 1:]) * field[:, :-1]

    vn, w, wgtfac_e, slope_n, dz_e, wgtfac_c, dz_c = map(by_point, (vn, w, wgtfac_e, slope_n, dz_e, wgtfac_c, dz_c))
    coriolis, inv_dual, inv_primal = (flat.T.reshape(-1, 1) for flat in (coriolis, inv_dual, inv_primal))
    w_upper = w[:, :-1]

    w_v = weighted(c_aw_v, w_upper, "vc")
    zeta = weighted(geofac_rot, vn, "ve")

    vt = weighted(rbf.transpose(1, 0, 2), vn, "quad")
    vn_ie = jnp.concatenate([vn[:, :1], interfaces(wgtfac_e, vn), 1.5 * vn[:, -1:] - 0.5 * vn[:, -2:-1]], axis=1)
    v_grad_w = vn_ie[:, :-1] * inv_dual * (at(w_upper, "ec", 0) - at(w_upper, "ec", 1)) + vt * inv_primal * (
        at(w_v, "ev", 0) - at(w_v, "ev", 1)
    )

    kin_c = weighted(e_bln_c, 0.5 * (vn * vn + vt * vt), "ce")
    w_con = w_upper - jnp.pad(interfaces(wgtfac_c, weighted(e_bln_c, vn * slope_n, "ce")), ((0, 0), (1, 0)))
    cfl = w_con * dtime / dz_c
    level = jnp.arange(NLEV)
    over = (jnp.abs(cfl) > cfl_limit) & (level >= 2) & (level < NLEV - 2)
    w_con = jnp.where(over, jnp.where(cfl > 0.0, cfl_limit, -cfl_limit) * dz_c / dtime, w_con)
    w_full = 0.5 * (w_con + jnp.pad(w_con[:, 1:], ((0, 0), (0, 1))))
    rate = -0.5 * w_con[:, 1:] * (w[:, :-2] - w[:, 2:]) / dz_c[:, 1:] + weighted(e_bln_c, v_grad_w, "ce")[:, 1:]

    left, right = at(zeta, "ev", 0), at(zeta, "ev", 1)
    tendency = -(
        (at(kin_c, "ec", 1) - at(kin_c, "ec", 0)) * inv_dual
        + vt * (coriolis + 0.5 * (left + right))
        + weighted(c_lin_e, w_full, "ec") * (vn_ie[:, :-1] - vn_ie[:, 1:]) / dz_e
    )
    tendency += jnp.where(over.any(axis=0), diffusion * inv_primal * (right - left), 0.0)

    return {
        "vt": by_block(vt),
        "vn_ie": by_block(vn_ie),
        "ddt_vn": by_block(tendency),
        "ddt_w": ddt_w.at[:, 1:].set(by_block(rate)),
        "max_cfl": jnp.maximum(max_cfl, jnp.where(over, jnp.abs(cfl), 0.0).max()),
    }
