"""Lists the packages, since pyproject.toml cannot combine discovery with packages that are mapped from elsewhere."""

import setuptools

library_packages = setuptools.find_namespace_packages(include=["tf_agents_lite", "tf_agents_lite.*"])
setuptools.setup(packages=[*library_packages, "tf_agents_lite.experiments", "tf_agents_lite.export"])
