"""Uses policies in forked children, and prints the results as JSON.

python -m tests.serving.run_forked CARTPOLE_RUN_DIRECTORY URL...
"""

import json
import multiprocessing
import sys

CHILD_TIMEOUT_SECONDS = 120
OBSERVATIONS = [[999.0 + index / 2] * 5 for index in range(3)]


def call_in_children(function, arguments):
    """Forks one concurrent child per argument. Returns their results, or the text of their exceptions."""
    context = multiprocessing.get_context("fork")

    def send_result(connection, argument):
        try:
            connection.send(function(argument))
        except Exception as error:
            connection.send(repr(error))

    pipes = [context.Pipe() for _ in arguments]
    for (_, child_end), argument in zip(pipes, arguments, strict=True):
        context.Process(target=send_result, args=(child_end, argument), daemon=True).start()
    return [parent_end.recv() if parent_end.poll(CHILD_TIMEOUT_SECONDS) else "timeout" for parent_end, _ in pipes]


def query_server(policy):
    def compute_actions(observation):
        with policy:  # Closing in a child must not affect the parent.
            return [policy.act(observation).action.tolist() for _ in range(10)]

    return [*call_in_children(compute_actions, OBSERVATIONS), [policy.act(OBSERVATIONS[0]).action.tolist()]]


def main():
    sys.modules.update(dict.fromkeys(["tensorflow_probability", "tf_agents_lite.agents", "jax"]))
    import tf_agents_lite as tfal

    run_directory, *urls = sys.argv[1:]
    results = {url: query_server(tfal.load_policy(url, timeout=20)) for url in urls}
    policy = tfal.load_policy(run_directory)
    results["parent"] = int(policy.act([0] * 4).action)
    results["children"] = call_in_children(lambda size: policy.act([[0] * 4] * size).action.tolist(), [1, 4])
    results["children"] += call_in_children(
        lambda path: [int(tfal.load_policy(path).act([0] * 4).action)], [run_directory]
    )
    print(json.dumps(results))


if __name__ == "__main__":
    main()
