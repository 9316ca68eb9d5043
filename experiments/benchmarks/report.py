"""Writes the generated parts of docs/: the settings page, and tables and plots from docs/results/.

python -m experiments.benchmarks.report
"""

import itertools
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from experiments.benchmarks.learning import LOCOMOTION, SUITES
from experiments.benchmarks.libraries import RESULTS_DIRECTORY, SB3, SBX, SIMULATOR, TFAL
from experiments.benchmarks.robustness_tasks import TRANSFORMATIONS
from tf_agents_lite.settings import AGENT_SETTINGS
from tf_agents_lite.settings.reference import describe_settings

DOCS_DIRECTORY = RESULTS_DIRECTORY.parent


def format_table(header: Iterable[Any], rows: Iterable[Iterable[Any]]) -> str:
    header = list(header)
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in [header, ["---"] * len(header), *rows])


def format_settings_tables() -> str:
    """One table for each set of agents that share settings."""
    settings: dict[str, dict[str, tuple[str, str]]] = {}
    for agent, settings_class in AGENT_SETTINGS.items():
        for name, default, description in describe_settings(settings_class):
            settings.setdefault(name, {})[agent] = default, description

    def format_by_agent(values: dict[str, str]) -> str:
        most_common = max(values.values(), key=list(values.values()).count)
        others = {value: [agent for agent in values if values[agent] == value] for value in values.values()}
        return "; ".join(
            [
                most_common,
                *(f"{', '.join(agents)}: {value}" for value, agents in others.items() if value != most_common),
            ]
        )

    parts = []
    for agents in dict.fromkeys(map(tuple, settings.values())):
        rows = [
            (
                f"`{name}`",
                *(
                    format_by_agent(
                        {agent: f"`{pair[0]}`" if column == 0 else pair[1] for agent, pair in by_agent.items()}
                    )
                    for column in (0, 1)
                ),
            )
            for name, by_agent in settings.items()
            if tuple(by_agent) == agents
        ]
        parts += [
            f"## {'Every agent' if len(agents) == len(AGENT_SETTINGS) else ', '.join(agents)}",
            format_table(("setting", "default", "meaning"), rows),
        ]
    return "\n\n".join(parts)


def format_speed_table(stored: str) -> str:
    rows = []
    for case, runs in pd.read_csv(RESULTS_DIRECTORY / f"{stored}.csv").groupby("case"):
        rates = runs.pivot(index="round", columns="library", values="steps_per_second")
        peers = rates[[name for name in (SB3, SBX) if name in rates]].median()
        for name in (name for name in rates if name.startswith(TFAL)):
            ratios = rates[name] / rates[peers.idxmax()]
            columns = name, SB3, SBX, SIMULATOR
            cells = [f"{rates[column].median():,.0f}" if column in rates else "" for column in columns]
            ratio = f"**{ratios.median():.1f}x** ({ratios.min():.1f} to {ratios.max():.1f})"
            timed = runs[runs.library == name]
            share = (timed.steps_per_second * timed.operations_per_step / timed.gigaflops_limit).median() / 1e9
            rows.append([", ".join([str(case), *name.split()[1:]]), *cells, ratio, f"{share:.1%}"])
    header = (
        "case",
        "tf_agents_lite",
        "Stable-Baselines3",
        "SBX",
        "simulator alone",
        "against the faster",
        "of the limit",
    )
    return format_table(header, rows)


def format_csv_table(name: str) -> str:
    stored = pd.read_csv(RESULTS_DIRECTORY / f"{name}.csv", dtype=str)
    return format_table(stored.columns, stored.values)


def _format_return(value: float) -> str:
    return f"{value:,.0f}" if abs(value) > 20 else f"{value:.1f}"


def format_returns_table(curves: Any, steps: Iterable[int] = ()) -> str:
    """The mean over seeds at `steps`, and each seed at the end."""
    rows = []
    for (env, label), runs in curves.groupby(["env", "label"]):
        means, last = runs.groupby("step")["return"].mean(), runs[runs.step == runs.step.max()].sort_values("seed")
        final = ", ".join(map(_format_return, last["return"]))
        cells = [f"{means[step]:,.0f}" if step in means else "" for step in steps]
        model_use = [f"{runs.model_use.mean():.2f}".replace("nan", "")] * bool(curves.model_use.notna().any())
        best = ", ".join(map(_format_return, runs.groupby("seed")["return"].max()))
        rows.append([env, label, *cells, best, f"{final} at {runs.step.max():,}", *model_use])
    header = ["task", "agent", *(f"{step:,} steps" for step in steps), "each seed's best", "each seed, at the end"]
    return format_table(header + ["model use"] * bool(curves.model_use.notna().any()), rows)


def format_robustness_table() -> str:
    """Mean scores over seeds, and the lowest of them divided by the score with no transformation."""
    scores = pd.read_csv(RESULTS_DIRECTORY / "robustness.csv")
    rows = []
    for case, runs in scores.groupby(["agent", "task", "library"]):
        means = runs.groupby("transformation").score.mean().reindex(list(TRANSFORMATIONS))
        # A ratio to a score near 0 is meaningless.
        lowest_ratio = means.min() / means["none"] if means["none"] > 0.5 else np.nan
        cells = (f"{value:.2f}".replace("nan", "") for value in (*means, lowest_ratio))
        rows.append([*case, runs.seed.nunique(), *cells])
    return format_table(["agent", "task", "library", "seeds", *TRANSFORMATIONS, "lowest ratio"], rows)


def estimate_seconds(curves: Any) -> Any:
    """Returns the curves, with the seconds that `pace.csv` gives for runs that were not timed."""
    curves = curves.merge(pd.read_csv(RESULTS_DIRECTORY / "pace.csv"), how="left")
    estimate = curves.start_seconds + (curves.step - curves.start_steps).clip(lower=0) / curves.steps_per_second
    return curves.assign(seconds=curves.seconds.fillna(estimate))


def format_time_to_return_table(curves: Any, over_seeds: str = "mean") -> str:
    """The time at which SAC first reaches each peer's final return, both as a mean or median of seeds."""
    points = curves.groupby(["label", "env", "step"]).agg({"return": over_seeds, "seconds": "mean"})
    rows = []
    for peer in (
        variant.label for variant in SUITES["sac"] if variant.library != TFAL and variant.label in points.index
    ):
        ratios = []
        for env, peer_points in points.loc[peer].groupby("env"):
            (target_return, seconds), sac_points = peer_points.iloc[-1], points.loc["SAC", env]
            reached = sac_points.seconds[sac_points["return"] >= target_return].min()
            ratios.append(reached / seconds)
            cells = f"{reached:.0f}", f"{ratios[-1]:.2f}"
            rows.append(
                [
                    peer,
                    env,
                    _format_return(target_return),
                    f"{seconds:.0f}",
                    *(cell.replace("nan", "never") for cell in cells),
                ]
            )
        if len(ratios) > 1:
            mean = f"**{np.exp(np.log(ratios).mean()):.2f}**".replace("nan", "none")
            rows.append([peer, "geometric mean", "", "", "", mean])
    return format_table(
        ("peer", "task", "peer's return", "peer's seconds", "SAC's seconds to that return", "ratio"), rows
    )


def plot_curves(curves: Any, name: str) -> str:
    """Means over seeds, with the range of the seeds shaded; against seconds too, where runs were timed."""
    envs, x_columns = list(dict.fromkeys(curves.env)), ["step", *["seconds"] * bool(curves.seconds.notna().any())]
    figure = Figure(figsize=(5 * len(envs), 3.4 * len(x_columns)), layout="constrained")
    grid = figure.subplots(len(x_columns), len(envs), squeeze=False)
    for (x, env), axes in zip(itertools.product(x_columns, envs), grid.flat, strict=True):
        for index, label in enumerate(sorted(set(curves.label))):
            by_step = curves[(curves.env == env) & (curves.label == label)].dropna(subset=x).groupby("step")
            if len(by_step):
                x_values, score = by_step[x].mean(), by_step["return"]
                axes.plot(x_values, score.mean(), label=label, color=f"C{index}")
                axes.fill_between(x_values, score.min(), score.max(), color=f"C{index}", alpha=0.15, linewidth=0)
        axes.set(title=env, xlabel="steps" if x == "step" else x, ylabel="return")
        if axes.lines:
            axes.legend(fontsize="small")
        else:
            axes.remove()
    figure.savefig(RESULTS_DIRECTORY / f"{name}.png", dpi=90)
    return f"![Learning curves](results/{name}.png)"


def build_sections() -> dict[str, str]:
    curves = pd.read_csv(RESULTS_DIRECTORY / "curves.csv")
    suites = {name: curves[curves.suite == name] for name in SUITES}
    sac = estimate_seconds(suites["sac"])
    sac_baseline = sac[(sac.label == "SAC") & (sac.step <= 50_000) & sac.env.isin(suites["expansion"].env)]
    expansion = pd.concat([suites["expansion"], sac_baseline]).assign(seconds=None)
    pong = pd.read_csv(RESULTS_DIRECTORY / "pong.csv").assign(env="PongNoFrameskip-v4", seconds=None)
    return {
        "settings": format_settings_tables(),
        "speed": format_speed_table("speed"),
        "speed_untuned": format_speed_table("speed_untuned"),
        "start_up": format_csv_table("start_up"),
        "binary": format_csv_table("binary"),
        "gpu": format_csv_table("gpu"),
        "sac": f"{plot_curves(sac, 'sac')}\n\n{format_returns_table(sac, (20_000, 50_000, 100_000))}",
        "held_out": format_returns_table(suites["held_out"], (20_000, 50_000)),
        "pace": format_csv_table("pace"),
        "race": format_time_to_return_table(sac[sac.env.isin(LOCOMOTION)]),
        "race_of_medians": format_time_to_return_table(
            sac[sac.env.isin(LOCOMOTION) & (sac.label != "SBX SAC")], "median"
        ),
        "defaults": format_returns_table(suites["defaults"]),
        "robustness": format_robustness_table(),
        "units": format_returns_table(suites["units"], (20_000, 50_000)),
        "pong": plot_curves(pong, "pong"),
        "expansion": f"{plot_curves(expansion, 'expansion')}\n\n"
        + format_returns_table(expansion, (10_000, 25_000, 50_000)),
        "noisy_model": format_returns_table(suites["noisy_model"], (3000, 4000, 5000, 6000)),
    }


def main() -> None:
    sections = build_sections()
    for page in DOCS_DIRECTORY / "settings.md", DOCS_DIRECTORY / "performance.md":
        parts = re.split(r"<!-- generated: (\w+) -->\n.*?<!-- end -->", page.read_text(), flags=re.S)
        # Without the blank lines, Python-Markdown would read a comment as a row of the table.
        parts[1::2] = [f"<!-- generated: {name} -->\n\n{sections[name]}\n\n<!-- end -->" for name in parts[1::2]]
        page.write_text("".join(parts))


if __name__ == "__main__":
    main()
