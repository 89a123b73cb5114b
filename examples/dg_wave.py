"""Sound waves on a periodic square, by a nodal discontinuous-Galerkin method on triangles.

    python examples/dg_wave.py [--squares 32] [--order 3] [--steps 100] [--target auto] [--eager]

The scheme is plain array code. Under a `LazyContext`, a whole Runge-Kutta step becomes one program.
"""

import argparse
import math
from typing import Any, NamedTuple

import numpy as np
from offlow.arrays import DofAxis, EagerContext, ElementAxis, LazyContext


class Mesh(NamedTuple):
    """Axes: `e` elements, `i` and `j` an element's nodes, `f` its faces, `k` a face's nodes."""

    x: Any  # e, i
    y: Any
    d_dr: Any  # j, i: derivatives on the reference triangle
    d_ds: Any
    lift: Any  # f, k, i: from values on faces to their effect on the nodes
    r_x: Any  # e, 1: derivatives of the reference coordinates
    r_y: Any
    s_x: Any
    s_y: Any
    normal_x: Any  # e, f, 1
    normal_y: Any
    face_scale: Any
    face_nodes: Any  # f, k
    neighbours: Any  # e, f, k: the node across the face, counted through all elements


class State(NamedTuple):
    pressure: Any
    u: Any
    v: Any


def rates(xp: Any, mesh: Mesh, state: State) -> State:
    """The time derivatives, with upwind fluxes. `xp` supplies `einsum`."""

    def gradient(field: Any) -> tuple[Any, Any]:
        d_r, d_s = xp.einsum("ej,ji->ei", field, mesh.d_dr), xp.einsum("ej,ji->ei", field, mesh.d_ds)
        return mesh.r_x * d_r + mesh.s_x * d_s, mesh.r_y * d_r + mesh.s_y * d_s

    def jump(field: Any) -> Any:
        return field[:, mesh.face_nodes] - field.reshape(-1)[mesh.neighbours]

    def lifted(flux: Any) -> Any:
        return xp.einsum("efk,fki->ei", flux, mesh.lift)

    flux = (
        0.5 * mesh.face_scale * (jump(state.pressure) - mesh.normal_x * jump(state.u) - mesh.normal_y * jump(state.v))
    )
    p_x, p_y = gradient(state.pressure)
    divergence = gradient(state.u)[0] + gradient(state.v)[1]
    return State(-lifted(flux) - divergence, lifted(mesh.normal_x * flux) - p_x, lifted(mesh.normal_y * flux) - p_y)


def step(xp: Any, mesh: Mesh, state: State, dt: float) -> State:
    """The classical Runge-Kutta method."""

    def moved(start: State, by: float, along: State) -> State:
        return State(*(field + by * rate for field, rate in zip(start, along)))

    stage, result = state, state
    for weight, reach in [(1 / 6, 0.5), (1 / 3, 0.5), (1 / 3, 1.0), (1 / 6, 0.0)]:
        slope = rates(xp, mesh, stage)
        stage, result = moved(state, reach * dt, slope), moved(result, weight * dt, slope)
    return result


def plane_wave(mesh: Mesh, time: float) -> State:
    """An exact solution."""
    pressure = np.cos(2 * math.pi * (mesh.x + mesh.y - math.sqrt(2) * time))
    return State(pressure, pressure / math.sqrt(2), pressure / math.sqrt(2))


def time_step(squares: int, order: int) -> float:
    return 0.5 / (squares * (order + 1) ** 2)


def make_mesh(squares: int, order: int) -> Mesh:
    """Two triangles in each of `squares` by `squares` cells."""
    powers = [(a, b) for b in range(order + 1) for a in range(order + 1 - b)]
    a, b = np.array(powers).T
    r, s = a[:, None] / order, b[:, None] / order
    to_monomials = np.linalg.inv(r**a * s**b)
    d_dr = a * r ** np.maximum(a - 1, 0) * s**b @ to_monomials
    d_ds = b * r**a * s ** np.maximum(b - 1, 0) @ to_monomials
    factorial = np.vectorize(math.factorial, otypes=[float])
    moments = factorial(a + a[:, None]) * factorial(b + b[:, None]) / factorial(a + b + (a + b)[:, None] + 2)
    mass = to_monomials.T @ moments @ to_monomials

    along = np.arange(order + 1)
    edges: list[list[Any]] = [[(k, 0) for k in along], [(order - k, k) for k in along], [(0, order - k) for k in along]]
    face_nodes = np.array([[powers.index(node) for node in edge] for edge in edges], np.int32)
    on_edge = np.linalg.inv((along[:, None] / order) ** along)
    edge_mass = on_edge.T @ (1 / (along + along[:, None] + 1)) @ on_edge
    lift = edge_mass @ np.linalg.inv(mass)[face_nodes]

    cells = np.stack(np.divmod(np.arange(squares**2), squares), -1)
    corners = (cells[:, None, None] + np.array([[[0, 0], [1, 0], [0, 1]], [[1, 1], [0, 1], [1, 0]]])).reshape(-1, 3, 2)
    following = np.roll(corners, -1, 1)
    # The two sides of a face share its midpoint, and walk it in opposite directions.
    midpoints = (corners + following) % (2 * squares) @ [2 * squares, 1]
    pairs = np.argsort(midpoints.ravel()).reshape(-1, 2)
    across = np.empty(midpoints.size, int)
    across[pairs] = pairs[:, ::-1]
    neighbours = (across // 3 * len(powers))[:, None] + face_nodes[across % 3, ::-1]

    sides = (following - corners) / squares
    (x_r, y_r), (x_s, y_s) = sides[:, 0].T[..., None], -sides[:, 2].T[..., None]
    jacobian, length = x_r * y_s - x_s * y_r, np.hypot(sides[..., :1], sides[..., 1:])
    return Mesh(
        x=corners[:, 0, :1] / squares + x_r * r.T + x_s * s.T,
        y=corners[:, 0, 1:] / squares + y_r * r.T + y_s * s.T,
        d_dr=d_dr.T,
        d_ds=d_ds.T,
        lift=lift,
        r_x=y_s / jacobian,
        r_y=-x_s / jacobian,
        s_x=-y_r / jacobian,
        s_y=x_r / jacobian,
        normal_x=sides[..., 1:] / length,
        normal_y=-sides[..., :1] / length,
        face_scale=length / jacobian[..., None],
        face_nodes=face_nodes,
        neighbours=neighbours.reshape(-1, 3, order + 1).astype(np.int32),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Carries a plane wave along, and prints its error.")
    for name, default in [("--squares", 32), ("--order", 3), ("--steps", 100), ("--target", "auto")]:
        parser.add_argument(name, type=type(default), default=default)
    parser.add_argument("--eager", action="store_true")
    options = parser.parse_args()

    context = (EagerContext if options.eager else LazyContext)(options.target)
    on_host, dt = make_mesh(options.squares, options.order), time_step(options.squares, options.order)
    mesh, state = context.from_numpy(on_host), context.from_numpy(plane_wave(on_host, 0.0))
    state = context.tag_axis(0, ElementAxis, context.tag_axis(1, DofAxis, state))
    advance = context.compile(lambda state: step(context.np, mesh, state, dt))
    for _ in range(options.steps):
        state = advance(state)
    error = np.abs(context.to_numpy(state.pressure) - plane_wave(on_host, options.steps * dt).pressure).max()
    print(f"largest error after {options.steps} steps on {context.target}: {error:.2e}")


if __name__ == "__main__":
    main()
