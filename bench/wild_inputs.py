"""Meaningful inputs for four public graphs: valid index arrays, and values in physical ranges.

Each maker takes the graph's summary (`offlow info --json`) and a size, and returns every argument and symbol by name.
"""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

Summary = dict[str, Any]
Inputs = dict[str, Any]


@dataclass(frozen=True)
class Size:
    columns: int
    levels: int
    # ICON's `nproma`: the columns in one block.
    block: int = 0


def shape_of(argument: dict[str, Any], symbols: dict[str, int]) -> list[int]:
    """The extents here are all sums of names and numbers."""
    return [
        sum(int(term) if term.isdigit() else symbols[term] for term in extent.split(" + "))
        for extent in argument["shape"] or []
    ]


def typed(summary: Summary, values: Inputs) -> Inputs:
    dtypes = {entry["name"]: entry["dtype"] for entry in summary["arguments"] + summary["symbols"]}
    return {name: np.asarray(values[name], dtype) for name, dtype in dtypes.items()}


# For each field of ICON's: the grid that it lives on, its extents besides those of the grid, and its range.
ICON_FIELDS: dict[str, tuple[str, int, float, float]] = {
    "vn": ("edges", 90, -30, 30),
    "vt": ("edges", 90, -30, 30),
    "vn_ie": ("edges", 91, -30, 30),
    "w": ("cells", 91, -3, 3),
    "w_concorr_c": ("cells", 91, -0.1, 0.1),
    "ddt_vn_apc_pc": ("edges", 90, -1e-3, 1e-3),
    "ddt_w_adv_pc": ("cells", 91, -1e-3, 1e-3),
    "z_kin_hor_e": ("edges", 90, 0, 450),
    "z_vt_ie": ("edges", 90, -30, 30),
    "z_w_concorr_me": ("edges", 90, -0.1, 0.1),
    "c_lin_e": ("edges", 2, 0.45, 0.55),
    "cells_aw_verts": ("verts", 6, 0.15, 0.18),
    "e_bln_c_s": ("cells", 3, 0.3, 0.36),
    "geofac_grdiv": ("edges", 5, -1e-8, 1e-8),
    "geofac_n2s": ("cells", 4, -1e-8, 1e-8),
    "geofac_rot": ("verts", 6, -1e-4, 1e-4),
    "rbf_vec_coeff_e": ("edges", 4, -0.5, 0.5),
    "coeff1_dwdz": ("cells", 90, 1e-3, 5e-3),
    "coeff2_dwdz": ("cells", 90, 1e-3, 5e-3),
    "coeff_gradekin": ("edges", 2, 5e-5, 1e-4),
    "ddqz_z_full_e": ("edges", 90, 100, 400),
    "ddqz_z_half": ("cells", 91, 100, 400),
    "ddxn_z_full": ("edges", 90, -0.01, 0.01),
    "ddxt_z_full": ("edges", 90, -0.01, 0.01),
    "wgtfac_c": ("cells", 91, 0.4, 0.6),
    "wgtfac_e": ("edges", 91, 0.4, 0.6),
    "wgtfacq_e": ("edges", 3, 0.2, 0.5),
}
# The ranges of the fields that have one value for each element of a grid, or for each level.
ICON_GEOMETRY = {
    "area": (1e8, 2e8),
    "area_edge": (1e8, 2e8),
    "inv_": (5e-5, 1e-4),
    "f": (-1e-4, 1e-4),
    "tangent_orientation": (-1, 1),
    "deepatmo_gradh": (0.99, 1),
    "deepatmo_invr": (1.5e-7, 1.6e-7),
    "max_vcfl_dyn": (0, 0),
}
ICON_NEIGHBOURS = {
    "cells": {"edge": ("edges", 3), "neighbor": ("cells", 3)},
    "edges": {"cell": ("cells", 2), "quad": ("edges", 4), "vertex": ("verts", 4)},
    "verts": {"cell": ("cells", 6), "edge": ("edges", 6)},
}
ICON_SETTINGS = {"nflatlev": 31, "nrdmax": 12, "lextra_diffu": 1, "dtime": 60.0, "dt_linintp_ubc": 0.5, "ntnd": 2}
# Fortran's lower bound, and the length, of the tables that say where each zone of the grid starts and ends.
ICON_FIRST_ZONE, ICON_ZONES = -13, 28


def icon(summary: Summary, size: Size, rng: np.random.Generator) -> Inputs:
    """A grid whose neighbours lie nearby. The graph fixes the number of levels at 90."""
    counts = {"cells": size.columns, "edges": size.columns * 3 // 2, "verts": size.columns // 2}
    blocks = {grid: -(-count // size.block) for grid, count in counts.items()}
    symbols = {f"__CG_p_patch__m_nblks_{grid[0]}": count for grid, count in blocks.items()}
    symbols["__CG_global_data__m_nproma"] = size.block
    values: Inputs = {}
    tables: dict[tuple[str, str], Any] = {}

    def shaped(argument: dict[str, Any], wanted: list[int]) -> list[int]:
        for extent, value in zip(argument["shape"], wanted, strict=False):
            if not extent.isdigit():
                symbols.setdefault(extent, value)
        return shape_of(argument, symbols)

    def neighbours(grid: str, kind: str, shape: list[int]) -> Any:
        own = np.arange(shape[0] * shape[1]).reshape(shape[:2] + [1], order="F")
        count = counts[ICON_NEIGHBOURS[grid][kind][0]]
        return tables.setdefault((grid, kind), (own * count // counts[grid] + rng.integers(-40, 40, shape)) % count)

    for argument in summary["arguments"]:
        name = argument["name"]
        member = name.rpartition("__m_")[2]
        grid = next((grid for grid in counts if f"__CG_{grid}" in name), "")
        kind, _, part = member.partition("_")
        if member in ICON_FIELDS:
            grid, extent, low, high = ICON_FIELDS[member]
            wanted = [extent, size.block] if member == "rbf_vec_coeff_e" else [size.block, extent]
            values[name] = rng.uniform(low, high, shaped(argument, [*wanted, blocks[grid], 3])[::-1]).T
        elif grid and part in ("idx", "blk"):
            shape = shaped(argument, [size.block, blocks[grid], ICON_NEIGHBOURS[grid][kind][1]])
            values[name] = 1 + divmod(neighbours(grid, kind, shape), size.block)[part == "idx"]
        elif kind in ("start", "end"):
            last = blocks[grid] if part == "block" else (counts[grid] - 1) % size.block + 1
            values[name] = np.full(shaped(argument, [ICON_ZONES]), 1 if kind == "start" else last)
        elif member == "owner_mask":
            values[name] = rng.random(shape_of(argument, symbols)) < 0.95
        elif member in ICON_SETTINGS or not argument["shape"]:
            values[name] = np.full(shape_of(argument, symbols), ICON_SETTINGS.get(member, 0))
        else:
            low, high = next(limits for start, limits in ICON_GEOMETRY.items() if member.startswith(start))
            values[name] = rng.uniform(low, high, shaped(argument, [size.block, blocks.get(grid, 0)]))
    for name in (symbol["name"] for symbol in summary["symbols"]):
        if "OA_" in name:
            symbols[name] = ICON_FIRST_ZONE if re.search("_(start|end)_", name) else 1
    return typed(summary, values | symbols)


def cloudsc_constants() -> dict[str, float]:
    """The physical constants and tuning parameters of the cloud scheme, in SI units."""
    gravity, dry, vapour, freezing, vaporisation, sublimation = 9.80665, 287.06, 461.525, 273.16, 2.5008e6, 2.8345e6
    heat, water, ice = 3.5 * dry, 17.502 * (freezing - 32.19), 22.587 * (freezing + 0.7)
    listed = """
        r3les 17.502  r3ies 22.587  r4les 32.19  r4ies -0.7  rkoop1 2.583  rkoop2 4.8116e-3  rkooptau 10800
        laericeauto 0  laericesed 0  laerliqautolsp 0  laerliqcoll 0  nssopt 1  ptsphy 3600  kidia 1
        ramid 0.8  ramin 1e-8  rlmin 1e-8  rccn 125  rnice 0.027  riceinit 1e-12  rthomo 235.16  rtaumel 7128
        rclcrit_land 5.5e-4  rclcrit_sea 2.5e-4  rcldiff 3e-6  rcldiff_convi 7  rcldtopcf 0.01  rcovpmin 0.1
        rdensref 1  rdepliqrefdepth 500  rdepliqrefrate 0.1  rkconv 1.667e-4  rlcritsnow 3e-5  rpecons 5.547e-5
        rprc1 100  rprecrhmax 0.7  rsnowlin1 1e-3  rsnowlin2 0.03  rvice 0.13  rvrain 4  rvsnow 1  rvrfactor 5.09e-3
        rcl_apb1 7.14e11  rcl_apb2 1.16e8  rcl_apb3 241.6  rcl_cdenom1 5.57e11  rcl_cdenom2 1.03e8  rcl_cdenom3 204
        rcl_const1i 3.6e-6  rcl_const2i 6.28e6  rcl_const3i 597  rcl_const4i 0.667  rcl_const5i 0.921  rcl_const6i 1
        rcl_const1s 3.6e-6  rcl_const2s 6.28e6  rcl_const3s 597  rcl_const4s 0.667  rcl_const5s 0.921  rcl_const6s 1
        rcl_const7s 9.04e7  rcl_const8s 1.176  rcl_const1r 1.382  rcl_const2r 2143  rcl_const3r 0.635
        rcl_const4r -0.2  rcl_const5r 8.685e6  rcl_const6r -4.8  rcl_fac1 4147  rcl_fac2 0.556  rcl_fzrab -0.66
        rcl_ka273 0.024  rcl_kk_cloud_num_land 300  rcl_kk_cloud_num_sea 50  rcl_kkaac 67  rcl_kkaau 1350
        rcl_kkbac 1.15  rcl_kkbaun -1.79  rcl_kkbauq 2.47
    """.split()  # noqa: SIM905
    return dict(zip(listed[::2], map(float, listed[1::2]), strict=True)) | {
        "rg": gravity,
        "rd": dry,
        "rv": vapour,
        "rcpd": heat,
        "retv": vapour / dry - 1,
        "rtt": freezing,
        "rtwat": freezing,
        "rtice": freezing - 23,
        "rticecu": freezing - 23,
        "rtwat_rtice_r": 1 / 23,
        "rtwat_rticecu_r": 1 / 23,
        "rlvtt": vaporisation,
        "rlstt": sublimation,
        "rlmlt": sublimation - vaporisation,
        "r2es": 611.21 * dry / vapour,
        "r5les": water,
        "r5ies": ice,
        "r5alvcp": water * vaporisation / heat,
        "r5alscp": ice * sublimation / heat,
        "ralvdcp": vaporisation / heat,
        "ralsdcp": sublimation / heat,
        "ralfdcp": (sublimation - vaporisation) / heat,
    }


CLOUDSC_RANGES = {
    "pa": (0, 1),
    "pclv": (0, 1e-4),
    "pccn": (50, 300),
    "pnice": (0.01, 0.1),
    "pre_ice": (20, 80),
    "picrit_aer": (1e-5, 5e-5),
    "plcrit_aer": (2e-4, 6e-4),
    "phrlw": (-3e-5, 0),
    "phrsw": (0, 2e-5),
    "plu": (0, 1e-4),
    "plude": (0, 1e-6),
    "psnde": (0, 1e-7),
    "pmfu": (0, 0.02),
    "pmfd": (-0.01, 0),
    "psupsat": (0, 1e-7),
    "pvervel": (-0.3, 0.3),
    "tendency_tmp_t": (-1e-4, 1e-4),
    "tendency_tmp_a": (-1e-5, 1e-5),
    "ktype": (0, 4),
    "ldcum": (0, 2),
}


def cloudsc(summary: Summary, size: Size, rng: np.random.Generator) -> Inputs:
    """Moist columns that cool with height. Up to 1,021 of them differ, and the rest repeat those."""
    distinct = min(size.columns, 1021)
    species = {"ncldql": 1, "ncldqi": 2, "ncldqr": 3, "ncldqs": 4, "ncldqv": 5, "nclv": 5}
    symbols = {"klev": size.levels, "klon": distinct, **species}
    constants = cloudsc_constants() | {"kfdia": size.columns, "ncldtop": max(2, size.levels // 9)}
    interfaces = np.linspace(0.02, 1, size.levels + 1)[:, None] * rng.uniform(9.7e4, 1.03e5, distinct)
    pressure = (interfaces[1:] + interfaces[:-1]) / 2
    temperature = np.maximum(210, rng.uniform(265, 303, distinct) * (pressure / 1e5) ** 0.19)
    saturation = constants["r2es"] * np.exp(17.502 * (temperature - 273.16) / (temperature - 32.19)) / pressure
    humidity = saturation * rng.uniform(0.4, 1.02, pressure.shape)
    given = {"paph": interfaces, "pap": pressure, "pt": temperature, "pq": humidity, "plsm": rng.random(distinct) < 0.3}
    values: Inputs = {}
    for argument in summary["arguments"]:
        name = argument["name"]
        if not argument["shape"]:
            values[name] = constants[re.sub("^(ydcst|ydthf|yrecldp)_", "", name)]
            continue
        low, high = CLOUDSC_RANGES.get(name, (0, 0) if argument["written"] else (-1e-9, 1e-9))
        field = given.get(name, rng.uniform(low, high, shape_of(argument, symbols)))
        values[name] = field.take(np.arange(size.columns) % distinct, axis=-1)
    return typed(summary, values | symbols | {"klon": size.columns})


def horizontal_diffusion(summary: Summary, size: Size, rng: np.random.Generator) -> Inputs:
    side = round(size.columns**0.5)
    symbols = {"I": side + 3, "J": side, "K": size.levels, "halo": 4}
    ranges = {"hdmask": (0.0, 0.025), "acrlat0": (1.5e-7, 1.7e-7)}
    values: Inputs = {}
    for argument in summary["arguments"]:
        low, high = ranges.get(argument["name"], (0.95, 1.05) if len(argument["shape"]) == 1 else (-10, 10))
        values[argument["name"]] = rng.uniform(low, high, shape_of(argument, symbols))
    return typed(summary, values | symbols)


def encoder(summary: Summary, size: Size, rng: np.random.Generator) -> Inputs:
    """`columns` tokens in each of two sequences, and `levels` features in each of four heads."""
    width = 4 * size.levels
    symbols = {"B": 2, "SM": size.columns, "H": 4, "P": size.levels, "N": width, "emb": 4 * width}
    values: Inputs = {"attn_scale": size.levels**-0.5}
    for argument in (argument for argument in summary["arguments"] if argument["shape"]):
        name, shape = argument["name"], shape_of(argument, symbols)
        if name.endswith("dropout"):
            values[name] = (rng.random(shape) < 0.9) / 0.9
        else:
            values[name] = rng.normal(name.endswith("scale"), 1 if name == "x" else width**-0.5, shape)
    return typed(summary, values | symbols)
