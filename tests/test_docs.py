import annotationlib
import inspect
import pathlib
import pkgutil
import re
import runpy
import shlex
import sys

import gymnasium as gym
import numpy as np
import pytest
import yaml

import tf_agents_lite as tfal
from experiments import evaluate, train
from experiments.benchmarks import report
from export import export_policy
from tf_agents_lite.training.comparison import run_differences

ROOT = pathlib.Path(__file__).parent.parent
PAGES = ["README.md", *sorted(path.relative_to(ROOT).as_posix() for path in ROOT.glob("docs/**/*.md"))]
BINARIES = {"train": train, "evaluate": evaluate, "export": export_policy}
# The walk-through has its own tests below. The serving examples need a server, and tests/serving covers their calls.
PAGES_NOT_EXECUTED = {"docs/new_algorithm.md", "docs/serving.md"}

ACTOR_CRITIC_MEMBERS = "critics critic_targets critic_loss actor_loss model_loss build_critic build_world_model"
# Each public name, relative to the package, with its public methods and attributes.
PUBLIC_MEMBERS = dict.fromkeys(tfal.__all__, "") | {
    "Agent": "train wait_for_updates space_spec env_metadata policy name settings_class heads build build_policy "
    "get_state set_state",
    "OffPolicyAgent": "phases learn",
    "InteractiveAgent": "learn",
    "OfflineAgent": "run_update",
    "SAC": f"{ACTOR_CRITIC_MEMBERS} temperature_loss",
    "DDPG": ACTOR_CRITIC_MEMBERS,
    "DQN": "critic_targets critic_loss",
    "PPO": "loss policy_loss value_loss build_value_network",
    "BC": "learner loss continuous_loss discrete_loss",
    "Adam": "learning_rate",
    "Features": "vector",
    "components.base.Batch": "observation action reward discount next_observation seeds",
    "datasets.demonstrations.Demonstrations": "observation_space action_space episodes",
    "datasets.episodes.Episode": "observations actions rewards terminated masks",
    "evaluation.episodes.Evaluation": "mean_return info",
    "evaluation.video.Video": "evaluation save",
    "noise.fork": "",
    "noise.normal": "",
    "policies.base.BasePolicy": "act",
    "policies.base.PolicyStep": "action",
    "policies.keras_policy.Policy": "distribution body",
    "serving.client.ServerError": "",
    "settings.SACSettings": "",
    "settings.base.Weight": "",
    "settings.base.setting": "",
    "training.comparison.run_differences": "",
    "training.metrics.History": "plot to_dataframe",
    "training.plotting.plot_runs": "",
}


def read_page(page):
    return (ROOT / page).read_text(encoding="utf-8")


def read_python_examples(page):
    return re.findall(r"^```python.*?\n(.*?)^```", read_page(page), re.S | re.M)


def read_commands(page):
    return re.findall(r"^tfal-(\w+) ([^#\n]*)", read_page(page), re.M)


def limit_counts(source, total_steps):
    """These tests check that the examples run. `make check-wheel` checks that the README's command learns."""
    source = re.sub(r"(?<=episodes=)\d+", "2", source)
    return re.sub(r"(?<=total_steps=)[\d_]+", lambda match: str(min(int(match[0]), total_steps)), source)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page not in PAGES_NOT_EXECUTED and read_python_examples(page)]
)
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # These two print a metric of an update, and plot finished episodes.
    total_steps = {"docs/extending.md": 510, "docs/notebooks.md": 200}.get(page, 100)
    scope = {"__name__": "example"}
    for example in read_python_examples(page):
        exec(limit_counts(example, total_steps), scope)


def test_readme_commands_run(run_binary, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    commands = read_commands("README.md")
    assert {name for name, _ in commands} == BINARIES.keys()
    for name, flags in commands:
        result = run_binary(BINARIES[name], *shlex.split(limit_counts(flags, 50)))
        assert result.returncode == 0, result.stderr


def test_settings_page_is_current():
    assert report.format_settings_tables() in read_page("docs/settings.md"), "Run experiments.benchmarks.report."


@pytest.mark.parametrize("page", PAGES)
def test_relative_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", read_page(page)):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", read_page(path), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_sac_page_states_n_step_entropy_approximation():
    for page in "docs/algorithms/sac.md", "docs/performance.md":
        text = " ".join(read_page(page).split())
        assert re.search(r"approximat.{,120}omits the entropy of the intermediate steps.{,200}`n_step=1`", text), page


def read_section_names(docstring, title):
    """Returns the names that a Google-style section describes."""
    section = re.search(rf"^{title}:\n((?: {{4}}.*\n?|\n)+)", docstring, re.M)
    return set(re.findall(r"^ {4}\**(\w+):", section[1], re.M)) if section else set()


def check_function_docstring(function, docstring):
    signature = inspect.signature(function, annotation_format=annotationlib.Format.STRING)
    assert signature.parameters.keys() - {"self"} <= read_section_names(docstring, "Args"), function
    if signature.return_annotation != "None":
        assert "\nReturns:\n" in docstring, function
    raised_names = set(re.findall(r"raise (\w+Error)\b", inspect.getsource(function))) - {"NotImplementedError"}
    assert raised_names <= read_section_names(docstring, "Raises"), function


@pytest.mark.parametrize("name", sorted(PUBLIC_MEMBERS))
def test_public_name_is_documented(name):
    entry = re.search(rf"^::: tf_agents_lite\.{re.escape(name)}\n((?: .*\n)*)", read_page("docs/api.md"), re.M)
    assert entry, "It is missing from docs/api.md."
    options = (yaml.safe_load(entry[1]) or {}).get("options", {})
    value = pkgutil.resolve_name(f"tf_agents_lite.{name}")
    if not inspect.isfunction(value) and not inspect.isclass(value):  # A type alias has no docstring at run time.
        return
    assert value.__doc__
    docstring = inspect.cleandoc(value.__doc__)
    if inspect.isfunction(value):
        check_function_docstring(value, docstring)
    elif issubclass(value, tfal.Agent | tfal.Adam):
        assert read_section_names(docstring, "Args")
        assert value is tfal.Adam or "UsageError" in read_section_names(docstring, "Raises")
    for member_name in {*PUBLIC_MEMBERS[name].split(), *options.get("members", ())}:
        member = vars(value).get(member_name)
        if inspect.isfunction(member) or isinstance(member, property):
            assert member.__doc__ and member_name in options["members"], member_name
            if inspect.isfunction(member):
                check_function_docstring(member, inspect.cleandoc(member.__doc__))
        else:
            assert member_name in read_section_names(docstring, "Attributes")


class DelayedReward(gym.Env):
    """The second step's reward is -|first action - target|^2, so only bootstrapping can credit that action."""

    observation_space = gym.spaces.Box(-1, 2, (4,))
    action_space = gym.spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.target, self.error = self.np_random.uniform(-0.8, 0.8, 2), None
        return np.float32([*self.target, 0, 0]), {}

    def step(self, action):
        is_last = self.error is not None
        if not is_last:
            self.error = float(np.sum(np.square(action - self.target)))
        return np.float32([0, 0, 1, min(self.error, 2)]), -self.error * is_last, is_last, False, {}


@pytest.fixture
def walkthrough_path(tmp_path, monkeypatch):
    (source,) = read_python_examples("docs/new_algorithm.md")
    assert len(source.splitlines()) < 80
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))  # The binaries add the working directory.
    (tmp_path / "naf.py").write_text(source)
    yield tmp_path / "naf.py"
    sys.modules.pop("naf", None)


def test_walkthrough_agent_learns_resumes_exactly_and_exports(walkthrough_path):
    agent_class = runpy.run_path(str(walkthrough_path), run_name="naf")["NAF"]
    settings = dict(warmup_steps=500, report_every=125, eval_every=0, target_update_rate=0.05)
    with agent_class(DelayedReward, **settings) as agent:
        assert tfal.evaluate(agent.policy, DelayedReward, episodes=50).mean_return < -0.3  # -0.43 for a zero action.
        agent.train(1000, "uninterrupted")
    with agent_class(DelayedReward, **settings) as first_part:
        first_part.train(875, "resumed")  # In the middle of an episode.
    with tfal.load_agent("resumed", DelayedReward, agent=agent_class) as second_part:
        second_part.train(1000)
    assert run_differences("uninterrupted", "resumed") == []

    exported = tfal.load_policy("resumed/export")
    assert tfal.evaluate(exported, DelayedReward, episodes=50).mean_return > -0.05
    observation = [0.5, -0.3, 0, 0]
    np.testing.assert_allclose(exported.act(observation).action, agent.policy.act(observation).action, atol=1e-5)


def test_walkthrough_commands_run(walkthrough_path, run_binary):
    commands = read_commands("docs/new_algorithm.md")
    for (name, flags), total_steps in zip(commands, (1000, 1010, 0), strict=True):
        result = run_binary(BINARIES[name], *shlex.split(limit_counts(flags, total_steps)))
        assert result.returncode == 0, result.stderr
    description = tfal.load_policy("models/naf").description
    assert (description["agent"], description["steps"]) == ("naf:NAF", 1010)
