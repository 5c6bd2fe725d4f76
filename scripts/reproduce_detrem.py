"""Reproduce the comparisons of the DeTREM paper (O'Neill et al. 2023) on a given reference.

    python scripts/reproduce_detrem.py --reference REFERENCE [--cohort BULK] --out DIR

Writes Figure 2: every method's CCC on mixtures under each bias. A real cohort adds its own bias,
the count of zero estimates, and, with --marker-genes, Figure 4's correlations. Finished fits stay
in DIR and are reused, so a run can be stopped and resumed.
"""

import argparse
import sys
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

import detrem_dask
from detrem_dask.evaluation.evaluate_command import PROPORTION_SCORES, score
from detrem_dask.evaluation.evaluate_options import EvaluateCommand
from detrem_dask.evaluation.proportion_scores import MEAN, POOLED, score_proportions
from detrem_dask.simulate.truth_store import COHORT, TRUTH
from detrem_dask.simulate.type_means import GAMMA_BIASES

# Each method's options for `deconvolve`
METHODS: dict[str, dict[str, Any]] = {
    "NNLS": {"method": "nnls"},
    "MuSiC": {"method": "music"},
    "MuSiC_C": {"method": "music", "variant": "c"},
    "MuSiC_N": {"method": "music", "variant": "n"},
    "MuSiC_CN": {"method": "music", "variant": "cn"},
    "SCDC": {"method": "scdc"},
    "SVR": {"method": "svr"},
    "DeTREM": {"method": "detrem"},
    "Robust": {"method": "robust"},
}
# Means over the four biases and seven types, on the paper's own reference
PUBLISHED_CCC = {"MuSiC": 0.38, "SCDC": 0.48, "DeTREM": 0.54}
UNBIASED = "none"


def simulated_scores(options: argparse.Namespace, reference: Path) -> pd.DataFrame:
    """The truth is a share of RNA. `cell_ccc` sets the cell fractions against it all the same."""
    biases: dict[str, dict[str, Any]] = {name: {"bias": name} for name in (UNBIASED, *GAMMA_BIASES)}
    if options.cohort:
        biases["cohort"] = {"bias_cohort": options.out / COHORT}
    scores = {}
    for number, (bias, settings) in enumerate(biases.items()):
        folder = options.out / bias
        detrem_dask.simulate_bulk(
            folder,
            reference=reference,
            sample_count=options.samples,
            seed=options.seed + number,
            **settings,
        )
        truth = detrem_dask.open_store(folder / TRUTH)["rna_fraction"].to_pandas()
        for method in options.methods:
            print(f"{method}, bias {bias}", file=sys.stderr)
            fit = detrem_dask.deconvolve(
                folder / COHORT, reference, out=folder / method, **METHODS[method]
            )
            rna, cell = (
                score_proportions(
                    fit[name].to_pandas()[truth.columns].values, truth.values, list(truth)
                )
                for name in ("rna_fraction", "cell_fraction")
            )
            unsettled = float((fit["status"].values != "converged").mean())
            scores[method, bias] = rna.assign(cell_ccc=cell["ccc"], not_converged=unsettled)
    return pd.concat(scores, names=["method", "bias"]).drop(POOLED, level="cell_type")


def overview(scores: pd.DataFrame) -> pd.DataFrame:
    """The mean CCC under each bias, then means over the biased cohorts, as the paper gives them."""
    means = scores.xs(MEAN, level="cell_type")
    biased = means.drop(UNBIASED, level="bias").groupby("method", sort=False).mean()
    by_bias = means["ccc"].unstack("bias").loc[biased.index, means.index.unique("bias")]
    table = by_bias.join(biased.drop(columns="samples"))
    return table.assign(published_ccc=pd.Series(PUBLISHED_CCC))


def real_cohort_tables(options: argparse.Namespace, reference: Path) -> dict[str, pd.DataFrame]:
    zeros, markers = {}, {}
    for method in options.methods:
        print(f"{method}, real cohort", file=sys.stderr)
        folder, cohort = options.out / "real" / method, options.out / COHORT
        fit = detrem_dask.deconvolve(cohort, reference, out=folder, **METHODS[method])
        counts = (fit["cell_fraction"].to_pandas() == 0).sum()
        zeros[method] = {**counts, "(all)": counts.sum(), "samples": fit.sizes["sample"]}
        if options.marker_genes:
            check = {"estimate": folder, "bulk": cohort, "marker_genes": options.marker_genes}
            scores = score(EvaluateCommand.parse(check))[PROPORTION_SCORES]
            markers[method] = scores.loc["cell", "pearson_nonzero"]
    tables = {"zero_estimates": zeros, "marker_correlations": markers}
    return {
        name: pd.DataFrame(rows).T.rename_axis(index="method", columns=None)
        for name, rows in tables.items()
        if rows
    }


def draw_concordance(scores: pd.DataFrame, path: Path) -> None:
    ccc = scores["ccc"].drop(MEAN, level="cell_type")
    grid = pd.DataFrame({method: ccc[method] for method in ccc.index.unique("method")})
    rows, columns = grid.shape
    figure = Figure((3.5 + 0.9 * columns, 3 + 0.25 * rows), layout="constrained")
    boxes, heat = figure.subplots(2, sharex=True, height_ratios=(2, 0.25 * rows))
    boxes.boxplot(
        grid.drop(UNBIASED, level="bias").fillna(0).values, positions=range(columns), widths=0.5
    )
    boxes.set_ylabel("CCC under bias")
    image = heat.imshow(grid, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    for y, row in enumerate(grid.values):
        for x, value in enumerate(row):
            weight = "bold" if value == grid.iloc[y].max() else "normal"
            colour = "white" if value > 0.6 else "black"
            heat.text(x, y, f"{value:.2f}", ha="center", va="center", color=colour, weight=weight)
    heat.set_xticks(range(columns), grid.columns)
    heat.set_yticks(range(rows), [", ".join(label) for label in grid.index], parse_math=False)
    figure.colorbar(image, ax=heat, label="CCC of RNA fractions")
    figure.savefig(path, dpi=100)


def reproduce(options: argparse.Namespace) -> None:
    reference, tables = options.out / "reference.zarr", {}
    detrem_dask.reference(options.reference, out=reference)
    if options.cohort:  # First, so that a wrong marker is refused before the long part
        detrem_dask.ingest(options.cohort, out=options.out / COHORT)
        tables = real_cohort_tables(options, reference)
    scores = simulated_scores(options, reference)
    scores.to_csv(options.out / "scores.tsv", sep="\t", float_format="%.4g")
    draw_concordance(scores, options.out / "figure_2_ccc.png")
    for name, table in {"overview": overview(scores), **tables}.items():
        table.to_csv(options.out / f"{name}.tsv", sep="\t", float_format="%.4g")
        print(f"\n{name}\n{table.round(3).to_string(na_rep='')}")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--reference", type=Path, required=True)
    parser.add_argument("--cohort", type=Path)
    parser.add_argument("--marker-genes", metavar="TYPE=GENE,...")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--samples", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    options = parser.parse_args(arguments)
    if options.marker_genes and not options.cohort:
        parser.error("--marker-genes needs --cohort")
    try:
        reproduce(options)
    except detrem_dask.InputError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
