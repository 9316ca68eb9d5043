load("@rules_python//python:defs.bzl", "py_binary", "py_library", "py_test")

py_library(
    name = "library",
    srcs = glob(["tf_agents_lite/**/*.py"]),
    data = glob(["tf_agents_lite/settings/presets/*.yaml"]),
    imports = ["."],
    visibility = ["//visibility:public"],
)

[
    py_binary(
        name = source.split("/")[1][:-len(".py")],
        srcs = [source],
        legacy_create_init = False,
        deps = [":library"],
    )
    for source in glob(
        [
            "experiments/*.py",
            "export/*.py",
        ],
        exclude = ["*/__init__.py"],
    )
]

py_library(
    name = "test_support",
    testonly = True,
    srcs = glob([
        "experiments/**/*.py",
        "export/*.py",
        "scripts/*.py",
        "tests/**/*.py",
    ]),
    data = [
        ".python-version",
        "Makefile",
        "README.md",
        "pyproject.toml",
        "requirements.txt",
    ] + glob(
        [
            "docs/**",
            "export/*",
            "notebooks/*",
            "tests/data/**",
        ],
        exclude = [
            "**/*.py",
            "**/__pycache__/**",
        ],
    ),
    deps = [":library"],
)

# tests/agents/test_sac.py is //:agents_test_sac.
[
    py_test(
        name = source[len("tests/"):-len(".py")].replace("/", "_"),
        size = "large",
        srcs = ["tests/bazel_main.py"],
        args = [source],
        legacy_create_init = False,
        main = "tests/bazel_main.py",
        deps = [":test_support"],
    )
    for source in glob(["tests/**/test_*.py"])
]

filegroup(name = "no_coverage")  # See .bazelrc.
